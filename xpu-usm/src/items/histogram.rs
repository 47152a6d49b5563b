//! Counting items by their value.
//!
//! Parts of the items are counted side by side, each into a tally of its own, and the tallies are then added up. A GPU keeps a
//! tally in local memory. If that has no room for it, all of its threads count into one tally, atomically.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        host::Chunk,
        symbolic::{self, constant, parameter},
    },
    Atomic, Bins, Group, Integer, kernel, op,
};

use super::{
    Chain, Items,
    launch::{Inputs, inlined},
};
use crate::{UsmVec, element::invalid};

/// The most bins that are counted in local memory.
const MAX_TALLIED: usize = 4096;
/// A part has at most this many items, so that no count overflows.
const MAX_PART: usize = 1 << 30;
/// Atomics on one bin take turns. So a thread takes this many items, and adds equal neighbours at once.
const RUN: usize = 16;

impl<C: Chain<Item: Integer>> Items<'_, C> {
    /// For each number below `bins`, how many items are that number. Any other item is a fault.
    ///
    /// It does not wait, unless a GPU counts filtered items in more than 4,096 bins.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let ages = xpu_usm::UsmVec::from_slice(&queue, &[7u8, 34, 31, 15])?;
    /// assert_eq!(ages.items().map(xpu_kernel::op!(|age: u8| age / 10)).histogram(4)?.to_vec()?, [1, 1, 0, 2]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Items`], and if there are no bins.
    pub fn histogram(self, bins: usize) -> Result<UsmVec<usize>> {
        if bins == 0 {
            return Err(invalid("a histogram needs at least 1 bin".into()));
        }
        histogram(self, bins)
    }
}

fn histogram<T: Integer, C: Chain<Item = T>>(items: Items<'_, C>, bins: usize) -> Result<UsmVec<usize>> {
    let queue = items.inputs.queue;
    let numbers = items.map(op!(|item: T| {
        assert!(item >= T::ZERO && (item as usize) < bins, "an item of a histogram has no bin");
        item as usize
    }));
    let (mut counts, Items { chain, inputs }) = (UsmVec::unfilled(queue, bins)?, &numbers);
    let tallies = match bins {
        _ if !inputs.is_gpu() => tallies::<_, 0>(*chain, inputs, bins),
        ..=256 => tallies::<_, 256>(*chain, inputs, bins),
        257..=MAX_TALLIED => tallies::<_, MAX_TALLIED>(*chain, inputs, bins),
        _ => atomic_tallies(&numbers.collect()?, bins),
    }?;
    add_tallies::launch(queue, &mut counts, &tallies, bins).map(|()| counts)
}

#[kernel]
fn add_tallies(#[item] count: &mut usize, #[index] bin: usize, tallies: &[u32], bins: usize) {
    let mut total = 0;
    for part in 0..tallies.len() / bins {
        total += tallies[part * bins + bin] as usize;
    }
    *count = total;
}

fn atomic_tallies(numbers: &UsmVec<usize>, bins: usize) -> Result<UsmVec<u32>> {
    let (queue, len) = (numbers.queue(), numbers.len());
    let mut tallies = UsmVec::zeroed(queue, len.div_ceil(MAX_PART) * bins)?;
    count_run::launch(queue, len.div_ceil(RUN), numbers, &mut tallies, bins).map(|()| tallies)
}

#[kernel]
fn count_run(#[index] run: usize, numbers: &[usize], tallies: &[Atomic<u32>], bins: usize) {
    let (first, mut equal) = (run * RUN, 0);
    let end = numbers.len().min(first + RUN);
    for i in first..end {
        equal += 1;
        if i + 1 == end || numbers[i + 1] != numbers[i] {
            tallies[first / MAX_PART * bins + numbers[i]].fetch_add(equal);
            equal = 0;
        }
    }
}

/// For each part of the items, a row of `bins` counts. A group counts them in `ROOM` bins of local memory. If that is 0, one thread
/// counts them in the row itself.
fn tallies<C: Chain<Item = usize>, const ROOM: usize>(
    chain: C,
    inputs: &Inputs<'_>,
    bins: usize,
) -> Result<UsmVec<u32>> {
    let symbolic = || {
        let (handles, (len, (span, ()))) = (C::declare(), <(usize, (usize, ()))>::declare());
        let (group, row) = ((ROOM > 0).then(parameter::group), parameter::row_mut::<u32>("tally"));
        let first = symbolic::mul(parameter::index(), span);
        let size = symbolic::min(symbolic::sub(len, first), span);
        let window = C::narrow(handles, first, size);
        let Some(group) = group else {
            let (bins, bin) = symbolic::counted(constant(0), row.len());
            bins.close_loop(symbolic::assign(row.at(bin), constant(0)));
            let (items, index) = symbolic::counted(constant(0), size);
            let count = |bin| _ = symbolic::assign(row.at(bin), symbolic::add(row.at(bin).value(), constant(1)));
            chain.visit(window, index, &count);
            items.close_loop(symbolic::unit());
            return;
        };
        let tally = Group::tally_symbolic::<u32, ROOM>(group, size, move |index, bins| {
            chain.visit(window, index, &|bin| _ = Bins::add_symbolic(bins, bin, constant(1)));
            symbolic::unit()
        });
        Group::update_symbolic(group, row, move |bin, _| tally.at(bin).value());
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, (len, (span, ()))) = (C::take(&mut chunk), chunk.values::<(usize, (usize, ()))>());
            let (first, count) = chunk.items();
            let mut rows = chunk.row_mut::<u32>();
            chunk.each(
                count,
                #[inline(always)]
                |i| {
                    let (row, first) = (rows.row(i), (first + i) * span);
                    let size = span.min(len - first);
                    let window = C::window(reader, first, size);
                    row.fill(0);
                    for index in 0..size {
                        if let Some(bin) = chain.get(window, index)? {
                            row[bin] += 1;
                        }
                    }
                    Ok(())
                },
            );
        },
    );
    // A part is long enough to repay its row.
    let least = if ROOM > 0 { 16 * ROOM } else { (inputs.len / 8).clamp(8 * bins, 64 * bins).max(1 << 14) };
    let span = (inputs.len / 1024).max(least).min(MAX_PART).next_power_of_two();
    let parts = inputs.len.div_ceil(span);
    let mut tallies = UsmVec::unfilled(inputs.queue, parts * bins)?;
    let mut rows = tallies.rows_mut(bins)?;
    inputs.launch(("tally_items", parts), (inputs.len, (span, ())), [Binding::row_mut(&mut rows)], symbolic, host)?;
    Ok(tallies)
}
