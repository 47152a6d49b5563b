//! `peer.cu`, built and loaded into this process.

use std::{
    ffi::{CString, c_char},
    ops::Range,
};

use libloading::Library;
use xpu::Pod;

/// The peer's memory on the device.
#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Buffer {
    X,
    Other,
    Flags,
    Indices,
    Keys,
    Target,
    SecondTarget,
}

/// What a call gives the host: a count or a position, and the bits of a value. Those that it does not give are 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Answer {
    pub(crate) number: usize,
    pub(crate) value: u64,
}

pub(crate) struct Peer(&'static Library);

impl Peer {
    pub(crate) fn start(most_len: usize) -> Self {
        let peer = Self(benches::cuda::load(include_str!("peer.cu"), &[]));
        // SAFETY: this is the function's type.
        unsafe { peer.function::<extern "C" fn(usize)>("start")(most_len) };
        peer
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller's promise, and the library stays open.
        unsafe { *self.0.get(name.as_bytes()).unwrap() }
    }

    pub(crate) fn upload<T: Pod>(&self, buffer: Buffer, elements: &[T]) {
        // SAFETY: this is the function's type, and it reads only these bytes. CUDA refuses more than the buffer has.
        unsafe {
            let upload = self.function::<unsafe extern "C" fn(Buffer, *const T, usize)>("upload");
            upload(buffer, elements.as_ptr(), size_of_val(elements));
        }
    }

    pub(crate) fn download<T: Pod>(&self, buffer: Buffer, range: Range<usize>) -> Vec<T> {
        let mut elements = vec![T::zeroed(); range.len()];
        // SAFETY: this is the function's type, and it writes only these bytes.
        unsafe {
            let download = self.function::<unsafe extern "C" fn(Buffer, usize, *mut T, usize)>("download");
            download(buffer, range.start * size_of::<T>(), elements.as_mut_ptr(), size_of_val(&*elements));
        }
        elements
    }

    /// Gives the function that makes one call of the algorithm, and waits for it.
    pub(crate) fn choose(&self, algorithm: &str, element: &str, len: usize) -> extern "C" fn() -> Answer {
        let [algorithm, element] = [algorithm, element].map(|name| CString::new(name).unwrap());
        // SAFETY: these are the functions' types, and the names end in a NUL.
        unsafe {
            let choose = self.function::<unsafe extern "C" fn(*const c_char, *const c_char, i32)>("choose");
            choose(algorithm.as_ptr(), element.as_ptr(), len.try_into().unwrap());
            self.function("run")
        }
    }
}
