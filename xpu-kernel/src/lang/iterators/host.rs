//! Iterators on the host.

use std::{
    iter::{Enumerate, Rev, Skip, StepBy, Take, Zip},
    ops::{Range, RangeFrom, RangeInclusive},
    slice,
};

use super::{Iter, Iterable, symbolic, symbolic::Plan};
use crate::{
    Integer,
    lang::{
        host::{Fault, Outcome, cast, fault::require},
        symbolic::Id,
    },
};

/// One of Rust's iterators, and what makes an item of each of its elements. The two stay apart, so that adaptors which
/// pass over elements need not know of faults.
pub struct Chain<S, F>(S, F);

type Element<I> = <<I as Iterable>::Source as Iterator>::Item;

/// An iterator that may pass over some elements.
pub trait Source: Iterator + Sized {
    /// Gives `None` for each of those. One loop over these can become vectors, where a search for the next item cannot.
    #[inline(always)]
    fn rounds(self) -> impl Iterator<Item = Option<Self::Item>> {
        self.map(Some)
    }
}

macro_rules! dense {
    ($($type:ty: $($parameter:ident)*;)*) => {$(
        impl<$($parameter),*> Source for $type where Self: Iterator {}
    )*};
}

dense! {
    Range<T>: T; RangeInclusive<T>: T; Counter<T>: T; std::iter::Empty<T>: T;
    Enumerate<S>: S; Rev<S>: S; Skip<S>: S; StepBy<S>: S; Take<S>: S; Zip<A, B>: A B;
    slice::Iter<'_, T>: T; slice::IterMut<'_, T>: T; slice::Windows<'_, T>: T; slice::Chunks<'_, T>: T;
    slice::ChunksMut<'_, T>: T; slice::ChunksExact<'_, T>: T; slice::ChunksExactMut<'_, T>: T;
}

impl<T, const N: usize> Source for std::array::IntoIter<T, N> {}

/// The rounds of a `for` loop, and what makes an item of a round's element.
#[inline(always)]
pub fn iterate<I: Iterable>(
    items: I,
) -> (impl Iterator<Item = Option<Element<I>>>, impl Fn(Element<I>) -> Outcome<I::Item>) {
    let Chain(source, stage) = items.chain();
    (source.rounds(), stage)
}

impl<S: Source, T, F: Fn(S::Item) -> Outcome<T>> Iter for Chain<S, F> {}

impl<S: Source, T, F: Fn(S::Item) -> Outcome<T>> Iterable for Chain<S, F> {
    type Item = T;
    type Source = S;

    #[inline(always)]
    fn chain(self) -> Chain<S, impl Fn(S::Item) -> Outcome<T>> {
        self
    }

    fn plan(_: Id) -> Plan {
        Plan::default()
    }
}

macro_rules! iterables {
    ($([$($generics:tt)*] $type:ty $(where $range:ty: Iterator)?, $item:ty, $plan:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Iterable for $type $(where $range: Iterator<Item = T>)? {
            type Item = $item;
            type Source = <Self as IntoIterator>::IntoIter;

            #[inline(always)]
            fn chain(self) -> Chain<Self::Source, impl Fn(<Self::Source as Iterator>::Item) -> Outcome<$item>> {
                Chain(self.into_iter(), Ok)
            }

            #[track_caller]
            fn plan(handle: Id) -> Plan {
                $plan(handle)
            }
        }

        $(impl<T: Integer> Iter for $range where $range: Iterator<Item = T> {})?
    )*};
}

