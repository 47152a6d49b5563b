//! The OpenCL runtime that compiles and runs kernels. It is opened directly, not through the OpenCL loader, so that
//! the program under test sees no OpenCL device.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    ptr::{self, null, null_mut},
    sync::{LazyLock, Mutex},
};

use libloading::Library;

use crate::{
    faults::{require, violation},
    settings::SETTINGS,
};

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Handle(*mut c_void);

// SAFETY: OpenCL handles may be used from any thread, but for a kernel's arguments, which take `&mut Kernel`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

const NO_HANDLE: Handle = Handle(null_mut());
type Out = *mut c_void;
type In = *const c_void;

macro_rules! functions {
    ($($name:ident($($type:ty),*) -> $result:ty;)*) => {
        struct Functions { $($name: unsafe extern "C" fn($($type),*) -> $result),* }

        impl Functions {
            fn load(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is that of the OpenCL header, and the library stays open.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?),* }) }
            }
        }
    };
}

functions! {
    clGetPlatformIDs(u32, *mut Handle, *mut u32) -> i32;
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> i32;
    clGetDeviceInfo(Handle, u32, usize, Out, *mut usize) -> i32;
    clCreateContext(In, u32, *const Handle, In, Out, *mut i32) -> Handle;
    clCreateCommandQueueWithProperties(Handle, Handle, In, *mut i32) -> Handle;
    clFinish(Handle) -> i32;
    clCreateProgramWithIL(Handle, In, usize, *mut i32) -> Handle;
    clCreateProgramWithBinary(Handle, u32, *const Handle, *const usize, *const *const u8, *mut i32, *mut i32) -> Handle;
    clSetProgramSpecializationConstant(Handle, u32, usize, In) -> i32;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, In, Out) -> i32;
    clGetProgramBuildInfo(Handle, Handle, u32, usize, Out, *mut usize) -> i32;
    clGetProgramInfo(Handle, u32, usize, Out, *mut usize) -> i32;
    clReleaseProgram(Handle) -> i32;
    clCreateKernel(Handle, *const c_char, *mut i32) -> Handle;
    clGetKernelInfo(Handle, u32, usize, Out, *mut usize) -> i32;
    clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, Out, *mut usize) -> i32;
    clSetKernelArg(Handle, u32, usize, In) -> i32;
    clSetKernelArgSVMPointer(Handle, u32, In) -> i32;
    clEnqueueNDRangeKernel(Handle, Handle, u32, *const usize, *const usize, *const usize, u32, In, Out) -> i32;
    clReleaseKernel(Handle) -> i32;
}

pub(crate) struct Runtime {
    cl: Functions,
    device: Handle,
    context: Handle,
    pub uuid: [u8; 16],
    pub memory: u64,
}

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    const DEVICE_TYPE_CPU: u64 = 2;
    const DEVICE_GLOBAL_MEM_SIZE: u32 = 0x101f;
    const DEVICE_UUID: u32 = 0x106a;
    // SAFETY: the path names an OpenCL runtime, and each call gets live handles and outputs of the sizes stated.
    unsafe {
        let cl = Library::new(&SETTINGS.opencl_runtime)
            .and_then(|library| Functions::load(Box::leak(Box::new(library))))
            .unwrap_or_else(|error| violation!("cannot load the OpenCL runtime: {error}"));
        let (mut platform, mut device, mut status) = (NO_HANDLE, NO_HANDLE, 0);
        check((cl.clGetPlatformIDs)(1, &mut platform, null_mut()));
        check((cl.clGetDeviceIDs)(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()));
        let context = (cl.clCreateContext)(null(), 1, &device, null(), null_mut(), &mut status);
        check(status);
        let uuid = value(|size, out| (cl.clGetDeviceInfo)(device, DEVICE_UUID, size, out, null_mut()));
        let memory = value(|size, out| (cl.clGetDeviceInfo)(device, DEVICE_GLOBAL_MEM_SIZE, size, out, null_mut()));
        Runtime { cl, device, context, uuid, memory }
    }
});

#[track_caller]
fn check(status: i32) {
    require!(status == 0, "OpenCL error {status} at {}", std::panic::Location::caller());
}

