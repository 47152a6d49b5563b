//! What the trainer needs from the processes that train together.

use xpu::{Result, UsmVec};

pub(crate) trait Job {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn ranks(&self) -> usize;

    /// The sum of all ranks' vectors, element by element. Each rank must call this, with the same length.
    fn all_reduce(&self, own: &UsmVec<i64>) -> Result<UsmVec<i64>>;
}

/// A job of one process.
#[allow(dead_code, reason = "the program for MPI has no use for it")]
pub(crate) struct Alone;

impl Job for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        1
    }

    fn all_reduce(&self, own: &UsmVec<i64>) -> Result<UsmVec<i64>> {
        own.try_clone()
    }
}
