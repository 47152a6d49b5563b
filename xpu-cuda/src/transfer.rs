//! Copies and fills that do not make the host wait.
//!
//! Despite its name, `cuMemcpyAsync` waits for the stream's earlier work when both ends are on the host, when the
//! target is pageable, and when a pageable source does not fit the driver's own staging memory. It holds the stream's
//! lock meanwhile, so other threads' launches wait too. Here such a copy is made by a host function, which the driver
//! calls in stream order, directly or by way of a pinned chunk.

use std::{
    ffi::c_void,
    mem::MaybeUninit,
    sync::{Mutex, OnceLock},
};

use xpu_core::{MemoryKind, Result, backend::Place, internal::lock};

use crate::{
    context::Current,
    memory::{Allocation, Memory, Position, Residence},
    stream::Stream,
};

/// The driver takes an upload of this size into the command itself, however many are pending.
const INLINE_BYTES: usize = 4 << 10;
/// Up to this size a pageable copy takes the host about as long as two host functions would delay the stream.
const BRIEF_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 4 << 20;
/// Up to this size a download through our own pinned memory is 10 to 25% faster than through the driver's.
const READBACK_BYTES: usize = 256 << 10;
/// How much of a wide pattern is written word by word, which is slow, before copies double it.
const SEED_BYTES: usize = 32 << 10;

/// An engine's pinned memory for small downloads: one piece for each thread that has made one at the same time.
#[derive(Default)]
pub(crate) struct Readback(Mutex<Vec<Memory>>);

impl Readback {
    pub(crate) fn clear(&self) {
        let pieces = std::mem::take(&mut *lock(&self.0));
        drop(pieces);
    }
}

/// The transfers of one stream.
pub(crate) struct Transfers {
    /// Made on first need. The stream's order keeps one use from the next.
    chunk: OnceLock<Memory>,
    pub(crate) stream: Stream,
}

struct HostCopy {
    target: Position,
    source: Position,
    len: usize,
}

/// # Safety
/// `copy` is a boxed [`HostCopy`] whose ranges are valid and do not overlap.
unsafe extern "system" fn run_host_copy(copy: *mut c_void) {
    // SAFETY: the caller's promise. The driver calls a host function once.
    unsafe {
        let HostCopy { target, source, len } = *Box::from_raw(copy.cast());
        target.pointer().copy_from_nonoverlapping(source.pointer(), len);
    }
}

