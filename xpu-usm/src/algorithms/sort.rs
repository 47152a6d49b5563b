//! A stable radix sort, a byte at a time from the lowest.

use bytemuck::Pod;
use xpu_core::{NdRange, Result, SpanMut};
use xpu_kernel::Numeric;

use super::{
    check_lengths,
    host::{BLOCK, map_parts, part_len, take},
    number::Classified,
    permute::Permutation,
    plan::{Carries, Division, GROUP, MIN_RUN, Plan},
    program::{Program, Recipe, reading, run_on_host, words_in, writing},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

const DIGITS: usize = 256;
/// Up to this length a position, with a tile's padding and two bits of state, fits 32 bits.
const MAX_NARROW: usize = (1 << 30) - (1 << 16);

for_writers! {
    /// Sorts the elements into ascending order. Takes as much again from the pool. Does not wait.
    ///
    /// Floats are ordered as NumPy orders them: every NaN comes last, whatever its sign, and 0.0 equals -0.0.
    pub fn sort(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        let keys = self.view_mut();
        let values = UsmSliceMut::<u8>::new(SpanMut::default(), keys.queue);
        sort::<_, _, false>(Pairs { keys, values })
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
    pub fn sort_pairs<'v, V: Pod + Send + Sync>(&mut self, values: impl Into<UsmSliceMut<'v, V>>) -> Result<()>
    where
        T: Numeric,
    {
        let keys = self.view_mut();
        let values = values.into().on(keys.queue)?;
        check_lengths("sort", (keys.len(), "keys"), (values.len(), "values"))?;
        match Plan::of(keys.queue) {
            Some(plan) if words_in::<V>() > 1 => sort_by_positions(plan, Pairs { keys, values }),
            _ => sort::<_, _, true>(Pairs { keys, values }),
        }
    }
}

/// There is a value for each key, or none at all.
struct Pairs<'a, K, V> {
    keys: UsmSliceMut<'a, K>,
    values: UsmSliceMut<'a, V>,
}

/// Kernels carry values of one word. Wider ones move once, to the order that their positions were sorted into.
fn sort_by_positions<K: Numeric, V: Pod>(plan: &'static Plan, Pairs { keys, values }: Pairs<'_, K, V>) -> Result<()> {
    // All that can lack memory or fail to build comes before the keys move, so that they never part from their values.
    let (queue, mut positions) = (keys.queue, UsmVec::<u64>::unfilled(keys.queue, keys.len())?);
    let (gather, unsorted) = (Permutation::<V, u64, false>::new(queue, plan)?, UsmVec::from_view(queue, &values)?);
    positions.iota(0)?;
    sort::<_, _, true>(Pairs { keys, values: positions.view_mut() })?;
    gather.launch(values, unsorted.view(), positions.view(), None)
}

/// `PAIRED` says whether there are values. On a device, each is one word.
fn sort<K: Numeric, V: Pod + Send + Sync, const PAIRED: bool>(mut pairs: Pairs<'_, K, V>) -> Result<()> {
    let (queue, len) = (pairs.keys.queue, pairs.keys.len());
    if len < 2 {
        return Ok(());
    }
    let (mut keys, mut values) = (UsmVec::unfilled(queue, len)?, UsmVec::unfilled(queue, pairs.values.len())?);
    let Some(plan) = Plan::of(queue) else {
        return run_on_host(queue, "sort", sort_on_host::<K, V>, (pairs.keys, pairs.values, &mut keys, &mut values));
    };
    let mut scratch = Pairs { keys: keys.view_mut(), values: values.view_mut() };
    let pairs = &mut Pairs { keys: pairs.keys.view_mut(), values: pairs.values.view_mut() };
    if len <= if plan.is_tiled() { GROUP * rows::<K, V, u32>(plan) } else { MIN_RUN } {
        sort_in_one_group::<K, V, PAIRED>(plan, pairs, &mut scratch)
    } else if len <= MAX_NARROW {
        run_passes::<K, V, u32, PAIRED>(plan, pairs, &mut scratch)
    } else {
        run_passes::<K, V, u64, PAIRED>(plan, pairs, &mut scratch)
    }
}

/// The keys that a work-item holds of a tile. `P` holds a position.
fn rows<K, V, P>(plan: &Plan) -> usize {
    plan.sort_bytes / size_of::<K>().max(size_of::<V>()).max(size_of::<P>())
}

/// Where the slots of the look-back start in the table: after a histogram for each pass, and the counters of tiles.
fn slots_start<K>() -> usize {
    (size_of::<K>() + 1) * DIGITS
}

/// `on_tiles` is the file for a plan that has tiles.
fn sorting<K: Numeric, V, P, const PAIRED: bool>(recipe: Recipe, on_tiles: &str) -> Recipe {
    let plan = recipe.plan;
    let recipe = match plan.is_tiled() {
        true => recipe.file(include_str!("cl/rank.cl")).file(on_tiles),
        false => recipe.file(include_str!("cl/sort_runs.cl")),
    };
    recipe
        .on_bits(size_of::<P>())
        .ordering::<K>()
        .define("VALUE_BYTES", if PAIRED { size_of::<V>() } else { 0 })
        .define("ROWS", rows::<K, V, P>(plan))
        .define("SLOTS_START", slots_start::<K>())
}

