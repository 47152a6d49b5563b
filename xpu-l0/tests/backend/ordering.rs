//! Order within and between queues, events, and their times.

use std::time::{Duration, Instant};

use xpu_core::{Buffer, MemoryKind, QueueOptions};

use crate::{
    harness::is_child,
    setup::{Child, executing_device, first_device, runs_on, words},
};

const STEP: &str = "kernel void step_on(global uint* x, uint n) { x[get_global_id(0)] = x[get_global_id(0)] * 3 + n; }";

#[test]
fn fills_launches_and_copies_run_in_the_order_given() {
    let Some(device) = executing_device() else { return };
    let engine = device.open().unwrap();
    let step = engine.build(STEP).unwrap().kernel("step_on").unwrap();
    for profiling in [false, true] {
        let queue = engine.create_queue_with(&QueueOptions::new().profiling(profiling)).unwrap();
        let gate = queue.hold().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| Buffer::new(&queue, MemoryKind::Device, 256).unwrap());
        queue.fill(first.span_mut(), &1u32.to_ne_bytes()).unwrap();
        for n in 0..10u32 {
            // SAFETY: the kernel touches one word for each of 64 items.
            unsafe { step.launch_untyped(&queue, 64, (&mut first, n)) }.unwrap();
            queue.copy(second.span_mut(), first.span()).unwrap();
            std::mem::swap(&mut first, &mut second);
        }
        gate.open().unwrap();
        assert_eq!(words(&queue, &first), [(0..10).fold(1, |x, n| x * 3 + n); 64]);
    }
}

#[test]
fn a_second_queue_waits_for_the_first() {
    let Some(device) = executing_device() else { return };
    let engine = device.open().unwrap();
    let (first, second) = (engine.create_queue().unwrap(), engine.create_queue().unwrap());
    let mut source = Buffer::new(&first, MemoryKind::Device, 8).unwrap();
    let mut target = Buffer::new(&second, MemoryKind::Shared, 8).unwrap();
    let gate = first.hold().unwrap();
    first.fill(source.span_mut(), &[9]).unwrap();
    second.copy(target.span_mut(), source.span()).unwrap();
    let copied = second.event().unwrap();
    std::thread::sleep(Duration::from_millis(80));
    assert!(!copied.is_complete().unwrap());
    gate.open().unwrap();
    assert_eq!(target.host_bytes().unwrap(), [9; 8]);
}

#[test]
fn event_pools_grow_and_their_events_are_recycled() {
    if is_child() {
        let queue = first_device().open().unwrap().create_queue().unwrap();
        for _ in 0..10 {
            let gate = queue.hold().unwrap();
            // From here on the driver holds the queue, and so has every event.
            queue.with_native((), drop).unwrap();
            let events: Vec<_> = (0..300).map(|_| queue.event().unwrap()).collect();
            assert!(events.iter().all(|event| !event.is_complete().unwrap()), "a recycled event was not reset");
            gate.open().unwrap();
            queue.finish().unwrap();
        }
        std::mem::forget(queue);
    } else if runs_on("ze-cpu") {
        let child = Child::run(&[]);
        // One round's events, and a few for the waits. The gate's has a pool of its own.
        assert!(child.count("pools") == 4 && (300..310).contains(&child.count("events")));
    }
}

#[test]
fn launches_that_nobody_waits_for_take_no_events() {
    if is_child() {
        let queue = first_device().open().unwrap().create_queue().unwrap();
        let step = queue.engine().build(STEP).unwrap().kernel("step_on").unwrap();
        let mut buffer = Buffer::new(&queue, MemoryKind::Device, 4).unwrap();
        for _ in 0..20_000 {
            // SAFETY: the kernel touches one word.
            unsafe { step.launch_untyped(&queue, 1, (&mut buffer, 1u32)) }.unwrap();
        }
        assert_eq!(words(&queue, &buffer), [(0..20_000).fold(0u32, |x, _| x.wrapping_mul(3).wrapping_add(1))]);
        std::mem::forget(queue);
    } else if runs_on("ze-cpu") {
        assert_eq!(Child::run(&[]).count("events"), 1);
    }
}

#[test]
fn fills_stay_right_once_the_driver_is_given_no_more_patterns() {
    let Some(device) = executing_device() else { return };
    let queue = device.open().unwrap().create_queue().unwrap();
    let mut buffer = Buffer::new(&queue, MemoryKind::Device, 64).unwrap();
    (1..=300u32).for_each(|value| queue.fill(buffer.span_mut(), &value.to_ne_bytes()).unwrap());
    assert_eq!(words(&queue, &buffer), [300; 16]);
}

#[test]
fn device_times_follow_the_host_clock_across_a_wrap() {
    if is_child() {
        let queue = first_device().open().unwrap().create_queue_with(&QueueOptions::new().profiling(true)).unwrap();
        let mut buffer = Buffer::new(&queue, MemoryKind::Device, 1 << 20).unwrap();
        let mut fill = || {
            queue.fill(buffer.span_mut(), &[1]).unwrap();
            queue.event().unwrap().times().unwrap()
        };
        let (started, pause) = (Instant::now(), Duration::from_millis(600));
        let first = fill();
        std::thread::sleep(pause);
        let gap = fill().start() - first.end();
        assert!(first.elapsed() > Duration::ZERO && gap >= pause && gap <= started.elapsed(), "{first:?}, {gap:?}");
    } else if runs_on("ze-cpu") {
        Child::run(&[]);
    }
}
