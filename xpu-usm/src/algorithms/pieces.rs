//! Totals of whole chains, rows and segments, with the work divided by elements.
//!
//! One lane or one team reduces a stretch. So a long one is first cut into pieces, which are reduced side by side.

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Chain, Data, Function, Value, function, op, stages::Search};

use super::{
    groups::{Groups, MIN_PART},
    totals::{Lengths, Monoid, Stretch},
};
use crate::{Items, UsmSlice, UsmSliceMut, UsmVec, chain::bound_of, results::Results};

/// A piece of a row is a whole number of these, which are a round of a work-group.
const STEP: usize = 4096;
/// In a longer piece, a lane of a GPU would lose too much of a float sum.
const MAX_PIECE: usize = 4 << 20;

/// Cuts each of so many rows into enough pieces to keep the device busy. Gives their length.
fn piece_len(groups: Groups, rows: usize, width: usize) -> usize {
    let pieces = if groups.has_lanes() { (groups.busy / rows).max(1) } else { width.div_ceil(4 * MIN_PART).max(1) };
    width.div_ceil(pieces).clamp(1, MAX_PIECE).next_multiple_of(STEP)
}

fn unchanged<T: Data>() -> impl Function<(usize, T), Result = T> {
    op!(|_place: usize, total: T| total)
}

impl<T: Data, O: BinaryOp<T>, const COMMUTES: bool> Monoid<T, O, COMMUTES> {
    /// The total of each of so many rows, which are not none. Does not wait.
    pub(crate) fn of_rows(self, items: &Items<'_, impl Chain<Item = T>>, rows: usize) -> Result<UsmVec<T>> {
        self.of_rows_with(items, rows, unchanged())
    }

    /// What `finish` makes of the number and the total of each row.
    pub(super) fn of_rows_with<U: Data>(
        self,
        items: &Items<'_, impl Chain<Item = T>>,
        rows: usize,
        finish: impl Function<(usize, T), Result = U>,
    ) -> Result<UsmVec<U>> {
        let (width, mut results) = (items.len() / rows, UsmVec::unfilled(items.queue, rows)?);
        let (span, target) = (piece_len(Groups::of(items.queue), rows, width), (results.view_mut(), finish));
        // A second launch takes as long as a work-group does for a few steps.
        match width <= span.max(4 * STEP) {
            true => self.write_pieces(items, (rows, width), target),
            false => self.write_pieces(&self.of_pieces(items, rows, span)?.items(), (rows, usize::MAX), target),
        }?;
        Ok(results)
    }

    /// The total of each `span` elements of each row, and of that row's rest. Does not wait.
    pub(super) fn of_pieces(
        self,
        items: &Items<'_, impl Chain<Item = T>>,
        rows: usize,
        span: usize,
    ) -> Result<UsmVec<T>> {
        let mut totals = UsmVec::unfilled(items.queue, rows * (items.len() / rows).div_ceil(span).max(1))?;
        self.write_pieces(items, (rows, span), (totals.view_mut(), unchanged())).map(|()| totals)
    }

