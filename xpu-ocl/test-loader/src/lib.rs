//! Stands in for the OpenCL loader in tests, which name it in `OPENCL_DYLIB_PATH`. It forwards to the real loader,
//! counts the references that its caller holds, and fails on request. docs/testing.md lists its controls.
//!
//! Releasing what the caller does not hold ends the process with status 86.

#![allow(non_snake_case)]

mod entry_points;
mod faults;
mod models;
mod objects;
mod platforms;
mod sources;

use std::{ffi::c_void, sync::LazyLock};

use libloading::Library;

type Ptr = *mut c_void;

/// # Safety
/// `F` is the type of a pointer to the loader's function of this name.
unsafe fn real<F: Copy>(name: &str) -> F {
    // SAFETY: the loader has no initialiser that could do harm.
    static LOADER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libOpenCL.so.1") }.unwrap());
    // SAFETY: the caller's promise, and the library is never closed.
    unsafe { *LOADER.get(name.as_bytes()).unwrap() }
}
