//! Attempts to make safe code race the device or read freed memory. Each stalls the queue, as an idle one hides them.

use std::mem;

use xpu::{Buffer, ErrorKind::*, Kind, MemoryKind, Result, alloc::Direct, prelude::*};

use crate::{kernels::Add, support::*};

const LEN: usize = 50_000;

/// With no pool, a drop goes straight to the driver.
fn unpooled<K: Kind>(queue: &Queue, kind: K, value: u32) -> Result<UsmVec<u32, K>> {
    let mut vec = UsmVec::with_allocator(queue, kind, Direct::new(queue.engine(), K::KIND)?)?;
    vec.resize(LEN, value).map(|()| vec)
}

#[test]
fn regrow_keeps_old_block_until_copy_completes() {
    each_queue(|queue| {
        let mut values = unpooled(queue, OnDevice, 7)?;
        let _neighbour = while_stalled(queue, || {
            values.resize(3 * LEN, 8)?;
            assert!(is_oclgrind(queue.device()) || queue.engine().pending_free_bytes() >= 4 * LEN);
            unpooled(queue, OnDevice, 9)
        })?;
        assert!(values.to_vec()? == [vec![7; LEN], vec![8; 2 * LEN]].concat());
        assert_eq!(queue.engine().pending_free_bytes(), 0);
        Ok(())
    });
}

#[test]
fn a_source_may_be_dropped_cleared_or_assigned_while_it_is_read() {
    fn check<K: Kind>(queue: &Queue, kind: K) -> Result<()> {
        type Ending<K> = fn(UsmVec<u32, K>) -> Result<()>;
        let endings: [Ending<K>; 3] = [
            |_dropped| Ok(()),
            |mut source| (source.clear(), source.shrink_to_fit()).1,
            |mut source| source.assign(&vec![0; LEN]),
        ];
        for end in endings {
            let (source, mut target) = (unpooled(queue, kind, 5)?, UsmVec::zeroed(queue, LEN)?);
            let _stall = stall(queue);
            target.copy_from(&source)?;
            end(source)?;
            let _next_owner = unpooled(queue, kind, 6)?;
            assert!(target.to_vec()? == [5; LEN]);
        }
        Ok(())
    }
    each_queue(|queue| check(queue, OnDevice).and(check(queue, Shared)).and(check(queue, Pinned)));
}

#[test]
fn growing_within_capacity_fills_and_follows_its_dependency() {
    each_queue(|queue| {
        let other = queue.engine().create_queue()?;
        let mut values = UsmVec::with_capacity(queue, 100)?;
        values.resize(2, 1u32)?;
        while_stalled(&other, || {
            queue.wait_for(&other.event()?)?;
            values.resize(4, 2)?;
            assert!(is_oclgrind(queue.device()) || !queue.event()?.is_complete()?);
            Ok(())
        })?;
        assert_eq!(values.to_vec()?, [1, 1, 2, 2]);
        Ok(())
    });
}

#[test]
fn an_upload_is_done_with_its_slice_on_return() {
    each_queue(|queue| {
        for len in [1, LEN, 3 << 20] {
            let mut source = vec![1u32; len];
            let _stall = stall(queue);
            let values = UsmVec::from_slice(queue, &source)?;
            source.fill(2);
            assert!(values.to_vec()? == vec![1; len]);
        }
        Ok(())
    });
}

