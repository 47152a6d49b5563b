//! Trains gradient-boosted regression trees on the default device, by the histogram method.
//!
//! All sums are of integers, whose order does not matter, so every backend grows the same trees.

#![forbid(unsafe_code)]

mod data;
mod kernels;
mod model;
mod trainer;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Instant,
};

use clap::{Parser, value_parser};
use xpu::{
    MemoryKind,
    alloc::{Allocator, Pool},
};

use crate::{data::Data, trainer::Trainer};

/// Trains boosted trees on generated data, and prints the loss and a hash of the model. XPU_DEVICE picks the device.
#[derive(Parser)]
struct Options {
    /// Rows of data.
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(u32).range(1..=model::MAX_ROWS))]
    rows: u32,
    /// Trees to grow.
    #[arg(long, default_value_t = 40)]
    trees: u32,
    /// Splits from a tree's root to each leaf.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=10))]
    depth: u32,
    /// Seeds the data.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let queue = xpu::default_queue()?;
    eprintln!("device: {}", queue.device());
    let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
    let mut trainer = Trainer::new(&queue, &Data::generate(options.rows as usize, options.seed))?;
    let (mut trees, mut loss, start) = (Vec::new(), trainer.loss()?, Instant::now());
    eprintln!("{} rows of {} features, loss {loss:.6}", options.rows, data::FEATURES);
    for number in 1..=options.trees {
        trees.push(trainer.grow(options.depth)?);
        loss = trainer.loss()?;
        let (elapsed, allocations) = (start.elapsed(), pool.statistics().driver_allocations());
        eprintln!(
            "tree {number:>3}/{}  loss {loss:.6}  {elapsed:>8.1?}  driver allocations {allocations}",
            options.trees
        );
    }
    Ok(writeln!(io::stdout(), "loss={loss:.6} model={:016x}", model::hash(&trees))?)
}

fn main() -> ExitCode {
    if let Err(error) = run(Options::parse()) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
