//! The reductions and scans of a whole chain.

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Chain, Data, Dense, Function, Numeric, UnaryOp, Value, op};

use super::{Items, halves};
use crate::{
    UsmVec,
    algorithms::{
        extremes::{bits_of, positions_of},
        keys::Extreme,
        totals::{Monoid, adding},
    },
};

/// The ends of a chain that do not wait, and leave their result on the device: a vector of one element, which a kernel
/// can take as a table. [`Items::on_device`] makes it.
///
/// ```
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let values = xpu_usm::UsmVec::from_slice(&queue, &[3u32, 4])?;
/// let total = values.items().on_device().sum()?;
/// assert_eq!(total.to_vec()?, [7]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a chain does nothing until its last call"]
pub struct DeviceItems<'a, C>(pub(super) Items<'a, C>);

impl<C: Chain> std::fmt::Debug for DeviceItems<'_, C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<C: Chain> DeviceItems<'_, C> {
    /// As [`Items::reduce`].
    pub fn reduce(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>>
    where
        C::Item: Data,
    {
        reduce(self.0, Monoid(identity, operator))
    }

    /// As [`Items::sum`], but floats are added in another order.
    pub fn sum(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        narrowed(adding().of_rows(&self.0.map(widened()), 1)?)
    }

    /// As [`Items::min`]. With no items it is ∞, or the greatest integer.
    pub fn min(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        extreme::<_, false>().of_rows(&self.0, 1)
    }

    /// As [`Items::max`]. With no items it is -∞, or the least integer.
    pub fn max(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        extreme::<_, true>().of_rows(&self.0, 1)
    }

    /// As [`Items::count`].
    pub fn count(self) -> Result<UsmVec<usize>> {
        adding().of_rows(&self.0.map(one()), 1)
    }

    /// As [`Items::any`]: 1 or 0.
    pub fn any(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<UsmVec<u32>> {
        extreme::<_, true>().of_rows(&self.0.map(operator).map(as_number()), 1)
    }

    /// As [`Items::all`]: 1 or 0.
    pub fn all(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<UsmVec<u32>> {
        both().of_rows(&self.0.map(operator).map(as_number()), 1)
    }
}

impl<C: Dense<Item: Numeric>> DeviceItems<'_, C> {
    /// The first position of the least item, or of a NaN if there is any. With no items it is `usize::MAX`.
    pub fn arg_min(self) -> Result<UsmVec<usize>> {
        positions_of::<C::Item>(Extreme::Least, bits_of(self.0), 1)
    }

    /// The first position of the greatest item, or of a NaN if there is any. With no items it is `usize::MAX`.
    pub fn arg_max(self) -> Result<UsmVec<usize>> {
        positions_of::<C::Item>(Extreme::Greatest, bits_of(self.0), 1)
    }
}

fn reduce<C: Chain<Item: Data>, O: BinaryOp<C::Item>>(
    items: Items<'_, C>,
    monoid: Monoid<C::Item, O, false>,
) -> Result<UsmVec<C::Item>> {
    if const { halves::may_be_added::<C::Item, O>() } && halves::is_half::<C::Item>() {
        return halves::narrowed(halves::adding(monoid.0).of_rows(&items.map(halves::widened()), 1)?);
    }
    monoid.of_rows(&items, 1)
}

fn as_number() -> impl UnaryOp<bool, Output = u32> {
    op!(|holds: bool| holds as u32)
}

fn one<T: Value>() -> impl UnaryOp<T, Output = usize> {
    op!(|_: T| 1usize)
}

pub(super) fn widened<T: Numeric>() -> impl UnaryOp<T, Output = T::Wide> {
    op!(|item: T| item as T::Wide)
}

fn both() -> Monoid<u32, impl BinaryOp<u32>, true> {
    Monoid(1, op!(|a: u32, b: u32| a & b))
}

fn extreme<T: Numeric, const IS_MAX: bool>() -> Monoid<T, impl BinaryOp<T>, true> {
    let operator = op!(|a: T, b: T| if (if IS_MAX { b > a } else { b < a }) || b != b { b } else { a });
    Monoid(T::from_f64(if IS_MAX { f64::NEG_INFINITY } else { f64::INFINITY }), operator)
}

fn first_nan<T: Numeric>() -> impl BinaryOp<T> {
    op!(|a: T, b: T| if a != a { a } else { b })
}

fn rounded<T: Numeric>() -> impl UnaryOp<T::Wide, Output = T> {
    op!(|total: T::Wide| total as T)
}

/// Rounds sums that were taken in the wide type.
pub(crate) fn narrowed<T: Numeric>(total: UsmVec<T::Wide>) -> Result<UsmVec<T>> {
    match size_of::<T>() == size_of::<T::Wide>() {
        true => total.cast().map_err(Into::into),
        false => total.items().map(rounded()).collect(),
    }
}

impl<'a, C: Chain> Items<'a, C> {
    /// Turns to the ends that leave their result on the device, and do not wait.
    pub fn on_device(self) -> DeviceItems<'a, C> {
        DeviceItems(self)
    }

    /// Combines the items in their order, and waits for the result.
    ///
    /// The operator must be associative, and need not commute. It may be applied to `identity` any number of times.
    /// Items are combined as a tree, so a float sum loses little. If the operator is just `a + b`, 16-bit floats add up
    /// in `f32`, as in [`sum`](Self::sum).
    pub fn reduce(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<C::Item>
    where
        C::Item: Data,
    {
        self.on_device().reduce(identity, operator)?.get(0)
    }

    /// The sum, or 0 if there are no items. Waits for it.
    ///
    /// Integers wrap, and 16-bit floats add up in `f32`. A float sum repeats bit for bit on one device.
    pub fn sum(self) -> Result<C::Item>
    where
        C::Item: Numeric,
    {
        adding().wait_for_total(&self.map(widened())).map(|total| rounded().evaluate((total,)))
    }

    /// The least item, if there is one. That is the first NaN if there is any, and 0.0 and -0.0 count as equal. Waits for it.
    pub fn min(self) -> Result<Option<C::Item>>
    where
        C::Item: Numeric,
    {
        self.extreme::<false>()
    }

    /// The greatest item, if there is one. That is the first NaN if there is any, and 0.0 and -0.0 count as equal. Waits for it.
    pub fn max(self) -> Result<Option<C::Item>>
    where
        C::Item: Numeric,
    {
        self.extreme::<true>()
    }

    fn extreme<const IS_MAX: bool>(self) -> Result<Option<C::Item>>
    where
        C::Item: Numeric,
    {
        let monoid @ Monoid(identity, _) = extreme::<_, IS_MAX>();
        let found = monoid.wait_for_total(&self)?;
        if found.partial_cmp(&found).is_none() {
            // The quick reduction takes the items in any order.
            return self.reduce(identity, first_nan()).map(Some);
        }
        // The identity may be an item, or stand for none.
        let is_none = found == identity && (self.len() == 0 || (!C::IS_DENSE && self.count()? == 0));
        Ok((!is_none).then_some(found))
    }

    /// The number of items. Waits for it.
    pub fn count(self) -> Result<usize> {
        adding().wait_for_total(&self.map(one()))
    }

    /// Whether the operator is true for any item. It is applied to them all. Waits for the answer.
    pub fn any(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<bool> {
        Ok(extreme::<_, true>().wait_for_total(&self.map(operator).map(as_number()))? != 0)
    }

    /// Whether the operator is true for every item. It is applied to them all. Waits for the answer.
    pub fn all(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<bool> {
        Ok(both().wait_for_total(&self.map(operator).map(as_number()))? != 0)
    }
}

impl<C: Dense<Item: Data>> Items<'_, C> {
    /// For each item, it and all before it combined as by [`reduce`](Self::reduce). Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let heights = xpu_usm::UsmVec::from_slice(&queue, &[3, 1, 4, 2])?;
    /// let records = heights.items().inclusive_scan(0, xpu_kernel::op!(|a: u32, b: u32| a.max(b)))?;
    /// assert_eq!(records.to_vec()?, [3, 3, 4, 4]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn inclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        Monoid(identity, operator).scan::<_, true>(&self)
    }

    /// For each item, all before it combined as by [`reduce`](Self::reduce). The first is `identity`. Does not wait.
    pub fn exclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        Monoid(identity, operator).scan::<_, false>(&self)
    }
}
