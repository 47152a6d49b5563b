//! How the places of a tile are dealt to the lanes of a group.
//!
//! Each bit of a lane's number is one bit of the row or of the column. The other bits of those number the lane's *slots*. One
//! layout serves tiles of every shape. Where a tile is too small for a lane's bit, the lanes that differ in it have the same
//! places. So a lane has the elements of a single column for just the rows that it has of a whole tile, which makes
//! broadcasts free.

use crate::ir::{Operation::*, *};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    /// For each bit of a lane's number, from the lowest, an axis and the bit of it.
    pub(super) bits: Vec<(usize, u32)>,
}

/// The bits of a lane's number that lie within a sub-group, on most GPUs. Those lanes should touch neighbouring memory.
const NEAR: usize = 5;

fn bits_for(len: usize) -> u32 {
    len.next_power_of_two().ilog2()
}

impl Layout {
    /// Neighbouring lanes have neighbours along the axis `fastest`, and each lane has a run along the other.
    pub(super) fn new(shape: [usize; 2], lanes: usize, fastest: usize) -> Self {
        let (slow, count) = (1 - fastest, lanes.ilog2() as usize);
        let of = |axis: usize| (0..bits_for(shape[axis])).map(move |bit| (axis, bit));
        let mut bits = Vec::from_iter(of(fastest).chain(of(slow)).take(NEAR.min(count)));
        // Lanes that are left over have no place of their own in any tile.
        let far =
            of(slow).rev().chain(of(fastest)).filter(|bit| !bits.contains(bit)).chain((32..).map(|bit| (slow, bit)));
        bits.extend(Vec::from_iter(far.take(count - bits.len())));
        Self { bits }
    }

    /// The same along the last axis, but with no lane that lacks a place in any slot.
    pub(super) fn of_whole_places(shape: [usize; 2], lanes: usize) -> Self {
        let of = |axis: usize| (0..shape[axis].trailing_zeros()).map(move |bit| (axis, bit));
        Self { bits: of(1).chain(of(0)).chain((32..).map(|bit| (0, bit))).take(lanes.ilog2() as usize).collect() }
    }

    /// The layout of the tensor cores' [sums](Matrix), with at most so many lanes. Each sub-group takes a part of the rows, and
    /// unless it needs `whole_rows`, of the columns.
    pub(super) fn for_tensor_cores(shape: [usize; 2], most: usize, whole_rows: bool) -> Self {
        Self::of_sub_groups(vec![(1, 1), (1, 2), (0, 0), (0, 1), (0, 2)], [4; 2], shape, most, whole_rows)
    }

    /// The same for Intel's matrix units, whose sub-groups have so many lanes.
    pub(super) fn for_systolic_arrays(shape: [usize; 2], most: usize, lanes: usize) -> Self {
        let columns = Vec::from_iter((0..lanes.ilog2()).map(|bit| (1, bit)));
        Self::of_sub_groups(columns, [3, lanes.ilog2()], shape, most, false)
    }

    /// Takes the bits of the lanes in a sub-group, and for each axis the lowest bit in which sub-groups may differ.
    fn of_sub_groups(
        mut bits: Vec<(usize, u32)>,
        mut next: [u32; 2],
        shape: [usize; 2],
        most: usize,
        whole_rows: bool,
    ) -> Self {
        let left = |next: [u32; 2], axis: usize| {
            shape[axis].trailing_zeros().saturating_sub(next[axis]) * u32::from(axis == 0 || !whole_rows)
        };
        while let Some(axis) = [1, 0]
            .into_iter()
            .max_by_key(|&axis| left(next, axis))
            .filter(|&axis| left(next, axis) > 0 && 2 << bits.len() <= most)
        {
            bits.push((axis, next[axis]));
            next[axis] += 1;
        }
        Self { bits }
    }

