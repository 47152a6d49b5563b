//! The threads of the host backend.

use std::sync::{
    LazyLock, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use rayon::{ThreadPool, ThreadPoolBuilder};
use xpu_core::internal::lock;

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
    if xpu_core::internal::is_forked_child() { None } else { POOL.as_ref() }
}

/// Calls `each` for each part, on this thread and meanwhile on others: on so many in all, or on [as many as can
/// run](thread_count). A thread takes the next part whenever it is free.
///
/// This thread works too, since to put it to sleep and wake it again would cost more than many launches take.
pub(super) fn share<Part>(threads: usize, parts: impl Iterator<Item = Part> + Send, each: impl Fn(Part) + Sync) {
    let Some(pool) = (threads > 1).then(pool).flatten() else { return parts.for_each(each) };
    let (others, parts) = (threads.min(pool.current_num_threads()) - 1, Mutex::new(parts));
    let (busy, work) = (&AtomicUsize::new(others), &|| std::iter::from_fn(|| lock(&parts).next()).for_each(&each));
    pool.in_place_scope(|scope| {
        for _ in 0..others {
            scope.spawn(move |_| {
                work();
                busy.fetch_sub(1, Relaxed);
            });
        }
        work();
        xpu_core::internal::poll_briefly(|| busy.load(Relaxed) == 0);
    });
}

/// How many parts can run at once.
pub(super) fn thread_count() -> usize {
    pool().map_or(1, ThreadPool::current_num_threads)
}
