//! Discovery, and each device's primary context.

use std::{
    ffi::c_void,
    sync::{Arc, Mutex, Weak},
};

use xpu_core::{
    DeviceInfo, MemoryRoute, Result,
    backend::{DeviceImpl, EngineImpl},
    internal::lock,
};

use crate::{
    context::Context,
    engine::Engine,
    info::Properties,
    loader::{self, Driver},
};

pub(crate) fn discover() -> Vec<Result<Box<dyn DeviceImpl>>> {
    let mut count = 0;
    // SAFETY: the driver has started.
    match loader::driver().and_then(|driver| unsafe { driver.cuDeviceGetCount(&mut count) }.map(|()| driver)) {
        Ok(driver) => (0..count).map(|index| Ok(Box::new(Device::new(driver, index)?) as _)).collect(),
        Err(error) => vec![Err(error)],
    }
}

pub(crate) struct Device {
    pub(crate) properties: Arc<Properties>,
    /// All engines of the device share it, since they also share what makes the whole device wait.
    primary: Mutex<Weak<Context>>,
}

impl Device {
    fn new(driver: &'static Driver, index: i32) -> Result<Self> {
        let properties =
            Properties::query(driver, index).map_err(|error| error.context(format!("CUDA device {index}")));
        Ok(Self { properties: Arc::new(properties?), primary: Mutex::default() })
    }
}

impl DeviceImpl for Device {
    fn info(&self) -> DeviceInfo {
        self.properties.describe()
    }

    fn open(&self, _route: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        let mut primary = lock(&self.primary);
        let context = primary.upgrade().map_or_else(|| Context::retain_primary(&self.properties), Ok)?;
        *primary = Arc::downgrade(&context);
        Ok(Box::new(Engine::new(context)))
    }

    fn native(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.properties.ordinal as usize)
    }
}
