//! A stable radix sort, a byte at a time from the lowest.

use bytemuck::Pod;
use xpu_core::{NdRange, Result, SpanMut};

use super::{
    Number, Strategy, check_lengths,
    host::{map_blocks, part_len, take},
    program::{Program, cl_file, reading, run_on_host, writing},
    scratch,
    strategy::{Division, GROUP},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

const DIGITS: usize = 256;
/// Up to this length a position, with a tile's padding and two bits of state, fits 32 bits.
const MAX_NARROW: usize = (1 << 30) - (1 << 16);

for_writers! {
    /// Sorts the elements into the ascending order of [`Number`]. Takes as much again from the pool. Does not wait.
    pub fn sort(&mut self) -> Result<()>
    where
        T: Number,
    {
        let keys = self.view_mut();
        let values = UsmSliceMut::<u8>::new(SpanMut::default(), keys.queue);
        sort(Pairs { keys, values })
    }

    /// Sorts the elements as [`sort`](Self::sort) does, and moves each value with its key. Equal keys keep their order.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut scores = UsmVec::from_slice(&queue, &[0.5f32, -1.0, 0.5, 0.0])?;
    /// let mut order = UsmVec::zeroed(&queue, 4)?;
    /// order.iota(0u32)?;
    /// scores.sort_pairs(&mut order)?;
    /// assert_eq!(scores.to_vec()?, [-1.0, 0.0, 0.5, 0.5]);
    /// assert_eq!(order.to_vec()?, [1, 3, 0, 2]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn sort_pairs<'v, V: Number>(&mut self, values: impl Into<UsmSliceMut<'v, V>>) -> Result<()>
    where
        T: Number,
    {
        let keys = self.view_mut();
        let values = values.into().on(keys.queue)?;
        check_lengths("sort", (keys.len(), "keys"), (values.len(), "values"))?;
        sort(Pairs { keys, values })
    }
}

/// There is a value for each key, or none at all.
struct Pairs<'a, K, V> {
    keys: UsmSliceMut<'a, K>,
    values: UsmSliceMut<'a, V>,
}

fn sort<K: Number, V: Number>(mut pairs: Pairs<'_, K, V>) -> Result<()> {
    let (queue, len) = (pairs.keys.queue, pairs.keys.len());
    if len < 2 {
        return Ok(());
    }
    let (mut keys, mut values) = (scratch(queue, len)?, scratch(queue, pairs.values.len())?);
    if Strategy::of(queue.engine()) == Strategy::Host {
        return run_on_host(queue, "sort", sort_on_host::<K, V>, (pairs.keys, pairs.values, &mut keys, &mut values));
    }
    let mut spare = Pairs { keys: keys.view_mut(), values: values.view_mut() };
    let pairs = &mut Pairs { keys: pairs.keys.view_mut(), values: pairs.values.view_mut() };
    if len <= MAX_NARROW {
        run_passes::<K, V, u32>(pairs, &mut spare)
    } else {
        run_passes::<K, V, u64>(pairs, &mut spare)
    }
}

/// `P` holds a position. Both sides have the same lengths, and the result ends in `pairs`.
fn run_passes<'a, K: Number, V: Number, P: Number>(
    pairs: &mut Pairs<'a, K, V>,
    spare: &mut Pairs<'a, K, V>,
) -> Result<()> {
    let (queue, len, passes) = (pairs.keys.queue, pairs.keys.len(), size_of::<K>());
    let strategy = Strategy::of(queue.engine());
    let value_bytes = if pairs.values.is_empty() { 0 } else { size_of::<V>() };
    let widest = size_of::<K>().max(value_bytes).max(size_of::<P>());
    // A tile takes 32 KiB of local memory on NVIDIA's GPUs. Elsewhere the counters are larger, and there is less room.
    let rows = if strategy == Strategy::Warps { 128 } else { 32 } / widest;
    let file = if strategy == Strategy::Runs { cl_file!("sort_runs") } else { cl_file!("sort_tiles") };
    let slots_start = (passes + 1) * DIGITS;
    let program = Program::on_bits(queue, file, size_of::<P>())
        .ordering::<K>()
        .define("VALUE_BYTES", value_bytes)
        .define("ROWS", rows)
        .define("SLOTS_START", slots_start)
        .max_registers(if value_bytes == 0 { 80 } else { 128 });

    let tile = GROUP * rows;
    let counting = strategy.divide(queue.device(), len, tile);
    let count = |keys: UsmSlice<'_, K>, shift: u32, table: &mut UsmVec<P>| {
        let (keys, skip) = reading(keys);
        // SAFETY: each group reads its span of the keys. It adds to the histograms at the table's start, or writes its
        // own column of a table that has a row for each digit.
        unsafe { program.launch("count", counting.groups, (keys, skip, counting.len, counting.span, shift, table)) }
    };
    let (placing, mut table);
    if strategy == Strategy::Warps {
        placing = Division::new(len, tile);
        table = UsmVec::zeroed(queue, slots_start + placing.groups * DIGITS)?;
        count(pairs.keys.view(), 0, &mut table)?;
    } else {
        placing = counting;
        table = scratch(queue, placing.groups * DIGITS)?;
    }

    let (mut from, mut to) = (pairs, spare);
    for shift in (0..passes as u32).map(|pass| 8 * pass) {
        if strategy != Strategy::Warps {
            count(from.keys.view(), shift, &mut table)?;
            table.exclusive_scan()?;
        }
        let (keys, values) = (reading(from.keys.view()), reading(from.values.view()));
        let (new_keys, new_values) = (writing(to.keys.view_mut()), writing(to.values.view_mut()));
        let Division { len, span, groups } = placing;
        #[rustfmt::skip]
        let args = (
            keys.0, keys.1, new_keys.0, new_keys.1, values.0, values.1, new_values.0, new_values.1,
            len, span, shift, &mut table,
        );
        // SAFETY: the table was counted from these keys, so each has a place of its own, and the kernel checks that
        // place against `len` as well. Values are touched only if there is one for each key.
        unsafe { program.launch("place", groups, args) }?;
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.keys.copy_from(&from.keys)?;
        to.values.copy_from(&from.values)?;
    }
    Ok(())
}

