//! A launch's arguments, with their extents.

use std::fmt;

use smallvec::SmallVec;
use xpu_core::{Arg, Error, ErrorKind, Result, Span, SpanMut};

use super::{Axes, Readable, ReadableByReference, Rows, RowsMut, Writable, arguments::Grid, frame::Frame};
use crate::{
    Data, Value, Word,
    ir::{Head, Parameter, Role},
    lang::{
        operator::{Capture, Captures, Operator},
        value::bytes_of,
    },
};

pub type Bindings<'a> = SmallVec<[Binding<'a>; 16]>;

/// One argument.
pub enum Binding<'a> {
    Memory(Memory<'a>),
    Capture(Capture),
    /// The number of items that a chain has.
    Count(usize),
}

/// Only the constructors of [`Binding`] make one, so its grid always lies within its bytes. [`bind`] checks its axes.
pub struct Memory<'a> {
    /// It is passed from the start of its buffer, which every driver accepts.
    pub(super) arg: Arg<'a>,
    skipped: usize,
    pub(super) role: Role,
    /// The bytes in an element.
    pub(super) size: usize,
    /// Whether its bytes are a whole number of elements.
    is_whole: bool,
    /// How far into their buffer they start, if there are any.
    pub(super) offset: usize,
    /// An item is a row of one element, and a table is one row.
    pub(super) grid: Grid,
    pub(super) axes: Option<&'a Axes>,
    /// Whether it is all its bytes' elements, in their order.
    pub(super) is_dense: bool,
    /// The rows and the columns of the tiles that it is cut into.
    pub(super) tile: [u32; 2],
    /// For a table in an `Option`, whether it is there.
    pub(super) is_present: Option<bool>,
}

impl Memory<'_> {
    pub(super) fn reborrow(&mut self) -> Memory<'_> {
        Memory { arg: xpu_core::KernelArg::as_arg(&mut self.arg), ..*self }
    }

    #[inline]
    pub(super) fn shape(&self) -> &[usize] {
        self.axes.map_or(std::slice::from_ref(&self.grid.width), Axes::shape)
    }

    #[inline]
    pub(super) fn first(&self) -> usize {
        self.axes.map_or(0, Axes::first)
    }

    /// Whether its elements, such as `[f32; 4]`, are aligned for the widest access that their size is a multiple of.
    #[inline]
    pub(super) fn has_aligned_elements(&self) -> bool {
        self.size.is_multiple_of(8) && self.offset.trailing_zeros() >= self.size.trailing_zeros().min(4)
    }
}

impl fmt::Display for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the shape {:?}", self.shape())?;
        if self.role.is_tiled() { write!(f, " in tiles of {:?}", self.tile) } else { Ok(()) }
    }
}

impl<'a> Binding<'a> {
    #[inline]
    fn memory(role: Role, size: usize, (bytes, offset): (usize, usize), arg: Arg<'a>, axes: Option<&'a Axes>) -> Self {
        let ((arg, skipped), len) = (arg.rebased(), bytes.checked_div(size).unwrap_or(0));
        let (count, width) = if role.is_item() { (len, 1) } else { (1, len) };
        let (is_whole, offset) = (len * size == bytes, if bytes == 0 { 0 } else { offset });
        let is_dense = axes.is_none_or(|axes| axes.is_dense() && axes.first() == 0 && axes.len() == len);
        let grid = Grid { count, width, stride: 1 };
        Self::Memory(Memory {
            arg,
            skipped,
            role,
            size,
            is_whole,
            offset,
            grid,
            axes,
            is_dense,
            tile: [1; 2],
            is_present: None,
        })
    }

    #[inline]
    fn reading(role: Role, size: usize, (span, axes): (Span<'a>, Option<&'a Axes>)) -> Self {
        Self::memory(role, size, (span.len(), span.offset()), Arg::read::<u8>(span), axes)
    }

    #[inline]
    fn writing(role: Role, size: usize, (span, axes): (SpanMut<'a>, Option<&'a Axes>)) -> Self {
        Self::memory(role, size, (span.len(), span.as_span().offset()), Arg::write::<u8>(span), axes)
    }

