//! Real language models on xpu, which show how a library is built on it: in safe Rust, with its public API alone.
//!
//! The command `generate` continues a text with a [Llama](llama), and `embed` turns sentences into vectors with a [BERT](bert).

#![forbid(unsafe_code)]

pub mod bert;
pub mod checkpoint;
pub mod llama;

use std::{io, process::ExitCode};

use xpu::Float;

/// A type that products take: `f32`, `f16` or `bf16`.
pub trait Real: Float<Sum = f32> {}

impl<T: Float<Sum = f32>> Real for T {}

/// Ends a command, with its error on one line. A reader that has closed the pipe, as `head` does, is no error.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_closed) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
