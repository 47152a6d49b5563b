//! A chain's arguments, and the launch of a kernel that ends it.

use smallvec::SmallVec;
use xpu_core::{Queue, Result, Span};
use xpu_kernel::{
    __private::{Binding, Capture, Captures, Definition, Form, Style, host::Chunk},
    Data,
};

use crate::{UsmSlice, element::invalid};

#[derive(Clone)]
enum Input<'a> {
    /// Elements of this size.
    Table(Span<'a>, usize),
    Capture(Capture),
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
        values.each(&mut |capture| self.list.push(Input::Capture(capture)));
    }

    /// Tells the chain's code from that of others of its type.
    pub(super) fn add_code(&mut self, code: usize) {
        self.list.push(Input::Capture(Capture::Code(code)));
    }

    pub(super) fn append(&mut self, other: Self) {
        self.other_len = self.other_len.or(other.other_len).or(Some(other.len).filter(|&len| len != self.len));
        self.list.extend(other.list);
    }

    /// Whether lanes that work together are quicker here than a long run for each.
    pub(super) fn is_gpu(&self) -> bool {
        Style::of(self.queue.engine()) != Style::Serial
    }

    /// The groups that it takes to keep a GPU busy.
    pub(super) fn busy_groups(&self) -> usize {
        4 * self.queue.device().info().compute_units().unwrap_or(1).max(1) as usize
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
        symbolic: impl Fn(),
        host: impl Fn(Chunk<'_>) + Form,
    ) -> Result<()> {
        self.check()?;
        let mut bindings = SmallVec::<[_; 16]>::new();
        for input in &self.list {
            bindings.push(match input {
                Input::Table(span, size) => Binding::untyped_table(*span, *size),
                Input::Capture(capture) => Binding::Capture(capture.clone()),
            });
        }
        values.each(&mut |capture| bindings.push(Binding::Capture(capture)));
        memory.into_iter().for_each(|binding| bindings.push(binding));
        Definition::new(name, symbolic, host).launch(self.queue, Some(&[count]), &mut bindings)
    }
}

/// Lets a host form have `#[inline(always)]`, without which it would not get the processor's widest instructions.
pub(super) fn inlined<F: Fn(Chunk<'_>)>(host: F) -> F {
    host
}
