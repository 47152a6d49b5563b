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
//! race nor leave its bounds. See [`macro@kernel`] for the parameters and the subset of Rust.

// How it works. The macros turn a function into a host form (`host`) and a twin (`twin`). The first launch on an engine
// runs the twin, which drives the recorder (`record`). That checks each step, and leaves a record (`ir`), from which
// `print` writes OpenCL C. `launch` builds that, or wraps the host form, and binds each call's arguments.

mod arguments;
mod atomic;
mod group;
mod host;
mod ir;
mod launch;
mod number;
mod operator;
mod print;
mod record;
mod twin;
mod value;

pub use arguments::{Readable, Rows, RowsMut, Writable};
pub use atomic::{Atomic, Word};
pub use group::{Bins, Group};
pub use half::{self, bf16, f16};
pub use number::{Float, Integer, Numeric};
pub use operator::{BinaryOp, InPlaceOp, UnaryOp};
pub use value::{Data, Value};
#[doc = include_str!("../docs/data.md")]
pub use xpu_kernel_macros::Data;
#[doc = include_str!("../docs/function.md")]
pub use xpu_kernel_macros::function;
#[doc = include_str!("../docs/kernel.md")]
pub use xpu_kernel_macros::kernel;
#[doc = include_str!("../docs/op.md")]
pub use xpu_kernel_macros::op;

/// What the macros' expansions, the other crates of xpu and our tests need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use xpu_core::{Device, Queue, Result};
    pub use xpu_kernel_macros::{FacadeData, facade_function, facade_kernel, facade_op};

    pub use crate::{
        host::pool::{map_parts, thread_count},
        ir::{Scalar, Type},
        launch::{Binding, Definition, launch_forms},
        operator::{Captured, Captures, Form, Op, Operator},
        print::Style,
    };

    pub mod host {
        pub use crate::host::*;
    }

    pub mod twin {
        pub use crate::twin::*;
    }

    pub fn field_type<T: crate::Data>() -> Type {
        T::kernel_type()
    }
}
