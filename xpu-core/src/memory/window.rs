//! Windows: the driver's own handles for parts of a `cl_mem`, which OpenCL calls sub-buffers.
//!
//! OpenCL lets a sub-buffer be released while commands still use it. NVIDIA's driver then destroys it later on a thread
//! of its own, without the lock that guards its siblings, and crashes. So a window that its buffer no longer needs is
//! kept until its commands have ended, and the last reference to it is always ours.

use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{
    backend::MemoryImpl,
    order::{Uses, WorkOrder},
    sync::{exclusive, lock},
};

/// The second box keeps the pointer, and so every buffer, small.
pub(super) type Window = Box<Box<dyn MemoryImpl>>;

/// The newest few always stay, since the driver lets go of a window a moment after it has reported a command's end.
const MIN_KEPT: usize = 4;
/// Asking a queue how far it has come costs a marker, so that waits for this many more. Each old window makes every
/// command on the same `cl_mem` about 15 ns slower.
const PRUNE_EVERY: usize = 12;

/// The windows of one allocation that belong to no buffer any more, oldest first, with their last uses.
#[derive(Default)]
pub(super) struct OldWindows {
    windows: Mutex<VecDeque<(Window, Uses)>>,
    added_since_pruning: AtomicUsize,
}

impl OldWindows {
    /// Calls no driver and locks no queue, so a pool may do this under its spin lock.
    #[cold]
    pub(super) fn add(&self, window: Window, uses: Uses) {
        lock(&self.windows).push_back((window, uses));
        self.added_since_pruning.fetch_add(1, Ordering::Relaxed);
    }

    /// Now and then drops those whose commands have ended. No lane may be locked.
    #[inline]
    pub(super) fn prune(&self, order: &WorkOrder) {
        if self.added_since_pruning.load(Ordering::Relaxed) >= PRUNE_EVERY {
            self.drop_idle(order);
        }
    }

    #[cold]
    fn drop_idle(&self, order: &WorkOrder) {
        self.added_since_pruning.store(0, Ordering::Relaxed);
        let mut windows = lock(&self.windows);
        let count = windows.len().saturating_sub(MIN_KEPT);
        let mut older: Vec<_> = windows.drain(..count).collect();
        drop(windows);
        // One poll of each queue is enough, however many windows wait for it.
        let mut all_uses = Uses::default();
        older.iter().for_each(|(_, uses)| all_uses.absorb(uses.clone()));
        let _ = order.lanes.are_complete(&all_uses);
        older.retain(|(_, uses)| !order.lanes.are_known_complete(uses));
        let mut windows = lock(&self.windows);
        older.into_iter().rev().for_each(|window| windows.push_front(window));
    }

    pub(super) fn take_all(&mut self) -> Vec<Window> {
        exclusive(&mut self.windows).drain(..).map(|(window, _)| window).collect()
    }
}
