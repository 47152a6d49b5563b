//! A Level Zero driver for tests, selected by `scripts/with-driver ze-cpu`. Kernels run on Intel's OpenCL CPU runtime.
//! No figure measured on it is a Level Zero speed.
//!
//! It is as unkind as the specification allows:
//! - A command waits until the host asks for it, or for 50 ms, and the newest one that may run goes first.
//! - Fresh memory holds rubbish, and the timestamp counter wraps half a second after the start.
//! - A call that breaks a rule ends the process with status 86 and a message: a dead or foreign handle, a range
//!   outside its allocation, destroying or resetting something in use, two threads in a call that allows one.
//! - So does a leak: a context destroyed before its objects, or more contexts at exit than statics account for.
//!
//! As a current driver it also has the habits of Intel's, which `intel.rs` and `migration.rs` describe.
//!
//! docs/backends.md lists the environment variables that `settings.rs` reads.

#![allow(non_snake_case)]

mod device;
mod event;
mod faults;
mod intel;
mod kernel;
mod list;
mod memory;
mod migration;
mod module;
mod objects;
mod opencl;
mod pages;
mod schedule;
mod settings;
mod tables;
