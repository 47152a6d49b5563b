//! A sort that moves all keys once for each digit, between their memory and a copy of it.
//!
//! Where work-groups can wait for each other, [`count`] runs once and gives the histograms of all passes. In [`place`] each then takes
//! a tile, and learns where its digits start from those before it. Elsewhere `count` gives each part's histogram before each pass, and
//! a scan of those, digit by digit, says where the part's keys go.

use xpu_core::Result;
use xpu_kernel::{Cells, Integer, Lanes, Numeric, Word, function, kernel};

use super::{DIGITS, Pairs, Tiling, rank::*};
use crate::{
    UsmVec,
    algorithms::groups::{Groups, LANES, Share, whole_or_part},
};

/// `P` holds a position, with a tile's padding and two bits more.
pub(super) fn sort<K: Numeric, V: Integer, P: Word + Integer>(
    groups: Groups,
    pairs: &mut Pairs<'_, K::Bits, V>,
) -> Result<()> {
    let (queue, len, tiling) = (pairs.keys.queue, pairs.keys.len(), Tiling::new::<_, _, P>(groups, pairs));
    let (mut keys, mut values) = (UsmVec::unfilled(queue, len)?, UsmVec::unfilled(queue, pairs.values.len())?);
    let mut from = Pairs { keys: pairs.keys.view_mut(), values: pairs.values.view_mut() };
    let mut to = Pairs { keys: keys.view_mut(), values: values.view_mut() };

    let tile = tiling.len(groups);
    let (tiles, parts) = groups.divide(len, tile);
    let (mut table, placers) = match groups.can_wait {
        true => (UsmVec::<P>::zeroed(queue, (size_of::<K>() + len.div_ceil(tile)) * DIGITS)?, len.div_ceil(tile)),
        false => (UsmVec::unfilled(queue, parts * DIGITS)?, parts),
    };
    for shift in (0..size_of::<K>() as u32).map(|pass| 8 * pass) {
        if shift == 0 || !groups.can_wait {
            // SAFETY: the table has a count for each digit of each pass, or of each part.
            unsafe { count::launch::<K, P>(queue, groups.lanes, parts, &from.keys, &mut table, tiles * tile, shift) }?;
        }
        if !groups.can_wait {
            table.exclusive_scan()?;
        }
        let (launch, Pairs { keys, values }, pass) = (place::launch::<K, V, P>, &mut to, (tiles * tile, shift));
        // SAFETY: both sides have the same lengths, and the table was counted from these keys.
        unsafe {
            launch(queue, groups.lanes, placers, &from.keys, &from.values, keys, values, &mut table, pass, tiling)
        }?;
        (from, to) = (to, from);
    }
    if size_of::<K>() % 2 == 1 {
        to.keys.copy_from(&from.keys)?;
        to.values.copy_from(&from.values)?;
    }
    Ok(())
}

/// Counts the digits of each `span` keys.
///
/// # Safety
/// The span is a whole number of tiles. If the lanes can wait, the table starts with a row of zeros for each pass. Otherwise it has a
/// row for each digit, and a column for each item.
#[kernel]
unsafe fn count<K: Numeric, P: Word + Integer>(
    lanes: &Lanes,
    #[index] part: usize,
    keys: &[K::Bits],
    table: &Cells<P>,
    span: usize,
    shift: u32,
) {
    let (first, end, parts) = (part * span, keys.len().min((part + 1) * span), table.len() / DIGITS);
    lanes.either(
        || {
            let counts = count_alone::<K>((first, end), shift, |index| lanes.read(keys, index));
            (0..DIGITS).for_each(|digit| table.set(digit * parts + part, counts[digit] as P));
        },
        || {
            // Each digit has a counter in each of the 32 banks, and each bank serves one pass. The lanes of a warp take the passes in
            // different orders, so that they never meet in a bank.
            let (lane, passes) = (lanes.number(), if lanes.can_wait() { size_of::<K>() as u32 } else { 1 });
            let (counters, share) = (lanes.shared::<u32>(32 * DIGITS as u32), Share { vector: 1, rows: 16 });
            lanes.unroll(32, |row| counters.set(lane as usize + (row * LANES) as usize, 0));
            lanes.barrier();
            for round in 0..(end - first).div_ceil((16 * LANES) as usize) {
                let start = first + round * (16 * LANES) as usize + lane as usize;
                let left = end.saturating_sub(start).min((16 * LANES) as usize) as u32;
                whole_or_part(left > 15 * LANES, left as i32, |left| {
                    share.for_each(
                        lanes,
                        (LANES, left),
                        |_, offset| lanes.read(keys, start + offset),
                        |_, _, key| {
                            lanes.unroll(passes, |step| {
                                let bank = (lane + step) % 32;
                                let digit = digit_of::<K>(key, shift + bank % passes * 8);
                                counters.atomic((digit * 32 + bank) as usize).fetch_add(1);
                            })
                        },
                    )
                });
            }
            lanes.barrier();
            lanes.unroll(passes, |step| {
                // The entry of the table for one digit and one pass.
                let entry = (lane + step * LANES) as usize;
                let bank_of = |k: u32| (entry + (k * passes) as usize) % 32;
                let sum: u32 = (0..32 / passes).map(|k| counters.get(entry / passes as usize * 32 + bank_of(k))).sum();
                if !lanes.can_wait() {
                    table.set(entry * parts + part, sum as P);
                } else if sum > 0 {
                    table.atomic(entry).fetch_add(sum as P);
                }
            });
        },
    );
}

