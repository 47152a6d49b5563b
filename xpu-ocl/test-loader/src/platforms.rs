//! Discovery, with made-up platforms and refused queries where the environment asks for them.

use std::{env, ptr, sync::LazyLock};

use crate::{
    Ptr,
    entry_points::forward,
    faults::{CL_OUT_OF_HOST_MEMORY, count_call},
    models::{MODEL, Model},
};

const CL_DEVICE_NOT_FOUND: i32 = -1;
const CL_INVALID_VALUE: i32 = -30;
const CL_PLATFORM_NAME: u32 = 0x0902;
const CL_DEVICE_TYPE: u32 = 0x1000;
const CL_DEVICE_TYPE_GPU: u64 = 4;
const CL_DEVICE_VENDOR_ID: u32 = 0x1001;

/// They are listed before the real ones. The handle of each, and of its device, is its place here, counted from 1.
static MADE_UP: LazyLock<Vec<String>> = LazyLock::new(|| words("XPU_CL_PLATFORMS"));
static REFUSED_QUERIES: LazyLock<Vec<u32>> = LazyLock::new(|| {
    words("XPU_CL_REFUSE_QUERIES").iter().map(|word| u32::from_str_radix(word, 16).unwrap()).collect()
});

fn words(variable: &str) -> Vec<String> {
    env::var(variable).unwrap_or_default().split_whitespace().map(String::from).collect()
}

fn made_up(handle: Ptr) -> Option<&'static str> {
    MADE_UP.get(handle.addr().wrapping_sub(1)).map(String::as_str)
}

/// # Safety
/// `out` is null or has `room` bytes, and `size` is null or writable.
unsafe fn answer_bytes(bytes: &[u8], room: usize, out: Ptr, size: *mut usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(size) = size.as_mut() {
            *size = bytes.len();
        }
        if !out.is_null() {
            out.copy_from(bytes.as_ptr().cast(), bytes.len().min(room));
        }
    }
    0
}

/// # Safety
/// As for [`answer_bytes`].
unsafe fn answer(text: &str, room: usize, out: Ptr, size: *mut usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { answer_bytes(format!("{text}\0").as_bytes(), room, out, size) }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetPlatformIDs(room: u32, out: *mut Ptr, count: *mut u32) -> i32 {
    // SAFETY: the specification makes the caller answer for the pointers.
    count_call("clGetPlatformIDs").unwrap_or_else(|| unsafe {
        let (mut room, mut out) = (room, out);
        for place in (1..=MADE_UP.len()).take(room as usize) {
            out.write(ptr::without_provenance_mut(place));
            (room, out) = (room - 1, out.add(1));
        }
        let status = forward!(clGetPlatformIDs(room: u32, out: *mut Ptr, count: *mut u32) -> i32);
        if let Some(count) = count.as_mut() {
            *count += MADE_UP.len() as u32;
        }
        status
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetPlatformInfo(id: Ptr, name: u32, room: usize, out: Ptr, size: *mut usize) -> i32 {
    // SAFETY: the specification makes the caller answer for the pointers.
    count_call("clGetPlatformInfo").unwrap_or_else(|| unsafe {
        match made_up(id) {
            Some(platform) => answer(platform, room, out, size),
            None if name == CL_PLATFORM_NAME && *MODEL == Some(Model::Apple) => answer("Apple", room, out, size),
            None if name == CL_PLATFORM_NAME && *MODEL == Some(Model::Nvidia) => answer("NVIDIA CUDA", room, out, size),
            None => forward!(clGetPlatformInfo(id: Ptr, name: u32, room: usize, out: Ptr, size: *mut usize) -> i32),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetDeviceIDs(id: Ptr, kind: u64, room: u32, out: *mut Ptr, count: *mut u32) -> i32 {
    // SAFETY: the specification makes the caller answer for the pointers.
    count_call("clGetDeviceIDs").unwrap_or_else(|| unsafe {
        match made_up(id) {
            Some("empty") => CL_DEVICE_NOT_FOUND,
            Some("broken") => CL_OUT_OF_HOST_MEMORY,
            Some(_) => {
                if let Some(count) = count.as_mut() {
                    *count = 1;
                }
                if let Some(device) = out.as_mut() {
                    *device = id;
                }
                0
            }
            None => forward!(clGetDeviceIDs(id: Ptr, kind: u64, room: u32, out: *mut Ptr, count: *mut u32) -> i32),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetDeviceInfo(id: Ptr, name: u32, room: usize, out: Ptr, size: *mut usize) -> i32 {
    // SAFETY: the specification makes the caller answer for the pointers.
    count_call("clGetDeviceInfo").unwrap_or_else(|| unsafe {
        match made_up(id) {
            Some("old") => answer("OpenCL 1.1 old", room, out, size),
            Some("garbled") => answer("?", room, out, size),
            Some(_) => CL_INVALID_VALUE,
            None if REFUSED_QUERIES.contains(&name) => CL_INVALID_VALUE,
            None if name == CL_DEVICE_VENDOR_ID && *MODEL == Some(Model::Amd) && room >= size_of::<u32>() => {
                out.cast::<u32>().write_unaligned(0x1002);
                0
            }
            None if name == CL_DEVICE_TYPE && *MODEL == Some(Model::Intel) => {
                answer_bytes(&CL_DEVICE_TYPE_GPU.to_ne_bytes(), room, out, size)
            }
            None => forward!(clGetDeviceInfo(id: Ptr, name: u32, room: usize, out: Ptr, size: *mut usize) -> i32),
        }
    })
}
