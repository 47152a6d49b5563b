//! Drivers that fail: OpenCL through `xpu-ocl/test-loader`, and Level Zero through `xpu-l0/test-driver`.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod discovery;
mod driver;
mod models;
mod sweep;
mod workload;
