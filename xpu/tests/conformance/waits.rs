//! Calls that promise not to wait, made while a queue is stalled.

use std::{sync::mpsc, thread, time::Duration};

use xpu::{
    Kind, MemoryKind, NdRange, Pod, Result,
    alloc::{Allocator, Direct, Pool, PoolOptions},
    bytemuck::{cast_slice, cast_slice_mut},
    prelude::*,
};

use crate::support::*;

const MIB: usize = 1 << 20;

/// An element whose bytes differ, so that no shorter pattern can stand for it.
fn element<T: Pod>(seed: usize) -> T {
    let mut value = [T::zeroed()];
    cast_slice_mut::<T, u8>(&mut value).iter_mut().zip(seed..).for_each(|(byte, n)| *byte = n as u8);
    value[0]
}

/// One call from the row "No" of the manual's table. Each leaves `vec` as `model`.
type Call<T, K> = fn(vec: &mut UsmVec<T, K>, model: &mut Vec<T>, value: T, &Kernel) -> Result<()>;

fn calls<T: Pod + Send, K: Kind>() -> [Call<T, K>; 14] {
    [
        |vec, model, value, _| vec.fill(value).map(|()| model.fill(value)),
        |vec, model, value, _| vec.set(0, value).map(|()| model[0] = value),
        |vec, model, value, _| vec.push(value).map(|()| model.push(value)),
        |vec, model, value, _| vec.resize(model.len() % 5 + 1, value).map(|()| model.resize(vec.len(), value)),
        |vec, model, value, _| vec.resize_and_fill(2, value).map(|()| *model = vec![value; 2]),
        |vec, model, _, _| vec.resize_unfilled(model.len() + 300).map(|()| vec.truncate(model.len())),
        |vec, model, value, _| {
            vec.resize_discarding(3).and(vec.copy_from_vec(vec![value; 3])).map(|()| *model = vec![value; 3])
        },
        |vec, _, _, _| vec.reserve(2000).and(vec.shrink_to_fit()),
        |vec, _, _, _| vec.try_clone().map(|clone| *vec = clone),
        |vec, _, _, _| vec.copy_from(&UsmVec::from_view(vec.queue(), &*vec)?),
        |vec, model, _, _| {
            vec.extend_from_view(UsmVec::from_view(vec.queue(), vec.slice(..1)?)?.view()).map(|()| model.push(model[0]))
        },
        |vec, model, _, _| UsmVec::from_vec_in(vec.queue(), model.clone(), K::default()).map(|new| *vec = new),
        |vec, _, _, _| {
            let direct = Direct::new(vec.queue().engine(), K::KIND)?;
            UsmVec::<T, K>::with_allocator(vec.queue(), K::default(), direct)?.reserve(1)
        },
        // SAFETY: the kernel touches nothing.
        |vec, _, _, kernel| unsafe { kernel.launch(&vec.queue().clone(), 1, (vec.view_mut().cast::<u8>()?,)) },
    ]
}

/// Makes each call of `sequence` `rounds` times behind one gate.
fn behind_a_gate<T: Pod + Send, K: Kind>(queue: &Queue, sequence: &[Call<T, K>], rounds: usize) -> Result<()> {
    println!("{} bytes, {:?}", size_of::<T>(), K::default());
    let source =
        Source::from("kernel void idle(global uchar* x) {}").host_kernel("idle", |_: &NdRange, _: &mut [u8]| {});
    let kernel = queue.engine().build(source)?.kernel("idle")?;
    let (mut vec, mut model) = (UsmVec::filled_in(queue, 1, element::<T>(0), K::default())?, vec![element(0)]);
    while_stalled(queue, || {
        let mut steps = sequence.iter().cycle().take(rounds * sequence.len()).enumerate();
        steps.try_for_each(|(step, call)| call(&mut vec, &mut model, element(step), &kernel))
    })?;
    assert!(cast_slice::<T, u8>(&vec.to_vec()?) == cast_slice::<T, u8>(&model));
    Ok(())
}

