//! Recently freed ranges, kept unmerged for the next request of the same size.
//!
//! Programs free and allocate the same few sizes over and over. Merging a freed range only to split it again would be
//! wasted work, and would destroy the sub-buffer through which a range of a `cl_mem` is used. So the cache keeps the
//! range that was freed last, whatever its size, and stacks of ranges of up to 1 MiB. To the heap, a cached range looks
//! like a block in use.

use super::{
    classes::{class_of, round_up},
    heap::{Heap, NodeId, Range},
};

/// Small sizes are rounded up to one of 16 steps for each power of two, so that near sizes share a list.
const BITS: u32 = 4;
const MAX_LEN: usize = 1 << 20;
const LISTS: usize = class_of::<BITS>(MAX_LEN) + 1;
/// The stacks stop taking ranges once they hold more than 1/8 of the heap's reserved bytes.
const SHARE: usize = 8;

/// The size of the block for `len` bytes, which keeps the alignment that `len` has.
#[inline]
pub(super) fn rounded(len: usize) -> usize {
    if len <= MAX_LEN { round_up::<BITS>(len) } else { len }
}

pub(super) struct Cache {
    /// The range that was freed last. Any other request evicts it first, so even a large one never prevents a merge.
    latest: Option<Range>,
    latest_len: usize,
    /// The request that `latest` was allocated for, before rounding.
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
    /// The range that was freed last and its length, if it had been allocated for a request of the same size.
    #[inline]
    pub(super) fn take_latest(&mut self, requested: usize) -> Option<(Range, usize)> {
        if requested == self.latest_requested { Some((self.latest.take()?, self.latest_len)) } else { None }
    }

    /// A cached range of exactly `len` bytes, which is a [`rounded`] size.
    #[inline]
    pub(super) fn pop(&mut self, heap: &mut Heap, len: usize) -> Option<Range> {
        if let Some(latest) = self.latest.take() {
            self.keep_or_free(heap, latest, self.latest_len);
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
            self.keep_or_free(heap, evicted, evicted_len);
        }
    }

    /// Puts a range of `len` bytes on its stack, or frees it in the heap if it is too large or the stacks are full.
    #[inline]
    fn keep_or_free(&mut self, heap: &mut Heap, range: Range, len: usize) {
        match self.stacks.get_mut(class_of::<BITS>(len)) {
            Some(stack) if round_up::<BITS>(len) == len && self.bytes <= heap.reserved() / SHARE => {
                stack.push(range);
                self.bytes += len;
            }
            _ => heap.free(range),
        }
    }

    /// Whether the stacks hold over half of what they may, as they do while a program replaces many small blocks.
    #[inline]
    pub(super) fn is_half_full(&self, heap: &Heap) -> bool {
        self.bytes > heap.reserved() / SHARE / 2
    }

    /// Frees every cached range in the heap, where it merges with its free neighbours.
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
