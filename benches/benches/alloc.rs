//! One allocation and one free, beside offset-allocator behind a `Mutex` and beside the driver.
//! `peers/malloc_async.cu` times `cudaMallocAsync`.

use std::{
    hint::black_box,
    ops::Range,
    sync::{Barrier, Mutex},
    thread,
};

use benches::{
    churn::{Churn, Subject},
    raw::Driver,
    time_batch,
};
use criterion::{BenchmarkGroup, Criterion, measurement::WallTime};
use xpu::{
    MemoryKind, Queue,
    alloc::{Allocator, Pool, PoolOptions},
};

/// It counts in units of 256 bytes, over one arena of 1 TiB that no memory backs, and keeps no statistics.
struct Peer(Mutex<offset_allocator::Allocator>);

impl Subject for &Peer {
    type Block = offset_allocator::Allocation;

    #[inline]
    fn allocate(&self, bytes: usize) -> Self::Block {
        self.0.lock().unwrap().allocate(bytes.div_ceil(256) as u32).unwrap()
    }

    #[inline]
    fn free(&self, block: Self::Block) {
        self.0.lock().unwrap().free(block);
    }
}

fn peer() -> Peer {
    Peer(Mutex::new(offset_allocator::Allocator::with_max_allocs(u32::MAX, 1 << 18)))
}

fn pool(queue: &Queue) -> Pool {
    Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new()).unwrap()
}

/// Each thread takes every step, so the figure is the time of a pair as one thread sees it.
fn churn<S: Subject>(group: &mut BenchmarkGroup<'_, WallTime>, name: &str, make: impl Fn() -> Vec<Churn<S>>) {
    let mut churns = None;
    group.bench_function(name, |bencher| {
        let churns = churns.get_or_insert_with(&make);
        bencher.iter_custom(|steps| {
            let start = &Barrier::new(churns.len());
            thread::scope(|scope| {
                let spawn = churns.iter_mut().map(|churn| scope.spawn(move || (start.wait(), churn.run(steps)).1));
                spawn.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
            })
        });
    });
}

fn mixed(criterion: &mut Criterion, queue: &Queue, name: &str, threads: u64, blocks: usize, bits: Range<f64>) {
    let (mut group, pool, peer) = (criterion.benchmark_group(format!("alloc/{name}")), pool(queue), peer());
    churn(&mut group, "xpu", || {
        let queues: Vec<_> = (0..threads).map(|_| queue.engine().create_queue().unwrap()).collect();
        let start = |(seed, queue): (u64, &Queue)| Churn::new((&pool, queue.clone()), blocks, bits.clone(), seed);
        let churns = (0..).zip(&queues).map(start).collect();
        queues.iter().for_each(|queue| queue.finish().unwrap());
        churns
    });
    assert_eq!(pool.statistics().bytes_in_use(), 0);
    if pool.trim() > 0 {
        println!("{}", pool.statistics());
    }
    churn(&mut group, "offset_allocator", || {
        (0..threads).map(|seed| Churn::new(&peer, blocks, bits.clone(), seed)).collect()
    });
}

fn fixed(criterion: &mut Criterion, queue: &Queue) {
    fn pair(subject: &impl Subject) {
        let block = subject.allocate(black_box(4096));
        black_box(&block);
        subject.free(block);
    }
    let (mut group, pool, peer) = (criterion.benchmark_group("alloc/fixed_4k"), pool(queue), peer());
    let subject = (&pool, queue.clone());
    // The first allocation calls the driver. If it fell in the warm-up, criterion would time too few pairs for each wait.
    pair(&subject);
    queue.finish().unwrap();
    group.bench_function("xpu", |bencher| time_batch(bencher, queue, |_| pair(&subject)));
    assert!(pool.statistics().driver_allocations() <= 1);
    group.bench_function("offset_allocator", |bencher| time_batch(bencher, queue, |_| pair(&&peer)));
    if let Some(driver) = Driver::of(queue) {
        // Drivers commit a buffer at its first use, so it is touched.
        group.bench_function("driver", |bencher| {
            time_batch(bencher, queue, |_| driver.fill(&driver.buffer(4096), 0..4, &[0; 4]));
        });
    }
}

fn main() {
    let (mut criterion, queue) = (benches::criterion(), benches::queue());
    fixed(&mut criterion, &queue);
    mixed(&mut criterion, &queue, "mixed", 1, 1000, 8.0..22.0);
    mixed(&mut criterion, &queue, "mixed_2_threads", 2, 1000, 8.0..22.0);
    // Smaller sizes, so that 100,000 blocks fit in about 1 GiB.
    mixed(&mut criterion, &queue, "live_1000", 1, 1000, 8.0..16.0);
    mixed(&mut criterion, &queue, "live_100000", 1, 100_000, 8.0..16.0);
    criterion.final_summary();
}
