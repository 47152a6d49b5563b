//! Starts the loader and its drivers, and learns what each driver can do.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    ptr::{null, null_mut},
    sync::Arc,
};

use level_zero_sys::*;
use xpu_core::{Error, ErrorKind, Result};

use crate::error::{check, ze};

/// A driver's handle, which any thread may hold. Its owner keeps the rules on simultaneous calls.
pub(crate) struct Handle<T>(pub(crate) *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

// SAFETY: Level Zero ties no object to a thread, and a handle does nothing without a further `unsafe` call.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// One installed driver. It and its devices live as long as the process.
pub(crate) struct Driver {
    pub(crate) loader: &'static Loader,
    pub(crate) handle: Handle<_ze_driver_handle_t>,
    pub(crate) api: ze_api_version_t,
    pub(crate) version: u32,
    pub(crate) extensions: Vec<String>,
}

impl Driver {
    fn new(loader: &'static Loader, handle: ze_driver_handle_t) -> Result<Arc<Self>> {
        let mut api = ZE_API_VERSION_1_0;
        let mut properties =
            ze_driver_properties_t { stype: ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES, ..Default::default() };
        // SAFETY: the handle came from the loader, and each output has the type or the count given.
        let extensions = unsafe {
            ze!(loader, zeDriverGetApiVersion(handle, &mut api))?;
            ze!(loader, zeDriverGetProperties(handle, &mut properties))?;
            list(Default::default(), |count, out| ze!(loader, zeDriverGetExtensionProperties(handle, count, out)))?
        };
        let extensions = extensions.iter().map(|extension| text(&extension.name)).collect();
        Ok(Arc::new(Self { loader, handle: Handle(handle), api, version: properties.driverVersion, extensions }))
    }

    pub(crate) fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|name| name.as_bytes() == extension.to_bytes())
    }

    /// Whether the loader wraps this driver's handles in its own, as it does to tell several old drivers apart.
    pub(crate) fn is_wrapped(&self) -> bool {
        self.own_handle() != self.handle.0
    }

    /// The handle that the driver's extension functions take, since those are called past the loader.
    fn own_handle(&self) -> ze_driver_handle_t {
        let (handle, mut own) = (self.handle.0.cast(), null_mut());
        // SAFETY: the handle is a driver's, from this loader.
        let status =
            self.loader.zelLoaderTranslateHandle.map(|call| unsafe { call(ZEL_HANDLE_DRIVER, handle, &mut own) });
        if status == Some(ZE_RESULT_SUCCESS) { own.cast() } else { self.handle.0 }
    }

    /// Intel's version with its hotfix, such as `1.15.39122+14`. The number in the properties leaves that out.
    pub(crate) fn full_version(&self) -> Option<String> {
        let find = self.loader.zeDriverGetExtensionFunctionAddress;
        let find = find.filter(|_| self.has(ZE_INTEL_GET_DRIVER_VERSION_STRING_EXP_NAME))?;
        let (mut address, mut field) = (null_mut(), [0; 256]);
        // SAFETY: the function has the type of Intel's header, and writes no more than the size that it is given.
        unsafe {
            let name = c"zeIntelGetDriverVersionString".as_ptr();
            (find(self.handle.0, name, &mut address) == ZE_RESULT_SUCCESS).then_some(())?;
            let get = std::mem::transmute::<*mut c_void, ze_pfnIntelGetDriverVersionString_t>(address)?;
            (get(self.own_handle(), field.as_mut_ptr(), &mut field.len()) == ZE_RESULT_SUCCESS).then(|| text(&field))
        }
    }

    /// What the driver says of this thread's last failed call, if it says anything.
    pub(crate) fn last_error(&self) -> Option<String> {
        let (describe, mut description) = (self.loader.zeDriverGetLastErrorDescription?, null());
        // SAFETY: the driver gives a string of its own, which lasts until this thread's next call.
        unsafe {
            let is_given = describe(self.handle.0, &mut description) == ZE_RESULT_SUCCESS && !description.is_null();
            is_given.then(|| CStr::from_ptr(description).to_string_lossy().trim().to_owned())
        }
    }

    /// A driver that is older than in-order lists accepts their flag and ignores it, so only its version tells.
    pub(crate) fn has_in_order_lists(&self) -> bool {
        self.api.0 >= ZE_API_VERSION_1_7.0
    }
}

/// Every GPU driver, each with its own outcome so that a broken one hides no other.
pub(crate) fn drivers() -> Result<Vec<Result<Arc<Driver>>>> {
    let loader = Loader::open().map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("{error}; install the Level Zero loader (Debian: libze1)"))
            .with_source(error)
    })?;
    // A new loader may front a driver that has only the old entry point.
    let handles = start(loader).filter(|handles| !handles.is_empty()).map_or_else(|| start_old(loader), Ok)?;
    Ok(handles.into_iter().map(|handle| Driver::new(loader, handle)).collect())
}

fn start(loader: &Loader) -> Option<Vec<ze_driver_handle_t>> {
    let init = loader.zeInitDrivers?;
    let mut desc = ze_init_driver_type_desc_t { flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU, ..Default::default() };
    // SAFETY: `list` passes room for `count` handles, or null.
    list(null_mut(), |count, out| check("zeInitDrivers", unsafe { init(count, out, &mut desc) })).ok()
}

fn start_old(loader: &Loader) -> Result<Vec<ze_driver_handle_t>> {
    // SAFETY: this has no precondition.
    match unsafe { loader.zeInit(ZE_INIT_FLAG_GPU_ONLY) } {
        status @ ZE_RESULT_ERROR_UNINITIALIZED => {
            let message = "no Level Zero driver found a GPU; install Intel's (Debian: libze-intel-gpu1, or \
                           intel-opencl-icd on Debian 12), and check ZE_AFFINITY_MASK";
            return Err(Error::new(ErrorKind::Unavailable, message).with_call("zeInit", status.0.into()));
        }
        status => check("zeInit", status)?,
    }
    // SAFETY: `list` passes room for `count` handles, or null.
    list(null_mut(), |count, out| unsafe { ze!(loader, zeDriverGet(count, out)) })
}

/// Runs a count-then-fill query. The count comes first, as some drivers leave one that is too large as it was.
pub(crate) fn list<T: Clone>(blank: T, mut query: impl FnMut(&mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    query(&mut count, null_mut())?;
    let mut items = vec![blank; count as usize];
    if count > 0 {
        query(&mut count, items.as_mut_ptr())?;
        items.truncate(count as usize);
    }
    Ok(items)
}

/// The text of a fixed-size field, which need not end in a NUL.
pub(crate) fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> = field.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("{text:?} holds a NUL")))
}
