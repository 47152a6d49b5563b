//! The symbolic forms of branches, loops and calls. Each body is recorded once, between the calls that open and close it.

use std::{cell::Cell, marker::PhantomData};

use super::{Id, Val, steps, unit};
use crate::{Integer, Value, record::control};

/// An `if` whose value is a `T`.
pub struct If<T> {
    has_else: Cell<bool>,
    result: PhantomData<T>,
}

impl<T> If<T> {
    #[track_caller]
    pub fn open(condition: Val<bool>) -> Self {
        steps::open_then(condition.id());
        Self { has_else: Cell::new(false), result: PhantomData }
    }

    /// Ends the first arm with its value.
    #[track_caller]
    pub fn otherwise(&self, value: Val<T>) {
        self.has_else.set(true);
        steps::open_else(value.id());
    }

    #[track_caller]
    pub fn close(self, value: Val<T>) -> Val<T> {
        if self.has_else.get() {
            return Val::of(steps::close(value.id()));
        }
        steps::open_else(value.id());
        Val::of(steps::close(Id::UNIT))
    }
}

/// For a kernel for lanes: records a call whose fault ends only that call, which then gives zeros.
#[track_caller]
pub fn attempted<T: Value>(call: impl FnOnce() -> Val<T>) -> Val<T> {
    let result = super::declare::<T>("");
    control(|recorder| recorder.unless_unreachable(|recorder| recorder.open_attempt()));
    super::assign(result, call());
    steps::close_attempt(None);
    result.value()
}

/// A block or a loop that `break` or `return` can leave with a `T`.
pub struct Label<T> {
    exit: usize,
    /// For a loop, the end of its round.
    next: usize,
    result: PhantomData<T>,
}

impl<T> Clone for Label<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Label<T> {}

impl<T> Label<T> {
    #[track_caller]
    pub fn block() -> Self {
        Self { exit: steps::open_labelled(), next: 0, result: PhantomData }
    }

    #[track_caller]
    pub fn endless() -> Self {
        let exit = steps::open_labelled();
        steps::open_endless();
        Self { exit, next: steps::open_labelled(), result: PhantomData }
    }

    pub(super) fn exit(self) -> usize {
        self.exit
    }

    #[track_caller]
    pub fn leave(self, value: Val<T>) {
        steps::leave(self.exit, value.id());
    }

    #[track_caller]
    pub fn next_round(self) {
        steps::leave(self.next, Id::UNIT);
    }

    #[track_caller]
    pub fn close_block(self, value: Val<T>) -> Val<T> {
        Val::of(steps::close(value.id()))
    }

    #[track_caller]
    pub fn close_loop(self, _body: Val<()>) -> Val<T> {
        steps::close(Id::UNIT);
        steps::close_loop();
        Val::of(steps::close(Id::UNIT))
    }
}

impl Label<()> {
    #[track_caller]
    pub fn leave_unless(self, holds: Val<bool>) {
        unless(holds, self.exit);
    }

    #[track_caller]
    pub(crate) fn next_round_unless(self, holds: Val<bool>) {
        unless(holds, self.next);
    }

    /// A loop whose `break` is that of another.
    pub(crate) fn leaving(self, outer: Self) -> Self {
        Self { exit: outer.exit, ..self }
    }
}

#[track_caller]
fn unless(holds: Val<bool>, label: usize) {
    let branch = If::open(holds);
    branch.otherwise(unit());
    steps::leave(label, Id::UNIT);
    branch.close(unit());
}

/// Opens `for _ in start..end`.
#[track_caller]
pub fn counted<T: Integer>(start: Val<T>, end: Val<T>) -> (Label<()>, Val<T>) {
    let (exit, counter) = (steps::open_labelled(), steps::open_counted(start.id(), end.id()));
    (Label { exit, next: steps::open_labelled(), result: PhantomData }, Val::of(counter))
}

/// Lives while a function's body is recorded.
pub struct Call(());

impl Call {
    /// Gives `None` where no run comes, and once the recording has been refused, so that runaway calls end.
    #[track_caller]
    pub fn enter() -> Option<Self> {
        steps::enter_call().then(|| Self(()))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        control(|recorder| {
            recorder.leave_call();
            Ok(())
        });
    }
}
