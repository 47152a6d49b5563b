//! Running totals by any operator.
//!
//! Items are cut into short runs. The runs' totals are scanned, by the same method, and each run is then scanned by one
//! work-item, after the total of all runs before it. A scan in segments starts afresh at each of its [`heads`].
//! Where a [`sweep`] is possible, a scan with no segments takes that instead.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        host::Chunk,
        symbolic::{self, If, constant, parameter},
    },
    BinaryOp, Data,
};

use super::{
    Dense, Items, heads,
    launch::{Inputs, inlined},
    stages::{Chain, Elements},
    sweep,
    totals::{Monoid, Stretches},
};
use crate::{UsmSliceMut, UsmVec};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scan {
    Inclusive,
    Exclusive,
}

impl<C: Dense<Item: Data>> Items<'_, C> {
    /// For each item, it and all before it combined as by [`reduce`](Self::reduce). Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let heights = xpu_usm::UsmVec::from_slice(&queue, &[3, 1, 4, 2])?;
    /// let records = heights.items().inclusive_scan(0, xpu_kernel::op!(|a: u32, b: u32| a.max(b)))?;
    /// assert_eq!(records.to_vec()?, [3, 3, 4, 4]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn inclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        scan::<_, _, false>(
            self.chain,
            &self.inputs,
            Monoid(identity, operator),
            Scan::Inclusive,
            UsmVec::new(self.inputs.queue)?,
        )
    }

    /// For each item, all before it combined as by [`reduce`](Self::reduce). The first is `identity`. Does not wait.
    pub fn exclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        scan::<_, _, false>(
            self.chain,
            &self.inputs,
            Monoid(identity, operator),
            Scan::Exclusive,
            UsmVec::new(self.inputs.queue)?,
        )
    }
}

/// A GPU's neighbouring work-items must share cache lines. Elsewhere a run is as long as a float sum stays accurate.
pub(super) fn run_len(inputs: &Inputs<'_>) -> usize {
    if inputs.is_gpu() { 16 } else { 64 }
}

/// There is a word of `heads` for each run if the scan is `IN_SEGMENTS`, and otherwise none.
pub(super) fn scan<C: Dense<Item: Data>, O: BinaryOp<C::Item>, const IN_SEGMENTS: bool>(
    chain: C,
    inputs: &Inputs<'_>,
    monoid: Monoid<C::Item, O, false>,
    kind: Scan,
    heads: UsmVec<u64>,
) -> Result<UsmVec<C::Item>> {
    inputs.check()?;
    if !IN_SEGMENTS && sweep::is_possible::<C::Item>(inputs) {
        return sweep::scan(chain, inputs, monoid, kind);
    }
    let (len, run) = (inputs.len, run_len(inputs));
    let carries = if len <= run {
        UsmVec::new(inputs.queue)?
    } else if IN_SEGMENTS {
        // The last run carries into no other.
        let runs = heads.slice(..heads.len() - 1)?;
        let totals = monoid.totals(chain, inputs, Stretches::Tails(run, heads::last_in_each(runs, run)?.view()))?;
        let Items { chain, inputs } = totals.items();
        scan::<_, _, IN_SEGMENTS>(chain, &inputs, monoid, Scan::Inclusive, heads::of_runs(&inputs, runs)?)?
    } else {
        let totals = monoid.totals(chain, inputs, Stretches::Even(run))?;
        let Items { chain, inputs } = totals.items();
        scan::<_, _, IN_SEGMENTS>(chain, &inputs, monoid, Scan::Inclusive, UsmVec::new(inputs.queue)?)?
    };
    let (mut target, whole) = (UsmVec::unfilled(inputs.queue, len)?, len / run);
    let (front, back) = target.split_at_mut(whole * run)?;
    for (part, first_run) in [(front, 0), (back, whole)] {
        if !part.is_empty() {
            scan_runs::<_, _, IN_SEGMENTS>(chain, inputs, monoid, (first_run, kind), (&carries, &heads), part)?;
        }
    }
    Ok(target)
}

