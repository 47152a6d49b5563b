//! The threads of the host backend.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// The pool, unless it would have one thread or cannot be had. It is made on first use, and `RAYON_NUM_THREADS` sizes it.
///
/// It is not rayon's global pool, all of whose threads may be waiting for the very launch that needs them.
pub(super) fn pool() -> Option<&'static ThreadPool> {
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

/// Gives `work`'s result for each part, in their order. Several parts are shared among the pool's threads.
pub fn map_parts<Part: Send, Outcome: Send>(
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> Outcome + Send + Sync,
) -> Vec<Outcome> {
    let parts = Vec::from_iter(parts);
    match (parts.len() > 1).then(pool).flatten() {
        Some(pool) => pool.install(|| parts.into_par_iter().map(work).collect()),
        None => parts.into_iter().map(work).collect(),
    }
}

/// How many of [`map_parts`]' parts can run at once.
pub fn thread_count() -> usize {
    pool().map_or(1, ThreadPool::current_num_threads)
}
