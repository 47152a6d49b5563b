//! Grows trees a level at a time. The rows stay on the device, and the host sees only each node's best split.
//!
//! Temporary vectors are simply made and dropped: after the first tree the pool has memory for all of them.

use xpu::{DeviceKind, Result, prelude::*};

use super::{
    data::{Data, FEATURES},
    kernels::{self, CELLS, Chunk},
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
    chunks: UsmVec<Chunk>,
    /// Each node's first chunk, and then the number of chunks.
    firsts: UsmVec<u32>,
    /// A group for each chunk.
    range: NdRange,
}

struct Kernels {
    differentiate: Kernel,
    tally: Kernel,
    merge: Kernel,
    rate: Kernel,
    route: Kernel,
    predict: Kernel,
}

pub(crate) struct Trainer {
    queue: Queue,
    kernels: Kernels,
    /// The work-items that share a chunk.
    width: usize,
    bins: UsmVec<u8>,
    labels: UsmVec<i32>,
    predictions: UsmVec<i32>,
    gradients: UsmVec<i32>,
    losses: UsmVec<i64>,
}

/// Each row's bins, one row after the other. A feature's bins start at its quantiles.
fn quantize(queue: &Queue, kernel: &Kernel, data: &Data) -> Result<UsmVec<u8>> {
    let rows = data.labels.len();
    let features = UsmVec::from_slice(queue, &data.features)?;
    let ranks = UsmVec::from_iter(queue, (0..BINS).map(|bin| (bin * rows / BINS) as u32))?;
    let mut cuts = UsmVec::zeroed(queue, CELLS)?;
    for feature in 0..FEATURES {
        let mut column = UsmVec::from_view(queue, features.slice(feature * rows..(feature + 1) * rows)?)?;
        column.sort()?;
        cuts.slice_mut(feature * BINS..(feature + 1) * BINS)?.gather_from(&column, &ranks)?;
    }
    let mut bins = UsmVec::zeroed(queue, rows * FEATURES)?;
    // SAFETY: there is a value and a bin for each row and feature, and BINS cuts for each feature.
    unsafe { kernel.launch(queue, [rows, FEATURES], (&features, &cuts, &mut bins)) }?;
    Ok(bins)
}

impl Trainer {
    /// `data` has from 1 to `MAX_ROWS` rows.
    pub(crate) fn new(queue: &Queue, data: &Data) -> Result<Self> {
        let (rows, device) = (data.labels.len(), queue.device().info());
        let width =
            if device.kind() == DeviceKind::Cpu { 1 } else { device.max_work_group_size().unwrap_or(1).min(256) };
        let program = queue.engine().build(kernels::source(width))?;
        let mut trainer = Self {
            queue: queue.clone(),
            kernels: Kernels {
                differentiate: program.kernel("differentiate")?,
                tally: program.kernel("tally")?,
                merge: program.kernel("merge")?,
                rate: program.kernel("rate")?,
                route: program.kernel("route")?,
                predict: program.kernel("predict")?,
            },
            width,
            bins: quantize(queue, &program.kernel("quantize")?, data)?,
            labels: UsmVec::from_slice(queue, &data.labels)?,
            predictions: UsmVec::zeroed(queue, rows)?,
            gradients: UsmVec::zeroed(queue, rows)?,
            losses: UsmVec::zeroed(queue, rows)?,
        };
        trainer.differentiate()?;
        Ok(trainer)
    }

    /// The mean squared error of the trees so far.
    pub(crate) fn loss(&self) -> Result<f64> {
        Ok(self.losses.sum()? as f64 / f64::from(ONE * ONE) / self.losses.len() as f64)
    }

