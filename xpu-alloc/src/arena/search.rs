//! Looks for a free range in a queue's own shard, and then in those of the other queues.

use std::ptr;

use xpu_core::{Buffer, LastUses};

use super::{
    Arena, Taken,
    heap::NodeId,
    policy::{BUSY_BLOCKS, MAX_POLLS, Policy, Reuse},
    shard::{Shard, State},
};

/// What a request will put up with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// Only memory that the device is done with, and that is quickly found.
    Ordinary,
    /// Also memory that another queue still uses. Reusing it is safe, but makes this queue wait for that one.
    Urgent,
    /// Also a large empty segment, which a small block would pin.
    Last,
}

impl State {
    /// The free ranges that could serve a request, the best first.
    fn candidates(&self, len: usize, need: Need) -> impl Iterator<Item = NodeId> {
        self.heap.fits(len, need != Need::Ordinary).filter(move |&id| need == Need::Last || self.may_cut(id, len))
    }

    /// What it offers to another queue.
    fn offers(&mut self, len: usize, need: Need) -> Vec<NodeId> {
        let is_busy = self.cache.ranges().nth(BUSY_BLOCKS).is_some();
        if need == Need::Ordinary && !Policy::lends(is_busy, self.counters.in_use, self.heap.reserved()) {
            return Vec::new();
        }
        self.flush();
        self.candidates(len, need).take(MAX_POLLS).collect()
    }
}

impl Arena {
    pub(super) fn search(&self, own: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        self.search_own(own, len, need).or_else(|| self.borrow(own, len, need))
    }

    pub(super) fn search_own(&self, shard: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        let mut state = shard.lock();
        state.flush();
        let id = if need == Need::Ordinary { state.best_fit(len) } else { state.candidates(len, need).next() }?;
        state.take(id, len).map(|range| Taken { shard, range })
    }

    fn borrow(&self, own: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        let state = own.lock();
        if need == Need::Ordinary && !Policy::borrows(state.loans, state.heap.reserved(), len) {
            return None;
        }
        drop(state);
        let mut others = self.shards().filter(|&shard| !ptr::eq(shard, own));
        let taken = others.find_map(|lender| self.borrow_from(lender, own, len, need))?;
        let mut state = own.lock();
        state.loans = state.loans.saturating_add(1);
        Some(taken)
    }

    /// Moves an empty segment from `shard` to `own`, or else takes a range that will go back to `shard`.
    fn borrow_from(&self, shard: &'static Shard, own: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        if need == Need::Ordinary {
            // Polling makes the first idle one known as such.
            shard.last_uses(|lender| lender.offers(len, need)).iter().any(LastUses::poll);
        }
        let will_do = |buffer: &Buffer| buffer.len() >= len && (need != Need::Ordinary || buffer.is_known_idle());
        let mut lender = shard.lock();
        let id = lender.offers(len, need).into_iter().find(|&id| lender.heap[id].buffer().is_some_and(will_do))?;
        let suits = self.policy.reuse == Reuse::Parts || Policy::suits_whole(lender.heap[id].len, len);
        if !suits || lender.heap.empty_segment(id).is_none() {
            return lender.take(id, len).map(|range| Taken { shard, range });
        }
        drop(lender);

        // Both shards change in one instant, so that the reserved bytes never seem to dip.
        let mut all = self.all_shards();
        let lender = &mut all.state(shard).heap;
        // Another thread may have used or replaced the segment meanwhile.
        let origin = lender.empty_segment(id).filter(|_| lender[id].buffer().is_some_and(will_do))?;
        let buffer = lender.remove_segment(id)?;
        let state = all.state(own);
        let id = state.heap.add_segment(buffer, origin);
        state.take(id, len).map(|range| Taken { shard: own, range })
    }
}
