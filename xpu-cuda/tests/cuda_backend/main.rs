//! What is particular to the CUDA backend. Tests run on the stand-in driver, on a real card, or on either.

#[path = "../../../xpu/tests/support/harness.rs"]
mod harness;

mod adoption;
mod discovery;
mod forms;
mod graphs;
mod launches;
mod opencl_c;
mod peers;
mod setup;
mod troubles;
mod waits;
