//! The allocator that keeps nothing.

use std::sync::Arc;

use xpu_core::{Engine, MemoryKind, Queue, Result};

use crate::{
    Allocator, Block, PoolOptions, Statistics,
    arena::{Arena, Reuse},
};

/// Makes one driver allocation of the exact size for each block, and frees it once the device is done with it.
///
/// It is far slower than a [`Pool`](crate::Pool), but lets a driver's tools see each block's bounds. Clones are the
/// same allocator.
///
/// ```
/// use xpu_alloc::{Allocator, Direct};
/// use xpu_core::MemoryKind;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let direct = Direct::new(queue.engine(), MemoryKind::Device)?;
/// assert_eq!(direct.allocate(&queue, 100)?.len(), 100);
/// assert_eq!(direct.statistics().bytes_reserved(), 0);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Direct(Arc<Arena>);

impl Direct {
    /// An allocator with the default options.
    ///
    /// # Errors
    /// As for [`Pool::new`](crate::Pool::new).
    pub fn new(engine: &Engine, kind: MemoryKind) -> Result<Self> {
        Self::with_options(engine, kind, &PoolOptions::new())
    }

    /// An allocator with options, such as a limit.
    ///
    /// # Errors
    /// As for [`Pool::new`](crate::Pool::new).
    pub fn with_options(engine: &Engine, kind: MemoryKind, options: &PoolOptions) -> Result<Self> {
        Arena::new(engine, kind, Reuse::Never, options).map(|arena| Self(Arc::new(arena)))
    }
}

impl Allocator for Direct {
    fn kind(&self) -> MemoryKind {
        self.0.kind()
    }

    fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block> {
        self.0.allocate(queue, bytes)
    }

    fn statistics(&self) -> Statistics {
        self.0.statistics()
    }

    fn clear_statistics(&self) {
        self.0.clear_statistics();
    }
}
