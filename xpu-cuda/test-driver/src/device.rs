//! One device or two, and their primary contexts, which share all objects.

use std::{cell::Cell, env, ffi::c_int};

use crate::{
    faults::{
        DEVICE_UNAVAILABLE, INVALID_VALUE, NO_DEVICE, PEER_ACCESS_ALREADY_ENABLED, PEER_ACCESS_UNSUPPORTED, exports,
        violation,
    },
    state::{Handle, State},
};

/// The first device's. The second's is the next number.
pub(crate) const CONTEXT: Handle = 0xc0;
pub(crate) const MEMORY: usize = 2 << 30;
pub(crate) const SHARED_MEMORY: u32 = 227 << 10;
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

thread_local! {
    /// This thread's stack of contexts, two bits for each: its device plus 1, and the current one lowest.
    static PUSHED: Cell<u64> = const { Cell::new(0) };
}

fn current_device() -> Option<c_int> {
    (PUSHED.get() & 3).checked_sub(1).map(|device| device as c_int)
}

pub(crate) fn device_of(context: Handle) -> c_int {
    (0..device_count())
        .find(|&device| CONTEXT + device as Handle == context)
        .unwrap_or_else(|| violation!("{context} is no context"))
}

/// `XPU_CUDA_PEERS` adds a second device, and says whether the two can address each other's memory.
fn device_count() -> c_int {
    if setting("XPU_CUDA_PEERS").is_some() { 2 } else { 1 }
}

pub(crate) fn require_context(state: &State, call: &str) {
    if PUSHED.get() == 0 || state.retained == 0 {
        violation!("{call} was called with no live context current");
    }
}

/// `XPU_CUDA_VERSION` is what `cuDriverGetVersion` gives, and `XPU_CUDA_BASIC` makes the device one with no
/// concurrent access to managed memory, no stream-ordered frees and no virtual memory.
pub(crate) fn setting(name: &str) -> Option<c_int> {
    env::var(name).ok()?.parse().ok()
}

/// Whether `XPU_CUDA_TROUBLE` names this one.
pub(crate) fn has_trouble(name: &str) -> bool {
    env::var("XPU_CUDA_TROUBLE").is_ok_and(|trouble| trouble == name)
}

/// The answers of an H100, by `CUdevice_attribute`.
fn attribute(number: c_int) -> Option<c_int> {
    Some(match number {
        1..=3 => 1024,
        4 => 64,
        5..=7 => MAX_GRID[number as usize - 5] as c_int,
        10 => 32,
        16 => 132,
        20 => 3 * c_int::from(has_trouble("exclusive")),
        33 => 0x3b,
        133 => has_trouble("mps").into(),
        38 => 50 << 20,
        41 => 1,
        75 => 9,
        89 | 102 | 110 | 115 => setting("XPU_CUDA_BASIC").is_none().into(),
        97 => SHARED_MEMORY as c_int,
        18 | 34 | 50 | 76 | 86 | 88 | 100 => 0,
        _ => return None,
    })
}

exports! {
    state;
    query fn cuInit(_flags: u32) {
        let is_visible = env::var("CUDA_VISIBLE_DEVICES").map_or(true, |list| list.split(',').next() == Some("0"));
        if is_visible { Ok(()) } else { Err(NO_DEVICE) }
    }
    query fn cuDriverGetVersion(version: &mut c_int) {
        *version = setting("XPU_CUDA_VERSION").unwrap_or(13_000);
        Ok(())
    }
    query fn cuDeviceGetCount(count: &mut c_int) {
        *count = device_count();
        Ok(())
    }
    query fn cuDeviceGet(device: &mut c_int, index: c_int) {
        *device = index;
        Ok(())
    }
    query fn cuDeviceGetName(name: *mut u8, room: c_int, _device: c_int) {
        let text = b"CUDA stub\0";
        name.copy_from(text.as_ptr(), text.len().min(room as usize));
        Ok(())
    }
    query fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: c_int) {
        *uuid = *[b"stand-in for GPU", b"second stand-in "][device as usize];
        Ok(())
    }
    query fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: c_int) {
        *bytes = MEMORY;
        Ok(())
    }
    query fn cuDeviceGetAttribute(value: &mut c_int, number: c_int, _device: c_int) {
        *value = attribute(number).ok_or(INVALID_VALUE)?;
        Ok(())
    }
    query fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: c_int) {
        if has_trouble("busy") {
            return Err(DEVICE_UNAVAILABLE);
        }
        (*context, state.retained) = (CONTEXT + device as Handle, state.retained + 1);
        Ok(())
    }
    plain fn cuDevicePrimaryCtxRelease_v2(_device: c_int) {
        state.retained = state.retained.checked_sub(1).unwrap_or_else(|| violation!("the context was not retained"));
        if state.retained == 0 && state.census().any(|(_, count)| count > 0) {
            violation!("leak: the context is destroyed, and holds {:?}", state.census().collect::<Vec<_>>());
        }
        Ok(())
    }
    plain fn cuCtxPushCurrent_v2(context: Handle) {
        if state.retained == 0 {
            violation!("{context} is no live context");
        }
        PUSHED.set(PUSHED.get() << 2 | (device_of(context) as u64 + 1));
        Ok(())
    }
    plain fn cuCtxPopCurrent_v2(context: &mut Handle) {
        *context = CONTEXT + current_device().unwrap_or_else(|| violation!("no context is current")) as Handle;
        PUSHED.set(PUSHED.get() >> 2);
        Ok(())
    }
    plain fn cuCtxGetCurrent(context: &mut Handle) {
        *context = current_device().map_or(0, |device| CONTEXT + device as Handle);
        Ok(())
    }
    call fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        (*free, *total) = (if has_trouble("full") { 100 << 20 } else { MEMORY - state.bytes_held() }, MEMORY);
        Ok(())
    }
    call fn cuCtxGetDevice(device: &mut c_int) {
        *device = current_device().ok_or(INVALID_VALUE)?;
        Ok(())
    }
    query fn cuDeviceCanAccessPeer(can: &mut c_int, device: c_int, peer: c_int) {
        *can = (device != peer && setting("XPU_CUDA_PEERS") == Some(1)).into();
        Ok(())
    }
    call fn cuCtxEnablePeerAccess(peer: Handle, _flags: u32) {
        let reader = current_device().filter(|&device| device != device_of(peer) && setting("XPU_CUDA_PEERS") == Some(1));
        let was_enabled = &mut state.reads_peer[reader.ok_or(PEER_ACCESS_UNSUPPORTED)? as usize];
        if std::mem::replace(was_enabled, true) { Err(PEER_ACCESS_ALREADY_ENABLED) } else { Ok(()) }
    }
}
