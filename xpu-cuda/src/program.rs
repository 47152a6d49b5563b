//! Builds, signatures and binaries.
//!
//! Every text form ends as PTX, which is also the program's binary unless NVRTC has made a cubin too.
//! The driver compiles PTX for the card,
//! and keeps the result in a cache of its own. The kernels' names and the sizes of their parameters are read
//! from the text, since drivers before CUDA 12.4 do not tell them.

use std::{collections::BTreeMap, sync::Arc};

use xpu_core::{
    Error, ErrorKind, Result,
    backend::{Code, KernelImpl, Parameter, ProgramImpl},
};

use crate::{
    compilers::{Compiled, nvrtc, opencl},
    context::Context,
    kernel::Kernel,
    loader,
    module::Module,
    ptx::{self, Entry, Signatures},
};

/// How a cubin and a fatbin begin.
const MACHINE_CODE: [&[u8]; 2] = [b"\x7fELF", &0xba55_ed50u32.to_le_bytes()];

pub(crate) struct Program {
    module: Arc<Module>,
    entries: BTreeMap<String, Entry>,
    /// Those of OpenCL C that has just been compiled. Core stores them beside the binary.
    signatures: Signatures,
    image: Vec<u8>,
    log: String,
}

impl Program {
    /// # Safety
    /// A native binary is whole.
    pub(crate) unsafe fn build(context: &Arc<Context>, code: Code<'_>, options: &str) -> Result<Self> {
        let mut cubin = None;
        let (image, signatures, log): (Vec<u8>, _, _) = match code {
            Code::OpenClC(source) => {
                let Compiled { ptx, log } = opencl::compile(&context.device, source, options)?;
                let (ptx, signatures) = ptx::rewrite(&ptx, opencl::max_registers(options))?;
                (ptx.into(), signatures, log)
            }
            Code::CudaC(source) => {
                let (Compiled { ptx, log }, machine_code) = nvrtc::compile(&context.device, source, options)?;
                cubin = machine_code;
                (ptx.into(), Signatures::new(), log)
            }
            Code::Ptx(text) => (text.into(), Signatures::new(), String::new()),
            Code::Native(bytes) => (bytes.into(), Signatures::new(), String::new()),
            _ => return Err(Error::unsupported("CUDA cannot build this form of a program")),
        };
        let is_machine_code =
            matches!(code, Code::Native(_)) && MACHINE_CODE.iter().any(|magic| image.starts_with(magic));
        let declared = (!is_machine_code).then(|| ptx::entries(&loader::text(&image))).transpose()?;
        let is_text = !is_machine_code && cubin.is_none();
        let image = cubin.unwrap_or(image);
        // SAFETY: NVRTC has just made the machine code, or the caller vouches for it.
        let module = if is_text { Module::compile(context, &image) } else { unsafe { Module::load(context, &image) } }?;
        let entries = declared.map_or_else(|| module.entries(), Ok)?;
        let entries = entries.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        Ok(Self { module: Arc::new(module), entries, signatures, image, log })
    }
}

impl ProgramImpl for Program {
    fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.entries.keys().cloned().collect())
    }

    fn signature(&self, kernel: &str) -> Result<Option<Vec<Parameter>>> {
        Ok(self.signatures.get(kernel).cloned())
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn KernelImpl>> {
        let entry =
            self.entries.get(name).ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no kernel `{name}`")))?;
        Ok(Box::new(Kernel::new(&self.module, entry)?))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.image.clone())
    }

    fn build_log(&self) -> Result<String> {
        Ok(self.log.clone())
    }
}
