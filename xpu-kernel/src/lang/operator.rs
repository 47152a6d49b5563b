//! Closures that run on a device, which `op!` makes.

#![allow(missing_docs, reason = "users name only the three traits, which have them")]

use std::fmt;

use smallvec::SmallVec;

use super::{
    host::Outcome,
    symbolic::{Id, Val, steps},
    value::{Value, bytes_of},
};
use crate::record::Type;

/// What an operator brings to a launch.
#[derive(Debug)]
pub enum Capture {
    /// An argument.
    Value(SmallVec<[u8; 16]>),
    /// What tells its code from that of other operators of its type.
    Code(usize),
}

impl Clone for Capture {
    /// A `SmallVec` would clone its bytes one by one.
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Value(bytes) => Self::Value(SmallVec::from_slice(bytes)),
            Self::Code(code) => Self::Code(*code),
        }
    }
}

/// The values that an operator has captured, as nested pairs. Each is an argument of the kernel that calls it.
pub trait Captures: Copy + Send + Sync + 'static {
    type Handles: Copy + 'static;

    fn each(&self, add: &mut dyn FnMut(Capture));
    /// `next` gives each argument's bytes in turn, and is told their number.
    fn take<'a>(next: &mut impl FnMut(usize) -> &'a [u8]) -> Self;
    /// `next` gives each argument's handle in turn.
    fn handles(next: &mut dyn FnMut(Type) -> Id) -> Self::Handles;

    /// Makes them the kernel's next parameters.
    fn declare() -> Self::Handles {
        Self::handles(&mut |ty| steps::argument("captured", ty))
    }
}

impl Captures for () {
    type Handles = ();

    fn each(&self, _: &mut dyn FnMut(Capture)) {}
    fn take<'a>(_: &mut impl FnMut(usize) -> &'a [u8]) {}
    fn handles(_: &mut dyn FnMut(Type) -> Id) {}
}

impl<T: Value, Rest: Captures> Captures for (T, Rest) {
    type Handles = (Val<T>, Rest::Handles);

    fn each(&self, add: &mut dyn FnMut(Capture)) {
        add(Capture::Value(bytes_of(&self.0)));
        self.1.each(add);
    }

    #[inline]
    fn take<'a>(next: &mut impl FnMut(usize) -> &'a [u8]) -> Self {
        (T::load_bytes(next(T::LAYOUT.size)), Rest::take(next))
    }

    fn handles(next: &mut dyn FnMut(Type) -> Id) -> Self::Handles {
        (Val::of(next(T::kernel_type())), Rest::handles(next))
    }
}

/// What `op!` makes: its captures, its host form and its symbolic form. Its type decides its code.
#[derive(Clone, Copy)]
pub struct Op<C, Host, Symbolic, const IS_SUM: bool>(C, Host, Symbolic);

impl<C, Host, Symbolic, const IS_SUM: bool> fmt::Debug for Op<C, Host, Symbolic, IS_SUM> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("op!(..)")
    }
}

/// A closure with no state of its own.
pub trait Form: Copy + Send + Sync + 'static {}
impl<F: Copy + Send + Sync + 'static> Form for F {}

/// What all operators have.
pub trait Operator: Form {
    type Captures: Captures;

    fn captures(&self) -> Self::Captures;
}

impl<C: Captures, Host: Form, Symbolic: Form, const IS_SUM: bool> Operator for Op<C, Host, Symbolic, IS_SUM> {
    type Captures = C;

    fn captures(&self) -> C {
        self.0
    }
}

/// The handles of an operator's captures.
pub type Captured<O> = <<O as Operator>::Captures as Captures>::Handles;

pub fn declare_captures<O: Operator>(_: &O) -> Captured<O> {
    O::Captures::declare()
}

/// An `op!` or a [`Formula`](crate::Formula) that takes the values of this tuple. A kernel's `impl Fn(A, B) -> C` takes an
/// `impl Function<(A, B), Result = C>`.
#[diagnostic::on_unimplemented(
    message = "this is no operator that takes `{Arguments}`",
    label = "expected `xpu::op!(|...| ...)` with such parameters",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait Function<Arguments>: Operator {
    /// What it gives.
    type Result: Value;
    /// Whether it is written as just `a + b`.
    const IS_SUM: bool = false;

    /// Calls it in ordinary Rust, where a fault is a panic.
    #[inline(always)]
    fn evaluate(self, arguments: Arguments) -> Self::Result {
        super::host::or_panic(self.apply(self.captures(), arguments))
    }

    #[doc(hidden)]
    fn apply(self, captures: Self::Captures, arguments: Arguments) -> Outcome<Self::Result>;
    #[doc(hidden)]
    fn apply_symbolic(self, captures: Captured<Self>, arguments: Val<Arguments>) -> Val<Self::Result>;
}

