//! Loads the factors of a loop's later rounds while it multiplies those of this one.
//!
//! Each such tile has several *stages* in shared memory, which the rounds use in turn. A round has one barrier, after which no
//! lane still reads the stage that is filled next. On Hopper one lane has the copy engine do that, and a signal says when a stage
//! is full. Elsewhere each lane copies a share, and has awaited this round's before the barrier.

use std::collections::HashSet;

use super::{
    groups::Group,
    placement::Placement,
    products::{Product, Unit},
    reductions,
    staging::Staged,
};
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
            let load = placement.load(parallel).filter(|load| load.patch.operands().all(|operand| is_known(&operand)));
            loads.extend(load);
            ahead.outputs.extend(load.iter().flat_map(|load| load.patch.operands()));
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
    fn count_stages(&self, placement: &Placement, bytes: usize, body: &Block) -> (usize, usize) {
        let fitting = |residents: usize| {
            1 + (placement.room / residents).saturating_sub(self.shared_bytes + RESERVED_BYTES) / bytes
        };
        // Groups that share a unit hide each other's barriers, starts and ends, and what a round does between its products.
        let does_more = body.iter().filter(|statement| matches!(statement, Statement::Parallel(_))).count() > 1;
        let deepest = if bytes < 16 << 10 { 6 } else { 4 };
        let (least, most, most_residents) = match placement.unit {
            Unit::Lane => (2, 3, 2),
            _ if does_more => (2, deepest, 3),
            _ => (3, deepest, 2),
        };
        let fit = |&residents: &usize| {
            residents * placement.lanes * (placement.sum_words + OTHER_REGISTERS) <= REGISTERS
                && fitting(residents) >= least
        };
        let residents = (2..=most_residents).rfind(fit).unwrap_or(1);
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
            (bytes > 0).then(|| self.count_stages(&placement, bytes, &body)).filter(|(stages, _)| *stages > 1)?;
        (self.shared_bytes, program.residents) = (self.shared_bytes + (stages - 1) * bytes, Some(residents));
        loads.iter().for_each(|load| program.memories[load.memory.0].size = stages * load.staged.room().0);

        self.stages.extend(loads.iter().map(|load| load.memory));
        // A signal could not be made anew while a lane may still be waiting for it.
        let maps =
            loads.iter().map(|load| load.staged.map(program, load.patch).filter(|_| placement.has_maps && !is_in_loop));
        let engine = maps.collect::<Option<Vec<_>>>().map(|maps| {
            program.maps.extend(maps);
            let signals = program.new_memory(Memory::new("signals", Space::Shared, 8 * stages, 8));
            (program.maps.len() - loads.len(), Address::of(signals, 8))
        });
        // Lanes that copy do so before they wait for the last product, which takes one more stage.
        let running =
            running_product(program, &placement, &body).filter(|_| stages > 2 + usize::from(engine.is_none()));
        let lead = stages - 1 - usize::from(running.is_some() && engine.is_none());
        let pipeline =
            Pipeline { loads, extents, stages, lead, end, step, lanes: (self.lane, placement.lanes), engine };

        if let Some((_, signals)) = engine {
            self.once(program, |program| {
                (0..stages).for_each(|stage| program.matrix(Matrix::NewSignal(signals.plus(8 * stage))))
            });
        }
        (is_in_loop || engine.is_some()).then(|| program.push(Statement::Barrier(Scope::WorkGroup)));
        (0..lead).for_each(|later| pipeline.fetch(program, start, later, Operand::u32(later)));
        let state = ["stage", "phase"].map(|name| program.declare(name, Operand::u32(0)));
        let rounds = |group: &mut Self, program: &mut Program| {
            let body = program.nested(|program| group.round(program, &pipeline, body, counter, state));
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
        engine.is_none().then(|| program.matrix(Matrix::AwaitCopies(0)));
        Some(())
    }

    /// `state` is this round's stage, and how often the stages have come round.
    fn round(&mut self, program: &mut Program, pipeline: &Pipeline, mut body: Block, counter: Var, state: [Var; 2]) {
        let [stage, phase] = state.map(|var| program.get(var));
        let [target, next] = [pipeline.lead, 1].map(|more| following(program, stage, more, pipeline.stages));
        let wraps = program.apply_constant(Eq, next, 0);
        let flip = program.cast(wraps, Scalar::U32);
        let next_phase = program.apply(Xor, [phase, flip]);
        reductions::set(program, &state, vec![next, next_phase]);
        for load in &pipeline.loads {
            let offset = offset_of(program, load, stage);
            ir::walk_mut(&mut body, &mut |statement| {
                statement
                    .address_mut()
                    .filter(|at| at.memory() == Some(load.memory))
                    .into_iter()
                    .for_each(|at| at.start = offset);
            });
        }
        if let Some((_, signals)) = pipeline.engine {
            let signal = program.element(signals, stage, 8, None);
            program.matrix(Matrix::AwaitSignal(signal, phase));
        } else {
            program.matrix(Matrix::AwaitCopies(pipeline.lead - 1));
            self.publish(program);
            self.barrier(program);
        }
        let refill = program.nested(|program| {
            pipeline.engine.is_some().then(|| self.barrier(program));
            pipeline.fetch(program, Operand::Var(counter), pipeline.lead, target);
        });
        // The tensor cores can work meanwhile, on this round's first product. One of the last round's must have ended.
        let (top, is_late) = (program.body.len(), pipeline.engine.is_some() && self.running_sums.is_some());
        self.uniform(program, body, true, false);
        let is_wait =
            |statement: &Statement| matches!(statement, Statement::Matrix(own) if matches!(**own, Matrix::Await(_)));
        let at = program.body.iter().position(is_wait).map_or(top, |wait| wait + usize::from(is_late));
        program.body.splice(at..at, refill);
    }
}

