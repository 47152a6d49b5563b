//! A scan of all of a launch's items in one pass, for cards whose started work-groups are sure to make progress. Only the
//! chains of `xpu-usm` use it.
//!
//! It is written for each lane, with barriers and shuffles of its own, so the recorder cannot vouch for it. The interpreter's
//! tests do. A fault leaves only that one call of a user's closure, so every lane reaches every barrier, and every
//! work-group posts what later ones wait for.

#![allow(missing_docs, missing_debug_implementations, reason = "only `xpu-usm` uses these")]

use std::marker::PhantomData;

use super::symbolic::{self, Val, constant, diverge, parameter, steps};
use crate::{
    Atomic, Numeric, Value, function,
    ir::{AtomicOperation, Scope},
    record::{control, step},
};

/// A work-group has 8 warps.
const LANES: usize = 256;
const WARP: u32 = 32;

/// The layout of a sweep whose items are `T`s, and that keeps a `K` beside each.
pub struct Sweep<T, K>(PhantomData<(T, K)>);

/// One result of a sweep. With segments there is one for each segment, and otherwise one for each item.
pub struct Swept<T, K> {
    /// The number of results before it.
    pub place: Val<usize>,
    pub is_last: Val<bool>,
    /// The items of its segment combined, or all items up to and including its own.
    pub total: Val<T>,
    /// What was kept for the segment's last item.
    pub kept: Val<K>,
}

/// The words of a node of the tree: those of a total, and two for its ends.
fn node_words<T: Value>() -> usize {
    T::kernel_type().scalars().iter().map(|(_, ty)| ty.size().div_ceil(4)).sum::<usize>() + 2
}

impl<T: Value, K: Numeric> Sweep<T, K> {
    /// The lanes in a sub-group that it is written for.
    pub const WIDTH: usize = WARP as usize;
    /// Whether a work-group has room for a tile in its shared memory.
    pub const FITS: bool = size_of::<T>() <= 64;
    /// The items of a lane, which are an odd number below 32. A tile of them fills most of a work-group's 48 KiB of shared
    /// memory, since the more items a multiprocessor holds, the less its work-groups' waits for each other cost.
    const ROWS: usize = match 176 / (size_of::<T>() + size_of::<K>() + size_of::<u16>()) {
        0 => 1,
        rows @ 1..32 => (rows - 1) | 1,
        _ => 31,
    };

    /// The count of the launch, for `len` items.
    pub fn tiles(len: usize) -> usize {
        len.div_ceil(LANES * Self::ROWS)
    }

    /// The words through which the work-groups look back. A lone tile needs none.
    pub fn slots(tiles: usize) -> usize {
        let levels = (1..=8).take_while(|level| tiles >> (5 * (level - 1)) > 0);
        let blocks: usize = levels.map(|level| (tiles >> (5 * level)) + 1).sum();
        if tiles > 1 { 32 + blocks * 32 * node_words::<T>() } else { 0 }
    }

    /// Records the rest of the kernel, and adds a last parameter for the slots. For each index, `load` gives the item,
    /// whether a segment ends with it, and a number to keep for `store`. The last item always ends one. Without `has_ends`
    /// there are no segments.
    ///
    /// # Safety
    /// `len` is not 0, nothing that was recorded before can fault, and the closures use no group. The launch has the count
    /// that [`tiles`](Self::tiles) gives for `len`, and its last argument is as many zeros as [`slots`](Self::slots) gives,
    /// bound as atomic `u64`s.
    pub unsafe fn record(
        (len, identity, has_ends): (Val<usize>, Val<T>, bool),
        load: impl Fn(Val<usize>) -> (Val<T>, Val<bool>, Val<K>) + Copy + 'static,
        operator: impl Fn(Val<T>, Val<T>) -> Val<T> + Copy + 'static,
        store: impl Fn(Swept<T, K>) + Copy + 'static,
    ) {
        let (slots, number) = (parameter::atomics::<u64>("slots"), step(|recorder| recorder.begin_lanes(LANES)));
        let tiles = Val::of(step(|recorder| Ok(recorder.item_count())));
        let load = move |index| {
            let (item, is_end, kept) = load(index);
            Val::of(symbolic::tuple(&[item.id(), is_end.id(), kept.id()]))
        };
        let store = move |place, is_last, total, kept| {
            store(Swept { place, is_last, total, kept });
            symbolic::unit()
        };
        let shape = constant(Shape { rows: Self::ROWS as u32, has_ends, node_words: node_words::<T>() });
        sweep::symbolic(
            shape,
            symbolic::pair(Val::of(number), tiles),
            symbolic::pair(len, identity),
            slots,
            load,
            operator,
            store,
        );
    }
}

