//! The types that algorithms work on.

use std::fmt::{Debug, Display};

use bytemuck::Pod;

/// An integer of up to 64 bits, `f32` or `f64`.
///
/// Integer sums wrap. Floats are ordered as NumPy orders them: every NaN comes last, whatever its sign, and 0.0 equals
/// -0.0. The least and the greatest of some numbers is their first NaN, if they have one.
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

    fn is_nan(number: Self) -> bool;

    /// The unsigned integer of the same width that sorts as this number does.
    fn to_ordered(number: Self) -> u64;

    /// The number with this key, where each pattern of bits has a key of its own, as in `total_cmp`.
    fn from_total(key: u64) -> Self;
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
            fn is_nan(number: Self) -> bool {
                number.partial_cmp(&number).is_none()
            }

            #[inline]
            fn to_ordered(number: Self) -> u64 {
                // Adding 0.0 turns -0.0 into 0.0.
                let bits = <$bits>::from_ne_bytes((number + 0 as Self).to_ne_bytes());
                let key = bits ^ flipped_bits::<Self>(bits.leading_zeros() == 0) as $bits;
                (if Sealed::is_nan(number) { <$bits>::MAX } else { key }) as u64
            }

            #[inline]
            fn from_total(key: u64) -> Self {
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
