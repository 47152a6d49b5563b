//! Gather and scatter.

use std::{marker::PhantomData, sync::Arc};

use bytemuck::Pod;
use xpu_core::{NdRange, Queue, Result, SpanMut};

use super::{
    ElementIndex, check_lengths,
    host::{BLOCK, map_blocks, map_parts, part_len},
    number::{Class, Classified},
    plan::{Division, Plan},
    program::{Program, Recipe, reading, reading_words, run_on_host, words_in, writing_words},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, element::invalid, results::Results, view::for_writers};

/// What a bad index leaves in a word that is otherwise not written. Clearing that word first would take a command. If it
/// happens to hold this already, the host only checks the indices in vain.
const FAULT: u32 = 0xbad1_d0e5;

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
        T: Send + Sync,
    {
        permute::<T, I, false>(self.view_mut(), source.into(), indices.into())
    }

    /// Sets element `indices[i]` to `source[i]`. There must be an index for each element of the source. An element
    /// that several indices name gets one of their values, and not always the same one.
    ///
    /// Waits, since an index out of range is an error. Its value then goes nowhere, and the others are stored.
    /// Elements that are larger than their alignment, or than 8 bytes, take 8 bytes each from the pool meanwhile.
    pub fn scatter_from<'s, I: ElementIndex>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        indices: impl Into<UsmSlice<'s, I>>,
    ) -> Result<()>
    where
        T: Send + Sync,
    {
        permute::<T, I, true>(self.view_mut(), source.into(), indices.into())
    }
}

fn permute<T: Pod + Send + Sync, I: ElementIndex, const SCATTER: bool>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    indices: UsmSlice<'_, I>,
) -> Result<()> {
    let queue = target.queue;
    let (source, indices) = (source.on(queue)?, indices.on(queue)?);
    let (sources, targets) = ((source.len(), "sources"), (target.len(), "targets"));
    let (operation, moved, (bound, _)) =
        if SCATTER { ("scatter", sources, targets) } else { ("gather", targets, sources) };
    check_lengths(operation, (indices.len(), "indices"), moved)?;

    let mut fault = Results::unfilled(queue, 1)?;
    match Plan::of(queue) {
        None => {
            run_on_host(queue, operation, permute_on_host::<T, I, SCATTER>, (source, target, indices, fault.view_mut()))
        }
        Some(plan) => {
            Permutation::<T, I, SCATTER>::new(queue, plan)?.launch(target, source, indices, Some(fault.view_mut()))
        }
    }?;
    if fault.read()? != [FAULT] {
        return Ok(());
    }
    // The next call is likely to get the same word.
    fault.view_mut().fill(0)?;
    check_indices(operation, indices, bound)
}

/// Gives the error that names the first bad index. Only the host looks for that, so the kernels need no atomics.
#[cold]
fn check_indices<I: ElementIndex>(operation: &str, indices: UsmSlice<'_, I>, bound: usize) -> Result<()> {
    const PIECE: usize = 4 << 20;
    for start in (0..indices.len()).step_by(PIECE) {
        let piece = indices.slice(start..indices.len().min(start + PIECE))?.to_vec()?;
        if let Some((place, index)) = (start..).zip(piece).find(|&(_, index)| position(index) >= bound) {
            let culprit = format!("index {index} at position {place}");
            return Err(invalid(format!("cannot {operation}: {culprit} is out of range for a length of {bound}")));
        }
    }
    Ok(())
}

fn position<I: ElementIndex>(index: I) -> usize {
    usize::try_from(I::convert::<u64>(index)).unwrap_or(usize::MAX)
}

/// The kernels that gather or scatter `T`s on a device.
pub(super) struct Permutation<T, I, const SCATTER: bool>(Arc<Program>, PhantomData<(T, I)>);

