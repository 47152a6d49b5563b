//! An allocator's counters.

use std::fmt;

use bytesize::ByteSize;

/// An allocator's counters at one instant. They are exact, under any number of threads, and always on.
///
/// ```
/// use xpu_alloc::{Allocator, Pool};
/// use xpu_core::MemoryKind;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
/// let _block = pool.allocate(&queue, 1000)?;
/// let statistics = pool.statistics();
/// assert_eq!((statistics.bytes_requested(), statistics.bytes_in_use()), (1000, 1024));
/// println!("{statistics}");
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub(crate) allocations: u64,
    pub(crate) bytes_requested: usize,
    pub(crate) bytes_in_use: usize,
    pub(crate) peak_bytes_in_use: usize,
    pub(crate) largest_allocation: usize,
    pub(crate) bytes_reserved: usize,
    pub(crate) peak_bytes_reserved: usize,
    pub(crate) largest_free_block: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) max_allocation: usize,
    pub(crate) driver_allocations: u64,
    pub(crate) driver_frees: u64,
    pub(crate) retries: u64,
    pub(crate) failures: u64,
}

impl Statistics {
    /// How many blocks it has handed out.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    /// The bytes that were asked for, over the blocks that live.
    pub fn bytes_requested(&self) -> usize {
        self.bytes_requested
    }

    /// The sum of [`Block::len`](crate::Block::len) over the blocks that live.
    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use
    }

    /// The highest that [`bytes_in_use`](Self::bytes_in_use) has been.
    pub fn peak_bytes_in_use(&self) -> usize {
        self.peak_bytes_in_use
    }

    /// The size of the largest block that it has handed out.
    pub fn largest_allocation(&self) -> usize {
        self.largest_allocation
    }

    /// The bytes that it holds from the driver, in use or free.
    pub fn bytes_reserved(&self) -> usize {
        self.bytes_reserved
    }

    /// The highest that [`bytes_reserved`](Self::bytes_reserved) has been.
    pub fn peak_bytes_reserved(&self) -> usize {
        self.peak_bytes_reserved
    }

    /// The longest run of free bytes that it holds.
    pub fn largest_free_block(&self) -> usize {
        self.largest_free_block
    }

    /// The most bytes that it may reserve, if it has a limit.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// The size of the largest single allocation that the device allows.
    pub fn max_allocation(&self) -> usize {
        self.max_allocation
    }

    /// How many allocations it has got from the driver.
    pub fn driver_allocations(&self) -> u64 {
        self.driver_allocations
    }

    /// How many allocations it has given back to the driver.
    pub fn driver_frees(&self) -> u64 {
        self.driver_frees
    }

    /// How many requests met the limit or a refusal by the driver, and so set off recovery.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// How many requests found no memory in the end.
    pub fn failures(&self) -> u64 {
        self.failures
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (in_use, peak_in_use) = (size(self.bytes_in_use), size(self.peak_bytes_in_use));
        let (reserved, peak_reserved) = (size(self.bytes_reserved), size(self.peak_bytes_reserved));
        write!(f, "{in_use} in use (peak {peak_in_use}), {reserved} reserved (peak {peak_reserved})")?;
        if let Some(limit) = self.limit {
            write!(f, ", limit {}", size(limit))?;
        }
        write!(f, "; allocations: {}, from the driver: {}", self.allocations, self.driver_allocations)?;
        if self.retries + self.failures > 0 {
            write!(f, ", retries: {}, failures: {}", self.retries, self.failures)?;
        }
        Ok(())
    }
}

/// A byte count for people: `700 MiB`, `1.5 GiB`.
pub(crate) fn size(bytes: usize) -> String {
    ByteSize(bytes as u64).to_string().replace(".0 ", " ")
}