impl Transfers {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { chunk: OnceLock::new(), stream }
    }

    /// # Safety
    /// As for `QueueImpl::copy`. No other thread enqueues such a copy on this stream meanwhile.
    pub(crate) unsafe fn copy(&self, cu: &Current<'_>, target: Position, source: Position, len: usize) -> Result<()> {
        let is_upload = source.residence == Residence::Pageable;
        // SAFETY: the caller vouches for the ranges, and each piece fits the chunk, which outlives the stream's work.
        unsafe {
            if target.is_on_host() && source.is_on_host() {
                return self.copy_on_host(cu, HostCopy { target, source, len });
            }
            if (!is_upload && target.residence != Residence::Pageable)
                || (is_upload && len <= INLINE_BYTES)
                || (len <= BRIEF_BYTES && cu.stream_is_idle(self.stream.handle)?)
            {
                return self.copy_by_driver(cu, target, source, len);
            }
            let chunk = self.chunk()?;
            for done in (0..len).step_by(CHUNK_BYTES) {
                let piece = CHUNK_BYTES.min(len - done);
                self.copy(cu, chunk, source.advanced(done), piece)?;
                self.copy(cu, target.advanced(done), chunk, piece)?;
            }
        }
        Ok(())
    }

    fn chunk(&self) -> Result<Position> {
        if let Some(chunk) = self.chunk.get() {
            return Ok(chunk.start);
        }
        let chunk = Memory::allocate(&self.stream.context, MemoryKind::Host, CHUNK_BYTES)?;
        Ok(self.chunk.get_or_init(|| chunk).start)
    }

    /// # Safety
    /// As for `QueueImpl::copy`.
    unsafe fn copy_on_host(&self, cu: &Current<'_>, copy: HostCopy) -> Result<()> {
        let copy = Box::into_raw(Box::new(copy));
        // SAFETY: the function gets the box, unless the driver refuses it. It makes no call to CUDA.
        unsafe {
            cu.cuLaunchHostFunc(self.stream.handle, run_host_copy, copy.cast())
                .inspect_err(|_| drop(Box::from_raw(copy)))
        }
    }

    /// # Safety
    /// As for `QueueImpl::copy`.
    #[inline]
    unsafe fn copy_by_driver(&self, cu: &Current<'_>, target: Position, source: Position, len: usize) -> Result<()> {
        let (to, from, stream) = (target.address, source.address, self.stream.handle);
        // SAFETY: the caller vouches for the ranges. Naming the direction saves the driver a search for each address.
        unsafe {
            match (target.is_on_host(), source.is_on_host()) {
                (false, true) => cu.cuMemcpyHtoDAsync_v2(to, from, len, stream),
                (true, false) => cu.cuMemcpyDtoHAsync_v2(to, from, len, stream),
                _ => cu.cuMemcpyAsync(to, from, len, stream),
            }
        }
    }

    /// # Safety
    /// As for `QueueImpl::copy_and_wait`.
    pub(crate) unsafe fn copy_and_wait(
        &self,
        cu: &Current<'_>,
        readback: &Readback,
        target: Position,
        source: Position,
        len: usize,
    ) -> Result<()> {
        let (context, stream) = (&self.stream.context, self.stream.handle);
        let is_upload = source.residence == Residence::Pageable;
        // SAFETY: the caller vouches for the ranges, and every path is done with the host's bytes when it returns.
        unsafe {
            if target.is_on_host() && source.is_on_host() {
                cu.cuStreamSynchronize(stream)?;
                target.pointer().copy_from_nonoverlapping(source.pointer(), len);
                return Ok(());
            }
            if is_upload && len == 4 && target.address.is_multiple_of(4) {
                // Setting a word is a tenth quicker than copying it.
                return cu.cuMemsetD32Async(target.address, source.pointer().cast::<u32>().read_unaligned(), 1, stream);
            }
            if !is_upload && len <= READBACK_BYTES {
                let idle = lock(&readback.0).pop();
                let piece = idle.map_or_else(|| Memory::allocate(context, MemoryKind::Host, READBACK_BYTES), Ok)?;
                // After a failure the piece is dropped, and the driver frees it only once the device is idle.
                self.copy_by_driver(cu, piece.start, source, len)?;
                cu.cuStreamSynchronize(stream)?;
                target.pointer().copy_from_nonoverlapping(piece.start.pointer(), len);
                lock(&readback.0).push(piece);
                return Ok(());
            }
            if !is_upload || len > BRIEF_BYTES {
                // The copy would wait as well, but with the stream's lock held.
                cu.cuStreamSynchronize(stream)?;
            }
            // A device that cannot read the slice gets a copy of it, which the driver makes before it returns.
            // The slice may also lie in memory that the device does read, later.
            let can_stage = is_upload && !context.device.uses_host_page_tables;
            if can_stage && len <= INLINE_BYTES {
                // Copying so few bytes to the stack is quicker than asking where they lie.
                let mut stack = MaybeUninit::<[u8; INLINE_BYTES]>::uninit();
                stack.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.pointer(), len);
                return self.copy_by_driver(
                    cu,
                    target,
                    Position::of_place(Place::Host(stack.as_mut_ptr().cast()))?,
                    len,
                );
            }
            if can_stage && Allocation::at(cu, source.address)?.residence == Residence::Pageable {
                return self.copy_by_driver(cu, target, source, len);
            }
            cu.cuMemcpyAsync(target.address, source.address, len, stream)?;
            cu.cuStreamSynchronize(stream)
        }
    }

    /// # Safety
    /// As for `QueueImpl::fill`.
    pub(crate) unsafe fn fill(&self, cu: &Current<'_>, target: Position, len: usize, pattern: &[u8]) -> Result<()> {
        let (address, stream) = (target.address, self.stream.handle);
        // SAFETY: the pattern's size, and so that of its period, divides the address and the length. Each copy reads
        // bytes that are filled, and writes as many or fewer after them.
        unsafe {
            match *period(pattern) {
                [a] => cu.cuMemsetD8Async(address, a, len, stream),
                [a, b] => cu.cuMemsetD16Async(address, u16::from_ne_bytes([a, b]), len / 2, stream),
                [a, b, c, d] => cu.cuMemsetD32Async(address, u32::from_ne_bytes([a, b, c, d]), len / 4, stream),
                ref wide => {
                    // CUDA has no wider pattern, so each word of it is a column of a table whose rows are elements.
                    let mut filled = len.min(SEED_BYTES);
                    for (column, &word) in (address..).step_by(4).zip(wide.as_chunks().0) {
                        let rows = filled / wide.len();
                        cu.cuMemsetD2D32Async(column, wide.len(), u32::from_ne_bytes(word), 1, rows, stream)?;
                    }
                    while filled < len {
                        let step = filled.min(len - filled);
                        self.copy(cu, target.advanced(filled), target, step)?;
                        filled += step;
                    }
                    Ok(())
                }
            }
        }
    }
}

/// The shortest start of a power-of-two pattern that repeats to give all of it.
fn period(mut pattern: &[u8]) -> &[u8] {
    while let (front @ [_, ..], back) = pattern.split_at(pattern.len() / 2)
        && front == back
    {
        pattern = front;
    }
    pattern
}
