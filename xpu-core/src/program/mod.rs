//! Programs: from a source, through the caches, to kernels.
//!
//! A [`Source`] holds the same kernels in several forms, and an engine builds the first form that its backend accepts.
//! It looks in its own [`cache`] first, and then in the [`disk`] cache that processes share. The disk cache is only a
//! shortcut: an entry that is damaged, or that cannot be written, costs a build and is never an error.
//!
//! A program has its kernels' signatures from the moment it is built, as the driver spells them. The driver gives only
//! the name of a typedef or struct. Finding out what that stands for, which the code calls *learning* it, takes a
//! second build (see [`probe`]). So it is put off until a launch or an export needs the answers, which then join the
//! program's entry in the disk cache.

mod binary;
mod cache;
pub(crate) mod checks;
mod disk;
mod probe;
mod source;
mod spirv;

use std::{
    fmt, panic,
    sync::{Arc, Mutex, OnceLock},
    thread,
};

pub use binary::Binary;
use binary::Signatures;
pub(crate) use cache::ProgramCache;
pub use disk::{CacheUsage, DiskCache};
pub use source::Source;

use crate::{
    Device, Error, ErrorKind, Kernel, Result,
    backend::{Code, ProgramImpl, SpecConstant},
    context::Context,
    sync::lock,
};