#[test]
fn thousands_of_mixed_calls_do_not_wait_for_any_element_size_or_kind() {
    fn of_each_kind<T: Pod + Send>(queue: &Queue) -> Result<()> {
        behind_a_gate::<T, OnDevice>(queue, &calls(), 150)?;
        behind_a_gate::<T, Shared>(queue, &calls(), 150)?;
        behind_a_gate::<T, Pinned>(queue, &calls(), 150)
    }
    each_threaded_queue(|queue| {
        of_each_kind::<u8>(queue)?;
        of_each_kind::<[u8; 3]>(queue)?;
        of_each_kind::<u32>(queue)?;
        of_each_kind::<[f32; 3]>(queue)?;
        of_each_kind::<[u64; 25]>(queue)
    });
}

#[test]
fn thousands_of_the_same_call_do_not_wait() {
    each_threaded_queue(|queue| {
        calls::<[f32; 3], OnDevice>().into_iter().try_for_each(|call| behind_a_gate(queue, &[call], 2000))
    });
}

fn limited(queue: &Queue, bytes: usize) -> Result<Pool> {
    Pool::new(queue.engine(), MemoryKind::Device, &PoolOptions::new().limit(bytes))
}

#[test]
fn a_limit_counts_neither_uploads_nor_other_allocators_frees() {
    each_threaded_queue(|busy| {
        let (idle, pool) = (busy.engine().create_queue()?, limited(busy, 2 * MIB)?);
        while_stalled(busy, || {
            let _upload = UsmVec::from_vec(busy, vec![0u8; 2 * MIB])?;
            drop(Direct::new(busy.engine(), MemoryKind::Device)?.allocate(busy, 2 * MIB)?);
            pool.allocate(&idle, 1024)?.wait()
        })
    });
}

#[test]
fn no_queue_gets_a_block_that_is_stalled_on_another() {
    each_default_queue(|first| {
        let others = (0..130).map(|_| first.engine().create_queue()).collect::<Result<Vec<_>>>()?;
        while_stalled(first, || {
            drop(UsmVec::filled(first, 1000, 1u32)?);
            let same_place = others.iter().filter(|queue| queue.index() % 64 == first.index());
            let values = same_place.map(|queue| UsmVec::filled(queue, 1000, 2u32)?.get(0));
            assert_eq!(values.collect::<Result<Vec<_>>>()?, [2, 2]);
            Ok(())
        })
    });
}

#[test]
fn a_limit_holds_while_another_thread_waits_for_frees() {
    each_threaded_queue(|busy| {
        let (idle, pool, (sender, granted)) = (busy.engine().create_queue()?, limited(busy, 2 * MIB)?, mpsc::channel());
        thread::scope(|scope| {
            while_stalled(busy, || {
                drop(pool.allocate(busy, 2 * MIB)?);
                pool.trim();
                scope.spawn(|| busy.engine().wait_for_frees().unwrap());
                thread::sleep(Duration::from_millis(50));
                assert_eq!(busy.engine().pending_free_bytes(), 2 * MIB);
                scope.spawn(|| sender.send(pool.allocate(&idle, 2 * MIB)).unwrap());
                assert!(granted.recv_timeout(Duration::from_millis(100)).is_err(), "4 MiB are held");
                Ok(())
            })?;
            granted.recv().unwrap().map(drop)
        })
    });
}

#[test]
fn a_pool_grows_for_one_queue_while_another_waits_for_its_frees() {
    each_threaded_queue(|busy| {
        let (patient, hasty) = (busy.engine().create_queue()?, busy.engine().create_queue()?);
        let pool = limited(busy, 16 * MIB)?;
        thread::scope(|scope| {
            while_stalled(busy, || {
                drop(pool.allocate(busy, 10 * MIB)?);
                pool.trim();
                scope.spawn(|| pool.allocate(&patient, 8 * MIB).unwrap());
                thread::sleep(Duration::from_millis(50));
                pool.allocate(&hasty, 1024)?.wait()
            })
        })
    });
}
