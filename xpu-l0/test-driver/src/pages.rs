//! Virtual memory, with the rules of Intel's driver. Each mapping is an allocation of its own there, and here too.

use std::{alloc::Layout, ffi::c_void};

use level_zero_sys::*;

use crate::{
    faults::{Outcome, entry_points, require, violation},
    memory::Allocation,
    objects::{Id, lock, require_stype},
    settings::SETTINGS,
};

const LARGE_PAGE: usize = 2 << 20;

pub(crate) struct Reservation {
    pub context: Id,
    pub len: usize,
    /// Where the host's mapping starts, which is [`LARGE_PAGE`] longer to leave room for alignment.
    start: usize,
}

/// Shared anonymous memory, of which `mremap` makes a second view.
pub(crate) struct Physical {
    pub context: Id,
    device: Id,
    address: usize,
    len: usize,
    mapped_at: Option<usize>,
}

fn page_size(len: usize) -> usize {
    if len >= LARGE_PAGE { LARGE_PAGE } else { 64 << 10 }
}

fn require_whole_pages(address: usize, len: usize) {
    require!(
        len != 0 && (address | len).is_multiple_of(page_size(len)),
        "{len} bytes at {address:#x} are no whole pages"
    );
}

/// # Safety
/// `address` is 0, or what is there may be replaced.
unsafe fn map_anonymous(address: usize, len: usize, access: i32, sharing: i32) -> Outcome<usize> {
    let flags = sharing | libc::MAP_ANONYMOUS | if address == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: the caller's promise.
    let mapped = unsafe { libc::mmap(address as *mut c_void, len, access, flags, -1, 0) };
    if mapped == libc::MAP_FAILED { Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY) } else { Ok(mapped as usize) }
}

entry_points! {
    init fn zeVirtualMemQueryPageSize(
        _context: ze_context_handle_t,
        _device: ze_device_handle_t,
        len: usize,
        size: *mut usize,
    ) {
        *size = page_size(len);
        if SETTINGS.current { Ok(()) } else { Err(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) }
    }

    call fn zeVirtualMemReserve(context: ze_context_handle_t, _at: *const c_void, len: usize, base: *mut *mut c_void) {
        let mut objects = lock();
        objects.contexts.get(context.addr());
        require_whole_pages(0, len);
        let start = map_anonymous(0, len.saturating_add(LARGE_PAGE), libc::PROT_NONE, libc::MAP_PRIVATE)?;
        let aligned = start.next_multiple_of(LARGE_PAGE);
        objects.reservations.insert(aligned, Reservation { context: context.addr(), len, start });
        *base = aligned as *mut c_void;
        Ok(())
    }

    release fn zeVirtualMemFree(context: ze_context_handle_t, base: *const c_void, len: usize) {
        let (mut objects, base) = (lock(), base.addr());
        let Some(range) = objects.reservations.remove(&base) else { violation!("{base:#x} is not reserved") };
        require!((range.context, range.len) == (context.addr(), len), "addresses are freed otherwise than reserved");
        require!(objects.allocations.range(base..base + len).next().is_none(), "mapped addresses are freed");
        libc::munmap(range.start as *mut c_void, len + LARGE_PAGE);
        Ok(())
    }

    call fn zePhysicalMemCreate(
        context: ze_context_handle_t,
        device: ze_device_handle_t,
        desc: *mut ze_physical_mem_desc_t,
        physical: *mut ze_physical_mem_handle_t,
    ) {
        let (mut objects, len) = (lock(), (*desc).size);
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
        objects.require_device(context, device);
        require_whole_pages(0, len);
        objects.find_room(len)?;
        let address = map_anonymous(0, len, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)?;
        (address as *mut u8).write_bytes(0xa5, len.min(LARGE_PAGE));
        let (context, device) = (context.addr(), device.addr());
        *physical = objects.physical.add(Physical { context, device, address, len, mapped_at: None });
        Ok(())
    }

    release fn zePhysicalMemDestroy(context: ze_context_handle_t, physical: ze_physical_mem_handle_t) {
        let physical = lock().physical.remove(physical.addr());
        require!(physical.context == context.addr(), "physical memory is destroyed on another context");
        require!(physical.mapped_at.is_none(), "physical memory is destroyed while it is mapped");
        libc::munmap(physical.address as *mut c_void, physical.len);
        Ok(())
    }

    call fn zeVirtualMemMap(
        context: ze_context_handle_t,
        address: *const c_void,
        len: usize,
        physical: ze_physical_mem_handle_t,
        offset: usize,
        access: ze_memory_access_attribute_t,
    ) {
        let (mut objects, context, address) = (lock(), context.addr(), address.addr());
        require_whole_pages(address, len);
        let below = objects.reservations.range(..=address).next_back();
        let is_reserved =
            below.is_some_and(|(base, range)| range.context == context && address + len <= base + range.len);
        require!(is_reserved, "a page is mapped at addresses that its context has not reserved");
        let last = objects.allocations.range(..address + len).next_back();
        let is_free = last.is_none_or(|(start, page)| start + page.layout.size() <= address);
        require!(is_free, "a page is mapped over another");
        let physical = objects.physical.get(physical.addr());
        let whole = (physical.context, physical.len, 0, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
        require!((context, len, offset, access) == whole, "only all of a context's own page is mapped, for writing");
        if physical.mapped_at.is_some() {
            return Err(ZE_RESULT_ERROR_INVALID_ARGUMENT);
        }
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        if libc::mremap(physical.address as *mut c_void, 0, len, flags, address as *mut c_void) == libc::MAP_FAILED {
            return Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        }
        physical.mapped_at = Some(address);
        let (device, layout) = (physical.device, Layout::from_size_align(len, 1).unwrap());
        let page = Allocation { context, kind: ZE_MEMORY_TYPE_DEVICE, device, layout, is_page: true };
        objects.allocations.insert(address, page);
        Ok(())
    }

    // Intel's driver accepts addresses where nothing is mapped.
    release fn zeVirtualMemUnmap(context: ze_context_handle_t, address: *const c_void, len: usize) {
        let (mut objects, address) = (lock(), address.addr());
        require_whole_pages(address, len);
        objects.require_idle(address, "a page is unmapped");
        let Some(page) = objects.allocations.remove(&address) else { return Ok(()) };
        let found = (page.is_page, page.context, page.layout.size());
        require!(found == (true, context.addr(), len), "a page is unmapped otherwise than mapped");
        objects.physical.all_mut().for_each(|page| page.mapped_at = page.mapped_at.filter(|&at| at != address));
        map_anonymous(address, len, libc::PROT_NONE, libc::MAP_PRIVATE).map(drop)
    }
}
