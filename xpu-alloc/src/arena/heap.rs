//! Segments cut into ranges: two-level segregated fit with splitting and merging, and all metadata on the host.

use std::{
    collections::{BTreeMap, HashSet},
    iter::successors,
    ops::{Index, IndexMut},
};

use xpu_core::Buffer;

use super::bins::{BINS, Occupancy, bin_of};

/// A buffer is large and slow to move, so it stays in a box that goes from node to block and back. An unused node keeps
/// its empty box for the next split.
pub(crate) type Holder = Box<Option<Buffer>>;

/// A range that has left its heap.
pub(super) struct Range {
    pub(super) holder: Holder,
    pub(super) id: NodeId,
}

impl Range {
    /// Whether a queue failed while it was using this memory.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        Buffer::may_be_lost() && (*self.holder).as_ref().is_some_and(Buffer::is_lost)
    }
}

/// Names a range in its heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(pub(super) u32);

impl NodeId {
    /// Stands for no range. It is a real node that is never free, so that links to it need no test.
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
    /// Absent while a block or the cache has it.
    holder: Option<Holder>,
}

impl Node {
    /// The memory of a free range.
    pub(super) fn buffer(&self) -> Option<&Buffer> {
        self.holder.as_deref()?.as_ref()
    }
}

/// One driver allocation.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) len: usize,
    /// By how many more bytes the pool would rather grow than cut into this segment while it is empty.
    pub(super) protection: usize,
}

pub(super) struct Heap {
    nodes: Vec<Node>,
    unused: NodeId,
    occupancy: Occupancy,
    bins: Box<[NodeId; BINS]>,
    /// By their lowest range, which keeps its id through every split and merge.
    segments: BTreeMap<NodeId, Segment>,
    reserved: usize,
    /// Ranges that a failed queue was using. Merging one would pass its ticket on to healthy memory, and any use of
    /// that would fail too. They stay here until the rest of their segment is free, and then go with it.
    lost: Vec<Range>,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            unused: NodeId::NONE,
            occupancy: Occupancy::default(),
            bins: Box::new([NodeId::NONE; BINS]),
            segments: BTreeMap::new(),
            reserved: 0,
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

#[inline(always)]
fn join(front: Option<&mut Holder>, back: Option<&mut Holder>) {
    if let (Some(Some(front)), Some(back)) = (front.map(Box::as_mut), back.and_then(|back| back.take())) {
        let joined = front.append(back);
        debug_assert!(joined.is_ok(), "neighbouring ranges hold neighbouring buffers");
    }
}

impl Heap {
    #[inline]
    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = (NodeId, Segment)> {
        self.segments.iter().map(|(&id, &segment)| (id, segment))
    }

    /// The segment, if the range is all of one.
    #[inline]
    pub(super) fn whole_segment(&mut self, id: NodeId) -> Option<&mut Segment> {
        let node = &self[id];
        if node.lower == NodeId::NONE && node.upper == NodeId::NONE { self.segments.get_mut(&id) } else { None }
    }

    #[inline]
    pub(super) fn is_empty_segment(&self, id: NodeId) -> bool {
        let node = &self[id];
        node.free && node.lower == NodeId::NONE && node.upper == NodeId::NONE
    }

    /// Whether the pool should grow by `len` bytes rather than cut them from this range.
    #[inline]
    pub(super) fn protects(&self, id: NodeId, len: usize) -> bool {
        self.is_empty_segment(id) && self.segments.get(&id).is_some_and(|segment| segment.protection >= len)
    }

    /// Adds a driver allocation as one free range.
    pub(super) fn add_segment(&mut self, buffer: Buffer, protection: usize) -> NodeId {
        let (id, len) = (self.new_node(), buffer.len());
        self[id] = Node { len, holder: Some(Box::new(Some(buffer))), ..Node::default() };
        self.segments.insert(id, Segment { len, protection });
        self.reserved += len;
        self.link(id);
        id
    }

    /// Forgets a range that is a whole segment, and gives its memory.
    pub(super) fn remove_segment(&mut self, id: NodeId) -> Option<Buffer> {
        self.reserved -= self.segments.remove(&id)?.len;
        if self[id].free {
            self.unlink(id);
        }
        self.recycle_node(id);
        self[id].holder.as_mut()?.take()
    }

    /// One more than the highest index of a node.
    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn empty_segments(&self) -> impl Iterator<Item = NodeId> {
        self.segments.keys().copied().filter(|&id| self.is_empty_segment(id))
    }

    /// A free range of at least `len` bytes and not many more, in constant time. It may miss one that barely fits.
    #[inline]
    pub(super) fn find(&self, len: usize) -> Option<NodeId> {
        // The request's own bin comes first, or a range of just its size would never be found.
        let bin = bin_of(len);
        let own = self.bins[bin];
        if self[own].len >= len { Some(own) } else { self.occupancy.above(bin).map(|bin| self.bins[bin]) }
    }

