//! The symbolic forms of iterators. They use only steps that the recorder checks.

use std::{marker::PhantomData, rc::Rc};

use super::{Iter, Iterable, host::Chain};
use crate::{
    Integer,
    lang::{
        host::Outcome,
        numbers::saturating_add,
        symbolic::{self, *},
    },
    record::step,
};

pub(super) const NO_STEP: &str = "`step_by` with a step of 0";
pub(super) const NO_SIZE: &str = "chunks or windows of 0 elements";

/// Records the item of a round, which may go on to the loop's next round or leave it instead.
type Round = Rc<dyn Fn(Val<u64>, Label<()>) -> Id>;

/// A loop that has not been recorded yet.
#[derive(Clone)]
pub struct Plan {
    /// A range can have 2^64 numbers. Its loop then loses the last, which it does not live to see.
    rounds: Val<u64>,
    /// The number of the last round, if there is any.
    last: Val<u64>,
    /// Whether each round has an item, and needs none of those before it.
    is_dense: bool,
    item: Round,
}

/// That of code which no run comes to.
impl Default for Plan {
    fn default() -> Self {
        Self { rounds: never(), last: never(), is_dense: true, item: Rc::new(|_, _| Id::default()) }
    }
}

fn plus_one(number: Val<u64>) -> Val<u64> {
    add(number, constant(1))
}

impl Plan {
    fn dense(rounds: Val<u64>, item: impl Fn(Val<u64>, Label<()>) -> Id + 'static) -> Self {
        Self { rounds, last: sub(rounds, constant(1)), is_dense: true, item: Rc::new(item) }
    }

    /// The same rounds, with items that `wrap` records by way of this plan's.
    fn with(self, wrap: impl Fn(&Round, Val<u64>, Label<()>) -> Id + 'static) -> Self {
        let inner = self.item;
        Self { item: Rc::new(move |round, rounds| wrap(&inner, round, rounds)), ..self }
    }

    /// The same, with each item's number for `wrap`, after that item has been recorded.
    fn counting(self, wrap: impl Fn(Id, Val<u64>, Label<()>) -> Id + 'static) -> Self {
        let count = (!self.is_dense).then(|| variable(constant(0u64), "count"));
        self.with(move |inner, round, rounds| {
            let (item, number) = (inner(round, rounds), count.map_or(round, read));
            count.into_iter().for_each(|count| _ = assign(count, plus_one(number)));
            wrap(item, number, rounds)
        })
    }

    /// What records its next item, in the round of another loop, which it leaves if there is none.
    fn puller(self) -> impl Fn(Label<()>) -> Id {
        let next = variable(constant(0u64), "next");
        move |outer| {
            let found = Label::<()>::block();
            let (rounds, round) = counted(read(next), self.rounds);
            assign(next, plus_one(round));
            found.leave(Val::of((self.item)(round, rounds.leaving(outer))));
            rounds.close_loop(unit());
            outer.leave(unit());
            found.close_block(never()).id()
        }
    }

    fn handle<T>(self) -> Val<Sequence<T>> {
        Val::of(step(|recorder| Ok(recorder.keep(Rc::new(self)))))
    }
}

/// Opens `for _ in items`.
#[track_caller]
pub fn iterate<I: Iterable>(items: Val<I>) -> (Label<()>, Val<I::Item>) {
    let plan = I::plan(items.id());
    let (rounds, round) = counted(constant(0), plan.rounds);
    (rounds, Val::of((plan.item)(round, rounds)))
}

fn bound<T>(range: Id, name: &str) -> Val<T> {
    read(Val::of(field(range, name)))
}

fn counting_from<T: Integer>(start: Val<T>, rounds: Val<u64>) -> Plan {
    Plan::dense(rounds, move |round, _| add(start, cast(round)).id())
}

pub(super) fn numbers<T: Integer, const IS_INCLUSIVE: bool>(range: Id) -> Plan {
    let (start, end) = (bound::<T>(range, "start"), bound(range, "end"));
    let distance = sub::<u64>(cast(max(end, start)), cast(start));
    if !IS_INCLUSIVE {
        return counting_from(start, distance);
    }
    let rounds = select(le(start, end), saturating_add::symbolic(distance, constant(1)), constant(0));
    Plan { last: distance, ..counting_from(start, rounds) }
}

pub(super) fn numbers_from<T: Integer>(range: Id) -> Plan {
    counting_from(bound::<T>(range, "start"), constant(u64::MAX))
}

fn len_of(slice: Id) -> Val<u64> {
    cast(Val::<usize>::of(steps::len(slice)))
}

