//! A `ze_context_handle_t` on one device.

use std::{ptr::null_mut, sync::Arc};

use level_zero_sys::*;
use xpu_core::Result;

use crate::{
    error::ze,
    info::Properties,
    loader::{Driver, Handle},
};

/// Level Zero counts no references, so every object holds this to be destroyed before its context.
pub(crate) struct Context {
    pub(crate) loader: &'static Loader,
    pub(crate) handle: Handle<_ze_context_handle_t>,
    pub(crate) device: Handle<_ze_device_handle_t>,
    pub(crate) driver: Arc<Driver>,
    pub(crate) properties: Arc<Properties>,
    owned: bool,
}

impl Context {
    pub(crate) fn create(
        driver: &Arc<Driver>,
        device: Handle<_ze_device_handle_t>,
        properties: &Arc<Properties>,
    ) -> Result<Arc<Self>> {
        let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        let (mut listed, mut context) = (device.0, null_mut());
        // Naming the device keeps the driver from mapping host memory on every other one.
        // SAFETY: the device is this driver's, and the context is new.
        unsafe {
            ze!(driver.loader, zeContextCreateEx(driver.handle.0, &desc, 1, &mut listed, &mut context))?;
            Ok(Self::new(driver, device, properties, context, true))
        }
    }

    /// # Safety
    /// `handle` is a context of `driver`. It outlives the result, or is `owned` by it alone.
    pub(crate) unsafe fn new(
        driver: &Arc<Driver>,
        device: Handle<_ze_device_handle_t>,
        properties: &Arc<Properties>,
        handle: ze_context_handle_t,
        owned: bool,
    ) -> Arc<Self> {
        let (loader, handle) = (driver.loader, Handle(handle));
        Arc::new(Self { loader, handle, device, driver: driver.clone(), properties: properties.clone(), owned })
    }

    /// An extension lets allocations pass the device's own limit.
    pub(crate) fn max_allocation(&self) -> u64 {
        let info = &self.properties.info;
        let relaxed = info.global_memory().filter(|_| self.driver.has(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME));
        info.max_allocation().max(relaxed).unwrap_or(0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: each of its objects held this value, so all are gone.
            unsafe { self.loader.zeContextDestroy(self.handle.0) };
        }
    }
}
