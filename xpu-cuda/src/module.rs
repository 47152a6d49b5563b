//! The driver's module, which a program and its kernels share.

use std::{
    ffi::{CStr, c_int},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use xpu_core::{ErrorKind, Result};

use crate::{
    context::Context,
    error::Status,
    exclusion::{Exclusion, Side},
    loader::{self, Handle},
    ptx::{Entry, Slot},
    release::Unused,
};

/// `CU_JIT_GENERATE_LINE_INFO`, with which a profiler can show the source lines that the PTX names.
const LINE_INFORMATION: c_int = 13;
/// `CU_JIT_ERROR_LOG_BUFFER` and `CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES`
const ERROR_LOG: [c_int; 2] = [5, 6];
const LOG_BYTES: usize = 16 << 10;
/// `CU_MODULE_LAZY_LOADING`
const LAZY_LOADING: c_int = 2;

pub(crate) struct Module {
    pub(crate) handle: Handle,
    /// Given if the module is a library's, which is then unloaded in its place.
    library: Option<Handle>,
    /// A number that no other module of this process ever has.
    pub(crate) serial: u64,
    pub(crate) context: Arc<Context>,
}

impl Module {
    fn new(context: &Arc<Context>, handle: Handle, library: Option<Handle>) -> Self {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        Self { handle, library, serial: LOADED.fetch_add(1, Ordering::Relaxed), context: context.clone() }
    }

    /// Compiles PTX as a library, and loads that.
    ///
    /// A plain load would hold up the calls of all other threads while it compiles. The linker would not, but its code is slower:
    /// a division becomes a call, and in a kernel with a call each product on Hopper's tensor cores waits for the last.
    pub(crate) fn compile(context: &Arc<Context>, text: &[u8]) -> Result<Self> {
        let mut mode = 0;
        // SAFETY: this has no precondition.
        unsafe { context.enter()?.cuModuleGetLoadingMode(&mut mode) }?;
        // A driver that is not lazy would load a library on every card, and wait for all of them.
        match (mode == LAZY_LOADING).then(|| Self::of_library(context, text)) {
            Some(Err(error)) if error.kind() != ErrorKind::Build => Err(error),
            Some(Ok(module)) => Ok(module),
            // Only this gives the compiler's log. A library is given none, since it may be compiled again at any later time.
            // SAFETY: the driver checks PTX.
            _ => unsafe { Self::load(context, text) },
        }
    }

    fn of_library(context: &Arc<Context>, text: &[u8]) -> Result<Self> {
        let (terminated, mut library) = ([text, &[0]].concat(), Handle::NULL);
        let (mut key, mut value, none) = (LINE_INFORMATION, ptr::without_provenance_mut(1), ptr::null_mut());
        let (cu, code) = (context.enter()?, terminated.as_ptr().cast());
        // SAFETY: the text ends with a NUL, the one option has its value, and the driver copies both.
        unsafe { cu.cuLibraryLoadData(&mut library, code, &mut key, &mut value, 1, none, none.cast(), 0) }?;
        // The lock is dropped first, since the module's drop may take it.
        let mut module = Self::new(context, Handle::NULL, Some(library));
        let _no_gates = Exclusion::wait_for(context.handle, Side::DeviceWait);
        // SAFETY: the library is live.
        unsafe { cu.cuLibraryGetModule(&mut module.handle, library) }?;
        Ok(module)
    }

    /// Waits for all work on the device, as every load does.
    ///
    /// # Safety
    /// The image is PTX, or a whole cubin or fatbin.
    pub(crate) unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // The copy aligns its headers, and ends a text.
        let (mut aligned, mut handle) = (vec![0u64; image.len() / 8 + 1], Handle::NULL);
        bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
        let (mut log, mut keys) = (vec![0u8; LOG_BYTES], [ERROR_LOG[0], ERROR_LOG[1], LINE_INFORMATION]);
        let mut values =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES), ptr::without_provenance_mut(1)];
        let _no_gates = Exclusion::wait_for(context.handle, Side::DeviceWait);
        // SAFETY: each option has its value. The caller vouches for the image.
        unsafe {
            context.enter()?.cuModuleLoadDataEx(
                &mut handle,
                aligned.as_ptr().cast(),
                3,
                keys.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        }
        .map_err(|error| error.with_build_log(loader::text(&log)))?;
        Ok(Self::new(context, handle, None))
    }

    /// Asks the driver for the kernels of machine code.
    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        let (cu, mut count) = (self.context.enter()?, 0);
        // SAFETY: the module is live.
        unsafe { cu.cuModuleGetFunctionCount(&mut count, self.handle) }?;
        let mut functions = vec![Handle::NULL; count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` functions.
            unsafe { cu.cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.handle) }?;
        }
        let describe = |function| {
            let (mut name, mut slots, mut size) = (ptr::null(), Vec::new(), 0);
            // SAFETY: the function and its name live as long as the module.
            let name = unsafe { cu.cuFuncGetName(&mut name, function).map(|()| CStr::from_ptr(name)) }?;
            loop {
                // SAFETY: the function is live. No call counts parameters, but an index past the last is refused.
                match unsafe { cu.cuFuncGetParamInfo(function, slots.len(), &mut 0, &mut size) } {
                    Ok(()) => slots.push(Slot::Bytes(size)),
                    Err(error) if Status::INVALID_VALUE.caused(&error) => break,
                    Err(error) => return Err(error),
                }
            }
            Ok(Entry { name: name.to_string_lossy().into_owned(), slots, ..Entry::default() })
        };
        functions.into_iter().map(describe).collect()
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and core drops its kernels, which hold it, only once their launches have ended.
        unsafe { self.context.release(self.library.map_or(Unused::Module(self.handle), Unused::Library), 0) };
    }
}
