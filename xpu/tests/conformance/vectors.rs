//! What each call of a vector does, and what it refuses.

use xpu::{
    ErrorKind::*,
    Kind, MemoryKind, NativeMemory, Result,
    alloc::{Allocator, Direct, Pool},
    prelude::*,
};

use crate::{kernels, support::*};

#[test]
fn a_kernel_runs_on_pooled_vectors() {
    each_queue(|queue| {
        let x = UsmVec::from_slice(queue, &[1.0f32, 2.0, 3.0])?;
        let mut y = UsmVec::filled(queue, 3, 10.0f32)?;
        let axpy = kernels::program(queue.engine())?.kernel("axpy")?;
        let _stall = stall(queue);
        // SAFETY: axpy touches element i of each vector, for i below y.len().
        unsafe { axpy.launch(queue, y.len(), (&mut y, &x, 2.0f32))? };
        drop(x);
        y.resize(1000, 0.0)?;
        assert_eq!(y.to_vec()?, [&[12.0, 14.0, 16.0][..], &[0.0; 997]].concat());
        let allocations = if queue.engine().can_split(MemoryKind::Device) { 1 } else { 3 };
        assert_eq!(Pool::of(queue.engine(), MemoryKind::Device)?.statistics().driver_allocations(), allocations);
        Ok(())
    });
}

#[test]
fn every_constructor_gives_its_elements_in_every_kind() {
    fn check<K: Kind>(queue: &Queue, kind: K) -> Result<()> {
        drop(UsmVec::filled_in(queue, 3, 9u16, kind)?);
        assert_eq!(UsmVec::<u16, K>::zeroed_in(queue, 3, kind)?.to_vec()?, [0; 3]);
        assert_eq!(UsmVec::from_iter_in(queue, (1..9u8).filter(|n| n % 2 == 0), kind)?.to_vec()?, [2, 4, 6, 8]);
        assert_eq!(UsmVec::from_vec_in(queue, vec![1i64, -2], kind)?.to_vec()?, [1, -2]);
        let roomy = UsmVec::<f64, K>::with_capacity_in(queue, 100, kind)?;
        assert!(roomy.is_empty() && roomy.capacity() >= 100);
        Ok(())
    }
    each_queue(|queue| check(queue, OnDevice).and(check(queue, Shared)).and(check(queue, Pinned)));
}

#[test]
fn an_empty_vector_is_no_error() {
    each_queue(|queue| {
        let mut empty = UsmVec::<u32, _>::from_slice_in(queue, &[], Shared)?;
        empty.fill(1)?;
        empty.resize(0, 1)?;
        empty.shrink_to_fit()?;
        empty.prefetch()?;
        kernels::Add::new(queue)?.run(queue, &mut empty.try_clone()?, &empty, 1)?;
        assert!(empty.to_vec()?.is_empty() && empty.as_slice()?.is_empty() && empty.pop()?.is_none());
        assert_eq!((empty.capacity(), empty.native()?), (0, NativeMemory::Pointer(std::ptr::null_mut())));
        Ok(())
    });
}

#[test]
fn fresh_memory_is_zero() {
    fn check<K: Kind>(queue: &Queue, kind: K) -> Result<()> {
        for _ in 0..3 {
            let mut vec = UsmVec::<u8, K>::with_allocator(queue, kind, Direct::new(queue.engine(), K::KIND)?)?;
            vec.resize_unfilled(5000)?;
            assert!(vec.to_vec()? == [0; 5000]);
            vec.fill_bytes(0xaa)?;
            queue.finish()?;
        }
        Ok(())
    }
    each_queue(|queue| check(queue, OnDevice).and(check(queue, Shared)).and(check(queue, Pinned)));
}

#[test]
fn fills_count_elements_and_byte_fills_have_their_own_name() {
    each_queue(|queue| {
        let mut values = UsmVec::filled(queue, 5, 1.0f32)?;
        while_stalled(queue, || values.slice_mut(1..3)?.fill(2.0).and(values.slice_mut(4..)?.fill_bytes(1)))?;
        assert_eq!(values.to_vec()?, [1.0, 2.0, 2.0, 1.0, f32::from_bits(0x0101_0101)]);
        Ok(())
    });
}

#[test]
fn fills_take_any_element_size_at_any_offset() {
    fn check<const N: usize>(queue: &Queue, kind: impl Kind, bytes: usize) -> Result<()> {
        let (value, len) = (std::array::from_fn::<u8, N, _>(|i| i as u8 + 1), bytes / N + 4);
        let mut vec = UsmVec::filled_in(queue, len, [0xee; N], kind)?;
        vec.slice_mut(1..len - 2)?.fill(value)?;
        let expected = [[0xee; N].to_vec(), value.repeat(len - 3), [0xee; N].repeat(2)].concat();
        assert!(vec.view().cast::<u8>()?.to_vec()? == expected, "{N}-byte elements over {bytes} bytes");
        Ok(())
    }
    each_queue(|queue| {
        for bytes in [0, 1000, (5 << 20) + 3] {
            check::<1>(queue, OnDevice, bytes)?;
            check::<3>(queue, OnDevice, bytes)?;
            check::<4>(queue, Shared, bytes)?;
            check::<12>(queue, Shared, bytes)?;
            check::<64>(queue, OnDevice, bytes)?;
            check::<200>(queue, Pinned, bytes)?;
        }
        Ok(())
    });
}

