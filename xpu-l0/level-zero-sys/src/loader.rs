//! Opens the Level Zero loader at run time.

use std::{fmt, io, ops::Deref, sync::OnceLock};

use libloading::Library;

use crate::{
    Functions, ze_pfnCommandListHostSynchronize_t, ze_pfnDriverGetExtensionFunctionAddress_t,
    ze_pfnDriverGetLastErrorDescription_t, ze_pfnInitDrivers_t, zel_pfnLoaderTranslateHandle_t,
};

/// The loader's file name on this operating system.
pub const LIBRARY_NAME: &str = if cfg!(windows) {
    "ze_loader.dll"
} else if cfg!(target_os = "macos") {
    "libze_loader.1.dylib"
} else {
    "libze_loader.so.1"
};

/// The loader's functions: those of [`Functions`], which it derefs to, and those that an old loader lacks.
///
/// A loader that has a function still answers "unsupported feature" for a driver that does not.
#[non_exhaustive]
pub struct Loader {
    required: Functions,
    /// Since API 1.10.
    pub zeInitDrivers: ze_pfnInitDrivers_t,
    /// Since API 1.6.
    pub zeCommandListHostSynchronize: ze_pfnCommandListHostSynchronize_t,
    /// Since API 1.1.
    pub zeDriverGetExtensionFunctionAddress: ze_pfnDriverGetExtensionFunctionAddress_t,
    /// Since API 1.6.
    pub zeDriverGetLastErrorDescription: ze_pfnDriverGetLastErrorDescription_t,
    /// Gives the driver's own handle behind one that the loader has wrapped.
    pub zelLoaderTranslateHandle: zel_pfnLoaderTranslateHandle_t,
}

impl Loader {
    /// Opens [`LIBRARY_NAME`] for the rest of the process, since drivers do not survive being unloaded.
    ///
    /// # Errors
    /// The library is missing, or is older than release 1.8.
    pub fn open() -> io::Result<&'static Self> {
        static OPENED: OnceLock<Loader> = OnceLock::new();
        match OPENED.get() {
            Some(loader) => Ok(loader),
            None => Self::load().map(|loader| OPENED.get_or_init(|| loader)),
        }
    }

    fn load() -> io::Result<Self> {
        // SAFETY: the loader's initialisers ask nothing of their caller, and each symbol is given the type that the
        // specification gives it. `required` keeps the library open for the optional symbols too.
        unsafe {
            let library = Library::new(LIBRARY_NAME).map_err(io::Error::other)?;
            Ok(Self {
                zeInitDrivers: optional(&library, b"zeInitDrivers\0"),
                zeCommandListHostSynchronize: optional(&library, b"zeCommandListHostSynchronize\0"),
                zeDriverGetExtensionFunctionAddress: optional(&library, b"zeDriverGetExtensionFunctionAddress\0"),
                zeDriverGetLastErrorDescription: optional(&library, b"zeDriverGetLastErrorDescription\0"),
                zelLoaderTranslateHandle: optional(&library, b"zelLoaderTranslateHandle\0"),
                required: Functions::from_library(library).map_err(io::Error::other)?,
            })
        }
    }
}

/// # Safety
/// `F` is the type of a pointer to the function of this name, and the library stays open while that is used.
unsafe fn optional<F: Copy>(library: &Library, name: &[u8]) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { library.get(name) }.ok().map(|symbol| *symbol)
}

impl Deref for Loader {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.required
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("zeInitDrivers", &self.zeInitDrivers)
            .field("zeCommandListHostSynchronize", &self.zeCommandListHostSynchronize)
            .finish_non_exhaustive()
    }
}
