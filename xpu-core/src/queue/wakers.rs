//! Wakes the tasks that await events, from a thread that runs only while a task waits.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
    thread,
};

use crate::{Error, Result, order::Lane, sync::lock};

#[derive(Default)]
pub(crate) struct Wakers(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// By the number awaited and then by future, so that polling again replaces a waker.
    tasks: BTreeMap<(u64, u64), Waker>,
    /// The numbers that a thread now blocks on.
    watched: Vec<u64>,
}

/// One future's identity. A clone of an event is another future.
#[derive(Default)]
pub(super) struct Waiter(Option<u64>);

impl Clone for Waiter {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl Waiter {
    pub(super) fn wake_at(&mut self, lane: &Arc<Lane>, number: u64, waker: &Waker) -> Result<()> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = *self.0.get_or_insert_with(|| NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let waker = waker.clone();
        let mut waiting = lock(&lane.wakers.0);
        // A thread that blocks on a later number would wake this task late, or never if a gate lies between.
        if waiting.watched.iter().all(|&watched| watched > number) {
            let lane = lane.clone();
            let spawned = thread::Builder::new().name("xpu-waker".into()).spawn(move || watch(&lane, number));
            spawned.map_err(|error| Error::io("start a thread to await an event", &error))?;
            waiting.watched.push(number);
        }
        let replaced = waiting.tasks.insert((number, id), waker);
        drop((waiting, replaced));
        Ok(())
    }
}

fn watch(lane: &Lane, first: u64) {
    let mut next = Some(first);
    while let Some(number) = next {
        // A failure poisons the lane, and the woken task's poll reports it.
        let _ = lane.wait(number);
        let mut waiting = lock(&lane.wakers.0);
        let later = waiting.tasks.split_off(&(number + 1, 0));
        let ready = std::mem::replace(&mut waiting.tasks, later);
        waiting.watched.retain(|&watched| watched != number);
        next = waiting.tasks.first_key_value().map(|(&(number, _), _)| number);
        next = next.filter(|&next| waiting.watched.iter().all(|&watched| watched > next));
        waiting.watched.extend(next);
        drop(waiting);
        ready.into_values().for_each(Waker::wake);
    }
}
