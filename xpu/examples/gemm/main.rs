//! A matrix product through CLBlast or cuBLAS, between two xpu kernels, checked against plain Rust.
//!
//! `cargo run --release --example gemm -- --size 1024`

mod blas;
mod layer;

use std::time::Instant;

use blas::{Blas, Sizes};
use clap::Parser;
use xpu::{Error, ErrorKind, Result};

/// Multiplies two square matrices on the default device.
#[derive(Parser)]
struct Arguments {
    /// The side of each matrix
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..=32_768))]
    size: u16,
}

fn main() -> Result<()> {
    let (side, queue) = (usize::from(Arguments::parse().size), xpu::default_queue()?);
    let sizes = Sizes { rows: side, inner: side, columns: side };
    println!("device: {}", queue.device());
    let blas = Blas::load(&queue)?;

    // The first run builds every kernel.
    layer::run(&queue, &blas, sizes)?.wait()?;
    let start = Instant::now();
    let output = layer::run(&queue, &blas, sizes)?;
    output.wait()?;
    let seconds = start.elapsed().as_secs_f64();

    // Plain Rust would take minutes over a large product, so it checks at most 64 rows, spread evenly.
    for row in (0..side).rev().step_by(side.div_ceil(64)) {
        if output.slice(row * side..(row + 1) * side)?.to_vec()? != layer::expected_row(row, sizes) {
            return Err(Error::new(ErrorKind::Driver, format!("row {row} differs from plain Rust's")));
        }
    }
    let speed = 2.0 * (side as f64).powi(3) / seconds / 1e9;
    println!("{side} x {side} matches plain Rust; the three steps took {:.3} ms, {speed:.1} GFLOP/s", seconds * 1e3);
    Ok(())
}
