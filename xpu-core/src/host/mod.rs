//! The backend for machines with no driver: ordinary memory, a worker thread for each queue, and Rust functions as
//! kernels. Its queues are really asynchronous, so a program that is right here is ordered rightly on a GPU.

mod device;
mod function;
mod memory;
#[cfg(unix)]
mod pages;
mod program;
mod queue;
mod untyped;
mod worker;

use std::sync::OnceLock;

pub use function::{HostFunction, HostKernel};
#[doc(hidden)]
pub use untyped::{Untyped, UntypedFunction, UntypedParameter};

use crate::{Backend, BackendId, Device, backend::DeviceImpl};

/// The host backend, which always has its one device.
pub fn backend() -> &'static Backend {
    static BACKEND: OnceLock<Backend> = OnceLock::new();
    BACKEND.get_or_init(|| Backend::new(BackendId::HOST, [Ok(Box::new(device::HostDevice) as Box<dyn DeviceImpl>)]))
}

/// `host:cpu:0`
pub fn device() -> Device {
    backend().devices()[0].clone()
}
