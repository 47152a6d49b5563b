//! The driver under the unbacked device.

use std::sync::{Arc, Mutex, MutexGuard};

use xpu_alloc::{Pool, PoolOptions};
use xpu_core::{Error, ErrorKind, MemoryKind, Queue, Result};

use crate::unbacked;

#[derive(Default)]
pub(crate) struct Books {
    pub(crate) calls: u64,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
    pub(crate) held: usize,
    pub(crate) peak: usize,
    pub(crate) capacity: Option<usize>,
    /// The calls that fail, and how.
    pub(crate) faults: Vec<(u64, ErrorKind)>,
    end: usize,
}

impl Books {
    fn new_addresses(&mut self, bytes: usize) -> usize {
        let address = (self.end + 1).next_multiple_of(unbacked::PAGE_SIZE);
        self.end = address + bytes;
        address
    }
}

/// What the device can do with its memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Memory {
    Whole,
    Splittable,
    Paged,
}

pub(crate) const EVERY_MEMORY: [Memory; 3] = [Memory::Whole, Memory::Splittable, Memory::Paged];

pub(crate) struct Driver {
    books: Mutex<Books>,
    memory: Memory,
}

impl Driver {
    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }
}

impl unbacked::Driver for Driver {
    fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut books = self.books();
        books.calls += 1;
        if let Some((_, kind)) = books.faults.iter().find(|(call, _)| *call == books.calls) {
            return Err(Error::new(*kind, "injected"));
        }
        if books.capacity.is_some_and(|capacity| books.held + bytes > capacity) {
            return Err(Error::new(ErrorKind::OutOfMemory, "the device is full"));
        }
        books.allocations += 1;
        books.held += bytes;
        books.peak = books.peak.max(books.held);
        Ok(books.new_addresses(bytes))
    }

    fn free(&self, bytes: usize) {
        let mut books = self.books();
        books.frees += 1;
        books.held -= bytes;
    }

    fn can_split(&self) -> bool {
        self.memory != Memory::Whole
    }

    fn has_pages(&self) -> bool {
        self.memory == Memory::Paged
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<usize> {
        Ok(self.books().new_addresses(bytes))
    }
}

pub(crate) fn open(memory: Memory) -> (Arc<Driver>, Queue) {
    let driver = Arc::new(Driver { books: Mutex::default(), memory });
    (driver.clone(), unbacked::engine(driver).unwrap().create_queue().unwrap())
}

pub(crate) fn pool(queue: &Queue, limit: Option<usize>) -> Pool {
    let options = limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    Pool::new(queue.engine(), MemoryKind::Device, &options).unwrap()
}
