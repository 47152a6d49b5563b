//! Seeded data with a label that trees can learn.

use super::model::ONE;

pub(crate) const FEATURES: usize = 12;

pub(crate) struct Data {
    /// One column after the other.
    pub(crate) features: Vec<f32>,
    /// In fixed point.
    pub(crate) labels: Vec<i32>,
}

impl Data {
    /// Six features decide the label, with some noise. Only sums and products are used, which round alike everywhere.
    pub(crate) fn generate(rows: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut uniform = || f32::from(rng.i16(..)) / 32768.0;
        let features: Vec<f32> = (0..rows * FEATURES).map(|_| uniform()).collect();
        let label = |row: usize| {
            let x = |feature: usize| features[feature * rows + row];
            let step = if x(3) > 0.3 { 0.8 } else { -0.4 };
            let label = x(0) + 1.5 * x(1) * x(1) - x(2).abs() + step + x(4) * x(5) + 0.2 * uniform();
            (label * ONE as f32) as i32
        };
        let labels = (0..rows).map(label).collect();
        Self { features, labels }
    }
}
