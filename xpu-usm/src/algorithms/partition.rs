//! Selection and stable partition.
//!
//! A partition must know how many elements are chosen before it can place the first of the rest, and a filter must before it can
//! allocate. So [`mark`] makes a bit for each element and counts those, and [`place`] moves the elements. No work-group waits for
//! another, and the counts cannot disagree with the bits. A short selection that is sure to fit takes one launch, if work-groups can wait.

use bytemuck::Pod;
use xpu_core::Result;
use xpu_kernel::{Cells, Chain, Data, Lanes, Sequence, Value, function, kernel, op};

use super::{
    check_lengths,
    groups::{Groups, Share, whole_or_part},
    in_words,
    permute::gather,
};
use crate::{Items, UsmSlice, UsmSliceMut, UsmVec, element::invalid, results::Results, view::for_writers};

/// The marks in a word.
const WORD: u32 = 32;
/// From so many bytes on, the work-groups' waits for each other take longer than a launch of [`mark`].
const MAX_ONE_PASS: usize = 32 << 20;

for_writers! {
    /// Copies the source's elements whose flags are not 0 to the front, in their order, and gives their number. The
    /// elements after those stay as they are. Waits for the number, and fails with nothing written if they do not fit.
    pub fn select_from<'s>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        flags: impl Into<UsmSlice<'s, u8>>,
    ) -> Result<usize>
    where
        T: Send + Sync,
    {
        partition(self.view_mut(), source.into(), flags.into(), Rest::Drop)
    }

    /// Becomes the source's elements whose flags are not 0 and then the rest, both in their order, and gives the number
    /// of the first. All three lengths must be equal. Waits for the number.
    ///
    /// ```
    /// # use xpu_usm::UsmVec;
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let rows = UsmVec::from_slice(&queue, &[10, 11, 12, 13])?;
    /// let goes_left = UsmVec::from_slice(&queue, &[0, 1, 0, 1])?;
    /// let mut split = UsmVec::zeroed(&queue, 4)?;
    /// assert_eq!(split.partition_from(&rows, &goes_left)?, 2);
    /// assert_eq!(split.to_vec()?, [11, 13, 10, 12]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn partition_from<'s>(
        &mut self,
        source: impl Into<UsmSlice<'s, T>>,
        flags: impl Into<UsmSlice<'s, u8>>,
    ) -> Result<usize>
    where
        T: Send + Sync,
    {
        partition(self.view_mut(), source.into(), flags.into(), Rest::Keep)
    }
}

/// What becomes of the elements that are not chosen.
#[derive(Clone, Copy, PartialEq, Value)]
pub(crate) enum Rest {
    Drop,
    Keep,
}

fn partition<T: Pod>(
    mut target: UsmSliceMut<'_, T>,
    source: UsmSlice<'_, T>,
    flags: UsmSlice<'_, u8>,
    rest: Rest,
) -> Result<usize> {
    let (queue, room) = (target.queue, target.len());
    let (source, flags, len) = (source.on(queue)?, flags.on(queue)?, source.len());
    let operation = if rest == Rest::Keep { "partition" } else { "select" };
    check_lengths(operation, (len, "sources"), (flags.len(), "flags"))?;
    if rest == Rest::Keep {
        check_lengths(operation, (len, "sources"), (room, "targets"))?;
    }
    let flags = flags.items().filter(op!(|flag: u8| flag != 0));
    let fitting = |chosen: usize| match chosen <= room {
        true => Ok(chosen),
        false => Err(invalid(format!("cannot select {chosen} elements into {room}: the target is too short"))),
    };
    if const { size_of::<T>() == align_of::<T>() && size_of::<T>() <= 8 } {
        return in_words!(T, |W| fitting(wait_for_count(&flags, &source.cast::<W>()?.items(), target.cast()?, rest)?));
    }
    // Wider elements move word by word, to the order that their positions have been brought into.
    let mut positions = UsmVec::unfilled(queue, len.min(room))?;
    let chosen = fitting(wait_for_count(&flags, &Items::range(queue, 0..len), positions.view_mut(), rest)?)?;
    let moved = if rest == Rest::Keep { len } else { chosen };
    gather(target.slice_mut(..moved)?, source, positions.slice(..moved)?, UsmVec::unfilled(queue, 1)?.view_mut())?;
    Ok(chosen)
}

/// Moves the items whose flags pass their filters, unless those are more than the target holds, and waits for their number.
pub(crate) fn wait_for_count<T: Data>(
    flags: &Items<'_, impl Chain>,
    items: &Items<'_, impl Chain<Item = T>>,
    target: UsmSliceMut<'_, T>,
    rest: Rest,
) -> Result<usize> {
    let mut chosen = Results::unfilled(items.queue, 1)?;
    split(flags, items, (target, chosen.view_mut()), rest)?;
    chosen.read(|chosen| chosen[0])
}

