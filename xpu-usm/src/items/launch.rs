//! A chain's arguments, and the launch of a kernel that ends it.

use smallvec::SmallVec;
use xpu_core::{Queue, Result, Span};
use xpu_kernel::{
    __private::{Binding, Captures, Form, Style, host::Chunk, launch_forms},
    Data,
};

use super::stages::Arguments;
use crate::{UsmSlice, element::invalid};

#[derive(Clone)]
enum Input<'a> {
    /// Elements of this size.
    Table(Span<'a>, usize),
    Value(SmallVec<[u8; 16]>),
}

#[derive(Clone)]
pub(super) struct Inputs<'a> {
    pub(super) queue: &'a Queue,
    /// The number of elements, before any filter.
    pub(super) len: usize,
    /// The length of something that was zipped, if that differs.
    other_len: Option<usize>,
    /// A `SmallVec` would fix `'a`, so that a chain could not be joined by a shorter borrow.
    list: Vec<Input<'a>>,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(queue: &'a Queue, len: usize) -> Self {
        Self { queue, len, other_len: None, list: Vec::new() }
    }

    pub(super) fn add_table<T: Data>(&mut self, table: UsmSlice<'a, T>) {
        self.list.push(Input::Table(table.span, size_of::<T>()));
    }

    pub(super) fn add_values(&mut self, values: &impl Captures) {
        values.each(&mut |bytes| self.list.push(Input::Value(bytes.into())));
    }

    pub(super) fn append(&mut self, other: Self) {
        self.other_len = self.other_len.or(other.other_len).or(Some(other.len).filter(|&len| len != self.len));
        self.list.extend(other.list);
    }

    /// Whether lanes that work together are quicker here than a long run for each.
    pub(super) fn is_gpu(&self) -> bool {
        Style::of(self.queue.engine()) != Style::Serial
    }

    pub(super) fn check(&self) -> Result<()> {
        let unequal = |other| invalid(format!("cannot zip {} items with {other}: the lengths must be equal", self.len));
        self.other_len.map(unequal).map_or(Ok(()), Err)
    }

    /// Launches a kernel whose parameters are these inputs, then `values`, and then `memory`. Does not wait.
    pub(super) fn launch<'m>(
        &self,
        (name, count): (&'static str, usize),
        values: impl Captures,
        memory: impl IntoIterator<Item = Binding<'m>>,
        twin: impl Fn(),
        host: impl Fn(Arguments<'_>) + Form,
    ) -> Result<()> {
        self.check()?;
        let mut own = SmallVec::<[_; 8]>::new();
        values.each(&mut |bytes| own.push(Input::Value(bytes.into())));
        let inputs = self.list.iter().chain(&own).map(|input| match input {
            Input::Table(span, size) => Binding::untyped_table(*span, *size),
            Input::Value(bytes) => Binding::untyped_value(bytes),
        });
        let mut bindings = SmallVec::<[_; 16]>::new();
        inputs.for_each(|binding| bindings.push(binding));
        memory.into_iter().for_each(|binding| bindings.push(binding));
        launch_forms(name, twin, in_chunks(host), self.queue, count, &mut bindings)
    }
}

/// The result's type, which keys the built kernel, has nothing in it but the host form's.
fn in_chunks(host: impl Fn(Arguments<'_>) + Form) -> impl Fn(Chunk<'_>) + Form {
    move |chunk| host(Arguments { chunk, position: 0 })
}