/// What is known when the sweep is recorded.
#[derive(Clone, Copy, Value)]
struct Shape {
    rows: u32,
    has_ends: bool,
    node_words: usize,
}

// The host never runs these.

/// An array in shared memory, whose indices are not checked.
#[derive(Clone, Copy)]
struct Shared<T>(PhantomData<T>);

#[function]
impl<T: Value> Shared<T> {
    /// The length is a constant.
    fn new(len: u32) -> Self {
        forms!({ diverge() }, { Val::of(step(|recorder| recorder.shared(T::kernel_type(), len.id()))) })
    }

    fn get(self, index: u32) -> T {
        forms!({ diverge() }, {
            Val::of(steps::read(step(|recorder| recorder.element_unchecked(self.id(), index.id()))))
        })
    }

    fn set(self, index: u32, value: T) {
        forms!({ diverge() }, {
            symbolic::assign(Val::of(step(|recorder| recorder.element_unchecked(self.id(), index.id()))), value)
        })
    }
}

#[function]
fn barrier<const IS_WIDE: bool>() {
    forms!({ diverge() }, {
        steps::barrier(if IS_WIDE { Scope::WorkGroup } else { Scope::SubGroup });
        symbolic::unit()
    })
}

/// The value of another lane of the warp.
#[function]
fn shuffle<T>(value: T, lane: u32) -> T {
    forms!({ diverge() }, { Val::of(step(|recorder| recorder.shuffle(value.id(), lane.id()))) })
}

#[function]
fn any_lane(condition: bool) -> bool {
    forms!({ diverge() }, { Val::of(step(|recorder| recorder.any_lane(condition.id()))) })
}

/// Calls a closure whose fault ends only that call.
#[function]
fn attempt(action: impl FnMut()) {
    forms!({ diverge() }, {
        control(|recorder| recorder.unless_unreachable(|recorder| recorder.open_attempt()));
        action();
        control(|recorder| recorder.close_attempt());
        symbolic::unit()
    })
}

#[function]
fn prefetch(len: usize, first: usize, count: usize) {
    forms!({ diverge() }, {
        step(|recorder| recorder.prefetch_tables(len.id(), first.id(), count.id()));
        symbolic::unit()
    })
}

#[function]
fn slot(slots: &[Atomic<u64>], index: usize) -> &Atomic<u64> {
    forms!({ diverge() }, {
        Val::of(steps::borrow(step(|recorder| recorder.element_unchecked(slots.id(), index.id()))))
    })
}

/// Stores a value's words at every 32nd slot from `first` on, each with a bit that says it is there.
#[function]
fn post<T: Value>(slots: &[Atomic<u64>], first: usize, value: T) {
    forms!({ diverge() }, {
        for (number, word) in step(|recorder| recorder.words_of(value.id())).into_iter().enumerate() {
            let marked = symbolic::bitor(symbolic::cast::<u64, u32>(Val::of(word)), constant(1 << 32));
            steps::atomic(
                AtomicOperation::Store,
                slot::symbolic(slots, symbolic::add(first, constant(32 * number))).id(),
                &[marked.id()],
            );
        }
        symbolic::unit()
    })
}

/// What [`post`] has stored, and whether all of it is there.
#[function]
fn peek<T: Value>(slots: &[Atomic<u64>], first: usize) -> (T, bool) {
    forms!({ diverge() }, {
        let load = |number| Atomic::load_symbolic(slot::symbolic(slots, symbolic::add(first, constant(32 * number))));
        let marked = Vec::from_iter((0..node_words::<T>() - 2).map(load));
        let words = Vec::from_iter(marked.iter().map(|&word| symbolic::cast::<u32, u64>(word).id()));
        let marks = marked.into_iter().fold(constant(1 << 32), symbolic::bitand);
        symbolic::pair(
            Val::of(step(|recorder| recorder.of_words(T::kernel_type(), &words))),
            symbolic::ne(marks, constant(0)),
        )
    })
}

/// A stretch of items is summed up by the number of segments that end in it, and the total since the last of those.
#[derive(Clone, Copy, Value)]
struct Stretch<T> {
    total: T,
    ends: u64,
}

