//! From OpenCL's status codes to errors.

use std::{ffi::c_void, ptr::NonNull};

use opencl3::{error_codes::*, types::cl_int};
use xpu_core::{Error, ErrorKind, Result};

#[inline]
pub(crate) fn check(operation: &'static str, status: cl_int) -> Result<()> {
    if status == CL_SUCCESS { Ok(()) } else { Err(failure(operation, status)) }
}

pub(crate) fn created(operation: &'static str, status: cl_int, object: *mut c_void) -> Result<NonNull<c_void>> {
    check(operation, status)?;
    NonNull::new(object).ok_or_else(|| Error::new(ErrorKind::OutOfMemory, format!("{operation} gave a null pointer")))
}

#[cold]
pub(crate) fn failure(operation: &'static str, status: cl_int) -> Error {
    let allocates = operation.contains("Alloc") || operation == "clCreateBuffer";
    let kind = match status {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE => ErrorKind::OutOfMemory,
        CL_OUT_OF_RESOURCES if allocates => ErrorKind::OutOfMemory,
        // Intel's GPU driver gives this for a kernel that declares too much local memory, with nothing in the log.
        CL_OUT_OF_RESOURCES if operation == "clBuildProgram" => {
            let message = "the program needs more than the device has, such as local memory (CL_OUT_OF_RESOURCES)";
            return Error::new(ErrorKind::Build, message).with_call(operation, status.into());
        }
        CL_DEVICE_NOT_AVAILABLE | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => ErrorKind::DeviceLost,
        CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS | CL_INVALID_BINARY => ErrorKind::Build,
        CL_INVALID_ARG_SIZE | CL_INVALID_ARG_VALUE => ErrorKind::ArgumentMismatch,
        CL_COMPILER_NOT_AVAILABLE => ErrorKind::Unavailable,
        _ => ErrorKind::Driver,
    };
    Error::new(kind, format!("{operation} failed with {} ({status})", error_text(status)))
        .with_call(operation, status.into())
}

#[cold]
pub(crate) fn missing(operation: &'static str) -> Error {
    Error::unsupported(format!("the OpenCL loader has no {operation}; install a newer one"))
}

pub(crate) fn lacks(what: &str) -> Error {
    Error::unsupported(format!("this OpenCL driver does not take {what}"))
}
