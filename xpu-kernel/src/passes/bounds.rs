//! Checks a loop's indices once, before it starts.
//!
//! A check is a branch, and a compiler moves no load across it. So a loop with checks waits for each load in turn, and
//! never becomes vectors. But most indices are `first + round * step`, whose two ends show whether all are in range.
//! Such a loop gets two forms: one without those checks, for when a guard shows that none can fail, and one with them.

use std::collections::{HashMap, HashSet};

use super::invariants;
use crate::ir::{self, Operation::*, *};

/// The low bits of `first + round * step`, which wraps in 64 bits, are a variable's value.
#[derive(Clone)]
struct Line {
    first: Operand,
    step: Operand,
    /// What must hold for that to be so.
    guard: Operand,
    /// The `min`s and `max`s on the way here, each with the operand that it gives under the guard.
    shortcuts: Vec<(Var, Operand)>,
}

const ZERO: Operand = Operand::Constant(Scalar::U64, 0);

struct Analysis<'a> {
    program: &'a mut Program,
    varying: &'a HashSet<Var>,
    /// The number of rounds after the first.
    more: Operand,
    lines: HashMap<Var, Line>,
    /// The comparisons that hold in every round, under their line's guard.
    truths: HashMap<Var, Line>,
}

impl Analysis<'_> {
    fn line(&mut self, operand: Operand) -> Option<Line> {
        if let Some(var) = operand.var().filter(|var| self.varying.contains(var)) {
            return self.lines.get(&var).cloned();
        }
        let first = self.program.type_of(operand).is_integer().then(|| self.program.cast(operand, Scalar::U64))?;
        Some(Line { first, step: ZERO, guard: Operand::TRUE, shortcuts: Vec::new() })
    }

    /// Adds to the line's guard that `first + round * step` is below the limit, and does not wrap, in each round. The step
    /// may be negative.
    fn require_below(&mut self, line: &mut Line, [first, step]: [Operand; 2], limit: Operand) {
        let program = &mut *self.program;
        let falls = program.apply(Le, [Operand::Constant(Scalar::U64, 1 << 63), step]);
        let negated = program.apply(Neg, [step]);
        let size = program.apply(Select, [falls, negated, step]);
        let above = program.apply(Sub, [limit, first]);
        let above = program.apply_constant(Sub, above, 1);
        let room = program.apply(Select, [falls, first, above]);
        let (span, both) = (program.apply(Mul, [size, self.more]), program.apply(Or, [size, self.more]));
        let fits = program.apply(Le, [both, Operand::Constant(Scalar::U64, u32::MAX.into())]);
        for holds in [program.apply(Lt, [first, limit]), fits, program.apply(Le, [span, room])] {
            line.guard = program.apply(And, [line.guard, holds]);
        }
    }

    fn widened(&mut self, operand: Operand, to: Scalar) -> Option<Line> {
        let (from, mut line) = (self.program.type_of(operand), self.line(operand).filter(|_| to.is_integer())?);
        if to.size() > from.size() {
            let own = [line.first, line.step];
            self.require_below(&mut line, own, Operand::Constant(Scalar::U64, from.limits()[1] as u64 + 1));
        }
        Some(line)
    }

    fn combined(&mut self, var: Var, operation: Operation, operands: [Operand; 2]) -> Option<Line> {
        let (mut line, mut other, mut moving) = (self.line(operands[0])?, self.line(operands[1])?, operands[0]);
        if line.step == ZERO && operation.commutes() {
            (line, other, moving) = (other, line, operands[1]);
        }
        let (own, is_fixed) = ([line.first, line.step], other.step == ZERO);
        let is_wide = self.program.type_of(moving) == Scalar::U64;
        match operation {
            Add | Sub => {
                line.first = self.program.apply(operation, [line.first, other.first]);
                line.step = self.program.apply(operation, [line.step, other.step]);
            }
            Mul if is_fixed => [line.first, line.step] = own.map(|part| self.program.apply(Mul, [part, other.first])),
            Min | Lt if is_fixed && is_wide => self.require_below(&mut line, own, other.first),
            // A number is at least another if taking that away does not wrap.
            Max if is_fixed && is_wide => {
                let (rest, limit) =
                    (self.program.apply(Sub, [line.first, other.first]), self.program.apply(Not, [other.first]));
                self.require_below(&mut line, [rest, own[1]], limit);
            }
            // The same, for two that are both far from wrapping.
            Lt | Le if is_wide => {
                let least = self.program.apply_constant(Add, line.first, usize::from(operation == Lt));
                let gap =
                    [self.program.apply(Sub, [other.first, least]), self.program.apply(Sub, [other.step, line.step])];
                for part in [own, gap] {
                    self.require_below(&mut line, part, Operand::Constant(Scalar::U64, 1 << 62));
                }
            }
            _ => return None,
        }
        if matches!(operation, Min | Max) {
            line.shortcuts.push((var, moving));
        }
        line.guard = self.program.apply(And, [line.guard, other.guard]);
        line.shortcuts.append(&mut other.shortcuts);
        (line.shortcuts.len() <= 8).then_some(line)
    }

    fn note(&mut self, var: Var, operation: Operation, operands: &[Operand]) {
        let line = match (operation, operands) {
            (Cast(to), &[operand]) => self.widened(operand, to),
            (Add | Sub | Mul | Min | Max | Lt | Le, &[left, right]) => self.combined(var, operation, [left, right]),
            _ => None,
        };
        let known = if matches!(operation, Lt | Le) { &mut self.truths } else { &mut self.lines };
        known.extend(line.map(|line| (var, line)));
    }
}

