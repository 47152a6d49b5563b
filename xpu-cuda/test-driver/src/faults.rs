//! Failures in both directions: those injected into calls, and the caller's, which end the process.

use std::{ffi::c_int, fmt::Arguments, io::Write};

use crate::state::{State, lock};

pub(crate) type Status = c_int;
pub(crate) type Outcome = Result<(), Status>;

pub(crate) const INVALID_VALUE: Status = 1;
pub(crate) const OUT_OF_MEMORY: Status = 2;
pub(crate) const DEVICE_UNAVAILABLE: Status = 46;
pub(crate) const NO_DEVICE: Status = 100;
pub(crate) const PEER_ACCESS_UNSUPPORTED: Status = 217;
pub(crate) const INVALID_PTX: Status = 218;
pub(crate) const UNSUPPORTED_PTX_VERSION: Status = 222;
pub(crate) const NOT_FOUND: Status = 500;
pub(crate) const NOT_READY: Status = 600;
const ILLEGAL_ADDRESS: Status = 700;
pub(crate) const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
pub(crate) const NOT_SUPPORTED: Status = 801;

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
}

macro_rules! violation {
    ($($message:tt)*) => { $crate::faults::end_process(format_args!($($message)*)) };
}
pub(crate) use violation;

pub(crate) fn end_process(message: Arguments<'_>) -> ! {
    let _ = writeln!(std::io::stderr(), "cuda-stub: {message}");
    _exit(86)
}

#[derive(Default)]
pub(crate) struct Faults {
    calls: u64,
    failing_call: u64,
    loses_device: bool,
    failed: Option<&'static str>,
}

impl State {
    /// Counts a call, and gives the failure that it must return, if any.
    pub(crate) fn count_call(&mut self, name: &'static str) -> Outcome {
        self.faults.calls += 1;
        let is_due = self.faults.calls == self.faults.failing_call;
        if is_due {
            self.faults.failed = Some(name);
        }
        if self.faults.loses_device && self.faults.failed.is_some() {
            self.streams.values_mut().for_each(|stream| stream.abandon_work());
            return Err(ILLEGAL_ADDRESS);
        }
        if is_due { Err(OUT_OF_MEMORY) } else { Ok(()) }
    }
}

/// Counts calls anew from 1, and fails that of this `number`, and all later ones if it `loses_device`. 0 fails none.
#[unsafe(no_mangle)]
extern "C" fn test_fail_call(number: u64, loses_device: bool) {
    lock().faults = Faults { failing_call: number, loses_device, ..Faults::default() };
}

/// Writes lines of `name value`, and gives their length.
#[unsafe(no_mangle)]
extern "C" fn test_report(out: &mut [u8; 1024]) -> usize {
    let state = lock();
    let mut text = format!("calls {}\nfailed {}\n", state.faults.calls, state.faults.failed.unwrap_or("none"));
    text.extend(state.census().map(|(kind, count)| format!("{kind} {count}\n")));
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

/// Defines exports whose bodies give an [`Outcome`], with the state locked. The word before each says what it is:
///
/// - `call` needs a current context, is counted, and may be made to fail;
/// - `query` is the same, but needs no context;
/// - `release` is a `call` that still destroys its object when it fails, so that a leak is always the caller's;
/// - `plain` never fails.
macro_rules! exports {
    ($state:ident; $($mode:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::faults::Status {
            #[allow(unused_mut, unused_variables)]
            let mut $state = $crate::state::lock();
            let counted: $crate::faults::Outcome = $crate::faults::exports!(@$mode $state, stringify!($name));
            // SAFETY: NVIDIA's reference makes the caller answer for every pointer that it passes.
            #[allow(unused_unsafe, unused_mut, clippy::macro_metavars_in_unsafe)]
            let mut body = move || -> $crate::faults::Outcome { unsafe { $body } };
            let outcome = if stringify!($mode) == "release" { counted.and(body()) } else { counted.and_then(|()| body()) };
            outcome.err().unwrap_or(0)
        }
    )*};
    (@plain $state:ident, $name:expr) => { Ok(()) };
    (@query $state:ident, $name:expr) => { $state.count_call($name) };
    (@$mode:ident $state:ident, $name:expr) => {{
        $crate::device::require_context(&$state, $name);
        $state.count_call($name)
    }};
}
pub(crate) use exports;
