//! The driver, its one device and that device's tiles, and their properties.

use std::{
    ffi::{CStr, c_char},
    ptr::without_provenance_mut,
    sync::LazyLock,
    time::Instant,
};

use level_zero_sys::*;

use crate::{
    faults::{check_at_exit, entry_points, violation},
    objects::{chained, require_stype},
    opencl::RUNTIME,
    settings::{Hierarchy, SETTINGS},
};

pub(crate) const MAX_GROUP_SIZE: u32 = 512;
pub(crate) const MAX_LOCAL_MEMORY: u32 = 64 << 10;
pub(crate) const MAX_GROUP_COUNT: [u32; 3] = [u32::MAX; 3];
/// Group 0 only copies, to catch a caller who takes the first.
pub(crate) const COMPUTE_GROUP: u32 = 1;

const DRIVER: ze_driver_handle_t = without_provenance_mut(0x100);
const ROOT: usize = 0x200;
const TICKS_PER_SECOND: u64 = 12_500_000;

pub(crate) fn max_fill_pattern() -> usize {
    if SETTINGS.current { 128 } else { 4 }
}

/// The device's clock. Its low 32 bits, which events record, wrap half a second after the start.
pub(crate) fn ticks() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let elapsed = START.elapsed().as_nanos() as u64 / (1_000_000_000 / TICKS_PER_SECOND);
    (1 << 32) - TICKS_PER_SECOND / 2 + elapsed
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Device {
    Root,
    Tile(u32),
}

impl Device {
    pub(crate) fn of(handle: ze_device_handle_t) -> Self {
        match handle.addr().wrapping_sub(ROOT) {
            0 => Self::Root,
            number if number <= SETTINGS.tiles as usize => Self::Tile(number as u32 - 1),
            _ => violation!("{handle:?} is not a device"),
        }
    }

    fn share(self, whole: u64) -> u64 {
        if self == Self::Root { whole } else { whole / u64::from(SETTINGS.tiles) }
    }
}

fn tiles() -> Vec<ze_device_handle_t> {
    (1..=SETTINGS.tiles as usize).map(|number| without_provenance_mut(ROOT + number)).collect()
}

fn name<const N: usize>(text: &CStr) -> [c_char; N] {
    std::array::from_fn(|index| text.to_bytes().get(index).map_or(0, |&byte| byte as c_char))
}

/// Answers a count-then-fill query, where `write` fills one element.
///
/// # Safety
/// `out` is null or has room for `*count` elements.
pub(crate) unsafe fn enumerate<T>(total: usize, count: *mut u32, out: *mut T, write: impl Fn(usize, &mut T)) {
    // SAFETY: the caller's promise.
    unsafe {
        let room = *count as usize;
        // Intel's driver of API 1.3 leaves a count that is too large as it was.
        if room == 0 || (room > total && SETTINGS.current) {
            *count = total as u32;
        }
        if !out.is_null() {
            (0..room.min(total)).for_each(|index| write(index, &mut *out.add(index)));
        }
    }
}

fn start() {
    LazyLock::force(&RUNTIME);
    ticks();
    check_at_exit();
}

