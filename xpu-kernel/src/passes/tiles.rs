//! Lowers the closures of a group with a fixed number of lanes. Each lane runs one for each of its [slots](super::layout).

use std::collections::HashMap;

use super::{
    Style,
    groups::Group,
    layout::Layout,
    placement::{self, Placement},
    reductions::{self, Room},
};
use crate::ir::{self, Operation::*, *};

/// With more slots than this, a closure that has nothing in registers stays a loop.
const MAX_UNROLLED: usize = 32;

impl Placement {
    pub(super) fn has_access(&self, part: &Part, test: impl Fn(Access) -> bool + Copy) -> bool {
        let is_spread = |address: &Address| address.memory().is_some_and(|memory| self.spread.contains_key(&memory));
        ir::any(&part.body, |statement| {
            statement.access().is_some_and(|(address, access)| test(access) && is_spread(address))
        })
    }

    /// Whether a closure must be lowered here.
    pub(super) fn covers(&self, parallel: &Parallel) -> bool {
        parallel.tile.is_some() || self.has_access(&parallel.closure, |_| true)
    }

    /// Appends a part for the slot with these numbers along each axis.
    pub(super) fn run_slot(
        &self,
        program: &mut Program,
        part: &Part,
        slot: [usize; 2],
        inputs: &[Operand],
    ) -> Vec<Operand> {
        let Part { mut body, outputs, .. } = program.instance(part, inputs);
        ir::walk_mut(&mut body, &mut |statement| {
            if let Some(address) = statement.address_mut()
                && let Some((memory, spread)) = address.memory().and_then(|memory| self.spread.get_key_value(&memory))
            {
                let [row, column] = [0, 1].map(|axis| if spread.shape[axis] > 1 { slot[axis] } else { 0 });
                let number = row * self.layout.slots(1, spread.shape[1]).len() + column;
                *address =
                    Address::of(*memory, address.alignment).plus(number * spread.size + address.displacement as usize);
            }
        });
        program.body.extend(body);
        outputs
    }
}

/// Calls `each` with the numbers and the place of each of the lane's slots, in a block that runs if that place exists.
pub(super) fn for_slots(
    program: &mut Program,
    (layout, lane): (&Layout, Operand),
    shape: [usize; 2],
    mut each: impl FnMut(&mut Program, [usize; 2], [Operand; 2]),
) {
    let [rows, columns] = [0, 1].map(|axis| layout.places(program, lane, axis, shape[axis]));
    for (down, &[row, has_row]) in rows.iter().enumerate() {
        for (across, &[column, has_column]) in columns.iter().enumerate() {
            let exists = program.apply(And, [has_row, has_column]);
            program.when(exists, |program| each(program, [down, across], [row, column]));
        }
    }
}

/// What says whether a closure's tile lies wholly in its view, unless that is known.
pub(super) fn wholeness(statement: &Statement) -> Option<Var> {
    if let Statement::Parallel(parallel) = statement {
        parallel.tile?.window.filter(|own| own.patch.is_none() || own.is_stored)?.is_whole.var()
    } else {
        None
    }
}

/// Whether a statement may be in a run for [`by_wholeness`].
pub(super) fn can_join(program: &Program, statement: &Statement) -> bool {
    match statement {
        Statement::Parallel(parallel) => {
            let is_special = |tile: Tiling| {
                tile.depth.is_some() || tile.window.is_some_and(|own| own.patch.is_some() && !own.is_stored)
            };
            parallel.reduction.is_none()
                && !parallel.tile.is_some_and(is_special)
                && !ir::any(&parallel.closure.body, Statement::is_loop)
        }
        Statement::Set(var, _) => !program.variable(*var).is_mutable,
        Statement::Load(_, address) => {
            address.memory() == Some(MemoryId::ARGUMENTS) && address.known_offset().is_some()
        }
        _ => false,
    }
}

