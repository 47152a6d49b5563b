//! OpenCL C to PTX, through the OpenCL library that comes with NVIDIA's driver.
//!
//! The library is called directly, so neither an OpenCL loader nor an ICD file is needed. It exports one function that
//! leads to its platform, and the platform starts with the table of all others, in the order that `cl_khr_icd` fixes.

use std::{
    ffi::{c_char, c_void},
    ptr::{null, null_mut},
    sync::{Arc, LazyLock, Mutex, Weak},
};

use xpu_core::{Error, ErrorKind, Result, internal::lock};

use super::{Compiled, c_string};
use crate::{
    context::Context,
    info::Properties,
    loader::{self, Handle},
    ptx::PRELUDE,
};

const LIBRARY: &str = if cfg!(windows) { "nvopencl64.dll" } else { "libnvidia-opencl.so.1" };
const DEVICE_TYPE_GPU: u64 = 4;
const DEVICE_UUID: u32 = 0x106a;
const DEVICE_CAPABILITY: [u32; 2] = [0x4000, 0x4001];
const PROGRAM_BINARY_SIZES: u32 = 0x1165;
const PROGRAM_BINARIES: u32 = 0x1166;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const BUILD_PROGRAM_FAILURE: i32 = -11;
const INVALID_BUILD_OPTIONS: i32 = -43;

type Unused<const N: usize> = [*const c_void; N];
type GetInfo = unsafe extern "system" fn(Handle, u32, usize, *mut c_void, *mut usize) -> i32;

/// The start of `cl_icd_dispatch`.
#[repr(C)]
struct Table {
    _0: Unused<2>,
    get_device_ids: unsafe extern "system" fn(Handle, u64, u32, *mut Handle, *mut u32) -> i32,
    get_device_info: GetInfo,
    create_context: unsafe extern "system" fn(*const isize, u32, &Handle, Handle, Handle, &mut i32) -> Handle,
    _5: Unused<2>,
    release_context: unsafe extern "system" fn(Handle) -> i32,
    _8: Unused<18>,
    create_program: unsafe extern "system" fn(Handle, u32, &*const c_char, *const usize, &mut i32) -> Handle,
    _27: Unused<2>,
    release_program: unsafe extern "system" fn(Handle) -> i32,
    build_program: unsafe extern "system" fn(Handle, u32, &Handle, *const c_char, Handle, Handle) -> i32,
    _31: Unused<1>,
    get_program_info: GetInfo,
    get_build_info: unsafe extern "system" fn(Handle, Handle, u32, usize, *mut c_void, *mut usize) -> i32,
}

// SAFETY: the table is never written, and holds only the addresses of functions.
unsafe impl Sync for Table {}

struct Platform {
    table: &'static Table,
    /// Each GPU, with the context that builds are using on it now.
    devices: Vec<(Handle, Mutex<Weak<Compiler>>)>,
}

fn succeeded(call: &'static str, status: i32) -> Result<()> {
    let kind = match status {
        0 => return Ok(()),
        -6..=-4 => ErrorKind::OutOfMemory,
        -3..=-1 | -1001 => ErrorKind::Unavailable,
        BUILD_PROGRAM_FAILURE | INVALID_BUILD_OPTIONS => ErrorKind::Build,
        _ => ErrorKind::Driver,
    };
    Err(Error::new(kind, format!("NVIDIA's OpenCL C compiler failed ({call} returned {status})"))
        .with_call(call, status.into()))
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    let message = format!(
        "OpenCL C needs {LIBRARY} from NVIDIA's driver ({why}). Install it (Debian: nvidia-opencl-icd), or give the \
         program as PTX, as a cubin, as CUDA C with NVRTC, or as a binary exported on another machine"
    );
    Error::new(ErrorKind::Unavailable, message)
}

type ListPlatforms = unsafe extern "system" fn(u32, &mut Handle, *mut u32) -> i32;

/// Opens the library, but does not start it.
fn entry_point() -> Result<ListPlatforms> {
    type Find = unsafe extern "system" fn(*const c_char) -> Option<ListPlatforms>;
    let library = loader::open(LIBRARY).map_err(unavailable)?;
    // SAFETY: the types are those of `cl_khr_icd`, and the name is terminated.
    let list = unsafe {
        library.get::<Find>(b"clGetExtensionFunctionAddress").map_err(unavailable)?(c"clIcdGetPlatformIDsKHR".as_ptr())
    };
    list.ok_or_else(|| unavailable("it is no OpenCL driver"))
}

