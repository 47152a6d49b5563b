//! What a kernel allows on its device, and whether a launch keeps to it.

use crate::{DeviceInfo, Error, NdRange, Result};

/// A kernel's limits on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelLimits {
    max_work_group_size: usize,
    preferred_multiple: usize,
    local_memory: u64,
    required_local_size: Option<[usize; 3]>,
}

impl KernelLimits {
    /// For a backend: the limits of a kernel with no local memory or required size.
    pub fn new(max_work_group_size: usize, preferred_multiple: usize) -> Self {
        let preferred_multiple = preferred_multiple.max(1);
        Self { max_work_group_size, preferred_multiple, local_memory: 0, required_local_size: None }
    }

    /// For a backend: sets the local memory that the kernel declares.
    #[must_use]
    pub fn with_local_memory(self, bytes: u64) -> Self {
        Self { local_memory: bytes, ..self }
    }

    /// For a backend: sets the kernel's `reqd_work_group_size`. Zeros mean that it has none.
    #[must_use]
    pub fn with_required_local_size(self, size: [usize; 3]) -> Self {
        Self { required_local_size: (!size.contains(&0)).then_some(size), ..self }
    }

    /// The most work-items in one of its work-groups.
    pub fn max_work_group_size(&self) -> usize {
        self.max_work_group_size
    }

    /// Work-groups of a multiple of this size run best.
    pub fn preferred_multiple(&self) -> usize {
        self.preferred_multiple
    }

    /// Bytes of local memory that it takes before any [`Local`](crate::Local) argument.
    pub fn local_memory(&self) -> u64 {
        self.local_memory
    }

    /// Its `reqd_work_group_size`, which a launch without a local size gets.
    pub fn required_local_size(&self) -> Option<[usize; 3]> {
        self.required_local_size
    }

    /// The range to launch, or why there is none.
    #[inline]
    pub(super) fn fit(&self, range: NdRange, device: &DeviceInfo) -> Result<NdRange> {
        let range = match (self.required_local_size, range.local()) {
            (Some(required), None) => range.with_required_local(required),
            (Some(required), Some(local)) if local != required => {
                return Err(Error::invalid(format!("local size {local:?} is not the required {required:?}")));
            }
            _ => range,
        };
        if let Some(local) = range.local() {
            let (shown, most) = (&local[..range.dimensions()], self.max_work_group_size);
            if local.into_iter().fold(1, usize::saturating_mul) > most && self.required_local_size.is_none() {
                return Err(Error::invalid(format!("local size {shown:?} is too large: the limit is {most} items")));
            }
            if let Some(most) = device.max_work_item_sizes().filter(|most| (0..3).any(|axis| local[axis] > most[axis]))
            {
                return Err(Error::invalid(format!("local size {shown:?} is too large: the limit is {most:?}")));
            }
        }
        range.validate().map(|()| range)
    }

    /// Checks the bytes that a launch's `Local` arguments add.
    pub(super) fn check_local_memory(&self, added: usize, device: &DeviceInfo) -> Result<()> {
        let needed = self.local_memory.saturating_add(added as u64);
        match device.local_memory() {
            Some(most) if needed > most => {
                Err(Error::invalid(format!("{needed} bytes of local memory are too many: the device has {most}")))
            }
            _ => Ok(()),
        }
    }
}
