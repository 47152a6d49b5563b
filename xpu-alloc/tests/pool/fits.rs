//! Requests that must succeed while their bytes fit, with pages and without.

use std::collections::BTreeSet;

use xpu_alloc::{Allocator, Block, Pool};
use xpu_core::Queue;

use crate::{
    MIB,
    device::{self, EVERY_MEMORY, Memory},
    random_size,
    unbacked::PAGE_SIZE,
};

fn each_pool(limit: usize, test: impl Fn(&Queue, &Pool)) {
    for memory in [Memory::Splittable, Memory::Paged] {
        println!("{memory:?}");
        let (driver, queue) = device::open(memory);
        test(&queue, &device::pool(&queue, Some(limit)));
        assert!(driver.books().peak <= limit);
    }
}

#[test]
fn cached_blocks_do_not_divide_an_empty_pool() {
    each_pool(9 * MIB, |queue, pool| {
        pool.reserve(queue, 9 * MIB).unwrap();
        for sizes in [&[3 * MIB, 5 * MIB][..], &[2 * MIB, 256], &[256], &[3 * MIB, 6 * MIB]].repeat(3) {
            let _blocks: Vec<_> = sizes.iter().map(|&bytes| pool.allocate(queue, bytes).unwrap()).collect();
        }
    });
}

#[test]
fn equal_blocks_fill_the_limit() {
    for len in [4096, 3 << 18, MIB + 256, 3 * MIB, 4 * MIB, 5 * MIB + 512, 33 * MIB] {
        let count = (512 * MIB / len).min(3000);
        each_pool(len * count, |queue, pool| {
            let blocks: Vec<_> = (0..count).map_while(|_| pool.allocate(queue, len).ok()).collect();
            // Part of the last page may lie beyond the limit.
            let lost = pool.page_size().filter(|page| !len.is_multiple_of(*page)).map_or(0, |page| page.div_ceil(len));
            assert!(blocks.len() + lost >= count, "{} of {count} blocks of {len}", blocks.len());
        });
    }
}

#[test]
fn smaller_blocks_do_not_pin_a_large_freed_one() {
    for held in [&[12 * MIB][..], &[12 * MIB; 3], &[40 * MIB], &[256, MIB, 9 * MIB]] {
        each_pool(128 * MIB, |queue, pool| {
            let _long_lived = pool.allocate(queue, 100).unwrap();
            drop(pool.allocate(queue, 80 * MIB).unwrap());
            let _held: Vec<_> = held.iter().map(|&bytes| pool.allocate(queue, bytes).unwrap()).collect();
            pool.allocate(queue, 80 * MIB).unwrap();
        });
    }
}

#[test]
fn many_queues_with_tiny_blocks_leave_the_limit_free() {
    each_pool(64 * MIB, |first, pool| {
        let queues: Vec<_> = (0..100).map(|_| first.engine().create_queue().unwrap()).collect();
        let _tiny: Vec<_> =
            queues.iter().flat_map(|queue| [(); 9].map(|()| pool.allocate(queue, 16).unwrap())).collect();
        pool.allocate(first, 56 * MIB).unwrap();
    });
}

