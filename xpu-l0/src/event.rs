//! Events, recycled from pools that grow.
//!
//! Every event signals and waits at host scope, the widest, since any of them may stand between a kernel's writes and
//! a reader on the host or on another queue. One is reset when it is taken again, where a failure can be reported.
//!
//! Once an in-order list has signalled an event, Intel's driver ties it to that list's counter for good, and the host
//! can no longer signal it. So the events of gates are kept apart.

use std::{
    ptr::null_mut,
    sync::{Arc, Mutex},
    time::Instant,
};

use level_zero_sys::*;
use xpu_core::{
    DeviceTimes, Error, Result,
    backend::{EventImpl, GateImpl},
    internal::lock,
};

use crate::{
    context::Context,
    error::{check, ze},
    loader::Handle,
};

/// Each pool has twice the places of the one before, between these bounds.
const POOL_SIZES: std::ops::RangeInclusive<u32> = 64..=4096;

/// An engine's events.
pub(crate) struct Events {
    /// One for each [`Purpose`].
    stocks: [Mutex<Stock>; 3],
    context: Arc<Context>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A command signals it.
    Marker,
    /// A command signals it, and it records when that ran.
    Timing,
    /// The host signals it.
    Gate,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Handle<_ze_event_handle_t>>,
    pools: Vec<Handle<_ze_event_pool_handle_t>>,
    /// The places of the last pool that have no event yet.
    vacant: std::ops::Range<u32>,
}

impl Events {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { stocks: Default::default(), context }
    }

    /// An event that is not signalled.
    pub(crate) fn take(self: &Arc<Self>, purpose: Purpose) -> Result<Event> {
        let submitted = (purpose == Purpose::Timing).then(Instant::now);
        let event = |handle| Event { handle, purpose, submitted, earlier: None, events: self.clone() };
        let mut stock = self.stock(purpose);
        let Some(handle) = stock.idle.pop() else { return self.create(&mut stock, purpose).map(event) };
        drop(stock);
        let event = event(handle);
        // SAFETY: an idle event has completed, and no command waits for it.
        unsafe { ze!(self.context.loader, zeEventHostReset(handle.0)) }?;
        Ok(event)
    }

    fn stock(&self, purpose: Purpose) -> std::sync::MutexGuard<'_, Stock> {
        lock(&self.stocks[purpose as usize])
    }

    fn create(&self, stock: &mut Stock, purpose: Purpose) -> Result<Handle<_ze_event_handle_t>> {
        let pool = match stock.pools.last() {
            Some(&pool) if !stock.vacant.is_empty() => pool,
            _ => self.grow(stock, purpose)?,
        };
        let (index, scope, mut event) = (stock.vacant.start, ZE_EVENT_SCOPE_FLAG_HOST, null_mut());
        let desc = ze_event_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
            index,
            signal: scope,
            wait: scope,
            ..Default::default()
        };
        // SAFETY: the place is vacant, and the stock's lock keeps other threads from the pool.
        unsafe { ze!(self.context.loader, zeEventCreate(pool.0, &desc, &mut event)) }?;
        stock.vacant.start += 1;
        Ok(Handle(event))
    }

    fn grow(&self, stock: &mut Stock, purpose: Purpose) -> Result<Handle<_ze_event_pool_handle_t>> {
        let count = (stock.vacant.end * 2).clamp(*POOL_SIZES.start(), *POOL_SIZES.end());
        let timed = purpose == Purpose::Timing;
        let flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | if timed { ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let desc =
            ze_event_pool_desc_t { stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, flags, count, ..Default::default() };
        let (context, mut device, mut pool) = (&self.context, self.context.device.0, null_mut());
        // SAFETY: the device is in the context.
        unsafe { ze!(context.loader, zeEventPoolCreate(context.handle.0, &desc, 1, &mut device, &mut pool)) }?;
        stock.pools.push(Handle(pool));
        stock.vacant = 0..count;
        Ok(Handle(pool))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        for purpose in [Purpose::Marker, Purpose::Timing, Purpose::Gate] {
            let (stock, loader) = (self.stock(purpose), self.context.loader);
            // SAFETY: each event in use holds this value, so all are idle, and they go before their pools.
            unsafe {
                stock.idle.iter().for_each(|event| _ = loader.zeEventDestroy(event.0));
                stock.pools.iter().for_each(|pool| _ = loader.zeEventPoolDestroy(pool.0));
            }
        }
    }
}

/// An event in use. Dropping it recycles it, so no command may then signal it or wait for it.
pub(crate) struct Event {
    pub(crate) handle: Handle<_ze_event_handle_t>,
    purpose: Purpose,
    /// When a timed event was taken.
    submitted: Option<Instant>,
    /// Where a timed command was appended in pieces, the event of the piece before this one's.
    earlier: Option<Box<Event>>,
    events: Arc<Events>,
}

impl Event {
    /// Makes its times start with those of the same command's `earlier` pieces.
    pub(crate) fn after(mut self, earlier: Option<Self>) -> Self {
        self.earlier = earlier.map(Box::new);
        self
    }

    fn loader(&self) -> &'static Loader {
        self.events.context.loader
    }
}

// SAFETY: an event is signalled by a command that follows all earlier ones, at host scope.
unsafe impl EventImpl for Event {
    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live, and any thread may poll it.
        match unsafe { self.loader().zeEventQueryStatus(self.handle.0) } {
            ZE_RESULT_NOT_READY => Ok(false),
            status => check("zeEventQueryStatus", status).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is live, and any thread may wait for it.
        unsafe { ze!(self.loader(), zeEventHostSynchronize(self.handle.0, u64::MAX)) }
    }

    fn native(&self) -> Result<*mut std::ffi::c_void> {
        Ok(self.handle.0.cast())
    }

    fn times(&self) -> Result<DeviceTimes> {
        let submitted = self.submitted.ok_or_else(|| Error::invalid("the event is not timed"))?;
        let mut result = ze_kernel_timestamp_result_t::default();
        // SAFETY: a timed event is from a pool with timestamps.
        unsafe { ze!(self.loader(), zeEventQueryKernelTimestamp(self.handle.0, &mut result)) }?;
        let clock = &self.events.context.properties.clock;
        let times = clock.times(submitted, result.global.kernelStart, result.global.kernelEnd)?;
        self.earlier.as_ref().map_or(Ok(times), |earlier| Ok(DeviceTimes::new(earlier.times()?.start(), times.end())))
    }
}

impl GateImpl for Event {
    fn open(&self) -> Result<()> {
        // SAFETY: the event is live, and any thread may signal it.
        unsafe { ze!(self.loader(), zeEventHostSignal(self.handle.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.events.stock(self.purpose).idle.push(self.handle);
    }
}
