//! Memory: its kinds, the buffers that own it and the spans that borrow it.
//!
//! One driver allocation is a [`Segment`](segment::Segment). A [`Buffer`] owns a range of a segment, and can be split
//! and joined without a driver call, which is all that a pool needs. Commands take a [`Span`] or a [`SpanMut`], so
//! Rust's borrows decide what the host may enqueue, and the buffer's record of [uses](crate::order) decides when the
//! device may run it.
//!
//! # Invariants
//!
//! - The buffers of a segment never overlap, and all their bytes are initialised.
//! - A split gives both parts the record of uses, and a join merges the records. No command is ever forgotten.
//! - A dropped buffer leaves its uses to its segment. The driver gets the segment back once all its buffers have been
//!   dropped and all those uses have ended.
//! - Memory that the host must map is never split, since a driver maps an allocation as a whole.
//! - A part of a `cl_mem` is used only through a sub-buffer of its own, which core calls a [window].

mod budget;
mod buffer;
mod pages;
mod recycling;
mod segment;
mod span;
mod window;

use std::{ffi::c_void, fmt};

pub use budget::Budget;
pub(crate) use budget::Charge;
pub use buffer::{Buffer, allocate_within, with_owner};
pub use pages::{Hole, Paged, Remains, Unmapped};
pub use recycling::{LastUses, Recycling};
pub use span::{Span, SpanMut};
pub(crate) use window::Window;

/// Where memory lives, and who can touch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. The host reaches it only by copies.
    Device,
    /// Moves between the host and the device as they use it.
    Shared,
    /// Pinned on the host, for transfers at the full speed of the bus.
    Host,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Shared => "shared",
            Self::Host => "host",
        })
    }
}

/// How an engine provides the memory kinds. All routes behave alike; they differ in speed and in native handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryRoute {
    /// Every kind is a pointer of its own sort: Intel's USM, Level Zero and the host backend.
    Usm,
    /// Every kind is a pointer to fine-grained SVM.
    FineSvm,
    /// Shared memory is coarse-grained SVM, and the rest are buffers.
    CoarseSvm,
    /// Every kind is an OpenCL buffer.
    Buffers,
}

/// What the native API calls a position in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NativeMemory {
    /// A USM, SVM or host address. Null for an empty span without a buffer.
    Pointer(*mut c_void),
    /// A `cl_mem`, which is not retained, and a byte offset into it.
    Buffer {
        /// The `cl_mem`.
        handle: *mut c_void,
        /// Bytes from its start.
        offset: usize,
    },
}

impl NativeMemory {
    pub(crate) fn advanced(self, bytes: usize) -> Self {
        match self {
            Self::Pointer(address) => Self::Pointer(address.wrapping_byte_add(bytes)),
            Self::Buffer { handle, offset } => Self::Buffer { handle, offset: offset + bytes },
        }
    }

    /// The number whose low bits give this position's alignment.
    pub(crate) fn position(self) -> usize {
        match self {
            Self::Pointer(address) => address.addr(),
            Self::Buffer { offset, .. } => offset,
        }
    }
}
