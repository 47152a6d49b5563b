//! Drivers that no test machine has, as the test loader and the test driver model them.

use std::{io::Read, thread};

use xpu::{
    Buffer, EngineOptions,
    ErrorKind::{DeviceLost, Unsupported},
    MemoryKind, MemoryRoute, Result,
    prelude::*,
};

use crate::{driver::*, support::*};

const SOURCE: &str =
    "kernel void bump(global uint* x) { x[get_global_id(0)] += 1; } kernel void fails(global uint* x) {}";

/// A queue on the route that the modelled driver takes by default, in the child that has the model.
fn modelled(model: &str, route: MemoryRoute) -> Option<Queue> {
    let open = || backend().devices()[0].open_with(&EngineOptions::new().memory_route(route))?.create_queue();
    behind_test_loader("XPU_CL_MODEL", model).then(|| open().unwrap())
}

#[test]
fn on_amd_a_kernel_takes_buffers_and_pointers_in_turn_and_from_two_threads() -> Result<()> {
    let Some(queue) = modelled("amd", MemoryRoute::CoarseSvm) else { return Ok(()) };
    let (mut device, mut shared) = (UsmVec::filled(&queue, 4, 1u32)?, UsmVec::filled_in(&queue, 4, 2u32, Shared)?);
    assert_eq!([device.sum()?, shared.sum()?, device.sum()?], [4, 8, 4]);

    let program = queue.engine().build(SOURCE)?;
    let bump = |mut view: UsmSliceMut<'_, u32>| -> Result<()> {
        let (own, kernel) = (queue.engine().create_queue()?, program.kernel("bump")?);
        // SAFETY: item i touches element i.
        (0..500).try_for_each(|_| unsafe { kernel.launch(&own, 4, (&mut view,)) })
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| bump(shared.view_mut()));
        bump(device.view_mut()).and(other.join().unwrap())
    })?;
    assert_eq!((device.to_vec()?, shared.to_vec()?), (vec![501; 4], vec![502; 4]));
    Ok(())
}

#[test]
fn on_amd_a_global_size_beyond_32_bits_is_refused_and_not_cut() -> Result<()> {
    let Some(queue) = modelled("amd", MemoryRoute::CoarseSvm) else { return Ok(()) };
    let (bump, mut x) = (queue.engine().build(SOURCE)?.kernel("bump")?, UsmVec::filled(&queue, 1, 0u32)?);
    for range in [NdRange::from((1 << 32) + 1), NdRange::from([1, 1 << 32]).with_local([1, 1])] {
        // SAFETY: the launch is refused, and the model would run no more than item 0.
        refused(unsafe { bump.launch(&queue, range, (&mut x,)) }, Unsupported, &["32 bits"]);
    }
    assert_eq!(x.get(0)?, 0);
    Ok(())
}

#[test]
fn on_amd_a_failed_command_fails_every_kind_of_wait_for_it() -> Result<()> {
    let Some(healthy) = modelled("amd", MemoryRoute::CoarseSvm) else { return Ok(()) };
    let (engine, fails) = (healthy.engine(), healthy.engine().build(SOURCE)?.kernel("fails")?);
    let waits: [&dyn Fn(&Queue, &Buffer) -> _; 4] = [
        &|queue, _| queue.finish(),
        &|queue, _| queue.event()?.wait(),
        &|queue, buffer| queue.read(&mut [0; 4], buffer.span()),
        &|_, buffer| engine.create_queue()?.read(&mut [0; 4], buffer.span()),
    ];
    for wait in waits {
        let queue = engine.create_queue()?;
        let mut buffer = Buffer::new(&queue, MemoryKind::Device, 4)?;
        // SAFETY: the kernel does nothing.
        unsafe { fails.launch(&queue, 1, (&mut buffer,)) }?;
        queue.fill(buffer.span_mut(), &[1])?;
        refused(wait(&queue, &buffer), DeviceLost, &["status -5"]);
    }
    assert_eq!(UsmVec::filled(&healthy, 1, 7u32)?.get(0)?, 7);
    Ok(())
}

