//! Conversions between numbers.

use half::{bf16, f16};

use crate::{Integer, Numeric};

/// Rust's `as`, by way of the widest type of each kind.
pub trait Convert: Sized {
    /// The type that a group adds these up in.
    type Wide: Numeric;
    /// The unsigned integer of the same size.
    type Bits: Integer + Unsigned;

    fn convert<U: Convert>(value: Self) -> U;
    fn of_u64(value: u64) -> Self;
    fn of_i64(value: i64) -> Self;
    fn of_f32(value: f32) -> Self;
    fn of_f64(value: f64) -> Self;
}

/// The integers that have the methods that Rust gives only to unsigned ones.
#[diagnostic::on_unimplemented(message = "this needs an unsigned integer, and `{Self}` is not one")]
pub trait Unsigned {}

macro_rules! convert {
    ($($type:ty as $bits:ty, $of:ident;)*) => {$(
        impl Convert for $type {
            type Wide = Self;
            type Bits = $bits;

            #[inline(always)]
            fn convert<U: Convert>(value: Self) -> U { U::$of(value as _) }
            #[inline(always)]
            fn of_u64(value: u64) -> Self { value as Self }
            #[inline(always)]
            fn of_i64(value: i64) -> Self { value as Self }
            #[inline(always)]
            fn of_f32(value: f32) -> Self { value as Self }
            #[inline(always)]
            fn of_f64(value: f64) -> Self { value as Self }
        }
    )*};
    ($($type:ty),*) => {$(
        impl Convert for $type {
            type Wide = f32;
            type Bits = u16;

            #[inline(always)]
            fn convert<U: Convert>(value: Self) -> U { U::of_f32(value.to_f32()) }
            #[inline(always)]
            fn of_u64(value: u64) -> Self { Self::from_f32(value as f32) }
            #[inline(always)]
            fn of_i64(value: i64) -> Self { Self::from_f32(value as f32) }
            #[inline(always)]
            fn of_f32(value: f32) -> Self { Self::from_f32(value) }
            #[inline(always)]
            fn of_f64(value: f64) -> Self { Self::from_f32(value as f32) }
        }
    )*};
}

convert! {
    u8 as u8, of_u64; u16 as u16, of_u64; u32 as u32, of_u64; u64 as u64, of_u64; usize as usize, of_u64;
    i8 as u8, of_i64; i16 as u16, of_i64; i32 as u32, of_i64; i64 as u64, of_i64; isize as usize, of_i64;
    f32 as u32, of_f32; f64 as u64, of_f64;
}
convert!(f16, bf16);

impl Unsigned for u8 {}
impl Unsigned for u16 {}
impl Unsigned for u32 {}
impl Unsigned for u64 {}
impl Unsigned for usize {}

/// What `as` converts from.
#[diagnostic::on_unimplemented(message = "a kernel can convert only numbers and `bool`, and `{Self}` is neither")]
pub trait Source: crate::value::Primitive {
    #[doc(hidden)]
    fn to<U: Numeric>(value: Self) -> U;
}

#[diagnostic::do_not_recommend]
impl<T: Numeric> Source for T {
    #[inline(always)]
    fn to<U: Numeric>(value: Self) -> U {
        Self::convert(value)
    }
}

impl Source for bool {
    #[inline(always)]
    fn to<U: Numeric>(value: Self) -> U {
        U::of_u64(value.into())
    }
}

/// How an operand or a result of a 16-bit float's method becomes that of `f32`'s, and back.
pub(super) trait Through: Sized {
    type As;
    fn widen(self) -> Self::As;
    fn narrow(wide: Self::As) -> Self;
}

macro_rules! through {
    ($($type:ty as $wide:ty, $widen:path, $narrow:path;)*) => {$(
        impl Through for $type {
            type As = $wide;
            #[inline(always)]
            fn widen(self) -> $wide { $widen(self) }
            #[inline(always)]
            fn narrow(wide: $wide) -> Self { $narrow(wide) }
        }
    )*};
}

through! {
    f16 as f32, f16::to_f32, f16::from_f32; bf16 as f32, bf16::to_f32, bf16::from_f32;
    i32 as i32, i32::from, i32::from; bool as bool, bool::from, bool::from;
}