/// Only the part in use takes memory.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// Waits for a call to a driver's compiler on another thread. Compilers recurse deeply on long kernels, and would overflow the
/// 2 MiB that a Rust thread usually has.
fn on_large_stack<T: Send>(compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("xpu-compiler".into()).stack_size(COMPILER_STACK_BYTES);
        let thread =
            builder.spawn_scoped(scope, compile).map_err(|error| Error::io("start a compiler's thread", error))?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// Built code on one engine, from [`Engine::build`](crate::Engine::build). Clones, which compare equal, share it.
///
/// ```
/// use xpu_core::{NdRange, Source};
///
/// let program = xpu_core::host::device().open()?.build(Source::new().host_kernel("idle", |_: &NdRange| {}))?;
/// assert_eq!(program.kernel("idle")?.name(), "idle");
/// assert!(program.kernel("busy").unwrap_err().to_string().contains("it has: idle"));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Program(Arc<Shared>);

struct Shared {
    signatures: Signatures,
    /// The signatures with their typedefs and structs learnt.
    learnt: OnceLock<Signatures>,
    /// What to learn them from, until that has been done. It is locked meanwhile, so that threads share one build.
    origin: Mutex<Option<Origin>>,
    /// What a compiler said before the driver saw the program.
    translation_log: String,
    driver: Box<dyn ProgramImpl>,
    context: Arc<Context>,
}

/// The OpenCL C that a program was built from.
struct Origin {
    text: String,
    options: String,
    /// Its entry in the disk cache, if it may have one.
    entry: Option<(DiskCache, u128)>,
}

impl Program {
    /// The device that it was built for.
    pub fn device(&self) -> &Device {
        &self.0.context.device
    }

    /// The names of its kernels, sorted.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.0.signatures.keys().map(String::as_str).collect()
    }

    /// The kernel of this name. Keep it: making one costs more than launching it.
    ///
    /// # Errors
    /// The program has no such kernel, or the driver cannot make it.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Some(signature) = self.0.learnt.get().unwrap_or(&self.0.signatures).get(name) else {
            let names = Some(self.kernel_names().join(", ")).filter(|names| !names.is_empty());
            let message = format!("the program has no kernel `{name}`; it has: {}", names.as_deref().unwrap_or("none"));
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        Ok(Kernel::new(self.clone(), name, signature.clone(), self.0.driver.kernel(name)?))
    }

    /// Its native binary, which [`Source::binary`] loads. This may run the compiler, if parameters have typedefs or
    /// structs.
    ///
    /// # Errors
    /// The backend has no binaries, as on the host, or the driver fails to give one.
    pub fn binary(&self) -> Result<Binary> {
        self.export(self.learnt_signatures()?)
    }

    /// What the compiler said of a build that succeeded, such as its warnings. It is usually empty for a program from
    /// a binary or from the disk cache, so mark the source [`uncached`](Source::uncached) to be sure of it.
    ///
    /// # Errors
    /// The driver fails to give its log.
    pub fn build_log(&self) -> Result<String> {
        let logs = [self.0.translation_log.clone(), self.0.driver.build_log()?];
        Ok(logs.iter().map(|log| log.trim()).filter(|log| !log.is_empty()).collect::<Vec<_>>().join("\n"))
    }

    fn export(&self, signatures: &Signatures) -> Result<Binary> {
        Ok(Binary::exported(self.0.driver.binary()?, self.device().backend(), signatures.clone()))
    }

    /// The signatures with all that can be known of their types. The first call may run the compiler.
    pub(crate) fn learnt_signatures(&self) -> Result<&Signatures> {
        let Shared { signatures, learnt, origin, context, .. } = &*self.0;
        let mut origin = lock(origin);
        let Some(Origin { text, options, entry }) = &*origin else { return Ok(learnt.get().unwrap_or(signatures)) };
        let answers = probe::learn(context, text, options, signatures)?;
        if let Some((disk, key)) = entry {
            // Where the driver's binary is not kept, the entry has the signatures alone.
            let mut binary = disk.load(*key).unwrap_or_else(|| Binary::from_native(Vec::new()));
            binary.signatures = answers.clone();
            // A cache that cannot be written only costs the next process a build.
            let _ = disk.store(*key, &binary);
        }
        *origin = None;
        Ok(learnt.get_or_init(|| answers))
    }

    /// Keeps the text of a new program for as long as its signatures have types to learn.
    fn with_origin(self, text: &str, options: &str, entry: Option<(DiskCache, u128)>) -> Self {
        let signatures = self.0.learnt.get().unwrap_or(&self.0.signatures);
        if signatures.values().flatten().flatten().any(|parameter| parameter.unknown_type().is_some()) {
            *lock(&self.0.origin) = Some(Origin { text: text.to_owned(), options: options.to_owned(), entry });
        }
        self
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Builds `code`, and asks the driver for the signatures that are not `known`.
    ///
    /// # Safety
    /// As for [`EngineImpl::build`](crate::backend::EngineImpl::build).
    unsafe fn build(context: &Arc<Context>, code: Code<'_>, options: &str, mut known: Signatures) -> Result<Self> {
        // SAFETY: the caller's contract is the same.
        let driver = on_large_stack(|| unsafe { context.driver.build(code, options) })?;
        let mut signatures = Signatures::new();
        for name in driver.kernel_names()? {
            let signature = match known.remove(&name).flatten() {
                Some(signature) => Some(signature),
                None => driver.signature(&name)?,
            };
            signatures.insert(name, signature);
        }
        let (learnt, origin, translation_log) = Default::default();
        Ok(Self(Arc::new(Shared { signatures, learnt, origin, translation_log, driver, context: context.clone() })))
    }

    fn compile(context: &Arc<Context>, text: &str, options: &str) -> Result<Self> {
        let Some((module, log)) = on_large_stack(|| context.driver.translate(text, options))? else {
            // SAFETY: the code is not a native binary.
            return unsafe { Self::build(context, Code::OpenClC(text), options, Signatures::new()) };
        };
        let mut program = Self::from_spirv(context, spirv::Module::read_compiled(&module)?, &[], options)?;
        if let Some(shared) = Arc::get_mut(&mut program.0) {
            shared.translation_log = log;
        }
        Ok(program)
    }

    fn from_spirv(
        context: &Arc<Context>,
        mut module: spirv::Module,
        constants: &[SpecConstant],
        options: &str,
    ) -> Result<Self> {
        constants.iter().try_for_each(|constant| module.specialise(constant))?;
        // SAFETY: the code is not a native binary.
        unsafe { Self::build(context, Code::SpirV(&module.words, constants), options, module.signatures) }
    }

    /// # Safety
    /// As for [`Source::binary`].
    unsafe fn load(context: &Arc<Context>, binary: &Binary, options: &str) -> Result<Self> {
        binary.check_suits(context.device.backend())?;
        if binary.native().is_empty() {
            return Err(Error::invalid("the native binary is empty"));
        }
        // SAFETY: the caller vouches for the binary.
        unsafe { Self::build(context, Code::Native(binary.native()), options, binary.signatures.clone()) }
    }
}

/// Builds a kernel, exports it and loads it again, with no cache.
pub(crate) fn round_trip(context: &Arc<Context>) -> Result<()> {
    context.driver.accepts(crate::backend::Form::OpenClC)?;
    let binary = Program::compile(context, "kernel void probe(global int* x) { *x = 1; }", "")?.binary()?;
    // SAFETY: this engine has just exported the binary.
    unsafe { Program::load(context, &binary, "") }?.kernel("probe").map(drop)
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Program {}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("device", &self.0.context.device)
            .field("kernels", &self.kernel_names())
            .finish()
    }
}
