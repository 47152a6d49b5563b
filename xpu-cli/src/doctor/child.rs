//! Runs this executable again, with a time limit.

use std::{
    fs::File,
    io::{Read, Seek},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use wait_timeout::ChildExt;

/// How much of a failed child's last words the report keeps.
const LAST_LINES: usize = 12;

/// Gives the child's standard output if it succeeds, and else an error that says how it ended and what it said.
pub(super) fn run<'a>(arguments: impl IntoIterator<Item = &'a str>, limit: Duration) -> Result<String> {
    // Unlike pipes, files never fill up, and can be read even if something still holds them open.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new(std::env::current_exe()?);
    // Each child is told its device, and a wrong default would only stop it.
    command.args(arguments).env_remove("XPU_DEVICE").stdin(Stdio::null());
    let started = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn();
    let mut child = started.context("cannot start a child process")?;
    let ending = match child.wait_timeout(limit)? {
        Some(status) if status.success() => return text_of(stdout),
        // The child has said why.
        Some(status) if status.code() == Some(1) => None,
        Some(status) => Some(format!("it ended with {status}")),
        None => {
            // A process that is stuck in a kernel driver may never die, so even this wait has a limit.
            child.kill()?;
            child.wait_timeout(Duration::from_secs(2))?;
            Some(format!("it did not end within {} s; --timeout allows more", limit.as_secs()))
        }
    };
    let said = text_of(stderr)?;
    let lines: Vec<_> = said.lines().map(|line| line.trim_start_matches("xpu: ")).chain(ending.as_deref()).collect();
    bail!("{}", lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"))
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
