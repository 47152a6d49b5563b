//! A retained `cl_device_id`, which a device and each context on it share.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::Arc,
};

use cl3::ext::*;
use xpu_core::{Error, Result};

use crate::{
    handle::{ClDevice, Handle},
    info::Query,
    loader::run,
    quirks::Quirks,
};

#[derive(Clone)]
pub(crate) struct NativeDevice {
    handle: Arc<Handle<ClDevice>>,
    pub(crate) quirks: Quirks,
}

impl NativeDevice {
    /// # Safety
    /// `id` is a live device.
    pub(crate) unsafe fn retain(id: NonNull<c_void>) -> Result<Self> {
        // SAFETY: the device is live. `clRetainDevice` came with OpenCL 1.2, so older drivers are refused first.
        unsafe {
            let (major, minor) = Query::new(id.as_ptr()).api_version()?;
            if (major, minor) < (1, 2) {
                let message = format!("a device has OpenCL {major}.{minor}, and xpu needs 1.2");
                return Err(Error::unsupported(message));
            }
            let quirks = Quirks::of(Query::new(id.as_ptr()));
            Ok(Self { handle: Arc::new(Handle::retain(id)?), quirks })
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
    pub(crate) fn divide(&self, properties: &[cl_device_partition_property]) -> Result<Vec<Self>> {
        let (device, properties, mut count) = (self.id(), properties.as_ptr(), 0);
        // SAFETY: the list is terminated, and only the count is asked for.
        unsafe { run!(clCreateSubDevices(device, properties, 0, ptr::null_mut(), &raw mut count)) }?;
        let mut ids = vec![ptr::null_mut(); count as usize];
        // SAFETY: `ids` has room for `count` handles.
        unsafe { run!(clCreateSubDevices(device, properties, count, ids.as_mut_ptr(), ptr::null_mut())) }?;
        // SAFETY: each new sub-device comes with one reference.
        let own = |id| Self { handle: Arc::new(unsafe { Handle::own(id) }), quirks: self.quirks };
        Ok(ids.into_iter().filter_map(NonNull::new).map(own).collect())
    }

    pub(crate) fn can_divide(&self, scheme: cl_uint) -> bool {
        self.query().list::<isize>(CL_DEVICE_PARTITION_PROPERTIES).contains(&(scheme as isize))
    }
}
