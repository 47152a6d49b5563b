//! Size classes, spaced like floating-point numbers: each power of two is divided into `1 << BITS` equal steps.
//!
//! With `BITS = 2`, for example, classes start at 8, 10, 12, 14, 16, 20, 24, 28, 32, 40 and so on.

/// The class whose sizes include `units`.
#[inline]
pub(super) const fn class_of<const BITS: u32>(units: usize) -> usize {
    let shift = step_shift::<BITS>(units);
    ((shift as usize) << BITS) + (units >> shift)
}

/// The least size from `units` up that starts a class.
#[inline]
pub(super) const fn round_up<const BITS: u32>(units: usize) -> usize {
    let mask = (1 << step_shift::<BITS>(units)) - 1;
    (units + mask) & !mask
}

#[inline]
const fn step_shift<const BITS: u32>(units: usize) -> u32 {
    (units | 1 << BITS).ilog2() - BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_rise_by_one_at_each_rounded_size() {
        for units in 1..5000 {
            let starts_a_class = round_up::<3>(units) == units;
            assert_eq!(class_of::<3>(units) - class_of::<3>(units - 1), usize::from(starts_a_class));
            assert!(round_up::<3>(units) - units <= units / 8);
        }
    }
}
