//! Virtual memory from `mmap`: a range of addresses that nothing may touch, in which pages are opened and shut.

use std::{io, ptr::NonNull, sync::Arc};

use super::memory::{HostMemory, Storage};
use crate::{
    Error, ErrorKind, Result,
    backend::{PageImpl, Region},
};

/// As on a GPU, so that a pool behaves here as it will there.
pub(super) const PAGE_SIZE: usize = 2 << 20;

pub(super) fn are_addresses_limited() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes just this struct.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY }
}

fn refusal(call: &'static str) -> Error {
    let cause = io::Error::last_os_error();
    let error = Error::new(ErrorKind::OutOfMemory, format!("the system has no room: {call}: {cause}"));
    error.with_call(call, cause.raw_os_error().unwrap_or_default().into())
}

/// Puts addresses with no access and no memory at `address`, or anywhere if that is null.
///
/// # Safety
/// Whatever is at `address` is ours, and nothing uses it.
unsafe fn map_nothing(address: *mut u8, len: usize) -> Result<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | if address.is_null() { 0 } else { libc::MAP_FIXED };
    // SAFETY: the mapping has no file, and the caller vouches for what it replaces.
    let mapped = unsafe { libc::mmap(address.cast(), len, libc::PROT_NONE, flags, -1, 0) };
    NonNull::new(mapped.cast()).filter(|_| mapped != libc::MAP_FAILED).ok_or_else(|| refusal("mmap"))
}

pub(super) struct Addresses {
    pub(super) base: NonNull<u8>,
    len: usize,
}

// SAFETY: it is only a range of addresses.
unsafe impl Send for Addresses {}
// SAFETY: as for `Send`.
unsafe impl Sync for Addresses {}

impl Addresses {
    pub(super) fn reserve(len: usize) -> Result<Self> {
        // SAFETY: with no address given, nothing is replaced.
        Ok(Self { base: unsafe { map_nothing(std::ptr::null_mut(), len) }?, len })
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and each page in it held a reference to it.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

pub(super) struct Page {
    addresses: Arc<Addresses>,
    offset: usize,
    len: usize,
}

impl Page {
    /// # Safety
    /// The bytes lie within `memory`, are aligned to the page size, and have no page yet.
    pub(super) unsafe fn open(memory: &HostMemory, offset: usize, len: usize) -> Result<Self> {
        let Storage::Pages(addresses) = &memory.storage else { return Err(Error::invalid("the memory has no pages")) };
        let page = Self { addresses: addresses.clone(), offset, len };
        // SAFETY: the caller's promise makes these bytes ours alone.
        if unsafe { libc::mprotect(page.start().cast(), len, libc::PROT_READ | libc::PROT_WRITE) } != 0 {
            return Err(refusal("mprotect"));
        }
        // Huge pages spare a strided read a miss of the TLB in each row. A queue that needs only its first page should not take
        // all of that page's memory.
        #[cfg(target_os = "linux")]
        if offset + len > PAGE_SIZE {
            // SAFETY: the bytes are ours, and advice changes none. If it is refused, the pages only stay small.
            unsafe { libc::madvise(page.start().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(page)
    }

    fn start(&self) -> *mut u8 {
        self.addresses.base.as_ptr().wrapping_add(self.offset)
    }
}

// SAFETY: a move that succeeds has copied every byte, and one that fails has not touched the old page.
unsafe impl PageImpl for Page {
    /// Linux's `mremap` would leave a gap in the old range for any other thread's `mmap` to take, so this copies.
    unsafe fn move_to(&mut self, target: Region<'_>) -> Result<()> {
        // SAFETY: the caller vouches that the target is free and that nothing uses this page. Both have `len` bytes.
        unsafe {
            let moved = Self::open(target.memory()?, target.offset(), self.len)?;
            moved.start().copy_from_nonoverlapping(self.start(), self.len);
            *self = moved;
        }
        Ok(())
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and core has waited for its last use. After a failure it goes with its range.
        let _ = unsafe { map_nothing(self.start(), self.len) };
    }
}
