//! Lowers a kernel in which each lane runs whole items.

use super::{Division, Style, bounds, invariants, reductions, vectors::Streams};
use crate::ir::{Operation::*, *};

/// The bytes that a lane loads at once. With fewer, too few are on their way to keep a GPU's memory busy.
const LANE_BYTES: usize = 32;

pub(super) fn lower(program: &mut Program, style: Style) -> Division {
    program.rewrite(&mut |program, statement| match statement {
        Statement::Parallel(parallel) => plain_loop(program, &parallel),
        other => program.push(other),
    });
    let mut body = vec![Statement::Attempt(std::mem::take(&mut program.body), Block::new())];
    let varying = invariants::hoist(program, &mut body, Program::ITEM);
    let has_rows = program.parameters.iter().any(|parameter| parameter.memory.is_some_and(|(_, role)| role.is_row()));
    let streams =
        Streams::find(program, &body, Program::ITEM, &varying).filter(|_| style != Style::Serial && !has_rows);
    let item = Part { inputs: vec![Program::ITEM], body, outputs: Vec::new() };
    let [first, count, share] = [Head::First, Head::Count, Head::Share].map(|word| program.head(word));
    let run_item = |program: &mut Program, start: Operand, offset: Operand| {
        let offset = program.cast(offset, Scalar::U64);
        let number = program.apply(Add, [start, offset]);
        let exists = program.apply(Lt, [number, count]);
        program.when(exists, |program| drop(program.inline(&item, &[number])));
    };
    let Some(streams) = streams else {
        let lane = program.builtin(Builtin::GlobalId);
        run_item(program, first, lane);
        return Division::Items(1);
    };

    // A work-group takes a tile of `share` items for each lane. If that is whole and aligned, its elements move as vectors.
    let (rounds, share) = (streams.rounds(LANE_BYTES), program.cast(share, Scalar::U32));
    let [lane, lanes, group] =
        [Builtin::LocalId, Builtin::LocalSize, Builtin::GroupId].map(|builtin| program.builtin(builtin));
    let tile_len = program.apply(Mul, [lanes, share]);
    let [wide_lane, wide_lanes, group, wide_len] =
        [lane, lanes, group, tile_len].map(|number| program.cast(number, Scalar::U64));
    let before = program.apply(Mul, [group, wide_len]);
    let tile = program.apply(Add, [first, before]);

    let (first_vector, vectors) =
        (program.apply_constant(Div, tile, streams.len), program.apply_constant(Mul, wide_lanes, rounds));
    let (end, available) = (program.apply(Add, [first_vector, vectors]), streams.count(program, count));
    let (is_inside, is_wide) = (program.apply(Le, [end, available]), program.apply_constant(Ne, share, 1));
    let (mut quick, more) = (item.body.clone(), program.apply_constant(Sub, wide_len, 1));
    streams.remove_checks(&mut quick);
    let guard = bounds::remove_checks(program, &mut quick, (Program::ITEM, &varying), [tile, more]);
    let is_whole = [is_wide].into_iter().chain(guard).fold(is_inside, |all, holds| program.apply(And, [all, holds]));
    let in_vectors = |program: &mut Program| {
        let own = program.apply(Add, [first_vector, wide_lane]);
        let vectors = Vec::from_iter((0..rounds).map(|round| {
            let offset = program.apply_constant(Mul, wide_lanes, round);
            program.apply(Add, [own, offset])
        }));
        streams.run(program, &quick, &vectors, None);
    };
    program.either(is_whole, in_vectors, |program| {
        program.counted([lane, tile_len, lanes], Hint::Cold, |program, offset| run_item(program, tile, offset));
    });
    Division::Items(rounds * streams.len)
}

/// A closure of a group that is one lane. A fault in it goes straight to the item's end.
fn plain_loop(program: &mut Program, parallel: &Parallel) {
    let (round, totals) = reductions::round(program, parallel);
    let rounds = [Operand::u64(0), parallel.len, Operand::u64(1)];
    program.counted(rounds, Hint::None, |program, index| drop(program.inline(&round, &[index])));
    reductions::publish(program, parallel, &totals);
}
