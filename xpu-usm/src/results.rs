//! The few values that a kernel leaves for the host.

use bytemuck::Pod;
use xpu_core::{MemoryRoute, Queue, Result};

use crate::{Pinned, UsmSliceMut, UsmVec};

/// Where pinned memory is a plain pointer, the kernel writes there, and no copy follows it. A pinned OpenCL buffer would
/// have to be mapped, which costs more than that copy. Kernels use no atomics on these, since a bus may have none.
pub(crate) enum Results<T> {
    Pinned(UsmVec<T, Pinned>),
    OnDevice(UsmVec<T>),
}

impl<T: Pod> Results<T> {
    pub(crate) fn unfilled(queue: &Queue, len: usize) -> Result<Self> {
        match queue.engine().memory_route() {
            MemoryRoute::Usm => UsmVec::unfilled_in(queue, len, Pinned).map(Self::Pinned),
            _ => UsmVec::unfilled(queue, len).map(Self::OnDevice),
        }
    }

    pub(crate) fn view_mut(&mut self) -> UsmSliceMut<'_, T> {
        match self {
            Self::Pinned(values) => values.view_mut(),
            Self::OnDevice(values) => values.view_mut(),
        }
    }

    /// Waits for the kernel, and gives what `take` makes of its values.
    pub(crate) fn read<R>(&mut self, take: impl FnOnce(&[T]) -> R) -> Result<R> {
        match self {
            // The kernel is the queue's last command, and a wait for the queue needs no event.
            Self::Pinned(values) => values.queue().wait_until_idle().and_then(|()| values.as_slice().map(take)),
            Self::OnDevice(values) => values.to_vec().map(|values| take(&values)),
        }
    }
}
