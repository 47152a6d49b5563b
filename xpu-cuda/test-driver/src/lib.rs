//! A stand-in for `libcuda.so.1`, so that the CUDA backend's calls can be tested with no GPU. **It runs no kernel.**
//!
//! Fills, copies and host functions are real, and each stream holds them back until the host waits, so a missing wait
//! shows as a wrong result. A launch is only written to a log. The calls that NVIDIA's driver makes wait for a stream,
//! or for the whole device, wait here too.
//!
//! It also stands in for NVIDIA's two `compilers`.
//!
//! It ends the process with status 86 on a dead handle, a range outside its allocation, a call with no current
//! context, or a context that is destroyed before its objects. One lock guards all of its state.

mod compilers;
mod device;
mod faults;
mod graph;
mod memory;
mod module;
mod pages;
mod state;
mod stream;
