//! Shares the items of a launch on the host among its cores.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::pool::pool;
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

fn split<'a>(parts: &'a mut [Part<'_>], items: usize) -> (Parts<'a>, Parts<'a>) {
    parts.iter_mut().map(|part| part.split(items)).unzip()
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
}

impl Runner<'_> {
    /// Work of this weight takes about as long as waking the pool.
    const MIN_WEIGHT: usize = 1 << 18;
    const MIN_TIME: Duration = Duration::from_micros(20);

    /// Runs every item, and gives the fault of the first that has one.
    pub(super) fn run_all(&self, parts: &mut [Part<'_>], len: usize) -> Option<Report> {
        let grain = Self::MIN_WEIGHT.div_ceil(self.weight);
        if self.is_ordered || (len <= grain && !self.has_loops) {
            return self.in_order(parts, 0, len);
        }
        // The cost of a loop shows only when it runs. So this thread starts, with ever more items at a time.
        let (mut done, mut fault, start) = (0, None, Instant::now());
        while len <= grain && done < len && start.elapsed() < Self::MIN_TIME {
            let step = (len - done).min(done + 1);
            fault = fault.or(self.in_order(&mut split(parts, done).1, done, step));
            done += step;
        }
        let (rest, len) = (&mut split(parts, done).1, len - done);
        fault.or(match (len > 1).then(pool).flatten() {
            Some(pool) => {
                let least = if self.has_loops { 1 } else { grain / 4 };
                let grain = least.max(len.div_ceil(8 * pool.current_num_threads()));
                pool.install(|| self.in_parallel(rest, done, len, grain))
            }
            None => self.in_order(rest, done, len),
        })
    }

    fn in_parallel(&self, parts: &mut [Part<'_>], first: usize, len: usize, grain: usize) -> Option<Report> {
        if len <= grain {
            return self.in_order(parts, first, len);
        }
        let half = len / 2;
        let (mut front, mut back) = split(parts, half);
        let (early, late) = rayon::join(
            || self.in_parallel(&mut front, first, half, grain),
            || self.in_parallel(&mut back, first + half, len - half, grain),
        );
        early.or(late)
    }

    fn in_order(&self, parts: &mut [Part<'_>], first: usize, len: usize) -> Option<Report> {
        let report = (len > 0).then(|| fault::in_launch(|| (self.run)(parts, first, len)))??;
        Some(Report { item: report.item.or(Some(first)), ..report })
    }
}
