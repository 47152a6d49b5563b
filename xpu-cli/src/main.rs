//! The `xpu` command.

mod cache;
mod doctor;
mod info;
mod replay;
mod unbacked;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

/// Lists and checks xpu's devices, and looks at its allocation traces and program cache.
#[derive(Parser)]
#[command(name = "xpu", version)]
enum Command {
    /// List the devices, or show all that is known of one
    Info(info::Arguments),
    /// Check each device against plain Rust, and print a report to paste
    Doctor(doctor::Arguments),
    /// Run an allocation trace through the pool
    Replay(replay::Arguments),
    /// Show or clear the cache of built programs
    Cache(cache::Arguments),
}

fn main() -> ExitCode {
    let out = &mut io::stdout();
    let outcome = match Command::parse() {
        Command::Info(arguments) => info::run(&arguments, out),
        Command::Doctor(arguments) => doctor::run(&arguments, out),
        Command::Replay(arguments) => replay::run(&arguments, out),
        Command::Cache(arguments) => cache::run(&arguments, out),
    };
    match outcome {
        Err(error)
            if error.downcast_ref().is_none_or(|cause: &io::Error| cause.kind() != io::ErrorKind::BrokenPipe) =>
        {
            note(format_args!("{}", describe(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// An error and its causes, down to the first of xpu's, whose message already says what its own source does.
fn describe(error: &anyhow::Error) -> String {
    let depth = error.chain().position(|cause| cause.is::<xpu::Error>()).map_or(usize::MAX, |index| index + 1);
    error.chain().take(depth).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Unlike `eprintln`, this does not panic on a closed pipe.
fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "xpu: {text}");
}

/// A byte count for people.
fn size(bytes: u64) -> String {
    format!("{:.2}", bytesize::ByteSize(bytes).display()).replace(".00 ", " ")
}
