//! One shard's segments, divided into ranges. All records are on the host, since it may be unable to read the memory.
//!
//! This is a two-level segregated fit (TLSF). Each range has a node, which is in up to two doubly linked lists: always
//! in that of its segment, in the order of addresses, and while it is free also in that of its [bin](super::bins),
//! which holds ranges of about its size. Taking and freeing a range take constant time.
//!
//! # Invariants
//!
//! - Two free ranges are never neighbours, because freeing merges them.
//! - A block is cut from the low end of a free range, which leaves it room to grow upwards.
//! - Splits and merges keep the id of the upper part. So a segment's highest range never changes its id, which serves
//!   as the segment's key.

use std::{
    collections::BTreeMap,
    iter::successors,
    mem::swap,
    ops::{Index, IndexMut},
};

use xpu_core::{
    Buffer,
    internal::{Hole, Recycling},
};

use super::bins::{BINS, BinBitmap, bin_of};

/// A `Buffer` is large and slow to move, so it lives in a box, and only the box passes between node and block. An
/// unused node keeps its empty box, which saves the next split an allocation.
pub(crate) type BoxedBuffer = Box<Option<Buffer>>;

/// The ranges in a request's own bin may all be slightly too short. A quick search looks at only this many of them.
const MAX_NEAR_MISSES: usize = 32;

/// A range that has been taken from its heap, for a block or for the cache. Its node stays in the segment's list.
pub(super) struct Range {
    pub(super) buffer: BoxedBuffer,
    pub(super) id: NodeId,
}

impl Range {
    /// Whether a queue failed while it was using this memory.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        Buffer::may_be_lost() && (*self.buffer).as_ref().is_some_and(Buffer::is_lost)
    }
}

/// Names a range in its heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(pub(super) u32);

impl NodeId {
    /// Stands for no range. It is a real node that is never free, so code can follow or write a link without a test.
    pub(super) const NONE: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub(super) fn get(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) len: usize,
    /// Its neighbours in the segment.
    pub(super) lower: NodeId,
    pub(super) upper: NodeId,
    /// Its neighbours in a bin. Unused nodes link through `next` too.
    previous: NodeId,
    next: NodeId,
    bin: u16,
    /// Whether it is in a bin, and so may be merged.
    pub(super) free: bool,
    /// Whether it is addresses with no memory behind them.
    pub(super) is_hole: bool,
    /// Absent while a block or the cache has it.
    buffer: Option<BoxedBuffer>,
}

impl Node {
    /// The memory of a free range.
    pub(super) fn buffer(&self) -> Option<&Buffer> {
        self.buffer.as_deref()?.as_ref()
    }
}

/// Where a segment came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A driver allocation that was made for a request.
    Grown,
    /// A driver allocation that `Pool::reserve` asked for. Any block may be cut from it, however small.
    Reserved,
    /// A range of addresses, with pages and [holes](super::holes).
    Addresses,
}

pub(super) struct Heap {
    nodes: Vec<Node>,
    /// The first of the nodes that describe no range, and wait to be used again.
    unused: NodeId,
    bitmap: BinBitmap,
    /// The first free range of each bin.
    bins: Box<[NodeId; BINS]>,
    /// Each segment, keyed by its highest range.
    segments: BTreeMap<NodeId, Origin>,
    /// The bytes of all segments, without their holes.
    pub(super) reserved: usize,
    pub(super) holes: BTreeMap<NodeId, Hole>,
    /// Ranges that a failed queue was using; see [`lost`](super::lost).
    pub(super) lost: Vec<Range>,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            unused: NodeId::NONE,
            bitmap: BinBitmap::default(),
            bins: Box::new([NodeId::NONE; BINS]),
            segments: BTreeMap::new(),
            reserved: 0,
            holes: BTreeMap::new(),
            lost: Vec::new(),
        }
    }
}

impl Index<NodeId> for Heap {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Heap {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

/// Joins two neighbouring buffers in the box `back`, and leaves the box `front` empty.
#[inline(always)]
fn join_into(front: Option<&mut BoxedBuffer>, back: Option<&mut BoxedBuffer>) {
    let Some((front, back)) = front.zip(back) else { return };
    if let (Some(lower), Some(upper)) = (&mut **front, back.take()) {
        let joined = lower.append(upper);
        debug_assert!(joined.is_ok(), "neighbouring ranges hold neighbouring buffers");
    }
    swap(front, back);
}

impl Heap {
    #[inline]
    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    /// One more than the highest index of a node.
    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The lowest range of each segment.
    pub(super) fn segments(&self) -> impl Iterator<Item = NodeId> {
        self.segments.keys().filter_map(|&id| self.downwards(id).last())
    }

