//! Devices, engines, queues, buffers and kernels that do not depend on a backend, and the host backend.
//!
//! The handles here are safe: they check sizes, order work between queues, and keep memory alive while a device
//! uses it. Only launching a kernel and loading a native binary are `unsafe`. A backend implements the traits in
//! [`backend`] and repeats none of that.
//!
//! ```
//! use xpu_core::{Buffer, MemoryKind, host};
//!
//! let queue = host::device().open()?.create_queue()?;
//! let mut buffer = Buffer::new(&queue, MemoryKind::Device, 6)?;
//! queue.fill(buffer.span_mut(), b"abc")?;
//! let mut bytes = [0; 6];
//! queue.read(&mut bytes, buffer.span())?;
//! assert_eq!(&bytes, b"abcabc");
//! # Ok::<(), xpu_core::Error>(())
//! ```

pub mod backend;
pub mod host;

mod attachments;
mod context;
mod device;
mod engine;
mod error;
mod fork;
mod kernel;
mod memory;
mod nd_range;
mod order;
mod program;
mod queue;
mod rank;
#[cfg_attr(xpu_loom, path = "sync_model.rs")]
mod sync;
mod timeline;
mod trace_file;

pub use context::EngineId;
pub use device::{
    Arch, Backend, BackendId, ComputeCapability, Device, DeviceId, DeviceInfo, DeviceKind, DriverVersion,
    EngineFactory, Extensions, IntelGpu, IpVersion, MemorySupport, Partition, PciAddress, ProductFamily, Selector,
    Uuid, VendorId,
};
pub use engine::{Engine, EngineOptions};
pub use error::{Error, ErrorKind, Result};
pub use kernel::{Arg, ArgList, Kernel, KernelArg, KernelArgs, KernelLimits, Local, Null};
pub use memory::{Buffer, MemoryKind, MemoryRoute, NativeMemory, Span, SpanMut};
pub use nd_range::{NdRange, Sizes};
pub use order::QueueCounters;
pub use program::{Binary, CacheUsage, DiskCache, Program, Source};
pub use queue::{DeviceTimes, Event, Gate, Queue, QueueOptions};

/// What the other crates of xpu build on. They pin this crate's version, so it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        fork::is_forked_child,
        host::{
            memory::adopt_host_buffer,
            untyped::{Untyped, UntypedFunction, UntypedParameter},
            worker::poll_briefly,
        },
        kernel::{bytes_argument, launch_generated, set_only_written},
        memory::{Budget, Hole, LastUses, Paged, Recycling, Remains, Unmapped, allocate_within, with_owner},
        order::{FAULT_WORDS, FaultMessage, register_faults},
        sync::*,
        trace_file::TraceFile,
    };
}
