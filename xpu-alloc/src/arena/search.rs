//! Looks for a free range in a queue's own shard, and then in those of the other queues.

use std::ptr;

use xpu_core::{
    Buffer,
    internal::{LastUses, Recycling},
};

use super::{
    Arena, Taken,
    heap::NodeId,
    policy::{BUSY_BLOCKS, MAX_POLLS, Policy, Reuse},
    shard::{Shard, State},
};

/// Which free memory a search may take. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accept {
    /// The shard's own free ranges, and those of other shards that the device is done with. The search is a quick one.
    Idle,
    /// Also memory that another queue still uses. Reusing it is safe, but makes this queue wait for that one.
    InFlight,
    /// Also a large empty segment, though a small block would keep all of it from the driver.
    Anything,
}

impl State {
    /// The free ranges that could serve a request, the best first.
    fn candidates(&self, len: usize, accept: Accept) -> impl Iterator<Item = NodeId> {
        self.heap
            .fits(len, accept != Accept::Idle)
            .filter(move |&id| accept == Accept::Anything || self.may_split(id, len))
    }

    /// The free ranges that this shard is willing to lend to another queue. It merges its cache to find them.
    fn offers(&mut self, len: usize, accept: Accept) -> Vec<NodeId> {
        let is_busy = self.cache.ranges().nth(BUSY_BLOCKS).is_some();
        if accept == Accept::Idle && !Policy::lends(is_busy, self.counters.in_use, self.heap.reserved()) {
            return Vec::new();
        }
        self.flush();
        self.candidates(len, accept).take(MAX_POLLS).collect()
    }
}

impl Arena {
    pub(super) fn search(&self, own: &'static Shard, len: usize, accept: Accept) -> Option<Taken> {
        self.search_own(own, len, accept).or_else(|| self.borrow(own, len, accept))
    }

    pub(super) fn search_own(&self, shard: &'static Shard, len: usize, accept: Accept) -> Option<Taken> {
        let mut state = shard.lock();
        state.flush();
        let id = if accept == Accept::Idle { state.best_fit(len) } else { state.candidates(len, accept).next() }?;
        state.take(id, len).map(|range| Taken { shard, range })
    }

    fn borrow(&self, own: &'static Shard, len: usize, accept: Accept) -> Option<Taken> {
        let state = own.lock();
        if accept == Accept::Idle && !Policy::borrows(state.loans, state.heap.reserved(), len) {
            return None;
        }
        drop(state);
        let mut others = self.shards().filter(|&shard| !ptr::eq(shard, own));
        let taken = others.find_map(|lender| self.borrow_from(lender, own, len, accept))?;
        let mut state = own.lock();
        state.loans = state.loans.saturating_add(1);
        Some(taken)
    }

    /// Moves an empty segment from `shard` to `own`, or else takes a range that will go back to `shard`.
    fn borrow_from(&self, shard: &'static Shard, own: &'static Shard, len: usize, accept: Accept) -> Option<Taken> {
        if accept == Accept::Idle {
            // Under the lock only what is already known to be idle can be seen, so first poll until one range is.
            shard.last_uses(|lender| lender.offers(len, accept)).iter().any(LastUses::poll);
        }
        let is_acceptable = |buffer: &Buffer| buffer.len() >= len && (accept != Accept::Idle || buffer.is_known_idle());
        let mut lender = shard.lock();
        let id =
            lender.offers(len, accept).into_iter().find(|&id| lender.heap[id].buffer().is_some_and(is_acceptable))?;
        let suits = self.policy.reuse == Reuse::Split || Policy::fits_unsplit(lender.heap[id].len, len);
        if !suits || lender.heap.empty_segment(id).is_none() {
            return lender.take(id, len).map(|range| Taken { shard, range });
        }
        drop(lender);

        // Both shards change in one instant, so that the reserved bytes never seem to dip.
        let mut all = self.all_shards();
        let lender = &mut all.state(shard).heap;
        // Another thread may have used or replaced the segment meanwhile.
        let origin = lender.empty_segment(id).filter(|_| lender[id].buffer().is_some_and(is_acceptable))?;
        let buffer = lender.remove_segment(id)?;
        let state = all.state(own);
        let id = state.heap.add_segment(buffer, origin);
        state.take(id, len).map(|range| Taken { shard: own, range })
    }
}
