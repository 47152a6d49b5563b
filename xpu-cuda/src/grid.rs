//! From an OpenCL range to CUDA's grids.
//!
//! A grid has no offset, and at most 65,535 blocks in y and z. So a kernel that was OpenCL C takes a [`Range`] as a
//! hidden last parameter, and a range that is too large runs as several grids.

use xpu_core::{Error, NdRange, Result};

/// The size of work-group to aim for where a launch names none.
const USUAL_GROUP: usize = 256;

/// What the work-item functions of `ptx/prelude.cl` read. Stored binaries rely on its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub(crate) offset: [u64; 3],
    /// The first work-group of this grid.
    pub(crate) first: [u32; 3],
    /// The work-groups of the whole range.
    pub(crate) groups: [u32; 3],
    pub(crate) dimensions: u32,
}

impl Range {
    pub(crate) const BYTES: usize = 56;

    /// Core has checked that `local` divides the range.
    #[inline]
    pub(crate) fn new(range: &NdRange, local: [usize; 3]) -> Result<Self> {
        let (global, mut groups) = (range.global(), [1; 3]);
        for axis in 0..range.dimensions() {
            let count = global[axis] / local[axis];
            groups[axis] = count.try_into().map_err(|_| {
                Error::invalid(format!("{count} work-groups in dimension {axis} exceed 32 bits; use larger groups"))
            })?;
        }
        let offset = range.offset().map(|offset| offset as u64);
        Ok(Self { offset, first: [0; 3], groups, dimensions: range.dimensions() as u32 })
    }

    /// The bytes of the parameter, for a little-endian device.
    #[inline]
    pub(crate) fn words(&self) -> [u64; Self::BYTES / 8] {
        let Self { offset: [x, y, z], first, groups, dimensions } = *self;
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [x, y, z, pair(first[0], first[1]), pair(first[2], groups[0]), pair(groups[1], groups[2]), dimensions.into()]
    }

    /// Calls `launch` with each part of the range that fits a grid, and with the size of that grid.
    #[inline]
    pub(crate) fn for_each_grid(
        self,
        max_grid: [u32; 3],
        mut launch: impl FnMut(Self, [u32; 3]) -> Result<()>,
    ) -> Result<()> {
        let mut first = [0; 3];
        loop {
            let grid: [u32; 3] = std::array::from_fn(|axis| max_grid[axis].min(self.groups[axis] - first[axis]));
            launch(Self { first, ..self }, grid)?;
            // Counts on like an odometer, with x fastest.
            let Some(axis) = (0..3).find(|&axis| first[axis] + grid[axis] < self.groups[axis]) else { return Ok(()) };
            first[axis] += grid[axis];
            first[..axis].fill(0);
        }
    }
}

/// A local size that divides `global`, for a kernel that allows `max_group` items. Whole warps along x come first,
/// since they read memory best.
pub(crate) fn choose_local(global: [usize; 3], max_group: usize, max_block: [usize; 3], warp: usize) -> [usize; 3] {
    let mut room = USUAL_GROUP.min(max_group).max(1);
    std::array::from_fn(|axis| {
        let (items, most) = (global[axis], room.min(max_block[axis]));
        let divides = |size: &usize| items.is_multiple_of(*size);
        let whole_warps = || (1..=most / warp.max(1)).rev().map(|warps| warps * warp).find(divides);
        let size = match items <= most {
            true => items.max(1),
            false => whole_warps().or_else(|| (1..=most).rev().find(divides)).unwrap_or(1),
        };
        room /= size;
        size
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grids_cover_each_group_once() {
        for groups in [[1, 1, 1], [4, 3, 2], [9, 7, 5], [5, 1, 6]] {
            let (range, mut seen) = (Range::new(&NdRange::from(groups), [1; 3]).unwrap(), Vec::new());
            let note = |Range { first, .. }, grid: [u32; 3]| {
                assert!(grid[0] <= 4 && grid[1] <= 3 && grid[2] <= 2);
                let axis = |axis: usize| first[axis]..first[axis] + grid[axis];
                seen.extend(axis(0).flat_map(|x| axis(1).flat_map(move |y| axis(2).map(move |z| [x, y, z]))));
                Ok(())
            };
            range.for_each_grid([4, 3, 2], note).unwrap();
            let count = seen.len();
            seen.sort_unstable();
            seen.dedup();
            assert_eq!([count, seen.len()], [groups.iter().product::<usize>(); 2]);
            assert_eq!(seen.last(), Some(&range.groups.map(|count| count - 1)));
        }
    }

    #[test]
    fn a_chosen_local_size_divides_the_range_and_keeps_to_the_limits() {
        let choose = |global, max_group| choose_local(global, max_group, [1024, 1024, 64], 32);
        assert_eq!(choose([1 << 20, 1, 1], 1024), [256, 1, 1]);
        assert_eq!(choose([960, 1, 1], 1024), [192, 1, 1]);
        assert_eq!(choose([1000, 1, 1], 1024), [250, 1, 1]);
        assert_eq!(choose([10_007, 6, 1], 1024), [1, 6, 1]);
        assert_eq!(choose([1, 1, 4096], 1024), [1, 1, 64]);
        assert_eq!(choose([16, 100, 3], 96), [16, 5, 1]);
    }
}
