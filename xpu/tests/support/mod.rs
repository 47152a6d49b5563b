//! Which devices a test runs on, and how it stalls a queue.
//!
//! `scripts/with-driver` names a set-up in `XPU_TEST_DRIVER`, whose devices must then be there. Without that, tests
//! run on every device that is found, or on the one that `XPU_DEVICE` selects.

#![allow(dead_code, reason = "each test binary uses a part")]

mod harness;

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{LazyLock, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

pub(crate) use harness::*;
use xpu::{__private::Style, BackendId, EngineOptions, Error, ErrorKind, prelude::*};

/// The devices that execute commands.
pub(crate) fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        LazyLock::force(&DRIVER_LIST);
        let required = match setup().as_str() {
            "" if std::env::var_os("XPU_DEVICE").is_some() => return announce(vec![xpu::default_device().unwrap()]),
            "" => {
                for backend in xpu::backends() {
                    if let Err(reason) = backend.status() {
                        say(&format!("skipped the {} backend: {reason}", backend.id()));
                    }
                }
                return announce(xpu::backends().iter().flat_map(|backend| backend.devices()).cloned().collect());
            }
            name if name.starts_with("sim-") => return Vec::new(),
            "none" => BackendId::HOST,
            "cuda-stub" | "cuda-compilers" => BackendId::CUDA,
            name if name.starts_with("ze-") => BackendId::LEVEL_ZERO,
            _ => BackendId::OPENCL,
        };
        let backend = xpu::backends().iter().find(|backend| backend.id() == required).unwrap();
        backend.status().unwrap_or_else(|reason| panic!("{} is required here: {reason}", setup()));
        announce(backend.devices().to_vec())
    });
    &DEVICES
}

fn announce(devices: Vec<Device>) -> Vec<Device> {
    devices.iter().for_each(|device| say(&format!("testing on {device}, routes {:?}", device.memory_routes())));
    devices
}

/// oclgrind runs commands only inside a flush, on the calling thread, and takes calls from one thread at a time.
pub(crate) fn is_oclgrind(device: &Device) -> bool {
    device.info().name().contains("Oclgrind")
}

pub(crate) fn is_host(device: &Device) -> bool {
    device.backend() == BackendId::HOST
}

pub(crate) fn each_device(test: impl Fn(&Device)) {
    static ONE_THREAD: Mutex<()> = Mutex::new(());
    if devices().is_empty() {
        skip("nothing executes in simulation");
    }
    for device in devices() {
        let _alone = is_oclgrind(device).then(|| ONE_THREAD.lock().unwrap_or_else(PoisonError::into_inner));
        println!("on {device}");
        let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| test(device))) else { continue };
        // The stand-in for CUDA runs no kernel, so there a test runs as far as its first.
        let is_refusal = |said: &str| said.contains("OpenCL C needs") || said.contains("cuLibraryLoadData");
        match panic.downcast_ref::<String>() {
            Some(said) if setup() == "cuda-stub" && is_refusal(said) => skip("it needs a kernel to run"),
            _ => panic::resume_unwind(panic),
        }
    }
}

/// With `XPU_TEST_BATCHES=whole` the test is inside one batch, which its own waits and markers cut into parts. A number
/// there is the seed of [`in_random_batches`].
#[track_caller]
fn run(engine: &Engine, test: impl Fn(&Queue) -> xpu::Result<()>) {
    let queue = &engine.create_queue().unwrap();
    match std::env::var("XPU_TEST_BATCHES").as_deref() {
        // A test may fail its queue on purpose, which the end of the batch would report.
        Ok("whole") => _ = queue.batch(|| test(queue).inspect_err(|error| panic!("{error:?}"))),
        Ok(seed) => in_random_batches(queue, seed.parse().expect("`whole` or a seed"), || test(queue).unwrap()),
        Err(_) => test(queue).unwrap(),
    }
}

/// Runs `test` while another thread opens and closes batches on its queue, each lasting from 1 µs to 8 ms. A batch holds
/// back the commands of all threads, so its ends fall anywhere, even between the commands of one call.
fn in_random_batches(queue: &Queue, seed: u64, test: impl FnOnce()) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pause = |longest| ended.recv_timeout(Duration::from_micros(1 << random.u32(..=longest)));
            while pause(8) == Err(mpsc::RecvTimeoutError::Timeout) {
                _ = queue.batch(|| Ok(pause(13)));
            }
        });
        // The other thread stops when this is dropped, which a panic does too.
        let _running = running;
        test();
    });
}

/// Runs on a fresh engine for each memory route of each device.
pub(crate) fn each_queue(test: impl Fn(&Queue) -> xpu::Result<()>) {
    each_device(|device| {
        for &route in device.memory_routes() {
            println!("route {route:?}");
            let engine = device.open_with(&EngineOptions::new().memory_route(route)).unwrap();
            run(&engine, &test);
        }
    });
}

/// With `XPU_TEST_LANES` set, the host interprets kernels as they are lowered for a GPU: one with sub-groups of so many
/// lanes, or with none if that is 0.
pub(crate) fn interpreted_style() -> Option<Style> {
    let width = std::env::var("XPU_TEST_LANES").ok()?.parse().expect("a number of lanes");
    Some(if width == 0 { Style::Groups } else { Style::SubGroups(width) })
}

