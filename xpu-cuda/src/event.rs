//! Markers, and the pairs of events that time a command.

use std::{
    ffi::c_uint,
    sync::{Arc, OnceLock},
};

use xpu_core::{DeviceTimes, Result, backend::EventImpl};

use crate::{clock::Clock, context::Context, loader::Handle, stream::Stream};

/// Flags of `cuEventCreate`.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    On = 0,
    Off = 2,
}

/// A point in a stream. Making one takes 0.3 µs, so none is recycled.
pub(crate) struct Event {
    pub(crate) handle: Handle,
    context: Arc<Context>,
}

impl Event {
    /// An event that is not yet recorded.
    pub(crate) fn new(context: &Arc<Context>, timing: Timing) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the context is current.
        unsafe { context.enter()?.cuEventCreate(&mut handle, timing as c_uint) }?;
        Ok(Self { handle, context: context.clone() })
    }

    pub(crate) fn at_end_of(stream: &Stream, timing: Timing) -> Result<Self> {
        let event = Self::new(&stream.context, timing)?;
        event.record(stream).map(|()| event)
    }

    pub(crate) fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both are live. The driver refuses a stream of another context.
        unsafe { self.context.enter()?.cuEventRecord(self.handle, stream.handle) }
    }

    /// Seconds from `other` to this one, which may be negative. Both are timed, and have completed.
    pub(crate) fn seconds_after(&self, other: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live.
        unsafe { self.context.enter()?.cuEventElapsedTime(&mut milliseconds, other.handle, self.handle) }?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(cu) = self.context.enter() {
            // SAFETY: the event is ours, and may be destroyed even before it completes. A failure has nobody to tell.
            let _ = unsafe { cu.cuEventDestroy_v2(self.handle) };
        }
    }
}

// SAFETY: NVIDIA's reference makes a successful query equal to a wait, for managed memory too.
unsafe impl EventImpl for Event {
    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live, and its context is current.
        unsafe { self.context.enter()?.event_is_complete(self.handle) }
    }

    fn native(&self) -> Result<*mut std::ffi::c_void> {
        Ok(self.handle.0)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.context.enter()?.cuEventSynchronize(self.handle) }?;
        self.context.release_if_idle();
        Ok(())
    }
}

/// A command of a profiling queue. A CUDA event has one time, so the command lies between two.
pub(crate) struct TimedCommand {
    pub(crate) start: Arc<Event>,
    /// An error if the event could not be recorded. The command is enqueued by then, and must not seem refused.
    pub(crate) end: Result<Event>,
    pub(crate) clock: Arc<Clock>,
    pub(crate) times: OnceLock<DeviceTimes>,
}

impl TimedCommand {
    fn end(&self) -> Result<&Event> {
        self.end.as_ref().map_err(Clone::clone)
    }
}

// SAFETY: the end is recorded after the command.
unsafe impl EventImpl for TimedCommand {
    fn is_complete(&self) -> Result<bool> {
        self.end()?.is_complete()
    }

    fn wait(&self) -> Result<()> {
        self.end()?.wait()
    }

    fn times(&self) -> Result<DeviceTimes> {
        if let Some(times) = self.times.get() {
            return Ok(*times);
        }
        let times = self.clock.times(&self.start, self.end()?)?;
        Ok(*self.times.get_or_init(|| times))
    }
}
