//! Programs: from a source, through the caches, to kernels.

mod binary;
mod cache;
mod disk;
mod source;
mod spirv;

use std::{fmt, sync::Arc};

pub use binary::Binary;
use binary::Signatures;
pub(crate) use cache::ProgramCache;
pub use disk::{CacheUsage, DiskCache};
pub use source::Source;

use crate::{
    Device, Error, ErrorKind, Kernel, Result,
    backend::{Code, ProgramImpl, SpecConstant},
    engine::Context,
};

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
    driver: Box<dyn ProgramImpl>,
    context: Arc<Context>,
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
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Some(signature) = self.0.signatures.get(name) else {
            let names = Some(self.kernel_names().join(", ")).filter(|names| !names.is_empty());
            let message = format!("the program has no kernel `{name}`; it has: {}", names.as_deref().unwrap_or("none"));
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        Ok(Kernel::new(self.clone(), name, signature.clone(), self.0.driver.kernel(name)?))
    }

    /// Its native binary, which [`Source::binary`] loads.
    pub fn binary(&self) -> Result<Binary> {
        let mut binary = Binary::from_native(self.0.driver.binary()?);
        binary.signatures = self.0.signatures.clone();
        Ok(binary)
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
        let driver = unsafe { context.driver.build(code, options) }?;
        let mut signatures = Signatures::new();
        for name in driver.kernel_names()? {
            let signature = match known.remove(&name).flatten() {
                Some(signature) => Some(signature),
                None => driver.signature(&name)?,
            };
            signatures.insert(name, signature);
        }
        Ok(Self(Arc::new(Shared { signatures, driver, context: context.clone() })))
    }

    fn compile(context: &Arc<Context>, text: &str, options: &str) -> Result<Self> {
        match context.driver.translate(text, options)? {
            Some(module) => Self::from_spirv(context, spirv::Module::read_compiled(&module)?, &[], options),
            // SAFETY: the code is not a native binary.
            None => unsafe { Self::build(context, Code::OpenClC(text), options, Signatures::new()) },
        }
    }

    fn from_spirv(
        context: &Arc<Context>,
        module: spirv::Module,
        constants: &[SpecConstant],
        options: &str,
    ) -> Result<Self> {
        constants.iter().try_for_each(|constant| module.check_constant(constant))?;
        // SAFETY: the code is not a native binary.
        unsafe { Self::build(context, Code::SpirV(&module.words, constants), options, module.signatures) }
    }

    /// # Safety
    /// As for [`Source::binary`].
    unsafe fn load(context: &Arc<Context>, binary: &Binary, options: &str) -> Result<Self> {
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
