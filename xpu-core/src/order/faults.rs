//! How a fault in a generated kernel, such as a bad index, becomes the error of a later wait.
//!
//! The launches that can fault between two points at which the host may wait share a watch: one word of device memory,
//! the latch, that keeps the code of their first fault. Where the device can write to the host's memory, the item that
//! sets the latch also sets a mailbox there. Elsewhere the latch is copied to the mailbox before the wait. Once the lane
//! has passed the watch, a mailbox that is not 0 becomes an entry in the engine's list, and the first wait that covers
//! it takes it from there. A launch that cannot fault has no watch, and costs nothing here.

use std::{
    collections::{HashMap, VecDeque},
    ptr::NonNull,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

use smallvec::SmallVec;

use super::{Lane, Ticket, WorkOrder};
use crate::{
    Error, ErrorKind, MemoryKind, NativeMemory, Result,
    backend::{EngineImpl, Enqueued, HostAccess, MemoryImpl, Place, RawArg, Region},
    sync::lock,
};

/// The watches in a page. A queue needs a second only if so many of its markers are pending.
const SLOTS: usize = 256;
const WORD: usize = size_of::<u32>();

#[derive(Default)]
struct Registry {
    /// The message of code `n` is at `n - 1`.
    messages: Vec<String>,
    first_codes: HashMap<Vec<String>, u32>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// For `xpu-kernel`: gives consecutive codes to the messages of a kernel's faults, and returns the first.
#[doc(hidden)]
pub fn register_faults(messages: Vec<String>) -> u32 {
    let Registry { messages: all, first_codes } = &mut *lock(&*REGISTRY);
    *first_codes.entry(messages).or_insert_with_key(|messages| {
        all.extend_from_slice(messages);
        (all.len() - messages.len() + 1) as u32
    })
}

fn error_of(code: u32) -> Error {
    let message = lock(&*REGISTRY).messages.get(code as usize - 1).cloned();
    Error::new(ErrorKind::Fault, message.unwrap_or_else(|| format!("a kernel faulted with the unknown code {code}")))
}

struct Page {
    latches: Box<dyn MemoryImpl>,
    /// Pinned memory, and its address on the host.
    mailboxes: (Box<dyn MemoryImpl>, NonNull<u8>),
    /// The host keeps the mailboxes mapped, so kernels cannot write to them.
    is_mapped: bool,
}

// SAFETY: the address is that of memory which the page owns, and which any thread may use.
unsafe impl Send for Page {}

impl Page {
    fn new(engine: &dyn EngineImpl) -> Result<Self> {
        let (latches, pinned) =
            (engine.allocate(MemoryKind::Device, SLOTS * WORD)?, engine.allocate(MemoryKind::Host, SLOTS * WORD)?);
        let (address, is_mapped) = match pinned.host_access() {
            HostAccess::Direct(address) => (address, false),
            _ => (pinned.map()?, true),
        };
        // SAFETY: the memory has this many bytes, and no command has seen it.
        unsafe { address.write_bytes(0, SLOTS * WORD) };
        Ok(Self { latches, mailboxes: (pinned, address), is_mapped })
    }

    fn latch(&self, slot: usize) -> Region<'_> {
        Region { memory: &*self.latches, offset: slot % SLOTS * WORD }
    }

    fn mailbox(&self, slot: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned, and lies in the page's memory.
        unsafe { AtomicU32::from_ptr(self.mailboxes.1.cast().add(slot % SLOTS).as_ptr()) }
    }
}

#[derive(Clone, Copy)]
struct Watch {
    slot: usize,
    /// The ticket of its first launch.
    first: Ticket,
}

/// One lane's watches. The lane is locked over each call, and outlives every command that it has sent.
#[derive(Default)]
pub(super) struct Watches {
    pages: Vec<Page>,
    /// Unused slots whose latches hold 0.
    clear: Vec<usize>,
    /// Unused slots whose latches must be cleared before their next use.
    stale: Vec<usize>,
    /// Slots from this one on have never been used.
    fresh: usize,
    open: Option<Watch>,
    /// Watches that take no more launches, each with the number at whose completion its mailbox can be read.
    sealed: VecDeque<(u64, Watch)>,
    pending: Option<Arc<PendingFaults>>,
}

/// A command on a watch's latch, which the lane sends.
pub(super) enum LatchCommand<'a> {
    Clear(Region<'a>),
    Copy(Place<'a>, Place<'a>),
}

impl LatchCommand<'_> {
    pub(super) const BYTES: usize = WORD;
}

