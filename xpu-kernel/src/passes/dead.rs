//! Removes what computes a value that nothing needs.

use crate::ir::{self, Exchange, Operand, Program, Rounds, Scope, Space, Statement, Var};

/// Whether setting its results is all that it does.
fn is_pure(statement: &Statement) -> bool {
    match statement {
        Statement::Set(..) | Statement::Load(..) => true,
        Statement::Exchange(_, exchange, _) => *exchange != Exchange::Any(Scope::WorkGroup),
        _ => false,
    }
}

pub(super) fn remove(program: &mut Program) {
    // A variable's memory is needed if something loads from it, or could through a reference.
    let mut is_read: Vec<_> =
        program.memories.iter().map(|memory| !matches!(memory.space, Space::Private | Space::Shared)).collect();
    ir::walk(&program.body, &mut |statement| {
        if !matches!(statement, Statement::Store(..)) {
            statement.memories().for_each(|memory| is_read[memory.0] = true);
        }
        statement.operands(&mut |operand| {
            if let Operand::Tag(memory) = operand {
                is_read[memory.0] = true;
            }
        });
    });
    ir::retain(&mut program.body, &mut |statement| match statement {
        Statement::Store(address, _) => address.memory().is_none_or(|memory| is_read[memory.0]),
        _ => true,
    });

    let (mut sources, mut needed) = (vec![Vec::<Var>::new(); program.variables.len()], Vec::new());
    ir::walk(&program.body, &mut |statement| {
        // A product adds to the old values of its results.
        needed.extend(statement.results().iter().filter(|_| matches!(statement, Statement::Matrix(_))));
        statement.operands(&mut |operand| match is_pure(statement) {
            true => statement.results().iter().for_each(|result| sources[result.0].extend(operand.var())),
            false => needed.extend(operand.var()),
        });
    });
    let mut is_needed = vec![false; sources.len()];
    while let Some(var) = needed.pop() {
        is_needed[var.0] = true;
        needed.append(&mut sources[var.0]);
    }
    ir::retain(&mut program.body, &mut |statement| {
        let (has_result, is_empty) = (
            statement.results().iter().any(|var| is_needed[var.0]),
            statement.blocks().iter().all(|block| block.is_empty()),
        );
        match statement {
            Statement::If(..) | Statement::Labelled(..) => !is_empty,
            Statement::Loop(repeated) => !is_empty || matches!(repeated.rounds, Rounds::Endless(_)),
            Statement::Parallel(_) => !is_empty || has_result,
            other => has_result || !is_pure(other),
        }
    });
}
