//! Lowers the matrix products of a group. Each lane keeps the sums at its own [places](super::layout) in registers.

use xpu_core::ComputeCapability;

use super::{Machine, groups::Group, layout::Layout, placement::Placement, reductions, staging::Staged, wide};
use crate::ir::{self, *};

/// The most multiplications of a lane's in a row, before they become a loop.
const MAX_UNROLLED: usize = 1024;

/// What computes a kernel's products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    /// Each lane by itself, from a few rows and columns that it loads.
    Lane,
    /// The tensor cores, for each sub-group.
    Warp,
    /// Those of Hopper, for each four.
    WarpGroup,
    /// Intel's matrix units, for each sub-group of so many lanes.
    Systolic(usize),
}

/// A closure that is one.
#[derive(Clone, Copy)]
pub(super) struct Product {
    /// An element of each tile.
    pub(super) sum: Address,
    pub(super) factors: [Address; 2],
    pub(super) shape: [usize; 2],
    pub(super) depth: usize,
    /// The type of the factors' elements, and that of the sums.
    pub(super) ty: Scalar,
    pub(super) sum_ty: Scalar,
}

impl Unit {
    /// The best that all these products fit.
    pub(super) fn of(products: &[Product], machine: Machine) -> Self {
        let fit = |rows: usize| {
            let fits =
                |own: &Product| own.shape[0].is_multiple_of(rows) && (own.shape[1] | own.depth).is_multiple_of(16);
            products.iter().all(|own| own.ty.is_half() && own.sum_ty == Scalar::F32 && fits(own))
        };
        match machine.card {
            Some(card) if card == ComputeCapability::new(9, 0) && fit(64) => Self::WarpGroup,
            Some(card) if card >= ComputeCapability::new(8, 0) && fit(16) => Self::Warp,
            _ => machine.systolic.filter(|_| fit(8)).map_or(Self::Lane, Self::Systolic),
        }
    }

    /// Whether it is one of NVIDIA's, which take swizzled factors, and a left one from registers too.
    pub(super) fn is_nvidias(self) -> bool {
        matches!(self, Self::Warp | Self::WarpGroup)
    }
}

impl Product {
    /// Gives `None` also for one with a single row, column or step, and for one whose tiles lie inside something else.
    pub(super) fn of(program: &Program, parallel: &Parallel) -> Option<Self> {
        let (Tiling { shape, depth, .. }, body) = (parallel.tile?, &parallel.closure.body);
        let load = |statement: &Statement| {
            if let Statement::Load(vars, at) = statement { Some((*at, program.variable(vars[0]).ty)) } else { None }
        };
        let [(left, ty), (right, _), (sum, sum_ty)] = Vec::from_iter(body.iter().filter_map(load))[..] else {
            return None;
        };
        let is_whole = |at: &Address| {
            at.row.and(at.element).and(at.memory()).is_some_and(|memory| program.memory(memory).is_one_tile)
        };
        let is_plain = [left, right, sum].iter().all(is_whole) && !ir::any(body, Statement::is_check);
        Some(Self { sum, factors: [left, right], shape, depth: depth.filter(|_| is_plain)?, ty, sum_ty })
    }

    /// The shape of the left factor, or of the right one.
    pub(super) fn shape_of(&self, side: usize) -> [usize; 2] {
        ordered(side, self.shape[side], self.depth)
    }
}

/// A factor's row and column, from its place along the sum's axis and along the inner dimension.
fn ordered<T>(side: usize, outer: T, inner: T) -> [T; 2] {
    if side == 0 { [outer, inner] } else { [inner, outer] }
}

/// Makes an ordinary closure of a product's, with a loop in it.
pub(super) fn as_loop(program: &mut Program, parallel: &mut Parallel) {
    let Some(depth) = parallel.tile.as_mut().and_then(|tile| tile.depth.take()) else { return };
    let step = Part {
        inputs: parallel.closure.inputs.split_off(2),
        body: std::mem::take(&mut parallel.closure.body),
        outputs: Vec::new(),
    };
    parallel.closure.body = program.nested(|program| {
        program.counted([0, depth, 1].map(Operand::u64), Hint::None, |program, index| {
            drop(program.inline(&step, &[index]))
        });
    });
}

/// One product as a lane sees it.
struct Work<'a> {
    product: &'a Product,
    placement: &'a Placement,
    lane: Operand,
    /// What each of its slots adds to its first row, and to its first column.
    slots: [Vec<usize>; 2],
    /// For each slot in row-major order.
    sums: &'a [Var],
}

