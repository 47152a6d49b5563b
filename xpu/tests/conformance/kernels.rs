//! Kernels that many tests use, in OpenCL C and in Rust.

use xpu::{Result, prelude::*};

const SOURCE: &str = "
kernel void axpy(global float* y, global const float* x, float a) { size_t i = get_global_id(0); y[i] += a * x[i]; }
kernel void add(global uint* y, global const uint* x, uint n) { size_t i = get_global_id(0); y[i] += x[i] + n; }
";

pub(crate) fn program(engine: &Engine) -> Result<Program> {
    let source = Source::from(SOURCE)
        .host_kernel("axpy", |_: &NdRange, y: &mut [f32], x: &[f32], a: f32| {
            y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
        })
        .host_kernel("add", |_: &NdRange, y: &mut [u32], x: &[u32], n: u32| {
            y.iter_mut().zip(x).for_each(|(y, x)| *y = y.wrapping_add(*x).wrapping_add(n));
        });
    engine.build(source)
}

/// Launches a host kernel that panics, which fails the queue.
pub(crate) fn fail_while_reading(queue: &Queue, input: &UsmVec<u32>) -> Result<()> {
    let source = Source::new().host_kernel("fail", |_: &NdRange, _: &[u32]| std::panic::resume_unwind(Box::new(())));
    // SAFETY: a host kernel is safe Rust.
    unsafe { queue.engine().build(source)?.kernel("fail")?.launch(queue, 1, (input,)) }
}

/// `y[i] += x[i] + n`
#[derive(Clone)]
pub(crate) struct Add(Kernel);

impl Add {
    pub(crate) fn new(queue: &Queue) -> Result<Self> {
        program(queue.engine())?.kernel("add").map(Self)
    }

    pub(crate) fn run<'a>(
        &self,
        queue: &Queue,
        y: impl Into<UsmSliceMut<'a, u32>>,
        x: impl Into<UsmSlice<'a, u32>>,
        n: u32,
    ) -> Result<()> {
        let (y, x) = (y.into(), x.into());
        assert_eq!(y.len(), x.len());
        // SAFETY: item `i` touches element `i` of each, and both have as many as there are items.
        unsafe { self.0.launch(queue, y.len(), (y, x, n)) }
    }
}
