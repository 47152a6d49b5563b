//! A workload for allocators.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use xpu::{
    Queue,
    alloc::{Allocator, Block, Pool},
};

/// One thread's way to an allocator.
pub trait Subject: Send {
    /// What it hands out.
    type Block: Send;
    /// Panics if there is no room.
    fn allocate(&self, bytes: usize) -> Self::Block;
    /// Gives a block back.
    fn free(&self, block: Self::Block);
}

impl Subject for (&Pool, Queue) {
    type Block = Block;

    #[inline]
    fn allocate(&self, bytes: usize) -> Block {
        self.0.allocate(&self.1, bytes).unwrap()
    }

    #[inline]
    fn free(&self, _: Block) {}
}

/// Live blocks of log-uniform sizes, of which a random one is replaced at each step.
#[derive(Debug)]
pub struct Churn<S: Subject> {
    subject: S,
    live: Vec<Option<S::Block>>,
    sizes: Vec<u32>,
    random: fastrand::Rng,
}

const SIZES: usize = 4096;

impl<S: Subject> Churn<S> {
    /// Allocates `blocks` blocks of 2^`bits` bytes, and takes steps until the allocator is warm.
    pub fn new(subject: S, blocks: usize, bits: Range<f64>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> =
            (0..SIZES).map(|_| (bits.start + random.f64() * (bits.end - bits.start)).exp2() as u32).collect();
        let live = (0..blocks).map(|index| Some(subject.allocate(sizes[index % SIZES] as usize))).collect();
        let mut churn = Self { subject, live, sizes, random };
        churn.run(1_000_000);
        churn
    }

    /// Takes some steps, and gives their time.
    pub fn run(&mut self, steps: u64) -> Duration {
        let start = Instant::now();
        for _ in 0..steps {
            let bits = self.random.u64(..);
            let index = (((bits >> 32) * self.live.len() as u64) >> 32) as usize;
            if let Some(block) = self.live[index].take() {
                self.subject.free(block);
            }
            self.live[index] = Some(self.subject.allocate(self.sizes[bits as usize % SIZES] as usize));
        }
        start.elapsed()
    }
}
