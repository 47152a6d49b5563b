//! One queue's counters, and the few driver events that it keeps.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use super::{
    Access, Sources, Ticket, Uses, Verdict,
    dispatcher::Dispatcher,
    faults::{LatchCommand, Sender, Uncovered, Watches},
    native_calls::NativeCalls,
    wakers::Wakers,
};
use crate::{
    Error, ErrorKind, Result,
    backend::{BatchCounts, EngineImpl, Enqueued, EventImpl, QueueImpl, RawArg},
    fork::{Process, is_forked_child},
    memory::Window,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
        lock,
    },
    timeline::Track,
};

/// A stream frees what it keeps only when it learns how far the device has come. So that a queue which nobody waits for
/// does not grow without bound, it places a marker and polls after every 64 kept objects.
const POLL_STEP: usize = 64;

/// Set for good once a stream of any engine has been poisoned.
static SOME_STREAM_IS_POISONED: AtomicBool = AtomicBool::new(false);

/// Nearly always false, and then no buffer's uses need to be searched for a failed queue.
#[inline]
pub(crate) fn some_stream_has_failed() -> bool {
    SOME_STREAM_IS_POISONED.load(Ordering::Relaxed) | is_forked_child()
}

pub(crate) struct Stream {
    pub(crate) index: usize,
    pub(crate) wakers: Wakers,
    pub(crate) native_calls: NativeCalls,
    completed: AtomicU64,
    poison: OnceLock<Error>,
    pub(crate) process: Process,
    track: Option<Track>,
    state: Mutex<State>,
    uncovered: std::sync::Mutex<Uncovered>,
    pub(crate) driver: Dispatcher,
}

#[derive(Default)]
struct State {
    submitted: u64,
    /// For each other stream, the number up to which this one already waits.
    follows: Vec<u64>,
    markers: VecDeque<Marker>,
    /// What the driver needs until a number completes.
    kept: VecDeque<(u64, Kept)>,
    /// The length of `kept` at which the next submission polls.
    poll_at: usize,
    last_timed: Option<(u64, Timed)>,
    /// For the timeline: the threads that are in a batch, and the first command since the first of them began.
    open_batches: usize,
    batch_start: Option<Arc<dyn EventImpl>>,
    watches: Watches,
}

#[derive(Clone)]
pub(crate) struct Marker {
    pub(crate) number: u64,
    pub(crate) event: Arc<dyn EventImpl>,
}

enum Kept {
    Command(Arc<dyn EventImpl>, Command),
    Object(#[expect(dead_code, reason = "held only to be dropped later")] Box<dyn Send>),
}

/// What a timeline calls a command.
#[derive(Clone)]
pub(crate) enum Command {
    Kernel(Arc<str>),
    Transfer(&'static str, usize),
    /// All that lies between this earlier command and the one that it is recorded with.
    Batch(Arc<dyn EventImpl>),
}

/// The first and last driver command of one submission to a profiling queue.
#[derive(Clone)]
pub(crate) struct Timed {
    pub(crate) first: Arc<dyn EventImpl>,
    pub(crate) last: Arc<dyn EventImpl>,
}

impl Stream {
    /// `start` is where the last stream of this index ended, so that its tickets stay complete.
    pub(super) fn new(index: usize, start: u64, driver: Box<dyn QueueImpl>, track: Option<Track>) -> Self {
        let state = Mutex::new(State { submitted: start, poll_at: POLL_STEP, ..State::default() });
        Self {
            index,
            wakers: Wakers::default(),
            native_calls: NativeCalls::default(),
            completed: start.into(),
            poison: OnceLock::new(),
            process: Process::current(),
            track,
            state,
            uncovered: Default::default(),
            driver: Dispatcher::new(driver),
        }
    }

    #[inline]
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.process.check()?;
        self.poison.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Comes before anything that locks the stream or calls its driver.
    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.check().and_then(|()| self.native_calls.check())
    }

