//! The allocator that keeps freed memory for the next request.

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use xpu_core::{Engine, Error, MemoryKind, Queue, Result};

use crate::{
    Allocator, Block, PoolOptions, Snapshot, Statistics,
    arena::{Arena, Reuse},
};

/// Cuts blocks from a few large driver allocations, and merges them again when they are freed.
///
/// Each queue has its own part of the pool, so threads with a queue each do not contend. Clones are the same pool.
///
/// ```
/// use xpu_alloc::{Allocator, Pool, PoolOptions};
/// use xpu_core::{ErrorKind, MemoryKind};
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let pool = Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().limit(8 << 20))?;
/// let block = pool.allocate(&queue, 6 << 20)?;
/// assert_eq!(pool.allocate(&queue, 6 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
/// drop(block);
/// pool.trim();
/// assert_eq!(pool.bytes_reserved(), 0);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pool(Arc<Arena>);

/// An engine's default pools.
#[derive(Default)]
struct Defaults([OnceLock<Result<Pool>>; 3]);

impl Pool {
    /// A new, empty pool.
    ///
    /// # Errors
    /// One of the `XPU_MEMORY_` variables has a bad value, or the file of `XPU_MEMORY_TRACE` cannot be written.
    pub fn new(engine: &Engine, kind: MemoryKind, options: &PoolOptions) -> Result<Self> {
        let reuse = if engine.can_split(kind) { Reuse::Split } else { Reuse::Whole };
        Arena::new(engine, kind, reuse, options).map(|arena| Self(Arc::new(arena)))
    }

    /// The engine's default pool for a kind of memory, made on first use with the default options.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    #[inline]
    pub fn of(engine: &Engine, kind: MemoryKind) -> Result<&Self> {
        let index = match kind {
            MemoryKind::Device => 0,
            MemoryKind::Shared => 1,
            MemoryKind::Host => 2,
            _ => return Err(Error::unsupported(format!("{kind} memory has no default pool"))),
        };
        let pool = &engine.attachment::<Defaults>().0[index];
        pool.get_or_init(|| Self::new(engine, kind, &PoolOptions::new())).as_ref().map_err(Error::clone)
    }

    /// Makes sure that `bytes` are free for `queue`, in as few driver allocations as the device allows.
    ///
    /// Where the engine [cannot split](Engine::can_split) this kind of memory, that serves one block of about that
    /// size. This counts as no allocation.
    ///
    /// # Errors
    /// As for [`allocate`](Allocator::allocate), which also says when this waits.
    pub fn reserve(&self, queue: &Queue, bytes: usize) -> Result<()> {
        self.0.reserve(queue, bytes)
    }

    /// Enlarges one of its blocks where it is, to one of these sizes, and gives whether it could. This waits only as
    /// `allocate` does.
    pub fn grow_in_place(&self, queue: &Queue, block: &mut Block, bytes: RangeInclusive<usize>) -> Result<bool> {
        self.0.grow_in_place(queue, block, bytes)
    }

    /// Enlarges one of its blocks by moving its pages, and gives whether it could. This waits for the block's uses.
    pub fn grow_by_moving(&self, queue: &Queue, block: &mut Block, bytes: usize) -> Result<bool> {
        self.0.grow_by_moving(queue, block, bytes)
    }

    /// The size of its smallest [page](PoolOptions::pages), or `None` if it takes whole allocations from the driver.
    pub fn page_size(&self) -> Option<usize> {
        self.0.page_size()
    }

    /// Lets go of every driver allocation and page that holds no block, and gives the sum of their sizes. Does not wait.
    ///
    /// The driver gets each back once the device is done with it; [`Engine::wait_for_frees`] waits for that.
    pub fn trim(&self) -> usize {
        self.0.trim()
    }

    /// The same as [`Statistics::bytes_reserved`], and cheap enough to read after every allocation.
    pub fn bytes_reserved(&self) -> usize {
        self.0.bytes_reserved()
    }

    /// Its driver allocations and the blocks in them, at one instant.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot()
    }
}

impl Allocator for Pool {
    #[inline]
    fn kind(&self) -> MemoryKind {
        self.0.kind()
    }

    #[inline]
    fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block> {
        self.0.allocate(queue, bytes)
    }

    fn as_pool(&self) -> Option<&Pool> {
        Some(self)
    }

    fn statistics(&self) -> Statistics {
        self.0.statistics()
    }

    fn clear_statistics(&self) {
        self.0.clear_statistics();
    }
}
