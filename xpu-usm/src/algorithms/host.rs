//! How the algorithms share the host's threads.
//!
//! Elements are cut into blocks of a fixed length, so a result never depends on the number of threads, and a short
//! vector wakes none.

pub(super) use xpu_kernel::__private::map_parts;

/// Work on this many elements takes about as long as waking a thread.
pub(super) const BLOCK: usize = 1 << 16;

/// Gives `work`'s result for each block, in their order. Two blocks are not worth waking the pool.
pub(super) fn map_blocks<Block: Send, Outcome: Send>(
    blocks: impl IntoIterator<Item = Block>,
    work: impl Fn(Block) -> Outcome + Send + Sync,
) -> Vec<Outcome> {
    let blocks = Vec::from_iter(blocks);
    if blocks.len() > 2 { map_parts(blocks, work) } else { blocks.into_iter().map(work).collect() }
}

/// One part of `len` elements for each thread, for work whose result does not depend on the parts. Gives their length,
/// which is at least `least` if there are several.
pub(super) fn part_len(len: usize, least: usize) -> usize {
    if len <= 2 * least { len.max(1) } else { len.div_ceil(xpu_kernel::__private::thread_count()).max(least) }
}

/// Takes the first `len` elements off a slice, or all that it has.
pub(super) fn take<'a, T>(elements: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    elements.split_off_mut(..len.min(elements.len())).unwrap_or_default()
}
