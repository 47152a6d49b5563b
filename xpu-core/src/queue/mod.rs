//! The in-order queue, and how a command takes its place among the uses of its buffers.
//!
//! Every command goes through [`Queue::submit`] with a list of the buffers that it reads and writes. For each of them,
//! `submit` looks for a conflicting use on another queue, and makes this queue wait for it on the device. It then
//! records the command's [ticket](crate::order) in the buffer. The caller enqueues the command while it still holds the
//! [`Submission`], so the order of the tickets is the order in which the driver gets the commands.
//!
//! # Invariants
//!
//! - A buffer is stamped before the driver sees a command on it, so it cannot be freed under that command.
//! - No call returns while the device may still touch a borrowed host slice.
//! - Two queues are never locked at once. To follow another queue, `submit` unlocks its own and starts over.

mod batch;
mod event;
mod fill;
mod gate;
mod transfer;

use std::{
    ffi::c_void,
    fmt,
    sync::{Arc, Weak},
};

pub use event::{DeviceTimes, Event};
pub use gate::Gate;

use crate::{
    Buffer, Device, Engine, Error, ErrorKind, KernelArgs, QueueCounters, Result, Span,
    backend::QueueImpl,
    context::Context,
    order::{Access, Retired, Sources, Stream, Submission, Uses},
    timeline,
};

/// How to create a [`Queue`].
#[derive(Clone, Debug, Default)]
pub struct QueueOptions {
    profiling: bool,
}

impl QueueOptions {
    /// The defaults: no profiling.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether commands are timed, for [`Event::times`]. That costs a driver event for each.
    #[must_use]
    pub fn profiling(mut self, profiling: bool) -> Self {
        self.profiling = profiling;
        self
    }

    pub(crate) fn is_profiling(&self) -> bool {
        self.profiling
    }
}

/// Runs commands on a device, in order and without the host waiting. Clones are the same queue.
///
/// Any buffer of the engine can be used on any of its queues: a command waits for those on other queues that it
/// conflicts with. Dropping the last handle waits for the queue.
///
/// ```
/// use xpu_core::{Buffer, MemoryKind};
///
/// let engine = xpu_core::host::device().open()?;
/// let (first, second) = (engine.create_queue()?, engine.create_queue()?);
/// let mut buffer = Buffer::new(&first, MemoryKind::Device, 2)?;
/// first.fill(buffer.span_mut(), &[9])?;
/// let mut bytes = [0; 2];
/// second.read(&mut bytes, buffer.span())?; // waits for the fill
/// assert_eq!(bytes, [9, 9]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
///
/// # Errors
/// Any call that enqueues or waits can fail for these reasons, beside those that it lists:
/// - A buffer, kernel or event that it is given belongs to another engine.
/// - The driver refuses the command. The queue still works afterwards, unless the device is
///   [lost](ErrorKind::DeviceLost).
/// - This queue has failed, or so has another whose commands it must follow. A queue *fails* when a wait for it fails
///   or its device is lost, and from then on every call gives that error.
/// - The call is made inside [`with_native`](Self::with_native) on the same queue, or in the child of a `fork`.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    index: usize,
    stream: Arc<Stream>,
    engine: Engine,
}

#[derive(Default)]
pub(crate) struct WeakQueue(Weak<Shared>);

impl WeakQueue {
    pub(crate) fn upgrade(&self) -> Option<Queue> {
        self.0.upgrade().map(Queue)
    }
}

/// One buffer that a command uses, and whether it reads or writes it.
#[derive(Clone, Copy)]
pub(crate) struct Touch<'a> {
    buffer: &'a Buffer,
    access: Access,
    /// The command can go through the host's mapping, so that need not end.
    through_mapping: bool,
    /// The command reads none of it, and may write all of it.
    replaces: bool,
}

impl<'a> Touch<'a> {
    #[inline]
    pub(crate) fn new(buffer: &'a Buffer, access: Access) -> Self {
        Self { buffer, access, through_mapping: false, replaces: false }
    }

