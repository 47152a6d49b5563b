//! `ln`, and the functions that are made of it.

use super::{coefficients::*, *};
use crate::{Integer, Numeric, lang::numbers::primitives::select};

/// `f` and `k`, where `x = (1 + f) 2^k` and `f` is within 1/3 of 0. `x` is positive and finite.
#[function]
fn split<T: Float>(x: T) -> (T, T) {
    let shift = const { fraction_bits::<T>() };
    let is_subnormal = x < power_of_two(1 - const { bias::<T>() });
    let bits = select(is_subnormal, x * power_of_two(shift as i32), x).to_bits();
    // Taking the bits of 2/3 away leaves `k` in the exponent's field, with its sign.
    let field = (bits - number::<T>(2.0 / 3.0).to_bits()) & (T::Bits::MAX << shift);
    let high = (field >> (T::Bits::BITS - 32)) as i32;
    let unit = power_of_two::<T>(T::Bits::BITS as i32 - 32 - shift as i32);
    (T::from_bits(bits - field) - T::ONE, (high as T).mul_add(unit, select(is_subnormal, -(shift as T), T::ZERO)))
}

/// What `of_parts` makes of `ln(1 + f)` and `k`, or the logarithm of 0, ∞ or a negative number.
#[function]
fn logarithm<T: Float>(x: T, of_parts: impl Fn(T, T) -> T) -> T {
    let (f, exponent) = split(x);
    let usual = of_parts((f * polynomial(f, LN)).mul_add(f, f), exponent);
    // The product is ∞ for ∞, and NaN for what is negative or NaN.
    let is_usual = x.to_bits() < T::INFINITY.to_bits();
    select(x == T::ZERO, T::NEG_INFINITY, select(is_usual, usual, x.mul_add(T::INFINITY, T::INFINITY)))
}

#[function]
pub(super) fn ln<T: Float>(x: T) -> T {
    logarithm(x, |near, exponent| exponent.mul_add(number(std::f64::consts::LN_2), near))
}

#[function]
pub(super) fn log2<T: Float>(x: T) -> T {
    logarithm(x, |near, exponent| near.mul_add(number(std::f64::consts::LOG2_E), exponent))
}

#[function]
pub(super) fn log10<T: Float>(x: T) -> T {
    let ([e_high, e_low], [two_high, two_low]) = (pieces::<T, 2>(LOG10_E), pieces::<T, 2>(LOG10_2));
    logarithm(x, |near, exponent| {
        let (whole, lost) = exact_product(exponent, two_high);
        whole + near.mul_add(e_high, near.mul_add(e_low, exponent.mul_add(two_low, lost)))
    })
}

#[function]
pub(super) fn ln_1p<T: Float>(x: T) -> T {
    let sum = x + T::ONE;
    // What the sum has lost changes the logarithm by its share of the sum.
    let correction = select((sum > T::ZERO) & (sum < T::INFINITY), (x - (sum - T::ONE)) / sum, T::ZERO);
    select(
        sum == T::ONE,
        x,
        logarithm(sum, |near, exponent| exponent.mul_add(number(std::f64::consts::LN_2), near + correction)),
    )
}

/// For a number beside whose square 1 is nothing.
#[function]
fn ln_of_twice<T: Float>(x: T) -> T {
    logarithm(x, |near, exponent| (exponent + T::ONE).mul_add(number(std::f64::consts::LN_2), near))
}

#[function]
pub(super) fn asinh<T: Float>(x: T) -> T {
    let (size, square) = (x.abs(), x * x);
    (if size > number(3e8) { ln_of_twice(size) } else { ln_1p(size + square / (T::ONE + (square + T::ONE).sqrt())) })
        .copysign(x)
}

#[function]
pub(super) fn acosh<T: Float>(x: T) -> T {
    let above = select(x < T::ONE, T::NAN, x - T::ONE);
    if x > number(3e8) { ln_of_twice(x) } else { ln_1p(above + above.mul_add(above, above + above).sqrt()) }
}

#[function]
pub(super) fn atanh<T: Float>(x: T) -> T {
    let size = x.abs();
    (ln_1p((size + size) / (T::ONE - size)) * number(0.5)).copysign(x)
}

/// `ln(x)` as the sum of two floats, since `pow` multiplies its error by up to 745. `x` is positive and finite.
#[function]
fn precise_ln<T: Float>(x: T) -> (T, T) {
    // ln(1 + f) = 2 atanh(s), where s = f / (2 + f).
    let (f, exponent) = split(x);
    let (below, below_low) = exact_sum(number(2.0), f);
    let s = f / below;
    let s_low = s.mul_add(-below_low, s.mul_add(-below, f)) / below;
    let (square, square_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(square, s);
    let ([third_high, third_low], [two_high, two_low]) = (pieces::<T, 2>(TWO_THIRDS), pieces::<T, 2>(LN_2));
    let (term, term_low) = exact_product(cube, third_high);
    let term_low = square_low
        .mul_add(s, cube_low)
        .mul_add(third_high, cube.mul_add(square.mul_add(polynomial(square, LN_TAIL), third_low), term_low));
    let (near, near_low) = exact_sum(s + s, term);
    let near_low = near_low + (s_low + s_low).mul_add(square.mul_add(square + T::ONE, T::ONE), term_low);
    let (whole, whole_low) = exact_product(exponent, two_high);
    let (sum, sum_low) = exact_sum(whole, near);
    exact_sum(sum, sum_low + (near_low + exponent.mul_add(two_low, whole_low)))
}

#[function]
pub(super) fn pow<T: Float>(x: T, y: T) -> T {
    let (size, is_integer) = (x.abs(), y.trunc() == y);
    let (high, low) = precise_ln(size);
    let (product, lost) = exact_product(high, y);
    let usual = exp_of_sum(product, low.mul_add(y, lost));
    let extreme = select((size > T::ONE) == (y > T::ZERO), T::INFINITY, T::ZERO);
    let is_extreme = (size == T::ZERO) | (size == T::INFINITY) | y.is_infinite();
    let power = select(size == T::ONE, T::ONE, select(is_extreme, extreme, usual));
    let is_odd = is_integer & ((y * number(0.5)).trunc() != y * number(0.5));
    let has_no_value = (x != x) | (y != y) | ((x < T::ZERO) & x.is_finite() & !is_integer);
    select(
        (x == T::ONE) | (y == T::ZERO),
        T::ONE,
        select(has_no_value, T::NAN, select(is_odd, power.copysign(x), power)),
    )
}
