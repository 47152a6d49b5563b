//! Gives a kernel's first [pipeline](super::pipeline) lanes of its own, one of which has Hopper's copy engine fill the stages.
//!
//! That lane repeats as much of the kernel as decides what is loaded, and runs ahead of the group by as many rounds as there are
//! stages. Each stage has a signal that it is *full*, which the group awaits, and one that it is *free*, at which each of the group's
//! sub-groups arrives. So a round needs no barrier.
//!
//! If all items have the same number of rounds, a work-group *persists*: it takes one item after another. The next one's first
//! stages are then filled while the group stores this one's result.

use std::collections::HashSet;

use super::{
    groups::Group,
    pipeline::{OTHER_REGISTERS, Pipeline, REGISTERS},
    placement::Placement,
    products::Unit,
    reductions, results,
};
use crate::ir::{self, Operation::*, *};

const SUB_GROUP: usize = 32;
/// Only so many lanes together can give or take registers.
const WARP_GROUP: usize = 128;
/// What a producer's lanes keep, if the group needs their other registers.
const PRODUCER_REGISTERS: usize = 40;
const MAX_STAGES: usize = 8;

pub(super) struct Feed {
    pipeline: Pipeline,
    /// The statements before the loop that the producer repeats.
    prelude: Block,
    first_map: usize,
    signals: Address,
    /// The next round's stage, and the lowest bit of how often the stages have come round. Both sides count for themselves.
    state: [Var; 2],
    /// Given if each of the group's lanes takes so many registers.
    registers: Option<usize>,
}

/// Whether a statement, or one in its blocks, has any of these as an operand.
fn uses(statement: &Statement, vars: &HashSet<Var>) -> bool {
    ir::uses(std::slice::from_ref(statement), |var| vars.contains(&var))
}

fn note_results(statement: &Statement, vars: &mut HashSet<Var>) {
    ir::walk(std::slice::from_ref(statement), &mut |own| vars.extend(own.results()));
}

/// Those of the statements before the loop that only compute. Gives `None` if the others decide what the loop loads, or may not end.
fn prelude(program: &Program, before: &[Statement], pipeline: &mut Pipeline) -> Option<Block> {
    let needs_group = |statement: &Statement| match statement {
        Statement::Set(..)
        | Statement::If(..)
        | Statement::Labelled(..)
        | Statement::Jump(_)
        | Statement::Check(..) => false,
        Statement::Load(_, address) => !program.space(address).is_some_and(Space::is_read_only),
        _ => true,
    };
    // What follows a statement that may not end may rely on its having ended.
    let (mut unknown, mut kept) = (HashSet::new(), Block::new());
    for statement in before {
        let alone = std::slice::from_ref(statement);
        if !ir::any(alone, needs_group) && !uses(statement, &unknown) {
            kept.push(statement.clone());
        } else if ir::any(alone, Statement::may_not_end) {
            return None;
        } else {
            note_results(statement, &mut unknown);
        }
    }
    // The extents come with whatever else a round computes, which they may not need.
    pipeline.extents.body.retain(|own| uses(own, &unknown).then(|| note_results(own, &mut unknown)).is_none());
    let mut needed = pipeline.bounds.iter().chain(&pipeline.extents.outputs).filter_map(|operand| operand.var());
    needed.all(|var| !unknown.contains(&var)).then_some(kept)
}

fn has_same_rounds_for_all(program: &Program, prelude: &Block, pipeline: &Pipeline) -> bool {
    let mut varying = HashSet::from_iter(program.coordinates.iter().copied().chain([Program::ITEM]));
    prelude.iter().for_each(|own| _ = uses(own, &varying).then(|| note_results(own, &mut varying)));
    pipeline.bounds.iter().all(|bound| bound.var().is_none_or(|var| !varying.contains(&var)))
}

/// The registers that each lane can have, if so many share a compute unit. That has four parts, which each take whole sub-groups.
fn registers_for(lanes: usize) -> usize {
    (REGISTERS / lanes.next_multiple_of(WARP_GROUP)).min(255) / 8 * 8
}

