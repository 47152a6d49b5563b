//! The kernels. A cell is one bin of one feature, and a histogram has [`CELLS`] of them.

use xpu::Group;

use super::{
    data::FEATURES,
    model::{BINS, MAX_GRADIENT, score},
};

pub(crate) const CELLS: usize = FEATURES * BINS;

/// For each cell, how many values of its feature's sorted column lie below its cut, were `bit` set in that.
#[xpu::kernel]
pub(crate) fn count_below(#[item] count: &mut i64, #[item] cut: u32, #[index] cell: usize, columns: &[u32], bit: u32) {
    let rows = columns.len() / FEATURES;
    let (mut low, mut high) = (0, rows);
    while low < high {
        let middle = (low + high) / 2;
        if columns[cell / BINS * rows + middle] < cut | bit {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *count = low as i64;
}

/// Sets `bit` in a cell's cut, unless that leaves more rows below it than belong in the feature's earlier bins.
#[xpu::kernel]
pub(crate) fn raise_cut(#[item] cut: &mut u32, #[item] below: i64, #[index] cell: usize, all_rows: i64, bit: u32) {
    if below <= (cell % BINS) as i64 * all_rows / BINS as i64 {
        *cut |= bit;
    }
}

/// For each of a row's features, the number of that feature's cuts that its value reaches.
#[xpu::kernel]
pub(crate) fn quantize(#[item] bins: &mut [u8; FEATURES], #[index] row: usize, columns: &[u32], cuts: &[u32]) {
    for feature in 0..FEATURES {
        let (value, mut bin) = (columns[feature * (columns.len() / FEATURES) + row], 0);
        for power in (0..BINS.ilog2()).rev() {
            if value >= cuts[feature * BINS + bin + (1 << power)] {
                bin += 1 << power;
            }
        }
        bins[feature] = bin as u8;
    }
}

/// Adds a row's leaf to its error, and gives the gradient and the loss that are left.
#[xpu::kernel]
pub(crate) fn correct(
    #[item] error: &mut i32,
    #[item] gradient: &mut i32,
    #[item] loss: &mut i64,
    #[item] node: u16,
    leaves: &[i32],
) {
    *error += leaves[node as usize];
    *gradient = error.clamp(-MAX_GRADIENT, MAX_GRADIENT);
    *loss = *error as i64 * *error as i64;
}

/// For a chunk, which is a stretch of the order within one node: its sum of gradients in each cell, and then its number
/// of rows in each.
#[xpu::kernel]
pub(crate) fn tally(
    group: &mut Group,
    #[row] tallies: &mut [i32],
    #[item] [start, end]: [u32; 2],
    order: &[u32],
    bins: &[[u8; FEATURES]],
    gradients: &[i32],
) {
    let rows = &order[start as usize..end as usize];
    let histogram: [i32; 2 * CELLS] = group.tally(rows.len(), |i, histogram| {
        let row = rows[i] as usize;
        let (bins, gradient) = (bins[row], gradients[row]);
        for feature in 0..FEATURES {
            let cell = feature * BINS + bins[feature] as usize % BINS;
            histogram.add(cell, gradient);
            histogram.add(CELLS + cell, 1);
        }
    });
    group.update(tallies, |i, _| histogram[i]);
}

/// For each cell of each node, the sums of the node's chunks: those from its `firsts` to the next node's.
#[xpu::kernel]
pub(crate) fn merge(
    #[item] sum: &mut i64,
    #[item] count: &mut i64,
    #[index] at: usize,
    firsts: &[u32],
    tallies: &[i32],
) {
    let (node, cell, mut total) = (at / CELLS, at % CELLS, (0, 0));
    let tallies = &tallies[firsts[node] as usize * 2 * CELLS..firsts[node + 1] as usize * 2 * CELLS];
    for i in (cell..tallies.len()).step_by(2 * CELLS) {
        total = (total.0 + tallies[i] as i64, total.1 + tallies[CELLS + i] as i64);
    }
    (*sum, *count) = total;
}

/// After exclusive scans: the sum and the count that go left of a split after this cell's bin, and that split's score.
#[xpu::kernel]
pub(crate) fn rate(
    #[item] left: &mut [i64; 2],
    #[item] rating: &mut i64,
    #[index] cell: usize,
    sums: &[i64],
    counts: &[i64],
) {
    let (first, next) = (cell - cell % BINS, cell + 1);
    let (sum, count) = (sums[next] - sums[first], counts[next] - counts[first]);
    *left = [sum, count];
    *rating = score(sum, count) + score(sums[first + BINS] - sums[next], counts[first + BINS] - counts[next]);
}

/// How many rows a node's split sends left and right, from the counts of the histograms before any scan.
#[xpu::kernel]
pub(crate) fn count_sides(
    #[item] sides: &mut [i64; 2],
    #[item] [feature, last_left]: [u32; 2],
    #[index] node: usize,
    counts: &[i64],
) {
    for bin in 0..BINS {
        sides[(bin > last_left as usize) as usize] += counts[node * CELLS + feature as usize * BINS + bin];
    }
}

/// Moves a row to its child on the next level. A split is a feature and a bin.
#[xpu::kernel]
pub(crate) fn descend(#[item] node: &mut u16, #[item] bins: [u8; FEATURES], splits: &[[u32; 2]]) {
    let [feature, bin] = splits[*node as usize];
    let goes_right = bins[feature as usize] as u32 > bin;
    *node += goes_right as u16 * splits.len() as u16;
}

/// For each place in the order, whether its row went left, to one of the first `parents` nodes.
#[xpu::kernel]
pub(crate) fn mark_left(#[item] is_left: &mut u8, #[item] row: u32, nodes: &[u16], parents: u16) {
    *is_left = (nodes[row as usize] < parents) as u8;
}
