//! What a kernel's symbolic form is made of: a typed handle for each value, and a function for each construct.
//!
//! The types are there so that rustc infers the same for the symbolic form as for the host form, and reports what lies outside
//! the language. Safety does not depend on them: see `crate::record`. Each generic function here passes on to one that is
//! not, so that users' crates do not compile a copy of the recorder's steps for each type.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod calls;
mod flow;
pub mod parameter;
pub(crate) mod steps;
pub mod unmarked;

use std::{marker::PhantomData, rc::Rc};

pub use calls::*;
pub use flow::*;
pub use steps::{array, field, tuple};

use super::{
    Numeric,
    value::{self, Local, Value},
};
pub use super::{iterators::iterate_symbolic as iterate, numbers::convert::cast_symbolic as cast, ops};
pub use crate::record::{Id, Literal, Mode, Pattern};
use crate::{ir::Operation, record::step};

/// A value of type `T`, or a place that holds one.
pub struct Val<T: ?Sized>(Id, PhantomData<*const T>);

impl<T: ?Sized> Clone for Val<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Val<T> {}

impl<T: ?Sized> Val<T> {
    pub fn of(id: Id) -> Self {
        Self(id, PhantomData)
    }

    pub fn id(self) -> Id {
        self.0
    }

    /// Another handle of the same type.
    pub fn with(self, id: Id) -> Self {
        Self::of(id)
    }

    /// The same handle, for generic code that has found out its type. The recorder refuses a wrong claim.
    pub fn known_as<U: ?Sized>(self) -> Val<U> {
        Val::of(self.0)
    }

    /// Stands for the place in code that only tells rustc a type, and never runs.
    pub fn witness<'a>(self) -> &'a mut T {
        diverge()
    }
}

impl<T> Val<T> {
    /// Stands for the value in the same way.
    pub fn ghost(self) -> T {
        diverge()
    }
}

// These five are for the same code.

pub fn diverge() -> ! {
    unreachable!("this code only tells rustc a type")
}

pub fn anything<T>() -> T {
    diverge()
}

pub fn type_of<T>(_: T) -> Val<T> {
    diverge()
}

pub fn type_at<T: ?Sized>(_: &T) -> Val<T> {
    diverge()
}

pub fn unknown<T: ?Sized>() -> Val<T> {
    Val::of(Id::default())
}

/// The value of an expression that does not return.
pub fn never<T>() -> Val<T> {
    unknown()
}

pub fn unit() -> Val<()> {
    Val::of(Id::UNIT)
}

#[track_caller]
pub fn read<T: ?Sized>(place: Val<T>) -> Val<T> {
    Val::of(steps::read(place.0))
}

/// `let name = value`
#[track_caller]
pub fn bind<T>(value: Val<T>, name: &'static str) -> Val<T> {
    Val::of(steps::bind(value.0, name))
}

/// `let mut name = value`
#[track_caller]
pub fn variable<T>(value: Val<T>, name: &'static str) -> Val<T> {
    Val::of(steps::variable(value.0, name))
}

/// `let name;`
#[track_caller]
pub fn declare<T: Local>(name: &'static str) -> Val<T> {
    Val::of(steps::declare(name, &T::kernel_type()))
}

#[track_caller]
pub fn assign<T>(target: Val<T>, value: Val<T>) -> Val<()> {
    steps::assign(target.0, value.0);
    unit()
}

#[track_caller]
pub fn borrow<T: ?Sized>(place: Val<T>) -> Val<&'static T> {
    Val::of(steps::borrow(place.0))
}

#[track_caller]
pub fn borrow_mut<T: ?Sized>(place: Val<T>) -> Val<&'static mut T> {
    Val::of(steps::borrow_mut(place.0))
}

#[track_caller]
pub fn dereference<P: Pointer>(reference: Val<P>) -> Val<P::Target> {
    Val::of(steps::dereference(reference.0))
}

#[track_caller]
pub fn constant<T: Value>(value: T) -> Val<T> {
    Val::of(steps::constant(&T::kernel_type(), &value::bytes_of(&value)))
}

