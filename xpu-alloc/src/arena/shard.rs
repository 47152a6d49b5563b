//! One queue's part of an allocator, behind its own lock.

use std::{collections::HashMap, sync::Mutex};

use xpu_core::Buffer;

use super::{
    MAX_EXCESS, Reuse,
    cache::Cache,
    heap::{Heap, Holder, NodeId, Range},
};
use crate::{
    BlockSnapshot, SegmentSnapshot,
    recorder::Recorded,
    sync::{self, ShardGuard, ShardLock, lock, lock_shard},
};

/// Shards are never freed, so that a block can point to its own without counting references, which would cost as
/// much as the rest of an allocation. Those whose allocator and blocks have gone wait here for the next allocator.
static VACANT: Mutex<Vec<&'static Shard>> = Mutex::new(Vec::new());

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard {
    state: ShardLock<State>,
    /// Held while the shard grows, so that threads which share its queue do not each get a segment.
    pub(super) growing: sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) heap: Heap,
    pub(super) counters: Counters,
    pub(super) reuse: Reuse,
    /// How often another shard has served it since it last grew.
    pub(super) loans: u32,
    /// Its allocator has gone.
    closed: bool,
    /// Set while a free must do more than return the range, so that the usual one tests only this.
    attentive: bool,
    notes: HashMap<NodeId, Note>,
    pub(super) cache: Cache,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) in_use: usize,
    /// How high `in_use` may go without a look at the other shards; see [`Ledger`](super::ledger::Ledger).
    pub(super) allowance: usize,
    pub(super) requested: usize,
    pub(super) allocations: u64,
    pub(super) largest: usize,
    pub(super) driver_frees: u64,
}

/// What few blocks have.
#[derive(Default)]
pub(super) struct Note {
    label: Option<Box<str>>,
    pub(super) recorded: Option<Recorded>,
}

/// Where a block goes back to.
pub(crate) struct Receipt {
    shard: &'static Shard,
    /// The node, and above it the bytes beyond those requested. A copy of two half words would stall the processor.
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
    fn remove(&mut self, len: usize, requested: usize) {
        self.in_use -= len;
        self.requested -= requested;
    }
}

impl Shard {
    pub(super) fn open(reuse: Reuse) -> &'static Self {
        // A lock of loom's lasts for one execution of its model.
        let shard = lock(&VACANT).pop().filter(|_| !cfg!(xpu_loom)).unwrap_or_else(|| Box::leak(Box::default()));
        let mut state = shard.lock();
        state.reuse = reuse;
        state.update_attention();
        shard
    }

    #[inline]
    pub(super) fn lock(&self) -> ShardGuard<'_, State> {
        lock_shard(&self.state)
    }

    /// Asks the device about the free ranges that `pick` names, so that [`Buffer::is_known_idle`] is up to date for
    /// them. That may block, so it happens without the lock. It stops at the first idle one if `one_is_enough`.
    pub(super) fn poll(&self, one_is_enough: bool, pick: impl FnOnce(&mut State) -> Vec<NodeId>) {
        let mut state = self.lock();
        let ids = pick(&mut state);
        let uses: Vec<_> = ids.into_iter().filter_map(|id| state.heap[id].buffer()).map(Buffer::last_uses).collect();
        drop(state);
        uses.iter().any(|uses| uses.poll() && one_is_enough);
    }

    /// Releases what is free now, and has the rest released as its blocks come back.
    pub(super) fn close(&'static self) {
        let mut state = self.lock();
        state.closed = true;
        state.update_attention();
        state.flush();
        state.heap.merge_all_lost();
        let _released = state.release_empty(|_| true);
        self.unlock_or_vacate(state);
    }

    fn unlock_or_vacate(&'static self, mut state: ShardGuard<'_, State>) {
        if state.closed && state.heap.reserved() == 0 {
            *state = State::default();
            drop(state);
            lock(&VACANT).push(self);
        }
    }
}

impl State {
    /// A range of just `len` bytes from the cache or the bins, in constant time.
    pub(super) fn take_quickly(&mut self, len: usize) -> Option<Range> {
        if let Some(range) = self.cache.pop(&mut self.heap, len) {
            return Some(range);
        }
        let id = self.heap.find(len).filter(|&id| self.reuse == Reuse::Parts && !self.heap.protects(id, len))?;
        self.heap.take(id, len)
    }

    /// Takes `len` bytes of a free range, or all of it where memory cannot be split, unless that wastes too much.
    pub(super) fn take(&mut self, id: NodeId, len: usize) -> Option<Range> {
        let whole = self.heap[id].len;
        let len = if self.reuse == Reuse::Parts { len } else { Reuse::suits_whole(whole, len).then_some(whole)? };
        self.heap.take(id, len)
    }

    pub(super) fn flush(&mut self) {
        self.cache.flush(&mut self.heap);
    }

