//! Makes sure that a name which a kernel takes for one of Rust's own is not the user's.
//!
//! The macros replace `x.abs()` by name. Beside that they put the same call as Rust would make it, in code that never
//! runs, with a fallback method of that name in scope which any other method outranks. If that call gives [`Fallback`], no
//! method had the name. Otherwise it must be one that the receiver's type [provides](Provides) in every program.

use half::{bf16, f16};

use crate::{Integer, Value, value::Primitive};

/// What the fallback method gives.
pub struct Fallback;

/// The receivers that the fallback method is for.
pub trait Subject {}

impl<T: Primitive> Subject for T {}
impl<T, const N: usize> Subject for [T; N] {}

/// Says that a type has the methods of a class, whatever traits are in scope.
pub trait Provides<Class> {}

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident: $($type:ty)*;)*) => {$(
        $(#[$doc])*
        pub enum $class {}
        $(impl Provides<$class> for $type {})*
    )*};
}

classes! {
    /// The methods that each of Rust's numbers has, if a kernel has them for it.
    Numbers: u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64;
    Integers: u8 u16 u32 u64 usize i8 i16 i32 i64 isize;
    Unsigned: u8 u16 u32 u64 usize;
    Signed: i8 i16 i32 i64 isize f32 f64;
    Signs: i8 i16 i32 i64 isize f32 f64 f16 bf16;
    Floats: f32 f64 f16 bf16;
    Halves: f16 bf16;
    /// Integers have these from `Ord`, and so has a type parameter that is bound to be one.
    Ordered: f32 f64 f16 bf16;
    Slices: ;
}

impl<T: Integer> Provides<Ordered> for T {}
impl<T> Provides<Slices> for &[T] {}

#[diagnostic::on_unimplemented(
    message = "this method of `{Receiver}` comes from a trait, and a kernel has its own of that name",
    note = "rename yours, or write it as a free `#[xpu::function]`"
)]
pub trait IsBuiltIn<Class, Receiver> {}

#[diagnostic::do_not_recommend]
impl<Class, Receiver> IsBuiltIn<Class, Receiver> for Fallback {}
#[diagnostic::do_not_recommend]
impl<Class, Receiver: Provides<Class>, T: Value> IsBuiltIn<Class, Receiver> for T {}

pub fn is_built_in<Class, Receiver, Outcome: IsBuiltIn<Class, Receiver>>(_: &Receiver, _: Outcome) {}

/// Another value of the same type.
pub fn like<T>(_: &T) -> T {
    any()
}

pub fn any<T>() -> T {
    unreachable!("this only tells rustc a type")
}

/// Gives an array or a slice through any references, as the type that a method call on it starts its search with.
pub trait Sequence {
    type Receiver<'a>
    where
        Self: 'a;

    fn xpu_receiver(&self) -> Self::Receiver<'_> {
        any()
    }
}

impl<T> Sequence for [T] {
    type Receiver<'a>
        = &'a [T]
    where
        T: 'a;
}

impl<T, const N: usize> Sequence for [T; N] {
    type Receiver<'a>
        = Self
    where
        T: 'a;
}

/// rustc refuses a macro's name as ambiguous if a glob import gives it one meaning, and an outer scope another.
pub mod macros {
    pub use std::{
        assert, assert_eq, assert_ne, debug_assert, debug_assert_eq, debug_assert_ne, matches, panic, todo,
        unimplemented, unreachable,
    };
}
