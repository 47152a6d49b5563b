//! The stages of a chain, apart from the one for views with a shape.

#![allow(missing_debug_implementations, reason = "users hold no values of these")]

use std::marker::PhantomData;

use super::{Chain, Dense, Stage, element};
use crate::{
    Data, UnaryOp, Value, function,
    lang::{
        host::{Chunk, Outcome},
        operator::{Captured, Captures, Form},
        symbolic::{self, Id, Val, parameter},
    },
};

/// The elements of a vector.
#[derive(Clone, Copy)]
pub struct Elements<T>(pub(crate) PhantomData<T>);

impl<T: Data> Dense for Elements<T> {}

impl<T: Data> Chain for Elements<T> {
    type Item = T;
    type Source = T;
    const IS_DENSE: bool = true;
    const NARROWEST: usize = least(size_of::<T>(), 16);
    const BYTES: usize = size_of::<T>();
}

const fn least(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

/// Implements the rest of a stage that starts a chain, and so has no operator.
macro_rules! starts {
    ($item:ty) => {
        #[inline(always)]
        fn finish<const FILTERS: bool>(self, _: Self::Reader<'_>, _: usize, source: $item) -> Outcome<Option<$item>> {
            Ok(Some(source))
        }

        fn finish_symbolic<const FILTERS: bool>(
            self,
            _: Self::Handles,
            _: Val<usize>,
            source: Val<$item>,
            then: &dyn Fn(Val<$item>),
        ) {
            then(source);
        }
    };
}
pub(super) use starts;

impl<T: Data> Stage<T, T> for Elements<T> {
    type Reader<'c> = &'c [T];
    type Handles = Val<&'static [T]>;
    starts!(T);

    #[inline(always)]
    fn take<'c>(chunk: &mut Chunk<'c>, len: usize) -> &'c [T] {
        &chunk.table()[..len]
    }

    #[inline(always)]
    unsafe fn load(self, elements: &[T], index: usize) -> T {
        // SAFETY: the caller's index is below the length to which `take` has cut the slice.
        unsafe { *elements.get_unchecked(index) }
    }

    fn declare() -> Self::Handles {
        parameter::table("elements")
    }

    fn load_symbolic(self, elements: Self::Handles, lanes: Option<Id>, index: Val<usize>) -> Val<T> {
        element(elements, lanes, index)
    }
}

/// The numbers from a first one on.
#[derive(Clone, Copy)]
pub struct Numbers(pub(crate) ());

impl Dense for Numbers {}

impl Chain for Numbers {
    type Item = usize;
    type Source = ();
    const IS_DENSE: bool = true;
    const NARROWEST: usize = 16;
    const BYTES: usize = 0;
}

impl Stage<(), usize> for Numbers {
    type Reader<'c> = usize;
    type Handles = Val<usize>;

    #[inline(always)]
    fn take(chunk: &mut Chunk<'_>, _: usize) -> usize {
        chunk.value()
    }

    #[inline(always)]
    unsafe fn load(self, _: usize, _: usize) {}

    #[inline(always)]
    fn finish<const FILTERS: bool>(self, first: usize, index: usize, (): ()) -> Outcome<Option<usize>> {
        Ok(Some(first.wrapping_add(index)))
    }

    fn declare() -> Val<usize> {
        parameter::value("first")
    }

    fn load_symbolic(self, _: Val<usize>, _: Option<Id>, _: Val<usize>) -> Val<()> {
        symbolic::unit()
    }

    fn finish_symbolic<const FILTERS: bool>(
        self,
        first: Val<usize>,
        index: Val<usize>,
        _: Val<()>,
        then: &dyn Fn(Val<usize>),
    ) {
        then(symbolic::add(first, index));
    }
}

/// Pairs of the items of two chains.
#[derive(Clone, Copy)]
pub struct Zip<A, B>(pub(crate) A, pub(crate) B);

impl<A: Dense, B: Dense> Dense for Zip<A, B> {}

impl<A: Dense, B: Dense> Chain for Zip<A, B> {
    type Item = (A::Item, B::Item);
    type Source = (A::Source, B::Source);
    const IS_DENSE: bool = true;
    const NARROWEST: usize = least(A::NARROWEST, B::NARROWEST);
    const BYTES: usize = A::BYTES + B::BYTES;
}

