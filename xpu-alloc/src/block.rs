//! The owner of allocated memory.

use std::fmt;

use xpu_core::{Buffer, Error, MemoryKind, Result, Span, SpanMut};

use crate::arena::{BoxedBuffer, Home};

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
    /// Taken only by `drop` and by the pool. Its buffer is never lent mutably, since a swap would hand the pool a stranger's memory.
    buffer: Option<BoxedBuffer>,
    len: usize,
    home: Option<Home>,
}

const PRESENT: &str = "a block has its buffer until it is dropped";

impl Block {
    #[inline]
    pub(crate) fn new(buffer: BoxedBuffer, len: usize, home: Home) -> Self {
        Self { buffer: Some(buffer), len, home: Some(home) }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer {
        self.buffer.as_deref().and_then(Option::as_ref).expect(PRESENT)
    }

    #[inline]
    fn buffer_mut(&mut self) -> &mut Buffer {
        self.buffer.as_deref_mut().and_then(Option::as_mut).expect(PRESENT)
    }

    pub(crate) fn home(&self) -> Option<&Home> {
        self.home.as_ref()
    }

    /// Leaves a block that must be overwritten, unless it belongs to no allocator.
    pub(crate) fn take_apart(&mut self) -> Option<(BoxedBuffer, Home)> {
        self.home.take().and_then(|home| Some((self.buffer.take()?, home)))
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

    /// The bytes of shared or host memory, once the device is done with them, for earlier owners too.
    pub fn host_bytes(&mut self) -> Result<&mut [u8]> {
        self.buffer_mut().host_bytes()
    }

    /// Whether every command that uses its memory has ended.
    pub fn is_idle(&self) -> Result<bool> {
        self.buffer().is_idle()
    }

    /// Blocks until every command that uses its memory has ended.
    pub fn wait(&self) -> Result<()> {
        self.buffer().wait()
    }

    /// Names it in [snapshots](crate::Pool::snapshot). A block made from a buffer is in none.
    pub fn set_label(&self, label: &str) {
        if let Some(home) = &self.home {
            home.set_label(label);
        }
    }
}

/// A block that belongs to no allocator: dropping it drops the buffer.
impl From<Buffer> for Block {
    fn from(buffer: Buffer) -> Self {
        Self { len: buffer.len(), buffer: Some(Box::new(Some(buffer))), home: None }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if let Some(home) = &self.home
            && let Some(buffer) = self.buffer.take()
        {
            home.give_back(buffer, self.len);
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block").field("kind", &self.kind()).field("len", &self.len()).finish()
    }
}
