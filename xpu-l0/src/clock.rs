//! Turns kernel timestamps into times that do not wrap.
//!
//! Intel's counter has 32 bits and wraps every few minutes. The host's clock says roughly how many turns lie between
//! two commands, and the counter gives the rest exactly.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use xpu_core::{DeviceTimes, Error, Result, internal::lock};

const NANOSECONDS: i128 = 1_000_000_000;

pub(crate) struct Clock {
    ticks_per_second: u64,
    bits: u32,
    origin: Instant,
    /// The last command that was read: when it was submitted, and its start in ticks that do not wrap.
    anchor: Mutex<Option<(Instant, i128)>>,
}

impl Clock {
    pub(crate) fn new(ticks_per_second: u64, bits: u32) -> Self {
        Self { ticks_per_second, bits, origin: Instant::now(), anchor: Mutex::default() }
    }

    /// Exact while a command runs for less than a turn, and waits in its queue for less than half of one.
    pub(crate) fn times(&self, submitted: Instant, start: u64, end: u64) -> Result<DeviceTimes> {
        if self.ticks_per_second == 0 || !(1..=64).contains(&self.bits) {
            return Err(Error::unsupported("the driver does not describe its clock"));
        }
        let (turn, rate) = (1i128 << self.bits, i128::from(self.ticks_per_second));
        let (start, end) = (i128::from(start), i128::from(end));
        let ticks_since_origin = |instant: Instant| (instant - self.origin).as_nanos() as i128 * rate / NANOSECONDS;
        let mut anchor = lock(&self.anchor);
        let earliest = match *anchor {
            Some((then, ticks)) => ticks + ticks_since_origin(submitted) - ticks_since_origin(then) - turn / 2,
            // The first reading leaves room below it for commands that are older but read later.
            None if self.bits < 64 => ticks_since_origin(submitted) + turn / 2,
            None => 0,
        };
        let unwrapped = earliest + (start - earliest).rem_euclid(turn);
        *anchor = Some((submitted, unwrapped));
        let time = |ticks: i128| Duration::from_nanos((ticks * NANOSECONDS / rate).clamp(0, u64::MAX.into()) as u64);
        Ok(DeviceTimes::new(time(unwrapped), time(unwrapped + (end - start).rem_euclid(turn))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_stay_exact_across_wraps_in_any_order_of_reading() {
        const RATE: u64 = 12_000_000;
        let clock = Clock::new(RATE, 32);
        let counter = |second: u64| (u64::from(u32::MAX) - 5 + second * RATE) % (1 << 32);
        // Each command starts 3 s after it is submitted, and runs for 2 s. A turn is 358 s.
        let read =
            |second| clock.times(clock.origin + Duration::from_secs(second), counter(second + 3), counter(second + 5));
        let first = read(1000).unwrap();
        for second in [1001, 0, 354, 357, 100_000, 712] {
            let times = read(second).unwrap();
            assert_eq!(times.elapsed(), Duration::from_secs(2));
            assert_eq!(times.start() + Duration::from_secs(1000), first.start() + Duration::from_secs(second));
        }
    }

    #[test]
    fn a_clock_with_no_rate_is_an_error() {
        assert_eq!(Clock::new(0, 32).times(Instant::now(), 1, 2).unwrap_err().kind(), xpu_core::ErrorKind::Unsupported);
    }
}
