//! xpu beside plain opencl3, on the caller's own context, queue and memory.

#[path = "../../xpu/tests/support/harness.rs"]
mod harness;

use std::{ptr::null_mut, sync::Mutex};

use harness::{setup, skip};
use opencl3::{
    command_queue::{self, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue},
    context::Context,
    device::{self, Device},
    event::release_event,
    memory::{self, CL_MEM_READ_WRITE, CL_MEM_REFERENCE_COUNT, ClMem},
    types::CL_BLOCKING,
};
use xpu_core::{Buffer, EngineOptions, ErrorKind, MemoryKind, MemoryRoute, NativeMemory};
use xpu_ocl::{adopt_buffer, adopt_engine, adopt_queue};

/// Runs on each device that executes, one test at a time since oclgrind needs that.
fn each_device(test: impl Fn(&xpu_core::Device)) {
    static ALONE: Mutex<()> = Mutex::new(());
    let (_alone, setup) = (ALONE.lock(), setup());
    let why_not = match xpu_ocl::backend().status() {
        Err(reason) if ["pocl", "intel-cpu", "oclgrind"].contains(&&*setup) => panic!("{setup} is required: {reason}"),
        Err(reason) => reason.to_string(),
        Ok(()) if setup.starts_with("sim-") => "nothing executes in simulation".into(),
        Ok(()) => return xpu_ocl::backend().devices().iter().for_each(test),
    };
    skip(&why_not);
}

#[test]
fn memory_is_shared_both_ways_and_every_reference_is_given_back() {
    each_device(|device| {
        let context = Context::from_device(&Device::new(device.native())).unwrap();
        let theirs = CommandQueue::create_default(&context, 0).unwrap();
        // SAFETY: no host pointer is given.
        let mut memory = unsafe { memory::Buffer::<u8>::create(&context, CL_MEM_READ_WRITE, 4, null_mut()) }.unwrap();
        // SAFETY: the write blocks, and fits.
        unsafe { theirs.enqueue_write_buffer(&mut memory, CL_BLOCKING, 0, b"abcd", &[]) }.unwrap();
        theirs.finish().unwrap();
        let counts = || {
            // Drivers let go of a command's references a moment after it ends.
            std::thread::sleep(std::time::Duration::from_millis(200));
            let memory = memory::get_mem_object_info(memory.get(), CL_MEM_REFERENCE_COUNT).unwrap().to_uint();
            [context.reference_count().unwrap(), theirs.reference_count().unwrap(), memory]
        };
        let before = counts();

        let options = EngineOptions::new().memory_route(MemoryRoute::Buffers);
        // SAFETY: the handles are live, the memory is initialised, and it is touched only while idle.
        let (queue, mut adopted) = unsafe {
            let engine = adopt_engine(device.native(), context.get(), &options).unwrap();
            let queue = adopt_queue(&engine, theirs.get()).unwrap();
            let native = NativeMemory::Buffer { handle: memory.get(), offset: 0 };
            let adopted = adopt_buffer(&queue, MemoryKind::Device, native, 4).unwrap();
            (queue, adopted)
        };
        assert_eq!((queue.device(), queue.engine().native(), queue.native()), (device, context.get(), theirs.get()));
        assert!(counts().iter().zip(before).all(|(&held, before)| held > before));

        let (mut ours, mut bytes) = (Buffer::new(&queue, MemoryKind::Device, 4).unwrap(), [0; 4]);
        queue.copy(ours.span_mut(), adopted.span()).unwrap();
        let NativeMemory::Buffer { handle, offset } = ours.span().native().unwrap() else { panic!("not a cl_mem") };
        // SAFETY: the write blocks, and stays within the buffer.
        let foreign_write = |queue| unsafe {
            let (source, none) = (b"XY".as_ptr().cast(), std::ptr::null());
            release_event(command_queue::enqueue_write_buffer(queue, handle, CL_BLOCKING, offset, 2, source, 0, none)?)
        };
        queue.with_native((&mut ours,), foreign_write).unwrap().unwrap();
        queue.copy(adopted.span_mut(), ours.span()).unwrap();
        drop((ours, adopted, queue));

        // SAFETY: the read blocks, and fits.
        unsafe { theirs.enqueue_read_buffer(&memory, CL_BLOCKING, 0, &mut bytes, &[]) }.unwrap();
        theirs.finish().unwrap();
        assert_eq!((&bytes, counts()), (b"XYcd", before));
    });
}

#[test]
fn handles_that_do_not_belong_together_are_refused() {
    each_device(|device| {
        let (engine, options) = (device.open().unwrap(), EngineOptions::new());
        let context = Context::from_device(&Device::new(device.native())).unwrap();
        let of_other_context = CommandQueue::create_default(&context, 0).unwrap();
        let refused = |error: xpu_core::Error, words: &str| {
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words), "{error}");
        };
        // SAFETY: every handle is null or live.
        unsafe {
            refused(adopt_engine(device.native(), null_mut(), &options).unwrap_err(), "null");
            refused(adopt_queue(&engine, of_other_context.get()).unwrap_err(), "another context");
            if let Ok(unordered) = CommandQueue::create_default(&context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
                let engine = adopt_engine(device.native(), context.get(), &options).unwrap();
                refused(adopt_queue(&engine, unordered.get()).unwrap_err(), "out of order");
            }
            for other in xpu_ocl::backend().devices().iter().filter(|other| *other != device) {
                refused(adopt_engine(other.native(), context.get(), &options).unwrap_err(), "not made for");
            }
        }
    });
}

#[test]
fn a_callers_own_sub_device_is_adopted_under_its_root() {
    each_device(|device| {
        let scheme = [device::CL_DEVICE_PARTITION_EQUALLY, 1, 0];
        let Ok(parts) = Device::new(device.native()).create_sub_devices(&scheme) else { return };
        let context = Context::from_sub_devices(&parts[..1], &[], None, null_mut()).unwrap();
        // SAFETY: both handles are live.
        let engine = unsafe { adopt_engine(parts[0].id(), context.get(), &EngineOptions::new()) }.unwrap();
        assert_eq!((engine.device().root(), engine.device().info().compute_units()), (device, Some(1)));
        // PoCL lists the parent in place of the sub-device, so it cannot show that the parent is no member.
        if !Context::devices(&context).contains(&device.native()) && !device.info().name().starts_with("pthread") {
            // SAFETY: both handles are live.
            assert!(unsafe { adopt_engine(device.native(), context.get(), &EngineOptions::new()) }.is_err());
        }
    });
}
