//! The threads of the host backend.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// The pool, unless it would have one thread or cannot be had. It is made on first use, and `RAYON_NUM_THREADS` sizes it.
///
/// It is not rayon's global pool, all of whose threads may be waiting for the very launch that needs them.
pub(super) fn pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let pool = ThreadPoolBuilder::new().thread_name(|index| format!("xpu-host-{index}")).build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    // A forked child has none of its parent's threads.
    if xpu_core::is_forked_child() { None } else { POOL.as_ref() }
}

/// Gives `work`'s result for each block, in their order. More than two blocks are shared among the pool's threads.
pub fn map_blocks<Block: Send, Outcome: Send>(
    blocks: impl IntoIterator<Item = Block>,
    work: impl Fn(Block) -> Outcome + Send + Sync,
) -> Vec<Outcome> {
    let blocks = Vec::from_iter(blocks);
    match (blocks.len() > 2).then(pool).flatten() {
        Some(pool) => pool.install(|| blocks.into_par_iter().map(work).collect()),
        None => blocks.into_iter().map(work).collect(),
    }
}

/// How many of [`map_blocks`]' blocks can run at once.
pub fn thread_count() -> usize {
    pool().map_or(1, ThreadPool::current_num_threads)
}
