//! Unrolls loops.
//!
//! An array stays in registers only if each index of it is a constant. So a loop that indexes one is unrolled whole, as far
//! as code size allows. Any other is unrolled if it is short, or else a few rounds at a time, so that their loads overlap.

use super::{Machine, Style};
use crate::ir::{self, Operation::*, *};

/// The most statements that a loop may become.
const MAX_SIZE: usize = 1280;
const MAX_SIZE_FOR_REGISTERS: usize = 8192;
/// A lane has no more than 255 registers of 4 bytes.
const MAX_REGISTER_BYTES: usize = 1024;

/// Whether its counter, and nothing that is loaded or changed, decides where it accesses a small private array.
fn indexes_registers(program: &Program, repeated: &Loop) -> bool {
    let Rounds::Counted { counter, .. } = repeated.rounds else { return false };
    let (mut follows, mut is_found) = (vec![counter], false);
    ir::walk(&repeated.body, &mut |statement| {
        let mut uses_it = false;
        let mut note = |operand: Operand| uses_it |= operand.var().is_some_and(|var| follows.contains(&var));
        match (statement, statement.access()) {
            (Statement::Set(var, Expression::Apply(..)), _) => {
                statement.operands(&mut note);
                follows.extend(uses_it.then_some(*var));
            }
            (_, Some((address, _))) => {
                address.clone().operands_mut(&mut |operand| note(*operand));
                let memory = address.memory().map(|memory| program.memory(memory));
                is_found |= uses_it
                    && memory.is_none_or(|memory| memory.space == Space::Private && memory.size <= MAX_REGISTER_BYTES);
            }
            _ => {}
        }
    });
    is_found
}

/// Appends each round of the loop, if they are a constant number that takes at most so many statements.
fn unroll_whole(program: &mut Program, repeated: &Loop, max_size: usize) -> bool {
    let fits = |rounds: &u128| rounds * ir::size(&repeated.body).max(1) as u128 <= max_size as u128;
    let (Rounds::Counted { counter, start, step, .. }, Some(rounds)) =
        (repeated.rounds, repeated.known_rounds().filter(fits))
    else {
        return false;
    };
    let (round, mut value) = (Part { inputs: vec![counter], body: repeated.body.clone(), outputs: Vec::new() }, start);
    for _ in 0..rounds {
        program.inline(&round, &[value]);
        value = program.apply(Add, [value, step]);
    }
    true
}

/// Unrolls the loops over private arrays that need not wait for their checks to be hoisted: those with no other checks, and
/// those inside another loop, from which the checks of all rounds can then be hoisted together. Gives whether it found any.
pub(super) fn early(program: &mut Program) -> bool {
    fn visit(program: &mut Program, block: Block, is_in_loop: bool, has_changed: &mut bool) {
        for mut statement in block {
            let is_loop = statement.is_loop();
            for block in statement.blocks_mut() {
                *block =
                    program.nested(|program| visit(program, std::mem::take(block), is_in_loop || is_loop, has_changed));
            }
            if let Statement::Loop(repeated) = &statement
                && let Some(rounds) = repeated.known_rounds()
                && (is_in_loop || rounds <= 4 || !touches_buffers(program, &repeated.body))
                && indexes_registers(program, repeated)
                && unroll_whole(program, repeated, MAX_SIZE_FOR_REGISTERS)
            {
                *has_changed = true;
            } else {
                program.push(statement);
            }
        }
    }
    let (body, mut has_changed) = (std::mem::take(&mut program.body), false);
    visit(program, body, false, &mut has_changed);
    has_changed
}

fn touches_buffers(program: &Program, block: &Block) -> bool {
    ir::any(block, |statement| {
        statement.access().is_some_and(|(address, _)| matches!(program.space(address), Some(Space::Global(_))))
    })
}

fn touches_tiles(program: &Program, block: &Block) -> bool {
    ir::any(block, |statement| {
        statement
            .access()
            .and_then(|(address, _)| address.memory())
            .is_some_and(|memory| program.memory(memory).has_tile)
    })
}

pub(super) fn late(program: &mut Program, machine: Machine) {
    program.rewrite(&mut |program, statement| {
        let Statement::Loop(mut repeated) = statement else { return program.push(statement) };
        let is_hot = repeated.hint != Hint::Cold && !ir::any(&repeated.body, Statement::is_loop);
        let max_size = match repeated.known_rounds() {
            // A CPU driver's compiler vectorises a loop over a tile, and takes seconds over an unrolled one.
            Some(_) if machine.style == Style::Serial && touches_tiles(program, &repeated.body) => 0,
            Some(_) if indexes_registers(program, &repeated) => MAX_SIZE_FOR_REGISTERS,
            Some(..=64) if is_hot => MAX_SIZE,
            _ => 0,
        };
        if unroll_whole(program, &repeated, max_size) {
            return;
        }
        let is_straight = !ir::any(&repeated.body, |statement| {
            matches!(statement, Statement::Check(..) | Statement::Barrier(_) | Statement::Matrix(_))
        });
        let times = match ir::size(&repeated.body) {
            _ if !is_hot || !is_straight || machine.style == Style::Serial => 1,
            ..=24 => 8,
            25..=48 => 4,
            _ => 1,
        };
        match repeated.rounds {
            Rounds::Counted { .. } if times > 1 && machine.has_c_compiler() => repeated.hint = Hint::Unroll(times),
            Rounds::Counted { .. } if times > 1 => unroll_partly(program, &mut repeated, times),
            _ => {}
        }
        program.push(Statement::Loop(repeated));
    });
}

/// Appends a loop that runs `times` rounds in each of its own, and leaves the given one with those that are left over.
fn unroll_partly(program: &mut Program, repeated: &mut Loop, times: usize) {
    let Rounds::Counted { counter, start, end, step } = repeated.rounds else { return };
    let ty = program.type_of(start);
    if ty.size() < 4 {
        return;
    }
    // The last of those rounds must start below the end. Steps are small, so `reach` does not wrap.
    let (reach, leap) = (program.apply_constant(Mul, step, times - 1), program.apply_constant(Mul, step, times));
    let least = program.apply(Add, [Operand::constant(ty, ty.limits()[0] as u64), reach]);
    let limit = program.apply(Max, [end, least]);
    let (limit, next) = (program.apply(Sub, [limit, reach]), program.declare("", start));
    let round = Part { inputs: vec![counter], body: repeated.body.clone(), outputs: Vec::new() };
    program.counted([start, limit, leap], Hint::Cold, |program, mut value| {
        for _ in 0..times {
            program.inline(&round, &[value]);
            value = program.apply(Add, [value, step]);
        }
        program.set(next, value);
    });
    (repeated.rounds, repeated.hint) = (Rounds::Counted { counter, start: program.get(next), end, step }, Hint::Cold);
}
