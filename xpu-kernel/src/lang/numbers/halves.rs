//! Conversions between `f32` and the 16-bit floats, on the host.
//!
//! They give what those of the crate `half` do, apart from a NaN's bits. But they have no branch, so a loop that converts becomes
//! vector instructions.

use half::{bf16, f16};

/// An `f32` has 13 more bits of fraction than an `f16`, and its exponent's bias is greater by 112.
const SHIFT: u32 = 13;
const REBIAS: u32 = 112 << 23;
const SIGN: u32 = 1 << 31;
const LEAST_NORMAL: f32 = 1.0 / 16_384.0;

/// Drops the low bits, and rounds to the nearest even.
#[inline(always)]
fn rounded(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

#[inline(always)]
pub(super) fn from_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
pub(super) fn to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    bf16::from_bits(if value.is_nan() { bits >> 16 | 0x40 } else { rounded(bits, 16) } as u16)
}

#[inline(always)]
pub(super) fn from_f16(value: f16) -> f32 {
    let bits = (i32::from(value.to_bits() as i16) << SHIFT) as u32;
    // The sign has filled the exponent's three new bits. With those set, an infinity or a NaN stays one, and a normal number is 2^112
    // times too large.
    let normal = f32::from_bits(bits & !SIGN | (2 * REBIAS)) * f32::from_bits(1.0f32.to_bits() - REBIAS);
    // A subnormal has wrongly got a leading 1, and half its scale. This undoes both, and makes only such numbers smaller.
    let subnormal = (normal + normal) - LEAST_NORMAL;
    f32::from_bits(bits & SIGN | if subnormal < normal { subnormal } else { normal }.to_bits())
}

#[inline(always)]
pub(super) fn to_f16(value: f32) -> f16 {
    let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.abs());
    let normal = rounded(size.to_bits().wrapping_sub(REBIAS), SHIFT).min(0x7c00);
    // The last place of 0.5 is the least subnormal, so this sum rounds to a multiple of that.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if size < LEAST_NORMAL { subnormal } else { normal };
    f16::from_bits((sign | if value.is_nan() { 0x7e00 } else { number }) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_same(ours: f32, theirs: f32) -> bool {
        ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan()
    }

    #[test]
    fn each_half_widens_as_in_the_crate() {
        for bits in 0..=u16::MAX {
            assert!(is_same(from_f16(f16::from_bits(bits)), f16::from_bits(bits).to_f32()), "{bits:#x}");
            assert!(is_same(from_bf16(bf16::from_bits(bits)), bf16::from_bits(bits).to_f32()), "{bits:#x}");
        }
    }

    #[test]
    fn each_tie_and_its_neighbours_round_as_in_the_crate() {
        // Every tie of either type is a multiple of 2^12.
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            let value = f32::from_bits(bits);
            assert!(is_same(to_f16(value).to_f32(), f16::from_f32(value).to_f32()), "{bits:#x}");
            assert!(is_same(to_bf16(value).to_f32(), bf16::from_f32(value).to_f32()), "{bits:#x}");
        }
    }
}
