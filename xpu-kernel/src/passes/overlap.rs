//! Lets a kernel start while the one before it is ending, which NVIDIA calls programmatic dependent launch.
//!
//! From Hopper on, a kernel itself waits for the end of the last before it touches a buffer. That one has waited too, so all earlier
//! ones have then ended. A group finds its item before the wait. Only after it may the next kernel start: if several were waiting at
//! once, their work-groups would crowd on some compute units.

use xpu_core::ComputeCapability;

use super::Machine;
use crate::ir::{Block, Statement};

/// Gives these statements after the wait, if the machine has one.
pub(super) fn after_wait(machine: Machine, body: Block) -> Block {
    (machine.card >= Some(ComputeCapability::new(9, 0)))
        .then_some(Statement::AwaitKernels)
        .into_iter()
        .chain(body)
        .collect()
}
