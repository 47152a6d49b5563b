//! Streams and events. A command runs only when the host waits for it, or asks about it after a short delay.

use std::{
    collections::VecDeque,
    ffi::c_void,
    ptr::with_exposed_provenance_mut,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use crate::{
    device::CONTEXT,
    faults::{NOT_READY, Outcome, exports, violation},
    state::{Handle, Locked, State, lock},
};

/// A query finds a command unfinished for this long.
const DELAY: Duration = Duration::from_millis(2);

/// What an event has recorded.
#[derive(Clone)]
pub(crate) struct Point {
    stream: Handle,
    recorded: Instant,
    reached: Arc<OnceLock<Instant>>,
}

pub(crate) enum Command {
    Run(Box<dyn FnOnce(&mut State) + Send>),
    Record(Point),
    WaitForEvent(Point),
    WaitForValue { address: usize, value: u32 },
}

#[derive(Default)]
pub(crate) struct Stream {
    pending: VecDeque<Command>,
    /// A line for each launch that has come to its turn.
    pub(crate) log: String,
}

impl Stream {
    pub(crate) fn abandon_work(&mut self) {
        for command in self.pending.drain(..) {
            if let Command::Record(point) = command {
                point.reached.get_or_init(Instant::now);
            }
        }
    }
}

impl State {
    pub(crate) fn enqueue(&mut self, stream: Handle, command: Command) -> Outcome {
        self.streams.live(stream).pending.push_back(command);
        Ok(())
    }

    fn record(&mut self, stream: Handle) -> Point {
        let point = Point { stream, recorded: Instant::now(), reached: Arc::default() };
        self.streams.live(stream).pending.push_back(Command::Record(point.clone()));
        point
    }

    /// Runs what comes before a point, and nothing after it. Tells whether the stream got there.
    fn advance_to(&mut self, point: &Point) -> bool {
        while point.reached.get().is_none() {
            let command = self.streams.live(point.stream).pending.pop_front().expect("the point is pending");
            let is_blocked = match command {
                Command::Run(run) => {
                    run(self);
                    continue;
                }
                Command::Record(ref passed) => passed.reached.set(Instant::now()).is_err(),
                Command::WaitForEvent(ref other) => !self.advance_to(other),
                // SAFETY: the range has just been checked.
                Command::WaitForValue { address, value } => unsafe {
                    self.bytes(address, 4).cast::<u32>().read_volatile() < value
                },
            };
            if is_blocked {
                self.streams.live(point.stream).pending.push_front(command);
                return false;
            }
        }
        true
    }

    fn poll(&mut self, point: &Point) -> Outcome {
        let is_reached = point.reached.get().is_some() || (point.recorded.elapsed() > DELAY && self.advance_to(point));
        if is_reached { Ok(()) } else { Err(NOT_READY) }
    }
}

fn wait_for(mut state: Locked, point: &Point) -> Locked {
    while !state.advance_to(point) {
        drop(state);
        thread::sleep(Duration::from_micros(200));
        state = lock();
    }
    state
}

pub(crate) fn wait_for_stream(mut state: Locked, stream: Handle) -> Locked {
    let end = state.record(stream);
    wait_for(state, &end)
}

pub(crate) fn wait_for_device(mut state: Locked) -> Locked {
    let streams: Vec<Handle> = state.streams.keys().copied().collect();
    let ends: Vec<Point> = streams.into_iter().map(|stream| state.record(stream)).collect();
    ends.iter().fold(state, wait_for)
}

exports! {
    state;
    call fn cuStreamCreate(stream: &mut Handle, flags: u32) {
        if flags != 1 {
            violation!("a stream that waits for the default stream was made");
        }
        *stream = state.streams.add(Stream::default());
        Ok(())
    }
    release fn cuStreamDestroy_v2(stream: Handle) {
        wait_for_stream(state, stream).streams.destroy(stream);
        Ok(())
    }
    call fn cuStreamGetCtx(stream: Handle, context: &mut Handle) {
        state.streams.live(stream);
        *context = CONTEXT;
        Ok(())
    }
    call fn cuStreamQuery(stream: Handle) {
        let end = match state.streams.live(stream).pending.back() {
            None => return Ok(()),
            Some(Command::Record(end)) => end.clone(),
            Some(_) => state.record(stream),
        };
        state.poll(&end)
    }
    call fn cuStreamSynchronize(stream: Handle) {
        drop(wait_for_stream(state, stream));
        Ok(())
    }
    call fn cuCtxSynchronize() {
        drop(wait_for_device(state));
        Ok(())
    }
    call fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) {
        state.events.live(event).clone().map_or(Ok(()), |point| state.enqueue(stream, Command::WaitForEvent(point)))
    }
    call fn cuStreamWaitValue32_v2(stream: Handle, address: usize, value: u32, _at_least: u32) {
        state.enqueue(stream, Command::WaitForValue { address, value })
    }
    call fn cuLaunchHostFunc(stream: Handle, function: unsafe extern "C" fn(*mut c_void), data: *mut c_void) {
        let data = data.expose_provenance();
        state.enqueue(stream, Command::Run(Box::new(move |_| function(with_exposed_provenance_mut(data)))))
    }

    call fn cuEventCreate(event: &mut Handle, _flags: u32) {
        *event = state.events.add(None);
        Ok(())
    }
    release fn cuEventDestroy_v2(event: Handle) {
        state.events.destroy(event);
        Ok(())
    }
    call fn cuEventRecord(event: Handle, stream: Handle) {
        *state.events.live(event) = Some(state.record(stream));
        Ok(())
    }
    call fn cuEventQuery(event: Handle) { state.events.live(event).clone().map_or(Ok(()), |point| state.poll(&point)) }
    call fn cuEventSynchronize(event: Handle) {
        if let Some(point) = state.events.live(event).clone() {
            drop(wait_for(state, &point));
        }
        Ok(())
    }
    call fn cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle) {
        let mut time = |event| state.events.live(event).as_ref().and_then(|point| point.reached.get().copied()).ok_or(NOT_READY);
        let (start, end) = (time(start)?, time(end)?);
        *milliseconds = ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3;
        Ok(())
    }
}