/// The same, but it stores their number in the one element of `chosen`, and does not wait.
pub(crate) fn split<T: Data>(
    flags: &Items<'_, impl Chain>,
    items: &Items<'_, impl Chain<Item = T>>,
    (mut target, mut chosen): (UsmSliceMut<'_, T>, UsmSliceMut<'_, usize>),
    rest: Rest,
) -> Result<()> {
    Groups::run(items.queue, |groups| {
        let needs_count = rest == Rest::Keep || target.len() < items.len();
        Marks::new::<T>(groups, flags, needs_count)?.place(flags, items, (target.view_mut(), chosen.view_mut()), rest)
    })
}

/// A new vector of just the items that pass their filters. It waits for their number before it allocates.
pub(crate) fn collect_exactly<T: Data>(items: &Items<'_, impl Chain<Item = T>>) -> Result<UsmVec<T>> {
    Groups::run(items.queue, |groups| {
        let marks = Marks::new::<T>(groups, items, true)?;
        let count = match marks.cut.are_scanned {
            true => marks.counts.get(marks.parts)?,
            false if marks.counts.is_empty() => items.clone().count()?,
            false => marks.counts.slice(..marks.parts)?.to_vec()?.into_iter().sum(),
        };
        let (mut target, mut chosen) = (UsmVec::unfilled(items.queue, count)?, UsmVec::unfilled(items.queue, 1)?);
        marks.place(items, items, (target.view_mut(), chosen.view_mut()), Rest::Drop).map(|()| target)
    })
}

/// Whether a selection from so many elements, with room for them all, takes one launch of work-groups that wait for each other.
pub(crate) fn takes_one_pass<T>(groups: Groups, len: usize) -> bool {
    groups.can_wait && len <= MAX_ONE_PASS / size_of::<T>().max(4)
}

/// How the elements are cut into parts.
#[derive(Clone, Copy, Value)]
struct Cut {
    /// The words of marks in a part, which on a GPU is one for each lane.
    words: usize,
    /// Whether each count has become the sum of those before it, with that of all at the end. A few parts add them up themselves, which
    /// is quicker than the launch of a scan.
    are_scanned: bool,
}

/// The marks of some flags, and how many each part has. If it has neither, each part marks its own elements as it places them.
struct Marks {
    lanes: u32,
    parts: usize,
    cut: Cut,
    marks: UsmVec<u32>,
    counts: UsmVec<usize>,
}

impl Marks {
    fn new<T>(groups: Groups, flags: &Items<'_, impl Chain>, needs_count: bool) -> Result<Self> {
        let (queue, len) = (flags.queue, flags.len());
        // A tile goes through local memory, of which it takes 16 KiB.
        let lanes = groups.lanes.min(1 << (512 / size_of::<T>()).max(32).ilog2());
        let (words, parts) = match groups.has_lanes() {
            true => (lanes as usize, len.div_ceil((lanes * WORD) as usize).max(1)),
            false => groups.divide(len, WORD as usize),
        };
        let is_one_pass = parts == 1 || (!needs_count && takes_one_pass::<T>(groups, len));
        let marked = if is_one_pass { 0 } else { parts };
        let cut = Cut { words, are_scanned: marked > if groups.can_wait { 512 } else { 256 } };
        // The exclusive scan turns the stale count after the last into the total.
        let (mut marks, mut counts) =
            (UsmVec::unfilled(queue, marked * words)?, UsmVec::unfilled(queue, marked + usize::from(cut.are_scanned))?);
        if marked > 0 {
            // SAFETY: each part has its words and a count.
            unsafe { mark::launch(queue, lanes, parts, flags, &mut marks, &mut counts, words) }?;
        }
        if cut.are_scanned {
            counts.exclusive_scan()?;
        }
        Ok(Self { lanes, parts, cut, marks, counts })
    }

    /// Takes the same flags again, as many items, and one element for the number of the chosen. If the rest are kept, there is room.
    fn place<T: Data>(
        &self,
        flags: &Items<'_, impl Chain>,
        items: &Items<'_, impl Chain<Item = T>>,
        (target, chosen): (UsmSliceMut<'_, T>, UsmSliceMut<'_, usize>),
        rest: Rest,
    ) -> Result<()> {
        let (&Self { lanes, parts, cut, ref counts, .. }, marks) =
            (self, (!self.marks.is_empty()).then_some(&self.marks as _));
        // SAFETY: the counts are those of these marks, which are those of as many flags as there are items.
        unsafe { place::launch(items.queue, lanes, parts, flags, items, marks, counts, cut, target, chosen, rest) }
    }
}

