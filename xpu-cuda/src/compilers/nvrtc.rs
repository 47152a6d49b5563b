//! CUDA C to PTX, through NVRTC, which comes with the toolkit and not with the driver.

use std::{
    ffi::{CString, c_char, c_int},
    ptr::null,
    sync::OnceLock,
};

use libloading::Library;
use xpu_core::{Error, ErrorKind, Result};

use super::{Compiled, c_string};
use crate::{
    info::Properties,
    loader::{self, Handle},
};

type Text = *const c_char;
type GetSize = unsafe extern "C" fn(Handle, &mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

struct Nvrtc {
    create: unsafe extern "C" fn(&mut Handle, Text, Text, c_int, *const Text, *const Text) -> c_int,
    destroy: unsafe extern "C" fn(&mut Handle) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, *const Text) -> c_int,
    ptx: (GetSize, GetText),
    cubin: (GetSize, GetText),
    log: (GetSize, GetText),
    /// Its CUDA release, as major and minor.
    version: (c_int, c_int),
    /// The generations that it compiles for, such as 90.
    architectures: Vec<c_int>,
}

fn check(call: &'static str, status: c_int) -> Result<()> {
    let kind = match status {
        0 => return Ok(()),
        1 => ErrorKind::OutOfMemory,
        5 | 6 => ErrorKind::Build,
        // Its second library, libnvrtc-builtins, did not open.
        7 => ErrorKind::Unavailable,
        _ => ErrorKind::Driver,
    };
    Err(Error::new(kind, format!("the CUDA C did not compile ({call} returned {status})"))
        .with_call(call, status.into()))
}

impl Nvrtc {
    /// Opens the newest release whose output a driver of this major release can load.
    fn open(cuda: c_int) -> Result<Self> {
        let name =
            |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
        let newest = loader::open(&name(cuda));
        let library = (12..cuda)
            .rev()
            .fold(newest, |found, major| found.or_else(|error| loader::open(&name(major)).or(Err(error))));
        library.and_then(Self::resolve).map_err(|error| {
            let message = format!(
                "CUDA C needs NVRTC ({error}). Install it from the CUDA toolkit or from PyPI's nvidia-cuda-nvrtc, or \
                 give the program as OpenCL C, as PTX or as a cubin"
            );
            Error::new(ErrorKind::Unavailable, message).with_source(error)
        })
    }

    fn resolve(library: &Library) -> Result<Self, libloading::Error> {
        type List = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Version = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
        // SAFETY: each type is the one that `nvrtc.h` declares, and the list has the room that was asked for.
        unsafe {
            let mut count = 0;
            library.get::<List>(b"nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count.max(1) as usize];
            library.get::<List>(b"nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            let mut version = (0, 0);
            library.get::<Version>(b"nvrtcVersion")?(&mut version.0, &mut version.1);
            Ok(Self {
                version,
                cubin: (*library.get(b"nvrtcGetCUBINSize")?, *library.get(b"nvrtcGetCUBIN")?),
                create: *library.get(b"nvrtcCreateProgram")?,
                destroy: *library.get(b"nvrtcDestroyProgram")?,
                compile: *library.get(b"nvrtcCompileProgram")?,
                ptx: (*library.get(b"nvrtcGetPTXSize")?, *library.get(b"nvrtcGetPTX")?),
                log: (*library.get(b"nvrtcGetProgramLogSize")?, *library.get(b"nvrtcGetProgramLog")?),
                architectures,
            })
        }
    }

    fn compile(&self, source: &str, options: &[String]) -> Result<(Compiled, Cubin)> {
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<CString>>>()?;
        let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, mut program) = (c_string(source)?, Handle::NULL);
        // SAFETY: the texts are terminated, each buffer has the size that NVRTC gave, and the program is destroyed once.
        unsafe {
            let created = (self.create)(&mut program, source.as_ptr(), c"<kernel>".as_ptr(), 0, null(), null());
            check("nvrtcCreateProgram", created)?;
            let read = |call, (get_size, get_text): (GetSize, GetText)| {
                let mut size = 0;
                check(call, get_size(program, &mut size))?;
                let mut bytes = vec![0; size];
                check(call, if size == 0 { 0 } else { get_text(program, bytes.as_mut_ptr()) }).map(|()| bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let ptx = check("nvrtcCompileProgram", status).and_then(|()| read("nvrtcGetPTX", self.ptx));
            let log = loader::text(&read("nvrtcGetProgramLog", self.log).unwrap_or_default());
            let cubin = read("nvrtcGetCUBIN", self.cubin).ok().filter(|bytes| !bytes.is_empty());
            (self.destroy)(&mut program);
            Ok((Compiled { ptx: loader::text(&ptx.map_err(|error| error.with_build_log(&log))?), log }, cubin))
        }
    }
}

/// Machine code, which is there if the options name a real architecture.
pub(crate) type Cubin = Option<Vec<u8>>;

pub(crate) fn compile(card: &Properties, source: &str, options: &str) -> Result<(Compiled, Cubin)> {
    static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
    let driver @ (cuda, _) = card.driver.version()?;
    let nvrtc = NVRTC.get_or_init(|| Nvrtc::open(cuda)).as_ref().map_err(Error::clone)?;
    let mut options = split(options);
    if !options.iter().any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture")) {
        // PTX for an earlier generation runs on a card that is newer than NVRTC.
        let own = (card.capability.major() * 10 + card.capability.minor()) as c_int;
        let nearest = nvrtc.architectures.iter().copied().filter(|&known| known <= own).max();
        // A driver cannot read the PTX of a later minor release, but it loads that one's machine code.
        let form = if nvrtc.version > driver && nearest == Some(own) { "sm" } else { "compute" };
        options.push(format!("--gpu-architecture={form}_{}", nearest.unwrap_or(own)));
    }
    nvrtc.compile(source, &options)
}

/// Splits at spaces outside double quotes. A source's options serve all of its forms, so OpenCL's own are left out.
fn split(options: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = options.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty() && !word.starts_with("-cl-")).map(|word| word.replace('"', "")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quoted_folder_stays_one_option() {
        assert_eq!(super::split(" -I \"a b\"  -cl-mad-enable -DN=1"), ["-I", "a b", "-DN=1"]);
    }
}
