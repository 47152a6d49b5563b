//! What a kernel's twin is made of: a typed handle for each value, and a function for each construct.
//!
//! The types are there so that rustc infers the same for the twin as for the host form, and reports what lies outside
//! the subset. Safety does not depend on them: see [`crate::record`].

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod flow;
mod group;
mod numbers;
pub mod parameter;
mod sweep;

use std::{marker::PhantomData, ops::Deref};

pub use flow::*;
pub use group::*;
pub use numbers::*;
pub use sweep::*;

pub use crate::host::numbers::{float::twin::*, integer::twin::*, numeric::twin::*};
use crate::{
    ir::{Site, Type},
    record::{Id, step},
    value::Value,
};

/// A value of type `T`, or a place that holds one.
pub struct Val<T: ?Sized>(Id, PhantomData<fn(&T)>);

/// A `&T` or `&mut T`. Which place it is of is fixed while recording, so a device never holds a pointer.
pub struct Ref<T: ?Sized>(Val<T>);

macro_rules! copy {
    ($($handle:ident)*) => {$(
        impl<T: ?Sized> Clone for $handle<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $handle<T> {}
    )*};
}
copy!(Val Ref);

impl<T: ?Sized> Deref for Ref<T> {
    type Target = Val<T>;

    fn deref(&self) -> &Val<T> {
        &self.0
    }
}

impl<T: ?Sized> Val<T> {
    fn new(id: Id) -> Self {
        Self(id, PhantomData)
    }

    pub fn id(&self) -> Id {
        self.0
    }

    /// The same handle, for generic code that has found out its type. The recorder refuses a wrong claim.
    pub fn known_as<U>(self) -> Val<U> {
        Val::new(self.0)
    }

    /// Reads it, through any references.
    pub fn value(&self) -> Self {
        Self::new(read(self.0))
    }

    /// `part` is never called. It tells rustc the field's type.
    pub fn field<F>(&self, name: &'static str, _part: impl FnOnce(&T) -> &F) -> Val<F> {
        Val::new(field(self.0, name))
    }
}

impl<T> Val<T> {
    /// Stands for the value in code that only tells rustc a type, and never runs.
    pub fn witness(self) -> T {
        unreachable!("a twin has no values")
    }
}

// These are not generic, so that users' crates do not compile a copy for each type.
fn read(id: Id) -> Id {
    step(|recorder| recorder.read(id))
}

fn field(id: Id, name: &str) -> Id {
    step(|recorder| recorder.field(id, name))
}

/// What variables of both kinds do.
pub trait Handle: Copy {
    type Target: ?Sized;

    fn read(self) -> Self;
    /// `let name = self`
    fn bind(self, name: &'static str) -> Self;
    /// `let mut name = self`
    fn bind_mut(self, name: &'static str) -> Self;
    fn borrow(self) -> Ref<Self::Target>;
}

impl<T: ?Sized> Handle for Val<T> {
    type Target = T;

    fn read(self) -> Self {
        self.value()
    }

    fn bind(self, name: &'static str) -> Self {
        fn bind(id: Id, name: &'static str) -> Id {
            step(|recorder| recorder.read(id).and_then(|id| recorder.name(id, name)))
        }
        Self::new(bind(self.0, name))
    }

    fn bind_mut(self, name: &'static str) -> Self {
        fn bind_mut(id: Id, name: &'static str) -> Id {
            step(|recorder| recorder.variable(id, name))
        }
        Self::new(bind_mut(self.0, name))
    }

    /// A temporary gets a name, since it can now be used more than once.
    fn borrow(self) -> Ref<T> {
        fn borrow(id: Id) -> Id {
            step(|recorder| recorder.name(id, "borrowed"))
        }
        Ref(Self::new(borrow(self.0)))
    }
}

impl<T: ?Sized> Handle for Ref<T> {
    type Target = T;

    fn read(self) -> Self {
        self
    }

    fn bind(self, _: &'static str) -> Self {
        self
    }

    fn bind_mut(self, _: &'static str) -> Self {
        self
    }

    fn borrow(self) -> Self {
        self
    }
}

/// Tells a value from a reference, where only a value will do.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot store, return or reassign a reference or a slice, nor choose one in a branch",
    note = "work with the index instead, and borrow with `let` or in a call"
)]
pub trait Stored<T>: Copy {
    fn stored(self) -> Val<T>;
}

