//! The methods of `Option` and `bool`.

#![allow(missing_docs, reason = "only the macros use these")]

use xpu_kernel_macros::extension;

use super::{host::fail, symbolic, value::Local};
use crate::{Value, function, record::step};

/// Faults with the message of an `expect`, unless the condition holds.
#[function]
#[track_caller]
fn require(holds: bool, text: Text) {
    forms!({ if holds { Ok(()) } else { fail(text) } }, {
        let text = step(|recorder| recorder.kept::<Text>(text.id()).map(|text| *text));
        symbolic::check(holds, text)
    })
}

type Text = &'static str;

#[function]
fn default_of<T: Value + Default>() -> T {
    forms!({ Ok(T::default()) }, { symbolic::constant(T::default()) })
}

#[extension(Options)]
impl<T> Option<T> {
    fn is_some(&self) -> bool {
        matches!(self, Some(_))
    }

    fn is_none(&self) -> bool {
        matches!(self, None)
    }

    fn is_some_and(self, test: impl FnOnce(T) -> bool) -> bool {
        self.map_or(false, test)
    }

    fn is_none_or(self, test: impl FnOnce(T) -> bool) -> bool {
        self.map_or(true, test)
    }

    fn unwrap(self) -> T {
        let Some(value) = self else { panic!("called `Option::unwrap()` on a `None` value") };
        value
    }

    fn expect(self, text: Text) -> T {
        require(self.is_some(), text);
        self.unwrap()
    }

    fn unwrap_or(self, default: T) -> T {
        if let Some(value) = self { value } else { default }
    }

    fn unwrap_or_else(self, default: impl FnOnce() -> T) -> T {
        if let Some(value) = self { value } else { default() }
    }

    fn unwrap_or_default(self) -> T
    where
        T: Value + Default,
    {
        self.unwrap_or(default_of())
    }

    fn map<U: Local>(self, change: impl FnOnce(T) -> U) -> Option<U> {
        Some(change(self?))
    }

    fn map_or<U>(self, default: U, change: impl FnOnce(T) -> U) -> U {
        if let Some(value) = self { change(value) } else { default }
    }

    fn map_or_else<U>(self, default: impl FnOnce() -> U, change: impl FnOnce(T) -> U) -> U {
        if let Some(value) = self { change(value) } else { default() }
    }

    fn and<U: Local>(self, other: Option<U>) -> Option<U> {
        if self.is_some() { other } else { None }
    }

    fn and_then<U: Local>(self, next: impl FnOnce(T) -> Option<U>) -> Option<U> {
        next(self?)
    }

    fn or(self, other: Option<T>) -> Option<T> {
        if self.is_some() { self } else { other }
    }

    fn or_else(self, other: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.is_some() { self } else { other() }
    }

    fn xor(self, other: Option<T>) -> Option<T>
    where
        T: Local,
    {
        if self.is_some() == other.is_some() { None } else { self.or(other) }
    }

    fn filter(self, test: impl FnOnce(&T) -> bool) -> Option<T>
    where
        T: Local,
    {
        let value = self?;
        test(&value).then_some(value)
    }

    fn zip<U: Local>(self, other: Option<U>) -> Option<(T, U)>
    where
        T: Local,
    {
        Some((self?, other?))
    }

    fn as_ref(&self) -> Option<&T>
    where
        T: Local,
    {
        if let Some(value) = self { Some(value) } else { None }
    }

    fn as_mut(&mut self) -> Option<&mut T>
    where
        T: Local,
    {
        if let Some(value) = self { Some(value) } else { None }
    }

    fn take(&mut self) -> Option<T>
    where
        T: Local,
    {
        std::mem::replace(self, None)
    }

    fn replace(&mut self, value: T) -> Option<T>
    where
        T: Local,
    {
        std::mem::replace(self, Some(value))
    }
}

#[extension(SharedOptions)]
impl<T: Local + Copy> Option<&T> {
    fn copied(self) -> Option<T> {
        Some(*self?)
    }

    fn cloned(self) -> Option<T> {
        Some(*self?)
    }
}

#[extension(MutableOptions)]
impl<T: Local + Copy> Option<&mut T> {
    fn copied(self) -> Option<T> {
        Some(*self?)
    }
}

#[extension(NestedOptions)]
impl<T: Local> Option<Option<T>> {
    fn flatten(self) -> Option<T> {
        self?
    }
}

#[extension(Booleans)]
impl bool {
    fn then<T: Local>(self, value: impl FnOnce() -> T) -> Option<T> {
        if self { Some(value()) } else { None }
    }

    fn then_some<T: Local>(self, value: T) -> Option<T> {
        if self { Some(value) } else { None }
    }
}
