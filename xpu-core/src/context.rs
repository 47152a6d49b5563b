//! The part of an engine that its buffers, events, programs and kernels share and keep alive.
//!
//! They hold this and not the engine. The engine can therefore own pools and programs without a cycle of references.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    Device, Error, ErrorKind, Result,
    backend::EngineImpl,
    memory::Budget,
    memory::Charge,
    order::{Retired, WorkOrder},
};

/// Tells engines apart, for as long as the process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EngineId(pub(crate) u64);

/// The driver's context, and the record of what its queues may still be using.
pub(crate) struct Context {
    pub(crate) order: WorkOrder,
    pub(crate) driver: Box<dyn EngineImpl>,
    pub(crate) device: Device,
    pub(crate) id: EngineId,
}

impl Context {
    pub(crate) fn new(device: Device, driver: Box<dyn EngineImpl>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { order: WorkOrder::default(), driver, device, id: EngineId(NEXT_ID.fetch_add(1, Ordering::Relaxed)) }
    }

    /// Calls `allocate`, and once more after waiting for pending frees if the driver has no room. Runs no user's code.
    pub(crate) fn with_pending_frees<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        let had_pending_frees = self.order.collect_memory() > 0;
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && had_pending_frees => {
                // The failure of another queue is that queue's to report.
                let _ = self.order.drain_memory();
                allocate()
            }
            outcome => outcome,
        }
    }

    /// Waits until the driver has got back enough of the budget's dropped memory for `len` more bytes to fit.
    pub(crate) fn charge(&self, budget: &Budget, len: usize) -> Charge {
        loop {
            match budget.try_charge(len) {
                Some(charge) => return charge,
                None => self.order.wait_for_room_in(budget),
            }
        }
    }

    /// Frees memory or a kernel by way of `retire`. A forked child leaks it, since the driver's objects are its parent's.
    pub(crate) fn retire(&self, retire: fn(&WorkOrder, Retired), retired: Retired) {
        if self.device.check_process().is_ok() {
            retire(&self.order, retired);
        }
    }

    /// Refuses a child of another engine.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if std::ptr::eq(self, owner) {
            return Ok(());
        }
        let (theirs, ours) = (owner.device.id(), self.device.id());
        Err(Error::invalid(format!("the {what} belongs to another engine (on {theirs}) than the queue (on {ours})")))
    }
}