impl Group {
    /// The address of each of this lane's sums.
    fn places_of_sums(&self, program: &mut Program, placement: &Placement, product: &Product) -> Vec<Address> {
        let [rows, columns] = [0, 1].map(|axis| placement.layout.places(program, self.lane, axis, product.shape[axis]));
        let at = |own: Option<Element>, [index, _]: [Operand; 2]| own.map(|own| Element { index, ..own });
        let address = |(number, (&row, &column))| match product
            .sum
            .memory()
            .filter(|memory| placement.spread.contains_key(memory))
        {
            Some(memory) => Address::of(memory, product.sum_ty.size()).plus(number * product.sum_ty.size()),
            None => Address { row: at(product.sum.row, row), element: at(product.sum.element, column), ..product.sum },
        };
        rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))).enumerate().map(address).collect()
    }

    /// Runs `inside` while this lane's sums are in mutable variables.
    pub(super) fn with_sums(
        &mut self,
        program: &mut Program,
        placement: &Placement,
        product: &Product,
        inside: impl FnOnce(&mut Self, &mut Program, Vec<Var>),
    ) {
        let places = self.places_of_sums(program, placement, product);
        let sums = Vec::from_iter(places.iter().map(|&place| {
            let old = program.load(product.sum_ty, place);
            program.declare("sum", old)
        }));
        inside(self, program, sums.clone());
        for (place, new) in places.into_iter().zip(reductions::get(program, &sums)) {
            program.store(place, new);
        }
    }

    pub(super) fn multiply(&mut self, program: &mut Program, placement: &Placement, product: &Product) {
        let run = |group: &mut Self, program: &mut Program, sums: Vec<Var>| {
            let slots = [0, 1].map(|axis| placement.layout.slots(axis, product.shape[axis]));
            let work = Work { product, placement, lane: group.lane, slots, sums: &sums };
            match placement.unit {
                Unit::Lane => work.by_lanes(program),
                Unit::Systolic(lanes) => work.by_systolic_arrays(program, lanes),
                Unit::Warp => work.by_warps(program),
                Unit::WarpGroup => work.by_warp_groups(program, group.running_sums.is_some()),
            }
        };
        match self.running_sums.clone() {
            Some(sums) => run(self, program, sums),
            None => self.with_sums(program, placement, product, run),
        }
    }
}

