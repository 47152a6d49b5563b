//! Factors as a GPU loads them fastest: in contiguous lines that each start at a multiple of 16 bytes.

use xpu_core::Result;
use xpu_kernel::{Data, Readable};
use xpu_usm::{NdView, UsmVec};

/// Whether its rows are such lines, or its columns.
pub(crate) fn has_aligned_lines<T: Data>(view: NdView<'_, T, 4>) -> bool {
    let (span, axes) = view.laid_out();
    let (strides, first) = (view.strides(), span.offset() + axes.map_or(0, |axes| axes.first()) * size_of::<T>());
    let others = |line: usize| {
        (0..4)
            .filter(|&axis| axis != line)
            .fold(first, |all, axis| all | (strides[axis].unsigned_abs() * size_of::<T>()))
    };
    [3, 2].into_iter().any(|line| strides[line] == 1 && others(line).is_multiple_of(16))
}

/// A copy of the view with such lines, which `room` keeps. An axis that only repeats the elements goes on doing that.
pub(crate) fn aligned<'a, T: Data>(
    view: NdView<'a, T, 4>,
    room: &'a mut Option<UsmVec<T>>,
) -> Result<NdView<'a, T, 4>> {
    let is_turned = view.strides()[2] == 1;
    let view = if is_turned { view.t() } else { view };
    let shape: [usize; 4] =
        std::array::from_fn(|axis| if axis < 2 && view.strides()[axis] == 0 { 1 } else { view.shape()[axis] });
    let (ranges, padded) =
        (shape.map(|len| 0..len), [shape[0], shape[1], shape[2], shape[3].next_multiple_of(128 / size_of::<T>())]);
    let copy = room.insert(UsmVec::unfilled(view.queue(), padded.into_iter().fold(1, usize::saturating_mul))?);
    copy.shaped_mut(padded)?.slice(ranges.clone())?.copy_from(view.slice(ranges.clone())?)?;
    let own = copy.shaped(padded)?.slice(ranges)?.broadcast(view.shape())?;
    Ok(if is_turned { own.t() } else { own })
}
