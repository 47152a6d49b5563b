//! The threads of the host backend.

use std::sync::{
    LazyLock, Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The pool, unless it would have one thread or cannot be had. It is made on first use, and `RAYON_NUM_THREADS` sizes it.
///
/// It is not rayon's global pool, all of whose threads may be waiting for the very launch that needs them.
fn pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let pool = ThreadPoolBuilder::new()
            .thread_name(|index| format!("xpu-host-{index}"))
            .stack_size(xpu_core::host::STACK_BYTES)
            .build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    // A forked child has none of its parent's threads.
    if xpu_core::is_forked_child() { None } else { POOL.as_ref() }
}

/// Calls `work` on this thread, and meanwhile on others: on so many in all, or on [as many as can run](thread_count).
///
/// This thread works too, since to put it to sleep and wake it again would cost more than many launches take.
pub(super) fn together(threads: usize, work: impl Fn() + Sync) {
    let Some(pool) = (threads > 1).then(pool).flatten() else { return work() };
    let others = threads.min(pool.current_num_threads()) - 1;
    let (busy, work) = (&AtomicUsize::new(others), &work);
    pool.in_place_scope(|scope| {
        for _ in 0..others {
            scope.spawn(move |_| {
                work();
                busy.fetch_sub(1, Relaxed);
            });
        }
        work();
        xpu_core::host::poll_briefly(|| busy.load(Relaxed) == 0);
    });
}

/// Gives `work`'s result for each part, in their order. Several parts are shared among the pool's threads.
pub fn map_parts<Part: Send, Outcome: Send>(
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> Outcome + Send + Sync,
) -> Vec<Outcome> {
    let parts = Vec::from_iter(parts);
    let mut outcomes = Vec::from_iter(parts.iter().map(|_| None));
    let (count, rest) = (parts.len(), Mutex::new(parts.into_iter().zip(&mut outcomes)));
    let next = || rest.lock().unwrap_or_else(PoisonError::into_inner).next();
    together(count, || std::iter::from_fn(next).for_each(|(part, outcome)| *outcome = Some(work(part))));
    drop(rest);
    outcomes.into_iter().flatten().collect()
}

/// How many of [`map_parts`]' parts can run at once.
pub fn thread_count() -> usize {
    pool().map_or(1, ThreadPool::current_num_threads)
}
