//! The methods of integers.

use xpu_kernel_macros::method;

use super::{
    convert::Unsigned,
    primitives::{high_product, negated, select},
};
use crate::{Integer, Numeric, ir::Operation, lang::symbolic::apply};

#[method(signed, unsigned)]
fn wrapping_shl<T: Integer>(a: T, amount: u32) -> T {
    a << amount
}

#[method(signed, unsigned)]
fn wrapping_shr<T: Integer>(a: T, amount: u32) -> T {
    a >> amount
}

#[method(signed, unsigned)]
fn rotate_left<T: Integer>(a: T, amount: u32) -> T {
    ((a as T::Bits) << amount | (a as T::Bits) >> negated(amount)) as T
}

#[method(signed, unsigned)]
fn rotate_right<T: Integer>(a: T, amount: u32) -> T {
    a.rotate_left(negated(amount))
}

#[method(signed, unsigned)]
fn pow<T: Integer>(a: T, exponent: u32) -> T {
    let (mut product, mut base) = (T::ONE, a);
    for bit in 0..32 - exponent.leading_zeros() {
        product = select(exponent >> bit & 1 != 0, product * base, product);
        base = base * base;
    }
    product
}

#[method(signed, unsigned)]
fn wrapping_pow<T: Integer>(a: T, exponent: u32) -> T {
    a.pow(exponent)
}

#[method(signed, unsigned)]
fn overflowing_add<T: Integer>(a: T, b: T) -> (T, bool) {
    (a + b, (a + b < a) != (b < T::ZERO))
}

#[method(signed, unsigned)]
fn overflowing_sub<T: Integer>(a: T, b: T) -> (T, bool) {
    (a - b, (a < b) != (a - b < T::ZERO))
}

#[method(signed, unsigned)]
fn overflowing_mul<T: Integer>(a: T, b: T) -> (T, bool) {
    (a * b, high_product(a, b) != select(a * b < T::ZERO, !T::ZERO, T::ZERO))
}

#[method(signed, unsigned)]
fn overflowing_neg<T: Integer>(a: T) -> (T, bool) {
    T::ZERO.overflowing_sub(a)
}

#[method(signed, unsigned)]
fn overflowing_shl<T: Integer>(a: T, amount: u32) -> (T, bool) {
    (a << amount, amount >= T::BITS)
}

#[method(signed, unsigned)]
fn overflowing_shr<T: Integer>(a: T, amount: u32) -> (T, bool) {
    (a >> amount, amount >= T::BITS)
}

macro_rules! checked {
    ($($name:ident($($operand:ident: $ty:ty)?) = $overflowing:ident;)*) => {$(
        #[method(signed, unsigned)]
        fn $name<T: Integer>(a: T $(, $operand: $ty)?) -> Option<T> {
            let (result, has_overflowed) = a.$overflowing($($operand)?);
            (!has_overflowed).then_some(result)
        }
    )*};
}

checked! {
    checked_add(b: T) = overflowing_add;
    checked_sub(b: T) = overflowing_sub;
    checked_mul(b: T) = overflowing_mul;
    checked_neg() = overflowing_neg;
    checked_shl(amount: u32) = overflowing_shl;
    checked_shr(amount: u32) = overflowing_shr;
}

#[method(signed)]
fn checked_abs<T: Integer>(a: T) -> Option<T> {
    (a.abs() >= T::ZERO).then_some(a.abs())
}

#[method(signed, unsigned)]
fn checked_div<T: Integer>(a: T, b: T) -> Option<T> {
    if b == T::ZERO || (b < T::ZERO && b == !T::ZERO && a == T::MIN) { None } else { Some(a / b) }
}

#[method(signed, unsigned)]
fn checked_rem<T: Integer>(a: T, b: T) -> Option<T> {
    a.checked_div(b).map(|quotient| a - quotient * b)
}

#[method(signed, unsigned)]
fn checked_pow<T: Integer>(a: T, exponent: u32) -> Option<T> {
    let mut product = T::ONE;
    for bit in (0..32 - exponent.leading_zeros()).rev() {
        product = product.checked_mul(product)?.checked_mul(select(exponent >> bit & 1 != 0, a, T::ONE))?;
    }
    Some(product)
}

#[method(signed, unsigned)]
fn saturating_add<T: Integer>(a: T, b: T) -> T {
    let (sum, has_overflowed) = a.overflowing_add(b);
    select(has_overflowed, select(b < T::ZERO, T::MIN, T::MAX), sum)
}

