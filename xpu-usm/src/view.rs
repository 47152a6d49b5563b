//! Borrowed ranges of a vector, of any kind of memory.

use std::{any::type_name, fmt, marker::PhantomData, ops::RangeBounds};

use bytemuck::Pod;
use xpu_core::{Arg, KernelArg, Queue, Result, Span, SpanMut};

use crate::{
    Kind, UsmVec,
    element::{byte_range, cast_len, invalid},
};

/// Elements that commands may read: what `&[T]` is to a `Vec`. It knows the queue that its commands go to.
///
/// ```
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let values = xpu_usm::UsmVec::from_slice(&queue, &[1u8, 2, 3, 4])?;
/// assert_eq!(values.slice(1..)?.slice(..2)?.to_vec()?, [2, 3]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct UsmSlice<'a, T> {
    pub(crate) span: Span<'a>,
    pub(crate) queue: &'a Queue,
    element: PhantomData<fn() -> T>,
}

/// Elements that commands may write: what `&mut [T]` is to a `Vec`. It knows the queue that its commands go to.
///
/// ```
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let mut values = xpu_usm::UsmVec::from_slice(&queue, &[1u8, 2, 3, 4])?;
/// let (front, mut back) = values.split_at_mut(2)?;
/// back.copy_from(&front)?;
/// assert_eq!(values.to_vec()?, [1, 2, 1, 2]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct UsmSliceMut<'a, T> {
    pub(crate) span: SpanMut<'a>,
    pub(crate) queue: &'a Queue,
    element: PhantomData<fn() -> T>,
}

/// Puts methods on the vector and on both views. They reach the elements through `self.view()`.
macro_rules! for_readers {
    ($($methods:tt)*) => {
        impl<T: ::bytemuck::Pod> $crate::UsmSlice<'_, T> { $($methods)* }
        $crate::view::for_writers! { $($methods)* }
    };
}

/// Puts methods on the vector and on the mutable view. They reach the elements through `self.view_mut()`.
macro_rules! for_writers {
    ($($methods:tt)*) => {
        impl<T: ::bytemuck::Pod> $crate::UsmSliceMut<'_, T> { $($methods)* }
        impl<T: ::bytemuck::Pod, K: $crate::Kind> $crate::UsmVec<T, K> { $($methods)* }
    };
}

pub(crate) use {for_readers, for_writers};

fn check_engine(own: &Queue, other: &Queue) -> Result<()> {
    if own.engine() == other.engine() {
        return Ok(());
    }
    let (ours, theirs) = (own.device().id(), other.device().id());
    Err(invalid(format!("the memory belongs to another engine (on {ours}) than the queue (on {theirs}); copy it")))
}

fn check_alignment<U>(span: Span<'_>) -> Result<()> {
    if span.offset().is_multiple_of(align_of::<U>()) {
        return Ok(());
    }
    let (name, alignment) = (type_name::<U>(), align_of::<U>());
    Err(invalid(format!("a view at byte {} cannot hold `{name}`, whose alignment is {alignment}", span.offset())))
}

impl<'a, T: Pod> UsmSlice<'a, T> {
    #[inline]
    pub(crate) fn new(span: Span<'a>, queue: &'a Queue) -> Self {
        Self { span, queue, element: PhantomData }
    }

    /// A copy of the view.
    #[inline]
    pub fn view(&self) -> Self {
        *self
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len() / size_of::<T>()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// The queue that its commands go to.
    pub fn queue(&self) -> &'a Queue {
        self.queue
    }

    /// A range of its elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self::new(self.span.slice(byte_range::<T>(range, self.len())?)?, self.queue))
    }

    /// The same elements, with commands going to another queue of the same engine.
    pub fn on(self, queue: &'a Queue) -> Result<Self> {
        check_engine(self.queue, queue).map(|()| Self::new(self.span, queue))
    }

    /// The same bytes as another type. They must be a whole number of it, and aligned for it.
    pub fn cast<U: Pod>(self) -> Result<UsmSlice<'a, U>> {
        cast_len::<U>(self.queue.engine(), self.span.len())?;
        check_alignment::<U>(self.span).map(|()| UsmSlice::new(self.span, self.queue))
    }
}

