//! The kernels' copies of Rust's operator traits. An operator in a kernel calls the method of one of these, and
//! `#[function]` on a user's implementation of Rust's trait implements the copy too.

#![allow(missing_docs, reason = "only the macros use these")]

mod comparisons;

pub use comparisons::*;
use half::{bf16, f16};
use xpu_kernel_macros::{extension, mirror};

use super::{
    host::{Receiver, fault::require},
    numbers::{
        convert::Source,
        primitives::{Arithmetic, negated},
    },
    symbolic::{self, apply, dereference},
    value::{Local, Primitive},
};
use crate::{
    Integer, Numeric, Value,
    ir::{Operation, Site},
};

/// An integer or `bool`.
pub trait Bitwise:
    Primitive
    + std::ops::BitAnd<Output = Self>
    + std::ops::BitOr<Output = Self>
    + std::ops::BitXor<Output = Self>
    + std::ops::Not<Output = Self>
{
}

impl<T: Integer> Bitwise for T {}
impl Bitwise for bool {}

/// Declares an operator and its assignment.
macro_rules! declare {
    ($($Trait:ident $method:ident $symbol:literal, $Assign:ident $assign:ident;)*) => {$(
        #[mirror]
        #[diagnostic::on_unimplemented(
            message = "a kernel has no such operator for `{Self}` and `{Rhs}`",
            note = "for a type of your own, put `#[xpu::function]` on the operator's `impl`"
        )]
        #[doc = $symbol]
        pub trait $Trait<Rhs = Self> {
            type Output;

            fn $method(self, other: Rhs) -> Self::Output;
        }

        #[mirror]
        #[diagnostic::on_unimplemented(
            message = "a kernel has no such assignment of `{Rhs}` to `{Self}`",
            note = "for a type of your own, put `#[xpu::function]` on the operator's `impl`"
        )]
        pub trait $Assign<Rhs = Self> {
            fn $assign(&mut self, other: Rhs);
        }
    )*};
}

declare! {
    Add add "+", AddAssign add_assign;
    Sub sub "-", SubAssign sub_assign;
    Mul mul "*", MulAssign mul_assign;
    Div div "/", DivAssign div_assign;
    Rem rem "%", RemAssign rem_assign;
    BitAnd bitand "&", BitAndAssign bitand_assign;
    BitOr bitor "|", BitOrAssign bitor_assign;
    BitXor bitxor "^", BitXorAssign bitxor_assign;
    Shl shl "<<", ShlAssign shl_assign;
    Shr shr ">>", ShrAssign shr_assign;
}

#[inline(always)]
#[track_caller]
fn divisor<T: Numeric>(b: T) -> super::host::Outcome<T> {
    require(T::SCALAR.is_float() || b != T::ZERO, Site::DIVISION).map(|()| b)
}

/// Implements an operator and its assignment for two operands of one type, and for references to Rust's numbers.
///
/// One implementation serves all values, so that rustc infers both types from either, as it does for its own operators.
macro_rules! implement {
    ($bound:ident $types:tt; $($Trait:ident $method:ident, $Assign:ident $assign:ident, $operation:ident, |$a:ident, $b:ident| $host:expr;)*) => {$(
        implement!(@ [T: $bound] T, T, T, [$Trait $method, $operation], |$a, $b| $host);
        implement!(@assign [T: $bound] T, T, [$Assign $assign, $operation], |$a, $b| $host);
        implement!(@references $types [$Trait $method, $operation] [$Assign $assign, $operation], |$a, $b| $host);
    )*};
    (@references [$($type:ty)*] $operator:tt $assignment:tt, |$a:ident, $b:ident| $host:expr) => {$(
        implement!(@ [] &$type, $type, $type, $operator, |$a, $b| $host);
        implement!(@ [] $type, &$type, $type, $operator, |$a, $b| $host);
        implement!(@ [] &$type, &$type, $type, $operator, |$a, $b| $host);
        implement!(@assign [] $type, &$type, $assignment, |$a, $b| $host);
    )*};
    (@ [$($generics:tt)*] $left:ty, $right:ty, $type:ty, [$Trait:ident $method:ident, $operation:ident], |$a:ident, $b:ident| $host:expr) => {
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $Trait<$right> for $left {
            type Output = $type;

            fn $method(self, other: $right) -> $type {
                forms!({ let ($a, $b): ($type, $type) = (self.xpu_value(), other.xpu_value()); Ok($host) }, {
                    apply(Operation::$operation, &[self.id(), other.id()])
                })
            }
        }
    };
    (@assign [$($generics:tt)*] $type:ty, $right:ty, [$Assign:ident $assign:ident, $operation:ident], |$a:ident, $b:ident| $host:expr) => {
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $Assign<$right> for $type {
            fn $assign(&mut self, other: $right) {
                forms!({ let ($a, $b): ($type, $type) = (*self, other.xpu_value()); *self = $host; Ok(()) }, {
                    symbolic::assign(dereference(self), apply(Operation::$operation, &[self.id(), other.id()]))
                })
            }
        }
    };
}

