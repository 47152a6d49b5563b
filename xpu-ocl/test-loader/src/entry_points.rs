//! The calls that xpu makes after discovery. One that fails is not forwarded, except a release: a leak is then always
//! the caller's. Those that a model changes more deeply are in `models.rs` and `sources.rs`.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char},
    ptr::null_mut,
    sync::Mutex,
};

use crate::{
    Ptr,
    faults::count_call,
    models,
    objects::{self, Kind::*},
    real,
};

/// The real platform's USM functions, which the loader does not export.
static EXTENSIONS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// # Safety
/// `F` is the type of a pointer to the function of this name.
pub(crate) unsafe fn function<F: Copy>(name: &str) -> F {
    let extension = EXTENSIONS.lock().unwrap().get(name).copied();
    // SAFETY: the caller's promise.
    unsafe { extension.map_or_else(|| real(name), |address| std::mem::transmute_copy(&address)) }
}

/// Calls the real function. Needs an `unsafe` block.
macro_rules! forward {
    ($name:ident($($argument:ident: $type:ty),*) -> $output:ty) => {
        $crate::entry_points::function::<unsafe extern "system" fn($($type),*) -> $output>(stringify!($name))(
            $($argument),*
        )
    };
}
pub(crate) use forward;

/// Each may name when it succeeds without being forwarded, and what follows its success.
macro_rules! returning_status {
    ($($name:ident($($argument:ident: $type:ty),*) $(unless $dropped:expr)? $(=> $then:expr)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: $type),*) -> i32 {
            $(if $dropped {
                return 0;
            })?
            // SAFETY: the arguments are the caller's.
            let real = || unsafe { forward!($name($($argument: $type),*) -> i32) };
            let status = count_call(stringify!($name)).unwrap_or_else(real);
            $(if status == 0 { $then })?
            status
        }
    )*};
}

/// Each also takes a wait list and a place for its event.
macro_rules! commands {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        returning_status! {$(
            $name(queue: Ptr, $($argument: $type,)* count: u32, waits: Ptr, event: Option<std::ptr::NonNull<Ptr>>)
                unless models::is_dropped(stringify!($name), event.is_some())
                // SAFETY: the driver has just written the event.
                => objects::acquire(Event, event.map_or(null_mut(), |event| unsafe { event.read() }), 0);
        )*}
    };
}

/// Each also takes a place for its status, and names what to do with its object.
macro_rules! returning_object {
    ($($name:ident($($argument:ident: $type:ty),*) => $then:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: $type,)* status: Option<&mut i32>) -> Ptr {
            if let Some(failure) = count_call(stringify!($name)) {
                status.into_iter().for_each(|status| *status = failure);
                return null_mut();
            }
            // SAFETY: the arguments are the caller's.
            let object = unsafe { forward!($name($($argument: $type,)* status: Option<&mut i32>) -> Ptr) };
            let then: &dyn Fn(Ptr) = &$then;
            then(object);
            object
        }
    )*};
}

macro_rules! releases {
    ($($name:ident($($argument:ident),*) -> $output:ty: $kind:ident $object:ident, $finish:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: Ptr),*) -> $output {
            let failure = count_call(stringify!($name));
            objects::release($kind, $object);
            // SAFETY: the arguments are the caller's.
            $finish(failure, unsafe { forward!($name($($argument: Ptr),*) -> $output) })
        }
    )*};
}

macro_rules! counted {
    ($($kind:ident: $retain:ident, $release:ident;)*) => {
        returning_status! { $($retain(object: Ptr) => objects::acquire($kind, object, 0);)* }
        releases! { $($release(object) -> i32: $kind object, Option::unwrap_or;)* }
    };
}

fn new(kind: objects::Kind, bytes: usize) -> impl Fn(Ptr) {
    move |object| objects::acquire(kind, object, bytes)
}

counted! {
    Context: clRetainContext, clReleaseContext;
    Queue: clRetainCommandQueue, clReleaseCommandQueue;
    Buffer: clRetainMemObject, clReleaseMemObject;
    Event: clRetainEvent, clReleaseEvent;
    Program: clRetainProgram, clReleaseProgram;
    Kernel: clRetainKernel, clReleaseKernel;
}

releases! {
    clSVMFree(context, address) -> (): Pointer address, |_, ()| ();
    clMemFreeINTEL(context, address) -> i32: Pointer address, Option::unwrap_or;
}

returning_object! {
    clCreateContext(properties: Ptr, count: u32, devices: Ptr, notify: Ptr, data: Ptr) => new(Context, 0);
    clCreateCommandQueue(context: Ptr, device: Ptr, properties: u64) => new(Queue, 0);
    clCreateBuffer(context: Ptr, flags: u64, len: usize, host: Ptr) => new(Buffer, if host.is_null() { len } else { 0 });
    clCreateSubBuffer(parent: Ptr, flags: u64, kind: u32, region: Ptr) => |sub_buffer| {
        if *models::MODEL == Some(models::Model::Nvidia) {
            objects::violation(format_args!("a sub-buffer could crash NVIDIA's driver"));
        }
        objects::acquire(Buffer, sub_buffer, 0);
    };
    clHostMemAllocINTEL(context: Ptr, properties: Ptr, len: usize, align: u32) => new(Pointer, len);
    clSharedMemAllocINTEL(context: Ptr, device: Ptr, properties: Ptr, len: usize, align: u32) => new(Pointer, len);
    clDeviceMemAllocINTEL(context: Ptr, device: Ptr, properties: Ptr, len: usize, align: u32) => new(Pointer, len);
    clCreateProgramWithIL(context: Ptr, words: Ptr, len: usize) => new(Program, 0);
    clCreateProgramWithBinary(context: Ptr, count: u32, devices: Ptr, lengths: Ptr, binaries: Ptr, statuses: Ptr)
        => new(Program, 0);
    clCreateKernel(program: Ptr, name: Ptr) => |kernel| {
        objects::acquire(Kernel, kernel, 0);
        // SAFETY: the name is the caller's.
        unsafe { models::new_kernel(kernel, program, name) };
    };
    clCreateUserEvent(context: Ptr) => |event| {
        objects::acquire(Event, event, 0);
        objects::set_shut(event, true);
    };
    clEnqueueMapBuffer(
        queue: Ptr, buffer: Ptr, blocking: u32, flags: u64, offset: usize, len: usize, count: u32, waits: Ptr, event: Ptr
    ) => |_| assert!(event.is_null(), "the event of a map is not counted");
}

