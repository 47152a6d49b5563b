//! The order of numbers, as unsigned keys of their bits. It needs no arithmetic on floats, which a device may lack for `f64`.

use xpu_kernel::{Numeric, function, reinterpret};

#[function]
pub(super) fn is_float<T: Numeric>() -> bool {
    T::from_f32(0.5) != T::ZERO
}

/// A number's key, by its bits. Keys ascend as NumPy sorts: every NaN has the greatest, and -0.0 has that of 0.0.
#[function]
pub(super) fn key_of<T: Numeric>(bits: T::Bits) -> T::Bits {
    let key = key_unless_nan::<T>(bits);
    if is_nan::<T>(bits) { T::Bits::MAX } else { key }
}

#[function]
pub(super) fn is_nan<T: Numeric>(bits: T::Bits) -> bool {
    is_float::<T>() && bits << 1 > reinterpret::<T, T::Bits>(f32::INFINITY as T) << 1
}

/// The [key](key_of) of a number that is not a NaN. A float's is neither the least nor the greatest that its bits can hold.
#[function]
pub(super) fn key_unless_nan<T: Numeric>(bits: T::Bits) -> T::Bits {
    let sign = !(T::Bits::MAX >> 1);
    if is_float::<T>() {
        if bits < sign { bits | sign } else { bits.wrapping_neg() }
    } else if T::MIN < T::ZERO {
        bits ^ sign
    } else {
        bits
    }
}

/// The number with this key, unless several have it. A float's key at either end stands for a NaN.
#[function]
pub(super) fn number_of<T: Numeric>(key: T::Bits) -> Option<T> {
    let sign = !(T::Bits::MAX >> 1);
    let bits = if is_float::<T>() && key < sign {
        key.wrapping_neg()
    } else if T::MIN < T::ZERO {
        key ^ sign
    } else {
        key
    };
    (!is_float::<T>() || (key != T::Bits::ZERO && key != sign && key != T::Bits::MAX))
        .then_some(reinterpret::<T::Bits, T>(bits))
}

/// Which end of the order comes first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    /// The bits to flip in each key, so that this extreme has the least.
    pub(super) fn flipped<U: Numeric>(self) -> U {
        if self == Self::Least { U::ZERO } else { U::MAX }
    }
}