    #[inline]
    fn with(mut self, change: impl FnOnce(&mut Memory<'a>)) -> Self {
        if let Self::Memory(memory) = &mut self {
            change(memory);
        }
        self
    }

    #[inline]
    pub fn item<T: Data>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Item, size_of::<T>(), elements.laid_out())
    }

    #[inline]
    pub fn item_mut<T: Data>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::ItemMut, size_of::<T>(), elements.laid_out_mut())
    }

    #[inline]
    pub fn shaped<T: Data, const N: usize>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Shaped, size_of::<T>(), elements.laid_out())
    }

    #[inline]
    pub fn tile<T: Data, const R: usize, const C: usize>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Tiles, size_of::<T>(), elements.laid_out()).with(|own| own.tile = [R as u32, C as u32])
    }

    #[inline]
    pub fn tile_mut<T: Data, const R: usize, const C: usize>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::TilesMut, size_of::<T>(), elements.laid_out_mut())
            .with(|own| own.tile = [R as u32, C as u32])
    }

    #[inline]
    pub fn row<T: Data>(rows: &'a Rows<'_, T>) -> Self {
        Self::reading(Role::Row, size_of::<T>(), (rows.span, None)).with(|own| own.grid = rows.grid)
    }

    #[inline]
    pub fn row_mut<T: Data>(rows: &'a mut RowsMut<'_, T>) -> Self {
        Self::writing(Role::RowMut, size_of::<T>(), (rows.span.reborrow(), None)).with(|own| own.grid = rows.grid)
    }

    #[inline]
    pub fn table<T: Data>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Table, size_of::<T>(), elements.laid_out())
    }

    #[inline]
    pub fn atomics<T: Word>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::Atomics, size_of::<T>(), elements.laid_out_mut())
    }

    #[inline]
    pub fn cells<T: Value>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::Cells, T::LAYOUT.size, elements.laid_out_mut())
    }

    /// The launch puts the carries in the place of this empty memory, if the kernel has any.
    #[inline]
    pub fn lanes(count: u32, bindings: &mut Bindings<'a>) {
        bindings.push(Self::writing(Role::Cells, size_of::<u64>(), (SpanMut::default(), None)));
        bindings.push(Self::Capture(Capture::Code(count as usize)));
    }

    /// A table of elements of this size.
    #[inline]
    pub(super) fn untyped_table(span: Span<'a>, size: usize) -> Self {
        Self::reading(Role::Table, size, (span, None))
    }

    /// The second of its two parameters.
    #[inline]
    pub fn optional_table<T: Data>(elements: &Option<&'a dyn ReadableByReference<T>>) -> Self {
        Self::untyped_table(elements.map_or_else(Span::default, ReadableByReference::bytes), size_of::<T>())
            .with(|own| own.is_present = Some(elements.is_some()))
    }

    #[inline]
    pub fn value<T: Value>(value: &T) -> Self {
        Self::Capture(Capture::Value(bytes_of(value)))
    }

    /// The host form takes the value as an argument. For the others it is part of the code.
    #[inline]
    pub fn constant<T: Value>(value: &T, bindings: &mut Bindings<'a>) {
        let bytes = bytes_of(value);
        for word in bytes.chunks(size_of::<usize>()) {
            bindings
                .push(Self::Capture(Capture::Code(word.iter().fold(0, |code, &byte| code << 8 | usize::from(byte)))));
        }
        bindings.push(Self::Capture(Capture::Value(bytes)));
    }

    #[inline]
    pub fn captures(operator: &impl Operator, bindings: &mut Bindings<'a>) {
        operator.captures().each(&mut |capture| bindings.push(Self::Capture(capture)));
    }

    #[inline]
    pub(super) fn is_parameter(&self) -> bool {
        !matches!(self, Self::Capture(Capture::Code(_)) | Self::Count(_))
    }

    /// The bytes of its elements, if it is memory.
    pub(super) fn bytes(&self) -> usize {
        let Self::Memory(Memory { grid, size, .. }) = self else { return 0 };
        grid.count.saturating_mul(grid.width).saturating_mul(*size)
    }

    /// The bytes in each of its rows, if it has rows.
    pub(super) fn row_bytes(&self) -> Option<usize> {
        let Self::Memory(Memory { role, grid, size, .. }) = self else { return None };
        role.is_row().then(|| grid.width.saturating_mul(*size))
    }
}

