//! All the passes of a sort of rows that each fit one work-group, in one launch. A short vector is one such row.

use xpu_core::Result;
use xpu_kernel::{Cells, Integer, Lanes, Numeric, function, kernel};

use super::{DIGITS, Pairs, Tiling, rank::*};
use crate::{
    UsmVec,
    algorithms::groups::{Groups, LANES},
};

/// Sorts each row by itself. If there are several, the values are the keys' positions.
pub(super) fn sort<K: Numeric, V: Integer>(
    groups: Groups,
    pairs: &mut Pairs<'_, K::Bits, V>,
    width: usize,
) -> Result<()> {
    let (most, Pairs { keys, values }) = (Tiling::new::<_, _, u32>(groups, pairs), pairs);
    // Rows that share a tile take one more pass. So unless they are short, a tile is just long enough for one.
    let wanted =
        if width < keys.len() && width <= 512 { 16 } else { (width as u32).div_ceil(LANES).next_power_of_two() };
    let tiling = Tiling { rows: wanted.max(4).min(most.rows), ..most };
    let (queue, span) = (keys.queue, (tiling.len(groups) / width).min(DIGITS) * width);
    let scratch = |len: usize| if groups.has_lanes() { 0 } else { len };
    let (mut more_keys, mut more_values) =
        (UsmVec::unfilled(queue, scratch(keys.len()))?, UsmVec::unfilled(queue, scratch(values.len()))?);
    let (launch, count, cut) = (sort_rows::launch::<K, V>, keys.len().div_ceil(span), (span as u32, width as u32));
    // SAFETY: a part fits a tile, and a lone lane has scratch memory.
    unsafe { launch(queue, groups.lanes, count, keys, values, &mut more_keys, &mut more_values, cut, tiling) }
}

/// Each item takes `span` keys, which are at most 256 whole rows.
///
/// # Safety
/// With `LANES` lanes the span fits a tile, and with one there are as many more keys and values. There is a value for each key, if
/// the tiling says so.
#[kernel]
unsafe fn sort_rows<K: Numeric, V: Integer>(
    lanes: &Lanes,
    #[index] part: usize,
    keys: &Cells<K::Bits>,
    values: &Cells<V>,
    more_keys: &Cells<K::Bits>,
    more_values: &Cells<V>,
    (span, width): (u32, u32),
    #[constant] tiling: Tiling,
) {
    let first = part * span as usize;
    let end = keys.len().min(first + span as usize);
    lanes.either(
        || {
            let mut start = first;
            while start < end {
                let row = (start, start + width as usize);
                for pass in 0..size_of::<K>() as u32 {
                    let (mut next, mut sum) = (count_alone::<K>(row, 8 * pass, |index| keys.get(index)), 0);
                    next.iter_mut().for_each(|count| (*count, sum) = (sum, sum + *count));
                    for index in row.0..row.1 {
                        let digit = digit_of::<K>(keys.get(index), 8 * pass) as usize;
                        more_keys.set(start + next[digit] as usize, keys.get(index));
                        if tiling.has_values {
                            more_values.set(start + next[digit] as usize, values.get(index));
                        }
                        next[digit] += 1;
                    }
                    // To copy them back costs little while they are in the cache.
                    (row.0..row.1).for_each(|index| keys.set(index, more_keys.get(index)));
                    (row.0..if tiling.has_values { row.1 } else { 0 })
                        .for_each(|index| values.set(index, more_values.get(index)));
                }
                start = row.1;
            }
        },
        || sort_tile::<K, V>(lanes, keys, values, (first, (end - first) as u32), width, tiling),
    );
}

/// Sorts `count` keys from `first` on in registers. If they are several rows, a last pass by each key's row brings those together again.
#[function]
fn sort_tile<K: Numeric, V: Integer>(
    lanes: &Lanes,
    keys: &Cells<K::Bits>,
    values: &Cells<V>,
    (first, count): (usize, u32),
    width: u32,
    Tiling { rows, has_values }: Tiling,
) {
    let stage = lanes.shared::<u8>(LANES * rows * size_of::<K>().max(size_of::<V>()) as u32);
    let (key_stage, value_stage, counters) =
        (stage.cast::<K::Bits>(), stage.cast::<V>(), lanes.shared::<u32>(counters_len(lanes)));
    let (own_keys, own_values, places) =
        (lanes.private::<K::Bits>(rows), lanes.private::<V>(rows), lanes.private::<u32>(rows));
    // Only as many rows of the tile are used as the keys fill.
    let used = count.div_ceil(LANES);
    let own = first_in_tile(lanes, used) as usize;
    let offset_of = |row: usize| own + row * team_size(lanes) as usize;

    for_used(lanes, (rows, used), |row| {
        let exists = offset_of(row) < count as usize;
        own_keys.set(row, if exists { keys.get(first + offset_of(row)) } else { padding::<K>() });
        own_values.set(
            row,
            if has_values && exists { values.get(first + offset_of(row)) } else { (first + count as usize - 1) as V },
        );
    });
    for pass in 0..size_of::<K>() as u32 + (has_values && width < count) as u32 {
        clear(lanes, counters);
        // Until it has its place, a key keeps its digit there.
        for_used(lanes, (rows, used), |row| places.set(row, digit_of::<K>(own_keys.get(row), 8 * pass)));
        if has_values && pass == size_of::<K>() as u32 {
            let row_of =
                |position: V| ((position as usize - first) as u32).checked_div(width).unwrap_or(0) % DIGITS as u32;
            for_used(lanes, (rows, used), |row| places.set(row, row_of(own_values.get(row))));
        }
        lanes.barrier();
        for_used(lanes, (rows, used), |row| _ = counters.atomic(counter_of(lanes, places.get(row))).fetch_add(1));
        lanes.barrier();
        deal_places(lanes, counters, total_of_digit(lanes, counters));
        for_used(lanes, (rows, used), |row| {
            places.set(row, take_place(lanes, counters, places.get(row)));
            key_stage.set(places.get(row) as usize, own_keys.get(row));
        });
        lanes.barrier();
        for_used(lanes, (rows, used), |row| own_keys.set(row, key_stage.get(offset_of(row))));
        if has_values {
            lanes.barrier();
            for_used(lanes, (rows, used), |row| value_stage.set(places.get(row) as usize, own_values.get(row)));
            lanes.barrier();
            for_used(lanes, (rows, used), |row| own_values.set(row, value_stage.get(offset_of(row))));
        }
    }
    for_used(lanes, (rows, used), |row| {
        if offset_of(row) < count as usize {
            keys.set(first + offset_of(row), own_keys.get(row));
            if has_values {
                values.set(first + offset_of(row), own_values.get(row));
            }
        }
    });
}

#[function]
fn for_used(lanes: &Lanes, (rows, used): (u32, u32), mut action: impl FnMut(usize)) {
    lanes.unroll(rows, |row| {
        if row < used {
            action(row as usize);
        }
    });
}
