//! Reductions, scans, permutations, partitions and sorts, as methods of vectors and views.
//!
//! Each algorithm has a file with its methods, its launches and its plain Rust version, and kernels in `cl/`.
//! [`Strategy`] says which of those a device runs.

mod host;
mod iota;
mod number;
mod partition;
mod permute;
mod program;
mod reduce;
mod scan;
mod sort;
mod strategy;

use bytemuck::Pod;
pub use number::{ElementIndex, Number};
pub use strategy::Strategy;
use xpu_core::{Queue, Result};

use crate::{UsmVec, element::invalid};

/// Stale elements from the pool, which takes them back in the queue's order.
fn scratch<T: Pod>(queue: &Queue, len: usize) -> Result<UsmVec<T>> {
    let mut elements = UsmVec::with_capacity(queue, len)?;
    elements.resize_discarding(len)?;
    Ok(elements)
}

/// Each side is a length, and what it counts.
fn check_lengths(operation: &str, (len, of): (usize, &str), (other_len, other_of): (usize, &str)) -> Result<()> {
    if len == other_len {
        return Ok(());
    }
    Err(invalid(format!("cannot {operation}: {len} {of} and {other_len} {other_of}; the lengths must be equal")))
}
