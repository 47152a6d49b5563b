//! Attempts to break the guarantees by devious use: hostile callbacks, odd interleavings and misfitting arguments.

use std::{
    ffi::c_void,
    panic::{self, AssertUnwindSafe},
    ptr::null_mut,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use xpu::{Arg, BackendId, Buffer, ErrorKind::*, MemoryKind, MemoryRoute, NativeMemory, Result, prelude::*};

use crate::{kernels::Add, support::*};

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic::resume_unwind(Box::new(()));
    }
}

fn host_queue() -> Result<Queue> {
    xpu::host::device().open()?.create_queue()
}

/// Launches a host kernel that owns `value`, and leaves it to the engine to drop.
fn leave_behind(queue: &Queue, value: impl Send + Sync + 'static) -> Result<()> {
    let source = Source::new().host_kernel("own", move |_: &NdRange| _ = std::hint::black_box(&value));
    let kernel = queue.engine().build(source)?.kernel("own")?;
    // SAFETY: it has no arguments.
    unsafe { kernel.launch(queue, 1, ()) }
}

#[test]
fn a_panic_in_a_host_kernels_destructor_frees_nothing_in_use() -> Result<()> {
    // The allocator unmaps a vector this large, so a copy from it after a free is a crash.
    const LEN: usize = 40 << 20;
    for upload_meets_it in [true, false] {
        let queue = host_queue()?;
        let other = queue.engine().create_queue()?;
        let mut target = Buffer::new(&queue, MemoryKind::Shared, LEN)?;
        let (gate, other_gate) = (queue.hold()?, other.hold()?);
        leave_behind(&other, Bomb)?;
        let mut upload = || queue.write_owned(target.span_mut(), vec![7u8; LEN]);
        if !upload_meets_it {
            upload()?;
        }
        let event = other.event()?;
        other_gate.open()?;
        while !event.is_complete()? {
            thread::yield_now();
        }
        let call = AssertUnwindSafe(|| if upload_meets_it { upload() } else { queue.engine().wait_for_frees() });
        assert!(panic::catch_unwind(call).is_err());
        gate.open()?;
        assert_eq!(target.host_bytes()?[LEN - 1], 7);
    }
    Ok(())
}

#[test]
fn a_panic_whose_payload_panics_too_still_fails_its_queue() -> Result<()> {
    let queue = host_queue()?;
    let source = Source::new().host_kernel("fail", |_: &NdRange| panic::resume_unwind(Box::new(Bomb)));
    // SAFETY: it has no arguments.
    unsafe { queue.engine().build(source)?.kernel("fail")?.launch(&queue, 1, ()) }?;
    refused(queue.finish(), DeviceLost, &["panicked"]);
    Ok(())
}

#[test]
fn a_thread_that_waits_for_room_in_a_host_queue_holds_no_lock() -> Result<()> {
    let queue = host_queue()?;
    let (mut value, gate) = (UsmVec::filled(&queue, 1, 0u32)?, queue.hold()?);
    let enqueued = AtomicU32::new(0);
    thread::scope(|scope| {
        let filler = scope.spawn(|| (1..=20_000).try_for_each(|n| value.fill(n).map(|()| enqueued.store(n, SeqCst))));
        while enqueued.load(SeqCst) < 16_380 {
            thread::yield_now();
        }
        thread::sleep(Duration::from_millis(20));
        assert!(!queue.event()?.is_complete()? && enqueued.load(SeqCst) < 20_000);
        gate.open().and(filler.join().unwrap())
    })?;
    assert_eq!(value.get(0)?, 20_000);
    Ok(())
}

#[test]
fn work_before_a_gate_can_be_waited_for() {
    each_threaded_queue(|queue| {
        let mut values = UsmVec::filled_in(queue, 3, 7u32, Shared)?;
        while_stalled(queue, || values.as_slice().map(|values| assert_eq!(values, [7; 3])))
    });
}

#[test]
fn a_host_kernel_may_own_the_last_handle_of_its_queue() -> Result<()> {
    let queue = host_queue()?;
    let (engine, alive) = (queue.engine().clone(), Arc::new(()));
    while_stalled(&queue, || leave_behind(&queue, (UsmVec::filled(&queue, 9, 1u8)?, alive.clone())))?;
    drop(queue);
    engine.wait_for_frees()?;
    assert_eq!(Arc::strong_count(&alive), 1);
    Ok(())
}

