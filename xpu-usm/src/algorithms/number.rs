//! The types that algorithms work on.

use std::fmt::{Debug, Display};

use bytemuck::Pod;

/// An integer of up to 64 bits, `f32` or `f64`.
///
/// Integer sums wrap. Floats are ordered as by [`f32::total_cmp`]: negative NaNs, then -∞ to -0.0, then 0.0 to ∞, then
/// positive NaNs.
pub trait Number: Pod + Debug + Send + Sync + Sealed {}

/// A type of the indices that gather and scatter take: an integer of 32 or 64 bits. A negative index is out of range.
pub trait ElementIndex: Number + Display {}

impl ElementIndex for u32 {}
impl ElementIndex for u64 {}
impl ElementIndex for usize {}
impl ElementIndex for i32 {}
impl ElementIndex for i64 {}
impl ElementIndex for isize {}

/// The values are those of `cl/prelude.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Unsigned = 0,
    Signed = 1,
    Float = 2,
}

pub trait Sealed: Sized {
    const CLASS: Class;

    /// The sum, which wraps for integers.
    fn plus(left: Self, right: Self) -> Self;

    /// What was rounded off `term` when it was added to `start` to give `sum`. It is 0 if that is not finite.
    fn lost_in_sum(start: Self, term: Self, sum: Self) -> Self;

    /// What `as` makes of a position.
    fn from_position(position: usize) -> Self;

    /// What `as` makes of it as a position. A negative integer is then past any end.
    fn to_position(number: Self) -> u64;

    /// The unsigned integer of the same width that sorts as this number does.
    fn to_ordered(number: Self) -> u64;

    fn from_ordered(key: u64) -> Self;
}

macro_rules! numbers {
    ($class:ident, $plus:path: $($type:ty as $bits:ty),*) => {$(
        impl Number for $type {}

        impl Sealed for $type {
            const CLASS: Class = Class::$class;

            #[inline]
            fn plus(left: Self, right: Self) -> Self {
                $plus(left, right)
            }

            #[inline]
            fn lost_in_sum(start: Self, term: Self, sum: Self) -> Self {
                if Class::$class == Class::Float && (sum as f64).is_finite() { term - (sum - start) } else { 0 as Self }
            }

            #[inline]
            fn from_position(position: usize) -> Self {
                position as Self
            }

            #[inline]
            fn to_position(number: Self) -> u64 {
                number as u64
            }

            #[inline]
            fn to_ordered(number: Self) -> u64 {
                let bits = <$bits>::from_ne_bytes(number.to_ne_bytes());
                (bits ^ flipped_bits::<Self>(bits.leading_zeros() == 0) as $bits) as u64
            }

            #[inline]
            fn from_ordered(key: u64) -> Self {
                let key = key as $bits;
                Self::from_ne_bytes((key ^ flipped_bits::<Self>(key.leading_zeros() > 0) as $bits).to_ne_bytes())
            }
        }
    )*};
}

numbers!(Unsigned, Self::wrapping_add: u8 as u8, u16 as u16, u32 as u32, u64 as u64, usize as usize);
numbers!(Signed, Self::wrapping_add: i8 as u8, i16 as u16, i32 as u32, i64 as u64, isize as usize);
numbers!(Float, std::ops::Add::add: f32 as u32, f64 as u64);

/// The bits in which a number and its ordered key differ.
#[inline]
fn flipped_bits<T: Sealed>(is_negative: bool) -> u64 {
    match T::CLASS {
        Class::Unsigned => 0,
        Class::Float if is_negative => u64::MAX,
        Class::Signed | Class::Float => 1 << (8 * size_of::<T>() - 1),
    }
}
