//! Taking in a caller's own context, queue and memory.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::{Arc, OnceLock},
};

use cl3::ext::*;
use opencl3::{command_queue::get_command_queue_data, context::context::get_context_data, memory::get_mem_object_data};
use xpu_core::{
    BackendId, Buffer, Device, Engine, EngineOptions, Error, MemoryKind, MemoryRoute, NativeMemory, Queue, Result,
    backend::{self, device_impl, engine_impl},
};

use crate::{
    context::Context,
    error::failure,
    handle::Handle,
    info::Query,
    loader::{self, required},
    memory::{Memory, Storage},
    native_device::NativeDevice,
};

fn non_null(what: &str, handle: *mut c_void) -> Result<NonNull<c_void>> {
    NonNull::new(handle).ok_or_else(|| Error::invalid(format!("the {what} is null")))
}

fn context_of(engine: &Engine) -> Result<&Arc<Context>> {
    engine_impl::<crate::engine::Engine>(engine)
        .map(|engine| &engine.0)
        .ok_or_else(|| Error::foreign("engine", BackendId::OPENCL))
}

/// Opens an engine on a `cl_device_id` in a `cl_context` that the caller made. Both are retained, and released when
/// the engine and its children have gone. The device must be one of the context's, or a sub-device of one.
///
/// # Errors
/// A handle is null, the device is not in the context, or it lacks the memory route that `options` ask for.
///
/// # Safety
/// Each handle is null or live, and came from the OpenCL loader that xpu opens.
pub unsafe fn adopt_engine(device: *mut c_void, context: *mut c_void, options: &EngineOptions) -> Result<Engine> {
    // SAFETY: the caller vouches for the device.
    let device = unsafe { find_device(non_null("device", device)?) }?;
    // SAFETY: the caller vouches for the context.
    let handle = unsafe { Handle::retain(non_null("context", context)?) }?;
    let members =
        get_context_data(context, CL_CONTEXT_DEVICES).map_err(|status| failure("clGetContextInfo", status))?;
    let members = loader::list::<usize>(&members);
    // PoCL lists a sub-device's parent in its place, and Intel's GPU driver lets a context use its devices' tiles.
    if !std::iter::successors(Some(&device), |device| device.parent()).any(|d| members.contains(&d.native().addr())) {
        return Err(Error::invalid(format!("the context was not made for {device}")));
    }
    let driver =
        device_impl::<crate::device::Device>(&device).ok_or_else(|| Error::foreign("device", BackendId::OPENCL))?;
    let engine = crate::engine::Engine(Context::new(&driver.native, handle, backend::memory_route(&device, options)?)?);
    Ok(backend::adopt_engine(&device, Box::new(engine)))
}

/// # Safety
/// `id` is a live device.
unsafe fn find_device(id: NonNull<c_void>) -> Result<Device> {
    let is_it = |device: &Device| device.native() == id.as_ptr();
    if let Some(root) = crate::backend().devices().iter().find(|root| is_it(root)) {
        return Ok(root.clone());
    }
    // SAFETY: the device is live, and so is its parent.
    unsafe {
        let parent = Query::new(id.as_ptr()).value(CL_DEVICE_PARENT_DEVICE).map(ptr::with_exposed_provenance_mut);
        let parent =
            parent.and_then(NonNull::new).ok_or_else(|| Error::invalid("the device is not one that xpu has found"))?;
        let parent = find_device(parent)?;
        match parent.sub_devices()?.into_iter().find(is_it) {
            Some(tile) => Ok(tile),
            None => {
                Ok(backend::adopt_sub_device(&parent, crate::device::Device::boxed(NativeDevice::retain(id)?, None)))
            }
        }
    }
}

