//! `XPU_TIMELINE=FILE`: every kernel, copy, fill and batch as Chrome trace JSON.
//!
//! Nothing may run at exit, so commands are written when a wait shows them to be complete. The file is valid JSON at
//! any time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    Device, DeviceTimes, EngineId, Error, Result, backend::EventImpl, order::Command, sync::lock, trace_file::TraceFile,
};

const FRAME: [&str; 2] = ["{\"traceEvents\":[\n", "\n]}\n"];

pub(crate) struct Timeline {
    opened: Instant,
    state: Mutex<State>,
}

struct State {
    file: TraceFile,
    tracks: u64,
    /// For each engine, the reading of its device's clock that is written as 0.
    origins: HashMap<EngineId, Duration>,
}

/// One queue's row.
pub(crate) struct Track {
    timeline: &'static Timeline,
    engine: EngineId,
    row: u64,
}

pub(crate) fn get() -> Result<Option<&'static Timeline>> {
    static TIMELINE: OnceLock<Result<Option<Timeline>>> = OnceLock::new();
    TIMELINE.get_or_init(open).as_ref().map(Option::as_ref).map_err(Error::clone)
}

fn open() -> Result<Option<Timeline>> {
    let Some(file) = TraceFile::create("XPU_TIMELINE", FRAME)? else { return Ok(None) };
    let state = State { file, tracks: 0, origins: HashMap::new() };
    Ok(Some(Timeline { opened: Instant::now(), state: Mutex::new(state) }))
}

impl Timeline {
    pub(crate) fn add_track(&'static self, engine: EngineId, device: &Device) -> Track {
        let mut state = lock(&self.state);
        state.tracks += 1;
        let (pid, row) = (engine.0, state.tracks);
        state.append(&[
            json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": device.to_string()}}),
            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": row, "args": {"name": format!("queue {row}")}}),
        ]);
        Track { timeline: self, engine, row }
    }
}

impl Track {
    /// Writes commands that have completed.
    pub(crate) fn record(&self, commands: impl Iterator<Item = (Arc<dyn EventImpl>, Command)>) {
        let mut state = lock(&self.timeline.state);
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let mut events = Vec::new();
        for (event, command) in commands {
            let times = event.times().and_then(|last| match &command {
                Command::Batch(first) => Ok(DeviceTimes::new(first.times()?.start(), last.end())),
                _ => Ok(last),
            });
            let times = match times {
                Ok(times) => times,
                Err(error) => return state.file.give_up(&error),
            };
            // No command started before the file was opened, so no time comes out negative.
            let origin = || times.start().saturating_sub(self.timeline.opened.elapsed());
            let origin = *state.origins.entry(self.engine).or_insert_with(origin);
            let (name, category, args) = match &command {
                Command::Kernel(name) => (&**name, "kernel", json!({})),
                Command::Batch(_) => ("batch", "batch", json!({})),
                Command::Transfer("fill", bytes) => ("fill", "fill", json!({"bytes": bytes})),
                Command::Transfer(name, bytes) => (*name, "copy", json!({"bytes": bytes})),
            };
            events.push(json!({
                "ph": "X", "name": name, "cat": category, "pid": self.engine.0, "tid": self.row,
                "ts": micros(times.start().saturating_sub(origin)), "dur": micros(times.elapsed()), "args": args,
            }));
        }
        state.append(&events);
    }
}

impl State {
    fn append(&mut self, events: &[Value]) {
        if !events.is_empty() {
            self.file.append(",\n", &events.iter().map(Value::to_string).collect::<Vec<_>>().join(",\n"));
        }
    }
}
