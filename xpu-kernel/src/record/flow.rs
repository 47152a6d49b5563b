//! Branches, loops, jumps and calls. Each block is recorded once, between the steps that open and close it.

use xpu_core::Result;

use super::{Datum, Id, MAX_DEPTH, Place, Recorder, Scope, Type, group::Closure, misuse, require, unsupported};
use crate::ir::{Block, Hint, Label, Loop, Operand, Operation, Rounds, Site, Statement};

/// What an open block will become.
#[allow(clippy::large_enum_variant, reason = "few blocks are open at once")]
pub(super) enum Kind {
    Body,
    /// It was opened where no run comes.
    Unreachable,
    /// An `if` on a constant. Its arm that runs is no block of its own, and has given this value if it has ended.
    Decided {
        holds: bool,
        value: Option<Id>,
    },
    /// The first arm's statements are here once it has ended.
    Branch {
        condition: Operand,
        then: Option<Block>,
        end: Join,
    },
    Labelled(Label, Join),
    Loop(Rounds),
    Closure(Closure),
    /// Faults in it do not end the lane.
    Attempt,
}

/// A point that several paths lead to, each with a value.
#[derive(Default)]
pub(super) struct Join {
    /// The variable that holds the value, once a path has come.
    value: Option<Place>,
}

impl Recorder {
    pub(super) fn open(&mut self, kind: Kind) -> Result<()> {
        if self.open.len() > MAX_DEPTH {
            return Err(unsupported(format!("its blocks nest more than {MAX_DEPTH} deep")));
        }
        self.serial += 1;
        let (id, outer) = match kind {
            Kind::Decided { .. } | Kind::Unreachable => (self.scope().id, Block::new()),
            _ => (self.serial, std::mem::take(&mut self.program.body)),
        };
        self.open.push(Scope { id, kind, outer });
        Ok(())
    }

    /// Ends the innermost block, and gives its statements.
    pub(super) fn pop(&mut self) -> Result<(Kind, Block)> {
        require(self.open.len() > 1, "a block is closed twice")?;
        let Scope { kind, outer, .. } = self.open.pop().ok_or_else(|| misuse("a block is closed twice"))?;
        Ok(match kind {
            Kind::Decided { .. } | Kind::Unreachable => (kind, Block::new()),
            _ => (kind, std::mem::replace(&mut self.program.body, outer)),
        })
    }

    /// Stores the value with which this path comes to the end of the open block at this depth.
    fn arrive(&mut self, depth: usize, value: Id) -> Result<()> {
        if self.is_unreachable {
            return Ok(());
        }
        fn join(scope: &mut Scope) -> Result<&mut Join> {
            match &mut scope.kind {
                Kind::Branch { end, .. } | Kind::Labelled(_, end) => Ok(end),
                _ => Err(misuse("a block was left open")),
            }
        }
        let value = self.datum(value)?;
        match join(&mut self.open[depth])?.value.clone() {
            Some(place) => self.store(&place, value),
            None => {
                let place = self.spill("", value)?;
                join(&mut self.open[depth]).map(|join| join.value = Some(place))
            }
        }
    }

    /// Goes on after a block, with its value.
    fn resume(&mut self, end: Join) -> Result<Id> {
        self.is_unreachable = end.value.is_none();
        let Some(place) = end.value else { return Ok(Id::default()) };
        self.value_of(Datum::Place(Place { is_frozen: true, ..place })).map(|value| self.handle(value))
    }

    pub(crate) fn open_then(&mut self, condition: Id) -> Result<()> {
        if self.is_unreachable {
            return self.open(Kind::Unreachable);
        }
        let condition = self.operand_of(&Type::BOOL, condition)?;
        let Some(holds) = condition.bits().map(|bits| bits != 0) else {
            return self.open(Kind::Branch { condition, then: None, end: Join::default() });
        };
        self.is_unreachable = !holds;
        self.open(Kind::Decided { holds, value: None })
    }

    /// Ends the first arm with its value.
    pub(crate) fn open_else(&mut self, value: Id) -> Result<()> {
        let reached = (!self.is_unreachable).then_some(value);
        match self.scope().kind {
            Kind::Unreachable => Ok(()),
            Kind::Decided { holds, .. } => {
                // The other arm runs from here on, or else does not. `holds` is now of that one.
                (self.scope().kind, self.is_unreachable) = (Kind::Decided { holds: !holds, value: reached }, holds);
                Ok(())
            }
            _ => {
                self.arrive(self.open.len() - 1, value)?;
                let (Kind::Branch { condition, then: None, end }, then) = self.pop()? else {
                    return Err(misuse("an `else` has no `if`"));
                };
                self.is_unreachable = false;
                self.open(Kind::Branch { condition, then: Some(then), end })
            }
        }
    }

