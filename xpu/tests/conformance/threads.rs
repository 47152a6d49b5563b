//! Many threads on several queues.

use std::thread;

use xpu::{
    MemoryKind,
    alloc::{Allocator, Pool},
    prelude::*,
};

use crate::{kernels::Add, support::*};

#[test]
fn every_handle_is_send_and_sync() {
    fn check<T: Send + Sync>(_: &T) {}
    each_default_queue(|queue| {
        let (mut vec, add) = (UsmVec::filled(queue, 1, 2)?, Add::new(queue)?);
        check(&(queue, queue.engine(), queue.device(), queue.event()?, &add, vec.view_mut()));
        let (queue, source) = (queue.clone(), vec.try_clone()?);
        let vec = thread::spawn(move || add.run(&queue, &mut vec, &source, 0).map(|()| vec)).join().unwrap()?;
        assert_eq!(vec.get(0)?, 4);
        Ok(())
    });
}

#[test]
fn the_halves_of_a_vector_are_written_from_two_threads_on_two_queues() {
    each_threaded_queue(|queue| {
        let (other, mut values) = (queue.engine().create_queue()?, UsmVec::<u32, _>::zeroed_in(queue, 2001, Pinned)?);
        values.as_mut_slice()?[0] = 1;
        let (front, back) = values.split_at_mut(1000)?;
        thread::scope(|scope| {
            let count_up = |mut half: UsmSliceMut<'_, u32>| (1..=200).try_for_each(|value| half.fill(value));
            let thread = scope.spawn(move || count_up(front));
            count_up(back.on(&other)?).and(thread.join().unwrap())
        })?;
        assert!(values.as_slice()? == [200; 2001]);
        Ok(())
    });
}

/// `XPU_SOAK_ROUNDS` makes it longer.
#[test]
fn a_soak_of_eight_threads_on_three_queues_is_right_and_stays_flat() {
    let rounds: u32 = std::env::var("XPU_SOAK_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    each_threaded_queue(|queue| {
        let queues = [queue.clone(), queue.engine().create_queue()?, queue.engine().create_queue()?];
        let (add, ones) = (Add::new(queue)?, UsmVec::filled(queue, 4096, 1)?);
        on_threads(8, |index| {
            let mut random = fastrand::Rng::with_seed(index.into());
            for round in 0..rounds {
                let mut any_queue = || &queues[random.usize(..queues.len())];
                let (first, second, third) = (any_queue(), any_queue(), any_queue());
                let len = 64 << random.u8(..7);
                let mut values = UsmVec::filled(first, len, round)?;
                add.run(second, &mut values, ones.slice(..len)?, index)?;
                values.resize(2 * len, 0)?;
                let mut shared = UsmVec::from_view_in(third, values.slice(len - 1..=len)?, Shared)?;
                drop(values);
                assert_eq!(shared.as_slice()?, [round + index + 1, 0]);
            }
            Ok(())
        })?;
        drop(ones);
        for kind in [MemoryKind::Device, MemoryKind::Shared] {
            let statistics = Pool::of(queue.engine(), kind)?.statistics();
            assert!(statistics.bytes_in_use() == 0 && statistics.peak_bytes_reserved() <= 16 << 20, "{statistics}");
        }
        Ok(())
    });
}
