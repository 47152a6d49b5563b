//! Keeps NVIDIA's driver from having overlapping sub-buffers, which crash it.
//!
//! If a sub-buffer is destroyed while a later one that overlaps it exists, that driver corrupts its records of
//! their parent. A pool cuts the same memory differently all the time, but core releases the old sub-buffer before it
//! makes the new one, and that is enough as long as the driver sends each command to the card at once.
//!
//! Sometimes the driver *defers* commands to a thread of its own instead, and then keeps their sub-buffers alive behind
//! our back. It does so behind a user event, which is why gates stay on the host. It also does so for what is enqueued
//! during another thread's blocking call, and behind a transfer that the processor must do. So this file notes which
//! queues may be deferring. A new sub-buffer waits for those queues if one that it overlaps still
//! [lingers](crate::linger), and then for that one's destruction.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use cl3::ext::cl_mem;
use xpu_core::{Result, backend::EventImpl, sync::lock};

use crate::{
    event::Event,
    handle::{ClMem, ClQueue, Handle},
    linger::{Departure, Lingering},
};

/// The driver takes the bytes of an upload up to this size before the call returns.
const IMMEDIATE_UPLOAD_BYTES: usize = 64 << 10;
/// A sub-buffer that lingers for longer than this is taken to be held by a queue that was not known to defer.
const BRIEFLY: Duration = Duration::from_millis(2);
/// Another library may hold a reference to a sub-buffer for good, so no wait for its destruction is longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

/// A native queue, and what is going on in it.
pub(crate) struct Activity {
    pub(crate) handle: Handle<ClQueue>,
    enqueued: AtomicU64,
    blocking_calls: AtomicUsize,
    /// Whether one thread has ever used the queue during another's blocking call.
    is_contended: AtomicBool,
}

impl Activity {
    pub(crate) fn new(handle: Handle<ClQueue>) -> Arc<Self> {
        Arc::new(Self { handle, enqueued: 0.into(), blocking_calls: 0.into(), is_contended: false.into() })
    }
}

/// One context's records.
#[derive(Default)]
pub(crate) struct Overlaps {
    queues: Mutex<Vec<Weak<Activity>>>,
    deferring: Mutex<Vec<Arc<Activity>>>,
    /// Whether `deferring` has any.
    is_deferring: AtomicBool,
    lingering: Lingering,
    /// The size of each mapping of pinned memory, by its address. The card reaches those by itself.
    pinned: Mutex<BTreeMap<usize, usize>>,
    /// While one of the driver's own gates is shut, a wait might never end, so none is made.
    pub(crate) shut_gates: AtomicUsize,
    /// Views of one vector overlap, so only one launch at a time may have sub-buffers for views.
    views: Mutex<()>,
}

