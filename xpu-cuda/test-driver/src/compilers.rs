//! Stand-ins for `libnvidia-opencl` and NVRTC, which links of those names lead to.
//!
//! The first exists only if `XPU_CUDA_NVVM` names the library with NVIDIA's real OpenCL C compiler, which needs no card.
//! `XPU_CUDA_PTXAS` names the real assembler, which every module must then pass. NVRTC's stand-in is release 13.4, and takes
//! PTX for its source. A test that wants it puts the folder `nvrtc`, which is beside this library, on its search path.

#![allow(non_snake_case, reason = "the exports have NVIDIA's names")]

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    process::Command,
    ptr::{null, null_mut},
    sync::{LazyLock, Mutex},
};

use libloading::Library;

use crate::{
    device::{has_trouble, setting},
    faults::{INVALID_PTX, Outcome, UNSUPPORTED_PTX_VERSION},
};

/// Starts PTX that NVRTC's stand-in has made.
const NEW_PTX: &str = "// PTX of CUDA 13.4\n";

/// Refuses PTX that is too new, or that the real assembler refuses.
pub(crate) fn check_image(text: &str) -> Outcome {
    if text.starts_with(NEW_PTX) && setting("XPU_CUDA_VERSION") < Some(13_040) {
        return Err(UNSUPPORTED_PTX_VERSION);
    }
    let Some(assembler) = env::var_os("XPU_CUDA_PTXAS") else { return Ok(()) };
    let path = env::temp_dir().join(format!("cuda-stub-{}.ptx", std::process::id()));
    std::fs::write(&path, text).unwrap();
    let status = Command::new(assembler).args(["-arch=sm_90", "-O1", "-o", "/dev/null"]).arg(&path).status().unwrap();
    std::fs::remove_file(path).unwrap();
    if status.success() { Ok(()) } else { Err(INVALID_PTX) }
}

/// A program of either compiler.
#[derive(Default)]
struct Program {
    source: String,
    log: String,
    ptx: String,
    cubin: String,
}

/// # Safety
/// The text is null or terminated.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// Answers a query.
///
/// # Safety
/// `out` is null, or has room for the bytes.
unsafe fn answer(bytes: &[u8], out: *mut u8, size: Option<&mut usize>) -> c_int {
    size.into_iter().for_each(|size| *size = bytes.len());
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.copy_from(bytes.as_ptr(), bytes.len()) };
    }
    0
}

mod opencl {
    use super::*;

    const DEVICE_NOT_AVAILABLE: i32 = -2;
    const BUILD_PROGRAM_FAILURE: i32 = -11;
    const INVALID_VALUE: i32 = -30;

    /// `cl_icd_dispatch`, with what xpu calls at its places.
    static TABLE: LazyLock<[usize; 34]> = LazyLock::new(|| {
        let mut table = [0; 34];
        let functions = [
            (2, get_device_ids as *const ()),
            (3, get_device_info as _),
            (4, create_context as _),
            (7, release_context as _),
            (26, create_program as _),
            (29, release_program as _),
            (30, build_program as _),
            (32, get_program_info as _),
            (33, get_build_info as _),
        ];
        functions.into_iter().for_each(|(place, function)| table[place] = function.expose_provenance());
        table
    });
    static PLATFORM: LazyLock<&[usize; 34]> = LazyLock::new(|| &TABLE);

    #[unsafe(no_mangle)]
    extern "C" fn clGetExtensionFunctionAddress(_name: *const c_char) -> *const c_void {
        extern "C" fn list(_room: u32, platform: &mut &'static &[usize; 34], _count: usize) -> i32 {
            *platform = &PLATFORM;
            0
        }
        if env::var_os("XPU_CUDA_NVVM").is_some() { list as _ } else { null() }
    }

    extern "C" fn get_device_ids(_: usize, _: u64, _: u32, device: Option<&mut usize>, count: Option<&mut u32>) -> i32 {
        device.into_iter().for_each(|device| *device = 1);
        count.into_iter().for_each(|count| *count = 1);
        0
    }

    unsafe extern "C" fn get_device_info(_: usize, name: u32, _room: usize, out: *mut u8, _: usize) -> i32 {
        // SAFETY: the caller has room for a UUID.
        if name == 0x106a { unsafe { answer(b"stand-in for GPU", out, None) } } else { INVALID_VALUE }
    }

    extern "C" fn create_context(_: usize, _: u32, _: usize, _: usize, _: usize, status: &mut i32) -> usize {
        *status = if ["exclusive", "mps", "full"].into_iter().any(has_trouble) { DEVICE_NOT_AVAILABLE } else { 0 };
        1
    }

    extern "C" fn release_context(_: usize) -> i32 {
        0
    }

