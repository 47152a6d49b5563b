//! PyTorch or NumPy as a peer. It runs in a process of its own, and takes turns with xpu on the same device.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use bytemuck::Pod;

const SERVE: &str = "import sys\nfor line in sys.stdin:\n    print(eval(line) or 0, flush=True)";

/// The library that a [`Python`] computes with.
#[derive(Clone, Copy, Debug)]
pub enum Library {
    /// On the GPU.
    PyTorch,
    /// On the host.
    NumPy,
}

/// A Python that evaluates lines among the names of its library's server in `peers/`.
#[derive(Debug)]
pub struct Python {
    child: Child,
    answers: BufReader<ChildStdout>,
    folder: tempfile::TempDir,
}

impl Python {
    /// Starts `python3`, and has it run these definitions.
    pub fn start(library: Library, definitions: &str) -> Self {
        let server = match library {
            Library::PyTorch => include_str!("../peers/torch_server.py"),
            Library::NumPy => include_str!("../peers/numpy_server.py"),
        };
        let folder = tempfile::tempdir().unwrap();
        // `torch.compile` wants its functions to be in a file.
        let script = folder.path().join("peer.py");
        std::fs::write(&script, [server, definitions, SERVE].join("\n")).unwrap();
        let mut python = Command::new("python3");
        let mut child = python
            .arg(script)
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("python3");
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child, folder }
    }

    /// The number that an expression gives.
    pub fn ask(&mut self, expression: &str) -> f64 {
        let mut answer = String::new();
        writeln!(self.child.stdin.as_mut().unwrap(), "{expression}").unwrap();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().unwrap_or_else(|_| panic!("Python has failed at `{expression}`"))
    }

    /// Gives it a tensor of this name, and of a type such as `float32`.
    pub fn send<T: Pod>(&mut self, name: &str, dtype: &str, elements: &[T]) {
        std::fs::write(self.folder.path().join("tensor"), bytemuck::cast_slice(elements)).unwrap();
        self.ask(&format!("receive('{name}', '{dtype}')"));
    }

    /// Makes the function of this number ready to be timed, and gives every `step`th element of its result.
    pub fn prepare(&mut self, number: usize, function: &str, step: usize) -> Vec<f32> {
        self.ask(&format!("prepare({number}, {function}, {step})"));
        bytemuck::pod_collect_to_vec(&std::fs::read(self.folder.path().join("tensor")).unwrap())
    }

    /// The seconds that a call of a prepared function takes.
    pub fn time(&mut self, number: usize) -> f64 {
        self.ask(&format!("time_of({number})"))
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // That closes its input first, which ends it.
        _ = self.child.wait();
    }
}
