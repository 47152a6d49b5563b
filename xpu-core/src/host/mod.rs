//! The backend for machines with no driver: ordinary memory, a worker thread for each queue, and Rust functions as
//! kernels. Its queues are really asynchronous, so a program that is right here is ordered rightly on a GPU.

mod device;
mod function;
pub(crate) mod memory;
#[cfg(unix)]
mod pages;
mod program;
mod queue;
pub(crate) mod untyped;
pub(crate) mod worker;

use std::sync::OnceLock;

pub use function::{HostFunction, HostKernel};

use crate::{Backend, BackendId, Device, backend::DeviceImpl};

/// The stack of each thread that runs host kernels, which keep their tiles there. Only the part in use takes memory.
pub const STACK_BYTES: usize = 32 << 20;

/// The host backend, which always has its one device.
pub fn backend() -> &'static Backend {
    static BACKEND: OnceLock<Backend> = OnceLock::new();
    BACKEND.get_or_init(|| Backend::new(BackendId::HOST, [Ok(Box::new(device::HostDevice) as Box<dyn DeviceImpl>)]))
}

/// `host:cpu:0`
pub fn device() -> Device {
    backend().devices()[0].clone()
}
