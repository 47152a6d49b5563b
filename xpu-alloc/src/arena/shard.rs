//! One queue's part of an arena, behind its own lock, and the path by which a block is freed.
//!
//! A block goes back to the shard that it was cut from, whichever thread drops it. A shard whose arena has gone is
//! *closed*. It releases each segment as its last block comes back, and is then reused by a later arena.

use std::collections::HashMap;

use xpu_core::{
    Buffer,
    internal::{LastUses, Recycling},
};

use super::{
    MAX_EXCESS,
    cache::Cache,
    heap::{BoxedBuffer, Heap, NodeId, Origin, Range},
    policy::{Policy, Reuse, TIGHT_FIT_CHOICES, TIGHT_FIT_FROM},
    release::Released,
    restart::Spares,
};
use crate::{
    BlockSnapshot, SegmentSnapshot,
    recorder::Recorded,
    sync::{Mutex, Recycler, ShardGuard, ShardLock, lock_shard},
};

/// Closed shards that have no memory left, for the next arena to take. Shards are never deallocated, so that a block
/// can hold a plain reference to its own. Counting references would cost as much as the rest of an allocation.
static UNUSED_SHARDS: Recycler<&'static Shard> = Recycler::new();

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard {
    state: ShardLock<State>,
    /// Held while the shard grows, so that threads which share its queue do not each get a segment.
    pub(super) growing: Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) heap: Heap,
    pub(super) counters: Counters,
    pub(super) policy: Policy,
    /// How many times it has borrowed from another shard since it last grew.
    pub(super) loans: u32,
    /// Set once its arena has been dropped.
    is_closed: bool,
    /// Set while a free must do more than cache the range: the shard is closed, cannot split, or has annotations. The
    /// usual free then needs to test only this.
    frees_slowly: bool,
    annotations: HashMap<NodeId, Annotation>,
    pub(super) spares: Spares,
    pub(super) cache: Cache,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) in_use: usize,
    /// How high `in_use` may go without a look at the other shards; see [`Ledger`](super::ledger::Ledger).
    pub(super) allowance: usize,
    pub(super) requested: usize,
    pub(super) allocations: u64,
    /// What `allocations` was when the shard last had no block.
    allocations_when_empty: u64,
    pub(super) largest: usize,
    pub(super) driver_frees: u64,
}

/// Facts that only a few blocks have. They are kept in a map, so that nodes stay small.
#[derive(Default)]
pub(super) struct Annotation {
    label: Option<Box<str>>,
    pub(super) recorded: Option<Recorded>,
    /// The block is a whole segment, which goes back to the driver with it.
    pub(super) frees_its_segment: bool,
}

/// Where a block came from and goes back to: its shard, and its node in that shard's heap.
pub(crate) struct Placement {
    pub(super) shard: &'static Shard,
    /// The node in the low 32 bits, and the block's bytes beyond the request in the high ones. Two fields would be
    /// written separately and then read as one word, which defeats the processor's store forwarding.
    packed: u64,
}

impl Counters {
    #[inline]
    pub(super) fn add(&mut self, len: usize, requested: usize) {
        self.in_use += len;
        self.requested += requested;
        self.allocations += 1;
        self.largest = self.largest.max(len);
    }

    #[inline]
    pub(super) fn remove(&mut self, len: usize, requested: usize) {
        self.in_use -= len;
        self.requested -= requested;
    }
}

impl Shard {
    pub(super) fn open(policy: Policy) -> &'static Self {
        let shard = UNUSED_SHARDS.take().unwrap_or_else(|| Box::leak(Box::default()));
        let mut state = shard.lock();
        state.policy = policy;
        state.update_frees_slowly();
        shard
    }

    #[inline]
    pub(super) fn lock(&self) -> ShardGuard<'_, State> {
        lock_shard(&self.state)
    }

    /// Runs `work` under the lock. The lock is released before the caller can drop the result, which may free memory.
    pub(super) fn lock_and<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut self.lock())
    }

    /// The last uses of the free ranges that `pick` names. Polling those may block, and so must not hold the lock.
    pub(super) fn last_uses(&self, pick: impl FnOnce(&mut State) -> Vec<NodeId>) -> Vec<LastUses> {
        let mut state = self.lock();
        pick(&mut state).into_iter().filter_map(|id| state.heap[id].buffer()).map(Buffer::last_uses).collect()
    }

    /// Releases what is free now, and has the rest released as its blocks come back.
    pub(super) fn close(&'static self) {
        let mut state = self.lock();
        state.is_closed = true;
        state.update_frees_slowly();
        state.flush();
        state.heap.merge_all_lost();
        let _released = state.release_chosen(usize::MAX, |_| true);
        self.unlock_and_retire_if_done(state);
    }

    fn unlock_and_retire_if_done(&'static self, mut state: ShardGuard<'_, State>) {
        if state.is_closed && state.heap.reserved() == 0 {
            *state = State::default();
            drop(state);
            UNUSED_SHARDS.put(self);
        }
    }
}

