//! OpenCL C to SPIR-V, by Intel's offline compiler or else by the driver, and the version of what does the compiling.
//!
//! A current driver compiles text itself, but tells nothing of the kernels' signatures. Its binary keeps the SPIR-V
//! that it went through, which has them, so both ways end in a module that core reads and builds.

use std::sync::{Arc, OnceLock};

use xpu_core::{
    Error, ErrorKind, Result,
    backend::{Code, ProgramImpl},
};

use crate::{context::Context, ocloc, program::Program};

/// The type of the section that holds SPIR-V in Intel's binary format, which is ELF.
const SPIRV_SECTION: u32 = 0xff00_0009;

/// What an engine has found out about its compilers, each on first need.
#[derive(Default)]
pub(crate) struct Compiler {
    driver_takes_text: OnceLock<bool>,
    version: OnceLock<String>,
}

impl Compiler {
    /// Fails, naming the package to install, if nothing compiles OpenCL C.
    pub(crate) fn require(&self, context: &Arc<Context>) -> Result<()> {
        let Err(missing) = ocloc::require() else { return Ok(()) };
        if self.driver_takes_text.get().is_none() && context.properties.info.intel_gpu().is_some() {
            // No extension announces the format. An older driver, or a loader's validation layer, refuses it.
            match in_driver(context, "kernel void probe(global int* x) {}", "") {
                Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) => {
                    return Err(error);
                }
                tried => self.driver_takes_text.get_or_init(|| tried.is_ok()),
            };
        }
        if self.driver_takes_text.get() == Some(&true) { Ok(()) } else { Err(missing) }
    }

    /// Gives the module and the compiler's warnings.
    pub(crate) fn compile(&self, context: &Arc<Context>, text: &str, options: &str) -> Result<(Vec<u8>, String)> {
        self.require(context)?;
        match ocloc::require() {
            Ok(()) => ocloc::compile(text, options, &context.properties.info),
            Err(_) => in_driver(context, text, options),
        }
    }

    /// The driver's full version, and the identity of the compilers, which distributions update apart from it.
    pub(crate) fn version(&self, context: &Context) -> &str {
        self.version.get_or_init(|| {
            let driver = context.driver.full_version().unwrap_or_default();
            format!("{driver} {}", installed::compilers())
        })
    }
}

fn in_driver(context: &Arc<Context>, text: &str, options: &str) -> Result<(Vec<u8>, String)> {
    // SAFETY: the code is not a native binary.
    let program = unsafe { Program::build(context, Code::OpenClC(text), options) }?;
    let lacking = || Error::unsupported("the driver's binary holds no SPIR-V; install intel-ocloc");
    Ok((section(&program.binary()?, SPIRV_SECTION).ok_or_else(lacking)?.to_vec(), program.build_log()?))
}

/// The first section of this type in a 64-bit little-endian ELF file.
fn section(file: &[u8], wanted: u32) -> Option<&[u8]> {
    let number = |at: usize, size: usize| {
        let bytes = file.get(at..)?.get(..size)?;
        usize::try_from(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))).ok()
    };
    file.strip_prefix(b"\x7fELF\x02\x01")?;
    let (table, stride, count) = (number(0x28, 8)?, number(0x3a, 2)?, number(0x3c, 2)?);
    let mut headers = (0..count).map(|index| table.min(file.len()) + index * stride);
    let header = headers.find(|header| number(header + 4, 4) == Some(wanted as usize))?;
    file.get(number(header + 0x18, 8)?..)?.get(..number(header + 0x20, 8)?)
}

/// Debian's builds of the compilers report no revision, so their files stand for their versions, as they do in the
/// driver's own cache.
#[cfg(unix)]
mod installed {
    use std::{
        ffi::{CStr, OsStr},
        os::unix::{ffi::OsStrExt, fs::MetadataExt},
        sync::LazyLock,
    };

    use libloading::Library;

    use crate::ocloc;

    /// The size and time of each compiler's library that is installed.
    pub(super) fn compilers() -> &'static str {
        static FOUND: LazyLock<String> = LazyLock::new(|| {
            let backend = ["libigc.so.2", "libigc.so.1"].into_iter().find_map(|name| identity(name, c"CIFCreateMain"));
            format!("{backend:?} {:?}", identity(ocloc::LIBRARY_NAME, c"oclocInvoke"))
        });
        &FOUND
    }

    fn identity(library: &str, symbol: &CStr) -> Option<(u64, i64)> {
        // SAFETY: the driver loads the same libraries, whose initialisers ask nothing of us. The library is never
        // closed, so its name stays valid, and the symbol's address is only looked up.
        let path = unsafe {
            let library = Box::leak(Box::new(Library::new(library).ok()?));
            let address = *library.get::<*const libc::c_void>(symbol.to_bytes_with_nul()).ok()?;
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null()).then_some(())?;
            CStr::from_ptr(found.dli_fname)
        };
        std::fs::metadata(OsStr::from_bytes(path.to_bytes())).ok().map(|file| (file.len(), file.mtime()))
    }
}

/// On Windows the compilers come with the driver, whose version covers them.
#[cfg(not(unix))]
mod installed {
    pub(super) fn compilers() -> &'static str {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_found_by_its_type_and_a_truncated_file_has_none() {
        let mut file = [b"\x7fELF\x02\x01".as_slice(), &[0; 0xc0 - 6], b"module"].concat();
        // Two headers of 0x40 bytes follow the file's own, and the second names the last six bytes.
        (file[0x28], file[0x3a], file[0x3c], file[0x98], file[0xa0]) = (0x40, 0x40, 2, 0xc0, 6);
        file[0x84..0x88].copy_from_slice(&SPIRV_SECTION.to_le_bytes());
        assert_eq!(section(&file, SPIRV_SECTION), Some(b"module".as_slice()));
        assert!((0..file.len()).all(|len| section(&file[..len], SPIRV_SECTION).is_none()));
    }
}
