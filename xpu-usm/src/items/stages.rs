//! The stages of a chain, each in two forms: plain Rust for the host, and a symbolic form that records it for a device.
//!
//! A stage's value holds only code. The memory and the values that it needs are arguments of the launch, which each form
//! takes in the same order: those of the stages before it, and then its own.

#![allow(missing_docs, missing_debug_implementations, reason = "users cannot name these")]

use std::marker::PhantomData;

use xpu_kernel::{
    __private::{
        Captured, Captures, Form,
        host::{Chunk, Outcome},
        symbolic::{self, Val, parameter},
    },
    Data, UnaryOp, Value,
};

/// The code of a chain of [`Items`](super::Items). Only this crate's stages are such.
pub trait Chain: Form {
    /// What it gives for each element.
    type Item: Value;
    #[doc(hidden)]
    type Reader<'c>: Copy;
    #[doc(hidden)]
    type Handles: Copy;

    #[doc(hidden)]
    fn take<'c>(chunk: &mut Chunk<'c>) -> Self::Reader<'c>;
    /// The reader of the `len` items from `start` on.
    #[doc(hidden)]
    fn window(reader: Self::Reader<'_>, start: usize, len: usize) -> Self::Reader<'_>;
    /// The item, unless a filter drops it.
    #[doc(hidden)]
    fn get(self, reader: Self::Reader<'_>, index: usize) -> Outcome<Option<Self::Item>>;

    #[doc(hidden)]
    fn declare() -> Self::Handles;
    #[doc(hidden)]
    fn narrow(handles: Self::Handles, start: Val<usize>, len: Val<usize>) -> Self::Handles;
    /// Records the item, and `then` for the case that no filter drops it.
    #[doc(hidden)]
    fn visit(self, handles: Self::Handles, index: Val<usize>, then: &dyn Fn(Val<Self::Item>));

    #[doc(hidden)]
    const IS_DENSE: bool;
}

/// A [`Chain`] with no filter, so that each item has a known place.
#[diagnostic::on_unimplemented(
    message = "this needs items that each have a known place, and these have been filtered",
    note = "do this before the `filter`, or `collect` first"
)]
pub trait Dense: Chain {}

#[derive(Clone, Copy)]
pub struct Elements<T>(pub(super) PhantomData<T>);

impl<T: Data> Dense for Elements<T> {}

impl<T: Data> Chain for Elements<T> {
    type Item = T;
    type Reader<'c> = &'c [T];
    type Handles = Val<[T]>;
    const IS_DENSE: bool = true;

    fn take<'c>(chunk: &mut Chunk<'c>) -> &'c [T] {
        chunk.table()
    }

    #[inline(always)]
    fn window(reader: Self::Reader<'_>, start: usize, len: usize) -> Self::Reader<'_> {
        &reader[start..][..len]
    }

    #[inline(always)]
    fn get(self, reader: &[T], index: usize) -> Outcome<Option<T>> {
        Ok(Some(reader[index]))
    }

    fn declare() -> Val<[T]> {
        symbolic::dereference(parameter::table("elements"))
    }

    fn narrow(handles: Val<[T]>, start: Val<usize>, len: Val<usize>) -> Val<[T]> {
        handles.range(start, symbolic::add(start, len))
    }

    fn visit(self, handles: Val<[T]>, index: Val<usize>, then: &dyn Fn(Val<T>)) {
        then(handles.at(index).value());
    }
}

/// The numbers from a first one on.
#[derive(Clone, Copy)]
pub struct Numbers;

impl Dense for Numbers {}

impl Chain for Numbers {
    type Item = usize;
    type Reader<'c> = usize;
    type Handles = Val<usize>;
    const IS_DENSE: bool = true;

    fn take(chunk: &mut Chunk<'_>) -> usize {
        chunk.value()
    }

    #[inline(always)]
    fn window(first: Self::Reader<'_>, start: usize, _: usize) -> Self::Reader<'_> {
        first + start
    }

    #[inline(always)]
    fn get(self, first: usize, index: usize) -> Outcome<Option<usize>> {
        Ok(Some(first + index))
    }

    fn declare() -> Val<usize> {
        parameter::value("first")
    }

    fn narrow(first: Val<usize>, start: Val<usize>, _: Val<usize>) -> Val<usize> {
        symbolic::add(first, start)
    }

    fn visit(self, first: Val<usize>, index: Val<usize>, then: &dyn Fn(Val<usize>)) {
        then(symbolic::add(first, index));
    }
}

#[derive(Clone, Copy)]
pub struct Zip<A, B>(pub(super) A, pub(super) B);

impl<A: Dense, B: Dense> Dense for Zip<A, B> {}

impl<A: Dense, B: Dense> Chain for Zip<A, B> {
    type Item = (A::Item, B::Item);
    type Reader<'c> = (A::Reader<'c>, B::Reader<'c>);
    type Handles = (A::Handles, B::Handles);
    const IS_DENSE: bool = true;

