//! Resets an empty pool, so that requests which fitted once will fit again.
//!
//! Where a block is placed depends on the segments that the pool already has. Near its capacity, a sequence of requests
//! that has just fitted could therefore fail when it is repeated. So once all of its blocks have been freed, such a
//! pool *restarts*: it takes every segment out of its heaps.
//!
//! Giving those to the driver would make a loop allocate them anew at every pass. They are kept as *spares* instead,
//! which no search sees. When the policy asks for a new segment of exactly a spare's size, it gets that spare. A loop
//! thus repeats the layout of its first pass, without calling the driver. A pool with pages keeps no spares.

use xpu_core::{Buffer, internal::Recycling};

use super::{
    Arena,
    heap::{NodeId, Origin},
    release::Released,
    shard::State,
};

/// Driver allocations that have been taken out of a shard's heap, but still count as reserved.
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

    /// Keeps a segment as a spare. Returns it instead if this shard keeps no spares, or if the segment is lost.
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
    pub(super) fn reuse_spare(&mut self, len: usize) -> Option<NodeId> {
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
            state.releasable().into_iter().for_each(|id| state.release_or_keep_spare(id, &mut released));
            state.loans = 0;
            drop(state);
            self.drop_released(released);
        }
    }

    /// Gives all spares to the driver, and tells whether there were any.
    pub(super) fn release_spares(&self) -> bool {
        let mut released = Released::default();
        self.shards().for_each(|shard| shard.lock().release_spares(&mut released));
        self.drop_released(released) > 0
    }
}
