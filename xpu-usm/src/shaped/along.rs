//! Reductions and scans along one axis of a view.
//!
//! A reduction sees its view as three axes, of which it combines the middle one. That is cut into parts, which are reduced side by
//! side, and then their totals are, until one is left. So any shape fills the device, and a float sum loses little.

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Data, Function, NdSlice, Numeric, Tile, kernel, op, stages::Strided};

use super::NdView;
use crate::{
    UsmVec,
    chain::{Segments, narrowed},
    element::invalid,
};

/// The most elements that one lane combines in a row.
const MAX_RUN: usize = 64;

/// Part `p` has `run` elements, which are `step` apart from `p * start` on, or as many of those as exist.
#[kernel]
fn part_totals<T: Data, U: Data>(
    #[item] total: &mut U,
    #[index] [outer, part, inner]: [usize; 3],
    x: &NdSlice<T, 3>,
    [start, step, run]: [usize; 3],
    identity: U,
    add: impl Fn(U, T) -> U,
) {
    let (first, len) = (part * start, x.shape()[1]);
    let is_whole = first + (run - 1) * step < len;
    let count = if is_whole { run } else { (len - first).div_ceil(step) };
    *total = (0..count).fold(identity, |total, number| add(total, x[[outer, first + number * step, inner]]));
}

/// The sums of `run` tiles of each row.
#[kernel]
fn row_sums<T: Numeric, const R: usize, const C: usize>(
    #[tile] totals: &mut Tile<T::Wide, R, 1>,
    #[index] [rows, part]: [usize; 2],
    x: &NdSlice<T, 2>,
    run: usize,
) {
    let mut sums = Tile::<T::Wide, R, C>::zeros();
    for number in part * run..x.shape()[1].div_ceil(C).min(part * run + run) {
        sums += x.tile::<R, C>([rows, number]).cast();
    }
    *totals = sums.row_sums();
}

/// The sums of `run` tiles of each column.
#[kernel]
fn column_sums<T: Numeric, const R: usize, const C: usize>(
    #[tile] totals: &mut Tile<T::Wide, 1, C>,
    #[index] [outer, part, columns]: [usize; 3],
    x: &NdSlice<T, 3>,
    run: usize,
) {
    let mut sums = Tile::<T::Wide, R, C>::zeros();
    for number in part * run..x.shape()[1].div_ceil(R).min(part * run + run) {
        sums += x.tile::<R, C>([outer, number, columns]).cast();
    }
    *totals = sums.column_sums();
}

impl<T: Data> NdView<'_, T, 3> {
    /// The lanes that it takes to keep the device busy.
    fn busy(&self) -> usize {
        self.queue().device().info().compute_units().unwrap_or(1) as usize * 2048
    }

    /// One round of a reduction of the middle axis. Gives the totals and the new length of that axis.
    fn part_totals<U: Data>(
        self,
        (identity, commutes): (U, bool),
        add: impl Function<(U, T), Result = U>,
    ) -> Result<(UsmVec<U>, usize)> {
        let [outer, len, inner] = self.shape();
        // A further round costs a launch, so a few elements are not worth sharing out.
        let run = if len <= MAX_RUN { len } else { (self.len() / self.busy()).clamp(MAX_RUN / 2, MAX_RUN) };
        let parts = len.div_ceil(run);
        // Neighbouring lanes should read neighbouring elements.
        let [start, step] = if commutes && inner < 32 && self.queue().device().info().is_discrete_gpu() {
            [1, parts]
        } else {
            [run, 1]
        };
        let mut totals = UsmVec::unfilled(self.queue(), outer * parts * inner)?;
        part_totals::launch(
            self.queue(),
            totals.shaped_mut([outer, parts, inner])?,
            self,
            [start, step, run],
            identity,
            add,
        )?;
        Ok((totals, parts))
    }
}

impl<T: Numeric> NdView<'_, T, 3> {
    /// As [`part_totals`](Self::part_totals), for a sum. Its tiles fit the shape, and run along whichever axis is contiguous.
    fn part_sums(self) -> Result<(UsmVec<T::Wide>, usize)> {
        let [outer, len, inner] = self.shape();
        match (len, inner) {
            (..=8, _) | (_, 2..12) => {
                self.part_totals((T::Wide::ZERO, true), op!(|total: T::Wide, next: T| total + next as T::Wide))
            }
            (..256, 1) if outer > 1 => self.in_rows::<64, 8>(),
            (..8192, 1) if outer > 1 => self.in_rows::<4, 256>(),
            (_, 1) => self.in_rows::<1, 2048>(),
            (..=64, 512..) if outer * inner >= self.busy() => self.in_columns::<1, 1024>(),
            (_, ..32) => self.in_columns::<128, 16>(),
            _ => self.in_columns::<64, 64>(),
        }
    }

    /// For so many lines of so many tiles: the tiles in a part, and the parts in a line.
    fn cut(&self, lines: usize, tiles: usize) -> (usize, usize) {
        // A further round costs as much as a few tiles.
        let wanted = if tiles <= 8 { 1 } else { (self.busy() / 256 / lines).max(1) };
        let run = tiles.div_ceil(wanted.max(tiles.div_ceil(MAX_RUN))).max(4);
        (run, tiles.div_ceil(run))
    }

    fn in_rows<const R: usize, const C: usize>(self) -> Result<(UsmVec<T::Wide>, usize)> {
        let [outer, len, _] = self.shape();
        let (run, parts) = self.cut(outer.div_ceil(R), len.div_ceil(C));
        let mut totals = UsmVec::unfilled(self.queue(), outer * parts)?;
        row_sums::launch::<T, R, C>(
            self.queue(),
            totals.shaped_mut([outer, parts])?,
            self.reshape([outer, len])?,
            run,
        )?;
        Ok((totals, parts))
    }

    fn in_columns<const R: usize, const C: usize>(self) -> Result<(UsmVec<T::Wide>, usize)> {
        let [outer, len, inner] = self.shape();
        let (run, parts) = if R == 1 { (len, 1) } else { self.cut(outer * inner.div_ceil(C), len.div_ceil(R)) };
        let mut totals = UsmVec::unfilled(self.queue(), outer * parts * inner)?;
        column_sums::launch::<T, R, C>(self.queue(), totals.shaped_mut([outer, parts, inner])?, self, run)?;
        Ok((totals, parts))
    }
}

