//! What every allocator offers.

use std::fmt::Debug;

use xpu_core::{MemoryKind, Queue, Result};

use crate::{Block, Pool, Statistics};

/// A source of one kind of memory on one engine.
///
/// An allocator of your own can wrap another, or make its blocks [from buffers](Block#impl-From<Buffer>-for-Block).
///
/// ```
/// use xpu_alloc::{Allocator, Direct, Pool};
/// use xpu_core::MemoryKind;
///
/// let engine = xpu_core::host::device().open()?;
/// let queue = engine.create_queue()?;
/// let direct = Direct::new(&engine, MemoryKind::Device)?;
/// for allocator in [&direct as &dyn Allocator, Pool::of(&engine, MemoryKind::Device)?] {
///     assert!(allocator.allocate(&queue, 100)?.len() >= 100);
/// }
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub trait Allocator: Send + Sync + Debug {
    /// The kind of memory that it hands out.
    fn kind(&self) -> MemoryKind;

    /// A block of at least `bytes` bytes, and at least 1, for use mainly on `queue`.
    ///
    /// The bytes are initialised, but may hold what an earlier owner left. This waits for the device only when memory
    /// is short, or when the host has run far ahead of the device.
    ///
    /// # Errors
    /// [`OutOfMemory`](xpu_core::ErrorKind::OutOfMemory) if the limit or the device has no room, after which the
    /// allocator still works. It is also an error if the queue is of another engine, or if new memory is needed and the
    /// queue has failed.
    fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block>;

    /// The pool that a vector may ask to [enlarge](Pool::grow_in_place) one of its blocks. Without one, a vector grows only by
    /// allocating anew, so a wrapper that must see every byte keeps this default.
    fn as_pool(&self) -> Option<&Pool> {
        None
    }

    /// Its counters, all from one instant.
    fn statistics(&self) -> Statistics;

    /// Sets the counts and the largest allocation to 0, and each peak to the current value.
    fn clear_statistics(&self);
}
