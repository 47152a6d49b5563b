//! The circular functions, and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{coefficients::*, *};
use crate::lang::numbers::primitives::{high_product, select};

/// `r` and `k`, where `x = r + k π/2` and `r` is within about π/4 of 0. Only the low two bits of `k` count.
#[function]
fn reduced<T: Float>(x: T) -> (T, i32) {
    let ((whole, quadrant), [first, second, third]) = (nearest(x, number(FRAC_2_PI)), pieces::<T, 3>(HALF_PI));
    let mut found = (whole.mul_add(-third, whole.mul_add(-second, whole.mul_add(-first, x))), quadrant);
    if x.abs() > by_type(3e4, 1e9) {
        let (rest, quadrant) = reduced_exactly(x.abs() as f64);
        found = (select(x < T::ZERO, -rest, rest) as T, select(x < T::ZERO, -quadrant, quadrant));
    }
    found
}

/// The same for a large positive number, by Payne and Hanek's method. Of its product with 2/π, only the two bits before the
/// point and those after it matter. They come from 192 bits of 2/π, at a place that the exponent decides.
#[function]
fn reduced_exactly(x: f64) -> (f64, i32) {
    let (significand, place) =
        (x.to_bits() & ((1 << 52) - 1) | 1 << 52, (x.to_bits() >> 52) as usize - (1075 + 2 - 64));
    let window = |word: usize| {
        TWO_OVER_PI[place / 64 + word] << (place % 64) | TWO_OVER_PI[place / 64 + word + 1] >> 1 >> (63 - place % 64)
    };
    let (middle, carry) = (significand * window(1)).overflowing_add(high_product(significand, window(2)));
    let top = significand * window(0) + high_product(significand, window(1)) + carry as u64;
    // A fraction from 1/2 on reads as a negative one, which belongs to the next quadrant.
    let fraction = (top << 2 | middle >> 62) as i64;
    let turns = ((middle << 2) as f64).mul_add(power_of_two(-64), fraction as f64);
    // The difference is NaN for ∞.
    (turns.mul_add(FRAC_PI_2 * power_of_two::<f64>(-64), x - x), (top >> 62) as i32 + (fraction < 0) as i32)
}

#[function]
fn sine_and_cosine<T: Float>(r: T) -> (T, T) {
    // With 0 added, the cube keeps -0.0 from becoming 0.0.
    let (square, cube) = (r * r, r.mul_add(r * r, T::ZERO));
    (cube.mul_add(polynomial(square, SIN), r), square.mul_add(polynomial(square, COS), T::ONE))
}

/// `sin(x + quarters * π/2)`
#[function]
fn turned<T: Float>(x: T, quarters: i32) -> T {
    let (rest, quadrant) = reduced(x);
    let ((sine, cosine), quadrant) = (sine_and_cosine(rest), quadrant + quarters);
    let value = select(quadrant & 1 == 0, sine, cosine);
    select(quadrant & 2 == 0, value, -value)
}

#[function]
pub(super) fn sin<T: Float>(x: T) -> T {
    turned(x, 0)
}

#[function]
pub(super) fn cos<T: Float>(x: T) -> T {
    turned(x, 1)
}

#[function]
pub(super) fn tan<T: Float>(x: T) -> T {
    let (rest, quadrant) = reduced(x);
    let ((sine, cosine), is_even) = (sine_and_cosine(rest), quadrant & 1 == 0);
    select(is_even, sine, -cosine) / select(is_even, cosine, sine)
}

/// `quarters * π/2 - angle`
#[function]
fn complement<T: Float>(quarters: f64, angle: T) -> T {
    let [high, low, _] = pieces::<T, 3>(HALF_PI);
    high * number(quarters) - (angle - low * number(quarters))
}

/// The arcsine of a small `x`. For one near ±1, where that is steep, it is that of the half angle's sine.
#[function]
fn small_arcsine<T: Float>(x: T) -> (T, bool) {
    let is_halved = x.abs() > number(0.5);
    (odd(select(is_halved, ((T::ONE - x.abs()) * number(0.5)).sqrt(), x), ASIN), is_halved)
}

#[function]
pub(super) fn asin<T: Float>(x: T) -> T {
    let (angle, is_halved) = small_arcsine(x);
    select(is_halved, complement(1.0, angle + angle).copysign(x), angle)
}

#[function]
pub(super) fn acos<T: Float>(x: T) -> T {
    let (angle, is_halved) = small_arcsine(x);
    select(is_halved, select(x < T::ZERO, complement(2.0, angle + angle), angle + angle), complement(1.0, angle))
}

#[function]
pub(super) fn atan<T: Float>(x: T) -> T {
    let is_steep = x.abs() > T::ONE;
    let angle = odd(select(is_steep, x.abs().recip(), x), ATAN);
    select(is_steep, complement(1.0, angle), angle).copysign(x)
}

#[function]
pub(super) fn atan2<T: Float>(y: T, x: T) -> T {
    let (rise, run) = (y.abs(), x.abs());
    let (small, large) = (select(rise > run, run, rise), select(rise > run, rise, run));
    // Two zeros or two infinities have no quotient.
    let angle = odd(select(small == large, select(large == T::ZERO, T::ZERO, T::ONE), small / large), ATAN);
    let angle = select(rise > run, complement(1.0, angle), angle);
    select(x.is_sign_negative(), complement(2.0, angle), angle).copysign(y)
}
