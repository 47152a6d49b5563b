//! A trace's steps, run through a pool.

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use xpu::{
    Engine, Queue,
    alloc::{Allocator, Block, Pool, Snapshot},
};

use super::trace::{Action, Trace};

/// The most points of a curve.
const POINTS: usize = 900;

/// The highest figures over a stretch of steps.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) live: usize,
    pub(super) reserved: usize,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) samples: Vec<Sample>,
    /// How many steps ran.
    pub(super) steps: usize,
    pub(super) peak_live: usize,
    /// At the peak of live bytes, or else at the step that failed.
    pub(super) layout: Snapshot,
    pub(super) layout_step: usize,
    pub(super) failed: bool,
}

pub(super) fn replay(trace: &Trace, engine: &Engine, pool: &Pool, progress: &ProgressBar) -> (History, Result<()>) {
    let mut history = History::default();
    let outcome = run_steps(trace, engine, pool, progress, &mut history);
    progress.finish_and_clear();
    (history, outcome)
}

fn run_steps(trace: &Trace, engine: &Engine, pool: &Pool, progress: &ProgressBar, history: &mut History) -> Result<()> {
    let queues = (0..trace.queues).map(|_| engine.create_queue()).collect::<xpu::Result<Vec<Queue>>>()?;
    let mut blocks: Vec<Option<Block>> = (0..trace.slots).map(|_| None).collect();
    let (peak_step, stride) = (trace.peak_step(), trace.steps.len().div_ceil(POINTS));
    let mut now = Sample::default();
    for (index, step) in trace.steps.iter().enumerate() {
        match step.action {
            Action::Allocate { queue } => {
                let block = pool.allocate(&queues[usize::from(queue)], step.bytes);
                if block.is_err() {
                    (history.layout, history.layout_step, history.failed) = (pool.snapshot(), index, true);
                }
                blocks[step.slot] = Some(block.with_context(|| match step.row {
                    0 => "a block from before the recording".into(),
                    row => format!("row {row}"),
                })?);
                now = Sample { live: now.live + step.bytes, reserved: pool.bytes_reserved() };
            }
            Action::Free => {
                blocks[step.slot] = None;
                now.live -= step.bytes;
            }
        }
        match history.samples.get_mut(index / stride) {
            Some(top) => *top = Sample { live: top.live.max(now.live), reserved: top.reserved.max(now.reserved) },
            None => {
                history.samples.push(now);
                progress.set_position(index as u64);
            }
        }
        history.steps += 1;
        history.peak_live = history.peak_live.max(now.live);
        if index == peak_step {
            (history.layout, history.layout_step) = (pool.snapshot(), index);
        }
    }
    Ok(queues.iter().try_for_each(Queue::finish)?)
}
