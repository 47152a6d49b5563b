//! The OpenCL backend of xpu, for OpenCL 1.2 and later. The loader is opened at run time.
//!
//! ```
//! match xpu_ocl::backend().devices().first() {
//!     Some(device) => println!("{device} uses {:?}", device.open()?.memory_route()),
//!     None => println!("{}", xpu_ocl::backend().status().unwrap_err()),
//! }
//! # Ok::<(), xpu_core::Error>(())
//! ```
//!
//! opencl3 opens the loader and answers queries. Commands go straight to the loader's entry points, because its
//! wrappers make an event for each, and its handles panic if a release fails.

// The files, from the bottom up:
// - `loader`, `handle`, `error` and `usm` call the driver, and own its reference counts.
// - `info`, `quirks` and `native_device` say what a device is, and which of its driver's faults need a workaround.
// - `context` is what every object of an engine shares and keeps alive.
// - `memory`, `event`, `gate`, `program`, `kernel` and `queue` implement core's traits. `watched` wraps a queue for the
//   drivers that need an event on every command, and `view_copies` serves the one that gets no sub-buffers.
// - `engine`, `device` and `adopt` build those objects.

mod adopt;
mod context;
mod device;
mod engine;
mod error;
mod event;
mod gate;
mod handle;
mod info;
mod kernel;
mod loader;
mod memory;
mod native_device;
mod program;
mod queue;
mod quirks;
mod usm;
mod uuid_map;
mod view_copies;
mod watched;

use std::sync::OnceLock;

pub use adopt::{adopt_buffer, adopt_engine, adopt_queue};
pub use uuid_map::twin_of;
use xpu_core::{Backend, BackendId};

/// Every device of every OpenCL platform, or the reason that there is none.
pub fn backend() -> &'static Backend {
    // Some drivers give wrong answers if two threads make the first call, so this lock matters beyond saving work.
    static BACKEND: OnceLock<Backend> = OnceLock::new();
    BACKEND.get_or_init(|| Backend::new(BackendId::OPENCL, device::discover()))
}