impl<T: Pod, I: ElementIndex, const SCATTER: bool> Permutation<T, I, SCATTER> {
    pub(super) fn new(queue: &Queue, plan: &'static Plan) -> Result<Self> {
        let recipe = |recipe: Recipe| {
            let recipe = recipe.file(include_str!("cl/permute.cl")).moving::<T>().define("SCATTER", SCATTER.into());
            let recipe = recipe.define("FAULT", FAULT as usize);
            recipe.define("INDEX_BYTES", size_of::<I>()).define("INDEX_SIGNED", (I::class() == Class::Signed).into())
        };
        Ok(Self(Program::get(queue, plan, recipe)?, PhantomData))
    }

    /// Sets `fault`, if there is one, to [`FAULT`] if an index is out of range. Does not wait.
    pub(super) fn launch(
        &self,
        target: UsmSliceMut<'_, T>,
        source: UsmSlice<'_, T>,
        indices: UsmSlice<'_, I>,
        fault: Option<UsmSliceMut<'_, u32>>,
    ) -> Result<()> {
        let (Self(program, _), queue) = (self, target.queue);
        let (moved, bound) = if SCATTER { (source.len(), target.len()) } else { (target.len(), source.len()) };
        let (indices, bound) = (indices.slice(..moved)?, bound as u64);
        // Equal indices of a scatter must not leave a mix of their elements' words, so one of them claims the place first.
        let mut owners = UsmVec::<u64>::unfilled(queue, if SCATTER && words_in::<T>() > 1 { target.len() } else { 0 })?;
        if !owners.is_empty() {
            let (Division { len, span, groups }, (at, at_skip)) =
                (program.plan.spread(queue.device(), moved), reading(indices));
            // SAFETY: an index is used only if it is below the number of owners. Equal ones meet in whole, aligned stores.
            unsafe { program.launch(queue, "claim", groups, (at, at_skip, len, span, bound, &mut owners)) }?;
        }
        let Division { len, span, groups } = program.plan.spread(queue.device(), moved * words_in::<T>());
        let fault = fault.unwrap_or(UsmSliceMut::new(SpanMut::default(), queue));
        let ((from, from_skip), (to, to_skip)) = (reading_words(source), writing_words(target));
        let (at, at_skip) = reading(indices);
        let args = (from, from_skip, to, to_skip, at, at_skip, len, span, bound, &owners, fault);
        // SAFETY: one view has an element for each index. An index is used on the other view, and on the owners, only if
        // it is below that one's length. Stores that meet, in the target or the fault, are whole and aligned.
        unsafe { program.launch(queue, "permute", groups, args) }
    }
}

fn permute_on_host<T: Pod + Send + Sync, I: ElementIndex, const SCATTER: bool>(
    _: &NdRange,
    source: &[T],
    target: &mut [T],
    indices: &[I],
    fault: &mut [u32],
) {
    let bound = if SCATTER { target.len() } else { source.len() };
    let faults = map_blocks(indices.chunks(BLOCK), |indices| indices.iter().any(|&index| position(index) >= bound));
    fault[0] = if faults.contains(&true) { FAULT } else { 0 };
    if SCATTER {
        // Each thread reads all indices and writes its own part, so the last of equal indices wins.
        let part = if indices.len() > 2 * BLOCK { part_len(bound, BLOCK) } else { bound.max(1) };
        map_parts(target.chunks_mut(part).enumerate(), |(number, target)| {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_word_that_looks_like_a_fault_is_no_error() {
        for queue in crate::test_queues() {
            let (source, mut target) =
                (UsmVec::from_slice(&queue, &[1u32, 0]).unwrap(), UsmVec::zeroed(&queue, 2).unwrap());
            // The pool hands out the block that was freed last.
            let next_word = || Results::<u32>::unfilled(&queue, 1).unwrap();
            next_word().view_mut().fill(FAULT).unwrap();
            assert_eq!(next_word().read().unwrap(), [FAULT]);
            target.gather_from(&source, &source).unwrap();
            assert_eq!(next_word().read().unwrap(), [0]);
            assert_eq!(target.to_vec().unwrap(), [0, 1]);
        }
    }
}
