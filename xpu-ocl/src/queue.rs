//! Commands. None makes an event unless the queue is a profiling one.

use std::{
    any::Any,
    ffi::c_void,
    ptr::{NonNull, null, null_mut},
    sync::{Arc, Mutex},
};

use cl3::ext::*;
use xpu_core::{
    BackendId, Error, MemoryKind, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
    internal::lock,
};

use crate::{
    context::Context,
    error::check,
    event::Event,
    gate::Gate,
    handle::{ClEvent, ClQueue, Handle},
    kernel::Kernel,
    loader::{create, run},
    memory::{Memory, Storage},
    view_copies::{Rooms, views_among},
};

pub(crate) struct Queue {
    handle: Handle<ClQueue>,
    rooms: Mutex<Rooms>,
    profiling: bool,
    context: Arc<Context>,
}

/// A position as a command takes it.
#[derive(Clone, Copy)]
enum End {
    Pointer(*mut c_void),
    Buffer(cl_mem, usize),
}

impl End {
    fn of(place: Place<'_>) -> Result<Self> {
        match place {
            Place::Host(address) => Ok(Self::Pointer(address.cast())),
            Place::Region(region) => Ok(match &region.memory::<Memory>()?.storage {
                Storage::Pointer { address, .. } => Self::Pointer(address.as_ptr().wrapping_byte_add(region.offset())),
                Storage::Buffer { handle, .. } => Self::Buffer(handle.get(), region.offset()),
            }),
        }
    }

    /// Buffer commands take only pointers that the host can read, so coarse SVM goes as its alias.
    fn facing(place: Place<'_>, other: Place<'_>) -> Result<Self> {
        let end = Self::of(place)?;
        let (Place::Region(region), Self::Pointer(_), Self::Buffer(..)) = (place, end, Self::of(other)?) else {
            return Ok(end);
        };
        match region.memory::<Memory>()? {
            memory if memory.is_coarse_svm() => Ok(Self::Buffer(memory.as_buffer()?.get(), region.offset())),
            memory if memory.kind == MemoryKind::Device && memory.is_usm() => Err(Error::unsupported(
                "OpenCL cannot copy between an adopted cl_mem and device USM; use a kernel, or MemoryRoute::Buffers",
            )),
            _ => Ok(end),
        }
    }
}

impl Queue {
    pub(crate) fn new(context: Arc<Context>, handle: Handle<ClQueue>, profiling: bool) -> Self {
        Self { handle, rooms: Mutex::default(), profiling, context }
    }

    /// Calls `command` with a place for its event if one is wanted, and else with null.
    #[inline]
    fn enqueue(&self, command: impl FnOnce(*mut cl_event) -> Result<()>) -> Enqueued {
        let mut event = null_mut();
        command(if self.profiling { &raw mut event } else { null_mut() })?;
        // SAFETY: a command's event comes with one reference.
        Ok(NonNull::new(event).map(|event| Arc::new(Event(unsafe { Handle::own(event) })) as _))
    }

    /// # Safety
    /// As for [`QueueImpl::copy`]. `event` is null or writable.
    unsafe fn transfer(&self, ends: [Place<'_>; 2], len: usize, blocking: cl_bool, event: *mut cl_event) -> Result<()> {
        let (queue, [target, source]) = (self.handle.get(), ends);
        // SAFETY: core has checked both ranges, and keeps them alive.
        unsafe {
            match (End::facing(target, source)?, End::facing(source, target)?, &self.context.usm) {
                (End::Pointer(to), End::Pointer(from), Some(usm)) => {
                    check("clEnqueueMemcpyINTEL", (usm.copy)(queue, blocking, to, from, len, 0, null(), event))
                }
                (End::Pointer(to), End::Pointer(from), None) => {
                    run!(clEnqueueSVMMemcpy(queue, blocking, to, from, len, 0, null(), event))
                }
                (End::Buffer(to, offset), End::Pointer(from), _) => {
                    run!(clEnqueueWriteBuffer(queue, to, blocking, offset, len, from, 0, null(), event))
                }
                (End::Pointer(to), End::Buffer(from, offset), _) => {
                    run!(clEnqueueReadBuffer(queue, from, blocking, offset, len, to, 0, null(), event))
                }
                (End::Buffer(to, to_offset), End::Buffer(from, from_offset), _) => {
                    run!(clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, len, 0, null(), event))
                }
            }
        }
    }

    fn barrier(&self, event: &Handle<ClEvent>) -> Result<()> {
        let event = event.get();
        // SAFETY: the list is one live event of this context.
        unsafe { run!(clEnqueueBarrierWithWaitList(self.handle.get(), 1, &raw const event, null_mut())) }
    }
}

