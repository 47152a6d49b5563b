//! Counting items by their value.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        host::Chunk,
        symbolic::{self, constant, parameter},
    },
    Bins, Group, Integer, kernel, op,
};

use super::{
    Chain, Items,
    launch::{Inputs, inlined},
};
use crate::{UsmVec, element::invalid};

/// The most bins that are counted in local memory.
const MAX_TALLIED: usize = 4096;

impl<C: Chain<Item: Integer>> Items<'_, C> {
    /// For each number below `bins`, how many items are that number. Any other item is a fault.
    ///
    /// It does not wait, unless there are more than 4,096 bins and the items are filtered. So many bins take a sort.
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
    let mut counts = UsmVec::unfilled(queue, bins)?;
    if bins > MAX_TALLIED {
        let mut sorted = numbers.collect()?;
        sorted.sort()?;
        let ends =
            Items::range(queue, 0..bins).lower_bound(&sorted).zip(Items::range(queue, 0..bins).upper_bound(&sorted));
        ends.map(op!(|(start, end): (usize, usize)| end - start)).write_to(&mut counts)?;
        return Ok(counts);
    }
    let tallies = if bins <= 256 { tallies::<_, 256> } else { tallies::<_, MAX_TALLIED> };
    let tallies = tallies(numbers.chain, &numbers.inputs, bins)?;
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

/// For each part of the items, a row of `bins` counts. There are at most `ROOM` bins.
fn tallies<C: Chain<Item = usize>, const ROOM: usize>(
    chain: C,
    inputs: &Inputs<'_>,
    bins: usize,
) -> Result<UsmVec<u32>> {
    let symbolic = || {
        let (handles, (len, (span, ()))) = (C::declare(), <(usize, (usize, ()))>::declare());
        let (group, row) = (parameter::group(), parameter::row_mut::<u32>("tally"));
        let first = symbolic::mul(parameter::index(), span);
        let size = symbolic::min(symbolic::sub(len, first), span);
        let window = C::narrow(handles, first, size);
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
    // A part is long enough to repay its row, and short enough that no count overflows.
    let span = (inputs.len / 1024).clamp(16 * ROOM, 1 << 30).next_power_of_two();
    let parts = inputs.len.div_ceil(span);
    let mut tallies = UsmVec::unfilled(inputs.queue, parts * bins)?;
    let mut rows = tallies.rows_mut(bins)?;
    inputs.launch(("tally_items", parts), (inputs.len, (span, ())), [Binding::row_mut(&mut rows)], symbolic, host)?;
    Ok(tallies)
}
