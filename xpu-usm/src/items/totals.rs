//! One total for each stretch of a chain's items. Whole reductions and scans are made of this too.

use xpu_core::{Result, Span};
use xpu_kernel::{
    __private::{
        Binding, Captures, Form,
        host::{Chunk, Outcome, fail},
        symbolic::{self, If, Val, constant, parameter},
    },
    BinaryOp, Data, Group,
};

use super::{
    Chain,
    launch::{Inputs, inlined},
    stages::Elements,
};
use crate::{UsmSlice, UsmSliceMut, UsmVec};

/// One thread combines this many items before it adds them to its total, so that a float sum loses little.
const BLOCK: usize = 64;
/// On a GPU, a stretch of this many items is worth a group.
pub(super) const MIN_GROUP_LEN: usize = 256;

const OFFSETS: &str = "the offsets of a segment are out of order, or past the end";

/// An associative operator with its identity.
#[derive(Clone, Copy)]
pub(super) struct Monoid<T, O, const COMMUTES: bool>(pub(super) T, pub(super) O);

/// Where the stretches lie.
#[derive(Clone, Copy)]
pub(super) enum Stretches<'a> {
    /// Each has this many elements, but the last, which has the rest. There is always at least one.
    Even(usize),
    Listed(Ranges<'a>),
    /// The elements are cut evenly, as by `Even`, and each stretch is the end of its part, from one of these on.
    Tails(usize, UsmSlice<'a, usize>),
}

/// Stretches whose ends only the device knows.
#[derive(Clone, Copy)]
pub(super) struct Ranges<'a> {
    pub(super) starts: UsmSlice<'a, usize>,
    pub(super) ends: UsmSlice<'a, usize>,
    /// If they come from a caller's offsets, the result of [their check](super::offsets).
    pub(super) are_bad: Option<&'a UsmVec<u32>>,
    /// Whether each is worth a group on a GPU, although they are short on average.
    pub(super) may_be_long: bool,
    /// The totals of those that hold a whole block of `1 << shift` elements, at the number of their first such block, and that shift.
    pub(super) known: Option<(Span<'a>, usize)>,
}

impl<'a> Ranges<'a> {
    /// Each goes from one offset to the next.
    pub(super) fn between(offsets: UsmSlice<'a, usize>, are_bad: Option<&'a UsmVec<u32>>) -> Result<Self> {
        let count = offsets.len().saturating_sub(1);
        let (starts, ends) = (offsets.slice(..count)?, offsets.slice(offsets.len() - count..)?);
        Ok(Self { starts, ends, are_bad, may_be_long: false, known: None })
    }
}

impl Stretches<'_> {
    /// How many there are in `len` elements.
    pub(super) fn count(self, len: usize) -> usize {
        match self {
            Self::Even(span) => len.div_ceil(span).max(1),
            Self::Listed(Ranges { starts, .. }) | Self::Tails(_, starts) => starts.len(),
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
        let are_long = inputs.len / totals.len().max(1) >= MIN_GROUP_LEN
            || matches!(stretches, Stretches::Listed(Ranges { may_be_long: true, .. }));
        let launch = match inputs.is_gpu() && are_long {
            true => totals_of::<C, O, COMMUTES, true>,
            false => totals_of::<C, O, COMMUTES, false>,
        };
        launch(chain, self, inputs, stretches, totals)
    }
}

fn totals_of<C: Chain<Item: Data>, O: BinaryOp<C::Item>, const COMMUTES: bool, const IN_GROUPS: bool>(
    chain: C,
    Monoid(identity, operator): Monoid<C::Item, O, COMMUTES>,
    inputs: &Inputs<'_>,
    stretches: Stretches<'_>,
    mut totals: UsmSliceMut<'_, C::Item>,
) -> Result<()> {
    // The identity, the number of elements, the span or 0, the shift of known totals, and the operator's captures.
    type Values<C, O> = (<C as Chain>::Item, (usize, (usize, (usize, O))));
    let symbolic = || {
        let (handles, (identity, (len, (span, (shift, captures))))) =
            (C::declare(), Values::<C, O::Captures>::declare());
        let (starts, ends) = (parameter::table::<usize>("starts"), parameter::table::<usize>("ends"));
        let (are_bad, known) = (parameter::table::<u32>("are_bad"), parameter::table::<C::Item>("known"));
        let target = parameter::item_mut::<C::Item>("total");
        let (number, combine) = (parameter::index(), |a, b| operator.record(captures, a, b));
        let (start, end) = (symbolic::mul(number, span).bind_mut("start"), symbolic::declare("end"));
        let branch = If::<()>::open(symbolic::ne(span, constant(0)));
        branch.otherwise(symbolic::assign(
            end,
            symbolic::add(start.value(), symbolic::min(span, symbolic::sub(len, start.value()))),
        ));
        branch.close(symbolic::assign(end, ends.at(number)));
        If::<()>::open(symbolic::ne(starts.len(), constant(0))).close(symbolic::assign(start, starts.at(number)));
        let branch = If::<()>::open(symbolic::ne(are_bad.len(), constant(0)));
        branch.close(symbolic::check(symbolic::eq(are_bad.at(constant(0)).value(), constant(0)), OFFSETS));
        symbolic::check(
            symbolic::bitand(symbolic::le(start.value(), end.value()), symbolic::le(end.value(), len)),
            OFFSETS,
        );
        let (total, _group) = (Tree::new(identity, &combine), IN_GROUPS.then(parameter::group));

        let mask = symbolic::sub(symbolic::shl(constant(1), shift), constant(1));
        let block = symbolic::shr(symbolic::add(start.value(), mask), shift);
        let has_block = symbolic::lt(block, symbolic::shr(end.value(), shift));
        let branch = If::<()>::open(symbolic::bitand(symbolic::ne(known.len(), constant(0)), has_block));
        symbolic::assign(total.levels[0], known.at(block));
        branch.close(symbolic::assign(end, start.value()));
        let (start, end) = (start.value(), end.value());

        // A lane gets a block of each step.
        let step = constant(if IN_GROUPS { 256 * if COMMUTES { 4 * BLOCK } else { BLOCK / 4 } } else { BLOCK });
        let rounded_up = symbolic::add(symbolic::sub(end, start), symbolic::sub(step, constant(1)));
        let (steps, done) = symbolic::counted(constant(0), symbolic::div(rounded_up, step));
        let first = symbolic::add(start, symbolic::mul(done, step));
        let size = symbolic::min(symbolic::sub(end, first), step);
        let window = C::narrow(handles, first, size);
        let part = if IN_GROUPS {
            let item_or_identity = |index| {
                let value = identity.bind_mut("item");
                chain.visit(window, index, &|item| _ = symbolic::assign(value, item));
                value.value()
            };
            Group::combine(size, identity, COMMUTES, item_or_identity, combine)
        } else {
            let (part, (rounds, index)) = (identity.bind_mut("part"), symbolic::counted(constant(0), size));
            chain.visit(window, index, &|item: Val<C::Item>| _ = symbolic::assign(part, combine(part.value(), item)));
            rounds.close_loop(symbolic::unit());
            part.value()
        };
        steps.close_loop(total.add(part));
        symbolic::assign(symbolic::dereference(target), total.value());
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, (identity, (len, (span, (shift, captures))))) =
                (C::take(&mut chunk), chunk.values::<Values<C, O::Captures>>());
            let (starts, ends) = (Elements::take(&mut chunk), Elements::take(&mut chunk));
            let (are_bad, known) = (Elements::<u32>::take(&mut chunk), Elements::take(&mut chunk));
            let (first, count) = chunk.items();
            let totals = chunk.item_mut();
            chunk.each(
                count,
                #[inline(always)]
                |i| {
                    let number = first + i;
                    let start: usize = if starts.is_empty() { number * span } else { starts[number] };
                    let end = if span == 0 { ends[number] } else { (number * span).saturating_add(span).min(len) };
                    if are_bad.first().is_some_and(|&word| word != 0) || start > end || end > len {
                        return fail(OFFSETS);
                    }
                    let combine = |a, b| operator.call(captures, a, b);
                    totals[i] = match (start + (1 << shift) - 1) >> shift {
                        block if !known.is_empty() && block < end >> shift => known[block],
                        _ => fold::<C, COMMUTES>(chain, reader, (start, end - start), identity, &combine)?,
                    };
                    Ok(())
                },
            );
        },
    );
    let none = Span::default();
    let (span, [starts, ends, are_bad], (known, shift)) = match stretches {
        Stretches::Even(span) => (span, [none; 3], (none, 0)),
        Stretches::Tails(span, starts) => (span, [starts.span, none, none], (none, 0)),
        Stretches::Listed(Ranges { starts, ends, are_bad, known, .. }) => {
            (0, [starts.span, ends.span, are_bad.map_or(none, |word| word.view().span)], known.unwrap_or((none, 0)))
        }
    };
    let (values, count) = ((identity, (inputs.len, (span, (shift, operator.captures())))), totals.len());
    let memory = [
        Binding::table::<usize>(&starts),
        Binding::table::<usize>(&ends),
        Binding::table::<u32>(&are_bad),
        Binding::table::<C::Item>(&known),
        Binding::item_mut::<C::Item>(&mut totals),
    ];
    inputs.launch(("reduce_items", count), values, memory, symbolic, keyed::<IN_GROUPS>(host))
}

