//! The kernel language: the types, methods and operators that a kernel's author touches.
//!
//! Each exists in two forms, as a user's function does. The host form computes, and is made of [`host`]. The symbolic form records,
//! and is made of [`symbolic`]. Most are written once, in the language itself, and the macros make both. A primitive gives each
//! form a body of its own, as `forms!({ host }, { symbolic })`.
//!
//! Nothing here is trusted for safety, apart from [`lanes`] and [`cells`], which only `unsafe` kernels have: the recorder checks whatever a symbolic form asks for.

#![allow(clippy::eq_op, reason = "only a NaN differs from itself")]

pub mod approx;
mod atomic;
mod carries;
mod cells;
pub(crate) mod chain;
mod formula;
mod group;
pub mod host;
mod iterators;
mod lanes;
pub(crate) mod math;
pub mod numbers;
pub(crate) mod operator;
pub mod ops;
mod option;
mod random;
mod shaped;
mod slices;
pub mod standard;
pub mod symbolic;
mod tile;
pub(crate) mod value;

pub use atomic::{Atomic, Word};
pub(crate) use carries::slots_for;
pub use cells::Cells;
pub use formula::{Expr, Formula};
pub use group::{Bins, Group};
pub use lanes::Lanes;
pub use numbers::{
    primitives::{dot4, reinterpret},
    traits::{Float, Integer, Numeric},
};
pub use operator::{BinaryOp, Function, InPlaceOp, UnaryOp};
pub use random::{Random, philox};
pub use shaped::NdSlice;
pub use tile::Tile;
pub use value::{Data, Value};

/// The traits that give Rust's own types their methods in a kernel. Each form imports them all.
pub mod methods {
    pub use super::{
        host::Receiver as _,
        iterators::{
            AdaptorSymbolics as _, Adaptors as _, Consumers as _, IntoIterators as _, SourceSymbolics as _,
            Sources as _,
        },
        ops::{Compared as _, Conversions as _, Copies as _, Index as _, IndexMut as _, Orderings as _, Ranked as _},
        option::{Booleans as _, MutableOptions as _, NestedOptions as _, Options as _, SharedOptions as _},
        slices::{ArrayLength as _, Arrays as _, ClosedRanges as _, Ranges as _, Slices as _},
    };
}

/// What shows whether Rust would find a `len` for an array before it comes to the slice's.
pub mod length_probe {
    pub use super::slices::UnclaimedLength as _;
}
