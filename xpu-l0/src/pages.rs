//! Device memory as pages in reserved addresses.

use std::{
    ffi::c_void,
    ptr::{null, null_mut},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use level_zero_sys::*;
use xpu_core::{
    Error, ErrorKind, Result,
    backend::{PageImpl, Region},
};

use crate::{context::Context, error::ze, loader::Handle, memory::Memory};

/// Some devices allow 64 KiB, but each page costs two calls and an object in the kernel.
const PAGE_SIZE: usize = 2 << 20;

/// `None` unless the driver maps any multiple of [`PAGE_SIZE`] at any other. The page size that Intel's 22.43 asks
/// for grows with the mapping.
pub(crate) fn page_size(context: &Context) -> Option<usize> {
    let (largest, mut size) = (context.max_allocation().try_into().ok()?, 0);
    // SAFETY: the device is in the context.
    unsafe { ze!(context.loader, zeVirtualMemQueryPageSize(context.handle.0, context.device.0, largest, &mut size)) }
        .ok()?;
    PAGE_SIZE.is_multiple_of(size).then_some(PAGE_SIZE)
}

pub(crate) struct Addresses {
    pub(crate) base: Handle<c_void>,
    len: usize,
    /// Whether a page that core still counts on has gone.
    has_gap: AtomicBool,
    context: Arc<Context>,
}

impl Addresses {
    pub(crate) fn reserve(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut base = null_mut();
        // SAFETY: the context is live.
        unsafe { ze!(context.loader, zeVirtualMemReserve(context.handle.0, null(), len, &mut base)) }?;
        Ok(Self { base: Handle(base), len, has_gap: AtomicBool::new(false), context: context.clone() })
    }

    /// Whether a command may use these addresses.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.has_gap.load(Relaxed) {
            return Err(Error::new(ErrorKind::DeviceLost, "the driver lost a page of this pool's memory"));
        }
        Ok(())
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: each page in the range held a reference to it.
        unsafe { self.context.loader.zeVirtualMemFree(self.context.handle.0, self.base.0, self.len) };
    }
}

pub(crate) struct Page {
    physical: Handle<_ze_physical_mem_handle_t>,
    len: usize,
    addresses: Arc<Addresses>,
    offset: usize,
}

impl Page {
    /// # Safety
    /// The bytes lie within `addresses`, are aligned to the page size, and have no page yet.
    pub(crate) unsafe fn new(addresses: &Arc<Addresses>, offset: usize, len: usize) -> Result<Self> {
        let Context { loader, handle, device, .. } = &*addresses.context;
        let stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC;
        let (mut desc, mut physical) = (ze_physical_mem_desc_t { stype, size: len, ..Default::default() }, null_mut());
        // SAFETY: the device is in the context, and the caller vouches for the place.
        unsafe {
            ze!(loader, zePhysicalMemCreate(handle.0, device.0, &mut desc, &mut physical))?;
            let page = Self { physical: Handle(physical), len, addresses: addresses.clone(), offset };
            page.map().map(|()| page)
        }
    }

    fn start(&self) -> *mut c_void {
        self.addresses.base.0.wrapping_byte_add(self.offset)
    }

    /// # Safety
    /// The page is mapped nowhere, and no other is at its place.
    unsafe fn map(&self) -> Result<()> {
        let (context, access) = (&self.addresses.context, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
        // SAFETY: the caller's promise.
        unsafe {
            ze!(context.loader, zeVirtualMemMap(context.handle.0, self.start(), self.len, self.physical.0, 0, access))
        }
    }

    /// Must follow a failed [`map`](Self::map) too: Intel's driver keeps a mapping that it could not make resident.
    ///
    /// # Safety
    /// No command uses the page.
    unsafe fn unmap(&self) -> Result<()> {
        let context = &self.addresses.context;
        // SAFETY: the caller's promise.
        unsafe { ze!(context.loader, zeVirtualMemUnmap(context.handle.0, self.start(), self.len)) }
    }
}

// SAFETY: the bytes belong to the physical memory, wherever it is mapped. If a page cannot be put back after a failed
// move, no command gets its range's address again.
unsafe impl PageImpl for Page {
    /// Intel's driver maps device memory at one address at a time, so the old mapping must go first.
    unsafe fn move_to(&mut self, target: Region<'_>) -> Result<()> {
        let target = (target.memory::<Memory>()?.addresses()?.clone(), target.offset());
        let origin = (self.addresses.clone(), self.offset);
        // SAFETY: the caller vouches that the target is free and that nothing uses this page.
        unsafe {
            let moved = self.unmap().and_then(|()| {
                (self.addresses, self.offset) = target;
                self.map().inspect_err(|_| drop(self.unmap()))
            });
            if moved.is_err() {
                (self.addresses, self.offset) = origin;
                self.addresses.has_gap.fetch_or(self.map().is_err(), Relaxed);
            }
            moved
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let context = &self.addresses.context;
        // SAFETY: core drops a page only once no command uses it.
        unsafe {
            let _ = self.unmap();
            context.loader.zePhysicalMemDestroy(context.handle.0, self.physical.0);
        }
    }
}
