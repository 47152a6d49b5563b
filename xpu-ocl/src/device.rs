//! Discovery, and sub-devices.

use std::{ffi::c_void, ptr::NonNull};

use cl3::{error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE, ext::*};
use opencl3::platform::{Platform, get_platforms};
use xpu_core::{
    DeviceInfo, Error, ErrorKind, MemoryRoute, Partition, Result,
    backend::{DeviceImpl, EngineImpl},
};

use crate::{context::Context, engine::Engine, error::failure, loader, native_device::NativeDevice};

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
        Ok(ids) => ids.into_iter().filter_map(NonNull::new).map(|id| unsafe { NativeDevice::retain(id) }).collect(),
        Err(error) => vec![Err(failure("clGetDeviceIDs", error.0))],
    };
    let named = |error: Error| error.context(format_args!("OpenCL platform `{}`", platform.name().unwrap_or_default()));
    found.into_iter().map(|device| Ok(Device::boxed(device.map_err(named)?, None))).collect()
}

pub(crate) struct Device {
    pub(crate) native: NativeDevice,
    tile_index: Option<u32>,
}

impl Device {
    pub(crate) fn boxed(native: NativeDevice, tile_index: Option<u32>) -> Box<dyn DeviceImpl> {
        Box::new(Self { native, tile_index })
    }
}

impl DeviceImpl for Device {
    fn info(&self) -> DeviceInfo {
        self.native.query().describe().tile_index(self.tile_index).build()
    }

    fn memory_routes(&self) -> Vec<MemoryRoute> {
        self.native.query().memory_routes()
    }

    fn open(&self, route: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(Engine(Context::open(&self.native, route)?)))
    }

    fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
        let domains = self.native.query().value::<u64>(CL_DEVICE_PARTITION_AFFINITY_DOMAIN).unwrap_or(0);
        let by_domain = CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN;
        if !self.native.can_divide(by_domain as cl_uint) || domains & CL_DEVICE_AFFINITY_DOMAIN_NUMA == 0 {
            return Ok(Vec::new());
        }
        match self.native.divide(&[by_domain, CL_DEVICE_AFFINITY_DOMAIN_NUMA as isize, 0]) {
            Ok(tiles) => Ok((0..).zip(tiles).map(|(i, tile)| Self::boxed(tile, Some(i))).collect()),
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
        if scheme == 0 || !self.native.can_divide(scheme as cl_uint) {
            return Err(Error::unsupported(format!("the driver cannot divide it as {partition:?}")));
        }
        let properties: Vec<isize> =
            [scheme].into_iter().chain(counts.iter().map(|&n| n as isize)).chain([0]).collect();
        Ok(self.native.divide(&properties)?.into_iter().map(|part| Self::boxed(part, None)).collect())
    }

    fn native(&self) -> *mut c_void {
        self.native.id()
    }
}
