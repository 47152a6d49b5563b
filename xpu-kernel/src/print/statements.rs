//! Statements, jumps and faults.

use super::{Printer, Style, Target, emit};
use crate::ir::{self, Expression, LabelId, Place, Rounds, SiteId, Statement, Storage, VarId};

/// A longer expression keeps its own variable, for the reader's sake.
const MAX_FOLDED: usize = 60;
/// A loop of up to this many statements may be unrolled, so that the loads of several rounds overlap.
const MAX_UNROLLED: usize = 40;

impl Printer<'_> {
    pub(super) fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    /// Declares the temporaries that are still pending, before a store can change them or a block hide them.
    pub(super) fn flush(&mut self) {
        for (var, text) in std::mem::take(&mut self.pending) {
            emit!(self, "const {} {} = {};", self.type_name(&self.kernel.var(var).ty), self.name(var), text.code);
        }
    }

    /// Prints `inside`, whose temporaries end with it, and then a label if anything jumps there. Without `label`, that
    /// is where its faults go.
    pub(super) fn targeted(&mut self, label: Option<LabelId>, inside: impl FnOnce(&mut Self)) {
        self.flush();
        self.serial += 1;
        self.targets.push(Target { label, number: self.serial, is_used: false });
        inside(self);
        self.pending.clear();
        if let Some(Target { number, is_used: true, .. }) = self.targets.pop() {
            emit!(self, "end{number}:;");
        }
    }

    pub(super) fn goto(&mut self, label: Option<LabelId>) -> String {
        let target = self.targets.iter_mut().rev().find(|target| target.label == label);
        let target = target.unwrap_or_else(|| unreachable!("the recorder lets a jump only leave an open block"));
        target.is_used = true;
        format!("goto end{};", target.number)
    }

    fn fault(&mut self, site: SiteId) -> String {
        let line = self.kernel.sites[site.0].location.line();
        format!("{{ fault = {}; {} }} // line {line}", site.0 + 1, self.goto(None))
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(var, expression) => self.declare(*var, expression),
            Statement::Store(place, value) => self.store(place, *value),
            Statement::Check(None, site) => emit!(self, "{}", self.fault(*site)),
            Statement::Check(Some(holds), site) => emit!(self, "if (!{}) {}", self.operand(*holds), self.fault(*site)),
            Statement::CheckIndex { index, len, .. } if self.is_streamed(*index, *len) => {}
            Statement::CheckIndex { index, len, .. } if self.hoisted.checks.contains(&(*index, *len)) => {}
            Statement::CheckIndex { index, len, site } => {
                emit!(self, "if ({} >= {}) {}", self.operand(*index), self.operand(*len), self.fault(*site));
            }
            Statement::If(condition, then, otherwise) => {
                let is_inverted = then.is_empty();
                let (condition, then, otherwise) = match is_inverted {
                    true => (format!("!{}", self.operand(*condition)), otherwise, then),
                    false => (self.value(*condition), then, otherwise),
                };
                self.flush();
                emit!(self, "if ({condition}) {{");
                self.block(then);
                self.pending.clear();
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                    self.pending.clear();
                }
                self.line("}");
            }
            Statement::Labelled(label, body) => self.targeted(Some(*label), |printer| {
                printer.line("{");
                printer.block(body);
                printer.line("}");
            }),
            Statement::Loop { exit, next, rounds, body } => self.repeat(*exit, *next, *rounds, body),
            Statement::Jump(label) => match self.innermost_loop {
                Some((exit, _)) if exit == *label => self.line("break;"),
                Some((_, next)) if next == *label => self.line("continue;"),
                _ => emit!(self, "{}", self.goto(Some(*label))),
            },
            Statement::Atomic { result, operation, place, operands } => {
                self.atomic(*result, *operation, place, operands)
            }
            Statement::Parallel(parallel) if self.style == Style::Serial => self.plain_loop(parallel),
            Statement::Parallel(parallel) => self.shared_loop(parallel),
        }
    }

    fn declare(&mut self, id: VarId, expression: &Expression) {
        let var = self.kernel.var(id);
        if var.uses == 0 {
            return;
        }
        let (ty, name) = (self.type_name(&var.ty), self.name(id));
        if let Expression::Repeat(element) = expression {
            self.flush();
            emit!(self, "{ty} {name};");
            let len = var.ty.size() / self.kernel.var(*element).ty.size();
            return emit!(self, "for (uint n = 0; n < {len}; n++) {name}.at[n] = {};", self.value(*element));
        }
        let text = self.shortcut(id).unwrap_or_else(|| self.expression(expression, &var.ty));
        let is_fixed = var.storage == Storage::Fixed;
        // A struct always gets a variable. If the first field of one struct is copied straight to that of another, and is
        // itself a struct, NVIDIA's compiler loses the target's other fields.
        let can_fold = is_fixed && var.ty.scalar().is_some() && !matches!(expression, Expression::Zero);
        if can_fold && var.uses == 1 && var.name.is_empty() && text.code.len() <= MAX_FOLDED {
            return self.pending.push((id, text));
        }
        emit!(self, "{}{ty} {name} = {};", if is_fixed { "const " } else { "" }, text.code);
    }

    fn store(&mut self, place: &Place, value: VarId) {
        let store = format!("{} = {};", self.place(place), self.value(value));
        self.flush();
        if self.is_shared && matches!(self.kernel.var(place.root).storage, Storage::Memory(_)) {
            return self.fenced(place.root, |printer| emit!(printer, "if (lane == 0) {store}"));
        }
        self.line(&store);
        if let Some(stream) = self.stream_of(place) {
            emit!(self, "{}", stream.mark_written());
        }
    }

    /// Prints a loop over `start..end` by way of `print`: twice, if some of its checks can be made before it. `rounds` is
    /// their number, if that is a constant.
    pub(super) fn counted(
        &mut self,
        counter: VarId,
        [start, end]: [&str; 2],
        rounds: Option<u64>,
        body: &[Statement],
        print: impl Fn(&mut Self),
    ) {
        let (ty, name) = (self.type_name(&self.kernel.var(counter).ty), self.name(counter));
        let is_small = ir::count(body, Statement::is_loop) == 0 && ir::count(body, |_| true) <= MAX_UNROLLED;
        // With the counter a constant, most checks fold away. PoCL unrolls nothing unless it is told to.
        let whole = (is_small && rounds.is_some_and(|rounds| rounds <= 16)).then_some("#pragma unroll");
        let partial = (is_small && self.style != Style::Serial).then_some("#pragma unroll 8");
        let whole_loop = |printer: &mut Self, pragma: Option<&str>| {
            pragma.into_iter().for_each(|pragma| printer.line(pragma));
            emit!(printer, "for ({ty} {name} = {start}; {name} < {end}; {name}++) {{");
            print(printer);
            printer.pending.clear();
            printer.line("}");
        };
        let (first, more) = (format!("(ulong){start}"), format!("(ulong){end} - (ulong){start} - 1"));
        let Some((guard, hoisted)) = self.hoist(counter, [&first, &more], body) else { return whole_loop(self, whole) };
        emit!(self, "if ({guard}) {{");
        self.hoisted = hoisted;
        whole_loop(self, whole.or(partial));
        self.hoisted = Default::default();
        self.line("} else {");
        whole_loop(self, None);
        self.line("}");
    }

    fn repeat(&mut self, exit: LabelId, next: LabelId, rounds: Rounds, body: &[Statement]) {
        let round = |printer: &mut Self| {
            let outer = printer.innermost_loop.replace((exit, next));
            printer.targeted(Some(next), |printer| printer.block(body));
            printer.innermost_loop = outer;
        };
        self.targeted(Some(exit), |printer| match rounds {
            Rounds::Counted { counter, start, end } => {
                let rounds = match [start, end].map(|bound| &printer.kernel.var(bound).storage) {
                    [Storage::Constant(start), Storage::Constant(end)] => end[0].checked_sub(start[0]),
                    _ => None,
                };
                let (start, end) = (printer.operand(start), printer.operand(end));
                printer.counted(counter, [&start, &end], rounds, body, round);
            }
            Rounds::Endless(site) => {
                printer.line("for (ulong rounds = 1;; rounds++) {");
                emit!(printer, "if (rounds == 0) {}", printer.fault(site));
                round(printer);
                printer.line("}");
            }
        });
    }
}
