//! Gives free memory back to the driver: empty segments, and the whole pages of free ranges.

use std::ptr;

use xpu_core::{
    Buffer, Result,
    internal::{Hole, Recycling, Unmapped},
};

use super::{
    Arena,
    growth::is_out_of_memory,
    heap::{NodeId, Origin},
    policy::Reuse,
    shard::{Shard, State},
};
use crate::statistics::size;

/// Memory that has been taken out of a shard. Dropping it calls the driver and may wait, so the shard must be unlocked
/// by then.
#[derive(Default)]
#[must_use]
pub(super) struct Released {
    pub(super) segments: Vec<Buffer>,
    pages: Vec<Unmapped>,
    /// Ranges of addresses with no page left in them.
    addresses: Vec<Hole>,
}

impl Released {
    fn bytes(&self) -> usize {
        self.segments.iter().map(Buffer::len).chain(self.pages.iter().map(Unmapped::bytes)).sum()
    }
}

impl State {
    /// Moves a free range into `released` if it is a whole segment, and else the whole pages in it.
    pub(super) fn release(&mut self, id: NodeId, released: &mut Released) {
        if self.heap.empty_segment(id).is_some() {
            released.segments.extend(self.heap.remove_segment(id));
        } else if let Some((pages, addresses)) = self.heap.unmap(id) {
            released.pages.push(pages);
            released.addresses.extend(addresses);
        } else {
            return;
        }
        self.counters.driver_frees += 1;
    }

    /// Like [`release`](Self::release), but keeps a segment as a spare if the shard has been [restarted](super::restart).
    pub(super) fn release_or_keep_spare(&mut self, id: NodeId, released: &mut Released) {
        if self.heap.empty_segment(id).is_none() {
            return self.release(id, released);
        }
        if let Some(segment) = self.heap.remove_segment(id).and_then(|segment| self.spares.keep(segment)) {
            released.segments.push(segment);
            self.counters.driver_frees += 1;
        }
    }

    /// The free ranges that have something to release, the smallest first. The cache is merged first.
    pub(super) fn releasable(&mut self) -> Vec<NodeId> {
        self.flush();
        self.heap.empty_lost_segments();
        let mut ids: Vec<_> = self.heap.empty_segments().collect();
        ids.extend(self.policy.page_size.iter().flat_map(|&page_size| self.heap.with_whole_pages(page_size)));
        ids
    }

    /// Releases the free ranges that `chosen` accepts, until `enough` bytes have gone. Spares and lost memory always
    /// go.
    pub(super) fn release_chosen(&mut self, enough: usize, chosen: impl Fn(&Buffer) -> bool) -> Released {
        let (mut released, before) = (Released::default(), self.heap.reserved());
        self.release_spares(&mut released);
        self.heap.unmap_lost(&mut |pages, addresses| {
            released.pages.push(pages);
            released.addresses.extend(addresses);
        });
        for id in self.releasable() {
            let is_lost = |buffer: &Buffer| Buffer::may_be_lost() && buffer.is_lost();
            let goes = |buffer: &Buffer| before - self.heap.reserved() < enough && chosen(buffer) || is_lost(buffer);
            if self.heap[id].buffer().is_some_and(goes) {
                self.release(id, &mut released);
            }
        }
        released
    }

    /// The empty segments to release before growing for a block of `len` bytes.
    fn segments_to_release(&mut self, len: usize) -> Vec<NodeId> {
        self.flush();
        let is_released_to_grow = |&id: &NodeId| {
            let segment = self.heap[id].len;
            (segment < len || self.heap.empty_segment(id) == Some(Origin::Grown))
                && self.policy.is_released_to_grow(segment, len)
        };
        match self.policy.reuse {
            Reuse::Split => self.heap.empty_segments().filter(is_released_to_grow).collect(),
            // Without splitting there may be very many segments. Each free range is a whole one, so the bins can find
            // them by size.
            _ if !self.policy.is_released_to_grow(len - 1, len) => Vec::new(),
            _ => self
                .heap
                .fits(len / 2, true)
                .take_while(|&id| self.heap[id].len / 2 < len)
                .filter(is_released_to_grow)
                .collect(),
        }
    }
}

