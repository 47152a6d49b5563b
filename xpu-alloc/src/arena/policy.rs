//! The pool's rules, with every constant that they use. The [terms](super#terms) are defined in the parent module.
//!
//! A request that its shard's heap cannot serve goes through these steps, and stops at the first that works:
//!
//! 1. **Merge** the shard's cached ranges, and look again.
//! 2. **Borrow** free memory from another queue's shard, if the device is done with it ([`Policy::lends`]).
//! 3. **Grow.** With pages, map only those that are missing, and first release as many free ones as would be [too
//!    many](Surplus). Without pages, release the empty segments that the new one makes useless
//!    ([`Policy::is_released_to_grow`]), and allocate it ([`Policy::segment_len`]).
//! 4. **Recover**, if the limit or the driver refuses. Take free memory even if another queue still uses it. Failing
//!    that, release what is free, wait until the driver has it, and ask for exactly the block's size.
//!
//! Two more rules keep an earlier phase of a program from causing a later one to run out of memory:
//!
//! - A small block may not be cut from a large empty segment ([`Policy::may_split`]).
//! - When the last block has been freed, the caches are merged. If the pool has come [near its
//!   capacity](Policy::is_near_capacity), it also [restarts](super::restart), and then places blocks as a new pool
//!   would.

/// The usual unit of a segment's size. It is the page size of most GPUs, to which drivers round allocations anyway.
const STEP: usize = 2 << 20;
/// With 2 MiB for each queue, a small limit would allow few queues. So under a limit a shard's first segment is 1/1024
/// of the limit, between [`MIN_STEP`] and [`STEP`].
const FIRST_STEP_SHARE: usize = 1024;
const MIN_STEP: usize = 64 << 10;
/// A new segment adds at least about 1/40 to its shard, so the number of segments is logarithmic in the shard's size.
const GROWTH_SHARE: usize = 40;
/// A segment is large if it is over 1/8 of the pool's capacity.
const LARGE_SHARE: usize = 8;
/// A pool that cannot split its memory may keep twice its peak in use as free segments, and this many bytes more.
const WHOLE_SLACK: usize = 64 << 20;

/// A shard that has no memory may borrow a small block this many times. Then it gets a segment of its own, so that two
/// queues stop passing one segment back and forth.
const MAX_LOANS: u32 = 4;
/// A shard with more cached blocks than this is busy, and lends only if at most a quarter of it is in use. Two busy
/// queues would otherwise pass memory back and forth for ever.
pub(super) const BUSY_BLOCKS: usize = 32;
/// A request above this size takes the tightest of several free ranges, and not just the first. That is slower, but a
/// large block that splits the wrong range costs far more memory than a small one.
pub(super) const TIGHT_FIT_FROM: usize = 4 << 20;
pub(super) const TIGHT_FIT_CHOICES: usize = 8;
/// A borrower asks the device about at most this many free ranges of each other shard, to find one that is idle.
pub(super) const MAX_POLLS: usize = 16;
/// How many times a request that finds no room waits for other threads to finish growing, and tries again.
pub(super) const MAX_RECOVERIES: usize = 8;

/// Mapping a page costs about 60 µs whatever its size, which favours large pages. But one small block keeps a whole
/// page from being released. So a page is at most 1/2048 of the capacity, and at most [`MAX_PAGE`].
const PAGE_SHARE: usize = 2048;
const MAX_PAGE: usize = 32 << 20;
/// The most pages that [`Policy::is_near_capacity`] expects a bad layout to waste. The true bound is two for each
/// block, but with that a large loop would restart, and so map all of its memory anew, at every pass.
const MAX_WASTED_PAGES: usize = 64;
/// Virtual addresses cost no memory, and blocks need room to grow. So a new range of addresses is 64 times what the
/// shard needs so far: at least [`MIN_ADDRESSES`], and at most twice the capacity.
const ADDRESS_FACTOR: usize = 64;
const MIN_ADDRESSES: usize = 1 << 30;
/// Batch systems count a process's addresses as its memory, so a pool of the host's that has no limit takes far fewer.
const HOST_ADDRESS_FACTOR: usize = 3;
const MIN_HOST_ADDRESSES: usize = 64 << 20;

