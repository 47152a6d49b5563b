//! Running totals by any operator.
//!
//! Items are cut into short runs. The runs' totals are scanned, by the same method, and each run is then scanned by one
//! work-item, after the total of all runs before it.

use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Binding, Captures,
        twin::{self, Handle, If, constant, parameter},
    },
    BinaryOp, Data,
};

use super::{
    Dense, Items,
    launch::Inputs,
    segments::{Monoid, Stretches},
    stages::{Arguments, Chain, Elements},
};
use crate::{UsmSlice, UsmSliceMut, UsmVec};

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
        scan(self.chain, &self.inputs, Monoid(identity, operator), true)
    }

    /// For each item, all before it combined as by [`reduce`](Self::reduce). The first is `identity`. Does not wait.
    pub fn exclusive_scan(self, identity: C::Item, operator: impl BinaryOp<C::Item>) -> Result<UsmVec<C::Item>> {
        scan(self.chain, &self.inputs, Monoid(identity, operator), false)
    }
}

fn scan<C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    chain: C,
    inputs: &Inputs<'_>,
    monoid: Monoid<C::Item, O, false>,
    is_inclusive: bool,
) -> Result<UsmVec<C::Item>> {
    inputs.check()?;
    // A GPU's neighbouring work-items must share cache lines. Elsewhere a run is as long as a float sum stays accurate.
    let (len, run) = (inputs.len, if inputs.is_gpu() { 16 } else { 64 });
    let carries = match len > run {
        true => {
            let totals = monoid.totals(chain, inputs, Stretches::Even(run))?;
            let Items { chain, inputs } = totals.items();
            scan(chain, &inputs, monoid, false)?
        }
        false => UsmVec::filled(inputs.queue, 1, monoid.0)?,
    };
    let (mut target, whole) = (UsmVec::unfilled(inputs.queue, len)?, len / run);
    let (front, back) = target.split_at_mut(whole * run)?;
    for (part, first, carries) in [(front, 0, carries.slice(..whole)?), (back, whole * run, carries.slice(whole..)?)] {
        if !part.is_empty() {
            scan_runs(chain, inputs, monoid, (first, is_inclusive), carries, part)?;
        }
    }
    Ok(target)
}

/// Scans one run for each carry. They have the same length, and start with element `first`.
fn scan_runs<C: Dense<Item: Data>, O: BinaryOp<C::Item>>(
    chain: C,
    inputs: &Inputs<'_>,
    Monoid(identity, operator): Monoid<C::Item, O, false>,
    (first, is_inclusive): (usize, bool),
    carries: UsmSlice<'_, C::Item>,
    mut target: UsmSliceMut<'_, C::Item>,
) -> Result<()> {
    type Values<C, O> = (<C as Chain>::Item, (usize, (bool, O)));
    // The carry stays apart from the run's own total, so that small floats are not lost against a large one.
    let twin = || {
        let (handles, (identity, (first, (is_inclusive, captures)))) =
            (C::declare(), Values::<C, O::Captures>::declare());
        let (carries, run) = (parameter::table::<C::Item>("carries"), parameter::row_mut::<C::Item>("run"));
        let (carry, total) = (carries.at(parameter::index()).value(), identity.bind_mut("total"));
        let window = C::narrow(handles, twin::add(first, twin::mul(parameter::index(), run.len())), run.len());
        let (rounds, index) = twin::counted(constant(0), run.len());
        chain.visit(window, index, &|item| {
            let before = total.value();
            let after = operator.record(captures, before, item);
            let branch = If::open(is_inclusive);
            branch.otherwise(after);
            let shown = operator.record(captures, carry, branch.close(before));
            twin::assign(run.at(index), shown);
            twin::assign(total, after);
        });
        rounds.close_loop(twin::unit());
    };
    let host = move |mut arguments: Arguments<'_>| {
        let (reader, (identity, (first, (is_inclusive, captures)))) =
            (C::take(&mut arguments), arguments.values::<Values<C, O::Captures>>());
        let (carries, position) = (Elements::<C::Item>::take(&mut arguments), arguments.next());
        let (mut runs, (first_run, count)) = (arguments.chunk.row_mut::<C::Item>(position), arguments.chunk.items());
        arguments.chunk.each(count, |i| {
            let (run, carry, mut total) = (runs.row(i), carries[first_run + i], identity);
            let window = C::window(reader, first + (first_run + i) * run.len(), run.len());
            for (index, slot) in run.iter_mut().enumerate() {
                let before = total;
                total = operator.call(captures, before, chain.get(window, index).unwrap_or(identity));
                *slot = operator.call(captures, carry, if is_inclusive { total } else { before });
            }
        });
    };
    let (count, values) = (carries.len(), (identity, (first, (is_inclusive, operator.captures()))));
    let mut runs = target.rows_mut(target.len() / count)?;
    let memory = [Binding::table::<C::Item>(&carries), Binding::row_mut(&mut runs)];
    inputs.launch(("scan_items", count), values, memory, twin, host)
}