    /// Ends a branch or a labelled block with the value of its last statements, and gives its own.
    pub(crate) fn close(&mut self, value: Id) -> Result<Id> {
        if matches!(self.scope().kind, Kind::Branch { .. } | Kind::Labelled(..)) {
            self.arrive(self.open.len() - 1, value)?;
        }
        let (statement, end) = match self.pop()? {
            (Kind::Unreachable, _) => return Ok(Id::default()),
            (Kind::Decided { holds: true, .. }, _) => return Ok(value),
            (Kind::Decided { value, .. }, _) => {
                self.is_unreachable = value.is_none();
                return Ok(value.unwrap_or_default());
            }
            (Kind::Branch { condition, then: Some(then), end }, otherwise) => {
                (Statement::If(condition, then, otherwise), end)
            }
            (Kind::Labelled(label, end), body) => (Statement::Labelled(label, body), end),
            _ => return Err(misuse("a block was left open")),
        };
        self.program.push(statement);
        self.resume(end)
    }

    /// Gives the number of its label.
    pub(crate) fn open_labelled(&mut self) -> Result<usize> {
        let label = self.program.new_label();
        self.open(if self.is_unreachable { Kind::Unreachable } else { Kind::Labelled(label, Join::default()) })?;
        Ok(label.0)
    }

    /// Jumps to the end of a labelled block, which gets this value.
    pub(crate) fn leave(&mut self, label: usize, value: Id) -> Result<()> {
        let is_it = |scope: &Scope| matches!(scope.kind, Kind::Labelled(own, _) if own.0 == label);
        let is_wall = |scope: &Scope| matches!(scope.kind, Kind::Closure(_) | Kind::Attempt);
        let depth =
            self.open.iter().rposition(|scope| is_it(scope) || is_wall(scope)).filter(|&at| is_it(&self.open[at]));
        self.arrive(
            depth.ok_or_else(|| misuse("a jump leaves its closure, or goes to a block that has ended"))?,
            value,
        )?;
        self.program.push(Statement::Jump(Label(label)));
        self.is_unreachable = true;
        Ok(())
    }

    /// Leaves a block that has no value, unless the condition holds.
    pub(super) fn leave_unless(&mut self, holds: Operand, label: usize) -> Result<()> {
        let fails = self.program.apply(Operation::Not, [holds]);
        let fails = self.scalar_handle(fails);
        self.open_then(fails)?;
        if !self.is_unreachable {
            self.leave(label, Id::UNIT)?;
        }
        self.open_else(Id::UNIT).and_then(|()| self.close(Id::UNIT)).map(drop)
    }

    pub(crate) fn open_endless(&mut self) -> Result<()> {
        if self.is_unreachable {
            return self.open(Kind::Unreachable);
        }
        let site = self.site(Site { origin: self.here(), text: "endless loop", values: None });
        self.open(Kind::Loop(Rounds::Endless(site)))
    }

    /// Opens a loop over `start..end`, and gives its counter.
    pub(crate) fn open_counted(&mut self, start: Id, end: Id) -> Result<Id> {
        if self.is_unreachable {
            return self.open(Kind::Unreachable).map(|()| Id::default());
        }
        let start = self.operand(start)?;
        let ty = self.program.type_of(start);
        require(ty.is_integer(), "only integers make a range")?;
        let (end, counter) = (self.operand_of(&Type::Scalar(ty), end)?, self.program.new_var(ty));
        self.open(Kind::Loop(Rounds::Counted { counter, start, end, step: Operand::constant(ty, 1) }))?;
        Ok(self.scalar_handle(Operand::Var(counter)))
    }

    pub(crate) fn close_loop(&mut self) -> Result<()> {
        match self.pop()? {
            (Kind::Unreachable, _) => {}
            (Kind::Loop(rounds), body) => {
                self.is_unreachable = matches!(rounds, Rounds::Endless(_));
                self.program.push(Statement::Loop(Box::new(Loop { rounds, body, hint: Hint::None })));
            }
            _ => return Err(misuse("a block was left open")),
        }
        Ok(())
    }

    /// A loop of the recorder's own over `0..len`, in which no handle is made.
    pub(super) fn unscoped_loop(
        &mut self,
        len: Operand,
        hint: Hint,
        round: impl FnOnce(&mut Self, Operand) -> Result<()>,
    ) -> Result<()> {
        let (counter, outer) =
            (self.program.new_var(self.program.type_of(len)), std::mem::take(&mut self.program.body));
        round(self, Operand::Var(counter))?;
        let body = std::mem::replace(&mut self.program.body, outer);
        let rounds = Rounds::Counted { counter, start: Operand::u64(0), end: len, step: Operand::u64(1) };
        self.program.push(Statement::Loop(Box::new(Loop { rounds, body, hint })));
        Ok(())
    }

    /// Says that the call is to be recorded. It is not where no run comes, nor once the recording has been refused.
    pub(crate) fn enter_call(&mut self) -> Result<bool> {
        /// A symbolic form's frame is large in a debug build, and a test's thread has 2 MiB.
        const MAX_CALLS: usize = 100;
        self.calls += 1;
        if self.calls > MAX_CALLS {
            return Err(unsupported(format!("its calls nest more than {MAX_CALLS} deep; a device has no recursion")));
        }
        Ok(true)
    }

    pub(crate) fn leave_call(&mut self) {
        self.calls = self.calls.saturating_sub(1);
    }
}
