//! Calls into the ICD loader, and the decoding of its answers.

use bytemuck::Pod;
use xpu_core::{Error, ErrorKind, Result};

#[inline]
pub(crate) fn runtime() -> Result<&'static cl3::OpenClRuntime> {
    cl3::load_library().as_ref().map_err(|error| {
        let message = format!("the OpenCL loader did not open ({error}); install ocl-icd-libopencl1 and a driver");
        Error::new(ErrorKind::Unavailable, message).with_source(error)
    })
}

/// Calls an entry point and gives its return value. Needs an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::loader::runtime().and_then(|runtime| {
            $crate::loader::unchecked();
            runtime.$function($($argument),*).ok_or_else(|| $crate::error::missing(stringify!($function)))
        })
    };
}

/// Calls an entry point that returns a status. Needs an `unsafe` block.
macro_rules! run {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::loader::call!($function($($argument),*))
            .and_then(|status| $crate::error::check(stringify!($function), status))
    };
}

/// Calls an entry point that returns an object, adding its last argument, the status. Needs an `unsafe` block.
macro_rules! create {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut status = 0;
        $crate::loader::call!($function($($argument,)* &raw mut status))
            .and_then(|object| $crate::error::created(stringify!($function), status, object))
    }};
}

pub(crate) use {call, create, run};

/// cl3 declares the entry points as safe functions. Calling this beside them makes each use need a SAFETY comment.
///
/// # Safety
/// The arguments of the accompanying call are valid as the OpenCL specification demands.
#[inline]
pub(crate) unsafe fn unchecked() {}

/// A query's answer as a number or an array, if it has that size.
pub(crate) fn value<T: Pod>(answer: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(answer).ok()
}

/// A query's answer as a list.
pub(crate) fn list<T: Pod>(answer: &[u8]) -> Vec<T> {
    answer.chunks_exact(size_of::<T>()).filter_map(value).collect()
}

/// A query's answer as text, up to its NUL.
pub(crate) fn text(answer: &[u8]) -> String {
    String::from_utf8_lossy(answer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The answer to a query that the specification requires, as a number or an array.
pub(crate) fn required<T: Pod>(operation: &'static str, answer: Result<Vec<u8>, i32>) -> Result<T> {
    let answer = answer.map_err(|status| crate::error::failure(operation, status))?;
    value(&answer).ok_or_else(|| Error::new(ErrorKind::Driver, format!("{operation} gave {} bytes", answer.len())))
}
