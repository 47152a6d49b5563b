//! A fault ends its item, and is the error of a later wait. `spoiled.rs` has the vectors that report it.

use xpu::{ErrorKind, Group, QueueOptions, prelude::*};

use crate::{many, support::*, vector};

const LOOK_UP_LINE: u32 = line!() + 4;
#[xpu::kernel]
pub(crate) fn look_up(#[item] out: &mut u32, #[item] at: u32, table: &[u32]) {
    *out = 1;
    *out += table[at as usize];
}

/// Launches a kernel whose second item faults.
pub(crate) fn fault_on<K: xpu::Kind>(queue: &Queue, kind: K) -> xpu::Result<UsmVec<u32, K>> {
    let mut out = UsmVec::filled_in(queue, 3, 0, kind)?;
    look_up::launch(queue, &mut out, &vector(queue, [0, 2, 1]), &vector(queue, [10, 20]))?;
    Ok(out)
}

#[track_caller]
pub(crate) fn faulted<T>(outcome: xpu::Result<T>) {
    let place = format!("faults.rs:{LOOK_UP_LINE}:");
    refused(outcome, ErrorKind::Fault, &["kernel `look_up`", &place, "index out of range"]);
}

#[test]
fn every_wait_reports_a_fault_once_and_the_queue_works_on() {
    each_queue(|queue| {
        let profiling = queue.engine().create_queue_with(&QueueOptions::new().profiling(true))?;
        for queue in [queue, &profiling] {
            type Wait = fn(&Queue, &mut UsmVec<u32, Shared>) -> xpu::Result<()>;
            let queues_waits: [Wait; 2] = [|queue, _| queue.finish(), |queue, _| queue.event()?.wait()];
            for wait in queues_waits {
                let mut out = fault_on(queue, Shared)?;
                faulted(wait(queue, &mut out));
                wait(queue, &mut out)?;
                faulted(out.to_vec());
            }
            let waits: [Wait; 5] = [
                |_, out| out.check(),
                |_, out| out.wait(),
                |_, out| out.to_vec().map(drop),
                |_, out| out.as_slice().map(drop),
                |_, out| out.split_at_mut(1)?.0.get(0).map(drop),
            ];
            for wait in waits {
                let mut out = fault_on(queue, Shared)?;
                faulted(wait(queue, &mut out));
                wait(queue, &mut out)?;
                assert_eq!(out.to_vec()?, [11, 1, 21]);
                queue.finish()?;
            }
            faulted(fault_on(queue, Pinned)?.to_vec());
            faulted(fault_on(queue, OnDevice)?.get(0));
        }
        Ok(())
    });
}

#[test]
fn a_fault_is_not_lost_to_polls_uploads_or_many_markers() {
    each_default_queue(|queue| {
        let (before, mut out) = (queue.event()?, fault_on(queue, OnDevice)?);
        let mut events = Vec::new();
        for _ in 0..if is_slow(queue.device()) { 3 } else { 300 } {
            look_up::launch(queue, out.slice_mut(..1)?, &vector(queue, [0]), &vector(queue, [5]))?;
            events.push(queue.event()?);
        }
        while !events[events.len() - 1].is_complete()? {
            queue.flush()?;
        }
        out.copy_from_slice(&[1, 2, 3])?;
        before.wait()?;
        let mut task = std::task::Context::from_waker(std::task::Waker::noop());
        let std::task::Poll::Ready(awaited) = std::pin::pin!(events.remove(0)).poll(&mut task) else { panic!() };
        faulted(awaited);
        queue.finish()
    });
}

#[test]
fn the_first_of_several_faults_is_reported() {
    each_default_queue(|queue| {
        let mut out = fault_on(queue, OnDevice)?;
        misbehave::launch(queue, &mut out, 0)?;
        queue.event()?;
        misbehave::launch(queue, &mut out, 1)?;
        faulted(queue.finish());
        queue.finish()
    });
}

#[test]
fn a_fault_follows_its_data_to_other_queues_and_only_there() {
    each_queue(|queue| {
        let [second, third, apart] = [(); 3].map(|()| queue.engine().create_queue().unwrap());
        let (unrelated, mut copy) = (vector(&apart, [7]), UsmVec::zeroed(&second, 3)?);
        apart.finish()?;
        second.finish()?;
        let out = fault_on(queue, OnDevice)?;
        copy.copy_from(&out)?;
        assert_eq!(unrelated.get(0)?, 7);
        faulted(copy.view().on(&third)?.to_vec());
        queue.finish()?;

        let mut orphan = fault_on(&queue.engine().create_queue()?, OnDevice)?;
        orphan.set_queue(queue)?;
        faulted(orphan.to_vec());
        Ok(())
    });
}