/// The producer's lanes, and what the group's take of its registers. Gives `None` if so many work-groups do not fit a compute unit.
fn share_registers(placement: &Placement, residents: usize) -> Option<(usize, Option<usize>)> {
    let (lanes, sums) = (placement.lanes, placement.sum_words);
    let [beside_one, beside_four] = [SUB_GROUP, WARP_GROUP].map(|more| registers_for(residents * (lanes + more)));
    if lanes + WARP_GROUP > 1024 {
        return None;
    }
    if beside_one >= (sums + OTHER_REGISTERS).min(registers_for(SUB_GROUP)) {
        return Some((SUB_GROUP, None));
    }
    // The assembler wants each product's sums to fit the registers that lanes start with.
    let can_share = residents == 1 && lanes >= WARP_GROUP && beside_four >= sums.min(128) + 32;
    let given = beside_four.saturating_sub(PRODUCER_REGISTERS) * WARP_GROUP;
    can_share.then_some((WARP_GROUP, Some((beside_four + given / lanes) / 8 * 8)))
}

impl Group {
    /// Plans a producer for the first loop among these statements that loads factors, if it can have one.
    pub(super) fn plan_producer(&mut self, program: &mut Program, body: &Block) -> Option<Feed> {
        let placement = self.placement.clone().filter(|placement| placement.has_maps)?;
        let (position, mut pipeline) = body.iter().enumerate().find_map(|(position, statement)| {
            let Statement::Loop(repeated) = statement else { return None };
            Some((position, Pipeline::of(program, &placement, repeated)?))
        })?;
        let maps: Vec<_> =
            pipeline.loads.iter().map(|load| load.staged.map(program, load.patch)).collect::<Option<_>>()?;
        let prelude = prelude(program, &body[..position], &mut pipeline)?;

        let fitting =
            |residents: usize, more: usize| pipeline.fitting_stages(&placement, residents, self.shared_bytes + more);
        let outbox = Some(results::staged_bytes(program, &placement, body))
            .filter(|&bytes| has_same_rounds_for_all(program, &prelude, &pipeline) && fitting(1, bytes) >= 3);
        // Groups that share a unit hide each other's ends, and what a round does between its products. But a launch may spread them
        // unevenly, and one group alone keeps the tensor cores busy with a product of any size.
        let (least, most_residents) = match (placement.unit, pipeline.does_more()) {
            (Unit::Lane, false) => (3, 3),
            (_, false) => (MAX_STAGES, 3),
            (Unit::Warp, true) => (2, 2),
            (_, true) => (2, 3),
        };
        let (residents, stages, (lanes, registers)) = (1..=most_residents).rev().find_map(|residents| {
            let stages = fitting(residents, outbox.unwrap_or(0)).min(MAX_STAGES);
            let is_enough = stages >= if residents == 1 { 2 } else { least };
            Some((residents, stages, share_registers(&placement, residents).filter(|_| is_enough)?))
        })?;

        (program.residents, program.producer) = (Some(residents), Some(Producer { lanes, persists: outbox.is_some() }));
        self.shared_bytes += pipeline.deepen(program, stages) + outbox.unwrap_or(0);
        self.vacated = match outbox {
            Some(bytes) => vec![program.new_memory(Memory::new("result", Space::Shared, bytes, 1024))],
            None => pipeline.loads.iter().map(|load| load.memory).collect(),
        };
        let first_map = program.maps.len();
        program.maps.extend(maps);
        let signals = Address::of(program.new_memory(Memory::new("signals", Space::Shared, 16 * stages, 8)), 8);
        let state = ["stage", "phase"].map(|name| program.declare(name, Operand::u32(0)));
        Some(Feed { pipeline, prelude, first_map, signals, state, registers })
    }

    /// Lowers a loop, if it is the one that the producer feeds.
    pub(super) fn consume(&mut self, program: &mut Program, repeated: &Loop) -> Option<()> {
        let (placement, feed) = (self.placement.clone()?, self.feed.clone()?);
        let pipeline @ &Pipeline { bounds: [start, end, _], counter: own, stages, .. } = &feed.pipeline;
        matches!(repeated.rounds, Rounds::Counted { counter, .. } if counter == own).then_some(())?;
        let running = pipeline.running_product(program, &placement).filter(|_| stages > 2);
        // A running product reads its stage until the next round's has begun.
        let free_last = |program: &mut Program, stage: Operand, round: Operand| {
            let (last, exists) = (pipeline.following(program, stage, stages - 1), program.apply(Lt, [start, round]));
            program.when(exists, |program| feed.free(program, last));
        };
        self.repeat(program, &placement, pipeline, running, |group, program| {
            let [stage, phase] = feed.next_round(program);
            let (body, [full, _]) = (pipeline.body_in(program, stage), feed.signals(program, stage));
            program.matrix(Matrix::AwaitSignal(full, phase));
            group.uniform(program, body, true, false);
            match running {
                Some(_) => free_last(program, stage, Operand::Var(own)),
                None => {
                    // Lanes' own loads must end before the copy engine writes there, which a signal alone does not ensure.
                    ir::any(&program.body, |own| feed.is_read_by_lanes(own)).then(|| program.matrix(Matrix::Publish));
                    feed.free(program, stage);
                }
            }
        });
        if running.is_some() {
            let stage = program.get(feed.state[0]);
            free_last(program, stage, end);
        }
        Some(())
    }
}

