//! The bounds of kernels that are generic over numbers.

use std::{
    fmt::Debug,
    ops::{Add, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, Mul, Neg, Not, Rem, Sub},
};

use half::{bf16, f16};

use super::{
    convert::{Convertible, Unsigned},
    primitives::{Arithmetic, Bits},
};
use crate::{Data, lang::value::Primitive};

/// An [`Integer`] or a [`Float`].
///
/// Inside a kernel or a `#[function]`, it has the operators, `as`, and the methods that integers and floats share.
/// It has `to_f32`, `from_f32`, `to_f64` and `from_f64` in ordinary generic code too.
#[diagnostic::on_unimplemented(
    message = "a kernel has no arithmetic on `{Self}`",
    label = "not an integer of up to 64 bits, or a float",
    note = "bound a type parameter by `Numeric`, `Integer` or `Float`"
)]
pub trait Numeric:
    Data
    + Primitive
    + Debug
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Convertible
    + Arithmetic
{
    /// The type in which a [matrix product](crate::Tile::add_product) of it adds up: itself, or the one of its kind with 32 bits.
    type Sum: Numeric;
    /// The type in which a sum of it adds up: `f32` for a 16-bit float, and otherwise itself.
    type Wide: Numeric;
    /// The unsigned integer of the same size.
    type Bits: Integer + Unsigned;

    /// 0
    const ZERO: Self;
    /// 1
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;
}

/// An integer of up to 64 bits. Inside a kernel or a `#[function]`, it has the methods of integers.
#[diagnostic::on_unimplemented(message = "this needs an integer of up to 64 bits, and `{Self}` is not one")]
pub trait Integer:
    Numeric
    + Ord
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + BitAndAssign
    + BitOrAssign
    + BitXorAssign
    + Not<Output = Self>
    + Bits
{
    /// Its width.
    const BITS: u32 = 8 * size_of::<Self>() as u32;
}

/// `f32`, `f64`, [`struct@f16`] or [`bf16`]. Inside a kernel or a `#[function]`, it has the methods of `f32`.
///
/// The 16-bit types compute in `f32`, and round after each operation.
#[diagnostic::on_unimplemented(message = "this needs a float, and `{Self}` is not one")]
pub trait Float: Numeric + Neg<Output = Self> {
    /// The type that it computes in.
    #[doc(hidden)]
    type Computed: Float;

    /// ∞
    const INFINITY: Self;
    /// -∞
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;
    /// The step from 1 to the next value.
    const EPSILON: Self;
}

macro_rules! numeric {
    ($type:ty as $sum:ty, $wide:ty, $bits:ty, $zero:expr, $one:expr) => {
        #[diagnostic::do_not_recommend]
        impl Numeric for $type {
            type Sum = $sum;
            type Wide = $wide;
            type Bits = $bits;

            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const MIN: Self = <$type>::MIN;
            const MAX: Self = <$type>::MAX;
        }
    };
}

macro_rules! integers {
    ($($type:ty as $sum:ty, $bits:ty;)*) => {$(
        numeric!($type as $sum, Self, $bits, 0, 1);
        #[diagnostic::do_not_recommend]
        impl Integer for $type {}
    )*};
}

macro_rules! floats {
    ($($type:ty as $computed:ty, $bits:ty, $zero:expr, $one:expr;)*) => {$(
        numeric!($type as $computed, $computed, $bits, $zero, $one);
        impl Float for $type {
            type Computed = $computed;

            const INFINITY: Self = <$type>::INFINITY;
            const NEG_INFINITY: Self = <$type>::NEG_INFINITY;
            const NAN: Self = <$type>::NAN;
            const EPSILON: Self = <$type>::EPSILON;
        }
    )*};
}

integers!(u8 as u32, u8; u16 as u32, u16; u32 as u32, u32; u64 as u64, u64; usize as usize, usize;);
integers!(i8 as i32, u8; i16 as i32, u16; i32 as i32, u32; i64 as i64, u64; isize as isize, usize;);
floats!(f32 as f32, u32, 0.0, 1.0; f64 as f64, u64, 0.0, 1.0;);
floats!(f16 as f32, u16, f16::ZERO, f16::ONE; bf16 as f32, u16, bf16::ZERO, bf16::ONE;);
