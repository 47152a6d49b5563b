//! Device, shared and host allocations.

use std::{
    ffi::c_void,
    ptr::{self, NonNull, null_mut},
    sync::Arc,
};

use level_zero_sys::*;
use xpu_core::{
    Error, ErrorKind, MemoryKind, NativeMemory, Result,
    backend::{HostAccess, MemoryImpl, PageImpl, Place, Region},
};

use crate::{
    context::Context,
    error::ze,
    info::ALIGNMENT,
    loader::Handle,
    pages::{Addresses, Page},
};

pub(crate) struct Memory {
    address: Handle<c_void>,
    kind: MemoryKind,
    origin: Origin,
    context: Arc<Context>,
}

enum Origin {
    Allocated,
    Borrowed,
    Reserved(Arc<Addresses>),
}

impl Memory {
    pub(crate) fn allocate(context: &Arc<Context>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            stype: ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let oversized = Some(bytes as u64) > context.properties.info.max_allocation();
        let next = if oversized { ptr::from_ref(&relaxed).cast() } else { ptr::null() };
        let on_device = ze_device_mem_alloc_desc_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            pNext: next,
            ..Default::default()
        };
        let on_host =
            |next| ze_host_mem_alloc_desc_t { stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, pNext: next, flags: 0 };
        let (loader, handle, device, mut address) = (context.loader, context.handle.0, context.device.0, null_mut());
        // SAFETY: the device is in the context, and the descriptors outlive the call.
        unsafe {
            match kind {
                MemoryKind::Device => {
                    ze!(loader, zeMemAllocDevice(handle, &on_device, bytes, ALIGNMENT, device, &mut address))
                }
                MemoryKind::Shared => {
                    let on_host = on_host(ptr::null());
                    ze!(loader, zeMemAllocShared(handle, &on_device, &on_host, bytes, ALIGNMENT, device, &mut address))
                }
                MemoryKind::Host => ze!(loader, zeMemAllocHost(handle, &on_host(next), bytes, ALIGNMENT, &mut address)),
                _ => Err(Error::unsupported(format!("Level Zero has no {kind:?} memory"))),
            }
        }?;
        if address.is_null() {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("the driver gave no memory for {bytes} bytes")));
        }
        Ok(Self { address: Handle(address), kind, origin: Origin::Allocated, context: context.clone() })
    }

    /// # Safety
    /// `address` is in an allocation of this kind and context, which outlives the value.
    pub(crate) unsafe fn borrow(context: &Arc<Context>, kind: MemoryKind, address: *mut c_void) -> Self {
        Self { address: Handle(address), kind, origin: Origin::Borrowed, context: context.clone() }
    }

    pub(crate) fn reserve_addresses(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let addresses = Arc::new(Addresses::reserve(context, bytes)?);
        let (address, kind) = (addresses.base, MemoryKind::Device);
        Ok(Self { address, kind, origin: Origin::Reserved(addresses), context: context.clone() })
    }

    pub(crate) fn addresses(&self) -> Result<&Arc<Addresses>> {
        match &self.origin {
            Origin::Reserved(addresses) => Ok(addresses),
            _ => Err(Error::invalid("the memory has no pages")),
        }
    }

    pub(crate) fn address(&self) -> *mut c_void {
        self.address.0
    }
}

#[inline]
pub(crate) fn address_of(region: Region<'_>) -> Result<*mut c_void> {
    let memory = region.memory::<Memory>()?;
    if let Origin::Reserved(addresses) = &memory.origin {
        addresses.check()?;
    }
    Ok(memory.address.0.wrapping_byte_add(region.offset()))
}

#[inline]
pub(crate) fn address_at(place: Place<'_>) -> Result<*mut c_void> {
    match place {
        Place::Region(region) => address_of(region),
        Place::Host(address) => Ok(address.cast()),
    }
}

/// `None` for ordinary memory.
pub(crate) fn kind_at(place: Place<'_>) -> Option<MemoryKind> {
    let Place::Region(region) = place else { return None };
    region.memory::<Memory>().ok().map(|memory| memory.kind)
}

// SAFETY: the host may use all of a shared or host allocation at its own address.
unsafe impl MemoryImpl for Memory {
    fn native(&self) -> NativeMemory {
        NativeMemory::Pointer(self.address.0)
    }

    fn host_access(&self) -> HostAccess {
        let visible = NonNull::new(self.address.0.cast()).filter(|_| self.kind != MemoryKind::Device);
        visible.map_or(HostAccess::None, HostAccess::Direct)
    }

    unsafe fn add_page(&self, offset: usize, len: usize) -> Result<Box<dyn PageImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { Page::new(self.addresses()?, offset, len) }?))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Origin::Allocated = self.origin {
            // SAFETY: core drops memory only once no command uses it.
            unsafe { self.context.loader.zeMemFree(self.context.handle.0, self.address.0) };
        }
    }
}
