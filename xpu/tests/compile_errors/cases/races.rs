use xpu::{Group, prelude::*};

#[xpu::kernel]
fn shift(#[item] y: &mut f32, #[index] i: usize, x: &[f32]) {
    *y = x[i + 1];
}

fn reads_what_it_writes(queue: &xpu::Queue, mut x: UsmVec<f32>) {
    _ = shift::launch(queue, &mut x, &x);
}

#[xpu::kernel]
fn reverses_in_place(group: &mut Group, #[row] x: &mut [f32]) {
    group.update(x, |i, _| x[x.len() - 1 - i]);
}

#[xpu::kernel]
fn stores_from_every_lane(group: &mut Group, #[item] last: &mut usize) {
    group.for_each(9, |i| *last = i);
}

fn main() {}

/// A device would share the state between the copies.
#[xpu::function]
fn copies_a_closure_with_state(mut count: u32) -> u32 {
    let mut next = move || { count += 1; count };
    let mut other = next;
    next() + other()
}
