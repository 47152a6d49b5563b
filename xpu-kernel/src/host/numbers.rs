//! Every operator and method of numbers, with its meaning in Rust. `ir/operations.rs` has the same in OpenCL C.
//!
//! Each row gives a function for the host form and one for the twin, with the same signature. Both forms of a kernel
//! call these, so rustc infers the same types in both. The parent module checks a divisor and the like first.

use half::{bf16, f16};

use super::convert::{Convert, Through, Unsigned};
use crate::{Float, Integer, Numeric};

/// Implements `Methods` for some types, where `T` is each of them in turn.
macro_rules! implement {
    ($($type:ty),*; $rows:tt) => {$(const _: () = {
        type T = $type;
        implement!(@ $rows);
    };)*};
    (@ { $($name:ident($($arg:ident: $ty:ty),*) -> $result:ty = $body:expr;)* }) => {
        #[allow(unused_comparisons, clippy::absurd_extreme_comparisons, reason = "one body serves all types")]
        #[allow(clippy::unnecessary_cast, clippy::excessive_precision, reason = "one body serves all types")]
        impl Methods<T> for T {
            $(#[inline(always)] fn $name($($arg: $ty),*) -> $result { $body })*
        }
    };
}

/// Makes a module with the trait `Methods`, its implementations, and the functions of both forms.
macro_rules! table {
    ($module:ident: $bound:ident; $(
        $name:ident $(if $extra:ident)? ($($arg:ident: $ty:ty),*) -> $result:ty $(, int $int:expr)? $(, float $float:expr)?;
    )*) => {
        pub(crate) mod $module {
            use super::*;

            pub trait Methods<T: Convert> {
                $(fn $name($($arg: $ty),*) -> $result;)*
            }

            table!(@$module $($name($($arg: $ty),*) -> $result = [$($int)?] [$($float)?];)*);

            #[allow(unreachable_pub, reason = "the parent module exports those that cannot fault")]
            pub(crate) mod host {
                use super::*;
                $(
                    #[doc(hidden)]
                    #[inline(always)]
                    pub fn $name<T: $bound $(+ $extra)?>($($arg: $ty),*) -> $result {
                        <T as Methods<T>>::$name($($arg),*)
                    }
                )*
            }

            pub(crate) mod twin {
                use super::*;
                use crate::twin::{Val, apply};
                $(
                    #[doc(hidden)]
                    #[track_caller]
                    pub fn $name<T: $bound $(+ $extra)?>($($arg: Val<$ty>),*) -> Val<$result> {
                        apply(stringify!($name), &[$($arg.id()),*])
                    }
                )*
            }
        }
    };
    (@numeric $($rows:tt)*) => { table!(@integer $($rows)*); table!(@float $($rows)*); };
    (@integer $($name:ident $args:tt -> $result:ty = [$body:expr] $float:tt;)*) => {
        implement!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize; { $($name $args -> $result = $body;)* });
    };
    (@float $($name:ident($($arg:ident: $ty:ty),*) -> $result:ty = $int:tt [$body:expr];)*) => {
        implement!(f32, f64; { $($name($($arg: $ty),*) -> $result = $body;)* });
        implement!(f16, bf16; {$(
            $name($($arg: $ty),*) -> $result = Through::narrow(<f32 as Methods<f32>>::$name($($arg.widen()),*));
        )*});
    };
}

#[inline(always)]
fn clamped<T: Numeric>(a: T, least: T, most: T) -> T {
    if a < least {
        least
    } else if a > most {
        most
    } else {
        a
    }
}

/// Rust leaves the rounding of its own `powi` open, so both forms square and multiply in this order.
#[inline(always)]
fn power<T: Numeric>(mut base: T, exponent: i32) -> T {
    let (mut product, mut left) = (T::ONE, exponent.unsigned_abs());
    while left > 0 {
        product = if left & 1 == 1 { product * base } else { product };
        (base, left) = (base * base, left / 2);
    }
    if exponent < 0 { T::ONE / product } else { product }
}

table! { numeric: Numeric;
    add(a: T, b: T) -> T, int a.wrapping_add(b), float a + b;
    sub(a: T, b: T) -> T, int a.wrapping_sub(b), float a - b;
    mul(a: T, b: T) -> T, int a.wrapping_mul(b), float a * b;
    div(a: T, b: T) -> T, int a.wrapping_div(b), float a / b;
    rem(a: T, b: T) -> T, int a.wrapping_rem(b), float a % b;
    neg(a: T) -> T, int a.wrapping_neg(), float -a;
    div_euclid(a: T, b: T) -> T, int a.wrapping_div_euclid(b), float a.div_euclid(b);
    rem_euclid(a: T, b: T) -> T, int a.wrapping_rem_euclid(b), float a.rem_euclid(b);
    abs(a: T) -> T, int if a < 0 { a.wrapping_neg() } else { a }, float a.abs();
    signum(a: T) -> T, int T::from(a > 0).wrapping_sub(T::from(a < 0)), float a.signum();
    // Rust lets a float's `min` and `max` give either of 0.0 and -0.0. These give the first.
    min(a: T, b: T) -> T, int Ord::min(a, b), float if b < a || a.is_nan() { b } else { a };
    max(a: T, b: T) -> T, int Ord::max(a, b), float if b > a || a.is_nan() { b } else { a };
    clamp(a: T, b: T, c: T) -> T, int clamped(a, b, c), float clamped(a, b, c);
}