impl<A: Dense, B: Dense> Stage<(A::Source, B::Source), (A::Item, B::Item)> for Zip<A, B> {
    type Reader<'c> = (A::Reader<'c>, B::Reader<'c>);
    type Handles = (A::Handles, B::Handles);

    #[inline(always)]
    fn take<'c>(chunk: &mut Chunk<'c>, len: usize) -> Self::Reader<'c> {
        (A::take(chunk, len), B::take(chunk, len))
    }

    #[inline(always)]
    unsafe fn load(self, (a, b): Self::Reader<'_>, index: usize) -> (A::Source, B::Source) {
        // SAFETY: both readers were taken for the caller's length.
        unsafe { (self.0.load(a, index), self.1.load(b, index)) }
    }

    #[inline(always)]
    fn finish<const FILTERS: bool>(
        self,
        (a, b): Self::Reader<'_>,
        index: usize,
        sources: (A::Source, B::Source),
    ) -> Outcome<Option<(A::Item, B::Item)>> {
        Ok(self.0.finish::<FILTERS>(a, index, sources.0)?.zip(self.1.finish::<FILTERS>(b, index, sources.1)?))
    }

    fn declare() -> Self::Handles {
        (A::declare(), B::declare())
    }

    fn load_symbolic(self, (a, b): Self::Handles, lanes: Option<Id>, index: Val<usize>) -> Val<(A::Source, B::Source)> {
        symbolic::pair(self.0.load_symbolic(a, lanes, index), self.1.load_symbolic(b, lanes, index))
    }

    fn finish_symbolic<const FILTERS: bool>(
        self,
        (a, b): Self::Handles,
        index: Val<usize>,
        sources: Val<(A::Source, B::Source)>,
        then: &dyn Fn(Val<(A::Item, B::Item)>),
    ) {
        let [first, second] = ["0", "1"].map(|name| symbolic::field(sources.id(), name));
        self.0.finish_symbolic::<FILTERS>(a, index, Val::of(first), &|a| {
            self.1.finish_symbolic::<FILTERS>(b, index, Val::of(second), &|b| then(symbolic::pair(a, b)))
        });
    }
}

/// Implements `Chain` for a stage that follows `C`.
macro_rules! chain {
    ([$($generics:tt)*] $stage:ty, $item:ty, $is_dense:expr) => {
        impl<C: Chain, $($generics)*> Chain for $stage {
            type Item = $item;
            type Source = C::Source;
            const IS_DENSE: bool = $is_dense;
            const NARROWEST: usize = C::NARROWEST;
            const BYTES: usize = C::BYTES;
        }
    };
}

/// Implements all of such a stage but its `finish`, for one that has arguments of its own.
macro_rules! follows {
    ($reader:ty, $take:expr, $handles:ty, $declare:expr) => {
        type Reader<'c> = (C::Reader<'c>, $reader);
        type Handles = (C::Handles, $handles);

        #[inline(always)]
        fn take<'c>(chunk: &mut Chunk<'c>, len: usize) -> Self::Reader<'c> {
            (C::take(chunk, len), $take(chunk))
        }

        #[inline(always)]
        unsafe fn load(self, (before, _): Self::Reader<'_>, index: usize) -> C::Source {
            // SAFETY: the earlier stages' reader was taken for the caller's length.
            unsafe { self.0.load(before, index) }
        }

        fn declare() -> Self::Handles {
            (C::declare(), $declare)
        }

        fn load_symbolic(self, (before, _): Self::Handles, lanes: Option<Id>, index: Val<usize>) -> Val<C::Source> {
            self.0.load_symbolic(before, lanes, index)
        }
    };
}

fn record<T, O: UnaryOp<T>>(operator: O, captures: Captured<O>, item: Val<T>) -> Val<O::Output> {
    operator.apply_symbolic(captures, Val::of(symbolic::tuple(&[item.id()])))
}

/// An operator's result for each item.
#[derive(Clone, Copy)]
pub struct Map<C, O>(pub(crate) C, pub(crate) O);

impl<C: Dense, O: UnaryOp<C::Item>> Dense for Map<C, O> {}
chain!([O: UnaryOp<C::Item>] Map<C, O>, O::Output, C::IS_DENSE);