impl State {
    /// A range of just `len` bytes from the cache or the bins, in constant time.
    pub(super) fn take_quickly(&mut self, len: usize) -> Option<Range> {
        if self.counters.in_use == 0 {
            self.flush();
        }
        if let Some(range) = self.cache.pop(&mut self.heap, len) {
            return Some(range);
        }
        if self.policy.reuse != Reuse::Split {
            return None;
        }
        // Sparing a range that ends at a hole means merging the cache, which is too slow when that holds much.
        let is_spared = |id| self.heap.borders_hole(id) && !self.cache.is_half_full(&self.heap);
        let id = match self.heap.find(len)? {
            id if len <= TIGHT_FIT_FROM && !is_spared(id) && self.may_split(id, len) => id,
            _ => self.best_fit(len)?,
        };
        self.heap.take(id, len)
    }

    /// The tightest of the first few free ranges that fit. One that ends at a hole comes last, and only after the cache
    /// has been merged, since it is where a large block or a growing one will need the fewest new pages.
    pub(super) fn best_fit(&mut self, len: usize) -> Option<NodeId> {
        let best = |state: &Self| {
            let fits = state.heap.fits(len, false).filter(|&id| state.may_split(id, len));
            fits.take(TIGHT_FIT_CHOICES).min_by_key(|&id| (state.heap.borders_hole(id), state.heap[id].len))
        };
        best(self).filter(|&id| !self.heap.borders_hole(id)).or_else(|| {
            self.flush();
            best(self)
        })
    }

    /// Whether the policy lets `len` bytes be cut from a free range.
    #[inline]
    pub(super) fn may_split(&self, id: NodeId, len: usize) -> bool {
        self.policy.may_split(self.heap[id].len, len) || self.heap.empty_segment(id) != Some(Origin::Grown)
    }

    /// Takes `len` bytes of a free range, or all of it where memory cannot be split, unless that wastes too much.
    pub(super) fn take(&mut self, id: NodeId, len: usize) -> Option<Range> {
        let whole = self.heap[id].len;
        let can_split = self.policy.reuse == Reuse::Split;
        self.heap.take(id, if can_split { len } else { Policy::fits_unsplit(whole, len).then_some(whole)? })
    }

    /// Merges all cached ranges into the heap.
    pub(super) fn flush(&mut self) {
        self.cache.flush(&mut self.heap);
    }

    pub(super) fn annotate(&mut self, id: NodeId) -> &mut Annotation {
        self.frees_slowly = true;
        self.annotations.entry(id).or_default()
    }

    /// Takes away a block's annotation, and records its free.
    pub(super) fn end_annotation(&mut self, id: NodeId) -> Option<Annotation> {
        let mut annotation = (!self.annotations.is_empty()).then(|| self.annotations.remove(&id))??;
        annotation.recorded.take().into_iter().for_each(Recorded::freed);
        self.update_frees_slowly();
        Some(annotation)
    }

    fn update_frees_slowly(&mut self) {
        self.frees_slowly = self.is_closed || self.policy.reuse != Reuse::Split || !self.annotations.is_empty();
    }

    /// Merges the cache when the shard's last block has come back, so that later blocks are placed as in a new pool.
    /// That is skipped if there was only one block since the shard was last empty: it lies where a new pool would put
    /// it, and a loop that allocates and frees one block stays on the fast path.
    #[inline]
    fn note_last_free(&mut self) {
        let counters = &mut self.counters;
        if counters
            .allocations
            .wrapping_sub(std::mem::replace(&mut counters.allocations_when_empty, counters.allocations))
            != 1
        {
            // An allowance of 0 sends the next request down the slow path, which may restart the pool.
            counters.allowance = 0;
            self.flush();
        }
    }