/// The symbolic form of a total of many parts. Each level combines at most [`BLOCK`] totals of the one below it, so that a small
/// float is never added to a far larger one.
struct Tree<'a, T> {
    levels: [Val<T>; 4],
    parts: Val<usize>,
    identity: Val<T>,
    combine: &'a dyn Fn(Val<T>, Val<T>) -> Val<T>,
}

impl<'a, T: Data> Tree<'a, T> {
    fn new(identity: Val<T>, combine: &'a dyn Fn(Val<T>, Val<T>) -> Val<T>) -> Self {
        let levels = [(); 4].map(|()| identity.bind_mut("total"));
        Self { levels, parts: constant(0).bind_mut("parts"), identity, combine }
    }

    fn add(&self, part: Val<T>) -> Val<()> {
        symbolic::assign(self.levels[0], (self.combine)(self.levels[0].value(), part));
        symbolic::assign(self.parts, symbolic::add(self.parts.value(), constant(1)));
        self.carry(1, |level| symbolic::eq(symbolic::rem(self.parts.value(), constant(BLOCK.pow(level))), constant(0)))
    }

    /// From `level` up, and for as long as `is_due` holds, moves the total of the level below into each.
    fn carry(&self, level: u32, is_due: impl Fn(u32) -> Val<bool>) -> Val<()> {
        let Some(&[lower, upper]) = self.levels.get(level as usize - 1..=level as usize) else {
            return symbolic::unit();
        };
        let branch = If::<()>::open(is_due(level));
        symbolic::assign(upper, (self.combine)(upper.value(), lower.value()));
        symbolic::assign(lower, self.identity);
        branch.close(self.carry(level + 1, is_due))
    }

