//! Branches, loops, jumps and calls.

use xpu_core::Result;

use super::{Id, MAX_DEPTH, Recorder, Scope, group::Closure, misuse, require, too_large};
use crate::ir::{Block, LabelId, Rounds, Scalar, Site, Statement, Storage, Type, VarId};

/// What an open block will become.
pub(super) enum Kind {
    Body,
    Then(VarId),
    Else(VarId, Block),
    Labelled(LabelId),
    Loop { exit: LabelId, next: LabelId, rounds: Rounds },
    Closure(Closure),
}

/// The numbers `first + round * stride` for each round from 0 to `last_round`, all as wrapping `u64`s. Their count may
/// be 2^64, which would not fit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sequence {
    first: Id,
    stride: Id,
    last_round: Id,
    /// 0 if there are no numbers at all, and else 1.
    is_filled: Id,
}

impl Recorder {
    pub(super) fn open(&mut self, kind: Kind) -> Result<()> {
        if self.open.len() > MAX_DEPTH {
            return Err(too_large(format!("its blocks nest more than {MAX_DEPTH} deep")));
        }
        self.serial += 1;
        self.open.push(Scope { id: self.serial, kind, first_var: VarId(self.kernel.vars.len()), body: Block::new() });
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Result<Scope> {
        require(self.open.len() > 1, "a block is closed twice")?;
        self.open.pop().ok_or_else(|| misuse("a block is closed twice"))
    }

    fn label(&mut self) -> LabelId {
        self.serial += 1;
        LabelId(self.serial)
    }

    pub(crate) fn open_then(&mut self, condition: Id) -> Result<()> {
        let condition = self.operand_of(&Type::BOOL, condition).map(|var| self.used(var))?;
        self.open(Kind::Then(condition))
    }

    pub(crate) fn open_else(&mut self) -> Result<()> {
        let Scope { kind: Kind::Then(condition), body, .. } = self.pop()? else {
            return Err(misuse("an `else` has no `if`"));
        };
        self.open(Kind::Else(condition, body))
    }

    /// Gives the label of its end.
    pub(crate) fn open_labelled(&mut self) -> Result<usize> {
        let label = self.label();
        self.open(Kind::Labelled(label)).map(|()| label.0)
    }

    /// Gives the labels of `break` and `continue`.
    fn open_loop(&mut self, rounds: Rounds) -> Result<[usize; 2]> {
        let (exit, next) = (self.label(), self.label());
        self.open(Kind::Loop { exit, next, rounds }).map(|()| [exit.0, next.0])
    }

    pub(crate) fn open_endless(&mut self, site: Site) -> Result<[usize; 2]> {
        let site = self.site(site);
        self.open_loop(Rounds::Endless(site))
    }

    /// Opens a loop over `start..end`, and gives its labels and its counter.
    pub(crate) fn open_counted(&mut self, start: Id, end: Id) -> Result<([usize; 2], Id)> {
        let start = self.operand(start).map(|var| self.used(var))?;
        let ty = self.scalar_of(start)?;
        require(ty.is_integer(), "only integers make a range")?;
        let end = self.operand_of(&Type::Scalar(ty), end).map(|var| self.used(var))?;
        let counter = self.new_var("", Type::Scalar(ty), Storage::Fixed)?;
        Ok((self.open_loop(Rounds::Counted { counter, start, end })?, self.handle_of(counter)))
    }

    pub(crate) fn close(&mut self) -> Result<()> {
        let Scope { kind, body, .. } = self.pop()?;
        self.push(match kind {
            Kind::Then(condition) => Statement::If(condition, body, Block::new()),
            Kind::Else(condition, then) => Statement::If(condition, then, body),
            Kind::Labelled(label) => Statement::Labelled(label, body),
            Kind::Loop { exit, next, rounds } => Statement::Loop { exit, next, rounds, body },
            Kind::Body | Kind::Closure(_) => return Err(misuse("a block is closed twice")),
        });
        Ok(())
    }

    pub(crate) fn jump(&mut self, label: usize) -> Result<()> {
        let label = LabelId(label);
        let mut reachable = self.open.iter().rev().take_while(|scope| !matches!(scope.kind, Kind::Closure(_)));
        let is_target = |scope: &Scope| match scope.kind {
            Kind::Labelled(end) => end == label,
            Kind::Loop { exit, next, .. } => exit == label || next == label,
            _ => false,
        };
        require(reachable.any(is_target), "a jump leaves its closure, or goes to a block that has ended")?;
        self.push(Statement::Jump(label));
        Ok(())
    }

    /// Says that the call may be recorded, which it may not once the recording has been refused.
    pub(crate) fn enter_call(&mut self) -> Result<bool> {
        self.calls += 1;
        if self.calls > MAX_DEPTH {
            return Err(too_large(format!("its calls nest more than {MAX_DEPTH} deep; a device has no recursion")));
        }
        Ok(true)
    }

    pub(crate) fn leave_call(&mut self) {
        self.calls = self.calls.saturating_sub(1);
    }

    /// The numbers of `start..end` or `start..=end`.
    pub(crate) fn sequence(&mut self, start: Id, end: Id, inclusive: bool) -> Result<Sequence> {
        let (start, end) = (self.operand(start)?, self.operand(end)?);
        let is_filled = self.apply_to(if inclusive { "le" } else { "lt" }, &[start, end])?;
        let (first, last) = (self.convert(start, Scalar::U64)?, self.convert(end, Scalar::U64)?);
        let (one, mut last_round) = (self.literal(Scalar::U64, 1)?, self.apply_to("sub", &[last, first])?);
        if !inclusive {
            last_round = self.apply_to("sub", &[last_round, one])?;
        }
        let is_filled = self.convert(is_filled, Scalar::U64)?;
        Ok(self.sequence_of([first, one, last_round, is_filled]))
    }

    fn sequence_of(&mut self, parts: [VarId; 4]) -> Sequence {
        let [first, stride, last_round, is_filled] = parts.map(|var| self.handle_of(var));
        Sequence { first, stride, last_round, is_filled }
    }

    fn parts(&mut self, Sequence { first, stride, last_round, is_filled }: Sequence) -> Result<[VarId; 4]> {
        Ok([self.operand(first)?, self.operand(stride)?, self.operand(last_round)?, self.operand(is_filled)?])
    }

    pub(crate) fn step_by(&mut self, sequence: Sequence, step: Id, site: Site) -> Result<Sequence> {
        let [first, stride, last_round, is_filled] = self.parts(sequence)?;
        let step = self.operand(step).and_then(|step| self.convert(step, Scalar::U64))?;
        self.check_against_zero("ne", step, site)?;
        let parts =
            [first, self.apply_to("mul", &[stride, step])?, self.apply_to("div", &[last_round, step])?, is_filled];
        Ok(self.sequence_of(parts))
    }

    pub(crate) fn reverse(&mut self, sequence: Sequence) -> Result<Sequence> {
        let [first, stride, last_round, is_filled] = self.parts(sequence)?;
        let span = self.apply_to("mul", &[last_round, stride])?;
        let parts = [self.apply_to("add", &[first, span])?, self.apply_to("neg", &[stride])?, last_round, is_filled];
        Ok(self.sequence_of(parts))
    }

    /// Opens a loop over a sequence, and gives its labels and its number as a `ty`. A loop of 2^64 rounds loses its
    /// last, which it does not live to see.
    pub(crate) fn open_sequence(&mut self, sequence: Sequence, ty: Scalar) -> Result<([usize; 2], Id)> {
        let [first, stride, last_round, is_filled] = self.parts(sequence)?;
        let (zero, one) = (self.literal(Scalar::U64, 0)?, self.literal(Scalar::U64, 1)?);
        let count = self.apply_to("saturating_add", &[last_round, one])?;
        let [zero, count] = [zero, self.apply_to("mul", &[count, is_filled])?].map(|var| self.handle_of(var));
        let (labels, round) = self.open_counted(zero, count)?;
        let offset = self.operand(round).and_then(|round| self.apply_to("mul", &[round, stride]))?;
        let number = self.apply_to("add", &[first, offset]).and_then(|number| self.convert(number, ty))?;
        Ok((labels, self.handle_of(number)))
    }
}
