//! When the pool grows, shrinks and refuses.

use xpu_alloc::{Allocator, Block, Direct};
use xpu_core::{Buffer, ErrorKind, MemoryKind};

use crate::{
    MIB,
    device::{self, EVERY_MEMORY, Memory},
    random_size,
    unbacked::MAX_ALLOCATION,
};

#[test]
fn a_small_block_does_not_pin_a_large_segment() {
    for memory in EVERY_MEMORY {
        let (driver, queue) = device::open(memory);
        let pool = device::pool(&queue, Some(1024 * MIB));
        drop(pool.allocate(&queue, 600 * MIB).unwrap());
        let _kept = pool.allocate(&queue, 16 * MIB).unwrap();
        pool.allocate(&queue, 700 * MIB).unwrap();
        assert!(driver.books().peak <= 1024 * MIB);
    }
}

#[test]
fn many_small_blocks_do_use_a_large_segment() {
    let (_, queue) = device::open(Memory::Splittable);
    let pool = device::pool(&queue, Some(2048 * MIB));
    drop(pool.allocate(&queue, 600 * MIB).unwrap());
    let _blocks: Vec<_> = (0..600).map(|_| pool.allocate(&queue, MIB).unwrap()).collect();
    assert!(pool.statistics().peak_bytes_reserved() <= 700 * MIB);
}

#[test]
fn a_freed_block_never_serves_a_slightly_larger_request() {
    for memory in EVERY_MEMORY {
        let (_, queue) = device::open(memory);
        let pool = device::pool(&queue, None);
        // Both sides of every edge between size classes, from 64 bytes to 64 MiB.
        for edge in (0..20).flat_map(|shift| (64..128).map(move |step| step << shift)) {
            for (freed, asked) in [(edge - 1, edge), (edge, edge + 1), (edge, edge + edge / 32)] {
                pool.trim();
                drop(pool.allocate(&queue, freed).unwrap());
                let block = pool.allocate(&queue, asked).unwrap();
                assert!(block.len() >= asked);
                assert_eq!(block.span().len(), block.len(), "{asked} bytes after {freed}");
            }
        }
    }
}

