//! Keeps a queue's commands on the host while a gate is shut, for backends that ask for it.
//!
//! A gate inside the driver can stall other queues, hang the process at exit, or block the host once the driver's ring
//! of commands is full. Here the driver never sees the gate. Commands behind it wait in a list, and so do the commands
//! of any queue that must follow one of them. The thread that opens the gate sends them all.
//!
//! The calls that enqueued those commands have returned by then. If the driver refuses one, the queue therefore fails.

use std::{
    any::Any,
    collections::VecDeque,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{
    DeviceTimes, Error, Result,
    backend::{Enqueued, EventImpl, GateImpl, QueueImpl},
    sync::lock,
};

pub(super) struct Backlog {
    pub(super) driver: Box<dyn QueueImpl>,
    /// Set while there are entries, or a failure. It changes under the lock, and is read without it.
    is_held: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    failure: Option<Error>,
}

type Call = Box<dyn FnOnce(&dyn QueueImpl) -> Enqueued + Send>;

enum Entry {
    /// A driver call, and the event that stands in for the one that it will give.
    Command(Call, Option<Arc<HeldEvent>>),
    Gate(Arc<HeldGate>),
    /// A wait for a marker in another queue's backlog.
    Wait(Arc<HeldEvent>),
}

impl Backlog {
    pub(super) fn new(driver: Box<dyn QueueImpl>) -> Self {
        Self { driver, is_held: AtomicBool::new(false), state: Mutex::default() }
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Acquire)
    }

    /// Adds a command that gives no event.
    pub(super) fn push(self: &Arc<Self>, call: impl FnOnce(&dyn QueueImpl) -> Enqueued + Send + 'static) -> Result<()> {
        self.add(Entry::Command(Box::new(call), None))
    }

    /// Adds a command that gives an event on a profiling queue.
    pub(super) fn push_command(
        self: &Arc<Self>,
        call: impl FnOnce(&dyn QueueImpl) -> Enqueued + Send + 'static,
    ) -> Enqueued {
        match self.driver.is_profiling() {
            true => self.push_with_event(Box::new(call)).map(|event| Some(event as _)),
            false => self.push(call).map(|()| None),
        }
    }

    pub(super) fn push_marker(self: &Arc<Self>) -> Result<Arc<dyn EventImpl>> {
        Ok(self.push_with_event(Box::new(|driver| driver.marker().map(Some)))?)
    }

    pub(super) fn push_wait(self: &Arc<Self>, marker: Arc<HeldEvent>) -> Result<()> {
        self.add(Entry::Wait(marker))
    }

    pub(super) fn push_gate(self: &Arc<Self>) -> Result<Arc<dyn GateImpl>> {
        let gate =
            Arc::new(HeldGate { queue: Arc::downgrade(self), is_open: false.into(), on_driver: OnceLock::new() });
        self.add(Entry::Gate(gate.clone()))?;
        Ok(gate)
    }

    /// Blocks until the driver has every command that is in the backlog now.
    pub(super) fn wait_until_sent(self: &Arc<Self>) -> Result<()> {
        self.push_with_event(Box::new(|_| Ok(None)))?.sent.wait().clone().map(drop)
    }

    fn push_with_event(self: &Arc<Self>, call: Call) -> Result<Arc<HeldEvent>> {
        let event =
            Arc::new(HeldEvent { queue: Arc::downgrade(self), sent: OnceLock::new(), waiters: Mutex::default() });
        self.add(Entry::Command(call, Some(event.clone()))).map(|()| event)
    }

    fn add(self: &Arc<Self>, entry: Entry) -> Result<()> {
        let mut state = lock(&self.state);
        state.failure.clone().map_or(Ok(()), Err)?;
        state.entries.push_back(entry);
        if !self.is_held.swap(true, Ordering::AcqRel) {
            // Nothing was ahead of the entry, so nobody else will look at it. No queue can wait for it yet.
            self.send_ready(&mut state);
        }
        Ok(())
    }

    /// Sends entries up to the first that must still wait. Gives the queues that were waiting for those.
    fn send_ready(self: &Arc<Self>, state: &mut State) -> Vec<Arc<Self>> {
        let mut woken = Vec::new();
        while state.entries.front().is_some_and(|entry| state.failure.is_some() || entry.is_ready(self))
            && let Some(entry) = state.entries.pop_front()
        {
            let mut send = |call: Call| {
                state.failure.clone().map_or_else(|| call(&*self.driver), Err).inspect_err(|error| {
                    state.failure.get_or_insert_with(|| error.clone().context("a command behind a gate was refused"));
                })
            };
            match entry {
                Entry::Command(call, None) => drop(send(call)),
                Entry::Command(call, Some(event)) => {
                    let sent = send(call);
                    event.sent.get_or_init(|| sent);
                    woken.append(&mut lock(&event.waiters));
                }
                Entry::Wait(marker) => {
                    drop(send(Box::new(move |driver| driver.wait_for(marker.driver_event()?).map(|()| None))));
                }
                Entry::Gate(_) => {}
            }
        }
        self.is_held.store(!state.entries.is_empty() || state.failure.is_some(), Ordering::Release);
        woken
    }

    /// Sends what has become ready, here and in the queues that follow this one. One backlog is locked at a time.
    fn resume(self: &Arc<Self>) -> Result<()> {
        let mut queues = vec![self.clone()];
        while let Some(queue) = queues.pop() {
            queues.extend(queue.send_ready(&mut lock(&queue.state)));
        }
        lock(&self.state).failure.clone().map_or(Ok(()), Err)
    }

    /// Replaces shut gates with the driver's own, from the front, until `is_enough` or the backlog is empty.
    pub(super) fn hand_gates_to_driver(self: &Arc<Self>, is_enough: &dyn Fn() -> bool) -> Result<()> {
        while !is_enough() {
            let state = lock(&self.state);
            match state.entries.front() {
                Some(Entry::Gate(gate)) if !gate.lets_through() => {
                    let on_driver = self.driver.hold()?;
                    gate.on_driver.get_or_init(|| on_driver);
                    drop(state);
                }
                Some(Entry::Wait(marker)) => {
                    let marker = marker.clone();
                    drop(state);
                    // The marker is older than this entry, so this recursion cannot go round in a circle.
                    if let Some(other) = marker.queue.upgrade() {
                        other.hand_gates_to_driver(&|| marker.sent.get().is_some())?;
                    }
                }
                _ => drop(state),
            }
            self.resume()?;
        }
        Ok(())
    }
}