/// With `XPU_TEST_PTX` set, the PTX of each interpreted kernel is kept in that folder, for `scripts/assemble-ptx`.
fn keep_ptx(text: &str) {
    if let Some(folder) = std::env::var_os("XPU_TEST_PTX") {
        let name = format!("{:x}.ptx", twox_hash::XxHash3_128::oneshot(text.as_bytes()));
        std::fs::write(std::path::Path::new(&folder).join(name), text).unwrap();
    }
}

/// A fresh engine on the device's default route.
pub(crate) fn open(device: &Device) -> Engine {
    let (engine, seed) = (device.open().unwrap(), thread::current().name().map_or(0, str::len));
    interpreted_style()
        .into_iter()
        .for_each(|style| xpu::__private::interpret(&engine, style, seed as u64, keep_ptx).unwrap());
    engine
}

/// Whether the device takes about a thousand times as long for an item as others.
pub(crate) fn is_slow(device: &Device) -> bool {
    is_very_slow(device) || interpreted_style().is_some()
}

/// Whether it is slower than the interpreter. `XPU_TEST_SLOW` says so of a card under a sanitizer.
pub(crate) fn is_very_slow(device: &Device) -> bool {
    is_oclgrind(device) || std::env::var_os("XPU_TEST_SLOW").is_some()
}

/// Runs on a fresh engine for each device, on its default route.
pub(crate) fn each_default_queue(test: impl Fn(&Queue) -> xpu::Result<()>) {
    each_device(|device| run(&open(device), &test));
}

/// Runs on a fresh engine for each form of kernel that each device can run, the GPUs' forms on CPUs too.
pub(crate) fn each_style(test: impl Fn(&Queue) -> xpu::Result<()>) {
    // These two set-ups have one compiler, and each takes the style that is its own.
    each_style_unless(["intel-cpu", "ze-cpu"].contains(&setup().as_str()), test);
}

/// Like [`each_style`], unless each device is to run only its own.
pub(crate) fn each_style_unless(is_only_own: bool, test: impl Fn(&Queue) -> xpu::Result<()>) {
    if interpreted_style().is_some() {
        return each_default_queue(test);
    }
    each_device(|device| {
        let styles = Style::available(device);
        // PoCL's CPU compiler is slow on barriers after branches, and gets some wrong. Its own form has none.
        let is_pocl = ["pthread-", "cpu-"].iter().any(|start| device.info().name().starts_with(start));
        for &style in if is_only_own || is_host(device) || is_pocl { &styles[..1] } else { &styles } {
            println!("style {style:?}");
            let engine = device.open().unwrap();
            style.force(&engine).unwrap();
            test(&engine.create_queue().unwrap()).unwrap();
        }
    });
}

/// Like [`each_default_queue`], on the devices that compile OpenCL C.
pub(crate) fn each_driver_queue(test: impl Fn(&Queue) -> xpu::Result<()>) {
    if devices().iter().all(is_host) {
        skip("it needs a driver");
    } else if setup() == "cuda-stub" {
        return skip("it needs a kernel to run");
    }
    each_default_queue(|queue| if is_host(queue.device()) { Ok(()) } else { test(queue) });
}

/// Like [`each_queue`], on the devices that take calls from several threads.
pub(crate) fn each_threaded_queue(test: impl Fn(&Queue) -> xpu::Result<()>) {
    each_queue(|queue| {
        if is_oclgrind(queue.device()) {
            skip("oclgrind is not thread-safe");
            return Ok(());
        }
        test(queue)
    });
}

pub(crate) fn on_threads(count: u32, work: impl Fn(u32) -> xpu::Result<()> + Sync) -> xpu::Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// For a test that puts native work behind a gate. On a CUDA card that holds up the builds of all other tests in the process,
/// so there this runs the test in a process of its own, and tells that it has.
pub(crate) fn ran_alone_for_cuda() -> bool {
    let has_card = setup().is_empty() && devices().iter().any(|device| device.backend() == BackendId::CUDA);
    (has_card && !is_child()).then(|| run_child(&mut child())).is_some()
}

/// Holds a queue from another thread, until this is dropped or the time is up.
pub(crate) struct Stall(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

impl Stall {
    fn new(queue: &Queue, at_most: Duration) -> Self {
        // On oclgrind every command is held until the next flush anyway.
        Self((!is_oclgrind(queue.device())).then(|| {
            let (gate, (release, released)) = (queue.hold().unwrap(), mpsc::channel());
            let opener = thread::spawn(move || {
                let _ = released.recv_timeout(at_most);
                // A failure poisons the queue, where the test meets it.
                let _ = gate.open();
            });
            (release, opener)
        }))
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        if let Some((release, opener)) = self.0.take() {
            drop(release);
            opener.join().unwrap();
        }
    }
}

/// Stalls a queue for a moment, for a test that goes on to wait for it.
pub(crate) fn stall(queue: &Queue) -> Stall {
    Stall::new(queue, Duration::from_millis(40))
}

/// Runs `body` with the queue stalled throughout, and so checks that it does not wait for the queue.
pub(crate) fn while_stalled<R>(queue: &Queue, body: impl FnOnce() -> xpu::Result<R>) -> xpu::Result<R> {
    let stall = Stall::new(queue, Duration::from_secs(60));
    let outcome = body()?;
    assert!(stall.0.is_none() || !queue.event()?.is_complete()?, "a call waited for the stalled queue");
    Ok(outcome)
}

/// Checks an error's kind and some words of its message.
#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error of kind {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "`{word}` is not in: {error}"));
}

/// NumPy's order: every NaN is last, and 0.0 equals -0.0.
pub(crate) fn order_of_floats<T: PartialOrd>(a: &T, b: &T) -> std::cmp::Ordering {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}
