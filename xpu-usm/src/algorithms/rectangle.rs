//! Strided copies, of a block of one row-major matrix into another.
//!
//! A kernel moves the rows. A rectangle that crosses to the host or to another engine is packed first, so that it is one
//! transfer however many rows it has.

use bytemuck::Pod;
use xpu_core::{NdRange, Result};

use super::{
    host::{BLOCK, map_blocks},
    plan::{Division, Plan},
    program::{Program, reading, run_on_host, writing},
};
use crate::{
    UsmSlice, UsmSliceMut, UsmVec,
    element::{host_vec, invalid},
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

    /// The same rectangle with no stride that does not matter, if it has any elements and fits sides of these lengths.
    fn checked(self, target_len: usize, source_len: usize) -> Result<Option<Self>> {
        let Self { rows, width, .. } = self;
        if rows == 0 || width == 0 {
            return Ok(None);
        }
        let shape = if rows == 1 { Self::new(rows, width) } else { self };
        let refusal = |stride, cause| invalid(format!("cannot copy {rows} rows of {width}, {stride} apart, {cause}"));
        if shape.target_stride < width {
            return Err(refusal(shape.target_stride, "to a target: they would overlap".into()));
        }
        for (stride, len, side) in [(shape.source_stride, source_len, "from"), (shape.target_stride, target_len, "to")]
        {
            if (rows - 1).saturating_mul(stride).saturating_add(width) > len {
                return Err(refusal(stride, format!("{side} {len} elements: they pass the end")));
            }
        }
        Ok(Some(shape))
    }

    /// The elements from the start of the first row to the end of the last.
    fn extent(self, stride: usize) -> usize {
        (self.rows - 1) * stride + self.width
    }

    fn len(self) -> usize {
        self.rows * self.width
    }

    /// The copy from the source into rows with no gaps.
    fn packing(self) -> Self {
        self.target_stride(self.width)
    }

    /// The copy from rows with no gaps into the target.
    fn unpacking(self) -> Self {
        self.source_stride(self.width)
    }

    fn map(self, to_units: impl Fn(usize) -> usize) -> Self {
        let [width, source_stride, target_stride] = [self.width, self.source_stride, self.target_stride].map(to_units);
        Self { rows: self.rows, width, source_stride, target_stride }
    }

    fn copy_slices<T: Copy>(self, target: &mut [T], source: &[T]) {
        for (number, row) in target.chunks_mut(self.target_stride).take(self.rows).enumerate() {
            row[..self.width].copy_from_slice(&source[number * self.source_stride..][..self.width]);
        }
    }
}

for_writers! {
    /// Copies a [`Rectangle`] from a vector or a view. Waits only as [`copy_from`](Self::copy_from) does.
    pub fn copy_rectangle_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>, rectangle: Rectangle) -> Result<()> {
        let (target, source) = (self.view_mut(), source.into());
        let Some(shape) = rectangle.checked(target.len(), source.len())? else { return Ok(()) };
        if let Ok(source) = source.on(target.queue) {
            return copy(target, source, shape);
        }
        let near = UsmVec::from_view(target.queue, &pack(source, shape)?)?;
        copy(target, near.view(), shape.unpacking())
    }

    /// Uploads a [`Rectangle`], and is done with the slice on return. Takes the rectangle's size from the pool meanwhile.
    pub fn copy_rectangle_from_slice(&mut self, source: &[T], rectangle: Rectangle) -> Result<()> {
        let target = self.view_mut();
        let Some(shape) = rectangle.checked(target.len(), source.len())? else { return Ok(()) };
        let packed = if shape.source_stride == shape.width {
            UsmVec::from_slice(target.queue, &source[..shape.len()])?
        } else {
            let mut rows = host_vec(shape.len())?;
            shape.packing().copy_slices(&mut rows, source);
            UsmVec::from_slice(target.queue, &rows)?
        };
        copy(target, packed.view(), shape.unpacking())
    }
}

for_readers! {
    /// Downloads a [`Rectangle`], and waits for it. Takes the rectangle's size from the pool meanwhile.
    pub fn copy_rectangle_to_slice(&self, target: &mut [T], rectangle: Rectangle) -> Result<()> {
        let Some(shape) = rectangle.checked(target.len(), self.len())? else { return Ok(()) };
        let packed = pack(self.view(), shape)?;
        if shape.target_stride == shape.width {
            return packed.copy_to_slice(&mut target[..shape.len()]);
        }
        packed.to_vec().map(|rows| shape.unpacking().copy_slices(target, &rows))
    }
}

fn pack<T: Pod>(source: UsmSlice<'_, T>, shape: Rectangle) -> Result<UsmVec<T>> {
    let mut packed = UsmVec::unfilled(source.queue, shape.len())?;
    copy(packed.view_mut(), source, shape.packing()).map(|()| packed)
}

/// Copies a checked shape within one engine, in the widest words that all its rows start and end on.
fn copy<T: Pod>(target: UsmSliceMut<'_, T>, source: UsmSlice<'_, T>, shape: Rectangle) -> Result<()> {
    let mut target = target.into_slice(..shape.extent(shape.target_stride))?;
    let source = source.slice(..shape.extent(shape.source_stride))?;
    if shape == Rectangle::new(shape.rows, shape.width) {
        return target.copy_from(source);
    }
    let bytes = shape.map(|elements| elements * size_of::<T>());
    let offsets = target.view().span.offset() | source.span.offset();
    match (offsets | bytes.width | bytes.source_stride | bytes.target_stride).trailing_zeros() {
        0 => copy_words::<u8>(target.cast()?, source.cast()?, bytes),
        1 => copy_words::<u16>(target.cast()?, source.cast()?, bytes),
        2 => copy_words::<u32>(target.cast()?, source.cast()?, bytes),
        _ => copy_words::<u64>(target.cast()?, source.cast()?, bytes),
    }
}

fn copy_words<W: Pod + Send + Sync>(
    target: UsmSliceMut<'_, W>,
    source: UsmSlice<'_, W>,
    bytes: Rectangle,
) -> Result<()> {
    let (queue, shape) = (target.queue, bytes.map(|bytes| bytes / size_of::<W>()));
    let [width, source_stride, target_stride] =
        [shape.width, shape.source_stride, shape.target_stride].map(|n| n as u64);
    let Some(plan) = Plan::of(queue) else {
        return run_on_host(
            queue,
            "rectangle",
            copy_on_host::<W>,
            (source, target, width, source_stride, target_stride),
        );
    };
    let program =
        Program::get(queue, plan, |recipe| recipe.file(include_str!("cl/rectangle.cl")).on_bits(size_of::<W>()))?;
    let Division { len, span, groups } = program.plan.spread(queue.device(), shape.len());
    let ((from, from_skip), (to, to_skip)) = (reading(source), writing(target));
    let args = (from, from_skip, to, to_skip, len, span, width, source_stride, target_stride);
    // SAFETY: each view is as long as its rows reach. The target's rows do not overlap, so each word has one writer.
    unsafe { program.launch(queue, "rectangle", groups, args) }
}

fn copy_on_host<W: Pod + Send + Sync>(_: &NdRange, source: &[W], target: &mut [W], width: u64, from: u64, to: u64) {
    let shape = Rectangle::new(BLOCK.div_ceil(width as usize), width as usize);
    let block = shape.source_stride(from as usize).target_stride(to as usize);
    map_blocks(target.chunks_mut(block.rows.saturating_mul(block.target_stride)).enumerate(), |(number, target)| {
        block.copy_slices(target, &source[number * block.rows * block.source_stride..]);
    });
}
