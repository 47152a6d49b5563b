//! A point in a queue that the host releases.

use std::{fmt, sync::Arc};

use crate::{Queue, Result, backend::GateImpl};

/// Holds back a queue's later commands until it is opened or dropped.
///
/// Whatever waits for those commands blocks until then, so do not wait on the thread that has the gate.
#[must_use = "a gate opens when it is dropped"]
pub struct Gate {
    closed: Option<Arc<dyn GateImpl>>,
    queue: Queue,
}

impl Gate {
    pub(super) fn at_end_of(queue: &Queue) -> Result<Self> {
        let stream = queue.stream();
        // Without this marker, a wait for an earlier command would get one behind the gate.
        stream.mark()?;
        let mut submission = stream.submit()?;
        let gate = stream.poison_if_lost(stream.driver.hold())?;
        submission.keep(Box::new(gate.clone()));
        Ok(Self { closed: Some(gate), queue: queue.clone() })
    }

    /// Lets the queue go on. Does not wait for the commands behind the gate.
    ///
    /// # Errors
    /// The driver refuses to open the gate, or refuses a command that was held behind it. Either fails the queue.
    pub fn open(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        let Some(gate) = self.closed.take() else { return Ok(()) };
        // The gate of a forked child's parent is not the child's to open.
        self.queue.stream().process.check()?;
        // A failure is reported, but a gate left shut would hang every queue that follows this one.
        self.queue.stream().poison_on_error(gate.open().inspect_err(|_| _ = gate.open()))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // A failure has poisoned the queue, whose next call reports it.
        let _ = self.release();
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("queue", &self.queue).finish()
    }
}
