//! An in-order queue on an immediate command list.
//!
//! A list only starts its commands in order. Drivers since API 1.7 have a flag that also makes each wait for the one
//! before. Without it a barrier goes before each command; unlike a chain of events, that holds no memory.

use std::{
    any::Any,
    ffi::c_void,
    ptr::null_mut,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use level_zero_sys::*;
use xpu_core::{
    Error, ErrorKind, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
};

use crate::{
    engine::{Context, Engine},
    error::{check, ze},
    event::{Event, Events},
    kernel::Kernel,
    loader::Handle,
    memory::{address_at, address_of},
};

/// Intel's driver keeps a page for each fill pattern wider than a byte: an old one until the list is destroyed, a
/// current one until `zeCommandListHostSynchronize`. Past this many, core is asked to fill by copying.
const MAX_HELD_PATTERNS: usize = 256;

pub(crate) struct Queue {
    list: Handle<_ze_command_list_handle_t>,
    /// Counts the commands. Its lock is the list's, which takes one call at a time.
    appended: Mutex<u64>,
    held_patterns: AtomicUsize,
    in_order: bool,
    profiling: bool,
    owned: bool,
    fill_width: usize,
    events: Arc<Events>,
    context: Arc<Context>,
}

impl Queue {
    pub(crate) fn create(engine: &Engine, profiling: bool) -> Result<Self> {
        let context = &engine.context;
        let group = context.properties.compute_group;
        let create = |flags| {
            let (stype, mode) = (ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
            let desc = ze_command_queue_desc_t { stype, ordinal: group.ordinal, flags, mode, ..Default::default() };
            let mut list = null_mut();
            // SAFETY: the device is in the context, and every group has a queue 0.
            unsafe {
                ze!(context.loader, zeCommandListCreateImmediate(context.handle.0, context.device.0, &desc, &mut list))
            }?;
            Ok::<_, Error>(list)
        };
        // The validation layer of an old loader refuses the flag, whatever the driver.
        let is_refusal = |error: &Error| error.driver_code() == Some(ZE_RESULT_ERROR_INVALID_ENUMERATION.0.into());
        let ordered = context.driver.has_in_order_lists().then(|| create(ZE_COMMAND_QUEUE_FLAG_IN_ORDER));
        let ordered = ordered.filter(|list| !list.as_ref().is_err_and(is_refusal));
        let in_order = ordered.is_some();
        // SAFETY: the list is new, of a compute group of this context, and destroyed only by this value.
        let mut queue = unsafe { Self::borrow(engine, ordered.unwrap_or_else(|| create(0))?) };
        (queue.in_order, queue.profiling, queue.owned) = (in_order, profiling, true);
        Ok(queue)
    }

    /// # Safety
    /// `list` is an immediate list of the engine's context and device that can run kernels, and outlives the value.
    pub(crate) unsafe fn borrow(engine: &Engine, list: ze_command_list_handle_t) -> Self {
        Self {
            list: Handle(list),
            appended: Mutex::new(0),
            held_patterns: AtomicUsize::new(0),
            in_order: false,
            profiling: false,
            owned: false,
            fill_width: 1 << engine.context.properties.compute_group.max_fill_pattern.clamp(1, 16).ilog2(),
            events: engine.events.clone(),
            context: engine.context.clone(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, u64> {
        self.appended.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the list for one more command, which will follow all earlier ones.
    ///
    /// The barrier goes first, so that a command is never enqueued by a call that then fails.
    #[inline]
    fn next_command(&self) -> Result<MutexGuard<'_, u64>> {
        let mut appended = self.lock();
        *appended += 1;
        if !self.in_order {
            // SAFETY: the list is locked.
            unsafe { ze!(self.context.loader, zeCommandListAppendBarrier(self.list.0, null_mut(), 0, null_mut())) }?;
        }
        Ok(appended)
    }

    /// Calls `append` with the list locked, and with the event that the command must signal, or null.
    #[inline]
    fn command(&self, append: impl FnOnce(ze_event_handle_t) -> Result<()>) -> Enqueued {
        let event = self.profiling.then(|| self.events.take(true)).transpose()?;
        let _list = self.next_command()?;
        append(event.as_ref().map_or(null_mut(), |event| event.handle.0))?;
        Ok(event.map(|event| Arc::new(event) as _))
    }

    /// An event that follows all earlier commands, and the count of commands with it.
    fn mark(&self) -> Result<(Event, u64)> {
        let event = self.events.take(false)?;
        let mut appended = self.lock();
        *appended += 1;
        // SAFETY: the list is locked, and the event is of its context.
        unsafe { ze!(self.context.loader, zeCommandListAppendBarrier(self.list.0, event.handle.0, 0, null_mut())) }?;
        Ok((event, *appended))
    }

    /// Waits for the event of command number `count`, without the lock so that other threads can go on.
    fn wait(&self, event: Event, count: u64) -> Result<()> {
        if let Err(error) = event.wait() {
            // The command may still write to the caller's memory, so it gets a second chance to end.
            if event.wait().is_err() {
                std::mem::forget(event);
            }
            return Err(error);
        }
        // This call is what makes a current driver release its patterns and its mappings of ordinary memory.
        if let Some(synchronize) = self.context.loader.zeCommandListHostSynchronize.filter(|_| self.in_order)
            && let appended = self.lock()
            && *appended == count
        {
            // SAFETY: the list is immediate and locked. It is idle too, so the lock is held only for a moment.
            check("zeCommandListHostSynchronize", unsafe { synchronize(self.list.0, u64::MAX) })?;
            self.held_patterns.store(0, Relaxed);
        }
        Ok(())
    }

    fn append_wait(&self, event: &Event) -> Result<()> {
        let (mut appended, mut event) = (self.lock(), event.handle.0);
        *appended += 1;
        // SAFETY: the list is locked, and core keeps the event, which is of this context, until the wait is over.
        unsafe { ze!(self.context.loader, zeCommandListAppendWaitOnEvents(self.list.0, 1, &mut event)) }
    }

    /// # Safety
    /// The list is locked, and the operands are as [`QueueImpl::copy`] asks.
    unsafe fn append_copy(
        &self,
        target: Place<'_>,
        source: Place<'_>,
        len: usize,
        signal: ze_event_handle_t,
    ) -> Result<()> {
        let (list, target, source) = (self.list.0, address_at(target)?, address_at(source)?);
        // SAFETY: the caller's promise.
        unsafe {
            ze!(self.context.loader, zeCommandListAppendMemoryCopy(list, target, source, len, signal, 0, null_mut()))
        }
    }
}

// SAFETY: the in-order flag or a barrier orders each command and its writes after the one before. The call that
// enqueues a command is the last that can fail. Waits use events of host scope.
unsafe impl QueueImpl for Queue {
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn fill_width(&self) -> usize {
        if self.held_patterns.load(Relaxed) < MAX_HELD_PATTERNS { self.fill_width } else { 1 }
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        let width = if pattern.windows(2).all(|pair| pair[0] == pair[1]) { 1 } else { pattern.len() };
        let (loader, list, target, pattern) =
            (self.context.loader, self.list.0, address_of(target)?, pattern.as_ptr().cast());
        self.command(|signal| {
            self.held_patterns.fetch_add(usize::from(width > 1), Relaxed);
            // SAFETY: the list is locked. The caller vouches for the range, and for a width that the group takes.
            unsafe {
                ze!(loader, zeCommandListAppendMemoryFill(list, target, pattern, width, len, signal, 0, null_mut()))
            }
        })
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        // SAFETY: `command` locks the list, and the caller's contract is the same.
        self.command(|signal| unsafe { self.append_copy(target, source, len, signal) })
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        // The copy signals the event itself, so nothing can fail between enqueuing it and waiting for it.
        let event = self.events.take(false)?;
        let appended = self.next_command()?;
        // SAFETY: the list is locked, and the caller's contract is the same.
        unsafe { self.append_copy(target, source, len, event.handle.0) }?;
        let count = *appended;
        drop(appended);
        self.wait(event, count)
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel: &mut Kernel = (kernel as &mut dyn Any).downcast_mut().ok_or_else(|| foreign("kernel"))?;
        let groups = kernel.prepare(range, args)?;
        let (loader, list, kernel) = (self.context.loader, self.list.0, kernel.handle.0);
        // SAFETY: the list is locked, the kernel is borrowed until the driver has copied its state, and the caller
        // vouches for the rest.
        self.command(|signal| unsafe {
            ze!(loader, zeCommandListAppendLaunchKernel(list, kernel, &groups, signal, 0, null_mut()))
        })
    }

    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        let (target, _list) = (address_of(target)?, self.next_command()?);
        // SAFETY: the list is locked, and the caller vouches for the range.
        unsafe { ze!(self.context.loader, zeCommandListAppendMemoryPrefetch(self.list.0, target, len)) }
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(self.mark()?.0))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        self.append_wait((event as &dyn Any).downcast_ref().ok_or_else(|| foreign("event"))?)
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        let gate = self.events.take(false)?;
        self.append_wait(&gate)?;
        Ok(Arc::new(gate))
    }

    fn finish(&self) -> Result<()> {
        let (event, count) = self.mark()?;
        self.wait(event, count)
    }

    fn native(&self) -> *mut c_void {
        self.list.0.cast()
    }

    fn with_native(&self, enqueue: &mut dyn FnMut(*mut c_void)) -> Result<()> {
        let _list = self.next_command()?;
        enqueue(self.native());
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: core drops a queue only once it has finished.
            unsafe { self.context.loader.zeCommandListDestroy(self.list.0) };
        }
    }
}

fn foreign(what: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the {what} is of another backend"))
}
