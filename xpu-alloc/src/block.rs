//! The owner of allocated memory.

use std::fmt;

use xpu_core::{Buffer, Error, MemoryKind, Result, Span, SpanMut};

use crate::arena::{BoxedBuffer, Placement};

/// Memory from an [`Allocator`](crate::Allocator), which gets it back when the block is dropped.
///
/// Dropping is safe at any time and on any thread, also while the device uses the block or after the allocator has
/// gone.
///
/// ```
/// use xpu_alloc::{Allocator, Pool};
/// use xpu_core::MemoryKind;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let mut block = Pool::of(queue.engine(), MemoryKind::Shared)?.allocate(&queue, 3)?;
/// queue.fill(block.span_mut(), &[7])?;
/// assert_eq!(block.host_bytes()?[..3], [7, 7, 7]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct Block {
    /// Taken only by `drop` and by the pool. Users never get a `&mut Buffer`, with which they could swap in memory that
    /// is not the pool's.
    buffer: Option<BoxedBuffer>,
    len: usize,
    placement: Option<Placement>,
}

const PRESENT: &str = "a block has its buffer until it is dropped";

impl Block {
    #[inline]
    pub(crate) fn new(buffer: BoxedBuffer, len: usize, placement: Placement) -> Self {
        Self { buffer: Some(buffer), len, placement: Some(placement) }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer {
        self.buffer.as_deref().and_then(Option::as_ref).expect(PRESENT)
    }

    #[inline]
    fn buffer_mut(&mut self) -> &mut Buffer {
        self.buffer.as_deref_mut().and_then(Option::as_mut).expect(PRESENT)
    }

    pub(crate) fn placement(&self) -> Option<&Placement> {
        self.placement.as_ref()
    }

    /// Takes out the buffer and the placement, after which the caller must overwrite the block. `None`, and no change,
    /// if the block belongs to no allocator.
    pub(crate) fn take_apart(&mut self) -> Option<(BoxedBuffer, Placement)> {
        self.placement.take().and_then(|placement| Some((self.buffer.take()?, placement)))
    }

    /// Hands the buffer to `consume`, which gives it back if it fails. If not, the block must be taken apart.
    pub(crate) fn try_take_buffer<T>(
        &mut self,
        consume: impl FnOnce(Buffer) -> Result<T, (Buffer, Error)>,
    ) -> Result<T> {
        let slot = self.buffer.as_deref_mut().expect(PRESENT);
        consume(slot.take().expect(PRESENT)).map_err(|(buffer, error)| {
            *slot = Some(buffer);
            error
        })
    }

    /// Its usable bytes: at least those that were asked for.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its kind of memory.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.buffer().kind()
    }

    /// The address of its first byte as kernels see it, or `None` if it is part of a `cl_mem`.
    pub fn address(&self) -> Option<usize> {
        self.buffer().address()
    }

    /// All of it, for commands that read.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.buffer().span()
    }

    /// All of it, for commands that write.
    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        self.buffer_mut().span_mut()
    }

    /// Waits for every command that uses the block, those of earlier owners too, and lends its bytes to the host.
    ///
    /// # Errors
    /// It is device memory, which the host cannot touch, or the [wait](Self::wait) fails.
    pub fn host_bytes(&mut self) -> Result<&mut [u8]> {
        self.buffer_mut().host_bytes()
    }

    /// Whether every command that uses its memory has ended. Does not wait.
    ///
    /// # Errors
    /// A queue that was using it has failed.
    pub fn is_idle(&self) -> Result<bool> {
        self.buffer().is_idle()
    }

    /// Blocks until every command that uses its memory has ended.
    ///
    /// # Errors
    /// A queue that was using it has failed, or it is [spoiled](Span::check).
    pub fn wait(&self) -> Result<()> {
        self.buffer().wait()
    }

    /// Names it in [snapshots](crate::Pool::snapshot). A block made from a buffer is in none.
    pub fn set_label(&self, label: &str) {
        if let Some(placement) = &self.placement {
            placement.set_label(label);
        }
    }
}

/// A block that belongs to no allocator: dropping it drops the buffer.
impl From<Buffer> for Block {
    fn from(buffer: Buffer) -> Self {
        Self { len: buffer.len(), buffer: Some(Box::new(Some(buffer))), placement: None }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if let Some(placement) = &self.placement
            && let Some(mut buffer) = self.buffer.take()
        {
            buffer.iter_mut().for_each(Buffer::forget_fault);
            placement.give_back(buffer, self.len);
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block").field("kind", &self.kind()).field("len", &self.len()).finish()
    }
}
