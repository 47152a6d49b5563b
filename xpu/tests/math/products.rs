//! The library's matrix product, over types, layouts and shapes.

use fastrand::Rng;
use xpu::{
    Hardware, Numeric, Result, bf16, f16,
    math::{Matmul, matmul},
    prelude::*,
};

use crate::{
    each_quick_form, scale,
    support::*,
    tensor::{Tensor, product},
};

/// `errors` are the relative ones of a sum's type and of the result's. Each two bits of the layouts are those of a tensor.
pub(crate) fn multiplies<T: Numeric, O: Numeric>(
    queue: &Queue,
    errors: [f64; 2],
    [batch, m, k, n]: [usize; 4],
    layouts: usize,
) -> Result<()> {
    let (random, case) =
        (&mut Rng::with_seed((m * n + k) as u64), format!("{batch} × {m} × {k} × {n}, layouts {layouts:06b}"));
    let (a, b) = (
        Tensor::<T>::new(queue, random, [1, batch, m, k], layouts)?,
        Tensor::<T>::new(queue, random, [1, batch, k, n], layouts >> 2)?,
    );
    let mut c = Tensor::<O>::new(queue, random, [1, batch, m, n], layouts >> 4)?;
    matmul(queue, c.view_mut(), a.view(), b.view())?;
    // Each product is at most 1 or is exact.
    c.assert_is(
        &product(&a.plain, &b.plain),
        |_, exact| errors[0] * (k * k.isqrt()) as f64 + errors[1] * exact.abs() + 1e-7,
        &case,
    );
    let first = c.vector.to_vec()?;
    matmul(queue, c.view_mut(), a.view(), b.view())?;
    assert!(
        xpu::bytemuck::cast_slice::<O, u8>(&first) == xpu::bytemuck::cast_slice::<O, u8>(&c.vector.to_vec()?),
        "{case} does not repeat"
    );
    Ok(())
}

pub(crate) const F32: f64 = f32::EPSILON as f64;

#[test]
fn products_of_each_type_and_layout_are_within_their_bounds() {
    each_quick_form(|queue| {
        multiplies::<f16, f16>(queue, [F32, 1e-3], [1, 70, 200, 67], 0b000100)?;
        multiplies::<bf16, f32>(queue, [F32, 0.0], [2, 3, 300, 65], 0b000001)?;
        multiplies::<f32, f32>(queue, [F32, 0.0], [1, 65, 37, 33], 0b011000)?;
        multiplies::<i8, i32>(queue, [0.0; 2], [1, 20, 50, 9], 0)?;
        multiplies::<f32, f32>(queue, [0.0; 2], [2, 3, 0, 5], 0)?;
        if is_host(queue.device()) || queue.device().info().extensions().contains(xpu::Extensions::FP64) {
            multiplies::<f64, f64>(queue, [f64::EPSILON, 0.0], [1, 17, 33, 20], 0b01)?;
        }
        Ok(())
    });
}

#[test]
fn products_of_random_shapes_are_within_their_bounds() {
    each_quick_form(|queue| {
        let (mut random, most) = (Rng::with_seed(1), scale(queue));
        // CPU drivers take long to build each new form.
        for round in 0..if is_host(queue.device()) { 5 } else { 2 * most * most } {
            let mut len = |most: usize| {
                [random.usize(1..20), random.usize(1..most), most - random.usize(..9)][random.usize(..4).min(2)]
            };
            let shape = [1 + round % 2, len(256 * most), len(140 * most), len(256 * most)];
            match round % 4 {
                3 => multiplies::<f32, f32>(queue, [F32, 0.0], shape, random.usize(..64))?,
                _ => multiplies::<f16, f16>(
                    queue,
                    [F32, 1e-3],
                    shape,
                    random.usize(..64) & if round < 3 { 0b010101 } else { 63 },
                )?,
            }
        }
        multiplies::<f16, f16>(queue, [F32, 1e-3], [1, 5, 600 * most, 40], 0b0100)
    });
}

