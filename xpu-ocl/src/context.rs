//! A `cl_context` on one device, and the route by which it provides memory.

use std::{
    ptr,
    sync::{Arc, OnceLock},
};

use cl3::ext::*;
use xpu_core::{DeviceKind, MemoryRoute, MemorySupport, Result};

use crate::{
    error::lacks,
    handle::{ClContext, ClQueue, Handle},
    loader::create,
    native_device::NativeDevice,
    usm::Usm,
};

/// USM and SVM allocations cannot ask for more than the size of the largest type, `long16`.
const MAX_POINTER_ALIGNMENT: usize = 128;

/// What every child of an engine needs, and keeps alive.
pub(crate) struct Context {
    /// Maps memory, so that the host does not wait for unrelated work on a user's queue.
    mapping_queue: OnceLock<Handle<ClQueue>>,
    pub(crate) handle: Handle<ClContext>,
    pub(crate) device: NativeDevice,
    pub(crate) route: MemoryRoute,
    /// Present on the USM route.
    pub(crate) usm: Option<Usm>,
    pub(crate) api_version: (u32, u32),
    pub(crate) alignment: usize,
    pub(crate) fill_width: usize,
    pub(crate) max_allocation: usize,
    pub(crate) shared_is_concurrent: bool,
}

impl Context {
    pub(crate) fn open(device: &NativeDevice, route: MemoryRoute) -> Result<Arc<Self>> {
        let platform = device.query().platform()?.expose_provenance();
        let (properties, id) = ([CL_CONTEXT_PLATFORM, platform as isize, 0], device.id());
        // SAFETY: the properties are terminated, there is one device, and the context comes with one reference.
        let handle = unsafe {
            Handle::own(create!(clCreateContext(properties.as_ptr(), 1, &raw const id, None, ptr::null_mut()))?)
        };
        Self::new(device, handle, route)
    }

    pub(crate) fn new(device: &NativeDevice, handle: Handle<ClContext>, route: MemoryRoute) -> Result<Arc<Self>> {
        let query = device.query();
        let usm = match route {
            // SAFETY: the device has just named its platform.
            MemoryRoute::Usm => Some(unsafe { Usm::load(query.platform()?) }.ok_or_else(|| lacks("USM's functions"))?),
            _ => None,
        };
        let alignment = (query.required::<u32>(CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8).next_power_of_two();
        let shared = query.usm_support(CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL);
        Ok(Arc::new(Self {
            mapping_queue: OnceLock::new(),
            api_version: query.api_version()?,
            alignment: match route {
                MemoryRoute::Usm | MemoryRoute::FineSvm => alignment.min(MAX_POINTER_ALIGNMENT),
                _ => alignment,
            },
            // A GPU fills fastest with 16-byte stores, and a CPU driver copies the pattern once for each repeat.
            fill_width: if query.kind() == DeviceKind::Cpu { 128 } else { 16 },
            max_allocation: query.required::<u64>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.try_into().unwrap_or(usize::MAX),
            shared_is_concurrent: shared.is_some_and(|support| support.contains(MemorySupport::CONCURRENT)),
            device: device.clone(),
            handle,
            route,
            usm,
        }))
    }

    pub(crate) fn pointer_alignment(&self) -> u32 {
        self.alignment.min(MAX_POINTER_ALIGNMENT) as u32
    }

    pub(crate) fn new_queue(&self, profiling: bool) -> Result<Handle<ClQueue>> {
        let properties = if profiling { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is the context's, and the new queue comes with one reference.
        unsafe { Ok(Handle::own(create!(clCreateCommandQueue(self.handle.get(), self.device.id(), properties))?)) }
    }

    pub(crate) fn mapping_queue(&self) -> Result<cl_command_queue> {
        if let Some(queue) = self.mapping_queue.get() {
            return Ok(queue.get());
        }
        let queue = self.new_queue(false)?;
        Ok(self.mapping_queue.get_or_init(|| queue).get())
    }
}
