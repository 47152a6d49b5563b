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
//! The features `cuda`, `opencl` and `level-zero`, all on by default, each add a backend. None of them links a driver.
//! The feature `ndarray` moves that crate's arrays to and from a device.

pub mod bridge;
pub mod dlpack;

mod default;
mod discovery;
mod known_answers;

pub use bytemuck::{self, Pod, Zeroable};
pub use default::{default_device, default_engine, default_queue, passed_over};
pub use discovery::{backends, devices, factory, find_device};
pub use xpu_alloc as alloc;
pub use xpu_core::{
    Arch, Arg, ArgList, Backend, BackendId, Binary, Buffer, CacheUsage, ComputeCapability, Device, DeviceId,
    DeviceInfo, DeviceKind, DeviceTimes, DiskCache, DriverVersion, Engine, EngineFactory, EngineId, EngineOptions,
    Error, ErrorKind, Event, Extensions, Gate, IntelGpu, IpVersion, Kernel, KernelArg, KernelArgs, KernelLimits, Local,
    MemoryKind, MemoryRoute, MemorySupport, NativeMemory, NdRange, Null, Partition, PciAddress, ProductFamily, Program,
    Queue, QueueCounters, QueueOptions, Result, Selector, Sizes, Source, Span, SpanMut, Uuid, VendorId, backend, host,
};
#[cfg(feature = "cuda")]
pub use xpu_cuda as cuda;
#[doc(hidden)]
pub use xpu_kernel::__private;
/// Lets kernels use a `#[repr(C)]`, `Pod` struct, with the same layout on the host and on every device.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
/// #[repr(C)]
/// struct Body {
///     at: [f32; 3],
///     mass: f32,
/// }
/// ```
pub use xpu_kernel::__private::FacadeData as Data;
/// Lets kernels compute with a struct or an enum, and take it as an argument, as [`xpu_kernel::Value`](macro@xpu_kernel::Value)
/// describes.
///
/// ```
/// #[derive(Clone, Copy, xpu::Value)]
/// enum Loss {
///     Squared,
///     Huber { delta: f32 },
/// }
/// ```
pub use xpu_kernel::__private::FacadeValue as Value;
/// Makes a function, or all those of an `impl` or a trait, callable from kernels, in any crate, as [`xpu_kernel::function`] describes.
///
/// ```
/// #[xpu::function]
/// fn square<T: xpu::Float>(x: T) -> T {
///     x * x
/// }
///
/// assert_eq!(square(3.0), 9.0);
/// ```
pub use xpu_kernel::__private::facade_function as function;
/// Makes a function a kernel that runs on any backend. [`xpu_kernel::kernel`] has its parameters and its subset.
///
/// ```
/// #[xpu::kernel]
/// fn axpy(#[item] y: &mut f32, #[item] x: f32, a: f32) {
///     *y += a * x;
/// }
///
/// let queue = xpu::host::device().open()?.create_queue()?;
/// let x = xpu::UsmVec::from_slice(&queue, &[1.0, 2.0])?;
/// let mut y = xpu::UsmVec::filled(&queue, 2, 10.0)?;
/// axpy::launch(&queue, &mut y, &x, 2.0)?;
/// assert_eq!(y.to_vec()?, [12.0, 14.0]);
/// # Ok::<(), xpu::Error>(())
/// ```
pub use xpu_kernel::__private::facade_kernel as kernel;
/// Makes a closure an operator for [`Items`], as [`xpu_kernel::op`] describes.
///
/// ```
/// let queue = xpu::host::device().open()?.create_queue()?;
/// let bytes = xpu::UsmVec::from_slice(&queue, &[200u8, 100])?;
/// assert_eq!(bytes.items().map(xpu::op!(|b: u8| b as u64)).sum()?, 300);
/// # Ok::<(), xpu::Error>(())
/// ```
pub use xpu_kernel::__private::facade_op as op;
// These are the traits alone, without the derives of the same names.
pub use xpu_kernel::__private::{Data, Value};
pub use xpu_kernel::{
    AsStages, Atomic, Axes, BinaryOp, Bins, Cells, Chain, Chained, Dense, Expr, Float, Formula, Function, Group,
    Hardware, InPlaceOp, Integer, Lanes, NdSlice, Numeric, Random, Readable, ReadableByReference, Rows, RowsMut,
    Sequence, Shaped, Stages, Tile, UnaryOp, Word, Writable, approx, bf16, dot4, f16, half, philox, reinterpret,
    stages,
};
#[cfg(feature = "level-zero")]
pub use xpu_l0 as level_zero;
pub use xpu_math as math;
#[cfg(feature = "opencl")]
pub use xpu_ocl as opencl;
pub use xpu_usm::{
    CastError, DeviceItems, ElementIndex, HostVisible, IntoItems, Items, Kind, NdView, NdViewMut, Number, OnDevice,
    Pinned, Rectangle, Segments, Shared, UsmSlice, UsmSliceMut, UsmVec,
};

/// The names that most programs need.
pub mod prelude {
    pub use crate::{
        Device, Engine, Event, Group, Kernel, Local, NdRange, NdSlice, Null, OnDevice, Pinned, Program, Queue, Shared,
        Source, Tile, UsmSlice, UsmSliceMut, UsmVec, alloc::Allocator as _, op,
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
        batches: "docs/batches.md",
        cuda: "docs/cuda.md",
        devices: "docs/devices.md",
        guide: "docs/guide.md",
        kernels: "docs/kernels.md",
        math: "docs/math.md",
        memory: "docs/memory.md",
        rust_kernels: "docs/rust-kernels.md",
        shapes: "docs/shapes.md",
        tutorial: "docs/tutorial.md",
        released: "xpu/tests/released.md",
    }
}