/// The marks of the word of this number. Those past the end are 0.
#[function]
fn marks_of<F: Chain>(lanes: &Lanes, flags: &Sequence<'_, F>, number: usize) -> u32 {
    let (first, mut word) = (number * WORD as usize, 0);
    let count = flags.len().saturating_sub(first).min(WORD as usize) as u32;
    let mut mark = |bit: u32, source: F::Source| {
        word |= (lanes.finish(flags, first + bit as usize, source).is_some() as u32) << bit
    };
    let load = |bit: u32| lanes.load(flags, first + bit as usize);
    if count < WORD || F::BYTES > 8 {
        (0..count).for_each(|bit| mark(bit, load(bit)));
    } else if lanes.count() == 1 {
        lanes.unroll(WORD, |bit| mark(bit, load(bit)));
    } else {
        // Only `either` keeps this from being compiled for the host, and its two closures could not both borrow `mark`.
        let all = Share { vector: WORD, rows: 1 };
        lanes.either(|| (), || all.for_each(lanes, (1, None), |bit, _| load(bit), |bit, _, source| mark(bit, source)));
    }
    word
}

/// # Safety
/// Each part has so many `words`, which are a multiple of the lanes, and a count.
#[kernel]
unsafe fn mark<F: Chain>(
    lanes: &Lanes,
    #[index] part: usize,
    flags: &Sequence<'_, F>,
    marks: &Cells<u32>,
    counts: &Cells<usize>,
    words: usize,
) {
    let mark = |number: usize| {
        let word = marks_of(lanes, flags, part * words + number);
        marks.set(part * words + number, word);
        word.count_ones()
    };
    let count = lanes.either(
        || (0..words).map(|number| mark(number)).sum::<u32>(),
        || lanes.scan(mark(lanes.number() as usize), 0, |a, b| a + b).1,
    );
    if lanes.number() == 0 {
        counts.set(part, count as usize);
    }
}

/// How many elements are chosen before this part, and in all.
#[function]
fn count_before(lanes: &Lanes, part: usize, counts: &[usize], cut: Cut) -> (usize, usize) {
    if cut.are_scanned {
        return (lanes.read(counts, part), lanes.read(counts, counts.len() - 1));
    }
    let (width, own, mut sums) = (lanes.width() as usize, (lanes.number() % lanes.width()) as usize, (0, 0));
    for round in 0..(counts.len() + width - 1 - own) / width {
        let count = lanes.read(counts, round * width + own);
        sums = (sums.0 + if round * width + own < part { count } else { 0 }, sums.1 + count);
    }
    lanes.shuffle(lanes.reduce_teams(lanes.width(), sums, |a, b| (a.0 + b.0, a.1 + b.1)), 0)
}

/// Stores nothing but the number of the chosen, if they are more than the target holds.
///
/// # Safety
/// The marks and counts are those that [`mark`] made of these flags. Without them there is one part, or else the lanes can wait and
/// drop the rest. There are as many items, and a target for each if the rest are kept. `all` has an element.
#[kernel]
unsafe fn place<T: Data, F: Chain, C: Chain<Item = T>>(
    lanes: &Lanes,
    #[index] part: usize,
    flags: &Sequence<'_, F>,
    items: &Sequence<'_, C>,
    marks: Option<&[u32]>,
    counts: &[usize],
    cut: Cut,
    target: &Cells<T>,
    all: &Cells<usize>,
    rest: Rest,
) {
    let word_of = |number: usize| {
        if let Some(marks) = marks { lanes.read(marks, number) } else { marks_of(lanes, flags, number) }
    };
    let looks_back = lanes.can_wait() && marks.is_none();
    let part = if looks_back { lanes.take_turn() } else { part };
    let first = part * cut.words * WORD as usize;
    // Takes the part's own count, if there are no marks. Gives where this part's chosen items go, and where its others go, unless they do not fit.
    let starts = |own: usize| {
        let before = if looks_back { lanes.look_back(part, own, 0, |a, b| a + b) } else { 0 };
        let (before, chosen) =
            if marks.is_some() { count_before(lanes, part, counts, cut) } else { (before, before + own) };
        if (first + cut.words * WORD as usize >= items.len()) & (lanes.number() == 0) {
            all.set(0, chosen);
        }
        (chosen <= target.len()).then_some((before, chosen + first - before))
    };
    lanes.either(
        || {
            let end = items.len().div_ceil(WORD as usize).min((part + 1) * cut.words);
            let own: u32 = if marks.is_some() { 0 } else { (0..end).map(|number| word_of(number).count_ones()).sum() };
            let Some((mut front, mut back)) = starts(own as usize) else { return };
            for number in part * cut.words..end {
                let (word, first) = (word_of(number), number * WORD as usize);
                let all = u32::MAX >> (WORD - (items.len() - first).min(WORD as usize) as u32);
                front = copy_marked(lanes, items, (first, word), target, front);
                back =
                    copy_marked(lanes, items, (first, if rest == Rest::Keep { !word & all } else { 0 }), target, back);
            }
        },
        || {
            place_tile(
                lanes,
                items,
                first,
                || word_of(part * cut.words + lanes.number() as usize),
                starts,
                target,
                rest,
            )
        },
    );
}