/// Moves each key, with its value, to its place by the digit at `shift`. That place is checked, in case the keys have changed since
/// they were counted.
///
/// # Safety
/// Both sides have the same lengths. If the lanes can wait, there is an item for each tile, and the table has the histograms and then a
/// row of slots for each tile, which are zeros before the first pass. Otherwise it has the scan of what [`count`] has stored.
#[kernel]
unsafe fn place<K: Numeric, V: Integer, P: Word + Integer>(
    lanes: &Lanes,
    #[index] part: usize,
    keys: &[K::Bits],
    values: &[V],
    new_keys: &Cells<K::Bits>,
    new_values: &Cells<V>,
    table: &Cells<P>,
    (span, shift): (usize, u32),
    #[constant] tiling: Tiling,
) {
    let (first, end, parts) = (part * span, keys.len().min((part + 1) * span), table.len() / DIGITS);
    lanes.either(
        || {
            let mut next: [P; DIGITS] = std::array::from_fn(|digit| table.get(digit * parts + part));
            for index in first..end {
                let key = lanes.read(keys, index);
                let digit = digit_of::<K>(key, shift) as usize;
                let place = next[digit] as usize;
                next[digit] += P::ONE;
                if place < keys.len() {
                    new_keys.set(place, key);
                    if tiling.has_values {
                        new_values.set(place, lanes.read(values, index));
                    }
                }
            }
        },
        || {
            lanes.set_residents(if tiling.has_values { 2 } else { 3 });
            let (digit, tile, counters) =
                (lanes.number() as usize, (LANES * tiling.rows) as usize, lanes.shared::<u32>(counters_len(lanes)));
            let (from, to) = ((keys, values), (new_keys, new_values));
            clear(lanes, counters);
            if lanes.can_wait() {
                let (turn, slots) = (lanes.take_turn(), size_of::<K>() * DIGITS + digit);
                // A slot's top two bits are its state. Each pass goes two states on, so that what the last one left reads as missing.
                let state = |step: u32| ((shift / 4 + step) as P) << (P::BITS - 2);
                let post =
                    |step: u32, count: P| table.atomic(slots + turn * DIGITS).store(state(step) | count & P::MAX >> 2);
                let mut start = P::ZERO;
                if turn == 0 {
                    start = lanes.scan(table.get(digit * size_of::<K>() + shift as usize / 8), P::ZERO, |a, b| a + b).0;
                }
                let announce = |total: P| {
                    if turn > 0 {
                        post(1, total)
                    }
                };
                place_tile::<K, V, P>(lanes, from, to, counters, (turn * tile, shift), tiling, announce, |total| {
                    let peek = |tile: u32| table.atomic(slots + tile as usize * DIGITS).load();
                    let start =
                        if turn > 0 { look_back(lanes, turn as u32, (state(0), state(2)), peek) } else { start };
                    post(2, start + total);
                    start
                });
            } else {
                let mut next = table.get(digit * parts + part);
                for number in 0..(end - first).div_ceil(tile) {
                    lanes.barrier();
                    let start_of = |total: P| {
                        next += total;
                        next - total
                    };
                    place_tile::<K, V, P>(
                        lanes,
                        from,
                        to,
                        counters,
                        (first + number * tile, shift),
                        tiling,
                        |_| (),
                        start_of,
                    );
                    clear(lanes, counters);
                }
            }
        },
    );
}

