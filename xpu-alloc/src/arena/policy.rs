//! The pool's rules, with every number that they use.
//!
//! A *segment* is one driver allocation, or one range of addresses with pages in it. A request that its shard's heap
//! cannot serve goes through these steps, and stops at the first that works:
//!
//! 1. **Merge** the shard's cached blocks, and look again.
//! 2. **Borrow** free memory from another queue's shard, if the device is done with it ([`Policy::lends`]).
//! 3. **Grow.** With pages, map just those that are missing. Without, give back the empty segments that are in the way
//!    ([`Policy::is_replaced`]) and allocate a new one ([`Policy::segment_len`]).
//! 4. **Recover**, if the limit or the driver refuses: take free memory even if another queue still uses it; or else
//!    give back what is free, wait for the driver to get it, and ask for no byte too many.
//!
//! Two more rules keep the past from crowding out the present. A small block may not cut into a large empty segment
//! ([`Policy::may_cut`]). And once all blocks have been freed, the caches are merged, and a pool that has come
//! [near its capacity](Policy::is_near_capacity) [restarts](super::restart), so that it places blocks as a new one would.

/// The page size of most GPUs. Drivers round allocations up to it anyway.
const STEP: usize = 2 << 20;
/// Under a limit, a shard's first segment is only 1/1024 of it, down to 64 KiB, so that many queues fit.
const FIRST_STEP_SHARE: usize = 1024;
const MIN_STEP: usize = 64 << 10;
/// A new segment is about 1/40 of its shard or more, so the number of segments grows with the logarithm of the size.
const GROWTH_SHARE: usize = 40;
/// A segment is large if it is over 1/8 of the pool's capacity.
const LARGE_SHARE: usize = 8;
/// Memory that cannot be split is kept up to twice the peak in use, and this much more.
const WHOLE_SLACK: usize = 64 << 20;

/// A shard with no memory gets its own after this many loans, so that two queues stop passing one segment around.
const MAX_LOANS: u32 = 4;
/// A shard with more cached blocks than this is busy, and lends only if at most a quarter of it is in use. Two busy
/// queues would otherwise pass memory back and forth for ever.
pub(super) const BUSY_BLOCKS: usize = 32;
/// A request above this size takes the tightest of several free ranges, and not just the first. That is slower, but a
/// large block that splits the wrong range costs far more memory than a small one.
pub(super) const TIGHT_FIT_FROM: usize = 4 << 20;
pub(super) const TIGHT_FIT_CHOICES: usize = 8;
/// How many of a lender's free ranges are asked whether the device is done with them.
pub(super) const MAX_POLLS: usize = 16;
/// How often a request that finds no room waits for other queues' growth to end, and looks again.
pub(super) const MAX_RECOVERIES: usize = 8;

/// Mapping costs about 60 µs a page whatever its size, but a small block keeps a whole page. So pages are at most
/// 1/2048 of the capacity, and at most 32 MiB.
const PAGE_SHARE: usize = 2048;
const MAX_PAGE: usize = 32 << 20;
/// Two layouts of the same blocks are taken to differ by at most this many pages. Unmapping all on a wider suspicion
/// would have large loops map everything anew at each pass.
const MAX_WASTED_PAGES: usize = 64;
/// Addresses cost nothing. A new range is 64 times what the shard needs so far, between 1 GiB and twice the capacity.
const ADDRESS_FACTOR: usize = 64;
const MIN_ADDRESSES: usize = 1 << 30;

/// What becomes of freed memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// Segments are split and merged.
    #[default]
    Parts,
    /// Each block is a segment, which is kept for a request of about its size.
    Whole,
    /// Each block is a segment, which goes back to the driver.
    Never,
}

/// The facts about one allocator that its rules depend on.
#[derive(Clone, Copy, Default)]
pub(super) struct Policy {
    pub(super) reuse: Reuse,
    pub(super) limit: Option<usize>,
    /// The limit or the device's memory, whichever is less.
    pub(super) capacity: usize,
    /// The smallest page, if the allocator uses pages.
    pub(super) page_size: Option<usize>,
}

impl Policy {
    pub(super) const UNKNOWN_CAPACITY: usize = isize::MAX as usize;

    /// Whether a segment that cannot be split is near enough in size to serve a request: less than twice as large.
    #[inline]
    pub(super) fn suits_whole(segment: usize, request: usize) -> bool {
        request <= segment && segment / 2 < request && segment - request < super::MAX_EXCESS / 2
    }