    fn take<'c>(chunk: &mut Chunk<'c>) -> Self::Reader<'c> {
        (A::take(chunk), B::take(chunk))
    }

    #[inline(always)]
    fn window((a, b): Self::Reader<'_>, start: usize, len: usize) -> Self::Reader<'_> {
        (A::window(a, start, len), B::window(b, start, len))
    }

    #[inline(always)]
    fn get(self, (a, b): Self::Reader<'_>, index: usize) -> Outcome<Option<Self::Item>> {
        Ok(self.0.get(a, index)?.zip(self.1.get(b, index)?))
    }

    fn declare() -> Self::Handles {
        (A::declare(), B::declare())
    }

    fn narrow((a, b): Self::Handles, start: Val<usize>, len: Val<usize>) -> Self::Handles {
        (A::narrow(a, start, len), B::narrow(b, start, len))
    }

    fn visit(self, (a, b): Self::Handles, index: Val<usize>, then: &dyn Fn(Val<Self::Item>)) {
        self.0.visit(a, index, &|a| self.1.visit(b, index, &|b| then(symbolic::pair(a, b))));
    }
}

/// Implements all of a stage but `get` and `visit`, for one that follows `C` and has arguments of its own.
macro_rules! follows {
    ($reader:ty, $take:expr, $handles:ty, $declare:expr) => {
        type Reader<'c> = (C::Reader<'c>, $reader);
        type Handles = (C::Handles, $handles);

        fn take<'c>(chunk: &mut Chunk<'c>) -> Self::Reader<'c> {
            (C::take(chunk), $take(chunk))
        }

        #[inline(always)]
        fn window((before, own): Self::Reader<'_>, start: usize, len: usize) -> Self::Reader<'_> {
            (C::window(before, start, len), own)
        }

        fn declare() -> Self::Handles {
            (C::declare(), $declare)
        }

        fn narrow((before, own): Self::Handles, start: Val<usize>, len: Val<usize>) -> Self::Handles {
            (C::narrow(before, start, len), own)
        }
    };
}

#[derive(Clone, Copy)]
pub struct Map<C, O>(pub(super) C, pub(super) O);

impl<C: Dense, O: UnaryOp<C::Item>> Dense for Map<C, O> {}

impl<C: Chain, O: UnaryOp<C::Item>> Chain for Map<C, O> {
    type Item = O::Output;
    const IS_DENSE: bool = C::IS_DENSE;
    follows!(O::Captures, Chunk::values, Captured<O>, O::Captures::declare());

    #[inline(always)]
    fn get(self, (before, captures): Self::Reader<'_>, index: usize) -> Outcome<Option<O::Output>> {
        self.0.get(before, index)?.map(|item| self.1.call(captures, item)).transpose()
    }

    fn visit(self, (before, captures): Self::Handles, index: Val<usize>, then: &dyn Fn(Val<O::Output>)) {
        self.0.visit(before, index, &|item| then(self.1.record(captures, item)));
    }
}

#[derive(Clone, Copy)]
pub struct Filter<C, O>(pub(super) C, pub(super) O);

impl<C: Chain, O: UnaryOp<C::Item, Output = bool>> Chain for Filter<C, O> {
    type Item = C::Item;
    const IS_DENSE: bool = false;
    follows!(O::Captures, Chunk::values, Captured<O>, O::Captures::declare());

    #[inline(always)]
    fn get(self, (before, captures): Self::Reader<'_>, index: usize) -> Outcome<Option<C::Item>> {
        let Some(item) = self.0.get(before, index)? else { return Ok(None) };
        Ok(self.1.call(captures, item)?.then_some(item))
    }

    fn visit(self, (before, captures): Self::Handles, index: Val<usize>, then: &dyn Fn(Val<C::Item>)) {
        self.0.visit(before, index, &|item| {
            symbolic::only_if(self.1.record(captures, item), || {
                then(item);
                symbolic::unit()
            });
        });
    }
}

/// What a [`LookUp`] finds for a key in a table of `T`.
pub trait Search<Key, T>: Form {
    type Found: Value;

    fn call(table: &[T], key: Key) -> Outcome<Self::Found>;
    fn record(table: Val<&'static [T]>, key: Val<Key>) -> Val<Self::Found>;
}

#[derive(Clone, Copy)]
pub struct LookUp<C, T, S>(pub(super) C, pub(super) PhantomData<(T, S)>);

impl<C: Dense, T: Data, S: Search<C::Item, T>> Dense for LookUp<C, T, S> {}

impl<C: Chain, T: Data, S: Search<C::Item, T>> Chain for LookUp<C, T, S> {
    type Item = S::Found;
    const IS_DENSE: bool = C::IS_DENSE;
    follows!(&'c [T], Elements::take, Val<&'static [T]>, parameter::table("table"));

    #[inline(always)]
    fn get(self, (before, table): Self::Reader<'_>, index: usize) -> Outcome<Option<S::Found>> {
        self.0.get(before, index)?.map(|key| S::call(table, key)).transpose()
    }

    fn visit(self, (before, table): Self::Handles, index: Val<usize>, then: &dyn Fn(Val<S::Found>)) {
        self.0.visit(before, index, &|key| then(S::record(table, key)));
    }
}
