//! Batches as graphs: what is built, patched and reused, and that the driver gets the same launches either way.

use xpu_core::{Buffer, ErrorKind::*, Kernel, MemoryKind, Null, Queue, Result, Source};

use crate::{launches::PTX, setup::*};

/// Kernels with a module each.
fn stores(queue: &Queue, count: usize) -> Result<Vec<Kernel>> {
    let store = |index| {
        let name = format!("store{index}");
        queue.engine().build(Source::new().ptx(&PTX.replace("store", &name)).uncached())?.kernel(&name)
    };
    (0..count).map(store).collect()
}

/// The graphs built, patched and reused.
fn counts(queue: &Queue) -> [u64; 3] {
    let counters = queue.counters();
    [counters.batches_built(), counters.batches_patched(), counters.batches_reused()]
}

#[test]
fn a_sequence_is_built_when_it_comes_again_and_then_reused_or_patched() {
    on_any(|queue| {
        let (kernels, mut out) = (stores(queue, 2)?, Buffer::new(queue, MemoryKind::Device, 16)?);
        let mut pass = |value: u32| {
            // SAFETY: each kernel writes the two words of its half.
            queue.batch(|| unsafe {
                kernels[0].launch(queue, 1, (out.span_mut().slice(0..8)?, 1u8, [0, 0, 2u32]))?;
                queue.batch(|| kernels[1].launch(queue, 1, (out.span_mut().slice(8..16)?, 3u8, [0, 0, value])))
            })?;
            assert!(is_stub() || contents::<u32>(queue, &out)? == [1, 2, 3, value]);
            Result::<_>::Ok(counts(queue))
        };
        assert_eq!([pass(4)?, pass(5)?, pass(5)?, pass(6)?], [[0, 0, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1]]);
        Ok(())
    });
}

#[test]
fn a_graph_keeps_neither_memory_nor_a_module_and_a_new_kernel_never_runs_an_old_one() {
    on_any(|queue| {
        // Another test fails a queue, which leaks its kernel's module.
        let modules = || is_stub().then(|| live("modules"));
        let before = modules();
        for round in 0..4u8 {
            let text = PTX.replace("st.v2", &format!("add.u32 a, a, {round}; st.v2"));
            let store = queue.engine().build(Source::new().ptx(&text).uncached())?.kernel("store")?;
            let mut out = Buffer::new(queue, MemoryKind::Device, 8)?;
            // SAFETY: the kernel writes two words.
            (0..3).try_for_each(|_| queue.batch(|| unsafe { store.launch(queue, 1, (&mut out, 0u8, [0; 3])) }))?;
            assert!(is_stub() || contents::<u32>(queue, &out)? == [round.into(), 0]);
            drop((store, out));
            queue.engine().wait_for_frees()?;
            assert_eq!(modules(), before);
        }
        assert_eq!(counts(queue), [4, 0, 4]);
        Ok(())
    });
}

#[test]
fn only_a_kernel_that_waits_by_itself_may_start_early() {
    on_stub(|queue| {
        let text = PTX.replace("ld.param.u64", ".reg .b32 %xpu_waits; ld.param.u64");
        let (waiting, plain) = (queue.engine().build(Source::new().ptx(&text))?.kernel("store")?, stores(queue, 1)?);
        let kernels = [&plain[0], &waiting, &waiting, &plain[0], &waiting];
        // SAFETY: nothing runs.
        let work = || kernels.iter().try_for_each(|kernel| unsafe { kernel.launch(queue, 1, (Null, 0u8, [0; 3])) });
        (0..3).try_for_each(|_| queue.batch(work))?;
        let are_early = Vec::from_iter(launches(queue).iter().map(|line| line.ends_with("early")));
        assert_eq!((are_early, counts(queue)), ([false, true, true, false, true].repeat(3), [1, 0, 1]));
        Ok(())
    });
}

#[test]
fn random_batches_give_the_driver_the_launches_that_plain_code_does() {
    on_stub(|queue| {
        let (kernels, plain) = (stores(queue, 3)?, queue.engine().create_queue()?);
        let mut scratch = Buffer::new(queue, MemoryKind::Device, 4)?;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            // A few shapes of batch come again and again, each time with some other sizes and arguments.
            let (shape, values) = (fastrand::Rng::with_seed(random.u64(..6)), random.fork());
            let mut work = |queue: &Queue| {
                let (mut shape, mut values) = (shape.clone(), values.clone());
                (0..shape.usize(..300)).try_for_each(|_| match shape.u8(..100) {
                    0 => queue.fill(scratch.span_mut(), &[1]),
                    1 => queue.event().map(drop),
                    which => {
                        let (items, value) = (1 + values.usize(..100) / 99, values.u8(..100) / 99);
                        // SAFETY: nothing runs.
                        unsafe { kernels[which as usize % 3].launch(queue, items, (Null, value, [0; 3])) }
                    }
                })
            };
            queue.batch(|| work(queue))?;
            work(&plain)?;
        }
        assert!(launches(queue) == launches(&plain));
        assert!(counts(queue).iter().all(|&count| count > 10), "{:?}", counts(queue));
        Ok(())
    });
}

#[test]
fn held_launches_are_sent_before_foreign_work_and_both_they_and_the_graphs_are_bounded() {
    on_stub(|queue| {
        let kernels = stores(queue, 2)?;
        // SAFETY: nothing runs.
        let launch = |which: usize| unsafe { kernels[which].launch(queue, 1, (Null, 0u8, [0; 3])) };
        let stream = queue.native();
        queue.batch(|| {
            (0..1000).try_for_each(|_| launch(0))?;
            let sent = queue.engine().create_queue()?.with_native((), |_| launches_on(stream).len())?;
            assert!((1000 - 128..1000).contains(&sent), "{sent}");
            assert_eq!(sent + queue.with_native((), launches_on)?.len(), 1000);
            Ok(())
        })?;
        // Each bit of a number picks a kernel, so each number is a new sequence.
        for number in (0..2000).flat_map(|number| [number; 2]) {
            queue.batch(|| (0..11).try_for_each(|bit| launch(number >> bit & 1)).and(queue.flush()))?;
        }
        assert!(counts(queue)[0] > 256 && live("graphs") <= 2 * 256, "{:?}", counts(queue));
        Ok(())
    });
}

#[test]
fn a_refused_graph_costs_only_speed_and_a_refused_launch_fails_the_queue() {
    on_stub(|queue| {
        let store = stores(queue, 1)?.remove(0);
        let failing = |call: u64, queue: &Queue| {
            queue.batch(|| {
                // SAFETY: nothing runs, and the stand-in's function has this type.
                unsafe {
                    store.launch(queue, 1, (Null, 0u8, [0; 3]))?;
                    driver().get::<extern "C" fn(u64, bool)>(b"test_fail_call").unwrap()(call, false);
                }
                Ok(())
            })
        };
        failing(0, queue)?;
        (1..=4).try_for_each(|call| failing(call, queue))?;
        assert_eq!((launches(queue).len(), counts(queue), live("graphs")), (5, [0; 3], 0));

        let doomed = queue.engine().create_queue()?;
        refused(failing(1, &doomed), OutOfMemory, &["the queue has failed", "in a batch"]);
        refused(doomed.finish(), OutOfMemory, &["in a batch"]);
        Ok(())
    });
}
