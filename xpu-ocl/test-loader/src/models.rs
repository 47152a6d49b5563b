//! The habits of drivers that no test machine has, as read in their source or in others' reports. `XPU_CL_MODEL`
//! lays one over the real driver, which then gives that vendor's name.
//!
//! `amd`, from ROCm's `clr`:
//! - Whether an argument is an SVM pointer is kept once for all kernel objects of a program and name. A launch for
//!   which that is wrong would get a wrong address, and here ends the process.
//! - A global size beyond 32 bits is refused if there is a local size, and otherwise cut.
//! - Only a failed command's own event tells of the failure. Here a kernel named `fails` does so, and does not run.
//!
//! `apple`, from GROMACS: a fill goes wrong unless it is asked for an event. Here it then does nothing.
//!
//! `apple` also stands for any driver whose kernels allow smaller groups than its device does, as the specification lets
//! them. Here they allow 128 items, and a launch with more is refused.
//!
//! `intel` only calls the device a GPU. `nvidia` ends the process if a sub-buffer is made.

use std::{
    collections::BTreeMap,
    env,
    ffi::CStr,
    ptr::NonNull,
    sync::{LazyLock, Mutex},
};

use crate::{
    Ptr,
    entry_points::forward,
    faults::count_call,
    objects::{self, Kind},
};

const CL_OUT_OF_RESOURCES: i32 = -5;
const CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: i32 = -14;
const CL_INVALID_WORK_GROUP_SIZE: i32 = -54;
const CL_INVALID_GLOBAL_WORK_SIZE: i32 = -63;
const CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11d3;
const CL_KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;
const SMALL_GROUP: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Model {
    Amd,
    Apple,
    Intel,
    Nvidia,
}

pub(crate) static MODEL: LazyLock<Option<Model>> = LazyLock::new(|| match &*env::var("XPU_CL_MODEL").ok()? {
    "amd" => Some(Model::Amd),
    "apple" => Some(Model::Apple),
    "intel" => Some(Model::Intel),
    "nvidia" => Some(Model::Nvidia),
    other => panic!("XPU_CL_MODEL cannot be `{other}`"),
});

/// For each memory argument that has been set, whether it was as an SVM pointer.
type Kinds = BTreeMap<u32, bool>;

#[derive(Default)]
struct Kernels {
    /// Each kernel object's program and name, and what was last set on it.
    objects: BTreeMap<usize, ((usize, String), Kinds)>,
    /// What was last set on any object of a program and name.
    shared: BTreeMap<(usize, String), Kinds>,
}

static KERNELS: LazyLock<Mutex<Kernels>> = LazyLock::new(Mutex::default);

/// # Safety
/// `name` ends in a NUL.
pub(crate) unsafe fn new_kernel(kernel: Ptr, program: Ptr, name: Ptr) {
    if *MODEL == Some(Model::Amd) {
        // SAFETY: the caller's promise.
        let name = unsafe { CStr::from_ptr(name.cast()) }.to_string_lossy().into_owned();
        KERNELS.lock().unwrap().objects.insert(kernel.addr(), ((program.addr(), name), Kinds::new()));
    }
}

/// Notes an SVM pointer, or any other `value`. One that is null has no address to get wrong.
pub(crate) fn set_argument(kernel: Ptr, index: u32, value: Ptr, is_pointer: bool) {
    let Kernels { objects, shared } = &mut *KERNELS.lock().unwrap();
    let Some((function, own)) = objects.get_mut(&kernel.addr()) else { return };
    shared.entry(function.clone()).or_default().insert(index, is_pointer);
    if value.is_null() {
        own.remove(&index)
    } else {
        own.insert(index, is_pointer)
    };
}

