//! Numbers, and their methods in kernels.
//!
//! Each method is a generic function with `#[method]`, whose options name the types that have it in Rust. Kernels lend it to
//! the other types of its bound. A few are `primitives`, which every target has. The rest are written once, in the kernel
//! language, so the host and each device run the same steps.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

pub(crate) mod convert;
mod floats;
mod halves;
mod integers;
pub(crate) mod primitives;
pub(crate) mod traits;

pub use floats::*;
pub use integers::*;
use primitives::{greatest, least, negated, select};
use xpu_kernel_macros::method;

use crate::Numeric;

#[method(signed, floats)]
fn abs<T: Numeric>(a: T) -> T {
    forms!({ Ok(T::magnitude(a)) }, {
        use crate::{ir::Operation, lang::symbolic};
        if T::SCALAR.is_float() {
            return symbolic::apply(Operation::Abs, &[a.id()]);
        }
        symbolic::select(symbolic::lt(a, symbolic::constant(T::ZERO)), negated::symbolic(a), a)
    })
}

#[method(signed, floats, halves)]
fn signum<T: Numeric>(a: T) -> T {
    if const { T::SCALAR.is_float() } {
        select(a != a, a, 1f32.copysign(a as f32) as T)
    } else {
        (a > T::ZERO) as T - (a < T::ZERO) as T
    }
}

/// Rust lets a float's `min` and `max` give either of 0.0 and -0.0. These give the first.
#[method(ordered, floats, halves)]
fn min<T: Numeric>(a: T, b: T) -> T {
    if const { T::SCALAR.is_float() } { select((b < a) | (a != a), b, a) } else { least(a, b) }
}

#[method(ordered, floats, halves)]
fn max<T: Numeric>(a: T, b: T) -> T {
    if const { T::SCALAR.is_float() } { select((b > a) | (a != a), b, a) } else { greatest(a, b) }
}

#[method(ordered, floats, halves)]
fn clamp<T: Numeric>(a: T, least: T, most: T) -> T {
    assert!(least <= most, "`clamp` with bounds that are out of order, or NaN");
    select(a < least, least, select(a > most, most, a))
}

#[method(signed, unsigned, floats)]
fn div_euclid<T: Numeric>(a: T, b: T) -> T {
    let (a, b) = (a as T::Wide, b as T::Wide);
    let (quotient, zero, one) = (primitives::whole_part(a / b), T::Wide::ZERO, T::Wide::ONE);
    select(a % b < zero, select(b > zero, quotient - one, quotient + one), quotient) as T
}

#[method(signed, unsigned, floats)]
fn rem_euclid<T: Numeric>(a: T, b: T) -> T {
    let (rest, size) = (a as T::Wide % b as T::Wide, (b as T::Wide).abs());
    select(rest < T::Wide::ZERO, rest + size, rest) as T
}

/// Each means just what its operator or its plain method means in a kernel anyway.
macro_rules! wrapping {
    ($($name:ident $classes:tt($($operand:ident),*) = $body:expr;)*) => {$(
        #[method $classes]
        fn $name<T: Numeric>($($operand: T),*) -> T {
            $body
        }
    )*};
}

wrapping! {
    wrapping_add (signed, unsigned) (a, b) = a + b;
    wrapping_sub (signed, unsigned) (a, b) = a - b;
    wrapping_mul (signed, unsigned) (a, b) = a * b;
    wrapping_div (signed, unsigned) (a, b) = a / b;
    wrapping_rem (signed, unsigned) (a, b) = a % b;
    wrapping_neg (signed, unsigned) (a) = negated(a);
    wrapping_abs (signed) (a) = a.abs();
    wrapping_div_euclid (signed, unsigned) (a, b) = a.div_euclid(b);
    wrapping_rem_euclid (signed, unsigned) (a, b) = a.rem_euclid(b);
}

#[method(every)]
fn to_f32<T: Numeric>(a: T) -> f32 {
    a as f32
}

#[method(every)]
fn to_f64<T: Numeric>(a: T) -> f64 {
    a as f64
}

#[method]
fn from_f32<T: Numeric>(a: f32) -> T {
    a as T
}

#[method]
fn from_f64<T: Numeric>(a: f64) -> T {
    a as T
}