#[test]
fn a_vector_times_a_contiguous_matrix_takes_a_bias_and_an_operator() {
    each_quick_form(|queue| {
        for [k, n] in [[0, 64], [3, 65], [38, 1030]] {
            let (x, w) = (|k: usize| (k % 7) as i8 - 3, |at: usize| (at % 251) as i8);
            let (vector, matrix) =
                (UsmVec::from_iter(queue, (0..k).map(x))?, UsmVec::from_iter(queue, (0..k * n).map(w))?);
            let (bias, mut y) = (UsmVec::from_iter(queue, 0..n as i32)?, UsmVec::zeroed(queue, n)?);
            Matmul::new(y.shaped_mut([1, n])?, vector.shaped([1, k])?, matrix.shaped([k, n])?)
                .bias(bias.shaped([n])?)?
                .launch_with(queue, op!(|sum: i32| -sum))?;
            let sum = |j: usize| (0..k).map(|k| i32::from(x(k)) * i32::from(w(k * n + j))).sum::<i32>();
            assert_eq!(y.to_vec()?, Vec::from_iter((0..n).map(|j| -sum(j) - j as i32)), "{k} × {n}");
        }
        Ok(())
    });
}

#[test]
fn the_operator_gets_no_sum_from_beyond_the_edges() {
    each_quick_form(|queue| {
        for [m, n] in [[1, 63], [1, 64], [3, 70], [67, 5]] {
            let (a, b) = (UsmVec::filled(queue, m * 5, 1)?, UsmVec::filled(queue, 5 * n, 2)?);
            let mut c = UsmVec::<i32>::zeroed(queue, m * n)?;
            Matmul::new(c.shaped_mut([m, n])?, a.shaped([m, 5])?, b.shaped([5, n])?)
                .launch_with(queue, op!(|sum: i32| 100 / sum))?;
            assert_eq!(c.to_vec()?, vec![10; m * n], "{m} × {n}");
        }
        Ok(())
    });
}

#[test]
fn each_form_on_the_host_is_within_its_bounds() {
    each_default_queue(|queue| {
        if !Hardware::of(queue.engine()).is_host() {
            skip("it needs the host");
            return Ok(());
        }
        for shape in [[2, 250, 130, 509], [2, 127, 130, 125], [3, 31, 30, 29], [1, 300, 130, 15], [1, 1, 37, 2000]] {
            [0, 0b010101]
                .into_iter()
                .try_for_each(|layouts| multiplies::<f32, f32>(queue, [F32, 0.0], shape, layouts))?;
        }
        multiplies::<f64, f64>(queue, [f64::EPSILON, 0.0], [1, 130, 130, 131], 0b01)?;
        multiplies::<i8, i32>(queue, [0.0; 2], [1, 130, 130, 131], 0)?;

        let (w, x) = (UsmVec::from_iter(queue, (0..111).map(|at| at as i8))?, UsmVec::filled(queue, 37, -2)?);
        let (bias, mut y) = (UsmVec::from_slice(queue, &[1, 2, 3])?, UsmVec::zeroed(queue, 6)?);
        Matmul::new(y.shaped_mut([1, 6])?.step([1, 2])?, x.shaped([1, 37])?, w.shaped([3, 37])?.t())
            .bias(bias.shaped([3])?)?
            .launch_with(queue, op!(|sum: i32| -sum))?;
        assert_eq!(y.to_vec()?, [74 * 18 - 1, 0, 74 * 55 - 2, 0, 74 * 92 - 3, 0]);
        Ok(())
    });
}

#[test]
fn a_bias_and_an_operator_are_fused_and_batches_have_any_strides() {
    each_quick_form(|queue| {
        for k in [40, 1100] {
            let random = &mut Rng::with_seed(3);
            let (x, w) = (
                Tensor::<f16>::new(queue, random, [2, 3, 5, k], 0)?,
                Tensor::<f16>::new(queue, random, [1, 1, k, 20], 1)?,
            );
            let (bias, mut y) =
                (Tensor::<f32>::new(queue, random, [1, 1, 1, 20], 0)?, Tensor::new(queue, random, [2, 3, 5, 20], 0)?);
            // With the batch's axes in this order, no view of four axes has the same elements.
            let order = [1, 0, 2, 3, 4];
            let (out, own) = (
                y.view_mut().reshape([2, 3, 1, 5, 20])?.permute(order)?,
                x.view().reshape([2, 3, 1, 5, k])?.permute(order)?,
            );
            let floor = -0.25;
            Matmul::new(out, own, w.view().broadcast([3, 2, 1, k, 20])?)
                .bias(bias.view())?
                .launch_with(queue, op!(move |sum: f32| sum.max(floor)))?;
            let expected = product(&x.plain, &w.plain.broadcast([2, 3, k, 20]).unwrap().to_owned()) + &bias.plain;
            y.assert_is(&expected.mapv(|sum| sum.max(-0.25)), |_, _| 1e-3, "a layer");
        }
        Ok(())
    });
}