fn value<T: Default>(query: impl FnOnce(usize, Out) -> i32) -> T {
    let mut value = T::default();
    check(query(size_of::<T>(), ptr::from_mut(&mut value).cast()));
    value
}

fn text(query: impl Fn(usize, Out, *mut usize) -> i32) -> CString {
    let mut size = 0;
    check(query(0, null_mut(), &mut size));
    let mut bytes = vec![0u8; size + 1];
    check(query(size, bytes.as_mut_ptr().cast(), null_mut()));
    CStr::from_bytes_until_nul(&bytes).unwrap().to_owned()
}

pub(crate) struct Program(Handle);

impl Program {
    pub(crate) fn from_spirv(bytes: &[u8]) -> Option<Self> {
        let Runtime { cl, context, .. } = &*RUNTIME;
        // SAFETY: the length is that of `bytes`.
        let program = unsafe { (cl.clCreateProgramWithIL)(*context, bytes.as_ptr().cast(), bytes.len(), null_mut()) };
        (!program.0.is_null()).then(|| Self(program))
    }

    pub(crate) fn from_binary(bytes: &[u8]) -> Option<Self> {
        let Runtime { cl, context, device, .. } = &*RUNTIME;
        // SAFETY: one device, with one binary and its length.
        let program = unsafe {
            (cl.clCreateProgramWithBinary)(*context, 1, device, &bytes.len(), &bytes.as_ptr(), null_mut(), null_mut())
        };
        (!program.0.is_null()).then(|| Self(program))
    }

    /// Returns false if the module has no such constant.
    ///
    /// # Safety
    /// `value` points to a value of the constant's type.
    pub(crate) unsafe fn specialize(&self, id: u32, value: In) -> bool {
        // SAFETY: Level Zero gives no size, and OpenCL refuses each wrong one. Going up, none reads past the value.
        [1, 2, 4, 8]
            .iter()
            .any(|&size| unsafe { (RUNTIME.cl.clSetProgramSpecializationConstant)(self.0, id, size, value) } == 0)
    }

    /// Returns whether it succeeded, and the log.
    pub(crate) fn build(&self) -> (bool, CString) {
        const BUILD_LOG: u32 = 0x1183;
        let Runtime { cl, device, .. } = &*RUNTIME;
        // SAFETY: the handles are live, and `text` passes a buffer with its size.
        unsafe {
            let built = (cl.clBuildProgram)(self.0, 1, device, c"".as_ptr(), null(), null_mut()) == 0;
            (built, text(|size, out, needed| (cl.clGetProgramBuildInfo)(self.0, *device, BUILD_LOG, size, out, needed)))
        }
    }

    pub(crate) fn kernel_names(&self) -> Vec<CString> {
        const KERNEL_NAMES: u32 = 0x1168;
        // The runtime does not count a program without kernels as an executable.
        const NO_EXECUTABLE: i32 = -45;
        let names = text(|size, out, needed| {
            // SAFETY: `text` passes a buffer with its size.
            let status = unsafe { (RUNTIME.cl.clGetProgramInfo)(self.0, KERNEL_NAMES, size, out, needed) };
            if status == NO_EXECUTABLE { 0 } else { status }
        });
        let names = names.as_bytes().split(|&byte| byte == b';').filter(|name| !name.is_empty());
        names.map(|name| CString::new(name).unwrap()).collect()
    }

    pub(crate) fn binary(&self) -> Vec<u8> {
        const BINARY_SIZES: u32 = 0x1165;
        const BINARIES: u32 = 0x1166;
        let query = RUNTIME.cl.clGetProgramInfo;
        // SAFETY: the program has one device, so each answer is one value, and the buffer has the size reported.
        unsafe {
            let mut bytes = vec![0u8; value(|size, out| query(self.0, BINARY_SIZES, size, out, null_mut()))];
            let mut target = bytes.as_mut_ptr();
            check(query(self.0, BINARIES, size_of::<usize>(), (&raw mut target).cast(), null_mut()));
            bytes
        }
    }