/// Wraps an in-order `cl_command_queue` of the engine's context and device, and retains it.
///
/// The caller may go on using it. Work on xpu's memory goes through [`Queue::with_native`].
///
/// # Errors
/// The engine is not an OpenCL one, or the queue is null, out of order, or of another context or device.
///
/// # Safety
/// The handle is null or live.
pub unsafe fn adopt_queue(engine: &Engine, queue: *mut c_void) -> Result<Queue> {
    let context = context_of(engine)?;
    // SAFETY: the caller vouches for the queue.
    let handle = unsafe { Handle::retain(non_null("queue", queue)?) }?;
    let (operation, query) = ("clGetCommandQueueInfo", |name| get_command_queue_data(queue, name));
    let owners: [usize; 2] =
        [required(operation, query(CL_QUEUE_CONTEXT))?, required(operation, query(CL_QUEUE_DEVICE))?];
    if owners != [context.handle.get().addr(), context.device.id().addr()] {
        return Err(Error::invalid("the queue is of another context or device than the engine"));
    }
    let properties: u64 = required(operation, query(CL_QUEUE_PROPERTIES))?;
    if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
        return Err(Error::invalid("the queue runs out of order, and xpu needs an in-order one"));
    }
    let queue = crate::watched::queue_for(context, handle, properties & CL_QUEUE_PROFILING_ENABLE != 0);
    // SAFETY: the queue has just been checked to be of the engine's context and device.
    unsafe { backend::adopt_queue(engine, queue) }
}

/// Wraps the first `len` bytes of a `cl_mem`, which is retained, or of a pointer, which stays the caller's to free.
/// Work that is already on `queue` counts as the memory's last use. A pointer needs OpenCL's default alignment.
///
/// # Errors
/// The memory is null, empty or misaligned. Or it is a `cl_mem` that is too short, of another context or given with an
/// offset, or a pointer on the `Buffers` route.
///
/// # Safety
/// - The memory is live, initialised, not mapped, and both readable and writable. A sub-buffer's parent is live.
/// - A pointer is the start of an allocation in the engine's context, of at least `len` bytes and of the sort that
///   the engine's [`MemoryRoute`] has for `kind`. It is freed only after the buffer has been waited for and dropped.
/// - Other code touches the bytes only in [`Queue::with_native`], or while the buffer is idle and not borrowed.
pub unsafe fn adopt_buffer(queue: &Queue, kind: MemoryKind, memory: NativeMemory, len: usize) -> Result<Buffer> {
    let context = context_of(queue.engine())?;
    let storage = match memory {
        NativeMemory::Pointer(address) if context.route != MemoryRoute::Buffers => {
            Storage::Pointer { address: non_null("pointer", address)?, is_owned: false, alias: OnceLock::new() }
        }
        NativeMemory::Buffer { handle, offset: 0 } => {
            // SAFETY: the caller vouches for the buffer.
            let retained = unsafe { Handle::retain(non_null("buffer", handle)?) }?;
            let query = |name| required::<usize>("clGetMemObjectInfo", get_mem_object_data(handle, name));
            if query(CL_MEM_CONTEXT)? != context.handle.get().addr() || query(CL_MEM_SIZE)? < len {
                return Err(Error::invalid(format!("the buffer is of another context, or has fewer than {len} bytes")));
            }
            let parent = (ptr::with_exposed_provenance_mut(query(CL_MEM_ASSOCIATED_MEMOBJECT)?), query(CL_MEM_OFFSET)?);
            Storage::Buffer {
                handle: retained,
                parent: Some(parent).filter(|(parent, _): &(cl_mem, _)| !parent.is_null()),
            }
        }
        _ => {
            return Err(Error::invalid(
                "only a cl_mem at offset 0, or a pointer on a route that has pointers, can be adopted",
            ));
        }
    };
    let mut memory = Memory::new(context, kind, storage, len);
    if let Storage::Buffer { parent: known @ Some(_), .. } = &mut memory.storage {
        // SAFETY: the caller vouches for the parent too.
        match unsafe { Handle::retain(non_null("buffer", known.map_or(ptr::null_mut(), |(parent, _)| parent))?) } {
            // Intel's CPU runtime gives a buffer over SVM a parent of its own, which no call accepts.
            Err(error) if error.driver_code() == Some(CL_INVALID_MEM_OBJECT.into()) => *known = None,
            parent => memory.adopted_parent = Some(parent?),
        }
    }
    // SAFETY: the memory is of this context and has `len` bytes, and the caller vouches for the rest.
    unsafe { backend::adopt_buffer(queue, kind, Box::new(memory), len) }
}
