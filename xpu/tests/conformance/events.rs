//! Polling, waiting, awaiting and timing.

use std::{
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use xpu::{ErrorKind::*, QueueOptions, prelude::*};

use crate::{kernels::Add, support::*};

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn an_event_covers_only_the_commands_before_it() {
    each_default_queue(|queue| {
        let mut values = UsmVec::filled_in(queue, 4, 1u8, Shared)?;
        let before = queue.event()?;
        let after = while_stalled(queue, || {
            before.wait()?;
            values.fill(2)?;
            assert!(before.is_complete()?);
            queue.event()
        })?;
        while !after.is_complete()? {
            std::thread::yield_now();
        }
        assert_eq!(values.as_slice()?, [2; 4]);
        Ok(())
    });
}

#[test]
fn futures_are_woken_in_the_order_of_their_events_whichever_was_polled_first() {
    each_threaded_queue(|queue| {
        let (first_gate, first) = (queue.hold()?, queue.event()?);
        let (second_gate, second) = (queue.hold()?, queue.event()?);
        let mut futures = [pin!(second), pin!(first)];
        let wakers = futures.each_mut().map(|future| {
            let (sender, woken) = mpsc::channel();
            assert!(future.as_mut().poll(&mut Context::from_waker(&Arc::new(Signal(sender)).into())).is_pending());
            woken
        });
        for (gate, index) in [(first_gate, 1), (second_gate, 0)] {
            assert!(wakers[0].try_recv().is_err());
            gate.open()?;
            wakers[index].recv_timeout(Duration::from_secs(60)).unwrap();
            let polled = futures[index].as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(matches!(polled, Poll::Ready(Ok(()))));
        }
        Ok(())
    });
}

#[test]
fn a_profiling_queue_times_its_commands_in_order() {
    each_queue(|plain| {
        let queue = &plain.engine().create_queue_with(&QueueOptions::new().profiling(true))?;
        let (add, x) = (Add::new(queue)?, UsmVec::from_slice(queue, &[1; 20_000])?);
        let mut y = UsmVec::filled(queue, x.len(), 2)?;
        let fill = queue.event()?;
        add.run(queue, &mut y, &x, 0)?;
        let (fill, launch) = (fill.times()?, queue.event()?.times()?);
        assert!(fill.start() <= launch.start() && launch.elapsed() > Duration::ZERO, "{fill:?} {launch:?}");
        assert!(launch.end() - fill.start() < Duration::from_secs(120));
        assert_eq!(y.get(19_999)?, 3);
        refused(plain.event()?.times(), InvalidInput, &["profiling"]);
        Ok(())
    });
}

#[test]
fn a_panic_in_a_host_kernel_fails_its_queue_and_no_other() -> xpu::Result<()> {
    let engine = xpu::host::device().open()?;
    let (queue, other) = (engine.create_queue()?, engine.create_queue()?);
    let kernel = engine.build(Source::new().host_kernel("k", |_: &NdRange, x: &mut [u8]| x[9] = 0))?.kernel("k")?;
    let mut values = UsmVec::<u8>::zeroed(&queue, 1)?;
    // SAFETY: a host kernel is safe Rust.
    unsafe { kernel.launch(&queue, 1, (&mut values,)) }?;
    refused(values.to_vec(), DeviceLost, &["panicked", "out of bounds"]);
    refused(values.fill(1), DeviceLost, &["the queue has failed"]);
    drop(values);
    assert_eq!(UsmVec::filled(&other, 2, 5u8)?.to_vec()?, [5, 5]);
    Ok(())
}
