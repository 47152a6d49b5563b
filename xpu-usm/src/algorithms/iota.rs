//! Counting up.

use xpu_core::{NdRange, Result};

use super::{
    Number,
    host::{BLOCK, map_blocks},
    plan::Plan,
    program::{Program, run_on_host, writing},
};
use crate::{UsmSliceMut, view::for_writers};

for_writers! {
    /// Sets element `i` to `start + i as T`. Integers wrap, and floats round. Does not wait.
    ///
    /// ```
    /// # let queue = xpu_core::host::device().open()?.create_queue()?;
    /// let mut values = xpu_usm::UsmVec::zeroed(&queue, 3)?;
    /// values.iota(-1)?;
    /// assert_eq!(values.to_vec()?, [-1, 0, 1]);
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    pub fn iota(&mut self, start: T) -> Result<()>
    where
        T: Number,
    {
        iota(self.view_mut(), start)
    }
}

fn iota<T: Number>(target: UsmSliceMut<'_, T>, start: T) -> Result<()> {
    let queue = target.queue;
    let Some(plan) = Plan::of(queue) else { return run_on_host(queue, "iota", iota_on_host::<T>, (target, start)) };
    let program = Program::get(queue, plan, |recipe| recipe.file(include_str!("cl/iota.cl")).adding::<T>())?;
    let division = program.plan.spread(queue.device(), target.len());
    let (target, skip) = writing(target);
    // SAFETY: each element of the view has one writer.
    unsafe { program.launch(queue, "iota", division.groups, (target, skip, division.len, division.span, start)) }
}

fn iota_on_host<T: Number>(_: &NdRange, target: &mut [T], start: T) {
    map_blocks(target.chunks_mut(BLOCK).enumerate(), |(number, block)| {
        for (position, element) in (number * BLOCK..).zip(block) {
            *element = T::plus(start, T::from_position(position));
        }
    });
}