impl Feed {
    /// Gives this round's state, and moves it on.
    fn next_round(&self, program: &mut Program) -> [Operand; 2] {
        let [stage, phase] = self.state.map(|var| program.get(var));
        let next = self.pipeline.following(program, stage, 1);
        let wraps = program.apply_constant(Eq, next, 0);
        let flip = program.cast(wraps, Scalar::U32);
        let next_phase = program.apply(Xor, [phase, flip]);
        reductions::set(program, &self.state, vec![next, next_phase]);
        [stage, phase]
    }

    /// Those that say that a stage is full, and that it is free.
    fn signals(&self, program: &mut Program, stage: Operand) -> [Address; 2] {
        let full = program.element(self.signals, stage, 16, None);
        [full, full.plus(8)]
    }

    fn is_read_by_lanes(&self, statement: &Statement) -> bool {
        !matches!(statement, Statement::Matrix(own) if matches!(**own, Matrix::GroupProduct { .. }))
            && statement.memories().any(|memory| self.pipeline.loads.iter().any(|load| load.memory == memory))
    }

    fn free(&self, program: &mut Program, stage: Operand) {
        let [_, free] = self.signals(program, stage);
        program.matrix(Matrix::Arrive(free));
    }

    /// What the producer does for an item.
    fn produce(&self, program: &mut Program) {
        let (pipeline, loads) = (&self.pipeline, &self.pipeline.loads);
        program.body.extend(self.prelude.clone());
        program.counted(pipeline.bounds, Hint::Cold, |program, round| {
            let [stage, phase] = self.next_round(program);
            // A new signal counts as having ended a phase of this parity, so the first rounds do not wait.
            let ([full, free], before) = (self.signals(program, stage), program.apply_constant(Xor, phase, 1));
            program.matrix(Matrix::AwaitSignal(free, before));
            program.matrix(Matrix::Expect(full, loads.iter().map(|load| load.staged.bytes()).sum()));
            pipeline.for_loads(program, [round, stage], |program, number, load, tile| {
                let map = self.first_map + number;
                for (target, corner) in load.staged.boxes(program, map, tile, load.patch) {
                    program.matrix(Matrix::Fetch { target, map, corner, signal: full });
                }
            });
        });
    }

    /// Appends both sides. `run` appends what runs an item's block for each item of this work-group.
    pub(super) fn run(&self, program: &mut Program, consumer: Block, run: impl Fn(&mut Program, Block)) {
        let (lanes, local) = (program.lanes.unwrap_or(0), program.builtin(Builtin::LocalId));
        program.matrix(Matrix::NewSignals(self.signals, [1, lanes / SUB_GROUP].repeat(self.pipeline.stages)));
        // The assembler keeps in one register for a whole sub-group what it knows to be the same for all its lanes.
        let own = program.apply_constant(Div, local, SUB_GROUP);
        let sub_group = program.shuffle(own, Operand::u32(0));
        let is_consumer = program.apply_constant(Lt, sub_group, lanes / SUB_GROUP);
        let consume = |program: &mut Program| {
            self.registers.into_iter().for_each(|count| program.matrix(Matrix::TakeRegisters(count)));
            run(program, consumer);
            results::await_puts(program);
        };
        program.either(is_consumer, consume, |program| {
            self.registers.iter().for_each(|_| program.matrix(Matrix::KeepRegisters(PRODUCER_REGISTERS)));
            let (is_first, item) =
                (program.apply_constant(Eq, local, lanes), program.nested(|program| self.produce(program)));
            program.when(is_first, |program| run(program, vec![Statement::Attempt(item, Block::new())]));
        });
    }
}
