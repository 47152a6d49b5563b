//! One set of tests for every device and memory route, compared with plain Rust.
//!
//! The binary needs nothing beside it, so it can be copied to another machine and run there.

#[path = "../support/mod.rs"]
mod support;

mod algorithms;
mod allocators;
mod arguments;
mod batches;
mod devices;
mod dlpack;
mod events;
mod failures;
mod gbdt;
mod kernels;
mod lanes;
mod lifetimes;
mod model;
mod native;
mod pages;
mod programs;
mod ranges;
mod rectangles;
mod signatures;
mod soak;
mod soundness;
mod styles;
mod threads;
mod transfers;
mod trial;
mod twins;
mod vectors;
mod waits;