    /// A layout in which each lane has about as many rows as columns. Along an axis with `runs`, it has up to four neighbours.
    pub(super) fn in_blocks(shape: [usize; 2], lanes: usize, runs: [bool; 2]) -> Self {
        let (room, mut counts) = (shape.map(usize::trailing_zeros), [0; 2]);
        for _ in 0..lanes.ilog2() {
            let axis = usize::from(room[1] - counts[1] >= room[0] - counts[0]);
            counts[axis] = room[axis].min(counts[axis] + 1);
        }
        let of = |axis: usize| {
            let first = if runs[axis] { (room[axis] - counts[axis]).min(2) } else { 0 };
            (first..first + counts[axis]).map(move |bit| (axis, bit))
        };
        // A sub-group has eight lanes across.
        let bits = of(1).take(3).chain(of(0)).chain(of(1).skip(3)).chain((32..).map(|bit| (0, bit)));
        Self { bits: bits.take(lanes.ilog2() as usize).collect() }
    }

    /// The bits of a lane's number, each with its bit of this axis, if that is so long.
    pub(super) fn lane_bits(&self, axis: usize, len: usize) -> impl Iterator<Item = (u32, u32)> {
        let is_used = move |&(_, &(own, bit)): &(u32, &(usize, u32))| own == axis && bit < bits_for(len);
        (0..).zip(&self.bits).filter(is_used).map(|(number, &(_, bit))| (number, bit))
    }

    fn mask(&self, axis: usize, len: usize) -> usize {
        self.lane_bits(axis, len).map(|(_, bit)| 1 << bit).sum()
    }

    /// What each slot adds to its lane's first place along the axis.
    pub(super) fn slots(&self, axis: usize, len: usize) -> Vec<usize> {
        let mask = self.mask(axis, len);
        (0..len).filter(|offset| offset & mask == 0).collect()
    }

    /// A `u32` that has these bits of the lane's number in these places.
    pub(super) fn gather(program: &mut Program, lane: Operand, bits: impl IntoIterator<Item = (u32, u32)>) -> Operand {
        let (mut masks, mut all) = (std::collections::BTreeMap::new(), Operand::u32(0));
        bits.into_iter().for_each(|(from, to)| *masks.entry(to as i32 - from as i32).or_insert(0) |= 1 << from);
        for (shift, mask) in masks {
            let own = program.apply_constant(And, lane, mask);
            let moved = program.apply_constant(if shift < 0 { Shr } else { Shl }, own, shift.unsigned_abs() as usize);
            all = program.apply(Or, [all, moved]);
        }
        all
    }

    /// For each slot, the lane's place along the axis as a `u64`, and whether that is below `len`.
    pub(super) fn places(&self, program: &mut Program, lane: Operand, axis: usize, len: usize) -> Vec<[Operand; 2]> {
        let first = Self::gather(program, lane, self.lane_bits(axis, len));
        let (wide, most) = (program.cast(first, Scalar::U64), self.mask(axis, len));
        let place = |offset: usize| {
            let exists =
                if offset + most < len { Operand::TRUE } else { program.apply_constant(Lt, first, len - offset) };
            [program.apply_constant(Add, wide, offset), exists]
        };
        self.slots(axis, len).into_iter().map(place).collect()
    }

    /// How many lanes have places of their own in a tile of this shape, if each of those has one in every slot.
    pub(super) fn sharers(&self, shape: [usize; 2]) -> Option<usize> {
        let count = |axis: usize| 1 << self.lane_bits(axis, shape[axis]).count();
        (0..2).all(|axis| self.slots(axis, shape[axis]).len() * count(axis) == shape[axis]).then(|| count(0) * count(1))
    }

    /// Whether this lane is the first of those that have the same places in a tile of this shape.
    pub(super) fn is_first(&self, program: &mut Program, lane: Operand, shape: [usize; 2]) -> Operand {
        let used: usize =
            (0..2).flat_map(|axis| self.lane_bits(axis, shape[axis])).map(|(number, _)| 1 << number).sum();
        let unused = program.apply_constant(And, lane, ((1 << self.bits.len()) - 1) & !used);
        program.apply_constant(Eq, unused, 0)
    }
}