impl<C: Chain, O: UnaryOp<C::Item, Output = U>, U> Stage<C::Source, U> for Map<C, O> {
    follows!(O::Captures, Chunk::values, Captured<O>, O::Captures::declare());

    #[inline(always)]
    fn finish<const FILTERS: bool>(
        self,
        (before, captures): Self::Reader<'_>,
        index: usize,
        source: C::Source,
    ) -> Outcome<Option<U>> {
        let Some(item) = self.0.finish::<FILTERS>(before, index, source)? else { return Ok(None) };
        self.1.apply(captures, (item,)).map(Some)
    }

    fn finish_symbolic<const FILTERS: bool>(
        self,
        (before, captures): Self::Handles,
        index: Val<usize>,
        source: Val<C::Source>,
        then: &dyn Fn(Val<U>),
    ) {
        self.0.finish_symbolic::<FILTERS>(before, index, source, &|item| then(record(self.1, captures, item)));
    }
}

/// The items for which an operator is true.
#[derive(Clone, Copy)]
pub struct Filter<C, O>(pub(crate) C, pub(crate) O);

chain!([O: UnaryOp<C::Item, Output = bool>] Filter<C, O>, C::Item, false);

impl<C: Chain, O: UnaryOp<C::Item, Output = bool>> Stage<C::Source, C::Item> for Filter<C, O> {
    follows!(O::Captures, Chunk::values, Captured<O>, O::Captures::declare());

    #[inline(always)]
    fn finish<const FILTERS: bool>(
        self,
        (before, captures): Self::Reader<'_>,
        index: usize,
        source: C::Source,
    ) -> Outcome<Option<C::Item>> {
        let Some(item) = self.0.finish::<FILTERS>(before, index, source)? else { return Ok(None) };
        Ok((!FILTERS || self.1.apply(captures, (item,))?).then_some(item))
    }

    fn finish_symbolic<const FILTERS: bool>(
        self,
        (before, captures): Self::Handles,
        index: Val<usize>,
        source: Val<C::Source>,
        then: &dyn Fn(Val<C::Item>),
    ) {
        self.0.finish_symbolic::<FILTERS>(before, index, source, &|item| {
            let branch = FILTERS.then(|| symbolic::If::open(record(self.1, captures, item)));
            then(item);
            branch.map(|branch| branch.close(symbolic::unit()));
        });
    }
}

/// What a [`LookUp`] finds for a key in a table of `T`. An implementation is marked `#[function]`.
#[function]
pub trait Search<Key, T>: Copy + Send + Sync + 'static {
    /// What it gives.
    type Found: Value;

    /// What the table has for the key.
    fn search(table: &[T], key: Key) -> Self::Found;
}

/// What a [`Search`] finds for each item.
#[derive(Clone, Copy)]
pub struct LookUp<C, T, S>(pub(crate) C, pub(crate) PhantomData<(T, S)>);

impl<C: Dense, T: Data, S: Search<C::Item, T>> Dense for LookUp<C, T, S> {}
chain!([T: Data, S: Search<C::Item, T>] LookUp<C, T, S>, S::Found, C::IS_DENSE);

impl<C: Chain, T: Data, S: Search<C::Item, T, Found = U> + Form, U> Stage<C::Source, U> for LookUp<C, T, S> {
    follows!(&'c [T], Chunk::table, Val<&'static [T]>, parameter::table("table"));

    #[inline(always)]
    fn finish<const FILTERS: bool>(
        self,
        (before, table): Self::Reader<'_>,
        index: usize,
        source: C::Source,
    ) -> Outcome<Option<U>> {
        let Some(key) = self.0.finish::<FILTERS>(before, index, source)? else { return Ok(None) };
        S::search_in_a_kernel(table, key).map(Some)
    }

    fn finish_symbolic<const FILTERS: bool>(
        self,
        (before, table): Self::Handles,
        index: Val<usize>,
        source: Val<C::Source>,
        then: &dyn Fn(Val<U>),
    ) {
        self.0.finish_symbolic::<FILTERS>(before, index, source, &|key| then(S::search_symbolic(table, key)));
    }
}
