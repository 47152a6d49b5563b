//! A queue for the drivers that need an event on every command; see [`Quirks`](crate::quirks::Quirks).
//!
//! The events are kept in order, and read once a wait has ended, so that a failed command fails that wait. This is
//! cheap on AMD's driver, where each command is an event anyway. Asking about one that has not ended makes that driver
//! flush, so the reading stops at the first such event.

use std::{
    any::Any,
    collections::VecDeque,
    ffi::c_void,
    sync::{Arc, Mutex, Weak},
};

use xpu_core::{
    BackendId, Error, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
    internal::lock,
};

use crate::{
    context::Context,
    handle::{ClQueue, Handle},
    queue::Queue,
};

/// A program that never waits has its ended commands' events let go after each run of this many commands.
const READ_EVERY: usize = 1024;

/// The queue that suits the context's driver.
pub(crate) fn queue_for(context: &Arc<Context>, handle: Handle<ClQueue>, profiling: bool) -> Box<dyn QueueImpl> {
    let quirks = context.device.quirks;
    if !quirks.needs_events {
        return Box::new(Queue::new(context.clone(), handle, profiling));
    }
    // A queue that is told that it profiles makes an event for each command.
    let inner = Queue::new(context.clone(), handle, true);
    Box::new(Watched { inner, profiling, has_32_bit_ranges: quirks.has_32_bit_ranges, commands: Arc::default() })
}

struct Watched {
    inner: Queue,
    profiling: bool,
    has_32_bit_ranges: bool,
    commands: Arc<Commands>,
}

/// What a queue's waits must look at.
#[derive(Default)]
struct Commands {
    /// Of the commands that are not yet known to have succeeded, oldest first.
    events: Mutex<VecDeque<Arc<dyn EventImpl>>>,
    /// The queues that this one has waited for, directly or not. What follows a failed command reads rubbish, so their
    /// failures are this one's too. A queue that has gone had none.
    followed: Mutex<Vec<Weak<Commands>>>,
}

impl Commands {
    fn check(&self) -> Result<()> {
        let followed = lock(&self.followed).clone();
        followed.iter().filter_map(Weak::upgrade).try_for_each(|other| other.check_own())?;
        self.check_own()
    }

    /// Lets go of the events that have succeeded. One that has failed stays, and so fails every later check too.
    fn check_own(&self) -> Result<()> {
        let mut events = lock(&self.events);
        while events.front().map_or(Ok(false), |oldest| oldest.is_complete())? {
            events.pop_front();
        }
        Ok(())
    }

    fn follow(&self, other: &Arc<Self>) {
        let indirect = lock(&other.followed).clone();
        let mut followed = lock(&self.followed);
        followed.retain(|queue| queue.strong_count() > 0);
        for queue in indirect.into_iter().chain([Arc::downgrade(other)]) {
            if !followed.iter().any(|known| known.ptr_eq(&queue)) {
                followed.push(queue);
            }
        }
    }
}

impl Watched {
    fn watch(&self, enqueued: Enqueued) -> Enqueued {
        let event = enqueued?;
        let mut events = lock(&self.commands.events);
        events.extend(event.clone());
        if events.len().is_multiple_of(READ_EVERY) {
            drop(events);
            // A failure is kept for the next wait to report.
            let _ = self.commands.check_own();
        }
        Ok(event.filter(|_| self.profiling))
    }
}

// SAFETY: every command and wait is the inner queue's. A wait can only fail more often.
unsafe impl QueueImpl for Watched {
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn fill_width(&self) -> usize {
        self.inner.fill_width()
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        // SAFETY: the caller's contract is the same.
        self.watch(unsafe { self.inner.fill(target, len, pattern) })
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        // SAFETY: the caller's contract is the same.
        self.watch(unsafe { self.inner.copy(target, source, len) })
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let global = range.global();
        if self.has_32_bit_ranges && global.iter().any(|&size| u32::try_from(size).is_err()) {
            let message = format!(
                "global size {:?} exceeds this driver's 32 bits; give each item several elements, or launch in parts",
                &global[..range.dimensions()]
            );
            return Err(Error::unsupported(message));
        }
        // SAFETY: the caller's contract is the same.
        self.watch(unsafe { self.inner.launch(kernel, range, args) })
    }

    unsafe fn unmap(&self, memory: Region<'_>) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.inner.unmap(memory) }
    }

    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.inner.prefetch(target, len) }
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(Marker { inner: self.inner.marker()?, commands: self.commands.clone() }))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let marker =
            (event as &dyn Any).downcast_ref::<Marker>().ok_or_else(|| Error::foreign("event", BackendId::OPENCL))?;
        self.inner.wait_for(&*marker.inner).inspect(|()| self.commands.follow(&marker.commands))
    }

    fn holds_on_host(&self) -> bool {
        self.inner.holds_on_host()
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        self.inner.hold()
    }

    fn flush(&self) -> Result<()> {
        self.inner.flush()
    }

    fn finish(&self) -> Result<()> {
        self.inner.finish().and_then(|()| self.commands.check())
    }

    fn native(&self) -> *mut c_void {
        self.inner.native()
    }

    fn with_native(&self, enqueue: &mut dyn FnMut(*mut c_void)) -> Result<()> {
        self.inner.with_native(enqueue)
    }
}

struct Marker {
    inner: Arc<dyn EventImpl>,
    commands: Arc<Commands>,
}

// SAFETY: it completes no sooner than the driver's own marker.
unsafe impl EventImpl for Marker {
    fn is_complete(&self) -> Result<bool> {
        Ok(self.inner.is_complete()? && self.commands.check().map(|()| true)?)
    }

    fn wait(&self) -> Result<()> {
        self.inner.wait().and_then(|()| self.commands.check())
    }

    fn native(&self) -> Result<*mut std::ffi::c_void> {
        self.inner.native()
    }
}
