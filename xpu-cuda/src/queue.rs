//! Commands. None makes an event unless the queue is a profiling one.

use std::{
    any::Any,
    ffi::c_void,
    sync::{Arc, OnceLock},
};

use xpu_core::{
    BackendId, Error, NdRange, Result,
    backend::{BatchCounts, Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
};

use crate::{
    batch::Batches,
    clock::Clock,
    context::Current,
    event::{Event, TimedCommand, Timing},
    gate::Gate,
    kernel::Kernel,
    memory::{Memory, Position, Residence},
    peer,
    stream::Stream,
    transfer::{Readback, Transfers},
};

pub(crate) struct Queue {
    batches: Batches,
    transfers: Transfers,
    /// Present on a profiling queue.
    clock: Option<Arc<Clock>>,
    readback: Arc<Readback>,
}

impl Queue {
    pub(crate) fn new(stream: Stream, clock: Option<Arc<Clock>>, readback: Arc<Readback>) -> Self {
        Self { batches: Batches::default(), transfers: Transfers::new(stream), clock, readback }
    }

    #[inline]
    fn stream(&self) -> &Stream {
        &self.transfers.stream
    }

    /// Sends the launches that a batch holds, and makes the context current. Every other command starts here.
    #[inline]
    fn enter(&self) -> Result<Current<'_>> {
        self.batches.send(self.stream())?;
        self.stream().context.enter()
    }

    /// Runs `command`, between two events if the queue is a profiling one.
    #[inline]
    fn enqueue(&self, command: impl FnOnce(&Current<'_>) -> Result<()>) -> Enqueued {
        let (cu, stream) = (self.enter()?, self.stream());
        let Some(clock) = &self.clock else { return command(&cu).map(|()| None) };
        let (end, start) = (Event::new(&stream.context, Timing::On)?, Event::at_end_of(stream, Timing::On)?);
        command(&cu)?;
        let end = end.record(stream).map(|()| end);
        Ok(Some(Arc::new(TimedCommand { start: Arc::new(start), end, clock: clock.clone(), times: OnceLock::new() })))
    }
}

// SAFETY: a stream is in order, host functions included, and a wait for it makes its writes visible to the host.
unsafe impl QueueImpl for Queue {
    #[inline]
    fn is_profiling(&self) -> bool {
        self.clock.is_some()
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        // SAFETY: the caller's contract is the same.
        self.enqueue(|cu| unsafe { self.transfers.fill(cu, Position::of(target)?, len, pattern) })
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        let target = Position::of_place(target)?;
        if let Place::Region(source) = source
            && source.memory::<Memory>()?.context.handle != self.stream().context.handle
        {
            // SAFETY: the caller's contract is the same.
            return self.enqueue(|cu| unsafe { peer::copy(cu, &self.transfers, target, source, len) });
        }
        let source = Position::of_place(source)?;
        // SAFETY: the caller's contract is the same, and core serialises the calls that do not block.
        self.enqueue(|cu| unsafe { self.transfers.copy(cu, target, source, len) })
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        let (target, source) = (Position::of_place(target)?, Position::of_place(source)?);
        // SAFETY: the caller's contract is the same.
        unsafe { self.transfers.copy_and_wait(&self.enter()?, &self.readback, target, source, len) }?;
        self.stream().context.release_if_idle();
        Ok(())
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel = (kernel as &mut dyn Any)
            .downcast_mut::<Kernel>()
            .ok_or_else(|| Error::foreign("kernel", BackendId::CUDA))?;
        // SAFETY: the kernel has checked and packed the arguments, and the caller vouches for what it does.
        let mut launch = || kernel.launch(range, args, |launch| unsafe { self.batches.launch(self.stream(), launch) });
        if self.is_profiling() { self.enqueue(|_| launch()) } else { launch().map(|()| None) }
    }

    /// Timed commands need an event each, and the owner of an adopted stream may enqueue its own between ours.
    fn begin_batch(&self) {
        if !self.is_profiling() && self.stream().is_owned {
            self.batches.begin();
        }
    }

    fn end_batch(&self) -> Result<()> {
        self.batches.end(self.stream())
    }

    fn batch_counts(&self) -> BatchCounts {
        self.batches.counts()
    }

    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        let (target, stream) = (Position::of(target)?, self.stream());
        if target.residence != Residence::Managed {
            return Ok(());
        }
        // SAFETY: core has checked the range, which is of managed memory on a device with concurrent access.
        unsafe { self.enter()?.cuMemPrefetchAsync(target.address, len, stream.context.device.ordinal, stream.handle) }
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        let _current = self.enter()?;
        Ok(Arc::new(Event::at_end_of(self.stream(), Timing::Off)?))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let event =
            (event as &dyn Any).downcast_ref::<Event>().ok_or_else(|| Error::foreign("event", BackendId::CUDA))?;
        // SAFETY: the stream and the event are live.
        unsafe { self.enter()?.cuStreamWaitEvent(self.stream().handle, event.handle, 0) }
    }

    /// The caller's own work on an adopted stream must stay behind a gate too.
    fn holds_on_host(&self) -> bool {
        self.stream().is_owned
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        let _current = self.enter()?;
        Ok(Arc::new(Gate::at_end_of(self.stream())?))
    }

    fn flush(&self) -> Result<()> {
        // SAFETY: the stream is live. Linux starts each command at once, and Windows those that are asked about.
        unsafe { self.enter()?.stream_is_idle(self.stream().handle) }.map(drop)
    }

    fn finish(&self) -> Result<()> {
        // Even if a held launch is lost, this waits for those before it, which may be using the caller's memory.
        let (stream, sent) = (self.stream(), self.batches.send(self.stream()));
        // SAFETY: the stream is live.
        unsafe { stream.context.enter()?.cuStreamSynchronize(stream.handle) }?;
        stream.context.release_if_idle();
        sent
    }

    fn native(&self) -> *mut c_void {
        // The caller may be about to wait for the stream. After a failure, the queue's next call gives the error.
        let _ = self.batches.send(self.stream());
        self.stream().handle.0
    }

    /// The context is current meanwhile, so that the CUDA runtime and the libraries on it take this device.
    fn with_native(&self, enqueue: &mut dyn FnMut(*mut c_void)) -> Result<()> {
        self.enter().map(|_current| enqueue(self.stream().handle.0))
    }
}
