//! How the keys of a tile find their places for one digit. A work-group has a lane for each of the 256 digits.
//!
//! A *team* of lanes has consecutive keys, which it ranks a row at a time, with counters of its own. It is a warp on NVIDIA's GPUs, and
//! otherwise 16 lanes.

use xpu_kernel::{Cells, Lanes, Numeric, function, reinterpret};

use super::DIGITS;
use crate::algorithms::{
    groups::LANES,
    keys::{is_float, key_of},
};

#[function]
pub(super) fn digit_of<K: Numeric>(bits: K::Bits, shift: u32) -> u32 {
    (key_of::<K>(bits) >> shift) as u32 % DIGITS as u32
}

/// The bits of a key that comes last. It pads a tile, and so stays past the end.
#[function]
pub(super) fn padding<K: Numeric>() -> K::Bits {
    if is_float::<K>() { K::Bits::MAX } else { reinterpret::<K, K::Bits>(K::MAX) }
}

#[function]
pub(super) fn team_size(lanes: &Lanes) -> u32 {
    if lanes.width() == 32 { 32 } else { 16 }
}

/// Where this lane's first key lies in a tile of so many rows. Each further one is a team's size on.
#[function]
pub(super) fn first_in_tile(lanes: &Lanes, rows: u32) -> u32 {
    lanes.number() / team_size(lanes) * team_size(lanes) * rows + lanes.number() % team_size(lanes)
}

/// The number of this lane's team's counter for a digit.
#[function]
pub(super) fn counter_of(lanes: &Lanes, digit: u32) -> usize {
    (lanes.number() / team_size(lanes) * DIGITS as u32 + digit) as usize
}

/// The counters of all teams.
#[function]
pub(super) fn counters_len(lanes: &Lanes) -> u32 {
    LANES / team_size(lanes) * DIGITS as u32
}

/// Calls `action` with the number of each team's counter for this lane's digit, in order.
#[function]
fn for_own_digit(lanes: &Lanes, mut action: impl FnMut(usize)) {
    lanes.unroll(LANES / team_size(lanes), |team| action(lanes.number() as usize + team as usize * DIGITS));
}

#[function]
pub(super) fn clear(lanes: &Lanes, counters: &Cells<u32>) {
    for_own_digit(lanes, |counter| counters.set(counter, 0));
}

/// How many of the tile's keys have this lane's digit.
#[function]
pub(super) fn total_of_digit(lanes: &Lanes, counters: &Cells<u32>) -> u32 {
    let mut total = 0;
    for_own_digit(lanes, |counter| total += counters.get(counter));
    total
}

/// Turns each team's count of each digit into its first place in the sorted tile, and gives that of this lane's digit.
#[function]
pub(super) fn deal_places(lanes: &Lanes, counters: &Cells<u32>, total: u32) -> u32 {
    let (start, _) = lanes.scan(total, 0, |a, b| a + b);
    let mut next = start;
    for_own_digit(lanes, |counter| {
        let count = counters.get(counter);
        counters.set(counter, next);
        next += count;
    });
    lanes.barrier();
    start
}

/// Advances the digit's counter for each key of the team's row, in order, and gives this key's place.
#[function]
pub(super) fn take_place(lanes: &Lanes, counters: &Cells<u32>, digit: u32) -> u32 {
    let (counter, own) = (counter_of(lanes, digit), lanes.number() % team_size(lanes));
    let wait_for_team = || if lanes.width() >= 16 { lanes.sub_group_barrier() } else { lanes.barrier() };
    // The team's lanes that have this digit, and the first place of their keys.
    let (peers, first) = if lanes.width() == 32 {
        let mut peers = u32::MAX;
        lanes.unroll(8, |bit| peers &= lanes.alike(digit & 1 << bit != 0));
        (peers, counters.get(counter))
    } else {
        // The upper half of the counter collects them.
        counters.atomic(counter).fetch_or(0x1_0000 << own);
        wait_for_team();
        (counters.get(counter) >> 16, counters.get(counter) & 0xffff)
    };
    let place = first + (peers & ((1 << own) - 1)).count_ones();
    wait_for_team();
    if peers & !1 << own == 0 {
        counters.set(counter, place + 1);
    }
    wait_for_team();
    place
}

/// One lane's pass over the keys from `first` to `end`: how many have each digit.
#[function]
pub(super) fn count_alone<K: Numeric>(
    (first, end): (usize, usize),
    shift: u32,
    key_at: impl Fn(usize) -> K::Bits,
) -> [u32; DIGITS] {
    let mut counts = [0; DIGITS];
    (first..end).for_each(|index| counts[digit_of::<K>(key_at(index), shift) as usize] += 1);
    counts
}
