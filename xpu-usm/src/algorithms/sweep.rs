//! The pass over all items in their order, of which scans and reductions by key are made.
//!
//! Where work-groups can wait for each other, each takes a tile and looks back for its carry, so the input is read once. Elsewhere
//! each takes a long part. A first launch then only stores the parts' totals, and in a second each adds up those before its own.

use xpu_core::{Queue, Result, SpanMut};
use xpu_kernel::{Cells, Lanes, Value, function};

use super::groups::{Groups, LANES, RUN, Share, Tree, whole_or_part};
use crate::UsmVec;

/// A lane that works alone takes at least so many elements. It scans fewer sooner than several threads get through two launches.
const MIN_ALONE: usize = 128 << 10;

/// What one launch of a sweep does.
#[derive(Clone, Copy, Value)]
pub(super) struct Pass {
    /// The tiles or the runs in a part.
    steps: usize,
    is_counting: bool,
}

/// Launches a kernel that calls [`sweep`] with totals of the type `V`, once or twice. `launch` is given the lanes, the number of items,
/// and the rest of what `sweep` takes.
pub(super) fn in_passes<V: Value>(
    queue: &Queue,
    (len, share): (usize, Share),
    mut launch: impl FnMut(u32, usize, Pass, SpanMut<'_>) -> Result<()>,
) -> Result<()> {
    Groups::run(queue, |groups| {
        let (step, least) =
            if groups.has_lanes() { ((LANES * share.elements()) as usize, 0) } else { (RUN, MIN_ALONE) };
        let (steps, parts) =
            if groups.can_wait { (1, len.div_ceil(step)) } else { groups.divide_with_least(len, step, least) };
        let counted = if groups.can_wait { 0 } else { parts - 1 };
        let mut totals = UsmVec::<u8>::unfilled(queue, counted * Cells::<V>::ELEMENT_BYTES)?;
        if !totals.is_empty() {
            launch(groups.lanes, counted, Pass { steps, is_counting: true }, totals.view_mut().span)?;
        }
        launch(groups.lanes, parts, Pass { steps, is_counting: false }, totals.view_mut().span)
    })
}

/// For each index below `len`, it loads a source and makes a value of that. `store` then gets the source, and the value
/// between the totals before and after it. `load` is told where the element before is sure to have been loaded too.
///
/// Gives one lane of the launch the total of all.
#[function]
pub(super) fn sweep<S: Value, V: Value>(
    lanes: &Lanes,
    (part, len): (usize, usize),
    (pass, share, totals): (Pass, Share, &Cells<V>),
    identity: V,
    load: impl Fn(usize, bool) -> S,
    value_of: impl Fn(usize, S) -> V,
    join: impl Fn(V, V) -> V,
    store: impl Fn(usize, S, (V, V, V)),
) -> Option<V> {
    // The carry stays apart from the run's own total, so that small floats are not lost against a large one.
    let scan_run = |first: usize, carry: V| {
        let (end, mut total, mut before) = (len.min(first + RUN), identity, carry);
        if pass.is_counting {
            return (first..end).fold(identity, |total, index| join(total, value_of(index, load(index, false))));
        }
        for index in (0..RUN.min(len - first)).map(|k| first + k) {
            let source = load(index, false);
            let value = value_of(index, source);
            total = join(total, value);
            let after = join(carry, total);
            store(index, source, (before, value, after));
            before = after;
        }
        total
    };
    lanes.either(
        || in_steps(lanes, (part, len, RUN), (pass, totals), identity, &join, scan_run),
        || {
            lanes.set_residents(if size_of::<S>().max(size_of::<V>()) <= 32 { 4 } else { 1 });
            let tile = (LANES * share.elements()) as usize;
            if lanes.can_wait() {
                let turn = take_tile(lanes, (len, share), &load);
                let mut before = identity;
                let carry = |total: V| {
                    before = lanes.look_back(turn, total, identity, &join);
                    Some(before)
                };
                let own = scan_tile(lanes, (turn * tile, len, share), identity, &load, &value_of, &join, carry, &store);
                if ((turn + 1) * tile >= len) & (lanes.number() == 0) { Some(join(before, own)) } else { None }
            } else {
                in_steps(lanes, (part, len, tile), (pass, totals), identity, &join, |first, carry| {
                    let carry = |_: V| (!pass.is_counting).then_some(carry);
                    let total = scan_tile(lanes, (first, len, share), identity, &load, &value_of, &join, carry, &store);
                    lanes.barrier();
                    total
                })
            }
        },
    )
}

/// Gives the number of the tile that this work-group is to scan, if its lanes can wait.
#[function]
pub(super) fn take_tile<S: Value>(
    lanes: &Lanes,
    (len, share): (usize, Share),
    load: impl Fn(usize, bool) -> S,
) -> usize {
    // A work-group spends most of its life waiting, with no load in flight. So it brings a tile that will be taken about 2 µs later
    // into the cache.
    let (turn, tile, line) = (lanes.take_turn(), (LANES * share.elements()) as usize, 4 * share.vector as usize);
    if (turn + 129) * tile <= len {
        for number in 0..share.rows.div_ceil(4) {
            lanes.prefetch(|| load((turn + 128) * tile + (number * LANES + lanes.number()) as usize * line, false));
        }
    }
    turn
}

/// Goes through a part, and gives what [`sweep`] does. `scan` takes a step's first index and its carry, and gives its total.
#[function]
fn in_steps<V: Value>(
    lanes: &Lanes,
    (part, len, step): (usize, usize, usize),
    (pass, totals): (Pass, &Cells<V>),
    identity: V,
    join: impl Fn(V, V) -> V,
    scan: impl Fn(usize, V) -> V,
) -> Option<V> {
    let (earlier, mut own, mut within) =
        (if pass.is_counting { 0 } else { part }, Tree::new(identity), Tree::new(identity));
    let each = earlier.div_ceil(lanes.count() as usize);
    for other in lanes.number() as usize * each..earlier.min((lanes.number() as usize + 1) * each) {
        own.push(totals.get(other), &join);
    }
    let (_, before) = lanes.scan(own.total(&join), identity, &join);
    for number in part * pass.steps..len.div_ceil(step).min((part + 1) * pass.steps) {
        let total = scan(number * step, join(before, within.total(&join)));
        within.push(total, &join);
    }
    if pass.is_counting & (lanes.number() == 0) {
        totals.set(part, within.total(&join));
    }
    let is_last = ((part + 1) * pass.steps * step >= len) & (lanes.number() == 0);
    if is_last { Some(join(before, within.total(&join))) } else { None }
}

/// Scans the tile from `first` on in the lanes' registers, and gives its total. `carry_for` takes that total, and gives what comes before
/// the tile, unless nothing is to be stored. Each sub-group has some rows that follow each other, and each lane a vector of each row.
#[function]
pub(super) fn scan_tile<S: Value, V: Value>(
    lanes: &Lanes,
    (first, len, share): (usize, usize, Share),
    identity: V,
    load: impl Fn(usize, bool) -> S,
    value_of: impl Fn(usize, S) -> V,
    join: impl Fn(V, V) -> V,
    mut carry_for: impl FnMut(V) -> Option<V>,
    store: impl Fn(usize, S, (V, V, V)),
) -> V {
    let (width, tile) = (lanes.width(), LANES * share.elements());
    let own = (lanes.number() / width * share.rows * width + lanes.number() % width) * share.vector;
    let (own_first, count) = (first + own as usize, (len - first).min(tile as usize) as u32);
    whole_or_part(count == tile, (count - own) as i32, |left| {
        let (sources, values) = (lanes.private::<S>(share.elements()), lanes.private::<V>(share.elements()));
        lanes.unroll(share.elements(), |k| values.set(k as usize, identity));
        let load = |k: u32, offset: usize| load(own_first + offset, k % share.vector > 0);
        share.for_each(lanes, (width, left), load, |k, offset, source| {
            sources.set(k as usize, source);
            values.set(k as usize, value_of(own_first + offset, source));
        });

        // What comes before each of this lane's vectors in its sub-group.
        let (before_rows, mut of_sub_group) = (lanes.private::<V>(share.rows), identity);
        lanes.unroll(share.rows, |row| {
            let start = (row * share.vector) as usize;
            let mut of_vector = values.get(start);
            lanes.unroll(share.vector - 1, |k| of_vector = join(of_vector, values.get(start + k as usize + 1)));
            let (before, of_row) = lanes.scan_sub_group(of_vector, identity, &join);
            before_rows.set(row as usize, join(of_sub_group, before));
            of_sub_group = join(of_sub_group, of_row);
        });
        let (before_sub_group, total) = lanes.scan_across(of_sub_group, identity, &join);

        let Some(carry) = carry_for(total) else { return total };
        let (base, mut before) = (join(carry, before_sub_group), identity);
        lanes.unroll(share.elements(), |k| {
            if k % share.vector == 0 {
                before = join(base, before_rows.get((k / share.vector) as usize));
            }
            let (offset, value) = (share.offset_of(k, width), values.get(k as usize));
            let after = join(before, value);
            if left.is_none_or(|left| (offset as i32) < left) {
                store(own_first + offset as usize, sources.get(k as usize), (before, value, after));
            }
            before = after;
        });
        total
    })
}
