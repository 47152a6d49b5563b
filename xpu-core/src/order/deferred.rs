//! Objects that their owner has dropped, but that a device may still use.

use std::{collections::VecDeque, mem::ManuallyDrop};

use super::{Access, Uses, WorkOrder};
use crate::{
    Result,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
        lock,
    },
};

/// Beyond either bound, not counting the newest entry, a drop waits for the oldest.
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Deferred {
    entries: Mutex<VecDeque<Entry>>,
    /// Lets waits skip the lock when nothing was ever deferred since the list was last seen empty.
    occupied: AtomicBool,
}

struct Entry {
    uses: Uses,
    bytes: usize,
    /// Leaked unless its uses are known to have ended. A host kernel's destructor is user code, and may unwind past it.
    object: ManuallyDrop<Box<dyn Send>>,
}

impl Entry {
    fn free(self) {
        drop(ManuallyDrop::into_inner(self.object));
    }
}

impl WorkOrder {
    /// Drops `object`, which holds `bytes` of memory, once all of `uses` have ended.
    pub(crate) fn retire(&self, object: Box<dyn Send>, bytes: usize, uses: Uses) {
        let entry = Entry { uses, bytes, object: ManuallyDrop::new(object) };
        if matches!(self.lanes.are_complete(&entry.uses), Ok(true)) {
            return entry.free();
        }
        self.collect();
        let mut entries = lock(&self.deferred.entries);
        let mut overdue = Vec::new();
        let mut held: usize = entries.iter().map(|entry| entry.bytes).sum();
        while (entries.len() > MAX_ENTRIES || held > MAX_BYTES)
            && let Some(oldest) = entries.pop_front()
        {
            held -= oldest.bytes;
            overdue.push(oldest);
        }
        entries.push_back(entry);
        self.deferred.occupied.store(true, Ordering::Relaxed);
        drop(entries);
        // A failure has poisoned its queue, whose next call reports it.
        let _ = self.wait_and_drop(overdue);
    }

    /// Drops what has become idle, and gives the bytes that remain.
    pub(crate) fn collect(&self) -> usize {
        if !self.deferred.occupied.load(Ordering::Relaxed) {
            return 0;
        }
        let mut entries = lock(&self.deferred.entries);
        let mut idle = Vec::new();
        for entry in std::mem::take(&mut *entries) {
            match self.lanes.are_complete(&entry.uses) {
                Ok(true) => idle.push(entry),
                Err(_) if self.lanes.has_failed(&entry.uses) => {}
                _ => entries.push_back(entry),
            }
        }
        self.deferred.occupied.store(!entries.is_empty(), Ordering::Relaxed);
        let bytes = entries.iter().map(|entry| entry.bytes).sum();
        // An object's drop may retire another, so it runs without the lock.
        drop(entries);
        idle.into_iter().for_each(Entry::free);
        bytes
    }

    /// Waits for every entry and drops it.
    pub(crate) fn drain(&self) -> Result<()> {
        let entries = std::mem::take(&mut *lock(&self.deferred.entries));
        self.wait_and_drop(entries)
    }

    fn wait_and_drop(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let mut result = Ok(());
        for entry in entries {
            result = result.and(self.lanes.wait(&entry.uses, Access::Write).map(|()| entry.free()));
        }
        result
    }
}

impl Drop for WorkOrder {
    fn drop(&mut self) {
        // Every queue has gone, so each entry is either idle or on a failed queue, and then leaked.
        let _ = self.drain();
    }
}
