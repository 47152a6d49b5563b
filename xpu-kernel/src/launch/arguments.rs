//! What a caller passes to `launch`.

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;
use xpu_core::{Buffer, Error, ErrorKind, Result, Span, SpanMut};

use super::Axes;

/// Elements that a kernel may read: `&` a vector, or a view. A [`Buffer`] or a [`Span`] passes for any type.
#[diagnostic::on_unimplemented(
    message = "the kernel reads elements of `{T}` here, and `{Self}` has none",
    label = "expected `&` a vector of `{T}`, or a view of one"
)]
pub trait Readable<T> {
    /// Their bytes.
    fn span(&self) -> Span<'_>;

    /// The same, with their places in those if they have a shape.
    #[inline]
    fn laid_out(&self) -> (Span<'_>, Option<&Axes>) {
        (self.span(), None)
    }
}

/// A view with `N` axes, for an `&NdSlice<T, N>` parameter.
#[diagnostic::on_unimplemented(
    message = "the kernel takes a view with {N} axes here, and `{Self}` is none",
    label = "expected a view such as `vector.shaped([rows, columns])?`"
)]
pub trait Shaped<const N: usize> {}

/// What a launch takes a reference to for an `Option<&[T]>`: a vector, a view, a [`Buffer`] or a [`Span`].
///
/// Write `Some(&vector)` or `None`. An `Option<&_>` in a variable needs `.map(|vector| vector as _)`.
pub trait ReadableByReference<T> {
    /// The elements' bytes.
    fn bytes(&self) -> Span<'_>;
}

impl<T> ReadableByReference<T> for Buffer {
    fn bytes(&self) -> Span<'_> {
        self.span()
    }
}

impl<T> ReadableByReference<T> for Span<'_> {
    fn bytes(&self) -> Span<'_> {
        *self
    }
}

/// Elements that a kernel may write: `&mut` a vector, or a mutable view. A [`Buffer`] or a [`SpanMut`] passes for any
/// type.
#[diagnostic::on_unimplemented(
    message = "the kernel writes elements of `{T}` here, and `{Self}` has none that may be written",
    label = "expected `&mut` a vector of `{T}`, or a mutable view of one"
)]
pub trait Writable<T> {
    /// Their bytes.
    fn span_mut(&mut self) -> SpanMut<'_>;

    /// The same, with their places in those if they have a shape.
    #[inline]
    fn laid_out_mut(&mut self) -> (SpanMut<'_>, Option<&Axes>) {
        (self.span_mut(), None)
    }
}

#[diagnostic::do_not_recommend]
impl<T> Readable<T> for Span<'_> {
    fn span(&self) -> Span<'_> {
        *self
    }
}

#[diagnostic::do_not_recommend]
impl<T> Readable<T> for &Buffer {
    fn span(&self) -> Span<'_> {
        Buffer::span(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T> Writable<T> for SpanMut<'_> {
    fn span_mut(&mut self) -> SpanMut<'_> {
        self.reborrow()
    }
}

#[diagnostic::do_not_recommend]
impl<T> Writable<T> for &mut Buffer {
    fn span_mut(&mut self) -> SpanMut<'_> {
        Buffer::span_mut(self)
    }
}

/// `count` rows of `width` elements, whose starts are `stride` apart. All lie within the span that it was made for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grid {
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) stride: usize,
}

impl Grid {
    #[inline]
    fn new<T>(bytes: usize, width: usize, stride: usize, may_overlap: bool) -> Result<Self> {
        let len = bytes.checked_div(size_of::<T>()).unwrap_or(0);
        let obstacle = if width == 0 || stride == 0 {
            "neither may be 0"
        } else if stride < width && !may_overlap {
            "rows that are written may not overlap"
        } else {
            let count = len.checked_sub(width).map_or(0, |rest| rest / stride + 1);
            if stride < width || count.saturating_mul(stride) >= len {
                // A lone row's stride may be anything, and must not overflow once it is in bytes.
                return Ok(Self { count, width, stride: stride.min(len.max(1)) });
            }
            "the last row would be cut short"
        };
        let message =
            format!("cannot divide {len} elements into rows of {width} with a stride of {stride}: {obstacle}");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

/// Elements in rows of one width, for a `#[row] x: &[T]` parameter. A vector's or a view's `rows` makes them.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub(crate) span: Span<'a>,
    pub(crate) grid: Grid,
    element: PhantomData<fn() -> T>,
}

/// Elements in rows of one width, for a `#[row] y: &mut [T]` parameter. A vector's or a view's `rows_mut` makes them.
pub struct RowsMut<'a, T> {
    pub(crate) span: SpanMut<'a>,
    pub(crate) grid: Grid,
    element: PhantomData<fn() -> T>,
}

impl<'a, T: Pod> Rows<'a, T> {
    /// Rows of `width` elements that start at every `stride`th. With a stride below the width they are all the
    /// windows that fit.
    ///
    /// # Errors
    /// If the width or the stride is 0, or if rows that do not overlap end with one that is cut short.
    #[inline]
    pub fn new(span: Span<'a>, width: usize, stride: usize) -> Result<Self> {
        Ok(Self { span, grid: Grid::new::<T>(span.len(), width, stride, true)?, element: PhantomData })
    }
}

impl<'a, T: Pod> RowsMut<'a, T> {
    /// Rows of `width` elements that start at every `stride`th.
    ///
    /// # Errors
    /// If the width is 0, if the stride is below it, or if the last row would be cut short.
    #[inline]
    pub fn new(span: SpanMut<'a>, width: usize, stride: usize) -> Result<Self> {
        Ok(Self { grid: Grid::new::<T>(span.len(), width, stride, false)?, span, element: PhantomData })
    }
}

macro_rules! rows {
    ($($rows:ident)*) => {$(
        impl<T> $rows<'_, T> {
            /// The number of rows.
            pub fn len(&self) -> usize {
                self.grid.count
            }

            /// Whether there are no rows.
            pub fn is_empty(&self) -> bool {
                self.grid.count == 0
            }

            /// The number of elements in each row.
            pub fn width(&self) -> usize {
                self.grid.width
            }
        }

        impl<T> fmt::Debug for $rows<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} rows of {} {}", self.len(), self.width(), std::any::type_name::<T>())
            }
        }
    )*};
}
rows!(Rows RowsMut);
