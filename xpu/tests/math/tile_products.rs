//! Products of tiles in kernels that a user writes.

use fastrand::Rng;
use ndarray::{Array, Axis};
use xpu::{ErrorKind, Float, Hardware, Result, f16, prelude::*};

use crate::{
    each_form, each_quick_form, scale,
    support::*,
    tensor::{Tensor, product},
};

/// The kernel of the manual.
#[xpu::kernel]
pub(crate) fn users<const R: usize, const C: usize, const K: usize>(
    #[tile] c: &mut Tile<f32, R, C>,
    #[index] [_, _, i, j]: [usize; 4],
    a: &NdSlice<f16, 4>,
    b: &NdSlice<f16, 4>,
) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[3].div_ceil(K) {
        sum.add_product(a.tile::<R, K>([0, 0, i, k]), b.tile::<K, C>([0, 0, k, j]));
    }
    *c = sum.map(|v| v.max(0.0));
}

pub(crate) fn users_product<const R: usize, const C: usize, const K: usize>(
    queue: &Queue,
    layouts: usize,
) -> Result<()> {
    let (random, [m, k, n]) = (&mut Rng::with_seed(2), [R + 3, 5 * K + 5, C - 1]);
    let (a, b) =
        (Tensor::new(queue, random, [1, 1, m, k], layouts)?, Tensor::new(queue, random, [1, 1, k, n], layouts >> 2)?);
    let mut c = Tensor::new(queue, random, [1, 1, m, n], 0)?;
    users::launch::<R, C, K>(queue, c.view_mut(), a.view(), b.view())?;
    c.assert_is(
        &product(&a.plain, &b.plain).mapv(|sum| sum.max(0.0)),
        |_, _| 1e-4,
        &format!("{R} × {C} × {K}, layouts {layouts:04b}"),
    );
    Ok(())
}

#[test]
fn a_users_kernel_multiplies_tiles_of_any_shape() {
    each_form(|queue| {
        users_product::<64, 48, 32>(queue, 0b0000)?;
        if Hardware::of(queue.engine()).has_tensor_cores() {
            (0..4).try_for_each(|layouts| users_product::<128, 128, 64>(queue, layouts & 1 | (layouts & 2) << 1))?;
            users_product::<128, 256, 64>(queue, 0b0100)?;
            users_product::<64, 32, 16>(queue, 0b0101)?;
            users_product::<64, 64, 64>(queue, 0b1010)?;
            users_product::<48, 32, 32>(queue, 0b0001)?;
        }
        users_product::<5, 7, 3>(queue, 0b0001)
    });
}

/// Adds two products to what `c` has. The items of the row `faulty` fault.
#[xpu::kernel]
fn twice(
    #[tile] c: &mut Tile<f16, 64, 32>,
    #[index] [_, _, i, j]: [usize; 4],
    a: &NdSlice<f16, 4>,
    b: &NdSlice<f16, 4>,
    rounds: usize,
    faulty: usize,
) {
    assert!(i != faulty, "row {i} is left out");
    let mut sum = c.cast::<f32>();
    for k in 0..rounds {
        sum.add_product(a.tile::<64, 32>([0, 0, i, k]), b.tile::<32, 32>([0, 0, k, j]));
    }
    for k in 0..i % 3 {
        sum.add_product(a.tile::<64, 16>([0, 0, i, k]), b.tile::<16, 32>([0, 0, k, j]));
    }
    *c = sum.cast();
}

/// Its reduction needs local memory that is not yet taken when the loop's stages are counted.
#[xpu::kernel]
fn less_columns<T: Float<Sum = f32>, const K: usize>(
    #[tile] c: &mut Tile<f16, 128, 128>,
    a: &NdSlice<T, 4>,
    b: &NdSlice<T, 4>,
) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[3].div_ceil(K) {
        sum.add_product(a.tile::<128, K>([0, 0, 0, k]), b.tile::<K, 128>([0, 0, k, 0]));
    }
    let totals = sum.column_sums();
    *c = Tile::from_fn(|[row, column]| (sum[[row, column]] - totals[[0, column]] / 128.0) as f16);
}

fn with_sums_of_columns<T: Float<Sum = f32>, const K: usize>(queue: &Queue) -> Result<()> {
    let (random, [m, k, n]) = (&mut Rng::with_seed(6), [30, K, 24]);
    let (a, b) = (Tensor::<T>::new(queue, random, [1, 1, m, k], 0)?, Tensor::<T>::new(queue, random, [1, 1, k, n], 0)?);
    let (mut c, plain) = (Tensor::new(queue, random, [1, 1, m, n], 0)?, product(&a.plain, &b.plain));
    less_columns::launch::<T, K>(queue, c.view_mut(), a.view(), b.view())?;
    c.assert_is(&(&plain - plain.sum_axis(Axis(2)).insert_axis(Axis(2)) / 128.0), |_, _| 1e-2, &format!("{K} steps"));
    Ok(())
}

#[test]
fn a_group_takes_one_tile_after_another_whatever_else_its_kernel_does() {
    each_quick_form(|queue| {
        if !Hardware::of(queue.engine()).has_tensor_cores() {
            println!("it has no tensor cores, and so no pipeline to try");
            return Ok(());
        }
        with_sums_of_columns::<f16, 64>(queue).and_then(|()| with_sums_of_columns::<f32, 48>(queue))?;
        let (random, [m, k, n]) = (&mut Rng::with_seed(5), [if scale(queue) > 1 { 30_000 } else { 200 }, 40, 56]);
        let (a, b) = (Tensor::new(queue, random, [1, 1, m, k], 0)?, Tensor::new(queue, random, [1, 1, k, n], 0)?);
        for rounds in [0, 2] {
            let mut c = Tensor::<f16>::new(queue, random, [1, 1, m, n], 0)?;
            let times = |row: usize, step: usize| f64::from(u8::from(rounds > 0) + u8::from(step < row / 64 % 3 * 16));
            let weighted = Array::from_shape_fn([1, 1, m, k], |(_, _, row, step)| times(row, step)) * &a.plain;
            twice::launch(queue, c.view_mut(), a.view(), b.view(), rounds, usize::MAX)?;
            c.assert_is(&(product(&weighted, &b.plain) + &c.plain), |_, _| 2e-2, &format!("{rounds} rounds"));
            twice::launch(queue, c.view_mut(), a.view(), b.view(), rounds, 1)?;
            refused(c.vector.to_vec(), ErrorKind::Fault, &["row 1 is left out"]);
        }
        Ok(())
    });
}
