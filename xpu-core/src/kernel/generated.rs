//! Launches of the kernels that `xpu-kernel` prints.

use smallvec::SmallVec;

use super::{
    Arg, Kernel,
    arg::{INLINE_ARGS, Value},
    types::RustType,
};
use crate::{
    BackendId, Error, ErrorKind, NdRange, Queue, Result,
    backend::RawArg,
    order::{Access, Command},
};

/// A value of any type.
#[inline]
pub fn bytes_argument(value: &[u8]) -> Arg<'_> {
    Arg::new(Value::Scalar(value), RustType::BYTES)
}

/// Says that the kernel never reads this argument.
#[inline]
pub fn set_only_written(arg: &mut Arg<'_>) {
    arg.is_only_written = matches!(arg.value, Value::Memory(_, Access::Write));
}

/// A launch that checks only the number of arguments, and their engine.
///
/// With `can_fault`, the kernel has three more parameters: `global uint* latches, global uint* mailboxes, uint slot`.
/// An item that faults adds `latches[0]` to `slot`, which counts [`FAULT_WORDS`](crate::order::FAULT_WORDS), and swaps its code from
/// `register_faults` into that latch, if it is 0. The one that succeeds writes the code and its message's words to the
/// mailbox, or to the latch if that pointer is null. A host kernel gets just its own latch and mailbox.
///
/// # Safety
/// As for [`Kernel::launch_untyped`]. Each argument has the kind and the size of its parameter.
pub unsafe fn launch_generated(
    kernel: &Kernel,
    queue: &Queue,
    range: NdRange,
    args: &[Arg<'_>],
    can_fault: bool,
) -> Result<()> {
    let shared = &*kernel.0;
    let named = |error: Error| error.context(format_args!("kernel `{}`", shared.name));
    queue.context().check_owns("kernel", shared.program.context()).map_err(named)?;
    if args.len() + 3 * usize::from(can_fault) != shared.parameter_count {
        return Err(named(Error::new(ErrorKind::ArgumentMismatch, "it has another number of parameters")));
    }
    let range = shared.limits.fit(range, queue.device().info()).map_err(named)?;
    if range.is_empty() {
        return queue.stream().check();
    }

    let mut submission = queue.submit_watched(args.iter().filter_map(Arg::touch), can_fault).map_err(named)?;
    let watch = can_fault.then(|| submission.latch_arguments(queue.device().backend() == BackendId::HOST)).flatten();
    let slot = watch.map_or(0, |(_, slot)| slot).to_ne_bytes();
    let mut raw = SmallVec::<[_; INLINE_ARGS]>::new();
    for arg in args {
        raw.push(arg.raw().map_err(named)?);
    }
    if let Some(([latches, mailboxes], _)) = watch {
        raw.extend([latches, mailboxes, RawArg::Value(&slot)]);
    }
    // SAFETY: the kernel and the memory are this engine's, and are stamped, or are the stream's own. The caller
    // vouches for the rest.
    let enqueued = unsafe { queue.stream().driver.launch(&shared.state, submission.ticket(), &range, &raw) };
    drop(raw);
    submission.record(enqueued, || Command::Kernel(shared.name.clone())).map_err(named)
}