    unsafe extern "C" fn create_program(
        _: usize,
        _: u32,
        text: &*const c_char,
        _: usize,
        status: &mut i32,
    ) -> Box<Program> {
        *status = 0;
        // SAFETY: the caller's text is terminated.
        Box::new(Program { source: unsafe { string(*text) }, ..Program::default() })
    }

    extern "C" fn release_program(_: Box<Program>) -> i32 {
        0
    }

    unsafe extern "C" fn build_program(program: &mut Program, _: u32, _: usize, options: *const c_char) -> i32 {
        type Compile =
            unsafe extern "C" fn(&*const u8, u32, &usize, *const u8, &mut *mut c_char, &mut *mut c_char) -> i32;
        // SAFETY: the library is NVIDIA's, and is never closed.
        static NVVM: LazyLock<Library> =
            LazyLock::new(|| unsafe { Library::new(env::var_os("XPU_CUDA_NVVM").unwrap()) }.unwrap());
        // The compiler is for one thread at a time.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap();
        let (mut log, mut ptx) = (null_mut(), null_mut());
        // SAFETY: that is the function's type, as found by trial, and each text is terminated or has its length.
        unsafe {
            let options = format!("-cl-nv-arch sm_90 -cl-nv-cstd=CL1.2 -nv-m64 {}\0", string(options));
            let (compile, source) = (NVVM.get::<Compile>(b"NvCliCompileProgram").unwrap(), &program.source);
            let status = compile(&source.as_ptr(), 1, &source.len(), options.as_ptr(), &mut log, &mut ptx);
            (program.log, program.ptx) = (string(log), string(ptx));
            if status == 0 { 0 } else { BUILD_PROGRAM_FAILURE }
        }
    }

    unsafe extern "C" fn get_program_info(program: &Program, name: u32, _room: usize, out: *mut u8, _: usize) -> i32 {
        // SAFETY: the caller has room for a size, or passes the address of room for the binary.
        unsafe {
            match name {
                0x1165 => answer(&program.ptx.len().to_ne_bytes(), out, None),
                _ => answer(program.ptx.as_bytes(), out.cast::<*mut u8>().read(), None),
            }
        }
    }

    unsafe extern "C" fn get_build_info(
        program: &Program,
        _: usize,
        _: u32,
        _: usize,
        out: *mut u8,
        size: Option<&mut usize>,
    ) -> i32 {
        // SAFETY: the caller has asked for the size first.
        unsafe { answer(program.log.as_bytes(), out, size) }
    }
}

mod nvrtc {
    use super::*;

    #[unsafe(no_mangle)]
    extern "C" fn nvrtcVersion(major: &mut c_int, minor: &mut c_int) -> c_int {
        (*major, *minor) = (13, 4);
        0
    }

    #[unsafe(no_mangle)]
    extern "C" fn nvrtcGetNumSupportedArchs(count: &mut c_int) -> c_int {
        *count = 1;
        0
    }

    #[unsafe(no_mangle)]
    extern "C" fn nvrtcGetSupportedArchs(architecture: &mut c_int) -> c_int {
        *architecture = if has_trouble("new-card") { 80 } else { 90 };
        0
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn nvrtcCreateProgram(program: &mut *mut Program, source: *const c_char) -> c_int {
        // SAFETY: the caller's text is terminated.
        *program = Box::into_raw(Box::new(Program { source: unsafe { string(source) }, ..Program::default() }));
        0
    }

    #[unsafe(no_mangle)]
    extern "C" fn nvrtcDestroyProgram(program: &mut Option<Box<Program>>) -> c_int {
        *program = None;
        0
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn nvrtcCompileProgram(
        program: &mut Program,
        count: c_int,
        options: *const *const c_char,
    ) -> c_int {
        program.ptx = NEW_PTX.to_owned() + &program.source;
        // SAFETY: the caller passes so many terminated options.
        if (0..count as usize).any(|index| unsafe { string(*options.add(index)) }.contains("=sm_")) {
            program.cubin = program.source.clone();
        }
        0
    }

    macro_rules! results {
        ($($field:ident: $get_size:ident, $get:ident;)*) => {$(
            #[unsafe(no_mangle)]
            extern "C" fn $get_size(program: &Program, size: &mut usize) -> c_int {
                *size = program.$field.len();
                0
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $get(program: &Program, out: *mut u8) -> c_int {
                // SAFETY: the caller has asked for the size first.
                unsafe { answer(program.$field.as_bytes(), out, None) }
            }
        )*};
    }

    results! {
        ptx: nvrtcGetPTXSize, nvrtcGetPTX;
        cubin: nvrtcGetCUBINSize, nvrtcGetCUBIN;
        log: nvrtcGetProgramLogSize, nvrtcGetProgramLog;
    }
}