impl Watches {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Opens a watch, for launches from this ticket on.
    #[cold]
    pub(super) fn open(
        &mut self,
        first: Ticket,
        engine: &dyn EngineImpl,
        order: &WorkOrder,
        send: impl FnOnce(LatchCommand<'_>) -> Enqueued,
    ) -> Enqueued {
        order.faults.is_watching.store(true, Ordering::Relaxed);
        self.pending.get_or_insert_with(|| order.faults.clone());
        if let Some(slot) = self.clear.pop() {
            self.open = Some(Watch { slot, first });
            return Ok(None);
        }
        if self.stale.is_empty() {
            if self.fresh == self.pages.len() * SLOTS {
                self.pages.push(Page::new(engine)?);
            }
            self.stale.push(self.fresh);
            self.fresh += 1;
        }
        let slot = self.stale[self.stale.len() - 1];
        let event = send(LatchCommand::Clear(self.pages[slot / SLOTS].latch(slot)))?;
        self.open = self.stale.pop().map(|slot| Watch { slot, first });
        Ok(event)
    }

    /// The kernel's last arguments: the latches, the mailboxes or a null pointer, and the slot in those.
    #[inline]
    pub(super) fn arguments(&self) -> Option<([RawArg<'_>; 2], u32)> {
        let slot = self.open?.slot;
        let page = &self.pages[slot / SLOTS];
        // A host kernel gets a `&mut` slice, which must not cover the words of other watches.
        let is_pointer = matches!(page.latches.native(), NativeMemory::Pointer(_));
        let (offset, len, index) =
            if is_pointer { (slot % SLOTS * WORD, WORD, 0) } else { (0, SLOTS * WORD, slot % SLOTS) };
        let mailboxes = Region { memory: &*page.mailboxes.0, offset };
        let mailboxes = if page.is_mapped { RawArg::Null } else { RawArg::Memory(mailboxes, len) };
        Some(([RawArg::Memory(Region { memory: &*page.latches, offset }, len), mailboxes], index as u32))
    }

    /// Ends the open watch under this number, before a command that the host may wait for.
    pub(super) fn seal(&mut self, number: u64, send: impl FnOnce(LatchCommand<'_>) -> Enqueued) -> Enqueued {
        let Some(watch) = self.open else { return Ok(None) };
        let page = &self.pages[watch.slot / SLOTS];
        let copy = LatchCommand::Copy(
            Place::Host(page.mailbox(watch.slot).as_ptr().cast()),
            Place::Region(page.latch(watch.slot)),
        );
        let event = if page.is_mapped { send(copy)? } else { None };
        self.open = None;
        self.sealed.push_back((number, watch));
        Ok(event)
    }

    /// Reads the mailboxes that are final now that the lane has completed `number`.
    #[inline]
    pub(super) fn read_mailboxes(&mut self, number: u64) {
        while let Some(&(final_at, Watch { slot, first })) = self.sealed.front()
            && final_at <= number
        {
            self.sealed.pop_front();
            match (self.pages[slot / SLOTS].mailbox(slot).swap(0, Ordering::Acquire), &self.pending) {
                (code @ 1.., Some(pending)) => {
                    pending.add(first, code);
                    self.stale.push(slot);
                }
                _ => self.clear.push(slot),
            }
        }
    }
}

/// An engine's faults that no wait has returned yet.
#[derive(Default)]
pub(super) struct PendingFaults {
    /// Set for good by the first launch that can fault.
    is_watching: AtomicBool,
    list: Mutex<Vec<Fault>>,
}

struct Fault {
    /// The first launch that it may be of. `None` once a queue that followed it has gone, so that any wait covers it.
    first: Option<Ticket>,
    code: u32,
}

impl PendingFaults {
    /// Beyond this many, a program that never waits loses the newest faults of a queue that has an older one.
    const MAX_PENDING: usize = 1024;

    fn add(&self, first: Ticket, code: u32) {
        let mut list = lock(&self.list);
        let is_of_lane = |fault: &Fault| fault.first.is_some_and(|ticket| ticket.lane() == first.lane());
        if list.len() < Self::MAX_PENDING || !list.iter().any(is_of_lane) {
            list.push(Fault { first: Some(first), code });
        }
    }
}

/// For each lane, the last ticket that a wait has covered.
type Covered = SmallVec<[Ticket; 8]>;

impl Fault {
    fn is_within(&self, covered: &Covered) -> bool {
        let reaches =
            |first: Ticket| covered.iter().any(|last| last.lane() == first.lane() && last.number() >= first.number());
        self.first.is_none_or(reaches)
    }
}

impl WorkOrder {
    /// Follows these tickets through the queues that theirs wait for, and has each of those read its mailboxes.
    fn covered_by(&self, tickets: impl IntoIterator<Item = Ticket>) -> Covered {
        let (mut covered, mut unvisited) = (Covered::new(), Covered::from_iter(tickets));
        while let Some(ticket) = unvisited.pop() {
            match covered.iter_mut().find(|known| known.lane() == ticket.lane()) {
                Some(known) if known.number() >= ticket.number() => continue,
                Some(known) => *known = ticket,
                None => covered.push(ticket),
            }
            if let Some(lane) = self.lanes.get(ticket.lane()) {
                lane.catch_up(ticket.number(), |followed| unvisited.push(followed));
            }
        }
        covered
    }

    /// For a wait that the user asked for, and that has shown these tickets to be complete: the first fault that it
    /// covers. That and any later ones that it covers then count as reported.
    #[inline]
    pub(crate) fn take_fault(&self, tickets: impl IntoIterator<Item = Ticket>) -> Result<()> {
        if !self.faults.is_watching.load(Ordering::Relaxed) {
            return Ok(());
        }
        let covered = self.covered_by(tickets);
        let mut first = None;
        lock(&self.faults.list).retain(|fault| {
            let is_covered = fault.is_within(&covered);
            first = first.or(is_covered.then_some(fault.code));
            !is_covered
        });
        first.map_or(Ok(()), |code| Err(error_of(code)))
    }

    /// Closes the lane of a queue that has gone, and leaves its unreported faults to the next wait on the engine.
    pub(crate) fn close(&self, lane: &Arc<Lane>) {
        if self.faults.is_watching.load(Ordering::Relaxed)
            && let Ok(end) = lane.finish()
        {
            let covered = self.covered_by([Ticket::new(lane.index, end)]);
            lock(&self.faults.list)
                .iter_mut()
                .filter(|fault| fault.is_within(&covered))
                .for_each(|fault| fault.first = None);
        }
        self.lanes.close(lane);
    }
}
