//! Counting items by their value, and finding the greatest few by counting their leading digits.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        host::Elements as _,
        twin::{self, constant, parameter},
    },
    Integer, Numeric, kernel, op,
};

use super::{Chain, Items, launch::Inputs, stages::Arguments};
use crate::{Number, UsmSlice, UsmVec, view::for_readers};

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
    pub fn histogram(self, bins: usize) -> Result<UsmVec<usize>> {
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
    let tallies = tallies(numbers.chain, &numbers.inputs, bins.max(1))?;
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
    let twin = || {
        let (handles, (len, (span, ()))) = (C::declare(), <(usize, (usize, ()))>::declare());
        let (group, row) = (parameter::group(), parameter::row_mut::<u32>("tally"));
        let first = twin::mul(parameter::index(), span);
        let size = twin::min(twin::sub(len, first), span);
        let window = C::narrow(handles, first, size);
        let tally = group.tally::<u32, ROOM>(size, |index, bins| {
            chain.visit(window, index, &|bin| _ = bins.add(bin, constant(1)));
            twin::unit()
        });
        group.update(row, |bin, _| tally.at(bin).value());
    };
    let host = move |mut arguments: Arguments<'_>| {
        let (reader, (len, (span, ()))) = (C::take(&mut arguments), arguments.values::<(usize, (usize, ()))>());
        let (position, (first, count)) = (arguments.next(), arguments.chunk.items());
        let mut rows = arguments.chunk.row_mut::<u32>(position);
        arguments.chunk.each(count, |i| {
            let (row, first) = (rows.row(i), (first + i) * span);
            let size = span.min(len - first);
            let window = C::window(reader, first, size);
            row.fill(0);
            (0..size).filter_map(|index| chain.get(window, index)).for_each(|bin| *row.xpu_at_mut(bin) += 1);
        });
    };
    // A part is long enough to repay its row, and short enough that no count overflows.
    let span = (inputs.len / 1024).clamp(16 * ROOM, 1 << 30).next_power_of_two();
    let parts = inputs.len.div_ceil(span);
    let mut tallies = UsmVec::unfilled(inputs.queue, parts * bins)?;
    let mut rows = tallies.rows_mut(bins)?;
    inputs.launch(("tally_items", parts), (inputs.len, (span, ())), [Binding::row_mut(&mut rows)], twin, host)?;
    Ok(tallies)
}

for_readers! {
    /// The positions of the `k` greatest elements in the order of [`Number`], or of all if there are fewer, and those
    /// elements. The greatest comes first, and equal ones keep their order.
    ///
    /// Only a few candidates are sorted. Finding them waits for the device, up to once for each byte of an element and
    /// once more.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (positions, scores) = xpu_usm::UsmVec::from_slice(&queue, &[0.5f32, 9.0, -1.0, 2.0])?.top_k(2)?;
    /// assert_eq!((positions.to_vec()?, scores.to_vec()?), (vec![1, 3], vec![9.0, 2.0]));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn top_k(&self, k: usize) -> Result<(UsmVec<usize>, UsmVec<T>)>
    where
        T: Number + Numeric,
    {
        let bits = self.view().cast::<T::Bits>()?;
        let positions = least_keys(bits, descending_flips::<T>(), k)?;
        let elements = positions.items().gather(bits).collect()?;
        Ok((positions, elements.cast()?))
    }
}

/// The bits to flip in a number, so that as an unsigned integer a greater one comes first: with its top bit clear, and
/// with it set.
fn descending_flips<T: Number + Numeric>() -> [T::Bits; 2] {
    let sign = !(<T::Bits as Numeric>::MAX / (T::Bits::ONE + T::Bits::ONE));
    [T::Bits::ZERO, sign].map(|bits| {
        let key = !T::to_ordered(bytemuck::cast(bits));
        xpu_kernel::__private::host::cast::<T::Bits, u64>(key) ^ bits
    })
}

/// The positions of the `k` least keys. Their leading digits are found a byte at a time, until few enough share them.
fn least_keys<U: Integer>(bits: UsmSlice<'_, U>, [if_clear, if_set]: [U; 2], k: usize) -> Result<UsmVec<usize>> {
    /// So many keys take no longer to sort than to count once more.
    const FEW: usize = 16 << 10;
    let key = op!(|bits: U| (bits ^ if bits >> (U::BITS - 1) == U::ZERO { if_clear } else { if_set }) as u64);
    // The candidates are the keys up to `last`. Of those, `sure` are below `first`.
    let (mut first, mut last, mut sure, mut candidates) = (0u64, u64::MAX >> (64 - U::BITS), 0, bits.len());
    for shift in (0..U::BITS).step_by(8).rev() {
        if candidates <= FEW.max(k.saturating_mul(2)) {
            break;
        }
        let undecided = bits.items().map(key).filter(op!(|key: u64| key >= first && key <= last));
        let counts = undecided.map(op!(|key: u64| (key >> shift) as u8)).histogram(256)?.to_vec()?;
        for (digit, count) in (0u64..).zip(counts) {
            if sure + count >= k {
                (first, candidates) = (first + (digit << shift), sure + count);
                last = first + ((1 << shift) - 1);
                break;
            }
            sure += count;
        }
    }
    let chosen = bits.items().map(key).enumerate().filter(op!(|(_, key): (usize, u64)| key <= last));
    let mut positions = chosen.map(op!(|(position, _): (usize, u64)| position)).collect()?;
    let keys = positions.items().gather(bits).map(key);
    match U::BITS {
        64 => keys.collect()?.sort_pairs(&mut positions)?,
        _ => keys.map(op!(|key: u64| key as u32)).collect()?.sort_pairs(&mut positions)?,
    }
    positions.truncate(k);
    Ok(positions)
}
