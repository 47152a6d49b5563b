//! Softmax, and the layer and RMS norms.

use fastrand::Rng;
use ndarray::{Array, Axis};
use xpu::{math, prelude::*};

use crate::support::*;

#[test]
fn softmax_and_the_norms_agree_with_their_formulas() {
    each_default_queue(|queue| {
        let (mut random, width) = (Rng::with_seed(4), 301);
        let [x, gain, bias] =
            [3, 1, 1].map(|rows| Array::from_shape_simple_fn([rows, width], || random.f32() * 4.0 + 90.0));
        let [own, own_gain, own_bias] = [&x, &gain, &bias].map(|array| UsmVec::from_array(queue, array).unwrap());
        let ([x, gain, bias], mut out) =
            ([x, gain, bias].map(|array| array.mapv(f64::from)), UsmVec::zeroed(queue, 3 * width)?);
        let mean = |of: &ndarray::Array2<f64>| of.sum_axis(Axis(1)).insert_axis(Axis(1)) / width as f64;
        let check = |out: &UsmVec<f32>, expected: ndarray::Array2<f64>, error: f64| {
            assert!(
                out.to_vec()
                    .unwrap()
                    .into_iter()
                    .zip(expected)
                    .all(|(found, exact)| (f64::from(found) - exact).abs() < error)
            );
        };
        math::softmax(queue, out.rows_mut(width)?, own.rows(width)?)?;
        check(&out, x.exp() / mean(&x.exp()) / width as f64, 1e-7);
        math::rms_norm(queue, out.rows_mut(width)?, own.rows(width)?, &own_gain, 100.0)?;
        check(&out, &x / (mean(&x.pow2()) + 100.0).sqrt() * &gain, 1e-3);
        math::layer_norm(queue, out.rows_mut(width)?, own.rows(width)?, &own_gain, &own_bias, 0.5)?;
        let centred = &x - mean(&x);
        check(&out, &centred / (mean(&centred.pow2()) + 0.5).sqrt() * gain + bias, 1e-2);
        Ok(())
    });
}
