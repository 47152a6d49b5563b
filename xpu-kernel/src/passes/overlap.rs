//! Lets a kernel start while the one before it is ending, which NVIDIA calls programmatic dependent launch.
//!
//! From Hopper on, a kernel itself waits for the end of the last before it touches a buffer. That one has waited too, so all earlier
//! ones have then ended. A group finds its item before the wait. Only after it may the next kernel start: if several were waiting at
//! once, their work-groups would crowd on some compute units.

use xpu_core::ComputeCapability;

use super::Machine;
use crate::ir::{self, Block, Form, MemoryId, Program, Statement};

/// Gives these statements after the wait, if the machine has one.
pub(super) fn after_wait(machine: Machine, body: Block) -> Block {
    (machine.card >= Some(ComputeCapability::new(9, 0)))
        .then_some(Statement::AwaitKernels)
        .into_iter()
        .chain(body)
        .collect()
}

/// Whether each item only does a little arithmetic on its own elements, so that the time to start counts. Other kernels keep their wait
/// ahead of every branch: with it behind one, the `raytrace` example runs a tenth slower. The program is not lowered yet.
pub(super) fn is_slight(program: &Program) -> bool {
    let is_straight = program.sites.is_empty() && !ir::any(&program.body, Statement::is_loop);
    program.form == Form::Items && program.coordinates.is_empty() && is_straight && ir::size(&program.body) <= 32
}

/// Moves a wait that starts this block past the arithmetic after it, and on into both arms of a branch. The kernel then has its
/// arguments and its instructions in the caches by the time that the last one ends.
pub(super) fn put_off_wait(block: &mut Block) {
    let [Statement::AwaitKernels, rest @ ..] = &block[..] else { return };
    let touches_no_buffer = |statement: &&Statement| match statement {
        Statement::Load(_, address) => address.memory() == Some(MemoryId::ARGUMENTS),
        other => matches!(other, Statement::Set(..)),
    };
    let passed = rest.iter().take_while(touches_no_buffer).count();
    block[..=passed].rotate_left(1);
    if let Some(Statement::If(_, first, second)) = block.get_mut(passed + 1) {
        for arm in [first, second] {
            arm.insert(0, Statement::AwaitKernels);
            put_off_wait(arm);
        }
        block.remove(passed);
    }
}
