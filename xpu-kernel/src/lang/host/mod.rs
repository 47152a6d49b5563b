//! What a kernel's host form is made of.
//!
//! The host form is the user's function, with each operator, method and index replaced by its form that returns an
//! [`Outcome`]. It is safe Rust. Integers wrap in debug builds too, and nothing unwinds.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod chunk;
pub(crate) mod copies;
pub(crate) mod fault;
pub(super) mod products;

pub use chunk::Chunk;
pub(crate) use chunk::{Part, Parts};
pub use fault::{Fault, Outcome, fail, fault_with, or_panic};

use super::value::{Local, Value};
pub use super::{iterators::iterate, numbers::convert::cast, ops, symbolic::unmarked};

/// Copies a method's receiver out, through any references.
pub trait Receiver: Copy {
    #[inline(always)]
    fn xpu_value(&self) -> Self {
        *self
    }
}

impl<T: Value> Receiver for T {}

/// For a kernel for lanes: the result of a call, or zeros if it has faulted.
#[inline(always)]
pub fn attempted<T: Value>(outcome: Outcome<T>) -> Outcome<T> {
    #[cold]
    fn zeros<T: Value>() -> T {
        T::load_bytes(&vec![0; T::LAYOUT.size])
    }
    Ok(outcome.unwrap_or_else(|_| zeros()))
}

/// Keeps a closure from being `Copy`.
pub struct StateOfItsOwn;

pub fn print<V: Local>(values: V, format: fn(V::Plain) -> String) {
    print!("{}", format(values.plain()));
}

/// rustc refuses a macro's name as ambiguous if a glob import gives it one meaning, and an outer scope another.
pub mod macros {
    pub use std::{
        assert, assert_eq, assert_ne, debug_assert, debug_assert_eq, debug_assert_ne, matches, panic, print, println,
        todo, unimplemented, unreachable,
    };
}
