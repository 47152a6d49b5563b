//! The totals of runs of equal keys, by a [`sweep`].

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Cells, Data, Dense, Hardware, Integer, Lanes, Numeric, Sequence, kernel};

use super::{
    check_lengths,
    groups::{LANES, Share},
    sweep::{Pass, in_passes, scan_tile, sweep, take_tile},
    totals::Monoid,
};
use crate::{Items, UsmSlice, UsmVec, results::Results};

impl<T: Data, O: BinaryOp<T>> Monoid<T, O, false> {
    /// The key and the total of each run of equal keys. Both have room for all keys, since their number is known only afterwards.
    pub(crate) fn of_runs<K: Numeric, C: Dense<Item = T>>(
        self,
        items: &Items<'_, C>,
        keys: UsmSlice<'_, K>,
    ) -> Result<(UsmVec<K>, UsmVec<T>)> {
        let (queue, len) = (items.queue, items.checked_len()?);
        check_lengths("reduce by key", (len, "items"), (keys.len(), "keys"))?;
        let (mut distinct, mut of_runs) = (UsmVec::unfilled(queue, len)?, UsmVec::unfilled(queue, len)?);
        let runs = match u32::try_from(len) {
            Ok(0) => 0,
            Ok(_) => self.write_runs::<K, C, u32>(items, keys, (&mut distinct, &mut of_runs))?,
            Err(_) => self.write_runs::<K, C, usize>(items, keys, (&mut distinct, &mut of_runs))?,
        };
        distinct.truncate(runs);
        of_runs.truncate(runs);
        Ok((distinct, of_runs))
    }

    /// All four have one length, which `P` holds and which is not 0. Waits for the number of runs.
    fn write_runs<K: Numeric, C: Dense<Item = T>, P: Integer>(
        self,
        items: &Items<'_, C>,
        keys: UsmSlice<'_, K>,
        (distinct, of_runs): (&mut UsmVec<K>, &mut UsmVec<T>),
    ) -> Result<usize> {
        let (queue, mut runs) = (items.queue, Results::unfilled(items.queue, 1)?);
        // Local memory must have room for a tile.
        let registers = if Hardware::of(queue.engine()).local_memory() >= 64 << 10 { 48 } else { 32 };
        let share =
            Share::new(C::NARROWEST.min(size_of::<K>()), size_of::<T>().max(C::BYTES) + size_of::<K>(), registers);
        in_passes::<Tail<T, P>>(queue, (items.len(), share), |lanes, count, pass, totals| {
            let (launch, Self(identity, operator)) = (reduce_runs::launch::<K, T, C, P>, self);
            let (distinct, sums, runs) = (&mut *distinct, &mut *of_runs, runs.view_mut());
            // SAFETY: all but the number of runs are as long as the chain, and the rest is that of a sweep over it.
            unsafe {
                launch(queue, lanes, count, items, keys, distinct, sums, runs, pass, share, totals, identity, operator)
            }
        })?;
        runs.read(|runs| runs[0])
    }
}

/// What some items add up to, when each key that differs from the one before it is a *head*: the total from the last head on, and how
/// many heads they have.
type Tail<T, P> = (T, P);

/// Each head stores its own key and the total of the run before it. `P` holds the length.
///
/// # Safety
/// The keys and both results are as long as the chain, and the launch comes from [`in_passes`] for that length, which is not 0.
#[kernel]
unsafe fn reduce_runs<K: Numeric, T: Data, C: Dense<Item = T>, P: Integer>(
    lanes: &Lanes,
    #[index] part: usize,
    items: &Sequence<'_, C>,
    keys: &[K],
    distinct: &Cells<K>,
    of_runs: &Cells<T>,
    runs: &Cells<usize>,
    pass: Pass,
    #[constant] share: Share,
    totals: &Cells<Tail<T, P>>,
    identity: T,
    operator: impl Fn(T, T) -> T,
) {
    let load = |index: usize, has_earlier: bool| {
        let (key, is_first) = (lanes.read(keys, index), !has_earlier & (index == 0));
        (lanes.load(items, index), key, is_first | (lanes.read(keys, index - !is_first as usize) != key))
    };
    let value_of = |index: usize, (source, _, is_head): (C::Source, K, bool)| {
        (lanes.finish(items, index, source).unwrap_or(identity), is_head as u32 as P)
    };
    let join = |a: Tail<T, P>, b: Tail<T, P>| (if b.1 == P::ZERO { operator(a.0, b.0) } else { b.0 }, a.1 + b.1);
    let store_head = |key: K, (total, heads): Tail<T, P>| {
        distinct.set(heads as usize, key);
        if heads != P::ZERO {
            of_runs.set(heads as usize - 1, total);
        }
    };
    let (len, tile, nothing) = (items.len(), LANES * share.elements(), (identity, P::ZERO));
    let all = if lanes.can_wait() && size_of::<T>() <= 32 {
        // The heads are collected in local memory, so that they go out in whole cache lines.
        lanes.set_residents(if size_of::<K>() + size_of::<T>() <= 8 { 4 } else { 3 });
        let (turn, own_keys, own_totals) =
            (take_tile(lanes, (len, share), &load), lanes.shared::<K>(tile), lanes.shared::<T>(tile));
        let collect =
            |_: usize, (_, key, _): (C::Source, K, bool), (before, own, _): (Tail<T, P>, Tail<T, P>, Tail<T, P>)| {
                if own.1 != P::ZERO {
                    own_keys.set(before.1 as usize, key);
                    own_totals.set(before.1 as usize, before.0);
                }
            };
        // Each row takes a scan across the sub-group, so a lane has longer vectors in half as many.
        let long = if share.rows > 1 { Share { vector: 2 * share.vector, rows: share.rows / 2 } } else { share };
        let place = (turn * tile as usize, len, long);
        let own = scan_tile(lanes, place, nothing, &load, &value_of, &join, |_| Some(nothing), collect);
        // A tile inside a long run has nothing to store.
        let is_last = (turn + 1) * tile as usize >= len;
        let before = lanes.look_back_if(is_last | (own.1 != P::ZERO), turn, own, nothing, &join);
        lanes.barrier();
        for round in 0..(own.1 as u32 + LANES - 1 - lanes.number()) / LANES {
            let head = (round * LANES + lanes.number()) as usize;
            store_head(own_keys.get(head), join(before, (own_totals.get(head), head as P)));
        }
        if is_last & (lanes.number() == 0) { Some(join(before, own)) } else { None }
    } else {
        let store =
            |_: usize, (_, key, _): (C::Source, K, bool), (before, own, _): (Tail<T, P>, Tail<T, P>, Tail<T, P>)| {
                if own.1 != P::ZERO {
                    store_head(key, before);
                }
            };
        sweep(lanes, (part, len), (pass, share, totals), nothing, &load, &value_of, &join, store)
    };
    if let Some((total, heads)) = all {
        of_runs.set(heads as usize - 1, total);
        runs.set(0, heads as usize);
    }
}
