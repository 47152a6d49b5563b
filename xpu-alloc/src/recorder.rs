//! `XPU_MEMORY_TRACE=FILE`: every allocation and free of the process, as CSV.
//!
//! Nothing may run at exit, and a trace is wanted most after a crash, so each row is written at once and whole.

use std::{
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use xpu_core::{Error, MemoryKind, Result, internal::TraceFile};

use crate::sync::lock;

/// The format's version, and its columns.
const HEADER: &str = "xpu-memory-trace,1\nnanoseconds,action,allocator,kind,queue,block,bytes\n";

struct Trace {
    opened: Instant,
    file: Mutex<TraceFile>,
    allocators: AtomicU64,
    blocks: AtomicU64,
}

/// One allocator's way into the trace.
#[derive(Clone, Copy)]
pub(crate) struct Recorder {
    trace: &'static Trace,
    allocator: u64,
    kind: MemoryKind,
}

/// What the row of a block's free repeats from the row of its allocation.
pub(crate) struct Recorded {
    recorder: Recorder,
    queue: usize,
    block: u64,
    bytes: usize,
}

fn open() -> Result<Option<Trace>> {
    let Some(file) = TraceFile::create("XPU_MEMORY_TRACE", [HEADER, ""])? else { return Ok(None) };
    Ok(Some(Trace { opened: Instant::now(), file: Mutex::new(file), allocators: 1.into(), blocks: 1.into() }))
}

impl Recorder {
    /// `None` if recording is off.
    pub(crate) fn new(kind: MemoryKind) -> Result<Option<Self>> {
        static TRACE: OnceLock<Result<Option<Trace>>> = OnceLock::new();
        let trace = TRACE.get_or_init(open).as_ref().map_err(Error::clone)?;
        Ok(trace.as_ref().map(|trace| Self {
            trace,
            allocator: trace.allocators.fetch_add(1, Ordering::Relaxed),
            kind,
        }))
    }

    pub(crate) fn allocated(self, queue: usize, bytes: usize) -> Recorded {
        let block = self.trace.blocks.fetch_add(1, Ordering::Relaxed);
        let recorded = Recorded { recorder: self, queue, block, bytes };
        recorded.write("allocate");
        recorded
    }

    pub(crate) fn failed(self, queue: usize, bytes: usize) {
        Recorded { recorder: self, queue, block: 0, bytes }.write("fail");
    }
}

impl Recorded {
    pub(crate) fn freed(self) {
        self.write("free");
    }

    fn write(&self, action: &str) {
        let Self { recorder: Recorder { trace, allocator, kind }, queue, block, bytes } = self;
        let mut file = lock(&trace.file);
        let time = trace.opened.elapsed().as_nanos();
        file.append("", &format!("{time},{action},{allocator},{kind},{queue},{block},{bytes}\n"));
    }
}
