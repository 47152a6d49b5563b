//! Turns the driver's status codes into errors.

use std::ffi::c_int;

use xpu_core::{Error, ErrorKind, Result};

/// A `CUresult`. It is a plain integer, because every release of the driver adds codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(c_int);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const INVALID_VALUE: Self = Self(1);
    pub(crate) const NOT_READY: Self = Self(600);
    pub(crate) const PEER_ACCESS_ALREADY_ENABLED: Self = Self(704);
    pub(crate) const TOO_MANY_PEERS: Self = Self(711);

    pub(crate) fn caused(self, error: &Error) -> bool {
        error.driver_code() == Some(self.0.into())
    }
}

#[inline]
pub(crate) fn check(call: &'static str, status: Status) -> Result<()> {
    if status == Status::SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

/// Each code that NVIDIA's reference says leaves the context unusable is [`ErrorKind::DeviceLost`]. Any later call
/// may return it, so the call that is named is rarely the cause.
#[cold]
pub(crate) fn failure(call: &'static str, Status(code): Status) -> Error {
    use ErrorKind::*;
    let (kind, meaning) = match code {
        1 => (Driver, "an argument is not valid"),
        2 => (OutOfMemory, "out of memory"),
        3 => (Unavailable, "the driver has not started, as happens in the child of a fork"),
        4 => (DeviceLost, "the driver is shutting down"),
        34 => (Unavailable, "the library is the toolkit's link-time stub; take its folder out of LD_LIBRARY_PATH"),
        46 => (Unavailable, "the device is busy, or its compute mode excludes this process"),
        100 | 101 => (Unavailable, "the NVIDIA driver found no device; check nvidia-smi and CUDA_VISIBLE_DEVICES"),
        102 => (Unavailable, "the device has no valid licence"),
        200 | 300 => (Build, "the binary is neither PTX nor a cubin"),
        209 => (Build, "the binary is not one for this device"),
        218 => (Build, "the PTX did not compile"),
        221 => (Unavailable, "the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing; a cubin needs none"),
        222 => (Unavailable, "the PTX is newer than the driver; update the driver, or use an older compiler"),
        223 => (Unavailable, "CUDA_DISABLE_PTX_JIT or CUDA_DISABLE_JIT forbids compiling PTX; a cubin needs neither"),
        214 | 220 | 226 => (DeviceLost, "the device's memory or link had an error that cannot be corrected"),
        302 => (Build, "the program uses a symbol that it does not define"),
        500 => (NotFound, "no such kernel"),
        700 => (DeviceLost, "a kernel touched an illegal address; compute-sanitizer finds where"),
        701 => (InvalidInput, "the kernel needs too many registers for this local size"),
        702 => (DeviceLost, "a kernel ran longer than the display's watchdog allows"),
        709 => (DeviceLost, "the context was destroyed, as cudaDeviceReset does"),
        710 => (DeviceLost, "an assertion failed in a kernel"),
        714 => (DeviceLost, "a kernel overflowed or damaged its stack"),
        716 => (DeviceLost, "a kernel touched a misaligned address; compute-sanitizer finds where"),
        715 | 717..=719 | 721 => (DeviceLost, "a kernel failed; compute-sanitizer finds where"),
        801 => (Unsupported, "the driver does not support this"),
        802 => (Unavailable, "the system is not ready; check that NVIDIA's fabric manager runs"),
        803 | 804 => (Unavailable, "the CUDA library does not match NVIDIA's kernel module; restart after an update"),
        810 | 911 => (DeviceLost, "the MPS server or another device ended the context"),
        _ => (Driver, "the driver failed"),
    };
    Error::new(kind, format!("{meaning} ({call} returned {code})")).with_call(call, code.into())
}
