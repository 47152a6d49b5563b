//! Memory that any lane may read and write.

use std::{
    fmt,
    marker::PhantomData,
    sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use bytemuck::cast;

use super::symbolic::{self, Id, Val, steps};
use crate::{Atomic, Integer, Value, Word, function, ir::AtomicOperation};

/// Elements that any item or lane may read and write, at any index, with no check. Only an `unsafe` kernel has these.
///
/// It takes `&Cells<T>`, and its caller passes a vector as `&mut`. [`Lanes`](crate::Lanes) makes others, in local memory and in
/// registers.
///
/// # Safety
/// Each index is below [`len`](Self::len). If one item or lane writes an element, no other touches it, unless a barrier comes
/// between them, or both use it [atomically](Self::atomic), or both [overwrite](Self::overwrite) it. An element is read only if it
/// holds a valid `T`.
///
/// ```
/// use xpu_kernel::{Cells, kernel};
///
/// /// # Safety
/// /// No two places are equal.
/// #[kernel]
/// unsafe fn invert(#[item] place: u32, #[index] i: usize, inverse: &Cells<u32>) {
///     assert!((place as usize) < inverse.len());
///     inverse.set(place as usize, i as u32);
/// }
/// ```
#[repr(C)]
pub struct Cells<T> {
    start: *mut u8,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T: Value> Cells<T> {
    /// The bytes that an element takes. A buffer of any type may hold cells of a [`Value`](trait@Value), such as a tuple.
    pub const ELEMENT_BYTES: usize = T::LAYOUT.size;

    pub(crate) fn of(bytes: &[AtomicU8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut().cast(), bytes: bytes.len(), element: PhantomData }
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *mut u8 {
        debug_assert!(index < self.bytes / Self::ELEMENT_BYTES, "cell {index} does not exist");
        self.start.wrapping_add(index * Self::ELEMENT_BYTES)
    }

    #[track_caller]
    fn element(cells: Val<&Self>, index: Val<usize>, is_atomic: bool) -> Id {
        steps::element_unchecked(cells.id(), cells.id(), index.id(), is_atomic)
    }
}

#[function]
#[allow(clippy::len_without_is_empty, reason = "its length only bounds indices")]
impl<T: Value> Cells<T> {
    /// The number of elements.
    #[track_caller]
    pub fn len(&self) -> usize {
        forms!({ Ok(self.bytes / Self::ELEMENT_BYTES) }, { Val::of(steps::len(self.id())) })
    }

    /// An element.
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        forms!(
            {
                // SAFETY: by the kernel's contract the element exists, and nothing writes it meanwhile.
                Ok(T::load_bytes(unsafe { std::slice::from_raw_parts(self.address(index), Self::ELEMENT_BYTES) }))
            },
            { Val::of(steps::read(Self::element(self, index, false))) }
        )
    }

    /// Sets an element.
    #[track_caller]
    pub fn set(&self, index: usize, value: T) {
        forms!(
            {
                // SAFETY: by the kernel's contract the element exists, and nothing else touches it meanwhile.
                let bytes = unsafe { std::slice::from_raw_parts_mut(self.address(index), Self::ELEMENT_BYTES) };
                bytes.fill(0);
                Ok(value.store_bytes(bytes))
            },
            { symbolic::assign(Val::of(Self::element(self, index, false)), value) }
        )
    }

    /// The same local memory as elements of another type.
    #[track_caller]
    pub fn cast<U: Value>(&self) -> &Cells<U> {
        forms!({ super::lanes::not_on_the_host() }, { Val::of(steps::cast_cells(self.id(), U::kernel_type())) })
    }
}

#[function]
impl<T: Integer> Cells<T> {
    /// Sets an element that others may overwrite too, and that nothing reads during the launch. One of the values stays.
    #[track_caller]
    pub fn overwrite(&self, index: usize, value: T) {
        forms!(
            {
                let address = self.address(index);
                // SAFETY: by the kernel's contract the element exists, and all else that touches it comes through here. A launch
                // has checked that it is aligned to its size.
                Ok(unsafe {
                    match size_of::<T>() {
                        1 => AtomicU8::from_ptr(address).store(cast(value), Relaxed),
                        2 => AtomicU16::from_ptr(address.cast()).store(cast(value), Relaxed),
                        4 => AtomicU32::from_ptr(address.cast()).store(cast(value), Relaxed),
                        _ => AtomicU64::from_ptr(address.cast()).store(cast(value), Relaxed),
                    }
                })
            },
            { Val::of(steps::atomic(AtomicOperation::Overwrite, Self::element(self, index, true), &[value.id()])) }
        )
    }
}

#[function]
impl<T: Word> Cells<T> {
    /// An element as an atomic.
    #[track_caller]
    pub fn atomic(&self, index: usize) -> &Atomic<T> {
        forms!(
            {
                // SAFETY: by the kernel's contract the element exists, and is only used atomically meanwhile. It is aligned.
                Ok(unsafe { &*self.address(index).cast() })
            },
            { Val::of(steps::borrow(Self::element(self, index, true))) }
        )
    }
}

impl<T> fmt::Debug for Cells<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cells of {} bytes", self.bytes)
    }
}
