//! Chains of operators as the arguments of kernels. `xpu-usm`'s `Items` is made of these.
//!
//! A chain's type holds its stages and their operators, so a kernel is built once for each type of chain. The vectors that it reads,
//! and what its operators have captured, are arguments of the launch. The caller keeps those in [`Stages`](crate::Stages).
//!
//! An item is made in two steps. Its *source* is loaded from the vectors at the start of the chain, which cannot fault, and the
//! operators then finish it.

mod stages;
mod strided;

use std::{fmt, rc::Rc};

pub use stages::{Elements, Filter, LookUp, Map, Numbers, Search, Zip};
pub(crate) use strided::Places;
pub use strided::Strided;

use super::{
    host::{Chunk, Outcome},
    operator::Form,
    symbolic::{self, Id, Val, parameter, steps},
};
use crate::{Data, Value, function, record::step};

/// The code of a chain of operators. Only the stages of this module are such.
pub trait Chain: Form + Stage<<Self as Chain>::Source, <Self as Chain>::Item> {
    /// What it gives for each element.
    type Item: Value;
    /// What it reads for each element.
    type Source: Value;

    /// Whether it has no filter.
    const IS_DENSE: bool;
    /// The bytes in the narrowest element that it reads, or 16 if that is less.
    const NARROWEST: usize;
    /// The bytes that it reads for each element, apart from what it looks up.
    const BYTES: usize;
}

/// A [`Chain`] with no filter, so that each item has a known place.
#[diagnostic::on_unimplemented(
    message = "this needs items that each have a known place, and these have been filtered",
    note = "do this before the `filter`, or `collect` first"
)]
pub trait Dense: Chain {}

/// The type of a kernel's `#[item]` that comes from a chain. It is `None` if a filter has dropped it.
pub type Chained<C> = Option<<C as Chain>::Item>;

use sealed::Stage;

mod sealed {
    use super::*;

    /// A stage's two forms. Each takes the launch's arguments in one order: those of the stages before it, and then its own.
    pub trait Stage<Source, Item> {
        type Reader<'c>: Copy;
        type Handles: Copy + 'static;

        /// Panics unless its vectors have `len` elements.
        fn take<'c>(chunk: &mut Chunk<'c>, len: usize) -> Self::Reader<'c>;
        /// # Safety
        /// The index is below the length for which the reader was taken.
        unsafe fn load(self, reader: Self::Reader<'_>, index: usize) -> Source;
        /// Without `FILTERS`, every filter is taken to pass, and is not asked.
        fn finish<const FILTERS: bool>(
            self,
            reader: Self::Reader<'_>,
            index: usize,
            source: Source,
        ) -> Outcome<Option<Item>>;

        fn declare() -> Self::Handles;
        /// With the handle of a kernel's lanes, the index is not checked.
        fn load_symbolic(self, handles: Self::Handles, lanes: Option<Id>, index: Val<usize>) -> Val<Source>;
        /// Records the operators, and `then` for the case that no filter drops the item.
        fn finish_symbolic<const FILTERS: bool>(
            self,
            handles: Self::Handles,
            index: Val<usize>,
            source: Val<Source>,
            then: &dyn Fn(Val<Item>),
        );
    }
}

/// An element of a table, which is checked unless the kernel has `lanes`.
fn element<T: Data>(table: Val<&'static [T]>, lanes: Option<Id>, index: Val<usize>) -> Val<T> {
    lanes
        .map_or_else(
            || table.at(index),
            |lanes| Val::of(steps::element_unchecked(lanes, table.id(), index.id(), false)),
        )
        .value()
}

/// A whole chain, from which a kernel's [`Lanes`](crate::Lanes) load items. The kernel takes `&Sequence<'_, C>`.
pub struct Sequence<'a, C: Chain> {
    chain: C,
    reader: C::Reader<'a>,
    len: usize,
}

/// The symbolic form of a [`Sequence`].
struct Recorded<C: Chain> {
    chain: C,
    handles: C::Handles,
    len: Val<usize>,
}

