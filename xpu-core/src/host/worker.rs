//! The thread that runs one queue's jobs in order.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use crate::{Error, ErrorKind, Result, sync::lock};

/// A queue this deep makes its caller wait, so that memory stays flat however far the host runs ahead.
const MAX_JOBS: u64 = 16_384;

pub(super) type Job = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Worker {
    state: Mutex<State>,
    has_work: Condvar,
    has_progressed: Condvar,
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
}

impl State {
    fn outcome(&self, count: u64) -> Result<()> {
        self.failure.as_ref().filter(|(job, _)| *job <= count).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }
}

impl Worker {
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
        state.jobs.push_back(job);
        state.pushed += 1;
        if std::mem::take(&mut state.is_asleep) {
            self.has_work.notify_one();
        }
        state.pushed
    }

    pub(super) fn pushed(&self) -> u64 {
        lock(&self.state).pushed
    }

    pub(super) fn has_done(&self, count: u64) -> Result<bool> {
        let state = lock(&self.state);
        state.outcome(count).map(|()| state.done >= count)
    }

    pub(super) fn wait(&self, count: u64) -> Result<()> {
        self.block(lock(&self.state), count).outcome(count)
    }

    fn block<'a>(&self, mut state: MutexGuard<'a, State>, count: u64) -> MutexGuard<'a, State> {
        if state.done < count {
            state.awaited.push(count);
        }
        self.has_progressed.wait_while(state, |state| state.done < count).unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the thread end once it has nothing to do.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_work.notify_one();
    }

    pub(super) fn run(&self) {
        let mut state = lock(&self.state);
        loop {
            let Some(job) = state.jobs.pop_front() else {
                if state.is_closed {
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
        }
    }
}

fn describe(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Error::new(ErrorKind::DeviceLost, format!("a host kernel panicked: {}", text.unwrap_or("no message")))
}
