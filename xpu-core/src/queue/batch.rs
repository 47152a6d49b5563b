//! Batches: stretches of ordinary code whose commands a backend may hold back, and send together.
//!
//! Core does nothing differently inside one. Tickets are stamped as ever, and everything that needs the device reaches
//! the backend as a marker, a wait or a foreign call, before which it sends what it holds.

use std::cell::RefCell;

use crate::{Queue, Result, order::Stream};

thread_local! {
    /// The queues on which this thread is inside a batch, innermost last.
    static OPEN: RefCell<Vec<*const Stream>> = const { RefCell::new(Vec::new()) };
}

impl Queue {
    /// Runs `work`, and lets the backend hold back this queue's commands until it returns. Does not wait.
    ///
    /// There are no rules to keep: `work` runs every time, and means what it would mean outside a batch. It may
    /// allocate, wait, use other queues and threads, open another batch, fail or panic. On CUDA, a sequence of launches
    /// that comes again runs as a graph, several times faster than one launch after another. Other backends, profiling
    /// queues and adopted streams submit each command at once.
    ///
    /// ```
    /// use xpu_core::{Buffer, MemoryKind};
    ///
    /// let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut buffer = Buffer::new(&queue, MemoryKind::Shared, 1)?;
    /// for step in 0..3 {
    ///     queue.batch(|| queue.fill(buffer.span_mut(), &[step]))?;
    /// }
    /// assert_eq!(buffer.host_bytes()?, [2]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// `work` fails, and then what it had enqueued still runs. Or the driver refuses a command that was held back,
    /// which fails the queue, since the call that enqueued it has returned.
    pub fn batch<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let Some(batch) = Batch::begin(self.stream()) else { return work() };
        let outcome = work();
        drop(batch);
        outcome.and_then(|value| self.stream().check().map(|()| value))
    }
}

struct Batch<'a>(&'a Stream);

impl<'a> Batch<'a> {
    /// `None` inside another batch of the same queue, which then covers this one too, and on a queue that has failed.
    fn begin(stream: &'a Stream) -> Option<Self> {
        let enter = |open: &RefCell<Vec<_>>| {
            let is_outermost = stream.check().is_ok() && !open.borrow().contains(&&raw const *stream);
            is_outermost.then(|| open.borrow_mut().push(stream))
        };
        OPEN.try_with(enter).ok()??;
        stream.begin_batch();
        Some(Self(stream))
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
        self.0.end_batch();
    }
}
