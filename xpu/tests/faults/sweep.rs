//! Fails each driver call of a workload in turn, with the same checks for every backend.

use std::{collections::BTreeMap, env, process, sync::mpsc, thread, time::Duration};

use xpu::{Buffer, ErrorKind, MemoryKind, QueueOptions, Result};

use crate::{
    driver::{Failure::*, *},
    support::*,
    workload::{self, Run, bystander_works},
};

/// What poisoned queues keep adds up, so a process makes only this many runs.
const RUNS_PER_CHILD: usize = 150;

/// Calls whose failure has nobody to tell.
const RELEASES: [&str; 4] = ["Release", "Free", "Destroy", "Unload"];
/// Calls that tell how far a queue has come. After one has failed the queue may be poisoned, also in a drop.
const WAITS: [&str; 18] = [
    "clFinish",
    "clFlush",
    "clWaitForEvents",
    "clGetEventInfo",
    "clEnqueueMarker",
    "clSetUserEventStatus",
    "zeEventPoolCreate",
    "zeEventCreate",
    "zeEventHost",
    "zeEventQueryStatus",
    "zeCommandListAppendBarrier",
    "zeCommandListHostSynchronize",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventQuery",
    "cuStreamQuery",
    "Synchronize",
    // A drop ends a mapping, and leaks the memory if it cannot.
    "Unmap",
];
/// Calls that xpu can do without: optional queries, graphs, and the steps of an allocation, which a pool tries again.
const DISPENSABLE: [&str; 10] = [
    "clGetDeviceInfo",
    "Properties",
    "BuildLog",
    "Alloc",
    "clCreateBuffer",
    "Fill",
    "clCreateCommandQueue",
    "Map",
    "cuMemset",
    "cuGraph",
];

/// Calls that load a cached program. After one has failed, that is built from its source.
const LOADS: [&str; 5] = ["Program", "zeModule", "CreateKernel", "KernelCreate", "GetKernel"];

/// Ends the process if it is not dropped in time.
fn watchdog(what: String) -> mpsc::Sender<()> {
    let (done, waiting) = mpsc::channel();
    thread::spawn(move || {
        if waiting.recv_timeout(Duration::from_secs(60)) == Err(mpsc::RecvTimeoutError::Timeout) {
            say(&format!("{what} hangs"));
            process::abort();
        }
    });
    done
}

/// Runs `workload` with one call failing, and checks all that followed. Gives `None` if it made fewer calls.
fn trial(
    driver: &Driver,
    call: u64,
    failure: Failure,
    workload: impl Fn(&mut Run) -> Result<()>,
) -> Option<&'static str> {
    let _watchdog = watchdog(format!("{failure:?} at call {call}"));
    let (before, mut run) = (driver.recover().live, Run::default());
    driver.fail(call, failure);
    let outcome = workload(&mut run);
    let Report { failed, live, .. } = driver.recover();
    let kept: BTreeMap<_, _> = live.iter().map(|(kind, count)| (&**kind, count - before[kind])).collect();
    let story = format!("{failure:?} at call {call}, {failed:?}: {:?}, then {outcome:?}; kept {kept:?}", run.errors);
    let errors: Vec<_> = run.errors.iter().chain(outcome.as_ref().err()).collect();
    let leaks = kept.values().any(|&count| count != 0);
    let Some(failed) = failed else {
        assert!(errors.is_empty() && !leaks, "{story}");
        return None;
    };
    let is = |names: &[&str]| names.iter().any(|name| failed.contains(name));

    let expected = if failure == DeviceLost { ErrorKind::DeviceLost } else { ErrorKind::OutOfMemory };
    // `clSVMAlloc` has no status, so its failure always reads as a lack of memory.
    let is_true = |error: &&xpu::Error| error.kind() == expected || error.to_string().contains("clSVMAlloc");
    assert!(errors.iter().all(is_true), "a misleading error: {story}");
    let is_dispensable = is(&DISPENSABLE) || run.loads_programs && is(&LOADS);
    assert!(!errors.is_empty() || is(&RELEASES) || is(&WAITS) || is_dispensable, "an unnoticed failure: {story}");

    let may_poison = failure == DeviceLost || is(&WAITS) || run.failed_behind_gate;
    assert!(may_poison || outcome.is_ok(), "a second try failed too: {story}");
    assert!(may_poison || !leaks, "a leak: {story}");
    if leaks {
        let holders = ["queues", "lists", "allocations"].iter().filter_map(|kind| kept.get(kind));
        assert!(holders.sum::<i64>() > 0, "a leak with no poisoned queue: {story}");
        assert!(!run.odd_buffer_is_idle || kept["bytes"] % 2 == 0, "idle memory was kept: {story}");
    }
    Some(match (outcome.is_err(), errors.is_empty()) {
        (true, _) => "ended with an error",
        (false, false) => "gave an error and then the right result",
        (false, true) => "gave the right result",
    })
}

/// In a child, makes the trials that the parent has asked for, and checks after each that another engine works on.
fn trials(workload: impl Fn(&mut Run) -> Result<()>) {
    let (driver, first) = (Driver::open(), env::var("FIRST_CALL").unwrap().parse::<u64>().unwrap());
    let failure = if env::var("FAILURE").unwrap() == "DeviceLost" { DeviceLost } else { OutOfMemory };
    let bystander = backend().devices()[0].open().unwrap().create_queue().unwrap();
    bystander_works(&bystander, 0);
    assert_eq!(trial(&driver, 0, failure, &workload), None);
    for call in (first..).take(RUNS_PER_CHILD) {
        let Some(outcome) = trial(&driver, call, failure, &workload) else { return };
        bystander_works(&bystander, call as u32);
        println!("\ntrial: {outcome}");
    }
}

