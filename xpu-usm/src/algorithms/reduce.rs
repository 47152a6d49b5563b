//! Sums and extremes. Each group leaves one record, and the host, which wants the result anyway, merges those.

use bytemuck::Pod;
use xpu_core::{NdRange, Result};
use xpu_kernel::Numeric;

use super::{
    host::{BLOCK, map_blocks},
    number::{Class, Classified},
    plan::{Division, GROUP, Plan},
    program::{Program, Recipe, reading, run_on_host},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, results::Results, view::for_readers};

/// The 16-byte loads that a work-item has in flight.
const ROWS: usize = 4;

for_readers! {
    /// The sum, or 0 if there are no elements. Waits for it.
    ///
    /// Integers wrap. Floats are added in an order that only the device and the length decide, so the result repeats
    /// bit for bit on one device. 16-bit floats add up in `f32`, as in [`Items::sum`](crate::Items::sum).
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let values = xpu_usm::UsmVec::from_slice(&queue, &[200u8, 50, 10])?;
    /// assert_eq!(values.slice(1..)?.sum()?, 60);
    /// assert_eq!(values.sum()?, 4);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn sum(&self) -> Result<T>
    where
        T: Numeric,
    {
        sum(self.view())
    }

    /// The least element or the first NaN, unless there are no elements. Waits for it.
    pub fn min(&self) -> Result<Option<T>>
    where
        T: Numeric,
    {
        extreme(self.view(), Extreme::Least)
    }

    /// The greatest element or the first NaN, unless there are no elements. Waits for it.
    pub fn max(&self) -> Result<Option<T>>
    where
        T: Numeric,
    {
        extreme(self.view(), Extreme::Greatest)
    }

    /// The first index of the least element or of a NaN, and that element. Waits for them.
    pub fn arg_min(&self) -> Result<Option<(usize, T)>>
    where
        T: Numeric,
    {
        indexed_extreme(self.view(), Extreme::Least)
    }

    /// The first index of the greatest element or of a NaN, and that element. Waits for them.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let values = xpu_usm::UsmVec::from_slice(&queue, &[-0.0f32, 2.5, -7.0, 2.5])?;
    /// assert_eq!(values.arg_max()?, Some((1, 2.5)));
    /// assert_eq!(values.slice(..0)?.arg_max()?, None);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn arg_max(&self) -> Result<Option<(usize, T)>>
    where
        T: Numeric,
    {
        indexed_extreme(self.view(), Extreme::Greatest)
    }
}

#[derive(Clone, Copy)]
enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    /// The bits to flip in an ordered key, so that the extreme has the least.
    fn inversion<T: Numeric>(self) -> u64 {
        match self {
            Self::Least => 0,
            Self::Greatest => T::ALL,
        }
    }
}

fn reducing(recipe: Recipe) -> Recipe {
    recipe.file(include_str!("cl/reduce.cl")).define("ROWS", ROWS)
}

fn summing<T: Numeric>(recipe: Recipe) -> Recipe {
    reducing(recipe).adding::<T>()
}

fn comparing<T: Numeric>(recipe: Recipe) -> Recipe {
    reducing(recipe).on_bits(size_of::<T>()).ordering::<T>()
}

/// # Safety
/// `program` is `reduce.cl` for `T`, its records are `R`s, and there is one for each group.
unsafe fn launch<T: Pod, R: Pod>(
    program: &Program,
    source: UsmSlice<'_, T>,
    (division, inversion): (Division, u64),
    records: UsmSliceMut<'_, R>,
) -> Result<()> {
    let (queue, (source, skip)) = (source.queue, reading(source));
    let args = (source, skip, division.len, division.span, inversion, records);
    // SAFETY: each group reads only the view, and writes its own record.
    unsafe { program.launch(queue, "reduce", division.groups, args) }
}

/// Records that cover the elements once. Waits for them.
///
/// # Safety
/// `program` is `reduce.cl` for `T`, and its records are `R`s.
unsafe fn records<T: Pod, R: Pod>(program: &Program, source: UsmSlice<'_, T>, inversion: u64) -> Result<Vec<R>> {
    let tile = GROUP * ROWS * 16 / size_of::<T>();
    let division = program.plan.divide(source.queue.device(), source.len(), tile);
    let mut records = Results::unfilled(source.queue, division.groups)?;
    // SAFETY: the caller's contract, and there is a record for each group.
    unsafe { launch(program, source, (division, inversion), records.view_mut()) }?;
    records.read()
}

/// The sum of each span, for a plan whose carries are counted.
pub(super) fn sums_of_spans<T: Numeric>(
    plan: &'static Plan,
    source: UsmSlice<'_, T>,
    spans: Division,
) -> Result<UsmVec<T>> {
    let program = Program::get(source.queue, plan, summing::<T>)?;
    let mut sums = UsmVec::unfilled(source.queue, spans.groups)?;
    // SAFETY: without a key, a record is a `T`.
    unsafe { launch(&program, source, (spans, 0), sums.view_mut()) }.map(|()| sums)
}

