//! NVIDIA's two compilers, which both give PTX. Each is opened only when a program is not in the cache.

pub(crate) mod nvrtc;
pub(crate) mod opencl;

use std::ffi::CString;

use xpu_core::{Error, Result};

/// What a compiler made of a program.
pub(crate) struct Compiled {
    pub(crate) ptx: String,
    /// Its warnings.
    pub(crate) log: String,
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("the source or an option holds a NUL"))
}
