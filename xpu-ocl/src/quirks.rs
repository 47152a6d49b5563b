//! Where a driver departs from the specification, or from the others, in a way that xpu must work around.

use std::{thread, time::Duration};

use cl3::ext::*;
use opencl3::platform::Platform;
use xpu_core::{Result, VendorId};

use crate::info::Query;

#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks {
    /// PoCL compiles a kernel at its first launch, and so a program's binary costs a compilation of every kernel.
    pub(crate) compiles_at_launch: bool,
    /// AMD keeps "this argument is an SVM pointer" in a record that all kernel objects of one name share. A launch
    /// reads it, and passes address 0 for a buffer if another object has been given a pointer since.
    pub(crate) shares_argument_kinds: bool,
    /// AMD's `clFinish` and markers succeed after a failed command, of which only its own event tells. Apple's fills
    /// go wrong unless they are asked for an event.
    pub(crate) needs_events: bool,
    /// AMD's launches have 32 bits for each global size, and without a local size it drops the rest in silence.
    pub(crate) has_32_bit_ranges: bool,
    /// NVIDIA crashes if a sub-buffer is destroyed while others of its parent are in use, and a thread of the driver's
    /// decides when that happens. So xpu makes none there: no buffer is split, and a view [is copied](crate::view_copies).
    pub(crate) crashes_on_sub_buffers: bool,
    /// While other threads allocate and free SVM, NVIDIA's `clSVMAlloc` often fails although there is room, and may do so
    /// several times in a row.
    pub(crate) refuses_svm_at_times: bool,
}

impl Quirks {
    pub(crate) fn of(device: Query<'_>) -> Self {
        let platform = device.platform().ok().and_then(|id| Platform::new(id).name().ok()).unwrap_or_default();
        let is_amd = device.value(CL_DEVICE_VENDOR_ID).map(VendorId::new) == Some(VendorId::AMD);
        let is_nvidia = platform == "NVIDIA CUDA";
        Self {
            compiles_at_launch: platform == "Portable Computing Language",
            shares_argument_kinds: is_amd,
            needs_events: is_amd || platform == "Apple",
            has_32_bit_ranges: is_amd,
            crashes_on_sub_buffers: is_nvidia,
            refuses_svm_at_times: is_nvidia,
        }
    }

    /// Calls `allocate`, and on a driver that may refuse in error, does so again after ever longer pauses. Those add up to
    /// a second.
    pub(crate) fn allocate_svm<T>(self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        let retries = if self.refuses_svm_at_times { 10 } else { 0 };
        for pause in (0..retries).map(|retry| Duration::from_millis(1 << retry)) {
            match allocate() {
                Err(error) => log::debug!("{error}, so trying again in {pause:?}"),
                allocated => return allocated,
            }
            thread::sleep(pause);
        }
        allocate()
    }
}

#[cfg(test)]
mod tests {
    use xpu_core::{Error, ErrorKind};

    use super::*;

    #[test]
    fn only_a_driver_that_refuses_svm_in_error_is_asked_again() {
        let outcome = |refuses_svm_at_times, refusals: u32| {
            let mut calls = 0;
            let allocated = Quirks { refuses_svm_at_times, ..Quirks::default() }.allocate_svm(|| {
                calls += 1;
                if calls > refusals { Ok(()) } else { Err(Error::new(ErrorKind::OutOfMemory, "no room")) }
            });
            (allocated.is_ok(), calls)
        };
        assert_eq!([outcome(false, 0), outcome(false, 1)], [(true, 1), (false, 1)]);
        assert_eq!([outcome(true, 0), outcome(true, 4), outcome(true, u32::MAX)], [(true, 1), (true, 5), (false, 11)]);
    }
}
