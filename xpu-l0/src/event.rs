//! Events, recycled from pools that grow.
//!
//! Every event signals and waits at host scope, the widest, since any of them may stand between a kernel's writes and
//! a reader on the host or on another queue. One is reset when it is taken again, where a failure can be reported.

use std::{
    ptr::null_mut,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use level_zero_sys::*;
use xpu_core::{
    DeviceTimes, Error, ErrorKind, Result,
    backend::{EventImpl, GateImpl},
};

use crate::{
    engine::Context,
    error::{check, ze},
    loader::Handle,
};

/// Each pool has twice the places of the one before, between these bounds.
const POOL_SIZES: std::ops::RangeInclusive<u32> = 64..=4096;

/// An engine's events.
pub(crate) struct Events {
    plain: Mutex<Stock>,
    timed: Mutex<Stock>,
    context: Arc<Context>,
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
        Self { plain: Mutex::default(), timed: Mutex::default(), context }
    }

    /// An event that is not signalled. A `timed` one records when its command ran.
    pub(crate) fn take(self: &Arc<Self>, timed: bool) -> Result<Event> {
        let event = |handle| Event { handle, submitted: timed.then(Instant::now), events: self.clone() };
        let mut stock = self.stock(timed);
        let Some(handle) = stock.idle.pop() else { return self.create(&mut stock, timed).map(event) };
        drop(stock);
        let event = event(handle);
        // SAFETY: an idle event has completed, and no command waits for it.
        unsafe { ze!(self.context.loader, zeEventHostReset(handle.0)) }?;
        Ok(event)
    }

    fn stock(&self, timed: bool) -> std::sync::MutexGuard<'_, Stock> {
        if timed { &self.timed } else { &self.plain }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn create(&self, stock: &mut Stock, timed: bool) -> Result<Handle<_ze_event_handle_t>> {
        let pool = match stock.pools.last() {
            Some(&pool) if !stock.vacant.is_empty() => pool,
            _ => self.grow(stock, timed)?,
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

    fn grow(&self, stock: &mut Stock, timed: bool) -> Result<Handle<_ze_event_pool_handle_t>> {
        let count = (stock.vacant.end * 2).clamp(*POOL_SIZES.start(), *POOL_SIZES.end());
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
        for timed in [false, true] {
            let (stock, loader) = (self.stock(timed), self.context.loader);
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
    /// When a timed event was taken.
    submitted: Option<Instant>,
    events: Arc<Events>,
}

impl Event {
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

    fn times(&self) -> Result<DeviceTimes> {
        let submitted = self.submitted.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "the event is not timed"))?;
        let mut result = ze_kernel_timestamp_result_t::default();
        // SAFETY: a timed event is from a pool with timestamps.
        unsafe { ze!(self.loader(), zeEventQueryKernelTimestamp(self.handle.0, &mut result)) }?;
        self.events.context.properties.clock.times(submitted, result.global.kernelStart, result.global.kernelEnd)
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
        self.events.stock(self.submitted.is_some()).idle.push(self.handle);
    }
}
