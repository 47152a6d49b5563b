//! Fills on a GPU. A kernel of 16-byte stores beats the driver's widest fill, and takes any pattern, which core
//! would double with copies that read as much as they write.

use xpu_core::{BackendId, Device, DeviceKind, ErrorKind, Queue, Result, SpanMut};
use xpu_kernel::kernel;

/// Below this, the gain does not repay building the kernels.
const MIN_BYTES: usize = 4 << 20;
/// CUDA has no fill for patterns wider than a word, and copies are several times slower than a launch from this size on.
const MIN_CUDA_BYTES: usize = 4 << 10;
const MAX_PATTERN: usize = 64 << 10;
/// Cycles of up to this many vectors travel as a kernel argument.
const SHORT_CYCLE: usize = 4;

/// A table's element is loaded field by field, so the fields are as wide as can be.
type Vector = [u64; 2];
const VECTOR: usize = size_of::<Vector>();
/// Stores are fastest if a sub-group's first one is at a multiple of so many bytes.
const CACHE_LINE: usize = 128;

#[inline]
pub(crate) fn fill(queue: &Queue, mut target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
    if is_worth_a_kernel(queue.device(), target.len(), pattern) {
        match in_vectors(queue, target.reborrow(), pattern) {
            // The engine cannot build kernels.
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported) => {}
            outcome => return outcome,
        }
    }
    queue.fill(target, pattern)
}

#[inline]
fn is_worth_a_kernel(device: &Device, len: usize, pattern: &[u8]) -> bool {
    if pattern.len() > MAX_PATTERN || len <= 32 * pattern.len() {
        return false;
    }
    // CUDA sets words at the memory's full speed.
    let repeats_one_word =
        || pattern.len().is_power_of_two() && pattern.chunks(4).all(|word| pattern.starts_with(word));
    match device.backend() {
        BackendId::CUDA => len >= MIN_CUDA_BYTES && !repeats_one_word(),
        _ => len >= MIN_BYTES && device.info().kind() == DeviceKind::Gpu,
    }
}

/// `target` holds a whole number of patterns: more than 32, and at least 256 bytes. After a *cycle* of vectors, the pattern lines up again.
fn in_vectors(queue: &Queue, mut target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
    let (size, len, head) = (pattern.len(), target.len(), target.as_span().offset().wrapping_neg() % VECTOR);
    let cycle = size >> size.trailing_zeros().min(VECTOR.ilog2());
    // The driver fills whole patterns at both ends, and the kernel then fills the aligned vectors between them.
    let seeded = if cycle > SHORT_CYCLE { (cycle * VECTOR).next_multiple_of(CACHE_LINE) } else { 0 };
    let end = len - (len - head) % VECTOR;
    for edge in
        [0..(head + seeded).next_multiple_of(size), end / size * size..len].into_iter().filter(|edge| !edge.is_empty())
    {
        queue.fill(target.reborrow().slice(edge)?, pattern)?;
    }
    let (seed, vectors) = target.slice(head..end)?.split_at(seeded)?;
    if cycle > SHORT_CYCLE {
        return spread::launch(queue, vectors, seed.as_span().slice(seeded - cycle * VECTOR..seeded)?);
    }
    let bytes: [u8; SHORT_CYCLE * VECTOR] = std::array::from_fn(|i| pattern[(head + i) % size]);
    repeat::launch(queue, vectors, bytemuck::cast(bytes), cycle)
}

#[kernel]
fn repeat(
    #[item] target: &mut Vector,
    #[index] number: usize,
    vectors: [Vector; SHORT_CYCLE],
    #[constant] cycle: usize,
) {
    let [first, second, third, fourth] = vectors;
    *target = match number % cycle {
        0 => first,
        1 => second,
        2 => third,
        _ => fourth,
    };
}

#[kernel]
fn spread(#[item] target: &mut Vector, #[index] number: usize, cycle: &[Vector]) {
    *target = cycle[number % cycle.len()];
}

#[cfg(test)]
mod tests {
    use xpu_core::{Buffer, MemoryKind};

    use super::*;

    #[test]
    fn the_kernels_fill_any_pattern_at_any_offset_and_nothing_else() {
        for queue in crate::test_queues() {
            for (size, offset, repeats) in [
                (1, 7, 20_001),
                (4, 20, 999),
                (64, 3, 70),
                (3, 0, 7001),
                (12, 36, 333),
                (32, 5, 40),
                (5, 1, 52),
                (200, 200, 35),
                (257, 1, 33),
            ] {
                let pattern: Vec<u8> = (0..size).map(|i| (i % 255 + 1) as u8).collect();
                let expected = [vec![0; offset], pattern.repeat(repeats), vec![0; 20]].concat();
                let mut buffer = Buffer::new(&queue, MemoryKind::Device, expected.len()).unwrap();
                let target = buffer.span_mut().slice(offset..offset + size * repeats).unwrap();
                in_vectors(&queue, target, &pattern).unwrap();
                let mut bytes = vec![1; expected.len()];
                queue.read(&mut bytes, buffer.span()).unwrap();
                assert!(bytes == expected, "{queue:?}, pattern of {size}");
            }
        }
    }
}
