//! How another library's work is ordered after xpu's.

use xpu_core::{BackendId, Queue, Result};

use super::invalid;

/// The `stream` of Python's `__dlpack__`: where the consumer of a tensor will use it. Only CUDA has streams in DLPack.
///
/// The default is the host, which then waits. That is right for any consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(Option<isize>);

/// The consumer will do all the ordering itself.
const UNORDERED: isize = -1;
const LEGACY_DEFAULT: isize = 1;

impl Stream {
    /// From a consumer's number: 1 for CUDA's legacy default stream, which Python's `None` also means there, 2 for the
    /// per-thread one, a `CUstream` above that, or -1 for no ordering at all.
    ///
    /// # Errors
    /// The number is 0, which DLPack forbids as ambiguous, or below -1.
    ///
    /// # Safety
    /// The stream is live whenever the value is used. With -1, the consumer touches the memory only after xpu's work.
    pub unsafe fn from_raw(number: isize) -> Result<Self> {
        match number {
            UNORDERED | LEGACY_DEFAULT.. => Ok(Self(Some(number))),
            _ => Err(invalid(format!("{number} is no DLPack stream; the legacy default stream is 1"))),
        }
    }

    /// The number to give a producer whose tensor `queue` will import. `None` where DLPack has no streams.
    pub fn number_of(queue: &Queue) -> Option<isize> {
        (queue.device().backend() == BackendId::CUDA).then(|| (queue.native().addr() as isize).max(LEGACY_DEFAULT))
    }

    /// Puts the stream's later work behind all that is on `queue`, or else calls `wait`.
    pub(super) fn follow(self, queue: &Queue, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.0 {
            None => wait(),
            Some(UNORDERED) => queue.flush(),
            #[cfg(feature = "cuda")]
            // SAFETY: whoever made this value has promised that the stream is live.
            Some(stream) if queue.device().backend() == BackendId::CUDA => unsafe {
                xpu_cuda::internal::make_stream_wait(queue, std::ptr::with_exposed_provenance_mut(stream as usize))
            },
            Some(_) => {
                Err(invalid(format!("DLPack has streams only for CUDA, and the memory is on {}", queue.device().id())))
            }
        }
    }
}
