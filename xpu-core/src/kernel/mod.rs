//! Kernels, and launches that are checked against their signatures.
//!
//! A driver takes a kernel's arguments as untyped bytes, and a wrong one gives wrong results or a crash. Here each Rust
//! value becomes an [`Arg`], which knows its type and whether it is read or written. A launch compares those with the
//! kernel's [`Parameter`]s and the range with its [`KernelLimits`], and then submits like any other command. Only what
//! the kernel does with its arguments is left for the `unsafe` caller to promise.
//!
//! # Invariants
//!
//! - All checks come before the submission, so a launch that fails one enqueues nothing.
//! - A driver's kernel object holds the arguments of one launch at a time. It is locked from the first argument until
//!   the launch is enqueued, so threads can share a [`Kernel`].
//! - The driver's object outlives its last launch, even if every handle is dropped before that.

mod arg;
mod generated;
mod layout;
mod limits;
mod parameter;
mod types;

use std::{
    fmt,
    mem::ManuallyDrop,
    sync::{Arc, Mutex, OnceLock},
};

pub(crate) use arg::for_each_arity;
pub use arg::{Arg, ArgList, KernelArg, KernelArgs, Local, Null};
use arg::{INLINE_ARGS, Value};
pub use generated::{bytes_argument, launch_generated, set_only_written};
pub(crate) use layout::Layout;
pub use limits::KernelLimits;
pub use parameter::Parameter;
use parameter::Types;
use smallvec::SmallVec;
pub(crate) use types::{Builtin, Class};

use crate::{
    Error, ErrorKind, NdRange, Program, Queue, Result,
    backend::{AddressSpace, KernelImpl},
    order::{Command, KernelState, Retired, Uses, WorkOrder},
    sync::lock,
};

/// A function of a [`Program`], which any thread can launch on any queue of its engine. Clones are the same kernel.
///
/// ```
/// use xpu_core::{Buffer, MemoryKind, NdRange, Source};
///
/// let engine = xpu_core::host::device().open()?;
/// let queue = engine.create_queue()?;
/// let source = Source::new().host_kernel("add", |_: &NdRange, bytes: &mut [u8], n: u8| bytes[0] += n);
/// let add = engine.build(source)?.kernel("add")?;
/// let mut buffer = Buffer::new(&queue, MemoryKind::Shared, 1)?;
/// // SAFETY: host kernels are safe Rust.
/// unsafe {
///     add.launch(&queue, 1, (&mut buffer, 5u8))?;
///     assert!(add.launch(&queue, 1, (&mut buffer, 5.0f32)).is_err());
/// }
/// assert_eq!(buffer.host_bytes()?, [5]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    /// As the driver spells it.
    signature: Option<Vec<Parameter>>,
    /// The same with its typedefs and structs learnt, from the first launch that needs them.
    learnt: OnceLock<Option<Vec<Parameter>>>,
    /// A typedef or struct is passed by value, and so has a size that even an untyped launch checks.
    has_unknown_value: bool,
    parameter_count: usize,
    takes_trailing_local: bool,
    limits: KernelLimits,
    state: ManuallyDrop<Arc<Mutex<KernelState>>>,
    program: Program,
}

impl Kernel {
    pub(crate) fn new(
        program: Program,
        name: &str,
        signature: Option<Vec<Parameter>>,
        driver: Box<dyn KernelImpl>,
    ) -> Self {
        let (parameter_count, limits) = (driver.parameter_count(), driver.limits());
        let signature = signature.filter(|signature| signature.len() == parameter_count);
        let takes_trailing_local = driver.takes_trailing_local() && signature.is_none();
        let state = ManuallyDrop::new(Arc::new(Mutex::new(KernelState { driver, launches: Uses::default() })));
        let unknown = || signature.iter().flatten().filter(|parameter| parameter.unknown_type().is_some());
        let has_unknown_value = unknown().any(|value| value.space == AddressSpace::Private && value.size.is_none());
        let learnt = if unknown().next().is_none() { OnceLock::from(signature.clone()) } else { OnceLock::new() };
        let name = name.into();
        Self(Arc::new(Shared {
            name,
            signature,
            learnt,
            has_unknown_value,
            parameter_count,
            takes_trailing_local,
            limits,
            state,
            program,
        }))
    }

    /// Its name in the program.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The program that it is in.
    pub fn program(&self) -> &Program {
        &self.0.program
    }

    /// Its limits on its device.
    pub fn limits(&self) -> KernelLimits {
        self.0.limits
    }

    /// Checks the arguments and the range, and enqueues the kernel. Does not wait. An empty range does nothing.
    ///
    /// The arguments may be dropped at once: their memory lives until the kernel ends. The first launch of a program
    /// whose parameters have typedefs or structs asks the compiler about those, unless the cache has the answers.
    ///
    /// # Errors
    /// [`ErrorKind::ArgumentMismatch`] if the arguments do not fit the signature, and [`ErrorKind::InvalidInput`] if
    /// the range or the local memory exceeds the [limits](Self::limits). It is also an error if the command [cannot be
    /// enqueued](Queue#errors).
    ///
    /// # Safety
    /// The kernel, run over this range with these arguments:
    /// - touches no memory but that of its arguments, and stays within each;
    /// - writes only to arguments that were passed as `&mut`, and leaves no byte there undefined;
    /// - has no data race or other undefined behaviour of its own.
    ///
    /// What cannot be checked must match too: the fields of structs, the typedefs that SPIR-V points at, and everything
    /// but the number of arguments if the program came from a bare native binary.
    #[inline]
    pub unsafe fn launch(&self, queue: &Queue, range: impl Into<NdRange>, mut args: impl KernelArgs) -> Result<()> {
        let range = range.into();
        // SAFETY: the caller's contract is the same.
        args.with_args(|args| unsafe { self.enqueue(queue, range, args, Types::Checked) })
    }