/// Where a tile's keys with this lane's digit start. An earlier tile's slot is missing, or has its own count, or is complete, and then
/// has where the next tile's keys start. That of tile 0 goes from missing to complete.
#[function]
fn look_back<P: Integer>(lanes: &Lanes, mut tile: u32, (missing, complete): (P, P), peek: impl Fn(u32) -> P) -> P {
    // So many slots are read at once.
    const WINDOW: u32 = 4;
    let (seen, count_bits, mut start, mut is_done) = (lanes.private::<P>(WINDOW), P::MAX >> 2, P::ZERO, false);
    while !is_done {
        lanes.unroll(WINDOW, |back| seen.set(back as usize, peek(tile.saturating_sub(back + 1))));
        lanes.unroll(WINDOW, |back| {
            if !is_done {
                let mut slot = seen.get(back as usize);
                while slot & !count_bits == missing {
                    slot = peek(tile - back - 1);
                }
                (start, is_done) = (start + (slot & count_bits), slot & !count_bits == complete);
            }
        });
        tile -= WINDOW;
    }
    start
}

/// Sorts the tile from `first` on into local memory, and writes each digit's keys out together. The counters are zeros. Both closures take
/// the tile's count of this lane's digit: `announce` as soon as that is known, and `start_of` to give where those keys go.
#[function]
fn place_tile<K: Numeric, V: Integer, P: Integer>(
    lanes: &Lanes,
    (keys, values): (&[K::Bits], &[V]),
    (new_keys, new_values): (&Cells<K::Bits>, &Cells<V>),
    counters: &Cells<u32>,
    (first, shift): (usize, u32),
    Tiling { rows, has_values }: Tiling,
    announce: impl Fn(P),
    mut start_of: impl FnMut(P) -> P,
) {
    let (stage, offsets) = (
        lanes.shared::<u8>(LANES * rows * size_of::<K>().max(size_of::<V>()) as u32),
        lanes.shared::<P>(DIGITS as u32),
    );
    let (key_stage, value_stage) = (stage.cast::<K::Bits>(), stage.cast::<V>());
    let (own_keys, own_values) = (lanes.private::<K::Bits>(rows), lanes.private::<V>(rows));
    let (in_tile, in_all) = (lanes.private::<u32>(rows), lanes.private::<P>(rows));
    let (lane, own, count) =
        (lanes.number(), first_in_tile(lanes, rows), (keys.len() - first).min((LANES * rows) as usize) as u32);
    let (own_first, left) = (first + own as usize, (count - own) as i32);
    let index_of = |row: u32| own_first + (row * team_size(lanes)) as usize;
    let exists = |row: u32| ((row * team_size(lanes)) as i32) < left;

    if count == LANES * rows {
        lanes.unroll(rows, |row| own_keys.set(row as usize, lanes.read(keys, index_of(row))));
    } else {
        lanes.unroll(rows, |row| {
            own_keys.set(row as usize, if exists(row) { lanes.read(keys, index_of(row)) } else { padding::<K>() })
        });
    }
    // Counting before ranking lets later tiles have the counts early.
    let digit_in = |row: u32, shift: u32| digit_of::<K>(own_keys.get(row as usize), shift);
    lanes.unroll(rows, |row| _ = counters.atomic(counter_of(lanes, digit_in(row, shift))).fetch_add(1));
    lanes.barrier();
    let total = total_of_digit(lanes, counters);
    announce(total as P);
    // This is the same shift. A compiler that saw it would keep the address of each key's counter, and run out of registers.
    let (start, shift) = (deal_places(lanes, counters, total), shift + (total >> 31));
    lanes.unroll(rows, |row| {
        in_tile.set(row as usize, take_place(lanes, counters, digit_in(row, shift)));
        key_stage.set(in_tile.get(row as usize) as usize, own_keys.get(row as usize));
    });
    offsets.set(lane as usize, start_of(total as P) - start as P);
    lanes.barrier();

    let is_inside = |row: u32| in_all.get(row as usize) < keys.len() as P;
    lanes.unroll(rows, |row| {
        let key = key_stage.get(lane as usize + (row * LANES) as usize);
        in_all.set(row as usize, offsets.get(digit_of::<K>(key, shift) as usize) + (lane + row * LANES) as P);
        if is_inside(row) {
            new_keys.set(in_all.get(row as usize) as usize, key);
        }
    });
    if has_values {
        lanes.unroll(rows, |row| {
            own_values.set(row as usize, if exists(row) { lanes.read(values, index_of(row)) } else { V::ZERO })
        });
        lanes.barrier();
        lanes.unroll(rows, |row| value_stage.set(in_tile.get(row as usize) as usize, own_values.get(row as usize)));
        lanes.barrier();
        lanes.unroll(rows, |row| {
            if is_inside(row) {
                new_values
                    .set(in_all.get(row as usize) as usize, value_stage.get(lane as usize + (row * LANES) as usize));
            }
        });
    }
}
