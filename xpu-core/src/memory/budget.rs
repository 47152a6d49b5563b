//! A bound on the memory that one allocator holds from the driver.

use std::sync::Arc;

use crate::sync::atomic::{AtomicUsize, Ordering};

/// Counts each of its buffers from just before the driver allocates it until the driver has got it back, which may be
/// long after it was dropped. See [`allocate_within`](super::allocate_within).
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    held: Arc<AtomicUsize>,
}

/// One buffer's share of a [`Budget`], which is given back on drop.
pub(crate) struct Charge {
    bytes: usize,
    held: Arc<AtomicUsize>,
}

impl Budget {
    /// A budget of `limit` bytes, none of them used.
    pub fn new(limit: usize) -> Self {
        Self { limit, held: Arc::default() }
    }

    pub(crate) fn try_charge(&self, bytes: usize) -> Option<Charge> {
        let add = |held: usize| held.checked_add(bytes).filter(|&held| held <= self.limit);
        self.held.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).ok()?;
        Some(Charge { bytes, held: self.held.clone() })
    }

    pub(crate) fn includes(&self, charge: &Charge) -> bool {
        Arc::ptr_eq(&self.held, &charge.held)
    }
}

impl Charge {
    /// Makes `bytes` of it a charge of their own.
    pub(crate) fn split_off(&mut self, bytes: usize) -> Self {
        self.bytes -= bytes;
        Self { bytes, held: self.held.clone() }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Ordering::Release);
    }
}