/// All passes in one launch. There is at most a tile of keys, and `scratch` has the same lengths.
fn sort_in_one_group<K: Numeric, V: Pod, const PAIRED: bool>(
    plan: &'static Plan,
    pairs: &mut Pairs<'_, K, V>,
    scratch: &mut Pairs<'_, K, V>,
) -> Result<()> {
    let (queue, len) = (pairs.keys.queue, pairs.keys.len() as u64);
    let recipe =
        |recipe| sorting::<K, V, u32, PAIRED>(recipe, include_str!("cl/sort_one_tile.cl")).define("ONE_GROUP", 1);
    let program = Program::get(queue, plan, recipe)?;
    let (keys, values) = (writing(pairs.keys.view_mut()), writing(pairs.values.view_mut()));
    let args = (keys.0, keys.1, values.0, values.1, &mut scratch.keys, &mut scratch.values, len);
    // SAFETY: the group touches `len` keys of each side, and values only if there is one for each key.
    unsafe { program.launch(queue, "sort", 1, args) }
}

/// `P` holds a position. Both sides have the same lengths, and the result ends in `pairs`.
fn run_passes<'a, K: Numeric, V: Pod, P: Numeric, const PAIRED: bool>(
    plan: &'static Plan,
    pairs: &mut Pairs<'a, K, V>,
    scratch: &mut Pairs<'a, K, V>,
) -> Result<()> {
    let (queue, len, passes) = (pairs.keys.queue, pairs.keys.len(), size_of::<K>());
    let recipe = |recipe| {
        sorting::<K, V, P, PAIRED>(recipe, include_str!("cl/sort_tiles.cl")).max_registers(if PAIRED {
            128
        } else {
            80
        })
    };
    let program = Program::get(queue, plan, recipe)?;
    let (plan, tile) = (program.plan, GROUP * rows::<K, V, P>(program.plan));
    let counting = plan.divide(queue.device(), len, tile);
    let count = |keys: UsmSlice<'_, K>, shift: u32, table: &mut UsmVec<P>| {
        let (keys, skip) = reading(keys);
        let args = (keys, skip, counting.len, counting.span, shift, table);
        // SAFETY: each group reads its span of the keys. It adds to the histograms at the table's start, or writes its
        // own column of a table that has a row for each digit.
        unsafe { program.launch(queue, "count", counting.groups, args) }
    };
    let (placing, mut table) = match plan.carries {
        Carries::LookBack => {
            let placing = Division::new(len, tile);
            let mut table = UsmVec::zeroed(queue, slots_start::<K>() + placing.groups * DIGITS)?;
            count(pairs.keys.view(), 0, &mut table)?;
            (placing, table)
        }
        Carries::Counted => (counting, UsmVec::unfilled(queue, counting.groups * DIGITS)?),
    };

    let (mut from, mut to) = (pairs, scratch);
    for shift in (0..passes as u32).map(|pass| 8 * pass) {
        if plan.carries == Carries::Counted {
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
        unsafe { program.launch(queue, "place", groups, args) }?;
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

fn sort_on_host<K: Numeric, V: Pod + Send + Sync>(
    _: &NdRange,
    keys: &mut [K],
    values: &mut [V],
    scratch_keys: &mut [K],
    scratch_values: &mut [V],
) {
    // A key costs several times as much as an element of a sum, so shorter parts are worth a thread.
    let part = part_len(keys.len(), BLOCK / 4);
    let (mut from, mut to) = ((keys, values), (scratch_keys, scratch_values));
    for pass in 0..size_of::<K>() {
        let digit = |key: K| usize::from((K::to_ordered(key) >> (8 * pass)) as u8);
        let counts = map_parts(from.0.chunks(part), |keys| {
            let mut counts = [0; DIGITS];
            keys.iter().for_each(|&key| counts[digit(key)] += 1);
            counts
        });
        let (key_places, value_places) = (places(to.0, &counts), places(to.1, &counts));
        let values = from.1.chunks(part).chain(std::iter::repeat(&[][..]));
        let parts = from.0.chunks(part).zip(values).zip(key_places.into_iter().zip(value_places));
        map_parts(parts, |((keys, values), (mut key_places, mut value_places))| {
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
    use crate::Strategy;

    #[test]
    fn wide_positions_sort_a_short_vector_too() {
        let mut devices: Vec<_> = crate::test_queues().iter().map(|queue| queue.device().clone()).collect();
        devices.dedup();
        for device in devices {
            for strategy in Strategy::available(&device).into_iter().filter(|&strategy| strategy != Strategy::Host) {
                let queue = device.open().unwrap().create_queue().unwrap();
                strategy.force(queue.engine()).unwrap();
                let mut expected: Vec<u8> = (0..5003u32).map(|n| (n * n % 251) as u8).collect();
                let [mut keys, mut scratch] = [(); 2].map(|()| UsmVec::from_slice(&queue, &expected).unwrap());
                let none = || UsmSliceMut::<u8>::new(SpanMut::default(), &queue);
                let mut sides = [keys.view_mut(), scratch.view_mut()].map(|keys| Pairs { keys, values: none() });
                let [pairs, scratch] = &mut sides;
                run_passes::<_, _, u64, false>(Plan::of(&queue).unwrap(), pairs, scratch).unwrap();
                expected.sort_unstable();
                assert!(keys.to_vec().unwrap() == expected, "{device}, {strategy:?}");
            }
        }
    }
}
