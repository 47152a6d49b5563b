//! Discovery, and sub-devices.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::Arc,
};

use cl3::{error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE, ext::*};
use opencl3::platform::{Platform, get_platforms};
use xpu_core::{
    DeviceInfo, Error, ErrorKind, MemoryRoute, Partition, Result,
    backend::{DeviceImpl, EngineImpl},
};

use crate::{
    engine::Engine,
    error::failure,
    handle::{ClDevice, Handle},
    info::Query,
    loader::{self, run},
    quirks::Quirks,
};

pub(crate) fn discover() -> Vec<Result<Box<dyn DeviceImpl>>> {
    if let Err(error) = loader::runtime() {
        return vec![Err(error)];
    }
    match get_platforms() {
        Ok(platforms) => platforms.iter().flat_map(devices_of).collect(),
        Err(error) if error.0 == CL_PLATFORM_NOT_FOUND_KHR => {
            let message = "no OpenCL driver is installed; install your GPU vendor's, or pocl-opencl-icd for the CPU";
            vec![Err(Error::new(ErrorKind::Unavailable, message).with_call("clGetPlatformIDs", error.0.into()))]
        }
        Err(error) if error.0 == DLOPEN_FUNCTION_NOT_AVAILABLE => {
            let message = "the library that opened has no clGetPlatformIDs; install ocl-icd-libopencl1 and a driver";
            vec![Err(Error::new(ErrorKind::Unavailable, message))]
        }
        Err(error) => vec![Err(failure("clGetPlatformIDs", error.0))],
    }
}

fn devices_of(platform: &Platform) -> Vec<Result<Box<dyn DeviceImpl>>> {
    let found = match platform.get_devices(CL_DEVICE_TYPE_ALL) {
        Ok(ids) if ids.is_empty() => vec![Err(Error::new(ErrorKind::Unavailable, "it has no device"))],
        // SAFETY: the platform has just given these handles.
        Ok(ids) => ids.into_iter().filter_map(NonNull::new).map(|id| unsafe { Device::retain(id) }).collect(),
        Err(error) => vec![Err(failure("clGetDeviceIDs", error.0))],
    };
    let named = |error: Error| error.context(format_args!("OpenCL platform `{}`", platform.name().unwrap_or_default()));
    found.into_iter().map(|device| Ok(Box::new(device.map_err(named)?) as _)).collect()
}

#[derive(Clone)]
pub(crate) struct Device {
    handle: Arc<Handle<ClDevice>>,
    tile_index: Option<u32>,
    pub(crate) quirks: Quirks,
}

impl Device {
    /// # Safety
    /// `id` is a live device.
    pub(crate) unsafe fn retain(id: NonNull<c_void>) -> Result<Self> {
        // SAFETY: the device is live. `clRetainDevice` came with OpenCL 1.2, so older drivers are refused first.
        unsafe {
            let (major, minor) = Query::new(id.as_ptr()).api_version()?;
            if (major, minor) < (1, 2) {
                let message = format!("a device has OpenCL {major}.{minor}, and xpu needs 1.2");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let quirks = Quirks::of(Query::new(id.as_ptr()));
            Ok(Self { handle: Arc::new(Handle::retain(id)?), tile_index: None, quirks })
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> cl_device_id {
        self.handle.get()
    }

    pub(crate) fn query(&self) -> Query<'_> {
        // SAFETY: the handle lives as long as the borrow.
        unsafe { Query::new(self.id()) }
    }

    /// `properties` ends with its terminator.
    fn divide(&self, properties: &[cl_device_partition_property]) -> Result<Vec<Self>> {
        let (device, properties, mut count) = (self.id(), properties.as_ptr(), 0);
        // SAFETY: the list is terminated, and only the count is asked for.
        unsafe { run!(clCreateSubDevices(device, properties, 0, ptr::null_mut(), &raw mut count)) }?;
        let mut ids = vec![ptr::null_mut(); count as usize];
        // SAFETY: `ids` has room for `count` handles.
        unsafe { run!(clCreateSubDevices(device, properties, count, ids.as_mut_ptr(), ptr::null_mut())) }?;
        // SAFETY: each new sub-device comes with one reference.
        let own = |id| Self { handle: Arc::new(unsafe { Handle::own(id) }), tile_index: None, quirks: self.quirks };
        Ok(ids.into_iter().filter_map(NonNull::new).map(own).collect())
    }

    fn can_divide(&self, scheme: cl_uint) -> bool {
        self.query().list::<isize>(CL_DEVICE_PARTITION_PROPERTIES).contains(&(scheme as isize))
    }
}

impl DeviceImpl for Device {
    fn info(&self) -> DeviceInfo {
        self.query().describe().tile_index(self.tile_index).build()
    }

    fn memory_routes(&self) -> Vec<MemoryRoute> {
        self.query().memory_routes()
    }

    fn open(&self, route: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(Engine::open(self, route)?))
    }

    fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
        let domains = self.query().value::<u64>(CL_DEVICE_PARTITION_AFFINITY_DOMAIN).unwrap_or(0);
        let by_domain = CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN;
        if !self.can_divide(by_domain as cl_uint) || domains & CL_DEVICE_AFFINITY_DOMAIN_NUMA == 0 {
            return Ok(Vec::new());
        }
        match self.divide(&[by_domain, CL_DEVICE_AFFINITY_DOMAIN_NUMA as isize, 0]) {
            Ok(tiles) => {
                Ok((0..).zip(tiles).map(|(i, tile)| Box::new(Self { tile_index: Some(i), ..tile }) as _).collect())
            }
            // A CPU runtime offers the scheme even where there is one NUMA node.
            Err(error) if error.driver_code() == Some(CL_DEVICE_PARTITION_FAILED.into()) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn partition(&self, partition: &Partition) -> Result<Vec<Box<dyn DeviceImpl>>> {
        let (scheme, counts) = match partition {
            Partition::Equally(units) => (CL_DEVICE_PARTITION_EQUALLY, vec![*units]),
            Partition::Counts(counts) => (CL_DEVICE_PARTITION_BY_COUNTS, [counts, &[0][..]].concat()),
            _ => (0, Vec::new()),
        };
        if scheme == 0 || !self.can_divide(scheme as cl_uint) {
            return Err(Error::new(ErrorKind::Unsupported, format!("the driver cannot divide it as {partition:?}")));
        }
        let properties: Vec<isize> =
            [scheme].into_iter().chain(counts.iter().map(|&n| n as isize)).chain([0]).collect();
        Ok(self.divide(&properties)?.into_iter().map(|part| Box::new(part) as _).collect())
    }

    fn native(&self) -> *mut c_void {
        self.id()
    }
}