/// Lowers a run of closures twice: with no guards, for when all its tiles lie wholly in their views, and with them. One branch for
/// all lets their loads overlap. The run's other statements compute only values, and come first.
pub(super) fn by_wholeness(program: &mut Program, run: Block, mut lower: impl FnMut(&mut Program, Block)) {
    let (body, values): (Block, Block) =
        run.into_iter().partition(|statement| matches!(statement, Statement::Parallel(_)));
    program.body.extend(values);
    let run = Part { inputs: body.iter().filter_map(wholeness).collect(), body, outputs: Vec::new() };
    let are_whole = run.inputs.iter().fold(Operand::TRUE, |all, &own| program.apply(And, [all, Operand::Var(own)]));
    let quick = program.instance(&run, &vec![Operand::TRUE; run.inputs.len()]).body;
    let (mut guarded, mut plain_guards) = (run.body, HashMap::new());
    // A guard is recorded as "the tile is whole, or this element exists", of which only the second part is needed here.
    ir::walk_mut(&mut guarded, &mut |statement| match statement {
        Statement::Parallel(parallel) => parallel
            .tile
            .iter_mut()
            .flat_map(|tile| &mut tile.window)
            .for_each(|window| window.is_whole = Operand::FALSE),
        Statement::Set(var, Expression::Apply(Or, parts))
            if parts[0].var().is_some_and(|first| run.inputs.contains(&first)) =>
        {
            plain_guards.insert(Operand::Var(*var), parts[1]);
        }
        other => {
            other.address_mut().into_iter().for_each(|at| at.guard = *plain_guards.get(&at.guard).unwrap_or(&at.guard))
        }
    });
    let [quick, guarded] = [quick, guarded].map(|copy| program.nested(|program| lower(program, copy)));
    program.push(Statement::If(are_whole, quick, guarded));
}

impl Group {
    /// Runs a round for each place of a closure, on one lane or another.
    pub(super) fn deal_out(&self, program: &mut Program, placement: &Placement, parallel: &Parallel, round: &Part) {
        let (shape, window) =
            (placement::shape_of(parallel).unwrap_or([1, 1]), parallel.tile.and_then(|tile| tile.window));
        let (is_free, fastest) =
            (!placement.has_access(round, |_| true), usize::from(window.is_none_or(|own| !own.is_transposed)));
        let is_regular =
            shape.iter().all(|len| len.is_power_of_two()) && shape[0] * shape[1] <= MAX_UNROLLED * placement.lanes;
        let rounds = program.nested(|program| {
            if is_free && !is_regular {
                return self.in_order_of_memory(program, shape, fastest, round);
            }
            let layout = if is_free { Layout::new(shape, placement.lanes, fastest) } else { placement.layout.clone() };
            // Lanes that have the same places each need their own registers set. Anything else must happen once.
            let is_for_all = placement.has_access(round, |access| access == Access::Store);
            let runs = if is_for_all { Operand::TRUE } else { layout.is_first(program, self.lane, shape) };
            program.when(runs, |program| {
                for_slots(program, (&layout, self.lane), shape, |program, slot, place| {
                    placement.run_slot(program, round, slot, &place[2 - round.inputs.len()..]);
                });
            });
        });
        program.body.extend(rounds);
    }

    fn in_order_of_memory(&self, program: &mut Program, shape: [usize; 2], fastest: usize, round: &Part) {
        let (len, lanes) = (shape[0] * shape[1], self.lanes.bits().unwrap_or(1) as usize);
        let run = |program: &mut Program, index: Operand| {
            let [slow, fast] = [Div, Rem].map(|operation| program.apply_constant(operation, index, shape[fastest]));
            let place =
                (if fastest == 1 { [slow, fast] } else { [fast, slow] }).map(|own| program.cast(own, Scalar::U64));
            program.inline(round, &place);
        };
        program.counted([0, len / lanes, 1].map(Operand::u32), Hint::None, |program, number| {
            let first = program.apply_constant(Mul, number, lanes);
            let index = program.apply(Add, [first, self.lane]);
            run(program, index);
        });
        let (has_last, last) = (
            program.apply_constant(Lt, self.lane, len % lanes),
            program.apply_constant(Add, self.lane, len / lanes * lanes),
        );
        program.when(has_last, |program| run(program, last));
    }

