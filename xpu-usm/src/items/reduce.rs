//! Reductions of a whole chain. Parts are reduced side by side, and then their totals, until one is left.

use std::marker::PhantomData;

use xpu_core::Result;
use xpu_kernel::{
    __private::host::{cast, or_panic},
    BinaryOp, Data, Numeric, UnaryOp, Value, op,
};

use super::{
    Chain, Dense, Items,
    halves::{self, Widen},
    launch::Inputs,
    stages::Elements,
    totals::{Monoid, Stretches, fold},
};
use crate::{UsmVec, results::Results};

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

/// The parts that a launch reduces to one total each. A GPU gives each to a group, and takes at least `least` items for it.
fn parts(inputs: &Inputs<'_>, least: usize) -> Stretches<'static> {
    Stretches::Even(if inputs.is_gpu() {
        (inputs.len / inputs.busy_groups()).clamp(least, 64 << 10).next_power_of_two()
    } else {
        4096
    })
}

impl<T: Data, O: BinaryOp<T>, const COMMUTES: bool> Monoid<T, O, COMMUTES> {
    /// Does not wait.
    fn total<C: Chain<Item = T>>(self, Items { chain, inputs }: Items<'_, C>) -> Result<UsmVec<T>> {
        // A GPU takes as long for a second launch as one group for this many elements.
        const LEAST: usize = 16 << 10;
        let mut totals = self.totals(chain, &inputs, parts(&inputs, LEAST))?;
        while totals.len() > 1 {
            let inputs = totals.items().inputs;
            totals = self.totals(Elements(PhantomData), &inputs, parts(&inputs, LEAST))?;
        }
        Ok(totals)
    }
}

/// Only xpu's own operators are marked as commuting. None of them can fault, so the host may apply them too.
impl<T: Data, O: BinaryOp<T>> Monoid<T, O, true> {
    /// Waits for the parts' totals, and combines those on the host, which saves a launch.
    fn wait_for_total<C: Chain<Item = T>>(self, Items { chain, inputs }: Items<'_, C>) -> Result<T> {
        let parts = parts(&inputs, 4 << 10);
        let mut totals = Results::unfilled(inputs.queue, parts.count(inputs.len))?;
        self.write_totals(chain, &inputs, parts, totals.view_mut())?;
        let (totals, Self(identity, operator)) = (totals.read()?, self);
        let combine = |a, b| operator.call(operator.captures(), a, b);
        Ok(or_panic(fold::<_, true>(Elements(PhantomData), &totals[..], (0, totals.len()), identity, &combine)))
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
        narrowed(adding().total(self.0.map(widened()))?)
    }

    /// As [`Items::min`]. With no items it is ∞, or the greatest integer.
    pub fn min(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        extreme::<_, false>().total(self.0)
    }

    /// As [`Items::max`]. With no items it is -∞, or the least integer.
    pub fn max(self) -> Result<UsmVec<C::Item>>
    where
        C::Item: Numeric,
    {
        extreme::<_, true>().total(self.0)
    }

    /// As [`Items::count`].
    pub fn count(self) -> Result<UsmVec<usize>> {
        adding().total(self.0.map(one()))
    }

    /// As [`Items::any`]: 1 or 0.
    pub fn any(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<UsmVec<u32>> {
        extreme::<_, true>().total(self.0.map(operator).map(as_number()))
    }

    /// As [`Items::all`]: 1 or 0.
    pub fn all(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<UsmVec<u32>> {
        both().total(self.0.map(operator).map(as_number()))
    }
}

impl<C: Dense<Item: Numeric>> DeviceItems<'_, C> {
    /// The first position of the least item, or of a NaN if there is any. With no items it is `usize::MAX`.
    pub fn arg_min(self) -> Result<UsmVec<usize>> {
        arg_extreme::<_, _, false>(self.0)
    }

    /// The first position of the greatest item, or of a NaN if there is any. With no items it is `usize::MAX`.
    pub fn arg_max(self) -> Result<UsmVec<usize>> {
        arg_extreme::<_, _, true>(self.0)
    }
}

fn reduce<C: Chain<Item: Data>, O: BinaryOp<C::Item>>(
    items: Items<'_, C>,
    monoid: Monoid<C::Item, O, false>,
) -> Result<UsmVec<C::Item>> {
    if const { halves::are_added::<C::Item, O>() } {
        return halves::narrowed(halves::adding(monoid.0).total(items.map(Widen))?);
    }
    monoid.total(items)
}

fn arg_extreme<T: Numeric, C: Dense<Item = T>, const IS_MAX: bool>(items: Items<'_, C>) -> Result<UsmVec<usize>> {
    let found = extreme::<_, IS_MAX>().total(items.clone())?;
    let repeated = Items::range(items.inputs.queue, 0..items.inputs.len).map(op!(|_: usize| 0usize)).gather(&found);
    let position =
        op!(|((i, item), found): ((usize, T), T)| if item == found || item != item { i } else { usize::MAX });
    extreme::<_, false>().total(items.enumerate().zip(repeated).map(position))
}

fn as_number() -> impl UnaryOp<bool, Output = u32> {
    op!(|holds: bool| holds as u32)
}

fn one<T: Value>() -> impl UnaryOp<T, Output = usize> {
    op!(|_: T| 1usize)
}

pub(crate) fn widened<T: Numeric>() -> impl UnaryOp<T, Output = T::Wide> {
    op!(|item: T| item as T::Wide)
}

fn both() -> Monoid<u32, impl BinaryOp<u32>, true> {
    Monoid(1, op!(|a: u32, b: u32| a & b))
}

pub(super) fn adding<T: Numeric>() -> Monoid<T, impl BinaryOp<T>, true> {
    Monoid(T::ZERO, op!(|a: T, b: T| a + b))
}

fn extreme<T: Numeric, const IS_MAX: bool>() -> Monoid<T, impl BinaryOp<T>, true> {
    let operator = op!(|a: T, b: T| if (if IS_MAX { b > a } else { b < a }) || b != b { b } else { a });
    Monoid(cast(if IS_MAX { f64::NEG_INFINITY } else { f64::INFINITY }), operator)
}

fn first_nan<T: Numeric>() -> impl BinaryOp<T> {
    op!(|a: T, b: T| if a != a { a } else { b })
}

/// Rounds sums that were taken in the wide type.
pub(crate) fn narrowed<T: Numeric>(total: UsmVec<T::Wide>) -> Result<UsmVec<T>> {
    match size_of::<T>() == size_of::<T::Wide>() {
        true => total.cast().map_err(Into::into),
        false => total.items().map(op!(|total: T::Wide| total as T)).collect(),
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
    /// Integers wrap, and 16-bit floats add up in `f32`. A float sum repeats bit for bit on one device, for views that
    /// start at the same offsets.
    pub fn sum(self) -> Result<C::Item>
    where
        C::Item: Numeric,
    {
        adding().wait_for_total(self.map(widened())).map(cast)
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
        let found = monoid.wait_for_total(self.clone())?;
        if found.partial_cmp(&found).is_none() {
            // The quick reduction takes the items in any order.
            return self.reduce(identity, first_nan()).map(Some);
        }
        // The identity may be an item, or stand for none.
        let is_none = found == identity && (self.inputs.len == 0 || (!C::IS_DENSE && self.count()? == 0));
        Ok((!is_none).then_some(found))
    }

    /// The number of items. Waits for it.
    pub fn count(self) -> Result<usize> {
        adding().wait_for_total(self.map(one()))
    }

    /// Whether the operator is true for any item. It is applied to them all. Waits for the answer.
    pub fn any(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<bool> {
        Ok(extreme::<_, true>().wait_for_total(self.map(operator).map(as_number()))? != 0)
    }

    /// Whether the operator is true for every item. It is applied to them all. Waits for the answer.
    pub fn all(self, operator: impl UnaryOp<C::Item, Output = bool>) -> Result<bool> {
        Ok(both().wait_for_total(self.map(operator).map(as_number()))? != 0)
    }
}
