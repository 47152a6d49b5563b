//! The counters that span shards, and a view of all shards at one instant.

use smallvec::SmallVec;
use xpu_core::Buffer;

use super::{
    policy::Surplus,
    shard::{Shard, State},
};
use crate::{
    Statistics,
    sync::{Mutex, MutexGuard, ShardGuard, lock},
};

/// The counters of a whole arena.
///
/// The peak of the bytes in use must be exact, but a counter that every allocation writes would make all threads
/// contend. Instead each shard has an *allowance*, and the allowances add up to at most the peak so far. While every
/// shard stays within its allowance there can be no new peak, so the fast path touches only its own shard. A request
/// that would exceed the allowance locks all shards, updates the peak, and divides the room below it anew.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) shards: Vec<&'static Shard>,
    /// The bytes that threads are now getting from the driver. They count against the limit already.
    pub(super) claimed: usize,
    /// Set if the arena has had to release memory to make room, at any time since it was last empty.
    pub(super) was_full: bool,
    /// Set once `Pool::reserve` has got memory. Such an arena never [restarts](super::restart), which would lose it.
    pub(super) has_reservation: bool,
    pub(super) surplus: Surplus,
    pub(super) peak_in_use: usize,
    pub(super) peak_reserved: usize,
    pub(super) driver_allocations: u64,
    pub(super) retries: u64,
    pub(super) failures: u64,
}

/// The ledger and every shard, locked in that order. Nobody else locks two shards, or the ledger after a shard.
pub(super) struct AllShards<'a> {
    pub(super) states: SmallVec<[ShardGuard<'static, State>; 4]>,
    pub(super) ledger: MutexGuard<'a, Ledger>,
}

/// A share of the limit, set aside for memory that a thread is about to get from the driver. It lets the thread call
/// the driver with no shared lock held. Dropping a claim that was not committed gives the share back.
pub(super) struct Claim<'a> {
    ledger: &'a Mutex<Ledger>,
    len: usize,
}

impl<'a> Claim<'a> {
    /// `None` if the memory that is reserved or claimed leaves no room for `len` bytes under `limit`.
    pub(super) fn new(ledger: &'a Mutex<Ledger>, len: usize, limit: Option<usize>) -> Option<Self> {
        let mut all = AllShards::lock(ledger);
        (len <= all.room(limit).saturating_sub(all.reserved() - all.in_heaps())).then(|| {
            all.ledger.claimed += len;
            Self { ledger, len }
        })
    }

    /// Ends a claim whose memory has just joined a shard. `all` is held over both, so the bytes never count twice.
    pub(super) fn commit(mut self, all: &mut AllShards<'_>) {
        all.ledger.claimed -= std::mem::take(&mut self.len);
        all.ledger.driver_allocations += 1;
        all.ledger.peak_reserved = all.ledger.peak_reserved.max(all.reserved());
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.len > 0 {
            lock(self.ledger).claimed -= self.len;
        }
    }
}

impl<'a> AllShards<'a> {
    pub(super) fn lock(ledger: &'a Mutex<Ledger>) -> Self {
        let ledger = lock(ledger);
        Self { states: ledger.shards.iter().map(|shard| shard.lock()).collect(), ledger }
    }

    pub(super) fn state(&mut self, shard: &Shard) -> &mut State {
        let index = self.ledger.shards.iter().position(|known| std::ptr::eq(*known, shard));
        &mut self.states[index.expect("an allocator's shards are all in its ledger")]
    }

    pub(super) fn in_use(&self) -> usize {
        self.states.iter().map(|state| state.counters.in_use).sum()
    }

    pub(super) fn reserved(&self) -> usize {
        self.in_heaps() + self.states.iter().map(|state| state.spares.bytes()).sum::<usize>()
    }

    /// The reserved bytes without the [spares](super::restart).
    pub(super) fn in_heaps(&self) -> usize {
        self.states.iter().map(|state| state.heap.reserved()).sum()
    }

    pub(super) fn largest_free(&self) -> usize {
        let spares = self.states.iter().flat_map(|state| &state.spares.buffers).map(Buffer::len);
        self.states.iter().map(|state| state.largest_free()).chain(spares).max().unwrap_or(0)
    }

    /// How many more bytes the heaps may take under `limit`. Spares do not count, since they can be released.
    pub(super) fn room(&self, limit: Option<usize>) -> usize {
        limit.unwrap_or(usize::MAX).saturating_sub(self.in_heaps() + self.ledger.claimed)
    }

    /// Counts a block without regard to its shard's allowance, updates the peak, and sets new allowances. This shard
    /// gets at least half of the room below the peak, and the others share the rest equally.
    pub(super) fn count_over_allowance(&mut self, shard: &Shard, len: usize, requested: usize) {
        self.state(shard).counters.add(len, requested);
        let in_use = self.in_use();
        self.ledger.peak_in_use = self.ledger.peak_in_use.max(in_use);
        let room = self.ledger.peak_in_use - in_use;
        let share = room / (2 * self.states.len() - 2).max(1);
        let others = share * (self.states.len() - 1);
        for state in &mut self.states {
            state.counters.allowance = state.counters.in_use + share;
        }
        let counters = &mut self.state(shard).counters;
        counters.allowance = counters.in_use + room - others;
    }

    /// The statistics, except for the limit and the largest allocation, which the arena fills in.
    pub(super) fn statistics(&self) -> Statistics {
        let counters = || self.states.iter().map(|state| &state.counters);
        Statistics {
            allocations: counters().map(|counters| counters.allocations).sum(),
            bytes_requested: counters().map(|counters| counters.requested).sum(),
            bytes_in_use: self.in_use(),
            peak_bytes_in_use: self.ledger.peak_in_use,
            largest_allocation: counters().map(|counters| counters.largest).max().unwrap_or(0),
            bytes_reserved: self.reserved(),
            peak_bytes_reserved: self.ledger.peak_reserved,
            largest_free_block: self.largest_free(),
            driver_allocations: self.ledger.driver_allocations,
            driver_frees: counters().map(|counters| counters.driver_frees).sum(),
            retries: self.ledger.retries,
            failures: self.ledger.failures,
            ..Statistics::default()
        }
    }

    pub(super) fn clear(&mut self) {
        (self.ledger.peak_in_use, self.ledger.peak_reserved) = (self.in_use(), self.reserved());
        (self.ledger.driver_allocations, self.ledger.retries, self.ledger.failures) = (0, 0, 0);
        for state in &mut self.states {
            let counters = &mut state.counters;
            counters.allowance = 0;
            (counters.allocations, counters.largest, counters.driver_frees) = (0, 0, 0);
        }
    }
}
