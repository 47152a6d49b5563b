//! Peers in CUDA C++, which are built when a benchmark starts and take turns with xpu in its process.

use std::{fs, path::Path, process::Command};

use libloading::Library;

/// Builds a source with `nvcc`, for this machine's GPU.
pub fn build(source: &str, options: &[&str], output: &Path) {
    let file = output.with_extension("cu");
    fs::write(&file, source).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-O3", "-std=c++17", "-arch=native"]).args(options).arg(file).arg("-o").arg(output);
    assert!(nvcc.status().expect("nvcc").success());
}

/// Builds a source as a library, and opens that for good.
pub fn load(source: &str, options: &[&str]) -> &'static Library {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libpeer.so");
    build(source, &[&["-shared", "-Xcompiler", "-fPIC"], options].concat(), &library);
    // SAFETY: the source is a benchmark's own, and loading it runs only the CUDA runtime's start-up code.
    Box::leak(Box::new(unsafe { Library::new(library) }.unwrap()))
}
