//! Both allocators and all three kinds on real memory, with the cases that users of other pools have reported.
//!
//! Sizes are scaled down, so that the suite stays quick and a GPU's shared memory stays small.

use xpu::{
    ErrorKind::*,
    MemoryKind, NativeMemory, Result,
    alloc::{Address, AddressAllocator, Allocator, Block, Direct, Pool, PoolOptions},
    prelude::*,
};

use crate::{kernels, support::*};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host];

fn each_pool(limit: Option<usize>, test: impl Fn(&Queue, &Pool) -> Result<()>) {
    let options = limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    each_queue(|queue| {
        KINDS.into_iter().try_for_each(|kind| {
            println!("{kind} memory");
            test(queue, &Pool::new(queue.engine(), kind, &options)?)?;
            queue.engine().wait_for_frees()
        })
    });
}

fn each_allocator(limit: Option<usize>, test: impl Fn(&Queue, &dyn Allocator) -> Result<()>) {
    let options = limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    each_pool(limit, |queue, pool| {
        test(queue, pool)?;
        pool.trim();
        assert_eq!(pool.statistics().bytes_reserved(), 0);
        // A limit counts only its own allocator's frees, while `pending_free_bytes` counts the pool's too.
        queue.engine().wait_for_frees()?;
        println!("direct");
        test(queue, &Direct::with_options(queue.engine(), pool.kind(), &options)?)
    });
}

fn filled(queue: &Queue, allocator: &dyn Allocator, bytes: usize, value: u8) -> Result<Block> {
    let mut block = allocator.allocate(queue, bytes)?;
    queue.fill(block.span_mut(), &[value]).map(|()| block)
}

fn holds(queue: &Queue, block: &Block, value: u8) -> Result<bool> {
    let mut bytes = vec![!value; block.len()];
    queue.read(&mut bytes, block.span())?;
    Ok(bytes == vec![value; block.len()])
}

#[test]
fn blocks_keep_their_own_bytes_and_are_counted() {
    each_allocator(None, |queue, allocator| {
        let (mut random, mut live) = (fastrand::Rng::with_seed(3), Vec::new());
        for value in 0..40 {
            live.push((filled(queue, allocator, (1 << random.u32(..17)) - 1, value)?, value));
            if random.u32(..3) == 0 {
                live.swap_remove(random.usize(..live.len()));
            }
        }
        for (block, value) in &mut live {
            assert!(holds(queue, block, *value)? && block.kind() == allocator.kind());
            assert!(block.kind() == MemoryKind::Device || block.host_bytes()?.iter().all(|byte| byte == value));
        }
        let (statistics, in_use) = (allocator.statistics(), live.iter().map(|(block, _)| block.len()).sum());
        assert_eq!((statistics.allocations(), statistics.bytes_in_use()), (40, in_use));
        allocator.clear_statistics();
        let cleared = allocator.statistics();
        assert_eq!((cleared.allocations(), cleared.largest_allocation(), cleared.peak_bytes_in_use()), (0, 0, in_use));
        Ok(())
    });
}

#[test]
fn a_small_block_does_not_pin_a_large_freed_one() {
    each_allocator(Some(32 * MIB), |queue, allocator| {
        drop(allocator.allocate(queue, 600 * 32 * KIB)?);
        let kept = filled(queue, allocator, 16 * 32 * KIB, 1)?;
        allocator.allocate(queue, 700 * 32 * KIB)?;
        assert!(holds(queue, &kept, 1)?);
        Ok(())
    });
}

#[test]
fn a_full_allocator_waits_for_a_block_freed_on_a_busy_queue() {
    each_allocator(Some(2 * MIB), |busy, allocator| {
        let (other, mut block) = (busy.engine().create_queue()?, allocator.allocate(busy, 2 * MIB)?);
        let _stall = stall(busy);
        busy.fill(block.span_mut(), &[1])?;
        drop(block);
        let block = filled(&other, allocator, 2 * MIB, 2)?;
        assert_eq!(busy.engine().pending_free_bytes(), 0, "the limit counts memory on its way back");
        other.finish().and(busy.finish())?;
        assert!(holds(&other, &block, 2)?);
        Ok(())
    });
}

#[test]
fn queues_that_come_and_go_keep_the_reservation_flat() {
    each_allocator(None, |queue, allocator| {
        let mut kept = Vec::new();
        for round in 0..32 {
            let passing = queue.engine().create_queue()?;
            drop(allocator.allocate(&passing, 2 * MIB)?);
            passing.finish()?;
            // One that stays keeps its number, so the next has another shard.
            kept.extend((round % 4 == 0).then_some(passing));
        }
        assert_eq!(allocator.statistics().peak_bytes_reserved(), 2 * MIB);
        Ok(())
    });
}