impl<C: Chain> Recorded<C> {
    fn declare(chain: C) -> Self {
        Self { chain, len: parameter::value("len"), handles: C::declare() }
    }

    fn of(sequence: Val<&Sequence<'static, C>>) -> Option<Rc<Self>> {
        let sequence = steps::dereference(sequence.id());
        step(|recorder| recorder.kept(sequence).map(Some))
    }

    fn finish<const FILTERS: bool>(&self, index: Val<usize>, source: Val<C::Source>) -> Val<Chained<C>> {
        let item = symbolic::declare::<Chained<C>>("item");
        let keep =
            |found: Val<C::Item>| symbolic::assign(item, symbolic::aggregate(item, "Some", &[("0", found.id())], None));
        self.chain.finish_symbolic::<FILTERS>(self.handles, index, source, &|found| _ = keep(found));
        item.value()
    }
}

#[function]
#[allow(clippy::len_without_is_empty, reason = "its length only bounds indices")]
impl<C: Chain> Sequence<'_, C> {
    /// The number of its elements, before any filter.
    pub fn len(&self) -> usize {
        forms!({ Ok(self.len) }, { Recorded::<C>::of(self.known_as()).map_or_else(symbolic::never, |own| own.len) })
    }
}

impl<C: Chain> Sequence<'_, C> {
    /// # Safety
    /// The index is below its length.
    #[inline(always)]
    pub(super) unsafe fn load(&self, index: usize) -> C::Source {
        debug_assert!(index < self.len, "item {index} does not exist");
        // SAFETY: the reader was taken for that length.
        unsafe { self.chain.load(self.reader, index) }
    }

    #[inline(always)]
    pub(super) fn finish<const FILTERS: bool>(&self, index: usize, source: C::Source) -> Outcome<Chained<C>> {
        self.chain.finish::<FILTERS>(self.reader, index, source)
    }
}

pub(super) fn load_symbolic<C: Chain>(
    lanes: Id,
    items: Val<&Sequence<'static, C>>,
    index: Val<usize>,
) -> Val<C::Source> {
    Recorded::of(items).map_or_else(symbolic::never, |own| own.chain.load_symbolic(own.handles, Some(lanes), index))
}

pub(super) fn finish_symbolic<C: Chain, const FILTERS: bool>(
    items: Val<&Sequence<'static, C>>,
    index: Val<usize>,
    source: Val<C::Source>,
) -> Val<Chained<C>> {
    Recorded::of(items).map_or_else(symbolic::never, |own| own.finish::<FILTERS>(index, source))
}

/// The handle of a parameter that is a whole chain.
pub fn sequence<C: Chain>(chain: C) -> Val<&'static Sequence<'static, C>> {
    let recorded = Rc::new(Recorded::declare(chain));
    Val::of(steps::borrow(step(|recorder| Ok(recorder.keep(recorded)))))
}

/// The handle of a parameter that is the item's own of a chain.
pub fn chained<C: Chain>(chain: C) -> Val<Chained<C>> {
    let (recorded, index) = (Recorded::declare(chain), parameter::index());
    recorded.finish::<true>(index, chain.load_symbolic(recorded.handles, None, index))
}

impl<'a> Chunk<'a> {
    /// The next argument, which is a whole chain.
    #[inline(always)]
    pub fn sequence<C: Chain>(&mut self, chain: C) -> Sequence<'a, C> {
        let len = self.value();
        Sequence { chain, reader: C::take(self, len), len }
    }

    /// What gives each of its items' own of a chain.
    #[inline(always)]
    pub fn chained<C: Chain>(&mut self, chain: C) -> impl Fn(usize) -> Outcome<Chained<C>> + use<'a, C> {
        let (all, (first, len)) = (self.sequence(chain), self.items());
        assert!(first <= all.len && len <= all.len - first, "a launch has more items than its chain");
        #[inline(always)]
        move |item| {
            assert!(item < len);
            // SAFETY: the chain has all of the chunk's items.
            all.finish::<true>(first + item, unsafe { all.load(first + item) })
        }
    }
}

impl<C: Chain> fmt::Debug for Sequence<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequence of {} elements", self.len)
    }
}