impl Entry {
    /// A wait that is not ready also arranges for `queue` to be resumed when it is.
    fn is_ready(&self, queue: &Arc<Backlog>) -> bool {
        match self {
            Self::Command(..) => true,
            Self::Gate(gate) => gate.lets_through(),
            Self::Wait(marker) => {
                let mut waiters = lock(&marker.waiters);
                let is_sent = marker.sent.get().is_some();
                waiters.extend((!is_sent).then(|| queue.clone()));
                is_sent
            }
        }
    }
}

struct HeldGate {
    queue: Weak<Backlog>,
    is_open: AtomicBool,
    on_driver: OnceLock<Arc<dyn GateImpl>>,
}

impl HeldGate {
    fn lets_through(&self) -> bool {
        self.is_open.load(Ordering::Relaxed) || self.on_driver.get().is_some()
    }
}

impl GateImpl for HeldGate {
    fn open(&self) -> Result<()> {
        let Some(queue) = self.queue.upgrade() else { return Ok(()) };
        // The thread that has handed this gate to the driver may now be blocked behind it, holding the lock.
        if self.on_driver.get().is_none() {
            let _state = lock(&queue.state);
            self.is_open.store(true, Ordering::Relaxed);
        }
        self.on_driver.get().map_or_else(|| queue.resume(), |gate| gate.open())
    }
}

/// Stands in for the event of a command that the driver has not got yet.
pub(super) struct HeldEvent {
    queue: Weak<Backlog>,
    /// The driver's answer to the command.
    sent: OnceLock<Enqueued>,
    /// The queues whose first entry waits for it.
    waiters: Mutex<Vec<Arc<Backlog>>>,
}

impl HeldEvent {
    pub(super) fn from_marker(marker: &Arc<dyn EventImpl>) -> Option<Arc<Self>> {
        (marker.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Blocks until the command has been sent.
    fn driver_event(&self) -> Result<&dyn EventImpl> {
        let event = self.sent.wait().as_ref().map_err(Error::clone)?;
        event.as_deref().ok_or_else(|| Error::invalid("the command has no event"))
    }
}

// SAFETY: only the driver's own event reports completion.
unsafe impl EventImpl for HeldEvent {
    fn is_complete(&self) -> Result<bool> {
        Ok(self.sent.get().is_some() && self.driver_event()?.is_complete()?)
    }

    fn wait(&self) -> Result<()> {
        self.driver_event()?.wait()
    }

    fn times(&self) -> Result<DeviceTimes> {
        self.driver_event()?.times()
    }

    fn native(&self) -> Result<*mut std::ffi::c_void> {
        self.sent.get().ok_or_else(|| Error::invalid("the driver gets this event only when its gate opens"))?;
        self.driver_event()?.native()
    }
}
