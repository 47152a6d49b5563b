//! Jump threading, for a target with no compiler that would do it.
//!
//! A function that returns `None` early sets a variant's number and jumps to its end, where the caller tests that number. A
//! path whose outcome is known in this way gets its own copy of the assignments that follow, and then jumps past the test.

use std::collections::HashMap;

use crate::ir::*;

/// The most assignments that a path copies.
const MAX_COPIED: usize = 32;

/// What a path that leaves a statement with some constants does next.
#[derive(Default)]
struct Path {
    constants: HashMap<Var, Operand>,
    assignments: Block,
    has_decided: bool,
}

enum Ending {
    Jump(Label),
    EndOfBlock,
}

impl Path {
    fn resolve(&self, operand: Operand) -> Operand {
        operand.var().and_then(|var| self.constants.get(&var).copied()).unwrap_or(operand)
    }

    fn assign(&mut self, program: &Program, var: Var, expression: &Expression) {
        let value = match expression {
            Expression::Copy(source) => Some(self.resolve(*source)),
            Expression::Apply(operation, operands) => {
                let known = Vec::from_iter(operands.iter().map(|&operand| self.resolve(operand)));
                self.has_decided |= *operation == Operation::Select && known[0].bits().is_some();
                fold(*operation, [program.type_of(known[0]), program.variable(var).ty], &known)
            }
            Expression::Builtin(_) => None,
        };
        self.constants.remove(&var);
        self.constants.extend(value.filter(|value| value.bits().is_some()).map(|value| (var, value)));
    }

    /// Gives `None` if it meets anything but assignments, jumps, and branches that it can decide.
    fn follow(&mut self, program: &Program, block: &[Statement]) -> Option<Ending> {
        for statement in block {
            let ending = match statement {
                Statement::Set(var, expression) if self.assignments.len() < MAX_COPIED => {
                    self.assign(program, *var, expression);
                    self.assignments.push(statement.clone());
                    Ending::EndOfBlock
                }
                Statement::If(condition, then, otherwise) => {
                    self.has_decided = true;
                    self.follow(program, if self.resolve(*condition).bits()? != 0 { then } else { otherwise })?
                }
                Statement::Labelled(own, body) => match self.follow(program, body)? {
                    Ending::Jump(label) if label == *own => Ending::EndOfBlock,
                    other => other,
                },
                Statement::Jump(label) => Ending::Jump(*label),
                _ => return None,
            };
            if matches!(ending, Ending::Jump(_)) {
                return Some(ending);
            }
        }
        Some(Ending::EndOfBlock)
    }
}

struct Threader<'a> {
    program: &'a mut Program,
    /// What follows the statement whose paths are being threaded, and a label at the end of that.
    rest: &'a [Statement],
    end: Label,
    has_changed: bool,
}

impl Threader<'_> {
    /// Visits the paths that leave the statement in this block: by a jump to one of `labels`, or with `is_last` by its end.
    fn visit(&mut self, block: &mut Block, labels: &[Label], is_last: bool) {
        let count = block.len();
        for (number, statement) in block.iter_mut().enumerate() {
            let is_last =
                is_last && number + 1 == count && matches!(statement, Statement::If(..) | Statement::Labelled(..));
            let own =
                if let (Statement::Labelled(label, _), true) = (&*statement, is_last) { Some(*label) } else { None };
            let labels = Vec::from_iter(labels.iter().copied().chain(own));
            statement.blocks_mut().into_iter().for_each(|inner| self.visit(inner, &labels, is_last));
        }
        let kept = match block.last() {
            Some(Statement::Jump(label)) if labels.contains(label) => count - 1,
            Some(Statement::Set(..)) if is_last => count,
            _ => return,
        };
        let mut path = Path::default();
        let first =
            block[..kept].iter().rposition(|statement| !matches!(statement, Statement::Set(..))).map_or(0, |at| at + 1);
        for statement in &block[first..kept] {
            if let Statement::Set(var, expression) = statement {
                path.assign(self.program, *var, expression);
            }
        }
        if let (Some(ending), true) = (path.follow(self.program, self.rest), path.has_decided) {
            block.truncate(kept);
            block.extend(self.program.instance(&Part { body: path.assignments, ..Part::default() }, &[]).body);
            block.push(Statement::Jump(if let Ending::Jump(label) = ending { label } else { self.end }));
            self.has_changed = true;
        }
    }
}

fn thread(program: &mut Program, block: &mut Block) -> bool {
    let (end, mut is_used, mut has_changed) = (program.new_label(), false, false);
    for at in 0..block.len() {
        let (own, rest) = block.split_at_mut(at + 1);
        let statement = &mut own[at];
        statement.blocks_mut().into_iter().for_each(|inner| has_changed |= thread(program, inner));
        let labels = match statement {
            Statement::Labelled(label, _) => vec![*label],
            Statement::If(..) => Vec::new(),
            _ => continue,
        };
        let mut threader = Threader { program, rest, end, has_changed: false };
        statement.blocks_mut().into_iter().for_each(|inner| threader.visit(inner, &labels, true));
        is_used |= threader.has_changed;
    }
    if is_used {
        *block = vec![Statement::Labelled(end, std::mem::take(block))];
    }
    is_used || has_changed
}

/// Takes a program with no closures. Gives whether it has changed it.
pub(super) fn run(program: &mut Program) -> bool {
    let mut body = std::mem::take(&mut program.body);
    let has_changed = thread(program, &mut body);
    program.body = body;
    has_changed
}
