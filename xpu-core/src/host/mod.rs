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
#[doc(hidden)]
pub use worker::poll_briefly;

use crate::{Backend, BackendId, Buffer, Device, Error, MemoryKind, Queue, Result, backend::DeviceImpl};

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

/// A buffer of `len` bytes at `address`, a multiple of 128, which stay the caller's to free.
///
/// # Safety
/// Every byte that a command or the host is given is initialised, is touched by no other code meanwhile, and stays
/// allocated until the buffer is dropped and its last use has ended.
#[doc(hidden)]
pub unsafe fn adopt_buffer(queue: &Queue, address: *mut std::ffi::c_void, len: usize) -> Result<Buffer> {
    let base = std::ptr::NonNull::new(address.cast()).filter(|_| queue.device().backend() == BackendId::HOST);
    let base = base.ok_or_else(|| Error::invalid("the address is null, or the queue is not the host's"))?;
    Buffer::adopt(queue, MemoryKind::Device, Box::new(memory::HostMemory::adopted(base)), len)
}
