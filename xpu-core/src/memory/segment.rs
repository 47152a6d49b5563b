//! One driver allocation or range of addresses, shared by the buffers that were split from it.

use std::{
    mem::ManuallyDrop,
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{AtomicPtr, Ordering},
    },
};

use super::{
    Charge,
    pages::{PageTable, retire_pages},
};
use crate::{
    MemoryKind, NativeMemory,
    backend::{HostAccess, MemoryImpl},
    context::Context,
    order::{Retired, Uses, WorkOrder},
    sync::{Mutex, atomic::AtomicUsize, exclusive},
};

pub(super) struct Segment {
    pub(super) context: Arc<Context>,
    pub(super) memory: ManuallyDrop<Box<dyn MemoryImpl>>,
    pub(super) kind: MemoryKind,
    pub(super) len: usize,
    /// The bits that must be clear in a split's offset, or `None` if it cannot be split.
    pub(super) split_mask: Option<usize>,
    /// Parts of a `cl_mem` are used through windows of their own.
    pub(super) windowed: bool,
    /// Set while [`HostAccess::Mapped`] memory is mapped. Such a segment has one buffer, whose lock guards changes.
    mapping: AtomicPtr<u8>,
    /// The uses of the buffers that have been dropped.
    pub(super) dropped_uses: Mutex<Uses>,
    /// How many blocking reads of its shared memory are under way.
    pub(super) downloads: AtomicUsize,
    pub(super) charge: Option<Charge>,
    /// What adopted memory really belongs to.
    pub(super) owner: Option<Box<dyn Send + Sync>>,
    /// It is only a range of addresses, whose memory is in `pages`.
    is_paged: bool,
    pub(super) pages: std::sync::Mutex<PageTable>,
}

impl Segment {
    pub(super) fn new(
        context: Arc<Context>,
        kind: MemoryKind,
        memory: Box<dyn MemoryImpl>,
        len: usize,
        may_split: bool,
    ) -> Self {
        let may_split = may_split && !matches!(memory.host_access(), HostAccess::Mapped);
        Self {
            split_mask: may_split.then(|| context.driver.alignment() - 1),
            windowed: matches!(memory.native(), NativeMemory::Buffer { .. }),
            memory: ManuallyDrop::new(memory),
            mapping: AtomicPtr::default(),
            dropped_uses: Mutex::default(),
            downloads: AtomicUsize::new(0),
            charge: None,
            owner: None,
            is_paged: false,
            pages: Default::default(),
            context,
            kind,
            len,
        }
    }

    pub(super) fn paged(context: Arc<Context>, kind: MemoryKind, addresses: Box<dyn MemoryImpl>, len: usize) -> Self {
        let mut segment = Self::new(context, kind, addresses, len, true);
        segment.is_paged = true;
        segment
    }

    #[inline]
    pub(super) fn mapping(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.mapping.load(Ordering::Acquire))
    }

    pub(super) fn set_mapping(&self, address: Option<NonNull<u8>>) {
        self.mapping.store(address.map_or(ptr::null_mut(), NonNull::as_ptr), Ordering::Release);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let memory = unsafe { ManuallyDrop::take(&mut self.memory) };
        let uses = std::mem::take(exclusive(&mut self.dropped_uses));
        if self.is_paged {
            return retire_pages(&self.context, exclusive(&mut self.pages).take_all(), uses, memory);
        }
        let retired = Retired::new(Box::new((memory, self.owner.take())), self.len, uses);
        self.context.retire(WorkOrder::retire_memory, retired.charged(self.charge.take()));
    }
}

/// Counts as one of a segment's downloads until it is dropped.
pub(crate) struct Download<'a>(&'a AtomicUsize);

impl<'a> Download<'a> {
    pub(super) fn of(segment: &'a Segment) -> Self {
        segment.downloads.fetch_add(1, Ordering::AcqRel);
        Self(&segment.downloads)
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}
