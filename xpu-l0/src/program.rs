//! Modules, from SPIR-V, a native binary or, where the driver takes it, OpenCL C.

use std::{
    ffi::{CStr, c_void},
    ptr::{self, null, null_mut},
    sync::Arc,
};

use level_zero_sys::*;
use xpu_core::{
    Error, ErrorKind, Result,
    backend::{Code, KernelImpl, ProgramImpl, SpecConstant},
};

use crate::{
    context::Context,
    error::ze,
    kernel::Kernel,
    loader::{Handle, c_string, list},
    module::Module,
};

/// Without it, Intel's compiler reaches into a buffer with 32-bit offsets.
const LARGE_BUFFERS: &str = "-ze-opt-greater-than-4GB-buffer-required";
const LOG_IS_LOST: &str = "the loader loses a failed build's log when it fronts several drivers; to see it, name \
                           one driver in ZE_ENABLE_ALT_DRIVERS";

pub(crate) struct Program(Arc<Module>);

impl Program {
    /// # Safety
    /// A native binary is whole, and was made by a driver for this kind of device.
    pub(crate) unsafe fn build(context: &Arc<Context>, code: Code<'_>, options: &str) -> Result<Self> {
        let source;
        let (format, input, size, constants): (_, *const u8, _, &[SpecConstant]) = match code {
            Code::OpenClC(text) => {
                source = c_string(text)?;
                (ZE_MODULE_FORMAT_OCLC, source.as_ptr().cast(), source.as_bytes_with_nul().len(), &[])
            }
            Code::SpirV(words, constants) => {
                (ZE_MODULE_FORMAT_IL_SPIRV, words.as_ptr().cast(), size_of_val(words), constants)
            }
            Code::Native(bytes) => (ZE_MODULE_FORMAT_NATIVE, bytes.as_ptr(), bytes.len(), &[]),
            _ => return Err(Error::unsupported("Level Zero cannot build this form of a program")),
        };
        let ids: Vec<u32> = constants.iter().map(SpecConstant::id).collect();
        let values: Vec<u64> = constants.iter().map(widened).collect();
        let mut pointers: Vec<*const c_void> = values.iter().map(|value| ptr::from_ref(value).cast()).collect();
        let table = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: pointers.as_mut_ptr(),
        };
        let large = if context.max_allocation() > u32::MAX.into() { LARGE_BUFFERS } else { "" };
        let flags = c_string(format!("{options} {large}").trim())?;
        let desc = ze_module_desc_t {
            stype: ZE_STRUCTURE_TYPE_MODULE_DESC,
            pNext: null(),
            format,
            inputSize: size,
            pInputModule: input,
            pBuildFlags: flags.as_ptr(),
            pConstants: if ids.is_empty() { null() } else { &table },
        };
        let (loader, mut module, mut log) = (context.loader, null_mut(), null_mut());
        // SAFETY: all that `desc` points to outlives the call. Core has checked the structure of SPIR-V, and the
        // caller vouches for a binary. The log is new.
        let (built, log) = unsafe {
            let built = ze!(loader, zeModuleCreate(context.handle.0, context.device.0, &desc, &mut module, &mut log));
            let built = built.map_err(|error| blame_local_memory(context, error));
            // After a failure such a loader hands out the log unwrapped, and then crashes on any use of it.
            let is_usable = built.is_ok() || !context.driver.is_wrapped();
            (built, if is_usable { take_log(loader, log) } else { LOG_IS_LOST.to_owned() })
        };
        built.map_err(|error| error.with_build_log(&*log))?;
        Ok(Self(Arc::new(Module { handle: Handle(module), log, context: context.clone() })))
    }
}

/// Intel's driver answers "out of device memory" for a kernel that declares more local memory than the device has.
/// Freeing memory will not cure that, so it is a failed build. Only the driver's own words tell the two apart.
fn blame_local_memory(context: &Context, error: Error) -> Error {
    let said = (error.kind() == ErrorKind::OutOfMemory).then(|| context.driver.last_error()).flatten();
    let Some(said) = said.filter(|said| said.contains("SLM")) else { return error };
    Error::new(ErrorKind::Build, format!("a kernel needs more local memory than the device has: {said}"))
        .with_call("zeModuleCreate", ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY.0.into())
}

/// The constant's bytes at the start of an aligned word, since the driver may read them as their own type.
fn widened(constant: &SpecConstant) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|index| constant.value().get(index).copied().unwrap_or(0)))
}

/// Runs a size-then-fill query.
fn bytes(mut query: impl FnMut(&mut usize, *mut u8) -> Result<()>) -> Result<Vec<u8>> {
    let mut size = 0;
    query(&mut size, null_mut())?;
    let mut bytes = vec![0; size];
    if size > 0 {
        query(&mut size, bytes.as_mut_ptr())?;
    }
    Ok(bytes)
}

/// Reads a build log and destroys it.
///
/// # Safety
/// `log` is null, or live and not used again.
unsafe fn take_log(loader: &Loader, log: ze_module_build_log_handle_t) -> String {
    if log.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise, and `bytes` passes room for `size` bytes, or null.
    let text = unsafe {
        let text = bytes(|size, out| ze!(loader, zeModuleBuildLogGetString(log, size, out.cast())));
        loader.zeModuleBuildLogDestroy(log);
        text
    };
    text.map_or_else(
        |error| format!("the log cannot be read: {error}"),
        |text| String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned(),
    )
}

impl ProgramImpl for Program {
    fn kernel_names(&self) -> Result<Vec<String>> {
        let (loader, module) = (self.0.context.loader, self.0.handle.0);
        // SAFETY: `list` passes room for `count` pointers, or null. Each then points to a string of the live module.
        unsafe {
            let names = list(null(), |count, out| ze!(loader, zeModuleGetKernelNames(module, count, out)))?;
            let names = names.into_iter().filter(|name| !name.is_null());
            Ok(names.map(|name| CStr::from_ptr(name).to_string_lossy().into_owned()).collect())
        }
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn KernelImpl>> {
        Ok(Box::new(Kernel::new(&self.0, &c_string(name)?)?))
    }

    fn build_log(&self) -> Result<String> {
        Ok(self.0.log.clone())
    }

    fn binary(&self) -> Result<Vec<u8>> {
        // SAFETY: `bytes` passes room for `size` bytes, or null.
        bytes(|size, out| unsafe { ze!(self.0.context.loader, zeModuleGetNativeBinary(self.0.handle.0, size, out)) })
    }
}
