//! The first few elements of each row in some order, without a sort of them all.
//!
//! Cut into parts, a row has its first `k` elements in the `k` parts whose own first elements come first. So one pass finds each
//! part's least key, and two far smaller searches do the rest. The work depends only on the lengths, and nothing waits.

use xpu_core::Result;
use xpu_kernel::{Group, Integer, Numeric, Value, function, kernel, op};

use super::{Order, totals::Monoid};
use crate::{UsmSlice, UsmVec, view::for_readers};

/// In rows of so many elements, one thread compares an element with every other sooner than all are sorted.
const SHORT: usize = 64;
/// So many elements are not worth cutting into parts. A GPU compares each with every other sooner than it sorts them.
const FEW: usize = 8 << 10;

for_readers! {
    /// The positions of the `k` greatest elements in the order of [`sort`](crate::UsmVec::sort), or of all if there are fewer, and those
    /// elements. The greatest comes first, and equal ones keep their order. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (positions, scores) = xpu_usm::UsmVec::from_slice(&queue, &[0.5f32, 9.0, -1.0, 2.0])?.top_k(2)?;
    /// assert_eq!((positions.to_vec()?, scores.to_vec()?), (vec![1, 3], vec![9.0, 2.0]));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn top_k(&self, k: usize) -> Result<(UsmVec<usize>, UsmVec<T>)>
    where
        T: Numeric,
    {
        let (bits, order) = (self.view().cast::<T::Bits>()?, Order::ascending::<T>().reversed());
        let (positions, elements) = Ranking { bits, width: self.len(), order }.first(k.min(self.len()))?;
        Ok((positions, elements.cast()?))
    }
}

/// Rows of numbers, and the order in which to take each row's elements. Equal ones keep their order.
#[derive(Clone, Copy)]
pub(crate) struct Ranking<'a, U: Integer> {
    pub(crate) bits: UsmSlice<'a, U>,
    pub(crate) width: usize,
    pub(crate) order: Order<U>,
}

/// Some elements' positions in their rows, and those elements.
type Found<U> = (UsmVec<usize>, UsmVec<U>);

