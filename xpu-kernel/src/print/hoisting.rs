//! Checks a loop's indices once, before it starts.
//!
//! A check is a branch, and a compiler moves no load across it. So a loop with checks waits for each load in turn, and
//! never becomes vectors. But most indices are `first + round * step`, whose two ends show whether all are in range.
//! Such a loop is printed twice: without those checks, for when a guard shows that none can fail, and with them.

use std::collections::HashMap;

use super::{Printer, values::Text};
use crate::ir::{self, Expression, Needs, Scalar, Statement, Step, Storage, VarId};

/// Keeps a chain such as `x * x`, squared again and again, from growing without end.
const MAX_TEXT: usize = 200;

/// Whether `a + n * b` is below `d`, and does not wrap, for each `n` up to `c`. The step `b` may be negative.
const STAYS_BELOW: &str = "ulong size = (long)b < 0 ? -b : b, room = (long)b < 0 ? a : d - 1 - a; \
    return a < d & (size | c) >> 32 == 0 & size * c <= room;";

/// C expressions of type `ulong`. The low bits of `first + round * step`, which wraps, are a variable's value.
#[derive(Clone)]
struct Line {
    first: String,
    /// `None` if the variable is the same in each round.
    step: Option<String>,
    /// What must stay below what, for this to hold: a line's `first` and `step`, and a limit.
    guards: Vec<[String; 3]>,
    /// The `min`, `max` and `saturating_sub` on the way here, which the guards reduce to these operations.
    shortcuts: Vec<(VarId, Shortcut)>,
}

#[derive(Clone, Copy)]
pub(super) enum Shortcut {
    Operand(VarId),
    Difference(VarId, VarId),
}

/// What holds in the form of a loop that its guard protects.
#[derive(Default)]
pub(super) struct Hoisted {
    /// Each an index and its length.
    pub(super) checks: Vec<(VarId, VarId)>,
    pub(super) shortcuts: Vec<(VarId, Shortcut)>,
}

struct Analysis<'p, 'a> {
    printer: &'p mut Printer<'a>,
    counter: VarId,
    /// The variables of the body that have the same value in each round, with C that gives it before the loop.
    invariants: HashMap<usize, String>,
    lines: HashMap<usize, Line>,
}

impl Analysis<'_, '_> {
    fn integer(&self, var: VarId) -> Option<Scalar> {
        self.printer.kernel.var(var).ty.scalar().filter(|ty| ty.is_integer())
    }

    fn invariant(&mut self, var: VarId) -> Option<String> {
        match self.printer.is_invariant(var, self.counter) {
            true => Some(self.printer.operand(var)),
            false => self.invariants.get(&var.0).cloned(),
        }
    }

    fn line(&mut self, var: VarId) -> Option<Line> {
        self.lines.get(&var.0).cloned().or_else(|| {
            let cast = if self.integer(var)? == Scalar::U64 { "" } else { "(ulong)" };
            let first = format!("{cast}{}", self.invariant(var)?);
            Some(Line { first, step: None, guards: Vec::new(), shortcuts: Vec::new() })
        })
    }

    /// The expression as C that may run before the loop, if it cannot fault and no round changes it.
    fn as_invariant(&mut self, var: VarId, expression: &Expression) -> Option<String> {
        let kernel = self.printer.kernel;
        let operands = match expression {
            Expression::Apply(operation, operands) if operation.needs == Needs::Nothing => &operands[..],
            Expression::Cast(operand) => std::slice::from_ref(operand),
            Expression::Load(place) if kernel.var(place.root).storage == Storage::Argument => {
                place.steps.iter().all(|step| matches!(step, Step::Field(_))).then_some(&[][..])?
            }
            _ => return None,
        };
        let texts = operands.iter().map(|var| Some((*var, Text::tight(self.invariant(*var)?))));
        self.printer.pending = texts.collect::<Option<_>>()?;
        let text = self.printer.expression(expression, &kernel.var(var).ty);
        Some(text.into_operand()).filter(|text| text.len() <= MAX_TEXT)
    }