#[test]
fn a_host_kernel_that_panics_exposes_no_unwritten_memory() -> Result<()> {
    let queue = host_queue()?;
    let other = queue.engine().create_queue()?;
    let fail = queue.engine().build(Source::new().host_kernel("fail", |_: &NdRange| panic!("on purpose")))?;
    let gate = queue.hold()?;
    // SAFETY: it has no arguments.
    unsafe { fail.kernel("fail")?.launch(&queue, 1, ()) }?;
    let mut never_zeroed = Buffer::new(&queue, MemoryKind::Shared, 64)?;
    let mut copy = Buffer::new(&other, MemoryKind::Shared, 64)?;
    other.copy(copy.span_mut(), never_zeroed.span())?;
    gate.open()?;
    refused(copy.host_bytes(), DeviceLost, &["on purpose"]);
    refused(never_zeroed.host_bytes(), DeviceLost, &["on purpose"]);
    refused(queue.engine().create_queue()?.read(&mut [0; 64], never_zeroed.span()), DeviceLost, &["on purpose"]);
    Ok(())
}

#[test]
fn a_panic_in_native_work_leaves_the_queue_working() {
    each_queue(|queue| {
        let mut values = UsmVec::filled_in(queue, 100, 1u32, Shared)?;
        let call = AssertUnwindSafe(|| queue.with_native((&mut values,), |_| panic::resume_unwind(Box::new(()))));
        assert!(panic::catch_unwind::<_, Result<()>>(call).is_err());
        values.fill(2)?;
        assert_eq!(values.as_slice()?, [2; 100]);
        Ok(())
    });
}

/// Fills a `cl_mem` with bytes of 7 as another library would. The fill starts a moment after the result is called.
fn fill_natively_and_late(queue: &Queue, target: NativeMemory, len: usize) -> impl FnOnce() + Send + use<> {
    type Object = *mut c_void;
    type Fill = unsafe extern "C" fn(Object, Object, *const u8, usize, usize, usize, u32, *const Object, Object) -> i32;
    let NativeMemory::Buffer { handle, offset } = target else { panic!("the route has buffers alone") };
    // SAFETY: the loader is open already, the signatures are OpenCL's, and the handles are live.
    unsafe {
        let loader = libloading::Library::new("libOpenCL.so.1").unwrap();
        let create = loader.get::<unsafe extern "C" fn(Object, *mut i32) -> Object>(b"clCreateUserEvent").unwrap();
        let event = create(queue.engine().native(), null_mut());
        let fill = loader.get::<Fill>(b"clEnqueueFillBuffer").unwrap();
        assert_eq!(fill(queue.native(), handle, &7, 1, offset, len, 1, &event, null_mut()), 0);
        let event = event.expose_provenance();
        move || {
            thread::sleep(Duration::from_millis(40));
            let set = loader.get::<unsafe extern "C" fn(usize, i32) -> i32>(b"clSetUserEventStatus").unwrap();
            let release = loader.get::<unsafe extern "C" fn(usize) -> i32>(b"clReleaseEvent").unwrap();
            assert_eq!((set(event, 0), release(event)), (0, 0));
        }
    }
}

#[test]
fn native_work_is_waited_for_even_after_a_marker_and_a_panic() {
    if !devices().iter().any(|device| device.backend() == BackendId::OPENCL) {
        skip("its native work is OpenCL's");
    }
    each_threaded_queue(|queue| {
        if queue.engine().memory_route() != MemoryRoute::Buffers {
            return Ok(());
        }
        let (other, mut values) = (queue.engine().create_queue()?, UsmVec::filled(queue, 100, 1u8)?);
        let target = values.native()?;
        thread::scope(|scope| {
            let enqueue = |_| {
                // Another thread's wait puts a marker between the first ticket and the native work.
                scope.spawn(|| queue.event()?.wait()).join().unwrap().unwrap();
                scope.spawn(fill_natively_and_late(queue, target, 100));
                panic::resume_unwind(Box::new(()))
            };
            let call = AssertUnwindSafe(|| queue.with_native((&mut values,), enqueue));
            assert!(panic::catch_unwind::<_, Result<()>>(call).is_err());
            assert_eq!(values.view().on(&other)?.to_vec()?, [7; 100]);
            Ok(())
        })
    });
}

#[test]
fn native_work_behind_a_shut_gate_waits_neither_for_it_nor_for_that_of_a_queue_it_follows() {
    if ran_alone_for_cuda() {
        return;
    }
    each_threaded_queue(|queue| {
        let (other, mut values) = (queue.engine().create_queue()?, UsmVec::filled(queue, 100, 1u8)?);
        while_stalled(queue, || {
            while_stalled(&other, || {
                values.fill(2)?;
                other.with_native((&mut values,), |_| ())
            })?;
            assert!(!other.event()?.is_complete()?);
            Ok(())
        })?;
        assert_eq!(values.view().on(&other)?.to_vec()?, [2; 100]);
        Ok(())
    });
}

