//! The CUDA backend of xpu. It opens NVIDIA's driver at run time, for CUDA 12 or later, and needs no toolkit.
//!
//! Programs may be OpenCL C, PTX, cubins, or CUDA C where NVRTC is installed.
//!
//! ```
//! use xpu_core::{Buffer, MemoryKind};
//!
//! let backend = xpu_cuda::backend();
//! if let Err(reason) = backend.status() {
//!     println!("no CUDA device: {reason}");
//! }
//! for device in backend.devices() {
//!     let queue = device.open()?.create_queue()?;
//!     let mut buffer = Buffer::new(&queue, MemoryKind::Device, 1024)?;
//!     queue.fill(buffer.span_mut(), &1.0f32.to_ne_bytes())?;
//!     queue.finish()?;
//! }
//! # Ok::<(), xpu_core::Error>(())
//! ```
//!
//! Engines use the device's primary context, as the CUDA runtime does, so cuBLAS, NCCL and PyTorch can use their
//! memory and streams. Every call leaves the thread's current context as it found it.

// The files, from the bottom up:
// - `loader` and `error` call the driver, and `info` says what a device is.
// - `context` is what every object shares and keeps alive. Each driver call is made through the guard that makes it
//   current. `release` frees what CUDA can free only by waiting for the whole device, and `exclusion` keeps such
//   waits apart from gates.
// - `compilers` and `ptx` turn source into PTX, which `module` loads.
// - `memory`, `pages`, `event`, `gate`, `program`, `kernel` and `queue` implement core's traits. A queue sends its
//   copies and fills through `transfer`, and its launches through `batch` and `graph`.
// - `engine`, `device` and `adopt` build those objects.

mod adopt;
mod batch;
mod clock;
mod compilers;
mod context;
mod device;
mod engine;
mod error;
mod event;
mod exclusion;
mod foreign;
mod gate;
mod graph;
mod grid;
mod info;
mod kernel;
mod loader;
mod memory;
mod module;
mod pages;
mod peer;
mod program;
mod ptx;
mod queue;
mod release;
mod stream;
mod tensor_map;
mod transfer;

use std::sync::LazyLock;

pub use adopt::{adopt_buffer, adopt_engine, adopt_queue};
use xpu_core::{Backend, BackendId};

/// What the facade's DLPack needs. That pins this crate's version, so this may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::foreign::{dropped_between_gates, make_stream_wait, wait_for_device};
}

/// The devices that `CUDA_VISIBLE_DEVICES` leaves, in CUDA's order, or why there are none. The first call looks for them.
pub fn backend() -> &'static Backend {
    static BACKEND: LazyLock<Backend> = LazyLock::new(|| Backend::new(BackendId::CUDA, device::discover()));
    &BACKEND
}
