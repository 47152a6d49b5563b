//! Device memory as pages, through CUDA's virtual memory management.
//!
//! A page is a physical allocation that is mapped into a reserved range of addresses. None of these calls has been seen
//! to wait for the device, but NVIDIA's reference allows it, so they are [kept apart](crate::exclusion) from gates.
//! Another device can use a page only once it has been [shared](Addresses::share) with it,
//! and `cuIpcGetMemHandle` refuses such memory.

use std::{
    collections::BTreeMap,
    ffi::c_uint,
    ops::Range,
    sync::{Arc, Mutex},
};

use xpu_core::{
    Error, ErrorKind, Result,
    backend::{PageImpl, Region},
    internal::lock,
};

use crate::{
    context::{Context, Current},
    exclusion::{Exclusion, Side, when_no_gate_is_shut},
    info::Paging,
    loader::{AccessRights, Address, Location, Ordinal, PageProperties, PhysicalMemory},
    memory::Memory,
};

/// Ranges start at a multiple of the largest page that a pool asks for, so that each page is aligned to its own size.
const RANGE_ALIGNMENT: usize = 32 << 20;
/// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`
const READ_WRITE: c_uint = 3;

/// A reserved range of addresses.
pub(crate) struct Addresses {
    pub(crate) start: Address,
    len: usize,
    paging: Paging,
    context: Arc<Context>,
    /// By address.
    mapped: Mutex<BTreeMap<Address, Mapped>>,
}

struct Mapped {
    len: usize,
    /// The other devices that may use the page.
    peers: Vec<Ordinal>,
}

impl Addresses {
    /// `len` is a multiple of the page size.
    pub(crate) fn reserve(context: &Arc<Context>, len: usize) -> Result<Self> {
        let paging = context.device.paging.ok_or_else(no_pages)?;
        let (mut start, alignment) = (0, RANGE_ALIGNMENT.max(paging.page_size));
        // SAFETY: the context is current, the alignment is a power of two, and the flags must be 0.
        unsafe { context.enter()?.cuMemAddressReserve(&mut start, len, alignment, 0, 0) }?;
        Ok(Self { start, len, paging, context: context.clone(), mapped: Mutex::default() })
    }

    /// Lets a peer of this device use the pages that these addresses lie in, until they move or go. Enabling peer access
    /// between contexts does not cover pages.
    pub(crate) fn share(&self, addresses: Range<Address>, peer: Ordinal) -> Result<()> {
        if peer == self.context.device.ordinal {
            return Ok(());
        }
        let Location(location_type, _) = self.paging.properties.location;
        let (cu, rights) = (self.context.enter()?, AccessRights(Location(location_type, peer), READ_WRITE));
        let _no_gates = Exclusion::wait_for(self.context.handle, Side::DeviceWait);
        let mut mapped = lock(&self.mapped);
        let pages = mapped.range_mut(..addresses.end).rev();
        for (&address, page) in pages.take_while(|(address, page)| *address + page.len as Address > addresses.start) {
            if !page.peers.contains(&peer) {
                // SAFETY: this is a whole mapping, which the lock keeps from ending, and there is one description.
                unsafe { cu.cuMemSetAccess(address, page.len, &rights, 1) }?;
                page.peers.push(peer);
            }
        }
        Ok(())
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
        let address = range.start + offset as Address;
        // An earlier page stays mapped for as long as a gate keeps it from going, and a little longer.
        let overlaps = |(start, page): (&Address, &Mapped)| start + page.len as Address > address;
        let is_free = !lock(&range.mapped).range(..address + len as Address).next_back().is_some_and(overlaps);
        let no_gates = Exclusion::try_for(range.context.handle, Side::DeviceWait).filter(|_| is_free);
        let _no_gates =
            no_gates.ok_or_else(|| Error::unsupported("no page can be mapped while the driver holds a gate"))?;
        // SAFETY: the caller's promise. The offset into the page and the flags must be 0.
        unsafe { cu.cuMemMap(address, len, 0, physical, 0) }?;
        let mapping = Self { address, len, range: range.clone() };
        // SAFETY: just these addresses are now mapped, and there is one description.
        unsafe { cu.cuMemSetAccess(address, len, &AccessRights(range.paging.properties.location, READ_WRITE), 1) }?;
        lock(&range.mapped).insert(address, Mapped { len, peers: Vec::new() });
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (address, len, range) = (self.address, self.len, self.range.clone());
        when_no_gate_is_shut(range.context.handle, move || {
            let mut mapped = lock(&range.mapped);
            // SAFETY: this is the whole mapping, and no command uses it. A failure has nobody to tell.
            let _ = range.context.enter().and_then(|cu| unsafe { cu.cuMemUnmap(address, len) });
            mapped.remove(&address);
        });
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
            // Some systems offer pages that a network card can read, and then refuse to make one.
            let plain = PageProperties { allows_rdma: 0, ..range.paging.properties };
            let mut create = || match cu.cuMemCreate(&mut physical, len, &range.paging.properties, 0) {
                Err(error)
                    if range.paging.properties.allows_rdma != 0
                        && !matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) =>
                {
                    cu.cuMemCreate(&mut physical, len, &plain, 0)
                }
                created => created,
            };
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
