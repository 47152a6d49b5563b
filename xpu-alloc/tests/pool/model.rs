//! Random operations beside a simple model, with each driver call failing in turn.

use std::collections::BTreeMap;

use xpu_alloc::{Allocator, Block, Direct, Pool, PoolOptions};
use xpu_core::{ErrorKind, MemoryKind};

use crate::{
    MIB,
    device::{self, Memory},
    random_size,
    unbacked::ALIGNMENT,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Pool,
    PagedPool,
    UnsplittablePool,
    Direct,
}

const SUBJECTS: [Subject; 4] = [Subject::Pool, Subject::PagedPool, Subject::UnsplittablePool, Subject::Direct];

#[derive(Clone, Debug)]
struct Run {
    subject: Subject,
    seed: u64,
    steps: usize,
    limit: Option<usize>,
    capacity: Option<usize>,
    faults: Vec<(u64, ErrorKind)>,
}

#[derive(Default)]
struct Model {
    /// By address, with the bytes that were asked for.
    live: BTreeMap<usize, (Block, usize)>,
    allocations: u64,
    failures: u64,
    largest: usize,
    peak: usize,
}

impl Model {
    fn in_use(&self) -> usize {
        self.live.values().map(|(block, _)| block.len()).sum()
    }

    fn add(&mut self, block: Block, bytes: usize) {
        let (address, len) = (block.address().unwrap(), block.len());
        assert!(len >= bytes.max(1) && address.is_multiple_of(ALIGNMENT));
        assert_eq!(block.span().len(), len);
        let below = self.live.range(..address + len).next_back();
        assert!(below.is_none_or(|(start, (block, _))| start + block.len() <= address), "blocks overlap");
        self.live.insert(address, (block, bytes));
        self.allocations += 1;
        self.largest = self.largest.max(len);
        self.peak = self.peak.max(self.in_use());
    }
}

fn check_layout(pool: &Pool, model: &Model) {
    let (snapshot, statistics) = (pool.snapshot(), pool.statistics());
    for segment in snapshot.segments() {
        let end = segment.blocks().iter().fold(0, |offset, block| {
            assert_eq!(block.offset(), offset);
            offset + block.size()
        });
        assert_eq!(end, segment.size());
    }
    let blocks = || snapshot.segments().iter().flat_map(|segment| segment.blocks());
    assert_eq!(blocks().map(|block| block.size()).sum::<usize>(), statistics.bytes_reserved());
    assert_eq!(blocks().filter(|block| block.is_in_use()).count(), model.live.len());
    let largest_free = blocks().filter(|block| !block.is_in_use()).map(|block| block.size()).max();
    assert_eq!(largest_free.unwrap_or(0), statistics.largest_free_block());
}

