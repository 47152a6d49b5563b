//! Grows trees a level at a time. The rows stay on the device, and the host sees only each node's best split.
//!
//! Each rank of a job holds a share of the rows. All that decides a split is first summed over the ranks, so each
//! grows the same tree by itself, and no row ever travels.
//!
//! Temporary vectors are simply made and dropped: after the first tree the pool has memory for all of them.

use xpu::{Result, prelude::*};

use super::{
    data::{Data, FEATURES},
    job::Job,
    kernels::{self, CELLS},
    model::{BINS, ONE, Split, Tree, leaf_value},
};

/// The gradients of this many rows have a sum that fits 32 bits.
const CHUNK_ROWS: usize = 2048;

/// The sum of a node's gradients, and the number of its rows, on all ranks.
#[derive(Clone, Copy)]
struct Node {
    gradient: i64,
    rows: i64,
}

/// The chunks of one level's nodes.
struct Layout {
    /// Where each starts and ends in the order, which lists the rows node by node.
    chunks: UsmVec<[u32; 2]>,
    /// Each node's first chunk, and then the number of chunks.
    firsts: UsmVec<u32>,
}

pub(crate) struct Trainer<'a> {
    queue: Queue,
    job: &'a dyn Job,
    /// The number of rows on all ranks.
    all_rows: i64,
    bins: UsmVec<[u8; FEATURES]>,
    /// Each row's prediction, less its label.
    errors: UsmVec<i32>,
    gradients: UsmVec<i32>,
    losses: UsmVec<i64>,
}

/// The sum of one number from each rank.
fn total(queue: &Queue, job: &dyn Job, own: i64) -> Result<i64> {
    job.all_reduce(&UsmVec::from_slice(queue, &[own])?)?.get(0)
}

/// The features, as integers that are ordered as the floats are.
fn upload_keys(queue: &Queue, data: &Data) -> Result<UsmVec<u32>> {
    let key = |value: &f32| if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | 1 << 31 };
    UsmVec::from_iter(queue, data.features.iter().map(key))
}

/// The key at which each bin starts: its feature's exact quantile over all ranks.
///
/// No rank has a whole column to look that up in. But it is the largest key with at most so many rows below it, and
/// counts can be summed. So the ranks bisect for all cuts at once, from the highest bit down.
fn find_cuts(queue: &Queue, data: &Data, job: &dyn Job, all_rows: i64) -> Result<UsmVec<u32>> {
    let (mut columns, rows) = (upload_keys(queue, data)?, data.labels.len());
    for feature in 0..FEATURES {
        columns.slice_mut(feature * rows..(feature + 1) * rows)?.sort()?;
    }
    let (mut cuts, mut below) = (UsmVec::zeroed(queue, CELLS)?, UsmVec::zeroed(queue, CELLS)?);
    for bit in (0..u32::BITS).rev().map(|place| 1 << place) {
        kernels::count_below::launch(queue, &mut below, &cuts, &columns, bit)?;
        kernels::raise_cut::launch(queue, &mut cuts, &job.all_reduce(&below)?, all_rows, bit)?;
    }
    Ok(cuts)
}

impl<'a> Trainer<'a> {
    /// `data` is this rank's share, which may be empty, of from 1 to `MAX_ROWS` rows. All ranks must make the same
    /// calls on their trainers, since each call waits for the others.
    pub(crate) fn new(queue: &Queue, data: &Data, job: &'a dyn Job) -> Result<Self> {
        let rows = data.labels.len();
        let all_rows = total(queue, job, rows as i64)?;
        let cuts = find_cuts(queue, data, job, all_rows)?;
        let mut bins = UsmVec::zeroed(queue, rows)?;
        kernels::quantize::launch(queue, &mut bins, &upload_keys(queue, data)?, &cuts)?;
        let mut trainer = Self {
            queue: queue.clone(),
            job,
            all_rows,
            bins,
            errors: UsmVec::from_iter(queue, data.labels.iter().map(|label| -label))?,
            gradients: UsmVec::zeroed(queue, rows)?,
            losses: UsmVec::zeroed(queue, rows)?,
        };
        trainer.correct(&UsmVec::zeroed(queue, rows)?, &[0])?;
        Ok(trainer)
    }

    /// The mean squared error of the trees so far.
    pub(crate) fn loss(&self) -> Result<f64> {
        let sum = total(&self.queue, self.job, self.losses.sum()?)?;
        Ok(sum as f64 / f64::from(ONE * ONE) / self.all_rows as f64)
    }

