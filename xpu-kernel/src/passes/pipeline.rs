//! Loads the factors of a loop's later rounds while it multiplies those of this one.
//!
//! Each such tile has several *stages* in shared memory, which the rounds use in turn. A round starts with one barrier. By then all
//! lanes' copies for it have ended, and no lane still reads the stage that the next copies go to.

use std::collections::HashSet;

use super::{groups::Group, placement::Placement, products::Unit, staging::Staged};
use crate::ir::{self, Operation::*, *};

/// What reductions may yet need of shared memory, and what the driver keeps for each group.
const RESERVED_BYTES: usize = 2 << 10;
/// The registers of a compute unit, and about how many a lane needs beside its tiles.
const REGISTERS: usize = 64 << 10;
const OTHER_REGISTERS: usize = 56;

/// A closure that fills a factor from a patch.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) memory: MemoryId,
    pub(super) staged: Staged,
    pub(super) patch: Patch,
}

/// Whether every round runs to its end.
fn is_regular(body: &Block) -> bool {
    let (mut labels, mut is_regular) = (HashSet::new(), true);
    ir::walk(body, &mut |statement| match statement {
        Statement::Labelled(label, _) => _ = labels.insert(*label),
        Statement::Jump(label) => is_regular &= labels.contains(label),
        other => is_regular &= !other.is_check(),
    });
    is_regular
}

/// Takes out the loads whose patches can be computed for any round. Gives them, and the part that computes their extents.
fn take_loads(program: &Program, placement: &Placement, body: &mut Block, counter: Var) -> (Vec<Load>, Part) {
    let (mut unknown, mut loads, mut ahead) =
        (HashSet::new(), Vec::new(), Part { inputs: vec![counter], ..Part::default() });
    ir::walk_mut(body, &mut |statement| statement.definitions_mut(&mut |var| _ = unknown.insert(*var)));
    body.retain(|statement| {
        let is_known = |operand: &Operand| operand.var().is_none_or(|var| !unknown.contains(&var));
        if let Statement::Parallel(parallel) = statement {
            let load = placement.load(parallel).filter(|load| load.patch.extents.iter().all(is_known));
            loads.extend(load);
            ahead.outputs.extend(load.iter().flat_map(|load| load.patch.extents));
            return load.is_none();
        }
        let mut is_harmless = match statement {
            Statement::Set(_, Expression::Apply(Div | Rem, operands)) => {
                operands[1].bits().is_some_and(|divisor| divisor != 0)
            }
            Statement::Set(var, _) => !program.variable(*var).is_mutable,
            Statement::Load(_, address) => {
                address.memory() == Some(MemoryId::ARGUMENTS) && address.known_offset().is_some()
            }
            _ => false,
        };
        statement.operands(&mut |operand| is_harmless &= is_known(&operand));
        if is_harmless {
            statement.results().iter().for_each(|var| _ = unknown.remove(var));
            ahead.body.push(statement.clone());
        }
        true
    });
    (loads, ahead)
}

impl Group {
    /// Lowers a load that no earlier round can start.
    pub(super) fn load_at_once(&self, program: &mut Program, placement: &Placement, parallel: &Parallel) {
        let (Some(Load { memory, staged, patch }), lanes) = (placement.load(parallel), (self.lane, placement.lanes))
        else {
            return;
        };
        staged.copy(program, lanes, Address::of(memory, 16), patch);
        [Matrix::CommitCopies, Matrix::AwaitCopies(0)].into_iter().for_each(|matrix| program.matrix(matrix));
    }

    /// The stages for tiles that take so many bytes in all, and the groups that will share a compute unit.
    fn stages(&self, placement: &Placement, bytes: usize) -> (usize, usize) {
        let fitting = |residents: usize| {
            1 + (placement.room / residents).saturating_sub(self.shared_bytes + RESERVED_BYTES) / bytes
        };
        let (least, most) = match placement.unit {
            Unit::Lane => (2, 3),
            _ => (3, if bytes < 16 << 10 { 6 } else { 4 }),
        };
        // Two groups hide each other's barriers, starts and ends.
        let can_pair =
            2 * placement.lanes * (placement.sum_words + OTHER_REGISTERS) <= REGISTERS && fitting(2) >= least;
        let residents = if can_pair { 2 } else { 1 };
        if let Ok(own) = std::env::var("XPU_STAGES") {
            let own: usize = own.parse().unwrap();
            return (
                own.min(fitting(1)),
                if fitting(2) >= own && 2 * placement.lanes * (placement.sum_words + OTHER_REGISTERS) <= REGISTERS {
                    2
                } else {
                    1
                },
            );
        }
        (fitting(residents).min(most), residents)
    }

