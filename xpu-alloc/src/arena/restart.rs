//! Makes an empty pool as good as a new one.
//!
//! Where blocks go depends on the memory that a pool already has. So near its capacity, a sequence of requests that has
//! just fitted may fail when it is repeated. Such a pool therefore empties its shards once all blocks have come back.
//! It keeps their driver allocations as *spares*, which no search sees. When the policy asks for a segment of just a
//! spare's size it gets that one, so a loop repeats its first layout and still stops calling the driver.

use xpu_core::Buffer;

use super::{
    Arena,
    heap::{NodeId, Origin},
    release::Released,
    shard::State,
};

/// Driver allocations that a shard has let go of, but that the driver has not been given.
#[derive(Default)]
pub(super) struct Spares {
    /// Set from the first restart on.
    are_kept: bool,
    pub(super) buffers: Vec<Buffer>,
}

impl Spares {
    pub(super) fn bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::len).sum()
    }

    /// Hands the segment back if it is not worth keeping.
    pub(super) fn keep(&mut self, segment: Buffer) -> Option<Buffer> {
        if !self.are_kept || segment.is_lost() {
            return Some(segment);
        }
        self.buffers.push(segment);
        None
    }
}

impl State {
    /// Puts a spare of just `len` bytes back into the heap.
    pub(super) fn revive_spare(&mut self, len: usize) -> Option<NodeId> {
        let index = self.spares.buffers.iter().position(|spare| spare.len() == len)?;
        self.loans = 0;
        Some(self.heap.add_segment(self.spares.buffers.swap_remove(index), Origin::Grown))
    }

    pub(super) fn release_spares(&mut self, released: &mut Released) {
        self.counters.driver_frees += self.spares.buffers.len() as u64;
        released.segments.append(&mut self.spares.buffers);
    }
}

impl Arena {
    /// Whether no block is left, and the pool has come so near its capacity that its layout matters.
    pub(super) fn needs_restart(&self) -> bool {
        let mut all = self.all_shards();
        let most_blocks = all.states.iter().map(|state| state.heap.node_count()).sum();
        all.in_use() == 0
            && !all.ledger.has_reservation
            && std::mem::take(&mut all.ledger.was_full) | self.policy.is_near_capacity(all.in_heaps(), most_blocks)
    }

    pub(super) fn restart(&self) {
        for shard in self.shards() {
            let mut released = Released::default();
            let mut state = shard.lock();
            state.spares.are_kept = self.policy.page_size.is_none();
            state.releasable().into_iter().for_each(|id| state.set_aside_or_release(id, &mut released));
            state.loans = 0;
            drop(state);
            self.give_back(released);
        }
    }

    /// Gives all spares to the driver, and tells whether there were any.
    pub(super) fn release_spares(&self) -> bool {
        let mut released = Released::default();
        self.shards().for_each(|shard| shard.lock().release_spares(&mut released));
        self.give_back(released) > 0
    }
}
