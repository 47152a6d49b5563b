//! Moves out of a repeated block the integer arithmetic that is the same in each round.
//!
//! The guards of [`bounds`](super::bounds) and [`vectors`](super::vectors) need those values before the first round.

use std::collections::HashSet;

use crate::ir::{self, Block, Expression, MemoryId, Operation, Program, Statement, Var};

/// Appends those statements to the program's body. Gives the variables that are left to change from round to round, among
/// them the `counter`.
pub(super) fn hoist(program: &mut Program, block: &mut Block, counter: Var) -> HashSet<Var> {
    let mut varying = HashSet::from([counter]);
    ir::walk_mut(block, &mut |statement| statement.definitions_mut(&mut |var| _ = varying.insert(*var)));
    ir::retain(block, &mut |statement| {
        // It must be harmless where it would not have run.
        let mut can_move = match &*statement {
            Statement::Set(var, _) if program.variable(*var).is_mutable => false,
            Statement::Set(_, Expression::Apply(Operation::Div | Operation::Rem, operands)) => {
                operands[1].bits().is_some_and(|divisor| divisor != 0) && program.type_of(operands[1]).is_integer()
            }
            Statement::Set(_, Expression::Apply(_, operands)) => !program.type_of(operands[0]).is_float(),
            Statement::Set(_, Expression::Builtin(_)) => true,
            Statement::Load(_, address) => {
                let size = program.memory(MemoryId::ARGUMENTS).size as u64;
                address.memory() == Some(MemoryId::ARGUMENTS)
                    && address.known_offset().is_some_and(|offset| offset < size)
            }
            _ => false,
        };
        statement.operands(&mut |operand| can_move &= operand.var().is_none_or(|var| !varying.contains(&var)));
        if can_move {
            statement.results().iter().for_each(|var| _ = varying.remove(var));
            program.push(statement.clone());
        }
        !can_move
    });
    varying
}
