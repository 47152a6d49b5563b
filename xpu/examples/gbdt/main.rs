//! Trains gradient-boosted regression trees on the default device, by the histogram method.
//!
//! All sums are of integers, whose order does not matter, so every backend grows the same trees. So does any number of
//! ranks: `mpi/main.rs` runs these modules as an MPI job.

#![forbid(unsafe_code)]

mod command;
mod data;
mod job;
mod kernels;
mod model;
mod trainer;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    if let Err(error) = command::run(&command::Options::parse(), &job::Alone) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
