//! Reductions and scans that start afresh at each row, segment or run of equal keys.

use std::fmt;

use xpu_core::{Error, ErrorKind, Result};
use xpu_kernel::{Atomic, BinaryOp, Chain, Data, Dense, Numeric, UnaryOp, function, kernel, op, stages::Search};

use super::{
    Items, halves,
    reduce::{narrowed, widened},
};
use crate::{
    UsmSlice, UsmVec,
    algorithms::totals::{Monoid, adding},
    element::invalid,
};

/// A chain's elements in rows or segments, each of which is reduced or scanned by itself. [`Items::rows`] and
/// [`Items::segments`] make it. Its calls do not wait, unless there is just one offset.
///
/// ```
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let (x, add) = (xpu_usm::UsmVec::from_slice(&queue, &[1, 2, 3, 4])?, xpu_kernel::op!(|a: i32, b: i32| a + b));
/// assert_eq!(x.items().rows(2).reduce(0, add)?.to_vec()?, [3, 7]);
/// assert_eq!(x.items().rows(4).sum()?.to_vec()?, [10]);
/// assert_eq!(x.items().rows(2).inclusive_scan(0, add)?.to_vec()?, [1, 3, 3, 7]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
///
/// # Errors
/// As for [`Items`], and if the rows' width is 0 or does not divide the number of elements. Offsets that descend, or pass
/// the end, are a fault.
#[derive(Clone)]
#[must_use = "a chain does nothing until its last call"]
pub struct Segments<'a, C> {
    items: Items<'a, C>,
    cuts: Cuts<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Cuts<'a> {
    Every(usize),
    At(UsmSlice<'a, usize>),
}

impl<C: Chain> fmt::Debug for Segments<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, cut {:?}", self.items, self.cuts)
    }
}

impl<C: Chain<Item: Data>> Segments<'_, C> {
    /// For each row or segment, its items combined as by [`Items::reduce`].
    pub fn reduce(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        self.reduce_by(Monoid(identity, operator))
    }

    fn reduce_by<O: BinaryOp<C::Item>>(self, monoid: Monoid<C::Item, O, false>) -> Result<UsmVec<C::Item>> {
        if const { halves::may_be_added::<C::Item, O>() } && halves::is_half::<C::Item>() {
            let wide = Segments { items: self.items.map(halves::widened()), cuts: self.cuts };
            return halves::narrowed(wide.totals(halves::adding(monoid.0))?);
        }
        self.totals(monoid)
    }

    /// For each row or segment, its sum as by [`Items::sum`]. That is quicker than a [`reduce`](Self::reduce), which keeps the order.
    pub fn sum(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        narrowed(Segments { items: self.items.map(widened()), cuts: self.cuts }.totals(adding())?)
    }

    fn totals<const COMMUTES: bool>(
        self,
        monoid: Monoid<C::Item, impl BinaryOp<C::Item>, COMMUTES>,
    ) -> Result<UsmVec<C::Item>> {
        match self.checked_cuts()? {
            Cuts::Every(_) if self.items.len() == 0 => UsmVec::new(self.items.queue),
            Cuts::Every(width) => monoid.of_rows(&self.items, self.items.len() / width),
            Cuts::At(offsets) => monoid.of_segments(&self.items, offsets),
        }
    }

    /// As [`Items::inclusive_scan`], starting afresh at each row or offset.
    pub fn inclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        self.scan::<true>(Monoid(identity, operator))
    }

    /// As [`Items::exclusive_scan`], starting afresh at each row or offset.
    pub fn exclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        self.scan::<false>(Monoid(identity, operator))
    }

    fn scan<const INCLUSIVE: bool>(
        self,
        monoid: Monoid<C::Item, impl BinaryOp<C::Item>, false>,
    ) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        let (queue, len) = (self.items.queue, self.items.len());
        match self.checked_cuts()? {
            Cuts::Every(width) => monoid
                .scan_segments::<_, INCLUSIVE>(&self.items.zip(Items::range(queue, 0..len).map(is_multiple_of(width)))),
            Cuts::At(offsets) => {
                let mut heads = UsmVec::zeroed(queue, len / 32 + 1)?;
                mark_heads::launch(queue, offsets.len(), offsets, len, &mut heads)?;
                monoid.scan_segments::<_, INCLUSIVE>(
                    &self.items.zip(Items::range(queue, 0..len).look_up::<u32, IsMarked>(heads.view())),
                )
            }
        }
    }
}

