//! Calls that CUDA itself would make wait for a busy stream, and that xpu promises do not.

use std::{sync::mpsc, thread, time::Duration};

use xpu_core::{Buffer, MemoryKind, QueueOptions, Result, Source};

use crate::setup::*;

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// Whether the driver has an allocation at this address.
fn is_allocated(address: usize) -> bool {
    let (attribute, mut size) = (12i32, 0usize);
    let value = &raw mut size;
    // SAFETY: `CU_POINTER_ATTRIBUTE_RANGE_SIZE` is a `size_t`.
    unsafe { call!(driver(), cuPointerGetAttributes(1u32, &raw const attribute, &raw const value, address)) };
    size > 0
}

#[test]
fn a_drop_waits_for_no_other_queue_and_is_made_good_once_the_device_is_idle() {
    on_any(|queue| {
        let busy = queue.device().open()?.create_queue()?;
        let buffers = KINDS.into_iter().map(|kind| Buffer::new(queue, kind, 4 << 20)).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<usize> = buffers.iter().filter_map(Buffer::address).collect();
        let program = queue.engine().build(Source::new().ptx(crate::launches::PTX).uncached())?;
        queue.finish()?;
        let allocated = || queue.with_native((), |_| addresses.iter().map(|&at| is_allocated(at)).collect::<Vec<_>>());
        let meanwhile = while_busy(&busy, || {
            drop((buffers, program));
            queue.finish().and_then(|()| allocated())
        })?;
        assert_eq!([meanwhile, allocated()?], [[false, true, true], [false; 3]]);
        Ok(())
    });
}

#[test]
fn a_build_waits_for_a_gate_in_the_driver_without_blocking_the_thread_that_will_open_it() {
    on_any(|queue| {
        let other = queue.device().open()?.create_queue()?;
        let (mut word, pinned) = (buffer_of(&other, &[1u32])?, Buffer::new(&other, MemoryKind::Host, 4)?);
        other.finish()?;
        let gate = queue.hold()?;
        queue.with_native((), drop)?;
        thread::scope(|scope| {
            let (done, waiting) = mpsc::channel::<()>();
            let opener = scope.spawn(move || {
                let was_stuck = waiting.recv_timeout(Duration::from_secs(5)) == Err(mpsc::RecvTimeoutError::Timeout);
                gate.open().map(|()| was_stuck)
            });
            let builder = scope.spawn(|| other.engine().build(Source::new().ptx(crate::launches::PTX).uncached()));
            thread::sleep(Duration::from_millis(200));
            // Freeing this would wait for the gate too, though the other engine's streams are idle.
            drop(pinned);
            other.fill(word.span_mut(), &[2, 0, 0, 0])?;
            assert_eq!(contents::<u32>(&other, &word)?, [2]);
            assert!(!builder.is_finished());
            drop(done);
            assert!(!opener.join().unwrap()?, "a call waited for the gate");
            builder.join().unwrap().map(drop)
        })
    });
}

#[test]
fn uploads_copies_and_fills_of_every_kind_and_size_wait_for_nothing() {
    on_any(|queue| {
        for len in [16, 4112, 300_000, (9 << 20) + 16] {
            let (bytes, pattern) = (random_bytes(len), random_bytes(16));
            for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
                let (mut source, mut target) = (Buffer::new(queue, from, len)?, Buffer::new(queue, to, len + 3)?);
                while_busy(queue, || {
                    queue.write_owned(source.span_mut(), bytes.clone())?;
                    queue.copy(target.span_mut().slice(3..len + 3)?, source.span())?;
                    queue.fill(source.span_mut(), &pattern)
                })?;
                assert!(contents::<u8>(queue, &target)?[3..] == bytes, "{len} bytes from {from} to {to}");
                assert!(contents::<u8>(queue, &source)? == pattern.repeat(len / 16), "{len} bytes of {from}");
            }
        }
        Ok(())
    });
}

#[test]
fn an_upload_is_done_with_its_slice_wherever_that_lies() {
    on_any(|queue| {
        for len in [4, 60_000, 900_000, 3 << 20] {
            let (mut pinned, mut ordinary) = (Buffer::new(queue, MemoryKind::Host, len)?, vec![0; len]);
            for slice in [pinned.host_bytes()?, &mut ordinary] {
                let mut target = Buffer::new(queue, MemoryKind::Device, len)?;
                // This keeps a card busy for a moment.
                let _backlog = Buffer::new(queue, MemoryKind::Device, if is_stub() { 1 } else { 1 << 30 })?;
                slice.fill(1);
                queue.write(target.span_mut(), slice)?;
                slice.fill(2);
                assert!(contents::<u8>(queue, &target)? == vec![1; len], "{len} bytes");
            }
        }
        Ok(())
    });
}

#[test]
fn a_profiling_queue_moves_the_same_bytes_and_engines_share_a_time_line() {
    on_any(|queue| {
        let mut last_end = Duration::ZERO;
        for len in [5, 9 << 20] {
            let timed = queue.device().open()?.create_queue_with(&QueueOptions::new().profiling(true))?;
            let bytes = random_bytes(len);
            assert!(contents::<u8>(&timed, &buffer_of(&timed, &bytes)?)? == bytes);
            let times = timed.event()?.times()?;
            assert!(times.start() > last_end && times.elapsed() > Duration::ZERO, "{times:?} after {last_end:?}");
            last_end = times.end();
        }
        Ok(())
    });
}
