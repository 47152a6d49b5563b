//! One total for each stretch of a chain's items. Whole reductions and scans are made of this too.

use xpu_core::{Result, Span};
use xpu_kernel::{
    __private::{
        Binding, Captures, Form,
        host::{Elements as _, fail},
        twin::{self, Handle, If, Numbers, Val, constant, parameter},
    },
    BinaryOp, Data,
};

use super::{
    Chain,
    launch::Inputs,
    stages::{Arguments, Elements},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec};

/// One thread combines this many items before it adds them to its total, so that a float sum loses little.
const BLOCK: usize = 64;
/// On a GPU, a stretch of this many items is worth a group.
const MIN_GROUP_LEN: usize = 256;

const OFFSETS: &str = "the offsets of a segment are out of order, or past the end";

/// An associative operator with its identity.
#[derive(Clone, Copy)]
pub(super) struct Monoid<T, O, const COMMUTES: bool>(pub(super) T, pub(super) O);

/// Where the stretches lie.
#[derive(Clone, Copy)]
pub(super) enum Stretches<'a> {
    /// Each has this many elements, but the last, which has the rest. There is always at least one.
    Even(usize),
    /// Each goes from one of these to the next.
    Between(UsmSlice<'a, usize>),
    /// The elements are cut evenly, as by `Even`, and each stretch is the end of its part, from one of these on.
    Tails(usize, UsmSlice<'a, usize>),
}

impl Stretches<'_> {
    /// How many there are in `len` elements.
    pub(super) fn count(self, len: usize) -> usize {
        match self {
            Self::Even(span) => len.div_ceil(span).max(1),
            Self::Between(offsets) => offsets.len().saturating_sub(1),
            Self::Tails(_, starts) => starts.len(),
        }
    }
}

impl<T: Data, O: BinaryOp<T>, const COMMUTES: bool> Monoid<T, O, COMMUTES> {
    /// Does not wait.
    pub(super) fn totals<C: Chain<Item = T>>(
        self,
        chain: C,
        inputs: &Inputs<'_>,
        stretches: Stretches<'_>,
    ) -> Result<UsmVec<T>> {
        let mut totals = UsmVec::unfilled(inputs.queue, stretches.count(inputs.len))?;
        self.write_totals(chain, inputs, stretches, totals.view_mut()).map(|()| totals)
    }

    /// `totals` has an element for each stretch. Does not wait.
    pub(super) fn write_totals<C: Chain<Item = T>>(
        self,
        chain: C,
        inputs: &Inputs<'_>,
        stretches: Stretches<'_>,
        totals: UsmSliceMut<'_, T>,
    ) -> Result<()> {
        let (span, offsets) = match stretches {
            Stretches::Even(span) => (span, Span::default()),
            Stretches::Between(offsets) => (0, offsets.span),
            Stretches::Tails(span, starts) => (span, starts.span),
        };
        let launch = match inputs.is_gpu() && inputs.len / totals.len().max(1) >= MIN_GROUP_LEN {
            true => totals_of::<C, O, COMMUTES, true>,
            false => totals_of::<C, O, COMMUTES, false>,
        };
        launch(chain, self, inputs, (span, offsets), totals)
    }
}

