//! An in-order queue on an immediate command list.
//!
//! A list only starts its commands in order. Drivers since API 1.7 have a flag that also makes each wait for the one
//! before. Without it a barrier goes before each command; unlike a chain of events, that holds no memory.
//!
//! A list takes one call at a time, so it has a lock, and nothing waits for the device while it holds that.

mod copy;
mod fill;
mod list;
mod staging;

use std::{
    any::Any,
    ffi::c_void,
    ptr::{self, null, null_mut},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use level_zero_sys::*;
use list::State;
use xpu_core::{
    BackendId, Error, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
};

use crate::{
    context::Context,
    error::ze,
    event::{Event, Events, Purpose},
    kernel::Kernel,
    loader::Handle,
    memory::address_of,
};

/// Intel's driver keeps each fill pattern wider than a byte: an old one until the list is destroyed, a current one
/// until `zeCommandListHostSynchronize`. Past this many, core is asked to fill by copying.
const MAX_HELD_PATTERNS: usize = 256;
/// From this driver version (release 25.31) on, a pattern takes 64 bytes and not a page, and this many may be held.
const SMALL_PATTERNS: (u32, usize) = (0x0103_0000 + 34_666, 1 << 16);

pub(crate) struct Queue {
    list: Handle<_ze_command_list_handle_t>,
    state: Mutex<State>,
    held_patterns: AtomicUsize,
    in_order: bool,
    profiling: bool,
    owned: bool,
    fill_width: usize,
    events: Arc<Events>,
    context: Arc<Context>,
}

impl Queue {
    pub(crate) fn create(context: &Arc<Context>, events: &Arc<Events>, profiling: bool) -> Result<Self> {
        let group = context.properties.compute_group;
        // With this hint an in-order list runs its transfers on a copy engine, beside other queues' kernels.
        let offload =
            zex_intel_queue_copy_operations_offload_hint_exp_desc_t { copyOffloadEnabled: 1, ..Default::default() };
        let offloads = context.driver.has(ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME);
        let create = |flags| {
            let next = if offloads && flags != 0 { ptr::from_ref(&offload).cast() } else { null() };
            let (stype, mode) = (ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
            let desc = ze_command_queue_desc_t {
                stype,
                pNext: next,
                ordinal: group.ordinal,
                flags,
                mode,
                ..Default::default()
            };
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
        let mut queue = unsafe { Self::borrow(context, events, ordered.unwrap_or_else(|| create(0))?) };
        (queue.in_order, queue.profiling, queue.owned) = (in_order, profiling, true);
        Ok(queue)
    }

    /// # Safety
    /// `list` is an immediate list of this context and its device that can run kernels, and outlives the value.
    pub(crate) unsafe fn borrow(context: &Arc<Context>, events: &Arc<Events>, list: ze_command_list_handle_t) -> Self {
        Self {
            list: Handle(list),
            state: Mutex::default(),
            held_patterns: AtomicUsize::new(0),
            in_order: false,
            profiling: false,
            owned: false,
            fill_width: 1 << context.properties.compute_group.max_fill_pattern.clamp(1, 16).ilog2(),
            events: events.clone(),
            context: context.clone(),
        }
    }
}

fn shared(event: Option<Event>) -> Option<Arc<dyn EventImpl>> {
    event.map(|event| Arc::new(event) as _)
}

// SAFETY: the in-order flag or a barrier orders each command and its writes after the one before. The call that
// enqueues a command is the last that can fail, except for the pieces of a large fill, which any later wait covers.
// Waits use events of host scope.
unsafe impl QueueImpl for Queue {
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn fill_width(&self) -> usize {
        let most = if self.context.driver.version >= SMALL_PATTERNS.0 { SMALL_PATTERNS.1 } else { MAX_HELD_PATTERNS };
        if self.held_patterns.load(Relaxed) < most { self.fill_width } else { 1 }
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        let (loader, list, target) = (self.context.loader, self.list.0, address_of(target)?);
        let pattern = fill::narrowed(pattern);
        let (bytes, width) = (pattern.as_ptr().cast(), pattern.len());
        let mut timed: Option<Event> = None;
        for piece in fill::pieces(len, width, self.context.properties.info.max_work_group_size().unwrap_or(1)) {
            let (start, len) = (target.wrapping_byte_add(piece.start), piece.len());
            self.held_patterns.fetch_add(usize::from(width > 1), Relaxed);
            // SAFETY: the list is locked. The caller vouches for the range, and for a width that the group takes.
            let appended = self.command(|_, signal| unsafe {
                ze!(loader, zeCommandListAppendMemoryFill(list, start, bytes, width, len, signal, 0, null_mut()))
            });
            let earlier = timed.take();
            match appended {
                Ok(event) => timed = event.map(|event| event.after(earlier)),
                Err(error) => {
                    self.lock().stranded.extend(earlier);
                    return Err(error);
                }
            }
        }
        Ok(shared(timed))
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        // SAFETY: the caller's contract is the same.
        unsafe { self.start_copy(target, source, len) }.map(shared)
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.complete_copy(target, source, len) }
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel: &mut Kernel =
            (kernel as &mut dyn Any).downcast_mut().ok_or_else(|| Error::foreign("kernel", BackendId::LEVEL_ZERO))?;
        let groups = kernel.prepare(range, args)?;
        let (loader, list, kernel) = (self.context.loader, self.list.0, kernel.handle.0);
        // SAFETY: the list is locked, the kernel is borrowed until the driver has copied its state, and the caller
        // vouches for the rest.
        let event = self.command(|_, signal| unsafe {
            ze!(loader, zeCommandListAppendLaunchKernel(list, kernel, &groups, signal, 0, null_mut()))
        });
        event.map(shared)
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
        self.append_wait(
            (event as &dyn Any).downcast_ref().ok_or_else(|| Error::foreign("event", BackendId::LEVEL_ZERO))?,
        )
    }

    /// Intel's driver runs all the lists of a device on one command stream, where a shut gate stops every one of them,
    /// and the process's exit too. An adopted list may get its owner's commands at any time, which a gate must hold.
    fn holds_on_host(&self) -> bool {
        self.owned
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        let gate = self.events.take(Purpose::Gate)?;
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