#[test]
fn other_items_finish_and_the_faulting_one_keeps_its_earlier_stores() {
    each_style(|queue| {
        let len = many(queue);
        let (at, mut out) = (
            vector(queue, (0..len as u32).map(|i| if i % 401 == 7 { !0 } else { i % 2 })),
            UsmVec::zeroed(queue, len)?,
        );
        look_up::launch(queue, &mut out, &at, &vector(queue, [10, 20]))?;
        faulted(out.wait());
        assert!(out.to_vec()?.into_iter().eq((0..len).map(|i| if i % 401 == 7 { 1 } else { [11, 21][i % 2] })));
        look_up::launch(queue, &mut out, &at, &UsmVec::new(queue)?)?;
        faulted(out.wait());
        assert!(out.to_vec()?.into_iter().all(|value| value == 1));
        Ok(())
    });
}

#[xpu::function]
fn misbehave_in(how: u32, zero: u32) -> u32 {
    let mut array = [1, 2, 3];
    match how {
        0 => 1 / zero,
        1 => 1 % zero,
        2 => array[3 + zero as usize],
        3 => array[2..1 + zero as usize].len() as u32,
        4 => array[..=usize::MAX - zero as usize][0],
        5 => array[1..][2 + zero as usize],
        6 => {
            assert!(zero > 0);
            1
        }
        7 => {
            assert_eq!(zero, 1, "zero is {zero}");
            1
        }
        8 => panic!("gave up"),
        9 => unreachable!(),
        10 => zero.ilog2(),
        11 => (zero as i32 - 1).isqrt() as u32,
        12 => 1.0f32.clamp(2.0, zero as f32) as u32,
        13 => {
            for i in (0..3).step_by(zero as usize) {
                array[i] = 0;
            }
            array[0]
        }
        14 => 5u32.div_ceil(zero),
        15 if array[3 + zero as usize] > 0 => 1,
        _ => 5u32.rem_euclid(zero),
    }
}

#[xpu::kernel]
fn misbehave(#[item] out: &mut u32, how: u32) {
    *out = misbehave_in(how, *out & 0x8000);
}

#[test]
fn each_kind_of_fault_says_what_it_is() {
    let (division, index, range) = ("division by zero", "index out of range", "slice range");
    let messages = [division, division, index, range, range, index, "assertion failed: zero > 0", "zero is 0"];
    let more =
        ["gave up", "unreachable", "logarithm", "square root", "`clamp`", "`step_by`", division, index, division];
    each_default_queue(|queue| {
        let mut out = vector(queue, [5]);
        for (how, message) in (0..).zip(messages.into_iter().chain(more)) {
            misbehave::launch(queue, &mut out, how)?;
            refused(out.get(0), ErrorKind::Fault, &["`misbehave`", "faults.rs:", message]);
            assert_eq!(out.get(0)?, 5);
        }
        Ok(())
    });
}

#[test]
#[should_panic(expected = "zero is 0")]
fn in_ordinary_rust_a_fault_is_a_panic() {
    misbehave_in(7, 0);
}

/// Each index moves in even steps, so it is checked before its loop, where that can show that all rounds are in range.
#[xpu::function]
#[rustfmt::skip]
fn stride_through(how: u8, table: &[u32], first: usize, step: usize, rounds: usize) -> u32 {
    let mut sum = 0;
    match how {
        0 => for n in 0..rounds { sum = sum * 3 + table[first + n * step] },
        1 => for n in (0..rounds).rev() { sum = sum * 3 + table[first - step * n] },
        2 => for n in first as u8..rounds as u8 { sum = sum * 3 + table[(n * step as u8) as usize] },
        3 => for n in -2..rounds as i32 { sum = sum * 3 + table[(n * step as i32 + first as i32) as usize] },
        4 => for n in 0..rounds { sum = sum * 3 + table[(n * step).saturating_sub(first)] },
        5 => for n in 0..rounds { sum = sum * 3 + table[(first + n).min(step)] },
        _ => for n in 0..rounds { sum = sum * 3 + table[step.max(first - n) + n] },
    }
    sum
}

#[xpu::kernel]
fn stride(#[item] out: &mut [u32; 2], #[item] [how, first, step, rounds]: [usize; 4], table: &[u32]) {
    *out = [stride_through(how as u8, table, first, step, rounds), 1];
}

