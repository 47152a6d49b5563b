//! Views as the kernels of C libraries take them: a base with an offset, or one vector for input and output.

use std::any::type_name;

use bytemuck::Pod;
use xpu_core::{Arg, Result};

use crate::{UsmSlice, UsmSliceMut, element::invalid, view::for_writers};

impl<'a, T: Pod> UsmSlice<'a, T> {
    /// The start of the view's memory as a kernel argument, and the number of elements that the kernel must skip.
    /// It may not touch those. Every driver takes such an argument, wherever the view starts.
    ///
    /// On the host backend the argument is the view itself, and the number is 0.
    ///
    /// # Errors
    /// A cast has left the view at a byte that is no whole number of elements from the start.
    pub fn base_and_offset(self) -> Result<(Arg<'a>, usize)> {
        check_whole_elements(self)?;
        let (base, bytes) = Arg::read::<T>(self.span).rebased();
        Ok((base, bytes / size_of::<T>()))
    }
}

impl<'a, T: Pod> UsmSliceMut<'a, T> {
    /// As [`UsmSlice::base_and_offset`], for a kernel that writes.
    pub fn base_and_offset(self) -> Result<(Arg<'a>, usize)> {
        check_whole_elements(self.view())?;
        let (base, bytes) = Arg::write::<T>(self.span).rebased();
        Ok((base, bytes / size_of::<T>()))
    }
}

for_writers! {
    /// The elements as two kernel arguments, an input and an output, for a kernel that works in place.
    /// See [`Arg::as_input`].
    pub fn in_place(&mut self) -> (Arg<'_>, Arg<'_>) {
        let output = Arg::write::<T>(self.view_mut().span);
        (output.as_input(), output)
    }
}

/// The host backend is checked too, though it skips nothing, so that a program fails there as it would on a device.
fn check_whole_elements<T: Pod>(view: UsmSlice<'_, T>) -> Result<()> {
    match view.span.offset() {
        bytes if bytes.is_multiple_of(size_of::<T>()) || view.is_empty() => Ok(()),
        bytes => Err(invalid(format!(
            "a view at byte {bytes} is no whole number of `{}` from its start; cast it to a smaller type",
            type_name::<T>()
        ))),
    }
}
