//! From counts of elements to bytes, with nothing wrapping.

use std::{
    any::type_name,
    ops::{Bound, Range, RangeBounds},
};

use bytemuck::Pod;
use xpu_core::{Engine, Error, ErrorKind, Result};

pub(crate) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Refuses a type that an engine's memory cannot hold.
#[inline]
pub(crate) fn check_type<T: Pod>(engine: &Engine) -> Result<()> {
    if size_of::<T>() == 0 {
        return Err(invalid(format!("`{}` has no size, so it cannot be an element", type_name::<T>())));
    }
    if align_of::<T>() > 16 && align_of::<T>() > engine.alignment() {
        let (name, most) = (type_name::<T>(), engine.alignment());
        return Err(invalid(format!("`{name}` needs more alignment than this engine's {most} bytes")));
    }
    Ok(())
}

#[inline]
pub(crate) fn bytes_for<T>(len: usize) -> Result<usize> {
    len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| too_many::<T>(len))
}

#[cold]
pub(crate) fn too_many<T>(len: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("{len} elements of `{}` overflow the address space", type_name::<T>()))
}

/// A vector of zeros on the host, or an error if that has no room.
pub(crate) fn host_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len)
        .map_err(|()| Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {len} elements")))
}

/// The bytes of a range of `len` elements.
pub(crate) fn byte_range<T>(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let after = |index: usize| index as u128 + 1;
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => after(start),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => after(end),
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        return Err(invalid(format!("elements {start}..{end} are out of range for a length of {len}")));
    }
    Ok(start as usize * size_of::<T>()..end as usize * size_of::<T>())
}

/// The number of `U`s in `bytes`.
pub(crate) fn cast_len<U: Pod>(engine: &Engine, bytes: usize) -> Result<usize> {
    check_type::<U>(engine)?;
    if !bytes.is_multiple_of(size_of::<U>()) {
        return Err(invalid(format!("{bytes} bytes are not a whole number of `{}`", type_name::<U>())));
    }
    Ok(bytes / size_of::<U>())
}

pub(crate) fn check_same_len(target: usize, source: usize) -> Result<()> {
    if target == source {
        return Ok(());
    }
    Err(invalid(format!("cannot copy {source} elements into {target}: the lengths must be equal")))
}
