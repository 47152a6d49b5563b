//! Modules and build logs. A native binary is the OpenCL runtime's own, so it crosses between the APIs as Intel's do.

use std::{
    ffi::{CString, c_char},
    sync::Arc,
};

use level_zero_sys::*;

use crate::{
    device::enumerate,
    faults::{Outcome, entry_points, require},
    intel,
    objects::{Id, array, lock, require_stype},
    opencl::Program,
};

pub(crate) struct Module {
    pub context: Id,
    pub program: Arc<Program>,
    names: Vec<CString>,
}

/// # Safety
/// The pointers in `desc` are as the specification describes.
unsafe fn build(desc: &ze_module_desc_t) -> (Outcome<Program>, CString) {
    // SAFETY: the caller's promise.
    let (input, constants) =
        unsafe { (std::slice::from_raw_parts(desc.pInputModule, desc.inputSize), desc.pConstants.as_ref()) };
    let (program, failure) = if desc.format == ZE_MODULE_FORMAT_IL_SPIRV {
        require!(input.starts_with(&0x0723_0203u32.to_ne_bytes()), "bytes that are not SPIR-V end Intel's driver too");
        (Program::from_spirv(input), ZE_RESULT_ERROR_MODULE_BUILD_FAILURE)
    } else {
        require!(constants.is_none(), "specialisation constants for a native binary");
        (Program::from_binary(input), ZE_RESULT_ERROR_INVALID_NATIVE_BINARY)
    };
    let Some(program) = program else { return (Err(failure), c"the module cannot be read".into()) };
    if let Some(&ze_module_constants_t { numConstants, pConstantIds, pConstantValues }) = constants {
        // SAFETY: the caller's promise.
        let specialized = unsafe {
            let mut pairs = array(pConstantIds, numConstants).iter().zip(array(pConstantValues, numConstants));
            pairs.all(|(&id, &value)| program.specialize(id, value))
        };
        if !specialized {
            return (Err(failure), c"the module has no such specialisation constant".into());
        }
    }
    let (built, log) = program.build();
    (built.then_some(program).ok_or(failure), log)
}

/// Answers a size-then-fill query.
///
/// # Safety
/// `out` is null or has room for `*size` bytes.
unsafe fn give_bytes(bytes: &[u8], size: *mut usize, out: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        if !out.is_null() {
            require!(*size >= bytes.len(), "room for {} of {} bytes", *size, bytes.len());
            out.copy_from(bytes.as_ptr(), bytes.len());
        }
        *size = bytes.len();
    }
}

entry_points! {
    call fn zeModuleCreate(
        context: ze_context_handle_t,
        device: ze_device_handle_t,
        desc: *const ze_module_desc_t,
        module: *mut ze_module_handle_t,
        log: *mut ze_module_build_log_handle_t,
    ) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_MODULE_DESC);
        lock().require_device(context, device);
        if (*desc).inputSize == 0 {
            return Err(ZE_RESULT_ERROR_INVALID_SIZE);
        }
        let (program, text) = build(&*desc);
        if !log.is_null() {
            *log = lock().logs.add(text);
        }
        let program = Arc::new(program?);
        let names = program.kernel_names();
        intel::check_local_memory(&program, &names)?;
        *module = lock().modules.add(Module { context: context.addr(), program, names });
        Ok(())
    }

    release fn zeModuleDestroy(module: ze_module_handle_t) {
        let mut objects = lock();
        require!(objects.kernels.all().all(|kernel| kernel.module != module.addr()), "a module is destroyed before its kernels");
        objects.modules.remove(module.addr());
        Ok(())
    }

    call fn zeModuleGetNativeBinary(module: ze_module_handle_t, size: *mut usize, binary: *mut u8) {
        let program = lock().modules.get(module.addr()).program.clone();
        give_bytes(&program.binary(), size, binary);
        Ok(())
    }

    call fn zeModuleGetKernelNames(module: ze_module_handle_t, count: *mut u32, names: *mut *const c_char) {
        let mut objects = lock();
        let known = &objects.modules.get(module.addr()).names;
        enumerate(known.len(), count, names, |index, out| *out = known[index].as_ptr());
        Ok(())
    }

    call fn zeModuleBuildLogGetString(log: ze_module_build_log_handle_t, size: *mut usize, text: *mut c_char) {
        give_bytes(lock().logs.get(log.addr()).as_bytes_with_nul(), size, text.cast());
        Ok(())
    }

    release fn zeModuleBuildLogDestroy(log: ze_module_build_log_handle_t) {
        lock().logs.remove(log.addr());
        Ok(())
    }
}
