//! Failures in both directions: those injected into calls, and the caller's, which end the process.

use std::{
    ffi::c_int,
    fmt::Arguments,
    io::Write,
    sync::{
        Mutex, Once,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use level_zero_sys::*;

use crate::{
    objects::{Objects, lock},
    schedule,
    settings::SETTINGS,
};

pub(crate) type Outcome<T = ()> = Result<T, ze_result_t>;

static CALLS: AtomicU64 = AtomicU64::new(0);
static FAILING_CALL: AtomicU64 = AtomicU64::new(0);
static LOSES_DEVICE: AtomicBool = AtomicBool::new(false);
static LOST: AtomicBool = AtomicBool::new(false);
static FAILED_CALL: Mutex<&str> = Mutex::new("none");

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

macro_rules! violation {
    ($($message:tt)*) => { $crate::faults::end_process(format_args!($($message)*)) };
}
pub(crate) use violation;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::faults::violation!($($message)*)
        }
    };
}
pub(crate) use require;

pub(crate) fn end_process(message: Arguments<'_>) -> ! {
    let _ = writeln!(std::io::stderr(), "ze-cpu: {message}");
    _exit(86)
}

pub(crate) fn device_is_lost() -> bool {
    LOST.load(SeqCst)
}

/// Counts a call, and gives the failure that it must return, if any.
pub(crate) fn count_call(name: &'static str) -> Option<ze_result_t> {
    if CALLS.fetch_add(1, SeqCst) + 1 == FAILING_CALL.load(SeqCst) {
        *FAILED_CALL.lock().unwrap() = name;
        if !LOSES_DEVICE.load(SeqCst) {
            return Some(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        }
        LOST.store(true, SeqCst);
    }
    device_is_lost().then(|| schedule::abandon_work(lock()))
}

/// Counts calls anew from 1, and fails that of this `number`, and all later ones if it `loses_device`. 0 fails none.
#[unsafe(no_mangle)]
extern "C" fn test_fail_call(number: u64, loses_device: bool) {
    CALLS.store(0, SeqCst);
    FAILING_CALL.store(number, SeqCst);
    LOSES_DEVICE.store(loses_device, SeqCst);
    LOST.store(false, SeqCst);
    *FAILED_CALL.lock().unwrap() = "none";
}

/// Writes lines of `name value`, and gives their length.
#[unsafe(no_mangle)]
extern "C" fn test_report(out: &mut [u8; 1024]) -> usize {
    let text = report(&lock());
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

fn report(objects: &Objects) -> String {
    let (calls, failed, contexts) = (CALLS.load(SeqCst), *FAILED_CALL.lock().unwrap(), objects.contexts.len());
    let bytes: usize = objects.allocations.values().map(|allocation| allocation.layout.size()).sum();
    let mut text = format!("calls {calls}\nfailed {failed}\ncontexts {contexts}\nbytes {bytes}\n");
    text.extend(objects.census(None).map(|(kind, count)| format!("{kind} {count}\n")));
    text
}

/// Called once the OpenCL runtime is loaded, so that the check runs before that runtime's own exit handlers.
pub(crate) fn check_at_exit() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| assert_eq!(atexit(report_and_check_leaks), 0));
}

extern "C" fn report_and_check_leaks() {
    schedule::stop_workers();
    let objects = lock();
    let (contexts, allowed, census) = (objects.contexts.len(), SETTINGS.live_contexts, objects.census(None));
    if let Some(path) = &SETTINGS.report {
        let text = report(&objects) + &crate::intel::report();
        std::fs::write(path, text).unwrap_or_else(|error| violation!("cannot write {}: {error}", path.display()));
    }
    require!(objects.logs.len() == 0, "leak: {} build logs at exit", objects.logs.len());
    require!(contexts <= allowed, "leak: {contexts} contexts at exit, where {allowed} may live; they hold {census:?}");
    require!(objects.shut_gates.is_empty(), "a list waits for the host at exit, which hangs Intel's driver");
}

/// Marks a handle as inside a call that may not run on two threads at once.
pub(crate) struct Exclusive(usize);

static BUSY: Mutex<Vec<usize>> = Mutex::new(Vec::new());

impl Exclusive {
    pub(crate) fn claim<T>(handle: *mut T) -> Self {
        let mut busy = BUSY.lock().unwrap();
        require!(!busy.contains(&handle.addr()), "two threads use {handle:?} in calls that allow only one");
        busy.push(handle.addr());
        Self(handle.addr())
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        BUSY.lock().unwrap().retain(|&handle| handle != self.0);
    }
}

/// Defines entry points, whose bodies give an [`Outcome`]. Each is counted, and may be made to fail.
///
/// A failed `release` call still destroys its object, so that a leak is always the caller's. An `init` call never
/// fails, because loaders make such calls on their own account.
macro_rules! entry_points {
    ($($mode:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> ze_result_t {
            // SAFETY: the specification makes the caller answer for every pointer that it passes.
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            let body = || -> $crate::faults::Outcome { unsafe { $body } };
            let outcome: $crate::faults::Outcome = $crate::faults::entry_points!(@$mode stringify!($name), body);
            outcome.err().unwrap_or(ZE_RESULT_SUCCESS)
        }
    )*};
    (@init $name:expr, $body:ident) => { $body() };
    (@call $name:expr, $body:ident) => { $crate::faults::count_call($name).map_or_else($body, Err) };
    (@release $name:expr, $body:ident) => { $crate::faults::count_call($name).map_or(Ok(()), Err).and($body()) };
}
pub(crate) use entry_points;
