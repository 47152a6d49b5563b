//! Device memory as pages, through CUDA's virtual memory management.
//!
//! A page is a physical allocation that is mapped into a reserved range of addresses. Unlike `cuMemFree`, none of these
//! calls waits for the device. Such memory is accessible from its own device alone, and `cuIpcGetMemHandle` refuses it.

use std::{ffi::c_uint, sync::Arc};

use xpu_core::{
    Error, ErrorKind, Result,
    backend::{PageImpl, Region},
};

use crate::{
    context::{Context, Current},
    info::Paging,
    loader::{AccessRights, Address, PhysicalMemory},
    memory::Memory,
};

/// Ranges start at a multiple of the largest page that a pool asks for, so that each page is aligned to its own size.
const RANGE_ALIGNMENT: usize = 32 << 20;

/// A reserved range of addresses.
pub(crate) struct Addresses {
    pub(crate) start: Address,
    len: usize,
    paging: Paging,
    context: Arc<Context>,
}

impl Addresses {
    /// `len` is a multiple of the page size.
    pub(crate) fn reserve(context: &Arc<Context>, len: usize) -> Result<Self> {
        let paging = context.device.paging.ok_or_else(no_pages)?;
        let (mut start, alignment) = (0, RANGE_ALIGNMENT.max(paging.page_size));
        // SAFETY: the context is current, the alignment is a power of two, and the flags must be 0.
        unsafe { context.enter()?.cuMemAddressReserve(&mut start, len, alignment, 0, 0) }?;
        Ok(Self { start, len, paging, context: context.clone() })
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: this is the range as it was reserved, and each page in it held a reference to it.
        let _ = self.context.enter().and_then(|cu| unsafe { cu.cuMemAddressFree(self.start, self.len) });
    }
}

fn no_pages() -> Error {
    Error::unsupported("this memory has no pages")
}

/// One mapping of a page, which a drop undoes.
struct Mapping {
    address: Address,
    len: usize,
    range: Arc<Addresses>,
}

impl Mapping {
    /// # Safety
    /// `physical` is live and has `len` bytes, and the addresses are as `MemoryImpl::add_page` asks.
    unsafe fn new(
        cu: &Current<'_>,
        physical: PhysicalMemory,
        range: &Arc<Addresses>,
        offset: usize,
        len: usize,
    ) -> Result<Self> {
        /// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`
        const READ_WRITE: c_uint = 3;
        let address = range.start + offset as Address;
        // SAFETY: the caller's promise. The offset into the page and the flags must be 0.
        unsafe { cu.cuMemMap(address, len, 0, physical, 0) }?;
        let mapping = Self { address, len, range: range.clone() };
        // SAFETY: just these addresses are now mapped, and there is one description.
        unsafe { cu.cuMemSetAccess(address, len, &AccessRights(range.paging.properties.location, READ_WRITE), 1) }?;
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no command uses it. A failure has nobody to tell.
        let _ = self.range.context.enter().and_then(|cu| unsafe { cu.cuMemUnmap(self.address, self.len) });
    }
}

pub(crate) struct Page {
    physical: PhysicalMemory,
    mapping: Mapping,
}

impl Page {
    /// # Safety
    /// As for `MemoryImpl::add_page`.
    pub(crate) unsafe fn new(memory: &Memory, offset: usize, len: usize) -> Result<Self> {
        let range = memory.addresses.as_ref().ok_or_else(no_pages)?;
        let (cu, mut physical) = (range.context.enter()?, 0);
        // SAFETY: `len` is a multiple of the page size, and the caller vouches for the addresses. Memory that could not
        // be mapped is ours alone to release.
        unsafe {
            let mut create = || cu.cuMemCreate(&mut physical, len, &range.paging.properties, 0);
            match create() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && range.context.release_all() => create()?,
                created => created?,
            }
            let mapping =
                Mapping::new(&cu, physical, range, offset, len).inspect_err(|_| _ = cu.cuMemRelease(physical))?;
            Ok(Self { physical, mapping })
        }
    }
}

// SAFETY: neighbouring mappings are contiguous to the device. A move maps the same memory anew before it ends the old
// mapping, so a failure leaves that in place.
unsafe impl PageImpl for Page {
    unsafe fn move_to(&mut self, target: Region<'_>) -> Result<()> {
        let range = target.memory::<Memory>()?.addresses.as_ref().ok_or_else(no_pages)?;
        // SAFETY: the page is live, and the caller vouches for the target.
        self.mapping =
            unsafe { Mapping::new(&range.context.enter()?, self.physical, range, target.offset(), self.mapping.len) }?;
        Ok(())
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The memory itself lasts until its mapping has been dropped too.
        let _ = self.mapping.range.context.enter().and_then(|cu| unsafe { cu.cuMemRelease(self.physical) });
    }
}
