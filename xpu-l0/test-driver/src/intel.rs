//! The habits of Intel's current driver that the specification does not lead a caller to expect.
//!
//! Those that give a wrong result or a hang are modelled as they are, or end the process. Those that only cost time
//! are counted, and the report at exit has the counts.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, CString, c_char, c_void},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use level_zero_sys::*;

use crate::{
    device::{MAX_GROUP_SIZE, MAX_LOCAL_MEMORY},
    faults::{Outcome, entry_points, require},
    objects::{Id, chained, lock},
    opencl::Program,
    schedule,
    settings::SETTINGS,
};

static DRAINS: AtomicU64 = AtomicU64::new(0);
static SLOW_FILL_BYTES: AtomicU64 = AtomicU64::new(0);
static OFFLOADING_LISTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LAST_ERROR: Cell<Option<CString>> = const { Cell::new(None) };
}

pub(crate) fn report() -> String {
    let counts = [("drains", &DRAINS), ("slow_fill_bytes", &SLOW_FILL_BYTES), ("offloading_lists", &OFFLOADING_LISTS)];
    counts.map(|(name, count)| format!("{name} {}\n", count.load(Relaxed))).concat()
}

/// A small copy between ordinary and device memory is made on the CPU, inside the call, once the list has drained.
/// So is a smaller one with pinned memory on an in-order list, unless it waits for an event.
pub(crate) fn before_copy(list: Id, [target, source]: [usize; 2], size: usize, waits: u32) -> Outcome {
    let mut objects = lock();
    let is_independent = waits == 0 && objects.lists.get(list).in_order;
    let most = match [target, source].map(|address| objects.kind_at(address)) {
        [Some(ZE_MEMORY_TYPE_DEVICE), None] => 4 << 20,
        [None, Some(ZE_MEMORY_TYPE_DEVICE)] => 1 << 10,
        [Some(ZE_MEMORY_TYPE_DEVICE), Some(ZE_MEMORY_TYPE_HOST)] if is_independent => 50 << 10,
        [Some(ZE_MEMORY_TYPE_HOST), Some(ZE_MEMORY_TYPE_DEVICE)] if is_independent => 128,
        _ => 0,
    };
    if !SETTINGS.current || size > most || objects.lists.get(list).is_idle() {
        return Ok(());
    }
    drop(objects);
    DRAINS.fetch_add(1, Relaxed);
    schedule::drain(list, u64::MAX)
}

/// Only narrow patterns over whole work-groups have the fast kernel. The slow one counts its stores in 32 bits.
pub(crate) fn before_fill(target: usize, width: usize, size: usize) {
    let (group, is_aligned) = (MAX_GROUP_SIZE as usize, target.is_multiple_of(4));
    let is_whole = size.is_multiple_of(16 * group) || (size <= group && size.is_multiple_of(16));
    if width > 1 && !(width <= 4 && is_aligned && is_whole) {
        let stores = if is_aligned { size / 4 } else { size };
        require!(u32::try_from(stores).is_ok(), "Intel's driver would fill only a part of {size} bytes");
        SLOW_FILL_BYTES.fetch_add(size as u64, Relaxed);
    }
}

/// # Safety
/// `next` is the `pNext` of a queue's descriptor.
pub(crate) unsafe fn new_list(next: *const c_void, in_order: bool) {
    let stype = ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES;
    // SAFETY: the caller's promise.
    let hint = unsafe { chained::<zex_intel_queue_copy_operations_offload_hint_exp_desc_t>(next, stype) };
    require!(SETTINGS.current || hint.is_none(), "a list is given the structure of an extension that is not listed");
    OFFLOADING_LISTS.fetch_add((in_order && hint.is_some_and(|hint| hint.copyOffloadEnabled != 0)).into(), Relaxed);
}

/// A kernel that declares too much local memory makes its module fail as if the device's memory were full.
pub(crate) fn check_local_memory(program: &Program, names: &[CString]) -> Outcome {
    let needed = names.iter().filter_map(|name| program.kernel(name)).map(|kernel| kernel.local_memory()).max();
    let Some(needed) = needed.filter(|&needed| SETTINGS.current && needed > MAX_LOCAL_MEMORY.into()) else {
        return Ok(());
    };
    LAST_ERROR.set(CString::new(format!("Size of SLM ({needed}) larger than available ({MAX_LOCAL_MEMORY})\n")).ok());
    Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)
}

// None of these is counted, since a caller goes on without their answers.
entry_points! {
    init fn zeDriverGetLastErrorDescription(_driver: ze_driver_handle_t, text: *mut *const c_char) {
        thread_local!(static LENT: RefCell<CString> = RefCell::default());
        LENT.set(LAST_ERROR.take().unwrap_or_default());
        *text = LENT.with_borrow(|lent| lent.as_ptr());
        Ok(())
    }

    init fn zeDriverGetExtensionFunctionAddress(_driver: ze_driver_handle_t, name: *const c_char, out: *mut *mut c_void) {
        if CStr::from_ptr(name) != c"zeIntelGetDriverVersionString" {
            return Err(ZE_RESULT_ERROR_INVALID_ARGUMENT);
        }
        *out = zeIntelGetDriverVersionString as *mut c_void;
        Ok(())
    }

    init fn zeIntelGetDriverVersionString(_driver: ze_driver_handle_t, text: *mut c_char, size: *mut usize) {
        let version = format!("1.10.1+{}", SETTINGS.hotfix);
        match *size {
            0 => *size = version.len(),
            room => text.copy_from(version.as_ptr().cast(), room.min(version.len())),
        }
        Ok(())
    }
}
