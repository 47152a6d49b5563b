//! Turns private memory into variables, which a device keeps in registers.
//!
//! That is possible when each access to it has a constant offset, and no reference to it is kept in a variable. Types
//! decide where each scalar lies, so two accesses have the same offset and type, or no byte in common.

use std::collections::HashMap;

use crate::ir::{self, Access, Expression, Operand, Program, Space, Statement};

/// Gives whether it has found any such memory.
pub(super) fn promote(program: &mut Program) -> bool {
    let mut is_possible: Vec<_> = program.memories.iter().map(|memory| memory.space == Space::Private).collect();
    ir::walk(&program.body, &mut |statement| {
        if let Some((address, access)) = statement.access()
            && let Some(memory) = address.memory()
        {
            is_possible[memory.0] &= address.known_offset().is_some()
                && access != Access::Atomic
                && !address.is_own
                && address.guard == Operand::TRUE;
        }
        statement.operands(&mut |operand| {
            if let Operand::Tag(memory) = operand {
                is_possible[memory.0] = false;
            }
        });
    });
    let (mut body, mut variables) = (std::mem::take(&mut program.body), HashMap::new());
    ir::walk_mut(&mut body, &mut |statement| {
        let Some((address, _)) = statement.access() else { return };
        let Some(memory) = address.memory().filter(|memory| is_possible[memory.0]) else { return };
        let (offset, name) = (address.known_offset(), program.memory(memory).name);
        let mut variable = |like: Operand| {
            let ty = program.type_of(like);
            *variables.entry((memory, offset, ty)).or_insert_with(|| program.new_mutable(name, ty))
        };
        *statement = match statement {
            Statement::Load(vars, _) => {
                Statement::Set(vars[0], Expression::Copy(Operand::Var(variable(Operand::Var(vars[0])))))
            }
            Statement::Store(_, values) => Statement::Set(variable(values[0]), Expression::Copy(values[0])),
            _ => return,
        };
    });
    program.body = body;
    !variables.is_empty()
}
