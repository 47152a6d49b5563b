//! `exp`, and the functions that are made of it.

use super::{coefficients::*, *};
use crate::lang::{approx, numbers::primitives::select};

/// `x`, or the nearer of two limits. A NaN stays one.
#[function]
fn within<T: Float>(x: T, least: T, most: T) -> T {
    select(x < least, least, select(x > most, most, x))
}

/// `e^r - 1`, for `r` within ln(2)/2 of 0.
#[function]
fn near_zero<T: Float>(r: T) -> T {
    (r * r).mul_add(polynomial(r, EXP), r)
}

/// `p` and `k`, where `e^(x + little) = (1 + p) 2^k`. `x` is within the range whose powers the type has, or a little beyond.
#[function]
fn reduced<T: Float>(x: T, little: T) -> (T, i32) {
    let ((whole, exponent), [high, low]) = (nearest(x, number(std::f64::consts::LOG2_E)), pieces::<T, 2>(LN_2));
    (near_zero(whole.mul_add(-high, x) + whole.mul_add(-low, little)), exponent)
}

/// `e^(x + little) * 2^shift`, to within one unit in the last place, by arithmetic alone.
#[function]
fn shifted_exp<T: Float>(x: T, little: T, shift: i32) -> T {
    let limited = within(x, by_type(-110.0, -750.0), by_type(95.0, 720.0));
    let (rest, exponent) = reduced(limited, select(limited == x, little, T::ZERO));
    scaled(rest + T::ONE, exponent + shift)
}

#[function]
pub(super) fn exp_of_sum<T: Float>(x: T, little: T) -> T {
    shifted_exp(x, little, 0)
}

/// For `f32` the hardware's 2^r does the work. A power of two from 2^-126 to 2^126 is taken out first, and whatever lies
/// beyond those is left in `r`, so that the result overflows or becomes subnormal by itself.
#[function]
pub(super) fn exp<T: Float>(x: T) -> T {
    if const { is_double::<T>() } {
        return exp_of_sum(x, T::ZERO);
    }
    const LARGE: f32 = (3 << 22) as f32;
    let (x, [high, low]) = (x as f32, LOG2_E.0);
    // The low bits of `biased` are the exponent's field, from 1 to 253.
    let biased = saturated(x.mul_add(high / 252.0, 0.5)).mul_add(252.0, LARGE + 1.0);
    let rest = x.mul_add(low, x.mul_add(high, LARGE + 127.0 - biased));
    (approx::exp2(rest) * f32::from_bits(biased.to_bits() << 23)) as T
}

/// Clamped to lie from 0 to 1, which costs a GPU nothing.
#[function]
fn saturated(x: f32) -> f32 {
    forms!({ Ok(x.max(0.0).min(1.0)) }, { symbolic::apply(Operation::Saturate, &[x.id()]) })
}

#[function]
pub(crate) fn exp2<T: Float>(x: T) -> T {
    let x = within(x, by_type(-160.0, -1080.0), by_type(130.0, 1030.0));
    let (whole, exponent) = nearest(x, T::ONE);
    scaled(near_zero((x - whole) * number(std::f64::consts::LN_2)) + T::ONE, exponent)
}

#[function]
pub(super) fn exp_m1<T: Float>(x: T) -> T {
    let (rest, exponent) = reduced(within(x, number(-40.0), by_type(89.0, 710.0)), T::ZERO);
    // Half of the power exists even where the result is about to overflow.
    let half: T = power_of_two(exponent - 1);
    select(exponent == 0, rest.copysign(x), half.mul_add(rest, half - number(0.5)) * number(2.0))
}

#[function]
pub(super) fn sinh<T: Float>(x: T) -> T {
    let size = if x.abs() > number(20.0) {
        shifted_exp(x.abs(), T::ZERO, -1)
    } else {
        let rest = exp_m1(x.abs());
        // Halving the sum would round a subnormal.
        select(rest < T::EPSILON, x, (rest + rest / (rest + T::ONE)) * number(0.5))
    };
    size.copysign(x)
}

#[function]
pub(super) fn cosh<T: Float>(x: T) -> T {
    let half = shifted_exp(x.abs(), T::ZERO, -1);
    half + number::<T>(0.25) / half
}

#[function]
pub(super) fn tanh<T: Float>(x: T) -> T {
    let falling = if const { is_double::<T>() } {
        (exp(x.abs() * number(2.0)) + T::ONE).recip()
    } else {
        approx::recip(approx::exp2(x.abs() as f32 * (2.0 * std::f32::consts::LOG2_E)) + 1.0) as T
    };
    select(x.abs() < number(0.6), odd(x, TANH), falling.mul_add(number(-2.0), T::ONE).copysign(x))
}
