//! Totals of rows and segments, with the work divided by elements.
//!
//! One thread or one group reduces a stretch. So a long one is first cut into pieces, which are reduced side by side.

use std::marker::PhantomData;

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Data, kernel, op};

use super::{
    Chain, Items,
    launch::Inputs,
    search::bound_of,
    stages::Elements,
    totals::{MIN_GROUP_LEN, Monoid, Ranges, Stretches},
};
use crate::{UsmSlice, UsmVec};

/// A block is long enough to repay a group, and so short that the device does not wait for a thread that takes two.
const BLOCK_FOR_THREADS: usize = 2 << 10;
/// The same where groups take the stretches, or the device is a CPU.
const BLOCK: usize = 16 << 10;

impl<T: Data, O: BinaryOp<T>, const COMMUTES: bool> Monoid<T, O, COMMUTES> {
    /// The total of each row. There is at least one. Does not wait.
    pub(super) fn of_rows<C: Chain<Item = T>>(self, items: Items<'_, C>, width: usize) -> Result<UsmVec<T>> {
        let inputs = &items.inputs;
        let span = if inputs.is_gpu() { inputs.len / inputs.busy_groups() } else { 0 }.max(BLOCK).next_power_of_two();
        if width <= 2 * span {
            return self.totals(items.chain, inputs, Stretches::Even(width));
        }
        let parts = self.of_parts(items, width, span)?;
        self.totals(Elements(PhantomData), &parts.items().inputs, Stretches::Even(width.div_ceil(span)))
    }

    /// The total of each `span` elements of each row, and of that row's rest. Does not wait.
    pub(super) fn of_parts<C: Chain<Item = T>>(
        self,
        Items { chain, inputs }: Items<'_, C>,
        width: usize,
        span: usize,
    ) -> Result<UsmVec<T>> {
        if width == inputs.len || width.is_multiple_of(span) {
            return self.totals(chain, &inputs, Stretches::Even(span));
        }
        let parts = width.div_ceil(span);
        let starts = Items::range(inputs.queue, 0..inputs.len / width * parts + 1);
        let starts = starts.map(op!(|part: usize| part / parts * width + part % parts * span)).collect()?;
        self.totals(chain, &inputs, Stretches::Listed(Ranges::between(starts.view(), None)?))
    }

    /// The total from each offset to the next. A caller's come with the result of [their check](super::offsets). Does not wait.
    ///
    /// Only the device knows how long the segments are. So all elements are cut into blocks, and a segment that holds a whole block
    /// is long. Each block in it is a piece, of which the first and the last reach to the segment's ends.
    pub(super) fn of_segments<C: Chain<Item = T>>(
        self,
        chain: C,
        inputs: &Inputs<'_>,
        offsets: UsmSlice<'_, usize>,
        are_bad: Option<&UsmVec<u32>>,
    ) -> Result<UsmVec<T>> {
        let segments = Ranges::between(offsets, are_bad)?;
        let count = segments.starts.len();
        let block = if inputs.is_gpu() && inputs.len < count * MIN_GROUP_LEN { BLOCK_FOR_THREADS } else { BLOCK };
        let blocks = inputs.len / block;
        if count == 0 || blocks < 4 {
            return self.totals(chain, inputs, Stretches::Listed(segments));
        }
        let unfilled = || UsmVec::unfilled(inputs.queue, blocks);
        let [mut starts, mut ends, mut firsts, mut lasts] = [unfilled()?, unfilled()?, unfilled()?, unfilled()?];
        find_pieces::launch(inputs.queue, &mut starts, &mut ends, &mut firsts, &mut lasts, offsets, block)?;
        let listed = |starts, ends| Stretches::Listed(Ranges { starts, ends, may_be_long: true, ..segments });
        let pieces = self.totals(chain, inputs, listed(starts.view(), ends.view()))?;
        let long = self.totals(Elements(PhantomData), &pieces.items().inputs, listed(firsts.view(), lasts.view()))?;
        let known = Some((long.view().span, block.ilog2() as usize));
        self.totals(chain, inputs, Stretches::Listed(Ranges { known, ..segments }))
    }
}

/// For each block, the elements of its piece. For the first block of a long segment, also the pieces of that segment. Any other
/// range is empty.
#[kernel]
fn find_pieces(
    #[item] start: &mut usize,
    #[item] end: &mut usize,
    #[item] first_piece: &mut usize,
    #[item] end_of_pieces: &mut usize,
    #[index] own: usize,
    offsets: &[usize],
    block: usize,
) {
    let (mut piece, mut pieces, next) = ((0, 0), (0, 0), bound_of::<usize, true>(offsets, own * block));
    if 0 < next && next < offsets.len() {
        let (from, to) = (offsets[next - 1], offsets[next]);
        let (first, last) = (from.div_ceil(block), to / block);
        if own < last {
            piece =
                (if own == first { from } else { own * block }, if own + 1 == last { to } else { (own + 1) * block });
            pieces = if own == first { (first, last) } else { (0, 0) };
        }
    }
    (*start, *end, *first_piece, *end_of_pieces) = (piece.0, piece.1, pieces.0, pieces.1);
}
