//! Copies between the host, kinds, queues and engines.

use xpu::{Kind, Result, prelude::*};

use crate::support::*;

#[test]
fn transfers_of_every_size_arrive_whole_at_an_odd_offset() {
    each_queue(|queue| {
        let mut source = vec![0; (40 << 20) + 17];
        fastrand::Rng::with_seed(3).fill(&mut source);
        for len in [1, 4097, (1 << 20) - 1, (4 << 20) + 1, source.len()] {
            let mut bytes = UsmVec::filled(queue, len + 6, 0xeeu8)?;
            bytes.slice_mut(3..len + 3)?.copy_from_slice(&source[..len])?;
            assert!(bytes.slice(2..len + 4)?.to_vec()? == [&[0xee], &source[..len], &[0xee]].concat(), "{len} bytes");
        }
        Ok(())
    });
}

#[test]
fn copies_cross_kinds_queues_and_engines() {
    fn from<K: Kind>(source: &mut UsmVec<u32, K>, queue: &Queue) -> Result<()> {
        fn to<K: Kind>(source: &mut UsmVec<u32, K>, queue: &Queue, kind: impl Kind) -> Result<()> {
            let mut target = UsmVec::from_slice_in(queue, &[0; 4], kind)?;
            source.assign(&[1, 2, 3])?;
            target.slice_mut(1..3)?.copy_from(source.slice(1..)?)?;
            source.fill(9)?;
            assert_eq!(target.to_vec()?, [0, 2, 3, 0], "{source:?} to {target:?}");
            Ok(())
        }
        to(source, queue, OnDevice).and(to(source, queue, Shared)).and(to(source, queue, Pinned))
    }
    each_queue(|queue| {
        let (sibling, host) = (&queue.engine().create_queue()?, &xpu::host::device().open()?.create_queue()?);
        let second_engine = &queue.device().open()?.create_queue()?;
        for (here, there) in [(queue, queue), (queue, sibling), (queue, host), (host, queue), (queue, second_engine)] {
            from(&mut UsmVec::new_in(here, OnDevice)?, there)?;
            from(&mut UsmVec::new_in(here, Shared)?, there)?;
            from(&mut UsmVec::new_in(here, Pinned)?, there)?;
        }
        Ok(())
    });
}

#[test]
fn only_cuda_engines_copy_from_each_other_without_a_download() {
    each_default_queue(|queue| {
        let source = UsmVec::from_slice_in(queue, &[5u32; 1001], OnDevice)?;
        let mut target = UsmVec::from_slice_in(&queue.device().open()?.create_queue()?, &[0; 1001], OnDevice)?;
        let before = queue.counters().copies();
        target.copy_from(&source)?;
        assert_eq!(queue.counters().copies() == before, queue.device().backend() == xpu::BackendId::CUDA);
        assert_eq!(target.to_vec()?, [5; 1001]);
        Ok(())
    });
}

#[test]
fn owned_and_pinned_uploads_wait_neither_for_their_queue_nor_for_another() {
    each_queue(|queue| {
        let busy = queue.engine().create_queue()?;
        let mut pinned = UsmVec::zeroed_in(queue, 1000, Pinned)?;
        pinned.as_mut_slice()?.fill(4u32);
        while_stalled(&busy, || {
            let both = while_stalled(queue, || {
                Ok([UsmVec::from_vec(queue, vec![3; 1000])?, UsmVec::from_view(queue, &pinned)?])
            })?;
            assert_eq!([both[0].to_vec()?, both[1].to_vec()?], [[3; 1000], [4; 1000]]);
            Ok(())
        })
    });
}

#[test]
#[ignore = "takes 4 GiB of device memory"]
fn fills_past_4_gib_land_where_they_are_aimed() {
    const FAR: usize = 1 << 32;
    const ROOM: usize = 2 << 20;
    each_queue(|queue| {
        if queue.engine().memory_route() != xpu::MemoryRoute::Buffers || queue.engine().max_allocation() < FAR + ROOM {
            skip("it needs a buffer object of that size");
            return Ok(());
        }
        let (mut bytes, mut expected) = (UsmVec::<u8>::zeroed(queue, FAR + ROOM)?, vec![0; ROOM]);
        for (value, range) in (1..).zip([3..ROOM - 5, 5..6, 10..12, 64..68, 256..512]) {
            bytes.slice_mut(FAR + range.start..FAR + range.end)?.fill(value)?;
            expected[range].fill(value);
        }
        assert!(bytes.slice(FAR..)?.to_vec()? == expected && bytes.slice(..ROOM)?.to_vec()? == vec![0; ROOM]);
        Ok(())
    });
}