pub(super) fn references(slice: Id) -> Plan {
    let slice = steps::elements(slice);
    Plan::dense(len_of(slice), move |round, _| steps::borrow(steps::element(slice, cast::<usize, u64>(round).id())))
}

pub(super) fn values(array: Id) -> Plan {
    references(array).with(|inner, round, rounds| steps::read(steps::dereference(inner(round, rounds))))
}

/// The type that the symbolic form gives a chain of adaptors.
pub struct Sequence<T>(PhantomData<T>);

impl<T> Iter for Sequence<T> {}

impl<T> Iterable for Sequence<T> {
    type Item = T;
    type Source = std::iter::Empty<T>;

    fn chain(self) -> Chain<Self::Source, impl Fn(T) -> Outcome<T>> {
        anything::<Chain<_, fn(T) -> Outcome<T>>>()
    }

    fn plan(handle: Id) -> Plan {
        step(|recorder| recorder.kept::<Plan>(handle).map(|plan| (*plan).clone()))
    }
}

/// Leads from an iterator's finders to the symbolic forms of its adaptors.
pub struct Adapted<I>(Plan, PhantomData<I>);

pub(super) type Finds<I> = Found<Adapted<I>, I, ByValue>;

impl<I: Iterable> Relay for Adapted<I> {
    fn of(receiver: Id) -> Self {
        Self(I::plan(receiver), PhantomData)
    }
}

macro_rules! finders {
    ($($name:ident)*) => {
        pub trait AdaptorSymbolics: Iter {
            $(fn $name(self) -> Finds<Self> { diverge() })*
        }
    };
}

finders! {
    map_on_a_device filter_on_a_device filter_map_on_a_device copied_on_a_device cloned_on_a_device zip_on_a_device
    enumerate_on_a_device rev_on_a_device skip_on_a_device take_on_a_device step_by_on_a_device
}

impl<I: Iter> AdaptorSymbolics for I {}

#[allow(clippy::should_implement_trait, reason = "each has the name of the method that it is the symbolic form of")]
impl<I: Iterable<Item: 'static>> Adapted<I> {
    pub fn into_iter(self) -> Val<Sequence<I::Item>> {
        self.0.handle()
    }

    pub fn map<T, F: Fn(Val<I::Item>) -> Val<T> + 'static>(self, change: F) -> Val<Sequence<T>> {
        self.0.with(move |inner, round, rounds| change(Val::of(inner(round, rounds))).id()).handle()
    }

    pub fn filter<F: Fn(Val<&'static I::Item>) -> Val<bool> + 'static>(self, test: F) -> Val<Sequence<I::Item>> {
        let keep = move |inner: &Round, round, rounds: Label<()>| {
            let item = inner(round, rounds);
            rounds.next_round_unless(test(borrow(Val::of(item))));
            item
        };
        Plan { is_dense: false, ..self.0.with(keep) }.handle()
    }

    pub fn filter_map<T, F: Fn(Val<I::Item>) -> Val<Option<T>> + 'static>(self, keep: F) -> Val<Sequence<T>> {
        let keep = move |inner: &Round, round, rounds: Label<()>| {
            let option = keep(Val::of(inner(round, rounds))).id();
            rounds.next_round_unless(ne(bound(option, "variant"), constant(0u32)));
            bound::<T>(option, "0").id()
        };
        Plan { is_dense: false, ..self.0.with(keep) }.handle()
    }

    pub fn copied<T>(self) -> Val<Sequence<T>>
    where
        I::Item: Pointer<Target = T>,
    {
        self.map(|reference| read(dereference(reference)))
    }

    pub fn cloned<T>(self) -> Val<Sequence<T>>
    where
        I::Item: Pointer<Target = T>,
    {
        self.copied()
    }

    pub fn zip<Other: Iterable>(self, other: Val<Other>) -> Val<Sequence<(I::Item, Other::Item)>> {
        zip(self.0, Other::plan(other.id())).handle()
    }

    pub fn enumerate(self) -> Val<Sequence<(usize, I::Item)>> {
        self.0.counting(|item, number, _| tuple(&[cast::<usize, u64>(number).id(), item])).handle()
    }

    /// The host form's types allow this only where rounds do not depend on each other.
    pub fn rev(self) -> Val<Sequence<I::Item>> {
        let last = self.0.last;
        self.0.with(move |inner, round, rounds| inner(sub(last, round), rounds)).handle()
    }

    pub fn skip(self, count: Val<usize>) -> Val<Sequence<I::Item>> {
        skip(self.0, cast(count)).handle()
    }

    pub fn take(self, count: Val<usize>) -> Val<Sequence<I::Item>> {
        take(self.0, cast(count)).handle()
    }

    #[track_caller]
    pub fn step_by(self, step: Val<usize>) -> Val<Sequence<I::Item>> {
        check(ne(step, constant(0)), NO_STEP);
        step_by(self.0, cast(step)).handle()
    }
}

