//! Devices and their tiles.
//!
//! `ZE_FLAT_DEVICE_HIERARCHY` decides whether a driver lists cards or tiles. Either way, what it lists are the roots.

use std::{ffi::c_void, ptr::null_mut, sync::Arc};

use level_zero_sys::*;
use xpu_core::{
    DeviceInfo, MemoryRoute, Result,
    backend::{DeviceImpl, EngineImpl},
};

use crate::{
    context::Context,
    engine::Engine,
    error::ze,
    info::Properties,
    loader::{self, Driver, Handle, list},
};

pub(crate) struct Device {
    pub(crate) driver: Arc<Driver>,
    pub(crate) handle: Handle<_ze_device_handle_t>,
    pub(crate) properties: Arc<Properties>,
}

/// Every root device, and an error in the place of each driver or device that failed.
pub(crate) fn discover() -> Vec<Result<Box<dyn DeviceImpl>>> {
    let of_driver = |driver: Result<Arc<Driver>>| {
        let driver = driver?;
        // SAFETY: `list` passes room for `count` handles, or null.
        let handles =
            list(null_mut(), |count, out| unsafe { ze!(driver.loader, zeDeviceGet(driver.handle.0, count, out)) })?;
        Ok(handles.into_iter().map(|handle| Device::boxed(&driver, Handle(handle))).collect())
    };
    let drivers = loader::drivers().unwrap_or_else(|error| vec![Err(error)]);
    drivers.into_iter().flat_map(|driver| of_driver(driver).unwrap_or_else(|error| vec![Err(error)])).collect()
}

impl Device {
    fn boxed(driver: &Arc<Driver>, handle: Handle<_ze_device_handle_t>) -> Result<Box<dyn DeviceImpl>> {
        Ok(Box::new(Self { driver: driver.clone(), handle, properties: Arc::new(Properties::query(driver, handle)?) }))
    }
}

impl DeviceImpl for Device {
    fn info(&self) -> DeviceInfo {
        self.properties.info.clone()
    }

    fn open(&self, _route: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(Engine::new(Context::create(&self.driver, self.handle, &self.properties)?)))
    }

    fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
        let (loader, device) = (self.driver.loader, self.handle.0);
        // SAFETY: `list` passes room for `count` handles, or null.
        let handles = list(null_mut(), |count, out| unsafe { ze!(loader, zeDeviceGetSubDevices(device, count, out)) })?;
        handles.into_iter().map(|handle| Self::boxed(&self.driver, Handle(handle))).collect()
    }

    fn native(&self) -> *mut c_void {
        self.handle.0.cast()
    }
}
