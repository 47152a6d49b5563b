//! A compiler that makes a mistake. `XPU_CL_MISCOMPILES=right=>wrong` makes that change to each source.

use std::ffi::{CStr, c_char};

use crate::{
    Ptr,
    entry_points::forward,
    faults::count_call,
    objects::{self, Kind},
};

#[unsafe(no_mangle)]
unsafe extern "system" fn clCreateProgramWithSource(
    context: Ptr,
    count: u32,
    texts: *const *const c_char,
    lengths: Ptr,
    status: Option<&mut i32>,
) -> Ptr {
    if let Some(failure) = count_call("clCreateProgramWithSource") {
        status.into_iter().for_each(|status| *status = failure);
        return std::ptr::null_mut();
    }
    let mistake = std::env::var("XPU_CL_MISCOMPILES").unwrap_or_default();
    let changed = mistake.split_once("=>").map(|(right, wrong)| {
        assert!(count == 1 && lengths.is_null(), "a source that is changed must be one text that ends in a NUL");
        // SAFETY: the caller answers for the text.
        unsafe { CStr::from_ptr(*texts) }.to_string_lossy().replace(right, wrong) + "\0"
    });
    let own = changed.as_ref().map(|text| text.as_ptr().cast());
    let texts = own.as_ref().map_or(texts, |text| text);
    // SAFETY: the arguments are the caller's, or one text of ours that outlives the call.
    let program = unsafe {
        forward!(clCreateProgramWithSource(
            context: Ptr, count: u32, texts: *const *const c_char, lengths: Ptr, status: Option<&mut i32>
        ) -> Ptr)
    };
    objects::acquire(Kind::Program, program, 0);
    program
}
