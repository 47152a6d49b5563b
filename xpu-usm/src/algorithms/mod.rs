//! Reductions, scans, permutations, partitions and sorts, as methods of vectors and views.
//!
//! Each algorithm has a file with its methods, its launches and its plain Rust version, and kernels in `cl/`.
//! [`Strategy`] says which of those a device runs, and [`plan::Plan`] gives the shape of each strategy's kernels.

mod host;
mod iota;
mod number;
mod partition;
mod permute;
mod plan;
mod program;
mod reduce;
mod scan;
mod sort;
mod strategy;

pub(crate) use number::Classified;
pub use number::ElementIndex;
pub use strategy::Strategy;
use xpu_core::Result;

use crate::element::invalid;

/// Each side is a length, and what it counts.
fn check_lengths(operation: &str, (len, of): (usize, &str), (other_len, other_of): (usize, &str)) -> Result<()> {
    if len == other_len {
        return Ok(());
    }
    Err(invalid(format!("cannot {operation}: {len} {of} and {other_len} {other_of}; the lengths must be equal")))
}
