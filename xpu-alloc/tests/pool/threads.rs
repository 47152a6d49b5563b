//! Many threads on one allocator.

use std::{
    sync::{Barrier, Mutex},
    thread,
};

use xpu_alloc::{Allocator, Direct, PoolOptions};
use xpu_core::{ErrorKind, MemoryKind};

use crate::{
    MIB,
    device::{self, EVERY_MEMORY, Memory},
    random_size,
};

#[test]
fn eight_threads_swap_blocks_under_a_limit_and_leave_nothing() {
    const LIMIT: usize = 40 * MIB;
    for (memory, is_direct) in EVERY_MEMORY.map(|memory| (memory, false)).into_iter().chain([(Memory::Whole, true)]) {
        let (driver, queue) = device::open(memory);
        let pool = device::pool(&queue, Some(LIMIT));
        let direct =
            Direct::with_options(queue.engine(), MemoryKind::Device, &PoolOptions::new().limit(LIMIT)).unwrap();
        let allocator: &dyn Allocator = if is_direct { &direct } else { &pool };
        let slots: Vec<_> = (0..64).map(|_| Mutex::new(None)).collect();
        let work = |seed: u64| {
            let queue = if seed < 3 { queue.clone() } else { queue.engine().create_queue().unwrap() };
            let (mut random, mut made) = (fastrand::Rng::with_seed(seed), 0);
            for step in 0..3000 {
                let block = allocator.allocate(&queue, random_size(&mut random, 23));
                assert!(block.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutOfMemory));
                made += u64::from(block.is_ok());
                let old = std::mem::replace(&mut *slots[random.usize(..slots.len())].lock().unwrap(), block.ok());
                drop(old);
                if step % 200 == 0 {
                    pool.trim();
                    let statistics = allocator.statistics();
                    assert!(
                        statistics.bytes_in_use() <= statistics.peak_bytes_in_use().min(statistics.bytes_reserved())
                    );
                }
            }
            made
        };
        let made: u64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || work(seed))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        drop(slots);
        pool.trim();
        let statistics = allocator.statistics();
        assert_eq!((statistics.allocations(), statistics.failures()), (made, 8 * 3000 - made));
        assert_eq!((statistics.bytes_in_use(), statistics.bytes_requested(), statistics.bytes_reserved()), (0, 0, 0));
        let books = driver.books();
        assert!(books.held == 0 && books.peak <= LIMIT);
    }
}

#[test]
fn the_peak_is_exact_across_threads() {
    let (_, queue) = device::open(Memory::Splittable);
    let (pool, all_hold, turn) = (device::pool(&queue, None), Barrier::new(4), Mutex::new(()));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let queue = queue.engine().create_queue().unwrap();
                for _ in 0..50 {
                    let held: Vec<_> = (0..10).map(|_| pool.allocate(&queue, 4096).unwrap()).collect();
                    all_hold.wait();
                    let one_at_a_time = turn.lock().unwrap();
                    drop(pool.allocate(&queue, MIB).unwrap());
                    drop(one_at_a_time);
                    all_hold.wait();
                    drop(held);
                }
            });
        }
    });
    assert_eq!(pool.statistics().peak_bytes_in_use(), 40 * 4096 + MIB);
}