returning_status! {
    clRetainDevice(device: Ptr);
    clReleaseDevice(device: Ptr);
    clCreateSubDevices(device: Ptr, properties: Ptr, room: u32, out: Ptr, count: Ptr);
    clBuildProgram(program: Ptr, count: u32, devices: Ptr, options: Ptr, notify: Ptr, data: Ptr);
    clSetProgramSpecializationConstant(program: Ptr, id: u32, len: usize, value: Ptr);
    clSetKernelArg(kernel: Ptr, index: u32, len: usize, value: Ptr) => models::set_argument(kernel, index, value, false);
    clSetKernelArgSVMPointer(kernel: Ptr, index: u32, address: Ptr) => models::set_argument(kernel, index, address, true);
    clSetKernelArgMemPointerINTEL(kernel: Ptr, index: u32, address: Ptr);
    clSetUserEventStatus(event: Ptr, state: i32) => objects::set_shut(event, false);
    clFlush(queue: Ptr);
    clFinish(queue: Ptr);
    clGetContextInfo(context: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetCommandQueueInfo(queue: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetMemObjectInfo(buffer: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetEventProfilingInfo(event: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetProgramInfo(program: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetProgramBuildInfo(program: Ptr, device: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetKernelInfo(kernel: Ptr, name: u32, room: usize, out: Ptr, size: Ptr);
    clGetKernelArgInfo(kernel: Ptr, index: u32, name: u32, room: usize, out: Ptr, size: Ptr);
}

commands! {
    clEnqueueMarkerWithWaitList();
    clEnqueueBarrierWithWaitList();
    clEnqueueReadBuffer(buffer: Ptr, blocking: u32, offset: usize, len: usize, host: Ptr);
    clEnqueueWriteBuffer(buffer: Ptr, blocking: u32, offset: usize, len: usize, host: Ptr);
    clEnqueueCopyBuffer(from: Ptr, to: Ptr, from_offset: usize, to_offset: usize, len: usize);
    clEnqueueFillBuffer(buffer: Ptr, pattern: Ptr, width: usize, offset: usize, len: usize);
    clEnqueueUnmapMemObject(buffer: Ptr, mapped: Ptr);
    clEnqueueSVMMemcpy(blocking: u32, to: Ptr, from: Ptr, len: usize);
    clEnqueueSVMMemFill(to: Ptr, pattern: Ptr, width: usize, len: usize);
    clEnqueueSVMMap(blocking: u32, flags: u64, address: Ptr, len: usize);
    clEnqueueSVMUnmap(address: Ptr);
    clEnqueueSVMMigrateMem(ranges: u32, addresses: Ptr, lengths: Ptr, flags: u64);
    clEnqueueMemcpyINTEL(blocking: u32, to: Ptr, from: Ptr, len: usize);
    clEnqueueMemFillINTEL(to: Ptr, pattern: Ptr, width: usize, len: usize);
    clEnqueueMigrateMemINTEL(address: Ptr, len: usize, flags: u64);
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clSVMAlloc(context: Ptr, flags: u64, len: usize, align: u32) -> Ptr {
    if count_call("clSVMAlloc").is_some() {
        return null_mut();
    }
    // SAFETY: the arguments are the caller's.
    let address = unsafe { forward!(clSVMAlloc(context: Ptr, flags: u64, len: usize, align: u32) -> Ptr) };
    objects::acquire(Pointer, address, len);
    address
}

/// It has no status to fail with, so it is not counted. One platform at most may have USM.
#[unsafe(no_mangle)]
unsafe extern "system" fn clGetExtensionFunctionAddressForPlatform(platform: Ptr, name: *const c_char) -> Ptr {
    // SAFETY: the arguments are the caller's, and the name ends in a NUL.
    let (address, name) = unsafe {
        let address = forward!(clGetExtensionFunctionAddressForPlatform(platform: Ptr, name: *const c_char) -> Ptr);
        (address, CStr::from_ptr(name).to_str().unwrap())
    };
    macro_rules! own {
        ($($function:ident)*) => {
            match name {
                $(stringify!($function) if !address.is_null() => $function as Ptr,)*
                _ => return address,
            }
        };
    }
    let own = own!(
        clHostMemAllocINTEL clSharedMemAllocINTEL clDeviceMemAllocINTEL clMemFreeINTEL clSetKernelArgMemPointerINTEL
        clEnqueueMemcpyINTEL clEnqueueMemFillINTEL clEnqueueMigrateMemINTEL
    );
    EXTENSIONS.lock().unwrap().insert(name.into(), address.expose_provenance());
    own
}
