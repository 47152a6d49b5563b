//! Selection and stable partition, by flags.

use xpu_core::{NdRange, Result};

use super::{
    Number, Strategy, check_lengths,
    host::{BLOCK, map_blocks, take},
    program::{Program, cl_file, reading, run_on_host, writing},
    scratch,
    strategy::{Division, GROUP},
};
use crate::{UsmSlice, UsmSliceMut, element::invalid, view::for_writers};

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
        T: Number,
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
        T: Number,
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

fn partition<T: Number>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    flags: UsmSlice<'_, u8>,
    rest: Rest,
) -> Result<usize> {
    let (queue, strategy) = (target.queue, Strategy::of(target.queue.engine()));
    let (source, flags, len) = (source.on(queue)?, flags.on(queue)?, source.len());
    let operation = if rest == Rest::Keep { "partition" } else { "select" };
    check_lengths(operation, (len, "sources"), (flags.len(), "flags"))?;
    if rest == Rest::Keep {
        check_lengths(operation, (len, "sources"), (target.len(), "targets"))?;
    }
    if len == 0 {
        return Ok(0);
    }
    let room = target.len();
    let fitting = |chosen: u64| match chosen as usize {
        chosen if chosen <= room => Ok(chosen),
        _ => Err(invalid(format!("cannot select {chosen} elements into {room}: the target is too short"))),
    };

    if strategy == Strategy::Host {
        let mut chosen = scratch(queue, 1)?;
        run_on_host(queue, operation, partition_on_host::<T>, (source, target, flags, rest as u32, &mut chosen))?;
        return fitting(chosen.get(0)?);
    }
    let program = Program::on_bits(queue, cl_file!("partition"), 4).define("ITEM_BYTES", size_of::<T>());
    let (program, division) = match strategy {
        Strategy::Runs => (program, strategy.divide(queue.device(), len, WORD)),
        _ => {
            // A tile takes at most 16 KiB of local memory.
            let group = GROUP.min(512 / size_of::<T>());
            (program.group(group), Division::new(len, group * WORD))
        }
    };
    let Division { len, span, groups } = division;
    let mut marks = scratch::<u32>(queue, groups * span as usize / WORD)?;
    // The exclusive scan turns the stale count after the last into the total.
    let mut starts = scratch::<u64>(queue, groups + 1)?;
    let (flags, flags_skip) = reading(flags);
    // SAFETY: each group reads its span of the flags, and writes that span's marks and its own count.
    unsafe { program.launch("mark", groups, (flags, flags_skip, len, span, &mut marks, &mut starts)) }?;
    starts.exclusive_scan()?;
    let chosen = fitting(starts.get(groups)?)?;

    let ((from, from_skip), (to, to_skip)) = (reading(source), writing(target));
    let args = (from, from_skip, to, to_skip, len, span, &marks, &starts, chosen as u64, rest as u32);
    // SAFETY: the starts were counted from these marks, so each chosen element has a place of its own below `chosen`,
    // which fits. The rest have theirs from there to `len`, and are written only if the target is that long.
    unsafe { program.launch("place", groups, args) }?;
    Ok(chosen)
}

fn partition_on_host<T: Number>(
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
