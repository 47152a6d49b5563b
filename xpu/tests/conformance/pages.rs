//! Pools with pages, on the devices that have them: growth without a copy, and pages that move or go.

use xpu::{
    BackendId, DeviceKind,
    ErrorKind::*,
    MemoryKind, Result,
    alloc::{Allocator, Pool, PoolOptions},
    prelude::*,
};

use crate::{kernels::fail_while_reading, support::*};

const MIB: usize = 1 << 20;
/// Words in a MiB.
const WORDS: usize = MIB / 4;

fn each_paged_pool(limit: usize, test: impl Fn(&Queue, &Pool) -> Result<()>) {
    each_default_queue(|queue| {
        let pool = Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().limit(limit).pages(true))?;
        if pool.page_size().is_none() {
            assert!(![BackendId::HOST, BackendId::CUDA].contains(&queue.device().backend()));
            assert_ne!(setup(), "ze-cpu");
            skip("the device has no pages");
            return Ok(());
        }
        test(queue, &pool)
    });
}

fn counting(queue: &Queue, pool: &Pool, len: usize) -> Result<UsmVec<u32>> {
    let mut vec = UsmVec::with_allocator(queue, OnDevice, pool.clone())?;
    vec.assign(&Vec::from_iter(0..len as u32)).map(|()| vec)
}

fn counts(view: UsmSlice<'_, u32>) -> Result<bool> {
    Ok(view.to_vec()?.into_iter().eq(0..view.len() as u32))
}

#[test]
fn a_vector_grows_where_it_is_to_the_whole_limit_without_waiting() {
    each_paged_pool(32 * MIB, |queue, pool| {
        let mut vec = counting(queue, pool, 3 * WORDS)?;
        let address = vec.native()?;
        while_stalled(queue, || (4..=32).try_for_each(|len| vec.resize(len * WORDS, len as u32)))?;
        assert!(vec.native()? == address && counts(vec.slice(..3 * WORDS)?)?);
        (4..=32).try_for_each(|len| vec.get(len * WORDS - 1).map(|value| assert_eq!(value, len as u32)))?;
        refused(vec.push(0), OutOfMemory, &["limit 32 MiB"]);
        assert_eq!((vec.len(), pool.statistics().bytes_in_use()), (32 * WORDS, 32 * MIB));
        Ok(())
    });
}

#[test]
fn a_vector_between_neighbours_grows_by_moving_its_pages() {
    // The vector starts and ends at a page's edge, or shares a page with each neighbour.
    for neighbour_len in [2 * WORDS, 3 * WORDS + 1000] {
        each_paged_pool(48 * MIB, |queue, pool| {
            let (below, mut vec) = (counting(queue, pool, neighbour_len)?, counting(queue, pool, 24 * WORDS)?);
            let (above, mut last) = (counting(queue, pool, neighbour_len)?, UsmVec::zeroed(queue, 1)?);
            let _stall = stall(queue);
            last.copy_from(vec.slice(12 * WORDS..=12 * WORDS)?)?;
            vec.resize(32 * WORDS, 7)?;
            assert!(counts(vec.slice(..24 * WORDS)?)? && counts(below.view())? && counts(above.view())?);
            assert_eq!((vec.get(32 * WORDS - 1)?, last.get(0)?), (7, 12 * WORDS as u32));
            drop((below, vec, above));
            pool.trim();
            assert_eq!(pool.bytes_reserved(), 0);
            Ok(())
        });
    }
}

#[test]
fn a_call_that_meets_a_panic_after_the_block_has_grown_keeps_the_capacity() -> Result<()> {
    let queue = xpu::host::device().open()?.create_queue()?;
    let failing = queue.engine().create_queue()?;
    let (mut lost, mut vec) = (UsmVec::filled(&failing, 1, 1)?, UsmVec::filled(&queue, 4 * WORDS, 2)?);
    // The fill must be accepted before the kernel has panicked.
    while_stalled(&failing, || fail_while_reading(&failing, &lost).and_then(|()| lost.fill(3)))?;
    refused(failing.finish(), DeviceLost, &["panicked"]);
    refused(vec.extend_from_view(&lost), DeviceLost, &["panicked"]);
    assert_eq!((vec.len(), vec.capacity()), (4 * WORDS, 4 * WORDS));
    vec.push(4)?;
    assert!(vec.get(4 * WORDS)? == 4 && vec.capacity() >= 8 * WORDS);
    Ok(())
}

#[test]
fn trimmed_pages_stay_until_their_last_use_and_come_back_zeroed() {
    each_paged_pool(64 * MIB, |queue, pool| {
        let (below, source) = (counting(queue, pool, 3 * WORDS)?, counting(queue, pool, 10 * WORDS)?);
        let (above, mut copy) = (counting(queue, pool, 3 * WORDS)?, UsmVec::zeroed(queue, source.len())?);
        let _meanwhile = while_stalled(queue, || {
            copy.copy_from(&source)?;
            drop(source);
            assert_eq!((pool.trim(), queue.engine().pending_free_bytes()), (8 * MIB, 8 * MIB));
            let mut block = pool.allocate(queue, 8 * MIB)?;
            queue.fill(block.span_mut(), &[9]).map(|()| block)
        })?;
        assert!(counts(copy.view())? && counts(below.view())? && counts(above.view())?);
        let mut reborn = UsmVec::<u32>::with_allocator(queue, OnDevice, pool.clone())?;
        reborn.resize_unfilled(9 * WORDS)?;
        assert!(reborn.slice(WORDS..)?.to_vec()? == vec![0; 8 * WORDS]);
        Ok(())
    });
}

#[test]
fn pages_can_be_turned_off() {
    each_default_queue(|queue| {
        let pool = Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().pages(false))?;
        let mut vec = counting(queue, &pool, 2 * WORDS)?;
        let address = vec.native()?;
        vec.push(0)?;
        assert!(pool.page_size().is_none() && vec.native()? != address);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU with more than 16 GiB"]
fn a_vector_grows_to_15_gib_under_a_limit_of_16_and_a_loop_of_that_stops_calling_the_driver() {
    each_paged_pool(16 << 30, |queue, pool| {
        const STEP: usize = 64 * WORDS;
        let info = queue.device().info();
        if info.kind() != DeviceKind::Gpu || info.global_memory() < Some(40 << 30) {
            skip("it needs a large GPU");
            return Ok(());
        }
        let pass = || {
            let (mut vec, mut neighbours) = (UsmVec::with_allocator(queue, OnDevice, pool.clone())?, Vec::new());
            for step in 1..=240 {
                vec.resize(step * STEP, step as u32)?;
                neighbours.push(pool.allocate(queue, 1000)?);
            }
            for step in 1..=240 {
                let part = vec.slice((step - 1) * STEP..step * STEP)?;
                assert_eq!((part.min()?, part.max()?), (Some(step as u32), Some(step as u32)));
            }
            Result::<_>::Ok(pool.statistics().driver_allocations())
        };
        let calls = [pass()?, pass()?, pass()?, pass()?];
        assert_eq!(calls[1], calls[3], "{calls:?}");
        Ok(())
    });
}
