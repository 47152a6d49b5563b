//! What a failed queue leaves behind. A host kernel's panic is the one failure that a test can cause on purpose.

use xpu::{
    ErrorKind::*,
    MemoryKind, Result,
    alloc::{Allocator, Pool, PoolOptions},
    prelude::*,
};

use crate::{kernels::fail_while_reading, support::*};

const MIB: usize = 1 << 20;

#[test]
fn memory_lost_to_a_panic_never_reaches_a_healthy_queue() -> Result<()> {
    // The block is freed before or after the failure is known, and lies in the pool's cache or in its heap.
    for (len, is_freed_first) in [(100, false), (100, true), (300_000, false), (300_000, true)] {
        let healthy = xpu::host::device().open()?.create_queue()?;
        let (failing, _neighbour) = (healthy.engine().create_queue()?, UsmVec::filled(&healthy, 10, 1u32)?);
        let mut input = Some(UsmVec::filled(&healthy, len, 1u32)?);
        fail_while_reading(&failing, input.as_ref().unwrap())?;
        input.take_if(|_| is_freed_first);
        refused(failing.finish(), DeviceLost, &["panicked"]);
        drop(input);
        for len in (1..400_000).step_by(3999).chain([len]) {
            assert_eq!(UsmVec::filled(&healthy, len, 2u32)?.get(len - 1)?, 2);
        }
    }
    Ok(())
}

#[test]
fn a_panic_costs_a_pool_only_the_block_that_was_in_use() -> Result<()> {
    let healthy = xpu::host::device().open()?.create_queue()?;
    let pool = Pool::new(healthy.engine(), MemoryKind::Device, &PoolOptions::new().limit(16 * MIB))?;
    pool.reserve(&healthy, 16 * MIB)?;
    let (kept, mut input) =
        (pool.allocate(&healthy, 2 * MIB)?, UsmVec::with_allocator(&healthy, OnDevice, pool.clone())?);
    input.resize(MIB / 2, 1)?;
    let failing = healthy.engine().create_queue()?;
    fail_while_reading(&failing, &input)?;
    refused(failing.finish(), DeviceLost, &["panicked"]);
    drop(input);
    pool.allocate(&healthy, 12 * MIB)?.wait()?;
    // Once its segment is empty, the lost memory no longer counts against the limit.
    drop(kept);
    pool.allocate(&healthy, 16 * MIB)?.wait()
}

#[test]
fn the_default_queue_is_replaced_after_a_panic() -> Result<()> {
    let engine = xpu::host::device().open()?;
    let failed = engine.default_queue()?;
    fail_while_reading(&failed, &UsmVec::filled(&failed, 4, 0)?)?;
    refused(failed.finish(), DeviceLost, &["panicked"]);
    let working = engine.default_queue()?;
    assert!(working != failed && working == engine.default_queue()?);
    assert_eq!(UsmVec::filled(&working, 4, 1u32)?.sum()?, 4);
    Ok(())
}
