//! The device under test, and direct calls to its driver.

use std::{
    ffi::c_void,
    sync::{
        LazyLock, Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use bytemuck::Pod;
use libloading::Library;
use xpu_core::{Buffer, Error, ErrorKind, MemoryKind, Queue, Result};

pub(crate) use crate::harness::*;

pub(crate) type Handle = *mut c_void;

pub(crate) const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host];

pub(crate) fn is_stub() -> bool {
    setup() == "cuda-stub"
}

/// Whether there is a device. Where the set-up or `XPU_DEVICE` names CUDA, there must be.
pub(crate) fn has_device() -> bool {
    let Err(reason) = xpu_cuda::backend().status() else { return true };
    assert!(!is_stub() && !std::env::var("XPU_DEVICE").is_ok_and(|name| name.starts_with("cuda")), "{reason}");
    skip(&reason.to_string());
    false
}

/// Runs on a new engine. One test runs at a time, since a stalled stream holds up every build in the process.
pub(crate) fn on_any(test: impl FnOnce(&Queue) -> Result<()>) {
    static TURN: Mutex<()> = Mutex::new(());
    if has_device() {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        test(&xpu_cuda::backend().devices()[0].open().unwrap().create_queue().unwrap()).unwrap();
    }
}

pub(crate) fn on_card(test: impl FnOnce(&Queue) -> Result<()>) {
    if is_stub() { skip("the stand-in driver runs no kernel") } else { on_any(test) }
}

pub(crate) fn on_stub(test: impl FnOnce(&Queue) -> Result<()>) {
    if is_stub() { on_any(test) } else { skip("it needs `scripts/with-driver cuda-stub`") }
}

/// Runs the current test in a new process, if there is a real card, and gives what it printed.
pub(crate) fn in_child_on_card() -> Option<String> {
    let mut said = None;
    on_card(|_| {
        said = Some(run_child(&mut child()));
        Ok(())
    });
    said
}

pub(crate) fn driver() -> &'static Library {
    // SAFETY: the backend has opened the same library.
    static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
    &DRIVER
}

/// Calls a function of a library that must give 0. Its parameters have the types of the arguments.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($(call!(@type $argument)),*) -> i32>(stringify!($name).as_bytes());
        assert_eq!(function.unwrap()($($argument),*), 0, stringify!($name));
    }};
    (@type $argument:expr) => { _ };
}
pub(crate) use call;

/// The launches that the stand-in driver has seen on the queue since the last call, after a wait for it.
pub(crate) fn launches(queue: &Queue) -> Vec<String> {
    queue.with_native((), launches_on).unwrap()
}

/// The same for a stream of the current context.
pub(crate) fn launches_on(stream: Handle) -> Vec<String> {
    extern "C" fn append(log: &mut Vec<u8>, text: *const u8, len: usize) {
        // SAFETY: the driver passes its own text.
        log.extend(unsafe { std::slice::from_raw_parts(text, len) });
    }
    // SAFETY: the stream is live.
    unsafe { call!(driver(), cuStreamSynchronize(stream)) };
    let mut log = Vec::new();
    type Take = unsafe extern "C" fn(Handle, &mut Vec<u8>, extern "C" fn(&mut Vec<u8>, *const u8, usize));
    // SAFETY: that is the function's type, and the stream is live.
    unsafe { driver().get::<Take>(b"test_take_launches").unwrap()(stream, &mut log, append) };
    String::from_utf8(log).unwrap().lines().map(String::from).collect()
}

/// How many objects of a kind the stand-in driver has.
pub(crate) fn live(kind: &str) -> usize {
    let mut report = [0; 1024];
    // SAFETY: that is the function's type.
    let len = unsafe { driver().get::<extern "C" fn(&mut [u8; 1024]) -> usize>(b"test_report") }.unwrap()(&mut report);
    str::from_utf8(&report[..len])
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix(kind)?.trim().parse().ok())
        .unwrap()
}

/// Runs `body` while the queue's stream waits in the driver, as it does behind a long kernel, and checks that `body`
/// did not wait for it.
pub(crate) fn while_busy<R>(queue: &Queue, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut flag = Buffer::new(queue, MemoryKind::Host, 4)?;
    // SAFETY: the word is aligned, and only the device touches it otherwise until the wait below.
    let word = unsafe { AtomicU32::from_ptr(flag.host_bytes()?.as_mut_ptr().cast()) };
    // SAFETY: the stream and the word are live.
    queue.with_native((), |stream| unsafe {
        call!(driver(), cuStreamWaitValue32_v2(stream, word.as_ptr(), 1u32, 0u32))
    })?;
    let (outcome, has_waited) = thread::scope(|scope| {
        let (done, waiting) = mpsc::channel::<()>();
        let opener = scope.spawn(move || {
            let has_waited = waiting.recv_timeout(Duration::from_secs(10)) == Err(mpsc::RecvTimeoutError::Timeout);
            word.store(1, Ordering::SeqCst);
            has_waited
        });
        let outcome = body();
        drop(done);
        (outcome, opener.join().unwrap())
    });
    queue.finish()?;
    assert!(!has_waited, "a call waited for the busy stream");
    outcome
}

pub(crate) fn buffer_of<T: Pod>(queue: &Queue, values: &[T]) -> Result<Buffer> {
    let mut buffer = Buffer::new(queue, MemoryKind::Device, size_of_val(values))?;
    queue.write(buffer.span_mut(), bytemuck::cast_slice(values)).map(|()| buffer)
}

pub(crate) fn contents<T: Pod>(queue: &Queue, buffer: &Buffer) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); buffer.len() / size_of::<T>()];
    queue.read(bytemuck::cast_slice_mut(&mut values), buffer.span()).map(|()| values)
}

/// Checks an error's kind and some words of its message.
#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error of kind {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "`{word}` is not in: {error}"));
}
