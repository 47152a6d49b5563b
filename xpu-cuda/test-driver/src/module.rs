//! Modules of PTX, of which only the kernels' names and parameters are read, and launches, which are only logged.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    slice::from_raw_parts,
};

use crate::{
    compilers,
    device::{MAX_GRID, SHARED_MEMORY},
    faults::{INVALID_PTX, INVALID_VALUE, NOT_FOUND, NOT_SUPPORTED, Status, exports, violation},
    state::{Handle, State, lock},
    stream::{Command, wait_for_device},
};

pub(crate) struct Function {
    module: Handle,
    name: String,
    /// Each parameter's size and alignment.
    parameters: Vec<(usize, usize)>,
    max_dynamic_shared: u32,
}

impl Function {
    /// Reads what follows `.entry`.
    fn read(module: Handle, text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let size = |parameter: &str| {
            let bits: usize =
                parameter.split([' ', '\t']).find_map(|word| word.strip_prefix('.')?.get(1..)?.parse().ok())?;
            let count = parameter.split(['[', ']']).nth(1).map_or(Some(1), |count| count.trim().parse().ok())?;
            let declared = parameter.split_once(".align ").filter(|_| !parameter.contains(".ptr"));
            let alignment = declared.map_or(Some(bits / 8), |(_, rest)| rest.split(' ').next()?.parse().ok())?;
            Some((bits / 8 * count, alignment))
        };
        let parameters = rest.split_once(')')?.0.split(".param").skip(1).map(size).collect::<Option<_>>()?;
        Some(Self { module, name: name.trim().to_owned(), parameters, max_dynamic_shared: 48 << 10 })
    }
}

/// `CUDA_KERNEL_NODE_PARAMS`, as far as its first version goes.
#[repr(C)]
pub(crate) struct Request {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    parameters: *const *const u8,
    extra: Option<&'static Packed>,
}

/// The list of `extra` options that passes all parameters in one buffer.
#[repr(C)]
struct Packed {
    _bytes_key: usize,
    bytes: *const u8,
    _len_key: usize,
    len: &'static usize,
}

/// `CUlaunchConfig`, with the start of its first attribute.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: Handle,
    attribute: Option<&'static [u32; 3]>,
    attributes: u32,
}

/// A checked launch, with its line for the log.
#[derive(Clone)]
pub(crate) struct Launch {
    function: Handle,
    pub(crate) line: String,
    /// Whether it may overlap the kernel before it.
    pub(crate) starts_early: bool,
}

impl Launch {
    /// # Safety
    /// The request has the bytes of each of the function's parameters.
    pub(crate) unsafe fn new(state: &mut State, request: &Request) -> Result<Self, Status> {
        let (Request { grid, block, shared, .. }, function) = (request, state.functions.live(request.function));
        let fits = (0..3).all(|axis| (1..=MAX_GRID[axis]).contains(&grid[axis]));
        if !fits || !(1..=1024).contains(&block.iter().product::<u32>()) || *shared > function.max_dynamic_shared {
            return Err(INVALID_VALUE);
        }
        let mut line = format!("{} {grid:?} {block:?} {shared}", function.name);
        let mut end = 0usize;
        for (index, &(size, alignment)) in function.parameters.iter().enumerate() {
            end = end.next_multiple_of(alignment) + size;
            // SAFETY: the caller's promise.
            let bytes = unsafe {
                match request.extra {
                    Some(packed) => {
                        from_raw_parts(packed.bytes, *packed.len).get(end - size..end).ok_or(INVALID_VALUE)?
                    }
                    None => from_raw_parts(*request.parameters.add(index), size),
                }
            };
            line += &format!(" {bytes:?}");
        }
        Ok(Self { function: request.function, line, starts_early: false })
    }

    pub(crate) fn on(self, stream: Handle) -> Command {
        Command::Run(Box::new(move |state| {
            state.functions.live(self.function);
            state.streams.live(stream).log += &(self.line + if self.starts_early { " early\n" } else { "\n" });
        }))
    }
}

/// Passes a line for each launch that the stream has reached since the last call: the kernel's name, the grid, the
/// block, the bytes of dynamic shared memory, the bytes of each argument, and `early` if it may overlap the one before.
#[unsafe(no_mangle)]
extern "C" fn test_take_launches(
    stream: Handle,
    log: *mut c_void,
    append: extern "C" fn(*mut c_void, *const u8, usize),
) {
    let text = std::mem::take(&mut lock().streams.live(stream).log);
    append(log, text.as_ptr(), text.len());
}

/// Whose a module is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Caller,
    Library,
}