implement! { Numeric [u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64];
    Add add, AddAssign add_assign, Add, |a, b| Arithmetic::plus(a, b);
    Sub sub, SubAssign sub_assign, Sub, |a, b| Arithmetic::minus(a, b);
    Mul mul, MulAssign mul_assign, Mul, |a, b| Arithmetic::times(a, b);
    Div div, DivAssign div_assign, Div, |a, b| Arithmetic::quotient(a, divisor(b)?);
    Rem rem, RemAssign rem_assign, Rem, |a, b| Arithmetic::remainder(a, divisor(b)?);
}

implement! { Bitwise [u8 u16 u32 u64 usize i8 i16 i32 i64 isize bool];
    BitAnd bitand, BitAndAssign bitand_assign, And, |a, b| a & b;
    BitOr bitor, BitOrAssign bitor_assign, Or, |a, b| a | b;
    BitXor bitxor, BitXorAssign bitxor_assign, Xor, |a, b| a ^ b;
}

macro_rules! shifts {
    ($($Trait:ident $method:ident, $Assign:ident $assign:ident, $symbol:tt $host:ident;)*) => {$(
        #[mirror]
        impl<T: Integer, U: Integer> $Trait<U> for T {
            type Output = T;

            fn $method(self, amount: U) -> T {
                forms!({ Ok(T::$host(self, super::host::cast(amount))) }, { symbolic::$method(self, amount) })
            }
        }

        #[mirror]
        impl<T: Integer, U: Integer> $Assign<U> for T {
            fn $assign(&mut self, amount: U) {
                *self = *self $symbol amount;
            }
        }

        shifts!(@references $Trait $method $symbol, u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
    )*};
    (@references $Trait:ident $method:ident $symbol:tt, $($type:ty)*) => {$(
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl<U: Integer> $Trait<U> for &$type {
            type Output = $type;

            fn $method(self, amount: U) -> $type {
                *self $symbol amount
            }
        }
    )*};
}

shifts! {
    Shl shl, ShlAssign shl_assign, << shifted_left;
    Shr shr, ShrAssign shr_assign, >> shifted_right;
}

#[mirror]
#[diagnostic::on_unimplemented(
    message = "a kernel cannot negate `{Self}`",
    note = "for a type of your own, put `#[xpu::function]` on its `impl Neg`"
)]
pub trait Neg {
    type Output;

    fn neg(self) -> Self::Output;
}

#[mirror]
#[diagnostic::do_not_recommend]
impl<T: Numeric + std::ops::Neg> Neg for T {
    type Output = T;

    fn neg(self) -> T {
        negated(self)
    }
}

macro_rules! negated_references {
    ($($type:ty)*) => {$(
        #[mirror]
        #[diagnostic::do_not_recommend]
        impl Neg for &$type {
            type Output = $type;

            fn neg(self) -> $type {
                negated(*self)
            }
        }
    )*};
}

negated_references!(i8 i16 i32 i64 isize f16 bf16 f32 f64);

#[mirror]
#[diagnostic::on_unimplemented(
    message = "a kernel has no `!` for `{Self}`",
    note = "put `*` before a reference, or `#[xpu::function]` on your `impl Not`"
)]
pub trait Not {
    type Output;

    fn not(self) -> Self::Output;
}

#[mirror]
#[diagnostic::do_not_recommend]
impl<T: Bitwise> Not for T {
    type Output = T;

    fn not(self) -> T {
        forms!({ Ok(!self) }, { apply(Operation::Not, &[self.id()]) })
    }
}

#[mirror]
pub trait Index<Position> {
    type Output: ?Sized;

    fn index(&self, position: Position) -> &Self::Output;
}

#[mirror]
pub trait IndexMut<Position>: Index<Position> {
    fn index_mut(&mut self, position: Position) -> &mut Self::Output;
}

#[mirror]
#[diagnostic::on_unimplemented(
    message = "a kernel cannot make `{Self}` from `{T}`",
    note = "for a type of your own, put `#[xpu::function]` on its `impl From`"
)]
pub trait From<T>: Sized {
    fn from(value: T) -> Self;
}

#[mirror]
#[diagnostic::do_not_recommend]
impl<T: Source, U: Numeric + std::convert::From<T>> From<T> for U {
    fn from(value: T) -> U {
        value as U
    }
}

#[extension(Conversions)]
impl<T: Local> T {
    fn into<U: self::From<T>>(self) -> U {
        forms!({ U::operator_from_in_a_kernel(self) }, { U::operator_from_symbolic(self) })
    }
}

#[extension(Copies)]
impl<T: Value> T {
    fn clone(&self) -> T {
        *self
    }
}
