//! Writing items to memory.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        host::Chunk,
        numbers,
        symbolic::{self, If, constant, parameter},
    },
    Data, InPlaceOp, op,
};

use super::{
    Chain, Dense, DeviceItems, Items,
    launch::{Inputs, inlined},
    stages::Elements,
    sweep,
};
use crate::{UsmSliceMut, UsmVec, element::check_same_len, view::for_writers};

/// The items in a word of marks.
const WORD: usize = 32;

impl<C: Chain<Item: Data>> Items<'_, C> {
    /// A new vector of the items. After a filter it waits for their number, and otherwise not at all.
    pub fn collect(self) -> Result<UsmVec<C::Item>> {
        let Self { chain, inputs } = &self;
        if C::IS_DENSE {
            let mut target = UsmVec::unfilled(inputs.queue, inputs.len)?;
            return write(*chain, inputs, target.view_mut()).map(|()| target);
        }
        if sweep::is_possible::<C::Item>(inputs) {
            // Counting takes a pass of its own, but spares room for all elements, of which few may pass.
            let mut target = UsmVec::unfilled(inputs.queue, self.clone().count()?)?;
            return sweep::filter(*chain, inputs, &mut target).map(|_| target);
        }
        let (marks, starts) = mark(*chain, inputs)?;
        let mut target = UsmVec::unfilled(inputs.queue, starts.get(marks.len())?)?;
        place(*chain, inputs, (&marks, &starts), &mut target).map(|()| target)
    }

    /// Writes the items to a vector or a view of the same length. Does not wait.
    pub fn write_to<'t>(self, target: impl Into<UsmSliceMut<'t, C::Item>>) -> Result<()>
    where
        C: Dense,
    {
        let target = target.into();
        check_same_len(target.len(), self.inputs.len)?;
        write(self.chain, &self.inputs, target)
    }
}

impl<C: Chain<Item: Data>> DeviceItems<'_, C> {
    /// A vector with room for all elements, that starts with the items, and a vector of their number. The rest is zeros.
    pub fn collect(self) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let target =
            if C::IS_DENSE { UsmVec::unfilled } else { UsmVec::zeroed }(self.0.inputs.queue, self.0.inputs.len)?;
        self.collect_into(target)
    }

    /// Like [`collect`](Self::collect), but leaves what follows the items [stale](UsmVec::unfilled), which saves a fill.
    pub fn collect_unfilled(self) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let target = UsmVec::unfilled(self.0.inputs.queue, self.0.inputs.len)?;
        self.collect_into(target)
    }

    fn collect_into(self, mut target: UsmVec<C::Item>) -> Result<(UsmVec<C::Item>, UsmVec<usize>)> {
        let Items { chain, inputs } = &self.0;
        if sweep::is_possible::<C::Item>(inputs) {
            return sweep::filter(*chain, inputs, &mut target).map(|count| (target, count));
        }
        let (marks, starts) = mark(*chain, inputs)?;
        place(*chain, inputs, (&marks, &starts), &mut target)?;
        Ok((target, UsmVec::from_view(inputs.queue, starts.slice(marks.len()..)?)?))
    }
}

for_writers! {
    /// Lets the operator change each element. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let (mut values, most) = (xpu_usm::UsmVec::from_slice(&queue, &[1, 5, 9])?, 6);
    /// values.for_each(xpu_kernel::op!(|x: &mut i32| *x = x.min(most)))?;
    /// assert_eq!(values.to_vec()?, [1, 5, 6]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn for_each(&mut self, operator: impl InPlaceOp<T>) -> Result<()>
    where
        T: Data,
    {
        for_each(self.view_mut(), operator)
    }
}

fn for_each<T: Data, O: InPlaceOp<T>>(mut target: UsmSliceMut<'_, T>, operator: O) -> Result<()> {
    let symbolic = || _ = operator.record(O::Captures::declare(), parameter::item_mut("element"));
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (captures, (_, len)) = (chunk.values(), chunk.items());
            let target = &mut chunk.item_mut::<T>()[..len];
            chunk.each(
                len,
                #[inline(always)]
                |i| operator.call(captures, &mut target[i]),
            );
        },
    );
    let (inputs, count) = (Inputs::new(target.queue, 0), target.len());
    inputs.launch(("for_each", count), operator.captures(), [Binding::item_mut::<T>(&mut target)], symbolic, host)
}

fn write<C: Chain<Item: Data>>(chain: C, inputs: &Inputs<'_>, mut target: UsmSliceMut<'_, C::Item>) -> Result<()> {
    let symbolic = || {
        let (handles, target) = (C::declare(), parameter::item_mut("target"));
        chain.visit(handles, parameter::index(), &|item| _ = symbolic::assign(symbolic::dereference(target), item));
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, (first, len)) = (C::take(&mut chunk), chunk.items());
            let (reader, target) = (C::window(reader, first, len), &mut chunk.item_mut()[..len]);
            chunk.each(
                len,
                #[inline(always)]
                |i| chain.get(reader, i).map(|item| item.into_iter().for_each(|item| target[i] = item)),
            );
        },
    );
    inputs.launch(("write_items", inputs.len), (), [Binding::item_mut::<C::Item>(&mut target)], symbolic, host)
}

