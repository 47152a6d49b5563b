//! A launch's arguments, with their extents.

use smallvec::SmallVec;
use xpu_core::{Arg, Error, ErrorKind, Result, Span, SpanMut};

use super::{Readable, ReadableByReference, Rows, RowsMut, Writable, arguments::Grid};
use crate::{
    Data, Value, Word,
    ir::{Parameter, Role},
    lang::{
        operator::{Capture, Captures, Operator},
        value::bytes_of,
    },
};

pub type Bindings<'a> = SmallVec<[Binding<'a>; 8]>;

/// One argument.
pub enum Binding<'a> {
    Memory(Memory<'a>),
    Capture(Capture),
}

/// Only the constructors of [`Binding`] make one, so its grid always lies within its bytes.
pub struct Memory<'a> {
    /// It is passed from the start of its buffer, which every driver accepts.
    pub(super) arg: Arg<'a>,
    skipped: usize,
    role: Role,
    /// The bytes in an element.
    size: usize,
    /// Whether its bytes are a whole number of elements.
    is_whole: bool,
    /// How far into their buffer they start, if there are any.
    offset: usize,
    /// An item is a row of one element, and a table is one row.
    grid: Grid,
}

impl Memory<'_> {
    pub(super) fn reborrow(&mut self) -> Memory<'_> {
        let Self { skipped, role, size, is_whole, offset, grid, .. } = *self;
        Memory { arg: xpu_core::KernelArg::as_arg(&mut self.arg), skipped, role, size, is_whole, offset, grid }
    }
}

impl<'a> Binding<'a> {
    #[inline]
    fn memory(role: Role, size: usize, (bytes, offset): (usize, usize), arg: Arg<'a>, grid: Option<Grid>) -> Self {
        let ((arg, skipped), len) = (arg.rebased(), bytes.checked_div(size).unwrap_or(0));
        let (count, width) = if role.is_item() { (len, 1) } else { (1, len) };
        let (is_whole, offset) = (len * size == bytes, if bytes == 0 { 0 } else { offset });
        Self::Memory(Memory {
            arg,
            skipped,
            role,
            size,
            is_whole,
            offset,
            grid: grid.unwrap_or(Grid { count, width, stride: 1 }),
        })
    }

    #[inline]
    fn reading(role: Role, size: usize, span: Span<'a>, grid: Option<Grid>) -> Self {
        Self::memory(role, size, (span.len(), span.offset()), Arg::read::<u8>(span), grid)
    }

    #[inline]
    fn writing(role: Role, size: usize, span: SpanMut<'a>, grid: Option<Grid>) -> Self {
        Self::memory(role, size, (span.len(), span.as_span().offset()), Arg::write::<u8>(span), grid)
    }

    #[inline]
    pub fn item<T: Data>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Item, size_of::<T>(), elements.span(), None)
    }

    #[inline]
    pub fn item_mut<T: Data>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::ItemMut, size_of::<T>(), elements.span_mut(), None)
    }

    #[inline]
    pub fn row<T: Data>(rows: &'a Rows<'_, T>) -> Self {
        Self::reading(Role::Row, size_of::<T>(), rows.span, Some(rows.grid))
    }

    #[inline]
    pub fn row_mut<T: Data>(rows: &'a mut RowsMut<'_, T>) -> Self {
        Self::writing(Role::RowMut, size_of::<T>(), rows.span.reborrow(), Some(rows.grid))
    }

    #[inline]
    pub fn table<T: Data>(elements: &'a impl Readable<T>) -> Self {
        Self::reading(Role::Table, size_of::<T>(), elements.span(), None)
    }

    #[inline]
    pub fn atomics<T: Word>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::Atomics, size_of::<T>(), elements.span_mut(), None)
    }

    #[inline]
    pub fn scattered<T: Data>(elements: &'a mut impl Writable<T>) -> Self {
        Self::writing(Role::Scattered, size_of::<T>(), elements.span_mut(), None)
    }

    /// A table of elements of this size.
    #[inline]
    pub fn untyped_table(span: Span<'a>, size: usize) -> Self {
        Self::reading(Role::Table, size, span, None)
    }

    /// The second of its two parameters.
    #[inline]
    pub fn optional_table<T: Data>(elements: &Option<&'a dyn ReadableByReference<T>>) -> Self {
        Self::untyped_table(elements.map_or_else(Span::default, ReadableByReference::bytes), size_of::<T>())
    }

    #[inline]
    pub fn value<T: Value>(value: &T) -> Self {
        Self::Capture(Capture::Value(bytes_of(value)))
    }

    #[inline]
    pub fn captures(operator: &impl Operator, bindings: &mut Bindings<'a>) {
        operator.captures().each(&mut |capture| bindings.push(Self::Capture(capture)));
    }

    /// The bytes in each of its rows, if it has rows.
    pub(super) fn row_bytes(&self) -> Option<usize> {
        let Self::Memory(Memory { role, grid, size, .. }) = self else { return None };
        role.is_row().then(|| grid.width.saturating_mul(*size))
    }
}

/// Makes sure that the arguments fit the parameters, and gives the number of items. Writes each value, and each memory's
/// extents, to its place among the kernel's `arguments`.
#[inline]
pub(super) fn bind(
    parameters: &[Parameter],
    bindings: &[Binding<'_>],
    given: Option<usize>,
    arguments: &mut [u8],
) -> Result<usize> {
    let mismatch = |message| Err(Error::new(ErrorKind::ArgumentMismatch, message));
    let bindings = || bindings.iter().filter(|binding| !matches!(binding, Binding::Capture(Capture::Code(_))));
    if parameters.len() != bindings().count() {
        return mismatch(format!("expected {} arguments, got {}", parameters.len(), bindings().count()));
    }
    let mut count = given.map(|count| (count, "the launch", "items"));
    for (&Parameter { name, memory, size, alignment, offset }, binding) in parameters.iter().zip(bindings()) {
        let (role, binding) = match (memory, binding) {
            (None, Binding::Capture(Capture::Value(bytes))) if bytes.len() == size => {
                arguments[offset..][..size].copy_from_slice(bytes);
                continue;
            }
            (Some((_, role)), Binding::Memory(binding)) if (role, size) == (binding.role, binding.size) => {
                (role, binding)
            }
            _ => return mismatch(format!("`{name}` was recorded with another role, or a type of another size")),
        };
        if binding.offset & (alignment - 1) != 0 || !binding.is_whole {
            return mismatch(format!("`{name}` needs whole elements of {size} bytes, aligned to {alignment}"));
        }
        let extents = [binding.skipped, binding.grid.width, binding.grid.stride].map(|extent| extent as u64);
        arguments[offset..][..8 * role.extents()].copy_from_slice(bytemuck::cast_slice(&extents[..role.extents()]));
        if !role.is_item() && !role.is_row() {
            continue;
        }
        let own = (binding.grid.count, name, if role.is_row() { "rows" } else { "items" });
        let first = *count.get_or_insert(own);
        if first.0 != own.0 {
            let [first, own] = [first, own].map(|(count, name, what)| format!("`{name}` has {count} {what}"));
            return Err(Error::new(ErrorKind::InvalidInput, format!("{first} and {own}; the counts must be equal")));
        }
    }
    match count {
        Some((count @ ..=MAX_COUNT, ..)) => Ok(count),
        _ => Err(Error::new(ErrorKind::InvalidInput, format!("it needs a count of items, at most {MAX_COUNT}"))),
    }
}

/// Rounding up to whole work-groups must not overflow.
const MAX_COUNT: usize = isize::MAX as usize;