    fn write_pieces<U: Data>(
        self,
        items: &Items<'_, impl Chain<Item = T>>,
        (rows, span): (usize, usize),
        (totals, finish): (UsmSliceMut<'_, U>, impl Function<(usize, T), Result = U>),
    ) -> Result<()> {
        let (width, pieces) = (items.len() / rows, totals.len() / rows);
        let span = span.min(width);
        let stretches = Items::range(items.queue, 0..totals.len()).map(op!(|place: usize| {
            // Most launches need no division, which takes long.
            let row = if place < pieces {
                0
            } else if pieces == 1 {
                place
            } else {
                place.checked_div(pieces).unwrap_or(0)
            };
            let start = row * width + (place - row * pieces) * span;
            Stretch { start, end: (start + span).min(row * width + width), place }
        }));
        // SAFETY: each stretch's place is its own number, and there is one for each total.
        unsafe { self.write_totals(items, (&stretches, Lengths::AtMost(span)), (totals, finish)) }
    }

    /// The total from each offset to the next. Offsets that fall, or pass the end, are a fault. Does not wait.
    ///
    /// Only the device knows how long the segments are. So all elements are cut into blocks, and a segment that holds a whole block
    /// is long. Each block in it is a piece, of which the first and the last reach to the segment's ends.
    pub(crate) fn of_segments(
        self,
        items: &Items<'_, impl Chain<Item = T>>,
        offsets: UsmSlice<'_, usize>,
    ) -> Result<UsmVec<T>> {
        let (queue, len, count) = (items.queue, items.len(), offsets.len().saturating_sub(1));
        let (mut totals, typical) = (UsmVec::unfilled(queue, count)?, len / count.max(1));
        let block =
            if Groups::of(queue).has_lanes() { typical.saturating_mul(32).clamp(1024, MIN_PART) } else { MIN_PART };
        let shift = if len < 4 * block { usize::BITS - 1 } else { block.ilog2() };

        let ends = offsets.slice(..count)?.items().zip(offsets.slice(offsets.len() - count..)?);
        let short = ends.enumerate().map(op!(|(place, (start, end)): (usize, (usize, usize))| {
            assert!(start <= end && end <= len, "the offsets of a segment are out of order, or past the end");
            Stretch { start, end: if first_block(start, shift) < end >> shift { start } else { end }, place }
        }));
        // SAFETY: each stretch's place is its own number, and there is one for each total.
        unsafe { self.write_totals(items, (&short, Lengths::About(typical)), (totals.view_mut(), unchanged())) }?;
        let blocks = len >> shift;
        if count == 0 || blocks == 0 {
            return Ok(totals);
        }

        let mut of_pieces = UsmVec::unfilled(queue, blocks)?;
        let segments_per_block = count as f32 * (1usize << shift) as f32 / len as f32;
        let held = Items::range(queue, 0..blocks)
            .map(op!(|own: usize| (own, shift, segments_per_block)))
            .look_up::<usize, Held>(offsets);
        let held = held.filter(op!(|block: Held| block.own < block.segment.end >> shift));
        let pieces = held.clone().map(op!(|Held { own, segment }: Held| Stretch {
            start: if own == first_block(segment.start, shift) { segment.start } else { own << shift },
            end: if own + 1 == segment.end >> shift { segment.end } else { (own + 1) << shift },
            place: own,
        }));
        // SAFETY: each piece's place is the number of its block.
        unsafe {
            self.write_totals(items, (&pieces, Lengths::About(1 << shift)), (of_pieces.view_mut(), unchanged()))
        }?;

        let firsts = held.filter(op!(|block: Held| block.own == first_block(block.segment.start, shift)));
        let long =
            firsts.map(op!(|Held { own, segment }: Held| Stretch { start: own, end: segment.end >> shift, ..segment }));
        // SAFETY: a segment has only one first block, and its place is below the last offset's.
        unsafe {
            self.write_totals(
                &of_pieces.items(),
                (&long, Lengths::About(blocks / 16)),
                (totals.view_mut(), unchanged()),
            )
        }?;
        Ok(totals)
    }
}

impl<T: Data, O: BinaryOp<T>> Monoid<T, O, true> {
    /// Waits for the pieces' totals, and combines those on the host, which saves a launch.
    pub(crate) fn wait_for_total(self, items: &Items<'_, impl Chain<Item = T>>) -> Result<T> {
        let span = piece_len(Groups::of(items.queue), 1, items.len());
        let mut totals = Results::unfilled(items.queue, items.len().div_ceil(span).max(1))?;
        self.write_pieces(items, (1, span), (totals.view_mut(), unchanged()))?;
        totals.read(|totals| self.in_halves(totals))
    }

    /// To add from left to right would lose small floats against a large sum.
    fn in_halves(self, totals: &[T]) -> T {
        let combine = |a, b| self.1.evaluate((a, b));
        match totals.split_at(totals.len() / 2) {
            (left, right) if left.len() >= 32 => combine(self.in_halves(left), self.in_halves(right)),
            _ => totals.iter().copied().fold(self.0, combine),
        }
    }
}

/// The first block of `1 << shift` elements that starts at or after this element.
#[function]
fn first_block(start: usize, shift: u32) -> usize {
    (start + ((1 << shift) - 1)) >> shift
}

/// A block, and a segment that holds its first element. If no segment holds the whole block, that may be left empty.
#[derive(Clone, Copy, Value)]
struct Held {
    own: usize,
    segment: Stretch,
}

#[function]
impl Search<(usize, u32, f32), usize> for Held {
    type Found = Self;

    fn search(offsets: &[usize], (own, shift, segments_per_block): (usize, u32, f32)) -> Self {
        // Among segments of like lengths, one look finds an offset inside the block, and no search is needed.
        let likely = offsets.get(((own as f32 + 0.5) * segments_per_block) as usize);
        let is_cut = likely.is_some_and(|offset| *offset >> shift == own && *offset > own << shift);
        let next = if is_cut { 0 } else { bound_of::<usize, true>(offsets, own << shift) };
        let (start, end) = if 0 < next && next < offsets.len() { (offsets[next - 1], offsets[next]) } else { (0, 0) };
        Self { own, segment: Stretch { start, end, place: next - 1 } }
    }
}
