//! The steps of a group's reduction: each lane adds up its own values, and then the lanes' totals are combined.

use super::{Style, groups::Group};
use crate::ir::{Operation::*, *};

/// Declares a lane's totals, and gives what it runs for each index, which adds to them. Without a reduction there are none.
pub(super) fn round(program: &mut Program, parallel: &Parallel) -> (Part, Vec<Var>) {
    let (mut round, mut totals) = (parallel.closure.clone(), Vec::new());
    if let Some(reduction) = &parallel.reduction {
        totals.extend(reduction.identity.iter().map(|&scalar| program.declare("total", scalar)));
        let values = std::mem::take(&mut round.outputs);
        round.body.extend(program.nested(|program| combine(program, reduction, &totals, &values)));
    }
    (round, totals)
}

pub(super) fn get(program: &mut Program, totals: &[Var]) -> Vec<Operand> {
    totals.iter().map(|&total| program.get(total)).collect()
}

pub(super) fn set(program: &mut Program, totals: &[Var], values: Vec<Operand>) {
    totals.iter().zip(values).for_each(|(&total, value)| program.set(total, value));
}

/// Applies the operator to the totals and a later value.
pub(super) fn combine(program: &mut Program, reduction: &Reduction, totals: &[Var], later: &[Operand]) {
    let operands = [&get(program, totals), later].concat();
    let results = program.inline(&reduction.operator, &operands);
    set(program, totals, results);
}

/// Makes the totals the results of the closure's call.
pub(super) fn publish(program: &mut Program, parallel: &Parallel, totals: &[Var]) {
    for (&result, &total) in parallel.reduction.iter().flat_map(|reduction| reduction.outcome.totals()).zip(totals) {
        program.set(result, Operand::Var(total));
    }
}

/// Shared memory through which lanes exchange values. It has an array for each of their scalars.
#[derive(Clone)]
pub(super) struct Room(Vec<(Address, Scalar)>);

impl Room {
    pub(super) fn new(program: &mut Program, types: &[Scalar], len: usize) -> Self {
        let array = |&ty: &Scalar| {
            (Address::of(program.new_memory(Memory::new("room", Space::Shared, ty.size() * len, 8)), 8), ty)
        };
        Self(types.iter().map(array).collect())
    }

    pub(super) fn holds(&self, types: &[Scalar]) -> bool {
        self.0.iter().map(|(_, ty)| ty).eq(types)
    }

    pub(super) fn put(&self, program: &mut Program, place: Operand, values: &[Operand]) {
        for (&(array, ty), &value) in self.0.iter().zip(values) {
            let address = program.element(array, place, ty.size(), None);
            program.store(address, value);
        }
    }

    pub(super) fn take(&self, program: &mut Program, place: Operand) -> Vec<Operand> {
        let load = |&(array, ty): &(Address, Scalar)| {
            let address = program.element(array, place, ty.size(), None);
            program.load(ty, address)
        };
        self.0.iter().map(load).collect()
    }
}

