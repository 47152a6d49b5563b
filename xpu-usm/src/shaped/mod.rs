//! Views with a shape. Each is a plain view of just the memory that it spans, and the [`Axes`] that place its elements there.
//!
//! Changing one moves no data. The axes of a mutable view have been checked not to overlap.

mod along;
#[cfg(feature = "ndarray")]
mod arrays;
mod copy;
mod ranking;
mod rectangle;

use std::{any::type_name, fmt, ops::Range};

use bytemuck::Pod;
pub use rectangle::Rectangle;
use xpu_core::{Queue, Result, Span, SpanMut};
use xpu_kernel::{Axes, Readable, Shaped, Writable};

use crate::{UsmSlice, UsmSliceMut, element::invalid, view::for_writers};

/// Elements with `N` axes that commands may read. A kernel takes one as an `#[item]`, a `#[tile]` or an `&NdSlice`.
///
/// ```
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let values = xpu_usm::UsmVec::from_slice(&queue, &[1, 2, 3, 4, 5, 6])?;
/// let matrix = values.shaped([2, 3])?;
/// assert_eq!(matrix.t().slice([1..3, 0..2])?.to_vec()?, [2, 5, 3, 6]);
/// assert_eq!(matrix.sum_along(0)?.to_vec()?, [5, 7, 9]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct NdView<'a, T, const N: usize> {
    pub(crate) elements: UsmSlice<'a, T>,
    pub(crate) axes: Axes,
}

/// Elements with `N` axes that commands may write. No two of its indices have the same element.
pub struct NdViewMut<'a, T, const N: usize> {
    elements: UsmSliceMut<'a, T>,
    axes: Axes,
}

#[inline]
fn whole<const N: usize>(shape: [usize; N], len: usize) -> Result<Axes> {
    const { assert!(1 <= N && N <= 6, "a view has 1 to 6 axes") };
    let axes = Axes::dense(&shape)?;
    if axes.len() == len {
        Ok(axes)
    } else {
        Err(invalid(format!("the shape {shape:?} has {} elements, not [{len}]", axes.len())))
    }
}

impl<'a, T: Pod, const N: usize> NdView<'a, T, N> {
    #[inline]
    fn new(elements: UsmSlice<'a, T>, axes: Axes) -> Result<Self> {
        const { assert!(1 <= N && N <= 6, "a view has 1 to 6 axes") };
        axes.check(elements.len(), false)?;
        Ok(Self { elements: elements.slice(axes.extent())?, axes: axes.trimmed() })
    }

    /// A copy of the view.
    #[inline]
    pub fn view(&self) -> Self {
        *self
    }

    /// Repeats the elements along each axis of length 1, and along new axes in front, as NumPy does.
    ///
    /// # Errors
    /// If another axis differs from the shape's.
    pub fn broadcast<const M: usize>(self, shape: [usize; M]) -> Result<NdView<'a, T, M>> {
        NdView::new(self.elements, self.axes.broadcast(&shape)?)
    }
}

impl<'a, T: Pod, const N: usize> NdViewMut<'a, T, N> {
    #[inline]
    fn new(elements: UsmSliceMut<'a, T>, axes: Axes) -> Result<Self> {
        const { assert!(1 <= N && N <= 6, "a view has 1 to 6 axes") };
        axes.check(elements.len(), true)?;
        Ok(Self { elements: elements.into_slice(axes.extent())?, axes: axes.trimmed() })
    }

    /// The same elements, for reading.
    #[inline]
    pub fn view(&self) -> NdView<'_, T, N> {
        NdView { elements: self.elements.view(), axes: self.axes }
    }

    /// The same elements for a shorter time, so that this view can be used again afterwards.
    #[inline]
    pub fn view_mut(&mut self) -> NdViewMut<'_, T, N> {
        NdViewMut { elements: self.elements.view_mut(), axes: self.axes }
    }
}

macro_rules! both {
    ($($view:ident)*) => {$(
        impl<'a, T: Pod, const N: usize> $view<'a, T, N> {
            /// The length of each axis.
            #[inline]
            pub fn shape(&self) -> [usize; N] {
                std::array::from_fn(|axis| self.axes.shape()[axis])
            }

            /// How many elements apart the neighbours along each axis are. It is 0 where there are none.
            pub fn strides(&self) -> [isize; N] {
                std::array::from_fn(|axis| self.axes.strides()[axis])
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.axes.len()
            }

            /// Whether an axis has a length of 0.
            pub fn is_empty(&self) -> bool {
                self.axes.is_empty()
            }

            /// Whether the elements follow each other in row-major order.
            pub fn is_contiguous(&self) -> bool {
                self.axes.is_dense()
            }

            /// The queue that its commands go to.
            pub fn queue(&self) -> &'a Queue {
                self.elements.queue
            }

            /// The same elements, with commands going to another queue of the same engine.
            pub fn on(self, queue: &'a Queue) -> Result<Self> {
                Ok(Self { elements: self.elements.on(queue)?, ..self })
            }

            /// With the last two axes swapped.
            #[inline]
            pub fn t(self) -> Self {
                Self { axes: self.axes.transposed(), ..self }
            }

            /// Axis `i` of the result is axis `order[i]` of this view.
            ///
            /// # Errors
            /// Unless the order names each axis once.
            pub fn permute(self, order: [usize; N]) -> Result<Self> {
                Ok(Self { axes: self.axes.permute(&order)?, ..self })
            }

            /// A range of each axis.
            ///
            /// # Errors
            /// If one is out of order, or passes the end.
            pub fn slice(self, ranges: [Range<usize>; N]) -> Result<Self> {
                let cut = |axes: Axes, (axis, range)| axes.slice(axis, range, 1);
                Self::new(self.elements, ranges.into_iter().enumerate().try_fold(self.axes, cut)?)
            }

            /// Every so many elements along each axis. A negative step starts at the end, so -1 reverses an axis.
            ///
            /// # Errors
            /// If a step is 0.
            pub fn step(self, steps: [isize; N]) -> Result<Self> {
                let thin = |axes: Axes, axis: usize| axes.slice(axis, 0..axes.shape()[axis], steps[axis]);
                Self::new(self.elements, (0..N).try_fold(self.axes, thin)?)
            }

            /// The same elements in the same row-major order, with another shape.
            ///
            /// # Errors
            /// If the shapes' products differ, or if that would need a copy.
            pub fn reshape<const M: usize>(self, shape: [usize; M]) -> Result<$view<'a, T, M>> {
                $view::new(self.elements, self.axes.reshape(&shape)?)
            }
        }

        impl<T: Pod, const N: usize> fmt::Debug for $view<'_, T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{}> of {:?} on {}", stringify!($view), type_name::<T>(), self.axes, self.queue().device().id())
            }
        }
    )*};
}

