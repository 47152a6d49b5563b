//! One total for each stretch of a chain's items. Every reduction is made of this.
//!
//! On a GPU each stretch gets a *team*: a power of two of neighbouring lanes, from one to a whole work-group.

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Cells, Chain, Data, Function, Lanes, Numeric, Sequence, Value, function, kernel, op};

use super::groups::{Groups, LANES, RUN, Share, Tree, whole_or_part};
use crate::{Items, UsmSliceMut};

/// An associative operator with its identity. Only xpu's own operators are said to commute, and none of those can fault.
#[derive(Clone, Copy)]
pub(crate) struct Monoid<T, O, const COMMUTES: bool>(pub(crate) T, pub(crate) O);

pub(crate) fn adding<T: Numeric>() -> Monoid<T, impl BinaryOp<T>, true> {
    Monoid(T::ZERO, op!(|a: T, b: T| a + b))
}

/// The elements from `start` to `end`, as far as they exist, and the place of their total.
#[derive(Clone, Copy, Value)]
pub(super) struct Stretch {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) place: usize,
}

/// What the host knows of the number of elements in each stretch.
#[derive(Clone, Copy)]
pub(super) enum Lengths {
    AtMost(usize),
    About(usize),
}

impl<T: Data, O: BinaryOp<T>, const COMMUTES: bool> Monoid<T, O, COMMUTES> {
    /// Stores what `finish` makes of the place and the total of each stretch. Does not wait.
    ///
    /// # Safety
    /// The stretches' places differ, and are below the number of totals.
    pub(super) unsafe fn write_totals<U: Data>(
        self,
        items: &Items<'_, impl Chain<Item = T>>,
        (stretches, lengths): (&Items<'_, impl Chain<Item = Stretch>>, Lengths),
        (mut totals, finish): (UsmSliceMut<'_, U>, impl Function<(usize, T), Result = U>),
    ) -> Result<()> {
        let (share, count, Lengths::AtMost(typical) | Lengths::About(typical)) =
            (share_of(items), stretches.len(), lengths);
        let (queue, are_tiny) = (items.queue, matches!(lengths, Lengths::AtMost(..=4)));
        Groups::run(queue, |groups| {
            // A team of several sub-groups needs barriers, so it is only for stretches that are too few to fill the device.
            let most = (groups.busy * LANES as usize / count.max(1)).clamp(32, LANES as usize);
            let most = if are_tiny { 1 } else { most };
            let team = 1 << (typical / share.elements() as usize).max(1).next_power_of_two().min(most).ilog2();
            let (count, plan) = (count.div_ceil((LANES / team) as usize), (share, are_tiny));
            let (launch, Self(identity, operator)) = (reduce::launch::<T, U, _, _, COMMUTES>, self);
            // SAFETY: the caller vouches for the places, and the team is a power of two up to `LANES`.
            unsafe {
                launch(
                    queue,
                    groups.lanes,
                    count,
                    items,
                    stretches,
                    &mut totals,
                    team,
                    plan,
                    identity,
                    operator,
                    finish,
                )
            }
        })
    }
}

fn share_of<C: Chain>(_: &Items<'_, C>) -> Share {
    Share::new(C::NARROWEST, C::BYTES.max(size_of::<C::Item>() / 4), if C::BYTES < 4 { 32 } else { 16 })
}

/// Each item takes as many stretches as there are teams in [`LANES`].
///
/// # Safety
/// There are 1 or `LANES` lanes. The stretches' places differ, and exist.
#[kernel]
unsafe fn reduce<T: Data, U: Data, C: Chain<Item = T>, S: Chain<Item = Stretch>, const COMMUTES: bool>(
    lanes: &Lanes,
    #[index] group: usize,
    items: &Sequence<'_, C>,
    stretches: &Sequence<'_, S>,
    totals: &Cells<U>,
    team: u32,
    #[constant] (share, are_tiny): (Share, bool),
    identity: T,
    operator: impl Fn(T, T) -> T,
    finish: impl Fn(usize, T) -> U,
) {
    let teams = (LANES >> team.trailing_zeros()) as usize;
    let stretch_of = |number: usize| {
        let stretch = if number < stretches.len() { lanes.item(stretches, number) } else { None };
        let Stretch { start, end, place } = stretch.unwrap_or(Stretch { start: 0, end: 0, place: usize::MAX });
        Stretch { start: start.min(end).min(items.len()), end: end.min(items.len()), place }
    };
    lanes.either(
        || {
            for number in group * teams..stretches.len().min(group * teams + teams) {
                let Stretch { start, end, place } = stretch_of(number);
                if place != usize::MAX {
                    let item = |index: usize| lanes.item(items, index).unwrap_or(identity);
                    totals.set(place, finish(place, alone::<T, COMMUTES>((start, end), identity, item, &operator)));
                }
            }
        },
        || {
            lanes.set_residents(if size_of::<T>() <= 16 && !are_tiny { 4 } else { 1 });
            let Stretch { start, end, place } =
                stretch_of(group * teams + (lanes.number() >> team.trailing_zeros()) as usize);
            let total = if are_tiny {
                (start..end)
                    .fold(identity, |total, index| operator(total, lanes.item(items, index).unwrap_or(identity)))
            } else {
                let own = in_rounds::<T, C, COMMUTES>(lanes, items, (start, end), (team, share), identity, &operator);
                across_sub_groups(lanes, team, own, &operator)
            };
            if (lanes.number() & (team - 1) == 0) & (place != usize::MAX) {
                totals.set(place, finish(place, total));
            }
        },
    );
}

/// If the order allows it, this keeps several totals at once, which the compiler turns into vectors.
#[function]
fn alone<T: Value, const COMMUTES: bool>(
    (mut first, end): (usize, usize),
    identity: T,
    item: impl Fn(usize) -> T,
    operator: impl Fn(T, T) -> T,
) -> T {
    let mut total = Tree::new(identity);
    // For wider totals, such as an extreme with its position, eight ways are slower than one.
    while COMMUTES && end - first >= if size_of::<T>() <= 4 { 16 } else { 64 } {
        let (part, len) = match end - first {
            64.. => in_ways::<T, 32>((first, end), identity, &item, &operator),
            _ => in_ways::<T, 8>((first, end), identity, &item, &operator),
        };
        total.push(part, &operator);
        first += len;
    }
    while first < end {
        let stop = first + RUN.min(end - first);
        total.push((first..stop).fold(identity, |total, index| operator(total, item(index))), &operator);
        first = stop;
    }
    total.total(&operator)
}

/// The total of up to [`RUN`] whole rounds of so many `WAYS`, and the number of those items.
#[function]
fn in_ways<T: Value, const WAYS: usize>(
    (first, end): (usize, usize),
    identity: T,
    item: impl Fn(usize) -> T,
    operator: impl Fn(T, T) -> T,
) -> (T, usize) {
    let (rounds, mut ways) = (((end - first) / WAYS).min(RUN), [identity; WAYS]);
    for round in 0..rounds {
        for way in 0..WAYS {
            ways[way] = operator(ways[way], item(first + round * WAYS + way));
        }
    }
    // If the ways were combined as a tree, LLVM would not make vectors of a float sum's.
    ((0..WAYS).fold(identity, |total, way| operator(total, ways[way])), rounds * WAYS)
}

/// Gives the first of a team's lanes in each sub-group their total.
///
/// Vectors lie at multiples of their length in the chain, so the order of a float sum does not depend on where a view starts. In a
/// round, the lanes of a *row* read vectors side by side. A whole team makes one row if the operator commutes. Otherwise each of its
/// sub-groups does, in a part of the stretch, and combines each row in order.
#[function]
fn in_rounds<T: Value, C: Chain<Item = T>, const COMMUTES: bool>(
    lanes: &Lanes,
    items: &Sequence<'_, C>,
    (start, end): (usize, usize),
    (team, share): (u32, Share),
    identity: T,
    operator: impl Fn(T, T) -> T,
) -> T {
    let (row, vector) = (if COMMUTES { team } else { team.min(lanes.width()) }, share.vector as usize);
    let (in_row, in_round) = (lanes.number() & (row - 1), (row * share.rows) as usize);
    // These count vectors.
    let (first, last) = (start / vector, end.saturating_sub(1) / vector);
    let rounds = ((last - first.min(last)) >> (team * share.rows).trailing_zeros()) + 1;
    let mut next = first + ((lanes.number() & (team - 1)) >> row.trailing_zeros()) as usize * rounds * in_round;
    let end = if start < end { end.min((next + rounds * in_round) * vector) } else { 0 };

    let (mut earlier, mut total, mut done) = (identity, identity, 0u32);
    while lanes.any(next * vector < end) {
        let own = (next + in_row as usize) * vector;
        let (sources, mut part) = (lanes.private::<C::Source>(share.elements()), identity);
        let index_of = |k: u32| own + (k / share.vector * row * share.vector) as usize + (k % share.vector) as usize;
        let load = |k: u32| sources.set(k as usize, lanes.load(items, index_of(k)));
        // Of this lane's elements, those from `low` to `high` past its first are in the stretch.
        let [low, high] = [start, end].map(|bound| bound.saturating_sub(own).min(1 << 20) as i32);
        let is_ragged = (low > 0) | (high <= share.offset_of(share.elements() - 1, row) as i32);
        whole_or_part(!lanes.any(is_ragged), high, |left| {
            let exists = |k: u32| left.is_none_or(|left| (share.offset_of(k, row) as i32) < left);
            // A vector that has one element of the stretch is loaded whole, unless it passes the chain's end.
            if left.is_none() || end.next_multiple_of(vector) <= items.len() {
                lanes.unroll(share.rows, |number| {
                    if exists(number * share.vector) {
                        lanes.unroll(share.vector, |k| load(number * share.vector + k));
                    }
                });
            } else {
                lanes.unroll(share.elements(), |k| {
                    if exists(k) {
                        load(k)
                    }
                });
            }
            lanes.unroll(share.rows, |number| {
                let mut of_row = identity;
                lanes.unroll(share.vector, |in_vector| {
                    let k = number * share.vector + in_vector;
                    let is_inside = exists(k) & (left.is_none() | (number > 0) | (k as i32 >= low));
                    let item = if is_inside { lanes.finish(items, index_of(k), sources.get(k as usize)) } else { None };
                    of_row = if in_vector == 0 {
                        item.unwrap_or(identity)
                    } else {
                        operator(of_row, item.unwrap_or(identity))
                    };
                });
                of_row = if COMMUTES { of_row } else { lanes.reduce_teams(row, of_row, &operator) };
                if COMMUTES || in_row == 0 {
                    part = if number == 0 { of_row } else { operator(part, of_row) };
                }
            });
        });
        (total, next, done) = (operator(total, part), next + in_round, done + 1);
        if done % 32 == 0 {
            (earlier, total) = (operator(earlier, total), identity);
        }
    }
    if COMMUTES { lanes.reduce_teams(team, operator(earlier, total), &operator) } else { operator(earlier, total) }
}

/// Gives a team's first lane the totals of its sub-groups, combined in order.
#[function]
fn across_sub_groups<T: Value>(lanes: &Lanes, team: u32, mut total: T, operator: impl Fn(T, T) -> T) -> T {
    let (room, own) = (lanes.shared::<T>(LANES / lanes.width()), lanes.number() / lanes.width());
    for level in lanes.width().trailing_zeros()..team.trailing_zeros() {
        let (gap, in_pair) = (1 << level, lanes.number() & ((2 << level) - 1));
        if in_pair == gap {
            room.set(own as usize, total);
        }
        lanes.barrier();
        if in_pair == 0 {
            total = operator(total, room.get((own + gap / lanes.width()) as usize));
        }
    }
    total
}