    /// Every free range of at least `len` bytes, bin by rising bin.
    pub(super) fn fits(&self, len: usize) -> impl Iterator<Item = NodeId> {
        let bins = successors(Some(bin_of(len)), |&bin| self.occupancy.above(bin));
        bins.flat_map(|bin| self.list(self.bins[bin])).filter(move |&id| self[id].len >= len)
    }

    pub(super) fn largest_free(&self) -> usize {
        self.occupancy.highest().and_then(|bin| self.list(self.bins[bin]).map(|id| self[id].len).max()).unwrap_or(0)
    }

    /// The nodes that are linked through `next`.
    fn list(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        successors(first.get(), |&id| self[id].next.get())
    }

    /// A range and those above it in its segment.
    pub(super) fn upwards(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        successors(first.get(), |&id| self[id].upper.get())
    }

    /// Takes the top `len` bytes of a free range.
    #[inline(always)]
    pub(super) fn take(&mut self, id: NodeId, len: usize) -> Option<Range> {
        let (rest, upper) = (self[id].len - len, self[id].upper);
        if rest == 0 {
            self.unlink(id);
            return Some(Range { holder: self[id].holder.take()?, id });
        }
        let top = self.new_node();
        let node = &mut self[top];
        (node.len, node.lower, node.upper) = (len, id, upper);
        let mut holder = node.holder.take().unwrap_or_default();
        let node = &mut self[id];
        *holder = Some((**node.holder.as_mut()?).as_mut()?.split_off(rest).ok()?);
        node.upper = top;
        self[upper].lower = top;
        self.resize(id, rest);
        Some(Range { holder, id: top })
    }

    /// Takes a range back.
    #[inline]
    pub(super) fn free(&mut self, range: Range) {
        if Buffer::may_be_lost() {
            return self.free_unless_lost(range);
        }
        self.merge(range);
    }

    #[cold]
    fn free_unless_lost(&mut self, range: Range) {
        for id in [self[range.id].lower, self[range.id].upper] {
            if self[id].free && self[id].buffer().is_some_and(Buffer::is_lost) {
                let neighbour = self.take(id, self[id].len);
                self.lost.extend(neighbour);
            }
        }
        if range.is_lost() {
            self.lost.push(range);
        } else {
            self.merge(range);
        }
    }

    /// Makes empty segments of those that have lost ranges but no block. The cache must have been flushed.
    pub(super) fn empty_lost_segments(&mut self) {
        let lost: HashSet<NodeId> = self.lost.iter().map(|range| range.id).collect();
        let is_unused = |id: NodeId| self[id].free || lost.contains(&id);
        let downwards = |id: NodeId| successors(Some(id), |&id| self[id].lower.get());
        let has_no_block = |id: &NodeId| downwards(*id).chain(self.upwards(*id)).all(is_unused);
        let mergeable: HashSet<NodeId> = lost.iter().copied().filter(has_no_block).collect();
        for range in self.lost.extract_if(.., |range| mergeable.contains(&range.id)).collect::<Vec<_>>() {
            self.merge(range);
        }
    }

    /// For a heap that hands out nothing more.
    pub(super) fn merge_all_lost(&mut self) {
        for range in std::mem::take(&mut self.lost) {
            self.merge(range);
        }
    }

    /// Joins a range with its free neighbours, and gives the free range that it has become part of.
    pub(super) fn merge(&mut self, Range { mut holder, id }: Range) -> NodeId {
        let Node { mut len, lower, mut upper, .. } = self[id];
        if self[upper].free {
            self.unlink(upper);
            self.recycle_node(upper);
            let node = &mut self[upper];
            join(Some(&mut holder), node.holder.as_mut());
            (len, upper) = (len + node.len, node.upper);
        }
        let joins_lower = self[lower].free;
        let merged = if joins_lower { lower } else { id };
        self[upper].lower = merged;
        let node = &mut self[merged];
        node.upper = upper;
        if joins_lower {
            join(node.holder.as_mut(), Some(&mut holder));
            len += node.len;
            self.resize(lower, len);
            self.recycle_node(id);
        } else {
            node.len = len;
            self.link(id);
        }
        self[id].holder = Some(holder);
        merged
    }

    #[inline(always)]
    fn resize(&mut self, id: NodeId, len: usize) {
        let node = &mut self[id];
        node.len = len;
        if usize::from(node.bin) != bin_of(len) {
            self.unlink(id);
            self.link(id);
        }
    }

    #[inline(always)]
    fn link(&mut self, id: NodeId) {
        let bin = bin_of(self[id].len);
        let next = std::mem::replace(&mut self.bins[bin], id);
        let node = &mut self[id];
        (node.previous, node.next, node.bin, node.free) = (NodeId::NONE, next, bin as u16, true);
        self[next].previous = id;
        self.occupancy.set(bin);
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
        self.occupancy.clear_if(bin, first == NodeId::NONE);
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
        self[id].next = std::mem::replace(&mut self.unused, id);
    }
}
