//! One layer of a network, `relu(input × weights)`: an xpu kernel, a vendor's product, and another xpu kernel.

use xpu::{Result, prelude::*};

use super::blas::{Blas, Sizes};

/// Small whole numbers, so that a product is exact in any order of addition.
#[xpu::kernel]
fn generate(#[item] value: &mut f32, #[index] i: usize, period: usize) {
    *value = (i % period) as f32 - (period / 2) as f32;
}

#[xpu::kernel]
fn relu(#[item] value: &mut f32) {
    *value = value.max(0.0);
}

const PERIODS: [usize; 2] = [7, 11];

/// Enqueues all three steps, with no copy and no wait between them.
pub(crate) fn run(queue: &Queue, blas: &Blas, sizes: Sizes) -> Result<UsmVec<f32>> {
    let input_len = sizes.rows * sizes.inner;
    // Both operands share one vector, so the weights start at whatever element the input ends at.
    let mut operands = UsmVec::zeroed(queue, input_len + sizes.inner * sizes.columns)?;
    let mut output = UsmVec::zeroed(queue, sizes.rows * sizes.columns)?;
    generate::launch(queue, operands.slice_mut(..input_len)?, PERIODS[0])?;
    generate::launch(queue, operands.slice_mut(input_len..)?, PERIODS[1])?;
    blas.multiply(output.view_mut(), operands.slice(..input_len)?, operands.slice(input_len..)?, sizes)?;
    relu::launch(queue, &mut output)?;
    Ok(output)
}

/// One row of the same in plain Rust.
pub(crate) fn expected_row(row: usize, Sizes { inner, columns, .. }: Sizes) -> Vec<f32> {
    let element = |i, period| {
        let mut value = 0.0;
        generate(&mut value, i, period);
        value
    };
    let term = |k, column| element(row * inner + k, PERIODS[0]) * element(k * columns + column, PERIODS[1]);
    (0..columns).map(|column| (0..inner).map(|k| term(k, column)).sum::<f32>().max(0.0)).collect()
}
