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

pub(crate) struct Driver {
    books: Mutex<Books>,
    can_split: bool,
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
        let address = books.end.next_multiple_of(unbacked::ALIGNMENT) + unbacked::ALIGNMENT;
        books.end = address + bytes;
        Ok(address)
    }

    fn free(&self, bytes: usize) {
        let mut books = self.books();
        books.frees += 1;
        books.held -= bytes;
    }

    fn can_split(&self) -> bool {
        self.can_split
    }
}

pub(crate) fn open(can_split: bool) -> (Arc<Driver>, Queue) {
    let driver = Arc::new(Driver { books: Mutex::default(), can_split });
    (driver.clone(), unbacked::engine(driver).unwrap().create_queue().unwrap())
}

pub(crate) fn pool(queue: &Queue, limit: Option<usize>) -> Pool {
    let options = limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    Pool::new(queue.engine(), MemoryKind::Device, &options).unwrap()
}
