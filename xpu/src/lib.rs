//! The runtime layer under an ML or numeric library: devices, engines, kernels, pooled memory and a growable device
//! vector, over OpenCL, Level Zero and CUDA, with a host backend for machines that have none of them.
//!
//! ```
//! use xpu::prelude::*;
//!
//! let queue = xpu::host::device().open()?.create_queue()?; // or xpu::default_queue()?
//! let mut values = UsmVec::from_slice(&queue, &[1.0f32, 2.0])?;
//! values.resize(3, 7.0)?;
//! assert_eq!(values.to_vec()?, [1.0, 2.0, 7.0]);
//! # Ok::<(), xpu::Error>(())
//! ```
//!
//! The features `opencl` and `level-zero`, both on by default, each add a backend. So does `cuda`, which then takes
//! NVIDIA's cards from OpenCL. None of them links a driver.

pub mod bridge;

mod discovery;

pub use bytemuck::{self, Pod, Zeroable};
pub use discovery::{backends, default_device, default_engine, default_queue, devices, factory, find_device};
pub use xpu_alloc as alloc;
pub use xpu_core::*;
#[cfg(feature = "cuda")]
pub use xpu_cuda as cuda;
#[cfg(feature = "level-zero")]
pub use xpu_l0 as level_zero;
#[cfg(feature = "opencl")]
pub use xpu_ocl as opencl;
pub use xpu_usm::*;

/// The names that most programs need.
pub mod prelude {
    pub use crate::{
        Device, Engine, Event, Kernel, Local, NdRange, Null, OnDevice, Pinned, Program, Queue, Shared, Source,
        UsmSlice, UsmSliceMut, UsmVec, alloc::Allocator as _,
    };
}

/// Compiles and runs the manual's examples.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(#[doc = include_str!(concat!("../../", $path))] mod $name {})*};
    }

    pages! {
        readme: "README.md",
        adding_a_backend: "docs/adding-a-backend.md",
        algorithms: "docs/algorithms.md",
        allocator: "docs/allocator.md",
        backends: "docs/backends.md",
        devices: "docs/devices.md",
        kernels: "docs/kernels.md",
        memory: "docs/memory.md",
    }
}