impl Overlaps {
    pub(crate) fn open(&self, queue: &Arc<Activity>) {
        let mut queues = lock(&self.queues);
        queues.retain(|known| known.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// Makes a call that enqueues without blocking. `is_deferred` tells that the driver's thread will run the command.
    #[inline]
    pub(crate) fn enqueue<T>(&self, queue: &Arc<Activity>, is_deferred: bool, call: impl FnOnce() -> T) -> T {
        queue.enqueued.fetch_add(1, SeqCst);
        let was_blocked = queue.blocking_calls.load(SeqCst) > 0;
        let outcome = call();
        if was_blocked || queue.blocking_calls.load(SeqCst) > 0 {
            self.note_contention(queue);
        } else if is_deferred {
            self.note_deferring(queue);
        }
        outcome
    }

    /// Makes a call that blocks until the queue has run all that came before.
    pub(crate) fn block(&self, queue: &Arc<Activity>, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let enqueued = queue.enqueued.fetch_add(1, SeqCst) + 1;
        if queue.blocking_calls.fetch_add(1, SeqCst) > 0 {
            self.note_contention(queue);
        }
        let outcome = call();
        queue.blocking_calls.fetch_sub(1, SeqCst);
        if outcome.is_ok() && self.is_deferring() {
            self.note_idle(queue, enqueued);
        }
        outcome
    }

    /// Whatever waits for a deferred marker is deferred too.
    pub(crate) fn is_deferring(&self) -> bool {
        self.is_deferring.load(SeqCst)
    }

    #[cold]
    fn note_contention(&self, queue: &Arc<Activity>) {
        queue.is_contended.store(true, SeqCst);
        self.note_deferring(queue);
    }

    #[cold]
    fn note_deferring(&self, queue: &Arc<Activity>) {
        let mut deferring = lock(&self.deferring);
        if !deferring.iter().any(|known| Arc::ptr_eq(known, queue)) {
            deferring.push(queue.clone());
        }
        self.is_deferring.store(true, SeqCst);
    }

    /// Call this for a queue that has been waited for, with its count of commands from before that wait.
    fn note_idle(&self, queue: &Arc<Activity>, enqueued: u64) {
        let mut deferring = lock(&self.deferring);
        if queue.enqueued.load(SeqCst) == enqueued && queue.blocking_calls.load(SeqCst) == 0 {
            deferring.retain(|known| !Arc::ptr_eq(known, queue));
            self.is_deferring.store(!deferring.is_empty(), SeqCst);
        }
    }

    /// Waits for a queue with `cl_finish`, which is the quickest way. That is a blocking call, so a queue on which
    /// threads have met is waited for by a marker instead.
    pub(crate) fn finish(&self, queue: &Arc<Activity>, cl_finish: impl FnOnce() -> Result<()>) -> Result<()> {
        if queue.is_contended.load(SeqCst) { self.wait_for_marker(queue) } else { self.block(queue, cl_finish) }
    }

    /// Waits for a queue in a way that makes the driver defer nothing.
    fn wait_for_marker(&self, queue: &Arc<Activity>) -> Result<()> {
        let enqueued = queue.enqueued.load(SeqCst) + 1;
        self.enqueue(queue, false, || Event::at_end_of(&queue.handle))?.wait()?;
        if self.is_deferring() {
            self.note_idle(queue, enqueued);
        }
        Ok(())
    }

    /// Forgets a queue that has finished for good.
    pub(crate) fn close(&self, queue: &Arc<Activity>) {
        self.note_idle(queue, queue.enqueued.load(SeqCst));
    }

    /// Waits for the commands that are known to be deferred.
    fn catch_up(&self) {
        if self.is_deferring() && self.shut_gates.load(SeqCst) == 0 {
            let deferring = lock(&self.deferring).clone();
            // A queue that has failed reports that at its own next wait.
            deferring.iter().for_each(|queue| _ = self.wait_for_marker(queue));
        }
    }

    /// Comes just before the release of `buffer`, which covers these bytes of `parent`.
    pub(crate) fn note_release(&self, buffer: &Handle<ClMem>, parent: cl_mem, bytes: Range<usize>) {
        self.lingering.add(parent, bytes, Departure::of(buffer));
    }

    /// Comes before a sub-buffer of these bytes of `parent` is made.
    pub(crate) fn make_way(&self, parent: cl_mem, bytes: Range<usize>) {
        self.wait_for(&self.lingering.overlapping(parent, &bytes));
    }

    /// Destroys the sub-buffers of a launch's views, newest first.
    pub(crate) fn destroy_views(&self, views: impl DoubleEndedIterator<Item = Handle<ClMem>>) {
        for view in views.rev() {
            self.catch_up();
            let departure = Departure::of(&view);
            drop(view);
            self.wait_for(&[departure]);
        }
    }

    fn wait_for(&self, departures: &[Arc<Departure>]) {
        if self.shut_gates.load(SeqCst) > 0 || departures.iter().all(|departure| departure.is_over()) {
            return;
        }
        self.catch_up();
        for departure in departures.iter().filter(|departure| !departure.wait(BRIEFLY)) {
            let queues = lock(&self.queues).clone();
            queues.iter().filter_map(Weak::upgrade).for_each(|queue| _ = self.wait_for_marker(&queue));
            if !departure.wait(PATIENCE) {
                departure.note_destruction();
            }
        }
    }

    pub(crate) fn lock_views(&self) -> MutexGuard<'_, ()> {
        lock(&self.views)
    }

    pub(crate) fn note_mapped(&self, address: usize, len: usize) {
        lock(&self.pinned).insert(address, len);
    }

    pub(crate) fn note_unmapped(&self, address: usize) {
        lock(&self.pinned).remove(&address);
    }

    /// Whether the driver's thread must do a copy between a buffer and the host's memory at `address`.
    pub(crate) fn defers_transfer(&self, address: usize, len: usize, is_upload: bool) -> bool {
        let is_pinned =
            || lock(&self.pinned).range(..=address).next_back().is_some_and(|(start, len)| address < start + len);
        !(is_upload && len <= IMMEDIATE_UPLOAD_BYTES || is_pinned())
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::NonNull;

    use super::*;

    #[test]
    fn only_a_command_during_a_blocking_call_makes_a_queue_contended() {
        // SAFETY: the handle reaches no driver, since the calls below are closures, and it is never released.
        let queue = std::mem::ManuallyDrop::new(Activity::new(unsafe { Handle::own(NonNull::dangling()) }));
        let overlaps = Overlaps::default();
        let state = || (overlaps.is_deferring(), queue.is_contended.load(SeqCst));

        overlaps.enqueue(&queue, true, || ());
        assert_eq!(state(), (true, false));
        overlaps.finish(&queue, || Ok(())).unwrap();
        assert_eq!(state(), (false, false));

        overlaps.finish(&queue, || overlaps.enqueue(&queue, false, || Ok(()))).unwrap();
        assert_eq!(state(), (true, true));
        overlaps.block(&queue, || Ok(())).unwrap();
        assert_eq!(state(), (false, true));
    }
}