/// An item whose place the marks have already decided.
#[function]
fn marked_item<C: Chain>(lanes: &Lanes, items: &Sequence<'_, C>, index: usize) -> Option<C::Item> {
    lanes.finish_unfiltered(items, index, lanes.load(items, index))
}

/// Copies the items that a word marks to the places from `next` on, and gives the place after those.
#[function]
fn copy_marked<T: Data, C: Chain<Item = T>>(
    lanes: &Lanes,
    items: &Sequence<'_, C>,
    (first, mut word): (usize, u32),
    target: &Cells<T>,
    mut next: usize,
) -> usize {
    while word != 0 {
        let index = first + word.trailing_zeros() as usize;
        // A lone part marks twice, and an operator that is written by hand could answer otherwise the second time.
        if let (Some(item), true) = (marked_item(lanes, items, index), next < target.len()) {
            target.set(next, item);
        }
        (word, next) = (word & (word - 1), next + 1);
    }
    next
}

/// The lanes take the tile's items row by row. Small ones are partitioned in local memory first, so that each side goes out in whole
/// cache lines.
#[function]
fn place_tile<T: Data, C: Chain<Item = T>>(
    lanes: &Lanes,
    items: &Sequence<'_, C>,
    first: usize,
    own_word: impl Fn() -> u32,
    starts: impl Fn(usize) -> Option<(usize, usize)>,
    target: &Cells<T>,
    rest: Rest,
) {
    let (lane, tile, is_staged) = (lanes.number(), lanes.count() * WORD, size_of::<T>().max(C::BYTES) <= 16);
    let (count, sources) = ((items.len() - first).min(tile as usize) as u32, lanes.private::<C::Source>(WORD));
    let own_first = first + lane as usize;
    let index_of = |row: u32| own_first + (row * lanes.count()) as usize;
    if is_staged {
        whole_or_part(count == tile, (count - lane) as i32, |left| {
            let load = |row: u32, _: usize| lanes.load(items, index_of(row));
            let keep = |row: u32, _: usize, source: C::Source| sources.set(row as usize, source);
            Share { vector: 1, rows: WORD }.for_each(lanes, (lanes.count(), left), load, keep)
        });
    }
    // Each is a word of marks, and the number of marks before it.
    let (words, word) = (lanes.shared::<(u32, u32)>(lanes.count()), own_word());
    let (before, total) = lanes.scan(word.count_ones(), 0, |a, b| a + b);
    words.set(lane as usize, (word, before));
    lanes.barrier();
    let Some((front, back)) = starts(total as usize) else { return };
    let kept = if rest == Rest::Keep { count } else { total };

    // The place of this lane's item of a row in the partitioned tile.
    let turn_of = |row: u32| {
        let ((word, before), bit) =
            (words.get((lane / WORD) as usize + (row * lanes.count() / WORD) as usize), 1 << (lane % WORD));
        let chosen = before + (word & (bit - 1)).count_ones();
        if word & bit != 0 { chosen } else { total + row * lanes.count() + lane - chosen }
    };
    if is_staged {
        let stage = lanes.shared::<T>(tile);
        lanes.unroll(WORD, |row| {
            let turn = turn_of(row);
            if let Some(item) = if turn < kept {
                lanes.finish_unfiltered(items, index_of(row), sources.get(row as usize))
            } else {
                None
            } {
                stage.set(turn as usize, item);
            }
        });
        lanes.barrier();
        // Each side has a loop of its own, in which the addresses differ by constants.
        let copy = |(start, end): (u32, u32), place: usize| {
            let (from, to, left) = ((start + lane) as usize, place + lane as usize, (end - start - lane) as i32);
            for round in 0..(end - start).div_ceil(8 * lanes.count()) {
                let (done, eight) = (round * 8 * lanes.count(), Share { vector: 1, rows: 8 });
                let (from, to) = (from + done as usize, to + done as usize);
                let store = |_: u32, offset: usize, item: T| target.set(to + offset, item);
                eight.for_each(
                    lanes,
                    (lanes.count(), Some(left - done as i32)),
                    |_, offset| stage.get(from + offset),
                    store,
                );
            }
        };
        copy((0, total), front);
        copy((total, kept), back);
    } else {
        for row in 0..WORD {
            let turn = turn_of(row);
            if let Some(item) = if turn < kept { marked_item(lanes, items, index_of(row)) } else { None } {
                target.set((if turn < total { front } else { back - total as usize }) + turn as usize, item);
            }
        }
    }
}
