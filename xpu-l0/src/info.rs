//! A device's properties, queried once.
//!
//! An old driver leaves an extension structure that it does not know untouched, and still reports success. So each
//! starts as zeros, and zero means that there was no answer. Each also gets a call of its own: Intel's driver 22.43
//! never returns from a chain of two.

use std::ptr::null_mut;

use level_zero_sys::*;
use xpu_core::{
    DeviceInfo, DeviceKind, Error, ErrorKind, Extensions, IntelGpu, IpVersion, MemoryKind, MemorySupport, PciAddress,
    Result, Uuid, VendorId, backend::DeviceInfoBuilder,
};

use crate::{
    clock::Clock,
    error::ze,
    intel,
    loader::{Driver, Handle, list, text},
};

/// The alignment of every allocation: that of `long16`, OpenCL C's widest type. Level Zero reports none.
pub(crate) const ALIGNMENT: usize = 128;

pub(crate) struct Properties {
    pub(crate) info: DeviceInfo,
    pub(crate) takes_spirv: bool,
    pub(crate) max_group_counts: [u32; 3],
    pub(crate) compute_group: QueueGroup,
    pub(crate) clock: Clock,
}

/// A set of the device's engines.
#[derive(Clone, Copy)]
pub(crate) struct QueueGroup {
    pub(crate) ordinal: u32,
    pub(crate) max_fill_pattern: usize,
}

impl Properties {
    pub(crate) fn query(driver: &Driver, device: Handle<_ze_device_handle_t>) -> Result<Self> {
        let queries = Queries { driver, loader: driver.loader, device: device.0 };
        let general = queries.general()?;
        let (compute, module) = (optional(queries.compute())?, optional(queries.module())?);
        let mut info = queries.describe_memory(describe(driver, &general))?.pci_address(queries.pci_address());
        if let Some(compute) = &compute {
            info = describe_groups(info, compute);
        }
        Ok(Self {
            info: describe_kernels(info, driver, &general, module.as_ref()).build(),
            takes_spirv: module.is_none_or(|module| module.base.spirvVersionSupported != 0),
            max_group_counts: compute.map_or([u32::MAX; 3], |c| [c.maxGroupCountX, c.maxGroupCountY, c.maxGroupCountZ]),
            compute_group: queries.compute_group()?,
            clock: Clock::new(general.base.timerResolution, general.base.kernelTimestampValidBits),
        })
    }
}

/// A query that the driver lacks has no answer. One that ran out of memory would leave a wrong record for good.
fn optional<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
        answer => Ok(answer.ok()),
    }
}

struct General {
    base: ze_device_properties_t,
    eu_count: u32,
    ip_version: u32,
}

struct ModuleSupport {
    base: ze_device_module_properties_t,
    float_atomics: ze_device_fp_atomic_ext_flags_t,
    systolic: Option<bool>,
}

struct Queries<'a> {
    driver: &'a Driver,
    loader: &'a Loader,
    device: ze_device_handle_t,
}

