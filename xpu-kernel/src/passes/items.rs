//! Lowers a kernel in which each lane runs whole items.
//!
//! A work-group takes a stretch of `share` neighbouring items for each lane. In a launch with a shape, a stretch lies in one row,
//! and a work-group may have one in each of several rows.

use super::{Division, Style, bounds, invariants, reductions, vectors::Streams};
use crate::ir::{self, Operation::*, *};

/// The bytes that a lane loads at once. With fewer, too few are on their way to keep a GPU's memory busy.
const LANE_BYTES: usize = 32;
/// In a launch with a shape a lane takes more, since finding its place costs as much as many items.
const SHAPED_LANE_BYTES: usize = 128;
const SHAPED_SHARE: usize = 8;

/// The quotient and the remainder. A division takes long, and a number is often below the divisor, as in a batch of one.
fn divide(program: &mut Program, number: Operand, divisor: Operand) -> [Operand; 2] {
    let (is_needed, quotient) = (program.apply(Le, [divisor, number]), program.declare("", Operand::u64(0)));
    program.when(is_needed, |program| {
        let own = program.apply(Div, [number, divisor]);
        program.set(quotient, own);
    });
    let quotient = program.get(quotient);
    let whole = program.apply(Mul, [quotient, divisor]);
    [quotient, program.apply(Sub, [number, whole])]
}

/// The place along each of the launch's first so many axes, of the one of this number in row-major order.
fn coordinates(program: &mut Program, axes: usize, mut number: Operand) -> Vec<Operand> {
    let mut places = Vec::new();
    for axis in (1..axes).rev() {
        let len = program.extent(axis);
        let [before, place] = divide(program, number, len);
        places.push(place);
        number = before;
    }
    places.into_iter().chain([number]).rev().take(axes).collect()
}

fn run_at(program: &mut Program, body: Block, item: Operand, places: &[Operand]) {
    let inputs = [&[Program::ITEM], &program.coordinates[..]].concat();
    program.inline(&Part { inputs, body, outputs: Vec::new() }, &[&[item], places].concat());
}

/// Appends the body for the item of this number.
pub(super) fn run_numbered(program: &mut Program, body: Block, item: Operand) {
    let places = coordinates(program, program.coordinates.len(), item);
    run_at(program, body, item, &places);
}

/// Appends the body for the item that takes this turn, if those of each band of rows take theirs column by column. The tiles of a product
/// that run at the same time then share most of their factors, which stay in the cache.
///
/// If each matrix is one short column of tiles, the matrices make up the bands instead. Where their first tiles take longest, as in causal
/// attention, no long one is then left to start near the end. Taller ones end evenly anyway, and would not fit the cache together.
pub(super) fn run_in_bands(program: &mut Program, body: Block, turn: Operand) {
    let Some(axis) = program.coordinates.len().checked_sub(2) else { return run_numbered(program, body, turn) };
    let (tall, wide, band) = (program.extent(axis), program.extent(axis + 1), Operand::u64(16));
    let (mut is_column, mut rows, mut columns) = (Operand::FALSE, tall, wide);
    if axis > 0 {
        let conditions = [program.apply_constant(Eq, wide, 1), program.apply_constant(Le, tall, 32)];
        let matrices = program.extent(axis - 1);
        is_column = program.apply(And, conditions);
        [rows, columns] = [[matrices, tall], [tall, wide]].map(|[a, b]| program.apply(Select, [is_column, a, b]));
    }
    let [in_matrix, in_band] = [rows, band].map(|height| program.apply(Mul, [height, columns]));
    let [matrix, own] = if axis == 0 { [Operand::u64(0), turn] } else { divide(program, turn, in_matrix) };
    let [bands, own] = divide(program, own, in_band);
    let top = program.apply(Mul, [bands, band]);
    let left = program.apply(Sub, [rows, top]);
    let height = program.apply(Min, [left, band]);
    let [column, down] = divide(program, own, height);
    let row = program.apply(Add, [top, down]);
    let before = [[matrix, in_matrix], [row, columns]].map(|factors| program.apply(Mul, factors));
    let item = before.into_iter().fold(column, |item, more| program.apply(Add, [item, more]));

    // The item's places follow from these. To find them from its number would take two more divisions.
    let earlier = program.apply(Mul, [matrix, rows]);
    let in_column = program.apply(Add, [earlier, row]);
    let [matrix, row, column] = [[in_column, matrix], [column, row], [Operand::u64(0), column]]
        .map(|[a, b]| program.apply(Select, [is_column, a, b]));
    let places = [coordinates(program, axis, matrix), vec![row, column]].concat();
    run_at(program, body, item, &places);
}

