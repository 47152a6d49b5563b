//! Chains of operators, which do nothing until their last call and then run fused.
//!
//! A chain's type holds its [`stages`] and their operators, and its value holds only their arguments: the vectors that it
//! reads, and what the operators have captured. So a kernel is built once for each engine and type of chain.
//!
//! Each call that ends a chain is a kernel of `xpu-kernel`. Such a kernel has two forms, which `#[kernel]` would write: a
//! host form in plain Rust, and a symbolic form that records what a device is to do. Here both are written by hand, because they must
//! call the chain's own two forms for each element. They are recorded and checked like any other kernel.

mod collect;
mod halves;
mod heads;
mod histogram;
mod keys;
mod launch;
mod offsets;
mod order;
mod pieces;
mod reduce;
mod scan;
mod search;
mod segments;
mod stages;
mod strided;
mod sweep;
mod top;
mod totals;

use std::{fmt, marker::PhantomData, ops::Range};

pub(crate) use keys::Order;
use launch::Inputs;
pub use reduce::DeviceItems;
pub(crate) use reduce::{narrowed, widened};
pub use segments::Segments;
pub use stages::{Chain, Dense};
use stages::{Elements, Filter, Map, Numbers, Zip};
pub(crate) use strided::Strided;
pub(crate) use top::Ranking;
use xpu_core::Queue;
use xpu_kernel::{Data, UnaryOp};

use crate::{Kind, UsmSlice, UsmSliceMut, UsmVec, view::for_writers};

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
    chain: C,
    inputs: Inputs<'a>,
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
        let mut inputs = Inputs::new(self.queue, self.len());
        inputs.add_table(*self);
        Items { chain: Elements(PhantomData), inputs }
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
        let mut inputs = Inputs::new(queue, range.len());
        inputs.add_values(&(range.start, ()));
        Self { chain: Numbers, inputs }
    }
}

impl<'a, C: Chain> Items<'a, C> {
    /// Gives the operator's result for each item.
    pub fn map<O: UnaryOp<C::Item>>(mut self, operator: O) -> Items<'a, Map<C, O>> {
        self.inputs.add_values(&operator.captures());
        Items { chain: Map(self.chain, operator), inputs: self.inputs }
    }

    /// Keeps the items for which the operator is true, in their order.
    pub fn filter<O: UnaryOp<C::Item, Output = bool>>(mut self, operator: O) -> Items<'a, Filter<C, O>> {
        self.inputs.add_values(&operator.captures());
        Items { chain: Filter(self.chain, operator), inputs: self.inputs }
    }

    /// Pairs each item with that of another vector or chain, which must have as many.
    pub fn zip<Other: IntoItems<'a>>(mut self, other: Other) -> Items<'a, Zip<C, Other::Chain>>
    where
        C: Dense,
    {
        let other = other.into_items();
        self.inputs.append(other.inputs);
        Items { chain: Zip(self.chain, other.chain), inputs: self.inputs }
    }

    /// Pairs each item's number with it.
    pub fn enumerate(self) -> Items<'a, Zip<Numbers, C>>
    where
        C: Dense,
    {
        Items::range(self.inputs.queue, 0..self.inputs.len).zip(self)
    }
}

impl<C: Chain> fmt::Debug for Items<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Items of {} from {} elements", std::any::type_name::<C::Item>(), self.inputs.len)
    }
}
