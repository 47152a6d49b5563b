//! A scan of all of a launch's items in one pass, for NVIDIA's GPUs. Only the chains of `xpu-usm` use it.

use super::{Val, add, constant, mul};
use crate::{
    Numeric,
    ir::{SWEEP_LANES, Type},
    record::{Id, step},
    value::Value,
};

/// The layout of a sweep whose items are `T`s, and that keeps a `K` beside each.
pub struct Sweep<T, K>(std::marker::PhantomData<(T, K)>);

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

fn part(number: usize, types: &[Type], body: impl FnOnce(&dyn Fn(usize) -> Id) -> Vec<(Id, Type)>) {
    let inputs = step(|recorder| recorder.open_part(number, types));
    // After a refusal there are no inputs.
    let outputs = body(&|input| inputs.get(input).copied().unwrap_or_default());
    step(|recorder| recorder.close_part(number, &outputs));
}

impl<T: Value, K: Numeric> Sweep<T, K> {
    /// Whether a group has room for a tile in its local memory.
    pub const FITS: bool = size_of::<T>() <= 64;
    /// The items of a lane, which are an odd number below 32. A tile of them fills most of a group's 48 KiB of local memory,
    /// since the more items a multiprocessor holds, the less its groups' waits for each other cost.
    const ROWS: usize = match 176 / (size_of::<T>() + size_of::<K>() + size_of::<u16>()) {
        0 => 1,
        rows @ 1..32 => (rows - 1) | 1,
        _ => 31,
    };

    /// The count of the launch, for `len` items.
    pub fn tiles(len: usize) -> usize {
        len.div_ceil(SWEEP_LANES * Self::ROWS)
    }

    /// The words through which the groups look back, as `print/sweep.cl` lays them out. A lone tile needs none.
    pub fn slots(tiles: usize) -> usize {
        let node_words = (size_of::<T>().next_multiple_of(8) + 8) / 4;
        let levels = (1..=8).take_while(|level| tiles >> (5 * (level - 1)) > 0);
        let blocks: usize = levels.map(|level| (tiles >> (5 * level)) + 1).sum();
        if tiles > 1 { 32 + blocks * 32 * node_words } else { 0 }
    }

    /// Records the rest of the kernel, and adds a last parameter for the slots. For each index, `load` gives the item,
    /// whether a segment ends with it, and a number to keep for `store`. The last item always ends one. If the answer is the
    /// constant `false`, there are no segments.
    ///
    /// # Safety
    /// `len` is not 0, and nothing that was recorded before can fault. The launch has the count that [`tiles`](Self::tiles)
    /// gives for `len`, and its last argument is as many zeros as [`slots`](Self::slots) gives, bound as scattered `u64`s.
    pub unsafe fn record(
        (len, identity): (Val<usize>, Val<T>),
        load: impl Fn(Val<usize>) -> (Val<T>, Val<bool>, Val<K>),
        operator: impl Fn(Val<T>, Val<T>) -> Val<T>,
        store: impl Fn(Swept<T, K>),
    ) {
        let first = Val::new(step(|recorder| recorder.open_sweep(Self::ROWS, len.0, identity.0)));
        let (item_type, kept_type) = (T::kernel_type, K::kernel_type);
        part(0, &[Type::USIZE], |row| {
            let (item, is_end, kept) = load(add(first, mul(Val::new(row(0)), constant(32))));
            vec![(item.0, item_type()), (is_end.0, Type::BOOL), (kept.0, kept_type())]
        });
        part(1, &[item_type(), item_type()], |input| {
            vec![(operator(Val::new(input(0)), Val::new(input(1))).0, item_type())]
        });
        part(2, &[Type::USIZE, Type::BOOL, item_type(), kept_type()], |input| {
            let (place, is_last) = (Val::new(input(0)), Val::new(input(1)));
            store(Swept { place, is_last, total: Val::new(input(2)), kept: Val::new(input(3)) });
            Vec::new()
        });
    }
}
