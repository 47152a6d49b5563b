//! Elements that any item may change.

use std::{
    cell::UnsafeCell,
    fmt,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use bytemuck::cast;

use super::{
    numbers,
    symbolic::{Val, steps},
    value::{Local, Omitted},
};
use crate::{Integer, Numeric, function, ir::AtomicOperation, record::Type};

/// A number of 32 or 64 bits.
#[diagnostic::on_unimplemented(message = "atomics and bins have 32 or 64 bits, and `{Self}` is no such number")]
pub trait Word: Numeric {}

macro_rules! words {
    ($($type:ty)*) => {$(impl Word for $type {})*};
}
words!(u32 i32 f32 u64 i64 f64 usize isize);

/// An integer or a float, of 32 or 64 bits, that all items may read and change.
///
/// A kernel takes `&[Atomic<T>]`, and its caller passes a vector of `T` as `&mut`. Operations are relaxed: they order
/// no other access. Each `fetch_` gives the value from before. 64 bits need the device's `cl_khr_int64_base_atomics`
/// and `cl_khr_int64_extended_atomics`.
///
/// ```
/// use xpu_kernel::{Atomic, kernel};
///
/// #[kernel]
/// fn count(#[item] digit: u8, counts: &[Atomic<u32>]) {
///     counts[digit as usize].fetch_add(1);
/// }
///
/// let counts = [Atomic::new(0), Atomic::new(0)];
/// count(1, &counts);
/// assert_eq!(counts[1].load(), 1);
/// ```
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: every access through a shared reference is atomic.
unsafe impl<T: Word> Sync for Atomic<T> {}

/// Evaluates the body with `$cell` as the standard atomic of `T`'s size.
macro_rules! with_cell {
    ($atomic:expr, |$cell:ident| $body:expr) => {{
        const { assert!(align_of::<T>() == size_of::<T>(), "this target does not align a 64-bit atomic") };
        let address = $atomic.0.get();
        if size_of::<T>() == 4 {
            // SAFETY: `T` has this size and alignment, and all shared access to it comes through here.
            let $cell = unsafe { AtomicU32::from_ptr(address.cast()) };
            $body
        } else {
            // SAFETY: as above, since a `Word` that does not have 4 bytes has 8.
            let $cell = unsafe { AtomicU64::from_ptr(address.cast()) };
            $body
        }
    }};
}

impl<T: Word> Atomic<T> {
    /// An atomic with which ordinary Rust, such as a unit test, can call a kernel's function.
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline]
    fn change(&self, new: impl Fn(T) -> T) -> T {
        with_cell!(self, |cell| {
            let (Ok(before) | Err(before)) = cell.fetch_update(Relaxed, Relaxed, |old| Some(cast(new(cast(old)))));
            cast(before)
        })
    }
}

/// The symbolic form of an operation on the atomic.
macro_rules! record {
    ($operation:ident, $atomic:expr $(, $operand:expr)*) => {
        Val::of(steps::atomic(AtomicOperation::$operation, $atomic.id(), &[$($operand.id()),*]))
    };
}

#[function]
impl<T: Word> Atomic<T> {
    /// Its value.
    #[track_caller]
    pub fn load(&self) -> T {
        forms!({ Ok(with_cell!(self, |cell| cast(cell.load(Relaxed)))) }, { record!(Load, self) })
    }

    /// Sets it.
    #[track_caller]
    pub fn store(&self, value: T) {
        forms!({ Ok(with_cell!(self, |cell| cell.store(cast(value), Relaxed))) }, { record!(Store, self, value) })
    }

    /// Sets it, and gives the value from before.
    #[track_caller]
    pub fn swap(&self, value: T) -> T {
        forms!({ Ok(with_cell!(self, |cell| cast(cell.swap(cast(value), Relaxed)))) }, { record!(Swap, self, value) })
    }

    /// Sets it to `new` if it has the bits of `current`. Gives the value from before, which shows whether it did.
    #[track_caller]
    pub fn compare_exchange(&self, current: T, new: T) -> T {
        forms!(
            {
                with_cell!(self, |cell| {
                    let (Ok(before) | Err(before)) = cell.compare_exchange(cast(current), cast(new), Relaxed, Relaxed);
                    Ok(cast(before))
                })
            },
            { record!(CompareExchange, self, current, new) }
        )
    }

    /// Adds to it. Integers wrap. An NVIDIA GPU takes a subnormal `f32` for zero here.
    #[track_caller]
    pub fn fetch_add(&self, value: T) -> T {
        forms!(
            {
                if T::SCALAR.is_float() {
                    return Ok(self.change(|old| old + value));
                }
                Ok(with_cell!(self, |cell| cast(cell.fetch_add(cast(value), Relaxed))))
            },
            { record!(Add, self, value) }
        )
    }

    /// Subtracts from it, as [`fetch_add`](Self::fetch_add) adds.
    #[track_caller]
    pub fn fetch_sub(&self, value: T) -> T {
        self.fetch_add(value.wrapping_neg())
    }

    /// Lowers it to `value`. A number wins over a NaN.
    #[track_caller]
    pub fn fetch_min(&self, value: T) -> T {
        forms!({ Ok(self.change(|old| numbers::min::host(old, value).unwrap_or(old))) }, { record!(Min, self, value) })
    }

    /// Raises it to `value`. A number wins over a NaN.
    #[track_caller]
    pub fn fetch_max(&self, value: T) -> T {
        forms!({ Ok(self.change(|old| numbers::max::host(old, value).unwrap_or(old))) }, { record!(Max, self, value) })
    }
}

#[function]
impl<T: Word + Integer> Atomic<T> {
    /// Clears the bits that `value` lacks.
    #[track_caller]
    pub fn fetch_and(&self, value: T) -> T {
        forms!({ Ok(with_cell!(self, |cell| cast(cell.fetch_and(cast(value), Relaxed)))) }, {
            record!(And, self, value)
        })
    }

    /// Sets the bits that `value` has.
    #[track_caller]
    pub fn fetch_or(&self, value: T) -> T {
        forms!({ Ok(with_cell!(self, |cell| cast(cell.fetch_or(cast(value), Relaxed)))) }, { record!(Or, self, value) })
    }

    /// Flips the bits that `value` has.
    #[track_caller]
    pub fn fetch_xor(&self, value: T) -> T {
        forms!({ Ok(with_cell!(self, |cell| cast(cell.fetch_xor(cast(value), Relaxed)))) }, {
            record!(Xor, self, value)
        })
    }
}

impl<T: Word> Local for Atomic<T> {
    type Plain = Omitted;

    fn kernel_type() -> Type {
        T::kernel_type()
    }

    fn plain(&self) -> Omitted {
        Omitted
    }
}

impl<T: Word> fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.load().fmt(f)
    }
}