fn zip(left: Plan, right: Plan) -> Plan {
    if left.is_dense && right.is_dense {
        return Plan::dense(min(left.rounds, right.rounds), move |round, rounds| {
            tuple(&[(left.item)(round, rounds), (right.item)(round, rounds)])
        });
    }
    let pull = right.puller();
    Plan { is_dense: false, ..left.with(move |inner, round, rounds| tuple(&[inner(round, rounds), pull(rounds)])) }
}

fn skip(plan: Plan, count: Val<u64>) -> Plan {
    if plan.is_dense {
        return Plan::dense(sub(max(plan.rounds, count), count), move |round, rounds| {
            (plan.item)(add(round, count), rounds)
        });
    }
    plan.counting(move |item, number, rounds| {
        rounds.next_round_unless(le(count, number));
        item
    })
}

fn take(plan: Plan, count: Val<u64>) -> Plan {
    if plan.is_dense {
        return Plan::dense(min(plan.rounds, count), move |round, rounds| (plan.item)(round, rounds));
    }
    let left = variable(count, "left");
    plan.with(move |inner, round, rounds| {
        rounds.leave_unless(ne(read(left), constant(0)));
        let item = inner(round, rounds);
        assign(left, sub(read(left), constant(1)));
        item
    })
}

fn step_by(plan: Plan, step: Val<u64>) -> Plan {
    if !plan.is_dense {
        return plan.counting(move |item, number, rounds| {
            rounds.next_round_unless(eq(rem(number, step), constant(0)));
            item
        });
    }
    let last = div(plan.last, step);
    let rounds = select(eq(plan.rounds, constant(0)), constant(0), saturating_add::symbolic(last, constant(1)));
    Plan { rounds, last, ..plan.with(move |inner, round, rounds| inner(mul(round, step), rounds)) }
}

/// Leads from a slice's finders to the symbolic forms of its iterators.
pub struct Sliced<T>(Id, PhantomData<T>);

impl<T> Relay for Sliced<T> {
    fn of(slice: Id) -> Self {
        Self(slice, PhantomData)
    }
}

/// How a slice is cut into parts.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Windows,
    Chunks,
    ExactChunks,
}

#[track_caller]
fn parts(slice: Id, size: Val<usize>, cut: Cut) -> Plan {
    check(ne(size, constant(0)), NO_SIZE);
    let (slice, size, one) = (steps::elements(slice), cast::<u64, usize>(size), constant(1));
    let len = len_of(slice);
    let count = match cut {
        Cut::Windows => sub(max(len, sub(size, one)), sub(size, one)),
        Cut::Chunks => add(div(len, size), cast(ne(rem(len, size), constant(0)))),
        Cut::ExactChunks => div(len, size),
    };
    Plan::dense(count, move |round, _| {
        let start = if cut == Cut::Windows { round } else { mul(round, size) };
        let end = add(start, if cut == Cut::Chunks { min(size, sub(len, start)) } else { size });
        let [start, end] = [start, end].map(|bound| symbolic::cast::<usize, u64>(bound).id());
        steps::borrow(steps::range(slice, start, Some(end), false))
    })
}

macro_rules! sources {
    ($($finder:ident(&$($mutability:ident)?) $name:ident($($size:ident)?) -> $item:ty = $plan:expr $(, $cut:ident)?;)*) => {
        pub trait SourceSymbolics<T> {
            $(fn $finder(&$($mutability)? self) -> Found<Sliced<T>, Self, ByRef> { diverge() })*
        }

        impl<T: 'static> Sliced<T> {$(
            #[track_caller]
            pub fn $name(self $(, $size: Val<usize>)?) -> Val<Sequence<$item>> {
                $plan(self.0 $(, $size, Cut::$cut)?).handle()
            }
        )*}
    };
}

sources! {
    iter_on_a_device(&) iter() -> &'static T = references;
    iter_mut_on_a_device(&mut) iter_mut() -> &'static mut T = references;
    windows_on_a_device(&) windows(size) -> &'static [T] = parts, Windows;
    chunks_on_a_device(&) chunks(size) -> &'static [T] = parts, Chunks;
    chunks_mut_on_a_device(&mut) chunks_mut(size) -> &'static mut [T] = parts, Chunks;
    chunks_exact_on_a_device(&) chunks_exact(size) -> &'static [T] = parts, ExactChunks;
    chunks_exact_mut_on_a_device(&mut) chunks_exact_mut(size) -> &'static mut [T] = parts, ExactChunks;
}

impl<T> SourceSymbolics<T> for [T] {}
