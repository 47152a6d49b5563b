//! Indexing, and the methods of slices, arrays and ranges.

#![allow(missing_docs, missing_debug_implementations, reason = "only the macros use these")]

use std::ops::{Range, RangeInclusive};

use xpu_kernel_macros::{extension, mirror};

use super::{
    host::{Outcome, fault},
    ops,
    symbolic::{self, Found, Id, LentInPlace, Unclaimed, Val, steps},
    value::Local,
};
use crate::{Numeric, function};

#[inline(always)]
#[track_caller]
pub(super) fn at_mut<T>(slice: &mut [T], index: usize) -> Outcome<&mut T> {
    if index < slice.len() { Ok(&mut slice[index]) } else { Err(fault::bad_index(index, slice.len())) }
}

#[inline(always)]
#[track_caller]
fn checked(len: usize, start: usize, last: usize, is_inclusive: bool) -> Outcome<Range<usize>> {
    let end = last.wrapping_add(is_inclusive.into());
    if (if is_inclusive { last < len } else { end <= len }) && start <= end {
        Ok(start..end)
    } else {
        Err(fault::bad_range(start, end, len))
    }
}

#[track_caller]
fn part<T>(slice: Id, start: Val<usize>, end: Option<Val<usize>>, is_inclusive: bool) -> Val<T> {
    Val::of(steps::borrow(steps::range(slice, start.id(), end.map(Val::id), is_inclusive)))
}

#[mirror]
impl<T> Index<usize> for [T] {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        forms!({ if index < self.len() { Ok(&self[index]) } else { Err(fault::bad_index(index, self.len())) } }, {
            symbolic::borrow(self.at(index))
        })
    }
}

#[mirror]
impl<T> IndexMut<usize> for [T] {
    fn index_mut(&mut self, index: usize) -> &mut T {
        forms!({ at_mut(self, index) }, { symbolic::borrow(self.at(index)).known_as() })
    }
}