/// In the parent, starts children until one has passed the workload's last call.
fn sweep(name: &str, variables: &[(&str, String)]) {
    for failure in [OutOfMemory, DeviceLost] {
        let (mut outcomes, mut runs) = (BTreeMap::<String, usize>::new(), 0);
        for children in 1.. {
            let mut child = failable_child();
            child.env("FIRST_CALL", (1 + runs).to_string()).env("FAILURE", format!("{failure:?}"));
            for outcome in run_child(child.envs(variables.to_vec())).lines().filter_map(|l| l.strip_prefix("trial: ")) {
                *outcomes.entry(outcome.into()).or_default() += 1;
                runs += 1;
            }
            if runs < children * RUNS_PER_CHILD {
                break;
            }
        }
        say(&format!("{name}, {failure:?} at {runs} calls: {outcomes:?}"));
        assert!(outcomes.keys().any(|outcome| outcome.contains("error")), "no failure reached the workload");
    }
}

#[test]
fn any_call_of_a_computation_may_fail() {
    if is_child() {
        let device = &backend().devices()[0];
        let route = device.memory_routes()[env::var("ROUTE").unwrap().parse::<usize>().unwrap()];
        let binary = workload::compile(&device.open().unwrap()).unwrap();
        trials(|run| run.compute(device, route, &binary));
    } else if failable_backend().is_some() {
        for (index, route) in devices()[0].memory_routes().iter().enumerate() {
            sweep(&format!("computing on {route:?}"), &[("ROUTE", index.to_string())]);
        }
    }
}

#[test]
fn any_call_of_a_build_may_fail() {
    if is_child() {
        trials(|run| run.build(&backend().devices()[0]));
    } else if failable_backend().is_some() {
        sweep("building", &[]);
    }
}

#[test]
fn any_call_of_a_rust_kernel_may_fail() {
    if is_child() {
        trials(|run| run.launch(&backend().devices()[0]));
    } else if setup() == "cuda-stub" {
        skip("it needs a kernel to run");
    } else if failable_backend().is_some() {
        sweep("a kernel in Rust", &[]);
    }
}

/// The threads' calls fall in another order each time, so a number is not always the same call.
#[test]
fn any_call_of_several_threads_may_fail() {
    if is_child() {
        trials(|run| run.launch_on_threads(&backend().devices()[0]));
    } else if ["pocl", "ze-cpu"].contains(&&*setup()) {
        sweep("kernels on threads", &[]);
    } else {
        skip("it runs once for each backend that has kernels, on pocl and ze-cpu");
    }
}

/// Discovery happens once, so each trial needs a process.
#[test]
fn any_call_of_discovery_may_fail() {
    if is_child() {
        let driver = Driver::open();
        let failure = if env::var("FAILURE").unwrap() == "DeviceLost" { DeviceLost } else { OutOfMemory };
        let _watchdog = watchdog("discovery".into());
        driver.fail(env::var("CALL").unwrap().parse().unwrap(), failure);
        let (status, report) = (backend().status(), driver.recover());
        match status {
            Ok(()) => bystander_works(&backend().devices()[0].open().unwrap().create_queue().unwrap(), 1),
            // After an optional query has lost the device, it is a later call that reports it.
            Err(error) if failure == DeviceLost => assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}"),
            Err(error) => assert_eq!(error.operation(), Some(&*report.failed.unwrap()), "{error}"),
        }
        bystander_works(&xpu::host::device().open().unwrap().create_queue().unwrap(), 1);
        println!("\ncalls: {}", report.calls);
    } else if failable_backend().is_some() {
        let run = |call: u64, failure: Failure| {
            run_child(failable_child().env("CALL", call.to_string()).env("FAILURE", format!("{failure:?}")))
        };
        let calls = run(0, OutOfMemory).lines().find_map(|line| line.strip_prefix("calls: ")?.parse().ok()).unwrap();
        let runs = (1..=calls).flat_map(|call| [OutOfMemory, DeviceLost].map(|failure| run(call, failure))).count();
        say(&format!("discovery, {runs} failures among {calls} calls"));
        assert!(runs > 0);
    }
}

#[test]
fn a_failed_download_is_done_with_its_slice_on_return() {
    if !is_child() {
        return failable_backend().into_iter().for_each(|_| drop(run_child(&mut failable_child())));
    }
    let driver = Driver::open();
    for profiling in [false, true] {
        for call in 1.. {
            let engine = backend().devices()[0].open().unwrap();
            let queue = engine.create_queue_with(&QueueOptions::new().profiling(profiling)).unwrap();
            let (buffer, mut bytes) = (Buffer::new(&queue, MemoryKind::Device, 64).unwrap(), [1; 64]);
            let stall = stall(&queue);
            driver.fail(call, OutOfMemory);
            let outcome = queue.read(&mut bytes, buffer.span());
            let failed = driver.recover().failed;
            bytes.fill(2);
            drop(stall);
            // A poisoned queue cannot be waited for.
            thread::sleep(Duration::from_millis(100));
            assert_eq!(*std::hint::black_box(&mut bytes), [2; 64], "{failed:?} gave {outcome:?}");
            if failed.is_none() {
                break;
            }
        }
    }
}
