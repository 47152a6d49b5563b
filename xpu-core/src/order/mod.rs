//! Tickets: how an engine knows what a device may still touch.
//!
//! Memory must not be freed, read by the host or used by another queue while a command is writing it. A driver event
//! for each command would tell, but costs about as much as the command. Since a queue is in order, one counter is
//! enough to say how far it has come, and an event is needed only when somebody asks.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | [`Stream`] | The ordering state of one queue: the driver's queue, the last number submitted and the last completed |
//! | [`Ticket`] | A stream and a number in it. Each submission takes the next. |
//! | [`Uses`] | For each stream, a buffer's last ticket and its last write. To record one is to *stamp* the buffer. |
//! | Marker | A driver event, placed at the end of a queue when someone polls, waits for or follows a ticket |
//! | To follow | To make a queue wait, on the device, for a ticket of another queue |
//! | [`Retired`] | An object that its owner has dropped, kept until its tickets have completed; see [`deferred`] |
//! | Poisoned | Said of a stream whose wait has failed. It never completes another ticket. |
//!
//! Commands reach the driver through the [`dispatcher`], which puts them in a [`backlog`] on the host while a gate is
//! shut. [`faults`] takes a kernel's fault to the readers of its results, and [`wakers`] serves `.await`.
//!
//! # Invariants
//!
//! - A stream's numbers only rise. A new queue that takes over a stream's index continues from its last number, so old
//!   tickets stay complete.
//! - A ticket counts as complete only once the driver has said so, of a marker or a wait that came after it.
//! - A command that reads follows the last write on every other stream, and one that writes follows every use.
//! - Whatever a poisoned stream was using is leaked, since nobody can know when the device is done with it.
//!
//! # Lock order, for all of xpu's crates
//!
//! A thread takes locks only from the top of this list downwards, and at most one of each line, except for shards.
//!
//! 1. Set-up: the facade's default engine, then an engine's default queue or the slot of a program that is building.
//! 2. The tables of an `AddressAllocator`. Its blocks are only ever tried.
//! 3. The growth lock of one shard of a pool. It alone is held while the pool waits for the device, and only the
//!    threads that allocate for that shard's queue need it.
//! 4. One stream. Or else a pool's ledger and then its shards, in the order of their making; no stream is asked and no
//!    memory is freed under those.
//! 5. The uses of one buffer.
//! 6. The backlog of one queue, and then one kernel.
//! 7. A backend's own locks.
//! 8. Locks under which nothing else is locked: the table of streams, the deferred lists, a verdict, a stream's faults and
//!    wakers, the staging chunks, the timeline and the recorder.
//!
//! Users' code (wakers, and what a host kernel owns) runs under none of lines 3 to 8.

mod backlog;
mod counters;
mod deferred;
mod dispatcher;
mod faults;
mod native_calls;
mod stream;
mod table;
mod uses;
mod wakers;

pub use counters::QueueCounters;
use deferred::Deferred;
pub(crate) use deferred::Retired;
pub(crate) use dispatcher::KernelState;
pub use faults::{FAULT_WORDS, FaultMessage, register_faults};
pub(crate) use faults::{Sources, Verdict};
pub(crate) use stream::{Command, Stream, Submission, Timed, some_stream_has_failed};
pub(crate) use uses::{Ticket, Uses};
pub(crate) use wakers::Waiter;

pub(crate) use crate::backend::Access;
use crate::{Result, memory::Budget};

/// All the ordering state of one engine.
#[derive(Default)]
pub(crate) struct WorkOrder {
    memory: Deferred,
    /// A host kernel's destructor is the user's code, and may call the pool. Kernels are therefore kept apart, and
    /// the calls that the pool makes while it grows (making and dropping a buffer) leave them alone.
    kernels: Deferred,
    pub(crate) streams: table::Streams,
}

impl WorkOrder {
    /// Drops device or host memory once its uses have ended. Runs no user's code.
    pub(crate) fn retire_memory(&self, memory: Retired) {
        self.memory.retire(&self.streams, memory);
    }

    /// Drops a kernel once its launches have ended.
    pub(crate) fn retire_kernel(&self, kernel: Retired) {
        self.kernels.retire(&self.streams, kernel);
    }

    /// Frees the memory that has become idle, and gives the bytes that remain. Runs no user's code.
    pub(crate) fn collect_memory(&self) -> usize {
        self.memory.collect(&self.streams)
    }

    /// Drops the kernels and the memory that have become idle, and gives the bytes that remain.
    pub(crate) fn collect(&self) -> usize {
        self.kernels.collect(&self.streams);
        self.collect_memory()
    }

    /// Waits until the driver has got back all retired memory. Runs no user's code.
    pub(crate) fn drain_memory(&self) -> Result<()> {
        self.memory.drain_completely(&self.streams)
    }

    /// Waits for all retired kernels and memory, and drops them.
    pub(crate) fn drain(&self) -> Result<()> {
        self.kernels.drain(&self.streams).and(self.drain_memory())
    }

    /// Waits for some of the retired memory that counts against `budget`.
    pub(crate) fn wait_for_room_in(&self, budget: &Budget) {
        self.memory.wait_for_room_in(&self.streams, budget);
    }
}

impl Drop for WorkOrder {
    fn drop(&mut self) {
        // Every queue has gone, so each entry is either idle or on a failed queue, and then leaked.
        self.collect();
    }
}