#[method(signed, unsigned)]
fn saturating_sub<T: Integer>(a: T, b: T) -> T {
    if T::MIN == T::ZERO {
        // In this form its checks can be hoisted from a loop.
        a.max(b) - b
    } else {
        let (difference, has_overflowed) = a.overflowing_sub(b);
        select(has_overflowed, select(b < T::ZERO, T::MAX, T::MIN), difference)
    }
}

#[method(signed, unsigned)]
fn saturating_mul<T: Integer>(a: T, b: T) -> T {
    let (product, has_overflowed) = a.overflowing_mul(b);
    select(has_overflowed, select((a < T::ZERO) == (b < T::ZERO), T::MAX, T::MIN), product)
}

#[method(unsigned)]
fn div_ceil<T: Integer>(a: T, b: T) -> T {
    a / b + ((a % b != T::ZERO) & ((a < T::ZERO) == (b < T::ZERO))) as T
}

#[method(unsigned)]
fn next_multiple_of<T: Integer + Unsigned>(a: T, b: T) -> T {
    select(a % b == T::ZERO, a, a + (b - a % b))
}

#[method(unsigned)]
fn is_multiple_of<T: Integer + Unsigned>(a: T, b: T) -> bool {
    if b == T::ZERO { a == T::ZERO } else { a % b == T::ZERO }
}

#[method(unsigned)]
fn is_power_of_two<T: Integer + Unsigned>(a: T) -> bool {
    a.count_ones() == 1
}

#[method(unsigned)]
fn next_power_of_two<T: Integer + Unsigned>(a: T) -> T {
    select(a <= T::ONE, T::ONE, (T::ONE + T::ONE) << (T::BITS - 1 - (a - T::ONE).leading_zeros()))
}

#[method(signed)]
fn is_positive<T: Integer>(a: T) -> bool {
    a > T::ZERO
}

#[method(signed)]
fn is_negative<T: Integer>(a: T) -> bool {
    a < T::ZERO
}

#[method(signed, unsigned)]
fn abs_diff<T: Integer>(a: T, b: T) -> <T as Numeric>::Bits {
    select(a < b, b - a, a - b) as T::Bits
}

#[method(signed)]
fn unsigned_abs<T: Integer>(a: T) -> <T as Numeric>::Bits {
    a.abs() as T::Bits
}

#[method(signed, unsigned)]
fn count_ones<T: Integer>(a: T) -> u32 {
    forms!({ Ok(T::ones(a)) }, { apply(Operation::CountOnes, &[a.id()]) })
}

#[method(signed, unsigned)]
fn leading_zeros<T: Integer>(a: T) -> u32 {
    forms!({ Ok(T::zeros_in_front(a)) }, { apply(Operation::LeadingZeros, &[a.id()]) })
}

#[method(signed, unsigned)]
fn reverse_bits<T: Integer>(a: T) -> T {
    forms!({ Ok(T::reversed(a)) }, { apply(Operation::ReverseBits, &[a.id()]) })
}

#[method(signed, unsigned)]
fn count_zeros<T: Integer>(a: T) -> u32 {
    (!a).count_ones()
}

#[method(signed, unsigned)]
fn leading_ones<T: Integer>(a: T) -> u32 {
    (!a).leading_zeros()
}

#[method(signed, unsigned)]
fn trailing_zeros<T: Integer>(a: T) -> u32 {
    (!a & (a - T::ONE)).count_ones()
}

#[method(signed, unsigned)]
fn trailing_ones<T: Integer>(a: T) -> u32 {
    (!a).trailing_zeros()
}

#[method(signed, unsigned)]
fn swap_bytes<T: Integer>(a: T) -> T {
    let mut swapped = 0u64;
    for byte in 0..T::BITS / 8 {
        swapped = swapped << 8 | (a >> (8 * byte)) as u8 as u64;
    }
    swapped as T
}

#[method(signed, unsigned)]
fn ilog2<T: Integer>(a: T) -> u32 {
    assert!(a > T::ZERO, "logarithm of an integer that is not positive");
    T::BITS - 1 - a.leading_zeros()
}

#[method(signed, unsigned)]
fn ilog10<T: Integer>(a: T) -> u32 {
    // Ten is more than 2^3, so this many divisions are enough.
    let (mut rest, mut digits) = (a, 0);
    for _ in 0..a.ilog2() / 3 {
        rest = rest / T::from_f32(10.0);
        digits += (rest != T::ZERO) as u32;
    }
    digits
}

#[method(signed, unsigned)]
fn isqrt<T: Integer>(a: T) -> T {
    assert!(a >= T::ZERO, "square root of a negative integer");
    let mut root = T::Bits::ZERO;
    for bit in (0..T::BITS / 2).rev() {
        let tried = root | T::Bits::ONE << bit;
        root = select(tried * tried <= a as T::Bits, tried, root);
    }
    root as T
}
