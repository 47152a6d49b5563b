//! OpenCL C to SPIR-V through Intel's offline compiler, since Level Zero's specification has no source text.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    ptr::{null, null_mut},
    slice,
    sync::{LazyLock, Mutex},
};

use libloading::Library;
use xpu_core::{DeviceInfo, Error, ErrorKind, Extensions, Result, internal::lock};

use crate::loader::c_string;

pub(crate) const LIBRARY_NAME: &str = if cfg!(windows) { "ocloc64.dll" } else { "libocloc.so" };
/// The name under which the source is passed. It is in memory, and no file has it.
const SOURCE_NAME: &CStr = c"xpu-source.cl";
/// How the lines begin that the compiler adds to every log.
const CHATTER: [&str; 3] = ["Auto-detected target", "Build succeeded", "Compilation from IR"];
const INVALID_DEVICE: c_int = -33;
const SYSTOLIC: Extensions = Extensions::INTEL_MATRIX_MULTIPLY_ACCUMULATE
    .union(Extensions::INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE)
    .union(Extensions::INTEL_BFLOAT16_CONVERSIONS);

/// What every Level Zero device has of OpenCL C 3.0's options. The compiler's own header needs the image ones.
const OPENCL_C_3_FEATURES: [&str; 11] = [
    "__opencl_c_3d_image_writes",
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_generic_address_space",
    "__opencl_c_images",
    "__opencl_c_int64",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_read_write_images",
    "__opencl_c_subgroups",
    "__opencl_c_work_group_collective_functions",
];

#[rustfmt::skip]
type Invoke = unsafe extern "C" fn(
    u32, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    *mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char,
) -> c_int;
type FreeOutput = unsafe extern "C" fn(*mut u32, *mut *mut *mut u8, *mut *mut u64, *mut *mut *mut c_char) -> c_int;

struct Compiler {
    invoke: Invoke,
    free_output: FreeOutput,
}

/// Its header promises no thread safety, hence the lock.
static COMPILER: LazyLock<Result<Mutex<Compiler>>> = LazyLock::new(|| Compiler::load(LIBRARY_NAME).map(Mutex::new));

struct Outcome {
    status: c_int,
    spirv: Option<Vec<u8>>,
    log: String,
}

impl Compiler {
    fn load(name: &str) -> Result<Self> {
        // SAFETY: the library's initialisers ask nothing of us, it is never closed, and the types are `ocloc_api.h`'s.
        let loaded = unsafe {
            Library::new(name).and_then(|library| {
                let library = Box::leak(Box::new(library));
                Ok(Self { invoke: *library.get(b"oclocInvoke\0")?, free_output: *library.get(b"oclocFreeOutput\0")? })
            })
        };
        loaded.map_err(|error| {
            let advice = "install intel-ocloc (on Debian 12, intel-opencl-icd), or give the program as SPIR-V";
            Error::new(ErrorKind::Unavailable, format!("OpenCL C on Level Zero needs libocloc: {error}; {advice}"))
                .with_source(error)
        })
    }

    fn run(&mut self, source: &CStr, arguments: &[&str]) -> Result<Outcome> {
        let arguments = arguments.iter().map(|argument| c_string(argument)).collect::<Result<Vec<CString>>>()?;
        // With `-q` a current compiler drops any log that holds a warning, and the errors in it too.
        let command = [c"ocloc", c"compile", c"-spv_only", c"-file", SOURCE_NAME];
        let command: Vec<_> =
            command.into_iter().chain(arguments.iter().map(CString::as_c_str)).map(CStr::as_ptr).collect();
        let source = source.to_bytes_with_nul();
        let (mut count, mut data, mut sizes, mut names) = (0, null_mut(), null_mut(), null_mut());
        // SAFETY: each array has the count before it. The outputs are three arrays of `count` items, which are read
        // before they are freed.
        unsafe {
            #[rustfmt::skip]
            let status = (self.invoke)(
                command.len() as u32, command.as_ptr(),
                1, &source.as_ptr(), &(source.len() as u64), &SOURCE_NAME.as_ptr(),
                0, null(), null(), null(),
                &mut count, &mut data, &mut sizes, &mut names,
            );
            let output = |suffix: &str| {
                let index = (0..count as usize).find(|&index| {
                    *sizes.add(index) > 0 && CStr::from_ptr(*names.add(index)).to_bytes().ends_with(suffix.as_bytes())
                })?;
                Some(slice::from_raw_parts(*data.add(index), *sizes.add(index) as usize).to_vec())
            };
            let (spirv, log) = (output(".spv"), output("stdout.log").unwrap_or_default());
            (self.free_output)(&mut count, &mut data, &mut sizes, &mut names);
            let log = String::from_utf8_lossy(&log).replace('\0', "");
            let log = log.lines().filter(|line| !CHATTER.iter().any(|start| line.starts_with(start)));
            Ok(Outcome { status, spirv, log: log.collect::<Vec<_>>().join("\n") })
        }
    }
}

/// Fails, naming the package, if the compiler is not installed.
pub(crate) fn require() -> Result<()> {
    COMPILER.as_ref().map(drop).map_err(Error::clone)
}

/// Gives the module and the compiler's warnings.
pub(crate) fn compile(source: &str, options: &str, device: &DeviceInfo) -> Result<(Vec<u8>, String)> {
    let mut compiler = lock(COMPILER.as_ref().map_err(Error::clone)?);
    let source = CString::new(source).map_err(|_| Error::invalid("the source holds a NUL"))?;

    let mut outcome = None;
    if let Some(id) = device.intel_gpu().and(device.device_id()) {
        // Given a device, the compiler knows its extensions, except that old releases leave out the systolic ones.
        let systolic = (device.extensions() & SYSTOLIC).names();
        let options = systolic.fold(options.to_owned(), |options, name| format!("{options} -D{name}"));
        outcome = Some(compiler.run(&source, &["-device", &format!("{id:#06x}"), "-options", &options])?);
    }
    let Outcome { status, spirv, log } = match outcome {
        Some(outcome) if outcome.status != INVALID_DEVICE => outcome,
        _ => {
            let mut extensions: Vec<_> = device.extensions().names().chain(["cl_khr_byte_addressable_store"]).collect();
            if options.contains("-cl-std=CL3") {
                extensions.extend(extensions.contains(&"cl_khr_fp64").then_some("__opencl_c_fp64"));
                extensions.extend(OPENCL_C_3_FEATURES);
            }
            let enabled = format!("-cl-ext=+{}", extensions.join(",+"));
            compiler.run(&source, &["-options", options, "-internal_options", &enabled])?
        }
    };
    match spirv {
        Some(spirv) if status == 0 => Ok((spirv, log)),
        _ => Err(Error::new(ErrorKind::Build, "the program did not build")
            .with_call("oclocInvoke", status.into())
            .with_build_log(log)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_compiler_names_its_package() {
        let error = Compiler::load("libocloc-that-is-missing.so").err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("install intel-ocloc"), "{error}");
    }
}