    /// Combines a tile's elements along an axis: in each lane, then in each sub-group, and then through shared memory.
    pub(super) fn reduce_along(&self, program: &mut Program, placement: &Placement, parallel: &Parallel) {
        let (Some(Tiling { shape, .. }), Some(reduction)) = (parallel.tile, &parallel.reduction) else { return };
        let (&Outcome::Along(axis, ref store), layout) = (&reduction.outcome, &placement.layout) else { return };
        let (kept, lanes) = (1 - axis, (layout, self.lane));
        let new_totals = |_| Vec::from_iter(reduction.identity.iter().map(|&scalar| program.declare("total", scalar)));
        let totals = Vec::from_iter(layout.slots(kept, shape[kept]).into_iter().map(new_totals));
        self.attempt(program, |program| {
            for_slots(program, lanes, shape, |program, slot, place| {
                let values = placement.run_slot(program, &parallel.closure, slot, &place);
                reductions::combine(program, reduction, &totals[slot[kept]], &values);
            });
        });
        let combine = |program: &mut Program, totals: &[Var], later: &[Operand]| {
            self.attempt(program, |program| reductions::combine(program, reduction, totals, later));
        };

        let width = if let Style::SubGroups(width) = self.style { width } else { 1 };
        let (near, far): (Vec<_>, Vec<_>) =
            layout.lane_bits(axis, shape[axis]).map(|(bit, _)| bit).partition(|bit| 1 << bit < width);
        for bit in &near {
            let other = program.apply_constant(Xor, self.lane, 1 << bit);
            for own in &totals {
                let later = Vec::from_iter(
                    reductions::get(program, own).into_iter().map(|value| program.shuffle(value, other)),
                );
                combine(program, own, &later);
            }
        }
        let target = placement::reduced(shape, axis);
        if !far.is_empty() {
            let types = Vec::from_iter(reduction.identity.iter().map(|&scalar| program.type_of(scalar)));
            let (room, part) = (
                Room::new(program, &types, shape[kept] << far.len()),
                Layout::gather(program, self.lane, far.iter().copied().zip(0..)),
            );
            let spot = |program: &mut Program, part: Operand, place: Operand| {
                let (before, place) =
                    (program.apply_constant(Mul, part, shape[kept]), program.cast(place, Scalar::U32));
                program.apply(Add, [before, place])
            };
            let symbolic_forms = program.apply_constant(And, self.lane, near.iter().map(|bit| 1 << bit).sum());
            let (leads, is_first) =
                (program.apply_constant(Eq, symbolic_forms, 0), layout.is_first(program, self.lane, shape));
            let puts = program.apply(And, [leads, is_first]);
            program.push(Statement::Barrier(Scope::WorkGroup));
            program.when(puts, |program| {
                for_slots(program, lanes, target, |program, slot, place| {
                    let (spot, own) = (spot(program, part, place[kept]), reductions::get(program, &totals[slot[kept]]));
                    room.put(program, spot, &own);
                });
            });
            program.push(Statement::Barrier(Scope::WorkGroup));
            for_slots(program, lanes, target, |program, slot, place| {
                reductions::set(program, &totals[slot[kept]], reduction.identity.clone());
                program.counted([0, 1 << far.len(), 1].map(Operand::u32), Hint::None, |program, part| {
                    let spot = spot(program, part, place[kept]);
                    let later = room.take(program, spot);
                    combine(program, &totals[slot[kept]], &later);
                });
            });
        }
        let stores = if placement.has_access(store, |_| true) {
            Operand::TRUE
        } else {
            layout.is_first(program, self.lane, target)
        };
        program.when(stores, |program| {
            for_slots(program, lanes, target, |program, slot, place| {
                let inputs = [&place[..], &reductions::get(program, &totals[slot[kept]])].concat();
                placement.run_slot(program, store, slot, &inputs);
            });
        });
    }
}
