//! Stages that look each item up in another vector.

#![allow(missing_docs, missing_debug_implementations, reason = "users cannot name these")]

use std::marker::PhantomData;

use xpu_kernel::{
    __private::{host::Outcome, symbolic::Val},
    Data, Integer, Numeric, function,
};

use super::{
    Items,
    stages::{Chain, LookUp, Search},
};
use crate::UsmSlice;

#[function]
fn element_at<I: Integer, T: Data>(source: &[T], index: I) -> T {
    // A negative index becomes one past any end.
    source[index as usize]
}

#[function]
#[allow(clippy::eq_op, reason = "only a NaN differs from itself")]
pub(super) fn bound_of<T: Numeric, const IS_UPPER: bool>(sorted: &[T], key: T) -> usize {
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

impl<I: Integer, T: Data> Search<I, T> for Gather {
    type Found = T;

    #[inline(always)]
    fn call(source: &[T], index: I) -> Outcome<T> {
        element_at::host(source, index)
    }

    fn record(source: Val<&'static [T]>, index: Val<I>) -> Val<T> {
        element_at::symbolic(source, index)
    }
}

#[derive(Clone, Copy)]
pub struct Bound<const IS_UPPER: bool>;

impl<T: Numeric, const IS_UPPER: bool> Search<T, T> for Bound<IS_UPPER> {
    type Found = usize;

    #[inline(always)]
    fn call(sorted: &[T], key: T) -> Outcome<usize> {
        bound_of::host::<T, IS_UPPER>(sorted, key)
    }

    fn record(sorted: Val<&'static [T]>, key: Val<T>) -> Val<usize> {
        bound_of::symbolic::<T, IS_UPPER>(sorted, key)
    }
}

impl<'a, C: Chain> Items<'a, C> {
    fn look_up<T: Data, S: Search<C::Item, T>>(mut self, table: UsmSlice<'a, T>) -> Items<'a, LookUp<C, T, S>> {
        self.inputs.add_table(table);
        Items { chain: LookUp(self.chain, PhantomData), inputs: self.inputs }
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
