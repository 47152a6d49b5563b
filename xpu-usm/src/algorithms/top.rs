//! The first few elements of each row in some order, without a sort of them all.
//!
//! Cut into parts, a row has its first `k` elements in the `k` parts whose own first elements come first. So one pass finds each
//! part's least key, and two far smaller searches do the rest. The work depends only on the lengths, and nothing waits.
//! On a CPU, a row that is too short to share among threads goes through a heap instead.

use xpu_core::Result;
use xpu_kernel::{Cells, Dense, Group, Integer, Numeric, Value, function, kernel, op};

use super::{
    groups::{Groups, MIN_PART},
    keys::{Extreme, key_of},
    sort::positions_in_rows,
    totals::Monoid,
};
use crate::{Items, UsmSlice, UsmVec, view::for_readers};

/// In rows of so many elements, one thread compares an element with every other sooner than all are sorted.
const SHORT: usize = 64;
/// So many elements are not worth cutting into parts. A GPU compares each with every other sooner than it sorts them.
const FEW: usize = 8 << 10;
/// A GPU sorts so many elements in about the time that it takes to launch a search by parts.
const MANY: usize = 2 << 20;
/// The elements of a short row that one item ranks, so that each key that it loads serves several comparisons.
const AT_ONCE: usize = 4;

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
        Ranking::new(self.view(), self.len(), Extreme::Greatest)?.first(k.min(self.len()))
    }
}

/// Rows of numbers, and the order in which to take each row's elements. Equal ones keep their order.
#[derive(Clone, Copy)]
pub(crate) struct Ranking<'a, T: Numeric> {
    bits: UsmSlice<'a, T::Bits>,
    width: usize,
    /// What is flipped in each key, so that the least comes first.
    flipped: T::Bits,
}

/// Some elements' positions in their rows, and those elements.
type Found<T> = (UsmVec<usize>, UsmVec<T>);

impl<'a, T: Numeric> Ranking<'a, T> {
    pub(crate) fn new(numbers: UsmSlice<'a, T>, width: usize, first: Extreme) -> Result<Self> {
        Ok(Self { bits: numbers.cast()?, width, flipped: first.flipped() })
    }

    /// The first `k` elements of each row, which has at least so many.
    pub(crate) fn first(self, k: usize) -> Result<Found<T>> {
        let (positions, bits) = match (self.bits.len(), self.width) {
            (len, _) if len == 0 || k == 0 => self.unfilled(0),
            _ if self.are_few() => self.by_ranks(k),
            (_, ..=MIN_PART) if k <= self.width / 8 && !Groups::of(self.bits.queue).has_lanes() => self.by_heaps(k),
            _ if self.is_worth_cutting(k) => self.by_parts(k),
            (len, _) if u32::try_from(len).is_ok() => self.by_sorting::<u32>(k),
            _ => self.by_sorting::<usize>(k),
        }?;
        Ok((positions, bits.cast()?))
    }

    fn rows(self) -> usize {
        self.bits.len() / self.width
    }