/// Cuts a pass's target into the places of each part's keys, by digit.
fn places<'a, T>(mut target: &'a mut [T], counts: &[[usize; DIGITS]]) -> Vec<[std::slice::IterMut<'a, T>; DIGITS]> {
    let mut places = Vec::from_iter(counts.iter().map(|_| std::array::from_fn(|_| Default::default())));
    for digit in 0..DIGITS {
        for (own, counts) in places.iter_mut().zip(counts) {
            let own: &mut [_; DIGITS] = own;
            own[digit] = take(&mut target, counts[digit]).iter_mut();
        }
    }
    places
}

fn sort_on_host<K: Number, V: Pod + Send + Sync>(
    _: &NdRange,
    keys: &mut [K],
    values: &mut [V],
    spare_keys: &mut [K],
    spare_values: &mut [V],
) {
    let part = part_len(keys.len());
    let (mut from, mut to) = ((keys, values), (spare_keys, spare_values));
    for pass in 0..size_of::<K>() {
        let digit = |key: K| usize::from((K::to_ordered(key) >> (8 * pass)) as u8);
        let counts = map_blocks(from.0.chunks(part), |keys| {
            let mut counts = [0; DIGITS];
            keys.iter().for_each(|&key| counts[digit(key)] += 1);
            counts
        });
        let (key_places, value_places) = (places(to.0, &counts), places(to.1, &counts));
        let values = from.1.chunks(part).chain(std::iter::repeat(&[][..]));
        let parts = from.0.chunks(part).zip(values).zip(key_places.into_iter().zip(value_places));
        map_blocks(parts, |((keys, values), (mut key_places, mut value_places))| {
            for &key in keys {
                key_places[digit(key)].next().into_iter().for_each(|place| *place = key);
            }
            for (&key, &value) in keys.iter().zip(values) {
                value_places[digit(key)].next().into_iter().for_each(|place| *place = value);
            }
        });
        (from, to) = (to, from);
    }
    if size_of::<K>() % 2 == 1 {
        to.0.copy_from_slice(from.0);
        to.1.copy_from_slice(from.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_positions_sort_a_short_vector_too() {
        let mut devices: Vec<_> = crate::test_queues().iter().map(|queue| queue.device().clone()).collect();
        devices.dedup();
        for device in devices {
            for strategy in Strategy::available(&device).into_iter().filter(|&strategy| strategy != Strategy::Host) {
                let queue = device.open().unwrap().create_queue().unwrap();
                strategy.force(queue.engine()).unwrap();
                let mut expected: Vec<u8> = (0..5003u32).map(|n| (n * n % 251) as u8).collect();
                let [mut keys, mut spare] = [(); 2].map(|()| UsmVec::from_slice(&queue, &expected).unwrap());
                let none = || UsmSliceMut::<u8>::new(SpanMut::default(), &queue);
                let mut sides = [keys.view_mut(), spare.view_mut()].map(|keys| Pairs { keys, values: none() });
                let [pairs, spare] = &mut sides;
                run_passes::<_, _, u64>(pairs, spare).unwrap();
                expected.sort_unstable();
                assert!(keys.to_vec().unwrap() == expected, "{device}, {strategy:?}");
            }
        }
    }
}
