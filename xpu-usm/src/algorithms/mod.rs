//! Reductions, scans, selections, permutations and sorts, for vectors, views and chains.
//!
//! Each is written once, in the kernel language, for any element and operator. A built-in method is the same kernel with a fixed
//! operator. Most are written for each lane, and so are `unsafe`; the interpreter checks them for races and bounds.
//!
//! Such a kernel has two paths. On a GPU the lanes of a work-group go through a tile together. On a CPU a work-group has one lane,
//! which goes through a long part alone. [`groups`] chooses between them. Only lengths decide how the work is divided, so no result
//! depends on the number of threads.

pub(crate) mod extremes;
pub(crate) mod groups;
mod histogram;
mod iota;
pub(crate) mod keys;
pub(crate) mod partition;
mod permute;
mod pieces;
mod runs;
mod scan;
mod sort;
mod sweep;
pub(crate) mod top;
pub(crate) mod totals;

pub use permute::ElementIndex;
use xpu_core::Result;

use crate::element::invalid;

/// Evaluates the body with `$word` as the widest unsigned integer that each `$element` is made of, and aligned for.
macro_rules! in_words {
    ($element:ty, |$word:ident| $body:expr) => {
        if const { align_of::<$element>() == 1 } {
            type $word = u8;
            $body
        } else if const { align_of::<$element>() == 2 } {
            type $word = u16;
            $body
        } else if const { align_of::<$element>() == 4 } {
            type $word = u32;
            $body
        } else {
            type $word = u64;
            $body
        }
    };
}
use in_words;

/// Each side is a length, and what it counts.
fn check_lengths(operation: &str, (len, of): (usize, &str), (other_len, other_of): (usize, &str)) -> Result<()> {
    if len == other_len {
        return Ok(());
    }
    Err(invalid(format!("cannot {operation}: {len} {of} and {other_len} {other_of}; the lengths must be equal")))
}