#[test]
fn on_amd_the_events_of_a_queue_that_never_waits_are_let_go() -> Result<()> {
    let Some(queue) = modelled("amd", MemoryRoute::CoarseSvm) else { return Ok(()) };
    let mut buffer = Buffer::new(&queue, MemoryKind::Device, 4)?;
    for _ in 0..50 {
        (0..100).try_for_each(|_| queue.fill(buffer.span_mut(), &[1]))?;
        // The driver's own wait keeps the device from falling behind, and tells xpu nothing.
        queue.with_native((), |native| Driver::open().finish(native))?;
    }
    assert!(Driver::open().recover().live["events"] < 1200);
    Ok(())
}

#[test]
fn on_nvidia_neither_a_pool_nor_a_view_makes_a_sub_buffer() -> Result<()> {
    if setup() == "pocl" {
        skip("the model of NVIDIA's driver needs intel-cpu");
        return Ok(());
    }
    let Some(queue) = modelled("nvidia", MemoryRoute::CoarseSvm) else { return Ok(()) };
    let source =
        "kernel void add(global uint* y, global const uint* x) { y[get_global_id(0)] += x[get_global_id(0)]; }";
    let (add, mut x) = (queue.engine().build(source)?.kernel("add")?, UsmVec::from_iter(&queue, 0..7u32)?);
    let (front, back) = x.split_at_mut(3)?;
    // SAFETY: item i touches element i of each view, and each has at least as many as there are items.
    unsafe {
        add.launch(&queue, 3, (back, front.view()))?;
        let mut middle = x.slice_mut(1..3)?;
        let (input, output) = middle.in_place();
        add.launch(&queue, 2, (output, input))?;
        add.launch(&queue, 1, (&mut x, UsmVec::from_iter(&queue, [0u32, 9])?.slice(1..)?))?;
    }
    x.slice_mut(6..)?.for_each(xpu::op!(|x: &mut u32| *x += 1))?;
    assert_eq!(x.to_vec()?, [9, 2, 4, 3, 5, 7, 7]);
    UsmVec::filled_in(&queue, 4, 1u32, Shared)?.cl_mem().map(drop)
}

#[test]
fn on_apple_fills_have_their_effect() -> Result<()> {
    let Some(queue) = modelled("apple", MemoryRoute::Buffers) else { return Ok(()) };
    let mut values = UsmVec::from_slice(&queue, &[1u32; 64])?;
    values.slice_mut(32..)?.fill(7)?;
    assert_eq!(values.to_vec()?, [[1; 32], [7; 32]].concat());
    Ok(())
}

#[test]
fn algorithms_whose_kernels_allow_only_small_groups_fall_back_to_one_lane() -> Result<()> {
    let Some(queue) = modelled("apple", MemoryRoute::Buffers) else { return Ok(()) };
    xpu::__private::Style::Groups.force(queue.engine())?;
    let (mut values, mut chosen) = (UsmVec::filled(&queue, 5_000, 1u32)?, UsmVec::zeroed(&queue, 5_000)?);
    assert_eq!(values.sum()?, 5_000);
    values.exclusive_scan()?;
    let flags = UsmVec::from_iter(&queue, (0..5_000).map(|n| (n % 2) as u8))?;
    assert_eq!(chosen.partition_from(&values, &flags)?, 2_500);
    chosen.slice_mut(2_499..2_501)?.sort()?;
    assert_eq!(chosen.slice(2_498..2_502)?.to_vec()?, [4_997, 0, 4_999, 2]);
    chosen.sort()?;
    assert!(chosen.to_vec()?.into_iter().eq(0..5_000));
    Ok(())
}

#[test]
fn on_intel_system_calls_can_use_shared_memory_that_the_device_had() -> Result<()> {
    if !is_child() {
        match setup().as_str() {
            "ze-cpu" => drop(run_child(child().env("XPU_ZE_MIGRATES", "true"))),
            _ => skip("it needs `scripts/with-driver ze-cpu`"),
        }
        return Ok(());
    }
    let (queue, file) = (backend().devices()[0].open()?.create_queue()?, tempfile::NamedTempFile::new().unwrap());
    let mut values = UsmVec::filled_in(&queue, 10_000, 7u8, Shared)?;
    std::fs::write(&file, values.as_slice()?).unwrap();
    values.fill(0)?;
    file.reopen().unwrap().read_exact(values.as_mut_slice()?).unwrap();
    assert_eq!(values.to_vec()?, [7; 10_000]);
    Ok(())
}