impl Arena {
    pub(crate) fn trim(&self) -> usize {
        self.shards()
            .map(|shard| self.drop_released(shard.lock_and(|state| state.release_chosen(usize::MAX, |_| true))))
            .sum()
    }

    /// Like [`trim`](Self::trim), and waits for the pages, so that their addresses can be used again.
    pub(super) fn release_all_now(&self) {
        self.release_now(usize::MAX);
    }

    fn release_now(&self, mut enough: usize) {
        for shard in self.shards() {
            let released = shard.lock_and(|state| state.release_chosen(enough, |_| true));
            released.pages.iter().for_each(Unmapped::wait);
            enough = enough.saturating_sub(self.drop_released(released));
        }
    }

    /// Tries `map` after releasing `len` bytes of free pages, and then after releasing all. Unmapping takes as long as
    /// mapping, so pages that need not go should stay.
    pub(super) fn with_pages_released<T>(&self, len: usize, mut map: impl FnMut() -> Result<T>) -> Result<T> {
        self.release_now(len);
        let mapped = map();
        if !is_out_of_memory(&mapped) {
            return mapped;
        }
        self.release_all_now();
        map()
    }

    /// Releases what is free in `own`, and what the device is done with in the other shards.
    pub(super) fn release_idle(&self, own: &Shard) {
        self.release_for(own, State::releasable);
    }

    /// Releases the free pages of `own` that would be too many beside new ones for `len` bytes.
    pub(super) fn release_before_mapping(&self, own: &Shard, len: usize, page_size: usize) {
        let (mut all, mut released) = (self.all_shards(), Released::default());
        let (missing, below) = all.state(own).heap.next_extension(len, page_size);
        let (reserved, in_use) = (all.in_heaps().saturating_add(missing), all.in_use().saturating_add(len));
        let peaks = [all.ledger.peak_in_use, all.ledger.peak_reserved];
        let (surplus, state) = (all.ledger.surplus.bytes([in_use, reserved], peaks), all.state(own));
        let candidates = state.heap.with_whole_pages(page_size).take_while(|_| surplus > 0);
        let before = state.heap.reserved();
        for id in Vec::from_iter(candidates.filter(|&id| Some(id) != below)) {
            if before - state.heap.reserved() < surplus {
                state.release(id, &mut released);
            }
        }
        all.ledger.surplus.count(released.bytes());
        drop(all);
        self.drop_released(released);
    }

    /// Releases the empty segments that a new one for `len` bytes makes useless.
    pub(super) fn release_before_growth(&self, own: &Shard, len: usize) {
        let holds_too_much = self.policy.reuse == Reuse::Whole && {
            let all = self.all_shards();
            self.policy.holds_too_much(all.in_heaps() - all.in_use(), all.ledger.peak_in_use)
        };
        if holds_too_much {
            self.release_idle(own)
        } else {
            self.release_for(own, |state| state.segments_to_release(len))
        }
    }

    /// Releases the free ranges that `pick` names: all those of `own`, and those of other shards that are idle.
    fn release_for(&self, own: &Shard, pick: impl Fn(&mut State) -> Vec<NodeId>) {
        for shard in self.shards() {
            let is_own = ptr::eq(shard, own);
            if !is_own {
                shard.last_uses(&pick).iter().for_each(|uses| _ = uses.poll());
            }
            let mut released = Released::default();
            let mut state = shard.lock();
            for id in pick(&mut state) {
                if is_own || state.heap[id].buffer().is_some_and(Buffer::is_known_idle) {
                    state.release_or_keep_spare(id, &mut released);
                }
            }
            drop(state);
            self.drop_released(released);
        }
    }

    /// Drops released memory, logs it, and returns its size. No shard may be locked.
    pub(super) fn drop_released(&self, released: Released) -> usize {
        let bytes = released.bytes();
        if bytes > 0 {
            log::debug!("{}: released {}", self.name(), size(bytes));
        }
        bytes
    }
}
