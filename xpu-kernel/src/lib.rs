//! Kernels that are written once, in Rust, run on every backend, and are launched with no `unsafe`.
//!
//! ```
//! use xpu_core::{Buffer, MemoryKind};
//!
//! #[xpu_kernel::kernel]
//! fn add_index(#[item] x: &mut u8, #[index] i: usize, step: u8) {
//!     *x += i as u8 * step;
//! }
//!
//! let queue = xpu_core::host::device().open()?.create_queue()?;
//! let mut bytes = Buffer::new(&queue, MemoryKind::Shared, 3)?; // or a vector of `xpu-usm`
//! add_index::launch(&queue, &mut bytes, 5)?;
//! assert_eq!(bytes.host_bytes()?, [0, 5, 10]);
//! # Ok::<(), xpu_core::Error>(())
//! ```
//!
//! An item writes only to its own element or row, or atomically, and each index is checked, so a kernel can neither
//! race nor leave its bounds. See [`macro@kernel`] for the parameters and the language.

// How it works. The macros turn a function into a host form and a symbolic form, both made of `lang`. The first launch on an engine
// runs the symbolic form, which drives the recorder (`record`). That checks each step, and leaves a program (`ir`), which `passes`
// lower and a `target` prints. `launch` builds that, or wraps the host form, and binds each call's arguments.
//
// Each folder uses only those before it: ir, passes, target, record, lang, launch.

// The macros' expansions name this crate.
extern crate self as xpu_kernel;

mod ir;
mod lang;
mod launch;
mod passes;
mod record;
mod target;

pub use half::{self, bf16, f16};
pub use lang::{
    Atomic, BinaryOp, Bins, Cells, Data, Expr, Float, Formula, Function, Group, InPlaceOp, Integer, Lanes, NdSlice,
    Numeric, Random, Tile, UnaryOp, Value, Word, approx,
    chain::{Chain, Chained, Dense, Sequence},
    dot4, philox, reinterpret,
};
pub use launch::{AsStages, Axes, Hardware, Readable, ReadableByReference, Rows, RowsMut, Shaped, Stages, Writable};
#[doc = include_str!("../docs/data.md")]
pub use xpu_kernel_macros::Data;
#[doc = include_str!("../docs/value.md")]
pub use xpu_kernel_macros::Value;
#[doc = include_str!("../docs/function.md")]
pub use xpu_kernel_macros::function;
#[doc = include_str!("../docs/kernel.md")]
pub use xpu_kernel_macros::kernel;
#[doc = include_str!("../docs/op.md")]
pub use xpu_kernel_macros::op;

/// The stages that a [`Chain`] is made of. Their types appear in those of chains.
pub mod stages {
    pub use crate::lang::chain::{Elements, Filter, LookUp, Map, Numbers, Search, Strided, Zip};
}

/// What the macros' expansions and our tests need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use xpu_core::{Device, Queue, Result};
    pub use xpu_kernel_macros::{FacadeData, FacadeValue, facade_function, facade_kernel, facade_op};

    #[cfg(feature = "interpreter")]
    pub use crate::launch::interpret;
    pub use crate::{
        Numeric,
        ir::Scalar,
        lang::{Data, Value},
        lang::{
            host, length_probe, methods, numbers,
            numbers::convert::{Convertible, Source},
            operator::{Capture, Captured, Captures, Form, Function, Op, Operator, declare_captures},
            ops, standard, symbolic,
            value::{
                Layout, Local, Omitted, data_type, load_at, load_data, local_type, store_at, store_data,
                unless_recursive,
            },
        },
        launch::{Binding, Bindings, Definition, Indexing, assume_systolic_arrays, multiplies_known_matrices, pose_as},
        passes::Style,
        record::Type,
    };
}
