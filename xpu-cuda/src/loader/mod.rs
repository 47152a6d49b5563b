//! Opens NVIDIA's driver, and lists the functions that the backend calls.
//!
//! A function is looked up under its versioned name, such as `cuMemAlloc_v2`. The driver keeps every such name for
//! good with the signature that it first had, so one table serves CUDA 12 and 13.

#![expect(non_snake_case, reason = "the functions keep the names under which NVIDIA documents them")]

mod types;

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::LazyLock,
};

use libloading::Library;
pub(crate) use types::*;
use xpu_core::{Error, ErrorKind, Result};

use crate::error::{Status, check, failure};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Declares the table. Each function becomes a method that turns its status into a `Result`. One that is marked with
/// a release may be missing from older drivers, and then gives an error when it is called.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) $(since $release:literal)?;)*) => {
        pub(crate) struct Driver {
            $($name: Option<unsafe extern "system" fn($($type),*) -> Status>,)*
        }

        #[allow(dead_code, reason = "the two polls are called through methods of their own")]
        impl Driver {
            /// The library must stay open for good.
            fn resolve(library: &Library) -> Result<Self> {
                Ok(Self {$($name: {
                    // SAFETY: the type is the one that NVIDIA's header declares for this name.
                    let function = unsafe { library.get(stringify!($name).as_bytes()) }.ok().map(|symbol| *symbol);
                    let release: &[&str] = &[$($release)?];
                    if function.is_none() && release.is_empty() {
                        return Err(missing(ErrorKind::Unavailable, stringify!($name), release));
                    }
                    function
                },)*})
            }

            $(
                /// # Safety
                /// As NVIDIA's reference says for this function.
                #[inline]
                #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
                pub(crate) unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    let absent = || missing(ErrorKind::Unsupported, stringify!($name), &[$($release)?]);
                    // SAFETY: the caller's contract is the same.
                    check(stringify!($name), unsafe { self.$name.ok_or_else(absent)?($($argument),*) })
                }
            )*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: &mut c_int);
    cuDeviceGetCount(count: &mut c_int);
    cuDeviceGet(device: &mut Ordinal, index: c_int);
    cuDeviceGetName(name: *mut c_char, room: c_int, device: Ordinal);
    cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: Ordinal);
    cuDeviceTotalMem_v2(bytes: &mut usize, device: Ordinal);
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, device: Ordinal);
    cuDevicePrimaryCtxRetain(context: &mut Handle, device: Ordinal);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuCtxGetCurrent(context: &mut Handle);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: &mut Handle);
    cuCtxGetDevice(device: &mut Ordinal);
    cuCtxSynchronize();
    cuDeviceCanAccessPeer(can: &mut c_int, device: Ordinal, peer: Ordinal);
    cuCtxEnablePeerAccess(peer: Handle, flags: c_uint);

    cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    cuMemAlloc_v2(address: &mut Address, bytes: usize);
    cuMemAllocManaged(address: &mut Address, bytes: usize, flags: c_uint);
    cuMemHostAlloc(address: &mut Address, bytes: usize, flags: c_uint);
    cuMemFree_v2(address: Address);
    cuMemFreeAsync(address: Address, stream: Handle);
    cuMemFreeHost(address: Address);
    cuPointerGetAttributes(count: c_uint, attributes: *const c_int, values: *const *mut c_void, address: Address);
    cuMemcpyAsync(target: Address, source: Address, bytes: usize, stream: Handle);
    cuMemcpyHtoDAsync_v2(target: Address, source: Address, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(target: Address, source: Address, bytes: usize, stream: Handle);
    cuMemcpyPeerAsync(target: Address, to: Handle, source: Address, from: Handle, bytes: usize, stream: Handle);
    cuMemsetD8Async(target: Address, value: u8, count: usize, stream: Handle);
    cuMemsetD16Async(target: Address, value: u16, count: usize, stream: Handle);
    cuMemsetD32Async(target: Address, value: u32, count: usize, stream: Handle);
    cuMemsetD2D32Async(target: Address, pitch: usize, value: u32, width: usize, height: usize, stream: Handle);
    cuMemPrefetchAsync(address: Address, bytes: usize, device: Ordinal, stream: Handle);

    cuMemGetAllocationGranularity(bytes: &mut usize, properties: &PageProperties, option: c_int);
    cuMemAddressReserve(address: &mut Address, bytes: usize, alignment: usize, hint: Address, flags: u64);
    cuMemAddressFree(address: Address, bytes: usize);
    cuMemCreate(memory: &mut PhysicalMemory, bytes: usize, properties: &PageProperties, flags: u64);
    cuMemRelease(memory: PhysicalMemory);
    cuMemMap(address: Address, bytes: usize, offset: usize, memory: PhysicalMemory, flags: u64);
    cuMemUnmap(address: Address, bytes: usize);
    cuMemSetAccess(address: Address, bytes: usize, rights: &AccessRights, count: usize);

    cuStreamCreate(stream: &mut Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamGetCtx(stream: Handle, context: &mut Handle);
    cuStreamQuery(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    cuStreamWaitValue32_v2(stream: Handle, address: Address, value: u32, flags: c_uint);
    cuLaunchHostFunc(stream: Handle, function: unsafe extern "system" fn(*mut c_void), data: *mut c_void);
    cuEventCreate(event: &mut Handle, flags: c_uint);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle);

    cuModuleGetLoadingMode(mode: &mut c_int);
    cuLibraryLoadData(
        library: &mut Handle, code: *const c_void, keys: *mut c_int, values: *mut *mut c_void, count: c_uint,
        library_keys: *mut c_int, library_values: *mut *mut c_void, library_count: c_uint
    );
    cuLibraryGetModule(module: &mut Handle, library: Handle);
    cuLibraryUnload(library: Handle);
    cuModuleLoadDataEx(
        module: &mut Handle, image: *const c_void, count: c_uint, keys: *mut c_int, values: *mut *mut c_void
    );
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    cuModuleGetFunctionCount(count: &mut c_uint, module: Handle) since "12.4";
    cuModuleEnumerateFunctions(functions: *mut Handle, count: c_uint, module: Handle) since "12.4";
    cuFuncGetName(name: &mut *const c_char, function: Handle) since "12.3";
    cuFuncGetParamInfo(function: Handle, index: usize, offset: &mut usize, size: &mut usize) since "12.4";
    cuFuncGetAttribute(value: &mut c_int, attribute: c_int, function: Handle);
    cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);
    cuTensorMapEncodeTiled(
        map: &mut TensorMap, ty: c_int, rank: u32, address: Address, lens: *const u64, strides: *const u64,
        sizes: &[u32; 5], steps: &[u32; 5], interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int
    ) since "12.0";
    cuLaunchKernelEx(config: &LaunchConfig, function: Handle, parameters: *const Handle, extra: *const Handle);

    cuGraphCreate(graph: &mut Handle, flags: c_uint);
    cuGraphDestroy(graph: Handle);
    cuGraphAddKernelNode_v2(
        node: &mut Handle, graph: Handle, dependencies: Option<&Handle>, count: usize, parameters: &NodeParameters
    );
    cuGraphAddDependencies_v2(graph: Handle, from: &Handle, to: &Handle, edge: &Edge, count: usize) since "12.3";
    cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, parameters: &NodeParameters);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphExecDestroy(executable: Handle);
}

