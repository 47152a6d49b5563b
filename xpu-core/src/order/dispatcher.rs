//! Hands a queue's commands to the driver: at once, or by way of the [backlog](super::backlog) while a gate is shut.
//!
//! The methods here have the contracts of their namesakes in [`QueueImpl`]. The stream's lock is held over those that
//! enqueue.

use std::{
    ffi::c_void,
    sync::{Arc, Mutex},
};

use super::{
    Access, Ticket, Uses,
    backlog::{Backlog, HeldEvent},
    counters::Counters,
};
use crate::{
    NdRange, QueueCounters, Result,
    backend::{BatchCounts, Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
    sync::lock,
};

/// A driver's kernel object, which holds the arguments of one launch at a time, and its launches so far.
pub(crate) struct KernelState {
    pub(crate) driver: Box<dyn KernelImpl>,
    pub(crate) launches: Uses,
}

pub(crate) struct Dispatcher {
    backlog: Arc<Backlog>,
    pub(super) counters: Counters,
}

/// An operand whose lifetime the compiler no longer checks, since a ticket keeps its memory alive.
#[derive(Clone, Copy)]
struct Kept<T>(T);

// SAFETY: backends' memory is `Sync`, and the command's ticket keeps other threads away from its bytes.
unsafe impl<T> Send for Kept<T> {}

impl<T> Kept<T> {
    /// A closure that named the field would capture it without its wrapper.
    fn get(self) -> T {
        self.0
    }
}

/// # Safety
/// The memory outlives every use of the result.
unsafe fn keep_region(region: Region<'_>) -> Kept<Region<'static>> {
    // SAFETY: only the lifetime changes, for which the caller vouches.
    Kept(unsafe { std::mem::transmute::<Region<'_>, Region<'static>>(region) })
}

/// # Safety
/// As for [`keep_region`].
unsafe fn keep_place(place: Place<'_>) -> Kept<Place<'static>> {
    Kept(match place {
        // SAFETY: the caller's contract is the same.
        Place::Region(region) => Place::Region(unsafe { keep_region(region) }.get()),
        Place::Host(address) => Place::Host(address),
    })
}

/// A [`RawArg`] that owns its value.
enum HeldArg {
    Memory(Kept<Region<'static>>, usize, super::Access),
    Null,
    Value(Box<[u8]>),
    Local(usize),
}

impl HeldArg {
    /// # Safety
    /// As for [`keep_region`].
    unsafe fn new(arg: &RawArg<'_>) -> Self {
        match *arg {
            // SAFETY: the caller's contract is the same.
            RawArg::Memory(region, len, access) => Self::Memory(unsafe { keep_region(region) }, len, access),
            RawArg::Null => Self::Null,
            RawArg::Value(bytes) => Self::Value(bytes.into()),
            RawArg::Local(bytes) => Self::Local(bytes),
        }
    }

    fn raw(&self) -> RawArg<'_> {
        match self {
            Self::Memory(region, len, access) => RawArg::Memory(region.get(), *len, *access),
            Self::Null => RawArg::Null,
            Self::Value(bytes) => RawArg::Value(bytes),
            Self::Local(bytes) => RawArg::Local(*bytes),
        }
    }
}

impl Dispatcher {
    pub(super) fn new(driver: Box<dyn QueueImpl>) -> Self {
        Self { backlog: Arc::new(Backlog::new(driver)), counters: Counters::default() }
    }

    #[inline]
    fn driver(&self) -> &dyn QueueImpl {
        &*self.backlog.driver
    }

    /// Whether commands now stay on the host. If not, none will until the stream is unlocked.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.backlog.is_held()
    }

    #[inline]
    pub(crate) fn is_profiling(&self) -> bool {
        self.driver().is_profiling()
    }

    pub(crate) fn fill_width(&self) -> usize {
        self.driver().fill_width()
    }

    pub(crate) fn native(&self) -> *mut c_void {
        self.driver().native()
    }

    #[inline]
    pub(crate) fn wait_for_room(&self) {
        self.driver().wait_for_room();
    }

    pub(crate) unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        self.counters.fills.count();
        // SAFETY: the caller keeps the range alive until the command has ended, and so until it has been sent.
        unsafe {
            if !self.is_held() {
                return self.driver().fill(target, len, pattern);
            }
            let (target, pattern) = (keep_region(target), pattern.to_vec());
            self.backlog.push_command(move |driver| driver.fill(target.get(), len, &pattern))
        }
    }

    pub(crate) unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        self.counters.copies.count();
        // SAFETY: as in `fill`.
        unsafe {
            if !self.is_held() {
                return self.driver().copy(target, source, len);
            }
            let (target, source) = (keep_place(target), keep_place(source));
            self.backlog.push_command(move |driver| driver.copy(target.get(), source.get(), len))
        }
    }

    /// Also stamps the kernel with the launch's ticket.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        kernel: &Arc<Mutex<KernelState>>,
        ticket: Ticket,
        range: &NdRange,
        args: &[RawArg<'_>],
    ) -> Enqueued {
        self.counters.launches.count_under_lock();
        let mut state = lock(&**kernel);
        state.launches.stamp(ticket, Access::Read);
        // SAFETY: as in `fill`. The kernel is locked whenever the driver sets its arguments.
        unsafe {
            if !self.is_held() {
                return self.driver().launch(&mut *state.driver, range, args);
            }
            drop(state);
            let (kernel, range, args) = (kernel.clone(), *range, Vec::from_iter(args.iter().map(|a| HeldArg::new(a))));
            self.backlog.push_command(move |driver| {
                driver.launch(&mut *lock(&*kernel).driver, &range, &Vec::from_iter(args.iter().map(HeldArg::raw)))
            })
        }
    }

    pub(crate) unsafe fn unmap(&self, memory: Region<'_>) -> Result<()> {
        // SAFETY: as in `fill`.
        unsafe {
            let memory = keep_region(memory);
            self.send(move |driver| driver.unmap(memory.get()))
        }
    }

    pub(crate) unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        // SAFETY: as in `fill`.
        unsafe {
            let target = keep_region(target);
            self.send(move |driver| driver.prefetch(target.get(), len))
        }
    }

    /// Drops `object` once the driver has every command so far, or none will be sent any more.
    #[cold]
    pub(super) fn drop_once_sent(&self, object: impl Send + 'static) {
        let _ = self.send(move |_| {
            drop(object);
            Ok(())
        });
    }

    /// Sends a command that gives no event.
    fn send(&self, command: impl FnOnce(&dyn QueueImpl) -> Result<()> + Send + 'static) -> Result<()> {
        if self.is_held() {
            self.backlog.push(move |driver| command(driver).map(|()| None))
        } else {
            command(self.driver())
        }
    }

    pub(super) fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        if self.is_held() { self.backlog.push_marker() } else { self.driver().marker() }
    }

    pub(super) fn wait_for(&self, event: &Arc<dyn EventImpl>) -> Result<()> {
        match HeldEvent::from_marker(event) {
            Some(held) => self.backlog.push_wait(held),
            None => {
                let event = event.clone();
                self.send(move |driver| driver.wait_for(&*event))
            }
        }
    }

    pub(crate) fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        if self.is_held() || self.driver().holds_on_host() { self.backlog.push_gate() } else { self.driver().hold() }
    }

    pub(super) fn begin_batch(&self) {
        self.driver().begin_batch();
    }

    pub(super) fn end_batch(&self) -> Result<()> {
        self.driver().end_batch()
    }

    pub(crate) fn read_counters(&self) -> QueueCounters {
        self.counters.read(self.batch_counts())
    }

    pub(crate) fn batch_counts(&self) -> BatchCounts {
        self.driver().batch_counts()
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.driver().flush()
    }

    /// Waits for the held commands, but not for a gate that another thread has put behind them meanwhile.
    fn wait_for_backlog(&self) -> Result<()> {
        if self.is_held() { self.backlog.wait_until_sent() } else { Ok(()) }
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.counters.waits.count();
        self.wait_for_backlog()?;
        self.driver().finish()
    }

    /// The copy may overtake commands that are held after this call has begun. None of those conflicts with it.
    pub(crate) unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        self.counters.copies.count();
        if matches!(target, Place::Host(_)) {
            self.counters.waits.count();
        }
        self.wait_for_backlog()?;
        // SAFETY: the caller's contract is the same.
        unsafe { self.driver().copy_and_wait(target, source, len) }
    }

    /// Another library's work cannot be kept on the host, so the driver must take over the gates before it.
    pub(crate) fn with_native(&self, enqueue: &mut dyn FnMut(*mut c_void)) -> Result<()> {
        self.backlog.hand_gates_to_driver(&|| !self.is_held())?;
        self.driver().with_native(enqueue)
    }
}
