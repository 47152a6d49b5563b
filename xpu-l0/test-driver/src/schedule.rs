//! When commands run. Each list has a worker thread, which does the least that it can as late as it can.
//!
//! Intel's current driver puts all lists on one command stream. So there a wait for an event that only the host can
//! signal holds back every later command of every list.

use std::{
    collections::VecDeque,
    sync::{
        Condvar,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use level_zero_sys::*;

use crate::{
    device::ticks,
    event::Event,
    faults::{Outcome, device_is_lost},
    kernel::Launch,
    migration,
    objects::{Id, Locked, Objects, lock},
    opencl,
    settings::SETTINGS,
};

/// How long a command that nobody asks for is held back. The specification promises that it runs in the end.
const DELAY: Duration = Duration::from_millis(50);
/// An append to a list this long blocks until half of it has run, as one to a full ring buffer would.
const CAPACITY: usize = 8192;

static CHANGED: Condvar = Condvar::new();
static SEQUENCE: AtomicU64 = AtomicU64::new(0);
static STOPPED: AtomicBool = AtomicBool::new(false);

pub(crate) enum Action {
    /// Follows all earlier commands, and holds back all later ones.
    Barrier,
    /// Only holds back later commands.
    Wait,
    Prefetch,
    Copy {
        target: usize,
        source: usize,
        size: usize,
    },
    Fill {
        target: usize,
        pattern: Vec<u8>,
        size: usize,
    },
    Launch(Launch),
}

pub(crate) struct Command {
    pub action: Action,
    pub waits: Vec<Id>,
    pub signal: Option<Id>,
    /// What may not be destroyed until it has run.
    pub uses: Vec<Id>,
}

struct Pending {
    number: u64,
    /// Its place among the commands of all lists.
    sequence: u64,
    due: Instant,
    command: Command,
}

/// Where a command stands.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    list: Id,
    number: u64,
}

pub(crate) struct List {
    pub context: Id,
    pub in_order: bool,
    appended: u64,
    pending: VecDeque<Pending>,
    running: Option<u64>,
    /// Commands that someone waits for.
    demanded: Vec<u64>,
    /// Every command below this number is waited for.
    drain_below: u64,
}

impl List {
    pub(crate) fn new(context: Id, in_order: bool) -> Self {
        Self {
            context,
            in_order,
            appended: 0,
            pending: VecDeque::new(),
            running: None,
            demanded: Vec::new(),
            drain_below: 0,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.has_finished_below(u64::MAX)
    }

    fn has_finished_below(&self, number: u64) -> bool {
        self.pending.front().map(|pending| pending.number).into_iter().chain(self.running).all(|other| other >= number)
    }
}

pub(crate) fn wake_all() {
    CHANGED.notify_all();
}

pub(crate) fn submit(mut objects: Locked, id: Id, command: Command) {
    command.uses.iter().for_each(|&used| *objects.uses.entry(used).or_default() += 1);
    let (number, sequence) = (objects.lists.get(id).appended, SEQUENCE.fetch_add(1, SeqCst));
    for &awaited in command.waits.iter().filter(|_| SETTINGS.current) {
        if let Event { signalled: false, signaller: None, .. } = objects.events.get(awaited) {
            objects.shut_gates.entry(awaited).or_insert(sequence);
        }
    }
    if let Some(event) = command.signal {
        let (in_order, event) = (objects.lists.get(id).in_order, objects.events.get(event));
        event.signaller = Some(Place { list: id, number });
        event.is_counter_based |= in_order;
    }
    let list = objects.lists.get(id);
    list.appended += 1;
    list.pending.push_back(Pending { number, sequence, due: Instant::now() + DELAY, command });
    if list.pending.len() == 1 {
        wake_all();
    } else if list.pending.len() >= CAPACITY {
        let _ = drain_below(objects, id, number - CAPACITY as u64 / 2, u64::MAX);
    }
}

pub(crate) fn demand(objects: &mut Objects, place: Place) {
    let demanded = &mut objects.lists.get(place.list).demanded;
    if !demanded.contains(&place.number) {
        demanded.push(place.number);
        wake_all();
    }
}

pub(crate) fn drain(id: Id, timeout: u64) -> Outcome {
    let mut objects = lock();
    let end = objects.lists.get(id).appended;
    drain_below(objects, id, end, timeout)
}

fn drain_below(mut objects: Locked, id: Id, end: u64, timeout: u64) -> Outcome {
    let list = objects.lists.get(id);
    list.drain_below = list.drain_below.max(end);
    wake_all();
    wait_until(objects, timeout, |objects| objects.lists.get(id).has_finished_below(end))
}

/// Waits for at most `timeout` nanoseconds.
pub(crate) fn wait_until(objects: Locked, timeout: u64, mut done: impl FnMut(&mut Objects) -> bool) -> Outcome {
    let waiting = |objects: &mut Objects| !device_is_lost() && !done(objects);
    let (objects, wait) = CHANGED.wait_timeout_while(objects, Duration::from_nanos(timeout), waiting).unwrap();
    match (device_is_lost(), wait.timed_out()) {
        (true, _) => Err(abandon_work(objects)),
        (false, true) => Err(ZE_RESULT_NOT_READY),
        (false, false) => Ok(()),
    }
}

/// Lets running commands end, within reason, and starts no more.
pub(crate) fn stop_workers() {
    STOPPED.store(true, SeqCst);
    drop(wait_while_running(lock()));
}

fn wait_while_running(objects: Locked) -> Locked {
    let running = |objects: &mut Objects| objects.lists.all().any(|list| list.running.is_some());
    CHANGED.wait_timeout_while(objects, Duration::from_secs(10), running).unwrap().0
}

/// A lost device runs nothing more, and so refers to nothing. Each call that reports the loss comes here first, since
/// another thread's call may have appended a command after it. Gives the status to report.
pub(crate) fn abandon_work(mut objects: Locked) -> ze_result_t {
    objects.lists.all_mut().for_each(|list| list.pending.clear());
    objects.shut_gates.clear();
    wait_while_running(objects).uses.clear();
    wake_all();
    ZE_RESULT_ERROR_DEVICE_LOST
}

pub(crate) fn start_worker(id: Id) {
    std::thread::spawn(move || {
        let mut objects = lock();
        while let Some(list) = objects.lists.find(id).filter(|_| !STOPPED.load(SeqCst)) {
            let rest = match list.pending.front() {
                None => Duration::MAX,
                Some(oldest) if oldest.number < list.drain_below || !list.demanded.is_empty() => Duration::ZERO,
                Some(oldest) => oldest.due.saturating_duration_since(Instant::now()),
            };
            objects = match rest.is_zero().then(|| take_next(&mut objects, id)) {
                Some(Some(pending)) => run(objects, id, pending),
                Some(None) => CHANGED.wait(objects).unwrap(),
                None => CHANGED.wait_timeout(objects, rest).unwrap().0,
            };
        }
    });
}

/// Takes the newest command that nothing holds back. If there is none, demands what they wait for.
fn take_next(objects: &mut Objects, id: Id) -> Option<Pending> {
    let list = objects.lists.get(id);
    let (mut newest, mut awaited) = (None, Vec::new());
    let gate = objects.shut_gates.values().copied().min().unwrap_or(u64::MAX);
    for (index, Pending { command, sequence, .. }) in list.pending.iter().enumerate() {
        if *sequence > gate || (index > 0 && matches!(command.action, Action::Barrier)) {
            break;
        }
        let unsignalled = command.waits.iter().filter_map(|&event| {
            let event = objects.events.get(event);
            (!event.signalled).then_some(event.signaller)
        });
        let before = awaited.len();
        awaited.extend(unsignalled);
        if awaited.len() == before {
            newest = Some(index);
        }
        if list.in_order || matches!(command.action, Action::Barrier | Action::Wait) {
            break;
        }
    }
    let next = newest.and_then(|index| list.pending.remove(index));
    if next.is_none() {
        awaited.into_iter().flatten().for_each(|place| demand(objects, place));
    }
    next
}

fn run(mut objects: Locked, id: Id, Pending { number, command, .. }: Pending) -> Locked {
    let Command { action, signal, uses, .. } = command;
    objects.lists.get(id).running = Some(number);
    drop(objects);
    let start = ticks();
    // SAFETY: each range was checked when it was appended, and freeing an allocation in `uses` ends the process.
    // Ordinary host memory is the caller's to keep alive.
    unsafe { execute(action) };
    let end = ticks();

    let mut objects = lock();
    if let Some(event) = signal {
        let event = objects.events.get(event);
        (event.signalled, event.signaller, event.ticks) = (true, None, [start, end]);
    }
    for used in uses {
        match objects.uses.get_mut(&used) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                objects.uses.remove(&used);
                migration::leave_on_device(used);
            }
        }
    }
    let list = objects.lists.get(id);
    list.running = None;
    list.demanded.retain(|&demanded| demanded != number);
    let drained = number < list.drain_below && list.has_finished_below(list.drain_below);
    if signal.is_some() || drained || list.pending.is_empty() || STOPPED.load(SeqCst) {
        wake_all();
    }
    objects
}

/// # Safety
/// The memory that `action` names is valid.
unsafe fn execute(action: Action) {
    // SAFETY: the caller's promise.
    unsafe {
        match action {
            Action::Barrier | Action::Wait | Action::Prefetch => {}
            Action::Copy { target, source, size } => {
                (target as *mut u8).copy_from_nonoverlapping(source as *const u8, size)
            }
            Action::Fill { target, pattern, size } => {
                let (target, mut filled) = (target as *mut u8, pattern.len().min(size));
                target.copy_from_nonoverlapping(pattern.as_ptr(), filled);
                while filled < size {
                    let step = filled.min(size - filled);
                    target.add(filled).copy_from_nonoverlapping(target, step);
                    filled += step;
                }
            }
            Action::Launch(launch) => opencl::Queue::with_spare(|queue| launch.run(queue)),
        }
    }
}
