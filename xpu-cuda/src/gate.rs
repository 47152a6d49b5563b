//! A stream that waits for a word of pinned memory.
//!
//! While such a gate is shut, every call that waits for the whole device waits for it too, and a stream takes only
//! about a thousand more commands. So core holds commands on the host, and comes here only for foreign work.

use std::sync::{
    Mutex,
    atomic::{AtomicU32, Ordering},
};

use xpu_core::{MemoryKind, Result, backend::GateImpl, internal::lock};

use crate::{
    exclusion::{Exclusion, Side},
    memory::Memory,
    stream::Stream,
};

/// `CU_STREAM_WAIT_VALUE_GEQ`
const AT_LEAST: u32 = 0;
const OPEN: u32 = 1;

pub(crate) struct Gate {
    /// Present while the gate is shut. It comes first, since freeing the word is a wait for the device.
    exclusion: Mutex<Option<Exclusion>>,
    word: Memory,
}

impl Gate {
    pub(crate) fn at_end_of(stream: &Stream) -> Result<Self> {
        let word = Memory::allocate(&stream.context, MemoryKind::Host, size_of::<u32>())?;
        let gate =
            Self { exclusion: Mutex::new(Some(Exclusion::wait_for(stream.context.handle, Side::ShutGate))), word };
        gate.store(0);
        // SAFETY: the stream is live, and core keeps the gate until the stream has passed it.
        unsafe {
            stream.context.enter()?.cuStreamWaitValue32_v2(stream.handle, gate.word.start.address, OPEN, AT_LEAST)
        }?;
        Ok(gate)
    }

    fn store(&self, value: u32) {
        // SAFETY: the memory is aligned and lives as long as the gate. The device only reads it.
        unsafe { AtomicU32::from_ptr(self.word.start.pointer().cast()) }.store(value, Ordering::SeqCst);
    }
}

impl GateImpl for Gate {
    fn open(&self) -> Result<()> {
        self.store(OPEN);
        lock(&self.exclusion).take();
        Ok(())
    }
}
