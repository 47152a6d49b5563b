//! The range that was freed last, and small ones before it, kept unmerged for the next request of their size.
//!
//! A hit touches neither the heap nor the buffer, and a `cl_mem` range keeps its sub-buffer.

use super::{
    classes::{class_of, round_up},
    heap::{Heap, NodeId, Range},
};

/// Small sizes are rounded up to one of 16 steps for each power of two, so that near sizes share a list.
const BITS: u32 = 4;
const MAX_LEN: usize = 1 << 20;
const LISTS: usize = class_of::<BITS>(MAX_LEN) + 1;
/// The cache holds at most this part of its heap.
const SHARE: usize = 8;

/// The size of the block for `len` bytes, which keeps the alignment that `len` has.
#[inline]
pub(super) fn rounded(len: usize) -> usize {
    if len <= MAX_LEN { round_up::<BITS>(len) } else { len }
}

pub(super) struct Cache {
    /// Any other request evicts it first, so however large it is, it never stands in the way of a merge.
    latest: Option<Range>,
    latest_len: usize,
    latest_requested: usize,
    /// The bytes on the stacks.
    bytes: usize,
    stacks: [Vec<Range>; LISTS],
}

impl Default for Cache {
    fn default() -> Self {
        Self { latest: None, latest_len: 0, latest_requested: 0, bytes: 0, stacks: [const { Vec::new() }; LISTS] }
    }
}

impl Cache {
    /// The range that was freed last and its length, if that was for the same request.
    #[inline]
    pub(super) fn repeat(&mut self, requested: usize) -> Option<(Range, usize)> {
        if requested == self.latest_requested { Some((self.latest.take()?, self.latest_len)) } else { None }
    }

    /// A range of just `len` bytes, a [`rounded`] size.
    #[inline]
    pub(super) fn pop(&mut self, heap: &mut Heap, len: usize) -> Option<Range> {
        if let Some(latest) = self.latest.take() {
            self.stack(heap, latest, self.latest_len);
        }
        // Larger sizes are not rounded, and the first of them fall in the same class as `MAX_LEN`.
        if len > MAX_LEN {
            return None;
        }
        let range = self.stacks.get_mut(class_of::<BITS>(len))?.pop()?;
        debug_assert_eq!(heap[range.id].len, len);
        self.bytes -= len;
        Some(range)
    }

    #[inline]
    pub(super) fn push(&mut self, heap: &mut Heap, range: Range, len: usize, requested: usize) {
        self.latest_requested = requested;
        let evicted_len = std::mem::replace(&mut self.latest_len, len);
        if let Some(evicted) = self.latest.replace(range) {
            self.stack(heap, evicted, evicted_len);
        }
    }

    /// Keeps a range of `len` bytes, or else frees it.
    #[inline]
    fn stack(&mut self, heap: &mut Heap, range: Range, len: usize) {
        match self.stacks.get_mut(class_of::<BITS>(len)) {
            Some(stack) if round_up::<BITS>(len) == len && self.bytes <= heap.reserved() / SHARE => {
                stack.push(range);
                self.bytes += len;
            }
            _ => heap.free(range),
        }
    }

    pub(super) fn flush(&mut self, heap: &mut Heap) {
        if let Some(latest) = self.latest.take() {
            heap.free(latest);
        }
        if std::mem::take(&mut self.bytes) > 0 {
            for range in self.stacks.iter_mut().flat_map(|stack| stack.drain(..)) {
                heap.free(range);
            }
        }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = NodeId> {
        self.stacks.iter().flatten().chain(&self.latest).map(|range| range.id)
    }
}