impl Platform {
    fn get() -> Result<&'static Self> {
        static PLATFORM: LazyLock<Result<Platform>> = LazyLock::new(Platform::open);
        PLATFORM.as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        let (list, mut platform, mut count) = (entry_point()?, Handle::NULL, 0);
        // SAFETY: the types and the place of the table are those of `cl_khr_icd`, and each list has the room given.
        unsafe {
            succeeded("clIcdGetPlatformIDsKHR", list(1, &mut platform, null_mut())).map_err(unavailable)?;
            let table = *platform.0.cast::<&Table>().as_ref().ok_or_else(|| unavailable("it has no platform"))?;
            let get_devices =
                |room, devices, count| (table.get_device_ids)(platform, DEVICE_TYPE_GPU, room, devices, count);
            succeeded("clGetDeviceIDs", get_devices(0, null_mut(), &raw mut count)).map_err(unavailable)?;
            let mut devices = vec![Handle::NULL; count as usize];
            succeeded("clGetDeviceIDs", get_devices(count, devices.as_mut_ptr(), null_mut())).map_err(unavailable)?;
            Ok(Self { table, devices: devices.into_iter().map(|device| (device, Mutex::default())).collect() })
        }
    }

    /// The compiler of the same card, or else of one of its generation, which gives the same PTX.
    fn compiler_for(&self, card: &Properties) -> Result<Arc<Compiler>> {
        let answers = |device, query, expected: &[u8]| {
            let mut value = vec![0u8; expected.len()];
            // SAFETY: the device is the platform's, and the value has the room given.
            let status = unsafe {
                (self.table.get_device_info)(device, query, value.len(), value.as_mut_ptr().cast(), null_mut())
            };
            status == 0 && value == expected
        };
        let capability = [card.capability.major(), card.capability.minor()].map(u32::to_ne_bytes);
        let same_card = self.devices.iter().find(|(device, _)| answers(*device, DEVICE_UUID, card.uuid.as_bytes()));
        let same_generation = || {
            self.devices
                .iter()
                .find(|(device, _)| (0..2).all(|i| answers(*device, DEVICE_CAPABILITY[i], &capability[i])))
        };
        let (device, shared) =
            same_card.or_else(same_generation).ok_or_else(|| unavailable("it does not list this card"))?;

        let mut shared = lock(shared);
        if let Some(compiler) = shared.upgrade() {
            return Ok(compiler);
        }
        let mut status = 0;
        // SAFETY: the list is one device of the platform, and there is no callback.
        let context =
            unsafe { (self.table.create_context)(null(), 1, device, Handle::NULL, Handle::NULL, &mut status) };
        let cause = "its context needs 0.5 GiB of the card, and a compute mode that allows a second one";
        succeeded("clCreateContext", status).map_err(|error| error.context(cause))?;
        let compiler = Arc::new(Compiler { table: self.table, device: *device, context });
        *shared = Arc::downgrade(&compiler);
        Ok(compiler)
    }
}

/// An OpenCL context. It takes 0.5 GiB of the card, so it lasts only while a build needs it.
struct Compiler {
    table: &'static Table,
    device: Handle,
    context: Handle,
}

impl Drop for Compiler {
    fn drop(&mut self) {
        // SAFETY: this gives up the context's one reference.
        unsafe { (self.table.release_context)(self.context) };
    }
}

impl Compiler {
    fn compile(&self, source: &str, options: &str) -> Result<Compiled> {
        let (text, options) =
            (c_string(&format!("{PRELUDE}{source}"))?, c_string(&format!("{options} -cl-kernel-arg-info"))?);
        let mut status = 0;
        // SAFETY: there is one terminated text, and the program is released once. With no callback the build blocks.
        unsafe {
            let program = (self.table.create_program)(self.context, 1, &text.as_ptr(), null(), &mut status);
            succeeded("clCreateProgramWithSource", status)?;
            let status =
                (self.table.build_program)(program, 1, &self.device, options.as_ptr(), Handle::NULL, Handle::NULL);
            let ptx = match (status, self.ptx(program)) {
                // The library goes on to assemble its PTX, and fails on its own metadata if a kernel has no parameters.
                // The PTX is whole by then, and CUDA's assembler reports any real fault in it.
                (0 | BUILD_PROGRAM_FAILURE, Ok(ptx)) if !ptx.is_empty() => Ok(ptx),
                (_, ptx) => succeeded("clBuildProgram", status).and(ptx),
            };
            let log = for_the_user(&self.log(program), source);
            (self.table.release_program)(program);
            Ok(Compiled { ptx: ptx.map_err(|error| error.with_build_log(&log))?, log })
        }
    }

