//! What a backend implements, and what it needs to wrap its objects in the safe handles.
//!
//! A backend is a thin translation to one driver API. Whatever could be wrong in the same way on two backends is
//! written once, in core. There is one trait for each kind of driver object, and each is object-safe, so no backend's
//! type appears in a user's code and one program can use several. [`crate::host`] is a short, complete example.
//!
//! | Users hold | The backend implements |
//! |---|---|
//! | [`Device`] | [`DeviceImpl`] |
//! | [`Engine`] | [`EngineImpl`] |
//! | [`Buffer`] | [`MemoryImpl`], and [`PageImpl`] if it has virtual memory |
//! | [`Queue`], [`Event`](crate::Event), [`Gate`](crate::Gate) | [`QueueImpl`], [`EventImpl`], [`GateImpl`] |
//! | [`Program`](crate::Program), [`Kernel`](crate::Kernel) | [`ProgramImpl`], [`KernelImpl`] |
//!
//! # What core guarantees
//!
//! - Sizes, bounds and arguments have been checked, every object is of this engine, and no command is empty.
//! - Queues are ordered against each other already, by [`QueueImpl::marker`] and [`QueueImpl::wait_for`]. A backend
//!   tracks no dependencies, and needs no event for an ordinary command.
//! - Memory, kernels and events are dropped only once no command uses them.
//!
//! # What a backend guarantees
//!
//! - A queue runs its commands in order, and a wait that succeeds makes their writes visible to the host.
//! - Each object keeps alive the native objects that it needs, because core may drop its parent first.
//! - An error has the right [kind](crate::ErrorKind): the pool recovers from `OutOfMemory`, and `DeviceLost` fails the
//!   queue. Nothing panics.
//! - It does not call back into core's queues or buffers, since core may hold their locks while it calls.

mod command;
mod traits;

use std::any::Any;

pub use command::{Access, AddressSpace, BatchCounts, Code, Form, HostAccess, Place, RawArg, Region, SpecConstant};
pub use traits::{
    DeviceImpl, EngineImpl, Enqueued, EventImpl, GateImpl, KernelImpl, MemoryImpl, PageImpl, ProgramImpl, QueueImpl,
};

use crate::{Buffer, Device, Engine, EngineOptions, MemoryKind, MemoryRoute, Queue, Result};
pub use crate::{device::DeviceInfoBuilder, kernel::Parameter, rank::is_in_job};

/// The backend's object behind a device, if it is a `T`.
pub fn device_impl<T: DeviceImpl>(device: &Device) -> Option<&T> {
    (device.driver() as &dyn Any).downcast_ref()
}

/// The backend's object behind an engine, if it is a `T`.
pub fn engine_impl<T: EngineImpl>(engine: &Engine) -> Option<&T> {
    (&*engine.context().driver as &dyn Any).downcast_ref()
}

/// The route that `options` choose on `device`, for a backend that adopts a context.
pub fn memory_route(device: &Device, options: &EngineOptions) -> Result<MemoryRoute> {
    options.route_for(device)
}

/// Wraps a sub-device of `parent` that the caller made with the native API.
pub fn adopt_sub_device(parent: &Device, device: Box<dyn DeviceImpl>) -> Device {
    parent.partition_from(device)
}

/// Wraps a context of `device` that the caller made with the native API.
pub fn adopt_engine(device: &Device, engine: Box<dyn EngineImpl>) -> Engine {
    Engine::new(device.clone(), engine)
}

/// Wraps a queue that the caller made with the native API.
///
/// # Safety
/// `queue` is of the engine's backend, context and device.
pub unsafe fn adopt_queue(engine: &Engine, queue: Box<dyn QueueImpl>) -> Result<Queue> {
    Queue::new(engine, queue)
}

/// Wraps memory that the caller made with the native API. Work already on `queue` counts as its last use.
/// Memory that is empty, or aligned to less than both the engine's alignment and 128 bytes, is refused.
///
/// # Safety
/// `memory` is of the engine's backend and context, and has `len` initialised bytes. While the buffer lives, other
/// code touches them only through [`Queue::with_native`] or while the buffer is idle and not borrowed.
pub unsafe fn adopt_buffer(queue: &Queue, kind: MemoryKind, memory: Box<dyn MemoryImpl>, len: usize) -> Result<Buffer> {
    Buffer::adopt(queue, kind, memory, len)
}
