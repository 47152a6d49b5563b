//! Commands. None makes an event unless the queue is a profiling one.

use std::{
    any::Any,
    ffi::c_void,
    ptr::{NonNull, null, null_mut},
    sync::{Arc, atomic::Ordering},
};

use cl3::ext::*;
use xpu_core::{
    BackendId, Error, MemoryKind, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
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
    overlap::{Activity, Overlaps},
};

/// Who made a native queue. A caller may enqueue on their own behind xpu's back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Xpu,
    Caller,
}

pub(crate) struct Queue {
    activity: Arc<Activity>,
    owner: Owner,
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
            memory if memory.is_coarse_svm() => Ok(Self::Buffer(memory.as_buffer()?, region.offset())),
            memory if memory.kind == MemoryKind::Device && memory.is_usm() => Err(Error::unsupported(
                "OpenCL cannot copy between an adopted cl_mem and device USM; use a kernel, or MemoryRoute::Buffers",
            )),
            _ => Ok(end),
        }
    }
}

fn is_svm(place: Place<'_>) -> bool {
    matches!(place, Place::Region(region) if region.memory().is_ok_and(Memory::is_coarse_svm))
}

impl Queue {
    pub(crate) fn new(context: Arc<Context>, handle: Handle<ClQueue>, owner: Owner, profiling: bool) -> Self {
        let activity = Activity::new(handle);
        context.overlaps.iter().for_each(|overlaps| overlaps.open(&activity));
        Self { activity, owner, profiling, context }
    }

    /// Makes a call that enqueues a command, and keeps the context's [`Overlaps`] informed.
    #[inline]
    fn tracked<T>(&self, is_deferred: impl FnOnce(&Overlaps) -> bool, call: impl FnOnce() -> T) -> T {
        match &self.context.overlaps {
            Some(overlaps) => overlaps.enqueue(&self.activity, is_deferred(overlaps), call),
            None => call(),
        }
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
        let (queue, [target, source]) = (self.activity.handle.get(), ends);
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
        unsafe { run!(clEnqueueBarrierWithWaitList(self.activity.handle.get(), 1, &raw const event, null_mut())) }
    }
}

// SAFETY: the queue is in order, which adoption checks too, and every wait is one of OpenCL's synchronisation points.
unsafe impl QueueImpl for Queue {
    #[inline]
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn holds_on_host(&self) -> bool {
        self.context.overlaps.is_some() && self.owner == Owner::Xpu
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
        let (queue, pattern, target) = (self.activity.handle.get(), aligned.0.as_ptr(), End::of(place)?);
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
        self.tracked(|_| is_svm(place), || self.enqueue(fill))
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        End::of(target).and(End::of(source))?;
        let is_deferred = |overlaps: &Overlaps| match (target, source) {
            _ if is_svm(target) || is_svm(source) => true,
            (Place::Host(address), _) => overlaps.defers_transfer(address.addr(), len, false),
            (_, Place::Host(address)) => overlaps.defers_transfer(address.addr(), len, true),
            _ => false,
        };
        // SAFETY: the caller's contract is the same.
        let copy = |event| unsafe { self.transfer([target, source], len, CL_FALSE, event) };
        self.tracked(is_deferred, || self.enqueue(copy))
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        let copy = || unsafe { self.transfer([target, source], len, CL_TRUE, null_mut()) };
        let Some(overlaps) = &self.context.overlaps else { return copy() };
        // Making a window may wait, and that must not count as this queue's blocking call.
        End::of(target).and(End::of(source))?;
        overlaps.block(&self.activity, copy)
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel = (kernel as &mut dyn Any)
            .downcast_mut::<Kernel>()
            .ok_or_else(|| Error::foreign("kernel", BackendId::OPENCL))?;
        // A view overlaps its vector's own sub-buffer. NVIDIA bears that if views are destroyed at once, newest first.
        let has_views = || args.iter().any(|arg| matches!(arg, RawArg::Memory(region, _) if region.offset() > 0));
        let overlaps = self.context.overlaps.as_ref().filter(|_| has_views());
        let _only_launch_with_views = overlaps.map(Overlaps::lock_views);
        let (kernel, mut binding) = kernel.bind(args)?;
        let (queue, dimensions) = (self.activity.handle.get(), range.dimensions() as u32);
        let (global, local, offset) = (range.global(), range.local(), range.offset());
        let local = local.as_ref().map_or(null(), |local| local.as_ptr());
        let offset = if offset == [0; 3] { null() } else { offset.as_ptr() };
        // SAFETY: every argument is set, each array has three sizes, and the caller vouches for the kernel.
        let launch = |event| unsafe {
            run!(clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global.as_ptr(), local, 0, null(), event))
        };
        let enqueued = self.tracked(|_| false, || self.enqueue(launch));
        if let Some(overlaps) = overlaps {
            overlaps.destroy_views(binding.views.drain(..).map(|(_, view)| view));
        }
        enqueued
    }

    unsafe fn unmap(&self, memory: Region<'_>) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        self.tracked(|_| true, || unsafe { memory.memory::<Memory>()?.unmap(self.activity.handle.get()) })
    }

    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        let queue = self.activity.handle.get();
        // SAFETY: core has checked the range, and keeps it alive. Each list has one entry.
        let hint = || unsafe {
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
        let hinted = self.tracked(|_| true, hint);
        // Before version 1.2 of the USM extension, a migration to the device could be refused as an invalid value.
        let is_declined = |code| [CL_INVALID_VALUE, CL_INVALID_OPERATION].map(i64::from).contains(&code);
        hinted.or_else(|error| if error.driver_code().is_some_and(is_declined) { Ok(()) } else { Err(error) })
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(self.tracked(|_| false, || Event::at_end_of(&self.activity.handle))?))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let Event(event) =
            (event as &dyn Any).downcast_ref().ok_or_else(|| Error::foreign("event", BackendId::OPENCL))?;
        self.tracked(Overlaps::is_deferring, || self.barrier(event))
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        // SAFETY: the context is live, and the event comes with one reference.
        let event = unsafe { Handle::own(create!(clCreateUserEvent(self.context.handle.get()))?) };
        let count = |overlaps: &Overlaps| _ = overlaps.shut_gates.fetch_add(1, Ordering::SeqCst);
        self.context.overlaps.iter().for_each(count);
        let gate = Gate(event, self.context.clone());
        self.tracked(|_| true, || self.barrier(&gate.0)).inspect_err(|_| _ = gate.open())?;
        Ok(Arc::new(gate))
    }

    fn flush(&self) -> Result<()> {
        // SAFETY: the queue is live.
        unsafe { run!(clFlush(self.activity.handle.get())) }
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: the queue is live.
        let finish = || unsafe { run!(clFinish(self.activity.handle.get())) };
        match &self.context.overlaps {
            Some(overlaps) => overlaps.finish(&self.activity, finish),
            None => finish(),
        }
    }

    fn native(&self) -> *mut c_void {
        self.activity.handle.get()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.context.overlaps.iter().for_each(|overlaps| overlaps.close(&self.activity));
    }
}