/// A lane's share of a row of items. A launch with no shape is one row. All are `u64`s.
#[derive(Clone, Copy)]
struct Stretch {
    /// The number of items in the row.
    width: Operand,
    first: Operand,
    /// This lane among those that share the stretch, and their number.
    lane: Operand,
    lanes: Operand,
}

pub(super) fn lower(program: &mut Program, style: Style) -> Division {
    program.rewrite(&mut |program, statement| match statement {
        Statement::Parallel(parallel) => reductions::serially(program, &parallel),
        other => program.push(other),
    });
    let body = vec![Statement::Attempt(std::mem::take(&mut program.body), Block::new())];
    let [first, count, share] = [Head::First, Head::Count, Head::Share].map(|word| program.head(word));
    let [lane, lanes, group] = [Builtin::LocalId, Builtin::LocalSize, Builtin::GroupId].map(|builtin| {
        let number = program.builtin(builtin);
        program.cast(number, Scalar::U64)
    });
    let (mut outer, mut division) = (program.coordinates.clone(), Division::Items(1));
    let Some(column) = outer.pop() else {
        let len = program.apply(Mul, [lanes, share]);
        let before = program.apply(Mul, [group, len]);
        let stretch = Stretch { width: count, first: program.apply(Add, [first, before]), lane, lanes };
        return run(program, Part { inputs: vec![Program::ITEM], body, outputs: Vec::new() }, stretch, style);
    };

    // Here `first` counts work-groups.
    let (width, across) = (program.extent(outer.len()), program.head(Head::Across));
    let across = program.cast(across, Scalar::U32);
    let (len, less) = (program.apply(Shl, [share, across]), program.apply_constant(Sub, width, 1));
    let mask = program.apply_constant(Sub, len, 1);
    let bits = program.apply(CountOnes, [mask]);
    let more = program.apply(Shr, [less, bits]);
    let (stretches, group) = (program.apply_constant(Add, more, 1), program.apply(Add, [first, group]));
    let band = program.apply(Div, [group, stretches]);
    let (passed, rows) = (program.apply(Mul, [band, stretches]), program.apply(Shr, [lanes, across]));
    let (along, above) = (program.apply(Sub, [group, passed]), program.apply(Mul, [band, rows]));
    let (own_row, lanes) = (program.apply(Shr, [lane, across]), program.apply(Shl, [Operand::u64(1), across]));
    let (row, mask) = (program.apply(Add, [above, own_row]), program.apply_constant(Sub, lanes, 1));
    let stretch =
        Stretch { width, first: program.apply(Mul, [along, len]), lane: program.apply(And, [lane, mask]), lanes };
    let row_start = program.apply(Mul, [row, width]);
    let exists = program.apply(Lt, [row_start, count]);
    program.when(exists, |program| {
        let places = coordinates(program, outer.len(), row);
        let body = program.nested(|program| {
            let item = program.apply(Add, [row_start, Operand::Var(column)]);
            outer.push(Program::ITEM);
            program.inline(&Part { inputs: outer, body, outputs: Vec::new() }, &[&places[..], &[item]].concat());
        });
        division = run(program, Part { inputs: vec![column], body, outputs: Vec::new() }, stretch, style);
    });
    division
}

