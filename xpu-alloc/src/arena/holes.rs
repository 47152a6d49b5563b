//! The part of a heap that deals with pages.
//!
//! A range of addresses is one segment. Its stretches with no memory behind them are *holes*: nodes that are never
//! free, so that to the rest of the heap they look like blocks. Mapping turns the front of a hole into a free range,
//! and unmapping turns the middle of a free range into a hole.

use xpu_core::{
    Buffer,
    internal::{Hole, Paged, Remains, Unmapped},
};

use super::heap::{Heap, NodeId, Origin, Range};

/// A stretch of addresses that is about to enter a heap.
pub(super) enum Part {
    Mapped(Buffer),
    Hole(Hole),
}

impl Part {
    pub(super) fn all_of(Remains { front, hole, back }: Remains) -> Vec<Self> {
        front.map(Self::Mapped).into_iter().chain([Self::Hole(hole)]).chain(back.map(Self::Mapped)).collect()
    }
}

/// A hole, and the free range below it if there is one. Both are taken out of the heap, so that a thread can map pages
/// into the hole without holding the shard's lock.
pub(super) struct Extension {
    id: NodeId,
    pub(super) hole: Hole,
    below: Option<Range>,
    /// The bytes to map, in whole pages.
    pub(super) missing: usize,
}

impl Heap {
    /// Adds a range of addresses as one hole.
    pub(super) fn add_addresses(&mut self, hole: Hole) -> NodeId {
        let id = self.new_segment(hole.len(), Origin::Addresses);
        self[id].is_hole = true;
        self.holes.insert(id, hole);
        id
    }

    /// The hole at which the fewest new pages make a free range of `len` bytes.
    pub(super) fn best_hole(&self, len: usize, page_size: usize) -> Option<NodeId> {
        let costs = self.holes.keys().filter_map(|&id| Some((self.missing_at(id, len, page_size)?, self[id].len, id)));
        costs.min().map(|(_, _, id)| id)
    }

    /// The bytes that such a range needs mapped, and the node below them.
    pub(super) fn next_extension(&self, len: usize, page_size: usize) -> (usize, Option<NodeId>) {
        let hole = self.best_hole(len, page_size);
        (hole.and_then(|id| self.missing_at(id, len, page_size)).unwrap_or(len), hole.map(|id| self[id].lower))
    }

    /// How many bytes must be mapped at the start of a hole so that, with the free range below it, `len` bytes are
    /// free. `None` if the hole has no room for them.
    fn missing_at(&self, id: NodeId, len: usize, page_size: usize) -> Option<usize> {
        let below = &self[self[id].lower];
        let missing = len.saturating_sub(if below.free { below.len } else { 0 }).max(1).next_multiple_of(page_size);
        (missing <= self.holes.get(&id)?.mappable_len()).then_some(missing)
    }

    /// Begins to make a free range of `len` bytes at a hole. `None` if `id` is no hole, or too small a one.
    pub(super) fn begin_extension(&mut self, id: NodeId, len: usize, page_size: usize) -> Option<Extension> {
        let missing = self.missing_at(id, len, page_size)?;
        let lower = self[id].lower;
        let below = if self[lower].free { self.take(lower, self[lower].len) } else { None };
        Some(Extension { id, hole: self.holes.remove(&id)?, below, missing })
    }

    /// Puts an extension back into the heap, and returns the free range that now includes the `mapped` memory.
    ///
    /// It is an error if nothing was mapped. If the segment is then one single hole, it is removed, and the error holds
    /// it for the caller to drop outside the lock.
    pub(super) fn end_extension(
        &mut self,
        extension: Extension,
        mapped: Option<Buffer>,
    ) -> Result<NodeId, Option<Hole>> {
        let Extension { id, hole, below, .. } = extension;
        let parts = mapped.map(Part::Mapped).into_iter().chain((hole.len() > 0).then_some(Part::Hole(hole)));
        let (mut mapped, unused) = self.replace(id, parts.collect());
        if let Some(below) = below {
            self.merge(below);
        }
        mapped.pop().map(|range| self.merge(range)).ok_or(unused)
    }

