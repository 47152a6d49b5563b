//! Kernels. Arguments, group size and offset stay as they were last set, and a launch takes a copy of them.

use std::{
    ffi::{CStr, c_void},
    sync::{Arc, Mutex},
};

use level_zero_sys::*;

use crate::{
    device::{MAX_GROUP_COUNT, MAX_GROUP_SIZE, MAX_LOCAL_MEMORY},
    faults::{Exclusive, Outcome, entry_points, require, violation},
    objects::{Id, chained, lock, require_stype},
    opencl::{self, Argument, Range},
    settings::SETTINGS,
};

pub(crate) struct Kernel {
    pub context: Id,
    pub module: Id,
    native: Arc<Mutex<opencl::Kernel>>,
    /// A second object, on which arguments are tried as they are set: SPIR-V gives OpenCL no argument info.
    probe: opencl::Kernel,
    arguments: Vec<Option<Argument>>,
    required_group_size: [u32; 3],
    local_memory: u32,
    group_size: Option<[u32; 3]>,
    offset: [u32; 3],
}

pub(crate) struct Launch {
    native: Arc<Mutex<opencl::Kernel>>,
    pub arguments: Vec<Argument>,
    range: Range,
}

impl Kernel {
    pub(crate) fn launch(&self, groups: [u32; 3]) -> Outcome<Launch> {
        let Some(local) = self.group_size else { violation!("a launch with no group size") };
        let Some(arguments) = self.arguments.iter().cloned().collect::<Option<Vec<_>>>() else {
            violation!("a launch with an argument that was never set")
        };
        require!(
            (0..3).all(|axis| (1..=MAX_GROUP_COUNT[axis]).contains(&groups[axis])),
            "a launch of {groups:?} groups"
        );
        let dynamic = arguments.iter().map(|argument| if let Argument::Local(size) = argument { *size } else { 0 });
        if dynamic.fold(self.local_memory as usize, usize::saturating_add) > MAX_LOCAL_MEMORY as usize {
            return Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        }
        let range = Range {
            offset: self.offset.map(|offset| offset as usize),
            global: std::array::from_fn(|axis| groups[axis] as usize * local[axis] as usize),
            local: local.map(|size| size as usize),
        };
        Ok(Launch { native: self.native.clone(), arguments, range })
    }
}

impl Launch {
    /// # Safety
    /// The memory behind the pointer arguments is still allocated.
    pub(crate) unsafe fn run(&self, queue: &opencl::Queue) {
        let mut kernel = self.native.lock().unwrap();
        for (index, argument) in (0..).zip(&self.arguments) {
            require!(kernel.set(index, argument), "OpenCL refused argument {index}");
        }
        // SAFETY: the caller's promise, which holds until `finish`.
        unsafe { queue.launch(&mut kernel, &self.range) };
        drop(kernel);
        queue.finish();
    }
}

entry_points! {
    call fn zeKernelCreate(module: ze_module_handle_t, desc: *const ze_kernel_desc_t, kernel: *mut ze_kernel_handle_t) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_KERNEL_DESC);
        let mut objects = lock();
        let owner = objects.modules.get(module.addr());
        let create = || owner.program.kernel(CStr::from_ptr((*desc).pKernelName)).ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
        let probe = create()?;
        let created = Kernel {
            context: owner.context,
            module: module.addr(),
            native: Arc::new(Mutex::new(create()?)),
            arguments: vec![None; probe.argument_count() as usize],
            required_group_size: probe.required_group_size().map(|size| size as u32),
            local_memory: probe.local_memory() as u32,
            group_size: None,
            offset: [0; 3],
            probe,
        };
        *kernel = objects.kernels.add(created);
        Ok(())
    }

    release fn zeKernelDestroy(kernel: ze_kernel_handle_t) {
        let mut objects = lock();
        objects.require_idle(kernel.addr(), "a kernel is destroyed");
        objects.kernels.remove(kernel.addr());
        Ok(())
    }

    call fn zeKernelGetProperties(kernel: ze_kernel_handle_t, properties: *mut ze_kernel_properties_t) {
        let (mut objects, out) = (lock(), &mut *properties);
        require_stype(out.stype, ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
        let kernel = objects.kernels.get(kernel.addr());
        (out.numKernelArgs, out.localMemSize) = (kernel.arguments.len() as u32, kernel.local_memory);
        [out.requiredGroupSizeX, out.requiredGroupSizeY, out.requiredGroupSizeZ] = kernel.required_group_size;
        (out.maxSubgroupSize, out.maxNumSubgroups) = (16, MAX_GROUP_SIZE / 16);
        if SETTINGS.current {
            let stype = ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES;
            if let Some(preferred) = chained::<ze_kernel_preferred_group_size_properties_t>(out.pNext, stype) {
                preferred.preferredMultiple = 32;
            }
            let stype = ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES;
            if let Some(largest) = chained::<ze_kernel_max_group_size_properties_ext_t>(out.pNext, stype) {
                largest.maxGroupSize = MAX_GROUP_SIZE;
            }
        }
        Ok(())
    }

    call fn zeKernelSetGroupSize(kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32) {
        let (_exclusive, mut objects) = (Exclusive::claim(kernel), lock());
        let kernel = objects.kernels.get(kernel.addr());
        let allowed = kernel.required_group_size == [0; 3] || kernel.required_group_size == [x, y, z];
        if !allowed || !(1..=MAX_GROUP_SIZE).contains(&x.saturating_mul(y).saturating_mul(z)) {
            return Err(ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
        }
        kernel.group_size = Some([x, y, z]);
        Ok(())
    }

    // The specification does not promise that a suggestion honours a required size, so this one does not.
    call fn zeKernelSuggestGroupSize(
        kernel: ze_kernel_handle_t,
        x: u32,
        y: u32,
        z: u32,
        out_x: *mut u32,
        out_y: *mut u32,
        out_z: *mut u32,
    ) {
        lock().kernels.get(kernel.addr());
        let mut room = 256;
        for (global, out) in [(x, out_x), (y, out_y), (z, out_z)] {
            let divisor = (1..=room.min(global)).rfind(|&size| global.is_multiple_of(size));
            *out = divisor.ok_or(ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION)?;
            room /= *out;
        }
        Ok(())
    }

    call fn zeKernelSetArgumentValue(kernel: ze_kernel_handle_t, index: u32, size: usize, value: *const c_void) {
        let (_exclusive, mut objects) = (Exclusive::claim(kernel), lock());
        let Kernel { arguments, probe, .. } = objects.kernels.get(kernel.addr());
        let slot = arguments.get_mut(index as usize).ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX)?;
        let is_local = probe.set(index, &Argument::Local(1));
        let argument = if !is_local && probe.set(index, &Argument::Pointer(0)) {
            if size != size_of::<usize>() {
                return Err(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
            }
            Argument::Pointer(if value.is_null() { 0 } else { value.cast::<usize>().read_unaligned() })
        } else if value.is_null() {
            Argument::Local(size)
        } else {
            Argument::Value(std::slice::from_raw_parts(value.cast(), size).to_vec())
        };
        if !probe.set(index, &argument) {
            return Err(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
        }
        *slot = Some(argument);
        Ok(())
    }

    call fn zeKernelSetGlobalOffsetExp(kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32) {
        let _exclusive = Exclusive::claim(kernel);
        lock().kernels.get(kernel.addr()).offset = [x, y, z];
        Ok(())
    }
}