/// Runs the item, which takes its place in its row, for each place that this lane has in the stretch.
fn run(
    program: &mut Program,
    mut item: Part,
    Stretch { width, first, lane, lanes }: Stretch,
    style: Style,
) -> Division {
    let (index, is_shaped) = (item.inputs[0], !program.coordinates.is_empty());
    let varying = invariants::hoist(program, &mut item.body, index);
    let has_rows = program.parameters.iter().any(|parameter| parameter.memory.is_some_and(|(_, role)| role.is_row()));
    let run_item = |program: &mut Program, offset: Operand| {
        let place = program.apply(Add, [first, offset]);
        let exists = program.apply(Lt, [place, width]);
        program.when(exists, |program| drop(program.inline(&item, &[place])));
    };
    let Some(streams) =
        Streams::find(program, &item.body, index, &varying).filter(|_| style != Style::Serial && !has_rows)
    else {
        if !is_shaped || style == Style::Serial || ir::any(&item.body, Statement::is_loop) {
            run_item(program, lane);
            return Division::Items(1);
        }
        let (share, rest) = (program.head(Head::Share), program.apply(Sub, [width, first]));
        let len = program.apply(Mul, [lanes, share]);
        let len = program.apply(Min, [len, rest]);
        let bounds = [program.apply(Add, [first, lane]), program.apply(Add, [first, len]), lanes];
        program.counted(bounds, Hint::None, |program, place| drop(program.inline(&item, &[place])));
        return Division::Items(SHAPED_SHARE);
    };

    let (rounds, share) =
        (streams.rounds(if is_shaped { SHAPED_LANE_BYTES } else { LANE_BYTES }), program.head(Head::Share));
    let (len, most) = (program.apply(Mul, [lanes, share]), rounds * streams.len);
    let (rest, is_wide) = (program.apply(Sub, [width, first]), program.apply_constant(Eq, share, most));
    let (mut quick, own_len) = (item.body.clone(), if is_shaped { program.apply(Min, [len, rest]) } else { len });
    let more = program.apply_constant(Sub, own_len, 1);
    streams.remove_checks(&mut quick);
    let is_safe = bounds::remove_checks(program, &mut quick, (index, &varying), [first, more]).unwrap_or(Operand::TRUE);
    let is_quick = program.apply(And, [is_wide, is_safe]);
    // The condition under which the stretch, up to `end`, lies within what these streams have, and the code that runs it.
    let form = |program: &mut Program, streams: &Streams, end: Operand, limit: Option<Operand>| {
        let (available, needed) = (streams.count(program, width), program.apply_constant(Div, end, streams.len));
        let is_inside = program.apply(Le, [needed, available]);
        let code = program.nested(|program| {
            let before = program.apply_constant(Div, first, streams.len);
            let own = program.apply(Add, [before, lane]);
            let vectors = Vec::from_iter((0..most / streams.len).map(|round| {
                let offset = program.apply_constant(Mul, lanes, round);
                program.apply(Add, [own, offset])
            }));
            streams.run(program, &quick, &vectors, limit);
        });
        (program.apply(And, [is_quick, is_inside]), code)
    };
    // If the stretch is whole and aligned, its elements move as vectors. Rows of a view are often neither, so a lane then
    // still loads all its elements at once.
    let [whole_end, end] = [len, own_len].map(|len| program.apply(Add, [first, len]));
    let (is_whole, in_vectors) = form(program, &streams, whole_end, None);
    let singly = program.nested(|program| {
        let one_by_one = program.nested(|program| program.counted([lane, len, lanes], Hint::Cold, run_item));
        if !is_shaped || most > 16 {
            return program.body.extend(one_by_one);
        }
        let (is_whole, unguarded) = form(program, &streams.of_scalars(), whole_end, None);
        let (is_inside, guarded) = form(program, &streams.of_scalars(), end, Some(end));
        program.push(Statement::If(is_whole, unguarded, vec![Statement::If(is_inside, guarded, one_by_one)]));
    });
    program.push(Statement::If(is_whole, in_vectors, singly));
    Division::Items(most)
}
