//! Borrowed byte ranges of a buffer.

use std::ops::Range;

use crate::{Buffer, EngineId, Error, MemoryKind, NativeMemory, Result, backend::Region, order::Access};

/// Bytes of a [`Buffer`] that commands may read. The default is empty and has no buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<'a> {
    buffer: Option<&'a Buffer>,
    offset: usize,
    len: usize,
    /// Another thread may be writing other bytes of the buffer.
    pub(crate) has_sibling: bool,
    /// It has all the bytes that the buffer's owner uses. Those may be fewer than the buffer has.
    pub(crate) is_whole: bool,
}

/// Bytes of a [`Buffer`] that commands may write. The default is empty and has no buffer.
#[derive(Debug, Default)]
pub struct SpanMut<'a>(Span<'a>);

impl<'a> Span<'a> {
    #[inline]
    pub(super) fn of(buffer: &'a Buffer) -> Self {
        Self { buffer: Some(buffer), offset: 0, len: buffer.len(), has_sibling: false, is_whole: true }
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range of its bytes.
    ///
    /// # Errors
    /// The range is reversed, or ends beyond the span.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::invalid(format!("bytes {range:?} are out of range for a span of {}", self.len)));
        }
        let is_whole = self.is_whole && range.len() == self.len;
        Ok(Self { offset: self.offset + range.start, len: range.len(), is_whole, ..self })
    }

    /// Its first `len` bytes, or all of them if it has fewer.
    #[inline]
    #[must_use]
    pub fn truncated(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// Bytes from the start of its buffer.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The kind of its buffer, if it has one.
    #[inline]
    pub fn kind(&self) -> Option<MemoryKind> {
        self.buffer.map(Buffer::kind)
    }

    /// The engine of its buffer, if it has one.
    pub fn engine_id(&self) -> Option<EngineId> {
        self.buffer.map(Buffer::engine_id)
    }

    /// Makes sure that no kernel's fault has spoiled its buffer. This waits for the buffer's writes, unless they are known
    /// to be sound. Each read by the host makes the same check.
    ///
    /// # Errors
    /// A kernel that has [faulted](crate::ErrorKind::Fault) may have written the buffer, or something that the buffer was
    /// computed from. A buffer reports that once. It is also an error if a queue that writes it fails.
    pub fn check(&self) -> Result<()> {
        let suspect = self.buffer().filter(|buffer| buffer.uses().verdict.is_some());
        suspect.map_or(Ok(()), |buffer| buffer.wait_and_report(Access::Read))
    }

    /// Its first byte for the native API, valid while the buffer is neither dropped, split nor joined.
    /// Use it in [`Queue::with_native`](crate::Queue::with_native), so that the use is ordered.
    ///
    /// # Errors
    /// It is part of a `cl_mem`, and the driver refuses to make its sub-buffer.
    pub fn native(&self) -> Result<NativeMemory> {
        let Some(buffer) = self.buffer else { return Ok(NativeMemory::Pointer(std::ptr::null_mut())) };
        let region = buffer.region()?;
        Ok(region.made()?.native().advanced(region.offset + self.offset))
    }

    /// Its first byte as a `cl_mem` and a byte offset, also where [`native`](Self::native) gives a pointer.
    pub fn native_buffer(&self) -> Result<NativeMemory> {
        match (self.buffer, self.native()?) {
            (Some(buffer), NativeMemory::Pointer(_)) => {
                Ok(buffer.window_region()?.made()?.native().advanced(self.offset))
            }
            (_, native) => Ok(native),
        }
    }

    /// The number whose low bits give its alignment on the device. Unlike [`native`](Self::native), this makes no window.
    pub(crate) fn position(&self) -> Result<usize> {
        let Some(buffer) = self.buffer else { return Ok(0) };
        self.region_in(buffer).map(|region| region.memory.native().advanced(region.offset).position())
    }

    /// The buffer, unless there is nothing to do.
    #[inline]
    pub(crate) fn buffer(&self) -> Option<&'a Buffer> {
        self.buffer.filter(|_| self.len > 0)
    }

    /// The same end, reached from the start of the buffer.
    pub(crate) fn extended_to_start(self) -> Self {
        Self { offset: 0, len: self.offset + self.len, ..self }
    }

    #[inline]
    pub(crate) fn region_in(&self, buffer: &'a Buffer) -> Result<Region<'a>> {
        Ok(buffer.region()?.advanced(self.offset))
    }
}

impl<'a> SpanMut<'a> {
    #[inline]
    pub(super) fn of(buffer: &'a mut Buffer) -> Self {
        Self(Span::of(buffer))
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same bytes, for reading.
    #[inline]
    pub fn as_span(&self) -> Span<'_> {
        self.0
    }

    /// The same bytes for a shorter time, so that this span can be used again afterwards.
    #[inline]
    pub fn reborrow(&mut self) -> SpanMut<'_> {
        SpanMut(self.0)
    }

    /// A range of its bytes.
    ///
    /// # Errors
    /// The range is reversed, or ends beyond the span.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// Its first `len` bytes, or all of them if it has fewer.
    #[inline]
    #[must_use]
    pub fn truncated(self, len: usize) -> Self {
        Self(self.0.truncated(len))
    }

    /// The bytes before `at`, and the rest.
    ///
    /// # Errors
    /// `at` is beyond the span's end.
    pub fn split_at(self, at: usize) -> Result<(Self, Self)> {
        let whole = Span { has_sibling: true, ..self.0 };
        Ok((Self(whole.slice(0..at)?), Self(whole.slice(at..whole.len)?)))
    }
}

impl<'a> From<SpanMut<'a>> for Span<'a> {
    #[inline]
    fn from(span: SpanMut<'a>) -> Self {
        span.0
    }
}
