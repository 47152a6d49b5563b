//! How a call finds its method's symbolic form, and how references coerce on the way.
//!
//! A method's finder has its receiver, and is never called. Its result's type, a [`Found`], says what rustc has chosen.

use std::marker::PhantomData;

use super::{Id, Val, steps};

#[diagnostic::on_unimplemented(message = "in a kernel only a reference can be dereferenced, and `{Self}` is none")]
pub trait Pointer {
    type Target: ?Sized;
}

impl<T: ?Sized> Pointer for &T {
    type Target = T;
}

impl<T: ?Sized> Pointer for &mut T {
    type Target = T;
}

/// A type from which dereferencing, and then taking an array as a slice, comes to a `T`.
#[diagnostic::on_unimplemented(
    message = "expected `{T}`, and found `{Self}`",
    note = "a kernel follows references, but no `Deref` of your own"
)]
pub trait Reaches<T: ?Sized> {
    /// The dereferences, and whether an array becomes a slice.
    const STEPS: (usize, bool);
}

macro_rules! reaches {
    ($($count:literal: $([$($borrows:tt)*])*;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl<T: ?Sized> Reaches<T> for $($borrows)* T {
            const STEPS: (usize, bool) = ($count, false);
        }

        #[diagnostic::do_not_recommend]
        impl<T, const N: usize> Reaches<[T]> for $($borrows)* [T; N] {
            const STEPS: (usize, bool) = ($count, true);
        }
    )*)*};
}

reaches! {
    0: [];
    1: [&] [&mut];
    2: [& &] [& &mut] [&mut &] [&mut &mut];
    3: [& & &];
}

#[track_caller]
fn reach(mut place: Id, (dereferences, is_unsized): (usize, bool)) -> Id {
    for _ in 0..dereferences {
        place = steps::dereference(place);
    }
    if is_unsized { steps::elements(place) } else { place }
}

/// A reference as one of another type.
#[track_caller]
pub fn coerce<To: Pointer, From: Pointer<Target: Reaches<To::Target>>>(reference: Val<From>) -> Val<To> {
    Val::of(match <From::Target as Reaches<To::Target>>::STEPS {
        (0, false) => reference.id(),
        more => steps::borrow(reach(steps::dereference(reference.id()), more)),
    })
}

/// The method belongs to the type `Own`, takes it in the way `How`, and has its symbolic form behind the relay `R`.
pub struct Found<R, Own: ?Sized, How>(PhantomData<(R, *const Own, How)>);

/// Holds a method's `self`, and has a method of the same name that calls the symbolic form.
pub trait Relay {
    fn of(receiver: Id) -> Self;
}

/// A way to take a receiver.
pub trait Takes {
    fn take(place: Id) -> Id;
}

/// What Rust finds if no trait in scope has a method of the name.
pub struct Unclaimed;

#[diagnostic::on_unimplemented(
    message = "this method comes from a trait that is not marked, and kernels have one of their own with its name",
    note = "put `#[xpu::function]` on the trait and its `impl`, or rename the method"
)]
pub trait Agrees<RustsResult> {}

macro_rules! ways {
    ($($(#[$doc:meta])* $name:ident: $step:ident, [$($generics:tt)*] $result:ty;)*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl Takes for $name {
            #[track_caller]
            fn take(place: Id) -> Id {
                steps::$step(place)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Agrees<$result> for $name {}
    )*};
}

ways! {
    ByValue: read, [T] T;
    ByRef: borrow, [T] T;
    ByMut: borrow_mut, [T] T;
    /// By value, for a method that the type has only in kernels.
    Lent: read, [] Unclaimed;
    LentInPlace: borrow, [] Unclaimed;
}

/// Compiles only if Rust itself, whose call gives the second type, would not find another method.
pub fn agree<R, Own: ?Sized, How: Agrees<T>, T>(found: Found<R, Own, How>, _: T) -> Found<R, Own, How> {
    found
}

#[track_caller]
pub fn receive<T: ?Sized + Reaches<Own>, R: Relay, Own: ?Sized, How: Takes>(
    receiver: Val<T>,
    _: Val<Found<R, Own, How>>,
) -> R {
    R::of(How::take(reach(receiver.id(), T::STEPS)))
}
