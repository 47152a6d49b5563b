//! What a kernel's host form is made of, and how a launch runs it on all cores.
//!
//! The host form is the user's function, with each operator, method and index replaced by a call from here. It is safe
//! Rust. Integers wrap in debug builds too, and a function returns a fault to its caller.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod chunk;
pub(crate) mod convert;
pub(crate) mod fault;
mod lanes;
pub mod names;
pub(crate) mod numbers;
pub(crate) mod pool;

pub use chunk::Chunk;
pub(crate) use chunk::{Part, Runner};
use convert::{Source, Unsigned};
use fault::require;
pub use fault::{Fault, Outcome, end_item, fail, or_panic};
pub use lanes::Lanes;
pub use numbers::{float::host::*, integer::host::*, numeric::host::*};

use crate::{
    Float, Integer, Numeric,
    ir::{Needs, Site},
    value::Primitive,
};

/// Defines the methods that can fault, in place of those of [`numbers`], which take their conditions for granted.
macro_rules! checked {
    ($($module:ident::$name:ident<$($bound:ident),*>($($arg:ident),*) -> $result:ty, $needs:ident: $holds:expr;)*) => {$(
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: $($bound +)*>($($arg: T),*) -> Outcome<$result> {
            require($holds, Needs::$needs.fault())?;
            Ok(numbers::$module::host::$name($($arg),*))
        }
    )*};
}

checked! {
    numeric::div<Numeric>(a, b) -> T, Divisor: is_divisor(b);
    numeric::rem<Numeric>(a, b) -> T, Divisor: is_divisor(b);
    numeric::div_euclid<Numeric>(a, b) -> T, Divisor: is_divisor(b);
    numeric::rem_euclid<Numeric>(a, b) -> T, Divisor: is_divisor(b);
    numeric::clamp<Numeric>(a, least, most) -> T, Bounds: least <= most;
    integer::div_ceil<Integer>(a, b) -> T, Divisor: is_divisor(b);
    integer::next_multiple_of<Integer, Unsigned>(a, b) -> T, Divisor: is_divisor(b);
    integer::ilog2<Integer>(a) -> u32, Positive: a > T::ZERO;
    integer::ilog10<Integer>(a) -> u32, Positive: a > T::ZERO;
    integer::isqrt<Integer>(a) -> T, NotNegative: a >= T::ZERO;
}

#[inline(always)]
fn is_divisor<T: Numeric>(b: T) -> bool {
    T::SCALAR.is_float() || b != T::ZERO
}

#[inline(always)]
pub fn negate<T: Numeric + std::ops::Neg>(a: T) -> T {
    neg(a)
}

#[inline(always)]
pub fn shl<T: Integer, U: Integer>(a: T, b: U) -> T {
    wrapping_shl(a, cast(b))
}

#[inline(always)]
pub fn shr<T: Integer, U: Integer>(a: T, b: U) -> T {
    wrapping_shr(a, cast(b))
}

#[inline(always)]
pub fn cast<U: Numeric, T: Source>(a: T) -> U {
    T::to(a)
}

#[inline(always)]
pub fn from<U: Numeric + From<T>, T: Source>(a: T) -> U {
    cast(a)
}

#[inline(always)]
pub fn to_bits<T: Float>(a: T) -> T::Bits {
    bytemuck::cast(a)
}

#[inline(always)]
pub fn from_bits<T: Float>(a: T::Bits) -> T {
    bytemuck::cast(a)
}

/// The argument of `step_by`.
#[inline(always)]
#[track_caller]
pub fn step(size: usize) -> Outcome<usize> {
    require(size != 0, Site::STEP).map(|()| size)
}

/// Reads a method's receiver through any references.
pub trait Receiver: Copy {
    #[inline(always)]
    fn xpu_value(&self) -> Self {
        *self
    }
}

impl<T: Primitive> Receiver for T {}

/// Indexing whose failure is a fault.
pub trait Elements<T>: AsRef<[T]> + AsMut<[T]> {
    #[inline(always)]
    #[track_caller]
    fn xpu_at(&self, index: usize) -> Outcome<&T> {
        require(index < self.as_ref().len(), Site::INDEX)?;
        Ok(&self.as_ref()[index])
    }

    #[inline(always)]
    #[track_caller]
    fn xpu_at_mut(&mut self, index: usize) -> Outcome<&mut T> {
        require(index < self.as_ref().len(), Site::INDEX)?;
        Ok(&mut self.as_mut()[index])
    }

    #[inline(always)]
    #[track_caller]
    fn xpu_range(&self, start: usize, end: Option<usize>, inclusive: bool) -> Outcome<&[T]> {
        Ok(&self.as_ref()[checked_range(self.as_ref().len(), start, end, inclusive)?])
    }

    #[inline(always)]
    #[track_caller]
    fn xpu_range_mut(&mut self, start: usize, end: Option<usize>, inclusive: bool) -> Outcome<&mut [T]> {
        let range = checked_range(self.as_ref().len(), start, end, inclusive)?;
        Ok(&mut self.as_mut()[range])
    }
}

impl<T> Elements<T> for [T] {}
impl<T, const N: usize> Elements<T> for [T; N] {}

#[inline(always)]
#[track_caller]
fn checked_range(len: usize, start: usize, end: Option<usize>, inclusive: bool) -> Outcome<std::ops::Range<usize>> {
    let end = end.unwrap_or(len);
    require(if inclusive { end < len } else { end <= len }, Site::RANGE)?;
    let end = end + usize::from(inclusive);
    require(start <= end, Site::RANGE).map(|()| start..end)
}
