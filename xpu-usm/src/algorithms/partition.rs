//! Selection and stable partition, by flags.

use bytemuck::Pod;
use xpu_core::{NdRange, Result};

use super::{
    check_lengths,
    host::{BLOCK, map_blocks, take},
    plan::{Division, Plan},
    program::{Program, Recipe, reading, reading_words, run_on_host, words_in, writing_words},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, element::invalid, results::Results, view::for_writers};

/// The flags in a word of marks.
const WORD: usize = 32;

for_writers! {
    /// Copies the source's elements whose flags are not 0 to the front, in their order, and gives their number. The
    /// elements after those stay as they are. Waits for the number, and fails with nothing written if they do not fit.
    pub fn select_from<'s>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        flags: impl Into<UsmSlice<'s, u8>>,
    ) -> Result<usize>
    where
        T: Send + Sync,
    {
        partition(self.view_mut(), source.into(), flags.into(), Rest::Drop)
    }

    /// Becomes the source's elements whose flags are not 0 and then the rest, both in their order, and gives the number
    /// of the first. All three lengths must be equal. Waits for the number.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let rows = UsmVec::from_slice(&queue, &[10, 11, 12, 13])?;
    /// let goes_left = UsmVec::from_slice(&queue, &[0, 1, 0, 1])?;
    /// let mut split = UsmVec::zeroed(&queue, 4)?;
    /// assert_eq!(split.partition_from(&rows, &goes_left)?, 2);
    /// assert_eq!(split.to_vec()?, [11, 13, 10, 12]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn partition_from<'s>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        flags: impl Into<UsmSlice<'s, u8>>,
    ) -> Result<usize>
    where
        T: Send + Sync,
    {
        partition(self.view_mut(), source.into(), flags.into(), Rest::Keep)
    }
}

/// What becomes of the elements whose flags are 0.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Drop = 0,
    Keep = 1,
}

fn partition<T: Pod + Send + Sync>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    flags: UsmSlice<'_, u8>,
    rest: Rest,
) -> Result<usize> {
    let queue = target.queue;
    let (source, flags, len) = (source.on(queue)?, flags.on(queue)?, source.len());
    let operation = if rest == Rest::Keep { "partition" } else { "select" };
    check_lengths(operation, (len, "sources"), (flags.len(), "flags"))?;
    if rest == Rest::Keep {
        check_lengths(operation, (len, "sources"), (target.len(), "targets"))?;
    }
    if len == 0 {
        return Ok(0);
    }
    let (room, mut chosen) = (target.len(), Results::unfilled(queue, 1)?);
    match Plan::of(queue) {
        None => run_on_host(
            queue,
            operation,
            partition_on_host::<T>,
            (source, target, flags, rest as u32, chosen.view_mut()),
        ),
        Some(plan) => partition_on_device(plan, (source, flags), target, rest, chosen.view_mut()),
    }?;
    match chosen.read()?[0] as usize {
        chosen if chosen <= room => Ok(chosen),
        chosen => Err(invalid(format!("cannot select {chosen} elements into {room}: the target is too short"))),
    }
}

/// Up to this many groups add up each other's counts, which is quicker than the launch of a scan. Lanes share that work.
fn few_groups(plan: &Plan) -> usize {
    (16 * plan.lanes).max(128)
}

fn partitioning<T: Pod>(recipe: Recipe) -> Recipe {
    let few = few_groups(recipe.plan);
    // A tile of single words goes through local memory, of which it takes at most 16 KiB.
    let group = if words_in::<T>() == 1 { recipe.plan.group.min(512 / size_of::<T>()) } else { recipe.plan.group };
    recipe.file(include_str!("cl/partition.cl")).moving::<T>().group(group).define("FEW_GROUPS", few)
}

/// There is a flag for each source, and a target as well if the rest are kept. Does not wait.
fn partition_on_device<T: Pod>(
    plan: &'static Plan,
    (source, flags): (UsmSlice<'_, T>, UsmSlice<'_, u8>),
    target: UsmSliceMut<'_, T>,
    rest: Rest,
    chosen: UsmSliceMut<'_, u64>,
) -> Result<()> {
    let (queue, room) = (target.queue, target.len() as u64);
    let program = Program::get(queue, plan, partitioning::<T>)?;
    let Division { len, span, groups } = match program.plan.is_tiled() {
        true => Division::new(source.len(), program.group * WORD),
        false => program.plan.divide(queue.device(), source.len(), WORD),
    };
    let (mut marks, mut counts) = (UsmVec::<u32>::new(queue)?, UsmVec::<u64>::new(queue)?);
    // A lone tile marks its own elements.
    if groups > 1 || !program.plan.is_tiled() {
        marks = UsmVec::unfilled(queue, groups * span as usize / WORD)?;
        // The exclusive scan turns the stale count after the last into the total.
        counts = UsmVec::unfilled(queue, groups + 1)?;
        let (flags, skip) = reading(flags);
        // SAFETY: each group reads its span of the flags, and writes that span's marks and its own count.
        unsafe { program.launch(queue, "mark", groups, (flags, skip, len, span, &mut marks, &mut counts)) }?;
    }
    if groups > few_groups(program.plan) {
        counts.exclusive_scan()?;
    }
    let (flags, flags_skip) = reading(flags);
    let ((from, from_skip), (to, to_skip)) = (reading_words(source), writing_words(target));
    let args = (from, from_skip, to, to_skip, flags, flags_skip, len, span, &marks, &counts, room, rest as u32, chosen);
    // SAFETY: the counts are those of these marks, so each chosen element has a place of its own below their total, and
    // none is written unless that fits. The rest have theirs from there to `len`, and are kept only if that fits too.
    unsafe { program.launch(queue, "place", groups, args) }
}

fn partition_on_host<T: Pod + Send + Sync>(
    _: &NdRange,
    source: &[T],
    target: &mut [T],
    flags: &[u8],
    keep_rest: u32,
    chosen: &mut [u64],
) {
    let counts = map_blocks(flags.chunks(BLOCK), |flags| flags.iter().map(|&flag| u32::from(flag != 0)).sum::<u32>());
    let count = counts.iter().map(|&count| count as usize).sum();
    chosen[0] = count as u64;
    let Some((mut front, mut back)) = target.split_at_mut_checked(count) else { return };
    let blocks = source.chunks(BLOCK).zip(flags.chunks(BLOCK)).zip(counts).map(|((source, flags), count)| {
        let rest = if keep_rest == 0 { 0 } else { source.len() - count as usize };
        (source, flags, take(&mut front, count as usize), take(&mut back, rest))
    });
    map_blocks(blocks, |(source, flags, front, back)| {
        compact(source, flags.iter().map(|&flag| flag != 0), front);
        compact(source, flags.iter().map(|&flag| flag == 0), back);
    });
}

/// Fills `target` with the elements that are wanted. Every element is stored, and the next overwrites an unwanted one,
/// so no branch depends on the flags.
fn compact<T: Copy>(source: &[T], wanted: impl Iterator<Item = bool>, target: &mut [T]) {
    let mut place = 0;
    for (&element, is_wanted) in source.iter().zip(wanted) {
        let Some(slot) = target.get_mut(place) else { return };
        *slot = element;
        place += usize::from(is_wanted);
    }
}
