//! A pool's layout.

/// A pool's driver allocations and the blocks in them, at one instant.
///
/// ```
/// use xpu_alloc::{Allocator, Pool};
/// use xpu_core::MemoryKind;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
/// let weights = pool.allocate(&queue, 4096)?;
/// weights.set_label("weights");
/// let snapshot = pool.snapshot();
/// let block = snapshot.segments()[0].blocks().iter().find(|block| block.is_in_use()).unwrap();
/// assert_eq!((block.size(), block.label()), (4096, Some("weights")));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub(crate) segments: Vec<SegmentSnapshot>,
}

/// One driver allocation in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentSnapshot {
    pub(crate) size: usize,
    pub(crate) blocks: Vec<BlockSnapshot>,
}

/// A block in use, or a whole run of free bytes, in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockSnapshot {
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) in_use: bool,
    pub(crate) label: Option<Box<str>>,
}

impl Snapshot {
    /// The driver allocations.
    pub fn segments(&self) -> &[SegmentSnapshot] {
        &self.segments
    }
}

impl SegmentSnapshot {
    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The blocks and free runs that cover it, by rising offset.
    pub fn blocks(&self) -> &[BlockSnapshot] {
        &self.blocks
    }
}

impl BlockSnapshot {
    /// Bytes from the start of its segment.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether a [`Block`](crate::Block) owns it.
    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    /// What [`Block::set_label`](crate::Block::set_label) named it.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }
}
