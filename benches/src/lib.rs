//! What the benchmarks share. The device comes from `XPU_DEVICE`.

pub mod churn;
pub mod cuda;
pub mod python;
pub mod race;
pub mod raw;
pub mod turns;

use std::{
    sync::Once,
    time::{Duration, Instant},
};

use criterion::{Bencher, Criterion};
use xpu::Queue;

/// The default queue. The first call prints its device.
pub fn queue() -> Queue {
    static ANNOUNCE: Once = Once::new();
    let queue = xpu::default_queue().unwrap();
    ANNOUNCE.call_once(|| println!("device: {}", queue.device()));
    queue
}

/// The size of a large vector: 1 GiB on a discrete GPU, and less elsewhere.
pub fn large_bytes(queue: &Queue) -> usize {
    let wanted = if queue.device().info().is_discrete_gpu() { 1 << 30 } else { 256 << 20 };
    queue.engine().max_allocation().min(wanted)
}

/// Short runs, which the command line can lengthen.
pub fn criterion() -> Criterion {
    let short = Criterion::default().warm_up_time(Duration::from_millis(200)).sample_size(20).nresamples(5000);
    short.measurement_time(Duration::from_secs(1)).configure_from_args()
}

/// Times a batch of calls, with one wait for the queue at its end.
pub fn time_batch(bencher: &mut Bencher<'_>, queue: &Queue, mut call: impl FnMut(u64)) {
    bencher.iter_custom(|count| {
        queue.finish().unwrap();
        let start = Instant::now();
        (0..count).for_each(&mut call);
        queue.finish().unwrap();
        start.elapsed()
    });
}
