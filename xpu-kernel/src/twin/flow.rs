//! The twins of branches, loops and calls. Each body is recorded once, between the calls that open and close it.

use std::marker::PhantomData;

use super::{Stored, Val, assign, declare, unit};
use crate::{
    Integer,
    ir::{Site, Type},
    record::{Id, Recorder, Sequence, step},
    value::Value,
};

/// The value of an expression that does not return.
pub fn never<T: Value>() -> Val<T> {
    fn never(ty: Type) -> Id {
        step(|recorder| Ok(recorder.never(ty)))
    }
    Val::new(never(T::kernel_type()))
}

fn close() {
    step(Recorder::close);
}

fn jump(label: usize) {
    step(|recorder| recorder.jump(label));
}

/// An `if` whose value is a `T`.
pub struct If<T>(Val<T>);

impl<T: Value> If<T> {
    pub fn open(condition: Val<bool>) -> Self {
        fn open(condition: Id) {
            step(|recorder| recorder.open_then(condition));
        }
        let result = declare("");
        open(condition.0);
        Self(result)
    }

    pub fn otherwise(&self, value: impl Stored<T>) {
        assign(self.0, value);
        step(Recorder::open_else);
    }

    pub fn close(self, value: impl Stored<T>) -> Val<T> {
        assign(self.0, value);
        close();
        self.0.value()
    }
}

/// A block or a loop that `break` or `return` can leave with a `T`.
pub struct Label<T> {
    result: Val<T>,
    exit: usize,
    next: usize,
}

impl<T: Value> Label<T> {
    fn with(open: impl FnOnce() -> [usize; 2]) -> Self {
        let result = declare("");
        let [exit, next] = open();
        Self { result, exit, next }
    }

    pub fn block() -> Self {
        Self::with(|| [step(Recorder::open_labelled); 2])
    }

    #[track_caller]
    pub fn endless() -> Self {
        fn open(site: Site) -> [usize; 2] {
            step(|recorder| recorder.open_endless(site))
        }
        let site = Site::here(Site::ENDLESS);
        Self::with(|| open(site))
    }

    pub fn leave(&self, value: impl Stored<T>) {
        assign(self.result, value);
        jump(self.exit);
    }

    pub fn next_round(&self) {
        jump(self.next);
    }

    pub fn close_block(self, value: impl Stored<T>) -> Val<T> {
        assign(self.result, value);
        self.close_loop(unit())
    }

    pub fn close_loop(self, _body: Val<()>) -> Val<T> {
        close();
        self.result.value()
    }
}

fn looping<T>(([exit, next], counter): ([usize; 2], Id)) -> (Label<()>, Val<T>) {
    (Label { result: unit(), exit, next }, Val::new(counter))
}

/// Opens `for _ in start..end`.
pub fn counted<T: Integer>(start: Val<T>, end: Val<T>) -> (Label<()>, Val<T>) {
    fn open(start: Id, end: Id) -> ([usize; 2], Id) {
        step(|recorder| recorder.open_counted(start, end))
    }
    looping(open(start.0, end.0))
}

/// Any other range, with its adaptors.
pub struct Numbers<T>(Sequence, PhantomData<T>);

impl<T: Integer> Numbers<T> {
    pub fn new(start: Val<T>, end: Val<T>, inclusive: bool) -> Self {
        Self(step(|recorder| recorder.sequence(start.0, end.0, inclusive)), PhantomData)
    }

    #[track_caller]
    pub fn step_by(self, size: Val<usize>) -> Self {
        let site = Site::here(Site::STEP);
        Self(step(|recorder| recorder.step_by(self.0, size.0, site)), PhantomData)
    }

    pub fn rev(self) -> Self {
        Self(step(|recorder| recorder.reverse(self.0)), PhantomData)
    }

    pub fn open(self) -> (Label<()>, Val<T>) {
        looping(step(|recorder| recorder.open_sequence(self.0, T::SCALAR)))
    }
}

/// Faults unless the condition holds, or always if there is none.
#[track_caller]
pub fn check(condition: Option<Val<bool>>, what: &'static str) -> Val<()> {
    let site = Site::here(what);
    step(|recorder| recorder.check(condition.map(|condition| condition.0), site));
    unit()
}

/// Lives while a function's body is recorded.
pub struct Call(());

impl Call {
    /// Gives `None` once the recording has been refused, so that runaway calls end.
    pub fn enter() -> Option<Self> {
        step(Recorder::enter_call).then(|| Self(()))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        step(|recorder| {
            recorder.leave_call();
            Ok(())
        });
    }
}

/// What a call finds in place of a twin, if its function has none.
pub enum Unmarked {}

#[diagnostic::on_unimplemented(
    message = "a kernel can call only functions that are marked `#[xpu::function]`",
    label = "this one is not marked",
    note = "put `#[xpu::function]` on its definition"
)]
pub trait Marked {}

impl Unmarked {
    #[doc(hidden)]
    pub const MUST_NOT_RECURSE: () = ();

    pub fn twin<Arguments: Marked, T>(_: Arguments) -> Val<T> {
        Val::new(Id::default())
    }
}