/// Scans the runs from `first_run` on into `target`, which is whole runs or a single short one. Each run but the very
/// first starts with the carry of the run before it.
fn scan_runs<C: Dense<Item: Data>, O: BinaryOp<C::Item>, const IN_SEGMENTS: bool>(
    chain: C,
    inputs: &Inputs<'_>,
    Monoid(identity, operator): Monoid<C::Item, O, false>,
    (first_run, kind): (usize, Scan),
    (carries, heads): (&UsmVec<C::Item>, &UsmVec<u64>),
    mut target: UsmSliceMut<'_, C::Item>,
) -> Result<()> {
    type Values<C, O> = (<C as Chain>::Item, (usize, (usize, (bool, O))));
    // The carry stays apart from the run's own total, so that small floats are not lost against a large one.
    let symbolic = || {
        let (handles, (identity, (first_run, (run_len, (is_inclusive, captures))))) =
            (C::declare(), Values::<C, O::Captures>::declare());
        let (carries, heads) = (parameter::table::<C::Item>("carries"), parameter::table::<u64>("heads"));
        let (run, number) = (parameter::row_mut::<C::Item>("run"), symbolic::add(first_run, parameter::index()));
        let (carry, total) = (identity.bind_mut("carry"), identity.bind_mut("total"));
        let branch = If::<()>::open(symbolic::ne(number, constant(0)));
        branch.close(symbolic::assign(carry, carries.at(symbolic::sub(number, constant(1)))));
        let heads = IN_SEGMENTS.then(|| heads.at(number).value());
        let window = C::narrow(handles, symbolic::mul(number, run_len), run.len());
        let (rounds, index) = symbolic::counted(constant(0), run.len());
        if let Some(heads) = heads {
            let branch =
                If::<()>::open(symbolic::ne(symbolic::bitand(symbolic::shr(heads, index), constant(1)), constant(0)));
            symbolic::assign(carry, identity);
            branch.close(symbolic::assign(total, identity));
        }
        chain.visit(window, index, &|item| {
            let before = total.value();
            let after = operator.record(captures, before, item);
            let branch = If::open(is_inclusive);
            branch.otherwise(after);
            let within_run = branch.close(before);
            symbolic::assign(run.at(index), operator.record(captures, carry.value(), within_run));
            symbolic::assign(total, after);
        });
        rounds.close_loop(symbolic::unit());
    };
    let host = inlined(
        #[inline(always)]
        move |mut chunk: Chunk<'_>| {
            let (reader, (identity, (first_run, (run_len, (is_inclusive, captures))))) =
                (C::take(&mut chunk), chunk.values::<Values<C, O::Captures>>());
            let (carries, heads) = (Elements::<C::Item>::take(&mut chunk), Elements::<u64>::take(&mut chunk));
            let (mut runs, (first, count)) = (chunk.row_mut::<C::Item>(), chunk.items());
            chunk.each(
                count,
                #[inline(always)]
                |i| {
                    let (run, number, mut total) = (runs.row(i), first_run + first + i, identity);
                    let mut carry = if number == 0 { identity } else { carries[number - 1] };
                    let window = C::window(reader, number * run_len, run.len());
                    for (index, slot) in run.iter_mut().enumerate() {
                        if IN_SEGMENTS && heads[number] >> index & 1 != 0 {
                            (carry, total) = (identity, identity);
                        }
                        let before = total;
                        total = operator.call(captures, before, chain.get(window, index)?.unwrap_or(identity))?;
                        *slot = operator.call(captures, carry, if is_inclusive { total } else { before })?;
                    }
                    Ok(())
                },
            );
        },
    );
    let (run, len) = (run_len(inputs), target.len());
    let values = (identity, (first_run, (run, (kind == Scan::Inclusive, operator.captures()))));
    let mut runs = target.rows_mut(run.min(len))?;
    let memory = [Binding::table::<C::Item>(&carries), Binding::table::<u64>(&heads), Binding::row_mut(&mut runs)];
    inputs.launch(("scan_items", len.div_ceil(run)), values, memory, symbolic, host)
}