/// What becomes of freed memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// Segments are split into blocks, which merge again when they are freed.
    #[default]
    Split,
    /// Each block is a whole segment, which is kept for a later request of about its size. This is for memory that the
    /// engine cannot split.
    Whole,
    /// Each block is a whole segment, which goes back to the driver when it is freed. This is `Direct`.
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
    pub(super) is_on_host: bool,
}

impl Policy {
    pub(super) const UNKNOWN_CAPACITY: usize = isize::MAX as usize;

    /// Whether a segment that cannot be split is near enough in size to serve a request: less than twice as large.
    #[inline]
    pub(super) fn fits_unsplit(segment: usize, request: usize) -> bool {
        request <= segment && segment / 2 < request && segment - request < super::MAX_EXCESS / 2
    }

    /// Whether a block of `len` bytes may be cut from an empty segment. One small block in a large segment would keep
    /// all of it from the driver, and could leave no room for the next large request.
    #[inline]
    pub(super) fn may_split(&self, segment: usize, len: usize) -> bool {
        len > segment / 2 || !self.is_large(segment)
    }

    #[inline]
    fn is_large(&self, segment: usize) -> bool {
        self.reuse == Reuse::Split && segment > (self.capacity / LARGE_SHARE).max(STEP)
    }

    /// Whether an empty segment is released before the pool allocates a new one for a block of `len` bytes.
    ///
    /// A segment that is too small for the block is released, since the new one can serve its blocks too. Segments then
    /// only get larger, and a loop soon stops calling the driver. The exception is when the new segment will be so
    /// large that [`may_split`](Self::may_split) keeps those blocks out of it.
    ///
    /// A segment that is large enough, but that `may_split` keeps this block out of, is also released. Otherwise the
    /// pool would hold both.
    pub(super) fn is_released_to_grow(&self, segment: usize, len: usize) -> bool {
        match self.reuse {
            Reuse::Split if segment < len => self.may_split(len, segment),
            Reuse::Split => !self.may_split(segment, len),
            // Here only a segment of nearly the new size is released, and not a small one, which costs little to keep.
            Reuse::Whole | Reuse::Never => segment > STEP && segment < len && Self::fits_unsplit(len, segment),
        }
    }

    /// Whether a pool that cannot split its memory has so much of it free that it should release all idle segments.
    pub(super) fn holds_too_much(&self, free: usize, peak_in_use: usize) -> bool {
        self.reuse == Reuse::Whole && free.saturating_sub(WHOLE_SLACK) / 2 > peak_in_use
    }

    /// Whether the same blocks, placed less luckily, might have exceeded the capacity. Without pages, fragments can
    /// take as much room as the blocks do. With pages, each block wastes at most one page at either end.
    pub(super) fn is_near_capacity(&self, reserved: usize, blocks: usize) -> bool {
        let waste = self
            .page_size
            .map_or(reserved, |page| reserved.min((2 * blocks).min(MAX_WASTED_PAGES) * page.max(self.largest_page())));
        self.reuse != Reuse::Never && reserved + waste > self.capacity
    }

    /// The least by which a shard of `reserved` bytes grows. That is [`STEP`], except that under a small limit it
    /// starts lower and doubles with the shard.
    pub(super) fn step(&self, reserved: usize) -> usize {
        let first = self.limit.map_or(STEP, |limit| limit / FIRST_STEP_SHARE);
        1 << first.max(reserved).clamp(MIN_STEP, STEP).ilog2()
    }

