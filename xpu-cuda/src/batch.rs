//! Holds launches back while a batch is open, and sends them as graphs.
//!
//! A launch costs the host about 4 µs, and a node of a graph costs the device 0.7. A graph of even two nodes beats two
//! launches, so a batch need not be one graph. It is sent in parts: whenever another kind of command or a wait comes,
//! and whenever enough launches are held, so that the device works on one part while the host records the next.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use xpu_core::{Error, Result, backend::BatchCounts, internal::lock};

use crate::{
    graph::Graphs,
    kernel::{Function, Launch},
    loader::Shape,
    stream::Stream,
};

/// The launches in a batch's first part, which the device has to wait for. Each later part may be twice as long.
const FIRST_PART: usize = 8;
const LONGEST_PART: usize = 128;

/// Launches with their arguments.
#[derive(Default)]
pub(crate) struct Part {
    /// Each with the end of its arguments among `words`.
    launches: Vec<(Arc<Function>, Shape, usize)>,
    words: Vec<u64>,
}

impl Part {
    pub(crate) fn launches(&self) -> impl ExactSizeIterator<Item = Launch<'_>> {
        let mut start = 0;
        self.launches.iter().map(move |(function, shape, end)| Launch {
            function,
            shape: *shape,
            words: &self.words[std::mem::replace(&mut start, *end)..*end],
        })
    }
}

#[derive(Default)]
pub(crate) struct Batches {
    /// Set while a batch is open or a launch has been lost. It changes under the lock, and is read without it.
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The threads that are in a batch.
    open: usize,
    held: Part,
    /// The number of launches at which the part is sent.
    limit: usize,
    graphs: Graphs,
    /// Why a held launch never ran. What follows it would compute rubbish, so every later call gives this.
    failure: Option<Error>,
}

impl Batches {
    pub(crate) fn begin(&self) {
        let mut state = lock(&self.state);
        state.open += 1;
        state.limit = FIRST_PART;
        state.graphs.begin_batch();
        self.is_active.store(true, Ordering::Release);
    }

    pub(crate) fn end(&self, stream: &Stream) -> Result<()> {
        let mut state = lock(&self.state);
        state.open = state.open.saturating_sub(1);
        let sent = state.send(stream);
        self.is_active.store(state.open > 0 || sent.is_err(), Ordering::Release);
        sent
    }

    /// Enqueues a launch, now or with the rest of its part.
    ///
    /// # Safety
    /// The function is of the stream's context, and the user vouches for what it does. Its memory stays alive until a
    /// later wait.
    #[inline]
    pub(crate) unsafe fn launch(&self, stream: &Stream, launch: Launch<'_>) -> Result<()> {
        if !self.is_active.load(Ordering::Acquire) {
            // SAFETY: the caller's promise.
            return unsafe { launch.enqueue(&stream.context.enter()?, stream.handle) };
        }
        let mut state = lock(&self.state);
        let Part { launches, words } = &mut state.held;
        words.extend_from_slice(launch.words);
        launches.push((launch.function.clone(), launch.shape, words.len()));
        // The batch may have ended before this thread got the lock.
        let is_due = launches.len() >= state.limit || state.open == 0 || state.failure.is_some();
        if is_due { state.send(stream) } else { Ok(()) }
    }

    /// Sends what is held. This comes before every other use of the stream.
    #[inline]
    pub(crate) fn send(&self, stream: &Stream) -> Result<()> {
        if self.is_active.load(Ordering::Acquire) { lock(&self.state).send(stream) } else { Ok(()) }
    }

    pub(crate) fn counts(&self) -> BatchCounts {
        lock(&self.state).graphs.counts
    }
}

impl State {
    fn send(&mut self, stream: &Stream) -> Result<()> {
        if self.failure.is_none() && !self.held.launches.is_empty() {
            self.failure = self.run(stream).err().map(|error| error.context("a launch in a batch was refused"));
            self.limit = LONGEST_PART.min(2 * self.limit);
        }
        self.held.launches.clear();
        self.held.words.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn run(&mut self, stream: &Stream) -> Result<()> {
        let cu = stream.context.enter()?;
        // SAFETY: the callers of `launch` have vouched for each, and no wait has come since. A graph that is refused,
        // for lack of memory say, has not run. If the device is lost, the first plain launch says so too.
        unsafe {
            match self.graphs.launch(&cu, stream, &self.held) {
                Ok(true) => Ok(()),
                _ => self.held.launches().try_for_each(|launch| launch.enqueue(&cu, stream.handle)),
            }
        }
    }
}