    /// A test for whether a range is free or cached.
    fn unused_ranges(&self) -> impl Fn(NodeId) -> bool {
        let mut cached = vec![false; self.heap.node_count()];
        self.cache.ranges().for_each(|id| cached[id.index()] = true);
        move |id| self.heap[id].free || cached[id.index()]
    }

    /// The longest free range that there would be if the cache were merged. It is not merged, so that reading
    /// statistics never changes where blocks go.
    pub(super) fn largest_free(&self) -> usize {
        let (heap, is_unused) = (&self.heap, self.unused_ranges());
        let starts = self.cache.ranges().flat_map(|id| [id, heap[id].lower]);
        let starts = starts.filter(|&id| is_unused(id) && !is_unused(heap[id].lower));
        let runs = starts.map(|id| heap.upwards(id).take_while(|&id| is_unused(id)).map(|id| heap[id].len).sum());
        runs.fold(heap.largest_free(), usize::max)
    }

    /// Each run of pages between two holes counts as a segment.
    pub(super) fn snapshot(&self) -> Vec<SegmentSnapshot> {
        let is_unused = self.unused_ranges();
        let describe = |run: &[NodeId]| {
            let mut segment = SegmentSnapshot { size: 0, blocks: Vec::new() };
            for &id in run {
                let (offset, size, in_use) = (segment.size, self.heap[id].len, !is_unused(id));
                segment.size += size;
                match segment.blocks.last_mut() {
                    Some(last) if !last.in_use && !in_use => last.size += size,
                    _ => {
                        let label = self.annotations.get(&id).and_then(|annotation| annotation.label.clone());
                        segment.blocks.push(BlockSnapshot { offset, size, in_use, label });
                    }
                }
            }
            segment
        };
        let segments: Vec<Vec<NodeId>> = self.heap.segments().map(|first| self.heap.upwards(first).collect()).collect();
        let runs = segments.iter().flat_map(|ranges| ranges.split(|&id| self.heap[id].is_hole));
        let spares = self.spares.buffers.iter().map(Buffer::len).map(|size| SegmentSnapshot {
            size,
            blocks: vec![BlockSnapshot { offset: 0, size, in_use: false, label: None }],
        });
        runs.filter(|run| !run.is_empty()).map(describe).chain(spares).collect()
    }
}

impl Placement {
    #[inline]
    pub(super) fn new(shard: &'static Shard, node: NodeId, excess: usize) -> Self {
        debug_assert!(excess <= MAX_EXCESS);
        Self { shard, packed: (excess as u64) << 32 | u64::from(node.0) }
    }

    #[inline]
    pub(super) fn node(&self) -> NodeId {
        NodeId(self.packed as u32)
    }

    /// The bytes that were asked for, given those that the block has.
    #[inline]
    pub(super) fn requested(&self, len: usize) -> usize {
        len - (self.packed >> 32) as usize
    }

    pub(crate) fn set_label(&self, label: &str) {
        self.shard.lock().annotate(self.node()).label = Some(label.into());
    }

    /// Returns a block's memory.
    #[inline]
    pub(crate) fn give_back(&self, buffer: BoxedBuffer, len: usize) {
        let mut guard = self.shard.lock();
        if guard.frees_slowly {
            return self.give_back_slowly(guard, buffer, len);
        }
        let state = &mut *guard;
        state.counters.remove(len, self.requested(len));
        state.cache.push(&mut state.heap, Range { buffer, id: self.node() }, len, self.requested(len));
        if state.counters.in_use == 0 {
            state.note_last_free();
        }
    }

    #[inline(never)]
    fn give_back_slowly(&self, mut state: ShardGuard<'static, State>, mut buffer: BoxedBuffer, len: usize) {
        let keeps_nothing = state.policy.reuse == Reuse::Never;
        if keeps_nothing {
            // The memory counts as reserved until it has really gone.
            drop(state);
            *buffer = None;
            state = self.shard.lock();
        }
        let frees_its_segment =
            state.end_annotation(self.node()).is_some_and(|annotation| annotation.frees_its_segment);
        state.counters.remove(len, self.requested(len));
        let (range, mut released) = (Range { buffer, id: self.node() }, Released::default());
        if keeps_nothing || frees_its_segment || state.is_closed {
            // This memory is never handed out again, so it may be merged even if it is lost.
            let id = state.heap.merge(range);
            state.release(id, &mut released);
        } else {
            state.heap.free(range);
        }
        if state.counters.in_use == 0 {
            state.note_last_free();
        }
        self.shard.unlock_and_retire_if_done(state);
    }
}
