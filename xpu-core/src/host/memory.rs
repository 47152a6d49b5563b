//! Memory from the global allocator, or as pages.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

use crate::{
    BackendId, Buffer, Error, ErrorKind, MemoryKind, NativeMemory, Queue, Result,
    backend::{HostAccess, MemoryImpl, Place, Region},
};

pub(super) struct HostMemory {
    base: NonNull<u8>,
    pub(super) storage: Storage,
}

pub(super) enum Storage {
    Allocated(Layout),
    /// It is another's to free.
    Adopted,
    #[cfg(unix)]
    Pages(std::sync::Arc<super::pages::Addresses>),
}

// SAFETY: it is plain bytes, and core orders every access to them.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    pub(super) fn adopted(base: NonNull<u8>) -> Self {
        Self { base, storage: Storage::Adopted }
    }

    pub(super) const ALIGNMENT: usize = 128;

    pub(super) fn new(bytes: usize) -> Result<Self> {
        let refusal = || Error::new(ErrorKind::OutOfMemory, "the system has no room");
        let layout = Layout::from_size_align(bytes.max(1), Self::ALIGNMENT).map_err(|_| refusal())?;
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refusal)?;
        Ok(Self { base, storage: Storage::Allocated(layout) })
    }

    #[cfg(unix)]
    pub(super) fn reserve_addresses(bytes: usize) -> Result<Self> {
        let addresses = super::pages::Addresses::reserve(bytes)?;
        Ok(Self { base: addresses.base, storage: Storage::Pages(addresses.into()) })
    }
}

// SAFETY: `base` is the allocation itself.
unsafe impl MemoryImpl for HostMemory {
    fn native(&self) -> NativeMemory {
        NativeMemory::Pointer(self.base.as_ptr().cast())
    }

    fn host_access(&self) -> HostAccess {
        HostAccess::Direct(self.base)
    }

    #[cfg(unix)]
    unsafe fn add_page(&self, offset: usize, len: usize) -> Result<Box<dyn crate::backend::PageImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { super::pages::Page::open(self, offset, len) }?))
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        match self.storage {
            // SAFETY: `base` came from `alloc` with this layout, and core has waited for its last use.
            Storage::Allocated(layout) => unsafe { alloc::dealloc(self.base.as_ptr(), layout) },
            Storage::Adopted => {}
            #[cfg(unix)]
            Storage::Pages(_) => {}
        }
    }
}

/// An address that a job takes to the worker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address(*mut u8);

// SAFETY: core keeps the memory alive, and other threads away from it, until the job has ended.
unsafe impl Send for Address {}

impl Address {
    pub(super) fn new(address: *mut u8) -> Self {
        Self(address)
    }

    pub(super) fn of(region: Region<'_>) -> Result<Self> {
        Ok(Self(region.memory::<HostMemory>()?.base.as_ptr().wrapping_add(region.offset())))
    }

    pub(super) fn at(place: Place<'_>) -> Result<Self> {
        match place {
            Place::Region(region) => Self::of(region),
            Place::Host(address) => Ok(Self(address)),
        }
    }

    pub(super) fn get(self) -> *mut u8 {
        self.0
    }
}

/// A buffer of `len` bytes at `address`, a multiple of 128, which stay the caller's to free.
///
/// # Safety
/// Every byte that a command or the host is given is initialised, is touched by no other code meanwhile, and stays
/// allocated until the buffer is dropped and its last use has ended.
pub unsafe fn adopt_host_buffer(queue: &Queue, address: *mut std::ffi::c_void, len: usize) -> Result<Buffer> {
    let base = std::ptr::NonNull::new(address.cast()).filter(|_| queue.device().backend() == BackendId::HOST);
    let base = base.ok_or_else(|| Error::invalid("the address is null, or the queue is not the host's"))?;
    Buffer::adopt(queue, MemoryKind::Device, Box::new(HostMemory::adopted(base)), len)
}