impl Queries<'_> {
    fn general(&self) -> Result<General> {
        let query = |next| {
            // With this `stype` the timer's resolution is in ticks a second, not in whole nanoseconds.
            let stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
            let mut base = ze_device_properties_t { stype, pNext: next, ..Default::default() };
            // SAFETY: `next` is null or one of the structures below, and each has its `stype`.
            unsafe { ze!(self.loader, zeDeviceGetProperties(self.device, &mut base)) }.map(|()| base)
        };
        let mut ip = ze_device_ip_version_ext_t::default();
        let mut eus = ze_eu_count_ext_t { stype: ZE_STRUCTURE_TYPE_EU_COUNT_EXT, ..Default::default() };
        optional(query((&raw mut ip).cast()))?;
        optional(query((&raw mut eus).cast()))?;
        Ok(General { base: query(null_mut())?, eu_count: eus.numTotalEUs, ip_version: ip.ipVersion })
    }

    fn compute(&self) -> Result<ze_device_compute_properties_t> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES;
        let mut compute = ze_device_compute_properties_t { stype, ..Default::default() };
        // SAFETY: the structure has its `stype`.
        unsafe { ze!(self.loader, zeDeviceGetComputeProperties(self.device, &mut compute)) }.map(|()| compute)
    }

    fn module(&self) -> Result<ModuleSupport> {
        let query = |next| {
            let stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES;
            let mut base = ze_device_module_properties_t { stype, pNext: next, ..Default::default() };
            // SAFETY: `next` is null or one of the structures below, and each has its `stype`.
            unsafe { ze!(self.loader, zeDeviceGetModuleProperties(self.device, &mut base)) }.map(|()| base)
        };
        let extended = |name, next| if self.driver.has(name) { optional(query(next)) } else { Ok(None) };
        let mut dot = ze_intel_device_module_dp_exp_properties_t::default();
        let stype = ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES;
        let mut atomics = ze_float_atomic_ext_properties_t { stype, ..Default::default() };
        extended(ZE_FLOAT_ATOMICS_EXT_NAME, (&raw mut atomics).cast())?;
        let systolic = extended(ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME, (&raw mut dot).cast())?
            .map(|_| dot.flags & ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS != 0);
        Ok(ModuleSupport { base: query(null_mut())?, float_atomics: atomics.fp32Flags, systolic })
    }

    fn describe_memory(&self, info: DeviceInfoBuilder) -> Result<DeviceInfoBuilder> {
        let (loader, device) = (self.loader, self.device);
        let bank =
            ze_device_memory_properties_t { stype: ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES, ..Default::default() };
        let cache =
            ze_device_cache_properties_t { stype: ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES, ..Default::default() };
        let stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES;
        let mut access = ze_device_memory_access_properties_t { stype, ..Default::default() };
        // SAFETY: each structure has its `stype`, and `list` passes room for `count` of them, or null.
        let (banks, caches, access) = unsafe {
            (
                optional(list(bank, |count, out| ze!(loader, zeDeviceGetMemoryProperties(device, count, out))))?,
                optional(list(cache, |count, out| ze!(loader, zeDeviceGetCacheProperties(device, count, out))))?,
                optional(ze!(loader, zeDeviceGetMemoryAccessProperties(device, &mut access)))?.map(|()| access),
            )
        };
        let support = |flags| Some(MemorySupport::from_bits_truncate(flags));
        Ok(info
            .global_memory(banks.and_then(|banks| banks.iter().map(|bank| bank.totalSize).reduce(u64::saturating_add)))
            .cache_size(caches.and_then(|caches| caches.iter().map(|cache| cache.cacheSize as u64).max()))
            .memory_support(MemoryKind::Device, access.and_then(|all| support(all.deviceAllocCapabilities)))
            .memory_support(MemoryKind::Shared, access.and_then(|all| support(all.sharedSingleDeviceAllocCapabilities)))
            .memory_support(MemoryKind::Host, access.and_then(|all| support(all.hostAllocCapabilities)))
            .accesses_system_memory(
                access.map(|all| all.sharedSystemAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0),
            ))
    }

    fn pci_address(&self) -> Option<PciAddress> {
        let mut pci = ze_pci_ext_properties_t { stype: ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES, ..Default::default() };
        // SAFETY: the structure has its `stype`.
        let query = || unsafe { ze!(self.loader, zeDevicePciGetPropertiesExt(self.device, &mut pci)) };
        self.driver.has(ZE_PCI_PROPERTIES_EXT_NAME).then(query)?.ok()?;
        Some(PciAddress::new(pci.address.domain, pci.address.bus, pci.address.device, pci.address.function))
    }

    fn compute_group(&self) -> Result<QueueGroup> {
        let stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
        // SAFETY: each structure has its `stype`, and `list` passes room for `count` of them, or null.
        let groups = list(ze_command_queue_group_properties_t { stype, ..Default::default() }, |count, out| unsafe {
            ze!(self.loader, zeDeviceGetCommandQueueGroupProperties(self.device, count, out))
        })?;
        let (ordinal, group) = (0..)
            .zip(groups)
            .find(|(_, group)| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0)
            .ok_or_else(|| Error::unsupported("a Level Zero device has no engine that runs kernels"))?;
        Ok(QueueGroup { ordinal, max_fill_pattern: group.maxMemoryFillPatternSize })
    }
}

