//! Chains of operators, which do nothing until their last call and then run fused.
//!
//! A chain's type holds its stages and their operators, so a kernel is built once for each engine and type of chain. Each call that ends
//! a chain passes it to a kernel of [`algorithms`](crate::algorithms), as any kernel may take one.

mod collect;
mod halves;
mod order;
mod reduce;
mod search;
mod segments;

use std::{fmt, ops::Range};

pub use reduce::DeviceItems;
pub(crate) use reduce::narrowed;
pub(crate) use search::bound_of;
pub use segments::Segments;
use xpu_core::{Queue, Result};
use xpu_kernel::{
    AsStages, Chain, Data, Dense, Stages, UnaryOp,
    stages::{Elements, Filter, Map, Numbers, Strided, Zip},
};

use crate::{Kind, NdView, UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

/// Elements on their way through operators, as an iterator's are. Nothing runs until the last call, and then all
/// stages run in one kernel, on the queue of the first vector.
///
/// ```
/// use xpu_kernel::op;
/// use xpu_usm::UsmVec;
///
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let (x, y) = (UsmVec::from_slice(&queue, &[1.0f32, 2.0])?, UsmVec::from_slice(&queue, &[3.0f32, 4.0])?);
/// assert_eq!(x.items().zip(&y).map(op!(|(a, b): (f32, f32)| a * b)).sum()?, 11.0);
///
/// let threshold = 1.5;
/// assert_eq!(x.items().filter(op!(move |v: f32| v > threshold)).collect()?.to_vec()?, [2.0]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
///
/// # Errors
/// The last call fails if zipped lengths differ, or if a vector belongs to another engine. An operator's fault is the
/// error of the first read of the result. An operator may run more than once for an element.
#[derive(Clone)]
#[must_use = "a chain does nothing until its last call"]
pub struct Items<'a, C> {
    pub(crate) queue: &'a Queue,
    stages: Stages<'a, C>,
}

/// A kernel takes `&` items for an `#[item] x: Chained<C>` or a `&Sequence<'_, C>`.
impl<C> AsStages<C> for Items<'_, C> {
    fn as_stages(&self) -> &Stages<'_, C> {
        &self.stages
    }
}

/// What [`Items::zip`] takes: `&` a vector, a view, or other items.
pub trait IntoItems<'a> {
    /// The code of its items.
    type Chain: Dense;

    /// Its items.
    fn into_items(self) -> Items<'a, Self::Chain>;
}

impl<'a, C: Dense> IntoItems<'a> for Items<'a, C> {
    type Chain = C;

    fn into_items(self) -> Self {
        self
    }
}

macro_rules! into_items {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<'a, T: Data, $($generics)*> IntoItems<'a> for $type {
            type Chain = Elements<T>;

            fn into_items(self) -> Items<'a, Elements<T>> {
                UsmSlice::from(self).items()
            }
        }
    )*};
}

into_items!([K: Kind] &'a UsmVec<T, K>; [] UsmSlice<'a, T>; [] &'a UsmSlice<'_, T>; [] &'a UsmSliceMut<'_, T>;);

impl<'a, T: Data> UsmSlice<'a, T> {
    /// Starts a chain of operators on the elements.
    pub fn items(&self) -> Items<'a, Elements<T>> {
        Items { queue: self.queue, stages: Stages::elements(self.span) }
    }
}

impl<'a, T: Data, const N: usize> NdView<'a, T, N> {
    /// Starts a chain of operators on the elements, in row-major order.
    pub fn items(&self) -> Items<'a, Strided<T>> {
        Items { queue: self.queue(), stages: Stages::strided(self.elements.span, self.axes) }
    }
}

impl<'a, T: Data, const N: usize> IntoItems<'a> for NdView<'a, T, N> {
    type Chain = Strided<T>;

    fn into_items(self) -> Items<'a, Strided<T>> {
        self.items()
    }
}

for_writers! {
    /// Starts a chain of operators on the elements.
    pub fn items(&self) -> Items<'_, Elements<T>>
    where
        T: Data,
    {
        self.view().items()
    }
}

impl<'a> Items<'a, Numbers> {
    /// Starts a chain on the numbers of a range, which take no memory.
    pub fn range(queue: &'a Queue, range: Range<usize>) -> Self {
        Self { queue, stages: Stages::numbers(range) }
    }
}

impl<'a, C: Chain> Items<'a, C> {
    /// Gives the operator's result for each item.
    pub fn map<O: UnaryOp<C::Item>>(self, operator: O) -> Items<'a, Map<C, O>> {
        Items { queue: self.queue, stages: self.stages.map(operator) }
    }

    /// Keeps the items for which the operator is true, in their order.
    pub fn filter<O: UnaryOp<C::Item, Output = bool>>(self, operator: O) -> Items<'a, Filter<C, O>> {
        Items { queue: self.queue, stages: self.stages.filter(operator) }
    }

    /// Pairs each item with that of another vector or chain, which must have as many.
    pub fn zip<Other: IntoItems<'a>>(self, other: Other) -> Items<'a, Zip<C, Other::Chain>>
    where
        C: Dense,
    {
        Items { queue: self.queue, stages: self.stages.zip(other.into_items().stages) }
    }

    /// Pairs each item's number with it.
    pub fn enumerate(self) -> Items<'a, Zip<Numbers, C>>
    where
        C: Dense,
    {
        Items::range(self.queue, 0..self.len()).zip(self)
    }

    /// The number of elements, before any filter.
    pub(crate) fn len(&self) -> usize {
        self.stages.len()
    }

    /// The same, unless zipped lengths differ.
    pub(crate) fn checked_len(&self) -> Result<usize> {
        self.stages.check().map(|()| self.len())
    }
}

impl<C: Chain> fmt::Debug for Items<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stages.fmt(f)
    }
}