    fn keys(self) -> Items<'a, impl Dense<Item = T::Bits>> {
        let flipped = self.flipped;
        self.bits.items().map(op!(|bits: T::Bits| key_of::<T>(bits) ^ flipped))
    }

    fn unfilled(self, len: usize) -> Result<Found<T::Bits>> {
        Ok((UsmVec::unfilled(self.bits.queue, len)?, UsmVec::unfilled(self.bits.queue, len)?))
    }

    fn are_few(self) -> bool {
        self.width <= SHORT || (self.bits.len() <= FEW && Groups::of(self.bits.queue).has_lanes())
    }

    fn is_worth_cutting(self, k: usize) -> bool {
        let (len, has_lanes) = (self.bits.len(), Groups::of(self.bits.queue).has_lanes());
        let leaves_few = || self.rows() * k * self.span_for(k) <= FEW;
        len > FEW && self.width / 16 >= k && (!has_lanes || len > MANY || leaves_few())
    }

    /// The length of a part, at which there are at least as many candidates as parts.
    fn span_for(self, k: usize) -> usize {
        (self.width / k).isqrt().next_power_of_two()
    }

    fn by_ranks(self, k: usize) -> Result<Found<T::Bits>> {
        let (Self { bits, width, flipped }, (mut positions, mut elements)) = (self, self.unfilled(self.rows() * k)?);
        let (queue, sizes, count) = (bits.queue, [width, k], self.rows() * width.div_ceil(AT_ONCE));
        // SAFETY: the bits are whole rows, and both results have `k` elements for each.
        unsafe {
            match width {
                ..=SHORT => rank::launch::<T::Bits>(
                    queue,
                    count,
                    bits,
                    &self.keys().collect()?,
                    sizes,
                    &mut positions,
                    &mut elements,
                ),
                _ => rank_in_group::launch::<T>(queue, bits.len(), bits, sizes, flipped, &mut positions, &mut elements),
            }
        }?;
        Ok((positions, elements))
    }

    fn by_heaps(self, k: usize) -> Result<Found<T::Bits>> {
        let (Self { bits, width, flipped }, (mut positions, mut elements)) = (self, self.unfilled(self.rows() * k)?);
        let rows = bits.rows(width)?;
        keep_in_heap::launch::<T>(bits.queue, positions.rows_mut(k)?, elements.rows_mut(k)?, rows, flipped)?;
        Ok((positions, elements))
    }

    /// `P` holds a position.
    fn by_sorting<P: Integer>(self, k: usize) -> Result<Found<T::Bits>> {
        let sorted = positions_in_rows::<_, P>(self.keys().collect()?, self.width)?;
        let (Self { bits, width, .. }, (mut positions, mut elements)) = (self, self.unfilled(self.rows() * k)?);
        take_sorted::launch::<T::Bits, P>(bits.queue, &mut positions, &mut elements, &sorted, bits, [width, k])?;
        Ok((positions, elements))
    }

    /// A row has at least 16 elements for each that is wanted, so it has more than `k` parts, and both searches are shorter.
    fn by_parts(self, k: usize) -> Result<Found<T::Bits>> {
        let (Self { bits, width, flipped }, queue) = (self, self.bits.queue);
        let span = self.span_for(k);
        let (least, parts) =
            (Monoid::<_, _, true>(T::Bits::MAX, op!(|a: T::Bits, b: T::Bits| a.min(b))), width.div_ceil(span));
        let of_each_part = least.of_pieces(&self.keys(), self.rows(), span)?;
        let (mut chosen, _) = Ranking::new(of_each_part.view(), parts, Extreme::Least)?.first(k)?;
        // Equal keys must stay in their order, so the parts must too.
        if self.rows() > 1 {
            number_through::launch(queue, &mut chosen, parts, k)?;
        }
        match Ranking::new(chosen.view(), k, Extreme::Least)? {
            ranking if ranking.are_few() => chosen = ranking.by_ranks(k)?.1,
            _ => chosen.sort()?,
        }

        let (mut candidates, cut) =
            (UsmVec::<T::Bits>::unfilled(queue, chosen.len() * span)?, Cut { width, parts, shift: span.ilog2() });
        gather_parts::launch::<T>(queue, &mut candidates, &chosen, bits, cut, flipped)?;
        let (mut positions, mut elements) = Ranking::new(candidates.view(), k * span, Extreme::Least)?.first(k)?;
        trace_back::launch(queue, &mut positions, &mut elements, &chosen, bits, cut, k)?;
        Ok((positions, elements))
    }
}

/// Whether one key comes before another, each with its position, as 1 or 0.
#[function]
fn comes_before<U: Integer>((key, position): (U, usize), (other_key, other): (U, usize)) -> u32 {
    if size_of::<U>() <= 4 {
        // One comparison of 64 bits takes fewer instructions than three.
        return (((key as u64) << 32 | position as u32 as u64) < (other_key as u64) << 32 | other as u32 as u64) as u32;
    }
    ((key < other_key) | (key == other_key) & ((position as u32) < other as u32)) as u32
}

