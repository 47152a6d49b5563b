//! How a fault in a generated kernel, such as a bad index, reaches the readers of the data that it may have spoiled.
//!
//! The host enqueues far ahead of the device, so it cannot know at a launch whether the inputs are sound. Each command
//! that can fault, or that uses the results of one that can, therefore gets a [`Verdict`]. That names the command's own
//! [latch](latches) and the verdicts of its buffers, and the buffers that it writes point at it from then on. Once the
//! command has ended, the verdict settles as sound or as a [`Fault`]. A command that cannot fault, on buffers that have no
//! verdict, costs nothing here.
//!
//! A buffer reports its fault at its first read or wait, and then forgets it. A wait for a queue reports a fault of that
//! queue's commands only if nothing has reported it yet, and takes it from no buffer.
//!
//! # Invariants
//!
//! - A buffer's verdict is of a command that ends no later than the buffer's last write.
//! - A stream [seals](Watches::seal) its latches before anything that can show a command to have ended. So whoever has
//!   waited for a buffer can settle its verdict, and all behind that, with no call to a driver.
//! - A stream settles its own verdicts in order, before it uses their latches again.

mod codes;
mod latches;
mod verdict;

use std::{collections::VecDeque, sync::Arc};

pub use codes::{FAULT_WORDS, FaultMessage, register_faults};
pub(super) use latches::LatchCommand;
use latches::{Latches, Slot};
pub(crate) use verdict::{Fault, Sources, Verdict};

use crate::{
    Result,
    backend::{EngineImpl, RawArg},
};

/// Sends a command on the stream's latches.
pub(super) type Sender<'a> = &'a mut dyn FnMut(LatchCommand<'_>) -> Result<()>;

/// A stream settles verdicts only when it learns how far the device has come, so it asks after this many new ones.
const POLL_STEP: usize = 2048;

/// One stream's unsettled commands. The stream is locked over each call, and outlives every command that it has sent.
#[derive(Default)]
pub(super) struct Watches {
    latches: Latches,
    /// In the order of their numbers.
    pending: VecDeque<Watch>,
    added_since_poll: usize,
    /// Verdicts that nothing points at, so that a warm launch allocates nothing.
    unused: Vec<Arc<Verdict>>,
}

struct Watch {
    number: u64,
    slot: Option<Slot>,
    verdict: Arc<Verdict>,
}

impl Watches {
    /// The verdict of the command with this number. If it can fault, `engine` is where to get latches from.
    pub(super) fn add(
        &mut self,
        (stream, number): (usize, u64),
        sources: Sources,
        engine: Option<&dyn EngineImpl>,
        send: Sender<'_>,
    ) -> Result<Arc<Verdict>> {
        let slot = engine.map(|engine| self.latches.take(engine, send)).transpose()?;
        // SAFETY: the stream keeps its latches, and gives this one back only after it has settled the verdict.
        let verdict = unsafe { Verdict::pending(stream, sources, slot.map(|slot| self.latches.mailbox(slot))) };
        let verdict = match self.unused.pop() {
            Some(mut unused) => {
                *Arc::get_mut(&mut unused).expect("nothing points at an unused verdict") = verdict;
                unused
            }
            None => Arc::new(verdict),
        };
        self.pending.push_back(Watch { number, slot, verdict: verdict.clone() });
        self.added_since_poll += 1;
        Ok(verdict)
    }

    /// The last arguments of the launch that was added last; see [`Latches::arguments`].
    #[inline]
    pub(super) fn arguments(&self, is_host: bool) -> Option<([RawArg<'_>; 2], u32)> {
        self.pending.back()?.slot.map(|slot| self.latches.arguments(slot, is_host))
    }

    /// Whether it is time to place a marker and poll. A marker inside a batch would cut that at another place each time,
    /// so the start of one asks early.
    #[inline]
    pub(super) fn needs_poll(&self, starts_batch: bool) -> bool {
        self.added_since_poll >= if starts_batch { POLL_STEP / 4 } else { POLL_STEP }
    }

    /// Makes the next launches' arguments those that the last batch had.
    pub(super) fn begin_batch(&mut self, send: Sender<'_>) -> Result<()> {
        self.latches.rebase(send)
    }

    /// Comes before a command that the host may wait for.
    #[inline]
    pub(super) fn seal(&mut self, send: Sender<'_>) -> Result<()> {
        self.added_since_poll = 0;
        self.latches.seal(send)
    }

    /// Settles the commands up to `number`, which have ended, and gives `found` each one's number and fault.
    #[inline]
    pub(super) fn settle(&mut self, number: u64, mut found: impl FnMut(u64, &Arc<Fault>)) {
        let ended = self.pending.partition_point(|watch| watch.number <= number);
        for watch in self.pending.range(..ended) {
            // SAFETY: the command has ended, and was sealed before the wait or poll that showed it.
            if let Some(fault) = unsafe { watch.verdict.settle() } {
                found(watch.number, fault);
            }
        }
        // Only now have the later verdicts let go of the earlier ones.
        for Watch { slot, mut verdict, .. } in self.pending.drain(..ended) {
            slot.into_iter().for_each(|slot| self.latches.give_back(slot));
            if self.unused.len() < POLL_STEP && Arc::get_mut(&mut verdict).is_some() {
                self.unused.push(verdict);
            }
        }
    }
}

/// The faults of one stream's commands that no wait for that stream has covered, each with its command's number.
#[derive(Default)]
pub(super) struct Uncovered {
    faults: Vec<(u64, Arc<Fault>)>,
    /// The length after the last pruning.
    pruned_len: usize,
}

impl Uncovered {
    pub(super) fn add(&mut self, number: u64, fault: &Arc<Fault>) {
        if fault.is_reported() || self.faults.last().is_some_and(|(_, last)| Arc::ptr_eq(last, fault)) {
            return;
        }
        if self.faults.len() >= 2 * self.pruned_len.max(32) {
            self.prune();
        }
        self.faults.push((number, fault.clone()));
    }

    /// Bounds the list for a program that never waits for the queue. A fault that no buffer has any more stays unreported
    /// until such a wait, which reports only its first. So one of those stands for the later ones.
    fn prune(&mut self) {
        let mut has_orphan = false;
        self.faults.retain(|(_, fault)| {
            !fault.is_reported() && (Arc::strong_count(fault) > 1 || !std::mem::replace(&mut has_orphan, true))
        });
        self.pruned_len = self.faults.len();
    }

    /// Reports the first fault up to `number` that nothing has reported. The others up to there then count as reported too.
    pub(super) fn report(&mut self, number: u64) -> Result<()> {
        let covered = self.faults.partition_point(|(at, _)| *at <= number);
        let news = self.faults.drain(..covered).filter(|(_, fault)| !fault.is_reported());
        news.map(|(_, fault)| Err(fault.report())).fold(Ok(()), Result::and)
    }
}