impl Work<'_> {
    fn staged(&self, side: usize) -> Option<&Staged> {
        self.placement.staged.get(&self.product.factors[side].memory()?)
    }

    /// Along this axis, the first place of the lanes whose numbers differ from this one's only in so many low bits.
    fn first(&self, program: &mut Program, axis: usize, low_bits: u32) -> Operand {
        let bits = self.placement.layout.lane_bits(axis, self.product.shape[axis]);
        Layout::gather(program, self.lane, bits.filter(|(bit, _)| *bit >= low_bits))
    }

    /// For each slot along the side's axis, its factor's elements for `run` steps from `step + more` on.
    fn elements(
        &self,
        program: &mut Program,
        side: usize,
        (step, more): (Operand, usize),
        run: usize,
    ) -> Vec<Vec<Operand>> {
        let (Product { ty, sum_ty, .. }, slots, first) =
            (*self.product, &self.slots[side], self.first(program, side, 0));
        let Some(staged) = self.staged(side) else { return Vec::new() };
        let mut load = |outer: usize, inner: usize, len: usize| {
            let address = staged.address(
                program,
                self.product.factors[side],
                ordered(side, first, step),
                ordered(side, outer, more + inner),
            );
            let fields = Vec::from_iter((0..len).map(|number| (number * ty.size(), ty)));
            let values = match len * ty.size() {
                bytes @ 4.. if len > 1 => wide::load(program, address, bytes, &fields),
                _ => fields.iter().map(|&(offset, _)| program.load(ty, address.plus(offset))).collect(),
            };
            Vec::from_iter(values.into_iter().map(|value| program.cast(value, sum_ty)))
        };
        if staged.is_transposed == (side == 1) {
            return slots.iter().map(|&slot| load(slot, 0, run)).collect();
        }
        let is_run =
            |len: &usize| len * ty.size() <= wide::MAX_BYTES && slots.len() % len == 0 && slots[len - 1] == len - 1;
        let (len, mut all) = ([4, 2].into_iter().find(is_run).unwrap_or(1), vec![Vec::new(); slots.len()]);
        for inner in 0..run {
            let line = Vec::from_iter(slots.iter().step_by(len).flat_map(|&slot| load(slot, inner, len)));
            all.iter_mut().zip(line).for_each(|(own, value)| own.push(value));
        }
        all
    }

    fn by_lanes(&self, program: &mut Program) {
        let Product { depth, ty, .. } = *self.product;
        let run = (1 << depth.trailing_zeros().min(2)).min(wide::MAX_BYTES / ty.size());
        // In a loop, each round would work out the addresses in swizzled factors afresh.
        let most = MAX_UNROLLED << u8::from(self.placement.has_maps);
        // A round's first step must have no bit in common with those within it.
        let divides = |steps: usize| steps == depth || (steps.is_power_of_two() && depth.is_multiple_of(steps));
        let fits = |steps: &usize| divides(*steps) && steps * self.sums.len() <= most;
        let steps = (1..=depth / run).map(|runs| runs * run).rfind(fits).unwrap_or(run);
        let round = |program: &mut Program, step: Operand| {
            for more in (0..steps).step_by(run) {
                let [left, right] = [0, 1].map(|side| self.elements(program, side, (step, more), run));
                // What is loaded for several steps at once is used up a column at a time, which needs fewer registers.
                let mut order = Vec::from_iter(
                    (0..run).flat_map(|inner| self.sums.iter().enumerate().map(move |own| (inner, own))),
                );
                if self.staged(1).is_some_and(|staged| staged.is_transposed) {
                    order.sort_by_key(|(_, (number, _))| number % right.len());
                }
                for (inner, (number, &sum)) in order {
                    let old = program.get(sum);
                    let new = program.multiply_add(
                        left[number / right.len()][inner],
                        right[number % right.len()][inner],
                        old,
                    );
                    program.set(sum, new);
                }
            }
        };
        if steps == depth {
            round(program, Operand::u32(0))
        } else {
            program.counted([0, depth, steps].map(Operand::u32), Hint::Cold, round)
        }
    }

    /// So many pairs of a factor's elements along the inner dimension, from a lane's own place plus constants. Both are given
    /// along the sum's axis, and then along that dimension.
    fn pairs(
        &self,
        program: &mut Program,
        side: usize,
        own: [Operand; 2],
        more: [usize; 2],
        count: usize,
    ) -> Vec<Operand> {
        let Some(staged) = self.staged(side) else { return Vec::new() };
        let address = |program: &mut Program, inner: usize| {
            let (own, more) = (ordered(side, own[0], own[1]), ordered(side, more[0], more[1] + inner));
            staged.address(program, self.product.factors[side], own, more)
        };
        let mut all = Vec::new();
        while all.len() < count {
            if staged.is_transposed == (side == 1) {
                let fields = Vec::from_iter((0..count.min(4)).map(|pair| (4 * pair, Scalar::U32)));
                let first = address(program, 2 * all.len());
                all.extend(wide::load(program, first, 4 * fields.len(), &fields));
            } else {
                let places = [0, 1].map(|half| address(program, 2 * all.len() + half));
                let halves = places.map(|place| program.load(self.product.ty, place));
                all.push(program.apply(Operation::Pack, halves));
            }
        }
        all
    }

    fn by_systolic_arrays(&self, program: &mut Program, lanes: usize) {
        let (Product { ty, factors, depth, .. }, Some(staged)) = (*self.product, self.staged(0)) else { return };
        let ([top, column], low) = ([0, 1].map(|axis| self.first(program, axis, 0)), lanes.ilog2());
        let inner = Layout::gather(program, self.lane, (0..low).map(|bit| (bit, bit + 4 - low)));
        for step in (0..depth).step_by(16) {
            let of_row = |&row: &usize| match lanes {
                8 => self.pairs(program, 0, [top, inner], [row, step], 1)[0],
                _ => {
                    let place = staged.address(program, factors[0], [top, inner], [row, step]);
                    program.load(ty, place)
                }
            };
            let lefts = Vec::from_iter(self.slots[0].iter().map(of_row));
            for (number, &slot) in self.slots[1].iter().enumerate() {
                let pairs = self.pairs(program, 1, [column, Operand::u32(0)], [slot, step], 8);
                for (rows, &left) in lefts.as_chunks().0.iter().enumerate() {
                    let sums = std::array::from_fn(|row| self.sums[(8 * rows + row) * self.slots[1].len() + number]);
                    let right = std::array::from_fn(|pair| pairs[pair]);
                    program.matrix(Matrix::Systolic { ty, lanes, sums, left, right });
                }
            }
        }
    }

    /// The sums of these 16 rows among the lane's, for each of these runs of 8 columns, in the order of the tensor cores.
    fn block(&self, rows: usize, eights: std::ops::Range<usize>) -> Vec<Var> {
        let at = |eight: usize, own: usize| self.sums[(2 * rows + own / 2) * self.slots[1].len() + 2 * eight + own % 2];
        eights.flat_map(|eight| (0..4).map(move |own| at(eight, own))).collect()
    }

    /// The words of 16 × 16 elements of a factor: of these 16 among the lane's along its axis, from this step on.
    fn words(&self, program: &mut Program, side: usize, sixteens: usize, step: usize) -> [Operand; 4] {
        let (tile, ty) = (self.product.factors[side], self.product.ty);
        let Some(staged) = self.staged(side) else {
            // A left factor in registers lies as sums do.
            let first = tile.memory().map_or(tile, |memory| Address::of(memory, 2));
            return std::array::from_fn(|word| {
                let slot = (2 * sixteens + word % 2) * self.product.depth / 4 + step / 4 + word / 2 * 2;
                let halves = [0, 1].map(|half| program.load(ty, first.plus(2 * (slot + half))));
                program.apply(Operation::Pack, halves)
            });
        };
        // A lane's lowest bits choose a line of a block, and the next two the block.
        let is_along = staged.is_transposed == (side == 1);
        let [outer, inner] = [(3 + side as u32, is_along), (4 - side as u32, !is_along)].map(|(bit, has_lines)| {
            Layout::gather(program, self.lane, (0..3).filter(|_| has_lines).map(|low| (low, low)).chain([(bit, 3)]))
        });
        let first = self.first(program, side, 5);
        let (outer, more) = (program.apply(Operation::Or, [first, outer]), self.slots[side][sixteens * [2, 4][side]]);
        let row = staged.address(program, tile, ordered(side, outer, inner), ordered(side, more, step));
        let words = [(); 4].map(|()| program.new_var(Scalar::U32));
        program.matrix(Matrix::Load { words, row, is_transposed: !is_along });
        words.map(Operand::Var)
    }

    fn by_warps(&self, program: &mut Program) {
        for step in (0..self.product.depth).step_by(16) {
            let lefts = Vec::from_iter((0..self.slots[0].len() / 2).map(|rows| self.words(program, 0, rows, step)));
            for columns in 0..self.slots[1].len() / 4 {
                let words = self.words(program, 1, columns, step);
                for (rows, &left) in lefts.iter().enumerate() {
                    for (&sums, &right) in
                        self.block(rows, 2 * columns..2 * columns + 2).as_chunks().0.iter().zip(words.as_chunks().0)
                    {
                        program.matrix(Matrix::WarpProduct { ty: self.product.ty, sums, left, right });
                    }
                }
            }
        }
    }

    /// If it `runs_on`, it only waits for the product before it.
    fn by_warp_groups(&self, program: &mut Program, runs_on: bool) {
        let (first, zero, mut all) = (self.first(program, 0, 7), Operand::u32(0), Vec::new());
        let panel =
            |program: &mut Program, side: usize, own: Operand, more: [usize; 2]| {
                let staged = self.staged(side)?;
                Some(staged.panel(
                    staged.address(program, self.product.factors[side], ordered(side, own, zero), more),
                    1 - side,
                ))
            };
        for step in (0..self.product.depth).step_by(16) {
            for (rows, &row) in self.slots[0].iter().step_by(2).enumerate() {
                let left = panel(program, 0, first, [row, step])
                    .map_or_else(|| Left::Words(self.words(program, 0, rows, step)), Left::Shared);
                // One instruction takes at most 256 columns.
                for column in (0..self.product.shape[1]).step_by(256) {
                    let sums = self.block(rows, column / 8..self.product.shape[1].min(column + 256) / 8);
                    let right = panel(program, 1, zero, [step, column]);
                    all.extend(right.map(|right| Matrix::GroupProduct {
                        ty: self.product.ty,
                        sums,
                        adds: true,
                        left: left.clone(),
                        right,
                    }));
                }
            }
        }
        let around = [Matrix::Begin].into_iter().chain(all).chain([Matrix::Commit, Matrix::Await(runs_on.into())]);
        around.for_each(|matrix| program.matrix(matrix));
    }
}
