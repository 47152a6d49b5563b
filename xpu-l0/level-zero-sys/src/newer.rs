//! Items that the header behind `generated.rs` lacks, declared by hand.

use std::ffi::{CStr, c_char, c_void};

use crate::generated::*;

/// API 1.7, which brought [`ZE_COMMAND_QUEUE_FLAG_IN_ORDER`].
pub const ZE_API_VERSION_1_7: ze_api_version_t = _ze_api_version_t(0x1_0007);
/// API 1.10, which brought `zeInitDrivers`.
pub const ZE_API_VERSION_1_10: ze_api_version_t = _ze_api_version_t(0x1_000a);

/// Makes an immediate command list run its commands one after another.
pub const ZE_COMMAND_QUEUE_FLAG_IN_ORDER: ze_command_queue_flags_t = 1 << 1;

/// The type of `zeInitDrivers`.
pub type ze_pfnInitDrivers_t = Option<
    unsafe extern "C" fn(
        pCount: *mut u32,
        phDrivers: *mut ze_driver_handle_t,
        desc: *mut ze_init_driver_type_desc_t,
    ) -> ze_result_t,
>;

/// The type of `zeCommandListHostSynchronize`.
pub type ze_pfnCommandListHostSynchronize_t =
    Option<unsafe extern "C" fn(hCommandList: ze_command_list_handle_t, timeout: u64) -> ze_result_t>;

/// The type of `zelLoaderTranslateHandle`, which is the loader's own and not in the specification.
pub type zel_pfnLoaderTranslateHandle_t =
    Option<unsafe extern "C" fn(handleType: u32, handleIn: *mut c_void, handleOut: *mut *mut c_void) -> ze_result_t>;

/// The type of `zeDriverGetExtensionFunctionAddress`.
pub type ze_pfnDriverGetExtensionFunctionAddress_t = Option<
    unsafe extern "C" fn(hDriver: ze_driver_handle_t, name: *const c_char, address: *mut *mut c_void) -> ze_result_t,
>;

/// The type of `zeDriverGetLastErrorDescription`.
pub type ze_pfnDriverGetLastErrorDescription_t =
    Option<unsafe extern "C" fn(hDriver: ze_driver_handle_t, ppString: *mut *const c_char) -> ze_result_t>;

/// The type of `zeIntelGetDriverVersionString`, which takes the driver's own handle and writes no NUL.
pub type ze_pfnIntelGetDriverVersionString_t =
    Option<unsafe extern "C" fn(hDriver: ze_driver_handle_t, pVersion: *mut c_char, pSize: *mut usize) -> ze_result_t>;

/// The extension that defines `zeIntelGetDriverVersionString`.
pub const ZE_INTEL_GET_DRIVER_VERSION_STRING_EXP_NAME: &CStr = c"ZE_intel_get_driver_version_string";

/// OpenCL C text, which Intel's driver takes since release 25.44. No extension announces it.
pub const ZE_MODULE_FORMAT_OCLC: ze_module_format_t = _ze_module_format_t(3);

/// The `handleType` of a driver.
pub const ZEL_HANDLE_DRIVER: u32 = 0;

/// Declares a structure that is the usual two-field head and one 32-bit value, with its `stype` and a layout test.
macro_rules! one_value_structure {
    ($(#[$doc:meta])* $name:ident { $(#[$field_doc:meta])* $field:ident } $stype:ident = $value:literal) => {
        #[doc = concat!("The `stype` of [`", stringify!($name), "`].")]
        pub const $stype: ze_structure_type_t = _ze_structure_type_t($value);

        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            /// Which structure this is.
            pub stype: ze_structure_type_t,
            /// The next structure of the chain, or null.
            pub pNext: *mut c_void,
            $(#[$field_doc])*
            pub $field: u32,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { stype: $stype, pNext: std::ptr::null_mut(), $field: 0 }
            }
        }

        #[cfg(test)]
        #[test]
        fn $name() {
            use std::mem::offset_of;
            // The generated `ze_eu_count_ext_t` has the same three C fields.
            assert_eq!(size_of::<$name>(), size_of::<ze_eu_count_ext_t>());
            assert_eq!(align_of::<$name>(), align_of::<ze_eu_count_ext_t>());
            assert_eq!(offset_of!($name, stype), offset_of!(ze_eu_count_ext_t, stype));
            assert_eq!(offset_of!($name, pNext), offset_of!(ze_eu_count_ext_t, pNext));
            assert_eq!(offset_of!($name, $field), offset_of!(ze_eu_count_ext_t, numTotalEUs));
        }
    };
}

one_value_structure! {
    /// Says which drivers `zeInitDrivers` starts.
    ze_init_driver_type_desc_t {
        /// [`ZE_INIT_DRIVER_TYPE_FLAG_GPU`], or all bits for every driver.
        flags
    }
    ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x2_0021
}

/// Asks `zeInitDrivers` for GPU drivers.
pub const ZE_INIT_DRIVER_TYPE_FLAG_GPU: u32 = 1 << 0;

one_value_structure! {
    /// Extends `zeDeviceGetProperties`.
    ze_device_ip_version_ext_t {
        /// The hardware's version, in the vendor's encoding.
        ipVersion
    }
    ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT = 0x1_000f
}

one_value_structure! {
    /// Extends `zeKernelGetProperties`.
    ze_kernel_max_group_size_properties_ext_t {
        /// The largest group that can run this kernel.
        maxGroupSize
    }
    ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES = 0x1_0013
}

one_value_structure! {
    /// Extends `zeDeviceGetModuleProperties` on Intel's GPU driver.
    ze_intel_device_module_dp_exp_properties_t {
        /// The dot-product instructions that the device has, such as [`ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS`].
        flags
    }
    ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES = 0x3_0013
}

/// The extension that defines [`ze_intel_device_module_dp_exp_properties_t`].
pub const ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME: &CStr = c"ZE_intel_experimental_device_module_dp_properties";
/// The device has systolic arrays.
pub const ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS: u32 = 1 << 1;

one_value_structure! {
    /// Extends `zeCommandListCreateImmediate` on Intel's GPU driver.
    zex_intel_queue_copy_operations_offload_hint_exp_desc_t {
        /// 1 lets an in-order list run its copies on a copy engine. C has one byte here, the low one of these four.
        copyOffloadEnabled
    }
    ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES = 0x3_001b
}

/// The extension that defines [`zex_intel_queue_copy_operations_offload_hint_exp_desc_t`].
pub const ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME: &CStr =
    c"ZEX_intel_experimental_queue_copy_operations_offload_hint";
