//! A chain with its arguments, as a caller holds it.

use std::{fmt, marker::PhantomData, ops::Range};

use xpu_core::{Error, ErrorKind, Result, Span};

use super::{Axes, Binding, Bindings};
use crate::{
    Data, UnaryOp, Value,
    lang::{
        chain::{Chain, Dense, Elements, Filter, LookUp, Map, Numbers, Places, Search, Strided, Zip},
        operator::{Capture, Captures},
        value::bytes_of,
    },
};

#[derive(Clone)]
enum Input<'a> {
    /// Elements of this size.
    Table(Span<'a>, usize),
    Capture(Capture),
}

/// A [`Chain`], with the memory that it reads and the values that its operators have captured.
#[derive(Clone)]
pub struct Stages<'a, C> {
    chain: C,
    len: usize,
    /// The length of something that was zipped, if that differs.
    other_len: Option<usize>,
    /// A `SmallVec` would fix `'a`, so that a chain could not be joined by a shorter borrow.
    inputs: Vec<Input<'a>>,
}

/// What a launch takes for a chain: `&` some `Items` of `xpu-usm`, or `&` their [`Stages`].
#[diagnostic::on_unimplemented(
    message = "the kernel takes a chain here, and `{Self}` is none",
    label = "expected a reference to items, such as `&vector.items()`"
)]
pub trait AsStages<C> {
    /// The chain with its arguments.
    fn as_stages(&self) -> &Stages<'_, C>;
}

impl<C> AsStages<C> for Stages<'_, C> {
    fn as_stages(&self) -> &Stages<'_, C> {
        self
    }
}

fn value<'a>(value: &impl Value) -> Input<'a> {
    Input::Capture(Capture::Value(bytes_of(value)))
}

impl<'a, C> Stages<'a, C> {
    fn starting<const N: usize>(chain: C, len: usize, first: [Input<'a>; N]) -> Self {
        // Few chains have more, so the list seldom grows.
        let mut inputs = Vec::with_capacity(4);
        inputs.extend(first);
        Self { chain, len, other_len: None, inputs }
    }

    fn then<D>(self, stage: impl FnOnce(C) -> D) -> Stages<'a, D> {
        Stages { chain: stage(self.chain), len: self.len, other_len: self.other_len, inputs: self.inputs }
    }
}

impl<'a, T: Data> Stages<'a, Elements<T>> {
    /// Starts a chain on the elements that these bytes hold.
    pub fn elements(bytes: Span<'a>) -> Self {
        let len = bytes.len().checked_div(size_of::<T>()).unwrap_or(0);
        Self::starting(Elements(PhantomData), len, [Input::Table(bytes, size_of::<T>())])
    }
}

impl Stages<'_, Numbers> {
    /// Starts a chain on the numbers of a range.
    pub fn numbers(range: Range<usize>) -> Self {
        Self::starting(Numbers(()), range.len(), [value(&range.start)])
    }
}

impl<'a, T: Data> Stages<'a, Strided<T>> {
    /// Starts a chain on the elements that have these places in the bytes, in row-major order. It is empty unless all lie within them.
    pub fn strided(bytes: Span<'a>, axes: Axes) -> Self {
        let ([axes], mut places) = (Axes::merged([axes]), Places::default());
        let pairs = axes.shape().iter().zip(axes.strides()).rev().flat_map(|(&len, &stride)| [len, stride as usize]);
        places.iter_mut().zip([axes.first()].into_iter().chain(pairs)).for_each(|(word, own)| *word = own);
        let rank = if axes.is_dense() && axes.first() == 0 { 0 } else { axes.shape().len() };
        let len = axes.check(bytes.len().checked_div(size_of::<T>()).unwrap_or(0), false).map_or(0, |()| axes.len());
        let inputs = [Input::Table(bytes, size_of::<T>()), value(&places), Input::Capture(Capture::Code(rank))];
        Self::starting(Strided { rank, element: PhantomData }, len, inputs)
    }
}

#[allow(clippy::len_without_is_empty, reason = "a filter may drop any of its elements")]
impl<'a, C: Chain> Stages<'a, C> {
    /// The number of its elements, before any filter.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives the operator's result for each item.
    pub fn map<O: UnaryOp<C::Item>>(mut self, operator: O) -> Stages<'a, Map<C, O>> {
        operator.captures().each(&mut |capture| self.inputs.push(Input::Capture(capture)));
        self.then(|before| Map(before, operator))
    }

    /// Keeps the items for which the operator is true.
    pub fn filter<O: UnaryOp<C::Item, Output = bool>>(self, operator: O) -> Stages<'a, Filter<C, O>> {
        self.map(operator).then(|Map(before, operator)| Filter(before, operator))
    }

    /// Pairs each item with that of another chain. Unless that has as many, a launch fails.
    pub fn zip<D: Dense>(mut self, other: Stages<'a, D>) -> Stages<'a, Zip<C, D>>
    where
        C: Dense,
    {
        self.other_len = self.other_len.or(other.other_len).or(Some(other.len).filter(|&len| len != self.len));
        self.inputs.extend(other.inputs);
        self.then(|before| Zip(before, other.chain))
    }

    /// Gives what `S` finds for each item, among the elements that these bytes hold.
    pub fn look_up<T: Data, S: Search<C::Item, T>>(mut self, table: Span<'a>) -> Stages<'a, LookUp<C, T, S>> {
        self.inputs.push(Input::Table(table, size_of::<T>()));
        self.then(|before| LookUp(before, PhantomData))
    }

    /// What each launch checks first.
    ///
    /// # Errors
    /// If zipped lengths differ.
    pub fn check(&self) -> Result<()> {
        let Some(other) = self.other_len else { return Ok(()) };
        let message = format!("cannot zip {} items with {other}: the lengths must be equal", self.len);
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl<'a> Binding<'a> {
    /// Adds a chain's arguments, and gives its code. If it `is_item`, the launch has an item for each of its elements.
    #[inline]
    pub fn stages<C: Chain>(stages: &'a impl AsStages<C>, is_item: bool, bindings: &mut Bindings<'a>) -> Result<C> {
        let stages = stages.as_stages();
        stages.check()?;
        bindings.extend(is_item.then_some(Self::Count(stages.len)));
        bindings.push(Self::value(&stages.len));
        for input in &stages.inputs {
            bindings.push(match input {
                Input::Table(span, size) => Self::untyped_table(*span, *size),
                Input::Capture(capture) => Self::Capture(capture.clone()),
            });
        }
        Ok(stages.chain)
    }
}

impl<C: Chain> fmt::Debug for Stages<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Items of {} from {} elements", std::any::type_name::<C::Item>(), self.len)
    }
}