    /// Lowers a loop in this way, unless it has no such loads, or there is no room for a second stage.
    pub(super) fn pipeline(&mut self, program: &mut Program, repeated: &Loop, is_in_loop: bool) -> Option<()> {
        let (placement, Rounds::Counted { counter, start, end, step }) = (self.placement.clone()?, repeated.rounds)
        else {
            return None;
        };
        let (ty, mut body) = (program.type_of(start), repeated.body.clone());
        let step = step.bits().filter(|_| !ty.is_signed() && ty.size() >= 4 && is_regular(&body))? as usize;
        let (loads, extents) = take_loads(program, &placement, &mut body, counter);
        let bytes: usize = loads.iter().map(|load| load.staged.room().0).sum();
        let (stages, residents) =
            (bytes > 0).then(|| self.stages(&placement, bytes)).filter(|(stages, _)| *stages > 1)?;
        (self.shared_bytes, program.residents) = (self.shared_bytes + (stages - 1) * bytes, Some(residents));
        loads.iter().for_each(|load| program.memories[load.memory.0].size = stages * load.staged.room().0);

        // A loop that does nothing else need not wait for one product before it starts the next. That takes one more stage.
        let mut others = body.iter().filter(|statement| !matches!(statement, Statement::Set(..) | Statement::Load(..)));
        let running = match (others.next(), others.next()) {
            (Some(Statement::Parallel(parallel)), None) if placement.unit == Unit::WarpGroup && stages > 3 => {
                placement.product(program, parallel)
            }
            _ => None,
        };
        let is_apart = |at: &Address, test: &dyn Fn(&MemoryId) -> bool| at.memory().as_ref().is_some_and(test);
        let running = running.filter(|own| {
            is_apart(&own.sum, &|memory| placement.spread.contains_key(memory))
                && is_apart(&own.factors[0], &|memory| placement.staged.contains_key(memory))
        });
        let (lead, lanes) = (stages - 1 - usize::from(running.is_some()), (self.lane, placement.lanes));
        // Starts the copies for the round that comes so many after this one. Past the last, they only write zeros.
        let fetch = |program: &mut Program, round: Operand, later: usize, stage: Operand| {
            let (last, own) = (program.apply(Max, [end, round]), program.apply_constant(Add, round, later * step));
            let left = program.apply(Sub, [last, round]);
            let exists = program.apply(Lt, [Operand::constant(ty, (later * step) as u64), left]);
            for (load, &[start, pitch, lines, len]) in loads.iter().zip(program.inline(&extents, &[own]).as_chunks().0)
            {
                let (lines, offset) =
                    (program.apply(Select, [exists, lines, Operand::u32(0)]), offset_of(program, load, stage));
                let patch = Patch { extents: [start, pitch, lines, len], ..load.patch };
                load.staged.copy(program, lanes, Address::new(Base::Known(load.memory), offset, 16), patch);
            }
            program.matrix(Matrix::CommitCopies);
        };

        is_in_loop.then(|| self.barrier(program));
        (0..lead).for_each(|later| fetch(program, start, later, Operand::u32(later)));
        let stage = program.declare("stage", Operand::u32(0));
        let rounds = |group: &mut Self, program: &mut Program| {
            let body = program.nested(|program| {
                program.matrix(Matrix::AwaitCopies(lead - 1));
                group.publish(program);
                group.barrier(program);
                let own = program.get(stage);
                let [target, next] = [lead, 1].map(|more| following(program, own, more, stages));
                program.set(stage, next);
                for load in &loads {
                    let offset = offset_of(program, load, own);
                    ir::walk_mut(&mut body, &mut |statement| {
                        statement.address_mut().filter(|at| at.memory() == Some(load.memory)).into_iter().for_each(|at| at.start = offset);
                    });
                }
                let (top, copies) = (program.body.len(), program.nested(|program| fetch(program, Operand::Var(counter), lead, target)));
                group.uniform(program, body, true, false);
                // The tensor cores can work meanwhile.
                let is_wait = |statement: &Statement| matches!(statement, Statement::Matrix(own) if matches!(**own, Matrix::Await(_)));
                let at = program.body.iter().position(is_wait).unwrap_or(top);
                program.body.splice(at..at, copies);
            });
            program.push(Statement::Loop(Box::new(Loop { rounds: repeated.rounds, body, hint: Hint::Cold })));
        };
        match running {
            Some(product) => self.with_sums(program, &placement, &product, |group, program, sums| {
                group.running_sums = Some(sums);
                rounds(group, program);
                group.running_sums = None;
                program.matrix(Matrix::Await(0));
            }),
            None => rounds(self, program),
        }
        program.matrix(Matrix::AwaitCopies(0));
        Some(())
    }
}

fn offset_of(program: &mut Program, load: &Load, stage: Operand) -> Operand {
    let offset = program.apply_constant(Mul, stage, load.staged.room().0);
    program.cast(offset, Scalar::U64)
}

/// The stage that comes so many after this one.
fn following(program: &mut Program, stage: Operand, more: usize, stages: usize) -> Operand {
    let (later, fits) = (program.apply_constant(Add, stage, more), program.apply_constant(Lt, stage, stages - more));
    let wrapped = program.apply_constant(Sub, later, stages);
    program.apply(Select, [fits, later, wrapped])
}
