//! Vectors and views as the arguments of kernels that are written in Rust.

use bytemuck::Pod;
use xpu_core::{Result, Span, SpanMut};
use xpu_kernel::{Readable, ReadableByReference, Rows, RowsMut, Writable};

use crate::{Kind, UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

impl<'a, T: Pod> UsmSlice<'a, T> {
    /// The elements as rows of `width`, for a kernel's `#[row] x: &[T]`.
    ///
    /// # Errors
    /// If the width is 0, or does not divide the length.
    pub fn rows(&self, width: usize) -> Result<Rows<'a, T>> {
        self.strided_rows(width, width)
    }

    /// Rows of `width` that start at every `stride`th element: some columns of a wider matrix, or, with a stride below
    /// the width, all the windows that fit.
    ///
    /// # Errors
    /// If the width or the stride is 0, or if rows that do not overlap end with one that is cut short.
    pub fn strided_rows(&self, width: usize, stride: usize) -> Result<Rows<'a, T>> {
        Rows::new(self.span, width, stride)
    }
}

for_writers! {
    /// The elements as rows of `width`, for a kernel's `#[row] x: &[T]`.
    ///
    /// # Errors
    /// If the width is 0, or does not divide the length.
    pub fn rows(&self, width: usize) -> Result<Rows<'_, T>> {
        self.view().rows(width)
    }

    /// Rows of `width` that start at every `stride`th element. See [`UsmSlice::strided_rows`].
    pub fn strided_rows(&self, width: usize, stride: usize) -> Result<Rows<'_, T>> {
        self.view().strided_rows(width, stride)
    }

    /// The elements as rows of `width`, for a kernel's `#[row] y: &mut [T]`.
    ///
    /// # Errors
    /// If the width is 0, or does not divide the length.
    pub fn rows_mut(&mut self, width: usize) -> Result<RowsMut<'_, T>> {
        self.strided_rows_mut(width, width)
    }

    /// Rows of `width` that start at every `stride`th element: some columns of a wider matrix.
    ///
    /// # Errors
    /// If the width is 0, if the stride is below it, or if the last row would be cut short.
    pub fn strided_rows_mut(&mut self, width: usize, stride: usize) -> Result<RowsMut<'_, T>> {
        RowsMut::new(self.view_mut().span, width, stride)
    }
}

macro_rules! readable {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Pod, $($generics)*> Readable<T> for $type {
            #[inline]
            fn span(&self) -> Span<'_> {
                self.view().span
            }
        }
    )*};
}

macro_rules! writable {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        readable!([$($generics)*] $type;);

        impl<T: Pod, $($generics)*> Writable<T> for $type {
            #[inline]
            fn span_mut(&mut self) -> SpanMut<'_> {
                self.view_mut().span
            }
        }
    )*};
}

readable!([K: Kind] &UsmVec<T, K>; [] UsmSlice<'_, T>; [] &UsmSlice<'_, T>; [] &UsmSliceMut<'_, T>;);
writable!([K: Kind] &mut UsmVec<T, K>; [] UsmSliceMut<'_, T>; [] &mut UsmSliceMut<'_, T>;);

macro_rules! readable_by_reference {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Pod, $($generics)*> ReadableByReference<T> for $type {
            #[inline]
            fn bytes(&self) -> Span<'_> {
                self.view().span
            }
        }
    )*};
}

readable_by_reference!([K: Kind] UsmVec<T, K>; [] UsmSlice<'_, T>; [] UsmSliceMut<'_, T>;);
