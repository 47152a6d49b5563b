//! Code inside a batch means what it means outside. Each test makes several passes, since CUDA replays from the second.

use std::{panic::AssertUnwindSafe, thread};

use xpu::{Error, ErrorKind::*, Result, prelude::*};

use crate::{kernels::Add, support::*};

const PASSES: u32 = 5;

#[test]
fn temporaries_scalars_views_and_lengths_may_change_at_each_pass() {
    each_queue(|queue| {
        let (add, step) = (Add::new(queue)?, queue.engine().alignment() / 4);
        let (mut values, mut model) = (UsmVec::new(queue)?, Vec::new());
        for pass in 0..PASSES {
            let start = pass as usize % 2 * step;
            queue.batch(|| {
                values.resize(values.len() + 2 * step, pass)?;
                for layer in 0..20 {
                    let mut temporary = UsmVec::filled(queue, values.len() - start, layer)?;
                    add.run(queue, &mut temporary, values.slice(start..)?, pass)?;
                    add.run(queue, values.slice_mut(start..)?, &temporary, 1)?;
                }
                Ok(())
            })?;
            model.resize(values.len(), pass);
            for layer in 0..20 {
                model[start..].iter_mut().for_each(|x| *x = x.wrapping_mul(2).wrapping_add(layer + pass + 1));
            }
        }
        assert!(values.to_vec()? == model);
        Ok(())
    });
}

#[test]
fn waits_other_queues_and_other_threads_see_what_is_held() {
    each_threaded_queue(|queue| {
        let (add, other) = (Add::new(queue)?, queue.engine().create_queue()?);
        let (mut sum, one) = (UsmVec::zeroed_in(queue, 1, Shared)?, UsmVec::filled(queue, 1, 1)?);
        for base in (0..PASSES).map(|pass| 6 * pass) {
            queue.batch(|| {
                add.run(queue, &mut sum, &one, 0)?;
                assert_eq!(sum.get(0)?, base + 1);
                add.run(queue, &mut sum, &one, 0)?;
                assert_eq!(sum.as_slice()?, [base + 2]);
                add.run(queue, &mut sum, &one, 0)?;
                other.batch(|| add.run(&other, &mut sum, &one, 0).and(add.run(queue, &mut sum, &one, 0)))?;
                let elsewhere = || queue.batch(|| add.run(queue, &mut sum, &one, 0)).and(sum.view().on(&other)?.get(0));
                assert_eq!(thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?, base + 6);
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn an_error_or_a_panic_ends_a_batch_and_what_it_had_enqueued_runs() {
    each_default_queue(|queue| {
        let (add, one) = (Add::new(queue)?, UsmVec::filled(queue, 1, 1)?);
        let mut sum = UsmVec::zeroed(queue, 1)?;
        for _ in 0..PASSES {
            let failed = queue.batch(|| add.run(queue, &mut sum, &one, 0).and(Err::<(), _>(Error::new(Io, "mine"))));
            refused(failed, Io, &["mine"]);
            let panics =
                || queue.batch(|| add.run(queue, &mut sum, &one, 9).map(|()| std::panic::resume_unwind(Box::new(()))));
            assert!(std::panic::catch_unwind::<_, Result<()>>(AssertUnwindSafe(panics)).is_err());
        }
        assert_eq!(sum.get(0)?, 11 * PASSES);
        Ok(())
    });
}

#[test]
fn a_batch_waits_for_nothing_and_its_kernel_and_memory_may_be_dropped_inside() {
    each_threaded_queue(|queue| {
        let mut sum = UsmVec::zeroed(queue, 1)?;
        let adds = (0..PASSES).map(|_| Add::new(queue)).collect::<Result<Vec<_>>>()?;
        while_stalled(queue, || {
            adds.into_iter().try_for_each(|add| {
                queue.batch(|| {
                    let one = UsmVec::filled(queue, 1, 1)?;
                    (0..300).try_for_each(|_| add.run(queue, &mut sum, &one, 0))?;
                    drop((add, one));
                    Ok(())
                })
            })
        })?;
        assert_eq!(sum.get(0)?, 300 * PASSES);
        Ok(())
    });
}

#[test]
fn counters_count_commands_waits_and_graphs() {
    each_default_queue(|first| {
        let (add, mut sum, one) = (Add::new(first)?, UsmVec::zeroed(first, 1)?, UsmVec::filled(first, 1, 1)?);
        first.finish()?;
        let queue = &first.engine().create_queue()?;
        [0, 0, 0, 1].into_iter().try_for_each(|n| queue.batch(|| add.run(queue, &mut sum, &one, n)))?;
        assert_eq!(sum.view().on(queue)?.get(0)?, 5);
        queue.finish()?;
        let counters = queue.counters();
        assert_eq!([counters.launches(), counters.fills(), counters.copies(), counters.waits()], [4, 0, 1, 2]);
        let graphs = u64::from(queue.device().backend() == xpu::BackendId::CUDA);
        assert_eq!([counters.batches_built(), counters.batches_reused(), counters.batches_patched()], [graphs; 3]);
        Ok(())
    });
}
