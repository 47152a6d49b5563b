//! Grows trees a level at a time. The rows stay on the device, and the host sees only each node's best split.
//!
//! Temporary vectors are simply made and dropped: after the first tree the pool has memory for all of them.

use xpu::{Result, prelude::*};

use super::{
    data::{Data, FEATURES},
    kernels::{self, CELLS},
    model::{BINS, ONE, Split, Tree, leaf_value},
};

/// The gradients of this many rows have a sum that fits 32 bits.
const CHUNK_ROWS: usize = 2048;

/// The sum of a node's gradients, and the number of its rows.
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

pub(crate) struct Trainer {
    queue: Queue,
    bins: UsmVec<[u8; FEATURES]>,
    /// Each row's prediction, less its label.
    errors: UsmVec<i32>,
    gradients: UsmVec<i32>,
    losses: UsmVec<i64>,
}

/// Each row's bins. A feature's bins start at its quantiles.
fn quantize(queue: &Queue, data: &Data) -> Result<UsmVec<[u8; FEATURES]>> {
    let rows = data.labels.len();
    let features = UsmVec::from_slice(queue, &data.features)?;
    let ranks = UsmVec::from_iter(queue, (0..BINS).map(|bin| (bin * rows / BINS) as u32))?;
    let mut cuts = UsmVec::zeroed(queue, CELLS)?;
    for feature in 0..FEATURES {
        let mut column = UsmVec::from_view(queue, features.slice(feature * rows..(feature + 1) * rows)?)?;
        column.sort()?;
        cuts.slice_mut(feature * BINS..(feature + 1) * BINS)?.gather_from(&column, &ranks)?;
    }
    let mut bins = UsmVec::zeroed(queue, rows)?;
    kernels::quantize::launch(queue, &mut bins, &features, &cuts)?;
    Ok(bins)
}

impl Trainer {
    /// `data` has from 1 to `MAX_ROWS` rows.
    pub(crate) fn new(queue: &Queue, data: &Data) -> Result<Self> {
        let rows = data.labels.len();
        let mut trainer = Self {
            queue: queue.clone(),
            bins: quantize(queue, data)?,
            errors: UsmVec::from_iter(queue, data.labels.iter().map(|label| -label))?,
            gradients: UsmVec::zeroed(queue, rows)?,
            losses: UsmVec::zeroed(queue, rows)?,
        };
        trainer.correct(&UsmVec::zeroed(queue, rows)?, &[0])?;
        Ok(trainer)
    }

    /// The mean squared error of the trees so far.
    pub(crate) fn loss(&self) -> Result<f64> {
        Ok(self.losses.sum()? as f64 / f64::from(ONE * ONE) / self.losses.len() as f64)
    }

    /// Grows the next tree, and adds it to the predictions.
    pub(crate) fn grow(&mut self, depth: u32) -> Result<Tree> {
        let (queue, rows) = (&self.queue, self.errors.len());
        let (mut order, mut next_order) = (UsmVec::zeroed(queue, rows)?, UsmVec::zeroed(queue, rows)?);
        let (mut nodes_of_rows, mut goes_left) = (UsmVec::zeroed(queue, rows)?, UsmVec::zeroed(queue, rows)?);
        order.iota(0u32)?;
        let (mut layout, mut nodes, mut levels) = (self.lay_out([rows])?, Vec::new(), Vec::new());
        for _ in 0..depth {
            let splits;
            (splits, nodes) = self.find_splits(&layout, &order)?;
            let on_device = UsmVec::from_iter(queue, splits.iter().map(|split| [split.feature, split.bin]))?;
            kernels::descend::launch(queue, &mut nodes_of_rows, &self.bins, &on_device)?;
            kernels::mark_left::launch(queue, &mut goes_left, &order, &nodes_of_rows, splits.len() as u16)?;
            next_order.partition_from(&order, &goes_left)?;
            std::mem::swap(&mut order, &mut next_order);
            layout = self.lay_out(nodes.iter().map(|node| node.rows as usize))?;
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

    /// Each node's best split, and the next level's nodes.
    fn find_splits(&self, layout: &Layout, order: &UsmVec<u32>) -> Result<(Vec<Split>, Vec<Node>)> {
        let (Self { queue, bins, gradients, .. }, nodes) = (self, layout.firsts.len() - 1);
        let mut tallies = UsmVec::zeroed(queue, layout.chunks.len() * 2 * CELLS)?;
        kernels::tally::launch(queue, tallies.rows_mut(2 * CELLS)?, &layout.chunks, order, bins, gradients)?;

        // One scan serves all histograms, since the difference of two running sums is the sum of what lies between.
        let cells = nodes * CELLS;
        let (mut sums, mut counts) =
            (UsmVec::<i64>::zeroed(queue, cells + 1)?, UsmVec::<i64>::zeroed(queue, cells + 1)?);
        kernels::merge::launch(queue, sums.slice_mut(..cells)?, counts.slice_mut(..cells)?, &layout.firsts, &tallies)?;
        sums.exclusive_scan()?;
        counts.exclusive_scan()?;
        let (mut lefts, mut scores) = (UsmVec::<[i64; 2]>::zeroed(queue, cells)?, UsmVec::<i64>::zeroed(queue, cells)?);
        kernels::rate::launch(queue, &mut lefts, &mut scores, &sums, &counts)?;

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
