//! The exports through which the loader learns the entry points. A slot is a function's place in its `ze_ddi.h` table.

use level_zero_sys::*;

use crate::{
    device::*, event::*, intel::*, kernel::*, list::*, memory::*, module::*, objects::*, pages::*, settings::SETTINGS,
};

/// `newer` names a function of the current driver only, with the API version whose table first has room for it.
macro_rules! tables {
    ($($export:ident { $($slot:literal: $function:ident),* } $(newer($since:literal) $new_slot:literal: $newer:ident)*;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused)]
        unsafe extern "C" fn $export(version: ze_api_version_t, table: *mut *const ()) -> ze_result_t {
            $(
                // This compiles only if the function has the header's signature.
                let _ = |header: &Functions| [header.$function, $function];
                // SAFETY: the loader passes a table, and every version of it has this slot.
                unsafe { table.add($slot).write($function as *const ()) };
            )*
            $(if SETTINGS.current && version.0 >= $since {
                let _ = |header: &Loader| [header.$newer, Some($newer)];
                // SAFETY: a table of this version has this slot.
                unsafe { table.add($new_slot).write($newer as *const ()) };
            })*
            ZE_RESULT_SUCCESS
        }
    )*};
}

tables! {
    zeGetGlobalProcAddrTable { 0: zeInit } newer(0x1_000a) 1: zeInitDrivers;
    zeGetDriverProcAddrTable {
        0: zeDriverGet, 1: zeDriverGetApiVersion, 2: zeDriverGetProperties, 4: zeDriverGetExtensionProperties
    } newer(0x1_0001) 5: zeDriverGetExtensionFunctionAddress newer(0x1_0006) 6: zeDriverGetLastErrorDescription;
    zeGetDeviceProcAddrTable {
        0: zeDeviceGet, 1: zeDeviceGetSubDevices, 2: zeDeviceGetProperties, 3: zeDeviceGetComputeProperties,
        4: zeDeviceGetModuleProperties, 5: zeDeviceGetCommandQueueGroupProperties, 6: zeDeviceGetMemoryProperties,
        7: zeDeviceGetMemoryAccessProperties, 8: zeDeviceGetCacheProperties, 17: zeDevicePciGetPropertiesExt
    };
    zeGetContextProcAddrTable { 1: zeContextDestroy, 8: zeContextCreateEx };
    zeGetCommandListProcAddrTable {
        1: zeCommandListCreateImmediate, 2: zeCommandListDestroy, 6: zeCommandListAppendBarrier,
        8: zeCommandListAppendMemoryCopy, 9: zeCommandListAppendMemoryFill, 16: zeCommandListAppendMemoryPrefetch,
        19: zeCommandListAppendWaitOnEvents, 22: zeCommandListAppendLaunchKernel
    } newer(0x1_0006) 28: zeCommandListHostSynchronize;
    zeGetEventPoolProcAddrTable { 0: zeEventPoolCreate, 1: zeEventPoolDestroy };
    zeGetEventProcAddrTable {
        0: zeEventCreate, 1: zeEventDestroy, 2: zeEventHostSignal, 3: zeEventHostSynchronize, 4: zeEventQueryStatus,
        5: zeEventHostReset, 6: zeEventQueryKernelTimestamp
    };
    zeGetModuleProcAddrTable {
        0: zeModuleCreate, 1: zeModuleDestroy, 3: zeModuleGetNativeBinary, 5: zeModuleGetKernelNames
    };
    zeGetModuleBuildLogProcAddrTable { 0: zeModuleBuildLogDestroy, 1: zeModuleBuildLogGetString };
    zeGetKernelProcAddrTable {
        0: zeKernelCreate, 1: zeKernelDestroy, 3: zeKernelSetGroupSize, 4: zeKernelSuggestGroupSize,
        6: zeKernelSetArgumentValue, 10: zeKernelGetProperties
    };
    zeGetKernelExpProcAddrTable { 0: zeKernelSetGlobalOffsetExp };
    zeGetMemProcAddrTable {
        0: zeMemAllocShared, 1: zeMemAllocDevice, 2: zeMemAllocHost, 3: zeMemFree, 4: zeMemGetAllocProperties,
        5: zeMemGetAddressRange
    };
    zeGetPhysicalMemProcAddrTable { 0: zePhysicalMemCreate, 1: zePhysicalMemDestroy };
    zeGetVirtualMemProcAddrTable {
        0: zeVirtualMemReserve, 1: zeVirtualMemFree, 2: zeVirtualMemQueryPageSize, 3: zeVirtualMemMap,
        4: zeVirtualMemUnmap
    };
}

/// A loader refuses a driver that lacks any of these.
macro_rules! empty_tables {
    ($($export:ident)*) => { tables! { $($export {};)* } };
}

empty_tables! {
    zeGetCommandQueueProcAddrTable zeGetFenceProcAddrTable zeGetImageProcAddrTable zeGetSamplerProcAddrTable
    zetGetDeviceProcAddrTable zetGetContextProcAddrTable
    zetGetCommandListProcAddrTable zetGetModuleProcAddrTable zetGetKernelProcAddrTable zetGetMetricGroupProcAddrTable
    zetGetMetricProcAddrTable zetGetMetricStreamerProcAddrTable zetGetMetricQueryPoolProcAddrTable
    zetGetMetricQueryProcAddrTable zetGetTracerExpProcAddrTable zetGetDebugProcAddrTable zesGetDriverProcAddrTable
    zesGetDeviceProcAddrTable zesGetSchedulerProcAddrTable zesGetPerformanceFactorProcAddrTable zesGetPowerProcAddrTable
    zesGetFrequencyProcAddrTable zesGetEngineProcAddrTable zesGetStandbyProcAddrTable zesGetFirmwareProcAddrTable
    zesGetMemoryProcAddrTable zesGetFabricPortProcAddrTable zesGetTemperatureProcAddrTable zesGetPsuProcAddrTable
    zesGetFanProcAddrTable zesGetLedProcAddrTable zesGetRasProcAddrTable zesGetDiagnosticsProcAddrTable
}
