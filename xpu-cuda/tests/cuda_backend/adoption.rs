//! Working beside other users of CUDA.

use std::ptr::{null_mut, without_provenance_mut};

use xpu_core::{Buffer, ErrorKind::*, MemoryKind, QueueOptions, host};
use xpu_cuda::{adopt_buffer, adopt_engine, adopt_queue};

use crate::setup::*;

fn current_context() -> Handle {
    let mut context: Handle = null_mut();
    // SAFETY: the output has its type.
    unsafe { call!(driver(), cuCtxGetCurrent(&raw mut context)) };
    context
}

#[test]
fn the_primary_context_is_current_for_foreign_work_and_at_no_other_time() {
    on_any(|queue| {
        let (engine, mut primary): (_, Handle) = (queue.engine(), null_mut());
        // SAFETY: the device exists, and the reference is given back.
        unsafe {
            call!(driver(), cuDevicePrimaryCtxRetain(&raw mut primary, queue.device().native().addr() as i32));
            call!(driver(), cuDevicePrimaryCtxRelease_v2(queue.device().native().addr() as i32));
        }
        assert_eq!([engine.native(), queue.with_native((), |_| current_context())?], [primary; 2]);

        let timed = engine.create_queue_with(&QueueOptions::new().profiling(true))?;
        assert_eq!(contents::<u8>(queue, &buffer_of(&timed, b"abc")?)?, b"abc");
        timed.event()?.times()?;
        drop((timed, Buffer::new(queue, MemoryKind::Shared, 1)?));
        engine.wait_for_frees()?;
        assert_eq!(current_context(), null_mut());
        Ok(())
    });
}

#[test]
fn a_callers_context_stream_and_memory_are_used_and_left_to_the_caller() {
    on_any(|own| {
        let (mut stream, mut addresses): (Handle, [Handle; 3]) = (null_mut(), [null_mut(); 3]);
        // SAFETY: each object is made in the context, outlives what adopts it, and is initialised before that.
        unsafe {
            own.with_native((), |_| {
                call!(driver(), cuStreamCreate(&raw mut stream, 1u32));
                call!(driver(), cuMemAlloc_v2(&raw mut addresses[0], 1024usize));
                call!(driver(), cuMemAllocManaged(&raw mut addresses[1], 1024usize, 1u32));
                call!(driver(), cuMemHostAlloc(&raw mut addresses[2], 1024usize, 0u32));
                addresses.iter().for_each(|&address| call!(driver(), cuMemsetD8Async(address, 9u8, 1024usize, stream)));
            })?;
            let queue = adopt_queue(&adopt_engine(own.engine().native())?, stream)?;
            assert_eq!((queue.native(), queue.device()), (stream, own.device()));
            for (address, kind) in addresses.into_iter().zip([MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host])
            {
                let mut buffer = adopt_buffer(&queue, address.byte_add(256), 4)?;
                queue.fill(buffer.span_mut().slice(1..3)?, &[1])?;
                assert_eq!((buffer.kind(), contents::<u8>(&queue, &buffer)?), (kind, vec![9, 1, 1, 9]));
                refused(adopt_buffer(&queue, address, 1 << 30), InvalidInput, &["ends after"]);
                refused(adopt_buffer(&queue, address.byte_add(4), 4), InvalidInput, &["aligned"]);
            }
            drop(queue);
            own.with_native((), |_| {
                call!(driver(), cuStreamDestroy_v2(stream));
                addresses[..2].iter().for_each(|&address| call!(driver(), cuMemFree_v2(address)));
                call!(driver(), cuMemFreeHost(addresses[2]));
            })
        }
    });
}

#[test]
fn the_default_stream_can_be_a_queue() {
    on_card(|own| {
        // SAFETY: null is the legacy default stream.
        let queue = unsafe { adopt_queue(own.engine(), null_mut()) }?;
        assert_eq!(contents::<u8>(own, &buffer_of(&queue, b"abc")?)?, b"abc");
        Ok(())
    });
}

#[test]
fn what_cannot_be_adopted_is_refused() {
    on_any(|queue| {
        // SAFETY: each call is refused.
        unsafe {
            refused(adopt_engine(null_mut()), InvalidInput, &["null"]);
            refused(adopt_queue(queue.engine(), without_provenance_mut(2)), InvalidInput, &["per-thread"]);
            refused(adopt_queue(&host::device().open()?, queue.native()), InvalidInput, &["another backend than cuda"]);
            refused(adopt_buffer(queue, [0u8; 256].as_mut_ptr().cast(), 1), InvalidInput, &["no allocation"]);
        }
        Ok(())
    });
}