impl Driver {
    /// Whether all work on a stream has ended. Unlike `cuStreamQuery`'s method, this makes no error of "not yet".
    ///
    /// # Safety
    /// The stream is live, and its context is current.
    pub(crate) unsafe fn stream_is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.cuStreamQuery.map_or(Ok(true), |query| is_done("cuStreamQuery", query(stream))) }
    }

    /// Whether the work before an event has ended.
    ///
    /// # Safety
    /// The event is live, and its context is current.
    pub(crate) unsafe fn event_is_complete(&self, event: Handle) -> Result<bool> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.cuEventQuery.map_or(Ok(true), |query| is_done("cuEventQuery", query(event))) }
    }

    /// Whether a graph's edges can be of other types than the plain one.
    pub(crate) fn has_edge_types(&self) -> bool {
        self.cuGraphAddDependencies_v2.is_some()
    }

    /// The newest CUDA release that the driver supports, as major and minor number.
    pub(crate) fn version(&self) -> Result<(c_int, c_int)> {
        let mut version = 0;
        // SAFETY: this has no precondition.
        unsafe { self.cuDriverGetVersion(&mut version) }?;
        Ok((version / 1000, version % 1000 / 10))
    }
}

fn is_done(call: &'static str, status: Status) -> Result<bool> {
    match status {
        Status::SUCCESS => Ok(true),
        Status::NOT_READY => Ok(false),
        _ => Err(failure(call, status)),
    }
}

#[cold]
fn missing(kind: ErrorKind, function: &str, release: &[&str]) -> Error {
    let release = release.first().unwrap_or(&"12");
    Error::new(kind, format!("{LIBRARY} has no {function}; install an NVIDIA driver for CUDA {release} or later"))
}

/// The driver, started. It stays open until the process ends.
pub(crate) fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(start);
    DRIVER.as_ref().map_err(Error::clone)
}

fn start() -> Result<Driver> {
    if usize::BITS < Address::BITS {
        return Err(Error::new(ErrorKind::Unavailable, "CUDA needs a 64-bit program"));
    }
    let library = open(LIBRARY).map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("{error}; install NVIDIA's driver for CUDA")).with_source(error)
    })?;
    let driver = Driver::resolve(library)?;
    let (major, minor) = driver.version()?;
    if major < 12 {
        let message = format!("the NVIDIA driver has CUDA {major}.{minor}; install one for CUDA 12 or later");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    // SAFETY: the flags must be 0.
    unsafe { driver.cuInit(0) }?;
    Ok(driver)
}

/// Opens one of NVIDIA's libraries for good: they start threads, and cannot be unloaded.
pub(crate) fn open(name: &str) -> Result<&'static Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries run nothing unsound when they are loaded.
    unsafe { Library::new(name) }.map(|library| &*Box::leak(Box::new(library)))
}

/// The text in a buffer that a C function has filled, up to its first NUL.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)).into_owned()
}
