//! Where a driver departs from the specification, or from the others, in a way that xpu must work around.

use cl3::ext::*;
use opencl3::platform::Platform;
use xpu_core::VendorId;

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
    /// NVIDIA crashes on sub-buffers that overlap; see [`overlap`](crate::overlap).
    pub(crate) crashes_on_overlap: bool,
}

impl Quirks {
    pub(crate) fn of(device: Query<'_>) -> Self {
        let platform = device.platform().ok().and_then(|id| Platform::new(id).name().ok()).unwrap_or_default();
        let is_amd = device.value(CL_DEVICE_VENDOR_ID).map(VendorId::new) == Some(VendorId::AMD);
        Self {
            compiles_at_launch: platform == "Portable Computing Language",
            shares_argument_kinds: is_amd,
            needs_events: is_amd || platform == "Apple",
            has_32_bit_ranges: is_amd,
            crashes_on_overlap: platform == "NVIDIA CUDA",
        }
    }
}