#[function]
impl<T: Value> Stretch<T> {
    /// This and then a later one.
    fn join(self, later: Self, combine: impl Fn(T, T) -> T) -> Self {
        Self {
            total: if later.ends == 0 { combine(self.total, later.total) } else { later.total },
            ends: self.ends + later.ends,
        }
    }
}

/// Each work-group scans one tile, and each of its 8 warps a share of that. A warp loads its share row by row, so that its
/// lanes read side by side. Each lane then scans a run of neighbours in shared memory, and the results leave row by row again.
/// A run's length is odd, which keeps the lanes in different banks.
#[function]
fn sweep<T: Value, K: Numeric>(
    shape: Shape,
    (number, tiles): (u32, usize),
    (len, identity): (usize, T),
    slots: &[Atomic<u64>],
    load: impl Fn(usize) -> (T, bool, K),
    operator: impl Fn(T, T) -> T,
    store: impl Fn(usize, bool, T, K),
) {
    let (Shape { rows, has_ends, .. }, lane, warp) = (shape, number % WARP, number / WARP);
    let (share, nothing) = (rows * WARP, Stretch { total: identity, ends: 0 });
    let combine = |earlier: T, later: T| {
        let mut both = later;
        attempt(|| both = operator(earlier, later));
        both
    };
    // The warp's part of each array starts at `base`. At first `ends` says whether each item ends a segment. Later it has
    // the positions of those that do.
    let (base, beside) = (warp * share, if has_ends { 8 * share } else { 1 });
    let (items, kept, ends) = (Shared::<T>::new(8 * share), Shared::<K>::new(beside), Shared::<u16>::new(beside));
    // The stretches before the tile, one for each level of the tree from the top down, and then those of its warps.
    let (stretches, taken) = (Shared::<Stretch<T>>::new(16), Shared::<u32>::new(1));

    // Tiles are taken in order, so a work-group only ever waits for those that are already running.
    if number == 0 {
        taken.set(0, if tiles > 1 { slot(slots, 0).fetch_add(1) as u32 } else { 0 });
    }
    barrier::<true>();
    let (tile, tile_len) = (taken.get(0) as usize, 8 * share as usize);
    let start = tile * tile_len + base as usize;
    let left = len.saturating_sub(start).min(64 * 32) as u32;
    let own_rows = (left + (WARP - 1) - lane) / WARP;

    // A work-group spends much of its life waiting, with no load in flight. So it brings a tile that will be taken about
    // 2 µs later into the L2 cache.
    if (tile + 129) * tile_len <= len {
        prefetch(len, (tile + 128) * tile_len, tile_len);
    }

    let fetch = |row: usize, exists: bool, is_last: bool| {
        let (mut found, place) = ((identity, false, K::ZERO), base + lane + row as u32 * WARP);
        if exists {
            attempt(|| found = load(start + lane as usize + row * WARP as usize));
        }
        items.set(place, found.0);
        if has_ends {
            kept.set(place, found.2);
            ends.set(place, (found.1 | is_last) as u16);
        }
    };
    // Loads overlap only if their indices are checked beforehand. That fails where they are clamped, so not for the last row.
    let quick_rows = own_rows.saturating_sub(1).min(rows);
    if quick_rows == rows {
        (0..rows as usize).for_each(|row| fetch(row, true, false));
    } else {
        (0..quick_rows as usize).for_each(|row| fetch(row, true, false));
        (quick_rows..rows).for_each(|row| fetch(row as usize, row < own_rows, row * WARP + lane + 1 == left));
    }
    barrier::<false>();

    // Each lane scans its run as if nothing came before it, and the warp then scans the runs' stretches.
    let (run, mut marks, mut total) = (base + lane * rows, 0u32, identity);
    for k in 0..rows {
        total = combine(total, items.get(run + k));
        items.set(run + k, total);
        if has_ends && ends.get(run + k) != 0 {
            (total, marks) = (identity, marks | 1 << k);
        }
    }
    let mut ended = marks.count_ones();
    for level in 0..5 {
        let (other, other_ended) = shuffle((total, ended), lane - (1 << level));
        if lane >= 1 << level {
            total = if ended == 0 { combine(other, total) } else { total };
            ended += other_ended;
        }
    }
    if lane == WARP - 1 {
        stretches.set(8 + warp, Stretch { total, ends: ended as u64 });
    }
    barrier::<true>();

    look_back(shape, (tile, tiles), number, (slots, stretches), nothing, combine);

    // There is a result for each item, or with segments for each end.
    let (results, ends_before_run) =
        (if has_ends { shuffle(ended, WARP - 1) } else { left.min(share) }, ended - marks.count_ones());
    let mut rest = marks;
    for end in ends_before_run..ended {
        ends.set(base + end, (lane * rows + rest.trailing_zeros()) as u16);
        rest &= rest - 1;
    }
    barrier::<true>();

    let (mut before, levels) = (nothing, (usize::BITS - tile.leading_zeros() + 4) / 5);
    for earlier in 8 - levels..if results > 0 { 8 + warp } else { 0 } {
        let later = stretches.get(earlier);
        before = before.join(Stretch { ends: if has_ends { later.ends } else { 0 }, ..later }, combine);
    }
    let previous = shuffle(total, lane - 1);
    let carry = if lane == 0 { identity } else { previous };
    let carry = if ends_before_run == 0 { combine(before.total, carry) } else { carry };
    // Of a run's segments, only the first began before it.
    let add_carry = |place: u32| items.set(place, combine(carry, items.get(place)));
    if !has_ends {
        (0..rows).for_each(|k| add_carry(run + k));
    } else if marks != 0 {
        add_carry(run + marks.trailing_zeros());
    }
    barrier::<false>();

    let first_result = if has_ends { before.ends as usize } else { start };
    for round in 0..(results + (WARP - 1) - lane) / WARP {
        let result = lane + round * WARP;
        let position = if has_ends { ends.get(base + result) as u32 } else { result };
        let (total, beside) = (items.get(base + position), if has_ends { kept.get(base + position) } else { K::ZERO });
        attempt(|| {
            store(first_result + lane as usize + round as usize * WARP as usize, position + 1 == left, total, beside)
        });
    }
}

