//! One counted reference to an OpenCL object.

use std::{ffi::c_void, marker::PhantomData, ptr::NonNull};

use xpu_core::Result;

use crate::loader::run;

pub(crate) trait Object {
    /// # Safety
    /// `object` is a live handle of this type.
    unsafe fn retain(object: *mut c_void) -> Result<()>;

    /// # Safety
    /// The caller owns a reference to `object`, and gives it up.
    unsafe fn release(object: *mut c_void) -> Result<()>;
}

macro_rules! objects {
    ($($name:ident: $retain:ident, $release:ident;)*) => {$(
        pub(crate) enum $name {}

        impl Object for $name {
            unsafe fn retain(object: *mut c_void) -> Result<()> {
                // SAFETY: the caller's contract is the same.
                unsafe { run!($retain(object)) }
            }

            unsafe fn release(object: *mut c_void) -> Result<()> {
                // SAFETY: the caller's contract is the same.
                unsafe { run!($release(object)) }
            }
        }
    )*};
}

objects! {
    ClDevice: clRetainDevice, clReleaseDevice;
    ClContext: clRetainContext, clReleaseContext;
    ClQueue: clRetainCommandQueue, clReleaseCommandQueue;
    ClMem: clRetainMemObject, clReleaseMemObject;
    ClEvent: clRetainEvent, clReleaseEvent;
    ClProgram: clRetainProgram, clReleaseProgram;
    ClKernel: clRetainKernel, clReleaseKernel;
}

pub(crate) struct Handle<T: Object>(NonNull<c_void>, PhantomData<T>);

// SAFETY: every OpenCL call is thread-safe except those that set a kernel's arguments, and kernels need `&mut` for that.
unsafe impl<T: Object> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object> Sync for Handle<T> {}

impl<T: Object> Handle<T> {
    /// # Safety
    /// The caller hands over a reference to an object of this type.
    pub(crate) unsafe fn own(object: NonNull<c_void>) -> Self {
        Self(object, PhantomData)
    }

    /// # Safety
    /// `object` is a live handle of this type.
    pub(crate) unsafe fn retain(object: NonNull<c_void>) -> Result<Self> {
        // SAFETY: the object is live, and the new reference is ours.
        unsafe { T::retain(object.as_ptr()).map(|()| Self::own(object)) }
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        // SAFETY: our own reference keeps the object live.
        unsafe { Self::retain(self.0) }
    }

    #[inline]
    pub(crate) fn get(&self) -> *mut c_void {
        self.0.as_ptr()
    }
}

impl<T: Object> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: this is our one reference. If the driver refuses it, nothing more can be done.
        let _ = unsafe { T::release(self.get()) };
    }
}
