//! Virtual memory management, on the host's own. A command that touches an address with no accessible page crashes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{c_int, c_void},
    ptr::{null_mut, with_exposed_provenance_mut},
};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::{
    device::has_trouble,
    faults::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, exports, violation},
    state::Handle,
    stream::wait_for_device,
};

const GRANULARITY: usize = 2 << 20;

/// Each table gives sizes by address.
#[derive(Default)]
pub(crate) struct Pages {
    pub(crate) ranges: BTreeMap<usize, usize>,
    /// A handle is the address of a mapping that only this library uses.
    pub(crate) physical: BTreeMap<Handle, usize>,
    mappings: BTreeMap<usize, usize>,
    /// Each mapping's address, with a device that may use it.
    rights: BTreeSet<(usize, c_int)>,
}

impl Pages {
    /// The start and the size of the reserved range that holds an address.
    pub(crate) fn range_at(&self, address: usize) -> Option<(usize, usize)> {
        self.ranges
            .range(..=address)
            .next_back()
            .map(|(&start, &len)| (start, len))
            .filter(|(start, len)| address < start + len)
    }

    pub(crate) fn can_be_used_by(&self, device: c_int, address: usize, len: usize) -> bool {
        let mut touched = self.mappings.range(..address + len).filter(|(start, len)| *start + *len > address);
        touched.all(|(&start, _)| self.rights.contains(&(start, device)))
    }

    fn has_mapping_in(&self, address: usize, len: usize) -> bool {
        self.mappings.range(..address + len).next_back().is_some_and(|(start, len)| start + len > address)
    }
}

fn pointer(address: usize) -> *mut c_void {
    with_exposed_provenance_mut(address)
}

exports! {
    state;
    query fn cuMemGetAllocationGranularity(size: &mut usize, _properties: *const c_void, _option: c_int) {
        *size = GRANULARITY;
        Ok(())
    }
    call fn cuMemAddressReserve(address: &mut usize, len: usize, alignment: usize, _hint: usize, _flags: u64) {
        let padded = libc::mmap(null_mut(), len + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if padded == MAP_FAILED {
            return Err(OUT_OF_MEMORY);
        }
        *address = padded.expose_provenance().next_multiple_of(alignment);
        libc::munmap(padded, *address - padded.addr());
        libc::munmap(pointer(*address + len), padded.addr() + alignment - *address);
        state.pages.ranges.insert(*address, len);
        Ok(())
    }
    release fn cuMemAddressFree(address: usize, len: usize) {
        if state.pages.ranges.remove(&address) != Some(len) || state.pages.has_mapping_in(address, len) {
            violation!("{address:#x} is no reserved range of {len} bytes, or still has pages");
        }
        libc::munmap(pointer(address), len);
        Ok(())
    }
    call fn cuMemCreate(handle: &mut Handle, len: usize, properties: &[u8; 32], _flags: u64) {
        let allows_rdma = properties[25] != 0;
        if has_trouble("no-pages") || (allows_rdma && has_trouble("no-rdma")) {
            return Err(NOT_SUPPORTED);
        }
        if len == 0 || !len.is_multiple_of(GRANULARITY) {
            return Err(INVALID_VALUE);
        }
        state.check_room(len)?;
        let memory = libc::mmap(null_mut(), len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if memory == MAP_FAILED {
            return Err(OUT_OF_MEMORY);
        }
        // Fresh memory has rubbish, as the driver's may.
        memory.cast::<u8>().write_bytes(0xcd, len);
        *handle = memory.expose_provenance();
        state.pages.physical.insert(*handle, len);
        Ok(())
    }
    release fn cuMemRelease(handle: Handle) {
        let len = state.pages.physical.remove(&handle).unwrap_or_else(|| violation!("{handle:#x} is no live page"));
        libc::munmap(pointer(handle), len);
        Ok(())
    }
    call fn cuMemMap(address: usize, len: usize, offset: usize, handle: Handle, _flags: u64) {
        let pages = &mut state.pages;
        let is_reserved = pages.range_at(address).is_some_and(|(start, size)| address + len <= start + size);
        let is_whole = offset == 0 && pages.physical.get(&handle) == Some(&len);
        if !is_reserved || !is_whole || !address.is_multiple_of(GRANULARITY) || pages.has_mapping_in(address, len) {
            violation!("page {handle:#x} cannot be mapped at {address:#x}");
        }
        // An old size of 0 makes a second mapping of the same memory.
        if libc::mremap(pointer(handle), 0, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, pointer(address)) == MAP_FAILED {
            return Err(OUT_OF_MEMORY);
        }
        libc::mprotect(pointer(address), len, PROT_NONE);
        pages.mappings.insert(address, len);
        Ok(())
    }
    call fn cuMemSetAccess(address: usize, len: usize, rights: &[c_int; 3], _count: usize) {
        let mut state = if has_trouble("waiting-pages") { wait_for_device(state) } else { state };
        let [_location_type, device, _flags] = *rights;
        state.pages.mappings.get(&address).filter(|&&mapped| mapped == len).ok_or(INVALID_VALUE)?;
        state.pages.rights.insert((address, device));
        libc::mprotect(pointer(address), len, PROT_READ | PROT_WRITE);
        Ok(())
    }
    release fn cuMemUnmap(address: usize, len: usize) {
        let mut state = if has_trouble("waiting-pages") { wait_for_device(state) } else { state };
        if state.pages.mappings.remove(&address) != Some(len) {
            violation!("{len} bytes at {address:#x} are no whole mapping");
        }
        state.pages.rights.retain(|(mapping, _)| *mapping != address);
        libc::mmap(pointer(address), len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        Ok(())
    }
}