/// Work-groups tell each other their stretches through a tree. Level 0 has a node for each tile, and each further level one
/// for every 32 nodes below it. What comes before a tile is then at most 31 nodes of each level, in an order that timing does
/// not change. Warp `n` looks after level `n`: it posts the node that ends with this tile, if one does, and then reads the
/// earlier siblings. Siblings share a block of slots.
#[function]
fn look_back<T: Value>(
    Shape { has_ends, node_words, .. }: Shape,
    (tile, tiles): (usize, usize),
    number: u32,
    (slots, stretches): (&[Atomic<u64>], Shared<Stretch<T>>),
    nothing: Stretch<T>,
    combine: impl Fn(T, T) -> T,
) {
    let (lane, warp, block_len) = (number % WARP, number / WARP, 32 * node_words);
    let (node, ends_node) = (tile >> (5 * warp), tiles > 1 && (tile + 1) & ((1 << (5 * warp)) - 1) == 0);
    for turn in !ends_node as u32..1 + (node > 0) as u32 {
        let (is_reading, mut level, mut level_below) = (turn == 1, 32, 32);
        for depth in 0..warp {
            (level_below, level) = (level, level + ((tiles >> (5 * depth + 5)) + 1) * block_len);
        }
        let (siblings, mut found) = (level + node / 32 * block_len, nothing);
        if warp > 0 || is_reading {
            let own = (if is_reading { siblings } else { level_below + node * block_len }) + lane as usize;
            let mut is_missing = !is_reading || (lane as usize) < node % 32;
            while any_lane(is_missing) {
                if is_missing {
                    let ((total, has_total), (ends, has_count)) =
                        (peek(slots, own), if has_ends { peek(slots, own + block_len - 64) } else { (0, true) });
                    (found, is_missing) = (Stretch { total, ends }, !(has_total & has_count));
                }
            }
        } else if lane < 8 {
            found = stretches.get(8 + lane);
        }
        for depth in 0..5 {
            let from = lane + (1 << depth);
            let later = Stretch {
                total: shuffle(found.total, from),
                ends: if has_ends { shuffle(found.ends, from) } else { 0 },
            };
            if lane & ((2 << depth) - 1) == 0 {
                found = found.join(later, &combine);
            }
        }
        if lane == 0 && is_reading {
            stretches.set(7 - warp, found);
        } else if lane == 0 {
            post(slots, siblings + node % 32, found.total);
            if has_ends {
                post(slots, siblings + node % 32 + block_len - 64, found.ends);
            }
        }
    }
}
