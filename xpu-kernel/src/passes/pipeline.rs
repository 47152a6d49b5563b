//! Loads the factors of a loop's later rounds while it multiplies those of this one.
//!
//! Each such tile has several *stages* in shared memory, which the rounds use in turn. Here each lane copies a share of them. A round
//! has one barrier, before which the lane has awaited this round's copies, and after which none still reads the stage that is filled
//! next. On Hopper a [producer](super::producer) does better, where a kernel can have one.

use std::collections::HashSet;

use super::{
    groups::Group,
    placement::Placement,
    products::{Product, Unit},
    staging::Staged,
};
use crate::ir::{self, Operation::*, *};

/// What reductions may yet need of shared memory, and what the driver keeps for each group.
pub(super) const RESERVED_BYTES: usize = 2 << 10;
/// The registers of a compute unit, and about how many a lane needs beside its tiles.
pub(super) const REGISTERS: usize = 64 << 10;
pub(super) const OTHER_REGISTERS: usize = 56;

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

/// A loop whose loads have been taken out.
pub(super) struct Pipeline {
    pub(super) loads: Vec<Load>,
    /// Gives the operands of their patches in a round.
    pub(super) extents: Part,
    pub(super) counter: Var,
    /// The loop's start, end and step.
    pub(super) bounds: [Operand; 3],
    /// What else a round does.
    pub(super) body: Block,
    pub(super) stages: usize,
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

impl Pipeline {
    /// One with a single stage, if the loop has such loads.
    pub(super) fn of(program: &Program, placement: &Placement, repeated: &Loop) -> Option<Self> {
        let Rounds::Counted { counter, start, end, step } = repeated.rounds else { return None };
        let (ty, mut body) = (program.type_of(start), repeated.body.clone());
        step.bits().filter(|_| !ty.is_signed() && ty.size() >= 4 && is_regular(&body))?;
        let (loads, extents) = take_loads(program, placement, &mut body, counter);
        (!loads.is_empty()).then_some(Self { loads, extents, counter, bounds: [start, end, step], body, stages: 1 })
    }

    /// The stages for which each of so many groups on a compute unit has room, if it has `taken` bytes already. Those include one stage.
    pub(super) fn fitting_stages(&self, placement: &Placement, residents: usize, taken: usize) -> usize {
        1 + (placement.room / residents).saturating_sub(taken + RESERVED_BYTES) / self.stage_bytes()
    }

    /// The shared memory that one stage of all its loads takes.
    pub(super) fn stage_bytes(&self) -> usize {
        self.loads.iter().map(|load| load.staged.room().0).sum()
    }

    /// Whether a round has other closures than one product.
    pub(super) fn does_more(&self) -> bool {
        self.body.iter().filter(|statement| matches!(statement, Statement::Parallel(_))).count() > 1
    }

    /// Makes room for so many stages, and gives the bytes that this adds.
    pub(super) fn deepen(&mut self, program: &mut Program, stages: usize) -> usize {
        self.loads.iter().for_each(|load| program.memories[load.memory.0].size = stages * load.staged.room().0);
        self.stages = stages;
        (stages - 1) * self.stage_bytes()
    }

    /// Calls `each` with the number of each load, with that load as it is in this round, and with its tile in this stage.
    pub(super) fn for_loads(
        &self,
        program: &mut Program,
        [round, stage]: [Operand; 2],
        each: impl Fn(&mut Program, usize, Load, Address),
    ) {
        let mut operands = program.inline(&self.extents, &[round]).into_iter();
        for (number, mut load) in self.loads.iter().copied().enumerate() {
            load.patch.operands_mut().zip(&mut operands).for_each(|(old, new)| *old = new);
            let offset = offset_of(program, &load, stage);
            each(program, number, load, Address::new(Base::Known(load.memory), offset, 16));
        }
    }

    /// The stage that comes so many after this one.
    pub(super) fn following(&self, program: &mut Program, stage: Operand, more: usize) -> Operand {
        let later = program.apply_constant(Add, stage, more);
        let fits = program.apply_constant(Lt, stage, self.stages - more);
        let wrapped = program.apply_constant(Sub, later, self.stages);
        program.apply(Select, [fits, later, wrapped])
    }

    /// A round's body, with its factors in this stage.
    pub(super) fn body_in(&self, program: &mut Program, stage: Operand) -> Block {
        let mut body = self.body.clone();
        for load in &self.loads {
            let offset = offset_of(program, load, stage);
            ir::walk_mut(&mut body, &mut |statement| {
                let own = statement.address_mut().filter(|at| at.memory() == Some(load.memory));
                own.into_iter().for_each(|at| at.start = offset);
            });
        }
        body
    }

