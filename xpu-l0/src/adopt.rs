//! Wraps objects that the caller made with Level Zero itself.
//!
//! Level Zero counts no references, so the caller still owns each object, and destroys it after xpu is done with it.

use std::{ffi::c_void, ptr::null_mut};

use level_zero_sys::*;
use xpu_core::{BackendId, Buffer, Device, Engine, Error, ErrorKind, MemoryKind, Queue, Result, backend};

use crate::{context::Context, device, engine, error::ze, memory::Memory, queue};

/// The device or tile that has this `ze_device_handle_t`.
fn find_device(device: *mut c_void) -> Result<Device> {
    let backend = crate::backend();
    backend.status()?;
    let mut candidates = backend.devices().to_vec();
    while let Some(candidate) = candidates.pop() {
        if candidate.native() == device {
            return Ok(candidate);
        }
        candidates.extend(candidate.sub_devices()?);
    }
    Err(Error::new(ErrorKind::NotFound, format!("{device:?} is no Level Zero device or tile that the drivers list")))
}

/// An engine on the caller's `ze_device_handle_t` and `ze_context_handle_t`. The device must be in the context.
///
/// # Errors
/// The context is null, no driver lists the device, or the device is not in the context.
///
/// # Safety
/// `context` is null or a live context of the device's driver. It outlives the engine and all that is made from it.
pub unsafe fn adopt_engine(device: *mut c_void, context: *mut c_void) -> Result<Engine> {
    let device = find_device(device)?;
    let native = backend::device_impl::<device::Device>(&device)
        .ok_or_else(|| Error::foreign("device", BackendId::LEVEL_ZERO))?;
    let handle = non_null(context, "context")?.cast();
    // SAFETY: the caller's promise.
    let context = unsafe { Context::new(&native.driver, native.handle, &native.properties, handle, false) };
    let engine = engine::Engine::new(context);
    // No call lists a context's devices, but a driver refuses to allocate for any other.
    Memory::allocate(&engine.context, MemoryKind::Device, 1).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => error,
        _ => Error::invalid(format!("{device} is not in the context: {error}")),
    })?;
    Ok(backend::adopt_engine(&device, Box::new(engine)))
}

/// A queue on the caller's immediate `ze_command_list_handle_t`, which need not be in order: each of xpu's commands
/// follows all that is on the list already. The queue does not profile.
///
/// # Errors
/// The engine is not a Level Zero one, or the list is null.
///
/// # Safety
/// `list` is null or an immediate list of the engine's context and device, in a queue group that runs kernels. It
/// outlives the queue, and no other thread calls it while xpu may; [`Queue::with_native`] ensures that.
pub unsafe fn adopt_queue(engine: &Engine, list: *mut c_void) -> Result<Queue> {
    let native = native_engine(engine)?;
    // SAFETY: the caller's promise.
    unsafe {
        let queue = queue::Queue::borrow(&native.context, &native.events, non_null(list, "command list")?.cast());
        backend::adopt_queue(engine, Box::new(queue))
    }
}

/// A buffer of `len` bytes at `address`, within an allocation of the queue's context. The driver tells its kind.
/// Work already on `queue` counts as its last use. The address must be a multiple of [`Engine::alignment`].
///
/// # Errors
/// The range is empty, misaligned, or not within one allocation of the queue's context.
///
/// # Safety
/// The bytes are initialised, and stay allocated until the buffer is dropped and a successful wait has covered its last
/// use. Meanwhile other code touches them only through [`Queue::with_native`], or while the buffer is idle and not
/// borrowed.
pub unsafe fn adopt_buffer(queue: &Queue, address: *mut c_void, len: usize) -> Result<Buffer> {
    let context = &native_engine(queue.engine())?.context;
    let (loader, handle, address) = (context.loader, context.handle.0, non_null(address, "address")?);
    let stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
    let mut properties = ze_memory_allocation_properties_t { stype, ..Default::default() };
    // SAFETY: any address may be asked about.
    unsafe { ze!(loader, zeMemGetAllocProperties(handle, address, &mut properties, null_mut())) }?;
    let kind = match properties.type_ {
        ZE_MEMORY_TYPE_DEVICE => MemoryKind::Device,
        ZE_MEMORY_TYPE_SHARED => MemoryKind::Shared,
        ZE_MEMORY_TYPE_HOST => MemoryKind::Host,
        _ => {
            return Err(Error::invalid(format!("{address:?} is in no allocation of this context")));
        }
    };
    let (mut base, mut size) = (null_mut(), 0);
    // SAFETY: the address is in an allocation of this context.
    unsafe { ze!(loader, zeMemGetAddressRange(handle, address, &mut base, &mut size)) }?;
    let room = base.addr().saturating_add(size).saturating_sub(address.addr());
    if len > room {
        let message = format!("cannot adopt {len} bytes at {address:?}: the allocation ends after {room}");
        return Err(Error::invalid(message));
    }
    // SAFETY: the range is in an allocation of this kind and context, and the caller promises the rest.
    unsafe { backend::adopt_buffer(queue, kind, Box::new(Memory::borrow(context, kind, address)), len) }
}

fn native_engine(engine: &Engine) -> Result<&engine::Engine> {
    backend::engine_impl(engine).ok_or_else(|| Error::foreign("engine", BackendId::LEVEL_ZERO))
}

fn non_null(handle: *mut c_void, what: &str) -> Result<*mut c_void> {
    if handle.is_null() { Err(Error::invalid(format!("the {what} is null"))) } else { Ok(handle) }
}
