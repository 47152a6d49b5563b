//! Allocations. All three kinds are host memory, which the CPU runtime can use as it is.

use std::{
    alloc::{Layout, alloc, dealloc},
    ffi::c_void,
};

use level_zero_sys::*;

use crate::{
    faults::{Outcome, entry_points, require, violation},
    migration::{self, PAGE},
    objects::{Id, Objects, chained, lock, require_stype},
    opencl::RUNTIME,
    settings::SETTINGS,
};

/// How much of a fresh allocation is filled with rubbish; more would make large tests slow.
const RUBBISH: usize = 16 << 20;

pub(crate) struct Allocation {
    pub context: Id,
    pub kind: ze_memory_type_t,
    pub device: Id,
    pub layout: Layout,
    /// Whether it is a mapping of physical memory.
    pub is_page: bool,
}

impl Objects {
    fn allocation_at(&self, address: usize) -> Option<(usize, &Allocation)> {
        let (&base, allocation) = self.allocations.range(..=address).next_back()?;
        (address - base < allocation.layout.size()).then_some((base, allocation))
    }

    /// `None` for ordinary host memory.
    pub(crate) fn kind_at(&self, address: usize) -> Option<ze_memory_type_t> {
        self.allocation_at(address).map(|(_, allocation)| allocation.kind)
    }

    /// Checks a range that a command uses, and gives its allocation or its pages, or none for ordinary host memory.
    pub(crate) fn resolve(&self, context: Id, address: usize, size: usize) -> Vec<Id> {
        let Some((base, first)) = self.allocation_at(address) else {
            let below = self.reservations.range(..=address).next_back();
            require!(below.is_none_or(|(base, range)| address - base >= range.len), "a command uses no page");
            return Vec::new();
        };
        require!(first.context == context, "a command uses memory of another context");
        let (mut used, mut end) = (vec![base], base + first.layout.size());
        while size > end - address {
            let next = self.allocations.get(&end).filter(|next| first.is_page && next.is_page);
            let Some(next) = next else { violation!("a command runs past the end of its allocation") };
            used.push(end);
            end += next.layout.size();
        }
        used
    }

    pub(crate) fn find_room(&self, size: usize) -> Outcome {
        let used: usize = self.allocations.values().map(|allocation| allocation.layout.size()).sum();
        if size as u64 > RUNTIME.memory.saturating_sub(used as u64) {
            Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
        } else {
            Ok(())
        }
    }
}

struct Request {
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    kind: ze_memory_type_t,
    size: usize,
    alignment: usize,
}

/// # Safety
/// `next` is the `pNext` of an allocation descriptor.
unsafe fn allocate(request: Request, next: *const c_void) -> Outcome<*mut c_void> {
    let Request { context, device, kind, size, alignment } = request;
    let mut objects = lock();
    objects.contexts.get(context.addr());
    if (kind == ZE_MEMORY_TYPE_DEVICE || !device.is_null()) && !objects.sees(context, device) {
        // Intel's driver gives this answer too.
        return Err(ZE_RESULT_ERROR_DEVICE_LOST);
    }
    let stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC;
    // SAFETY: the caller's promise.
    let relaxed = unsafe { chained::<ze_relaxed_allocation_limits_exp_desc_t>(next, stype) }
        .is_some_and(|limits| limits.flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE != 0);
    if size == 0 || (size as u64 > SETTINGS.max_allocation && !relaxed) {
        return Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    }
    objects.find_room(size)?;
    let migrates = SETTINGS.migrates && kind == ZE_MEMORY_TYPE_SHARED;
    let (size, alignment) = if migrates { (size.next_multiple_of(PAGE), PAGE) } else { (size, alignment) };
    let layout = Layout::from_size_align(size, alignment.max(1)).or(Err(ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT))?;
    // SAFETY: the size is not zero.
    let memory = unsafe { alloc(layout) };
    if memory.is_null() {
        return Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    }
    // SAFETY: within the allocation just made.
    unsafe { memory.write_bytes(0xa5, size.min(RUBBISH)) };
    if migrates {
        migration::add(memory as usize..memory as usize + size);
    }
    objects.allocations.insert(
        memory as usize,
        Allocation { context: context.addr(), kind, device: device.addr(), layout, is_page: false },
    );
    Ok(memory.cast())
}

entry_points! {
    call fn zeMemAllocDevice(
        context: ze_context_handle_t,
        desc: *const ze_device_mem_alloc_desc_t,
        size: usize,
        alignment: usize,
        device: ze_device_handle_t,
        memory: *mut *mut c_void,
    ) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        *memory = allocate(Request { context, device, kind: ZE_MEMORY_TYPE_DEVICE, size, alignment }, (*desc).pNext)?;
        Ok(())
    }

    call fn zeMemAllocShared(
        context: ze_context_handle_t,
        desc: *const ze_device_mem_alloc_desc_t,
        host_desc: *const ze_host_mem_alloc_desc_t,
        size: usize,
        alignment: usize,
        device: ze_device_handle_t,
        memory: *mut *mut c_void,
    ) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        require_stype((*host_desc).stype, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        *memory = allocate(Request { context, device, kind: ZE_MEMORY_TYPE_SHARED, size, alignment }, (*desc).pNext)?;
        Ok(())
    }

    call fn zeMemAllocHost(
        context: ze_context_handle_t,
        desc: *const ze_host_mem_alloc_desc_t,
        size: usize,
        alignment: usize,
        memory: *mut *mut c_void,
    ) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        let device = std::ptr::null_mut();
        *memory = allocate(Request { context, device, kind: ZE_MEMORY_TYPE_HOST, size, alignment }, (*desc).pNext)?;
        Ok(())
    }

    release fn zeMemFree(context: ze_context_handle_t, memory: *mut c_void) {
        let mut objects = lock();
        objects.require_idle(memory.addr(), "memory is freed");
        let Some(allocation) = objects.allocations.remove(&memory.addr()).filter(|found| !found.is_page) else {
            violation!("{memory:?} is not a live allocation")
        };
        require!(allocation.context == context.addr(), "memory is freed on another context");
        migration::remove(memory.addr());
        dealloc(memory.cast(), allocation.layout);
        Ok(())
    }

    call fn zeMemGetAllocProperties(
        context: ze_context_handle_t,
        memory: *const c_void,
        properties: *mut ze_memory_allocation_properties_t,
        device: *mut ze_device_handle_t,
    ) {
        require_stype((*properties).stype, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
        let objects = lock();
        let found = objects.allocation_at(memory.addr()).filter(|found| found.1.context == context.addr());
        (*properties).type_ = found.map_or(ZE_MEMORY_TYPE_UNKNOWN, |found| found.1.kind);
        if let (Some((_, allocation)), false) = (found, device.is_null()) {
            *device = std::ptr::without_provenance_mut(allocation.device);
        }
        Ok(())
    }

    call fn zeMemGetAddressRange(
        _context: ze_context_handle_t,
        memory: *const c_void,
        base: *mut *mut c_void,
        size: *mut usize,
    ) {
        let objects = lock();
        let (address, allocation) = objects.allocation_at(memory.addr()).ok_or(ZE_RESULT_ERROR_UNKNOWN)?;
        if !base.is_null() {
            *base = address as *mut c_void;
        }
        if !size.is_null() {
            *size = allocation.layout.size();
        }
        Ok(())
    }
}
