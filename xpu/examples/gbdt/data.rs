//! Seeded data with a label that trees can learn.

use std::ops::Range;

use super::model::ONE;

pub(crate) const FEATURES: usize = 12;

pub(crate) struct Data {
    /// One column after the other.
    pub(crate) features: Vec<f32>,
    /// In fixed point.
    pub(crate) labels: Vec<i32>,
}

impl Data {
    /// The rows `share` of a table of `rows`. Six features decide the label, with some noise. Only sums and products
    /// are used, which round alike everywhere.
    pub(crate) fn generate(rows: usize, share: Range<usize>, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The other rows' numbers are drawn and dropped, so that a row is the same however the table is shared out.
        let mut column = || {
            let numbers = (0..rows).map(|row| (row, f32::from(rng.i16(..)) / 32768.0));
            numbers.filter_map(|(row, number)| share.contains(&row).then_some(number)).collect::<Vec<_>>()
        };
        let features: Vec<f32> = (0..FEATURES).flat_map(|_| column()).collect();
        let label = |(row, noise): (usize, f32)| {
            let x = |feature: usize| features[feature * share.len() + row];
            let step = if x(3) > 0.3 { 0.8 } else { -0.4 };
            let label = x(0) + 1.5 * x(1) * x(1) - x(2).abs() + step + x(4) * x(5) + 0.2 * noise;
            (label * ONE as f32) as i32
        };
        let labels = column().into_iter().enumerate().map(label).collect();
        Self { features, labels }
    }
}
