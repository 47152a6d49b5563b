//! The threads of the host backend.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The pool, unless it would have one thread or cannot be had. It is made on first use, and `RAYON_NUM_THREADS` sizes it.
///
/// It is not rayon's global pool, all of whose threads may be waiting for the very launch that needs them.
pub fn pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let pool = ThreadPoolBuilder::new().thread_name(|index| format!("xpu-host-{index}")).build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    // A forked child has none of its parent's threads.
    if xpu_core::is_forked_child() { None } else { POOL.as_ref() }
}