iterables! {
    [T: Integer] Range<T> where Range<T>: Iterator, T, symbolic::numbers::<T, false>;
    [T: Integer] RangeInclusive<T> where RangeInclusive<T>: Iterator, T, symbolic::numbers::<T, true>;
    [T, const N: usize] [T; N], T, symbolic::values;
    ['a, T] &'a [T], &'a T, symbolic::references;
    ['a, T] &'a mut [T], &'a mut T, symbolic::references;
    ['a, T, const N: usize] &'a [T; N], &'a T, symbolic::references;
    ['a, T, const N: usize] &'a mut [T; N], &'a mut T, symbolic::references;
}

/// The numbers of `start..`. They wrap, where Rust's own iterator would panic in a debug build.
pub struct Counter<T>(T);

impl<T: Integer> Iterator for Counter<T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.nth(0)
    }

    #[inline(always)]
    fn nth(&mut self, skipped: usize) -> Option<T> {
        let number = T::plus(self.0, cast(skipped));
        self.0 = T::plus(number, T::ONE);
        Some(number)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Integer> Iterable for RangeFrom<T> {
    type Item = T;
    type Source = Counter<T>;

    #[inline(always)]
    fn chain(self) -> Chain<Counter<T>, impl Fn(T) -> Outcome<T>> {
        Chain(Counter(self.start), Ok)
    }

    #[track_caller]
    fn plan(handle: Id) -> Plan {
        symbolic::numbers_from::<T>(handle)
    }
}

impl<T: Integer> Iter for RangeFrom<T> {}

/// The items of a chain for which a closure gives something. After a fault it gives only that, so no adaptor can lose it.
pub struct Kept<S, F> {
    source: S,
    keep: F,
    fault: Option<Fault>,
}

impl<S: Iterator, T, F: Fn(S::Item) -> Outcome<Option<T>>> Kept<S, F> {
    #[inline(always)]
    fn find(&mut self, next: impl Fn(&mut S) -> Option<S::Item>) -> Option<Outcome<T>> {
        while self.fault.is_none() {
            match (self.keep)(next(&mut self.source)?) {
                Ok(None) => {}
                Ok(Some(item)) => return Some(Ok(item)),
                Err(fault) => self.fault = Some(fault),
            }
        }
        self.fault.map(Err)
    }
}

impl<S: Iterator, T, F: Fn(S::Item) -> Outcome<Option<T>>> Iterator for Kept<S, F> {
    type Item = Outcome<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Outcome<T>> {
        self.find(S::next)
    }
}

impl<S: Source, T, F: Fn(S::Item) -> Outcome<Option<T>>> Source for Kept<S, F> {
    #[inline(always)]
    fn rounds(self) -> impl Iterator<Item = Option<Outcome<T>>> {
        self.source.rounds().map(
            #[inline(always)]
            move |element| (self.keep)(element?).transpose(),
        )
    }
}

impl<S: DoubleEndedIterator, T, F: Fn(S::Item) -> Outcome<Option<T>>> DoubleEndedIterator for Kept<S, F> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Outcome<T>> {
        self.find(S::next_back)
    }
}

/// The result of an adaptor, from its source and that one's element, and its item.
macro_rules! chain {
    ($source:ty, $element:ty => $item:ty) => { Outcome<Chain<$source, impl Fn($element) -> Outcome<$item>>> };
}

/// The same for one that keeps some items.
macro_rules! kept {
    ($item:ty) => { chain!(Kept<Self::Source, impl Fn(Element<Self>) -> Outcome<Option<$item>>>, Outcome<$item> => $item) };
}

pub trait Adaptors: Iter {
    #[inline(always)]
    fn map_in_a_kernel<T, F: Fn(Self::Item) -> Outcome<T>>(
        self,
        change: F,
    ) -> chain!(Self::Source, Element<Self> => T) {
        let Chain(source, stage) = self.chain();
        Ok(Chain(
            source,
            #[inline(always)]
            move |element| change(stage(element)?),
        ))
    }

    #[inline(always)]
    fn filter_map_in_a_kernel<T, F: Fn(Self::Item) -> Outcome<Option<T>>>(self, keep: F) -> kept!(T) {
        let Chain(source, keep) = self.map_in_a_kernel(keep)?;
        Ok(Chain(Kept { source, keep, fault: None }, |item| item))
    }

    #[inline(always)]
    fn filter_in_a_kernel<F: Fn(&Self::Item) -> Outcome<bool>>(self, test: F) -> kept!(Self::Item) {
        self.filter_map_in_a_kernel(
            #[inline(always)]
            move |item| Ok(test(&item)?.then_some(item)),
        )
    }

    #[inline(always)]
    fn copied_in_a_kernel<'a, T: Copy + 'a>(self) -> chain!(Self::Source, Element<Self> => T)
    where
        Self: Iterable<Item = &'a T>,
    {
        self.map_in_a_kernel(|item| Ok(*item))
    }

    #[inline(always)]
    fn cloned_in_a_kernel<'a, T: Copy + 'a>(self) -> chain!(Self::Source, Element<Self> => T)
    where
        Self: Iterable<Item = &'a T>,
    {
        self.copied_in_a_kernel()
    }

    #[inline(always)]
    fn zip_in_a_kernel<Other: Iterable>(
        self,
        other: Other,
    ) -> chain!(Zip<Self::Source, Other::Source>, (Element<Self>, Element<Other>) => (Self::Item, Other::Item)) {
        let (Chain(left, first), Chain(right, second)) = (self.chain(), other.chain());
        Ok(Chain(
            left.zip(right),
            #[inline(always)]
            move |(a, b)| Ok((first(a)?, second(b)?)),
        ))
    }

    #[inline(always)]
    fn enumerate_in_a_kernel(self) -> chain!(Enumerate<Self::Source>, (usize, Element<Self>) => (usize, Self::Item)) {
        let Chain(source, stage) = self.chain();
        Ok(Chain(
            source.enumerate(),
            #[inline(always)]
            move |(number, element)| Ok((number, stage(element)?)),
        ))
    }

    #[inline(always)]
    fn rev_in_a_kernel(self) -> chain!(Rev<Self::Source>, Element<Self> => Self::Item)
    where
        Self::Source: DoubleEndedIterator,
    {
        let Chain(source, stage) = self.chain();
        Ok(Chain(source.rev(), stage))
    }

    #[inline(always)]
    fn skip_in_a_kernel(self, count: usize) -> chain!(Skip<Self::Source>, Element<Self> => Self::Item) {
        let Chain(source, stage) = self.chain();
        Ok(Chain(source.skip(count), stage))
    }

    #[inline(always)]
    fn take_in_a_kernel(self, count: usize) -> chain!(Take<Self::Source>, Element<Self> => Self::Item) {
        let Chain(source, stage) = self.chain();
        Ok(Chain(source.take(count), stage))
    }

    #[inline(always)]
    #[track_caller]
    fn step_by_in_a_kernel(self, step: usize) -> chain!(StepBy<Self::Source>, Element<Self> => Self::Item) {
        require(step != 0, symbolic::NO_STEP)?;
        let Chain(source, stage) = self.chain();
        Ok(Chain(source.step_by(step), stage))
    }
}

impl<I: Iter> Adaptors for I {}

macro_rules! sources {
    ($($name:ident: $method:ident(&$($mutability:ident)? $(, $size:ident)?) -> $source:ident of $item:ty;)*) => {
        /// The iterators of a slice.
        pub trait Sources<T>: AsRef<[T]> + AsMut<[T]> {$(
            #[inline(always)]
            #[track_caller]
            fn $name<'a>(&'a $($mutability)? self $(, $size: usize)?) -> chain!(slice::$source<'a, T>, $item => $item) where T: 'a {
                $(require($size != 0, symbolic::NO_SIZE)?;)?
                Ok(Chain(sources!(@slice self $($mutability)?).$method($($size)?), Ok))
            }
        )*}
    };
    (@slice $own:ident) => { $own.as_ref() };
    (@slice $own:ident mut) => { $own.as_mut() };
}

sources! {
    iter_in_a_kernel: iter(&) -> Iter of &'a T;
    iter_mut_in_a_kernel: iter_mut(&mut) -> IterMut of &'a mut T;
    windows_in_a_kernel: windows(&, size) -> Windows of &'a [T];
    chunks_in_a_kernel: chunks(&, size) -> Chunks of &'a [T];
    chunks_mut_in_a_kernel: chunks_mut(&mut, size) -> ChunksMut of &'a mut [T];
    chunks_exact_in_a_kernel: chunks_exact(&, size) -> ChunksExact of &'a [T];
    chunks_exact_mut_in_a_kernel: chunks_exact_mut(&mut, size) -> ChunksExactMut of &'a mut [T];
}

impl<T> Sources<T> for [T] {}