    /// Whether a block of `len` bytes may be cut from an empty segment. One small block in a large segment would keep
    /// all of it from the driver, and could leave no room for the next large request.
    #[inline]
    pub(super) fn may_cut(&self, segment: usize, len: usize) -> bool {
        len > segment / 2 || !self.is_large(segment)
    }

    #[inline]
    fn is_large(&self, segment: usize) -> bool {
        self.reuse == Reuse::Parts && segment > (self.capacity / LARGE_SHARE).max(STEP)
    }

    /// Whether an empty segment goes back to the driver when the pool grows for a block of `len` bytes.
    ///
    /// Those that are too small go, so that segments only get larger and a loop stops calling the driver. But one of
    /// less than half the size stays if the new segment could not serve the blocks that it did. A large segment that
    /// the block may not cut goes too, or the pool would hold both.
    pub(super) fn is_replaced(&self, segment: usize, len: usize) -> bool {
        match self.reuse {
            Reuse::Parts if segment < len => self.may_cut(len, segment),
            Reuse::Parts => !self.may_cut(segment, len),
            // A small one costs little to keep, and its own size may well come again.
            Reuse::Whole | Reuse::Never => segment > STEP && segment < len && Self::suits_whole(len, segment),
        }
    }

    /// Whether a pool that cannot split its memory has so much of it free that all of that should go.
    pub(super) fn is_hoarding(&self, free: usize, peak_in_use: usize) -> bool {
        self.reuse == Reuse::Whole && free.saturating_sub(WHOLE_SLACK) / 2 > peak_in_use
    }

    /// Whether some layout of the same blocks might not have fitted. Without pages, fragments can take as much room
    /// as the blocks do. With pages, each block wastes at most a page at either end.
    pub(super) fn is_near_capacity(&self, reserved: usize, blocks: usize) -> bool {
        let waste = self
            .page_size
            .map_or(reserved, |page| reserved.min((2 * blocks).min(MAX_WASTED_PAGES) * page.max(self.largest_page())));
        self.reuse != Reuse::Never && reserved + waste > self.capacity
    }

    /// The least by which a shard of `reserved` bytes grows. Under a small limit it doubles up to [`STEP`].
    pub(super) fn step(&self, reserved: usize) -> usize {
        let first = self.limit.map_or(STEP, |limit| limit / FIRST_STEP_SHARE);
        1 << first.max(reserved).clamp(MIN_STEP, STEP).ilog2()
    }

    /// The size of a new segment for a block of `len` bytes, in a shard of `reserved` bytes with `room` to grow.
    ///
    /// Equal blocks are common, so it holds a whole number of them. It is rounded up to a step only if as many of them
    /// still fit under the limit.
    pub(super) fn segment_len(&self, len: usize, reserved: usize, room: usize) -> usize {
        if self.reuse != Reuse::Parts {
            return len;
        }
        let step = self.step(reserved.max(len));
        let exact = (step.max(reserved / GROWTH_SHARE).min(room) / len).max(1) * len;
        let rounded = exact.next_multiple_of(step);
        let costs_no_block = rounded <= room && (room - rounded) / len + rounded / len == room / len;
        if self.limit.is_none() || costs_no_block { rounded } else { exact }
    }

    /// Whether a shard with `loans` behind it, and `reserved` bytes of its own, should borrow `len` bytes.
    pub(super) fn borrows(loans: u32, reserved: usize, len: usize) -> bool {
        len >= STEP || loans < MAX_LOANS || reserved > 0
    }

    /// Whether a shard lends to a request that is not urgent.
    pub(super) fn lends(is_busy: bool, in_use: usize, reserved: usize) -> bool {
        !is_busy || in_use <= reserved / 4
    }

    /// The bound on pages that are larger than the smallest.
    pub(super) fn largest_page(&self) -> usize {
        if self.capacity == Self::UNKNOWN_CAPACITY { 0 } else { (self.capacity / PAGE_SHARE).min(MAX_PAGE) }
    }

    /// The size of a new range of addresses for a block of `len` bytes, in a shard of `reserved` bytes.
    pub(super) fn address_range_len(&self, len: usize, reserved: usize) -> usize {
        let wanted = (reserved + len).saturating_mul(ADDRESS_FACTOR).max(MIN_ADDRESSES);
        wanted.min(self.capacity.saturating_mul(2)).max(len)
    }

    /// The size that a block of `len` bytes takes when it grows in place. It gets what it would like, as a vector does
    /// to double, only if that leaves half of the `room` to others.
    pub(super) fn grown_len(len: usize, needed: usize, liked: usize, room: usize) -> usize {
        if liked - len <= room / 2 { liked } else { needed }
    }
}