    /// For a command that writes `span`, which is of this buffer, and does not read it.
    #[inline]
    pub(crate) fn overwriting(buffer: &'a Buffer, span: Span<'_>) -> Self {
        Self { replaces: span.is_whole, ..Self::new(buffer, Access::Write) }
    }
}

impl Queue {
    pub(crate) fn new(engine: &Engine, driver: Box<dyn QueueImpl>) -> Result<Self> {
        let track = timeline::get()?
            .filter(|_| driver.is_profiling())
            .map(|timeline| timeline.add_track(engine.id(), engine.device()));
        let stream = engine.context().order.streams.open(driver, track)?;
        Ok(Self(Arc::new(Shared { index: stream.index, stream, engine: engine.clone() })))
    }

    pub(crate) fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.0.engine.context()
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<Stream> {
        &self.0.stream
    }

    /// The engine that it belongs to.
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> &Device {
        self.0.engine.device()
    }

    /// The lowest number, below 4,096, that no other queue of the engine had when this one was made.
    #[inline]
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// The point after everything that has been enqueued so far. Does not wait.
    ///
    /// # Errors
    /// As for [any call on a queue](Queue#errors).
    pub fn event(&self) -> Result<Event> {
        Event::at_end_of(self)
    }

    /// Makes later commands wait for an event of any queue of this engine. The host does not wait.
    ///
    /// # Errors
    /// As for [any call on a queue](Queue#errors).
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        event.precede(self)
    }

    /// Holds back later commands until the gate is opened or dropped. Does not wait.
    ///
    /// # Errors
    /// The backend has no gates, or the command [cannot be enqueued](Queue#errors).
    pub fn hold(&self) -> Result<Gate> {
        Gate::at_end_of(self)
    }

    /// Starts the commands that the driver has held back, without waiting.
    ///
    /// # Errors
    /// As for [any call on a queue](Queue#errors).
    pub fn flush(&self) -> Result<()> {
        self.stream().check()?;
        self.stream().poison_if_lost(self.stream().driver.flush())
    }

    /// Blocks until everything enqueued so far has ended.
    ///
    /// # Errors
    /// One of those commands has [faulted](ErrorKind::Fault), or has used the results of one that has, and no call has
    /// returned that fault yet. The buffers that it spoiled still report it too. Or the [queue fails](Queue#errors).
    pub fn finish(&self) -> Result<()> {
        self.stream().report_fault(self.finish_stream()?)
    }

    /// Like [`finish`](Self::finish), but reports no fault, for code that shares its queue with others.
    ///
    /// # Errors
    /// The [queue fails](Queue#errors).
    pub fn wait_until_idle(&self) -> Result<()> {
        self.finish_stream().map(drop)
    }

    fn finish_stream(&self) -> Result<u64> {
        self.stream().finish().inspect(|_| _ = self.context().order.collect())
    }

    /// How many commands, waits and batches it has had.
    pub fn counters(&self) -> QueueCounters {
        self.stream().driver.read_counters()
    }

    /// The `cl_command_queue`, immediate `ze_command_list_handle_t` or `CUstream`, valid while the queue lives. Null on
    /// the host.
    pub fn native(&self) -> *mut c_void {
        self.stream().driver.native()
    }

    /// Lets another library enqueue work on the native queue, as if it were one launch with these arguments: the work
    /// follows their earlier uses, and they stay alive until it ends. Does not wait for that work.
    ///
    /// `enqueue` may run with the queue locked, so any call in it that needs this queue is an error. It must not wait
    /// for another thread that uses the queue, nor for room in a full pool.
    ///
    /// # Errors
    /// As for [any call on a queue](Queue#errors).
    pub fn with_native<R>(&self, mut args: impl KernelArgs, enqueue: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        args.with_args(|args| {
            let touches = args.iter().filter_map(crate::Arg::touch);
            drop(self.submit(touches.clone())?);
            let (mut enqueue, mut outcome) = (Some(enqueue), None);
            let ordered = self.stream().driver.with_native(&mut |queue| {
                let call = std::panic::AssertUnwindSafe(|| enqueue.take().map(|enqueue| enqueue(queue)));
                outcome = self.stream().native_calls.run(|| std::panic::catch_unwind(call)).transpose();
            });
            // A marker may have come between the first ticket and the foreign work, so only a second one covers it.
            let stamped = self.stream().poison_on_error(self.submit(touches).map(drop));
            let value = outcome.transpose().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.stream().poison_if_lost(ordered).and(stamped)?;
            value.ok_or_else(|| Error::new(ErrorKind::Driver, "the backend did not hand out its queue"))
        })
    }

    /// Ends a submission whose command reads the host's `bytes`, which `owner` holds, and frees those once it has run.
    fn free_after(&self, submission: Submission<'_>, owner: Box<dyn Send>, bytes: usize) {
        let mut uses = Uses::default();
        uses.stamp(submission.ticket(), Access::Read);
        drop(submission);
        let order = &self.context().order;
        order.retire_memory(Retired::new(owner, bytes, uses));
        order.collect();
    }

    /// Opens a submission that follows every conflicting use of the buffers, and stamps them with its ticket.
    #[inline]
    pub(crate) fn submit<'a>(&self, touches: impl Iterator<Item = Touch<'a>> + Clone) -> Result<Submission<'_>> {
        self.submit_watched(touches, false)
    }

    /// Also gives the command a latch if it `can_fault`. The buffers that it writes inherit the faults of all that it uses.
    #[inline]
    pub(crate) fn submit_watched<'a>(
        &self,
        touches: impl Iterator<Item = Touch<'a>> + Clone,
        can_fault: bool,
    ) -> Result<Submission<'_>> {
        let (context, stream) = (self.context(), self.stream());
        touches.clone().try_for_each(|touch| context.check_owns("memory", touch.buffer.context()))?;
        'retry: loop {
            let (mut submission, mut sources) = (stream.submit()?, Sources::new());
            for Touch { buffer, access, through_mapping, replaces } in touches.clone() {
                let mut uses = buffer.uses();
                let unmap = !through_mapping && buffer.mapping().is_some();
                let access = if unmap { Access::Write } else { access };
                if let Some(ticket) = submission.blocker(&uses, access) {
                    // The other stream's lock is needed, and two streams are never locked at once.
                    drop((uses, submission));
                    context.order.streams.follow(stream, ticket)?;
                    continue 'retry;
                }
                uses.stamp(submission.ticket(), access);
                // A scratch buffer is never read, so it must lose a fault that the program knows of when it is written anew.
                uses.verdict.take_if(|verdict| verdict.is_sound() || (replaces && verdict.is_reported()));
                if let Some(verdict) = &uses.verdict
                    && !sources.iter().any(|source| Arc::ptr_eq(source, verdict))
                {
                    sources.push(verdict.clone());
                }
                if stream.driver.is_held() {
                    submission.keep_until_sent(buffer.window()?);
                }
                if unmap {
                    // SAFETY: the buffer is borrowed, so no host slice of it lives, and this queue now follows every
                    // copy that goes through the mapping.
                    stream.poison_if_lost(unsafe { stream.driver.unmap(buffer.region()?) })?;
                    buffer.forget_mapping();
                }
            }
            let mut written = touches.filter(|touch| touch.access == Access::Write).peekable();
            if can_fault || (!sources.is_empty() && written.peek().is_some()) {
                let verdict = submission.verdict(sources, can_fault.then_some(&*context.driver))?;
                written.for_each(|touch| touch.buffer.uses().verdict = Some(verdict.clone()));
            }
            return Ok(submission);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let order = &self.engine.context().order;
        order.streams.close(&self.stream);
        order.collect();
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("device", self.device()).field("index", &self.index()).finish()
    }
}
