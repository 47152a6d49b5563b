//! What is particular to this backend. The facade's conformance suite covers all that backends have in common.

mod adoption;
mod devices;
mod ordering;
mod programs;
mod setup;
mod simulation;
