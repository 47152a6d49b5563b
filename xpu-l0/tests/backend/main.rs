//! What is particular to this backend. The facade's conformance suite covers all that backends have in common.

mod adoption;
mod devices;
#[path = "../../../xpu/tests/support/harness.rs"]
mod harness;
mod intel;
mod ordering;
mod pages;
mod programs;
mod setup;
mod simulation;
