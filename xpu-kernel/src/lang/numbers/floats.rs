//! The methods of floats. Those of `f16` and `bf16` compute in `f32`, and round once at the end.

use std::cmp::Ordering;

use xpu_kernel_macros::method;

use super::primitives::{by_width, reinterpret, select};
use crate::{
    Float, Integer, Numeric,
    ir::{Math, Operation},
    lang::symbolic::apply,
};

/// Each is an operation of the targets, and on the host Rust's own method.
macro_rules! primitives {
    ($($name:ident $classes:tt($($operand:ident),*) = $operation:expr;)*) => {$(
        #[method $classes]
        fn $name<T: Float>(a: T $(, $operand: T)*) -> T {
            forms!({ Ok(by_width([a $(, $operand)*], |[a $(, $operand)*]| a.$name($($operand),*), |[a $(, $operand)*]| a.$name($($operand),*))) }, {
                apply($operation, &[a.id() $(, $operand.id())*])
            })
        }
    )*};
}

primitives! {
    floor (floats) () = Operation::Floor;
    ceil (floats) () = Operation::Ceil;
    trunc (floats) () = Operation::Trunc;
    round_ties_even (floats) () = Operation::RoundEven;
    sqrt (floats) () = Operation::Sqrt;
    copysign (floats, halves) (b) = Operation::CopySign;
    mul_add (floats) (b, c) = Operation::MulAdd;
    exp (floats) () = Operation::Math(Math::Exp);
    exp2 (floats) () = Operation::Math(Math::Exp2);
    exp_m1 (floats) () = Operation::Math(Math::ExpM1);
    ln (floats) () = Operation::Math(Math::Ln);
    ln_1p (floats) () = Operation::Math(Math::Ln1p);
    log2 (floats) () = Operation::Math(Math::Log2);
    log10 (floats) () = Operation::Math(Math::Log10);
    sin (floats) () = Operation::Math(Math::Sin);
    cos (floats) () = Operation::Math(Math::Cos);
    tan (floats) () = Operation::Math(Math::Tan);
    asin (floats) () = Operation::Math(Math::Asin);
    acos (floats) () = Operation::Math(Math::Acos);
    atan (floats) () = Operation::Math(Math::Atan);
    sinh (floats) () = Operation::Math(Math::Sinh);
    cosh (floats) () = Operation::Math(Math::Cosh);
    tanh (floats) () = Operation::Math(Math::Tanh);
    asinh (floats) () = Operation::Math(Math::Asinh);
    acosh (floats) () = Operation::Math(Math::Acosh);
    atanh (floats) () = Operation::Math(Math::Atanh);
    cbrt (floats) () = Operation::Math(Math::Cbrt);
    atan2 (floats) (b) = Operation::Math(Math::Atan2);
    hypot (floats) (b) = Operation::Math(Math::Hypot);
    powf (floats) (b) = Operation::Math(Math::Pow);
}

/// The error function, which Rust does not have yet.
#[method]
fn erf<T: Float>(a: T) -> T {
    crate::lang::math::erf(a as T::Computed) as T
}

#[method]
fn rsqrt<T: Float>(a: T) -> T {
    forms!({ Ok(by_width([a], |[a]| 1.0 / a.sqrt(), |[a]| 1.0 / a.sqrt())) }, {
        apply(Operation::Math(Math::Rsqrt), &[a.id()])
    })
}

#[method(floats, halves)]
fn to_bits<T: Float>(a: T) -> <T as Numeric>::Bits {
    reinterpret(a)
}

#[method]
fn from_bits<T: Float>(bits: <T as Numeric>::Bits) -> T {
    reinterpret(bits)
}

#[method(floats)]
fn round<T: Float>(a: T) -> T {
    let (whole, half) = (a.trunc(), T::from_f32(0.5));
    select((a - whole).abs() >= half, whole + T::ONE.copysign(a), whole)
}

#[method(floats)]
fn fract<T: Float>(a: T) -> T {
    a - a.trunc()
}

#[method(floats)]
fn recip<T: Float>(a: T) -> T {
    T::ONE / a
}

#[method(floats)]
fn log<T: Float>(a: T, base: T) -> T {
    ((a as T::Computed).ln() / (base as T::Computed).ln()) as T
}

#[method(floats)]
fn sin_cos<T: Float>(a: T) -> (T, T) {
    (a.sin(), a.cos())
}

/// Rust leaves the rounding of its own `powi` open. This squares and multiplies, from the lowest bit.
#[method(floats)]
fn powi<T: Float>(a: T, exponent: i32) -> T {
    let (mut product, mut base, count) = (T::Computed::ONE, a as T::Computed, exponent.unsigned_abs());
    for bit in 0..32 - count.leading_zeros() {
        product = select(count >> bit & 1 != 0, product * base, product);
        base = base * base;
    }
    (if exponent < 0 { product.recip() } else { product }) as T
}

#[method(floats)]
fn to_degrees<T: Float>(a: T) -> T {
    (a as T::Computed * T::Computed::from_f64(const { 180.0 / std::f64::consts::PI })) as T
}

#[method(floats)]
fn to_radians<T: Float>(a: T) -> T {
    (a as T::Computed * (T::Computed::from_f64(std::f64::consts::PI) / T::Computed::from_f32(180.0))) as T
}

#[method(floats, halves)]
fn is_nan<T: Float>(a: T) -> bool {
    a != a
}

#[method(floats, halves)]
fn is_infinite<T: Float>(a: T) -> bool {
    a.abs() == T::INFINITY
}

#[method(floats, halves)]
fn is_finite<T: Float>(a: T) -> bool {
    a.abs() < T::INFINITY
}

#[method(floats, halves)]
fn is_sign_negative<T: Float>(a: T) -> bool {
    a.to_bits() >> (T::Bits::BITS - 1) != T::Bits::ZERO
}

#[method(floats, halves)]
fn is_sign_positive<T: Float>(a: T) -> bool {
    !a.is_sign_negative()
}

#[method(floats)]
fn total_cmp<T: Float>(a: T, b: &T) -> Ordering {
    let key = |float: T| float.to_bits() ^ select(float.is_sign_negative(), T::Bits::MAX, !(T::Bits::MAX >> 1));
    key(a).cmp(&key(*b))
}
