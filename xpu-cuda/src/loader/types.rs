//! The handles and structs that the driver's functions take, laid out as in NVIDIA's `cuda.h`.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr::null_mut,
};

/// A `CUdeviceptr`. With unified addressing, host addresses are among them.
pub(crate) type Address = u64;
/// A `CUdevice`, which is a small number.
pub(crate) type Ordinal = c_int;

/// A context, stream, event, module, function or graph of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) *mut c_void);

impl Handle {
    pub(crate) const NULL: Self = Self(null_mut());
}

// SAFETY: CUDA ties no object to a thread, and a handle does nothing without a further `unsafe` call.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// `CU_STREAM_NON_BLOCKING`: the stream does not wait for the default stream, which other libraries may use.
pub(crate) const NON_BLOCKING: c_uint = 1;

/// The sizes of one grid, in the order of the driver's structs.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
}

/// `CUlaunchConfig`
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub(crate) shape: Shape,
    pub(crate) stream: Handle,
    pub(crate) attribute: Option<&'static LaunchAttribute>,
    pub(crate) attribute_count: c_uint,
}

/// `CUlaunchAttribute`: its number, and its value.
#[repr(C)]
pub(crate) struct LaunchAttribute(c_uint, [u64; 8]);

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, set to 1.
    pub(crate) const STARTS_EARLY: Self = Self(6, [1, 0, 0, 0, 0, 0, 0, 0]);
}

/// `CUgraphEdgeData`: the ports of both nodes, the type, and zeros.
#[repr(C)]
pub(crate) struct Edge([u8; 8]);

impl Edge {
    /// From `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC`, of the type `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`.
    pub(crate) const STARTS_EARLY: Self = Self([1, 0, 1, 0, 0, 0, 0, 0]);
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`
#[repr(C)]
pub(crate) struct NodeParameters {
    pub(crate) function: Handle,
    pub(crate) shape: Shape,
    pub(crate) parameters: *const Handle,
    pub(crate) extra: *const Handle,
    /// A kernel of a library and its context, which count only where there is no function.
    pub(crate) unused: [Handle; 2],
}

/// A `CUmemGenericAllocationHandle`.
pub(crate) type PhysicalMemory = u64;

/// A `CUmemLocation` of the type `CU_MEM_LOCATION_TYPE_DEVICE`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Location(pub(crate) c_uint, pub(crate) Ordinal);

/// `CUmemAllocationProp`
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PageProperties {
    pub(crate) allocation_type: c_uint,
    pub(crate) handle_types: c_uint,
    pub(crate) location: Location,
    pub(crate) win32_metadata: usize,
    pub(crate) compression: u8,
    pub(crate) allows_rdma: u8,
    pub(crate) reserved: [u8; 6],
}

/// `CUmemAccessDesc`
#[repr(C)]
pub(crate) struct AccessRights(pub(crate) Location, pub(crate) c_uint);

const _: () = assert!(size_of::<PageProperties>() == 24 + size_of::<*mut c_void>());

/// `CUtensorMap`
#[repr(C, align(128))]
pub(crate) struct TensorMap(pub(crate) [u64; 16]);