/// Counts the elements of their row that come before each of a few, which gives their places.
///
/// # Safety
/// There is a key for each element, and an item for each [`AT_ONCE`] of a row. Both results have `k` cells for each row.
#[kernel]
unsafe fn rank<U: Integer>(
    #[index] number: usize,
    bits: &[U],
    keys: &[U],
    [width, k]: [usize; 2],
    positions: &Cells<usize>,
    elements: &Cells<U>,
) {
    let line = number / width.div_ceil(AT_ONCE);
    let (row, first) = (&keys[line * width..][..width], (number - line * width.div_ceil(AT_ONCE)) * AT_ONCE);
    let own: [U; AT_ONCE] = std::array::from_fn(|way| row[(first + way).min(width - 1)]);
    let mut before = [0; AT_ONCE];
    for other in 0..row.len() {
        for way in 0..AT_ONCE {
            before[way] += comes_before((row[other], other), (own[way], first + way));
        }
    }
    for way in 0..AT_ONCE {
        if first + way < width && (before[way] as usize) < k {
            positions.set(line * k + before[way] as usize, first + way);
            elements.set(line * k + before[way] as usize, bits[line * width + first + way]);
        }
    }
}

/// As [`rank`] for one element, but it may stop at `k`. For most elements, the first few of the row have so many that come before.
///
/// # Safety
/// There is an item for each element, and both results have `k` cells for each row.
#[kernel]
unsafe fn rank_in_group<T: Numeric>(
    group: &mut Group,
    #[index] number: usize,
    bits: &[T::Bits],
    [width, k]: [usize; 2],
    flipped: T::Bits,
    positions: &Cells<usize>,
    elements: &Cells<T::Bits>,
) {
    let (line, key) = ((number as u32 / width as u32) as usize, key_of::<T>(bits[number]) ^ flipped);
    let (row, own) = (&bits[line * width..][..width], number - line * width);
    let is_before = |other: usize| comes_before((key_of::<T>(row[other]) ^ flipped, other), (key, own));
    let mut before = group.sum(width.min(1024), |other| is_before(other)) as usize;
    if before < k && width > 1024 {
        before = group.sum(width, |other| is_before(other)) as usize;
    }
    if before < k {
        positions.set(line * k + before, own);
        elements.set(line * k + before, bits[number]);
    }
}

/// Keeps the first keys so far in a heap, with the last of them on top. It starts with the row's end, so that in a row that is sorted
/// either way, few keys enter it.
#[kernel]
fn keep_in_heap<T: Numeric>(
    #[row] positions: &mut [usize],
    #[row] keys: &mut [T::Bits],
    #[row] row: &[T::Bits],
    flipped: T::Bits,
) {
    let (k, rest) = (keys.len(), row.len() - keys.len());
    let entry_of = |position: usize| (key_of::<T>(row[position]) ^ flipped, position);
    for place in (0..k).rev() {
        sift_down(keys, positions, (place, k), entry_of(rest + place));
    }
    let mut top = (keys[0], positions[0]);
    for position in 0..rest {
        if entry_of(position).0 <= top.0 && comes_before(entry_of(position), top) == 1 {
            sift_down(keys, positions, (0, k), entry_of(position));
            top = (keys[0], positions[0]);
        }
    }
    for last in (0..k).rev() {
        let (position, entry) = (positions[0], (keys[last], positions[last]));
        sift_down(keys, positions, (0, last), entry);
        (keys[last], positions[last]) = (row[position], position);
    }
}

/// Puts a key with its position into a heap of `len`, at this free place or below it.
#[function]
fn sift_down<U: Integer>(keys: &mut [U], positions: &mut [usize], (mut place, len): (usize, usize), entry: (U, usize)) {
    while 2 * place + 1 < len {
        let (left, right) = (2 * place + 1, (2 * place + 2).min(len - 1));
        let child = left + comes_before((keys[left], positions[left]), (keys[right], positions[right])) as usize;
        if comes_before(entry, (keys[child], positions[child])) == 0 {
            break;
        }
        (keys[place], positions[place], place) = (keys[child], positions[child], child);
    }
    (keys[place], positions[place]) = entry;
}

#[kernel]
fn take_sorted<U: Integer, P: Integer>(
    #[item] position: &mut usize,
    #[item] element: &mut U,
    #[index] number: usize,
    sorted: &[P],
    bits: &[U],
    [width, k]: [usize; 2],
) {
    let first = number / k * width;
    let found = sorted[first + number % k] as usize;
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
fn gather_parts<T: Numeric>(
    #[item] key: &mut T::Bits,
    #[index] candidate: usize,
    chosen: &[usize],
    bits: &[T::Bits],
    cut: Cut,
    flipped: T::Bits,
) {
    let (row, position) = cut.origin(candidate, chosen);
    *key = if position < cut.width { key_of::<T>(bits[row * cut.width + position]) ^ flipped } else { T::Bits::MAX };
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
