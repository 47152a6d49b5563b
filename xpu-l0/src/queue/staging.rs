//! Pinned memory for the small uploads that must not wait.
//!
//! Their bytes are put in a pinned chunk, one after another, and copied from there. A full chunk gets an event, and is
//! used again or freed once that has completed.

use std::{collections::VecDeque, ffi::c_void, sync::Arc};

use xpu_core::{MemoryKind, Result, backend::EventImpl};

use crate::{context::Context, event::Event, info::ALIGNMENT, memory::Memory};

const MIN_CHUNK: usize = 256 << 10;

struct Chunk {
    memory: Memory,
    len: usize,
}

/// One list's chunks. It may be dropped or [cleared](Self::clear) only while the list is idle.
#[derive(Default)]
pub(super) struct Staging {
    current: Option<Chunk>,
    used: usize,
    /// Oldest first, each with an event that follows its last copy.
    full: VecDeque<(Chunk, Event)>,
}

impl Staging {
    /// Copies `bytes` to pinned memory, which the list's next command must be the one to read. `mark` appends an event.
    pub(super) fn stage(
        &mut self,
        context: &Arc<Context>,
        bytes: &[u8],
        mark: impl FnOnce() -> Result<Event>,
    ) -> Result<*mut c_void> {
        if self.current.as_ref().is_some_and(|chunk| self.used + bytes.len() > chunk.len) {
            let event = mark()?;
            self.full.extend(self.current.take().map(|chunk| (chunk, event)));
        }
        let chunk = match self.current.take() {
            Some(chunk) => chunk,
            None => {
                self.used = 0;
                self.vacant(context, bytes.len())?
            }
        };
        let address = self.current.insert(chunk).memory.address().wrapping_byte_add(self.used);
        // SAFETY: the chunk has room after `used`, and no command reads those bytes.
        unsafe { address.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        self.used += bytes.len().next_multiple_of(ALIGNMENT);
        Ok(address)
    }

    /// A chunk of at least `len` bytes that no command reads. Others that have become free are given back.
    fn vacant(&mut self, context: &Arc<Context>, len: usize) -> Result<Chunk> {
        let mut found = None;
        while self.full.front().map_or(Ok(false), |(_, event)| event.is_complete())? {
            found = self.full.pop_front().map(|(chunk, _)| chunk).filter(|chunk| chunk.len >= len).or(found);
        }
        let len = len.next_power_of_two().max(MIN_CHUNK);
        found.map_or_else(|| Ok(Chunk { memory: Memory::allocate(context, MemoryKind::Host, len)?, len }), Ok)
    }

    /// Keeps only the current chunk, empty.
    pub(super) fn clear(&mut self) {
        self.full.clear();
        self.used = 0;
    }
}
