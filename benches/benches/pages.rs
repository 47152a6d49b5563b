//! A pool with pages beside one without, as a table: warm allocation, and the algorithms on each pool's memory. With
//! `--allocation`, it times only the first, which needs no driver that runs kernels.

use std::hint::black_box;

use benches::{churn::Churn, turns::compare};
use xpu::{
    MemoryKind, Result,
    alloc::{Allocator, Pool, PoolOptions},
    prelude::*,
};

/// The allocations in one turn.
const STEPS: u32 = 50_000;

fn pool(queue: &Queue, pages: bool) -> Result<Pool> {
    Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().pages(pages))
}

fn allocation(queue: &Queue) -> Result<()> {
    let (paged, plain) = (pool(queue, true)?, pool(queue, false)?);
    let pairs = |pool: &Pool| (0..STEPS).try_for_each(|_| black_box(pool.allocate(queue, black_box(4096))).map(drop));
    compare("Allocate and free 4 KiB", (101, STEPS), || pairs(&paged), || pairs(&plain).unwrap())?;
    for (largest, bits) in [("64 KiB", 16.0), ("4 MiB", 22.0)] {
        let pools = [pool(queue, true)?, pool(queue, false)?];
        let [mut paged, mut plain] = pools.each_ref().map(|pool| Churn::new((pool, queue.clone()), 1000, 8.0..bits, 0));
        queue.finish()?;
        let name = format!("Replace one of 1,000 blocks of up to {largest}");
        let with_pages = || {
            paged.run(STEPS.into());
            Ok(())
        };
        compare(&name, (101, STEPS), with_pages, || _ = plain.run(STEPS.into()))?;
    }
    Ok(())
}

type Algorithm = fn(&mut UsmVec<u32>, &UsmVec<u32>) -> Result<()>;

fn algorithms(queue: &Queue, power: u32) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<u32> = (0..1 << power).map(|_| random.u32(..)).collect();
    let vector = |pages| {
        let mut vector = UsmVec::with_allocator(queue, OnDevice, pool(queue, pages)?)?;
        vector.assign(&keys).map(|()| vector)
    };
    let (mut paged, mut plain) = ((vector(true)?, vector(true)?), (vector(false)?, vector(false)?));
    let algorithms: [(_, Algorithm); 3] = [
        ("Sum", |_, source| source.sum().map(drop)),
        ("Scan", |target, source| target.inclusive_scan_from(source)),
        ("Copy and sort", |target, source| target.copy_from(source).and_then(|()| target.sort())),
    ];
    for (name, algorithm) in algorithms {
        let run = |(target, source): &mut (UsmVec<u32>, UsmVec<u32>)| algorithm(target, source).and(queue.finish());
        compare(&format!("{name} 2^{power} u32"), (21, 1), || run(&mut paged), || run(&mut plain).unwrap())?;
        assert!(paged.0.to_vec()? == plain.0.to_vec()? && paged.1.sum()? == plain.1.sum()?);
    }
    Ok(())
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    if pool(queue, true)?.page_size().is_none() {
        println!("skipped: the device maps no pages");
        return Ok(());
    }
    println!("\n| Operation | With pages | Without | Speed with pages |\n|---|---|---|---|");
    allocation(queue)?;
    if !std::env::args().any(|argument| argument == "--allocation") {
        algorithms(queue, 16)?;
        algorithms(queue, if queue.device().info().is_discrete_gpu() { 26 } else { 22 })?;
    }
    Ok(())
}
