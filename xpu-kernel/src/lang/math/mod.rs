//! Our own `exp`, `ln`, `sin` and their kin, for targets that have only rough ones, and `erf` for all.
//!
//! Each is written once, for `f32` and `f64`: it reduces its argument to a short interval, and there evaluates a polynomial
//! from `scripts/generate-coefficients`. They call each other by name, and never use a float's method that is one of them.

mod coefficients;
mod exponentials;
mod logarithms;
mod others;
mod trigonometry;

pub(super) use exponentials::exp2;
use exponentials::*;
use logarithms::*;
pub(super) use others::erf;
use others::*;
use trigonometry::*;

use super::{
    numbers::primitives::is_double,
    symbolic::{self, Val, parameter},
};
use crate::{
    Float, function,
    ir::{Math, Operation, Scalar},
};

/// Records a kernel that takes the operands as values, and stores the result in its item, if the operation is one of these.
pub(crate) fn symbolic_of(operation: Operation, ty: Scalar) -> Option<impl Fn()> {
    fn record<T: Float>(operation: Operation) {
        let [a, b]: [Val<T>; 2] = ["a", "b"].map(parameter::value);
        let result = match operation {
            Operation::Math(Math::Exp) => exp::symbolic(a),
            Operation::Math(Math::Exp2) => exp2::symbolic(a),
            Operation::Math(Math::ExpM1) => exp_m1::symbolic(a),
            Operation::Math(Math::Ln) => ln::symbolic(a),
            Operation::Math(Math::Ln1p) => ln_1p::symbolic(a),
            Operation::Math(Math::Log2) => log2::symbolic(a),
            Operation::Math(Math::Log10) => log10::symbolic(a),
            Operation::Math(Math::Sin) => sin::symbolic(a),
            Operation::Math(Math::Cos) => cos::symbolic(a),
            Operation::Math(Math::Tan) => tan::symbolic(a),
            Operation::Math(Math::Asin) => asin::symbolic(a),
            Operation::Math(Math::Acos) => acos::symbolic(a),
            Operation::Math(Math::Atan) => atan::symbolic(a),
            Operation::Math(Math::Sinh) => sinh::symbolic(a),
            Operation::Math(Math::Cosh) => cosh::symbolic(a),
            Operation::Math(Math::Tanh) => tanh::symbolic(a),
            Operation::Math(Math::Asinh) => asinh::symbolic(a),
            Operation::Math(Math::Acosh) => acosh::symbolic(a),
            Operation::Math(Math::Atanh) => atanh::symbolic(a),
            Operation::Math(Math::Cbrt) => cbrt::symbolic(a),
            Operation::Math(Math::Recip) => super::numbers::recip::symbolic(a),
            Operation::Math(Math::Rsqrt) => rsqrt::symbolic(a),
            Operation::Math(Math::Atan2) => atan2::symbolic(a, b),
            Operation::Math(Math::Hypot) => hypot::symbolic(a, b),
            Operation::Math(Math::Pow) => pow::symbolic(a, b),
            _ => remainder::symbolic(a, b),
        };
        symbolic::assign(symbolic::dereference(parameter::item_mut("result")), result);
    }
    let record = if ty == Scalar::F32 { record::<f32> } else { record::<f64> };
    (ty.is_float() && matches!(operation, Operation::Math(_) | Operation::Rem)).then_some(move || record(operation))
}

/// The bits of a significand after its point.
const fn fraction_bits<T: Float>() -> u32 {
    if is_double::<T>() { 52 } else { 23 }
}

/// What the exponent's field holds for 1.
const fn bias<T: Float>() -> i32 {
    if is_double::<T>() { 1023 } else { 127 }
}

#[function]
fn number<T: Float>(value: f64) -> T {
    value as T
}

/// The first for `f32`, and the second for `f64`.
#[function]
fn by_type<T: Float>(single: f64, double: f64) -> T {
    (if const { is_double::<T>() } { double } else { single }) as T
}

/// The pieces of a constant, for this type.
#[function]
fn pieces<T: Float, const N: usize>(both: ([f32; N], [f64; N])) -> [T; N] {
    if const { is_double::<T>() } { both.1.map(|piece| piece as T) } else { both.0.map(|piece| piece as T) }
}

#[function]
fn horner<T: Float, C: Float, const N: usize>(x: T, coefficients: [C; N]) -> T {
    let mut sum = coefficients[0] as T;
    for power in 1..N {
        sum = sum.mul_add(x, coefficients[power] as T);
    }
    sum
}

#[function]
fn polynomial<T: Float, const N: usize, const M: usize>(x: T, both: ([f32; N], [f64; M])) -> T {
    if const { is_double::<T>() } { horner(x, both.1) } else { horner(x, both.0) }
}

/// `x + x³ P(x²)`, with the sign of a zero.
#[function]
fn odd<T: Float, const N: usize, const M: usize>(x: T, both: ([f32; N], [f64; M])) -> T {
    (x * x * x).mul_add(polynomial(x * x, both), x).copysign(x)
}

/// The integer that is nearest to `x * factor`, as a float and as its low 32 bits. Adding a large number rounds to it.
#[function]
fn nearest<T: Float>(x: T, factor: T) -> (T, i32) {
    let large = (3u64 << const { fraction_bits::<T>() - 1 }) as T;
    let sum = x.mul_add(factor, large);
    (sum - large, sum.to_bits() as i32 - large.to_bits() as i32)
}

/// For an exponent that a normal number can have.
#[function]
fn power_of_two<T: Float>(exponent: i32) -> T {
    T::from_bits(((exponent + const { bias::<T>() }) as T::Bits) << const { fraction_bits::<T>() })
}

/// `x * 2^exponent`, for one of up to twice that range.
#[function]
fn scaled<T: Float>(x: T, exponent: i32) -> T {
    x * power_of_two(exponent >> 1) * power_of_two::<T>(exponent - (exponent >> 1))
}

/// The rounded sum, and what that has lost. The first is 0, or at least as large as the second.
#[function]
fn exact_sum<T: Float>(large: T, small: T) -> (T, T) {
    (large + small, small - (large + small - large))
}

#[function]
fn exact_product<T: Float>(a: T, b: T) -> (T, T) {
    (a * b, a.mul_add(b, -(a * b)))
}