    /// # Safety
    /// The program is live, and of this context.
    unsafe fn ptx(&self, program: Handle) -> Result<String> {
        // SAFETY: the context has one device, so each answer is one word, and the binary has the room that was asked for.
        let query = |name, word: *mut c_void| unsafe {
            succeeded(
                "clGetProgramInfo",
                (self.table.get_program_info)(program, name, size_of::<usize>(), word, null_mut()),
            )
        };
        let mut size = 0usize;
        query(PROGRAM_BINARY_SIZES, (&raw mut size).cast())?;
        let mut binary = vec![0u8; size + 1];
        let mut start = binary.as_mut_ptr();
        query(PROGRAM_BINARIES, (&raw mut start).cast())?;
        Ok(loader::text(&binary))
    }

    /// # Safety
    /// The program is live, and of this context.
    unsafe fn log(&self, program: Handle) -> String {
        // SAFETY: each buffer has the room given. After a failure the log stays empty.
        let query = |room, log, size| unsafe {
            (self.table.get_build_info)(program, self.device, PROGRAM_BUILD_LOG, room, log, size)
        };
        let mut size = 0;
        query(0, null_mut(), &raw mut size);
        let mut log = vec![0u8; size];
        query(size, log.as_mut_ptr().cast(), null_mut());
        loader::text(&log)
    }
}

/// Compiles a program behind our prelude, to PTX that still needs [rewriting](crate::ptx::rewrite).
pub(crate) fn compile(card: &Properties, source: &str, options: &str) -> Result<Compiled> {
    Platform::get()?.compiler_for(card)?.compile(source, options)
}

/// Whether a build could run now. Making the compiler's context takes a quarter of a second, so that is tried only where
/// the card may refuse it.
pub(crate) fn check(context: &Context) -> Result<()> {
    /// Twice what the compiler's context takes.
    const ROOM: usize = 1 << 30;
    entry_point()?;
    let mut free = 0;
    // SAFETY: the context is current.
    unsafe { context.enter()?.cuMemGetInfo_v2(&mut free, &mut 0) }?;
    if free < ROOM || context.device.limits_contexts() {
        Platform::get()?.compiler_for(&context.device)?;
    }
    Ok(())
}

/// The compiler's log ignores `#line`, so it counts the prelude, and the defines that core has put before the source.
/// It also has what the library's own assembler said, of PTX that never runs as it is, and a remark on every kernel.
fn for_the_user(log: &str, source: &str) -> String {
    let defines = source.lines().take_while(|line| line.starts_with("#define ")).count();
    let added = if source.lines().nth(defines) == Some("#line 1") { defines + 1 } else { 0 };
    let renumbered = |line: &str| {
        let (number, rest) = line.strip_prefix("<kernel>:")?.split_once(':')?;
        let number = number.parse::<usize>().ok()?.checked_sub(PRELUDE.lines().count() + added + 1)? + 1;
        Some(format!("<kernel>:{number}:{rest}"))
    };
    log.split_inclusive('\n')
        .filter(|line| !line.starts_with("ptxas ") && !line.contains("is a kernel, so overriding noinline"))
        .map(|line| renumbered(line).unwrap_or_else(|| line.to_owned()))
        .collect()
}

/// The value of `-cl-nv-maxrregcount`, which the library gives to its assembler and leaves out of the PTX.
pub(crate) fn max_registers(options: &str) -> Option<u32> {
    let (_, rest) = options.rsplit_once("-cl-nv-maxrregcount")?;
    rest.trim_start_matches(['=', ' ']).split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_counts_lines_as_the_user_does() {
        let log = |line| format!("<kernel>:{line}:7: error: no\n  a:1:b\nvalue.h:90:1: note\n");
        let prelude = PRELUDE.lines().count();
        assert_eq!(for_the_user(&log(prelude + 2), "#define A 1\nx"), log(2));
        assert_eq!(for_the_user(&log(prelude + 4), "#define A 1\n#line 1\n\nx"), log(2));
        assert_eq!(for_the_user(&log(3), "x"), log(3));
    }

    #[test]
    fn the_last_register_limit_counts() {
        assert_eq!(max_registers("-cl-nv-maxrregcount=32 -w -cl-nv-maxrregcount 64 -DA"), Some(64));
        assert_eq!(max_registers("-w"), None);
    }

    #[test]
    fn the_table_has_the_order_of_the_specification() {
        assert_eq!(std::mem::offset_of!(Table, get_build_info), 33 * size_of::<usize>());
    }
}
