//! Loom runs the real tickets, deferred frees and pool through the interleavings of two threads.
//! `scripts/model-check` builds and runs this.

#![cfg(xpu_loom)]

mod device;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use device::{Device, Pace};
use loom::thread::{Builder, JoinHandle};
use xpu_alloc::{Allocator, Pool, PoolOptions};
use xpu_core::{Buffer, ErrorKind, MemoryKind, Queue};

const LEN: usize = 256;

/// Loom's own stacks are too small for a shard.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

/// Gives the number of races in all interleavings, each of which must end with all memory returned.
fn races(pace: Pace, scenario: fn(&Device, Queue, Queue)) -> usize {
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let shared = counts.clone();
    loom::model(move || {
        let run = spawn(move || {
            let (device, engine) = Device::open(pace);
            scenario(&device, engine.create_queue().unwrap(), engine.create_queue().unwrap());
            drop(engine);
            assert_eq!(device.live_bytes(), 0);
            device.races()
        });
        shared[0].fetch_add(run.join().unwrap(), Relaxed);
        shared[1].fetch_add(1, Relaxed);
    });
    println!("{pace:?}: {} interleavings", counts[1].load(Relaxed));
    counts[0].load(Relaxed)
}

fn check(scenario: fn(&Device, Queue, Queue)) {
    assert_eq!([Pace::Lazy, Pace::Quick].map(|pace| races(pace, scenario)), [0, 0]);
}

fn buffer(queue: &Queue) -> Buffer {
    Buffer::new(queue, MemoryKind::Device, LEN).unwrap()
}

fn pool(queue: &Queue, limit: usize) -> Pool {
    Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().limit(limit)).unwrap()
}

/// Writes a block and drops it with the write pending. Tells whether there was room for it.
fn use_block(pool: &Pool, queue: &Queue, len: usize) -> bool {
    match pool.allocate(queue, len) {
        Ok(mut block) => queue.fill(block.span_mut(), &[1]).unwrap(),
        Err(error) if error.kind() == ErrorKind::OutOfMemory => return false,
        Err(error) => panic!("{error}"),
    }
    true
}

fn contend_for_one_block(_: &Device, first: Queue, second: Queue) {
    let pool = pool(&first, LEN);
    let theirs = pool.clone();
    let other = spawn(move || (use_block(&theirs, &second, LEN), second));
    let (ours, (theirs, _second)) = (use_block(&pool, &first, LEN), other.join().unwrap());
    let statistics = pool.statistics();
    assert!(ours || theirs);
    assert_eq!(statistics.allocations(), u64::from(ours) + u64::from(theirs));
    assert_eq!((statistics.bytes_in_use(), statistics.peak_bytes_in_use()), (0, LEN));
}

#[test]
fn a_block_passes_between_queues_in_order() {
    check(contend_for_one_block);
}

#[test]
fn a_device_that_ignores_waits_is_caught() {
    assert!(races(Pace::Disorderly, contend_for_one_block) > 0);
}

#[test]
fn halves_from_two_queues_merge_with_both_tickets() {
    check(|device, first, second| {
        let pool = pool(&first, 2 * LEN);
        let (mut front, mut back) = (pool.allocate(&first, LEN).unwrap(), pool.allocate(&first, LEN).unwrap());
        let other = spawn(move || second.fill(back.span_mut(), &[1]).map(|()| second));
        first.fill(front.span_mut(), &[1]).unwrap();
        drop(front);
        let early = pool.allocate(&first, 2 * LEN);
        let _second = other.join().unwrap().unwrap();
        let whole = early.or_else(|_| pool.allocate(&first, 2 * LEN)).unwrap();
        whole.wait().unwrap();
        device.touch_from_host(0..usize::MAX);
    });
}

#[test]
fn a_trim_frees_nothing_that_a_queue_still_uses() {
    check(|_, first, second| {
        let pool = pool(&first, 4 * LEN);
        assert!(use_block(&pool, &first, LEN));
        let theirs = pool.clone();
        let other = spawn(move || (use_block(&theirs, &second, LEN), second));
        pool.trim();
        first.finish().unwrap();
        assert!(other.join().unwrap().0);
    });
}

#[test]
fn the_last_of_two_readers_frees_their_source_after_both() {
    check(|_, first, second| {
        let source = Arc::new(buffer(&first));
        let read = |queue: Queue, source: Arc<Buffer>| {
            let mut target = buffer(&queue);
            move || queue.copy(target.span_mut(), source.span()).map(|()| (queue, target))
        };
        let (theirs, ours) = (read(second, source.clone()), read(first, source));
        let other = spawn(theirs);
        let _kept = (ours().unwrap(), other.join().unwrap().unwrap());
    });
}

#[test]
fn a_queue_may_go_and_be_replaced_while_another_follows_it() {
    check(|_, first, second| {
        let (mut passed, engine) = (buffer(&second), first.engine().clone());
        let other = spawn(move || {
            drop(second);
            let successor = engine.create_queue().unwrap();
            (buffer(&successor), successor)
        });
        first.fill(passed.span_mut(), &[1]).unwrap();
        let (mut fresh, _successor) = other.join().unwrap();
        first.fill(fresh.span_mut(), &[1]).unwrap();
    });
}

#[test]
fn a_blocking_write_to_one_half_is_ordered_with_a_fill_of_the_other() {
    check(|_, first, second| {
        // Loom has no scoped threads, so the buffer is lent for good and then taken back.
        let whole = Box::into_raw(Box::new(buffer(&first)));
        // SAFETY: both halves are done with before the box is rebuilt.
        let (front, back) = unsafe { &mut *whole }.span_mut().split_at(LEN / 2).unwrap();
        let other = spawn(move || second.fill(back, &[1]).map(|()| second));
        first.write(front, &[0; LEN / 2]).unwrap();
        let _second = other.join().unwrap().unwrap();
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(whole) });
    });
}

#[test]
fn a_wait_covers_no_command_that_another_thread_slips_in() {
    check(|device, first, _| {
        let (mut written, queue) = (buffer(&first), first.clone());
        let other = spawn(move || queue.event().and_then(|event| event.wait()).and_then(|()| queue.finish()));
        first.fill(written.span_mut(), &[1]).unwrap();
        written.wait().unwrap();
        device.touch_from_host(0..usize::MAX);
        other.join().unwrap().unwrap();
    });
}

#[test]
fn a_prefetch_does_not_overlap_another_queues_blocking_read() {
    check(|_, first, second| {
        let shared = Arc::new(Buffer::new(&first, MemoryKind::Shared, LEN).unwrap());
        let theirs = shared.clone();
        let other = spawn(move || second.prefetch(theirs.span()).map(|()| second));
        first.read(&mut [0; LEN], shared.span()).unwrap();
        let _second = other.join().unwrap().unwrap();
    });
}

#[test]
fn a_limit_holds_while_another_thread_frees_what_was_trimmed() {
    check(|device, first, second| {
        let (pool, engine) = (pool(&first, LEN), first.engine().clone());
        assert!(use_block(&pool, &first, LEN));
        pool.trim();
        let other = spawn(move || engine.wait_for_frees());
        let _block = pool.allocate(&second, LEN).unwrap();
        assert_eq!(device.live_bytes(), LEN);
        other.join().unwrap().unwrap();
    });
}
