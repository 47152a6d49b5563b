//! The driver set-up, skips and child processes. The tests of the other crates use this file too.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::{
    ffi::OsString,
    io::Write,
    process::{Command, Output},
    sync::LazyLock,
    thread,
};

/// The name that `scripts/with-driver` was given.
pub(crate) fn setup() -> String {
    std::env::var("XPU_TEST_DRIVER").unwrap_or_default()
}

/// Prints past the test harness's capture.
pub(crate) fn say(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}

pub(crate) fn skip(why: &str) {
    say(&format!("skipped {}: {why}", thread::current().name().unwrap_or("a test")));
}

/// Whether this process was started by [`run_child`].
pub(crate) fn is_child() -> bool {
    std::env::var_os("XPU_TEST_CHILD").is_some()
}

/// The drivers that this process was told to load. The CUDA toolkit's OpenCL loader cuts the variable off after the first of them,
/// so this must be read before any device is looked for.
pub(crate) static DRIVER_LIST: LazyLock<Option<OsString>> = LazyLock::new(|| std::env::var_os("OCL_ICD_FILENAMES"));

/// A command that runs the current test alone in a new process, for what is read once from the environment.
pub(crate) fn child() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env("XPU_TEST_CHILD", "1");
    command.envs(DRIVER_LIST.iter().map(|list| ("OCL_ICD_FILENAMES", list)));
    command
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub(crate) fn run_child(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    stdout.into_owned()
}
