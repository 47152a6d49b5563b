//! Keeps the calls that wait for the whole device out of the driver while one of the driver's gates is shut.
//!
//! Such a call waits for the gate, and meanwhile the driver blocks the calls of other threads. The thread that would open
//! the gate is then stuck in its next call, and so is the whole process. So that call waits here instead, where it holds up
//! nobody else. Engines share a context, so the list is one for the process.

use std::{
    mem::ManuallyDrop,
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use xpu_core::internal::lock;

use crate::loader::Handle;

/// Any number of one side may go on in a context at once, but not both sides.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    ShutGate,
    DeviceWait,
}

/// The address of a context, and what is going on in it.
type Entry = (usize, Side);

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static SOME_HAS_ENDED: Condvar = Condvar::new();

/// Keeps the other side out until it is dropped.
pub(crate) struct Exclusion(Entry);

fn is_excluded(entries: &[Entry], (context, side): Entry) -> bool {
    entries.iter().any(|other| other.0 == context && other.1 != side)
}

impl Exclusion {
    /// Waits until the other side has ended.
    pub(crate) fn wait_for(context: Handle, side: Side) -> Self {
        let own = (context.0.addr(), side);
        let entries = SOME_HAS_ENDED.wait_while(lock(&ENTRIES), |entries| is_excluded(entries, own));
        entries.unwrap_or_else(PoisonError::into_inner).push(own);
        Self(own)
    }

    /// Gives `None` if it would have to wait.
    pub(crate) fn try_for(context: Handle, side: Side) -> Option<Self> {
        let (own, mut entries) = ((context.0.addr(), side), lock(&ENTRIES));
        (!is_excluded(&entries, own)).then(|| entries.push(own)).map(|()| Self(own))
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        let mut entries = lock(&ENTRIES);
        if let Some(position) = entries.iter().position(|entry| *entry == self.0) {
            entries.swap_remove(position);
        }
        SOME_HAS_ENDED.notify_all();
    }
}

/// Runs a job that may wait for the device, for a caller that must not wait for a gate, such as a drop. If one is shut,
/// a thread of its own runs the job once it has opened.
pub(crate) fn when_no_gate_is_shut(context: Handle, job: impl FnOnce() + Send + 'static) {
    if let Some(_no_gates) = Exclusion::try_for(context, Side::DeviceWait) {
        return job();
    }
    let job = ManuallyDrop::new(job);
    // Without a thread, what the job would have freed is leaked.
    let _ = thread::Builder::new().name("xpu-cuda-release".into()).spawn(move || {
        let _no_gates = Exclusion::wait_for(context, Side::DeviceWait);
        ManuallyDrop::into_inner(job)();
    });
}