fn sum<T: Numeric>(source: UsmSlice<'_, T>) -> Result<T> {
    if const { T::IS_NARROW } {
        return source.items().sum();
    }
    let Some(plan) = Plan::of(source.queue) else {
        let mut sum = UsmVec::unfilled(source.queue, 1)?;
        let function = |_: &NdRange, source: &[T], sum: &mut [T]| {
            sum[0] = pairwise_sum(&map_blocks(source.chunks(BLOCK), sum_of_block))
        };
        run_on_host(source.queue, "sum", function, (source, &mut sum))?;
        return sum.get(0);
    };
    let program = Program::get(source.queue, plan, summing::<T>)?;
    // SAFETY: without a key, a record is a `T`.
    Ok(pairwise_sum(&unsafe { records::<T, T>(&program, source, 0) }?))
}

/// The compiler makes vectors of a loop over integers. Floats need many totals for that, each of few enough to stay exact.
fn sum_of_block<T: Numeric>(block: &[T]) -> T {
    const WAYS: usize = 32;
    if T::class() != Class::Float {
        return block.iter().copied().fold(T::zeroed(), T::plus);
    }
    if block.len() > 64 * WAYS {
        let (left, right) = block.split_at(block.len() / 2);
        return T::plus(sum_of_block(left), sum_of_block(right));
    }
    let (rows, rest) = block.as_chunks::<WAYS>();
    let mut totals = [T::zeroed(); WAYS];
    for row in rows {
        totals.iter_mut().zip(row).for_each(|(total, &number)| *total = T::plus(*total, number));
    }
    T::plus(pairwise_sum(&totals), pairwise_sum(rest))
}

/// Adding from left to right would lose small floats against a large sum.
fn pairwise_sum<T: Numeric>(numbers: &[T]) -> T {
    if numbers.len() <= 256 {
        return numbers.iter().copied().fold(T::zeroed(), T::plus);
    }
    let (left, right) = numbers.split_at(numbers.len() / 2);
    T::plus(pairwise_sum(left), pairwise_sum(right))
}

fn extreme<T: Numeric>(source: UsmSlice<'_, T>, which: Extreme) -> Result<Option<T>> {
    let Some(plan) = Plan::of(source.queue) else {
        return Ok(indexed_extreme(source, which)?.map(|(_, element)| element));
    };
    let (program, inversion) = (Program::get(source.queue, plan, comparing::<T>)?, which.inversion::<T>());
    // SAFETY: with a key and no index, a record has the size of a `T`.
    let records: Vec<T> = unsafe { records(&program, source, inversion) }?;
    let key_in = |record: &T| bytemuck::bytes_of(record).iter().rfold(0, |key, &byte| key << 8 | u64::from(byte));
    match records.iter().map(key_in).min().map(|key| T::from_total(key ^ inversion)) {
        // Only a search by index tells which NaN is the first.
        Some(found) if T::is_nan(found) => Ok(indexed_extreme(source, which)?.map(|(_, element)| element)),
        found => Ok(found),
    }
}

fn indexed_extreme<T: Numeric>(source: UsmSlice<'_, T>, which: Extreme) -> Result<Option<(usize, T)>> {
    let (queue, inversion) = (source.queue, which.inversion::<T>());
    let records: Vec<[u64; 2]> = if let Some(plan) = Plan::of(queue) {
        let program = Program::get(queue, plan, |recipe| comparing::<T>(recipe).define("INDEXED", 1))?;
        // SAFETY: with an index, a record is two 64-bit words.
        unsafe { records(&program, source, inversion) }?
    } else {
        let mut records = UsmVec::unfilled(queue, source.len().min(1))?;
        run_on_host(queue, "least", least_on_host::<T>, (source, inversion, &mut records))?;
        records.to_vec()?
    };
    let Some([key, index]) = records.into_iter().min() else { return Ok(None) };
    let (index, found) = (index as usize, T::from_total(key ^ inversion));
    // A key tells neither a NaN's bits nor a zero's sign.
    let is_zero = T::class() == Class::Float && T::to_ordered(found) == T::to_ordered(T::zeroed());
    Ok(Some((index, if is_zero || T::is_nan(found) { source.get(index)? } else { found })))
}

fn least_on_host<T: Numeric>(_: &NdRange, source: &[T], inversion: u64, record: &mut [[u64; 2]]) {
    let records = map_blocks(source.chunks(BLOCK).enumerate(), |(number, block)| {
        let keys = block.iter().map(|&element| if T::is_nan(element) { 0 } else { T::to_ordered(element) ^ inversion });
        keys.enumerate().min_by_key(|&(_, key)| key).map(|(index, key)| [key, (number * BLOCK + index) as u64])
    });
    if let Some(least) = records.into_iter().flatten().min() {
        record[0] = least;
    }
}
