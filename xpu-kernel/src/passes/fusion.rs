//! Makes one closure of neighbouring reductions over the same indices, such as the products of two rows with one vector. A lane then
//! has the loads of both under way at once, and makes those that they have in common only once.

use crate::ir::{self, *};

/// A longer closure would no longer move its elements as [vectors](super::vectors).
const MAX_STATEMENTS: usize = 64;

/// Whether it gives a total in any order, and does nothing else. If it could fault, what follows it might rely on its checks.
fn only_reduces(parallel: &Parallel) -> bool {
    let is_plain = |statement: &Statement| matches!(statement, Statement::Set(..) | Statement::Load(..));
    parallel.tile.is_none()
        && parallel.reduction.as_ref().is_some_and(|own| own.commutes && matches!(own.outcome, Outcome::Total(_)))
        && parallel.parts().all(|part| part.body.iter().all(is_plain))
}

/// The position of an earlier reduction that this one can join. Only computations that do not need its totals may lie between them.
fn partner(program: &Program, later: &Statement) -> Option<usize> {
    let Statement::Parallel(second) = later else { return None };
    let only_computes = |statement: &Statement| match statement {
        Statement::Set(var, _) => !program.variable(*var).is_mutable,
        other => matches!(other, Statement::Load(..)),
    };
    let (block, position) = (&program.body, program.body.iter().rposition(|statement| !only_computes(statement))?);
    let earlier @ Statement::Parallel(first) = &block[position] else { return None };
    let both = [earlier, later].map(std::slice::from_ref);
    let is_total = |var| earlier.results().contains(&var);
    let needs_totals = ir::uses(&block[position + 1..], is_total) || ir::uses(both[1], is_total);
    let is_fit = first.len == second.len && only_reduces(first) && only_reduces(second) && !needs_totals;
    (is_fit && ir::size(both[0]) + ir::size(both[1]) <= MAX_STATEMENTS).then_some(position)
}

fn join(program: &mut Program, first: &mut Parallel, second: Parallel) {
    let (Some(own), Some(other)) = (&mut first.reduction, second.reduction) else { return };
    let closure = program.instance(&second.closure, &[Operand::Var(first.closure.inputs[0])]);
    first.closure.body.extend(closure.body);
    first.closure.outputs.extend(closure.outputs);

    let ((left, right), (other_left, other_right)) =
        (own.operator.inputs.split_at(own.identity.len()), other.operator.inputs.split_at(other.identity.len()));
    own.operator.inputs = [left, other_left, right, other_right].concat();
    own.operator.body.extend(other.operator.body);
    own.operator.outputs.extend(other.operator.outputs);
    own.identity.extend(other.identity);
    own.outcome = Outcome::Total([own.outcome.totals(), other.outcome.totals()].concat());
}

pub(super) fn run(program: &mut Program) {
    program.rewrite(&mut |program, mut statement| {
        if let Some(position) = partner(program, &statement) {
            let later = std::mem::replace(&mut statement, program.body.remove(position));
            if let (Statement::Parallel(first), Statement::Parallel(second)) = (&mut statement, later) {
                join(program, first, *second);
            }
        }
        program.push(statement);
    });
}
