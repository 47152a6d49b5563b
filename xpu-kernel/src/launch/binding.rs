//! A launch's arguments, with their extents.

use smallvec::SmallVec;
use xpu_core::{Arg, Error, ErrorKind, Result, Span, SpanMut};

use super::Parameter;
use crate::{Data, Readable, Rows, RowsMut, Writable, arguments::Grid, atomic::Word, ir::Role, value::ByValue};

/// One argument. Only these constructors make one, so its grid always lies within its memory.
pub struct Binding<'a> {
    /// Memory is passed from the start of its buffer, which every driver accepts.
    pub(super) arg: Arg<'a>,
    skipped: usize,
    role: Role,
    /// The bytes in an element, or in the value.
    size: usize,
    /// Whether its bytes are a whole number of elements.
    is_whole: bool,
    /// How far into their buffer they start, if there are any.
    offset: usize,
    /// An item is a row of one element, and a table is one row.
    grid: Grid,
}

impl<'a> Binding<'a> {
    #[inline]
    fn memory(role: Role, size: usize, (bytes, offset): (usize, usize), arg: Arg<'a>, grid: Option<Grid>) -> Self {
        let ((arg, skipped), len) = (arg.rebased(), bytes.checked_div(size).unwrap_or(0));
        let (count, width) = if role.is_item() { (len, 1) } else { (1, len) };
        let (is_whole, offset) = (len * size == bytes, if bytes == 0 { 0 } else { offset });
        Self { arg, skipped, role, size, is_whole, offset, grid: grid.unwrap_or(Grid { count, width, stride: 1 }) }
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

    #[inline]
    pub fn value<T: ByValue>(value: &'a T) -> Self {
        Self::untyped_value(value.as_bytes())
    }

    #[inline]
    pub fn untyped_value(bytes: &'a [u8]) -> Self {
        let (arg, size) = (Arg::bytes(bytes), bytes.len());
        Self { arg, skipped: 0, role: Role::Value, size, is_whole: true, offset: 0, grid: Grid::default() }
    }

    /// Adds its fields of the kernel's `shape`.
    #[inline]
    pub(super) fn add_extents(&self, words: &mut SmallVec<[u64; 64]>) {
        let fields = [self.skipped, self.grid.width, self.grid.stride].map(|field| field as u64);
        words.extend_from_slice(&fields[..field_count(self.role)]);
    }

    /// The bytes in each of its rows, if it has rows.
    pub(super) fn row_bytes(&self) -> Option<usize> {
        self.role.is_row().then(|| self.grid.width.saturating_mul(self.size))
    }
}

/// How many of the offset, the width and the stride a parameter has in `shape`.
pub(super) fn field_count(role: Role) -> usize {
    match role {
        Role::Value => 0,
        Role::Item | Role::ItemMut => 1,
        Role::Table | Role::Atomics | Role::Scattered => 2,
        Role::Row | Role::RowMut => 3,
    }
}

/// Makes sure that the arguments fit the parameters, and gives the number of items.
#[inline]
pub(super) fn check(parameters: &[Parameter], bindings: &[Binding<'_>], given: Option<usize>) -> Result<usize> {
    let mismatch = |message| Err(Error::new(ErrorKind::ArgumentMismatch, message));
    if parameters.len() != bindings.len() {
        return mismatch(format!("expected {} arguments, got {}", parameters.len(), bindings.len()));
    }
    let mut count = given.map(|count| (count, "the launch", "items"));
    for (&Parameter { name, role, size, alignment, .. }, binding) in parameters.iter().zip(bindings) {
        if (role, size) != (binding.role, binding.size) {
            return mismatch(format!("`{name}` was recorded with another role, or a type of another size"));
        }
        if binding.offset & (alignment - 1) != 0 || !binding.is_whole {
            return mismatch(format!("`{name}` needs whole elements of {size} bytes, aligned to {alignment}"));
        }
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
