//! The check of a caller's segment offsets.

use xpu_core::Result;
use xpu_kernel::{Atomic, kernel};

use crate::{UsmSlice, UsmVec};

/// Offsets, and what a kernel has found out about them.
pub(super) struct Offsets<'a> {
    pub(super) all: UsmSlice<'a, usize>,
    /// One element, which is not 0 if the offsets are bad. Segments could then overlap, and take quadratic time, so a kernel
    /// looks here first. By that its results also inherit the check's fault.
    pub(super) are_bad: UsmVec<u32>,
}

impl<'a> Offsets<'a> {
    /// Checks that they ascend, and end within `len` elements. It waits only if they make no segment, since an empty result
    /// could not report the fault.
    pub(super) fn check(all: UsmSlice<'a, usize>, len: usize) -> Result<Self> {
        let mut are_bad = UsmVec::zeroed(all.queue, 1)?;
        check_offsets::launch(all.queue, all.len(), all, len, &mut are_bad)?;
        if all.len() == 1 {
            are_bad.wait()?;
        }
        Ok(Self { all, are_bad })
    }
}

#[kernel]
fn check_offsets(#[index] number: usize, offsets: &[usize], len: usize, are_bad: &[Atomic<u32>]) {
    if offsets[number] > len || offsets[number] < offsets[number.saturating_sub(1)] {
        are_bad[0].fetch_or(1);
        panic!("the offsets of a segment are out of order, or past the end");
    }
}
