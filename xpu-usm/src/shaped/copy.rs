//! Copies between views with a shape, and to and from the host.
//!
//! A kernel moves the elements, in the widest words that they allow. Those that cross to the host or to another engine are
//! packed first, so that they are one transfer.

use bytemuck::Pod;
use xpu_core::{Queue, Result, Span, SpanMut};
use xpu_kernel::{Axes, Data, Readable, Tile, Writable, kernel};

use super::{NdView, NdViewMut};
use crate::{
    UsmSlice, UsmSliceMut, UsmVec,
    element::{check_same_len, host_vec, invalid},
    transfer,
};

impl<T: Pod, const N: usize> NdView<'_, T, N> {
    /// A new vector of the elements, in row-major order. Does not wait.
    pub fn to_contiguous(&self) -> Result<UsmVec<T>> {
        let mut packed = UsmVec::unfilled(self.queue(), self.len())?;
        packed.shaped_mut(self.shape())?.copy_from(*self).map(|()| packed)
    }

    /// Downloads the elements, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = host_vec(self.len())?;
        self.copy_to_slice(&mut elements).map(|()| elements)
    }

    /// Downloads the elements into a slice of as many. Unless the view is contiguous, it takes their size from the pool meanwhile.
    pub fn copy_to_slice(&self, target: &mut [T]) -> Result<()> {
        check_same_len(target.len(), self.len())?;
        if self.is_contiguous() {
            self.elements.copy_to_slice(target)
        } else {
            self.to_contiguous()?.copy_to_slice(target)
        }
    }
}

impl<T: Pod, const N: usize> NdViewMut<'_, T, N> {
    /// Copies a view of the same shape, on this one's queue. Does not wait, unless the source is on another engine.
    pub fn copy_from(&mut self, source: NdView<'_, T, N>) -> Result<()> {
        let (queue, shape) = (self.queue(), self.shape());
        if source.shape() != shape {
            return Err(invalid(format!(
                "cannot copy the shape {:?} into {shape:?}: they must be equal",
                source.shape()
            )));
        }
        if self.is_contiguous() && source.is_contiguous() {
            return self.elements.copy_from(source.elements);
        }
        if source.queue().engine() != queue.engine() {
            return self.copy_from(UsmVec::from_view(queue, &source.to_contiguous()?)?.shaped(shape)?);
        }
        copy(queue, (self.elements.span.reborrow(), self.axes), (source.elements.span, source.axes), size_of::<T>())
    }

    /// Uploads as many elements in row-major order, and is done with the slice on return. Unless the view is contiguous, it takes
    /// their size from the pool meanwhile.
    pub fn copy_from_slice(&mut self, source: &[T]) -> Result<()> {
        check_same_len(self.len(), source.len())?;
        if self.is_contiguous() {
            return self.elements.copy_from_slice(source);
        }
        self.copy_from(UsmVec::from_slice(self.queue(), source)?.shaped(self.shape())?)
    }

    /// Sets every element. Does not wait.
    pub fn fill(&mut self, value: T) -> Result<()> {
        if self.is_contiguous() {
            return self.elements.fill(value);
        }
        self.copy_from(UsmVec::filled(self.queue(), 1, value)?.shaped([1])?.broadcast(self.shape())?)
    }
}

/// Memory of any type, with the axes of its words.
struct Words<Bytes>(Bytes, Axes);

impl<W> Readable<W> for Words<Span<'_>> {
    fn span(&self) -> Span<'_> {
        self.0
    }

    fn laid_out(&self) -> (Span<'_>, Option<&Axes>) {
        (self.0, Some(&self.1))
    }
}

impl<W> Writable<W> for Words<SpanMut<'_>> {
    fn span_mut(&mut self) -> SpanMut<'_> {
        self.0.reborrow()
    }

    fn laid_out_mut(&mut self) -> (SpanMut<'_>, Option<&Axes>) {
        (self.0.reborrow(), Some(&self.1))
    }
}

#[kernel]
fn copy_items<W: Data>(#[item] target: &mut W, #[item] source: W) {
    *target = source;
}

/// A tile is loaded and stored along whichever axis is contiguous on each side.
#[kernel]
fn copy_tiles<W: Data, const SIDE: usize>(
    #[tile] target: &mut Tile<W, SIDE, SIDE>,
    #[tile] source: &Tile<W, SIDE, SIDE>,
) {
    *target = *source;
}

/// An axis that is at least this long fills enough of a tile.
const MIN_TILED: usize = 12;

