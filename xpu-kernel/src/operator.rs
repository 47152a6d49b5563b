//! Closures that run on a device, which `op!` makes.

#![allow(missing_docs, reason = "users name only the three traits, which have them")]

use std::fmt;

use crate::{
    host::{Chunk, Outcome},
    twin::{Ref, Val, parameter},
    value::{ByValue, Value},
};

/// The values that an operator has captured, as nested pairs. Each is an argument of the kernel that calls it.
pub trait Captures: Copy + Send + Sync + 'static {
    type Handles: Copy;

    fn each(&self, add: &mut dyn FnMut(&[u8]));
    fn take(chunk: &mut Chunk<'_>, position: &mut usize) -> Self;
    fn declare() -> Self::Handles;
}

impl Captures for () {
    type Handles = ();

    fn each(&self, _: &mut dyn FnMut(&[u8])) {}
    fn take(_: &mut Chunk<'_>, _: &mut usize) {}
    fn declare() {}
}

impl<T: ByValue, Rest: Captures> Captures for (T, Rest) {
    type Handles = (Val<T>, Rest::Handles);

    fn each(&self, add: &mut dyn FnMut(&[u8])) {
        add(self.0.as_bytes());
        self.1.each(add);
    }

    fn take(chunk: &mut Chunk<'_>, position: &mut usize) -> Self {
        *position += 1;
        (chunk.value(*position - 1), Rest::take(chunk, position))
    }

    fn declare() -> Self::Handles {
        (parameter::value("captured"), Rest::declare())
    }
}

/// What `op!` makes: its captures, its host form and its twin. Its type decides its code.
#[derive(Clone, Copy)]
pub struct Op<C, Host, Twin, const IS_SUM: bool>(C, Host, Twin);

impl<C, Host, Twin, const IS_SUM: bool> fmt::Debug for Op<C, Host, Twin, IS_SUM> {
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

impl<C: Captures, Host: Form, Twin: Form, const IS_SUM: bool> Operator for Op<C, Host, Twin, IS_SUM> {
    type Captures = C;

    fn captures(&self) -> C {
        self.0
    }
}

/// The handles of an operator's captures.
pub type Captured<O> = <<O as Operator>::Captures as Captures>::Handles;

/// An `op!` with one parameter.
#[diagnostic::on_unimplemented(
    message = "this is no operator on `{T}`",
    label = "expected `xpu::op!(|x: {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait UnaryOp<T>: Operator {
    /// What it gives.
    type Output: Value;

    #[doc(hidden)]
    fn call(self, captures: Self::Captures, x: T) -> Outcome<Self::Output>;
    #[doc(hidden)]
    fn record(self, captures: Captured<Self>, x: Val<T>) -> Val<Self::Output>;
}

/// An `op!` that combines two values into a third of the same type.
#[diagnostic::on_unimplemented(
    message = "this is no operator that combines two `{T}`s into one",
    label = "expected `xpu::op!(|a: {T}, b: {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait BinaryOp<T>: Operator {
    /// Whether it is just `a + b`.
    #[doc(hidden)]
    const IS_SUM: bool;

    #[doc(hidden)]
    fn call(self, captures: Self::Captures, a: T, b: T) -> Outcome<T>;
    #[doc(hidden)]
    fn record(self, captures: Captured<Self>, a: Val<T>, b: Val<T>) -> Val<T>;
}

/// An `op!` that changes an element, which is its one parameter.
#[diagnostic::on_unimplemented(
    message = "this is no operator that changes a `{T}`",
    label = "expected `xpu::op!(|x: &mut {T}| ...)`",
    note = "a plain closure cannot run on a device, so wrap it in `op!`"
)]
pub trait InPlaceOp<T>: Operator {
    #[doc(hidden)]
    fn call(self, captures: Self::Captures, x: &mut T) -> Outcome<()>;
    #[doc(hidden)]
    fn record(self, captures: Captured<Self>, x: Ref<T>);
}

#[diagnostic::do_not_recommend]
impl<C: Captures, T, U: Value, Host, Twin, const IS_SUM: bool> UnaryOp<T> for Op<C, Host, Twin, IS_SUM>
where
    Host: Form + Fn(C, T) -> Outcome<U>,
    Twin: Form + Fn(C::Handles, Val<T>) -> Val<U>,
{
    type Output = U;

    #[inline(always)]
    fn call(self, captures: C, x: T) -> Outcome<U> {
        self.1(captures, x)
    }

    fn record(self, captures: C::Handles, x: Val<T>) -> Val<U> {
        self.2(captures, x)
    }
}

#[diagnostic::do_not_recommend]
impl<C: Captures, T, Host, Twin, const IS_SUM: bool> BinaryOp<T> for Op<C, Host, Twin, IS_SUM>
where
    Host: Form + Fn(C, T, T) -> Outcome<T>,
    Twin: Form + Fn(C::Handles, Val<T>, Val<T>) -> Val<T>,
{
    const IS_SUM: bool = IS_SUM;

    #[inline(always)]
    fn call(self, captures: C, a: T, b: T) -> Outcome<T> {
        self.1(captures, a, b)
    }

    fn record(self, captures: C::Handles, a: Val<T>, b: Val<T>) -> Val<T> {
        self.2(captures, a, b)
    }
}

#[diagnostic::do_not_recommend]
impl<C: Captures, T, Host, Twin, const IS_SUM: bool> InPlaceOp<T> for Op<C, Host, Twin, IS_SUM>
where
    Host: Form + Fn(C, &mut T) -> Outcome<()>,
    Twin: Form + Fn(C::Handles, Ref<T>) -> Val<()>,
{
    #[inline(always)]
    fn call(self, captures: C, x: &mut T) -> Outcome<()> {
        self.1(captures, x)
    }

    fn record(self, captures: C::Handles, x: Ref<T>) {
        self.2(captures, x);
    }
}

/// These tell rustc the types of both closures' parameters.
impl<C: Captures, Host, Twin, const IS_SUM: bool> Op<C, Host, Twin, IS_SUM> {
    pub fn unary<T, U>(captures: C, host: Host, twin: Twin) -> Self
    where
        Host: Fn(C, T) -> Outcome<U>,
        Twin: Fn(C::Handles, Val<T>) -> Val<U>,
    {
        Self(captures, host, twin)
    }

    pub fn binary<T>(captures: C, host: Host, twin: Twin) -> Self
    where
        Host: Fn(C, T, T) -> Outcome<T>,
        Twin: Fn(C::Handles, Val<T>, Val<T>) -> Val<T>,
    {
        Self(captures, host, twin)
    }

    pub fn in_place<T>(captures: C, host: Host, twin: Twin) -> Self
    where
        Host: Fn(C, &mut T) -> Outcome<()>,
        Twin: Fn(C::Handles, Ref<T>) -> Val<()>,
    {
        Self(captures, host, twin)
    }
}
