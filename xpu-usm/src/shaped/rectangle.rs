//! Strided copies, of a block of one row-major matrix into another.

use xpu_core::Result;
use xpu_kernel::Axes;

use super::{NdView, NdViewMut};
use crate::{
    UsmSlice,
    element::host_vec,
    view::{for_readers, for_writers},
};

/// The shape of a strided copy, in elements. It begins at the first element of each side, so slice a side to begin
/// elsewhere.
///
/// ```
/// # use xpu_usm::{Rectangle, UsmVec};
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let matrix = UsmVec::from_slice(&queue, &[1, 2, 3, 4, 5, 6])?;
/// let mut last_columns = [0; 4];
/// matrix.slice(1..)?.copy_rectangle_to_slice(&mut last_columns, Rectangle::new(2, 2).source_stride(3))?;
/// assert_eq!(last_columns, [2, 3, 5, 6]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
///
/// # Errors
/// A copy fails, with nothing written, if the rectangle passes the end of a side, or if the target's rows would overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rectangle {
    rows: usize,
    width: usize,
    source_stride: usize,
    target_stride: usize,
}

impl Rectangle {
    /// Rows of `width` elements, which follow each other with no gap on both sides.
    pub fn new(rows: usize, width: usize) -> Self {
        Self { rows, width, source_stride: width, target_stride: width }
    }

    /// Sets how far apart the source's rows start. They may overlap, and 0 repeats one row.
    pub fn source_stride(self, elements: usize) -> Self {
        Self { source_stride: elements, ..self }
    }

    /// Sets how far apart the target's rows start. The elements between them stay as they are.
    pub fn target_stride(self, elements: usize) -> Self {
        Self { target_stride: elements, ..self }
    }

    /// The axes of the target and of the source, if they fit sides of these lengths.
    fn sides(self, target_len: usize, source_len: usize) -> Result<[Axes; 2]> {
        let Self { rows, width, .. } = self;
        let side = |stride: usize, way: &str, len, is_written| {
            let axes = Axes::new(&[rows, width], &[stride.try_into().unwrap_or(isize::MAX), 1], 0);
            let checked = axes.and_then(|axes| axes.check(len, is_written).map(|()| axes));
            checked.map_err(|error| {
                error.context(format_args!("cannot copy {rows} rows of {width}, {stride} apart, {way} {len} elements"))
            })
        };
        let source = side(self.source_stride, "from", source_len, false)?;
        Ok([side(self.target_stride, "to", target_len, true)?, source])
    }
}

for_writers! {
    /// Copies a [`Rectangle`] from a vector or a view. Waits only as [`copy_from`](Self::copy_from) does.
    pub fn copy_rectangle_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>, rectangle: Rectangle) -> Result<()> {
        let source = source.into();
        let [to, from] = rectangle.sides(self.len(), source.len())?;
        NdViewMut::<T, 2>::new(self.view_mut(), to)?.copy_from(NdView::new(source, from)?)
    }

    /// Uploads a [`Rectangle`], and is done with the slice on return. Takes the rectangle's size from the pool meanwhile.
    pub fn copy_rectangle_from_slice(&mut self, source: &[T], rectangle: Rectangle) -> Result<()> {
        let [to, from] = rectangle.sides(self.len(), source.len())?;
        let mut target = NdViewMut::<T, 2>::new(self.view_mut(), to)?;
        if from.is_dense() {
            return target.copy_from_slice(&source[..from.len()]);
        }
        let mut packed = host_vec(from.len())?;
        for (number, row) in packed.chunks_mut(rectangle.width).enumerate() {
            row.copy_from_slice(&source[number * rectangle.source_stride..][..rectangle.width]);
        }
        target.copy_from_slice(&packed)
    }
}

for_readers! {
    /// Downloads a [`Rectangle`], and waits for it. Takes the rectangle's size from the pool meanwhile.
    pub fn copy_rectangle_to_slice(&self, target: &mut [T], rectangle: Rectangle) -> Result<()> {
        let [to, from] = rectangle.sides(target.len(), self.len())?;
        let source = NdView::<T, 2>::new(self.view(), from)?;
        if to.is_dense() {
            return source.copy_to_slice(&mut target[..to.len()]);
        }
        for (row, packed) in target.chunks_mut(rectangle.target_stride).zip(source.to_vec()?.chunks(rectangle.width)) {
            row[..rectangle.width].copy_from_slice(packed);
        }
        Ok(())
    }
}