/// The axes of both sides, with as few as possible, and those along which the target's steps are shortest last.
fn ordered(mut sides: [Axes; 2]) -> Result<[Axes; 2]> {
    let (rank, mut order) = (sides[0].shape().len(), [0, 1, 2, 3, 4, 5, 6]);
    order[..rank].sort_unstable_by_key(|&axis| std::cmp::Reverse(sides[0].strides()[axis].unsigned_abs()));
    for side in &mut sides {
        *side = side.permute(&order[..rank])?;
    }
    Ok(Axes::merged(sides))
}

/// The axes of the `per_element` parts of each element, counted in words of `word` parts. A word lies within a run of the last axis.
fn in_words(axes: Axes, per_element: usize, word: usize) -> Result<Axes> {
    let (mut shape, mut strides, mut rank) = ([1; 7], [1; 7], axes.shape().len());
    for axis in 0..rank {
        (shape[axis], strides[axis]) =
            (axes.shape()[axis], axes.strides()[axis] * per_element as isize / word as isize);
    }
    if word > per_element || !per_element.is_multiple_of(word) {
        (shape[rank - 1], strides[rank - 1]) = (shape[rank - 1] * per_element / word, 1);
    } else {
        (shape[rank], rank) = (per_element / word, rank + 1);
    }
    Axes::new(&shape[..rank], &strides[..rank], axes.first() * per_element / word)
}

/// Both sides have one shape, and elements of `size` bytes.
fn copy(queue: &Queue, (target, to): (SpanMut<'_>, Axes), (source, from): (Span<'_>, Axes), size: usize) -> Result<()> {
    let sides = ordered([to, from])?;
    if sides.iter().all(Axes::is_dense) {
        return transfer::copy(queue, target, queue, source);
    }
    let last = sides[0].shape().len() - 1;
    let has_runs = sides.iter().all(|side| side.strides()[last] == 1);
    // Words must start wherever a run does, and fill it.
    let steps = sides.iter().flat_map(|side| side.strides()[..last].iter().map(|stride| stride.unsigned_abs()));
    let elements = if has_runs { steps.fold(sides[0].shape()[last], |all, step| all | step) } else { 1 };
    let word = 1 << ((elements * size) | target.as_span().offset() | source.offset() | 8).trailing_zeros();
    let [mut to, mut from] = Axes::merged([in_words(sides[0], size, word)?, in_words(sides[1], size, word)?]);

    let last = to.shape().len() - 1;
    let is_long = |axis: usize| to.shape()[axis] >= MIN_TILED;
    let across = (0..last)
        .find(|&axis| from.strides()[axis] == 1 && from.strides()[last].abs() > 1 && is_long(axis) && is_long(last));
    if let Some(axis) = across {
        let mut order = [0, 1, 2, 3, 4, 5, 6];
        order[axis..last].rotate_left(1);
        (to, from) = (to.permute(&order[..=last])?, from.permute(&order[..=last])?);
    }
    let is_large = to.shape().iter().rev().take(2).all(|&len| len >= 48);
    let (target, source) = (Words(target, to), Words(source, from));
    match (word, across.is_some()) {
        (1, true) => copy_tiles::launch::<u8, 64>(queue, target, source),
        (2, true) => copy_tiles::launch::<u16, 64>(queue, target, source),
        (4, true) if is_large => copy_tiles::launch::<u32, 64>(queue, target, source),
        (4, true) => copy_tiles::launch::<u32, 32>(queue, target, source),
        (8, true) => copy_tiles::launch::<u64, 32>(queue, target, source),
        (1, _) => copy_items::launch::<u8>(queue, target, source),
        (2, _) => copy_items::launch::<u16>(queue, target, source),
        (4, _) => copy_items::launch::<u32>(queue, target, source),
        _ => copy_items::launch::<u64>(queue, target, source),
    }
}

impl<'a, T: Pod, const N: usize> TryFrom<NdView<'a, T, N>> for UsmSlice<'a, T> {
    type Error = xpu_core::Error;

    /// Fails unless the view is contiguous.
    fn try_from(view: NdView<'a, T, N>) -> Result<Self> {
        plain(view.axes).map(|()| view.elements)
    }
}

impl<'a, T: Pod, const N: usize> TryFrom<NdViewMut<'a, T, N>> for UsmSliceMut<'a, T> {
    type Error = xpu_core::Error;

    /// Fails unless the view is contiguous.
    fn try_from(view: NdViewMut<'a, T, N>) -> Result<Self> {
        plain(view.axes).map(|()| view.elements)
    }
}

fn plain(axes: Axes) -> Result<()> {
    if axes.is_dense() {
        Ok(())
    } else {
        Err(invalid(format!("{axes:?} is not contiguous; copy it to a vector first")))
    }
}
