//! Scans, filters and reductions by key in one pass over their input, on NVIDIA's GPUs. Other devices take several.
//!
//! The host never runs these kernels. Their host forms are empty, and only have the types that tell the kernels apart.

use bytemuck::Zeroable;
use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures, Style, Sweep, Swept,
        host::Chunk,
        symbolic::{self, If, Val, constant, only_if, parameter},
    },
    BinaryOp, Data, Numeric,
};

use super::{Chain, Dense, launch::Inputs, scan::Scan, totals::Monoid};
use crate::{UsmSlice, UsmVec, results::Results};

/// Whether the calls below can be made for these inputs, if the chain's items are `T`s.
pub(super) fn is_possible<T: Data>(inputs: &Inputs<'_>) -> bool {
    inputs.len > 0
        && Sweep::<T, u8>::FITS
        && Style::of(inputs.queue.engine()) == Style::SubGroups(Sweep::<T, u8>::WIDTH)
}

fn item_at<C: Dense>(chain: C, handles: C::Handles, index: Val<usize>) -> Val<C::Item> {
    let found = std::cell::Cell::new(None);
    chain.visit(handles, index, &|item| found.set(Some(item)));
    found.get().unwrap_or_else(symbolic::never)
}

/// Does not wait.
pub(super) fn scan<C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    chain: C,
    inputs: &Inputs<'_>,
    Monoid(identity, operator): Monoid<C::Item, O, false>,
    kind: Scan,
) -> Result<UsmVec<C::Item>> {
    let symbolic = || {
        let (handles, (identity, (len, (shift, captures)))) =
            (C::declare(), <(C::Item, (usize, (usize, O::Captures)))>::declare());
        // SAFETY: each item stores at its own index, or each at the next one, and then only the first stores at 0.
        let target = unsafe { parameter::scattered::<C::Item>("target") };
        let load = move |index| (item_at(chain, handles, index), constant(false), constant(0u8));
        // An exclusive scan is an inclusive one, shifted by one place.
        let store = move |Swept { place: index, total, .. }| {
            let place = symbolic::add(index, shift);
            only_if(symbolic::lt(place, target.len()), || symbolic::assign(target.at(place), total));
            only_if(symbolic::lt(index, shift), || symbolic::assign(target.at(index), identity));
        };
        // SAFETY: there are items, only parameters come before, and the launch below has the sweep's tiles and slots.
        unsafe { Sweep::record((len, identity, false), load, move |a, b| operator.record(captures, a, b), store) }
    };
    let (queue, tiles) = (inputs.queue, Sweep::<C::Item, u8>::tiles(inputs.len));
    let mut target = UsmVec::unfilled(queue, inputs.len)?;
    let mut slots = UsmVec::<u64>::zeroed(queue, Sweep::<C::Item, u8>::slots(tiles))?;
    let values = (identity, (inputs.len, (usize::from(kind == Scan::Exclusive), operator.captures())));
    let mut views = (target.view_mut(), slots.view_mut());
    let memory = [Binding::scattered(&mut views.0), Binding::atomics(&mut views.1)];
    inputs.launch(("sweep_items", tiles), values, memory, symbolic, |_: Chunk<'_>| ())?;
    Ok(target)
}

/// Stores the items that pass the chain's filters at the start of `target`, and gives their number. Does not wait.
pub(super) fn filter<C: Chain<Item: Data>>(
    chain: C,
    inputs: &Inputs<'_>,
    target: &mut UsmVec<C::Item>,
) -> Result<UsmVec<usize>> {
    let symbolic = || {
        let (handles, (blank, (len, ()))) = (C::declare(), <(C::Item, (usize, ()))>::declare());
        // SAFETY: each segment stores at its own place, and only the last one stores the count.
        let (target, count) =
            unsafe { (parameter::scattered::<C::Item>("target"), parameter::scattered::<usize>("count")) };
        // Each item that passes ends a segment, whose total is that item. The last element ends one in any case.
        let load = move |index| {
            let (found, passes) = (blank.bind_mut("found"), constant(false).bind_mut("passes"));
            chain.visit(handles, index, &|item| {
                symbolic::assign(found, item);
                symbolic::assign(passes, constant(true));
            });
            (found.value(), passes.value(), symbolic::cast::<u8, _>(passes.value()))
        };
        let store = move |Swept { place, is_last, total: item, kept: passes }| {
            only_if(symbolic::ne(passes, constant(0u8)), || symbolic::assign(target.at(place), item));
            only_if(is_last, || symbolic::assign(count.at(constant(0)), symbolic::add(place, symbolic::cast(passes))));
        };
        // SAFETY: there are items, only parameters come before, and the launch below has the sweep's tiles and slots.
        unsafe { Sweep::record((len, blank, true), load, |_, later| later, store) }
    };
    let (queue, tiles) = (inputs.queue, Sweep::<C::Item, u8>::tiles(inputs.len));
    let mut count = UsmVec::<usize>::unfilled(queue, 1)?;
    let mut slots = UsmVec::<u64>::zeroed(queue, Sweep::<C::Item, u8>::slots(tiles))?;
    let mut views = (target.view_mut(), count.view_mut(), slots.view_mut());
    let memory =
        [Binding::scattered::<C::Item>(&mut views.0), Binding::scattered(&mut views.1), Binding::atomics(&mut views.2)];
    let values = (<C::Item as Zeroable>::zeroed(), (inputs.len, ()));
    inputs.launch(("filter_items", tiles), values, memory, symbolic, |_: Chunk<'_>| ())?;
    Ok(count)
}

/// There is a key for each item. The results have room for as many, since their number is known only afterwards.
pub(super) fn reduce_by_key<K: Numeric, C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    chain: C,
    inputs: &Inputs<'_>,
    keys: UsmSlice<'_, K>,
    Monoid(identity, operator): Monoid<C::Item, O, false>,
) -> Result<(UsmVec<K>, UsmVec<C::Item>)> {
    let symbolic = || {
        let (handles, (identity, captures)) = (C::declare(), <(C::Item, O::Captures)>::declare());
        let (keys, zero, one) = (parameter::table::<K>("keys"), constant(0), constant(1));
        // SAFETY: each run stores its own total and the next run's key, or the count if there is no next run. Only the
        // first run stores the first key.
        let (distinct, totals, count) = unsafe {
            (parameter::scattered("distinct"), parameter::scattered("totals"), parameter::scattered::<usize>("count"))
        };
        let last = symbolic::sub(keys.len(), one);
        let load = move |index| {
            let (key, next_key) =
                (keys.at(index).value(), keys.at(symbolic::min(symbolic::add(index, one), last)).value());
            (item_at(chain, handles, index), symbolic::ne(key, next_key), next_key)
        };
        let store = move |Swept { place, is_last, total, kept: next_key }| {
            only_if(symbolic::eq(place, zero), || symbolic::assign(distinct.at(zero), keys.at(zero)));
            symbolic::assign(totals.at(place), total);
            let (next, branch) = (symbolic::add(place, one), If::<()>::open(is_last));
            branch.otherwise(symbolic::assign(count.at(zero), next));
            branch.close(symbolic::assign(distinct.at(next), next_key));
        };
        // SAFETY: there are items, nothing above can fault, and the launch below has the sweep's tiles and slots.
        unsafe { Sweep::record((keys.len(), identity, true), load, move |a, b| operator.record(captures, a, b), store) }
    };
    let (queue, tiles) = (inputs.queue, Sweep::<C::Item, K>::tiles(keys.len()));
    let (mut distinct, mut totals) = (UsmVec::unfilled(queue, keys.len())?, UsmVec::unfilled(queue, keys.len())?);
    let mut count = Results::<usize>::unfilled(queue, 1)?;
    let mut slots = UsmVec::<u64>::zeroed(queue, Sweep::<C::Item, K>::slots(tiles))?;
    let mut views = (distinct.view_mut(), totals.view_mut(), count.view_mut(), slots.view_mut());
    let memory = [
        Binding::table::<K>(&keys),
        Binding::scattered::<K>(&mut views.0),
        Binding::scattered::<C::Item>(&mut views.1),
        Binding::scattered(&mut views.2),
        Binding::atomics(&mut views.3),
    ];
    let values = (identity, operator.captures());
    inputs.launch(("reduce_by_key", tiles), values, memory, symbolic, |_: Chunk<'_>| ())?;
    let runs = count.read()?[0];
    distinct.truncate(runs);
    totals.truncate(runs);
    Ok((distinct, totals))
}
