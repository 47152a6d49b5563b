//! The Level Zero backend of xpu. It opens the loader at run time, and does not depend on OpenCL.
//!
//! Programs may be SPIR-V, native binaries, or OpenCL C where Intel's `libocloc` or a current driver is installed.
//!
//! ```
//! use xpu_core::{Buffer, MemoryKind};
//!
//! let backend = xpu_l0::backend();
//! if let Err(reason) = backend.status() {
//!     println!("no Level Zero device: {reason}");
//! }
//! for device in backend.devices() {
//!     let queue = device.open()?.create_queue()?;
//!     let mut buffer = Buffer::new(&queue, MemoryKind::Device, 1024)?;
//!     queue.fill(buffer.span_mut(), &1.0f32.to_ne_bytes())?;
//!     queue.finish()?;
//! }
//! # Ok::<(), xpu_core::Error>(())
//! ```

// The files, from the bottom up:
// - `loader` and `error` call the driver, and `info`, `intel` and `clock` say what a device is.
// - `context` and `module` own the driver's objects that others depend on. Level Zero counts no references, so each
//   object holds its parent in an `Arc`, and is destroyed first.
// - `memory`, `pages`, `event`, `program`, `kernel` and `queue` implement core's traits. `compiler` and `ocloc` turn
//   OpenCL C into SPIR-V.
// - `engine`, `device` and `adopt` build those objects.

mod adopt;
mod clock;
mod compiler;
mod context;
mod device;
mod engine;
mod error;
mod event;
mod info;
mod intel;
mod kernel;
mod loader;
mod memory;
mod module;
mod ocloc;
mod pages;
mod program;
mod queue;

use std::sync::LazyLock;

pub use adopt::{adopt_buffer, adopt_engine, adopt_queue};
use xpu_core::{Backend, BackendId};

/// The devices of every Level Zero GPU driver, or why there are none. The first call looks for them.
pub fn backend() -> &'static Backend {
    static BACKEND: LazyLock<Backend> = LazyLock::new(|| Backend::new(BackendId::LEVEL_ZERO, device::discover()));
    &BACKEND
}