    /// Adds a new segment of `len` addresses, made of `parts`, to which a block's pages have moved. Returns the block's
    /// range, which covers `bytes` of the segment.
    pub(super) fn add_moved(&mut self, len: usize, parts: Vec<Part>, bytes: std::ops::Range<usize>) -> Option<Range> {
        let segment = self.new_segment(len, Origin::Addresses);
        let (mapped, _) = self.replace(segment, parts);
        let id = mapped.into_iter().map(|range| self.merge(range)).last()?;
        let gap = (bytes.start > 0).then(|| self.take(id, bytes.start)).flatten();
        let block = self.take(id, bytes.len());
        gap.into_iter().for_each(|gap| self.free(gap));
        block
    }

    /// The free ranges that hold a whole page, the smallest first.
    pub(super) fn with_whole_pages(&self, page_size: usize) -> impl Iterator<Item = NodeId> {
        self.fits(page_size, true)
            .filter(|&id| self[id].buffer().is_some_and(|buffer| !buffer.whole_pages().is_empty()))
    }

    /// Takes the whole pages out of a free range. Returns them, and also the segment's addresses if it has no page
    /// left.
    pub(super) fn unmap(&mut self, id: NodeId) -> Option<(Unmapped, Option<Hole>)> {
        self[id].buffer().filter(|buffer| !buffer.whole_pages().is_empty())?;
        let range = self.take(id, self[id].len)?;
        self.unmap_taken(range).ok()
    }

    /// Unmaps the whole pages of the ranges that were lost to a failed queue, so that they stop counting as reserved.
    pub(super) fn unmap_lost(&mut self, release: &mut dyn FnMut(Unmapped, Option<Hole>)) {
        for range in std::mem::take(&mut self.lost) {
            match self.unmap_taken(range) {
                Ok((pages, addresses)) => release(pages, addresses),
                Err(range) => self.lost.push(range),
            }
        }
    }

    fn unmap_taken(&mut self, mut range: Range) -> Result<(Unmapped, Option<Hole>), Range> {
        match range.buffer.take().map(Buffer::unmap_pages) {
            Some(Ok((remains, pages))) => Ok((pages, self.replace_mapped(range.id, Part::all_of(remains)))),
            whole => {
                *range.buffer = whole.and_then(Result::err);
                Err(range)
            }
        }
    }

    /// Puts `parts` in place of a range that was all mapped, and frees those that still are.
    pub(super) fn replace_mapped(&mut self, id: NodeId, parts: Vec<Part>) -> Option<Hole> {
        self.reserved -= self[id].len;
        let (mapped, unused) = self.replace(id, parts);
        mapped.into_iter().for_each(|range| self.free(range));
        unused
    }

    /// Divides a node that has been taken from the heap into `parts`, from the lowest address up. Returns the mapped
    /// ones, which now count as reserved but are not free. If the whole segment has become one hole, it is removed and
    /// returned too.
    pub(super) fn replace(&mut self, id: NodeId, parts: Vec<Part>) -> (Vec<Range>, Option<Hole>) {
        let (mut mapped, mut holes) = (Vec::new(), Vec::new());
        self[id].is_hole = false;
        for part in parts {
            match part {
                Part::Mapped(buffer) => {
                    self.reserved += buffer.len();
                    mapped.push(Range { id: self.split_node(id, buffer.len()), buffer: Box::new(Some(buffer)) });
                }
                Part::Hole(hole) => holes.push((self.split_node(id, hole.len()), hole)),
            }
        }
        let unused = holes.into_iter().filter_map(|(id, hole)| self.add_hole(id, hole)).last();
        (mapped, unused)
    }

    /// Joins a hole with its neighbours. It is handed back if it is then all of its segment.
    fn add_hole(&mut self, mut id: NodeId, mut hole: Hole) -> Option<Hole> {
        let (lower, upper) = (self[id].lower, self[id].upper);
        if let Some(mut front) = self.holes.remove(&lower) {
            let joined = front.append(hole);
            debug_assert!(joined.is_ok(), "neighbouring nodes hold neighbouring holes");
            hole = front;
            self.absorb_lower(id);
        }
        if let Some(back) = self.holes.remove(&upper) {
            let joined = hole.append(back);
            debug_assert!(joined.is_ok(), "neighbouring nodes hold neighbouring holes");
            id = upper;
            self.absorb_lower(id);
        }
        if self.is_alone(id) {
            self.forget_segment(id);
            return Some(hole);
        }
        self[id].is_hole = true;
        self.holes.insert(id, hole);
        None
    }
}
