//! Running sums.

use xpu_core::{Arg, NdRange, Result, Span};
use xpu_kernel::{Numeric, op};

use super::{
    check_lengths,
    host::{self, map_blocks, map_parts, part_len},
    number::{Class, Classified},
    plan::{Carries, Division, GROUP, Plan},
    program::{Program, Recipe, reading, run_on_host, writing},
    reduce::sums_of_spans,
};
use crate::{UsmSlice, UsmSliceMut, UsmVec, items::widened, view::for_writers};

/// The counter of taken tiles has a cache line to itself, before the slots.
const SLOTS_START: usize = 16;
/// The bytes in a cache line.
const LINE: usize = 128;
/// The children of a slot in the tree through which tiles look back.
const FAN_OUT: usize = 32;

for_writers! {
    /// Replaces each element with the sum of itself and all before it. Does not wait.
    ///
    /// Integers wrap. Floats are added in an order that only the device and the length decide, so the result repeats
    /// bit for bit on one device. 16-bit floats add up in `f32`, in a vector from the pool.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut values = xpu_usm::UsmVec::from_slice(&queue, &[3, 1, 4])?;
    /// values.inclusive_scan()?;
    /// assert_eq!(values.to_vec()?, [3, 4, 8]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn inclusive_scan(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        scan(self.view_mut(), None, Scan::Inclusive)
    }

    /// Replaces each element with the sum of all before it, added as in [`inclusive_scan`](Self::inclusive_scan).
    pub fn exclusive_scan(&mut self) -> Result<()>
    where
        T: Numeric,
    {
        scan(self.view_mut(), None, Scan::Exclusive)
    }

    /// Becomes the [`inclusive_scan`](Self::inclusive_scan) of a source of the same length.
    pub fn inclusive_scan_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>) -> Result<()>
    where
        T: Numeric,
    {
        scan(self.view_mut(), Some(source.into()), Scan::Inclusive)
    }

    /// Becomes the [`exclusive_scan`](Self::exclusive_scan) of a source of the same length.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let sizes = UsmVec::from_slice(&queue, &[3u32, 1, 4])?;
    /// let mut starts = UsmVec::zeroed(&queue, 3)?;
    /// starts.exclusive_scan_from(&sizes)?;
    /// assert_eq!(starts.to_vec()?, [0, 3, 4]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn exclusive_scan_from<'s>(&mut self, source: impl Into<UsmSlice<'s, T>>) -> Result<()>
    where
        T: Numeric,
    {
        scan(self.view_mut(), Some(source.into()), Scan::Exclusive)
    }
}

#[derive(Clone, Copy)]
enum Scan {
    Inclusive = 0,
    Exclusive = 1,
}

/// The 16-byte vectors that a work-item holds. Small elements get fewer, since each takes a register.
fn rows<T>(plan: &Plan) -> usize {
    plan.scan_rows * size_of::<T>().min(4) / 4
}

fn scanning<T: Numeric>(recipe: Recipe) -> Recipe {
    let plan = recipe.plan;
    let file = if plan.is_tiled() { include_str!("cl/scan_tiles.cl") } else { include_str!("cl/scan_runs.cl") };
    recipe.file(file).adding::<T>().define("ROWS", rows::<T>(plan)).define("SLOTS_START", SLOTS_START).max_registers(64)
}

/// Without a source, the scan is in place.
fn scan<T: Numeric>(target: UsmSliceMut<'_, T>, source: Option<UsmSlice<'_, T>>, scan: Scan) -> Result<()> {
    let (queue, len) = (target.queue, target.len());
    let source = source.map(|source| source.on(queue)).transpose()?;
    check_lengths("scan", (source.map_or(len, |source| source.len()), "sources"), (len, "targets"))?;
    if const { T::IS_NARROW } {
        let mut sums = source.unwrap_or(target.view()).items().map(widened()).collect()?;
        self::scan(sums.view_mut(), None, scan)?;
        return sums.items().map(op!(|sum: T::Wide| sum as T)).write_to(target);
    }
    let source_or_null = source.unwrap_or(UsmSlice::new(Span::default(), queue));
    let Some(plan) = Plan::of(queue) else {
        return run_on_host(queue, "scan", scan_on_host::<T>, (source_or_null, target, scan as u32));
    };
    let program = Program::get(queue, plan, scanning::<T>)?;
    let tile = GROUP * rows::<T>(program.plan) * 16 / size_of::<T>();

    let (mut slots, mut carries);
    let (division, state) = match program.plan.carries {
        Carries::LookBack => {
            let (division, words) = lay_out_tiles(target.view(), tile);
            slots = UsmVec::<u64>::zeroed(queue, words)?;
            (division, Arg::write::<u64>(slots.view_mut().span))
        }
        Carries::Counted => {
            let division = program.plan.divide(queue.device(), len, tile);
            carries = UsmVec::new(queue)?;
            if division.groups > 1 {
                carries = sums_of_spans(program.plan, source.unwrap_or(target.view()), division)?;
                carries.exclusive_scan()?;
            }
            (division, Arg::read::<T>(carries.view().span))
        }
    };
    let ((source, source_skip), (target, target_skip)) = (reading(source_or_null), writing(target));
    let args = (source, source_skip, target, target_skip, division.len, division.span, scan as u32, state);
    // SAFETY: a work-item writes only the elements that it has read, and both views have `len`. Unless there is only one
    // group, there is a carry for each, or a zeroed slot for each node of the tree.
    unsafe { program.launch(queue, "scan", division.groups, args) }
}

