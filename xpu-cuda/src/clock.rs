//! Puts events on one time line.
//!
//! CUDA gives only the time between two events, as an `f32` of milliseconds. An hour after a fixed origin its steps
//! would be 0.25 ms. So the clock measures from a recent event whose time it knows, and moves that anchor along.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use xpu_core::{DeviceTimes, Result, backend::EventImpl, internal::lock};

use crate::{
    event::{Event, Timing},
    stream::Stream,
};

/// Up to this many seconds from the anchor, the steps stay below the 0.5 µs that events resolve.
const REACH: f64 = 4.0;

pub(crate) struct Clock(Mutex<Anchor>);

struct Anchor {
    event: Arc<Event>,
    seconds: f64,
}

impl Clock {
    /// Sets the clock by the host's, so that all engines agree to within the delay of one wait.
    pub(crate) fn start(idle: &Stream) -> Result<Self> {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let (origin, event) = (*ORIGIN, Event::at_end_of(idle, Timing::On)?);
        event.wait()?;
        Ok(Self(Mutex::new(Anchor { event: Arc::new(event), seconds: origin.elapsed().as_secs_f64() })))
    }

    /// The times of two events that have completed.
    pub(crate) fn times(&self, start: &Arc<Event>, end: &Event) -> Result<DeviceTimes> {
        let mut anchor = lock(&self.0);
        let distance = start.seconds_after(&anchor.event)?;
        let seconds = anchor.seconds + distance;
        if distance > REACH {
            *anchor = Anchor { event: start.clone(), seconds };
        }
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Ok(DeviceTimes::new(duration(seconds), duration(seconds + end.seconds_after(start)?)))
    }
}