/// The message of an `expect`.
pub fn text(text: &'static str) -> Val<&'static str> {
    Val::of(step(|recorder| Ok(recorder.keep(Rc::new(text)))))
}

/// A struct, or an enum's variant of this name, with any other fields from `rest`.
#[track_caller]
pub fn aggregate<T: Local>(_: Val<T>, name: &str, parts: &[(&str, Id)], rest: Option<Id>) -> Val<T> {
    Val::of(steps::aggregate(T::kernel_type(), name, parts, rest))
}

#[track_caller]
pub fn pair<A, B>(first: Val<A>, second: Val<B>) -> Val<(A, B)> {
    Val::of(tuple(&[first.0, second.0]))
}

#[track_caller]
pub fn repeat<T, const N: usize>(element: Val<T>, _len: [(); N]) -> Val<[T; N]> {
    Val::of(steps::repeat(element.0, N))
}

/// The pattern's variables. If the subject does not match, this leaves the block `otherwise`.
#[track_caller]
pub fn destructure<const N: usize>(subject: Id, pattern: &Pattern<'_>, otherwise: Option<Label<()>>) -> [Id; N] {
    let variables = steps::destructure(subject, pattern, otherwise.map(Label::exit));
    std::array::from_fn(|number| variables.get(number).copied().unwrap_or_default())
}

#[track_caller]
pub(crate) fn apply<T>(operation: Operation, operands: &[Id]) -> Val<T> {
    Val::of(steps::apply(operation, operands))
}

/// Faults unless the condition holds.
#[track_caller]
pub fn check(holds: Val<bool>, text: &'static str) -> Val<()> {
    steps::check(holds.0, text);
    unit()
}

#[track_caller]
pub fn fail_with<V: Local, T>(values: Val<V>, text: &'static str, format: fn(V::Plain) -> String) -> Val<T> {
    let ty = (std::any::type_name::<V::Plain>(), V::Plain::kernel_type());
    steps::fail(text, values.0, ty, value::formatter(format));
    never()
}

#[track_caller]
pub fn print<V: Local>(values: Val<V>, format: fn(V::Plain) -> String) -> Val<()> {
    steps::print(values.0, &V::Plain::kernel_type(), value::formatter(format));
    unit()
}

/// `value as U`, for an enum whose variants have these discriminants.
#[track_caller]
pub fn discriminant<T, U: Numeric>(value: Val<T>, all: &[i64]) -> Val<U> {
    let variant = steps::read(field(value.0, "variant"));
    let numbered = all.iter().zip(0u32..).filter(|(discriminant, number)| **discriminant != i64::from(*number));
    cast(numbered.fold(cast::<i64, u32>(Val::of(variant)), |other, (&discriminant, number)| {
        let is_it = steps::apply(Operation::Eq, &[variant, constant(number).0]);
        apply(Operation::Select, &[is_it, constant(discriminant).0, other.0])
    }))
}

/// `==` for an enum with no fields, as its own `PartialEq` has it.
#[track_caller]
pub fn same_variant<T: PartialEq>(left: Val<&T>, right: Val<&T>, all: &[T]) -> Val<bool> {
    let [left, right] = [left, right].map(|side| steps::read(field(side.0, "variant")));
    let mut are_equal = steps::apply(Operation::Eq, &[left, right]);
    // A comparison that is not derived may differ from that.
    for ((first, a), (second, b)) in
        all.iter().zip(0u32..).flat_map(|one| all.iter().zip(0u32..).map(move |other| (one, other)))
    {
        if (first == second) != (a == b) {
            let sides =
                [(left, a), (right, b)].map(|(side, number)| steps::apply(Operation::Eq, &[side, constant(number).0]));
            are_equal = steps::apply(Operation::Xor, &[are_equal, steps::apply(Operation::And, &sides)]);
        }
    }
    Val::of(are_equal)
}

/// For symbolic forms that are written by hand.
impl<T> Val<T> {
    #[track_caller]
    pub fn value(self) -> Self {
        read(self)
    }

    #[track_caller]
    pub fn bind_mut(self, name: &'static str) -> Self {
        variable(self, name)
    }
}

macro_rules! elements {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T, $($generics)*> Val<$type> {
            #[track_caller]
            pub fn at(self, index: Val<usize>) -> Val<T> {
                Val::of(steps::element(self.0, index.0))
            }

            #[track_caller]
            pub fn range(self, start: Val<usize>, end: Val<usize>) -> Val<[T]> {
                Val::of(steps::range(self.0, start.0, Some(end.0), false))
            }

            pub fn len(self) -> Val<usize> {
                Val::of(steps::len(self.0))
            }
        }
    )*};
}

elements! {
    [] [T];
    [] &[T];
    [] &mut [T];
    [const N: usize] [T; N];
}

macro_rules! operations {
    ($($($name:ident: $operation:ident)* -> $result:ty;)*) => {$($(
        #[track_caller]
        pub fn $name<T: value::Primitive>(left: Val<T>, right: Val<T>) -> Val<$result> {
            apply(Operation::$operation, &[left.0, right.0])
        }
    )*)*};
}

// The same for integers.
operations! {
    add: Add sub: Sub mul: Mul div: Div rem: Rem min: Min max: Max bitand: And bitor: Or -> T;
    eq: Eq ne: Ne lt: Lt le: Le -> bool;
}

#[track_caller]
pub fn shl<T: crate::Integer, U: crate::Integer>(value: Val<T>, amount: Val<U>) -> Val<T> {
    apply(Operation::Shl, &[value.0, cast::<u32, U>(amount).0])
}

#[track_caller]
pub fn shr<T: crate::Integer, U: crate::Integer>(value: Val<T>, amount: Val<U>) -> Val<T> {
    apply(Operation::Shr, &[value.0, cast::<u32, U>(amount).0])
}

#[track_caller]
pub fn select<T: value::Primitive>(condition: Val<bool>, then: Val<T>, otherwise: Val<T>) -> Val<T> {
    apply(Operation::Select, &[condition.0, then.0, otherwise.0])
}
