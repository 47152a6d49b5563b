//! The entry points of `cl_intel_unified_shared_memory`, which the loader does not export.

use std::ffi::{CStr, c_void};

use opencl3::types::{cl_command_queue, cl_context, cl_device_id, cl_event, cl_kernel, cl_platform_id};

use crate::loader::call;

type Pointer = *mut c_void;
type Events = *const cl_event;
type Allocate = unsafe extern "system" fn(cl_context, cl_device_id, *const u64, usize, u32, *mut i32) -> Pointer;

pub(crate) struct Usm {
    pub(crate) device_alloc: Allocate,
    pub(crate) shared_alloc: Allocate,
    pub(crate) host_alloc: unsafe extern "system" fn(cl_context, *const u64, usize, u32, *mut i32) -> Pointer,
    pub(crate) free: unsafe extern "system" fn(cl_context, Pointer) -> i32,
    pub(crate) set_argument: unsafe extern "system" fn(cl_kernel, u32, Pointer) -> i32,
    pub(crate) fill: unsafe extern "system" fn(
        cl_command_queue,
        Pointer,
        *const u8,
        usize,
        usize,
        u32,
        Events,
        *mut cl_event,
    ) -> i32,
    pub(crate) copy:
        unsafe extern "system" fn(cl_command_queue, u32, Pointer, Pointer, usize, u32, Events, *mut cl_event) -> i32,
    pub(crate) migrate:
        unsafe extern "system" fn(cl_command_queue, Pointer, usize, u64, u32, Events, *mut cl_event) -> i32,
}

impl Usm {
    /// `None` if the platform lacks one of them.
    ///
    /// # Safety
    /// `platform` is a platform's handle.
    pub(crate) unsafe fn load(platform: cl_platform_id) -> Option<Self> {
        // SAFETY: each field has the type that the extension's specification gives for the name.
        unsafe {
            Some(Self {
                device_alloc: function(platform, c"clDeviceMemAllocINTEL")?,
                shared_alloc: function(platform, c"clSharedMemAllocINTEL")?,
                host_alloc: function(platform, c"clHostMemAllocINTEL")?,
                free: function(platform, c"clMemFreeINTEL")?,
                set_argument: function(platform, c"clSetKernelArgMemPointerINTEL")?,
                fill: function(platform, c"clEnqueueMemFillINTEL")?,
                copy: function(platform, c"clEnqueueMemcpyINTEL")?,
                migrate: function(platform, c"clEnqueueMigrateMemINTEL")?,
            })
        }
    }
}

/// # Safety
/// `platform` is a platform's handle, and `F` is the type of a pointer to the function of this name.
unsafe fn function<F>(platform: cl_platform_id, name: &CStr) -> Option<F> {
    // SAFETY: the platform is valid, and the name ends in a NUL.
    let address = unsafe { call!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr())) }.ok()?;
    // SAFETY: `F` is a function pointer, which has the size of an address.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}