#[test]
fn a_clone_has_its_own_storage_and_regrowth_shows_no_old_data() {
    each_queue(|queue| {
        let mut values = UsmVec::from_slice(queue, &[1, 2, 3, 4])?;
        let clone = while_stalled(queue, || {
            let clone = values.try_clone()?;
            values.truncate(1);
            values.resize(4, 9).map(|()| clone)
        })?;
        assert_eq!((values.to_vec()?, clone.to_vec()?), (vec![1, 9, 9, 9], vec![1, 2, 3, 4]));
        Ok(())
    });
}

#[test]
fn growth_is_amortised_and_shrinking_gives_memory_back() {
    each_default_queue(|queue| {
        let (mut values, mut moves) = (UsmVec::new(queue)?, 0);
        for step in 1..=500 {
            let capacity = values.capacity();
            values.resize(step * 100, step as u32)?;
            moves += usize::from(values.capacity() != capacity);
        }
        assert!(moves <= 10, "{moves} moves");
        values.truncate(250);
        values.shrink_to_fit()?;
        assert!(values.capacity() < 1000);
        assert_eq!((values.get(0)?, values.get(249)?), (1, 3));
        Ok(())
    });
}

#[test]
fn a_failed_allocation_leaves_the_vector_unchanged() {
    each_queue(|queue| {
        let mut values = UsmVec::from_slice(queue, &[1.0f32; 100])?;
        let (capacity, too_many) = (values.capacity(), queue.engine().max_allocation() / 4 + 1);
        let _stall = stall(queue);
        for len in [too_many, (1 << 62) + 1, usize::MAX] {
            refused(values.resize(len, 0.0), OutOfMemory, &[]);
            refused(values.resize_discarding(len), OutOfMemory, &[]);
            refused(values.reserve(len), OutOfMemory, &[]);
            refused(UsmVec::<f32>::zeroed(queue, len), OutOfMemory, &[]);
        }
        assert_eq!(values.capacity(), capacity);
        values.reserve(10)?;
        assert!(values.capacity() >= 110);
        assert_eq!(values.to_vec()?, [1.0; 100]);
        Ok(())
    });
}

#[test]
fn bad_ranges_lengths_and_types_are_errors() {
    each_default_queue(|queue| {
        let mut values = UsmVec::from_slice(queue, &[1u16, 2, 3])?;
        refused(values.get(3), InvalidInput, &["3..4", "length of 3"]);
        refused(values.set(usize::MAX, 0), InvalidInput, &["out of range"]);
        refused(values.slice((std::ops::Bound::Included(2), std::ops::Bound::Excluded(1))), InvalidInput, &["2..1"]);
        refused(values.split_at_mut(4), InvalidInput, &["out of range"]);
        refused(values.copy_from_slice(&[1, 2]), InvalidInput, &["2 elements into 3"]);
        refused(values.slice(1..)?.cast::<u32>(), InvalidInput, &["alignment is 4"]);
        refused(UsmVec::<()>::new(queue), InvalidInput, &["no size"]);
        let direct = Direct::new(queue.engine(), MemoryKind::Device)?;
        refused(UsmVec::<u8, _>::with_allocator(queue, Shared, direct), InvalidInput, &["shared", "device"]);
        let values = values.cast::<u32>().unwrap_err().into_inner();
        assert_eq!(values.cast::<u8>()?.to_vec()?, xpu::bytemuck::cast::<[u16; 3], [u8; 6]>([1, 2, 3]));
        Ok(())
    });
}

#[test]
fn host_slices_and_kernels_take_turns() {
    fn check(queue: &Queue, kind: impl xpu::HostVisible) -> Result<()> {
        let (add, ones) = (kernels::Add::new(queue)?, UsmVec::filled(queue, 3, 1)?);
        let mut values = UsmVec::from_slice_in(queue, &[30, 10, 20], kind)?;
        for expected in [[11, 21, 31], [12, 22, 32]] {
            values.as_mut_slice()?.sort();
            let _stall = stall(queue);
            add.run(queue, &mut values, &ones, 0)?;
            assert_eq!(values.as_slice()?, expected);
            values.as_mut_slice()?.reverse();
        }
        Ok(())
    }
    each_queue(|queue| check(queue, Shared).and(check(queue, Pinned)));
}

#[test]
fn a_prefetch_changes_no_element() {
    each_queue(|queue| {
        let mut values = UsmVec::filled_in(queue, 5000, 1u8, Shared)?;
        values.as_mut_slice()?[4999] = 2;
        values.prefetch()?;
        assert_eq!(values.slice(4998..)?.to_vec()?, [1, 2]);
        Ok(())
    });
}