#[test]
fn a_repeated_loop_stops_calling_the_driver() {
    for seed in 0..48 {
        let (driver, queue) = device::open(match seed {
            _ if seed % 2 == 1 => Memory::Whole,
            ..24 => Memory::Splittable,
            _ => Memory::Paged,
        });
        let queues = [queue.clone(), queue.engine().create_queue().unwrap()];
        let pool = device::pool(&queue, (seed % 4 == 0).then_some(2048 * MIB));
        let step = || {
            let (mut random, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
            for _ in 0..200 {
                let queue = &queues[random.usize(..=usize::from(seed % 3 == 0))];
                live.push(pool.allocate(queue, random_size(&mut random, 28)).unwrap());
                while !live.is_empty() && random.u32(..100) < 45 {
                    live.swap_remove(random.usize(..live.len()));
                }
            }
            driver.books().calls
        };
        let calls: Vec<_> = (0..40).map(|_| step()).collect();
        assert_eq!(calls[20], calls[39], "seed {seed}: {calls:?}");
    }
}

#[test]
fn two_queues_stop_passing_one_segment_around() {
    let (_, first) = device::open(Memory::Splittable);
    let (second, pool) = (first.engine().create_queue().unwrap(), device::pool(&first, None));
    for _ in 0..100 {
        drop(pool.allocate(&first, 4096).unwrap());
        drop(pool.allocate(&second, 4096).unwrap());
    }
    assert_eq!(pool.bytes_reserved(), 4 * MIB);
}

#[test]
fn ever_larger_temporaries_replace_each_other() {
    for memory in EVERY_MEMORY {
        let (driver, queue) = device::open(memory);
        let pool = device::pool(&queue, None);
        (50..=100).for_each(|size| drop(pool.allocate(&queue, size * MIB).unwrap()));
        assert_eq!(driver.books().peak, 100 * MIB);
    }
}

#[test]
fn reserved_memory_serves_later_requests() {
    let (driver, queue) = device::open(Memory::Splittable);
    let pool = device::pool(&queue, Some(1024 * MIB));
    pool.reserve(&queue, 900 * MIB).unwrap();
    pool.reserve(&queue, 100 * MIB).unwrap();
    let blocks: Vec<_> = (0..300).map(|_| pool.allocate(&queue, 3 * MIB).unwrap()).collect();
    assert_eq!((driver.books().calls, pool.statistics().allocations()), (1, 300));
    assert_eq!(pool.reserve(&queue, 200 * MIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(blocks);
    assert_eq!(pool.trim(), 900 * MIB);
}

#[test]
fn the_whole_limit_can_be_used() {
    let (_, queue) = device::open(Memory::Splittable);
    for limit in [256, 100 * 1024 + 256, 5 * MIB + 512] {
        assert_eq!(device::pool(&queue, Some(limit)).allocate(&queue, limit).unwrap().len(), limit);
    }
}

#[test]
fn the_error_gives_request_use_reservation_and_limit() {
    let (_, queue) = device::open(Memory::Splittable);
    let pool = device::pool(&queue, Some(1024 * MIB));
    let _kept = pool.allocate(&queue, 511 * MIB).unwrap();
    let message = pool.allocate(&queue, 700 * MIB).unwrap_err().to_string();
    assert!(message.contains("asked for 700 MiB; 511 MiB in use, 512 MiB reserved, limit 1 GiB"), "{message}");
    for bytes in [MAX_ALLOCATION + 1, usize::MAX] {
        assert!(pool.allocate(&queue, bytes).unwrap_err().to_string().contains("largest allocation is 256 TiB"));
    }
    let statistics = pool.statistics();
    assert_eq!((statistics.retries(), statistics.failures()), (1, 3));
    assert_eq!((statistics.limit(), statistics.max_allocation()), (Some(1024 * MIB), MAX_ALLOCATION));
}

#[test]
fn a_queue_of_another_engine_is_refused() {
    let (queue, other) = (device::open(Memory::Splittable).1, device::open(Memory::Splittable).1);
    let direct = Direct::new(queue.engine(), MemoryKind::Device).unwrap();
    for allocator in [&device::pool(&queue, None) as &dyn Allocator, &direct] {
        assert_eq!(allocator.allocate(&other, 1).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn blocks_outlive_their_pool_and_then_free_its_memory() {
    let (driver, queue) = device::open(Memory::Splittable);
    let pool = device::pool(&queue, None);
    let [small, smaller, large] = [4096, 256, 64 * MIB].map(|bytes| pool.allocate(&queue, bytes).unwrap());
    drop((large, pool, small));
    assert_eq!(driver.books().held, 2 * MIB);
    drop(smaller);
    assert_eq!(driver.books().held, 0);
}

#[test]
fn a_label_goes_with_its_block() {
    let (_, queue) = device::open(Memory::Splittable);
    let pool = device::pool(&queue, None);
    let labels = || {
        let snapshot = pool.snapshot();
        snapshot.segments()[0].blocks().iter().filter_map(|block| block.label().map(String::from)).collect::<Vec<_>>()
    };
    let block = pool.allocate(&queue, 4096).unwrap();
    block.set_label("weights");
    Block::from(Buffer::new(&queue, MemoryKind::Device, 1).unwrap()).set_label("adopted");
    assert_eq!(labels(), ["weights"]);
    drop(block);
    let _next = pool.allocate(&queue, 4096).unwrap();
    assert!(labels().is_empty());
}

#[test]
fn free_pages_make_way_for_larger_blocks_and_a_loop_then_calls_no_driver() {
    let (driver, queue) = device::open(Memory::Paged);
    let (pool, mut calls) = (device::pool(&queue, None), Vec::new());
    for _ in 0..6 {
        // A block that stays lies behind each that goes, so no gap fits the next.
        let mut kept = Vec::new();
        for mibs in [10, 12, 300, 400, 500].map(|mibs| [mibs, 2 * mibs]) {
            let [_gone, stays] = mibs.map(|mibs| pool.allocate(&queue, mibs * MIB).unwrap());
            kept.push(stays);
        }
        calls.push(driver.books().calls);
    }
    let peak = pool.statistics().peak_bytes_in_use();
    assert!(driver.books().peak <= peak + peak / 20, "{} for {peak}", driver.books().peak);
    assert_eq!(calls[3], calls[5], "{calls:?}");
}
