//! The options and the training loop, for one process or for each rank of a job.

use std::{
    error::Error,
    io::{self, Write},
    time::Instant,
};

use clap::{Parser, value_parser};
use xpu::{
    MemoryKind,
    alloc::{Allocator, Pool},
};

use crate::{
    data::{self, Data},
    job::Job,
    model,
    trainer::Trainer,
};

/// Trains boosted trees on generated data, and prints the loss and a hash of the model. XPU_DEVICE picks the device.
#[derive(Parser)]
pub(crate) struct Options {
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

/// Every rank names its device, and the first reports the progress and the result.
pub(crate) fn run(options: &Options, job: &dyn Job) -> Result<(), Box<dyn Error>> {
    let queue = xpu::default_queue()?;
    eprintln!("device: {}", queue.device());
    let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
    let (rows, reports) = (options.rows as usize, job.rank() == 0);
    let share = rows * job.rank() / job.ranks()..rows * (job.rank() + 1) / job.ranks();
    let mut trainer = Trainer::new(&queue, &Data::generate(rows, share, options.seed), job)?;
    let (mut trees, mut loss, start) = (Vec::new(), trainer.loss()?, Instant::now());
    if reports {
        eprintln!("{rows} rows of {} features, loss {loss:.6}", data::FEATURES);
    }
    for number in 1..=options.trees {
        trees.push(trainer.grow(options.depth)?);
        loss = trainer.loss()?;
        if reports {
            let (elapsed, allocations) = (start.elapsed(), pool.statistics().driver_allocations());
            eprintln!(
                "tree {number:>3}/{}  loss {loss:.6}  {elapsed:>8.1?}  driver allocations {allocations}",
                options.trees
            );
        }
    }
    if reports {
        writeln!(io::stdout(), "loss={loss:.6} model={:016x}", model::hash(&trees))?;
    }
    Ok(())
}
