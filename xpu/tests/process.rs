//! The threads that xpu starts, and forked children. Each test has a process to itself.

#![cfg(target_os = "linux")]

#[path = "conformance/kernels.rs"]
#[allow(dead_code, reason = "the conformance suite uses the rest")]
mod kernels;
mod support;

use std::{
    fs,
    pin::Pin,
    task::{Context, Waker},
    thread,
    time::{Duration, Instant},
};

use support::*;
use xpu::{ErrorKind::*, Result, prelude::*};

fn alone(test: impl FnOnce()) {
    if is_child() { test() } else { drop(run_child(&mut child())) }
}

fn threads_named(name: &str) -> usize {
    let names =
        fs::read_dir("/proc/self/task").unwrap().filter_map(|task| fs::read(task.ok()?.path().join("comm")).ok());
    names.filter(|found| found.starts_with(name.as_bytes())).count()
}

#[track_caller]
fn expect_threads(name: &str, count: usize) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while threads_named(name) != count {
        assert!(Instant::now() < deadline, "there are {} threads named {name}", threads_named(name));
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn awaited_events_share_one_thread_that_ends_with_them() {
    alone(|| {
        each_threaded_queue(|queue| {
            let _gate = queue.hold()?;
            let mut events = (0..100).map(|_| queue.event()).collect::<Result<Vec<_>>>()?;
            for event in events.iter_mut().rev() {
                assert!(Pin::new(event).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            expect_threads("xpu-waker", 1);
            drop(events);
            expect_threads("xpu-waker", 0);
            Ok(())
        });
    });
}

#[test]
fn a_failed_host_queue_keeps_no_thread() {
    alone(|| {
        let queue = xpu::host::device().open().unwrap().create_queue().unwrap();
        expect_threads("xpu-host-queue", 1);
        kernels::fail_while_reading(&queue, &UsmVec::filled(&queue, 4, 0).unwrap()).unwrap();
        refused(queue.finish(), DeviceLost, &["panicked"]);
        expect_threads("xpu-host-queue", 0);
    });
}

#[test]
fn a_forked_child_is_told_why_it_cannot_use_its_parents_queue() {
    alone(|| {
        each_default_queue(|queue| {
            let mut values = UsmVec::filled(queue, 1 << 20, 3u32)?;
            assert_eq!(values.sum()?, 3 << 20);
            // SAFETY: the child never returns into the test harness, and no other thread of ours holds a lock.
            let child = unsafe { libc::fork() };
            if child == 0 {
                // SAFETY: it has no preconditions.
                unsafe { libc::alarm(20) };
                let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
                    refused(values.fill(1), Unsupported, &["fork"]);
                    refused(values.to_vec(), Unsupported, &["fork"]);
                    drop(values);
                    // The host has no driver, so a new queue works there.
                    let sum = || UsmVec::filled(&queue.engine().create_queue()?, 1 << 20, 1u32)?.sum();
                    match is_host(queue.device()) {
                        true => assert_eq!(sum().unwrap(), 1 << 20),
                        false => [sum().map(drop), queue.device().open().map(drop)]
                            .into_iter()
                            .for_each(|outcome| refused(outcome, Unsupported, &["fork"])),
                    }
                }));
                // SAFETY: it has no preconditions.
                unsafe { libc::_exit(checked.is_err().into()) };
            }
            let mut status = -1;
            // SAFETY: `status` is writable.
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
            assert_eq!(values.sum()?, 3 << 20);
            Ok(())
        });
    });
}
