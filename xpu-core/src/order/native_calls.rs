//! Which threads are inside a queue's `with_native`.
//!
//! A backend may hold the driver's queue locked meanwhile, so a call on that queue from such a thread would wait for
//! itself. It gets an error instead, on every backend alike.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
};

use crate::{Error, Result, sync::lock};

#[derive(Default)]
pub(crate) struct NativeCalls {
    /// Lets a call skip the lock. A thread always sees its own call here.
    count: AtomicUsize,
    threads: Mutex<Vec<ThreadId>>,
}

impl NativeCalls {
    /// Runs `call`, which may not unwind, and counts this thread as inside meanwhile.
    pub(crate) fn run<R>(&self, call: impl FnOnce() -> R) -> R {
        let this = thread::current().id();
        lock(&self.threads).push(this);
        self.count.fetch_add(1, Relaxed);
        let outcome = call();
        self.count.fetch_sub(1, Relaxed);
        lock(&self.threads).retain(|&thread| thread != this);
        outcome
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.count.load(Relaxed) == 0 || !lock(&self.threads).contains(&thread::current().id()) {
            return Ok(());
        }
        Err(Error::invalid("a queue cannot be used or waited for inside with_native; make this call before or after"))
    }
}