/// Gives the number of driver calls, and of requests that failed.
fn run(run: &Run) -> (u64, u64) {
    let (driver, queue) = device::open(match run.subject {
        Subject::PagedPool => Memory::Paged,
        Subject::UnsplittablePool => Memory::Whole,
        _ => Memory::Splittable,
    });
    driver.books().faults = run.faults.clone();
    driver.books().capacity = run.capacity;
    let engine = queue.engine().clone();
    let queues = [queue, engine.create_queue().unwrap(), engine.create_queue().unwrap()];
    let options = run.limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    let pool = device::pool(&queues[0], run.limit);
    let direct = Direct::with_options(&engine, MemoryKind::Device, &options).unwrap();
    let allocator: &dyn Allocator = if run.subject == Subject::Direct { &direct } else { &pool };

    let (mut random, mut model, mut failed) = (fastrand::Rng::with_seed(run.seed), Model::default(), 0);
    let mut freed_len = None;
    for _ in 0..run.steps {
        match random.u32(..100) {
            0 => {
                allocator.clear_statistics();
                let live = std::mem::take(&mut model.live);
                model = Model { live, ..Model::default() };
                model.peak = model.in_use();
                let mut books = driver.books();
                (books.allocations, books.frees, books.peak) = (0, 0, books.held);
            }
            1 => assert_eq!(pool.bytes_reserved() - pool.trim(), pool.bytes_reserved()),
            choice if choice < 45 + model.live.len() as u32 / 4 && !model.live.is_empty() => {
                let address = *model.live.keys().nth(random.usize(..model.live.len())).unwrap();
                freed_len = model.live.remove(&address).map(|(block, _)| block.len());
            }
            _ => {
                // A size next to the one just freed tries the caches hardest.
                let bytes = match freed_len.take().filter(|_| random.bool()) {
                    Some(len) => len + random.usize(..3) - 1,
                    None => random_size(&mut random, 25) - 1,
                };
                match allocator.allocate(&queues[random.usize(..queues.len())], bytes) {
                    Ok(block) => model.add(block, bytes),
                    Err(error) => {
                        let injected = run.faults.iter().any(|(_, kind)| *kind == error.kind());
                        let full = error.kind() == ErrorKind::OutOfMemory && run.limit.or(run.capacity).is_some();
                        assert!(injected || full, "{error} in {run:?}");
                        if full && matches!(run.subject, Subject::Pool | Subject::PagedPool) {
                            let block_len = bytes.max(1).next_multiple_of(ALIGNMENT);
                            assert!(allocator.statistics().largest_free_block() < block_len, "{error} in {run:?}");
                        }
                        model.failures += 1;
                        failed += 1;
                    }
                }
            }
        }
        let (statistics, books) = (allocator.statistics(), driver.books());
        let requested = model.live.values().map(|(_, bytes)| bytes).sum();
        assert_eq!(
            (statistics.bytes_in_use(), statistics.bytes_requested(), statistics.peak_bytes_in_use()),
            (model.in_use(), requested, model.peak),
            "{run:?}"
        );
        assert_eq!(
            (statistics.allocations(), statistics.failures(), statistics.largest_allocation()),
            (model.allocations, model.failures, model.largest)
        );
        assert_eq!(statistics.bytes_reserved(), books.held);
        // A run of pages counts as one call, and as none if it is refused part of the way.
        if run.subject != Subject::PagedPool {
            assert_eq!(statistics.peak_bytes_reserved(), books.peak);
            assert_eq!((statistics.driver_allocations(), statistics.driver_frees()), (books.allocations, books.frees));
        }
        assert!(run.limit.is_none_or(|limit| books.peak <= limit));
        if run.subject != Subject::Direct && random.u32(..8) == 0 {
            check_layout(&pool, &model);
        }
    }
    drop(model);
    pool.trim();
    assert_eq!((allocator.statistics().bytes_reserved(), driver.books().held), (0, 0), "all is merged in {run:?}");
    let calls = driver.books().calls;
    (calls, failed)
}

#[test]
fn random_operations_match_the_model() {
    for subject in SUBJECTS {
        for (limit, capacity) in [(None, None), (Some(48 * MIB + 1000), None), (None, Some(48 * MIB))] {
            let runs = (0..6).map(|seed| run(&Run { subject, seed, steps: 1000, limit, capacity, faults: Vec::new() }));
            let failed: u64 = runs.map(|(_, failed)| failed).sum();
            assert_eq!(failed > 0, limit.or(capacity).is_some());
        }
    }
}

#[test]
fn each_driver_call_may_fail() {
    for subject in SUBJECTS {
        let steps = if subject == Subject::Pool { 300 } else { 50 };
        let clean = Run { subject, seed: 7, steps, limit: None, capacity: None, faults: Vec::new() };
        for call in 1..=run(&clean).0 {
            let with = |faults| run(&Run { faults, ..clean.clone() }).1;
            assert_eq!(with(vec![(call, ErrorKind::OutOfMemory)]), 0, "one refusal is retried");
            assert!(with(vec![(call, ErrorKind::OutOfMemory), (call + 1, ErrorKind::OutOfMemory)]) <= 1);
            // A pool whose pages are refused goes on with whole allocations.
            let failures = with(vec![(call, ErrorKind::Driver)]);
            assert!(failures == 1 || (failures == 0 && subject == Subject::PagedPool), "{failures} at call {call}");
        }
    }
}
