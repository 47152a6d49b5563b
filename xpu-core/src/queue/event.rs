//! A point in a queue.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use crate::{
    Error, Queue, Result,
    backend::EventImpl,
    context::Context,
    order::{Stream, Timed, Waiter},
};

/// When a command ran, on the device's own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceTimes {
    start: Duration,
    end: Duration,
}

impl DeviceTimes {
    /// From two readings of the device's clock.
    pub fn new(start: Duration, end: Duration) -> Self {
        Self { start, end: end.max(start) }
    }

    /// When it started, from an origin that is the same for all queues of the device.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// When it ended.
    pub fn end(&self) -> Duration {
        self.end
    }

    /// How long it ran.
    pub fn elapsed(&self) -> Duration {
        self.end - self.start
    }
}

/// A point in a queue: poll it, wait for it, `.await` it on any executor, or make another queue wait for it.
///
/// ```
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let gate = queue.hold()?;
/// let event = queue.event()?;
/// assert!(!event.is_complete()?);
/// gate.open()?;
/// event.wait()?;
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    number: u64,
    marker: Arc<dyn EventImpl>,
    timed: Option<Timed>,
    waiter: Waiter,
    stream: Arc<Stream>,
    context: Arc<Context>,
}

impl Event {
    pub(super) fn at_end_of(queue: &Queue) -> Result<Self> {
        let (marker, timed) = queue.stream().mark()?;
        let (stream, context) = (queue.stream().clone(), queue.context().clone());
        Ok(Self { number: marker.number, marker: marker.event, timed, waiter: Waiter::default(), stream, context })
    }

    pub(super) fn precede(&self, queue: &Queue) -> Result<()> {
        queue.context().check_owns("event", &self.context)?;
        match Arc::ptr_eq(queue.stream(), &self.stream) {
            true => self.stream.check(),
            false => queue.stream().follow(&self.stream, self.number),
        }
    }

    /// Whether the commands before it have ended. Does not wait.
    ///
    /// # Errors
    /// Its queue has [failed](Queue#errors).
    pub fn is_complete(&self) -> Result<bool> {
        self.stream.is_complete(self.number)
    }

    /// Blocks until the commands before it have ended.
    ///
    /// # Errors
    /// As for [`Queue::finish`], of the commands before it.
    pub fn wait(&self) -> Result<()> {
        self.stream.wait(self.number)?;
        self.context.order.collect();
        self.take_fault()
    }

    /// The `cl_event`, `ze_event_handle_t` or `CUevent`, valid while this event lives. Null on the host.
    ///
    /// # Errors
    /// It is behind a shut gate, on a backend that keeps such commands from the driver.
    pub fn native(&self) -> Result<*mut std::ffi::c_void> {
        self.marker.native()
    }

    fn take_fault(&self) -> Result<()> {
        self.stream.report_fault(self.number)
    }

    /// Waits, and tells when the last launch, copy or fill before it ran.
    ///
    /// # Errors
    /// The queue is not a [profiling](crate::QueueOptions::profiling) one, no such command precedes the event, or the
    /// [wait](Self::wait) fails.
    pub fn times(&self) -> Result<DeviceTimes> {
        let timed = self.timed.as_ref().ok_or_else(|| {
            Error::invalid("no timed command precedes this event; make its queue with QueueOptions::profiling")
        })?;
        self.wait()?;
        Ok(DeviceTimes::new(timed.first.times()?.start, timed.last.times()?.end))
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        if self.is_complete()? {
            return Poll::Ready(self.take_fault());
        }
        let Self { waiter, stream, number, .. } = &mut *self;
        waiter.wake_at(stream, *number, task.waker())?;
        Poll::Pending
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.waiter.cancel(&self.stream);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("queue", &self.stream.index).field("number", &self.number).finish()
    }
}
