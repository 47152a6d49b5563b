//! Allocators for device, shared and pinned memory: a [`Pool`], and [`Direct`] with one driver call for each block.
//!
//! A [`Block`] may be dropped while the device still uses it. Its memory remembers the commands in flight, so the next
//! owner's commands follow them, on whichever queue.
//!
//! ```
//! use xpu_alloc::{Allocator, Pool};
//! use xpu_core::MemoryKind;
//!
//! let queue = xpu_core::host::device().open()?.create_queue()?;
//! let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
//! for _ in 0..1000 {
//!     let mut block = pool.allocate(&queue, 4096)?;
//!     queue.fill(block.span_mut(), &[1])?;
//! }
//! assert_eq!(pool.statistics().driver_allocations(), 1);
//! # Ok::<(), xpu_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod allocator;
mod arena;
mod block;
mod by_address;
mod direct;
mod options;
mod pool;
mod recorder;
mod snapshot;
mod statistics;
mod sync;

pub use allocator::Allocator;
pub use block::Block;
pub use by_address::{Address, AddressAllocator};
pub use direct::Direct;
pub use options::PoolOptions;
pub use pool::Pool;
pub use snapshot::{BlockSnapshot, SegmentSnapshot, Snapshot};
pub use statistics::Statistics;
