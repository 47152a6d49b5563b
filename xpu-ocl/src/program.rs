//! Builds, signatures and binaries.

use std::{
    ffi::CString,
    ptr::{self, null_mut},
    sync::{Arc, Mutex},
};

use cl3::ext::*;
use opencl3::{
    kernel::{get_kernel_arg_data, get_kernel_data},
    program::{get_program_build_data, get_program_data},
};
use xpu_core::{
    Error, ErrorKind, Result,
    backend::{AddressSpace, Code, KernelImpl, Parameter, ProgramImpl},
};

use crate::{
    context::Context,
    error::failure,
    handle::{ClKernel, ClProgram, Handle},
    kernel::Kernel,
    loader::{self, create, required, run},
};

/// Without this option some drivers keep no signatures. It belongs to source, and to binaries made from it.
const KEEP_SIGNATURES: &str = "-cl-kernel-arg-info";
/// A driver that compiles each kernel at its first launch must compile them all to give a binary. With more kernels
/// than this that delays the first launch too much, and the program is left to the driver's own cache.
const MAX_EAGER_KERNELS: usize = 4;

#[derive(Clone)]
pub(crate) struct Program {
    handle: Arc<Handle<ClProgram>>,
    /// Another build to read signatures from, where this one could not keep them.
    described_by: Option<Arc<Program>>,
    /// Where kernel objects share the kinds of their arguments, a launch holds this from its first argument on.
    pub(crate) arguments: Arc<Mutex<()>>,
    pub(crate) context: Arc<Context>,
}

pub(crate) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("a name or option holds a NUL"))
}

impl Program {
    /// # Safety
    /// A native binary is whole, and was made for this kind of device.
    pub(crate) unsafe fn build(context: &Arc<Context>, code: Code<'_>, options: &str) -> Result<Self> {
        let keep = if matches!(code, Code::SpirV(..)) { "" } else { KEEP_SIGNATURES };
        // SAFETY: the caller's contract is the same.
        match (unsafe { Self::build_as_told(context, code, &format!("{options} {keep}")) }, code) {
            (Err(error), Code::OpenClC(text)) if error.build_log().is_some_and(|log| log.contains("ptxas")) => {
                Self::build_around_bare_kernels(context, text, options)
            }
            (built, _) => built,
        }
    }

    /// NVIDIA's compiler, asked to keep signatures, writes broken PTX for a kernel without parameters. So the program
    /// is built without them, and they come from a second build in which macros give such kernels a parameter.
    fn build_around_bare_kernels(context: &Arc<Context>, text: &str, options: &str) -> Result<Self> {
        // SAFETY: the code is not a native binary.
        let build = |text: &str, options: &str| unsafe { Self::build_as_told(context, Code::OpenClC(text), options) };
        let program = build(text, options)?;
        let mut macros = String::new();
        for name in program.kernel_names()? {
            if parameter_count(&program.new_kernel(&name)?)? == 0 {
                macros += &format!("#define {name}(nothing) {name}(int xpu_unused)\n");
            }
        }
        let described_by = match build(&(macros + text), &format!("{options} {KEEP_SIGNATURES}")) {
            Err(error) if error.kind() == ErrorKind::Build => None,
            described => Some(Arc::new(described?)),
        };
        Ok(Self { described_by, ..program })
    }

    /// # Safety
    /// As for [`build`](Self::build).
    unsafe fn build_as_told(context: &Arc<Context>, code: Code<'_>, options: &str) -> Result<Self> {
        // SAFETY: the caller's contract is the same.
        let handle = Arc::new(unsafe { create(context, code) }?);
        let (options, program, device) = (c_string(options.trim())?, handle.get(), context.device.id());
        // SAFETY: the list is the program's one device, and with no callback the call blocks.
        let built = unsafe { run!(clBuildProgram(program, 1, &raw const device, options.as_ptr(), None, null_mut())) };
        built.map_err(|error| match get_program_build_data(program, device, CL_PROGRAM_BUILD_LOG) {
            Ok(log) => error.with_build_log(loader::text(&log)),
            Err(_) => error,
        })?;
        Ok(Self { handle, described_by: None, arguments: Arc::default(), context: context.clone() })
    }

    fn query(&self, name: cl_program_info) -> Result<Vec<u8>> {
        get_program_data(self.handle.get(), name).map_err(|status| failure("clGetProgramInfo", status))
    }

    pub(crate) fn new_kernel(&self, name: &str) -> Result<Handle<ClKernel>> {
        let name = c_string(name)?;
        // SAFETY: the program is built, and the kernel comes with one reference.
        unsafe { Ok(Handle::own(create!(clCreateKernel(self.handle.get(), name.as_ptr()))?)) }
    }
}

