//! Fills on a GPU. A kernel of 16-byte stores beats the driver's widest fill, and takes any pattern, which core
//! would double with copies that read as much as they write.

use std::sync::OnceLock;

use xpu_core::{Arg, BackendId, Device, DeviceKind, Engine, ErrorKind, Kernel, NdRange, Queue, Result, SpanMut};

/// Below this, the gain does not repay building the kernels.
const MIN_BYTES: usize = 4 << 20;
/// CUDA has no fill for patterns wider than a word, and copies are several times slower than a launch from this size on.
const MIN_CUDA_BYTES: usize = 4 << 10;
const MAX_PATTERN: usize = 64 << 10;
const VECTOR: usize = 16;
/// Cycles of up to this many vectors travel as a kernel argument.
const TABLE_ROWS: usize = 4;

struct Kernels {
    repeat: Kernel,
    spread: Kernel,
}

/// Holds `None` where the engine cannot build OpenCL C.
#[derive(Default)]
struct Built(OnceLock<Option<Kernels>>);

#[inline]
pub(crate) fn fill(queue: &Queue, target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
    if is_worth_a_kernel(queue.device(), target.len(), pattern)
        && let Some(kernels) = Kernels::of(queue.engine())?
    {
        return kernels.fill(queue, target, pattern);
    }
    queue.fill(target, pattern)
}

#[inline]
fn is_worth_a_kernel(device: &Device, len: usize, pattern: &[u8]) -> bool {
    if pattern.len() > MAX_PATTERN || len <= 32 * pattern.len() {
        return false;
    }
    // CUDA sets words at the memory's full speed, and loading a kernel there waits for the whole device.
    let repeats_one_word =
        || pattern.len().is_power_of_two() && pattern.chunks(4).all(|word| pattern.starts_with(word));
    match device.backend() {
        BackendId::CUDA => len >= MIN_CUDA_BYTES && !repeats_one_word(),
        _ => len >= MIN_BYTES && device.info().kind() == DeviceKind::Gpu,
    }
}

/// One work-item for each vector, which measured faster than two, four or eight vectors for each.
fn range(kernel: &Kernel, vectors: usize) -> Result<NdRange> {
    NdRange::from(vectors).with_local(kernel.limits().max_work_group_size().min(256)).round_up()
}

impl Kernels {
    fn of(engine: &Engine) -> Result<Option<&Self>> {
        let built = &engine.attachment::<Built>().0;
        if let Some(kernels) = built.get() {
            return Ok(kernels.as_ref());
        }
        let kernels = match engine.build(include_str!("fill.cl")) {
            Ok(program) => Some(Self { repeat: program.kernel("repeat")?, spread: program.kernel("spread")? }),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported) => None,
            Err(error) => return Err(error),
        };
        Ok(built.get_or_init(|| kernels).as_ref())
    }

    /// `target` holds a whole number of patterns, and more than 32 of them.
    fn fill(&self, queue: &Queue, target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
        let size = pattern.len();
        match size >> size.trailing_zeros().min(VECTOR.ilog2()) {
            cycle @ ..=TABLE_ROWS => self.repeat(queue, target, pattern, cycle),
            cycle => self.spread(queue, target, pattern, cycle),
        }
    }

    fn repeat(&self, queue: &Queue, target: SpanMut<'_>, pattern: &[u8], cycle: usize) -> Result<()> {
        let len = target.len();
        let (target, start) = Arg::write::<u8>(target).rebased();
        let lead = start % VECTOR;
        let table: [u8; TABLE_ROWS * VECTOR] =
            std::array::from_fn(|i| pattern[(i + cycle * VECTOR - lead) % pattern.len()]);
        let args = (target, start as u64, (start + len) as u64, bytemuck::cast::<_, [u32; 16]>(table), cycle as u32);
        // SAFETY: each byte from `start` to the end has one writer, and no other is touched. A buffer starts aligned.
        unsafe { self.repeat.launch(queue, range(&self.repeat, (lead + len).div_ceil(VECTOR))?, args) }
    }

    fn spread(&self, queue: &Queue, mut target: SpanMut<'_>, pattern: &[u8], cycle: usize) -> Result<()> {
        let (len, size) = (target.len(), pattern.len());
        let head = target.as_span().offset().wrapping_neg() % VECTOR;
        let count = (len - head) / VECTOR;
        queue.fill(target.reborrow().slice(0..(head + cycle * VECTOR).next_multiple_of(size))?, pattern)?;
        let (target, offset) = Arg::write::<u8>(target).rebased();
        let args = (target, offset as u64, len as u64, size as u32, head as u32, count as u64, cycle as u32);
        // SAFETY: each vector from `cycle` to `count`, and each byte of the tail, has one writer. Only filled bytes
        // before those are read. A buffer starts aligned, so `head` aligns the vectors.
        unsafe { self.spread.launch(queue, range(&self.spread, count - cycle)?, args) }
    }
}

#[cfg(test)]
mod tests {
    use xpu_core::{BackendId, Buffer, MemoryKind};

    use super::*;

    #[test]
    fn the_kernels_fill_any_pattern_at_any_offset_and_nothing_else() {
        for queue in crate::test_queues() {
            let Some(kernels) = Kernels::of(queue.engine()).unwrap() else {
                assert_eq!(queue.device().backend(), BackendId::HOST);
                continue;
            };
            for (size, offset, repeats) in [
                (1, 7, 20_001),
                (4, 20, 999),
                (64, 3, 70),
                (3, 0, 7001),
                (12, 36, 333),
                (32, 5, 40),
                (200, 200, 35),
                (257, 1, 33),
            ] {
                let pattern: Vec<u8> = (0..size).map(|i| (i % 255 + 1) as u8).collect();
                let expected = [vec![0; offset], pattern.repeat(repeats), vec![0; 20]].concat();
                let mut buffer = Buffer::new(&queue, MemoryKind::Device, expected.len()).unwrap();
                let target = buffer.span_mut().slice(offset..offset + size * repeats).unwrap();
                kernels.fill(&queue, target, &pattern).unwrap();
                let mut bytes = vec![1; expected.len()];
                queue.read(&mut bytes, buffer.span()).unwrap();
                assert!(bytes == expected, "{queue:?}, pattern of {size}");
            }
        }
    }
}