/// Runs a closure on one lane, as plain loops. A fault in it goes straight to the item's end.
pub(super) fn serially(program: &mut Program, parallel: &Parallel) {
    fn repeat(program: &mut Program, len: Operand, each: impl FnOnce(&mut Program, Operand)) {
        program.counted([Operand::u64(0), len, Operand::u64(1)], Hint::None, each);
    }
    let (round, totals) = round(program, parallel);
    let store = |program: &mut Program, part: &Part, place: &[Operand]| {
        let inputs = [place, &get(program, &totals)].concat();
        program.inline(part, &inputs);
    };
    match (parallel.tile, &parallel.reduction) {
        (Some(Tiling { shape, .. }), Some(reduction @ Reduction { outcome: Outcome::Along(axis, part), .. })) => {
            // Several totals at once make vectors, and lose less of a float sum.
            let ways = if shape[*axis] % 16 == 0 && shape[*axis] > 64 { 16 } else { 1 };
            repeat(program, Operand::u64(shape[1 - axis]), |program, kept| {
                let place = |other| if *axis == 0 { [other, kept] } else { [kept, other] };
                let rounds = Vec::from_iter((0..ways).map(|_| self::round(program, parallel)));
                repeat(program, Operand::u64(shape[*axis] / ways), |program, number| {
                    let first = program.apply_constant(Mul, number, ways);
                    for (way, (round, _)) in rounds.iter().enumerate() {
                        let index = program.apply_constant(Add, first, way);
                        program.inline(round, &place(index));
                    }
                });
                set(program, &totals, reduction.identity.clone());
                for (_, own) in &rounds {
                    let later = get(program, own);
                    combine(program, reduction, &totals, &later);
                }
                store(program, part, &place(Operand::u64(0)));
            });
        }
        (Some(Tiling { shape: [rows, columns], depth: Some(depth), .. }), _) => {
            repeat(program, Operand::u64(rows), |program, row| {
                repeat(program, Operand::u64(depth), |program, step| {
                    repeat(program, Operand::u64(columns), |program, column| {
                        drop(program.inline(&round, &[row, column, step]))
                    });
                });
            })
        }
        (Some(Tiling { shape, window, .. }), _) => {
            let all = |program: &mut Program| {
                let [rows, columns] = shape.map(Operand::u64);
                repeat(program, rows, |program, row| {
                    repeat(program, columns, |program, column| drop(program.inline(&round, &[row, column])))
                });
            };
            // In the first copy every guard is known to hold.
            program.either(window.map_or(Operand::TRUE, |window| window.is_whole), all, all);
        }
        (None, reduction) => repeat(program, parallel.len, |program, index| {
            program.inline(&round, &[index]);
            if let Some(Reduction { outcome: Outcome::Prefixes(_, part), .. }) = reduction {
                store(program, part, &[index]);
            }
        }),
    }
    publish(program, parallel, &totals);
}

impl Group {
    /// Scans as many values at a time as there are lanes, and gives the total of all.
    pub(super) fn scan(
        &mut self,
        program: &mut Program,
        parallel: &Parallel,
        reduction: &Reduction,
        store: &Part,
    ) -> Vec<Var> {
        let [carry, own] =
            [(); 2].map(|()| Vec::from_iter(reduction.identity.iter().map(|&scalar| program.declare("total", scalar))));
        let room = self.room(program, &Vec::from_iter(own.iter().map(|&total| program.variable(total).ty)));
        let width = if let Style::SubGroups(width) = self.style { width } else { 1 };
        let [lane, lanes] = [self.lane, self.lanes].map(|number| program.cast(number, Scalar::U64));
        let put_before = |program: &mut Program, earlier: &[Operand]| {
            self.attempt(program, |program| {
                let operands = [earlier, &get(program, &own)].concat();
                let results = program.inline(&reduction.operator, &operands);
                set(program, &own, results);
            });
        };
        let (within, sub_group) =
            (program.apply_constant(Rem, self.lane, width), program.apply_constant(Div, self.lane, width));
        let (is_last, sub_groups) =
            (program.apply_constant(Eq, within, width - 1), program.apply_constant(Div, self.lanes, width));
        program.counted([Operand::u64(0), parallel.len, lanes], Hint::Cold, |program, first| {
            let index = program.apply(Add, [first, lane]);
            let exists = program.apply(Lt, [index, parallel.len]);
            set(program, &own, reduction.identity.clone());
            program.when(exists, |program| {
                let values = program.inline(&parallel.closure, &[index]);
                set(program, &own, values);
            });
            for gap in (0..width.ilog2()).map(|level| 1 << level) {
                let from = program.apply_constant(Sub, self.lane, gap);
                let earlier = Vec::from_iter(get(program, &own).into_iter().map(|value| program.shuffle(value, from)));
                let has_earlier = program.apply(Le, [Operand::u32(gap), within]);
                program.when(has_earlier, |program| put_before(program, &earlier));
            }
            let in_one = |program: &mut Program| {
                let earlier = get(program, &carry);
                put_before(program, &earlier);
                let last = Vec::from_iter(
                    get(program, &own).into_iter().map(|value| program.shuffle(value, Operand::u32(width - 1))),
                );
                set(program, &carry, last);
            };
            // Each lane adds up all the sub-groups' totals, and takes its own share on the way.
            program.either(self.is_one_sub_group, in_one, |program| {
                program.push(Statement::Barrier(Scope::WorkGroup));
                let values = get(program, &own);
                program.when(is_last, |program| room.put(program, sub_group, &values));
                program.push(Statement::Barrier(Scope::WorkGroup));
                program.counted([Operand::u32(0), sub_groups, Operand::u32(1)], Hint::Cold, |program, other| {
                    let (is_own, earlier) = (program.apply(Eq, [other, sub_group]), get(program, &carry));
                    program.when(is_own, |program| put_before(program, &earlier));
                    let later = room.take(program, other);
                    self.attempt(program, |program| combine(program, reduction, &carry, &later));
                });
            });
            let inputs = [&[index], &get(program, &own)[..]].concat();
            program.when(exists, |program| drop(program.inline(store, &inputs)));
        });
        carry
    }

