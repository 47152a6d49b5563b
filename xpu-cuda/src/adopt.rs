//! Wraps objects that the caller made with CUDA itself, through its driver or its runtime.
//!
//! CUDA counts no references to them, so the caller still owns each object, and destroys it after xpu is done with it.

use std::ffi::c_void;

use xpu_core::{BackendId, Buffer, Engine, Error, ErrorKind, MemoryKind, Queue, Result, backend};

use crate::{
    context::{Context, Current},
    device::Device,
    engine,
    loader::{self, Address, Handle},
    memory::{Allocation, Memory, Position, Residence},
    stream::Stream,
};

/// `CU_STREAM_PER_THREAD`
const PER_THREAD_STREAM: usize = 2;

/// An engine on the caller's `CUcontext`. The CUDA runtime's context needs no adoption: it is the primary one, which
/// [`Device::open`](xpu_core::Device::open) uses.
///
/// # Errors
/// The context is null, or CUDA is unavailable.
///
/// # Safety
/// `context` is null or a live context. It outlives the engine and all that is made from it.
pub unsafe fn adopt_engine(context: *mut c_void) -> Result<Engine> {
    if context.is_null() {
        return Err(Error::invalid("the context is null"));
    }
    let mut ordinal = 0;
    // SAFETY: the caller vouches for the context, which is current for the query.
    unsafe { Current::push(loader::driver()?, Handle(context))?.cuCtxGetDevice(&mut ordinal) }?;
    let mut listed =
        crate::backend().devices().iter().filter_map(|device| Some((device, backend::device_impl::<Device>(device)?)));
    let (device, native) = listed
        .find(|(_, native)| native.properties.ordinal == ordinal)
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("xpu could not list CUDA device {ordinal}")))?;
    // SAFETY: the context is of that device, and the caller keeps it alive.
    let context = unsafe { Context::borrow(&native.properties, Handle(context)) }?;
    Ok(backend::adopt_engine(device, Box::new(engine::Engine::new(context))))
}

/// A queue on the caller's `CUstream` or `cudaStream_t`. Null is the legacy default stream. The queue does not profile.
///
/// The caller may go on using the stream. Work on xpu's memory goes through [`Queue::with_native`].
///
/// # Errors
/// The stream is of another context than the engine, or is `cudaStreamPerThread`, which differs between threads.
///
/// # Safety
/// `stream` is null or a live stream. It outlives the queue, and is not being captured into a graph meanwhile.
pub unsafe fn adopt_queue(engine: &Engine, stream: *mut c_void) -> Result<Queue> {
    let (native, mut owner) = (native_engine(engine)?, Handle::NULL);
    if stream.addr() == PER_THREAD_STREAM {
        return Err(Error::invalid("the per-thread default stream cannot be a queue, which any thread may use"));
    }
    // SAFETY: the caller vouches for the stream.
    unsafe { native.context.enter()?.cuStreamGetCtx(Handle(stream), &mut owner) }?;
    if owner != native.context.handle {
        return Err(Error::invalid("the stream is of another context than the engine"));
    }
    // SAFETY: the stream is of the engine's context, and the caller keeps it alive.
    unsafe {
        backend::adopt_queue(engine, Box::new(native.queue_on(Stream::borrow(&native.context, Handle(stream)), false)?))
    }
}

/// A buffer of `len` bytes at `address`, within device, managed or pinned memory. The driver tells its kind.
/// Work already on `queue` counts as its last use.
///
/// # Errors
/// The range is not in one allocation that the queue's device can use, or the address is not a multiple of 128.
///
/// # Safety
/// The bytes are initialised, and stay allocated until the buffer is dropped and a successful wait has covered its last
/// use. Meanwhile other code touches them only through [`Queue::with_native`], or while the buffer is idle and not
/// borrowed.
pub unsafe fn adopt_buffer(queue: &Queue, address: *mut c_void, len: usize) -> Result<Buffer> {
    let (context, start) = (&native_engine(queue.engine())?.context, address.expose_provenance() as Address);
    let found = Allocation::at(&context.enter()?, start)?;
    let refuse = |why: &str| Err(Error::invalid(format!("cannot adopt {len} bytes at {address:?}: {why}")));
    let is_ours = found.device == context.device.ordinal && [Handle::NULL, context.handle].contains(&found.context);
    let kind = match found.residence {
        Residence::Pageable => return refuse("they are in no allocation that CUDA knows"),
        Residence::Device if !is_ours => return refuse("they are of another context or device than the queue"),
        _ if found.device_address != start => return refuse("the device does not see them at this address"),
        Residence::Managed if !context.device.has_concurrent_managed_memory => {
            return refuse("on this device the host cannot touch managed memory while any kernel runs");
        }
        Residence::Device => MemoryKind::Device,
        Residence::Managed => MemoryKind::Shared,
        Residence::Pinned => MemoryKind::Host,
    };
    let room = found.end.saturating_sub(start);
    if len as Address > room {
        return refuse(&format!("the allocation ends after {room}"));
    }
    let memory = Memory::borrow(context, Position { address: start, residence: found.residence });
    // SAFETY: the range is in an allocation of this kind that the context can use, and the caller promises the rest.
    unsafe { backend::adopt_buffer(queue, kind, Box::new(memory), len) }
}

fn native_engine(engine: &Engine) -> Result<&engine::Engine> {
    backend::engine_impl(engine).ok_or_else(|| Error::foreign("engine", BackendId::CUDA))
}
