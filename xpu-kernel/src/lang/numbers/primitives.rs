//! The operations that a target has, with their meaning on the host.

use half::{bf16, f16};

use super::convert::cast;
use crate::{
    Data, Float, Integer, Numeric, Word, function,
    ir::{Operation, Scalar},
    lang::{
        symbolic::{self, apply},
        value::Primitive,
    },
};

/// Integers wrap. The names differ from those of Rust's traits, beside which generic code sees these.
pub trait Arithmetic: Sized {
    fn plus(a: Self, b: Self) -> Self;
    fn minus(a: Self, b: Self) -> Self;
    fn times(a: Self, b: Self) -> Self;
    /// An integer's divisor is not 0.
    fn quotient(a: Self, b: Self) -> Self;
    fn remainder(a: Self, b: Self) -> Self;
    fn negative(a: Self) -> Self;
    fn magnitude(a: Self) -> Self;
}

pub trait Bits: Sized {
    /// The amount is masked.
    fn shifted_left(a: Self, amount: u32) -> Self;
    fn shifted_right(a: Self, amount: u32) -> Self;
    fn high_product(a: Self, b: Self) -> Self;
    fn ones(a: Self) -> u32;
    fn zeros_in_front(a: Self) -> u32;
    fn reversed(a: Self) -> Self;
}

macro_rules! implement {
    ($owner:ident for $($type:ty),*; $members:tt) => {$(implement!(@ $owner $type $members);)*};
    (@ $owner:ident $type:ty { $($name:ident($($operand:ident: $ty:ty),*) -> $result:ty = $body:expr;)* }) => {
        #[allow(unused_comparisons, clippy::absurd_extreme_comparisons, reason = "one body serves all types")]
        impl $owner for $type {
            $(#[inline(always)] fn $name($($operand: $ty),*) -> $result { $body })*
        }
    };
}

implement!(Arithmetic for u8, u16, u32, u64, usize, i8, i16, i32, i64, isize; {
    plus(a: Self, b: Self) -> Self = a.wrapping_add(b);
    minus(a: Self, b: Self) -> Self = a.wrapping_sub(b);
    times(a: Self, b: Self) -> Self = a.wrapping_mul(b);
    quotient(a: Self, b: Self) -> Self = a.wrapping_div(b);
    remainder(a: Self, b: Self) -> Self = a.wrapping_rem(b);
    negative(a: Self) -> Self = a.wrapping_neg();
    magnitude(a: Self) -> Self = if a < 0 { a.wrapping_neg() } else { a };
});

implement!(Arithmetic for f32, f64, f16, bf16; {
    plus(a: Self, b: Self) -> Self = a + b;
    minus(a: Self, b: Self) -> Self = a - b;
    times(a: Self, b: Self) -> Self = a * b;
    quotient(a: Self, b: Self) -> Self = a / b;
    remainder(a: Self, b: Self) -> Self = a % b;
    negative(a: Self) -> Self = -a;
    magnitude(a: Self) -> Self = a.copysign(<Self as Numeric>::ONE);
});

implement!(Bits for u8, u16, u32, u64, usize, i8, i16, i32, i64, isize; {
    shifted_left(a: Self, amount: u32) -> Self = a.wrapping_shl(amount);
    shifted_right(a: Self, amount: u32) -> Self = a.wrapping_shr(amount);
    high_product(a: Self, b: Self) -> Self = ((a as i128).wrapping_mul(b as i128) >> Self::BITS) as Self;
    ones(a: Self) -> u32 = a.count_ones();
    zeros_in_front(a: Self) -> u32 = a.leading_zeros();
    reversed(a: Self) -> Self = a.reverse_bits();
});

/// Applies the function for the type that `T` computes in.
#[inline(always)]
pub(crate) fn by_width<T: Numeric, const N: usize>(
    operands: [T; N],
    single: impl Fn([f32; N]) -> f32,
    double: impl Fn([f64; N]) -> f64,
) -> T {
    if const { matches!(T::SCALAR, Scalar::F64) } {
        cast(double(operands.map(cast)))
    } else {
        cast(single(operands.map(cast)))
    }
}

/// One of two values that have both been computed, with no branch.
#[function]
#[track_caller]
pub(crate) fn select<T: Primitive>(condition: bool, then: T, otherwise: T) -> T {
    forms!({ Ok(if condition { then } else { otherwise }) }, { symbolic::select(condition, then, otherwise) })
}

#[function]
#[track_caller]
pub(crate) fn negated<T: Numeric>(a: T) -> T {
    forms!({ Ok(T::negative(a)) }, { apply(Operation::Neg, &[a.id()]) })
}

/// Of two floats, it leaves out a NaN, and may give either zero.
#[function]
#[track_caller]
pub(crate) fn least<T: Numeric>(a: T, b: T) -> T {
    forms!({ Ok(if b < a || a != a { b } else { a }) }, { symbolic::min(a, b) })
}

#[function]
#[track_caller]
pub(crate) fn greatest<T: Numeric>(a: T, b: T) -> T {
    forms!({ Ok(if b > a || a != a { b } else { a }) }, { symbolic::max(a, b) })
}

/// An integer is its own.
#[function]
#[track_caller]
pub(crate) fn whole_part<T: Numeric>(a: T) -> T {
    forms!({ Ok(if T::SCALAR.is_float() { by_width([a], |[a]| a.trunc(), |[a]| a.trunc()) } else { a }) }, {
        if T::SCALAR.is_float() { apply(Operation::Trunc, &[a.id()]) } else { a }
    })
}

#[function]
#[track_caller]
pub(crate) fn high_product<T: Integer>(a: T, b: T) -> T {
    forms!({ Ok(T::high_product(a, b)) }, { apply(Operation::MulHigh, &[a.id(), b.id()]) })
}

/// `sum`, plus the products of the four bytes of `a` and of `b`. The bytes are signed for `i32`, and unsigned for `u32`.
///
/// It wraps, and is one instruction on a GPU that has one for it.
///
/// ```
/// let bytes = |all: [i8; 4]| i32::from_le_bytes(all.map(|byte| byte as u8));
/// assert_eq!(xpu_kernel::dot4(bytes([1, 2, 3, -4]), bytes([10, 10, 10, 10]), 1000), 1020);
/// ```
#[function]
#[track_caller]
pub fn dot4<T: Word + Integer>(a: T, b: T, sum: T) -> T {
    forms!(
        {
            const { assert!(size_of::<T>() == 4, "`dot4` takes `i32` or `u32`") };
            let byte = |word: T, number: u32| T::shifted_right(T::shifted_left(word, 8 * number), 24);
            Ok((0..4).fold(sum, |sum, number| T::plus(sum, T::times(byte(a, number), byte(b, number)))))
        },
        { apply(Operation::Dot4, &[a.id(), b.id(), sum.id()]) }
    )
}

/// The number that has the bits of another of the same size. With any other types, the kernel is not built, and ordinary Rust panics.
///
/// ```
/// assert_eq!(xpu_kernel::reinterpret::<f32, u32>(-0.0), 1 << 31);
/// ```
#[function]
#[track_caller]
pub fn reinterpret<T: Data, U: Numeric>(a: T) -> U {
    forms!({ Ok(bytemuck::cast(a)) }, { apply(Operation::Reinterpret(U::SCALAR), &[a.id()]) })
}

/// Whether a float computes in `f64`.
pub(crate) const fn is_double<T: Float>() -> bool {
    size_of::<T>() == 8
}
