//! Wakes the tasks that await a queue's events, from one thread that runs only while a task waits.
//!
//! The thread polls. A driver's wait could not be interrupted when a task asks for an earlier event or gives up, so
//! blocking would take a thread for each event, and keep it for as long as the queue is stalled.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
    thread,
    time::{Duration, Instant},
};

use super::Stream;
use crate::{Error, Result, sync::lock};

/// For this long the thread polls without sleeping, since even the shortest sleep takes about as long.
const BUSY_TIME: Duration = Duration::from_micros(200);
/// Afterwards it sleeps for this part of the time that it has waited, which bounds how late a task is woken.
const SLEEP_SHARE: u32 = 32;
const MAX_SLEEP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Wakers {
    waiting: Mutex<Waiting>,
    has_new_task: Condvar,
}

#[derive(Default)]
struct Waiting {
    /// By the number awaited and then by future, so that polling again replaces a waker.
    tasks: BTreeMap<(u64, u64), Waker>,
    has_thread: bool,
}

/// One future's place among the waiting tasks. A clone of an event is another future.
#[derive(Default)]
pub(crate) struct Waiter(Option<(u64, u64)>);

impl Clone for Waiter {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl Waiter {
    /// Has `waker` woken once `stream` has completed `number`, or has failed.
    pub(crate) fn wake_at(&mut self, stream: &Arc<Stream>, number: u64, waker: &Waker) -> Result<()> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let key = *self.0.get_or_insert_with(|| (number, NEXT_ID.fetch_add(1, Ordering::Relaxed)));
        let waker = waker.clone();
        let mut waiting = lock(&stream.wakers.waiting);
        if !waiting.has_thread {
            let stream = stream.clone();
            let spawned = thread::Builder::new().name("xpu-waker".into()).spawn(move || watch(&stream));
            spawned.map_err(|error| Error::io("start a thread to await an event", error))?;
            waiting.has_thread = true;
        }
        let replaced = waiting.tasks.insert(key, waker);
        drop((waiting, replaced));
        stream.wakers.has_new_task.notify_one();
        Ok(())
    }

    /// Forgets the future's waker.
    pub(crate) fn cancel(&self, stream: &Stream) {
        // A waker's destructor is the user's code, so it runs after the lock has been released.
        let _waker = self.0.and_then(|key| lock(&stream.wakers.waiting).tasks.remove(&key));
    }
}

fn watch(stream: &Stream) {
    let (mut watched, mut since) = (0, Instant::now());
    loop {
        let mut waiting = lock(&stream.wakers.waiting);
        let Some(&(number, _)) = waiting.tasks.keys().next() else {
            waiting.has_thread = false;
            return;
        };
        drop(waiting);
        if number != watched {
            (watched, since) = (number, Instant::now());
        }
        // After a failure the woken task's own poll reports it.
        if stream.is_complete(number).unwrap_or(true) {
            let mut waiting = lock(&stream.wakers.waiting);
            let later = waiting.tasks.split_off(&(number + 1, 0));
            let ready = std::mem::replace(&mut waiting.tasks, later);
            drop(waiting);
            for waker in ready.into_values() {
                // One task's panic must not end the thread that all the others depend on.
                let _ = std::panic::catch_unwind(|| waker.wake()).map_err(std::mem::forget);
            }
        } else if since.elapsed() < BUSY_TIME {
            thread::yield_now();
        } else {
            let sleep = (since.elapsed() / SLEEP_SHARE).min(MAX_SLEEP);
            drop(stream.wakers.has_new_task.wait_timeout(lock(&stream.wakers.waiting), sleep));
        }
    }
}