impl<U: Integer> Ranking<'_, U> {
    /// The first `k` elements of each row, which has at least so many.
    pub(crate) fn first(self, k: usize) -> Result<Found<U>> {
        match (self.bits.len(), self.width) {
            (len, _) if len == 0 || k == 0 => self.unfilled(0),
            (_, ..=SHORT) => self.by_ranks(k),
            (..=FEW, _) if self.bits.items().inputs.is_gpu() => self.by_ranks_in_groups(k),
            (len, width) if len <= FEW || width / 16 < k => self.by_sorting(k),
            _ => self.by_parts(k),
        }
    }

    /// The position of each row's first element. The rows are not empty.
    pub(crate) fn position_of_first(self) -> Result<UsmVec<usize>> {
        let Self { bits, width, order } = self;
        if U::BITS <= 32 && u32::try_from(bits.len()).is_ok() {
            // A key and a position fit one word, and the least word has both.
            let words =
                bits.items().enumerate().map(op!(|(i, bits): (usize, U)| (order.key_of(bits) as u64) << 32 | i as u64));
            let firsts = Monoid::<_, _, true>(u64::MAX, op!(|a: u64, b: u64| a.min(b))).of_rows(words, width)?;
            return firsts
                .items()
                .enumerate()
                .map(op!(|(row, first): (usize, u64)| first as u32 as usize - row * width))
                .collect();
        }
        let records = bits.items().enumerate().map(op!(|(i, bits): (usize, U)| [order.key_of(bits) as u64, i as u64]));
        let earlier =
            op!(|a: [u64; 2], b: [u64; 2]| if (b[0] < a[0]) | (b[0] == a[0]) & (b[1] < a[1]) { b } else { a });
        let firsts = Monoid::<_, _, true>([u64::MAX; 2], earlier).of_rows(records, width)?;
        firsts.items().enumerate().map(op!(|(row, first): (usize, [u64; 2])| first[1] as usize - row * width)).collect()
    }

    fn rows(self) -> usize {
        self.bits.len() / self.width
    }

    fn unfilled(self, len: usize) -> Result<Found<U>> {
        Ok((UsmVec::unfilled(self.bits.queue, len)?, UsmVec::unfilled(self.bits.queue, len)?))
    }

    fn by_ranks(self, k: usize) -> Result<Found<U>> {
        let (Self { bits, width, order }, queue) = (self, self.bits.queue);
        let (mut ranks, (mut positions, mut elements)) =
            (UsmVec::unfilled(queue, bits.len())?, self.unfilled(self.rows() * k)?);
        rank::launch(queue, &mut ranks, bits, width, order)?;
        find_rank::launch(queue, &mut positions, &mut elements, &ranks, bits, [width, k])?;
        Ok((positions, elements))
    }

    fn by_ranks_in_groups(self, k: usize) -> Result<Found<U>> {
        let (Self { bits, width, order }, queue) = (self, self.bits.queue);
        let (mut ranks, (mut positions, mut elements)) =
            (UsmVec::unfilled(queue, bits.len())?, self.unfilled(self.rows() * k)?);
        rank_in_group::launch(queue, &mut ranks, bits, [width as u32, k as u32], order)?;
        find_rank_in_group::launch(queue, &mut positions, &mut elements, &ranks, bits, [width as u32, k as u32])?;
        Ok((positions, elements))
    }

    /// Sorts all elements by their keys, and then by their rows.
    fn by_sorting(self, k: usize) -> Result<Found<U>> {
        let (Self { bits, width, order }, queue) = (self, self.bits.queue);
        let mut sorted = bits.items().map(op!(|bits: U| order.key_of(bits))).arg_sort()?;
        // A sort takes a pass for each byte of its keys.
        match self.rows() - 1 {
            0 => Ok(()),
            1..=0xff => sort_by_rows::<u8>(&mut sorted, width),
            0x100..=0xffff => sort_by_rows::<u16>(&mut sorted, width),
            _ => sort_by_rows::<usize>(&mut sorted, width),
        }?;
        let (mut positions, mut elements) = self.unfilled(self.rows() * k)?;
        take_sorted::launch(queue, &mut positions, &mut elements, &sorted, bits, [width, k])?;
        Ok((positions, elements))
    }

    /// A row has at least 16 elements for each that is wanted, so it has more than `k` parts, and both searches are shorter.
    fn by_parts(self, k: usize) -> Result<Found<U>> {
        let (Self { bits, width, order }, queue) = (self, self.bits.queue);
        let span = (width / k).isqrt().next_power_of_two();
        let (keys, parts) = (bits.items().map(op!(|bits: U| order.key_of(bits))), width.div_ceil(span));
        let of_each_part = Monoid::<_, _, true>(U::MAX, op!(|a: U, b: U| a.min(b))).of_parts(keys, width, span)?;
        let (mut chosen, _) = Ranking { bits: of_each_part.view(), width: parts, order: Order::OF_KEYS }.first(k)?;
        // Equal keys must stay in their order, so the parts must too.
        if self.rows() > 1 {
            number_through::launch(queue, &mut chosen, parts, k)?;
        }
        chosen.sort()?;

        let (mut candidates, cut) =
            (UsmVec::unfilled(queue, chosen.len() * span)?, Cut { width, parts, shift: span.ilog2() });
        gather_parts::launch(queue, &mut candidates, &chosen, bits, cut, order)?;
        let (mut positions, mut elements) =
            Ranking { bits: candidates.view(), width: k * span, order: Order::OF_KEYS }.first(k)?;
        trace_back::launch(queue, &mut positions, &mut elements, &chosen, bits, cut, k)?;
        Ok((positions, elements))
    }
}

#[function]
fn comes_before<U: Integer>(key: U, position: usize, other_key: U, other_position: usize) -> u32 {
    ((key < other_key) | (key == other_key) & ((position as u32) < other_position as u32)) as u32
}

/// Counts the elements of its row that come before this one.
#[kernel]
fn rank<U: Integer>(#[item] rank: &mut u8, #[index] own: usize, bits: &[U], width: usize, order: Order<U>) {
    let (row, key) = (&bits[own - own % width..][..width], order.key_of(bits[own]));
    *rank = (0..width).fold(0, |before, i| before + comes_before(order.key_of(row[i]), i, key, own % width)) as u8;
}

