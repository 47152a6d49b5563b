//! Reductions and scans that start afresh at each row, segment or run of equal keys.

use std::fmt;

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Data, Numeric, op};

use super::{
    Chain, Dense, Items,
    halves::{self, Widen},
    heads,
    offsets::Offsets,
    reduce::{adding, narrowed, widened},
    scan::{Scan, scan},
    sweep,
    totals::Monoid,
};
use crate::{UsmSlice, UsmVec, element::invalid};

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
        if const { halves::are_added::<C::Item, O>() } {
            let wide = Segments { items: self.items.map(Widen), cuts: self.cuts };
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
        let Items { chain, inputs } = &self.items;
        match self.checked_cuts()? {
            Cuts::Every(_) if inputs.len == 0 => inputs.check().and(UsmVec::new(inputs.queue)),
            Cuts::Every(width) => monoid.of_rows(self.items.clone(), width),
            Cuts::At(offsets) => {
                let Offsets { all, are_bad } = Offsets::check(offsets, inputs.len)?;
                monoid.of_segments(*chain, inputs, all, Some(&are_bad))
            }
        }
    }

    /// As [`Items::inclusive_scan`], starting afresh at each row or offset.
    pub fn inclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        self.scan(Monoid(identity, operator), Scan::Inclusive)
    }

    /// As [`Items::exclusive_scan`], starting afresh at each row or offset.
    pub fn exclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        self.scan(Monoid(identity, operator), Scan::Exclusive)
    }

    fn scan(self, monoid: Monoid<C::Item, impl BinaryOp<C::Item>, false>, kind: Scan) -> Result<UsmVec<C::Item>>
    where
        C: Dense,
    {
        let Items { chain, inputs } = &self.items;
        let heads = match self.checked_cuts()? {
            Cuts::Every(width) => heads::of_rows(inputs, width),
            Cuts::At(offsets) => heads::at_offsets(inputs, &Offsets::check(offsets, inputs.len)?),
        };
        scan::<_, _, true>(*chain, inputs, monoid, kind, heads?)
    }

    fn checked_cuts(&self) -> Result<Cuts<'_>> {
        match (self.cuts, self.items.inputs.len) {
            (Cuts::Every(width), len) if width == 0 || !len.is_multiple_of(width) => {
                Err(invalid(format!("cannot divide {len} elements into rows of {width}")))
            }
            (Cuts::At(offsets), _) => offsets.on(self.items.inputs.queue).map(Cuts::At),
            (cuts, _) => Ok(cuts),
        }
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
        let (keys, len) = (keys.into().on(self.inputs.queue)?, self.inputs.len);
        if keys.len() != len {
            return Err(invalid(format!(
                "cannot reduce {len} items by {} keys: the lengths must be equal",
                keys.len()
            )));
        }
        reduce_by_key(self, keys, Monoid(identity, operator))
    }
}

fn reduce_by_key<K: Numeric, C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    items: Items<'_, C>,
    keys: UsmSlice<'_, K>,
    monoid: Monoid<C::Item, O, false>,
) -> Result<(UsmVec<K>, UsmVec<C::Item>)> {
    if const { halves::are_added::<C::Item, O>() } {
        let (distinct, totals) = totals_of_runs(items.map(Widen), keys, halves::adding(monoid.0))?;
        return Ok((distinct, halves::narrowed(totals)?));
    }
    totals_of_runs(items, keys, monoid)
}

fn totals_of_runs<K: Numeric, C: Dense<Item: Data>>(
    Items { chain, inputs }: Items<'_, C>,
    keys: UsmSlice<'_, K>,
    monoid: Monoid<C::Item, impl BinaryOp<C::Item>, false>,
) -> Result<(UsmVec<K>, UsmVec<C::Item>)> {
    if sweep::is_possible::<C::Item>(&inputs) {
        return sweep::reduce_by_key(chain, &inputs, keys, monoid);
    }
    let mut offsets = run_starts(keys)?;
    let distinct = offsets.items().gather(keys).collect()?;
    offsets.push(inputs.len)?;
    Ok((distinct, monoid.of_segments(chain, &inputs, offsets.view(), None)?))
}

/// The position of each key that differs from the one before it. Waits for their number.
pub(super) fn run_starts<K: Numeric>(keys: UsmSlice<'_, K>) -> Result<UsmVec<usize>> {
    let positions = || Items::range(keys.queue, 0..keys.len());
    let earlier = positions().map(op!(|i: usize| i.saturating_sub(1))).gather(keys);
    let is_first = op!(|((i, key), earlier): ((usize, K), K)| i == 0 || key != earlier);
    positions().zip(keys).zip(earlier).filter(is_first).map(op!(|((i, _), _): ((usize, K), K)| i)).collect()
}
