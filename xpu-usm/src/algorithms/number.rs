//! How the built-in methods add and order numbers on the host.

use std::fmt::Display;

use xpu_kernel::{Integer, Numeric};

/// A type of the indices that gather and scatter take: an integer of 32 or 64 bits. A negative index is out of range.
pub trait ElementIndex: Integer + Display {}

impl ElementIndex for u32 {}
impl ElementIndex for u64 {}
impl ElementIndex for usize {}
impl ElementIndex for i32 {}
impl ElementIndex for i64 {}
impl ElementIndex for isize {}

/// The values are those of `cl/prelude.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Unsigned = 0,
    Signed = 1,
    Float = 2,
}

/// What the algorithms need to know of any number. The compiler folds all that depends only on the type.
pub(crate) trait Classified: Numeric {
    /// Whether it is a 16-bit float, whose sums are taken in `f32`.
    const IS_NARROW: bool = size_of::<Self>() < size_of::<Self::Wide>();
    /// The top bit.
    const SIGN: u64 = 1 << (8 * size_of::<Self>() - 1);
    /// All of its bits.
    const ALL: u64 = Self::SIGN | (Self::SIGN - 1);

    #[inline]
    fn class() -> Class {
        match (Self::from_f32(0.5) > Self::ZERO, Self::MIN < Self::ZERO) {
            (true, _) => Class::Float,
            (false, true) => Class::Signed,
            (false, false) => Class::Unsigned,
        }
    }

    /// The bits of ∞, or 0 for an integer.
    #[inline]
    fn infinity() -> u64 {
        if Self::class() == Class::Float { Self::bits(Self::from_f32(f32::INFINITY)) } else { 0 }
    }

    #[inline]
    fn bits(number: Self) -> u64 {
        convert::<Self::Bits, u64>(bytemuck::cast(number))
    }

    #[inline]
    fn is_nan(number: Self) -> bool {
        Self::class() == Class::Float && Self::bits(number) & !Self::SIGN > Self::infinity()
    }

    /// What was rounded off `term` when it was added to `start` to give `sum`. It is 0 if that is not finite.
    #[inline]
    fn lost_in_sum(start: Self, term: Self, sum: Self) -> Self {
        if Self::class() == Class::Float && sum.to_f64().is_finite() { term - (sum - start) } else { Self::ZERO }
    }

    /// The unsigned integer of the same width that sorts as this number does.
    #[inline]
    fn to_ordered(number: Self) -> u64 {
        // -0.0 gets the bits of 0.0.
        let bits = if number == Self::ZERO { 0 } else { Self::bits(number) };
        if Self::is_nan(number) { Self::ALL } else { bits ^ Self::flipped_bits(bits & Self::SIGN != 0) }
    }

    /// The number with this key, where each pattern of bits has a key of its own, as in `total_cmp`.
    #[inline]
    fn from_total(key: u64) -> Self {
        bytemuck::cast(convert::<u64, Self::Bits>(key ^ Self::flipped_bits(key & Self::SIGN == 0)))
    }

    /// The bits in which a number and its ordered key differ.
    #[inline]
    fn flipped_bits(is_negative: bool) -> u64 {
        match Self::class() {
            Class::Unsigned => 0,
            Class::Float if is_negative => Self::ALL,
            Class::Signed | Class::Float => Self::SIGN,
        }
    }
}

impl<T: Numeric> Classified for T {}

/// What `as` does.
#[inline]
fn convert<From: Numeric, To: Numeric>(number: From) -> To {
    From::convert(number)
}
