//! Kernels. The driver keeps arguments, group size and offset in the kernel, and copies them at each launch.

use std::{
    ffi::{CStr, c_void},
    ptr::{self, null, null_mut},
    sync::Arc,
};

use level_zero_sys::*;
use xpu_core::{
    Error, KernelLimits, NdRange, Result,
    backend::{KernelImpl, RawArg},
};

use crate::{error::ze, loader::Handle, memory::address_of, module::Module};

pub(crate) struct Kernel {
    pub(crate) handle: Handle<_ze_kernel_handle_t>,
    parameter_count: usize,
    limits: KernelLimits,
    /// What the driver holds now, so that a repeated launch skips those calls.
    group_size: Option<[usize; 3]>,
    offset: Option<[usize; 3]>,
    /// The last global size that came without a local one, and the driver's suggestion for it.
    suggestion: Option<([usize; 3], [usize; 3])>,
    module: Arc<Module>,
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let desc =
            ze_kernel_desc_t { stype: ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr(), ..Default::default() };
        let mut handle = null_mut();
        // SAFETY: the module is live, and the name outlives the call.
        unsafe { ze!(module.context.loader, zeKernelCreate(module.handle.0, &desc, &mut handle)) }?;
        let mut kernel = Self {
            handle: Handle(handle),
            parameter_count: 0,
            limits: KernelLimits::new(1, 1),
            group_size: None,
            offset: Some([0; 3]),
            suggestion: None,
            module: module.clone(),
        };
        (kernel.parameter_count, kernel.limits) = kernel.query()?;
        Ok(kernel)
    }

    fn loader(&self) -> &'static Loader {
        self.module.context.loader
    }

    fn query(&self) -> Result<(usize, KernelLimits)> {
        let query = |next| {
            let stype = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES;
            let mut base = ze_kernel_properties_t { stype, pNext: next, ..Default::default() };
            // SAFETY: `next` is one of the structures below, and each has its `stype`.
            unsafe { ze!(self.loader(), zeKernelGetProperties(self.handle.0, &mut base)) }.map(|()| base)
        };
        let mut largest = ze_kernel_max_group_size_properties_ext_t::default();
        let stype = ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES;
        let mut preferred = ze_kernel_preferred_group_size_properties_t { stype, ..Default::default() };
        // Intel's driver 22.43 never returns from a chain of both.
        query((&raw mut largest).cast())?;
        let base = query((&raw mut preferred).cast())?;

        // An old driver leaves a structure that it does not know as zeros.
        let known =
            [largest.maxGroupSize, base.maxSubgroupSize.saturating_mul(base.maxNumSubgroups)].map(|n| n as usize);
        let device = self.module.context.properties.info.max_work_group_size();
        let max_group_size = known.into_iter().filter(|&size| size != 0).chain(device).min().unwrap_or(1);
        let multiple = Some(preferred.preferredMultiple).filter(|&n| n != 0).unwrap_or(base.maxSubgroupSize);
        let required = [base.requiredGroupSizeX, base.requiredGroupSizeY, base.requiredGroupSizeZ];
        let limits = KernelLimits::new(max_group_size, multiple as usize)
            .with_local_memory(base.localMemSize.into())
            .with_required_local_size(required.map(|size| size as usize));
        Ok((base.numKernelArgs as usize, limits))
    }

    /// Sets all that the next launch takes from the kernel, and gives its group counts.
    #[inline]
    pub(crate) fn prepare(&mut self, range: &NdRange, args: &[RawArg<'_>]) -> Result<ze_group_count_t> {
        let local = range.local().map_or_else(|| self.suggest(range.global()), Ok)?;
        let counts = NdRange::from(range.global()).with_local(local).group_counts()?;
        let most = self.module.context.properties.max_group_counts;
        if (0..3).any(|axis| counts[axis] > most[axis]) {
            let message = format!("{counts:?} work-groups are too many: the limit is {most:?}; use larger groups");
            return Err(Error::invalid(message));
        }
        self.set_group_size(local)?;
        self.set_offset(range.offset())?;
        for (index, arg) in (0..).zip(args) {
            self.set_argument(index, arg).map_err(|error| error.context(format_args!("argument {index}")))?;
        }
        Ok(ze_group_count_t { groupCountX: counts[0], groupCountY: counts[1], groupCountZ: counts[2] })
    }

    fn suggest(&mut self, global: [usize; 3]) -> Result<[usize; 3]> {
        if let Some((_, local)) = self.suggestion.filter(|&(last, _)| last == global) {
            return Ok(local);
        }
        // The call takes 32 bits. Whatever divides a divisor of a larger size divides that size too.
        let most = self.limits.max_work_group_size();
        let divisor = |size: usize| (1..=most).rfind(|&divisor| size.is_multiple_of(divisor)).unwrap_or(1) as u32;
        let [x, y, z] = global.map(|size| u32::try_from(size).unwrap_or_else(|_| divisor(size)));
        let mut local = [1; 3];
        let [out_x, out_y, out_z] = &mut local;
        // SAFETY: the kernel is live.
        unsafe { ze!(self.loader(), zeKernelSuggestGroupSize(self.handle.0, x, y, z, out_x, out_y, out_z)) }?;
        Ok(self.suggestion.insert((global, local.map(|size| size as usize))).1)
    }

    #[inline]
    fn set_group_size(&mut self, local: [usize; 3]) -> Result<()> {
        if self.group_size != Some(local) {
            let [x, y, z] = narrowed("local size", local)?;
            self.group_size = None;
            // SAFETY: `&mut self` keeps other threads from the kernel.
            unsafe { ze!(self.loader(), zeKernelSetGroupSize(self.handle.0, x, y, z)) }?;
            self.group_size = Some(local);
        }
        Ok(())
    }

    #[inline]
    fn set_offset(&mut self, offset: [usize; 3]) -> Result<()> {
        if self.offset != Some(offset) {
            if !self.module.context.driver.has(ZE_GLOBAL_OFFSET_EXP_NAME) {
                return Err(Error::unsupported("this Level Zero driver has no global offsets"));
            }
            let [x, y, z] = narrowed("global offset", offset)?;
            self.offset = None;
            // SAFETY: `&mut self` keeps other threads from the kernel.
            unsafe { ze!(self.loader(), zeKernelSetGlobalOffsetExp(self.handle.0, x, y, z)) }?;
            self.offset = Some(offset);
        }
        Ok(())
    }

    #[inline]
    fn set_argument(&mut self, index: u32, arg: &RawArg<'_>) -> Result<()> {
        let address;
        let (size, value): (usize, *const c_void) = match *arg {
            RawArg::Memory(region, ..) => {
                address = address_of(region)?;
                (size_of::<*mut c_void>(), ptr::from_ref(&address).cast())
            }
            RawArg::Null => (size_of::<*mut c_void>(), null()),
            RawArg::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            RawArg::Local(bytes) => (bytes, null()),
            _ => return Err(Error::unsupported("Level Zero takes no such argument")),
        };
        // SAFETY: `&mut self` keeps other threads from the kernel, and `value` is null or has `size` bytes.
        unsafe { ze!(self.loader(), zeKernelSetArgumentValue(self.handle.0, index, size, value)) }
    }
}

fn narrowed(what: &str, sizes: [usize; 3]) -> Result<[u32; 3]> {
    match sizes.map(u32::try_from) {
        [Ok(x), Ok(y), Ok(z)] => Ok([x, y, z]),
        _ => Err(Error::unsupported(format!("{what} {sizes:?} exceeds Level Zero's 32 bits"))),
    }
}

impl KernelImpl for Kernel {
    fn parameter_count(&self) -> usize {
        self.parameter_count
    }

    fn limits(&self) -> KernelLimits {
        self.limits
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: core drops a kernel only once its launches have ended.
        unsafe { self.loader().zeKernelDestroy(self.handle.0) };
    }
}