entry_points! {
    init fn zeInit(_flags: ze_init_flags_t) {
        start();
        Ok(())
    }

    init fn zeInitDrivers(count: *mut u32, drivers: *mut ze_driver_handle_t, desc: *mut ze_init_driver_type_desc_t) {
        require_stype((*desc).stype, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC);
        start();
        enumerate(((*desc).flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU) as usize, count, drivers, |_, out| *out = DRIVER);
        Ok(())
    }

    init fn zeDriverGet(count: *mut u32, drivers: *mut ze_driver_handle_t) {
        enumerate(1, count, drivers, |_, out| *out = DRIVER);
        Ok(())
    }

    call fn zeDriverGetApiVersion(_driver: ze_driver_handle_t, version: *mut ze_api_version_t) {
        *version = if SETTINGS.current { ZE_API_VERSION_1_10 } else { ZE_API_VERSION_1_3 };
        Ok(())
    }

    call fn zeDriverGetProperties(_driver: ze_driver_handle_t, properties: *mut ze_driver_properties_t) {
        require_stype((*properties).stype, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
        (*properties).uuid.id = *b"xpu test driver\0";
        (*properties).driverVersion = if SETTINGS.current { 0x010a_0001 } else { 0x0103_0001 };
        Ok(())
    }

    call fn zeDriverGetExtensionProperties(
        _driver: ze_driver_handle_t,
        count: *mut u32,
        properties: *mut ze_driver_extension_properties_t,
    ) {
        let mut names = vec![ZE_GLOBAL_OFFSET_EXP_NAME, ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME];
        if SETTINGS.current {
            names.extend([ZE_PCI_PROPERTIES_EXT_NAME, ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME]);
            names.push(ZE_INTEL_GET_DRIVER_VERSION_STRING_EXP_NAME);
            names.push(ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME);
        }
        enumerate(names.len(), count, properties, |index, out| {
            *out = ze_driver_extension_properties_t { name: name(names[index]), version: 0x1_0000 };
        });
        Ok(())
    }

    call fn zeDeviceGet(_driver: ze_driver_handle_t, count: *mut u32, devices: *mut ze_device_handle_t) {
        let whole = SETTINGS.tiles == 0 || SETTINGS.hierarchy == Hierarchy::Composite;
        let listed = if whole { vec![without_provenance_mut(ROOT)] } else { tiles() };
        enumerate(listed.len(), count, devices, |index, out| *out = listed[index]);
        Ok(())
    }

    call fn zeDeviceGetSubDevices(device: ze_device_handle_t, count: *mut u32, devices: *mut ze_device_handle_t) {
        let listed = if Device::of(device) == Device::Root { tiles() } else { Vec::new() };
        enumerate(listed.len(), count, devices, |index, out| *out = listed[index]);
        Ok(())
    }

    call fn zeDeviceGetProperties(device: ze_device_handle_t, properties: *mut ze_device_properties_t) {
        let (device, out) = (Device::of(device), &mut *properties);
        out.timerResolution = match out.stype {
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES => 1_000_000_000 / TICKS_PER_SECOND,
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 => TICKS_PER_SECOND,
            other => violation!("device properties with stype {:#x}", other.0),
        };
        out.type_ = ZE_DEVICE_TYPE_GPU;
        (out.vendorId, out.deviceId) = (if SETTINGS.ip_version.is_some() { 0x8086 } else { 0xffff }, 0);
        out.flags = if SETTINGS.current { 0 } else { ZE_DEVICE_PROPERTY_FLAG_INTEGRATED };
        out.uuid.id = RUNTIME.uuid;
        if let Device::Tile(index) = device {
            out.subdeviceId = index;
            out.flags |= if SETTINGS.hierarchy == Hierarchy::Flat { 0 } else { ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE };
            out.uuid.id[15] ^= if SETTINGS.current { index as u8 + 1 } else { 0 };
        }
        out.maxMemAllocSize = SETTINGS.max_allocation;
        (out.numThreadsPerEU, out.physicalEUSimdWidth, out.numEUsPerSubslice, out.numSubslicesPerSlice) = (1, 8, 2, 1);
        out.numSlices = device.share(SETTINGS.tiles.max(1).into()) as u32;
        (out.timestampValidBits, out.kernelTimestampValidBits) = (36, 32);
        out.name = name(c"xpu test driver");
        if SETTINGS.current {
            if let Some(count) = chained::<ze_eu_count_ext_t>(out.pNext, ZE_STRUCTURE_TYPE_EU_COUNT_EXT) {
                count.numTotalEUs = out.numSlices * 2;
            }
            if let Some(ip) = chained::<ze_device_ip_version_ext_t>(out.pNext, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT) {
                ip.ipVersion = SETTINGS.ip_version.unwrap_or(0);
            }
        }
        Ok(())
    }

    call fn zeDeviceGetComputeProperties(_device: ze_device_handle_t, properties: *mut ze_device_compute_properties_t) {
        let out = &mut *properties;
        require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
        [out.maxTotalGroupSize, out.maxGroupSizeX, out.maxGroupSizeY, out.maxGroupSizeZ] = [MAX_GROUP_SIZE; 4];
        [out.maxGroupCountX, out.maxGroupCountY, out.maxGroupCountZ] = MAX_GROUP_COUNT;
        out.maxSharedLocalMemory = MAX_LOCAL_MEMORY;
        (out.numSubGroupSizes, out.subGroupSizes) = (3, [8, 16, 32, 99, 99, 99, 99, 99]);
        Ok(())
    }

    call fn zeDeviceGetModuleProperties(_device: ze_device_handle_t, properties: *mut ze_device_module_properties_t) {
        let out = &mut *properties;
        require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
        out.spirvVersionSupported = 0x1_0002;
        out.flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
        out.maxArgumentsSize = 2048;
        let stype = ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES;
        if let Some(dot) = chained::<ze_intel_device_module_dp_exp_properties_t>(out.pNext, stype) {
            if !SETTINGS.current {
                return Err(ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
            }
            dot.flags = SETTINGS.ip_version.map_or(0, |_| ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS);
        }
        Ok(())
    }

    call fn zeDeviceGetCommandQueueGroupProperties(
        _device: ze_device_handle_t,
        count: *mut u32,
        properties: *mut ze_command_queue_group_properties_t,
    ) {
        enumerate(2, count, properties, |index, out| {
            require_stype(out.stype, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
            (out.flags, out.maxMemoryFillPatternSize, out.numQueues) = (ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, 1, 1);
            if index as u32 == COMPUTE_GROUP {
                out.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
                out.maxMemoryFillPatternSize = max_fill_pattern();
            }
        });
        Ok(())
    }

    call fn zeDeviceGetMemoryProperties(
        device: ze_device_handle_t,
        count: *mut u32,
        properties: *mut ze_device_memory_properties_t,
    ) {
        enumerate(1, count, properties, |_, out| {
            require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
            (out.totalSize, out.name) = (Device::of(device).share(RUNTIME.memory), name(c"DDR"));
        });
        Ok(())
    }

    call fn zeDeviceGetMemoryAccessProperties(
        _device: ze_device_handle_t,
        properties: *mut ze_device_memory_access_properties_t,
    ) {
        let out = &mut *properties;
        require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES);
        let access = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
        [out.hostAllocCapabilities, out.deviceAllocCapabilities, out.sharedSingleDeviceAllocCapabilities] = [access; 3];
        (out.sharedCrossDeviceAllocCapabilities, out.sharedSystemAllocCapabilities) = (0, 0);
        Ok(())
    }

    call fn zeDeviceGetCacheProperties(
        _device: ze_device_handle_t,
        count: *mut u32,
        properties: *mut ze_device_cache_properties_t,
    ) {
        enumerate(1, count, properties, |_, out| {
            require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES);
            (out.flags, out.cacheSize) = (0, 1 << 20);
        });
        Ok(())
    }

    call fn zeDevicePciGetPropertiesExt(_device: ze_device_handle_t, properties: *mut ze_pci_ext_properties_t) {
        if !SETTINGS.current {
            return Err(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        }
        require_stype((*properties).stype, ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
        (*properties).address = ze_pci_address_ext_t { domain: 0, bus: 3, device: 2, function: 1 };
        Ok(())
    }
}
