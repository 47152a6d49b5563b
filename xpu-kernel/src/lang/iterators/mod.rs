//! Iterators.
//!
//! Only a `for` loop takes items from one, and the methods that end a chain are such loops. The adaptors have other types in
//! each form. On the [`host`] they are Rust's own. A [`symbolic`] is a count of rounds, and a way to record any round's item, so
//! a whole chain becomes one counted loop, which the passes treat like a loop over an index.
//!
//! In both forms `map` and `filter` take a `Fn`, and a closure of `map` runs only for the items that are used.

#![allow(clippy::type_complexity, reason = "a type with `impl Fn` in it can have no name")]
#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

mod host;
mod symbolic;

use std::cmp::Ordering;

pub use host::{Adaptors, Sources, iterate};
pub use symbolic::{AdaptorSymbolics, SourceSymbolics, iterate as iterate_symbolic};
use xpu_kernel_macros::extension;

use super::{host::Outcome, ops, symbolic::Id, value::Local};
use crate::{Numeric, function};

/// What a `for` loop takes.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot iterate over `{Self}`",
    label = "not a range, an array, a reference to a slice, or a chain of adaptors on one"
)]
pub trait Iterable: Sized {
    type Item;
    /// On the host, where the elements come from.
    type Source: host::Source;

    fn chain(self) -> host::Chain<Self::Source, impl Fn(<Self::Source as Iterator>::Item) -> Outcome<Self::Item>>;

    #[doc(hidden)]
    fn plan(handle: Id) -> symbolic::Plan;
}

/// What has an iterator's methods.
pub trait Iter: Iterable {}

/// A number, or a reference to one.
#[diagnostic::on_unimplemented(message = "a kernel cannot add up or multiply `{Self}` to `{T}`", note = "use `fold`")]
pub trait Term<T>: Sized {
    fn number(self) -> T;
}

impl<T: Numeric> Term<T> for T {
    #[inline(always)]
    fn number(self) -> T {
        self
    }
}

impl<T: Numeric> Term<T> for &T {
    #[inline(always)]
    fn number(self) -> T {
        *self
    }
}

/// A term in the type that its kind are added up in.
#[function]
fn widened<T: Numeric, U: Term<T>>(term: U) -> T::Wide {
    forms!({ Ok(super::host::cast(term.number())) }, { super::symbolic::cast(term.known_as::<T>()) })
}

/// The first of the best items by `is_better`, which is given a later item and the best so far.
#[function]
fn best<I: Iterable<Item: Local>>(items: I, mut is_better: impl FnMut(&I::Item, &I::Item) -> bool) -> Option<I::Item> {
    let mut best = None;
    for item in items {
        if best.as_ref().is_none_or(|best| is_better(&item, best)) {
            best = Some(item);
        }
    }
    best
}

#[extension(Consumers)]
impl<I: Iter> I {
    fn for_each(self, mut action: impl FnMut(I::Item)) {
        for item in self {
            action(item);
        }
    }

    fn fold<T>(self, first: T, mut combine: impl FnMut(T, I::Item) -> T) -> T {
        let mut total = first;
        for item in self {
            total = combine(total, item);
        }
        total
    }

    fn reduce(self, mut combine: impl FnMut(I::Item, I::Item) -> I::Item) -> Option<I::Item>
    where
        I::Item: Local,
    {
        self.fold(None, |total, item| Some(if let Some(total) = total { combine(total, item) } else { item }))
    }

    /// As in Rust, a sum of no floats is -0.0.
    fn sum<T: Numeric>(self) -> T
    where
        I::Item: Term<T>,
    {
        self.fold(T::Wide::ZERO.wrapping_neg(), |sum, item| sum + widened::<T, _>(item)) as T
    }

    fn product<T: Numeric>(self) -> T
    where
        I::Item: Term<T>,
    {
        self.fold(T::Wide::ONE, |product, item| product * widened::<T, _>(item)) as T
    }

    fn count(self) -> usize {
        self.fold(0, |count, _| count + 1)
    }

    fn last(self) -> Option<I::Item>
    where
        I::Item: Local,
    {
        self.fold(None, |_, item| Some(item))
    }

    fn position(self, mut test: impl FnMut(I::Item) -> bool) -> Option<usize> {
        let mut position = 0;
        for item in self {
            if test(item) {
                return Some(position);
            }
            position += 1;
        }
        None
    }

    fn find(self, mut test: impl FnMut(&I::Item) -> bool) -> Option<I::Item>
    where
        I::Item: Local,
    {
        for item in self {
            if test(&item) {
                return Some(item);
            }
        }
        None
    }

    fn any(self, test: impl FnMut(I::Item) -> bool) -> bool {
        self.position(test).is_some()
    }

    fn all(self, mut test: impl FnMut(I::Item) -> bool) -> bool {
        !self.any(|item| !test(item))
    }

    // Of equal items the least is the first, and the greatest is the last.

    fn min(self) -> Option<I::Item>
    where
        I::Item: Local + Ord + ops::PartialOrd,
    {
        best(self, |later, best| *later < *best)
    }

    fn max(self) -> Option<I::Item>
    where
        I::Item: Local + Ord + ops::PartialOrd,
    {
        best(self, |later, best| *later >= *best)
    }

    fn min_by(self, mut compare: impl FnMut(&I::Item, &I::Item) -> Ordering) -> Option<I::Item>
    where
        I::Item: Local,
    {
        best(self, |later, best| compare(best, later).is_gt())
    }

    fn max_by(self, mut compare: impl FnMut(&I::Item, &I::Item) -> Ordering) -> Option<I::Item>
    where
        I::Item: Local,
    {
        best(self, |later, best| compare(best, later).is_le())
    }

    fn min_by_key<K: Ord + ops::PartialOrd>(self, key: impl Fn(&I::Item) -> K) -> Option<I::Item>
    where
        I::Item: Local,
    {
        best(self, |later, best| key(later) < key(best))
    }

    fn max_by_key<K: Ord + ops::PartialOrd>(self, key: impl Fn(&I::Item) -> K) -> Option<I::Item>
    where
        I::Item: Local,
    {
        best(self, |later, best| key(later) >= key(best))
    }
}

/// `into_iter`, whose result has another type in each form.
pub trait IntoIterators: Iterable {
    #[inline(always)]
    fn into_iter_in_a_kernel(
        self,
    ) -> Outcome<host::Chain<Self::Source, impl Fn(<Self::Source as Iterator>::Item) -> Outcome<Self::Item>>> {
        Ok(self.chain())
    }

    fn into_iter_on_a_device(self) -> symbolic::Finds<Self> {
        super::symbolic::diverge()
    }
}

impl<I: Iterable> IntoIterators for I {}
