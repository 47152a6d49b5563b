//! The controls that the OpenCL test loader and the test drivers of Level Zero and CUDA share.

use std::{collections::BTreeMap, env, ffi::c_void, path::PathBuf, process::Command};

use libloading::Library;
use xpu::{Backend, BackendId};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Of that call alone.
    OutOfMemory,
    /// At that call, and for all later ones.
    DeviceLost,
}

/// The backend whose calls can be failed in this set-up. If there is none, says that the test is skipped.
pub(crate) fn failable_backend() -> Option<BackendId> {
    match setup().as_str() {
        "pocl" | "intel-cpu" => Some(BackendId::OPENCL),
        "ze-cpu" | "ze-cpu-1.3" => Some(BackendId::LEVEL_ZERO),
        "cuda-stub" => Some(BackendId::CUDA),
        _ => {
            skip("it needs `scripts/with-driver` with pocl, intel-cpu, ze-cpu, ze-cpu-1.3 or cuda-stub");
            None
        }
    }
}

/// Opens only that backend.
pub(crate) fn backend() -> &'static Backend {
    match failable_backend() {
        Some(BackendId::OPENCL) => xpu::opencl::backend(),
        #[cfg(feature = "cuda")]
        Some(BackendId::CUDA) => xpu::cuda::backend(),
        _ => xpu::level_zero::backend(),
    }
}

fn test_loader() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libcl_test_loader.so")
}

/// Like [`child`], behind the test loader. Small pools keep down what poisoned queues hold for good.
pub(crate) fn failable_child() -> Command {
    let mut command = child();
    command.env("OPENCL_DYLIB_PATH", test_loader()).env("XPU_MEMORY_LIMIT", "256KiB");
    // Leaks are checked after each run, and not at exit.
    command.env("XPU_ZE_LIVE_CONTEXTS", u32::MAX.to_string());
    command
}

pub(crate) struct Driver {
    library: &'static Library,
    fail_call: extern "C" fn(u64, bool),
    report: extern "C" fn(&mut [u8; 1024]) -> usize,
}

pub(crate) struct Report {
    pub(crate) calls: u64,
    /// The name of the call that was failed, if the run came that far.
    pub(crate) failed: Option<String>,
    /// The live objects by kind, and their `bytes`.
    pub(crate) live: BTreeMap<String, i64>,
}

impl Driver {
    /// For a [`failable_child`]. It works before discovery too.
    pub(crate) fn open() -> Self {
        let path = match failable_backend() {
            Some(BackendId::OPENCL) => test_loader(),
            Some(BackendId::CUDA) => "libcuda.so.1".into(),
            _ => env::var_os("ZE_ENABLE_ALT_DRIVERS").unwrap().into(),
        };
        // SAFETY: all three libraries are ours and have these functions, and this one is never closed.
        unsafe {
            let library = &*Box::leak(Box::new(Library::new(path).unwrap()));
            Self {
                library,
                fail_call: *library.get(b"test_fail_call").unwrap(),
                report: *library.get(b"test_report").unwrap(),
            }
        }
    }

    /// Counts calls anew from 1, and fails that of this number.
    pub(crate) fn fail(&self, call: u64, failure: Failure) {
        (self.fail_call)(call, failure == Failure::DeviceLost);
    }

    /// Whether the call that [`fail`](Self::fail) named has been reached.
    pub(crate) fn has_failed(&self) -> bool {
        let mut text = [0; 1024];
        (self.report)(&mut text);
        !String::from_utf8_lossy(&text).contains("failed none")
    }

    /// `clFinish`, of which xpu learns nothing.
    pub(crate) fn finish(&self, queue: *mut c_void) {
        // SAFETY: this is the function's type, and the test passes a live queue.
        let status = unsafe { self.library.get::<extern "system" fn(*mut c_void) -> i32>(b"clFinish") }.unwrap()(queue);
        assert_eq!(status, 0);
    }

    /// Reports on the calls since [`fail`](Self::fail), and lets all later ones succeed.
    pub(crate) fn recover(&self) -> Report {
        let mut text = [0; 1024];
        let len = (self.report)(&mut text);
        (self.fail_call)(0, false);
        let mut lines = str::from_utf8(&text[..len]).unwrap().lines().map(|line| line.split_once(' ').unwrap());
        let (calls, failed) = (lines.next().unwrap().1.parse().unwrap(), lines.next().unwrap().1);
        let live = lines.map(|(kind, count)| (kind.into(), count.parse().unwrap())).collect();
        Report { calls, failed: (failed != "none").then(|| failed.into()), live }
    }
}

/// Whether this is the child. The parent starts that, if the set-up has OpenCL.
pub(crate) fn behind_test_loader(variable: &str, value: &str) -> bool {
    match failable_backend() {
        Some(BackendId::OPENCL) if !is_child() => drop(run_child(failable_child().env(variable, value))),
        Some(BackendId::LEVEL_ZERO | BackendId::CUDA) => skip("it needs OpenCL"),
        _ => {}
    }
    is_child()
}
