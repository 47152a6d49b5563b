//! A device whose memory is only numbers, so that the real pool can run a trace of any size.
//!
//! The allocator's tests use this file too, with a driver that counts and fails.

use std::{ptr, sync::Arc};

use xpu_core::{
    Backend, BackendId, DeviceInfo, DeviceKind, Engine, Error, ErrorKind, MemoryKind, MemoryRoute, NativeMemory,
    Result,
    backend::{
        DeviceImpl, DeviceInfoBuilder, EngineImpl, Enqueued, EventImpl, HostAccess, MemoryImpl, PageImpl, Place,
        QueueImpl, Region,
    },
};

/// What CUDA and most device pools align to.
pub(crate) const ALIGNMENT: usize = 256;
/// The smallest page of NVIDIA's and Intel's cards.
pub(crate) const PAGE_SIZE: usize = 2 << 20;
pub(crate) const MAX_ALLOCATION: usize = 1 << 48;

/// Decides what the device's allocations come to.
pub(crate) trait Driver: Send + Sync + 'static {
    /// The address of a new allocation. Nothing is ever read or written there.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    fn free(&self, bytes: usize);

    fn can_split(&self) -> bool {
        true
    }

    /// Whether the device has pages, each of which is then one allocation.
    fn has_pages(&self) -> bool;

    /// The first of `bytes` new addresses.
    fn reserve_addresses(&self, _bytes: usize) -> Result<usize> {
        Ok(PAGE_SIZE)
    }
}

pub(crate) fn engine(driver: Arc<dyn Driver>) -> Result<Engine> {
    let device: Box<dyn DeviceImpl> = Box::new(Unbacked(driver));
    Backend::new(BackendId::new("unbacked"), [Ok(device)]).devices()[0].open()
}

struct Unbacked(Arc<dyn Driver>);

impl DeviceImpl for Unbacked {
    fn info(&self) -> DeviceInfo {
        DeviceInfoBuilder::new("Unbacked", DeviceKind::Accelerator).build()
    }

    fn open(&self, _: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

// SAFETY: neither the host nor any command can reach the memory, so no promise about it can be broken.
unsafe impl EngineImpl for Unbacked {
    fn create_queue(&self, _: bool) -> Result<Box<dyn QueueImpl>> {
        Ok(Box::new(Idle))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::allocate(&self.0, bytes)?))
    }

    fn page_size(&self, _: MemoryKind) -> Option<usize> {
        self.0.has_pages().then_some(PAGE_SIZE)
    }

    fn reserve_addresses(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory { address: self.0.reserve_addresses(bytes)?, bytes: 0, driver: self.0.clone() }))
    }

    fn max_allocation(&self) -> usize {
        MAX_ALLOCATION
    }

    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn can_split(&self, _: MemoryKind) -> bool {
        self.0.can_split()
    }
}

/// An allocation, a page, or a range of addresses.
struct Memory {
    address: usize,
    /// 0 for a range of addresses.
    bytes: usize,
    driver: Arc<dyn Driver>,
}

impl Memory {
    fn allocate(driver: &Arc<dyn Driver>, bytes: usize) -> Result<Self> {
        Ok(Self { address: driver.allocate(bytes)?, bytes, driver: driver.clone() })
    }
}

// SAFETY: it has no bytes to keep.
unsafe impl PageImpl for Memory {
    unsafe fn move_to(&mut self, _: Region<'_>) -> Result<()> {
        Ok(())
    }
}

// SAFETY: it gives no host address.
unsafe impl MemoryImpl for Memory {
    fn native(&self) -> NativeMemory {
        NativeMemory::Pointer(ptr::without_provenance_mut(self.address))
    }

    fn host_access(&self) -> HostAccess {
        HostAccess::None
    }

    unsafe fn add_page(&self, _: usize, len: usize) -> Result<Box<dyn PageImpl>> {
        Ok(Box::new(Self::allocate(&self.driver, len)?))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.driver.free(self.bytes);
        }
    }
}

/// A queue that has nothing to do, and every point in it.
struct Idle;

// SAFETY: no command touches memory, and a copy, which would have to, is refused.
unsafe impl QueueImpl for Idle {
    fn is_profiling(&self) -> bool {
        false
    }

    unsafe fn fill(&self, _: Region<'_>, _: usize, _: &[u8]) -> Enqueued {
        Ok(None)
    }

    unsafe fn copy(&self, _: Place<'_>, _: Place<'_>, _: usize) -> Enqueued {
        Err(Error::new(ErrorKind::Unsupported, "unbacked memory has no bytes to copy"))
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(Self))
    }

    fn wait_for(&self, _: &dyn EventImpl) -> Result<()> {
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

// SAFETY: every command has ended by the time that it is enqueued.
unsafe impl EventImpl for Idle {
    fn is_complete(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