    /// Whether the range is the whole of its segment.
    #[inline]
    pub(super) fn is_alone(&self, id: NodeId) -> bool {
        self[id].lower == NodeId::NONE && self[id].upper == NodeId::NONE
    }

    /// The segment's origin, if the range is free and is all of one driver allocation.
    #[inline]
    pub(super) fn empty_segment(&self, id: NodeId) -> Option<Origin> {
        let segment = (self[id].free && self.is_alone(id)).then(|| self.segments.get(&id))?;
        segment.copied().filter(|&origin| origin != Origin::Addresses)
    }

    pub(super) fn empty_segments(&self) -> impl Iterator<Item = NodeId> {
        self.segments.keys().copied().filter(|&id| self.empty_segment(id).is_some())
    }

    /// Treats all of the heap's driver allocations as if `Pool::reserve` had asked for them.
    pub(super) fn mark_reserved(&mut self) {
        self.segments.values_mut().filter(|origin| **origin == Origin::Grown).for_each(|o| *o = Origin::Reserved);
    }

    /// Adds a segment as one range, which is neither free nor counted yet.
    pub(super) fn new_segment(&mut self, len: usize, origin: Origin) -> NodeId {
        let id = self.new_node();
        self[id] = Node { len, ..Node::default() };
        self.segments.insert(id, origin);
        id
    }

    pub(super) fn forget_segment(&mut self, id: NodeId) {
        self.segments.remove(&id);
        self.recycle_node(id);
    }

    /// Adds a driver allocation as one free range.
    pub(super) fn add_segment(&mut self, buffer: Buffer, origin: Origin) -> NodeId {
        self.reserved += buffer.len();
        let id = self.new_segment(buffer.len(), origin);
        self.merge(Range { buffer: Box::new(Some(buffer)), id })
    }

    /// Forgets an empty segment, and gives its memory.
    pub(super) fn remove_segment(&mut self, id: NodeId) -> Option<Buffer> {
        self.reserved -= self[id].len;
        self.unlink(id);
        self.forget_segment(id);
        self[id].buffer.as_mut()?.take()
    }

    /// A free range of at least `len` bytes and not many more, in constant time. It may miss one that barely fits.
    #[inline]
    pub(super) fn find(&self, len: usize) -> Option<NodeId> {
        // The request's own bin comes first, or a range of just its size would never be found.
        let bin = bin_of(len);
        let own = self.bins[bin];
        if self[own].len >= len { Some(own) } else { self.bitmap.above(bin).map(|bin| self.bins[bin]) }
    }

    /// Whether a hole lies above the range, so that mapping pages could lengthen it.
    #[inline]
    pub(super) fn borders_hole(&self, id: NodeId) -> bool {
        self[self[id].upper].is_hole
    }

    /// The free ranges of at least `len` bytes, bin by rising bin. Unless `is_thorough`, it may miss some that barely fit.
    pub(super) fn fits(&self, len: usize, is_thorough: bool) -> impl Iterator<Item = NodeId> {
        let own = self.list(self.bins[bin_of(len)]).take(if is_thorough { usize::MAX } else { MAX_NEAR_MISSES });
        let higher = successors(self.bitmap.above(bin_of(len)), |&bin| self.bitmap.above(bin));
        own.filter(move |&id| self[id].len >= len).chain(higher.flat_map(|bin| self.list(self.bins[bin])))
    }

    pub(super) fn largest_free(&self) -> usize {
        self.bitmap.highest().and_then(|bin| self.list(self.bins[bin]).map(|id| self[id].len).max()).unwrap_or(0)
    }

    /// The nodes that are linked through `next`.
    fn list(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        successors(first.get(), |&id| self[id].next.get())
    }

    /// A range and those above it in its segment.
    pub(super) fn upwards(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        successors(first.get(), |&id| self[id].upper.get())
    }

    pub(super) fn downwards(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        successors(first.get(), |&id| self[id].lower.get())
    }

    /// Takes the lowest `len` bytes of a free range.
    #[inline(always)]
    pub(super) fn take(&mut self, id: NodeId, len: usize) -> Option<Range> {
        let rest = self[id].len - len;
        if rest == 0 {
            self.unlink(id);
            return Some(Range { buffer: self[id].buffer.take()?, id });
        }
        let front = self.insert_below(id, len);
        let mut buffer = self[front].buffer.take().unwrap_or_default();
        let whole = self[id].buffer.as_mut()?;
        *buffer = Some((**whole).as_mut()?.split_off(len).ok()?);
        swap(whole, &mut buffer);
        self.resize(id, rest);
        Some(Range { buffer, id: front })
    }