#[test]
fn neighbours_freed_from_different_queues_serve_their_sum() {
    each_allocator(Some(2 * MIB), |first, allocator| {
        let second = first.engine().create_queue()?;
        let (mut left, mut right) = (allocator.allocate(first, MIB)?, allocator.allocate(&second, MIB)?);
        let _stalls = [stall(first), stall(&second)];
        first.fill(left.span_mut(), &[1]).and(second.fill(right.span_mut(), &[2]))?;
        drop((left, right));
        let both = filled(&second, allocator, 2 * MIB, 3)?;
        second.finish().and(first.finish())?;
        assert!(holds(first, &both, 3)?);
        Ok(())
    });
}

#[test]
fn a_block_freed_under_a_stalled_kernel_is_not_corrupted() {
    const BYTES: usize = 4 * KIB;
    // With the limit the second queue must get the same memory, and without it other memory.
    for limit in [Some(BYTES), None] {
        each_allocator(limit, |stalled, allocator| {
            let (other, add) = (stalled.engine().create_queue()?, kernels::program(stalled.engine())?.kernel("add")?);
            let (input, mut sums) = (filled(stalled, allocator, BYTES, 1)?, UsmVec::<u32>::zeroed(stalled, BYTES / 4)?);
            let _stall = stall(stalled);
            // SAFETY: item `i` touches element `i` of each, and both have as many as there are items.
            unsafe { add.launch(stalled, BYTES / 4, (&mut sums, input.span(), 0u32))? };
            drop(input);
            let next = filled(&other, allocator, BYTES, 2)?;
            assert!(holds(&other, &next, 2)? && sums.to_vec()? == [0x0101_0101; BYTES / 4]);
            Ok(())
        });
    }
}

#[test]
fn a_host_write_waits_for_the_last_owners_work() {
    each_pool(None, |queue, pool| {
        if pool.kind() != MemoryKind::Device {
            let mut old = pool.allocate(queue, 4 * KIB)?;
            let _stall = stall(queue);
            queue.fill(old.span_mut(), &[1])?;
            drop(old);
            let mut new = pool.allocate(queue, 4 * KIB)?;
            new.host_bytes()?.fill(2);
            assert!(holds(queue, &new, 2)? && pool.statistics().driver_allocations() == 1);
        }
        Ok(())
    });
}

#[test]
fn temporaries_made_faster_than_the_device_runs_stay_bounded() {
    each_pool(None, |queue, pool| {
        drop(filled(queue, pool, MIB, 0)?);
        while_stalled(queue, || (0..30).try_for_each(|value| filled(queue, pool, MIB, value).map(drop)))?;
        assert_eq!(pool.statistics().driver_allocations(), 1);
        Ok(())
    });
    each_allocator(Some(4 * MIB), |queue, allocator| {
        let _stall = stall(queue);
        for value in 0..12 {
            drop(filled(queue, allocator, MIB, value)?);
            assert!(allocator.statistics().bytes_reserved() + queue.engine().pending_free_bytes() <= 4 * MIB);
        }
        Ok(())
    });
}

#[test]
fn a_request_beyond_the_device_fails_and_the_next_works() {
    each_allocator(None, |queue, allocator| {
        for bytes in [queue.engine().max_allocation() + 1, usize::MAX] {
            refused(allocator.allocate(queue, bytes), OutOfMemory, &["asked for", "in use", "reserved"]);
        }
        assert!(holds(queue, &filled(queue, allocator, 100, 7)?, 7)?);
        assert_eq!((allocator.statistics().failures(), allocator.statistics().bytes_in_use()), (2, 0));
        Ok(())
    });
}

#[test]
fn an_address_inside_a_block_resolves_to_its_memory() {
    each_pool(None, |queue, pool| {
        let allocator = AddressAllocator::new("test", pool.clone(), queue);
        let (empty, start) = (allocator.allocate(1, 0)?, allocator.allocate(8 * KIB, 1000)?);
        let inside = Address::new(start.get() + 600);
        assert!(start.get().is_multiple_of(8 * KIB) && empty != allocator.allocate(1, 0)?);
        match (allocator.resolve(start)?, allocator.resolve(inside)?) {
            (NativeMemory::Buffer { handle, offset }, found) => {
                assert_eq!(found, NativeMemory::Buffer { handle, offset: offset + 600 });
            }
            (_, found) => assert!(matches!(found, NativeMemory::Pointer(pointer) if pointer.addr() == inside.get())),
        }
        allocator.with_span_mut(start, |span| queue.fill(span, &[1]))??;
        allocator.with_span_mut(inside, |span| queue.fill(span, &[2]))??;
        let mut bytes = [0; 601];
        allocator.with_span(start, |span| queue.read(&mut bytes, span.truncated(601)))??;
        assert_eq!(bytes[599..], [1, 2]);
        allocator.deallocate(start)?;
        refused(allocator.deallocate(start), NotFound, &["test"]);
        Ok(())
    });
}