// SAFETY: the queue is in order, which adoption checks too, and every wait is one of OpenCL's synchronisation points.
unsafe impl QueueImpl for Queue {
    #[inline]
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn fill_width(&self) -> usize {
        self.context.fill_width
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        // Drivers may read the pattern as the vector type of its size.
        #[repr(align(128))]
        struct Aligned([u8; 128]);
        let (mut aligned, size) = (Aligned([0; 128]), pattern.len());
        aligned.0[..size].copy_from_slice(pattern);
        let place = Place::Region(target);
        let (queue, pattern, target) = (self.handle.get(), aligned.0.as_ptr(), End::of(place)?);
        // SAFETY: core has checked the range, and the pattern's size and alignment. Drivers copy the pattern.
        let fill = |event| unsafe {
            match (target, &self.context.usm) {
                (End::Pointer(to), Some(usm)) => {
                    check("clEnqueueMemFillINTEL", (usm.fill)(queue, to, pattern, size, len, 0, null(), event))
                }
                (End::Pointer(to), None) => {
                    run!(clEnqueueSVMMemFill(queue, to, pattern.cast(), size, len, 0, null(), event))
                }
                (End::Buffer(to, offset), _) => {
                    run!(clEnqueueFillBuffer(queue, to, pattern.cast(), size, offset, len, 0, null(), event))
                }
            }
        };
        self.enqueue(fill)
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        // SAFETY: the caller's contract is the same.
        self.enqueue(|event| unsafe { self.transfer([target, source], len, CL_FALSE, event) })
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.transfer([target, source], len, CL_TRUE, null_mut()) }
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel = (kernel as &mut dyn Any)
            .downcast_mut::<Kernel>()
            .ok_or_else(|| Error::foreign("kernel", BackendId::OPENCL))?;
        let (queue, dimensions) = (self.handle.get(), range.dimensions() as u32);
        let (global, local, offset) = (range.global(), range.local(), range.offset());
        let local = local.as_ref().map_or(null(), |local| local.as_ptr());
        let offset = if offset == [0; 3] { null() } else { offset.as_ptr() };
        let mut launch = |copies: &[_]| {
            let (kernel, _binding) = kernel.bind(args, copies)?;
            // SAFETY: every argument is set, each array has three sizes, and the caller vouches for the kernel.
            self.enqueue(|event| unsafe {
                run!(clEnqueueNDRangeKernel(
                    queue,
                    kernel,
                    dimensions,
                    offset,
                    global.as_ptr(),
                    local,
                    0,
                    null(),
                    event
                ))
            })
        };
        let views = if self.context.device.quirks.crashes_on_sub_buffers { views_among(args)? } else { Vec::new() };
        if views.is_empty() {
            return launch(&[]);
        }
        // SAFETY: the caller keeps the arguments' memory alive.
        unsafe { lock(&self.rooms).with_copies((&self.context, queue), &views, launch) }
    }

    unsafe fn unmap(&self, memory: Region<'_>) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { memory.memory::<Memory>()?.unmap(self.handle.get()) }
    }

    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        let queue = self.handle.get();
        // SAFETY: core has checked the range, and keeps it alive. Each list has one entry.
        let hinted = unsafe {
            match (End::of(Place::Region(target))?, &self.context.usm) {
                (End::Pointer(address), Some(usm)) => {
                    check("clEnqueueMigrateMemINTEL", (usm.migrate)(queue, address, len, 0, 0, null(), null_mut()))
                }
                (End::Pointer(address), None) if self.context.api_version >= (2, 1) => {
                    let address = address.cast_const();
                    run!(clEnqueueSVMMigrateMem(queue, 1, &raw const address, &raw const len, 0, 0, null(), null_mut()))
                }
                // The unmap that core has just enqueued moves a buffer.
                _ => Ok(()),
            }
        };
        // Before version 1.2 of the USM extension, a migration to the device could be refused as an invalid value.
        let is_declined = |code| [CL_INVALID_VALUE, CL_INVALID_OPERATION].map(i64::from).contains(&code);
        hinted.or_else(|error| if error.driver_code().is_some_and(is_declined) { Ok(()) } else { Err(error) })
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(Event::at_end_of(&self.handle)?))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let Event(event) =
            (event as &dyn Any).downcast_ref().ok_or_else(|| Error::foreign("event", BackendId::OPENCL))?;
        self.barrier(event)
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        // SAFETY: the context is live, and the event comes with one reference.
        let event = unsafe { Handle::own(create!(clCreateUserEvent(self.context.handle.get()))?) };
        let gate = Gate(event);
        self.barrier(&gate.0).inspect_err(|_| _ = gate.open())?;
        Ok(Arc::new(gate))
    }

    fn flush(&self) -> Result<()> {
        // SAFETY: the queue is live.
        unsafe { run!(clFlush(self.handle.get())) }
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: the queue is live.
        unsafe { run!(clFinish(self.handle.get())) }
    }

    fn native(&self) -> *mut c_void {
        self.handle.get()
    }
}