impl<'a, T: Pod> UsmSliceMut<'a, T> {
    #[inline]
    pub(crate) fn new(span: SpanMut<'a>, queue: &'a Queue) -> Self {
        Self { span, queue, element: PhantomData }
    }

    /// The same elements, for reading.
    #[inline]
    pub fn view(&self) -> UsmSlice<'_, T> {
        UsmSlice::new(self.span.as_span(), self.queue)
    }

    /// The same elements for a shorter time, so that this view can be used again afterwards.
    #[inline]
    pub fn view_mut(&mut self) -> UsmSliceMut<'_, T> {
        UsmSliceMut::new(self.span.reborrow(), self.queue)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.span.is_empty()
    }

    /// The queue that its commands go to.
    pub fn queue(&self) -> &'a Queue {
        self.queue
    }

    /// A range of its elements, for as long as this view could live.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let bytes = byte_range::<T>(range, self.len())?;
        Ok(Self::new(self.span.slice(bytes)?, self.queue))
    }

    /// The elements before `mid` and the rest, for as long as this view could live.
    pub fn into_split_at(self, mid: usize) -> Result<(Self, Self)> {
        let at = byte_range::<T>(..mid, self.len())?.end;
        let (front, back) = self.span.split_at(at)?;
        Ok((Self::new(front, self.queue), Self::new(back, self.queue)))
    }

    /// The same elements, with commands going to another queue of the same engine.
    pub fn on(self, queue: &'a Queue) -> Result<Self> {
        check_engine(self.queue, queue).map(|()| Self::new(self.span, queue))
    }

    /// The same bytes as another type. They must be a whole number of it, and aligned for it.
    pub fn cast<U: Pod>(self) -> Result<UsmSliceMut<'a, U>> {
        self.view().cast::<U>()?;
        Ok(UsmSliceMut::new(self.span, self.queue))
    }
}

for_writers! {
    /// A range of its elements, for reading.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<UsmSlice<'_, T>> {
        self.view().slice(range)
    }

    /// A range of its elements, for writing.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<UsmSliceMut<'_, T>> {
        self.view_mut().into_slice(range)
    }

    /// The elements before `mid`, and the rest.
    pub fn split_at_mut(&mut self, mid: usize) -> Result<(UsmSliceMut<'_, T>, UsmSliceMut<'_, T>)> {
        self.view_mut().into_split_at(mid)
    }
}

/// Every way to borrow elements converts to a view, and is a kernel argument.
macro_rules! borrows {
    ($view:ident, $method:ident, $arg:ident: $([$($generics:tt)*] $borrow:ty;)*) => {$(
        impl<'a, T: Pod, $($generics)*> From<$borrow> for $view<'a, T> {
            #[inline]
            fn from(elements: $borrow) -> Self {
                elements.$method()
            }
        }

        impl<'a, T: Pod, $($generics)*> KernelArg for $borrow {
            #[inline]
            fn as_arg(&mut self) -> Arg<'_> {
                Arg::$arg::<T>(self.$method().span)
            }
        }
    )*};
}

borrows!(UsmSlice, view, read: [K: Kind] &'a UsmVec<T, K>; [] &'a UsmSlice<'_, T>; [] &'a UsmSliceMut<'_, T>;);
borrows!(UsmSliceMut, view_mut, write: [K: Kind] &'a mut UsmVec<T, K>; [] &'a mut UsmSliceMut<'_, T>;);

impl<'a, T: Pod> From<UsmSliceMut<'a, T>> for UsmSlice<'a, T> {
    fn from(view: UsmSliceMut<'a, T>) -> Self {
        Self::new(view.span.into(), view.queue)
    }
}

impl<T: Pod> KernelArg for UsmSlice<'_, T> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::read::<T>(self.span)
    }
}

impl<T: Pod> KernelArg for UsmSliceMut<'_, T> {
    #[inline]
    fn as_arg(&mut self) -> Arg<'_> {
        Arg::write::<T>(self.span.reborrow())
    }
}

impl<T: Pod> fmt::Debug for UsmSlice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UsmSlice<{}> of {} on {}", type_name::<T>(), self.len(), self.queue.device().id())
    }
}

impl<T: Pod> fmt::Debug for UsmSliceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UsmSliceMut<{}> of {} on {}", type_name::<T>(), self.len(), self.queue.device().id())
    }
}