/// The stand-in's machine code is PTX too.
fn load(state: &mut State, image: &CStr, owner: Owner) -> Result<Handle, Status> {
    let text = image.to_str().ok().filter(|text| text.contains(".version")).ok_or(INVALID_PTX)?;
    // A test would take the results of a Rust kernel for real, unless it is only after the assembler's verdict.
    if text.contains(".entry Rust_") && std::env::var_os("XPU_CUDA_PTXAS").is_none() {
        return Err(NOT_SUPPORTED);
    }
    compilers::check_image(text)?;
    let functions: Option<Vec<_>> = text.split(".entry").skip(1).map(|text| Function::read(0, text)).collect();
    let (functions, module) = (functions.ok_or(INVALID_PTX)?, state.modules.add(owner));
    for function in functions {
        state.functions.add(Function { module, ..function });
    }
    Ok(module)
}

fn unload(state: &mut State, module: Handle, owner: Owner) -> Result<(), Status> {
    if *state.modules.live(module) != owner {
        violation!("a library is unloaded as a module, or a module as a library");
    }
    state.modules.destroy(module);
    state.functions.retain(|_, function| function.module != module);
    Ok(())
}

exports! {
    state;
    call fn cuModuleGetLoadingMode(mode: &mut c_int) {
        *mode = if std::env::var_os("CUDA_MODULE_LOADING").is_some_and(|own| own == "EAGER") { 1 } else { 2 };
        Ok(())
    }
    // It checks the limits of NVIDIA's reference, and leaves the map as it is.
    call fn cuTensorMapEncodeTiled(
        _map: *mut c_void, ty: u32, rank: u32, address: u64, lens: *const u64, strides: *const u64, sizes: &[u32; 5],
        _steps: &[u32; 5], _interleave: c_int, swizzle: u32, _promotion: c_int, _fill: c_int,
    ) {
        let (lens, strides) = (from_raw_parts(lens, rank as usize), from_raw_parts(strides, rank as usize - 1));
        let is_valid = address.is_multiple_of(16)
            && lens.iter().zip(sizes).all(|(len, size)| (1..=1 << 32).contains(len) && (1..=256).contains(size))
            && strides.iter().all(|stride| stride.is_multiple_of(16) && *stride < 1 << 40)
            && sizes[0] << ty <= 16 << swizzle;
        if is_valid { Ok(()) } else { Err(INVALID_VALUE) }
    }
    // A library has the handle of its module.
    call fn cuLibraryLoadData(
        library: &mut Handle, code: *const c_char, _keys: *mut c_int, _values: *mut c_void, _count: u32,
        _library_keys: *mut c_int, _library_values: *mut c_void, _library_count: u32,
    ) {
        load(&mut state, CStr::from_ptr(code), Owner::Library).map(|handle| *library = handle)
    }
    call fn cuLibraryGetModule(module: &mut Handle, library: Handle) {
        wait_for_device(state).modules.live(library);
        *module = library;
        Ok(())
    }
    release fn cuLibraryUnload(library: Handle) {
        unload(&mut wait_for_device(state), library, Owner::Library)
    }
    call fn cuModuleLoadDataEx(module: &mut Handle, image: *const c_char, _count: u32, _keys: *mut c_int, _values: *mut c_void) {
        load(&mut wait_for_device(state), CStr::from_ptr(image), Owner::Caller).map(|handle| *module = handle)
    }
    release fn cuModuleUnload(module: Handle) {
        unload(&mut wait_for_device(state), module, Owner::Caller)
    }
    call fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) {
        state.modules.live(module);
        let is_it = |function: &Function| function.module == module && function.name.as_bytes() == CStr::from_ptr(name).to_bytes();
        *function = *state.functions.iter().find(|(_, function)| is_it(function)).ok_or(NOT_FOUND)?.0;
        Ok(())
    }
    call fn cuFuncGetAttribute(value: &mut u32, attribute: c_int, function: Handle) {
        let answers = [(0, 1024), (1, 0), (8, state.functions.live(function).max_dynamic_shared)];
        *value = answers.into_iter().find(|(number, _)| *number == attribute).ok_or(INVALID_VALUE)?.1;
        Ok(())
    }
    call fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: u32) {
        state.functions.live(function).max_dynamic_shared = Some(value).filter(|_| attribute == 8 && value <= SHARED_MEMORY).ok_or(INVALID_VALUE)?;
        Ok(())
    }
    call fn cuLaunchKernelEx(config: &Config, function: Handle, parameters: *const *const u8, extra: Option<&'static Packed>) {
        let Config { grid, block, shared, stream, attribute, attributes } = *config;
        let launch = Launch::new(&mut state, &Request { function, grid, block, shared, parameters, extra })?;
        let starts_early = attributes == 1 && matches!(attribute, Some([6, _, 1]));
        state.enqueue(stream, Launch { starts_early, ..launch }.on(stream))
    }
}
