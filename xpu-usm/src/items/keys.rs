//! Orders of numbers, as unsigned keys of their bits. One kernel then serves all types of a width, in either direction.

use xpu_kernel::{Integer, Numeric, Value, function};

use crate::algorithms::Classified;

/// How a number's bits become its key. The least key comes first, and -0.0 has the key of 0.0.
#[derive(Clone, Copy, Value)]
pub(crate) struct Order<U: Integer> {
    /// The bits to flip if the top bit is clear, and if it is set.
    flipped: [U; 2],
    /// The bits of ∞, by which NaNs are known, or 0 for integers.
    infinity: U,
    /// The key of every NaN.
    nan: U,
}

impl<U: Integer> Order<U> {
    /// For bits that are keys already.
    pub(super) const OF_KEYS: Self = Self { flipped: [U::ZERO; 2], infinity: U::ZERO, nan: U::ZERO };

    /// The order of a sort, in which NaNs come last.
    pub(crate) fn ascending<T: Numeric<Bits = U>>() -> Self {
        let flipped = [false, true].map(|is_negative| U::of_u64(T::flipped_bits(is_negative)));
        Self { flipped, infinity: U::of_u64(T::infinity()), nan: U::MAX }
    }

    pub(crate) fn reversed(self) -> Self {
        Self { flipped: self.flipped.map(|bits| !bits), nan: !self.nan, ..self }
    }

    pub(crate) fn with_nans_first(self) -> Self {
        Self { nan: U::ZERO, ..self }
    }
}

#[function]
impl<U: Integer> Order<U> {
    pub(super) fn key_of(self, mut bits: U) -> U {
        let (is_float, magnitude) = (self.infinity != U::ZERO, bits & U::MAX >> 1);
        if is_float & (magnitude == U::ZERO) {
            bits = U::ZERO;
        }
        let key = bits ^ if bits >> (U::BITS - 1) == U::ZERO { self.flipped[0] } else { self.flipped[1] };
        if is_float & (magnitude > self.infinity) { self.nan } else { key }
    }
}