#[test]
fn what_a_host_kernel_owns_may_use_the_pool_when_it_is_dropped() -> Result<()> {
    struct Allocates(Queue, Arc<AtomicU32>);
    impl Drop for Allocates {
        fn drop(&mut self) {
            self.1.store(UsmVec::<u8>::with_capacity(&self.0, 8 << 20).unwrap().capacity() as u32, SeqCst);
        }
    }
    let (queue, allocated) = (host_queue()?, Arc::new(AtomicU32::new(0)));
    let event =
        while_stalled(&queue, || leave_behind(&queue, Allocates(queue.clone(), allocated.clone())).and(queue.event()))?;
    while !event.is_complete()? {
        thread::yield_now();
    }
    let _grows_the_pool = UsmVec::<u8>::with_capacity(&queue, 100)?;
    queue.finish()?;
    assert_eq!(allocated.load(SeqCst), 8 << 20);
    Ok(())
}

#[test]
fn a_new_queue_in_an_old_ones_place_inherits_no_completion() {
    each_queue(|queue| {
        let mut values = UsmVec::filled_in(queue, 100, 0u32, Shared)?;
        for round in 1..4 {
            let short_lived = queue.engine().create_queue()?;
            let _stall = stall(&short_lived);
            values.view_mut().on(&short_lived)?.fill(round)?;
            assert_eq!(values.to_vec()?, [round; 100]);
        }
        Ok(())
    });
}

#[test]
fn a_mapping_ends_only_after_the_copies_that_go_through_it() {
    each_threaded_queue(|queue| {
        const LEN: usize = 4096;
        let (add, other) = (Add::new(queue)?, queue.engine().create_queue()?);
        let mut pinned = UsmVec::zeroed_in(queue, LEN, Pinned)?;
        let (mut copied, mut added) = (UsmVec::<u32>::zeroed(queue, LEN)?, UsmVec::zeroed(&other, LEN)?);
        for round in 1..=40 {
            pinned.as_mut_slice()?.fill(round);
            let _stall = (round == 1).then(|| stall(queue));
            thread::scope(|scope| {
                let copy = scope.spawn(|| copied.copy_from(&pinned));
                let read = scope.spawn(|| pinned.to_vec());
                add.run(&other, &mut added, &pinned, 0)?;
                assert!(read.join().unwrap()? == [round; LEN]);
                copy.join().unwrap()
            })?;
            pinned.as_mut_slice()?.fill(0);
            assert!(copied.to_vec()? == [round; LEN] && added.to_vec()? == [round * (round + 1) / 2; LEN]);
        }
        Ok(())
    });
}

#[test]
fn a_rebased_argument_gives_a_host_kernel_no_bytes_of_its_neighbour() -> Result<()> {
    let (queue, (sender, lengths)) = (host_queue()?, mpsc::channel());
    let source = Source::new().host_kernel("two", move |_: &NdRange, front: &mut [u8], back: &mut [u8]| {
        sender.send((front.len(), back.len())).unwrap();
    });
    let mut buffer = Buffer::new(&queue, MemoryKind::Device, 8)?;
    let (front, back) = buffer.span_mut().split_at(3)?;
    let (back, skipped) = Arg::write::<u8>(back).rebased();
    // SAFETY: the kernel touches nothing.
    unsafe { queue.engine().build(source)?.kernel("two")?.launch(&queue, 1, (front, back)) }?;
    assert_eq!((lengths.recv().unwrap(), skipped), ((3, 5), 0));
    Ok(())
}

#[test]
fn memory_that_is_misaligned_or_packed_for_a_vector_parameter_is_refused() {
    each_driver_queue(|queue| {
        let source = "kernel void four(global float4* x) { *x += 1; } kernel void three(global float3* x) { *x += 1; }";
        let program = queue.engine().build(source)?;
        let (four, three) = (program.kernel("four")?, program.kernel("three")?);
        let (mut floats, mut packed) = (UsmVec::filled(queue, 8, 1f32)?, UsmVec::filled(queue, 4, [1f32; 3])?);
        let mut bytes = Buffer::new(queue, MemoryKind::Device, 32)?;
        // SAFETY: one item touches 16 bytes, which each argument has.
        unsafe {
            let misaligned = |outcome| refused(outcome, ArgumentMismatch, &["alignment of 16 bytes"]);
            misaligned(four.launch(queue, 1, (floats.slice_mut(1..)?,)));
            misaligned(four.launch(queue, 1, (bytes.span_mut().slice(1..32)?,)));
            refused(three.launch(queue, 1, (&mut packed,)), ArgumentMismatch, &["float3", "room of four"]);
            three.launch(queue, 1, (&mut floats,))?;
        }
        assert_eq!(floats.to_vec()?[..3], [2.0; 3]);
        Ok(())
    });
}
