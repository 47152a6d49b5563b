//! Plain OpenCL calls on the context and queue of an xpu queue, as the peer to beat. None makes an event.

use std::{
    ffi::c_void,
    ptr::{null, null_mut},
};

use cl3::{OpenClRuntime, ext::*};
use xpu::{BackendId, MemoryRoute, NativeMemory, Queue};

fn cl() -> &'static OpenClRuntime {
    cl3::load_library().as_ref().unwrap()
}

#[track_caller]
fn check(status: Option<cl_int>) {
    assert_eq!(status, Some(CL_SUCCESS));
}

/// The native handles of an OpenCL queue.
#[derive(Debug)]
pub struct Driver(Queue);

/// A `cl_mem` with its size.
#[derive(Debug)]
pub struct Buffer(cl_mem, usize);

/// A `cl_kernel`.
#[derive(Debug)]
pub struct Kernel(cl_kernel, Option<SetUsm>);

type SetUsm = unsafe extern "system" fn(cl_kernel, cl_uint, *const c_void) -> cl_int;

impl Driver {
    /// `None`, with a message, on another backend.
    pub fn of(queue: &Queue) -> Option<Self> {
        let is_opencl = queue.device().backend() == BackendId::OPENCL;
        if !is_opencl {
            println!("skipped the raw driver's side: it is written for OpenCL");
        }
        is_opencl.then(|| Self(queue.clone()))
    }

    /// `clCreateBuffer`
    pub fn buffer(&self, bytes: usize) -> Buffer {
        let mut status = 0;
        let buffer =
            cl().clCreateBuffer(self.0.engine().native(), CL_MEM_READ_WRITE, bytes, null_mut(), &raw mut status);
        check(Some(status));
        Buffer(buffer.unwrap(), bytes)
    }

    /// `clEnqueueFillBuffer` over a range of bytes.
    pub fn fill(&self, target: &Buffer, bytes: std::ops::Range<usize>, pattern: &[u8]) {
        let (queue, size, pattern) = (self.0.native(), pattern.len(), pattern.as_ptr().cast());
        check(cl().clEnqueueFillBuffer(
            queue,
            target.0,
            pattern,
            size,
            bytes.start,
            bytes.len(),
            0,
            null(),
            null_mut(),
        ));
    }

    /// `clEnqueueCopyBuffer` of the whole source.
    pub fn copy(&self, target: &Buffer, source: &Buffer) {
        check(cl().clEnqueueCopyBuffer(self.0.native(), source.0, target.0, 0, 0, source.1, 0, null(), null_mut()));
    }

    /// A blocking `clEnqueueWriteBuffer`.
    pub fn write(&self, target: &Buffer, source: &[u8]) {
        let (queue, len, source) = (self.0.native(), source.len(), source.as_ptr().cast());
        check(cl().clEnqueueWriteBuffer(queue, target.0, CL_TRUE, 0, len, source, 0, null(), null_mut()));
    }

    /// A blocking `clEnqueueReadBuffer`.
    pub fn read(&self, target: &mut [u8], source: &Buffer) {
        let (queue, len, target) = (self.0.native(), target.len(), target.as_mut_ptr().cast());
        check(cl().clEnqueueReadBuffer(queue, source.0, CL_TRUE, 0, len, target, 0, null(), null_mut()));
    }

    /// `clFinish`
    pub fn finish(&self) {
        check(cl().clFinish(self.0.native()));
    }

    /// Builds a kernel from source.
    pub fn kernel(&self, source: &str, name: &std::ffi::CStr) -> Kernel {
        let program = opencl3::program::create_program_with_source(self.0.engine().native(), &[source]).unwrap();
        opencl3::program::build_program(program, &[self.0.device().native()], c"", None, null_mut()).unwrap();
        let kernel = opencl3::kernel::create_kernel(program, name).unwrap();
        check(cl().clReleaseProgram(program));
        let platform = opencl3::device::Device::new(self.0.device().native()).platform().unwrap();
        let set_usm =
            cl().clGetExtensionFunctionAddressForPlatform(platform, c"clSetKernelArgMemPointerINTEL".as_ptr());
        // SAFETY: it is null, or the extension's function of this type.
        let set_usm = unsafe { std::mem::transmute::<*mut c_void, Option<SetUsm>>(set_usm.unwrap()) };
        Kernel(kernel, set_usm.filter(|_| self.0.engine().memory_route() == MemoryRoute::Usm))
    }

    /// `clEnqueueNDRangeKernel` in one dimension.
    ///
    /// # Safety
    /// The kernel stays within the arguments that have been set.
    pub unsafe fn launch(&self, kernel: &Kernel, items: usize) {
        let (queue, items) = (self.0.native(), &raw const items);
        check(cl().clEnqueueNDRangeKernel(queue, kernel.0, 1, null(), items, null(), 0, null(), null_mut()));
    }
}

impl Kernel {
    /// `clSetKernelArg` of a buffer, or the call that takes its place for a pointer.
    ///
    /// # Safety
    /// The memory is live, and of the kernel's engine.
    pub unsafe fn set_memory(&mut self, index: u32, memory: NativeMemory) {
        check(match (memory, self.1) {
            (NativeMemory::Buffer { handle, offset: 0 }, _) => {
                cl().clSetKernelArg(self.0, index, size_of::<cl_mem>(), (&raw const handle).cast())
            }
            // SAFETY: the caller's promise.
            (NativeMemory::Pointer(address), Some(set_usm)) => Some(unsafe { set_usm(self.0, index, address) }),
            (NativeMemory::Pointer(address), None) => cl().clSetKernelArgSVMPointer(self.0, index, address),
            _ => None,
        });
    }

    /// `clSetKernelArg` of a `uint`.
    pub fn set_uint(&mut self, index: u32, value: u32) {
        check(cl().clSetKernelArg(self.0, index, 4, (&raw const value).cast()));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        check(cl().clReleaseMemObject(self.0));
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        check(cl().clReleaseKernel(self.0));
    }
}