/// Allocates and frees at random, and calls `refused` with each request that fails and the blocks then live.
fn churn(pool: &Pool, queues: &[Queue], seed: u64, mut refused: impl FnMut(usize, &[Block])) {
    let (mut random, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..150 {
        let bytes = if random.bool() { random_size(&mut random, 25) } else { random.usize(1..16 * MIB) };
        match pool.allocate(&queues[random.usize(..queues.len())], bytes) {
            Ok(block) => live.push(block),
            Err(_) => refused(bytes, &live),
        }
        while live.len() > 1 && random.u32(..100) < 48 {
            live.swap_remove(random.usize(..live.len()));
        }
    }
}

#[test]
fn with_pages_a_request_fails_only_if_it_and_the_touched_pages_exceed_the_limit() {
    let mut refusals = 0;
    for seed in 0..150 {
        let (driver, queue) = device::open(Memory::Paged);
        let (limit, is_the_devices) = (24 * MIB + 300_000 * seed as usize, seed % 3 == 0);
        driver.books().capacity = is_the_devices.then_some(limit);
        let pool = device::pool(&queue, (!is_the_devices).then_some(limit));
        let queues: Vec<_> = (0..=seed % 2).map(|_| queue.engine().create_queue().unwrap()).collect();
        churn(&pool, &queues, seed, |bytes, live| {
            let pages =
                |block: &Block| block.address().map(|at| at / PAGE_SIZE..(at + block.len()).div_ceil(PAGE_SIZE));
            let touched = live.iter().filter_map(pages).flatten().collect::<BTreeSet<_>>().len() * PAGE_SIZE;
            assert!(touched + bytes.next_multiple_of(256) > limit, "seed {seed}: {bytes} beside {touched}");
            refusals += 1;
        });
    }
    assert!(refusals > 500);
}

#[test]
fn a_sequence_that_fits_once_and_frees_all_fits_again() {
    for memory in EVERY_MEMORY {
        for seed in 0..20 {
            let fits = |pool: &Pool, queue: &Queue| {
                let mut fits = true;
                churn(pool, std::slice::from_ref(queue), seed, |_, _| fits = false);
                fits
            };
            // The tightest limits that fit, and then some with room to spare.
            let fitting = (8..).map(|step| step * 6 * MIB).filter_map(|limit| {
                let (_, queue) = device::open(memory);
                let pool = device::pool(&queue, Some(limit));
                fits(&pool, &queue).then_some((pool, queue, limit))
            });
            for (pool, queue, limit) in fitting.take(10) {
                assert!((0..3).all(|_| fits(&pool, &queue)), "{memory:?}, seed {seed}, limit {limit}");
            }
        }
    }
}

#[test]
fn a_loop_near_the_limit_stops_calling_the_driver() {
    for memory in EVERY_MEMORY {
        let (driver, queue) = device::open(memory);
        let pool = device::pool(&queue, Some(1024 * MIB));
        let pass = || {
            drop([300, 200, 400].map(|len| pool.allocate(&queue, len * MIB).unwrap()));
            driver.books().calls
        };
        assert_eq!(pass(), (pass(), pass()).1, "{memory:?}");
    }
}

#[test]
fn trim_gives_back_the_free_pages_between_live_blocks() {
    let (driver, queue) = device::open(Memory::Paged);
    let pool = device::pool(&queue, Some(1024 * MIB));
    let [_first, middle, _last] = [3, 20, 3].map(|len| pool.allocate(&queue, len * MIB).unwrap());
    drop(middle);
    assert_eq!((pool.trim(), driver.books().held, pool.snapshot().segments().len()), (18 * MIB, 8 * MIB, 2));
    let _again = pool.allocate(&queue, 19 * MIB).unwrap();
    assert_eq!((driver.books().held, pool.snapshot().segments().len()), (26 * MIB, 1));
}

#[test]
fn the_error_names_the_largest_free_block_and_what_is_to_blame() {
    let (driver, queue) = device::open(Memory::Splittable);
    let (other, pool) = (queue.engine().create_queue().unwrap(), device::pool(&queue, Some(16 * MIB)));
    let says = |queue: &Queue, pool: &Pool, len: usize, words: &str| {
        let message = pool.allocate(queue, len * MIB).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    };
    pool.reserve(&queue, 16 * MIB).unwrap();
    let [front, _middle] = [6, 2].map(|len| pool.allocate(&queue, len * MIB).unwrap());
    drop(front);
    says(&queue, &pool, 17, "the request alone");
    says(&queue, &pool, 15, "largest free block 8 MiB; live blocks");
    says(&queue, &pool, 10, "the free 14 MiB is in fragments");
    says(&other, &pool, 10, "other queues' blocks pin 14 MiB");
    driver.books().capacity = Some(20 * MIB);
    says(&queue, &device::pool(&queue, None), 10, "other pools or programs");
}