fn totals_of<C: Chain<Item: Data>, O: BinaryOp<C::Item>, const COMMUTES: bool, const IN_GROUPS: bool>(
    chain: C,
    Monoid(identity, operator): Monoid<C::Item, O, COMMUTES>,
    inputs: &Inputs<'_>,
    (span, offsets): (usize, Span<'_>),
    mut totals: UsmSliceMut<'_, C::Item>,
) -> Result<()> {
    let twin = || {
        let (handles, (identity, (len, (span, captures)))) =
            (C::declare(), <(C::Item, (usize, (usize, O::Captures)))>::declare());
        let (offsets, target) = (parameter::table::<usize>("offsets"), parameter::item_mut::<C::Item>("total"));
        let (number, combine) = (parameter::index(), |a, b| operator.record(captures, a, b));
        let (start, end) = (twin::mul(number, span).bind_mut("start"), twin::declare("end"));
        let branch = If::<()>::open(twin::ne(span, constant(0)));
        branch.otherwise(twin::assign(end, twin::min(twin::saturating_add(start.value(), span), len)));
        branch.close(twin::assign(end, offsets.at(twin::add(number, constant(1)))));
        If::<()>::open(twin::ne(offsets.len(), constant(0))).close(twin::assign(start, offsets.at(number)));
        let (start, end, total) = (start.value(), end.value(), identity.bind_mut("total"));
        twin::check(Some(twin::bitand(twin::le(start, end), twin::le(end, len))), OFFSETS);

        // A lane gets a block of each step.
        let step = constant(if IN_GROUPS { 256 * if COMMUTES { 4 * BLOCK } else { BLOCK / 4 } } else { BLOCK });
        let (steps, first) = Numbers::new(start, end, false).step_by(step).open();
        let size = twin::min(twin::sub(end, first), step);
        let window = C::narrow(handles, first, size);
        let part = if IN_GROUPS {
            let item_or_identity = |index| {
                let value = identity.bind_mut("item");
                chain.visit(window, index, &|item| _ = twin::assign(value, item));
                value.value()
            };
            parameter::group().combine(size, identity, COMMUTES, item_or_identity, combine)
        } else {
            let (part, (rounds, index)) = (identity.bind_mut("part"), twin::counted(constant(0), size));
            chain.visit(window, index, &|item: Val<C::Item>| _ = twin::assign(part, combine(part.value(), item)));
            rounds.close_loop(twin::unit());
            part.value()
        };
        steps.close_loop(twin::assign(total, combine(total.value(), part)));
        twin::assign(*target, total);
    };
    let host = move |mut arguments: Arguments<'_>| {
        let (reader, (identity, (len, (span, captures)))) =
            (C::take(&mut arguments), arguments.values::<(C::Item, (usize, (usize, O::Captures)))>());
        let (offsets, position, (first, count)) =
            (Elements::take(&mut arguments), arguments.next(), arguments.chunk.items());
        let totals = arguments.chunk.item_mut(position);
        arguments.chunk.each(count, |i| {
            let number = first + i;
            let start: usize = if offsets.is_empty() { number * span } else { *offsets.xpu_at(number) };
            let end =
                if span == 0 { *offsets.xpu_at(number + 1) } else { (number * span).saturating_add(span).min(len) };
            if start > end || end > len {
                fail(OFFSETS);
            }
            let combine = |a, b| operator.call(captures, a, b);
            totals[i] = fold::<C, COMMUTES>(chain, reader, (start, end - start), identity, &combine);
        });
    };
    let (values, count) = ((identity, (inputs.len, (span, operator.captures()))), totals.len());
    let memory = [Binding::table::<usize>(&offsets), Binding::item_mut::<C::Item>(&mut totals)];
    inputs.launch(("reduce_items", count), values, memory, twin, keyed::<IN_GROUPS>(host))
}

/// Gives the form a type that differs with the flag, which only its twin reads.
fn keyed<const FLAG: bool>(host: impl Fn(Arguments<'_>) + Form) -> impl Fn(Arguments<'_>) + Form {
    move |arguments| host(arguments)
}

/// Combines halves, down to a size at which several totals at once, if the order allows them, make vectors.
pub(super) fn fold<C: Chain, const COMMUTES: bool>(
    chain: C,
    reader: C::Reader<'_>,
    (start, len): (usize, usize),
    identity: C::Item,
    combine: &impl Fn(C::Item, C::Item) -> C::Item,
) -> C::Item {
    const WAYS: usize = 32;
    if len > BLOCK * if COMMUTES { WAYS } else { 1 } {
        let half = (len / 2).next_multiple_of(WAYS);
        let [left, right] = [(start, half), (start + half, len - half)]
            .map(|part| fold::<C, COMMUTES>(chain, reader, part, identity, combine));
        return combine(left, right);
    }
    let (whole, mut total) = (if COMMUTES { len / WAYS * WAYS } else { 0 }, identity);
    if whole > 0 {
        let mut totals = [identity; WAYS];
        for first in (start..start + whole).step_by(WAYS) {
            let window = C::window(reader, first, WAYS);
            for (way, total) in totals.iter_mut().enumerate() {
                *total = combine(*total, chain.get(window, way).unwrap_or(identity));
            }
        }
        total = totals.into_iter().fold(identity, combine);
    }
    let rest = C::window(reader, start + whole, len - whole);
    (0..len - whole).filter_map(|index| chain.get(rest, index)).fold(total, combine)
}
