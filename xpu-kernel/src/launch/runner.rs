//! Shares the items of a launch on the host among its cores.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use xpu_core::internal::lock;

use super::pool::{share, thread_count};
use crate::lang::host::{
    Chunk, Part, Parts,
    fault::{self, Report},
};

/// A kernel's host form.
pub(super) type Run = Arc<dyn Fn(Chunk<'_>) + Send + Sync>;

/// The host form, with the widest vector instructions that this processor has, and that all of its kind have had since 2013.
///
/// Rust never fuses or reorders float arithmetic, so the results are the same with any. `mul_add` becomes one instruction,
/// where it was a call.
pub(super) fn for_this_processor(host: impl Fn(Chunk<'_>) + Send + Sync + 'static) -> Run {
    #[cfg(all(target_arch = "x86_64", not(debug_assertions)))]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn with_avx2(host: &impl Fn(Chunk<'_>), chunk: Chunk<'_>) {
            host(chunk);
        }
        if has!("avx2")
            && has!("fma")
            && has!("f16c")
            && has!("bmi1")
            && has!("bmi2")
            && has!("lzcnt")
            && has!("popcnt")
        {
            // SAFETY: the processor has those instructions.
            return Arc::new(move |chunk: Chunk<'_>| unsafe { with_avx2(&host, chunk) });
        }
    }
    Arc::new(host)
}

/// How a kernel's items are shared out.
#[derive(Clone, Copy)]
pub(super) struct Runner<'a> {
    /// Runs the items from a first one, and their number. It is called once for each.
    pub(super) run: &'a (dyn Fn(&mut [Part<'_>], usize, usize) + Sync),
    /// The statements in an item, as a guess at its cost.
    pub(super) weight: usize,
    /// An item has loops, so it may cost far more than that.
    pub(super) has_loops: bool,
    /// The results depend on the order of the items, so one thread runs them all.
    pub(super) is_ordered: bool,
    /// Whether the first items of the kernel's last launch each took longer than waking the pool.
    pub(super) has_slow_items: &'a AtomicBool,
}

impl Runner<'_> {
    /// Work of this weight takes about as long as waking the pool.
    const MIN_WEIGHT: usize = 1 << 18;
    const MIN_TIME: Duration = Duration::from_micros(20);

    /// Runs every item, and gives the fault of the first that has one.
    pub(super) fn run_all(&self, parts: &mut [Part<'_>], len: usize) -> Option<Report> {
        let grain = Self::MIN_WEIGHT.div_ceil(self.weight);
        if self.is_ordered || len == 1 || (len <= grain && !self.has_loops) {
            return self.in_order(parts, 0, len);
        }
        // The cost of a loop shows only when it runs. So this thread starts, with ever more items at a time. With slow items that would
        // leave the other threads idle for long.
        let (mut rest, mut fault, start) = (Rest { parts, first: 0, len }, None, Instant::now());
        let starts_alone = len <= grain && !self.has_slow_items.load(Relaxed);
        while starts_alone && rest.len > 0 && start.elapsed() < Self::MIN_TIME {
            let (mut parts, first, len) = rest.take(rest.first + 1);
            fault = fault.or(self.timed(&mut parts, first, len));
        }
        fault.or(match rest.len {
            0 | 1 => self.in_order(rest.parts, rest.first, rest.len),
            _ => self.in_parallel(rest, if self.has_loops { 1 } else { grain.div_ceil(4) }),
        })
    }

    /// Each thread takes one run of items after another. The runs get shorter towards the end, so that all threads end together.
    fn in_parallel(&self, mut rest: Rest<'_, '_>, least: usize) -> Option<Report> {
        let (len, threads, faults) = (rest.len, thread_count(), Mutex::new(Vec::new()));
        let runs = std::iter::from_fn(|| {
            let wanted = (rest.len / (2 * threads)).min(len / (8 * threads)).max(len / (64 * threads)).max(least);
            (rest.len > 0).then(|| rest.take(wanted))
        });
        share(len.div_ceil(least), runs, |(mut parts, first, len)| {
            if let Some(fault) = self.timed(&mut parts, first, len) {
                lock(&faults).push(fault);
            }
        });
        faults.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().min_by_key(|fault| fault.item)
    }

    /// Runs items, and notes whether they are slow if they are the launch's first.
    fn timed(&self, parts: &mut [Part<'_>], first: usize, len: usize) -> Option<Report> {
        let start = (first == 0).then(Instant::now);
        let fault = self.in_order(parts, first, len);
        if let Some(start) = start {
            self.has_slow_items.store(start.elapsed().div_duration_f32(Self::MIN_TIME) >= len as f32, Relaxed);
        }
        fault
    }

    fn in_order(&self, parts: &mut [Part<'_>], first: usize, len: usize) -> Option<Report> {
        let report = (len > 0).then(|| fault::in_launch(|| (self.run)(parts, first, len)))??;
        Some(Report { item: report.item.or(Some(first)), ..report })
    }
}

/// The items that no thread has taken yet, with their share of each argument.
struct Rest<'a, 'b> {
    parts: &'a mut [Part<'b>],
    first: usize,
    len: usize,
}

impl<'b> Rest<'_, 'b> {
    /// Gives the shares of up to so many items, the number of the first, and how many they are.
    fn take(&mut self, wanted: usize) -> (Parts<'b>, usize, usize) {
        let (first, len) = (self.first, wanted.min(self.len));
        (self.first, self.len) = (first + len, self.len - len);
        (self.parts.iter_mut().map(|part| part.split_off(len)).collect(), first, len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_items_start_side_by_side_from_the_second_launch_on() {
        if thread_count() == 1 {
            return println!("skipped: it needs two cores");
        }
        let has_slow_items = &AtomicBool::new(false);
        let launch = |item: &(dyn Fn() + Sync)| {
            let run = &|_: &mut [Part<'_>], _, len| (0..len).for_each(|_| item());
            Runner { run, weight: 1, has_loops: true, is_ordered: false, has_slow_items }.run_all(&mut [], 2);
        };
        launch(&|| std::thread::sleep(2 * Runner::MIN_TIME));

        let (started, has_changed) = (Mutex::new(0), std::sync::Condvar::new());
        launch(&|| {
            *lock(&started) += 1;
            has_changed.notify_all();
            let waited = has_changed.wait_timeout_while(lock(&started), Duration::from_secs(60), |count| *count < 2);
            assert!(!waited.unwrap().1.timed_out(), "an item ran alone");
        });
    }
}
