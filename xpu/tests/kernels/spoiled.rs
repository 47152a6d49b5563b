//! A fault belongs to the vectors that its launch may have written, and to all that is computed from those.

use xpu::{ErrorKind, op, prelude::*};

use crate::{
    faults::{fault_on, faulted, look_up},
    support::*,
    vector,
};

#[xpu::kernel]
fn divide(#[item] quotient: &mut u32, #[item] rest: &mut u32, #[item] by: u32) {
    (*quotient, *rest) = (7 / by, 7 % by);
}

#[test]
fn each_output_and_all_that_comes_from_it_reports_at_its_own_first_read() {
    each_queue(|queue| {
        let (by, mut quotient, mut rest) = (vector(queue, [2, 0]), vector(queue, [0, 0]), vector(queue, [0, 0]));
        let before = quotient.try_clone()?;
        divide::launch(queue, &mut quotient, &mut rest, &by)?;
        let (mut sorted, mut grown) = (rest.try_clone()?, rest.try_clone()?);
        sorted.sort().and(grown.resize(100_000, 1))?;
        let mixed = by.items().zip(&quotient).map(op!(|(a, b): (u32, u32)| a + b)).collect()?;
        assert_eq!((by.to_vec()?, before.to_vec()?), (vec![2, 0], vec![0, 0]));

        for spoiled in [quotient, sorted, grown, mixed] {
            refused(spoiled.to_vec(), ErrorKind::Fault, &["division by zero"]);
            spoiled.to_vec()?;
        }
        // That others have reported the fault does not make this one sound.
        rest.for_each(op!(|x: &mut u32| *x += 1))?;
        refused(rest.sum(), ErrorKind::Fault, &["division by zero"]);
        refused(rest.to_vec(), ErrorKind::Fault, &["division by zero"]);
        assert_eq!(rest.sum()?, 3);
        queue.finish()
    });
}

#[test]
fn a_fault_crosses_neither_a_shared_input_nor_a_recycled_block() {
    each_queue(|queue| {
        let (other, table) = (&queue.engine().create_queue()?, vector(queue, [7, 7]));
        let (mut spoiled, mut clean) = (vector(queue, [0]), vector(other, [0]));
        look_up::launch(queue, &mut spoiled, &vector(queue, [9]), &table)?;
        look_up::launch(other, &mut clean, &vector(other, [1]), &table)?;
        assert_eq!(clean.to_vec()?, [8]);
        other.finish()?;

        let address = spoiled.native()?;
        drop(spoiled);
        let recycled = Vec::from_iter((0..3).map(|_| UsmVec::<u32>::unfilled(queue, 1).unwrap()));
        assert!(recycled.iter().any(|vector| vector.native().unwrap() == address));
        recycled.iter().try_for_each(|vector| vector.to_vec().map(drop))?;
        faulted(queue.finish());
        Ok(())
    });
}

#[test]
fn a_queue_that_uses_spoiled_data_reports_it_and_so_does_a_copy_to_another_engine() {
    each_default_queue(|queue| {
        let (other, foreign) = (queue.engine().create_queue()?, queue.device().open()?.create_queue()?);
        let spoiled = fault_on(queue, OnDevice)?;
        let _copy = UsmVec::from_view(&other, &spoiled)?;
        faulted(other.finish());
        faulted(UsmVec::from_view(&foreign, &spoiled));
        Ok(())
    });
}

#[xpu::kernel]
fn pick(#[item] out: &mut u32, at: usize, table: &[u32]) {
    *out = table[at];
}

#[test]
fn scratch_that_is_never_read_loses_a_reported_fault_when_it_is_written_anew() {
    each_default_queue(|queue| {
        let (table, mut scratch, mut out) = (vector(queue, [5]), vector(queue, [0, 0]), vector(queue, [0, 0]));
        let mut request = |at| {
            pick::launch(queue, &mut scratch, at, &table)?;
            scratch.items().map(op!(|x: u32| x + 1)).write_to(&mut out)?;
            out.to_vec()
        };
        refused(request(1), ErrorKind::Fault, &["`pick`"]);
        assert_eq!(request(0)?, [6, 6]);
        refused(request(1), ErrorKind::Fault, &["`pick`"]);
        scratch.set(0, 1)?;
        refused(scratch.sum(), ErrorKind::Fault, &["`pick`"]);
        scratch.fill(1)?;
        assert_eq!(scratch.sum()?, 2);
        Ok(())
    });
}

#[test]
fn no_fault_is_lost_or_misplaced_among_many_launches_and_batches() {
    each_default_queue(|queue| {
        // That is more than two pages of latches, and nothing waits meanwhile.
        let launches = if is_slow(queue.device()) { 40 } else { 20_000 };
        let (table, mut busy, mut kept) = (vector(queue, [5]), vector(queue, [0]), Vec::new());
        for round in 0..launches / 10 {
            let (mut out, is_bad) = (UsmVec::unfilled(queue, 1)?, round % 3 != 0);
            queue.batch(|| {
                (0..9).try_for_each(|_| pick::launch(queue, &mut busy, 0, &table))?;
                pick::launch(queue, &mut out, usize::from(is_bad), &table)
            })?;
            kept.push((out, is_bad));
        }
        assert_eq!(busy.get(0)?, 5);
        assert_eq!(kept.iter().position(|(out, is_bad)| out.get(0).is_err() != *is_bad), None);
        queue.finish()
    });
}

#[test]
fn threads_that_share_a_queue_each_get_their_own_faults() {
    each_threaded_queue(|queue| {
        let table = vector(queue, [5]);
        // compute-sanitizer's racecheck loses track of launches from several threads, and then hangs.
        on_threads(if is_very_slow(queue.device()) { 1 } else { 8 }, |thread| {
            let mut random = fastrand::Rng::with_seed(thread.into());
            for _ in 0..100 {
                let (mut out, is_bad) = (UsmVec::zeroed(queue, 70)?, random.bool());
                pick::launch(queue, &mut out, usize::from(is_bad), &table)?;
                if random.u8(..8) == 0 {
                    // This may get any thread's fault, and takes it from none.
                    let _ = queue.finish();
                }
                assert_eq!(out.items().sum().ok(), (!is_bad).then_some(350));
                assert_eq!(out.to_vec().is_err(), is_bad);
            }
            Ok(())
        })
    });
}
