//! Gather and scatter. Elements move in words, with an item for each, so that neighbouring lanes move neighbouring bytes.

use std::fmt::Display;

use bytemuck::Pod;
use xpu_core::Result;
use xpu_kernel::{Cells, Integer, function, kernel};

use super::{check_lengths, in_words};
use crate::{UsmSlice, UsmSliceMut, UsmVec, element::invalid, results::Results, view::for_writers};

/// A type of the indices that gather and scatter take: an integer of 32 or 64 bits. A negative index is out of range.
pub trait ElementIndex: Integer + Display {}

impl ElementIndex for u32 {}
impl ElementIndex for u64 {}
impl ElementIndex for usize {}
impl ElementIndex for i32 {}
impl ElementIndex for i64 {}
impl ElementIndex for isize {}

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

fn permute<T: Pod, I: ElementIndex, const SCATTER: bool>(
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
    if SCATTER {
        scatter(target, source, indices, fault.view_mut())
    } else {
        gather(target, source, indices, fault.view_mut())
    }?;
    if fault.read(|word| word != [FAULT])? {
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
        if let Some((place, index)) = (start..).zip(piece).find(|&(_, index)| position_of(index) >= bound) {
            let culprit = format!("index {index} at position {place}");
            return Err(invalid(format!("cannot {operation}: {culprit} is out of range for a length of {bound}")));
        }
    }
    Ok(())
}

/// There is an index for each target. Sets `fault` to [`FAULT`] if one is out of range. Does not wait.
pub(super) fn gather<T: Pod, I: Integer>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    indices: UsmSlice<'_, I>,
    mut fault: UsmSliceMut<'_, u32>,
) -> Result<()> {
    let (queue, bound, fault) = (target.queue, source.len(), fault.slice_mut(..1)?);
    in_words!(T, |W| {
        let (target, source, words) = (target.cast::<W>()?, source.cast::<W>()?, size_of::<T>() / size_of::<W>());
        // SAFETY: the fault has an element.
        unsafe { gather_words::launch::<W, I>(queue, target, source, indices, bound, words, fault) }
    })
}

/// The same for a scatter, with an index for each source.
fn scatter<T: Pod, I: Integer>(
    target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    indices: UsmSlice<'_, I>,
    mut fault: UsmSliceMut<'_, u32>,
) -> Result<()> {
    let (queue, bound, fault) = (target.queue, target.len(), fault.slice_mut(..1)?);
    in_words!(T, |W| {
        let (target, source, words) = (target.cast::<W>()?, source.cast::<W>()?, size_of::<T>() / size_of::<W>());
        // Equal indices must not leave a mix of their elements' words, so one of them claims the place first.
        let mut owners = UsmVec::unfilled(queue, if words > 1 { bound } else { 0 })?;
        // SAFETY: the fault has an element, and the target has `bound` of so many words.
        unsafe {
            if words > 1 {
                claim::launch::<I>(queue, indices, &mut owners)?;
            }
            scatter_words::launch::<W, I>(queue, source, target, indices, &owners, bound, words, fault)
        }
    })
}

/// A negative index becomes one past any end.
#[function]
fn position_of<I: Integer>(index: I) -> usize {
    (index as u64).min(usize::MAX as u64) as usize
}

/// The number of the element that has a word, and the number of the word in it.
#[function]
fn locate(word: usize, words: usize) -> (usize, usize) {
    if words == 1 { (word, 0) } else { (word / words, word % words) }
}

/// # Safety
/// `fault` has an element.
#[kernel]
unsafe fn gather_words<W: Integer, I: Integer>(
    #[item] target: &mut W,
    #[index] word: usize,
    source: &[W],
    indices: &[I],
    bound: usize,
    #[constant] words: usize,
    fault: &Cells<u32>,
) {
    let (element, within) = locate(word, words);
    let position = indices.get(element).map_or(usize::MAX, |index| position_of(*index));
    match source.get(position * words + within) {
        Some(found) if words == 1 || position < bound => *target = *found,
        _ => fault.overwrite(0, FAULT),
    }
}

/// Leaves, at each place that an index names, the number of one such index.
///
/// # Safety
/// Any arguments will do.
#[kernel]
unsafe fn claim<I: Integer>(#[item] index: I, #[index] element: usize, owners: &Cells<usize>) {
    if position_of(index) < owners.len() {
        owners.overwrite(position_of(index), element);
    }
}

/// # Safety
/// The target has `bound` elements of so many words, and `fault` has one.
#[kernel]
unsafe fn scatter_words<W: Integer, I: Integer>(
    #[item] source: W,
    #[index] word: usize,
    target: &Cells<W>,
    indices: &[I],
    owners: &[usize],
    bound: usize,
    #[constant] words: usize,
    fault: &Cells<u32>,
) {
    let (element, within) = locate(word, words);
    let position = indices.get(element).map_or(usize::MAX, |index| position_of(*index));
    if position >= bound {
        fault.overwrite(0, FAULT);
    } else if words == 1 || owners.get(position).is_some_and(|owner| *owner == element) {
        target.overwrite(position * words + within, source);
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
            assert_eq!(next_word().read(<[u32]>::to_vec).unwrap(), [FAULT]);
            target.gather_from(&source, &source).unwrap();
            assert_eq!(next_word().read(<[u32]>::to_vec).unwrap(), [0]);
            assert_eq!(target.to_vec().unwrap(), [0, 1]);
        }
    }
}
