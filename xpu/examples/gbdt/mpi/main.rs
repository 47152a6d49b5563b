//! The `gbdt` example as an MPI job: each rank holds a share of the rows, and their histograms are all-reduced.

#![forbid(unsafe_code)]

#[path = "../command.rs"]
mod command;
#[path = "../data.rs"]
mod data;
#[path = "../job.rs"]
mod job;
#[path = "../kernels.rs"]
mod kernels;
#[path = "../model.rs"]
mod model;
#[path = "../trainer.rs"]
mod trainer;

use std::{cell::Cell, panic};

use clap::Parser;
use mpi::{Threading, collective::SystemOperation, topology::SimpleCommunicator, traits::*};
use xpu::{Pinned, UsmVec};

use crate::{command::Options, job::Job};

struct World {
    communicator: SimpleCommunicator,
    /// The number of all-reduces so far, and the bytes that this rank gave to them.
    traffic: Cell<(usize, usize)>,
}

impl Job for World {
    fn rank(&self) -> usize {
        self.communicator.rank() as usize
    }

    fn ranks(&self) -> usize {
        self.communicator.size() as usize
    }

    /// MPI sees only host memory, so it need not know the device. Both pinned vectors come from the pool.
    fn all_reduce(&self, own: &UsmVec<i64>) -> xpu::Result<UsmVec<i64>> {
        let queue = own.queue();
        let mut sent = UsmVec::from_view_in(queue, own, Pinned)?;
        let mut received = UsmVec::<i64, _>::unfilled_in(queue, own.len(), Pinned)?;
        // Taking a slice waits for the device's work on that vector.
        self.communicator.all_reduce_into(sent.as_slice()?, received.as_mut_slice()?, SystemOperation::sum());
        self.traffic.update(|(calls, bytes)| (calls + 1, bytes + own.len() * size_of::<i64>()));
        UsmVec::from_view(queue, &received)
    }
}

fn main() {
    let options = Options::parse();
    // Drivers and the host backend have threads, but only this one calls MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).expect("nothing else has started MPI");
    let world = World { communicator: universe.world(), traffic: Cell::default() };
    // A rank that fails must abort the job. If it returned or unwound, it would wait in `MPI_Finalize` for the others,
    // while they wait for it in an all-reduce.
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| command::run(&options, &world)));
    if let Err(error) = outcome.unwrap_or_else(|_| Err("it panicked".into())) {
        // One write, so that the lines of several ranks do not mix.
        let line = format!("error on rank {}: {error}\n", world.rank());
        eprint!("{line}");
        world.communicator.abort(1);
    }
    if world.rank() == 0 {
        let (calls, bytes) = world.traffic.get();
        eprintln!("{} ranks each gave {bytes} bytes to {calls} all-reduces", world.ranks());
    }
}
