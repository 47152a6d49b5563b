//! The program: `kernels.cl`, which says what each kernel does, and the same in Rust for the host backend.

use xpu::prelude::*;

use super::{
    data::FEATURES,
    model::{BINS, LAMBDA, MAX_GRADIENT, score},
};

pub(crate) const CELLS: usize = FEATURES * BINS;

/// A stretch of the order within one node: its start, its end, the node, and padding.
pub(crate) type Chunk = [u32; 4];

/// `width` work-items share a chunk.
pub(crate) fn source(width: usize) -> Source {
    Source::from(include_str!("kernels.cl"))
        .define("FEATURES", FEATURES)
        .define("BINS", BINS)
        .define("LAMBDA", LAMBDA)
        .define("MAX_GRADIENT", MAX_GRADIENT)
        .define("WIDTH", width)
        .host_kernel("quantize", quantize)
        .host_kernel("differentiate", differentiate)
        .host_kernel("tally", tally)
        .host_kernel("merge", merge)
        .host_kernel("rate", rate)
        .host_kernel("route", route)
        .host_kernel("predict", predict)
}

fn quantize(range: &NdRange, features: &[f32], cuts: &[f32], bins: &mut [u8]) {
    for (feature, (column, cuts)) in features.chunks(range.global()[0]).zip(cuts.chunks(BINS)).enumerate() {
        for (row, value) in column.iter().enumerate() {
            bins[row * FEATURES + feature] = cuts[1..].partition_point(|cut| value >= cut) as u8;
        }
    }
}

fn differentiate(_: &NdRange, predictions: &[i32], labels: &[i32], gradients: &mut [i32], losses: &mut [i64]) {
    for (row, error) in predictions.iter().zip(labels).map(|(prediction, label)| prediction - label).enumerate() {
        gradients[row] = error.clamp(-MAX_GRADIENT, MAX_GRADIENT);
        losses[row] = i64::from(error).pow(2);
    }
}

fn tally(_: &NdRange, chunks: &[Chunk], order: &[u32], bins: &[u8], gradients: &[i32], tallies: &mut [[i32; 2]]) {
    for (&[start, end, ..], cells) in chunks.iter().zip(tallies.chunks_mut(CELLS)) {
        cells.fill([0, 0]);
        for row in order[start as usize..end as usize].iter().map(|&row| row as usize) {
            for (feature, &bin) in bins[row * FEATURES..][..FEATURES].iter().enumerate() {
                let [sum, count] = &mut cells[feature * BINS + usize::from(bin)];
                (*sum, *count) = (*sum + gradients[row], *count + 1);
            }
        }
    }
}

fn merge(range: &NdRange, firsts: &[u32], tallies: &[[i32; 2]], sums: &mut [i64], counts: &mut [i64]) {
    for at in 0..range.len() {
        let (node, cell) = (at / CELLS, at % CELLS);
        let parts = (firsts[node]..firsts[node + 1]).map(|chunk| tallies[chunk as usize * CELLS + cell].map(i64::from));
        [sums[at], counts[at]] = parts.fold([0, 0], |total, part| [total[0] + part[0], total[1] + part[1]]);
    }
}

fn rate(range: &NdRange, sums: &[i64], counts: &[i64], lefts: &mut [[i64; 2]], scores: &mut [i64]) {
    let between = |start: usize, end: usize| [sums[end] - sums[start], counts[end] - counts[start]];
    for cell in 0..range.len() {
        let first = cell - cell % BINS;
        let (left, right) = (between(first, cell + 1), between(cell + 1, first + BINS));
        (lefts[cell], scores[cell]) = (left, score(left[0], left[1]) + score(right[0], right[1]));
    }
}

fn route(_: &NdRange, chunks: &[Chunk], order: &[u32], bins: &[u8], splits: &[[u32; 2]], goes_left: &mut [u8]) {
    for &[start, end, node, _] in chunks {
        let [feature, bin] = splits[node as usize];
        for i in start as usize..end as usize {
            goes_left[i] = u8::from(u32::from(bins[order[i] as usize * FEATURES + feature as usize]) <= bin);
        }
    }
}

fn predict(_: &NdRange, chunks: &[Chunk], order: &[u32], leaves: &[i32], predictions: &mut [i32]) {
    for &[start, end, node, _] in chunks {
        order[start as usize..end as usize].iter().for_each(|&row| predictions[row as usize] += leaves[node as usize]);
    }
}
