//! The host's direct access to shared and pinned vectors.

use bytemuck::Pod;
use xpu_core::Result;

use crate::{HostVisible, Shared, UsmVec, element::invalid};

impl<T: Pod, K: HostVisible> UsmVec<T, K> {
    /// Waits for the device to be done with the elements, and borrows them.
    ///
    /// It takes `&mut self` because on some devices even a kernel that only reads must not run meanwhile.
    /// So the slice cannot outlive a launch:
    ///
    /// ```compile_fail,E0502
    /// # fn run(kernel: xpu_core::Kernel, queue: xpu_core::Queue) -> xpu_core::Result<()> {
    /// let mut values = xpu_usm::UsmVec::filled_in(&queue, 4, 1u32, xpu_usm::Shared)?;
    /// let slice = values.as_slice()?;
    /// unsafe { kernel.launch(&queue, 4, (&values,))? };
    /// println!("{slice:?}");
    /// # Ok(()) }
    /// ```
    ///
    /// or a resize:
    ///
    /// ```compile_fail,E0499
    /// # fn run(queue: xpu_core::Queue) -> xpu_core::Result<()> {
    /// let mut values = xpu_usm::UsmVec::filled_in(&queue, 4, 1u32, xpu_usm::Pinned)?;
    /// let slice = values.as_slice()?;
    /// values.resize(1000, 0)?;
    /// println!("{slice:?}");
    /// # Ok(()) }
    /// ```
    ///
    /// A vector in device memory has no such method:
    ///
    /// ```compile_fail,E0599
    /// # fn run(queue: xpu_core::Queue) -> xpu_core::Result<()> {
    /// xpu_usm::UsmVec::filled(&queue, 4, 1u32)?.as_slice()?;
    /// # Ok(()) }
    /// ```
    pub fn as_slice(&mut self) -> Result<&[T]> {
        self.as_mut_slice().map(|elements| &*elements)
    }

    /// Waits for the device to be done with the elements, and borrows them for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        let Some(block) = self.block.as_mut().filter(|_| self.len > 0) else { return Ok(&mut []) };
        bytemuck::try_cast_slice_mut(&mut block.host_bytes()?[..self.len * size_of::<T>()])
            .map_err(|_| invalid(format!("the memory is not aligned to {} bytes on the host", align_of::<T>())))
    }
}

impl<T: Pod> UsmVec<T, Shared> {
    /// Starts moving the elements to the device, so that the next kernel need not wait for them. Only a hint.
    pub fn prefetch(&self) -> Result<()> {
        self.queue.prefetch(self.view().span)
    }
}