/// The product of a loop that does nothing else, and so need not wait for one round's before it starts the next.
fn running_product(program: &Program, placement: &Placement, body: &Block) -> Option<Product> {
    let mut others = body.iter().filter(|statement| !matches!(statement, Statement::Set(..) | Statement::Load(..)));
    let (Some(Statement::Parallel(parallel)), None, Unit::WarpGroup) = (others.next(), others.next(), placement.unit)
    else {
        return None;
    };
    let product = placement.product(program, parallel)?;
    (placement.spread.contains_key(&product.sum.memory()?)
        && placement.staged.contains_key(&product.factors[0].memory()?))
    .then_some(product)
}

struct Pipeline {
    loads: Vec<Load>,
    /// Gives the operands of their patches in a round.
    extents: Part,
    stages: usize,
    /// How many rounds ahead a stage is filled.
    lead: usize,
    /// Those of the loop.
    end: Operand,
    step: usize,
    /// This lane, and their number.
    lanes: (Operand, usize),
    /// If the copy engine fills the stages: the number of the first load's map, and a signal for each stage.
    engine: Option<(usize, Address)>,
}

impl Pipeline {
    /// Starts to fill a stage for the round that comes so many after this one. Past the last, copies only write zeros.
    fn fetch(&self, program: &mut Program, round: Operand, later: usize, stage: Operand) {
        let (last, distance) = (
            program.apply(Max, [self.end, round]),
            Operand::constant(program.type_of(round), (later * self.step) as u64),
        );
        let left = program.apply(Sub, [last, round]);
        let exists = program.apply(Lt, [distance, left]);
        let for_loads = |program: &mut Program, each: &dyn Fn(&mut Program, usize, Load, Address)| {
            let own = program.apply(Add, [round, distance]);
            let mut operands = program.inline(&self.extents, &[own]).into_iter();
            for (number, mut load) in self.loads.iter().copied().enumerate() {
                load.patch.operands_mut().zip(&mut operands).for_each(|(old, new)| *old = new);
                let offset = offset_of(program, &load, stage);
                each(program, number, load, Address::new(Base::Known(load.memory), offset, 16));
            }
        };
        let Some((first_map, signals)) = self.engine else {
            for_loads(program, &|program, _, Load { staged, mut patch, .. }, tile| {
                patch.extents[2] = program.apply(Select, [exists, patch.extents[2], Operand::u32(0)]);
                staged.copy(program, self.lanes, tile, patch);
            });
            return program.matrix(Matrix::CommitCopies);
        };
        let is_first = program.apply_constant(Eq, self.lanes.0, 0);
        let starts = program.apply(And, [is_first, exists]);
        program.when(starts, |program| {
            let signal = program.element(signals, stage, 8, None);
            program.matrix(Matrix::Expect(signal, self.loads.iter().map(|load| load.staged.bytes()).sum()));
            for_loads(program, &|program, number, load, tile| {
                load.staged.fetch(program, first_map + number, tile, load.patch, signal)
            });
        });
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
