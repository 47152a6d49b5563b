use xpu::prelude::*;

fn helper(x: f32) -> f32 {
    x
}

#[xpu::kernel]
fn unmarked_callee(#[item] x: &mut f32) {
    *x = helper(*x);
}

#[xpu::function]
fn optional(x: f32) {
    let _ = Some(x);
}

#[xpu::function]
fn chooses_a_slice(a: &[f32], b: &[f32]) {
    let _ = if a.is_empty() { b } else { a };
}

#[xpu::kernel]
fn axpy(#[item] y: &mut f32, #[item] x: f32, a: f32) {
    *y += a * x;
}

fn wrong_arguments(queue: &xpu::Queue, y: &mut UsmVec<f32>, x: &UsmVec<f32>, integers: &UsmVec<u32>) {
    _ = axpy::launch(queue, x, x, 2.0);
    _ = axpy::launch(queue, y, integers, 2.0);
}

fn by_hand(queue: &xpu::Queue, kernel: &Kernel, x: &UsmVec<f32>) {
    _ = unsafe { kernel.launch(queue, 1, x) };
    _ = Source::new().host_kernel("no_range", |_: &mut [f32]| {});
}

#[allow(non_snake_case)]
fn Swapped(a: f32, b: f32) -> (f32, f32) {
    (b, a)
}

#[xpu::function]
fn looks_like_a_struct(x: f32) -> f32 {
    Swapped(x, 1.0).0
}

fn main() {}
