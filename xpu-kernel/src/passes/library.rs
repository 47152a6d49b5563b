//! Replaces `exp`, `sin` and their kin with their definitions, for a target that has no library of its own.

use std::collections::HashMap;

use xpu_core::Result;

use crate::ir::{self, *};

/// Gives the prepared kernel that defines an operation on this type, if it needs a definition. That takes two values, and
/// stores the result in its item. None of its checks can fail.
pub(crate) type Library = fn(Operation, Scalar) -> Option<Result<Program>>;

pub(super) fn inline(program: &mut Program, library: Library) -> Result<()> {
    let (mut known, mut outcome) = (HashMap::new(), Ok(()));
    program.rewrite(&mut |program, statement| {
        let Statement::Set(var, Expression::Apply(operation, operands)) = &statement else {
            return program.push(statement);
        };
        let Variable { ty, origin, .. } = *program.variable(*var);
        let find = || {
            library(*operation, ty)?
                .map_err(|error| outcome = Err(error))
                .ok()
                .map(|definition| import(program, definition, ty))
        };
        let Some(definition) = known.entry((*operation, ty)).or_insert_with(find) else {
            return program.push(statement);
        };
        let first = program.variables.len();
        let result = program.inline(definition, &[operands[0], operands[operands.len() - 1]]);
        // A profiler is to show the user's line.
        program.variables[first..].iter_mut().for_each(|variable| variable.origin = origin);
        program.set(*var, result[0]);
    });
    outcome
}

/// Makes a part of a definition, whose variables and memories join the program's.
fn import(program: &mut Program, mut definition: Program, ty: Scalar) -> Part {
    let (first_var, first_memory) = (program.variables.len(), program.memories.len());
    program.variables.append(&mut definition.variables);
    program.memories.append(&mut definition.memories);
    let (inputs, result) = (vec![program.new_var(ty), program.new_var(ty)], program.new_mutable("", ty));
    let mut body = definition.body;
    ir::retain(&mut body, &mut |statement| !statement.is_check());
    ir::walk_mut(&mut body, &mut |statement| {
        statement.definitions_mut(&mut |var| var.0 += first_var);
        statement.operands_mut(&mut |operand| {
            *operand = operand.var().map_or(*operand, |var| Operand::Var(Var(var.0 + first_var)))
        });
        match statement {
            Statement::Load(vars, address) if address.memory() == Some(MemoryId::ARGUMENTS) => {
                let number =
                    definition.parameters[..2].iter().position(|own| address.known_offset() == Some(own.offset as u64));
                let value = number.map_or(Operand::u64(0), |number| Operand::Var(inputs[number]));
                *statement = Statement::Set(vars[0], Expression::Copy(value));
            }
            Statement::Store(address, values)
                if address.memory() == definition.parameters[2].memory.map(|(memory, _)| memory) =>
            {
                *statement = Statement::Set(result, Expression::Copy(values[0]));
            }
            _ => {
                if let Some(Address { base: Base::Known(memory), origin, .. }) = statement.address_mut() {
                    (memory.0, *origin) = (memory.0 + first_memory, None);
                }
            }
        }
    });
    let output = program.new_var(ty);
    body.push(Statement::Set(output, Expression::Copy(Operand::Var(result))));
    Part { inputs, body, outputs: vec![Operand::Var(output)] }
}