#[extension(Slices)]
impl<T> [T] {
    fn len(&self) -> usize {
        forms!({ Ok(self.len()) }, { self.len() })
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn operator_tail(&self, start: usize) -> &[T] {
        forms!({ Ok(&self[checked(self.len(), start, self.len(), false)?]) }, { part(self.id(), start, None, false) })
    }

    fn operator_range(&self, start: usize, end: usize) -> &[T] {
        forms!({ Ok(&self[checked(self.len(), start, end, false)?]) }, { part(self.id(), start, Some(end), false) })
    }

    fn operator_closed_range(&self, start: usize, last: usize) -> &[T] {
        forms!({ Ok(&self[checked(self.len(), start, last, true)?]) }, { part(self.id(), start, Some(last), true) })
    }

    fn operator_tail_mut(&mut self, start: usize) -> &mut [T] {
        forms!({ checked(self.len(), start, self.len(), false).map(|range| &mut self[range]) }, {
            part(self.id(), start, None, false)
        })
    }

    fn operator_range_mut(&mut self, start: usize, end: usize) -> &mut [T] {
        forms!({ checked(self.len(), start, end, false).map(|range| &mut self[range]) }, {
            part(self.id(), start, Some(end), false)
        })
    }

    fn operator_closed_range_mut(&mut self, start: usize, last: usize) -> &mut [T] {
        forms!({ checked(self.len(), start, last, true).map(|range| &mut self[range]) }, {
            part(self.id(), start, Some(last), true)
        })
    }

    fn get(&self, index: usize) -> Option<&T>
    where
        T: Local,
    {
        if index < self.len() { Some(&self[index]) } else { None }
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut T>
    where
        T: Local,
    {
        if index < self.len() { Some(&mut self[index]) } else { None }
    }

    fn first(&self) -> Option<&T>
    where
        T: Local,
    {
        self.get(0)
    }

    fn first_mut(&mut self) -> Option<&mut T>
    where
        T: Local,
    {
        self.get_mut(0)
    }

    fn last(&self) -> Option<&T>
    where
        T: Local,
    {
        self.get(self.len() - 1)
    }

    fn last_mut(&mut self) -> Option<&mut T>
    where
        T: Local,
    {
        let last = self.len() - 1;
        self.get_mut(last)
    }

    fn swap(&mut self, first: usize, second: usize)
    where
        T: Copy,
    {
        (self[first], self[second]) = (self[second], self[first]);
    }

    fn reverse(&mut self)
    where
        T: Copy,
    {
        let len = self.len();
        for index in 0..len / 2 {
            self.swap(index, len - 1 - index);
        }
    }

    fn fill(&mut self, value: T)
    where
        T: Copy,
    {
        forms!({ Ok(self.fill(value)) }, {
            steps::fill(self.id(), value.id());
            symbolic::unit()
        })
    }

    fn copy_from_slice(&mut self, source: &[T])
    where
        T: Copy,
    {
        let (own, given) = (self.len(), source.len());
        assert!(own == given, "`copy_from_slice` of {given} elements to {own}");
        copy(self, source);
    }

    fn split_at(&self, middle: usize) -> (&[T], &[T]) {
        (&self[..middle], &self[middle..])
    }

    fn split_at_mut(&mut self, middle: usize) -> (&mut [T], &mut [T]) {
        forms!({ checked(self.len(), 0, middle, false).map(|_| self.split_at_mut(middle)) }, {
            symbolic::pair(
                part(self.id(), symbolic::constant(0), Some(middle), false),
                part(self.id(), middle, None, false),
            )
        })
    }

    fn contains(&self, wanted: &T) -> bool
    where
        T: ops::PartialEq,
    {
        self.iter().any(|element| *element == *wanted)
    }

    fn partition_point(&self, mut is_before: impl FnMut(&T) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low + (high - low) / 2;
            if is_before(&self[middle]) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

/// The slices have the same length.
#[function]
#[track_caller]
fn copy<T: Copy>(target: &mut [T], source: &[T]) {
    forms!({ Ok(target.copy_from_slice(source)) }, {
        steps::copy(target.id(), source.id());
        symbolic::unit()
    })
}

#[extension(Arrays)]
impl<T: Copy, const N: usize> [T; N] {
    fn map<U: Local + Copy>(self, mut change: impl FnMut(T) -> U) -> [U; N] {
        std::array::from_fn(|index| change(self[index]))
    }

    fn as_slice(&self) -> &[T] {
        self
    }

    fn as_mut_slice(&mut self) -> &mut [T] {
        self
    }
}

#[extension(Ranges)]
impl<T: Numeric> Range<T> {
    fn contains(&self, value: &T) -> bool {
        (self.start <= *value) & (*value < self.end)
    }
}

#[extension(ClosedRanges)]
impl<T: Numeric> RangeInclusive<T> {
    fn contains(&self, value: &T) -> bool {
        forms!({ Ok(self.contains(value)) }, {
            let [start, end] = ["start", "end"].map(|name| Val::<T>::of(symbolic::field(self.id(), name)));
            symbolic::bitand(symbolic::le(start, value.known_as()), symbolic::le(value.known_as(), end))
        })
    }
}

/// An array has `len` only as a slice, so Rust prefers a trait's. These finders show the symbolic form that it has met an array.
pub trait ArrayLength: Sized {
    fn len_on_a_device(&mut self) -> Found<Length, Self, LentInPlace> {
        symbolic::diverge()
    }

    fn is_empty_on_a_device(&mut self) -> Found<Length, Self, LentInPlace> {
        symbolic::diverge()
    }
}

pub trait UnclaimedLength {
    #[allow(clippy::len_without_is_empty, reason = "it stands for the lack of one")]
    fn len(&mut self) -> Unclaimed {
        Unclaimed
    }

    fn is_empty(&mut self) -> Unclaimed {
        Unclaimed
    }
}

impl<T, const N: usize> ArrayLength for [T; N] {}
impl<T, const N: usize> UnclaimedLength for [T; N] {}

pub struct Length(Id);

impl symbolic::Relay for Length {
    fn of(array: Id) -> Self {
        Self(array)
    }
}

#[allow(clippy::wrong_self_convention, reason = "a relay's methods take it by value")]
impl Length {
    pub fn len(self) -> Val<usize> {
        Val::of(steps::len(self.0))
    }

    pub fn is_empty(self) -> Val<bool> {
        symbolic::eq(self.len(), symbolic::constant(0))
    }
}