    /// The product of a loop that does nothing else, and so need not wait for one round's before it starts the next.
    pub(super) fn running_product(&self, program: &Program, placement: &Placement) -> Option<Product> {
        let mut others =
            self.body.iter().filter(|statement| !matches!(statement, Statement::Set(..) | Statement::Load(..)));
        let (Some(Statement::Parallel(parallel)), None, Unit::WarpGroup) =
            (others.next(), others.next(), placement.unit)
        else {
            return None;
        };
        let product = placement.product(program, parallel)?;
        (placement.spread.contains_key(&product.sum.memory()?)
            && placement.staged.contains_key(&product.factors[0].memory()?))
        .then_some(product)
    }

    /// Starts this lane's copies for the round that comes so many after this one. Past the last, they only write zeros.
    fn copy(&self, program: &mut Program, lanes: (Operand, usize), [round, stage]: [Operand; 2], later: usize) {
        let [_, end, step] = self.bounds;
        let (last, distance) = (program.apply(Max, [end, round]), program.apply_constant(Mul, step, later));
        let (left, own) = (program.apply(Sub, [last, round]), program.apply(Add, [round, distance]));
        let exists = program.apply(Lt, [distance, left]);
        self.for_loads(program, [own, stage], |program, _, Load { staged, mut patch, .. }, tile| {
            patch.extents[2] = program.apply(Select, [exists, patch.extents[2], Operand::u32(0)]);
            staged.copy(program, lanes, tile, patch);
        });
        program.matrix(Matrix::CommitCopies);
    }
}

fn offset_of(program: &mut Program, load: &Load, stage: Operand) -> Operand {
    let offset = program.apply_constant(Mul, stage, load.staged.room().0);
    program.cast(offset, Scalar::U64)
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

    /// The stages, and the groups that will share a compute unit.
    fn count_stages(&self, placement: &Placement, pipeline: &Pipeline) -> (usize, usize) {
        let bytes = pipeline.stage_bytes();
        let fitting = |residents: usize| pipeline.fitting_stages(placement, residents, self.shared_bytes);
        // Groups that share a unit hide each other's barriers, starts and ends, and what a round does between its products.
        let deepest = if bytes < 16 << 10 { 6 } else { 4 };
        let (least, most, most_residents) = match placement.unit {
            Unit::Lane => (2, 3, 2),
            _ if pipeline.does_more() => (2, deepest, 3),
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
        let placement = self.placement.clone()?;
        let mut pipeline = Pipeline::of(program, &placement, repeated)?;
        let (stages, residents) = Some(self.count_stages(&placement, &pipeline)).filter(|(stages, _)| *stages > 1)?;
        self.shared_bytes += pipeline.deepen(program, stages);
        if program.producer.is_none() {
            program.residents = Some(residents);
            self.vacated.extend(pipeline.loads.iter().map(|load| load.memory));
        }
        // Lanes copy before they wait for the last round's product, which takes one more stage.
        let running = pipeline.running_product(program, &placement).filter(|_| stages > 3);
        let (lead, lanes) = (stages - 1 - usize::from(running.is_some()), (self.lane, placement.lanes));

        is_in_loop.then(|| program.push(Statement::Barrier(Scope::WorkGroup)));
        (0..lead).for_each(|later| pipeline.copy(program, lanes, [pipeline.bounds[0], Operand::u32(later)], later));
        let state = program.declare("stage", Operand::u32(0));
        self.repeat(program, &placement, &pipeline, running, |group, program| {
            let stage = program.get(state);
            let [target, next] = [lead, 1].map(|more| pipeline.following(program, stage, more));
            program.set(state, next);
            let body = pipeline.body_in(program, stage);
            program.matrix(Matrix::AwaitCopies(lead - 1));
            group.publish(program);
            group.barrier(program);
            let refill = program.nested(|program| pipeline.copy(program, lanes, [Operand::Var(pipeline.counter), target], lead));
            // The tensor cores can work meanwhile, on this round's first product.
            let top = program.body.len();
            group.uniform(program, body, true, false);
            let is_wait = |statement: &Statement| matches!(statement, Statement::Matrix(own) if matches!(**own, Matrix::Await(_)));
            let at = program.body.iter().position(is_wait).unwrap_or(top);
            program.body.splice(at..at, refill);
        });
        program.matrix(Matrix::AwaitCopies(0));
        Some(())
    }

    /// Appends the pipeline's loop, with this round. A running product has ended after it.
    pub(super) fn repeat(
        &mut self,
        program: &mut Program,
        placement: &Placement,
        pipeline: &Pipeline,
        running: Option<Product>,
        round: impl FnOnce(&mut Self, &mut Program),
    ) {
        let rounds = |group: &mut Self, program: &mut Program| {
            let ([start, end, step], body) = (pipeline.bounds, program.nested(|program| round(group, program)));
            let rounds = Rounds::Counted { counter: pipeline.counter, start, end, step };
            program.push(Statement::Loop(Box::new(Loop { rounds, body, hint: Hint::Cold })));
        };
        let Some(product) = running else { return rounds(self, program) };
        self.with_sums(program, placement, &product, |group, program, sums| {
            group.running_sums = Some(sums);
            rounds(group, program);
            group.running_sums = None;
            program.matrix(Matrix::Await(0));
        });
    }
}
