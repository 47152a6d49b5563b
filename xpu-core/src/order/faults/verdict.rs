//! Whether a command's results are sound, which is known only once it has ended.

use std::{
    fmt,
    ptr::NonNull,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use smallvec::SmallVec;

use super::{
    codes::{FAULT_WORDS, error_of},
    latches::Mailbox,
};
use crate::{Error, sync::lock};

/// The first fault of one launch. All that was computed from that launch shares it.
pub(crate) struct Fault {
    words: [u32; FAULT_WORDS],
    is_reported: AtomicBool,
}

impl Fault {
    /// Whether some call has returned it.
    pub(crate) fn is_reported(&self) -> bool {
        self.is_reported.load(Ordering::Relaxed)
    }

    pub(crate) fn report(&self) -> Error {
        self.is_reported.store(true, Ordering::Relaxed);
        error_of(&self.words)
    }
}

/// The verdicts of a command's buffers.
pub(crate) type Sources = SmallVec<[Arc<Verdict>; 4]>;

pub(crate) struct Verdict {
    /// Its command's stream. A verdict that only joins two others has none.
    stream: Option<usize>,
    outcome: OnceLock<Option<Arc<Fault>>>,
    /// Emptied when the outcome is set, so that a settled verdict keeps no others alive.
    evidence: Mutex<Evidence>,
}

#[derive(Default)]
struct Evidence {
    sources: Sources,
    mailbox: Option<NonNull<Mailbox>>,
}

// SAFETY: the address stands for a shared reference to atomics.
unsafe impl Send for Evidence {}

impl Verdict {
    /// # Safety
    /// The mailbox stays valid, and is this command's, until the verdict has been settled.
    pub(super) unsafe fn pending(stream: usize, sources: Sources, mailbox: Option<&Mailbox>) -> Self {
        let evidence = Mutex::new(Evidence { sources, mailbox: mailbox.map(NonNull::from) });
        Self { stream: Some(stream), outcome: OnceLock::new(), evidence }
    }

    /// The verdict of two buffers that become one.
    pub(crate) fn join(first: Option<Arc<Self>>, second: Option<Arc<Self>>) -> Option<Arc<Self>> {
        match [first, second].map(|verdict| verdict.filter(|verdict| !verdict.is_sound())) {
            [Some(first), Some(second)] if !Arc::ptr_eq(&first, &second) => {
                let evidence = Mutex::new(Evidence { sources: [first, second].into_iter().collect(), mailbox: None });
                Some(Arc::new(Self { stream: None, outcome: OnceLock::new(), evidence }))
            }
            [first, second] => first.or(second),
        }
    }

    /// Whether it has settled, with no fault.
    #[inline]
    pub(crate) fn is_sound(&self) -> bool {
        matches!(self.outcome.get(), Some(None))
    }

    /// Whether it has settled, with a fault that some call has returned.
    #[inline]
    pub(crate) fn is_reported(&self) -> bool {
        matches!(self.outcome.get(), Some(Some(fault)) if fault.is_reported())
    }

    #[inline]
    pub(crate) fn is_pending_on(&self, stream: usize) -> bool {
        self.stream == Some(stream) && self.outcome.get().is_none()
    }

    /// Its fault, if it has one. Verdicts behind it that their own streams have not come to yet are settled first.
    ///
    /// # Safety
    /// Its command has ended, and was sealed.
    pub(crate) unsafe fn settle(&self) -> Option<&Arc<Fault>> {
        // A chain may be as long as a queue's backlog, which is too deep for recursion.
        let mut unsettled = Vec::<Arc<Self>>::new();
        loop {
            if let Some(outcome) = self.outcome.get() {
                return outcome.as_ref();
            }
            // SAFETY: the caller's promise. A command ends after those of its sources, whose streams sealed them when its
            // own came to follow them.
            match unsafe { unsettled.last().map_or(self, |source| source).try_settle() } {
                Err(source) => unsettled.push(source),
                Ok(()) => drop(unsettled.pop()),
            }
        }
    }

    /// The error is a source that must be settled first.
    ///
    /// # Safety
    /// As for [`settle`](Self::settle).
    unsafe fn try_settle(&self) -> Result<(), Arc<Self>> {
        let mut evidence = lock(&self.evidence);
        if let Some(source) = evidence.sources.iter().find(|source| source.outcome.get().is_none()) {
            return Err(source.clone());
        }
        let Evidence { sources, mailbox } = std::mem::take(&mut *evidence);
        self.outcome.get_or_init(|| {
            // SAFETY: the verdict was not settled until now, so the mailbox is valid.
            let mailbox = mailbox.map(|mailbox| unsafe { mailbox.as_ref() });
            let own = mailbox.filter(|words| words[0].load(Ordering::Acquire) != 0).map(|words| {
                let words = words.each_ref().map(|word| word.load(Ordering::Relaxed));
                Arc::new(Fault { words, is_reported: AtomicBool::new(false) })
            });
            // A spoiled input is the likely cause of the command's own fault, and so comes first, unless it is old news.
            let inherited = sources.iter().filter_map(|source| source.outcome.get()?.clone());
            inherited.chain(own).min_by_key(|fault| fault.is_reported())
        });
        Ok(())
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.outcome.get().map_or("pending", |fault| if fault.is_some() { "faulted" } else { "sound" }))
    }
}