both!(NdView NdViewMut);

impl<'a, T: Pod> UsmSlice<'a, T> {
    /// The elements in row-major order, with up to six axes.
    ///
    /// # Errors
    /// If the shape's product is not the length.
    #[inline]
    pub fn shaped<const N: usize>(&self, shape: [usize; N]) -> Result<NdView<'a, T, N>> {
        Ok(NdView { elements: *self, axes: whole(shape, self.len())? })
    }

    /// The view whose element at the indices `i` is number `first + i[0] * strides[0] + i[1] * strides[1] + ...`.
    ///
    /// # Errors
    /// If there is no such element.
    pub fn strided<const N: usize>(
        &self,
        shape: [usize; N],
        strides: [isize; N],
        first: usize,
    ) -> Result<NdView<'a, T, N>> {
        NdView::new(*self, Axes::new(&shape, &strides, first)?)
    }
}

impl<'a, T: Pod> UsmSliceMut<'a, T> {
    /// As [`shaped_mut`](Self::shaped_mut), for as long as this view could live.
    #[inline]
    pub fn into_shaped<const N: usize>(self, shape: [usize; N]) -> Result<NdViewMut<'a, T, N>> {
        Ok(NdViewMut { axes: whole(shape, self.len())?, elements: self })
    }

    /// As [`strided_mut`](Self::strided_mut), for as long as this view could live.
    pub fn into_strided<const N: usize>(
        self,
        shape: [usize; N],
        strides: [isize; N],
        first: usize,
    ) -> Result<NdViewMut<'a, T, N>> {
        NdViewMut::new(self, Axes::new(&shape, &strides, first)?)
    }
}

for_writers! {
    /// The elements in row-major order, with up to six axes.
    ///
    /// # Errors
    /// If the shape's product is not the length.
    #[inline]
    pub fn shaped<const N: usize>(&self, shape: [usize; N]) -> Result<NdView<'_, T, N>> {
        self.view().shaped(shape)
    }

    /// As [`shaped`](Self::shaped), for writing.
    #[inline]
    pub fn shaped_mut<const N: usize>(&mut self, shape: [usize; N]) -> Result<NdViewMut<'_, T, N>> {
        self.view_mut().into_shaped(shape)
    }

    /// Any elements that lie in even steps. See [`UsmSlice::strided`].
    pub fn strided<const N: usize>(&self, shape: [usize; N], strides: [isize; N], first: usize) -> Result<NdView<'_, T, N>> {
        self.view().strided(shape, strides, first)
    }

    /// As [`strided`](Self::strided), for writing.
    ///
    /// # Errors
    /// Also unless each axis steps past all that those with shorter strides reach, which keeps the elements apart.
    pub fn strided_mut<const N: usize>(&mut self, shape: [usize; N], strides: [isize; N], first: usize) -> Result<NdViewMut<'_, T, N>> {
        self.view_mut().into_strided(shape, strides, first)
    }
}

macro_rules! arguments {
    ($($read:ty),*; $($written:ty),*) => {
        $(
            impl<T: Pod, const N: usize> Shaped<N> for $read {}

            impl<T: Pod, const N: usize> Readable<T> for $read {
                #[inline]
                fn span(&self) -> Span<'_> {
                    self.elements.view().span
                }

                #[inline]
                fn laid_out(&self) -> (Span<'_>, Option<&Axes>) {
                    (self.span(), Some(&self.axes))
                }
            }
        )*
        $(
            impl<T: Pod, const N: usize> Writable<T> for $written {
                #[inline]
                fn span_mut(&mut self) -> SpanMut<'_> {
                    self.elements.span.reborrow()
                }

                #[inline]
                fn laid_out_mut(&mut self) -> (SpanMut<'_>, Option<&Axes>) {
                    (self.elements.span.reborrow(), Some(&self.axes))
                }
            }
        )*
    };
}

arguments! {
    NdView<'_, T, N>, &NdView<'_, T, N>, NdViewMut<'_, T, N>, &NdViewMut<'_, T, N>;
    NdViewMut<'_, T, N>, &mut NdViewMut<'_, T, N>
}
