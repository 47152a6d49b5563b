//! What a queue has been asked to do.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::BatchCounts;

/// A queue's totals since it was made, from [`Queue::counters`](crate::Queue::counters). They count what the backend
/// was given, so an empty command counts as none, and a staged transfer or a fill of an odd pattern as several.
///
/// ```
/// use xpu_core::{Buffer, MemoryKind};
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let buffer = Buffer::new(&queue, MemoryKind::Device, 4)?;
/// queue.read(&mut [1; 4], buffer.span())?;
/// let counters = queue.counters();
/// assert_eq!([counters.launches(), counters.fills(), counters.copies(), counters.waits()], [0, 1, 1, 1]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounters {
    launches: u64,
    fills: u64,
    copies: u64,
    waits: u64,
    batches: BatchCounts,
}

impl QueueCounters {
    /// Kernels launched, the built-in algorithms' among them.
    pub fn launches(&self) -> u64 {
        self.launches
    }

    /// Fills by the driver, the zeroing of new memory among them.
    pub fn fills(&self) -> u64 {
        self.fills
    }

    /// Copies, uploads and downloads.
    pub fn copies(&self) -> u64 {
        self.copies
    }

    /// The times that the host has asked the driver to wait for the queue: to finish it, to reach a point in it, or to
    /// download.
    pub fn waits(&self) -> u64 {
        self.waits
    }

    /// [Batches](crate::Queue::batch) for which the backend has made a graph. A long batch is sent in parts, and each
    /// counts. This and the next two stay 0 on a backend that submits every command at once.
    pub fn batches_built(&self) -> u64 {
        self.batches.built
    }

    /// Batches that ran an earlier graph, with some arguments or sizes changed.
    pub fn batches_patched(&self) -> u64 {
        self.batches.patched
    }

    /// Batches that ran an earlier graph as it was.
    pub fn batches_reused(&self) -> u64 {
        self.batches.reused
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Spares each launch a locked instruction. Only one thread at a time may call it.
    #[inline]
    pub(crate) fn count_under_lock(&self) {
        self.0.store(self.0.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn count(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// The counters that core keeps.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) launches: Counter,
    pub(crate) fills: Counter,
    pub(crate) copies: Counter,
    pub(crate) waits: Counter,
}

impl Counters {
    pub(crate) fn read(&self, batches: BatchCounts) -> QueueCounters {
        let [launches, fills, copies, waits] =
            [&self.launches, &self.fills, &self.copies, &self.waits].map(|counter| counter.0.load(Ordering::Relaxed));
        QueueCounters { launches, fills, copies, waits, batches }
    }
}