/// Takes a block with no loop in it, whose counter lies between the `u64`s `first` and `first + more`, and the variables
/// that are [not invariant](invariants::hoist) in it. Removes the checks that can be made beforehand, and gives the
/// condition under which they cannot fail. Its statements are appended.
pub(super) fn remove_checks(
    program: &mut Program,
    block: &mut Block,
    (counter, varying): (Var, &HashSet<Var>),
    [first, more]: [Operand; 2],
) -> Option<Operand> {
    let own = Line { first, step: Operand::u64(1), guard: Operand::TRUE, shortcuts: Vec::new() };
    let mut analysis = Analysis { program, varying, more, lines: [(counter, own)].into(), truths: HashMap::new() };
    let (mut guard, mut shortcuts) = (None, HashMap::new());
    ir::walk_mut(block, &mut |statement| match statement {
        Statement::Set(var, Expression::Apply(operation, operands)) if !analysis.program.variable(*var).is_mutable => {
            analysis.note(*var, *operation, operands);
        }
        Statement::Check(holds @ Operand::Var(_), ..) => {
            let own = match holds.var().filter(|var| varying.contains(var)).map(|var| analysis.truths.get(&var)) {
                None => *holds,
                Some(None) => return,
                Some(Some(line)) => {
                    shortcuts.extend(line.shortcuts.iter().copied());
                    line.guard
                }
            };
            (guard, *holds) = (Some(analysis.program.apply(And, [guard.unwrap_or(Operand::TRUE), own])), Operand::TRUE);
        }
        _ => {}
    });
    ir::walk_mut(block, &mut |statement| {
        if let Statement::Set(var, expression) = statement
            && let Some(operand) = shortcuts.get(var)
        {
            *expression = Expression::Copy(*operand);
        }
    });
    guard
}

pub(super) fn hoist_from_loops(program: &mut Program) {
    program.rewrite(&mut |program, statement| {
        let Statement::Loop(mut repeated) = statement else { return program.push(statement) };
        let is_innermost = repeated.hint != Hint::Cold && !ir::any(&repeated.body, Statement::is_loop);
        let (Rounds::Counted { counter, start, end, .. }, true) = (repeated.rounds, is_innermost) else {
            return program.push(Statement::Loop(repeated));
        };
        let varying = invariants::hoist(program, &mut repeated.body, counter);
        let [first, end] = [start, end].map(|bound| program.cast(bound, Scalar::U64));
        let rounds = program.apply(Sub, [end, first]);
        let (more, mut quick) = (program.apply_constant(Sub, rounds, 1), repeated.clone());
        let Some(guard) = remove_checks(program, &mut quick.body, (counter, &varying), [first, more]) else {
            return program.push(Statement::Loop(repeated));
        };
        let quick = program.instance(&Part { body: vec![Statement::Loop(quick)], ..Part::default() }, &[]).body;
        repeated.hint = Hint::Cold;
        program.push(Statement::If(guard, quick, vec![Statement::Loop(repeated)]));
    });
}
