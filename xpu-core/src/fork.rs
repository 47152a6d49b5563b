//! Notices `fork`. A child process has its parent's handles but none of its threads, so waiting on one would hang.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Error, Result};

/// How many forks lie between this process and the one that first used xpu.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which a device or a queue was made.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Relaxed);
            }
            static REGISTER: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler touches only an atomic, which a child may do straight after `fork`.
            REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        }
        Self(FORKS.load(Relaxed))
    }

    /// Fails in a child of this process.
    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.0 == FORKS.load(Relaxed) { Ok(()) } else { Err(forked()) }
    }
}

#[cold]
fn forked() -> Error {
    Error::unsupported(
        "this process was forked after xpu had started, and neither drivers nor queues survive a fork; \
         fork before the first use of xpu, or spawn a new process",
    )
}

/// Whether this process was forked from one that had used xpu. Thread pools of the parent have no threads here.
#[inline]
pub fn is_forked_child() -> bool {
    FORKS.load(Relaxed) != 0
}
