//! Objects that their owner has dropped, but that a device may still use.
//!
//! Each is filed under one of its tickets that has not completed. A queue completes its tickets in order, so a look at
//! the first entry of each queue tells whether there is anything to free, however many entries wait behind it.
//!
//! The list's lock is never held over a driver call or a destructor. An entry stays counted until its object has gone.

use std::{collections::BTreeMap, mem::ManuallyDrop};

use super::{Access, Ticket, Uses, table::Streams};
use crate::{
    Result,
    memory::Budget,
    memory::Charge,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
        lock, yield_now,
    },
};

/// Beyond either bound, not counting the newest entry, a drop waits for the oldest. That keeps a host which runs far
/// ahead of its device from using up all memory.
const MAX_ENTRIES: usize = 16_384;
const MAX_BYTES: usize = 256 << 20;

/// A dropped object, and the commands that it must outlive.
pub(crate) struct Retired {
    /// It is leaked unless its uses are known to have ended, also when a destructor unwinds past it.
    object: ManuallyDrop<Box<dyn Send>>,
    bytes: usize,
    uses: Uses,
    charges: Vec<Charge>,
}

impl Retired {
    /// `bytes` is the memory that `object` holds.
    pub(crate) fn new(object: Box<dyn Send>, bytes: usize, uses: Uses) -> Self {
        Self { object: ManuallyDrop::new(object), bytes, uses, charges: Vec::new() }
    }

    /// Keeps `charges` until the object has gone.
    pub(crate) fn charged(self, charges: impl IntoIterator<Item = Charge>) -> Self {
        Self { charges: charges.into_iter().collect(), ..self }
    }

    fn free(self) {
        drop(ManuallyDrop::into_inner(self.object));
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    stream: usize,
    number: u64,
    /// Counts up with each new entry.
    age: u64,
}

impl Key {
    fn new(ticket: Ticket, age: u64) -> Self {
        Self { stream: ticket.stream(), number: ticket.number(), age }
    }

    fn ticket(self) -> Ticket {
        Ticket::new(self.stream, self.number)
    }
}

#[derive(Default)]
struct List {
    entries: BTreeMap<Key, Retired>,
    next_age: u64,
    /// How many entries have been taken out by threads that are now freeing or filing them.
    taken: usize,
    /// The bytes of all entries, those taken out included.
    bytes: usize,
}

impl List {
    /// The first entry of the first queue from `stream` on that has any.
    fn first_from(&self, stream: usize) -> Option<Key> {
        self.entries.range(Key { stream, ..Key::default() }..).next().map(|(key, _)| *key)
    }

    /// The oldest of the queues' first entries.
    fn oldest(&self) -> Option<Key> {
        std::iter::successors(self.first_from(0), |key| self.first_from(key.stream + 1)).min_by_key(|key| key.age)
    }
}

#[derive(Default)]
pub(super) struct Deferred {
    list: Mutex<List>,
    /// Lets a wait skip the lock while nothing is deferred.
    occupied: AtomicBool,
}

/// Ends the count of an entry that was taken out, even if its destructor panics.
struct Taken<'a> {
    from: &'a Deferred,
    bytes: usize,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let mut list = lock(&self.from.list);
        list.taken -= 1;
        list.bytes -= self.bytes;
        self.from.occupied.store(list.taken + list.entries.len() > 0, Ordering::Relaxed);
    }
}

impl Deferred {
    /// Frees the object now if it is idle, and else keeps it. Waits only if too much is kept already.
    pub(super) fn retire(&self, streams: &Streams, retired: Retired) {
        let Some(ticket) = streams.first_incomplete(&retired.uses) else { return retired.free() };
        self.collect(streams);
        let mut can_wait = true;
        loop {
            let mut list = lock(&self.list);
            let is_full = can_wait && (list.entries.len() > MAX_ENTRIES || list.bytes > MAX_BYTES);
            let Some(oldest) = is_full.then(|| list.oldest()).flatten() else {
                list.next_age += 1;
                list.bytes += retired.bytes;
                let key = Key::new(ticket, list.next_age);
                list.entries.insert(key, retired);
                return self.occupied.store(true, Ordering::Relaxed);
            };
            drop(list);
            // Inside `with_native` a wait is refused, and the bounds give way. A failed queue's entries go by themselves.
            can_wait = streams.wait_for(oldest.ticket()).is_ok() || streams.has_failed(oldest.ticket());
            self.collect(streams);
        }
    }

    /// Frees what has become idle, and gives the bytes that remain.
    pub(super) fn collect(&self, streams: &Streams) -> usize {
        if !self.occupied.load(Ordering::Relaxed) {
            return 0;
        }
        let mut stream = 0;
        loop {
            let list = lock(&self.list);
            let Some(key) = list.first_from(stream) else { return list.bytes };
            drop(list);
            match streams.is_complete(key.ticket()) {
                Ok(true) => self.free_or_refile(streams, key),
                // Nobody will ever know that the device is done with it, so it is leaked.
                Err(_) if streams.has_failed(key.ticket()) => drop(self.take(key)),
                _ => stream = key.stream + 1,
            }
        }
    }

    /// `None` if another thread has got there first.
    fn take(&self, key: Key) -> Option<(Retired, Taken<'_>)> {
        let mut list = lock(&self.list);
        let retired = list.entries.remove(&key)?;
        list.taken += 1;
        let bytes = retired.bytes;
        Some((retired, Taken { from: self, bytes }))
    }

    fn free_or_refile(&self, streams: &Streams, key: Key) {
        let Some((retired, mut taken)) = self.take(key) else { return };
        match streams.first_incomplete(&retired.uses) {
            None => retired.free(),
            Some(ticket) => {
                taken.bytes = 0;
                lock(&self.list).entries.insert(Key::new(ticket, key.age), retired);
            }
        }
    }

    fn wait_and_collect(&self, streams: &Streams, key: Key) {
        // A failure has poisoned its queue, whose next call reports it.
        let _ = streams.wait_for(key.ticket());
        self.collect(streams);
    }

    /// Waits for the oldest entry that is charged to `budget`, and frees it. With none, lets other threads run, since
    /// one of them is about to file or free such an entry.
    pub(super) fn wait_for_room_in(&self, streams: &Streams, budget: &Budget) {
        let is_charged = |retired: &Retired| retired.charges.iter().any(|charge| budget.includes(charge));
        let list = lock(&self.list);
        let charged = list.entries.iter().filter(|(_, retired)| is_charged(retired));
        let oldest = charged.map(|(key, _)| *key).min_by_key(|key| key.age);
        drop(list);
        oldest.map_or_else(yield_now, |key| self.wait_and_collect(streams, key));
    }

    /// Waits for every entry that is in the list now, and frees it unless its queue has failed.
    pub(super) fn drain(&self, streams: &Streams) -> Result<()> {
        let mut uses = Uses::default();
        lock(&self.list).entries.values().for_each(|retired| uses.absorb(retired.uses.clone()));
        let waited = uses.conflicts(Access::Write).map(|ticket| streams.wait_for(ticket)).fold(Ok(()), Result::and);
        self.collect(streams);
        waited
    }

    /// Like [`drain`](Self::drain), and also waits for the entries that other threads have taken out. A destructor that
    /// called this would wait for itself.
    pub(super) fn drain_completely(&self, streams: &Streams) -> Result<()> {
        let (newest, mut result) = (lock(&self.list).next_age, Ok(()));
        loop {
            result = result.and(self.drain(streams));
            let list = lock(&self.list);
            if list.taken == 0 && list.entries.keys().all(|key| key.age > newest) {
                return result;
            }
            drop(list);
            yield_now();
        }
    }
}
