//! Gather and scatter.

use xpu_core::{NdRange, Result};

use super::{
    ElementIndex, Number, Strategy, check_lengths,
    host::{BLOCK, map_blocks, part_len},
    program::{Program, cl_file, reading, run_on_host, writing},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, element::invalid, view::for_writers};

/// A fault is the place of the first bad index. It has 32 bits, for which every device has atomics.
const NO_FAULT: u32 = u32::MAX;
/// The fault of this place and of all later ones.
const LATE_FAULT: u32 = u32::MAX - 1;

for_writers! {
    /// Sets element `i` to `source[indices[i]]`. There must be an index for each element.
    ///
    /// Waits, since an index out of range is an error. Its element then stays as it was, and the others are set.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let prices = UsmVec::from_slice(&queue, &[1.5f32, 2.5])?;
    /// let mut picked = UsmVec::zeroed(&queue, 3)?;
    /// picked.gather_from(&prices, &UsmVec::from_slice(&queue, &[1u32, 0, 1])?)?;
    /// assert_eq!(picked.to_vec()?, [2.5, 1.5, 2.5]);
    /// assert!(picked.gather_from(&prices, &UsmVec::from_slice(&queue, &[0u32, 2, 0])?).is_err());
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn gather_from<'s, I: ElementIndex>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        indices: impl Into<UsmSlice<'s, I>>,
    ) -> Result<()>
    where
        T: Number,
    {
        permute::<T, I, false>(self.view_mut(), source.into(), indices.into())
    }

    /// Sets element `indices[i]` to `source[i]`. There must be an index for each element of the source. An element
    /// that several indices name gets one of their values, and not always the same one.
    ///
    /// Waits, since an index out of range is an error. Its value then goes nowhere, and the others are stored.
    pub fn scatter_from<'s, I: ElementIndex>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        indices: impl Into<UsmSlice<'s, I>>,
    ) -> Result<()>
    where
        T: Number,
    {
        permute::<T, I, true>(self.view_mut(), source.into(), indices.into())
    }
}

fn permute<T: Number, I: ElementIndex, const SCATTER: bool>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    indices: UsmSlice<'_, I>,
) -> Result<()> {
    let (queue, strategy) = (target.queue, Strategy::of(target.queue.engine()));
    let (source, indices) = (source.on(queue)?, indices.on(queue)?);
    let (sources, targets) = ((source.len(), "sources"), (target.len(), "targets"));
    let (operation, moved, (bound, _)) =
        if SCATTER { ("scatter", sources, targets) } else { ("gather", targets, sources) };
    check_lengths(operation, (indices.len(), "indices"), moved)?;

    let mut fault = UsmVec::filled(queue, 1, NO_FAULT)?;
    if strategy == Strategy::Host {
        run_on_host(queue, operation, permute_on_host::<T, I, SCATTER>, (source, target, indices, &mut fault))?;
    } else {
        let program = Program::on_bits(queue, cl_file!("permute"), size_of::<T>())
            .define("INDEX_BYTES", size_of::<I>())
            .define("SCATTER", SCATTER.into());
        let division = strategy.spread(queue.device(), indices.len());
        let ((from, from_skip), (to, to_skip), (at, at_skip)) = (reading(source), writing(target), reading(indices));
        let args = (from, from_skip, to, to_skip, at, at_skip, division.len, division.span, bound as u64, &mut fault);
        // SAFETY: one view has an element for each index. An index is read once, and used on the other view only if it
        // is below that one's length. Equal indices of a scatter meet in whole, aligned stores of plain data.
        unsafe { program.launch("permute", division.groups, args) }?;
    }
    let culprit = match fault.get(0)? {
        NO_FAULT => return Ok(()),
        LATE_FAULT => format!("an index at position {LATE_FAULT} or later"),
        place => format!("index {} at position {place}", indices.get(place as usize)?),
    };
    Err(invalid(format!("cannot {operation}: {culprit} is out of range for a length of {bound}")))
}

fn permute_on_host<T: Number, I: ElementIndex, const SCATTER: bool>(
    _: &NdRange,
    source: &[T],
    target: &mut [T],
    indices: &[I],
    fault: &mut [u32],
) {
    let (bound, position) = (if SCATTER { target.len() } else { source.len() }, |index: I| {
        usize::try_from(I::to_ordered(index)).unwrap_or(usize::MAX)
    });
    let firsts = map_blocks(indices.chunks(BLOCK).enumerate(), |(number, indices)| {
        indices.iter().position(|&index| position(index) >= bound).map(|place| number * BLOCK + place)
    });
    if let Some(place) = firsts.into_iter().flatten().next() {
        fault[0] = place.min(LATE_FAULT as usize) as u32;
    }
    if SCATTER {
        // Each thread reads all indices and writes its own part, so the last of equal indices wins.
        let part = if indices.len() > 2 * BLOCK { part_len(bound) } else { bound.max(1) };
        map_blocks(target.chunks_mut(part).enumerate(), |(number, target)| {
            for (&index, &value) in indices.iter().zip(source) {
                target.get_mut(position(index).wrapping_sub(number * part)).into_iter().for_each(|slot| *slot = value);
            }
        });
    } else {
        map_blocks(target.chunks_mut(BLOCK).zip(indices.chunks(BLOCK)), |(target, indices)| {
            for (slot, &index) in target.iter_mut().zip(indices) {
                *slot = source.get(position(index)).copied().unwrap_or(*slot);
            }
        });
    }
}