fn describe(driver: &Driver, General { base, eu_count, .. }: &General) -> DeviceInfoBuilder {
    let kind = match base.type_ {
        ZE_DEVICE_TYPE_GPU => DeviceKind::Gpu,
        ZE_DEVICE_TYPE_CPU => DeviceKind::Cpu,
        _ => DeviceKind::Accelerator,
    };
    // This counts units that are fused off too, so it is only the fallback.
    let topology = base.numSlices.saturating_mul(base.numSubslicesPerSlice).saturating_mul(base.numEUsPerSubslice);
    let (vendor, version) = (VendorId::new(base.vendorId), driver.version);
    DeviceInfoBuilder::new(&text(&base.name), kind)
        .vendor_id(Some(vendor))
        .vendor((vendor == VendorId::INTEL).then_some("Intel(R) Corporation"))
        .device_id(Some(base.deviceId))
        .uuid(Some(Uuid::from_bytes(base.uuid.id)))
        .is_integrated(Some(base.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0))
        .tile_index((base.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE != 0).then_some(base.subdeviceId))
        .driver_version(Some(&format!("{}.{}.{}", version >> 24, (version >> 16) & 0xff, version & 0xffff)))
        .extension_names(driver.extensions.clone())
        .compute_units([*eu_count, topology].into_iter().find(|&count| count != 0))
        .max_allocation(Some(base.maxMemAllocSize))
        .address_bits(Some(usize::BITS))
        .base_alignment(Some(ALIGNMENT))
}

fn describe_groups(info: DeviceInfoBuilder, compute: &ze_device_compute_properties_t) -> DeviceInfoBuilder {
    let sub_group_sizes = compute.subGroupSizes.iter().take(compute.numSubGroupSizes as usize);
    info.max_work_group_size(Some(compute.maxTotalGroupSize as usize))
        .max_work_item_sizes(Some(
            [compute.maxGroupSizeX, compute.maxGroupSizeY, compute.maxGroupSizeZ].map(|n| n as usize),
        ))
        .local_memory(Some(compute.maxSharedLocalMemory.into()))
        .sub_group_sizes(sub_group_sizes.map(|&size| size as usize).collect())
        .extensions(if compute.numSubGroupSizes > 0 { Extensions::SUBGROUPS } else { Extensions::empty() })
}

/// Level Zero has flags where OpenCL has extensions, and makes some of those part of its core.
fn describe_kernels(
    info: DeviceInfoBuilder,
    driver: &Driver,
    general: &General,
    module: Option<&ModuleSupport>,
) -> DeviceInfoBuilder {
    type E = Extensions;
    let has = |flag| module.is_some_and(|module| module.base.flags & flag != 0);
    let adds_floats = module.is_some_and(|module| module.float_atomics & ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD != 0);
    let is_intel = VendorId::new(general.base.vendorId) == VendorId::INTEL;
    let known = intel::identify(general.base.deviceId);
    let rules = [
        (true, E::GLOBAL_INT32_BASE_ATOMICS | E::GLOBAL_INT32_EXTENDED_ATOMICS | E::INTEL_USM),
        (true, E::LOCAL_INT32_BASE_ATOMICS | E::LOCAL_INT32_EXTENDED_ATOMICS),
        (has(ZE_DEVICE_MODULE_FLAG_FP16), E::FP16),
        (has(ZE_DEVICE_MODULE_FLAG_FP64), E::FP64),
        (has(ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS), E::INT64_BASE_ATOMICS | E::INT64_EXTENDED_ATOMICS),
        // Compilers as old as API 1.3 do not know the extension, though their hardware has the instruction.
        (adds_floats && driver.api.0 > ZE_API_VERSION_1_3.0, E::FLOAT_ATOMICS),
        (is_intel, E::INTEL_SUBGROUPS | E::INTEL_REQUIRED_SUBGROUP_SIZE),
        (is_intel, E::INTEL_SUBGROUPS_CHAR | E::INTEL_SUBGROUPS_SHORT | E::INTEL_SUBGROUPS_LONG),
        (is_intel && known.ip_version.major() >= 11, E::INTEL_SUBGROUP_LOCAL_BLOCK_IO),
    ];
    let ip_version = Some(general.ip_version).filter(|&raw| raw != 0).map(IpVersion::from_raw);
    let gpu = IntelGpu::default()
        .with_ip_version(ip_version.unwrap_or(known.ip_version))
        .with_systolic(module.and_then(|module| module.systolic).unwrap_or(known.systolic))
        .with_dp4a(has(ZE_DEVICE_MODULE_FLAG_DP4A) || known.dp4a);
    info.extensions(rules.into_iter().filter_map(|(applies, extensions)| applies.then_some(extensions)).collect())
        .max_parameter_size(module.map(|module| module.base.maxArgumentsSize as usize))
        .intel_gpu(gpu)
}