#[xpu::kernel]
fn blur(#[item] out: &mut u32, #[index] i: usize, x: &[u32], far: u32) {
    *out = x[i.saturating_sub(2)] + 3 * x[(i + 1).min(x.len() - 1)] + 5 * x[i + far as usize];
}

#[test]
fn checks_that_are_made_before_a_loop_miss_nothing() {
    let edges = [0, 1, 2, 4, 8, 9, 10, 128, 255, 1 << 31, 1 << 32, 1 << 63, !0 - 1, !0];
    let mut cases = Vec::new();
    for (how, rounds) in (0..7).flat_map(|how| [0, 1, 2, 3, 5, 10].map(|rounds| (how, rounds))) {
        cases.extend(edges.iter().flat_map(|&first| edges.map(|step| [how, first, step, rounds])));
    }
    let run = |queue: &Queue, cases: &[[usize; 4]]| {
        let mut out = UsmVec::zeroed(queue, cases.len())?;
        stride::launch(queue, &mut out, &vector(queue, cases.to_vec()), vector(queue, 1..20).slice(5..15)?)?;
        refused(out.wait(), ErrorKind::Fault, &["stride"]);
        out.to_vec()
    };
    let host = xpu::host::device().open().unwrap().create_queue().unwrap();
    // Each loop has a form with checks, which is not worth unrolling, and one without.
    assert_eq!(stride::opencl_c(host.device()).unwrap().matches("#pragma unroll 1").count(), 7);
    each_default_queue(|queue| {
        let cases = Vec::from_iter(cases.iter().copied().step_by(if is_slow(queue.device()) { 5 } else { 1 }));
        let outcomes = run(queue, &cases)?.into_iter().zip(run(&host, &cases)?);
        assert_eq!(cases.iter().zip(outcomes).find(|(_, (found, expected))| found != expected), None);
        Ok(())
    });
    each_style(|queue| {
        let (len, far) = (many(queue).next_multiple_of(2048), 1025);
        let mut out = UsmVec::zeroed(queue, len)?;
        blur::launch(queue, &mut out, &vector(queue, 0..len as u32), far as u32)?;
        refused(out.wait(), ErrorKind::Fault, &["blur"]);
        let expected =
            (0..len).map(|i| if i + far < len { i.saturating_sub(2) + 3 * (i + 1) + 5 * (i + far) } else { 0 });
        assert!(out.to_vec()?.into_iter().eq(expected.map(|sum| sum as u32)));
        Ok(())
    });
}

#[xpu::kernel]
fn normalise(group: &mut Group, #[row] out: &mut [u32], #[row] at: &[u32], table: &[u32], stage: u32) {
    let bad = at[0] == 1;
    assert!(!bad || stage != 0);
    let total = group.sum(at.len(), |i| if stage == 1 { table[at[i] as usize] } else { 1 });
    let most = group.reduce(at.len(), 0, |i| at[i], |a, b| a.max(b) / u32::from(stage != 2 || a.max(b) < 9));
    let shared = group.array::<u32, 40>(|i| if stage == 3 && bad { table[i] } else { 0 });
    group.update(out, |i, _| if stage == 4 && bad { table[i] } else { total + most + shared[i % 40] });
    out[0] = 77;
}

#[test]
fn lanes_that_fault_still_reach_their_barriers() {
    each_style(|queue| {
        for (width, stage) in [20, 1500].into_iter().flat_map(|width| (0..5).map(move |stage| (width, stage))) {
            // Only the middle row of five is bad, and only one of its lanes has the bad index.
            let at = (0..5 * width)
                .map(|i| [(2 * width, 1), (2 * width + 13, 9)].iter().find(|bad| bad.0 == i).map_or(0, |bad| bad.1));
            let mut out = UsmVec::zeroed(queue, 5 * width)?;
            normalise::launch(
                queue,
                out.rows_mut(width)?,
                vector(queue, at).rows(width)?,
                &vector(queue, [1, 1]),
                stage,
            )?;
            refused(out.wait(), ErrorKind::Fault, &["normalise"]);
            let found = out.to_vec()?;
            let ends = Vec::from_iter(found.chunks(width).map(|row| (row[0] == 77, row[width - 1] as usize)));
            assert_eq!(ends, [(true, width), (true, width), (false, 0), (true, width), (true, width)], "stage {stage}");
        }
        Ok(())
    });
}
