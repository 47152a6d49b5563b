//! `cub.cu`, built and loaded into this process. It works on xpu's vectors and queue.

use std::{ffi::c_void, ptr::null_mut};

use xpu::{Pod, Result, prelude::*};

#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Work {
    SumsOfRows,
    ScansOfRows,
    ArgMaxOfRows,
    SortsOfRows,
    SumsOfSegments,
    Histogram,
}

/// Some work on at most 2^24 elements of four bytes, in `count` rows, segments or bins.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) work: Work,
    pub(crate) input: UsmSlice<'a, f32>,
    pub(crate) offsets: Option<&'a UsmVec<usize>>,
    pub(crate) count: usize,
}

type Address = *mut c_void;

#[derive(Clone, Copy)]
pub(crate) struct Cub(unsafe extern "C" fn(Address, Work, Address, Address, Address, i32, i32, bool) -> i32);

impl Cub {
    pub(crate) fn load() -> Self {
        // SAFETY: this is the function's type.
        Self(*unsafe { benches::cuda::load(include_str!("cub.cu"), &[]).get(b"run") }.unwrap())
    }

    /// # Safety
    /// `out` has the length and the type of this work's result.
    pub(crate) unsafe fn run<T: Pod>(self, call: Call<'_>, out: &mut UsmVec<T>, is_compared: bool) -> Result<()> {
        let Call { work, input, offsets, count } = call;
        let (to, from) = (out.pointer()?.cast(), input.pointer()?.cast());
        let offsets = offsets.map_or(Ok(null_mut()), UsmVec::pointer)?.cast();
        // SAFETY: the caller's promise. The benchmark waits for the queue before it drops any of these vectors.
        let status = input.queue().with_native((), |stream| unsafe {
            self.0(stream, work, to, from, offsets, input.len() as i32, count as i32, is_compared)
        })?;
        assert_eq!(status, 0, "CUB has failed");
        Ok(())
    }
}
