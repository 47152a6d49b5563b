//! The thread that runs one queue's jobs in order.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{Error, ErrorKind, Result, sync::lock};

/// A queue this deep makes its caller wait, so that memory stays flat however far the host runs ahead.
const MAX_JOBS: u64 = 16_384;

/// For `xpu-kernel`: returns when the condition holds, or when about as long has passed as it takes to wake a thread. A thread does
/// this before it sleeps, so that a short wait costs no sleep.
pub fn poll_briefly(holds: impl Fn() -> bool) {
    const SPINNING: Duration = Duration::from_micros(3);
    const IN_ALL: Duration = Duration::from_micros(50);
    let start = Instant::now();
    while !holds() {
        match start.elapsed() {
            time if time < SPINNING => std::hint::spin_loop(),
            // The awaited thread may need this very core.
            time if time < IN_ALL => thread::yield_now(),
            _ => return,
        }
    }
}

pub(super) type Job = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Worker {
    state: Mutex<State>,
    has_work: Condvar,
    has_progressed: Condvar,
    /// Copies of the state's counts, for threads that poll. They order nothing.
    pushed: AtomicU64,
    done: AtomicU64,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    pushed: u64,
    done: u64,
    /// The count of jobs that each blocked thread waits for, so that nobody is woken early.
    awaited: Vec<u64>,
    is_asleep: bool,
    is_closed: bool,
    /// The first job that failed. Later ones are dropped unrun.
    failure: Option<(u64, Error)>,
    /// `None` once the thread has ended, or is about to.
    thread: Option<JoinHandle<()>>,
}

impl State {
    fn outcome(&self, count: u64) -> Result<()> {
        self.failure.as_ref().filter(|(job, _)| *job <= count).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }
}

impl Worker {
    pub(super) fn start() -> Result<Arc<Self>> {
        let worker = Arc::new(Self::default());
        let running = worker.clone();
        let thread = thread::Builder::new()
            .name("xpu-host-queue".into())
            .stack_size(super::STACK_BYTES)
            .spawn(move || running.run());
        lock(&worker.state).thread = Some(thread.map_err(|error| Error::io("start a queue's thread", error))?);
        Ok(worker)
    }

    pub(super) fn wait_for_room(&self) {
        let state = lock(&self.state);
        if state.pushed - state.done >= MAX_JOBS {
            let half_drained = state.pushed - MAX_JOBS / 2;
            drop(self.block(state, half_drained));
        }
    }

    /// Adds a job, and gives the count of jobs up to and including it.
    pub(super) fn push(&self, job: Job) -> u64 {
        let mut state = lock(&self.state);
        state.pushed += 1;
        if state.thread.is_none() {
            state.done += 1;
            return state.pushed;
        }
        state.jobs.push_back(job);
        if std::mem::take(&mut state.is_asleep) {
            self.has_work.notify_one();
        }
        let count = state.pushed;
        drop(state);
        self.pushed.fetch_max(count, Relaxed);
        count
    }

    /// Runs a job on this thread if all earlier ones have ended well, and otherwise gives it back.
    pub(super) fn run_if_idle<F: FnOnce()>(&self, job: F) -> Option<F> {
        let mut state = lock(&self.state);
        if state.done < state.pushed || state.failure.is_some() {
            return Some(job);
        }
        // It does not count, unless it fails, so the queue's thread is left in peace.
        if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(job)) {
            let count = state.pushed + 1;
            (state.pushed, state.done, state.failure) = (count, count, Some((count, describe(Box::leak(panic)))));
            self.has_work.notify_one();
        }
        None
    }

    pub(super) fn pushed(&self) -> u64 {
        lock(&self.state).pushed
    }

    pub(super) fn has_done(&self, count: u64) -> Result<bool> {
        let state = lock(&self.state);
        state.outcome(count).map(|()| state.done >= count)
    }

    pub(super) fn wait(&self, count: u64) -> Result<()> {
        poll_briefly(|| self.done.load(Relaxed) >= count);
        self.block(lock(&self.state), count).outcome(count)
    }

    fn block<'a>(&self, mut state: MutexGuard<'a, State>, count: u64) -> MutexGuard<'a, State> {
        if state.done < count {
            state.awaited.push(count);
        }
        self.has_progressed.wait_while(state, |state| state.done < count).unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the thread, which has nothing more to do.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        self.has_work.notify_one();
        if let Some(thread) = thread.filter(|thread| thread.thread().id() != thread::current().id()) {
            // The thread catches every panic.
            let _ = thread.join();
        }
    }

    fn run(&self) {
        let mut state = lock(&self.state);
        loop {
            let Some(job) = state.jobs.pop_front() else {
                // Nobody closes a failed queue, since core leaks it, so the thread detaches itself.
                if state.is_closed || state.failure.is_some() {
                    state.thread = None;
                    return;
                }
                state.is_asleep = true;
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let has_failed = state.failure.is_some();
            drop(state);
            let outcome = panic::catch_unwind(AssertUnwindSafe(move || if has_failed { Ok(()) } else { job() }));
            // A panic's payload is user code too, and its destructor could panic again.
            let outcome = outcome.unwrap_or_else(|panic| Err(describe(Box::leak(panic))));
            state = lock(&self.state);
            state.done += 1;
            let done = state.done;
            if let Err(error) = outcome {
                state.failure = Some((done, error));
            }
            if state.awaited.contains(&done) {
                state.awaited.retain(|&count| count != done);
                self.has_progressed.notify_all();
            }
            self.done.store(done, Relaxed);
            if state.jobs.is_empty() {
                drop(state);
                poll_briefly(|| self.pushed.load(Relaxed) > done);
                state = lock(&self.state);
            }
        }
    }
}

fn describe(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Error::new(ErrorKind::DeviceLost, format!("a host kernel panicked: {}", text.unwrap_or("no message")))
}