impl<T: Data, const N: usize> NdView<'_, T, N> {
    /// The number of elements before, along and after the axis.
    pub(super) fn around(&self, axis: usize) -> Result<[usize; 3]> {
        let shape = self.shape();
        let len = shape.get(axis).ok_or_else(|| invalid(format!("the shape {shape:?} has no axis {axis}")))?;
        Ok([shape[..axis].iter().product(), *len, shape[axis + 1..].iter().product()])
    }

    /// Reduces the axis by one round of `first`, and then by as many of `later` as it takes.
    fn in_rounds<U: Data>(
        &self,
        (axis, identity): (usize, U),
        first: impl Fn(NdView<'_, T, 3>) -> Result<(UsmVec<U>, usize)>,
        later: impl Fn(NdView<'_, U, 3>) -> Result<(UsmVec<U>, usize)>,
    ) -> Result<UsmVec<U>> {
        let shape @ [outer, _, inner] = self.around(axis)?;
        if self.is_empty() {
            return UsmVec::filled(self.queue(), outer * inner, identity);
        }
        let (mut totals, mut parts) =
            self.reshape(shape).map_or_else(|_| first(self.to_contiguous()?.shaped(shape)?), &first)?;
        while parts > 1 {
            (totals, parts) = later(totals.shaped([outer, parts, inner])?)?;
        }
        Ok(totals)
    }

    /// The elements along an axis combined in their order, as by [`Items::reduce`](crate::Items::reduce). The result has the other
    /// axes, in row-major order. Does not wait.
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn reduce_along(&self, axis: usize, identity: T, operator: impl BinaryOp<T>) -> Result<UsmVec<T>> {
        let round = |view: NdView<'_, T, 3>| view.part_totals((identity, false), operator);
        self.in_rounds((axis, identity), round, round)
    }

    /// The sums along an axis, as [`reduce_along`](Self::reduce_along) arranges them. Integers wrap, and 16-bit floats add up in `f32`.
    pub fn sum_along(&self, axis: usize) -> Result<UsmVec<T>>
    where
        T: Numeric,
    {
        let sums = self.in_rounds(
            (axis, T::Wide::ZERO),
            |view| view.part_sums(),
            |view| {
                // A wide type is its own wide type.
                view.part_sums().and_then(|(sums, parts)| Ok((sums.cast()?, parts)))
            },
        )?;
        narrowed(sums)
    }

    /// The view with the axis put last.
    pub(super) fn rows_along(&self, axis: usize) -> Result<Self> {
        let mut order = std::array::from_fn(|axis| axis);
        order[axis..].rotate_left(1);
        self.permute(order)
    }

    /// Scans the rows that the view has when the axis is put last, and puts it back.
    fn scan_along(
        &self,
        axis: usize,
        scan: impl FnOnce(Segments<'_, Strided<T>>) -> Result<UsmVec<T>>,
    ) -> Result<UsmVec<T>> {
        let ([outer, len, inner], rows) = (self.around(axis)?, self.rows_along(axis)?);
        if inner == 1 || self.is_empty() {
            return scan(rows.items().rows(len.max(1)));
        }
        let scanned = scan(rows.to_contiguous()?.shaped([self.len()])?.items().rows(len))?;
        scanned.shaped([outer, inner, len])?.t().to_contiguous()
    }

    /// As [`Items::inclusive_scan`](crate::Items::inclusive_scan), along an axis. The result has this shape, in row-major order.
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn inclusive_scan_along(&self, axis: usize, identity: T, operator: impl BinaryOp<T>) -> Result<UsmVec<T>> {
        self.scan_along(axis, |rows| rows.inclusive_scan(identity, operator))
    }

    /// As [`inclusive_scan_along`](Self::inclusive_scan_along), but each total leaves out the element at its own place.
    pub fn exclusive_scan_along(&self, axis: usize, identity: T, operator: impl BinaryOp<T>) -> Result<UsmVec<T>> {
        self.scan_along(axis, |rows| rows.exclusive_scan(identity, operator))
    }
}
