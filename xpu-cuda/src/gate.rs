//! A stream that waits for a word of pinned memory.
//!
//! While such a gate is shut, every call that waits for the whole device waits for it too, and a stream takes only
//! about a thousand more commands. So core holds commands on the host, and comes here only for foreign work.

use std::sync::atomic::{AtomicU32, Ordering};

use xpu_core::{MemoryKind, Result, backend::GateImpl};

use crate::{memory::Memory, stream::Stream};

/// `CU_STREAM_WAIT_VALUE_GEQ`
const AT_LEAST: u32 = 0;
const OPEN: u32 = 1;

pub(crate) struct Gate(Memory);

impl Gate {
    pub(crate) fn at_end_of(stream: &Stream) -> Result<Self> {
        let gate = Self(Memory::allocate(&stream.context, MemoryKind::Host, size_of::<u32>())?);
        gate.store(0);
        // SAFETY: the stream is live, and core keeps the gate until the stream has passed it.
        unsafe { stream.context.enter()?.cuStreamWaitValue32_v2(stream.handle, gate.0.start.address, OPEN, AT_LEAST) }?;
        Ok(gate)
    }

    fn store(&self, value: u32) {
        // SAFETY: the memory is aligned and lives as long as the gate. The device only reads it.
        unsafe { AtomicU32::from_ptr(self.0.start.pointer().cast()) }.store(value, Ordering::SeqCst);
    }
}

impl GateImpl for Gate {
    fn open(&self) -> Result<()> {
        self.store(OPEN);
        Ok(())
    }
}