    pub(crate) fn kernel(&self, name: &CStr) -> Option<Kernel> {
        // SAFETY: the program is live and the name is a C string.
        let kernel = unsafe { (RUNTIME.cl.clCreateKernel)(self.0, name.as_ptr(), null_mut()) };
        (!kernel.0.is_null()).then(|| Kernel(kernel))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference.
        check(unsafe { (RUNTIME.cl.clReleaseProgram)(self.0) });
    }
}

#[derive(Clone)]
pub(crate) enum Argument {
    Pointer(usize),
    Local(usize),
    Value(Vec<u8>),
}

pub(crate) struct Kernel(Handle);

impl Kernel {
    pub(crate) fn argument_count(&self) -> u32 {
        const NUM_ARGS: u32 = 0x1191;
        // SAFETY: `value` passes an output with its size.
        value(|size, out| unsafe { (RUNTIME.cl.clGetKernelInfo)(self.0, NUM_ARGS, size, out, null_mut()) })
    }

    pub(crate) fn required_group_size(&self) -> [usize; 3] {
        self.group_info(0x11b1)
    }

    pub(crate) fn local_memory(&self) -> u64 {
        self.group_info(0x11b2)
    }

    fn group_info<T: Default>(&self, name: u32) -> T {
        let Runtime { cl, device, .. } = &*RUNTIME;
        // SAFETY: `value` passes an output with its size.
        value(|size, out| unsafe { (cl.clGetKernelWorkGroupInfo)(self.0, *device, name, size, out, null_mut()) })
    }

    /// Returns false if the parameter is of another kind or size.
    pub(crate) fn set(&mut self, index: u32, argument: &Argument) -> bool {
        let cl = &RUNTIME.cl;
        // SAFETY: a value is passed with its length, and a pointer is only stored.
        0 == unsafe {
            match argument {
                Argument::Pointer(address) => (cl.clSetKernelArgSVMPointer)(self.0, index, *address as In),
                Argument::Local(size) => (cl.clSetKernelArg)(self.0, index, *size, null()),
                Argument::Value(bytes) => (cl.clSetKernelArg)(self.0, index, bytes.len(), bytes.as_ptr().cast()),
            }
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference.
        check(unsafe { (RUNTIME.cl.clReleaseKernel)(self.0) });
    }
}

pub(crate) struct Range {
    pub offset: [usize; 3],
    pub global: [usize; 3],
    pub local: [usize; 3],
}

pub(crate) struct Queue(Handle);

impl Queue {
    /// Lends an idle queue. None is ever released, so that no worker is inside the runtime while the process exits.
    pub(crate) fn with_spare(work: impl FnOnce(&Self)) {
        static SPARE: Mutex<Vec<Queue>> = Mutex::new(Vec::new());
        let queue = SPARE.lock().unwrap().pop().unwrap_or_else(Self::new);
        work(&queue);
        SPARE.lock().unwrap().push(queue);
    }

    fn new() -> Self {
        let (Runtime { cl, context, device, .. }, mut status) = (&*RUNTIME, 0);
        // SAFETY: the device is the context's.
        let queue = unsafe { (cl.clCreateCommandQueueWithProperties)(*context, *device, null(), &mut status) };
        check(status);
        Self(queue)
    }

    /// # Safety
    /// The kernel's pointer arguments stay valid until [`Self::finish`] returns.
    pub(crate) unsafe fn launch(&self, kernel: &mut Kernel, range: &Range) {
        let [offset, global, local] = [&range.offset, &range.global, &range.local].map(|sizes| sizes.as_ptr());
        // Intel's GPU driver derives `get_work_dim` from the sizes in the same way.
        let dimensions = range.global.iter().rposition(|&size| size > 1).unwrap_or(0);
        let dimensions = dimensions.max(range.offset.iter().rposition(|&offset| offset > 0).unwrap_or(0)) as u32 + 1;
        let enqueue = RUNTIME.cl.clEnqueueNDRangeKernel;
        // SAFETY: each array has three sizes; the rest is the caller's promise.
        check(unsafe { enqueue(self.0, kernel.0, dimensions, offset, global, local, 0, null(), null_mut()) });
    }

    pub(crate) fn finish(&self) {
        // SAFETY: the queue is live.
        check(unsafe { (RUNTIME.cl.clFinish)(self.0) });
    }
}