#[diagnostic::do_not_recommend]
impl<T> Stored<T> for Val<T> {
    fn stored(self) -> Self {
        self
    }
}

/// A reference that coerces to `&[T]`.
pub trait IntoSlice<T>: Copy {
    fn into_slice(self) -> Ref<[T]>;
}

impl<T> IntoSlice<T> for Ref<[T]> {
    fn into_slice(self) -> Self {
        self
    }
}

impl<T, const N: usize> IntoSlice<T> for Ref<[T; N]> {
    fn into_slice(self) -> Ref<[T]> {
        Ref(Val::new(self.id()))
    }
}

fn element(id: Id, index: Id, site: Site) -> Id {
    step(|recorder| recorder.element(id, index, site))
}

fn range(id: Id, start: Id, end: Option<Id>, inclusive: bool, site: Site) -> Id {
    step(|recorder| recorder.range(id, start, end, inclusive, site))
}

fn len(id: Id) -> Id {
    step(|recorder| recorder.len(id))
}

macro_rules! elements {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T, $($generics)*> Val<$type> {
            #[track_caller]
            pub fn at(&self, index: Val<usize>) -> Val<T> {
                Val::new(element(self.0, index.0, Site::here(Site::INDEX)))
            }

            #[track_caller]
            pub fn range(&self, start: Val<usize>, end: Option<Val<usize>>, inclusive: bool) -> Val<[T]> {
                Val::new(range(self.0, start.0, end.map(|end| end.0), inclusive, Site::here(Site::RANGE)))
            }

            pub fn len(&self) -> Val<usize> {
                Val::new(len(self.0))
            }

            pub fn is_empty(&self) -> Val<bool> {
                eq(self.len(), constant(0))
            }
        }
    )*};
}

elements! {
    [] [T];
    [const N: usize] [T; N];
}

pub fn constant<T: Value>(value: T) -> Val<T> {
    fn constant(ty: Type, scalars: Vec<u64>) -> Id {
        step(|recorder| recorder.constant(ty, scalars))
    }
    let mut scalars = Vec::new();
    value.flatten(&mut scalars);
    Val::new(constant(T::kernel_type(), scalars))
}

pub fn unit() -> Val<()> {
    Val::new(Id::default())
}

/// A variable that is set later.
pub fn declare<T: Value>(name: &'static str) -> Val<T> {
    fn declare(name: &'static str, ty: Type) -> Id {
        step(|recorder| recorder.declare(name, ty))
    }
    Val::new(declare(name, T::kernel_type()))
}

pub fn assign<T>(target: impl Stored<T>, value: impl Stored<T>) -> Val<()> {
    store(target.stored().0, value.stored().0);
    unit()
}

fn store(target: Id, value: Id) {
    step(|recorder| recorder.assign(target, value));
}

/// A struct, tuple or array of named parts, with any other fields from `rest`. `whole` only tells rustc its type.
pub fn aggregate<T: Value>(parts: &[(&str, Id)], rest: Option<Id>, _whole: impl FnOnce() -> T) -> Val<T> {
    fn aggregate(ty: Type, parts: &[(&str, Id)], rest: Option<Id>) -> Id {
        step(|recorder| recorder.aggregate(ty, parts, rest))
    }
    Val::new(aggregate(T::kernel_type(), parts, rest))
}

pub fn repeat<T: Value, const N: usize>(element: Val<T>, _len: [(); N]) -> Val<[T; N]> {
    Val::new(step(|recorder| recorder.repeat(element.0, N)))
}

/// Insists on an array. A pattern for a slice would have to test its length.
pub fn array<T, const N: usize>(array: Val<[T; N]>) -> Val<[T; N]> {
    array
}
