//! The algorithms on random u32: 2^28 on a discrete GPU, and 2^24 elsewhere, beside plain Rust. Each time is that of one
//! call and the wait for it. The `grid` benchmark has CUB.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput, measurement::WallTime};
use xpu::prelude::*;

struct Workload {
    criterion: Criterion,
    queue: Queue,
    source: UsmVec<u32>,
    target: UsmVec<u32>,
}

fn group<'c>(criterion: &'c mut Criterion, name: &str, len: usize) -> BenchmarkGroup<'c, WallTime> {
    let mut group = criterion.benchmark_group(format!("algorithms/{name}"));
    group.throughput(Throughput::Elements(len as u64)).sampling_mode(SamplingMode::Flat);
    group
}

impl Workload {
    /// Times `call` on a target and the source, and gives the target. If it works `in_place`, the target starts as
    /// a copy of the source each time.
    fn on_device(&mut self, name: &str, in_place: bool, call: impl Fn(&mut UsmVec<u32>, &UsmVec<u32>)) -> Vec<u32> {
        let Self { criterion, queue, source, target } = self;
        let mut once = || -> Duration {
            if in_place {
                target.copy_from(&*source).unwrap();
                queue.finish().unwrap();
            }
            let start = Instant::now();
            call(target, source);
            queue.finish().unwrap();
            start.elapsed()
        };
        once();
        group(criterion, name, source.len())
            .bench_function("xpu", |bencher| bencher.iter_custom(|count| (0..count).map(|_| once()).sum()));
        target.to_vec().unwrap()
    }

    fn in_rust<R>(&mut self, name: &str, mut call: impl FnMut() -> R) {
        if !self.queue.device().info().is_discrete_gpu() {
            let len = self.source.len();
            group(&mut self.criterion, name, len).bench_function("rust_loop", |bencher| bencher.iter(&mut call));
        }
    }
}

fn sum(elements: &[u32]) -> u32 {
    elements.iter().fold(0, |sum, &element| sum.wrapping_add(element))
}

fn scan(target: &mut [u32], source: &[u32]) {
    let mut sum = 0u32;
    for (target, &element) in target.iter_mut().zip(source) {
        sum = sum.wrapping_add(element);
        *target = sum;
    }
}

fn main() {
    let queue = benches::queue();
    let len = if queue.device().info().is_discrete_gpu() { 1 << 28 } else { 1 << 24 };
    let mut rng = fastrand::Rng::with_seed(1);
    let keys: Vec<u32> = (0..len).map(|_| rng.u32(..)).collect();
    let flags = UsmVec::from_iter(&queue, keys.iter().map(|key| *key as u8 & 1)).unwrap();
    let (source, target) = (UsmVec::from_slice(&queue, &keys).unwrap(), UsmVec::zeroed(&queue, len).unwrap());
    let mut workload = Workload { criterion: benches::criterion(), queue, source, target };

    let total = sum(&keys);
    workload.on_device("sum", false, |_, source| assert_eq!(source.sum().unwrap(), total));
    workload.in_rust("sum", || sum(black_box(&keys)));

    let mut expected = vec![0; len];
    scan(&mut expected, &keys);
    assert!(workload.on_device("scan", false, |to, from| to.inclusive_scan_from(from).unwrap()) == expected);
    workload.in_rust("scan", || scan(black_box(&mut expected), black_box(&keys)));

    let split = workload.on_device("partition", false, |to, from| _ = to.partition_from(from, &flags).unwrap());
    let with_flag = |flag| keys.iter().filter(move |&key| key & 1 == flag);
    assert!(split.iter().eq(with_flag(1).chain(with_flag(0))));

    let sorted = workload.on_device("sort", true, |target, _| target.sort().unwrap());
    let mix = |keys: &[u32]| keys.iter().fold(0u64, |sum, &key| sum.wrapping_add(u64::from(key).wrapping_pow(3)));
    assert!(sorted.is_sorted() && mix(&sorted) == mix(&keys));
    workload.criterion.final_summary();
}