    /// The size of a new segment for a block of `len` bytes, in a shard of `reserved` bytes with `room` to grow.
    ///
    /// Programs often allocate many blocks of one size, so the segment holds a whole number of such blocks. It is then
    /// rounded up to a [step](Self::step), unless that would let one block fewer fit under the limit.
    pub(super) fn segment_len(&self, len: usize, reserved: usize, room: usize) -> usize {
        if self.reuse != Reuse::Split {
            return len;
        }
        let step = self.step(reserved.max(len));
        let exact = (step.max(reserved / GROWTH_SHARE).min(room) / len).max(1) * len;
        let rounded = exact.next_multiple_of(step);
        let costs_no_block = rounded <= room && (room - rounded) / len + rounded / len == room / len;
        if self.limit.is_none() || costs_no_block { rounded } else { exact }
    }

    /// Whether a shard tries to borrow `len` bytes before it grows. It has `reserved` bytes of its own, and has
    /// borrowed `loans` times since it last grew.
    pub(super) fn borrows(loans: u32, reserved: usize, len: usize) -> bool {
        len >= STEP || loans < MAX_LOANS || reserved > 0
    }

    /// Whether a shard lends to one that could still grow instead. See [`BUSY_BLOCKS`].
    pub(super) fn lends(is_busy: bool, in_use: usize, reserved: usize) -> bool {
        !is_busy || in_use <= reserved / 4
    }

    /// The largest page to map. A result below the smallest page means that only the smallest is used.
    pub(super) fn largest_page(&self) -> usize {
        if self.capacity == Self::UNKNOWN_CAPACITY { 0 } else { (self.capacity / PAGE_SHARE).min(MAX_PAGE) }
    }

    /// The size of a new range of addresses for a block of `len` bytes, in a shard of `reserved` bytes.
    pub(super) fn address_range_len(&self, len: usize, reserved: usize) -> usize {
        let (factor, least) = match self.is_on_host && self.limit.is_none() {
            true => (HOST_ADDRESS_FACTOR, MIN_HOST_ADDRESSES),
            false => (ADDRESS_FACTOR, MIN_ADDRESSES),
        };
        let wanted = (reserved + len).saturating_mul(factor).max(least);
        wanted.min(self.capacity.saturating_mul(2)).max(len)
    }

    /// The new size of a block of `len` bytes that grows in place. A vector prefers to double, but gets its `preferred`
    /// size only if that leaves half of the `room` to others. Otherwise it gets the `needed` size.
    pub(super) fn grown_len(len: usize, needed: usize, preferred: usize, room: usize) -> usize {
        if preferred - len <= room / 2 { preferred } else { needed }
    }
}

/// The rule for free pages that lie between blocks, in ranges that are too short for the next one.
///
/// Releasing them before the pool maps others keeps its peak low, but a loop could go on moving pages to and fro for ever. So the
/// pool does it only a few times for each new peak in use, and for no more bytes in all than it holds. After that it grows instead.
#[derive(Default)]
pub(super) struct Surplus {
    released: usize,
    /// How often it has released any since the peak in use became `peak`.
    times: usize,
    peak: usize,
}

impl Surplus {
    /// Free pages may add 1/32 to the peak in use, or else this many bytes.
    const SHARE: usize = 32;
    const LEAST: usize = 32 << 20;
    const MAX_TIMES: usize = 16;

    /// The bytes to release, before the pool maps so many that it would hold `reserved`, for blocks of `in_use`.
    pub(super) fn bytes(&mut self, [in_use, reserved]: [usize; 2], [peak_in_use, peak_reserved]: [usize; 2]) -> usize {
        if peak_in_use > self.peak {
            (self.peak, self.times) = (peak_in_use, 0);
        }
        let needed = peak_in_use.max(in_use);
        let allowed = needed.saturating_add((needed / Self::SHARE).max(Self::LEAST)).max(peak_reserved);
        if self.released > reserved || self.times >= Self::MAX_TIMES { 0 } else { reserved.saturating_sub(allowed) }
    }

    pub(super) fn count(&mut self, released: usize) {
        self.released += released;
        self.times += usize::from(released > 0);
    }
}
