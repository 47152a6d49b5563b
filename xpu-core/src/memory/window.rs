//! Windows: the driver's own handles for parts of a `cl_mem`, which OpenCL calls sub-buffers.
//!
//! A window is made only when the driver is handed its first command, since many a block of a pool gets none.

use std::{ptr::NonNull, sync::OnceLock};

use crate::{
    NativeMemory, Result,
    backend::{HostAccess, MemoryImpl},
};

pub(crate) struct Window {
    parent: NonNull<dyn MemoryImpl>,
    offset: usize,
    len: usize,
    made: OnceLock<Box<dyn MemoryImpl>>,
}

// SAFETY: `parent` stands for a shared reference to a type that is `Sync`.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

impl Window {
    /// # Safety
    /// `parent` stays where it is for as long as [`make`](Self::make) may be called.
    pub(super) unsafe fn new(parent: &dyn MemoryImpl, offset: usize, len: usize) -> Self {
        Self { parent: parent.into(), offset, len, made: OnceLock::new() }
    }

    /// The driver's object if there is one yet, and else this stand-in for it.
    #[inline]
    pub(super) fn as_memory(&self) -> &dyn MemoryImpl {
        self.made.get().map_or(self, |made| &**made)
    }

    /// The driver's object, made now if need be.
    #[cold]
    pub(crate) fn make(&self) -> Result<&dyn MemoryImpl> {
        if let Some(made) = self.made.get() {
            return Ok(&**made);
        }
        // SAFETY: the caller of `new` has vouched for the parent.
        let made = unsafe { self.parent.as_ref() }.window(self.offset, self.len)?;
        Ok(&**self.made.get_or_init(|| made))
    }
}

// SAFETY: it gives no host address.
unsafe impl MemoryImpl for Window {
    /// Enough to tell a position's alignment. The handle comes from [`make`](Self::make).
    fn native(&self) -> NativeMemory {
        NativeMemory::Buffer { handle: std::ptr::null_mut(), offset: 0 }
    }

    fn host_access(&self) -> HostAccess {
        HostAccess::None
    }
}