/// A group for each tile, and the 64-bit words through which the groups look back. A lone tile needs none.
/// The division's span is how far the first tile starts before the target, so that the others start on cache lines.
fn lay_out_tiles<T: Numeric>(target: UsmSlice<'_, T>, tile: usize) -> (Division, usize) {
    let len = target.len();
    // Moving the tiles would change the order in which floats are added.
    let is_fixed = T::class() == Class::Float || len <= tile;
    let lead = if is_fixed { 0 } else { reading(target).1 as usize % (LINE / size_of::<T>()) };
    let groups = (lead + len).div_ceil(tile);
    let words = SLOTS_START + (groups + groups.div_ceil(FAN_OUT - 1)) * size_of::<T>().div_ceil(4);
    (Division { len: len as u64, span: lead as u64, groups }, if groups > 1 { words } else { 0 })
}

/// Each run has a sum of its own, so that small floats are not lost against a large carry.
const RUN: usize = 64;
/// The runs' sums are carried through a block, and the blocks' sums through the vector.
const BLOCK: usize = 64 * RUN;
const _: () = assert!(host::BLOCK.is_multiple_of(BLOCK));

/// A sum with what it has had no room for, as in Kahan's method.
#[derive(Clone, Copy)]
struct Carry<T> {
    sum: T,
    lost: T,
}

impl<T: Numeric> Carry<T> {
    fn plus(self, number: T) -> Self {
        let term = T::plus(self.lost, number);
        let sum = T::plus(self.sum, term);
        Self { sum, lost: T::lost_in_sum(self.sum, term, sum) }
    }
}

/// Scans a block after `carry`, and gives its own sum. Without a source, the scan is in place.
fn scan_block<T: Numeric>(source: Option<&[T]>, target: &mut [T], carry: Carry<T>, is_exclusive: bool) -> T {
    let mut sources = source.unwrap_or_default().chunks(RUN);
    target.chunks_mut(RUN).fold(T::zeroed(), |earlier, run| {
        let (mut sum, start) = (T::zeroed(), T::plus(carry.sum, T::plus(carry.lost, earlier)));
        let mut add = |number| {
            let before = sum;
            sum = T::plus(before, number);
            T::plus(start, if is_exclusive { before } else { sum })
        };
        match sources.next() {
            Some(numbers) => run.iter_mut().zip(numbers).for_each(|(element, &number)| *element = add(number)),
            None => run.iter_mut().for_each(|element| *element = add(*element)),
        }
        T::plus(earlier, sum)
    })
}

/// What [`scan_block`] gives.
fn sum_of_block<T: Numeric>(block: &[T]) -> T {
    block.chunks(RUN).map(|run| run.iter().copied().fold(T::zeroed(), T::plus)).fold(T::zeroed(), T::plus)
}

/// The carries are the same sums, in the same order, however the blocks are shared among threads.
fn scan_on_host<T: Numeric>(_: &NdRange, source: &[T], target: &mut [T], exclusive: u32) {
    let part = part_len(target.len(), host::BLOCK).next_multiple_of(BLOCK);
    // The last part's sums are no part's carry.
    let before_last = target.len().saturating_sub(1) / part * part;
    let counted = if source.is_empty() { &target[..before_last] } else { &source[..before_last] };
    let sums = map_blocks(counted.chunks(host::BLOCK), |blocks| Vec::from_iter(blocks.chunks(BLOCK).map(sum_of_block)));
    let mut carries = vec![Carry { sum: T::zeroed(), lost: T::zeroed() }];
    for sums in sums.concat().chunks(part / BLOCK) {
        carries.push(sums.iter().copied().fold(carries[carries.len() - 1], Carry::plus));
    }
    map_parts(target.chunks_mut(part).zip(carries).enumerate(), |(number, (target, mut carry))| {
        let mut sources = source.get(number * part..).unwrap_or_default().chunks(BLOCK);
        for block in target.chunks_mut(BLOCK) {
            carry = carry.plus(scan_block(sources.next(), block, carry, exclusive != 0));
        }
    });
}
