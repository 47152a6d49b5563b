//! Conversions between numbers.

use half::{bf16, f16};

use super::halves;
use crate::{
    Numeric,
    ir::Operation,
    lang::symbolic::{Val, apply},
};

/// Rust's `as`, by way of the widest type of each kind.
pub trait Convert: Sized {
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
    ($($type:ty, $of:ident;)*) => {$(
        impl Convert for $type {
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
    ($($type:ty: $widen:ident, $narrow:ident),*) => {$(
        impl Convert for $type {
            #[inline(always)]
            fn convert<U: Convert>(value: Self) -> U { U::of_f32(halves::$widen(value)) }
            #[inline(always)]
            fn of_u64(value: u64) -> Self { Self::of_f32(value as f32) }
            #[inline(always)]
            fn of_i64(value: i64) -> Self { Self::of_f32(value as f32) }
            #[inline(always)]
            fn of_f32(value: f32) -> Self { halves::$narrow(value) }
            #[inline(always)]
            fn of_f64(value: f64) -> Self { Self::of_f32(value as f32) }
        }
    )*};
}

convert! {
    u8, of_u64; u16, of_u64; u32, of_u64; u64, of_u64; usize, of_u64;
    i8, of_i64; i16, of_i64; i32, of_i64; i64, of_i64; isize, of_i64;
    f32, of_f32; f64, of_f64;
}
convert!(f16: from_f16, to_f16, bf16: from_bf16, to_bf16);

impl Unsigned for u8 {}
impl Unsigned for u16 {}
impl Unsigned for u32 {}
impl Unsigned for u64 {}
impl Unsigned for usize {}

/// The conversions that ordinary generic code has too.
pub trait Convertible: Convert {
    /// The nearest `f32`.
    #[inline]
    fn to_f32(self) -> f32 {
        Self::convert(self)
    }

    /// The nearest `f64`.
    #[inline]
    fn to_f64(self) -> f64 {
        Self::convert(self)
    }

    /// What `as` makes of the float. For a 16-bit float that is the nearest.
    #[inline]
    fn from_f32(value: f32) -> Self {
        Self::of_f32(value)
    }

    /// The same. A 16-bit float is reached by way of `f32`.
    #[inline]
    fn from_f64(value: f64) -> Self {
        Self::of_f64(value)
    }
}

impl<T: Convert> Convertible for T {}

/// What `as` converts from.
#[diagnostic::on_unimplemented(
    message = "a kernel can convert only numbers, `bool` and enums with no fields, and `{Self}` is none"
)]
pub trait Source: Sized {
    fn convert_to<U: Numeric>(value: Self) -> U;

    #[track_caller]
    fn convert_symbolic<U: Numeric>(value: Val<Self>) -> Val<U> {
        apply(Operation::Cast(U::SCALAR), &[value.id()])
    }
}

#[diagnostic::do_not_recommend]
impl<T: Numeric> Source for T {
    #[inline(always)]
    fn convert_to<U: Numeric>(value: Self) -> U {
        Self::convert(value)
    }
}

impl Source for bool {
    #[inline(always)]
    fn convert_to<U: Numeric>(value: Self) -> U {
        U::of_u64(value.into())
    }
}

#[inline(always)]
pub fn cast<U: Numeric, T: Source>(value: T) -> U {
    T::convert_to(value)
}

#[track_caller]
pub fn cast_symbolic<U: Numeric, T: Source>(value: Val<T>) -> Val<U> {
    T::convert_symbolic(value)
}
