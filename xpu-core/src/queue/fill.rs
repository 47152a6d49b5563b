//! Fills with a pattern of any size, at any offset.
//!
//! Drivers take only a pattern whose size is a power of two and divides both the address and the length, and they are
//! slow with narrow patterns. So the pattern is first reduced to its *period*, the shortest prefix that repeats to give
//! it, and the fill then takes one of two ways:
//!
//! - If the driver can take the period, it is repeated to the widest size that the address and the length allow. A
//!   large fill is split into an unaligned head, an aligned body and an unaligned tail, so that the body gets the
//!   driver's fastest width.
//! - Otherwise, as for 12-byte elements, the host uploads some repeats of the period, and the device doubles them with
//!   copies until the target is full.

use std::iter::once;

use super::Touch;
use crate::{
    Error, NativeMemory, Queue, Result, Span, SpanMut,
    backend::{Place, Region},
    order::{Command, Submission},
};

/// The widest pattern that OpenCL takes.
const MAX_WIDTH: usize = 128;
/// From this size on, a fill is split into head, body and tail. Below it, one narrow command is faster than three.
const SPLIT_FROM_BYTES: usize = 1 << 20;
/// How many bytes the host uploads before the device starts doubling them. Each such seed is kept until its fill has
/// run, so it must be small enough for thousands to wait behind a busy device.
const SEED_BYTES: usize = 16 << 10;

impl Queue {
    /// Repeats `pattern`, which may have any size, over `target`. Does not wait.
    ///
    /// # Errors
    /// The pattern is empty or its size does not divide the target's, or the command
    /// [cannot be enqueued](Queue#errors).
    pub fn fill(&self, target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
        let len = target.len();
        if pattern.is_empty() || !len.is_multiple_of(pattern.len()) {
            return Err(Error::invalid(format!("a pattern of {} bytes cannot fill {len} bytes", pattern.len())));
        }
        self.fill_span(target.as_span(), period(pattern))
    }

    /// `target` comes from a [`SpanMut`], and holds a whole number of periods.
    fn fill_span(&self, target: Span<'_>, period: &[u8]) -> Result<()> {
        let len = target.len();
        let Some(buffer) = target.buffer() else { return self.stream().check() };
        let region = target.region_in(buffer)?;
        let native = region.memory.native().advanced(region.offset);
        let position = native.position();
        let width = self.stream().driver.fill_width().min(MAX_WIDTH).min(self.context().driver.alignment());
        let driver_refuses_period =
            !period.len().is_power_of_two() || period.len() > width || position % period.len() != 0;
        let (head, tail) = match len < SPLIT_FROM_BYTES {
            true => (0, 0),
            false => (position.wrapping_neg() % width, (position + len) % width),
        };
        let parts = [0..head, head..len - tail, len - tail..len].into_iter().filter(|part| !part.is_empty());
        // NVIDIA's OpenCL keeps only 32 bits of the offset of a fill of single bytes. Past 4 GiB, a range that is not
        // aligned to the full width is therefore filled by copies. If it is large, only its head and tail are.
        let ends_past_4_gib = matches!(native, NativeMemory::Buffer { offset, .. } if offset + len > u32::MAX as usize);
        let would_lose_offset = ends_past_4_gib && !(position | len).is_multiple_of(width);
        if would_lose_offset && !driver_refuses_period && head + tail > 0 {
            return parts.into_iter().try_for_each(|part| self.fill_span(target.slice(part)?, period));
        }
        let mut submission = self.submit(once(Touch::overwriting(buffer, target)))?;
        if driver_refuses_period || would_lose_offset {
            return self.fill_by_copies(submission, region, target, period);
        }

        // Each part takes the longest prefix of `wide` that its address and its length allow.
        let mut wide = [0; MAX_WIDTH];
        wide.chunks_exact_mut(period.len()).for_each(|chunk| chunk.copy_from_slice(period));
        for part in parts {
            let widest = 1 << ((position + part.start) | part.len() | width).trailing_zeros();
            // SAFETY: the part lies in the span, whose ticket keeps it alive. `widest` divides its address and size,
            // and is a multiple of the period, as both of those are.
            let enqueued =
                unsafe { self.stream().driver.fill(region.advanced(part.start), part.len(), &wide[..widest]) };
            submission.record(enqueued, || Command::Transfer("fill", part.len()))?;
        }
        Ok(())
    }

    /// Uploads a seed of whole periods to the start of `span`, and then copies the filled part onto what follows it.
    fn fill_by_copies(
        &self,
        mut submission: Submission<'_>,
        region: Region<'_>,
        span: Span<'_>,
        period: &[u8],
    ) -> Result<()> {
        let len = span.len();
        let seed = period.repeat((len.min(SEED_BYTES) / period.len()).max(1));
        let (mut source, mut filled, mut step) = (Place::Host(seed.as_ptr().cast_mut()), 0, seed.len());
        let mut result = Ok(());
        while step > 0 && result.is_ok() {
            // SAFETY: both ranges lie in the span or the seed, which the ticket keeps alive, and `step <= filled` for
            // each copy within the span.
            let enqueued = unsafe { self.stream().driver.copy(Place::Region(region.advanced(filled)), source, step) };
            result = submission.record(enqueued, || Command::Transfer("fill", step));
            filled += step;
            (source, step) = (Place::Region(region), filled.min(len - filled));
        }
        let bytes = seed.len();
        self.free_after(submission, Box::new(seed), bytes);
        result
    }
}

/// The shortest power-of-two prefix that repeats to give the pattern, or else all of it.
fn period(pattern: &[u8]) -> &[u8] {
    let sizes = (0..=MAX_WIDTH.ilog2()).map(|power| 1 << power);
    let mut sizes = sizes.take_while(|size| pattern.len().is_multiple_of(*size));
    sizes.find(|&size| pattern[size..] == pattern[..pattern.len() - size]).map_or(pattern, |size| &pattern[..size])
}

#[cfg(test)]
mod tests {
    use super::period;

    #[test]
    fn a_repeating_pattern_shrinks_to_its_period() {
        assert_eq!(period(&[0; 12]), [0]);
        assert_eq!(period(b"abcdabcdabcd"), b"abcd");
        assert_eq!(period(b"abcabc"), b"abcabc");
        assert_eq!(period(b"aab"), b"aab");
    }
}