/// # Safety
/// As for [`Program::build`].
unsafe fn create(context: &Context, code: Code<'_>) -> Result<Handle<ClProgram>> {
    let (handle, device) = (context.handle.get(), context.device.id());
    // SAFETY: each list has one entry, with its length. Core has checked the SPIR-V and its constants, and the caller
    // vouches for a binary. The program comes with one reference.
    unsafe {
        match code {
            Code::OpenClC(text) => {
                // A length of 0 would mean a NUL-terminated text.
                let text = c_string(text)?;
                let start = text.as_ptr();
                Ok(Handle::own(create!(clCreateProgramWithSource(handle, 1, &raw const start, ptr::null()))?))
            }
            Code::Native(bytes) => {
                let (start, len) = (bytes.as_ptr(), bytes.len());
                let (devices, lengths, binaries) = (&raw const device, &raw const len, &raw const start);
                Ok(Handle::own(create!(clCreateProgramWithBinary(handle, 1, devices, lengths, binaries, null_mut()))?))
            }
            Code::SpirV(_, [_, ..]) if context.api_version < (2, 2) => {
                Err(Error::unsupported("specialisation constants need OpenCL 2.2"))
            }
            Code::SpirV(words, constants) => {
                let program =
                    Handle::own(create!(clCreateProgramWithIL(handle, words.as_ptr().cast(), size_of_val(words)))?);
                for constant in constants {
                    let (id, value) = (constant.id(), constant.value());
                    run!(clSetProgramSpecializationConstant(program.get(), id, value.len(), value.as_ptr().cast()))?;
                }
                Ok(program)
            }
            _ => Err(Error::unsupported("OpenCL cannot build this form of a program")),
        }
    }
}

pub(crate) fn parameter_count(kernel: &Handle<ClKernel>) -> Result<u32> {
    required("clGetKernelInfo", get_kernel_data(kernel.get(), CL_KERNEL_NUM_ARGS))
}

/// `None` where the driver has forgotten it.
fn parameter(kernel: &Handle<ClKernel>, index: u32) -> Result<Option<Parameter>> {
    let query = |name| match get_kernel_arg_data(kernel.get(), index, name) {
        Ok(answer) => Ok(Some(answer)),
        Err(CL_KERNEL_ARG_INFO_NOT_AVAILABLE) => Ok(None),
        Err(status) => Err(failure("clGetKernelArgInfo", status)),
    };
    let (Some(space), Some(type_name)) = (query(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?, query(CL_KERNEL_ARG_TYPE_NAME)?)
    else {
        return Ok(None);
    };
    let space = match loader::value(&space) {
        Some(CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT) => AddressSpace::Global,
        Some(CL_KERNEL_ARG_ADDRESS_LOCAL) => AddressSpace::Local,
        Some(CL_KERNEL_ARG_ADDRESS_PRIVATE) => AddressSpace::Private,
        _ => return Ok(None),
    };
    let qualifiers = query(CL_KERNEL_ARG_TYPE_QUALIFIER)?.and_then(|answer| loader::value::<u64>(&answer));
    let pipe = if qualifiers.unwrap_or(0) & CL_KERNEL_ARG_TYPE_PIPE as u64 != 0 { "pipe " } else { "" };
    let name = loader::text(&query(CL_KERNEL_ARG_NAME)?.unwrap_or_default());
    Ok(Some(Parameter::new(&name, space, &format!("{pipe}{}", loader::text(&type_name)))))
}

impl ProgramImpl for Program {
    fn kernel_names(&self) -> Result<Vec<String>> {
        let names = loader::text(&self.query(CL_PROGRAM_KERNEL_NAMES)?);
        Ok(names.split(';').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
    }

    fn signature(&self, name: &str) -> Result<Option<Vec<Parameter>>> {
        let kernel = self.new_kernel(name)?;
        let described = self.described_by.as_ref().map(|program| program.new_kernel(name)).transpose()?;
        (0..parameter_count(&kernel)?).map(|index| parameter(described.as_ref().unwrap_or(&kernel), index)).collect()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn KernelImpl>> {
        Ok(Box::new(Kernel::new(self, name)?))
    }

    fn is_worth_caching(&self) -> bool {
        let is_small = || self.kernel_names().is_ok_and(|names| names.len() <= MAX_EAGER_KERNELS);
        !self.context.device.quirks.compiles_at_launch || is_small()
    }

    fn build_log(&self) -> Result<String> {
        let log = get_program_build_data(self.handle.get(), self.context.device.id(), CL_PROGRAM_BUILD_LOG);
        log.map(|log| loader::text(&log)).map_err(|status| failure("clGetProgramBuildInfo", status))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        // An adopted context may have other devices. The program was built for one, and only that has a binary.
        let sizes = loader::list::<usize>(&self.query(CL_PROGRAM_BINARY_SIZES)?);
        let mut binaries: Vec<Vec<u8>> = sizes.into_iter().map(|size| vec![0; size]).collect();
        let mut starts: Vec<*mut u8> = binaries
            .iter_mut()
            .map(|binary| if binary.is_empty() { null_mut() } else { binary.as_mut_ptr() })
            .collect();
        let (size, list) = (size_of_val(&*starts), starts.as_mut_ptr().cast());
        // SAFETY: each start is null, or has room for the size that the driver has just given.
        unsafe { run!(clGetProgramInfo(self.handle.get(), CL_PROGRAM_BINARIES, size, list, null_mut())) }?;
        let found = binaries.into_iter().find(|binary| !binary.is_empty());
        found.ok_or_else(|| Error::unsupported("the driver has no binary for this program"))
    }
}
