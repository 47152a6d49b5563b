//! The driver's module, which a program and its kernels share.

use std::{
    ffi::{CStr, c_int, c_uint, c_void},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use xpu_core::Result;

use crate::{
    context::Context,
    error::Status,
    exclusion::{Exclusion, Side},
    loader::{self, Handle},
    ptx::{Entry, Slot},
    release::Unused,
};

/// `CU_JIT_ERROR_LOG_BUFFER`, `CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES`, and `CU_JIT_GENERATE_LINE_INFO`, with which a profiler
/// can show the source lines that the PTX names.
const OPTIONS: [c_int; 3] = [5, 6, 13];
const LOG_BYTES: usize = 16 << 10;

pub(crate) struct Module {
    pub(crate) handle: Handle,
    /// A number that no other module of this process ever has.
    pub(crate) serial: u64,
    pub(crate) context: Arc<Context>,
}

/// Calls the driver with the count, the keys and the values of the options, and adds its log to an error.
fn with_options<T>(call: impl FnOnce(c_uint, *mut c_int, *mut *mut c_void) -> Result<T>) -> Result<T> {
    let (mut log, mut keys) = (vec![0u8; LOG_BYTES], OPTIONS);
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES), ptr::without_provenance_mut(1)];
    call(keys.len() as c_uint, keys.as_mut_ptr(), values.as_mut_ptr())
        .map_err(|error| error.with_build_log(loader::text(&log)))
}

/// Makes machine code of PTX. A load could too, but would hold up the calls of all other threads meanwhile.
pub(crate) fn assemble(context: &Context, text: &[u8]) -> Result<Vec<u8>> {
    const INPUT_PTX: c_int = 1;
    let (cu, mut terminated) = (context.enter()?, [text, &[0]].concat());
    // SAFETY: each option has its value, and the log outlives the link. That owns the cubin, which is copied first.
    with_options(|count, keys, values| unsafe {
        let (mut link, mut cubin, mut bytes) = (Handle::NULL, ptr::null_mut(), 0);
        cu.cuLinkCreate_v2(count, keys, values, &mut link)?;
        let (data, len) = (terminated.as_mut_ptr().cast(), terminated.len());
        let added =
            cu.cuLinkAddData_v2(link, INPUT_PTX, data, len, c"program".as_ptr(), 0, ptr::null_mut(), ptr::null_mut());
        let linked = added.and_then(|()| cu.cuLinkComplete(link, &mut cubin, &mut bytes));
        let copy = linked.map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), bytes).to_vec());
        let destroyed = cu.cuLinkDestroy(link);
        copy.and_then(|copy| destroyed.map(|()| copy))
    })
}

impl Module {
    /// Waits for all work on the device, as every load does.
    ///
    /// # Safety
    /// The image is a whole cubin or fatbin.
    pub(crate) unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        // The copy aligns its headers.
        let (mut aligned, mut handle) = (vec![0u64; image.len() / 8 + 1], Handle::NULL);
        bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
        let _no_gates = Exclusion::wait_for(context.handle, Side::DeviceWait);
        // SAFETY: each option has its value. The caller vouches for the image.
        with_options(|count, keys, values| unsafe {
            context.enter()?.cuModuleLoadDataEx(&mut handle, aligned.as_ptr().cast(), count, keys, values)
        })?;
        static LOADED: AtomicU64 = AtomicU64::new(0);
        Ok(Self { handle, serial: LOADED.fetch_add(1, Ordering::Relaxed), context: context.clone() })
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
        unsafe { self.context.release(Unused::Module(self.handle), 0) };
    }
}
