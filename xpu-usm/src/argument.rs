//! Views as C libraries and their kernels take them: a base with an offset, one vector for input and output, a
//! `cl_mem` or a pointer.

use std::{any::type_name, ffi::c_void};

use bytemuck::Pod;
use xpu_core::{Arg, Error, ErrorKind, NativeMemory, Result};

use crate::{
    UsmSlice, UsmSliceMut,
    element::invalid,
    view::{for_readers, for_writers},
};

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

for_readers! {
    /// A `cl_mem` that holds the elements, and the number of elements before the first, as CLBlast takes them.
    ///
    /// Where the memory is a pointer, this makes a buffer over the same bytes. The handle is not retained, and is valid
    /// until the vector is dropped or changes its capacity. Use it inside
    /// [`Queue::with_native`](xpu_core::Queue::with_native), so that the use is ordered.
    ///
    /// # Errors
    /// The backend is not OpenCL, the vector has no memory yet, the driver has no buffers for this kind of pointer, or
    /// a cast has left the view at no whole number of elements.
    pub fn cl_mem(&self) -> Result<(*mut c_void, usize)> {
        match self.view().span.native_buffer()? {
            NativeMemory::Buffer { handle, offset } => check_whole_elements(self.view()).map(|()| (handle, offset / size_of::<T>())),
            _ => Err(invalid("a vector with no capacity has no cl_mem".into())),
        }
    }

    /// The address of the first element as kernels see it, as cuBLAS takes it. Null if the vector has no memory yet.
    /// It is valid for as long as a [`cl_mem`](Self::cl_mem), and is used in the same way.
    ///
    /// # Errors
    /// The memory is an OpenCL buffer. The error says what to change.
    pub fn pointer(&self) -> Result<*mut T> {
        if let NativeMemory::Pointer(address) = self.view().span.native()? {
            return Ok(address.cast());
        }
        let routes = self.queue().device().memory_routes();
        let remedy = format!(
            "ask for the `cl_mem`, or set XPU_MEMORY_ROUTE: Usm and FineSvm have pointers for all memory and CoarseSvm \
             for Shared vectors, and this device has {routes:?}"
        );
        Err(Error::new(ErrorKind::Unsupported, format!("this memory is a cl_mem, which has no address; {remedy}")))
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