    /// After a failed wait nobody knows what the device still touches, so the stream never completes anything again.
    pub(crate) fn poison_on_error<T>(&self, waited: Result<T>) -> Result<T> {
        waited.map_err(|error| {
            SOME_STREAM_IS_POISONED.store(true, Ordering::Relaxed);
            self.poison.get_or_init(|| error.context("the queue has failed")).clone()
        })
    }

    /// A refused command leaves the queue as it was, unless the device is gone.
    #[inline]
    pub(crate) fn poison_if_lost<T>(&self, enqueued: Result<T>) -> Result<T> {
        match &enqueued {
            Err(error) if error.kind() == ErrorKind::DeviceLost => self.poison_on_error(enqueued),
            _ => enqueued,
        }
    }

    /// Takes the next ticket. Nothing else is enqueued, and no marker placed, until the submission is dropped.
    #[inline]
    pub(crate) fn submit(&self) -> Result<Submission<'_>> {
        self.check_usable()?;
        self.driver.wait_for_room();
        let mut state = lock(&self.state);
        if state.kept.len() >= state.poll_at || state.watches.needs_poll(false) {
            self.place_marker(&mut state)?;
            state.poll_at = state.kept.len() + POLL_STEP;
        }
        state.submitted += 1;
        Ok(Submission { stream: self, state, windows: Vec::new() })
    }

    pub(crate) fn begin_batch(&self) {
        // This only makes the batch faster, so a refusal can pass. A lost device poisons the stream.
        let _ = self.prepare_watches_for_batch();
        self.driver.begin_batch();
        if self.track.is_some() {
            lock(&self.state).open_batches += 1;
        }
    }

    /// On a backend that replays batches, keeps the latches from making this one differ from the last.
    fn prepare_watches_for_batch(&self) -> Result<()> {
        if self.driver.batch_counts() == BatchCounts::default() {
            return Ok(());
        }
        let mut submission = self.submit()?;
        let state = &mut *submission.state;
        if state.watches.needs_poll(true) {
            self.place_marker(state)?;
        }
        self.with_watches(state, Watches::begin_batch)
    }

    /// A failure poisons the stream.
    pub(crate) fn end_batch(&self) {
        // A child that was forked inside the batch must leave the parent's driver alone.
        if self.process.check().is_err() {
            return;
        }
        let _ = self.poison_on_error(self.driver.end_batch());
        if self.track.is_some() {
            let state = &mut *lock(&self.state);
            state.open_batches -= 1;
            if let (Some(first), Some((_, timed))) =
                (state.batch_start.take_if(|_| state.open_batches == 0), &state.last_timed)
            {
                state.kept.push_back((state.submitted, Kept::Command(timed.last.clone(), Command::Batch(first))));
            }
        }
    }

    /// Marks the present end of the queue, and gives that marker and the last timed submission.
    pub(crate) fn mark(&self) -> Result<(Marker, Option<Timed>)> {
        self.check_usable()?;
        let mut state = lock(&self.state);
        let marker = self.place_marker(&mut state)?;
        Ok((marker, state.last_timed.clone().map(|(_, timed)| timed)))
    }

    pub(crate) fn is_complete(&self, number: u64) -> Result<bool> {
        if self.marker_for(number)?.is_some() {
            self.poll_markers(&mut lock(&self.state))?;
        }
        Ok(self.completed() >= number)
    }

    pub(crate) fn wait(&self, number: u64) -> Result<()> {
        if self.completed() < number {
            // This refusal is no failed wait, and must not poison the stream.
            self.native_calls.check()?;
        }
        if let Some(marker) = self.poison_on_error(self.marker_for(number))? {
            self.driver.counters.waits.count();
            self.poison_on_error(marker.event.wait())?;
            self.reach(marker.number);
        }
        Ok(())
    }

    /// Waits for everything, including what other code enqueued on the native queue. Gives the number reached.
    pub(crate) fn finish(&self) -> Result<u64> {
        self.check_usable()?;
        let mut state = lock(&self.state);
        self.with_watches(&mut state, Watches::seal)?;
        let number = state.submitted;
        drop(state);
        self.poison_on_error(self.driver.finish())?;
        self.reach(number);
        Ok(number)
    }