    /// Takes out the empty segments that are chosen, or lost to a failed queue. Dropping one may wait for the device,
    /// so do that without the lock.
    #[must_use]
    pub(super) fn release_empty(&mut self, mut chosen: impl FnMut(&Buffer) -> bool) -> Vec<Buffer> {
        self.flush();
        let heap = &mut self.heap;
        heap.empty_lost_segments();
        let mut goes = |buffer: &Buffer| chosen(buffer) || Buffer::may_be_lost() && buffer.is_lost();
        let ids: Vec<_> = heap.empty_segments().filter(|&id| heap[id].buffer().is_some_and(&mut goes)).collect();
        self.counters.driver_frees += ids.len() as u64;
        ids.into_iter().filter_map(|id| heap.remove_segment(id)).collect()
    }

    pub(super) fn note(&mut self, id: NodeId) -> &mut Note {
        self.attentive = true;
        self.notes.entry(id).or_default()
    }

    fn update_attention(&mut self) {
        self.attentive = self.closed || self.reuse != Reuse::Parts || !self.notes.is_empty();
    }

    /// Tells the ranges that are free or cached.
    fn idleness(&self) -> impl Fn(NodeId) -> bool {
        let mut cached = vec![false; self.heap.node_count()];
        self.cache.ranges().for_each(|id| cached[id.index()] = true);
        move |id| self.heap[id].free || cached[id.index()]
    }

    /// The longest run that a flush would leave. It does not flush, so that reading statistics changes nothing.
    pub(super) fn largest_free(&self) -> usize {
        let (heap, is_idle) = (&self.heap, self.idleness());
        let starts = self.cache.ranges().flat_map(|id| [id, heap[id].lower]);
        let starts = starts.filter(|&id| is_idle(id) && !is_idle(heap[id].lower));
        let runs = starts.map(|id| heap.upwards(id).take_while(|&id| is_idle(id)).map(|id| heap[id].len).sum());
        runs.fold(heap.largest_free(), usize::max)
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = SegmentSnapshot> {
        let is_idle = self.idleness();
        self.heap.segments().map(move |(first, segment)| {
            let mut blocks: Vec<BlockSnapshot> = Vec::new();
            for id in self.heap.upwards(first) {
                let (size, in_use) = (self.heap[id].len, !is_idle(id));
                match blocks.last_mut() {
                    Some(last) if !last.in_use && !in_use => last.size += size,
                    last => {
                        let offset = last.map_or(0, |last| last.offset + last.size);
                        let label = self.notes.get(&id).and_then(|note| note.label.clone());
                        blocks.push(BlockSnapshot { offset, size, in_use, label });
                    }
                }
            }
            SegmentSnapshot { size: segment.len, blocks }
        })
    }
}

impl Receipt {
    #[inline]
    pub(super) fn new(shard: &'static Shard, node: NodeId, excess: usize) -> Self {
        debug_assert!(excess <= MAX_EXCESS);
        Self { shard, packed: (excess as u64) << 32 | u64::from(node.0) }
    }

    #[inline]
    fn node(&self) -> NodeId {
        NodeId(self.packed as u32)
    }

    #[inline]
    fn excess(&self) -> usize {
        (self.packed >> 32) as usize
    }

    pub(crate) fn set_label(&self, label: &str) {
        self.shard.lock().note(self.node()).label = Some(label.into());
    }

    /// Returns a block's memory.
    #[inline]
    pub(crate) fn give_back(&self, holder: Holder, len: usize) {
        let mut guard = self.shard.lock();
        if guard.attentive {
            return self.give_back_attentively(guard, holder, len);
        }
        let state = &mut *guard;
        state.counters.remove(len, len - self.excess());
        state.cache.push(&mut state.heap, Range { holder, id: self.node() }, len, len - self.excess());
    }

    #[inline(never)]
    fn give_back_attentively(&self, mut state: ShardGuard<'static, State>, mut holder: Holder, len: usize) {
        if state.reuse == Reuse::Never {
            // The memory counts against the limit until it has really gone.
            drop(state);
            *holder = None;
            state = self.shard.lock();
        }
        if !state.notes.is_empty() {
            if let Some(recorded) = state.notes.remove(&self.node()).and_then(|note| note.recorded) {
                recorded.freed();
            }
            state.update_attention();
        }
        state.counters.remove(len, len - self.excess());
        let range = Range { holder, id: self.node() };
        if !state.closed && state.reuse != Reuse::Never {
            return state.heap.free(range);
        }
        // This memory is never handed out again, so it may be merged even if it is lost.
        let id = state.heap.merge(range);
        if state.heap.is_empty_segment(id) {
            state.counters.driver_frees += 1;
            let _released = state.heap.remove_segment(id);
            self.shard.unlock_or_vacate(state);
        }
    }
}