#[kernel]
fn find_rank<U: Integer>(
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] number: usize,
    ranks: &[u8],
    bits: &[U],
    [width, k]: [usize; 2],
) {
    let (first, wanted) = (number / k * width, (number % k) as u8);
    let ranks = &ranks[first..][..width];
    *position = (0..width).fold(0, |found, i| if ranks[i] == wanted { i } else { found });
    *element = bits[first + *position];
}

/// As [`rank`], but it may stop at `k`. For most elements, the first few of the row have so many that come before.
#[kernel]
fn rank_in_group<U: Integer>(
    group: &mut Group,
    #[item] rank: &mut u32,
    #[index] number: usize,
    bits: &[U],
    [width, k]: [u32; 2],
    order: Order<U>,
) {
    let own = (number as u32 % width) as usize;
    let (row, key) = (&bits[number - own..][..width as usize], order.key_of(bits[number]));
    let mut before = group.sum(row.len().min(1024), |i| comes_before(order.key_of(row[i]), i, key, own));
    if before < k && row.len() > 1024 {
        before = group.sum(row.len(), |i| comes_before(order.key_of(row[i]), i, key, own));
    }
    *rank = before;
}

#[kernel]
fn find_rank_in_group<U: Integer>(
    group: &mut Group,
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] number: usize,
    ranks: &[u32],
    bits: &[U],
    [width, k]: [u32; 2],
) {
    let (first, wanted) = ((number as u32 / k * width) as usize, number as u32 % k);
    let ranks = &ranks[first..][..width as usize];
    let found = group.sum(ranks.len(), |i| if ranks[i] == wanted { i as u32 } else { 0 }) as usize;
    *position = found;
    *element = bits[first + found];
}

/// Brings the positions of each row together, in the order that they have. A `Row` holds the number of any row.
fn sort_by_rows<Row: Integer>(positions: &mut UsmVec<usize>, width: usize) -> Result<()> {
    positions.items().map(op!(|position: usize| (position / width) as Row)).collect()?.sort_pairs(positions)
}

#[kernel]
fn take_sorted<U: Integer>(
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] number: usize,
    sorted: &[usize],
    bits: &[U],
    [width, k]: [usize; 2],
) {
    let first = number / k * width;
    let found = sorted[first + number % k];
    *position = found - first;
    *element = bits[found];
}

/// Rows of `width` elements, each in so many parts of `1 << shift`. The last part of a row may be short.
#[derive(Clone, Copy, Value)]
struct Cut {
    width: usize,
    parts: usize,
    shift: u32,
}

#[function]
impl Cut {
    /// The row that a candidate came from, and its position there.
    fn origin(self, candidate: usize, chosen: &[usize]) -> (usize, usize) {
        let part = chosen[candidate >> self.shift];
        let row = if part < self.parts { 0 } else { part / self.parts };
        (row, ((part - row * self.parts) << self.shift) + (candidate & ((1 << self.shift) - 1)))
    }
}

/// Turns the number of a part in its row into its number among all.
#[kernel]
fn number_through(#[item] part: &mut usize, #[index] number: usize, parts: usize, k: usize) {
    *part += number / k * parts;
}

/// A short part is padded with the greatest key. That comes after at least `k` real ones, so it is never taken.
#[kernel]
fn gather_parts<U: Integer>(
    #[item] key: &mut U,
    #[index] candidate: usize,
    chosen: &[usize],
    bits: &[U],
    cut: Cut,
    order: Order<U>,
) {
    let (row, position) = cut.origin(candidate, chosen);
    *key = if position < cut.width { order.key_of(bits[row * cut.width + position]) } else { U::MAX };
}

/// Turns the position of a candidate into that of its element.
#[kernel]
fn trace_back<U: Integer>(
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] number: usize,
    chosen: &[usize],
    bits: &[U],
    cut: Cut,
    k: usize,
) {
    let (row, found) = cut.origin(((number - number % k) << cut.shift) + *position, chosen);
    *position = found;
    *element = bits[row * cut.width + found];
}