    /// Grows the next tree, and adds it to the predictions.
    pub(crate) fn grow(&mut self, depth: u32) -> Result<Tree> {
        let (queue, rows) = (&self.queue, self.labels.len());
        let (mut order, mut next_order) = (UsmVec::zeroed(queue, rows)?, UsmVec::zeroed(queue, rows)?);
        let mut goes_left = UsmVec::<u8>::zeroed(queue, rows)?;
        order.iota(0u32)?;
        let (mut layout, mut nodes, mut levels) = (self.lay_out([rows])?, Vec::new(), Vec::new());
        for _ in 0..depth {
            let splits;
            (splits, nodes) = self.find_splits(&layout, &order)?;
            let on_device = UsmVec::from_iter(queue, splits.iter().map(|split| [split.feature, split.bin]))?;
            let args = (&layout.chunks, &order, &self.bins, &on_device, &mut goes_left);
            // SAFETY: the chunks cover the order once, the order holds rows, and each node has a split on a feature.
            unsafe { self.kernels.route.launch(queue, layout.range, args) }?;
            next_order.partition_from(&order, &goes_left)?;
            std::mem::swap(&mut order, &mut next_order);
            layout = self.lay_out(nodes.iter().map(|node| node.rows as usize))?;
            levels.push(splits);
        }

        let leaves: Vec<i32> = nodes.iter().map(|node| leaf_value(node.gradient, node.rows)).collect();
        let args = (&layout.chunks, &order, &UsmVec::from_slice(queue, &leaves)?, &mut self.predictions);
        // SAFETY: the chunks cover the order once, the order holds each row once, and each node has a leaf.
        unsafe { self.kernels.predict.launch(queue, layout.range, args) }?;
        self.differentiate()?;
        Ok(Tree { levels, leaves })
    }

    fn differentiate(&mut self) -> Result<()> {
        let args = (&self.predictions, &self.labels, &mut self.gradients, &mut self.losses);
        // SAFETY: each vector has an element for each row.
        unsafe { self.kernels.differentiate.launch(&self.queue, self.labels.len(), args) }
    }

    fn lay_out(&self, rows_of_nodes: impl IntoIterator<Item = usize>) -> Result<Layout> {
        let (mut chunks, mut firsts, mut start) = (Vec::new(), vec![0], 0);
        for (node, rows) in rows_of_nodes.into_iter().enumerate() {
            let end = start + rows;
            let chunk = |start: usize| [start, end.min(start + CHUNK_ROWS), node, 0].map(|word| word as u32);
            chunks.extend((start..end).step_by(CHUNK_ROWS).map(chunk));
            firsts.push(chunks.len() as u32);
            start = end;
        }
        let range = NdRange::from(chunks.len() * self.width).with_local(self.width);
        Ok(Layout {
            chunks: UsmVec::from_vec(&self.queue, chunks)?,
            firsts: UsmVec::from_vec(&self.queue, firsts)?,
            range,
        })
    }

    /// Each node's best split, and the next level's nodes.
    fn find_splits(&self, layout: &Layout, order: &UsmVec<u32>) -> Result<(Vec<Split>, Vec<Node>)> {
        let (Self { queue, kernels, .. }, nodes) = (self, layout.firsts.len() - 1);
        let mut tallies = UsmVec::<[i32; 2]>::zeroed(queue, layout.chunks.len() * CELLS)?;
        let args = (&layout.chunks, order, &self.bins, &self.gradients, &mut tallies);
        // SAFETY: the chunks lie in the order, which holds rows. Bins are below BINS, and each chunk has CELLS tallies.
        unsafe { kernels.tally.launch(queue, layout.range, args) }?;

        // One scan serves all histograms, since the difference of two running sums is the sum of what lies between.
        let cells = nodes * CELLS;
        let (mut sums, mut counts) =
            (UsmVec::<i64>::zeroed(queue, cells + 1)?, UsmVec::<i64>::zeroed(queue, cells + 1)?);
        // SAFETY: `firsts` names chunks, and has an element more than there are nodes. Each cell has one writer.
        unsafe { kernels.merge.launch(queue, [CELLS, nodes], (&layout.firsts, &tallies, &mut sums, &mut counts)) }?;
        sums.exclusive_scan()?;
        counts.exclusive_scan()?;
        let (mut lefts, mut scores) = (UsmVec::<[i64; 2]>::zeroed(queue, cells)?, UsmVec::<i64>::zeroed(queue, cells)?);
        // SAFETY: the kernel reads up to the element after the last cell, and writes its own cell.
        unsafe { kernels.rate.launch(queue, cells, (&sums, &counts, &mut lefts, &mut scores)) }?;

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
