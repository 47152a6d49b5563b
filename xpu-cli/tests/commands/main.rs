//! The `xpu` binary, run as a user runs it.

mod cache;
mod clinfo;
mod doctor;
#[path = "../../../xpu/tests/support/harness.rs"]
mod harness;
mod info;
mod replay;

use std::process::{Command, Output};

use serde_json::Value;

fn xpu(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xpu"));
    command.args(arguments).env_remove("XPU_DEVICE").env_remove("XPU_MEMORY_LIMIT").env_remove("XPU_MEMORY_TRACE");
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    serde_json::from_str(&output(command.arg("--json"))).unwrap()
}

/// Checks that a command fails, and some words of what it says.
#[track_caller]
fn refused(command: &mut Command, words: &[&str]) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr);
    assert!(matches!(status.code(), Some(1 | 2)) && words.iter().all(|word| said.contains(word)), "{status}: {said}");
}
