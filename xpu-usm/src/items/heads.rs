//! Where a scan starts afresh. Such an element is a head, and each run of a scan has a word with a bit for each of its own.

use xpu_core::Result;
use xpu_kernel::{kernel, op};

use super::{launch::Inputs, offsets::Offsets, scan::run_len, search::bound_of};
use crate::{UsmSlice, UsmVec};

fn unfilled(inputs: &Inputs<'_>) -> Result<UsmVec<u64>> {
    UsmVec::unfilled(inputs.queue, inputs.len.div_ceil(run_len(inputs)))
}

/// The first element of each row is a head. The width is not 0.
pub(super) fn of_rows(inputs: &Inputs<'_>, width: usize) -> Result<UsmVec<u64>> {
    let mut heads = unfilled(inputs)?;
    mark_rows::launch(inputs.queue, &mut heads, run_len(inputs), width).map(|()| heads)
}

#[kernel]
fn mark_rows(#[item] heads: &mut u64, #[index] number: usize, run: usize, width: usize) {
    let (mut word, mut bit) = (0, (width - number * run % width) % width);
    while bit < run {
        word |= 1 << bit;
        bit += width;
    }
    *heads = word;
}

/// The element at each offset is a head.
pub(super) fn at_offsets(inputs: &Inputs<'_>, offsets: &Offsets<'_>) -> Result<UsmVec<u64>> {
    let mut heads = unfilled(inputs)?;
    mark_offsets::launch(inputs.queue, &mut heads, run_len(inputs), offsets.all, &offsets.are_bad).map(|()| heads)
}

#[kernel]
fn mark_offsets(#[item] heads: &mut u64, #[index] number: usize, run: usize, offsets: &[usize], are_bad: &[u32]) {
    let first = number * run;
    let (mut word, mut next) = (0, bound_of::<usize, false>(offsets, first));
    while are_bad[0] == 0 && next < offsets.len() && offsets[next].wrapping_sub(first) < run {
        word |= 1 << (offsets[next] - first);
        next += 1;
    }
    *heads = word;
}

/// For the scan of runs' totals, whose `inputs` these are: a run that has a head is one.
pub(super) fn of_runs(inputs: &Inputs<'_>, runs: UsmSlice<'_, u64>) -> Result<UsmVec<u64>> {
    let mut heads = unfilled(inputs)?;
    mark_runs::launch(inputs.queue, &mut heads, run_len(inputs), runs).map(|()| heads)
}

#[kernel]
fn mark_runs(#[item] heads: &mut u64, #[index] number: usize, run: usize, runs: &[u64]) {
    let mut word = 0;
    for bit in 0..run.min(runs.len() - number * run) {
        word |= ((runs[number * run + bit] != 0) as u64) << bit;
    }
    *heads = word;
}

/// The position of each run's last head, or of its start if it has none. Only the items from there on reach the next run.
pub(super) fn last_in_each(runs: UsmSlice<'_, u64>, run: usize) -> Result<UsmVec<usize>> {
    let last = op!(|(number, heads): (usize, u64)| number * run + 63 - (heads | 1).leading_zeros() as usize);
    runs.items().enumerate().map(last).collect()
}