/// Makes sure that the arguments fit the parameters, and gives the number of items. Writes the frame's shape, each value and each
/// memory's extents to its place among the kernel's `arguments`.
#[inline]
pub(super) fn bind(
    parameters: &[Parameter],
    bindings: &[Binding<'_>],
    (frame, given): (&Frame, Option<&[usize]>),
    arguments: &mut [u64],
) -> Result<usize> {
    let mismatch = |message| Err(Error::new(ErrorKind::ArgumentMismatch, message));
    let chains =
        bindings.iter().filter_map(|binding| if let Binding::Count(len) = binding { Some(*len) } else { None });
    let bindings = || bindings.iter().filter(|binding| binding.is_parameter());
    if parameters.len() != bindings().count() {
        return mismatch(format!("expected {} arguments, got {}", parameters.len(), bindings().count()));
    }
    for (word, &len) in arguments.iter_mut().skip(Head::Across as usize + 1).zip(frame.shape()) {
        *word = len as u64;
    }
    let shape = Some(frame.shape()).filter(|shape| !shape.is_empty()).or(given);
    let mut count =
        shape.map(|shape| (shape.iter().fold(1usize, |all, &len| all.saturating_mul(len)), "the launch", "items"));
    for (&Parameter { name, memory, size, alignment, rank, tile, offset }, binding) in parameters.iter().zip(bindings())
    {
        let (role, binding) = match (memory, binding) {
            (None, Binding::Capture(Capture::Value(bytes))) if bytes.len() == size => {
                bytemuck::cast_slice_mut(arguments)[offset..][..size].copy_from_slice(bytes);
                continue;
            }
            (Some((_, role)), Binding::Memory(binding))
                if (role, size, tile) == (binding.role, binding.size, binding.tile.map(|len| len as usize)) =>
            {
                (role, binding)
            }
            _ => return mismatch(format!("`{name}` was recorded with another role, or a type of another size")),
        };
        if binding.offset & (alignment - 1) != 0 || !binding.is_whole {
            return mismatch(format!("`{name}` needs whole elements of {size} bytes, aligned to {alignment}"));
        }
        let (Grid { count: rows, width, stride }, words) =
            (binding.grid, &mut arguments[offset / 8..][..role.extents(rank)]);
        if let Some(axes) = binding.axes.filter(|_| !binding.is_dense) {
            axes.check(rows * width, role.is_written()).map_err(|error| error.context(format_args!("`{name}`")))?;
        }
        if rank == 0 && !binding.is_dense {
            return mismatch(format!(
                "`{name}` is a slice, and {binding} has gaps or another order; take an `&NdSlice`"
            ));
        } else if rank == 0 {
            words.iter_mut().zip([binding.skipped, width, stride]).for_each(|(word, extent)| *word = extent as u64);
        } else {
            let (shape, strides) = frame.view_of(binding);
            if shape.len() != rank {
                return mismatch(format!("`{name}` has {rank} axes, and is given {binding}"));
            }
            let lens = shape.iter().filter(|_| !role.is_item()).map(|&len| len as u64);
            let all = [(binding.skipped + binding.first() * size) as u64].into_iter().chain(lens);
            let all = all.chain(strides.map(|stride| (stride as i64).wrapping_mul(size as i64) as u64));
            words.iter_mut().zip(all).for_each(|(word, extent)| *word = extent);
        }
        if !role.is_item() && !role.is_row() {
            continue;
        }
        agree(&mut count, (binding.axes.map_or(rows, Axes::len), name, if role.is_row() { "rows" } else { "items" }))?;
    }
    for len in chains {
        agree(&mut count, (len, "the chain", "items"))?;
    }
    match count {
        Some((count @ ..=MAX_COUNT, ..)) => Ok(count),
        _ => Err(Error::new(ErrorKind::InvalidInput, format!("it needs a count of items, at most {MAX_COUNT}"))),
    }
}

/// A number of items or rows, whose they are, and which of the two.
type Count = (usize, &'static str, &'static str);

#[inline]
fn agree(first: &mut Option<Count>, own: Count) -> Result<()> {
    let first = *first.get_or_insert(own);
    if first.0 == own.0 {
        return Ok(());
    }
    let [first, own] = [first, own].map(|(count, name, what)| format!("`{name}` has {count} {what}"));
    Err(Error::new(ErrorKind::InvalidInput, format!("{first} and {own}; the counts must be equal")))
}

/// Rounding up to whole work-groups must not overflow.
const MAX_COUNT: usize = isize::MAX as usize;