/// An `op!` or a [`Formula`](crate::Formula) with one parameter.
#[diagnostic::on_unimplemented(
    message = "this is no operator on `{T}`",
    label = "expected `xpu::op!(|x: {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait UnaryOp<T>: Function<(T,), Result = <Self as UnaryOp<T>>::Output> {
    /// What it gives.
    type Output: Value;
}

#[diagnostic::do_not_recommend]
impl<T, O: Function<(T,)>> UnaryOp<T> for O {
    type Output = O::Result;
}

/// An `op!` or a [`Formula`](crate::Formula) that combines two values into a third of the same type.
#[diagnostic::on_unimplemented(
    message = "this is no operator that combines two `{T}`s into one",
    label = "expected `xpu::op!(|a: {T}, b: {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait BinaryOp<T>: Function<(T, T), Result = T> {}

#[diagnostic::do_not_recommend]
impl<T, O: Function<(T, T), Result = T>> BinaryOp<T> for O {}

/// An `op!` that changes an element, which is its one parameter, or a [`Formula`](crate::Formula) that gives the new one.
#[diagnostic::on_unimplemented(
    message = "this is no operator that changes a `{T}`",
    label = "expected `xpu::op!(|x: &mut {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait InPlaceOp<T: 'static>: Operator {
    #[doc(hidden)]
    fn call(self, captures: Self::Captures, x: &mut T) -> Outcome<()>;
    #[doc(hidden)]
    fn record(self, captures: Captured<Self>, x: Val<&'static mut T>) -> Val<()>;
}

#[diagnostic::do_not_recommend]
impl<C: Captures, Arguments, T: Value, Host, Symbolic, const IS_SUM: bool> Function<Arguments>
    for Op<C, Host, Symbolic, IS_SUM>
where
    Host: Form + Fn(C, Arguments) -> Outcome<T>,
    Symbolic: Form + Fn(C::Handles, Val<Arguments>) -> Val<T>,
{
    type Result = T;
    const IS_SUM: bool = IS_SUM;

    #[inline(always)]
    fn apply(self, captures: C, arguments: Arguments) -> Outcome<T> {
        self.1(captures, arguments)
    }

    fn apply_symbolic(self, captures: C::Handles, arguments: Val<Arguments>) -> Val<T> {
        self.2(captures, arguments)
    }
}

#[diagnostic::do_not_recommend]
impl<C: Captures, T: 'static, Host, Symbolic, const IS_SUM: bool> InPlaceOp<T> for Op<C, Host, Symbolic, IS_SUM>
where
    Host: Form + Fn(C, &mut T) -> Outcome<()>,
    Symbolic: Form + Fn(C::Handles, Val<&'static mut T>) -> Val<()>,
{
    #[inline(always)]
    fn call(self, captures: C, x: &mut T) -> Outcome<()> {
        self.1(captures, x)
    }

    fn record(self, captures: C::Handles, x: Val<&'static mut T>) -> Val<()> {
        self.2(captures, x)
    }
}

/// These tell rustc the types of both closures' parameters.
impl<C: Captures, Host, Symbolic, const IS_SUM: bool> Op<C, Host, Symbolic, IS_SUM> {
    pub fn by_value<Arguments, T>(captures: C, host: Host, symbolic: Symbolic) -> Self
    where
        Host: Fn(C, Arguments) -> Outcome<T>,
        Symbolic: Fn(C::Handles, Val<Arguments>) -> Val<T>,
    {
        Self(captures, host, symbolic)
    }

    pub fn in_place<T: 'static>(captures: C, host: Host, symbolic: Symbolic) -> Self
    where
        Host: Fn(C, &mut T) -> Outcome<()>,
        Symbolic: Fn(C::Handles, Val<&'static mut T>) -> Val<()>,
    {
        Self(captures, host, symbolic)
    }
}