    /// Grows the next tree, and adds it to the predictions.
    pub(crate) fn grow(&mut self, depth: u32) -> Result<Tree> {
        let (queue, rows) = (&self.queue, self.errors.len());
        let (mut order, mut next_order) = (UsmVec::zeroed(queue, rows)?, UsmVec::zeroed(queue, rows)?);
        let (mut nodes_of_rows, mut goes_left) = (UsmVec::zeroed(queue, rows)?, UsmVec::zeroed(queue, rows)?);
        order.iota(0u32)?;
        let (mut layout, mut nodes, mut levels) = (self.lay_out([rows])?, Vec::new(), Vec::new());
        for _ in 0..depth {
            let histograms = self.histograms(&layout, &order)?;
            let splits;
            (splits, nodes) = self.find_splits(self.job.all_reduce(&histograms)?)?;
            let on_device = UsmVec::from_iter(queue, splits.iter().map(|split| [split.feature, split.bin]))?;
            kernels::descend::launch(queue, &mut nodes_of_rows, &self.bins, &on_device)?;
            kernels::mark_left::launch(queue, &mut goes_left, &order, &nodes_of_rows, splits.len() as u16)?;
            next_order.partition_from(&order, &goes_left)?;
            std::mem::swap(&mut order, &mut next_order);
            layout = self.lay_out(self.rows_of_children(&on_device, &histograms)?)?;
            levels.push(splits);
        }

        let leaves: Vec<i32> = nodes.iter().map(|node| leaf_value(node.gradient, node.rows)).collect();
        self.correct(&nodes_of_rows, &leaves)?;
        Ok(Tree { levels, leaves })
    }

    fn correct(&mut self, nodes_of_rows: &UsmVec<u16>, leaves: &[i32]) -> Result<()> {
        let Self { queue, errors, gradients, losses, .. } = self;
        kernels::correct::launch(queue, errors, gradients, losses, nodes_of_rows, &UsmVec::from_slice(queue, leaves)?)
    }

    fn lay_out(&self, rows_of_nodes: impl IntoIterator<Item = usize>) -> Result<Layout> {
        let (mut chunks, mut firsts, mut start) = (Vec::new(), vec![0], 0);
        for rows in rows_of_nodes {
            let end = start + rows;
            let chunk = |start: usize| [start, end.min(start + CHUNK_ROWS)].map(|word| word as u32);
            chunks.extend((start..end).step_by(CHUNK_ROWS).map(chunk));
            firsts.push(chunks.len() as u32);
            start = end;
        }
        Ok(Layout { chunks: UsmVec::from_vec(&self.queue, chunks)?, firsts: UsmVec::from_vec(&self.queue, firsts)? })
    }

    /// This rank's histograms for a level: each node's sums of gradients, then each node's counts of rows, and then a
    /// zero, in whose place a scan leaves the total.
    fn histograms(&self, layout: &Layout, order: &UsmVec<u32>) -> Result<UsmVec<i64>> {
        let (Self { queue, bins, gradients, .. }, cells) = (self, (layout.firsts.len() - 1) * CELLS);
        let mut tallies = UsmVec::zeroed(queue, layout.chunks.len() * 2 * CELLS)?;
        kernels::tally::launch(queue, tallies.rows_mut(2 * CELLS)?, &layout.chunks, order, bins, gradients)?;
        let mut histograms = UsmVec::zeroed(queue, 2 * cells + 1)?;
        let (sums, counts) = histograms.slice_mut(..2 * cells)?.into_split_at(cells)?;
        kernels::merge::launch(queue, sums, counts, &layout.firsts, &tallies)?;
        Ok(histograms)
    }

    /// How many of this rank's rows are in each node of the next level, from its own histograms.
    fn rows_of_children(&self, splits: &UsmVec<[u32; 2]>, histograms: &UsmVec<i64>) -> Result<Vec<usize>> {
        let mut sides = UsmVec::zeroed(&self.queue, splits.len())?;
        kernels::count_sides::launch(&self.queue, &mut sides, splits, histograms.slice(splits.len() * CELLS..)?)?;
        let sides = sides.to_vec()?;
        Ok((0..2).flat_map(|side| sides.iter().map(move |rows| rows[side] as usize)).collect())
    }

    /// Each node's best split, and the next level's nodes, from the sum of all ranks' histograms.
    fn find_splits(&self, mut histograms: UsmVec<i64>) -> Result<(Vec<Split>, Vec<Node>)> {
        let (queue, cells) = (&self.queue, histograms.len() / 2);
        // One scan serves all histograms, since the difference of two running sums is the sum of what lies between.
        histograms.exclusive_scan()?;
        let (mut lefts, mut scores) = (UsmVec::<[i64; 2]>::zeroed(queue, cells)?, UsmVec::<i64>::zeroed(queue, cells)?);
        kernels::rate::launch(queue, &mut lefts, &mut scores, histograms.slice(..=cells)?, histograms.slice(cells..)?)?;

        let (mut splits, mut left_nodes, mut right_nodes) = (Vec::new(), Vec::new(), Vec::new());
        for first in (0..cells).step_by(CELLS) {
            let best = scores.slice(first..first + CELLS)?.arg_max()?.map_or(0, |(cell, _)| cell);
            splits.push(Split { feature: (best / BINS) as u32, bin: (best % BINS) as u32 });
            // After a feature's last bin, the whole node is on the left.
            let sides = lefts.slice(first + best..=first + best / BINS * BINS + BINS - 1)?.to_vec()?;
            let ([gradient, rows], whole) = (sides[0], sides[sides.len() - 1]);
            left_nodes.push(Node { gradient, rows });
            right_nodes.push(Node { gradient: whole[0] - gradient, rows: whole[1] - rows });
        }
        Ok((splits, [left_nodes, right_nodes].concat()))
    }
}