    /// Takes a range back.
    #[inline]
    pub(super) fn free(&mut self, range: Range) {
        if Buffer::may_be_lost() {
            return self.free_unless_lost(range);
        }
        self.merge(range);
    }

    /// Joins a range with its free neighbours, and gives the free range that it has become part of.
    pub(super) fn merge(&mut self, Range { mut buffer, id }: Range) -> NodeId {
        let Node { mut len, mut lower, upper, .. } = self[id];
        if self[lower].free {
            self.unlink(lower);
            self.recycle_node(lower);
            let node = &mut self[lower];
            join_into(node.buffer.as_mut(), Some(&mut buffer));
            (len, lower) = (len + node.len, node.lower);
        }
        let joins_upper = self[upper].free;
        let merged = if joins_upper { upper } else { id };
        self[lower].upper = merged;
        let node = &mut self[merged];
        node.lower = lower;
        if joins_upper {
            join_into(Some(&mut buffer), node.buffer.as_mut());
            len += node.len;
            self.resize(upper, len);
            self.recycle_node(id);
        } else {
            node.len = len;
            self.link(id);
        }
        self[id].buffer = Some(buffer);
        merged
    }

    /// Joins two neighbouring ranges that have both been taken from the heap.
    pub(super) fn join(&mut self, mut lower: Range, mut upper: Range) -> Range {
        join_into(Some(&mut lower.buffer), Some(&mut upper.buffer));
        self.absorb_lower(upper.id);
        upper
    }

    /// Splits the lowest `len` bytes off a node that is not free, and returns their node. That is `id` itself if they
    /// are all of it. The buffer is the caller's to split.
    pub(super) fn split_node(&mut self, id: NodeId, len: usize) -> NodeId {
        if len == self[id].len {
            return id;
        }
        self[id].len -= len;
        self.insert_below(id, len)
    }

    /// Extends a node over the one below it. Neither is free.
    pub(super) fn absorb_lower(&mut self, id: NodeId) {
        let absorbed = self[id].lower;
        let Node { len, lower, .. } = self[absorbed];
        self.recycle_node(absorbed);
        self[lower].upper = id;
        self[id].lower = lower;
        self[id].len += len;
    }

    #[inline(always)]
    fn insert_below(&mut self, id: NodeId, len: usize) -> NodeId {
        let new = self.new_node();
        let lower = std::mem::replace(&mut self[id].lower, new);
        self[lower].upper = new;
        let node = &mut self[new];
        (node.len, node.lower, node.upper) = (len, lower, id);
        new
    }

    /// Sets the length of a free range, and moves it to the bin for that length.
    #[inline(always)]
    fn resize(&mut self, id: NodeId, len: usize) {
        let node = &mut self[id];
        node.len = len;
        if usize::from(node.bin) != bin_of(len) {
            self.unlink(id);
            self.link(id);
        }
    }

    /// Makes a range free, by putting it first in its bin.
    #[inline(always)]
    fn link(&mut self, id: NodeId) {
        let bin = bin_of(self[id].len);
        let next = std::mem::replace(&mut self.bins[bin], id);
        let node = &mut self[id];
        (node.previous, node.next, node.bin, node.free) = (NodeId::NONE, next, bin as u16, true);
        self[next].previous = id;
        self.bitmap.set(bin);
    }

    #[inline(always)]
    fn unlink(&mut self, id: NodeId) {
        let node = &mut self[id];
        node.free = false;
        let (previous, next, bin) = (node.previous, node.next, usize::from(node.bin) % BINS);
        self[next].previous = previous;
        self[previous].next = next;
        let first = if previous == NodeId::NONE { next } else { self.bins[bin] };
        self.bins[bin] = first;
        self.bitmap.clear_if(bin, first == NodeId::NONE);
    }

    #[inline]
    fn new_node(&mut self) -> NodeId {
        if let Some(id) = self.unused.get() {
            self.unused = self[id].next;
            return id;
        }
        self.nodes.push(Node::default());
        NodeId(u32::try_from(self.nodes.len() - 1).expect("the host runs out of memory long before 2^32 ranges"))
    }

    #[inline]
    fn recycle_node(&mut self, id: NodeId) {
        self[id].is_hole = false;
        self[id].next = std::mem::replace(&mut self.unused, id);
    }
}
