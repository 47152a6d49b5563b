//! Turns the driver's status codes into errors.

use level_zero_sys::*;
use xpu_core::{Error, ErrorKind, Result};

/// Calls a function of the loader, and turns its status into a `Result` that names it. Needs an `unsafe` block.
macro_rules! ze {
    ($loader:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::error::check(stringify!($function), $loader.$function($($argument),*))
    };
}
pub(crate) use ze;

#[inline]
pub(crate) fn check(call: &'static str, status: ze_result_t) -> Result<()> {
    if status == ZE_RESULT_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, status: ze_result_t) -> Error {
    let (kind, meaning) = match status {
        ZE_RESULT_ERROR_DEVICE_LOST => (ErrorKind::DeviceLost, "the device was lost"),
        ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => (ErrorKind::DeviceLost, "the device needs a reset"),
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => (ErrorKind::OutOfMemory, "out of host memory"),
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => (ErrorKind::OutOfMemory, "out of device memory"),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE => (ErrorKind::OutOfMemory, "the size is beyond the device"),
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE => (ErrorKind::Build, "the program did not build"),
        ZE_RESULT_ERROR_MODULE_LINK_FAILURE | ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED => {
            (ErrorKind::Build, "the program calls a function that it does not define")
        }
        ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => (ErrorKind::Build, "the binary is not one for this device"),
        ZE_RESULT_ERROR_UNINITIALIZED => (ErrorKind::Unavailable, "no driver has started"),
        ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE => {
            (ErrorKind::Unavailable, "a library that the driver needs is missing")
        }
        ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS => (ErrorKind::Unavailable, "this user may not open the device"),
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE | ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION => {
            (ErrorKind::Unsupported, "the driver does not support this")
        }
        ZE_RESULT_ERROR_INVALID_KERNEL_NAME => (ErrorKind::NotFound, "no such kernel"),
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX => (ErrorKind::ArgumentMismatch, "no such parameter"),
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE => {
            (ErrorKind::ArgumentMismatch, "the argument has the wrong size")
        }
        ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION => {
            (ErrorKind::InvalidInput, "the kernel cannot take this local size")
        }
        ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION => (ErrorKind::InvalidInput, "the global size is not valid"),
        ZE_RESULT_ERROR_INVALID_ARGUMENT | ZE_RESULT_ERROR_INVALID_SIZE => {
            (ErrorKind::Driver, "an argument is not valid")
        }
        ZE_RESULT_NOT_READY => (ErrorKind::Driver, "the driver has no result yet"),
        _ => (ErrorKind::Driver, "the driver failed"),
    };
    Error::new(kind, format!("{meaning} ({call} returned {:#x})", status.0)).with_call(call, status.0.into())
}