    /// Combines the lanes' totals in their order, and gives every lane the same bits.
    pub(super) fn combine_lanes(
        &mut self,
        program: &mut Program,
        reduction: &Reduction,
        totals: &[Var],
        is_in_loop: bool,
    ) {
        let room = self.room(program, &Vec::from_iter(totals.iter().map(|&total| program.variable(total).ty)));
        let (lane, lanes, zero) = (self.lane, self.lanes, Operand::u32(0));
        let combine = |program: &mut Program, later: &[Operand]| {
            self.attempt(program, |program| combine(program, reduction, totals, later))
        };
        // Whether this lane's total is the earlier of two that are so far apart.
        let leads = |program: &mut Program, gap: Operand| {
            let span = program.apply(Add, [gap, gap]);
            let mask = program.apply_constant(Sub, span, 1);
            let rest = program.apply(And, [lane, mask]);
            program.apply_constant(Eq, rest, 0)
        };
        let put = |program: &mut Program, place| {
            let own = get(program, totals);
            room.put(program, place, &own);
        };
        let take_first = |program: &mut Program| {
            program.push(Statement::Barrier(Scope::WorkGroup));
            let first = room.take(program, zero);
            set(program, totals, first);
        };
        let Style::SubGroups(width) = self.style else {
            program.push(Statement::Barrier(Scope::WorkGroup));
            put(program, lane);
            let last = program.apply_constant(Sub, lanes, 1);
            let levels = program.apply(CountOnes, [last]);
            program.counted([zero, levels, Operand::u32(1)], Hint::Cold, |program, level| {
                program.push(Statement::Barrier(Scope::WorkGroup));
                let gap = program.apply(Shl, [Operand::u32(1), level]);
                let leads = leads(program, gap);
                program.when(leads, |program| {
                    let other = program.apply(Add, [lane, gap]);
                    let later = room.take(program, other);
                    combine(program, &later);
                    put(program, lane);
                });
            });
            return take_first(program);
        };

        let shuffled = |program: &mut Program, from| {
            Vec::from_iter(get(program, totals).into_iter().map(|own| program.shuffle(own, from)))
        };
        for gap in (0..width.ilog2()).map(|level| Operand::u32(1 << level)) {
            let other = program.apply(Add, [lane, gap]);
            let later = shuffled(program, other);
            // Only lane 0's total counts in the end, but a user's operator must not see values out of order.
            let counts = if reduction.commutes { Operand::TRUE } else { leads(program, gap) };
            program.when(counts, |program| combine(program, &later));
        }
        let in_one = |program: &mut Program| {
            let first = shuffled(program, zero);
            set(program, totals, first);
        };
        program.either(self.is_one_sub_group, in_one, |program| {
            // The room may still be being read from the last round.
            if is_in_loop {
                program.push(Statement::Barrier(Scope::WorkGroup));
            }
            let [own, count] = [lane, lanes].map(|number| program.apply_constant(Div, number, width));
            let is_first = leads(program, Operand::u32(width / 2));
            program.when(is_first, |program| put(program, own));
            take_first(program);
            program.counted([Operand::u32(1), count, Operand::u32(1)], Hint::None, |program, other| {
                let later = room.take(program, other);
                combine(program, &later);
            });
        });
    }
}
