//! Roots, the remainder, and the error function.

use super::{coefficients::*, *};
use crate::lang::{
    approx,
    numbers::primitives::{least, select},
};

/// One step of Newton's method repairs what the logarithm has lost.
#[function]
pub(super) fn cbrt<T: Float>(x: T) -> T {
    let rough = exp2(log2(x.abs()) * number(1.0 / 3.0));
    let root = (x.abs() / (rough * rough) - rough).mul_add(number(1.0 / 3.0), rough);
    select((x == T::ZERO) | x.is_infinite(), x, root.copysign(x))
}

#[function]
pub(super) fn rsqrt<T: Float>(x: T) -> T {
    if const { is_double::<T>() } {
        return x.sqrt().recip();
    }
    // The hardware would take a subnormal for 0.
    let (x, is_subnormal) = (x as f32, (x as f32).abs() < f32::MIN_POSITIVE);
    let root = approx::rsqrt(select(is_subnormal, x * 16_777_216.0, x));
    select(is_subnormal, root * 4096.0, root) as T
}

#[function]
pub(super) fn hypot<T: Float>(x: T, y: T) -> T {
    // The squares are taken at a scale where they neither overflow nor vanish.
    let (larger, reach) = (x.abs().max(y.abs()), const { bias::<T>() } / 3);
    let shift = select(
        larger > power_of_two(reach),
        -2 * reach,
        select(larger < power_of_two(-reach), 2 * reach + reach / 4, 0),
    );
    let (a, b) = (x * power_of_two(shift), y * power_of_two(shift));
    select(x.is_infinite() | y.is_infinite(), T::INFINITY, a.mul_add(a, b * b).sqrt() * power_of_two(-shift))
}

/// A finite number's size, as an integer and its exponent's field. A subnormal has that of the least normal number.
#[function]
fn taken_apart<T: Float>(x: T) -> (u64, u32) {
    let (bits, shift) = (x.abs().to_bits() as u64, const { fraction_bits::<T>() });
    let field = ((bits >> shift) as u32).max(1);
    (bits - ((field as u64 - 1) << shift), field)
}

/// `x % y`, which is exact. It is the long division of two integers, as many bits at a time as fit a word.
#[function]
pub(super) fn remainder<T: Float>(x: T, y: T) -> T {
    if !x.is_finite() | (y != y) | (y == T::ZERO) {
        return T::NAN;
    }
    if x.abs() < y.abs() {
        return x;
    }
    let ((mut rest, mut field), (divisor, least_field), shift) =
        (taken_apart(x), taken_apart(y), const { fraction_bits::<T>() });
    loop {
        let step = least(field - least_field, 63 - shift);
        (rest, field) = ((rest << step) % divisor, field - step);
        if field == least_field {
            return scaled(rest as T, (field - shift) as i32 - const { bias::<T>() }).copysign(x);
        }
    }
}

#[function]
pub(crate) fn erf<T: Float>(x: T) -> T {
    if x.abs() > T::ONE {
        let beyond_two = least(x.abs(), by_type(4.0, 6.0)) - number(2.0);
        (T::ONE - exp_of_sum(polynomial(beyond_two, ERF_TAIL), T::ZERO)).copysign(x)
    } else {
        x.mul_add(polynomial(x * x, ERF), x)
    }
}
