//! Stages that look each item up in another vector.

#![allow(missing_docs, missing_debug_implementations, reason = "users cannot name these")]

use xpu_kernel::{
    Chain, Data, Integer, Numeric, function,
    stages::{LookUp, Search},
};

use super::Items;
use crate::UsmSlice;

#[function]
#[allow(clippy::eq_op, reason = "only a NaN differs from itself")]
pub(crate) fn bound_of<T: Numeric, const IS_UPPER: bool>(sorted: &[T], key: T) -> usize {
    let (mut low, mut high) = (0, sorted.len());
    while low < high {
        let middle = low + (high - low) / 2;
        let element = sorted[middle];
        // A NaN lies after every number.
        let is_before =
            if IS_UPPER { element <= key || key != key } else { element < key || (key != key && element == element) };
        if is_before { low = middle + 1 } else { high = middle }
    }
    low
}

#[derive(Clone, Copy)]
pub struct Gather;

#[function]
impl<I: Integer, T: Data> Search<I, T> for Gather {
    type Found = T;

    fn search(source: &[T], index: I) -> T {
        // A negative index becomes one past any end.
        source[index as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Bound<const IS_UPPER: bool>;

#[function]
impl<T: Numeric, const IS_UPPER: bool> Search<T, T> for Bound<IS_UPPER> {
    type Found = usize;

    fn search(sorted: &[T], key: T) -> usize {
        bound_of::<T, IS_UPPER>(sorted, key)
    }
}

impl<'a, C: Chain> Items<'a, C> {
    pub(crate) fn look_up<T: Data, S: Search<C::Item, T>>(self, table: UsmSlice<'a, T>) -> Items<'a, LookUp<C, T, S>> {
        Items { queue: self.queue, stages: self.stages.look_up(table.span) }
    }

    /// Takes each item as an index, and gives `source`'s element there. One that is negative or too large is a fault.
    pub fn gather<T: Data>(self, source: impl Into<UsmSlice<'a, T>>) -> Items<'a, LookUp<C, T, Gather>>
    where
        C::Item: Integer,
    {
        self.look_up(source.into())
    }

    /// For each item, how many elements of `sorted` are less. That must ascend, with any NaNs last.
    pub fn lower_bound(self, sorted: impl Into<UsmSlice<'a, C::Item>>) -> Items<'a, LookUp<C, C::Item, Bound<false>>>
    where
        C::Item: Numeric,
    {
        self.look_up(sorted.into())
    }

    /// For each item, how many elements of `sorted` are less or equal. That must ascend, with any NaNs last.
    pub fn upper_bound(self, sorted: impl Into<UsmSlice<'a, C::Item>>) -> Items<'a, LookUp<C, C::Item, Bound<true>>>
    where
        C::Item: Numeric,
    {
        self.look_up(sorted.into())
    }
}
