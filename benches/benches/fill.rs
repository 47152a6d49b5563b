//! Fills of a large vector beside `clEnqueueFillBuffer`, and its copy. The `grid` benchmark has `thrust::fill`.

use std::fmt::Debug;

use benches::{raw::Driver, time_batch};
use criterion::{Criterion, Throughput};
use xpu::{Pod, prelude::*};

fn fill<T: Pod + PartialEq + Debug>(criterion: &mut Criterion, queue: &Queue, name: &str, value: T) {
    let len = benches::large_bytes(queue) / size_of::<T>();
    let bytes = len * size_of::<T>();
    let mut group = criterion.benchmark_group(format!("fill/{name}"));
    group.throughput(Throughput::Bytes(bytes as u64));
    let mut vec = UsmVec::<T>::zeroed(queue, len).unwrap();
    vec.fill(value).unwrap();
    assert!(vec.to_vec().unwrap().iter().all(|element| *element == value));
    group.bench_function("xpu", |bencher| time_batch(bencher, queue, |_| vec.fill(value).unwrap()));
    if let Some(driver) = Driver::of(queue).filter(|_| size_of::<T>().is_power_of_two()) {
        let (buffer, pattern) = (driver.buffer(bytes), xpu::bytemuck::bytes_of(&value));
        group.bench_function("driver", |bencher| {
            time_batch(bencher, queue, |_| driver.fill(&buffer, 0..bytes, pattern))
        });
    }
}

fn main() {
    let (mut criterion, queue) = (benches::criterion(), benches::queue());
    fill(&mut criterion, &queue, "u8", 7u8);
    fill(&mut criterion, &queue, "u32", 0x0102_0304u32);
    fill(&mut criterion, &queue, "3_bytes", [1u8, 2, 3]);
    fill(&mut criterion, &queue, "12_bytes", [1f32, 2.0, 3.0]);
    fill(&mut criterion, &queue, "200_bytes", std::array::from_fn::<u32, 50, _>(|i| i as u32));

    let source = UsmVec::filled(&queue, benches::large_bytes(&queue), 7u8).unwrap();
    let mut target = UsmVec::zeroed(&queue, source.len()).unwrap();
    target.copy_from(&source).unwrap();
    assert_eq!(target.min().unwrap(), Some(7));
    criterion.bench_function("copy/xpu", |bencher| time_batch(bencher, &queue, |_| target.copy_from(&source).unwrap()));
    criterion.final_summary();
}
