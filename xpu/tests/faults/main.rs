//! Drivers that fail: OpenCL through `xpu-ocl/test-loader`, Level Zero through `xpu-l0/test-driver`, and
//! CUDA through `xpu-cuda/test-driver`.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod discovery;
mod driver;
mod models;
mod sweep;
mod workload;