table! { integer: Integer;
    wrapping_shl(a: T, b: u32) -> T, int a.wrapping_shl(b);
    wrapping_shr(a: T, b: u32) -> T, int a.wrapping_shr(b);
    rotate_left(a: T, b: u32) -> T, int a.rotate_left(b);
    rotate_right(a: T, b: u32) -> T, int a.rotate_right(b);
    pow(a: T, b: u32) -> T, int a.wrapping_pow(b);
    saturating_add(a: T, b: T) -> T, int a.saturating_add(b);
    saturating_sub(a: T, b: T) -> T, int a.saturating_sub(b);
    saturating_mul(a: T, b: T) -> T, int a.saturating_mul(b);
    div_ceil(a: T, b: T) -> T, int a.wrapping_div(b) + T::from(a.wrapping_rem(b) != 0 && (a < 0) == (b < 0));
    next_multiple_of if Unsigned (a: T, b: T) -> T, int a.wrapping_add((b - a % b) % b);
    is_multiple_of if Unsigned (a: T, b: T) -> bool, int a.checked_rem(b).unwrap_or(a) == 0;
    is_power_of_two if Unsigned (a: T) -> bool, int a.count_ones() == 1;
    next_power_of_two if Unsigned (a: T) -> T, int if a < 2 { 1 } else { 2 << (a - 1).ilog2() };
    is_positive(a: T) -> bool, int a > 0;
    is_negative(a: T) -> bool, int a < 0;
    abs_diff(a: T, b: T) -> <T as Convert>::Bits, int a.abs_diff(b);
    unsigned_abs(a: T) -> <T as Convert>::Bits, int a.abs_diff(0);
    count_ones(a: T) -> u32, int a.count_ones();
    count_zeros(a: T) -> u32, int a.count_zeros();
    leading_zeros(a: T) -> u32, int a.leading_zeros();
    leading_ones(a: T) -> u32, int a.leading_ones();
    trailing_zeros(a: T) -> u32, int a.trailing_zeros();
    trailing_ones(a: T) -> u32, int a.trailing_ones();
    ilog2(a: T) -> u32, int a.ilog2();
    ilog10(a: T) -> u32, int a.ilog10();
    isqrt(a: T) -> T, int a.isqrt();
    swap_bytes(a: T) -> T, int a.swap_bytes();
    reverse_bits(a: T) -> T, int a.reverse_bits();
}

table! { float: Float;
    floor(a: T) -> T, float a.floor();
    ceil(a: T) -> T, float a.ceil();
    round(a: T) -> T, float a.round();
    round_ties_even(a: T) -> T, float a.round_ties_even();
    trunc(a: T) -> T, float a.trunc();
    fract(a: T) -> T, float a.fract();
    recip(a: T) -> T, float a.recip();
    sqrt(a: T) -> T, float a.sqrt();
    to_degrees(a: T) -> T, float a.to_degrees();
    to_radians(a: T) -> T, float a.to_radians();
    cbrt(a: T) -> T, float a.cbrt();
    exp(a: T) -> T, float a.exp();
    exp2(a: T) -> T, float a.exp2();
    exp_m1(a: T) -> T, float a.exp_m1();
    ln(a: T) -> T, float a.ln();
    ln_1p(a: T) -> T, float a.ln_1p();
    log2(a: T) -> T, float a.log2();
    log10(a: T) -> T, float a.log10();
    sin(a: T) -> T, float a.sin();
    cos(a: T) -> T, float a.cos();
    tan(a: T) -> T, float a.tan();
    asin(a: T) -> T, float a.asin();
    acos(a: T) -> T, float a.acos();
    atan(a: T) -> T, float a.atan();
    sinh(a: T) -> T, float a.sinh();
    cosh(a: T) -> T, float a.cosh();
    tanh(a: T) -> T, float a.tanh();
    asinh(a: T) -> T, float a.asinh();
    acosh(a: T) -> T, float a.acosh();
    atanh(a: T) -> T, float a.atanh();
    copysign(a: T, b: T) -> T, float a.copysign(b);
    hypot(a: T, b: T) -> T, float a.hypot(b);
    powf(a: T, b: T) -> T, float a.powf(b);
    log(a: T, b: T) -> T, float a.log(b);
    atan2(a: T, b: T) -> T, float a.atan2(b);
    mul_add(a: T, b: T, c: T) -> T, float a.mul_add(b, c);
    powi(a: T, b: i32) -> T, float power(a, b);
    is_nan(a: T) -> bool, float a.is_nan();
    is_infinite(a: T) -> bool, float a.is_infinite();
    is_finite(a: T) -> bool, float a.is_finite();
    is_sign_negative(a: T) -> bool, float a.is_sign_negative();
    is_sign_positive(a: T) -> bool, float a.is_sign_positive();
}