impl<'a, C: Chain> Segments<'a, C> {
    fn checked_cuts(&self) -> Result<Cuts<'a>> {
        match (self.cuts, self.items.checked_len()?) {
            (Cuts::Every(width), len) if width == 0 || !len.is_multiple_of(width) => {
                Err(invalid(format!("cannot divide {len} elements into rows of {width}")))
            }
            // A lone offset makes no segment, and an empty result could not report its fault.
            (Cuts::At(offsets), len) if offsets.len() == 1 && offsets.get(0)? > len => {
                Err(Error::new(ErrorKind::Fault, "the offsets of a segment are out of order, or past the end"))
            }
            (Cuts::At(offsets), _) => offsets.on(self.items.queue).map(Cuts::At),
            (cuts, _) => Ok(cuts),
        }
    }
}

/// A test with no division, after Granlund and Montgomery. Multiplying by the inverse of an odd number, modulo 2^64, takes just its
/// multiples to their quotients. The divisor is not 0.
fn is_multiple_of(divisor: usize) -> impl UnaryOp<usize, Output = bool> {
    let (twos, most) = (divisor.trailing_zeros(), u64::MAX / divisor as u64);
    let odd = divisor as u64 >> twos;
    // Each of Newton's steps doubles the bits that are right, of which there are three at first.
    let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
    op!(|number: usize| (number as u64 * inverse).rotate_right(twos) <= most)
}

/// Sets the bit of the element at each offset.
#[kernel]
fn mark_heads(#[index] number: usize, offsets: &[usize], len: usize, heads: &[Atomic<u32>]) {
    let offset = offsets[number];
    assert!(
        offsets[number.saturating_sub(1)] <= offset && offset <= len,
        "the offsets of a segment are out of order, or past the end"
    );
    heads[offset / 32].fetch_or(1 << (offset % 32));
}

#[derive(Clone, Copy)]
struct IsMarked;

#[function]
impl Search<usize, u32> for IsMarked {
    type Found = bool;

    fn search(words: &[u32], bit: usize) -> bool {
        words.get(bit / 32).is_some_and(|word| *word >> (bit % 32) & 1 != 0)
    }
}

impl<'a, C: Chain<Item: Data>> Items<'a, C> {
    /// Takes the elements as rows of `width`. An element that a filter drops still counts toward its row's width.
    pub fn rows(self, width: usize) -> Segments<'a, C> {
        Segments { items: self, cuts: Cuts::Every(width) }
    }

    /// Takes the elements as segments, each from one offset to the next, as in a CSR matrix. Elements before the first
    /// offset, and from the last on, are in no reduction, and a scan takes them as segments too.
    pub fn segments(self, offsets: impl Into<UsmSlice<'a, usize>>) -> Segments<'a, C> {
        Segments { items: self, cuts: Cuts::At(offsets.into()) }
    }

    /// For each run of equal keys, that key, and the items beside it combined as by [`reduce`](Self::reduce). Waits for
    /// the number of runs. To group keys that are not next to each other, sort first.
    ///
    /// Both results may have room for as many elements as there are keys, until [`UsmVec::shrink_to_fit`] gives that back.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (shops, sales) = (UsmVec::from_slice(&queue, &[3u8, 3, 7])?, UsmVec::from_slice(&queue, &[10, 20, 5])?);
    /// let (shops, totals) = sales.items().reduce_by_key(&shops, 0, xpu_kernel::op!(|a: i32, b: i32| a + b))?;
    /// assert_eq!((shops.to_vec()?, totals.to_vec()?), (vec![3, 7], vec![30, 5]));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is not a key for each item.
    pub fn reduce_by_key<K: Numeric>(
        self,
        keys: impl Into<UsmSlice<'a, K>>,
        identity: C::Item,
        operator: impl BinaryOp<C::Item>,
    ) -> Result<(UsmVec<K>, UsmVec<C::Item>)>
    where
        C: Dense,
    {
        let keys = keys.into().on(self.queue)?;
        reduce_by_key(self, keys, Monoid(identity, operator))
    }
}

fn reduce_by_key<K: Numeric, C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    items: Items<'_, C>,
    keys: UsmSlice<'_, K>,
    monoid: Monoid<C::Item, O, false>,
) -> Result<(UsmVec<K>, UsmVec<C::Item>)> {
    if const { halves::may_be_added::<C::Item, O>() } && halves::is_half::<C::Item>() {
        let (distinct, totals) = halves::adding(monoid.0).of_runs(&items.map(halves::widened()), keys)?;
        return Ok((distinct, halves::narrowed(totals)?));
    }
    monoid.of_runs(&items, keys)
}