/// A bit for each element, set if it passes the filters. For each word of those, and then for their end, the number of
/// set bits before it.
fn mark<C: Chain>(chain: C, inputs: &Inputs<'_>) -> Result<(UsmVec<u32>, UsmVec<usize>)> {
    let symbolic = || {
        let (handles, len) = (C::declare(), parameter::value::<usize>("len"));
        let (target, word) = (parameter::item_mut::<u32>("marks"), constant(0u32).bind_mut("word"));
        let first = symbolic::mul(parameter::index(), constant(WORD));
        let size = symbolic::min(symbolic::sub(len, first), constant(WORD));
        let window = C::narrow(handles, first, size);
        let (rounds, bit) = symbolic::counted(constant(0), size);
        chain.visit(window, bit, &|_| {
            _ = symbolic::assign(word, symbolic::bitor(word.value(), symbolic::shl(constant(1), bit)))
        });
        rounds.close_loop(symbolic::unit());
        symbolic::assign(symbolic::dereference(target), word);
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, (len, ())) = (C::take(&mut chunk), chunk.values::<(usize, ())>());
            let (first, count) = chunk.items();
            let marks = chunk.item_mut::<u32>();
            let word = |first, size| {
                let window = C::window(reader, first, size);
                (0..size).try_fold(0, |word, bit| Ok(word | u32::from(chain.get(window, bit)?.is_some()) << bit))
            };
            // With a constant size, the compiler makes vectors of a whole word.
            chunk.each(
                count,
                #[inline(always)]
                |i| {
                    let first = (first + i) * WORD;
                    marks[i] = if len - first >= WORD { word(first, WORD) } else { word(first, len - first) }?;
                    Ok(())
                },
            );
        },
    );
    // The exclusive scan turns the count of one more word, which is stale, into the total.
    let words = inputs.len.div_ceil(WORD);
    let mut marks = UsmVec::<u32>::unfilled(inputs.queue, words + 1)?;
    let mut used = marks.slice_mut(..words)?;
    inputs.launch(("mark_items", words), (inputs.len, ()), [Binding::item_mut::<u32>(&mut used)], symbolic, host)?;
    let mut starts = count_marks(marks.items())?;
    starts.exclusive_scan()?;
    marks.truncate(words);
    Ok((marks, starts))
}

/// No operator of the user's runs here, so the counts are sure to be those of the marks.
fn count_marks(marks: Items<'_, Elements<u32>>) -> Result<UsmVec<usize>> {
    let counts = marks.map(op!(|word: u32| word.count_ones() as usize));
    let mut target = UsmVec::unfilled(counts.inputs.queue, counts.inputs.len)?;
    write(counts.chain, &counts.inputs, target.view_mut()).map(|()| target)
}

/// Stores each marked item at the number of marks before it. On a GPU each element has an item, so that loads and stores
/// are side by side. Elsewhere each word has one.
fn place<C: Chain<Item: Data>>(
    chain: C,
    inputs: &Inputs<'_>,
    (marks, starts): (&UsmVec<u32>, &UsmVec<usize>),
    mut target: &mut UsmVec<C::Item>,
) -> Result<()> {
    let is_gpu = inputs.is_gpu();
    let symbolic = || {
        let (handles, marks, starts) = (C::declare(), parameter::table::<u32>("marks"), parameter::table("starts"));
        // SAFETY: each set bit has a number of its own, and one item stores there.
        let target = unsafe { parameter::scattered::<C::Item>("target") };
        let (item, word_len) = (parameter::index(), constant(WORD));
        let number = if is_gpu { symbolic::div(item, word_len) } else { item };
        let (word, start) = (marks.at(number).value(), starts.at(number).value());
        let rounds = (!is_gpu).then(|| symbolic::counted(constant(0), word_len));
        let bit = rounds.as_ref().map_or_else(|| symbolic::rem(item, word_len), |(_, bit)| *bit);
        let mask = symbolic::shl(constant(1u32), bit);
        let branch = If::<()>::open(symbolic::ne(symbolic::bitand(word, mask), constant(0)));
        let before = numbers::count_ones::symbolic(symbolic::bitand(word, symbolic::sub(mask, constant(1))));
        let slot = target.at(symbolic::add(start, symbolic::cast(before)));
        chain.visit(handles, symbolic::add(symbolic::mul(number, word_len), bit), &|item| {
            _ = symbolic::assign(slot, item)
        });
        branch.close(symbolic::unit());
        rounds.into_iter().for_each(|(rounds, _)| _ = rounds.close_loop(symbolic::unit()));
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, marks) = (C::take(&mut chunk), Elements::<u32>::take(&mut chunk));
            let starts = chunk.table::<usize>();
            let (target, (first, count)) = (chunk.scattered::<C::Item>(), chunk.items());
            chunk.each(
                count,
                #[inline(always)]
                |i| {
                    let (mut word, mut slot) = (marks[first + i], starts[first + i]);
                    while word != 0 {
                        if let Some(item) = chain.get(reader, (first + i) * WORD + word.trailing_zeros() as usize)? {
                            // SAFETY: as above.
                            unsafe { target.store(slot, item) }?;
                        }
                        (word, slot) = (word & (word - 1), slot + 1);
                    }
                    Ok(())
                },
            );
        },
    );
    let memory =
        [Binding::table::<u32>(&marks), Binding::table::<usize>(&starts), Binding::scattered::<C::Item>(&mut target)];
    inputs.launch(("place_items", if is_gpu { inputs.len } else { marks.len() }), (), memory, symbolic, host)
}