/// Intel's CPU runtime returns from a blocking write once it has taken the bytes.
#[test]
fn an_upload_that_has_returned_is_seen_by_another_queue() {
    each_queue(|queue| {
        let (other, mut values) = (queue.engine().create_queue()?, UsmVec::filled(queue, 3, 0u32)?);
        let _stall = stall(queue);
        values.copy_from_slice(&[1, 2, 3])?;
        assert_eq!(values.view().on(&other)?.to_vec()?, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_recycled_block_waits_for_its_last_owner_before_the_host_writes() {
    fn check(queue: &Queue, kind: impl xpu::HostVisible) -> Result<()> {
        let (add, mut sum) = (Add::new(queue)?, UsmVec::zeroed(queue, LEN)?);
        let first = UsmVec::filled_in(queue, LEN, 3, kind)?;
        let address = first.native()?;
        let _stall = stall(queue);
        add.run(queue, &mut sum, &first, 0)?;
        drop(first);
        let mut second = UsmVec::<u32, _>::new_in(queue, kind)?;
        second.resize_unfilled(LEN)?;
        assert_eq!(second.native()?, address);
        second.as_mut_slice()?.fill(4);
        assert!(sum.to_vec()? == [3; LEN]);
        Ok(())
    }
    each_queue(|queue| check(queue, Shared).and(check(queue, Pinned)));
}

#[test]
fn another_queue_follows_a_writer_and_a_writer_follows_all_readers() {
    each_queue(|queue| {
        let (add, other) = (Add::new(queue)?, queue.engine().create_queue()?);
        let (mut source, mut first) = (UsmVec::zeroed(queue, LEN)?, UsmVec::zeroed(&other, LEN)?);
        let stalled = stall(queue);
        source.fill(1)?;
        add.run(&other, &mut first, &source, 0)?;
        assert!(first.to_vec()? == [1; LEN]);
        drop(stalled);

        let _stall = stall(&other);
        add.run(&other, &mut first, &source, 0)?;
        source.fill(100)?;
        queue.finish()?;
        assert!(first.to_vec()? == [2; LEN]);
        Ok(())
    });
}

#[test]
fn readers_on_two_queues_overlap() {
    each_queue(|queue| {
        let other = queue.engine().create_queue()?;
        let (source, mut copy) = (unpooled(queue, OnDevice, 5)?, unpooled(queue, OnDevice, 0)?);
        queue.finish()?;
        while_stalled(queue, || {
            copy.copy_from(&source)?;
            assert!(source.view().on(&other)?.to_vec()? == [5; LEN]);
            Ok(())
        })
    });
}

#[test]
fn the_parts_of_a_buffer_keep_its_uses_through_split_and_join() {
    each_queue(|queue| {
        let (other, step) = (queue.engine().create_queue()?, queue.engine().alignment());
        let mut front = Buffer::new(queue, MemoryKind::Device, 2 * step)?;
        if !queue.engine().can_split(MemoryKind::Device) {
            refused(front.split_off(step), xpu::ErrorKind::Unsupported, &["cannot be split"]);
            return Ok(());
        }
        let _stall = stall(queue);
        queue.fill(front.span_mut(), &[1])?;
        refused(front.split_off(step - 1), InvalidInput, &["multiple"]);
        let mut back = front.split_off(step)?;
        other.fill(back.span_mut().slice(0..1)?, &[2])?;
        let front = back.append(front).unwrap_err();
        let (mut whole, mut bytes) = (front, vec![0; 3]);
        assert!(whole.append(back).is_ok());
        queue.read(&mut bytes, whole.span().slice(step - 1..step + 2)?)?;
        assert_eq!(bytes, [1, 2, 1]);
        Ok(())
    });
}

#[test]
fn memory_kernels_and_events_of_another_engine_are_errors() {
    each_default_queue(|queue| {
        let foreign = queue.device().open()?.create_queue()?;
        let (mut ours, mut theirs) = (UsmVec::filled(queue, 2, 1)?, UsmVec::filled(&foreign, 2, 5)?);
        let words = &["another engine"];
        refused(Add::new(queue)?.run(queue, &mut ours, &theirs, 0), InvalidInput, words);
        refused(Add::new(&foreign)?.run(queue, &mut ours.try_clone()?, &ours, 0), InvalidInput, words);
        refused(queue.wait_for(&foreign.event()?), InvalidInput, words);
        refused(theirs.set_queue(queue), InvalidInput, words);
        let block = Buffer::new(&foreign, MemoryKind::Device, 8)?;
        refused(UsmVec::<u32>::from_block(queue, block, 2, OnDevice), InvalidInput, &["engine"]);
        assert_eq!(ours.to_vec()?, [1, 1]);
        Ok(())
    });
}

#[test]
fn handles_may_be_dropped_in_any_order_and_from_other_threads() {
    each_device(|device| {
        let mut random = fastrand::Rng::with_seed(11);
        for round in 0..12 {
            let attempt = |random: &mut fastrand::Rng| -> Result<Vec<u32>> {
                let engine = device.open()?;
                let (queue, reader) = (engine.create_queue()?, engine.create_queue()?);
                let (add, source) = (Add::new(&queue)?, unpooled(&queue, Shared, 3)?);
                let mut result = UsmVec::filled(&reader, LEN, 1)?;
                let _stall = stall(&queue);
                add.run(&queue, &mut result, &source, round)?;
                let event = queue.event()?;
                let mut handles: [Box<dyn Send>; 6] = [
                    Box::new(engine),
                    Box::new(queue),
                    Box::new(reader),
                    Box::new(add),
                    Box::new(source),
                    Box::new(event),
                ];
                random.shuffle(&mut handles);
                handles.into_iter().for_each(|handle| std::thread::spawn(|| drop(handle)).join().unwrap());
                result.to_vec()
            };
            assert!(attempt(&mut random).unwrap() == [4 + round; LEN]);
        }
    });
}

#[test]
fn forgetting_a_view_or_an_event_skips_no_wait() {
    each_queue(|queue| {
        let mut values = unpooled(queue, Shared, 0)?;
        let _stall = stall(queue);
        let mut view = values.view_mut();
        view.copy_from_vec(vec![8; LEN])?;
        #[expect(clippy::forget_non_drop, reason = "shows that no guard does the waiting")]
        mem::forget(view);
        mem::forget(queue.event()?);
        assert!(values.as_slice()? == [8; LEN]);
        Ok(())
    });
}

#[test]
fn dropped_memory_is_bounded_while_the_device_lags() {
    each_default_queue(|queue| {
        let _stall = stall(queue);
        for _ in 0..40 {
            drop(Buffer::new(queue, MemoryKind::Device, 16 << 20)?);
            assert!(queue.engine().pending_free_bytes() <= (256 + 16) << 20);
        }
        queue.engine().wait_for_frees()?;
        assert_eq!(queue.engine().pending_free_bytes(), 0);
        Ok(())
    });
}