    /// Lets `work` send commands on the latches, under the present number.
    #[inline]
    fn with_watches<T>(
        &self,
        state: &mut State,
        work: impl FnOnce(&mut Watches, Sender<'_>) -> Result<T>,
    ) -> Result<T> {
        let State { watches, kept, submitted, .. } = state;
        work(watches, &mut |command| {
            // SAFETY: the words are the stream's own, which only this queue uses, and a fill's are aligned to its pattern.
            let event = self.poison_if_lost(unsafe {
                match command {
                    LatchCommand::Fill(latches, len, word) => self.driver.fill(latches, len, &word.to_ne_bytes()),
                    LatchCommand::Copy(mailboxes, latches, len) => self.driver.copy(mailboxes, latches, len),
                }
            })?;
            kept.extend(event.map(|event| (*submitted, Kept::Object(Box::new(event)))));
            Ok(())
        })
    }

    /// For a wait that the user asked for, and that has reached `number`: the first fault up to there that is news.
    pub(crate) fn report_fault(&self, number: u64) -> Result<()> {
        lock(&self.uncovered).report(number)
    }

    /// Finishes a stream that gets no more commands, and gives its last number.
    pub(super) fn finish_for_good(&self) -> Result<u64> {
        loop {
            // Another thread may place a marker during the first round, but has no cause to afterwards.
            self.finish()?;
            let end = lock(&self.state).submitted;
            if self.completed() == end {
                return Ok(end);
            }
        }
    }

    /// Makes later submissions wait until `other` has completed `number`.
    pub(crate) fn follow(&self, other: &Self, number: u64) -> Result<()> {
        let marker = other.marker_for(number)?;
        let mut submission = self.submit()?;
        let Some(marker) = marker else {
            submission.note_follows(Ticket::new(other.index, number));
            return Ok(());
        };
        self.poison_if_lost(self.driver.wait_for(&marker.event))?;
        submission.note_follows(Ticket::new(other.index, marker.number));
        submission.keep(Box::new(marker.event));
        Ok(())
    }

    /// Notes that a wait has shown `number` to be complete.
    pub(crate) fn reach(&self, number: u64) {
        self.release_up_to(&mut lock(&self.state), number);
    }

    /// The earliest marker at or after `number`, placed now if there is none. `None` if it is known to be complete.
    fn marker_for(&self, number: u64) -> Result<Option<Marker>> {
        if self.completed() >= number {
            return Ok(None);
        }
        self.check_usable()?;
        let mut state = lock(&self.state);
        if self.completed() >= number {
            return Ok(None);
        }
        match state.markers.get(state.markers.partition_point(|marker| marker.number < number)) {
            Some(marker) => Ok(Some(marker.clone())),
            None => self.place_marker(&mut state).map(Some),
        }
    }

    fn place_marker(&self, state: &mut State) -> Result<Marker> {
        self.poll_markers(state)?;
        self.with_watches(state, Watches::seal)?;
        let event = self.poison_if_lost(self.driver.marker())?;
        state.submitted += 1;
        let marker = Marker { number: state.submitted, event };
        state.markers.push_back(marker.clone());
        Ok(marker)
    }

    fn poll_markers(&self, state: &mut State) -> Result<()> {
        while let Some(marker) = state.markers.front()
            && self.poison_on_error(marker.event.is_complete())?
        {
            self.release_up_to(state, marker.number);
        }
        Ok(())
    }

    fn release_up_to(&self, state: &mut State, number: u64) {
        // A thread that sees the new count may look for faults at once.
        state.watches.settle(number, |number, fault| lock(&self.uncovered).add(number, fault));
        self.completed.fetch_max(number, Ordering::Release);
        let markers = state.markers.partition_point(|marker| marker.number <= number);
        state.markers.drain(..markers);
        let kept = state.kept.partition_point(|(kept_until, _)| *kept_until <= number);
        if kept > 0 {
            let commands = state.kept.drain(..kept).filter_map(|(_, kept)| match kept {
                Kept::Command(event, command) => Some((event, command)),
                Kept::Object(_) => None,
            });
            match &self.track {
                Some(track) => track.record(commands),
                None => drop(commands),
            }
            state.poll_at = state.poll_at.min(state.kept.len() + POLL_STEP);
        }
    }
}

/// The right to enqueue under one ticket.
pub(crate) struct Submission<'a> {
    stream: &'a Stream,
    state: MutexGuard<'a, State>,
    /// What its commands need while they wait on the host behind a gate.
    windows: Vec<Arc<Window>>,
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.windows.is_empty() {
            self.stream.driver.drop_once_sent(std::mem::take(&mut self.windows));
        }
    }
}

