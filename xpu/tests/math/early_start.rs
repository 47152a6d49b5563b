//! From Hopper on, a kernel starts before the one before it has ended.

use xpu::prelude::*;

use crate::{each_quick_form, scale};

#[xpu::kernel]
fn after_a_while(#[item] next: &mut u32, #[index] i: usize, last: &[u32], rounds: u32) {
    let delay = (0..rounds).fold(1, |state: u32, _| state.wrapping_mul(state | 2));
    *next = last[last.len() - 1 - i] + delay % 2;
}

/// Its threads take vectors or single elements, and each of those ways has a wait of its own.
#[xpu::kernel]
fn at_once(#[item] next: &mut u32, #[item] last: u32) {
    *next = last + 1;
}

#[test]
fn a_kernel_that_starts_early_still_reads_what_the_last_has_written() {
    each_quick_form(|queue| {
        let (launches, delay) = if scale(queue) > 1 { (200, 20_000) } else { (4, 1) };
        let mut both = [UsmVec::zeroed(queue, 1001)?, UsmVec::zeroed(queue, 1001)?];
        let mut chain = || {
            (0..launches).try_for_each(|number| {
                both.swap(0, 1);
                let [next, last] = &mut both;
                match number % 4 {
                    0 => at_once::launch(queue, next, &*last),
                    _ => after_a_while::launch(queue, next, &*last, number % 2 * delay),
                }
            })
        };
        chain()?;
        (0..3).try_for_each(|_| queue.batch(&mut chain))?;
        assert_eq!(both[0].to_vec()?, [4 * launches; 1001]);
        Ok(())
    });
}