    fn value(&self) -> Val<T> {
        let (total, branch) = (self.levels[0], If::<()>::open(symbolic::le(constant(BLOCK), self.parts.value())));
        let all = self.levels[1..].iter().fold(total.value(), |later, earlier| (self.combine)(earlier.value(), later));
        branch.close(symbolic::assign(total, all));
        total.value()
    }
}

/// Gives the form a type that differs with the flag, which only its symbolic form reads.
fn keyed<const FLAG: bool>(host: impl Fn(Chunk<'_>) + Form) -> impl Fn(Chunk<'_>) + Form {
    #[inline(always)]
    move |chunk| host(chunk)
}

/// Combines halves, down to a size at which several totals at once, if the order allows them, make vectors.
pub(super) fn fold<C: Chain, const COMMUTES: bool>(
    chain: C,
    reader: C::Reader<'_>,
    (start, len): (usize, usize),
    identity: C::Item,
    combine: &impl Fn(C::Item, C::Item) -> Outcome<C::Item>,
) -> Outcome<C::Item> {
    const WAYS: usize = 32;
    if len > BLOCK * if COMMUTES { WAYS } else { 1 } {
        let half = (len / 2).next_multiple_of(WAYS);
        let [left, right] = [(start, half), (start + half, len - half)]
            .map(|part| fold::<C, COMMUTES>(chain, reader, part, identity, combine));
        return combine(left?, right?);
    }
    let (whole, mut total) = (if COMMUTES { len / WAYS * WAYS } else { 0 }, identity);
    if whole > 0 {
        let mut totals = [identity; WAYS];
        for first in (start..start + whole).step_by(WAYS) {
            let window = C::window(reader, first, WAYS);
            for (way, total) in totals.iter_mut().enumerate() {
                *total = combine(*total, chain.get(window, way)?.unwrap_or(identity))?;
            }
        }
        total = totals.into_iter().try_fold(identity, combine)?;
    }
    let rest = C::window(reader, start + whole, len - whole);
    (0..len - whole)
        .try_fold(total, |total, index| chain.get(rest, index)?.map_or(Ok(total), |item| combine(total, item)))
}