impl Submission<'_> {
    #[inline]
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket::new(self.stream.index, self.state.submitted)
    }

    /// A use on another queue that conflicts with `access`, and that this queue does not wait for yet.
    #[inline]
    pub(crate) fn blocker(&self, uses: &Uses, access: Access) -> Option<Ticket> {
        if uses.only_on(self.stream.index) {
            return None;
        }
        uses.conflicts(access).find(|ticket| {
            let followed = self.state.follows.get(ticket.stream()).copied().unwrap_or(0);
            ticket.stream() != self.stream.index && ticket.number() > followed
        })
    }

    pub(crate) fn note_follows(&mut self, ticket: Ticket) {
        let follows = &mut self.state.follows;
        follows.resize(follows.len().max(ticket.stream() + 1), 0);
        follows[ticket.stream()] = follows[ticket.stream()].max(ticket.number());
    }

    /// Keeps a driver object until this submission completes.
    pub(crate) fn keep(&mut self, object: Box<dyn Send>) {
        let number = self.state.submitted;
        self.state.kept.push_back((number, Kept::Object(object)));
    }

    /// Keeps a window until the driver has this submission's commands, which then keeps it by itself.
    pub(crate) fn keep_until_sent(&mut self, window: Option<Arc<Window>>) {
        self.windows.extend(window);
    }

    /// The [verdict](super::faults) of this command, whose buffers have these. `engine` is given if it can fault itself.
    pub(crate) fn verdict(&mut self, mut sources: Sources, engine: Option<&dyn EngineImpl>) -> Result<Arc<Verdict>> {
        let (stream, number) = (self.stream.index, self.state.submitted);
        if engine.is_none() && sources.len() == 1 && sources[0].is_pending_on(stream) {
            return Ok(sources.swap_remove(0));
        }
        self.stream.with_watches(&mut self.state, |watches, send| watches.add((stream, number), sources, engine, send))
    }

    /// The last arguments of a launch that can fault.
    #[inline]
    pub(crate) fn latch_arguments(&self, is_host: bool) -> Option<([RawArg<'_>; 2], u32)> {
        self.state.watches.arguments(is_host)
    }

    /// Comes first in a submission that the host will wait for with no marker.
    #[inline]
    pub(crate) fn seal_latches(&mut self) -> Result<()> {
        self.stream.with_watches(&mut self.state, Watches::seal)
    }

    /// Takes a driver's answer to a command.
    #[inline]
    pub(crate) fn record(&mut self, enqueued: Enqueued, command: impl FnOnce() -> Command) -> Result<()> {
        if let Some(event) = self.stream.poison_if_lost(enqueued)? {
            let number = self.state.submitted;
            let first = match self.state.last_timed.take() {
                Some((timed_number, timed)) if timed_number == number => timed.first,
                _ => event.clone(),
            };
            if self.state.open_batches > 0 {
                self.state.batch_start.get_or_insert_with(|| event.clone());
            }
            self.state.last_timed = Some((number, Timed { first, last: event.clone() }));
            self.state.kept.push_back((number, Kept::Command(event, command())));
        }
        Ok(())
    }
}