/// Checks the kinds of a launch's arguments, and gives whether it is to fail on the device.
fn launch_fails(kernel: Ptr) -> bool {
    let kernels = KERNELS.lock().unwrap();
    let Some((function, own)) = kernels.objects.get(&kernel.addr()) else { return false };
    if let Some((index, _)) = own.iter().find(|&(index, kind)| kernels.shared[function][index] != *kind) {
        objects::violation(format_args!("argument {index} of `{}` would get a wrong address", function.1));
    }
    function.1 == "fails"
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clEnqueueNDRangeKernel(
    queue: Ptr,
    kernel: Ptr,
    dimensions: u32,
    offset: Ptr,
    global: *const usize,
    local: Ptr,
    count: u32,
    waits: Ptr,
    event: Option<NonNull<Ptr>>,
) -> i32 {
    // SAFETY: the arguments are the caller's, and a command that succeeds has written its event.
    count_call("clEnqueueNDRangeKernel").unwrap_or_else(|| unsafe {
        let mut sizes = std::slice::from_raw_parts(global, dimensions as usize).to_vec();
        if *MODEL == Some(Model::Amd) && sizes.iter().any(|&size| size >> 32 != 0) {
            if !local.is_null() {
                return CL_INVALID_GLOBAL_WORK_SIZE;
            }
            sizes.iter_mut().for_each(|size| *size &= u32::MAX as usize);
        }
        let group = local.cast::<usize>().as_ref().copied();
        if *MODEL == Some(Model::Apple) && group > Some(SMALL_GROUP) {
            return CL_INVALID_WORK_GROUP_SIZE;
        }
        let (global, fails) = (sizes.as_ptr(), launch_fails(kernel));
        let status = if fails {
            forward!(clEnqueueMarkerWithWaitList(queue: Ptr, count: u32, waits: Ptr, event: Option<NonNull<Ptr>>) -> i32)
        } else {
            forward!(clEnqueueNDRangeKernel(
                queue: Ptr, kernel: Ptr, dimensions: u32, offset: Ptr, global: *const usize, local: Ptr, count: u32,
                waits: Ptr, event: Option<NonNull<Ptr>>
            ) -> i32)
        };
        if let (0, Some(event)) = (status, event) {
            objects::acquire(Kind::Event, event.read(), 0);
            objects::set_failed(event.read(), fails);
        }
        status
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetKernelWorkGroupInfo(
    kernel: Ptr,
    device: Ptr,
    name: u32,
    room: usize,
    out: Ptr,
    size: Ptr,
) -> i32 {
    // SAFETY: the arguments are the caller's, and a group's size is a `usize`, which need not be aligned.
    count_call("clGetKernelWorkGroupInfo").unwrap_or_else(|| unsafe {
        let status = forward!(
            clGetKernelWorkGroupInfo(kernel: Ptr, device: Ptr, name: u32, room: usize, out: Ptr, size: Ptr) -> i32
        );
        if (status, name, *MODEL) == (0, CL_KERNEL_WORK_GROUP_SIZE, Some(Model::Apple)) && !out.is_null() {
            out.cast::<usize>().write_unaligned(SMALL_GROUP);
        }
        status
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetEventInfo(event: Ptr, name: u32, room: usize, out: Ptr, size: Ptr) -> i32 {
    // SAFETY: the arguments are the caller's, and a status is an `i32`.
    count_call("clGetEventInfo").unwrap_or_else(|| unsafe {
        let status = forward!(clGetEventInfo(event: Ptr, name: u32, room: usize, out: Ptr, size: Ptr) -> i32);
        if (status, name) == (0, CL_EVENT_COMMAND_EXECUTION_STATUS)
            && let Some(ended @ 0) = out.cast::<i32>().as_mut()
            && objects::has_failed(event)
        {
            *ended = CL_OUT_OF_RESOURCES;
        }
        status
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clWaitForEvents(count: u32, events: *const Ptr) -> i32 {
    // SAFETY: the arguments are the caller's.
    count_call("clWaitForEvents").unwrap_or_else(|| unsafe {
        let status = forward!(clWaitForEvents(count: u32, events: *const Ptr) -> i32);
        let fails = std::slice::from_raw_parts(events, count as usize).iter().any(|&event| objects::has_failed(event));
        if fails { CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST } else { status }
    })
}

/// Whether a command reports success without reaching the driver.
pub(crate) fn is_dropped(command: &str, has_event: bool) -> bool {
    *MODEL == Some(Model::Apple) && command == "clEnqueueFillBuffer" && !has_event
}