    fn as_line(&mut self, var: VarId, expression: &Expression) -> Option<Line> {
        let to = self.integer(var)?;
        let (name, left, right) = match *expression {
            Expression::Cast(operand) => {
                let (from, mut line) = (self.integer(operand)?, self.line(operand)?);
                if to.size() > from.size() {
                    line.guard(None, format!("{:#x}ul", 1u64 << (from.bits() - u32::from(from.is_signed()))));
                }
                return Some(line);
            }
            Expression::Apply(operation, ref operands) if operands.len() == 2 => {
                (operation.name, operands[0], operands[1])
            }
            _ => return None,
        };
        let (mut line, mut other, mut moving) = (self.line(left)?, self.line(right)?, left);
        if line.step.is_none() && matches!(name, "mul" | "min" | "max") {
            (line, other, moving) = (other, line, right);
        }
        let (first, fixed) = (&line.first, other.first.clone());
        match (name, &line.step, &other.step) {
            ("add" | "sub", step, other_step) => {
                let sign = if name == "add" { '+' } else { '-' };
                let moved = |by| format!("({} {sign} {by})", step.as_deref().unwrap_or("0ul"));
                (line.first, line.step) =
                    (format!("({first} {sign} {fixed})"), other_step.as_ref().map(moved).or(step.clone()));
            }
            ("mul", Some(step), None) => {
                (line.first, line.step) = (format!("({first} * {fixed})"), Some(format!("({step} * {fixed})")))
            }
            ("min", Some(_), None) if to == Scalar::U64 => {
                line.guard(None, fixed);
                line.shortcuts.push((var, Shortcut::Operand(moving)));
            }
            // A number is at least `fixed` if taking that away does not wrap.
            ("max", Some(_), None) if to == Scalar::U64 => {
                line.guard(Some(&fixed), format!("~{fixed}"));
                line.shortcuts.push((var, Shortcut::Operand(moving)));
            }
            ("saturating_sub", Some(_), None) if to == Scalar::U64 => {
                line.guard(Some(&fixed), format!("~{fixed}"));
                line.first = format!("({} - {fixed})", line.first);
                line.shortcuts.push((var, Shortcut::Difference(left, right)));
            }
            _ => return None,
        }
        line.guards.append(&mut other.guards);
        line.shortcuts.append(&mut other.shortcuts);
        let size = line.first.len() + line.step.as_ref().map_or(0, String::len);
        (size <= MAX_TEXT && line.guards.len() <= 8).then_some(line)
    }
}

impl Line {
    /// Requires that the value, less something, stays below the limit.
    fn guard(&mut self, less: Option<&str>, limit: String) {
        let first = less.map_or(self.first.clone(), |less| format!("{} - {less}", self.first));
        self.guards.push([first, self.step.clone().unwrap_or_else(|| "0ul".to_owned()), limit]);
    }
}

impl Printer<'_> {
    /// For a loop with no loop inside it, whose counter goes up by 1 from `first` in `more` further rounds: the C
    /// condition under which some checks cannot fail, and those checks. Nothing may be pending.
    pub(super) fn hoist(
        &mut self,
        counter: VarId,
        [first, more]: [&str; 2],
        body: &[Statement],
    ) -> Option<(String, Hoisted)> {
        if ir::count(body, Statement::is_loop) > 0 {
            return None;
        }
        let own =
            Line { first: first.to_owned(), step: Some("1ul".to_owned()), guards: Vec::new(), shortcuts: Vec::new() };
        let mut analysis =
            Analysis { printer: self, counter, invariants: HashMap::new(), lines: [(counter.0, own)].into() };
        let (mut hoisted, mut guards) = (Hoisted::default(), Vec::new());
        ir::walk(body, &mut |statement| match *statement {
            Statement::Let(var, ref expression) if analysis.printer.kernel.var(var).storage == Storage::Fixed => {
                if let Some(text) = analysis.as_invariant(var, expression) {
                    analysis.invariants.insert(var.0, text);
                } else if let Some(line) = analysis.as_line(var, expression) {
                    analysis.lines.insert(var.0, line);
                }
            }
            Statement::CheckIndex { index, len, .. } if !analysis.printer.is_streamed(index, len) => {
                if let Some((mut line, limit)) = analysis.line(index).zip(analysis.invariant(len)) {
                    line.guard(None, limit);
                    for [first, step, limit] in line.guards {
                        let guard = format!("stays_below({first}, {step}, {more}, {limit})");
                        guards.extend((!guards.contains(&guard)).then_some(guard));
                    }
                    hoisted.checks.push((index, len));
                    hoisted.shortcuts.append(&mut line.shortcuts);
                }
            }
            _ => {}
        });
        if guards.is_empty() {
            return None;
        }
        self.function("stays_below", &["ulong"; 4], "bool", STAYS_BELOW);
        Some((guards.join(&format!("\n{:1$}& ", "", 4 * self.depth + 4)), hoisted))
    }

    /// What the variable is in a guarded loop, if that is simpler than its expression.
    pub(super) fn shortcut(&mut self, var: VarId) -> Option<Text> {
        Some(match self.hoisted.shortcuts.iter().find(|(known, _)| *known == var)?.1 {
            Shortcut::Operand(operand) => Text::tight(self.operand(operand)),
            Shortcut::Difference(left, right) => {
                Text::loose(format!("{} - {}", self.operand(left), self.operand(right)))
            }
        })
    }
}