    /// Like [`launch`](Self::launch), but lets any element or scalar type pass for any other.
    /// The count, the sizes of scalars, and pointer against scalar against local memory are still checked.
    ///
    /// # Errors
    /// As for [`launch`](Self::launch).
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Memory must also be aligned for the type that the kernel declares.
    #[inline]
    pub unsafe fn launch_untyped(
        &self,
        queue: &Queue,
        range: impl Into<NdRange>,
        mut args: impl KernelArgs,
    ) -> Result<()> {
        let range = range.into();
        // SAFETY: the caller's contract is the same.
        args.with_args(|args| unsafe { self.enqueue(queue, range, args, Types::Unchecked) })
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn enqueue(&self, queue: &Queue, range: NdRange, args: &[Arg<'_>], types: Types) -> Result<()> {
        let shared = &*self.0;
        let named = |error: Error| error.context(format_args!("kernel `{}`", shared.name));
        queue.context().check_owns("kernel", shared.program.context()).map_err(named)?;
        let device = queue.device().info();
        let local_bytes = self.check_args(args, types)?;
        if local_bytes > 0 {
            shared.limits.check_local_memory(local_bytes, device).map_err(named)?;
        }
        let range = shared.limits.fit(range, device).map_err(named)?;
        if range.is_empty() {
            return queue.stream().check();
        }

        let mut raw = SmallVec::<[_; INLINE_ARGS]>::new();
        for arg in args {
            raw.push(arg.raw().map_err(named)?);
        }
        let mut submission = queue.submit(args.iter().filter_map(Arg::touch)).map_err(named)?;
        // SAFETY: the kernel and the memory are this engine's, and are stamped. The caller vouches for the rest.
        let enqueued = unsafe { queue.stream().driver.launch(&shared.state, submission.ticket(), &range, &raw) };
        submission.record(enqueued, || Command::Kernel(shared.name.clone())).map_err(named)
    }

    /// Gives the bytes of local memory that the arguments ask for.
    #[inline]
    fn check_args(&self, args: &[Arg<'_>], types: Types) -> Result<usize> {
        let Shared { name, parameter_count, .. } = &*self.0;
        let ends_in_extra_local = || matches!(args.get(*parameter_count..), Some([Arg { value: Value::Local(_), .. }]));
        if args.len() != *parameter_count && !(self.0.takes_trailing_local && ends_in_extra_local()) {
            let message = format!("kernel `{name}`: expected {parameter_count} arguments, got {}", args.len());
            return Err(Error::new(ErrorKind::ArgumentMismatch, message));
        }
        let signature = match self.0.learnt.get() {
            Some(signature) => signature,
            None if types == Types::Unchecked && !self.0.has_unknown_value => &self.0.signature,
            None => self.learn_signature()?,
        };
        let mut local_bytes = 0usize;
        for (index, arg) in args.iter().enumerate() {
            if let Some(parameter) = signature.as_ref().map(|signature| &signature[index])
                && !parameter.accepts(arg, types)
            {
                return Err(self.argument_error(index, &parameter.mismatch(arg)));
            }
            match arg.value {
                Value::Local(0) | Value::Scalar([]) => return Err(self.argument_error(index, "it has 0 bytes")),
                Value::Local(bytes) => local_bytes = local_bytes.saturating_add(bytes),
                _ => {}
            }
        }
        Ok(local_bytes)
    }

    #[cold]
    fn learn_signature(&self) -> Result<&Option<Vec<Parameter>>> {
        let Shared { name, parameter_count, program, learnt, .. } = &*self.0;
        let signatures = program.learnt_signatures().map_err(|error| error.context(format_args!("kernel `{name}`")))?;
        let signature = signatures.get(&**name).and_then(Option::as_ref);
        Ok(learnt.get_or_init(|| signature.filter(|signature| signature.len() == *parameter_count).cloned()))
    }

    #[cold]
    fn argument_error(&self, index: usize, fault: &str) -> Error {
        let name = self.0.signature.as_ref().map(|signature| &signature[index].name).filter(|name| !name.is_empty());
        let name = name.map_or_else(String::new, |name| format!(" (`{name}`)"));
        Error::new(ErrorKind::ArgumentMismatch, format!("kernel `{}`, argument {index}{name}: {fault}", self.0.name))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let state = unsafe { ManuallyDrop::take(&mut self.state) };
        let launches = std::mem::take(&mut lock(&*state).launches);
        self.program.context().retire(WorkOrder::retire_kernel, Retired::new(Box::new(state), 0, launches));
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name()).field("limits", &self.limits()).finish()
    }
}
