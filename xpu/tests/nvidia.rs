//! Puts the kernels that NVIDIA's users run through NVIDIA's real compiler, our rewrite of its PTX, and `ptxas`.
//!
//! The stand-in driver runs none of them, so results mean nothing here. A call fails if its kernels do not build.

#![cfg(feature = "cuda")]

mod support;

use support::*;
use xpu::{Atomic, ErrorKind, Group, Items, Number, Numeric, Rectangle, Result, bf16, f16, op, prelude::*};

/// Several tiles of any algorithm.
const LONG: usize = 100_003;

fn with_compilers(test: impl Fn(&Queue) -> Result<()>) {
    if setup() != "cuda-compilers" {
        return skip("it needs `scripts/with-driver cuda-compilers`");
    }
    each_default_queue(test);
}

fn methods<T: Number>(queue: &Queue) -> Result<()> {
    for len in [100, LONG] {
        let (mut x, mut y) = (UsmVec::<T>::zeroed(queue, len)?, UsmVec::<T>::zeroed(queue, len)?);
        x.iota(T::zeroed())?;
        x.sum()?;
        x.min()?;
        x.arg_max()?;
        x.inclusive_scan().and_then(|()| y.exclusive_scan_from(&x))?;
        x.sort().and_then(|()| x.sort_pairs(&mut y))?;
    }
    Ok(())
}

#[test]
fn the_methods_on_integers_build() {
    with_compilers(|queue| {
        methods::<u8>(queue).and(methods::<i16>(queue)).and(methods::<u32>(queue)).and(methods::<i64>(queue))
    });
}

#[test]
fn the_methods_on_floats_build() {
    with_compilers(|queue| methods::<f32>(queue).and(methods::<f64>(queue)).and(methods::<bf16>(queue)));
}

#[test]
fn the_methods_that_move_elements_build() {
    fn moves<T: xpu::Pod + Send + Sync>(queue: &Queue, pattern: T) -> Result<()> {
        let (x, mut y) = (UsmVec::filled(queue, LONG, pattern)?, UsmVec::zeroed(queue, LONG)?);
        let (indices, flags) = (UsmVec::<u32>::zeroed(queue, LONG)?, UsmVec::zeroed(queue, LONG)?);
        y.gather_from(&x, &indices).and_then(|()| y.scatter_from(&x, &indices))?;
        y.select_from(&x, &flags)?;
        y.partition_from(&x, &flags)?;
        y.copy_rectangle_from(&x, Rectangle::new(30, 20).source_stride(50))?;
        indices.try_clone()?.sort_pairs(&mut y)
    }
    with_compilers(|queue| moves(queue, 1u8).and(moves(queue, 1u64)).and(moves(queue, [1u32, 2, 3])));
}

fn chains<T: Numeric>(queue: &Queue) -> Result<()> {
    let (x, add) = (UsmVec::<T>::zeroed(queue, LONG)?, op!(|a: T, b: T| a + b));
    let (offsets, kept) = (UsmVec::zeroed(queue, 9)?, || x.items().filter(op!(|v: T| v > T::ONE)));
    x.items().sum()?;
    x.items().on_device().arg_max()?;
    x.items().reduce(T::ZERO, add)?;
    kept().collect()?;
    x.items().inclusive_scan(T::ZERO, add)?;
    x.items().reduce_by_key(&x, T::ZERO, add)?;
    x.items().rows(1).reduce(T::ZERO, add)?;
    x.items().segments(&offsets).exclusive_scan(T::ZERO, add)?;
    Ok(())
}

#[test]
fn chains_build() {
    with_compilers(|queue| {
        chains::<f32>(queue).and(chains::<u64>(queue)).and(chains::<bf16>(queue))?;
        let mut x = UsmVec::<f32>::zeroed(queue, LONG)?;
        x.top_k(5)?;
        x.top_k(LONG)?;
        x.unique()?;
        x.sort_descending()?;
        [9, 300, 5000].into_iter().try_for_each(|bins| Items::range(queue, 0..LONG).histogram(bins).map(drop))
    });
}

#[xpu::kernel]
fn uses_a_group(group: &mut Group, #[row] row: &mut [f16], totals: &[Atomic<f32>]) {
    let greatest = group.max(row.len(), |i| row[i]);
    let shared: [f32; 64] = group.array(|i| (row[i] - greatest).to_f32().exp());
    let tally: [u32; 8] = group.tally(row.len(), |i, bins| bins.add(i % 8, 1));
    let pair = group.reduce(64, (0.0, 0u8), |i| (shared[i], 1), |a, b| (a.0 + b.0, a.1 ^ b.1));
    totals[pair.1 as usize].fetch_add(pair.0);
    group.update(row, |i, old| old * tally[i % 8] as f16);
}

#[test]
fn a_kernel_with_every_method_of_a_group_builds() {
    with_compilers(|queue| {
        uses_a_group::launch(queue, UsmVec::zeroed(queue, 256)?.rows_mut(128)?, &mut UsmVec::zeroed(queue, 2)?)
    });
}

#[test]
fn a_large_local_array_builds_though_a_function_that_is_not_inlined_uses_it() {
    const SOURCE: &str = "__attribute__((noinline)) static float at(local float* array, int i) { return array[i]; }
        kernel void k(global float* x) {
            local float large[15000], own[64];
            large[get_local_id(0)] = own[(int)x[3]] = x[0];
            barrier(CLK_LOCAL_MEM_FENCE);
            x[1] = at(large, x[2]) + own[get_local_id(0)];
        }";
    with_compilers(|queue| {
        assert_eq!(queue.engine().build(SOURCE)?.kernel("k")?.limits().local_memory(), 60_256);
        Ok(())
    });
}

#[test]
fn printing_a_vector_is_refused_and_not_garbled() {
    with_compilers(|queue| {
        let build =
            |format| queue.engine().build(format!(r#"kernel void k(global float4* x) {{ printf("{format}", *x); }}"#));
        refused(build("x %2.1v4f"), ErrorKind::Unsupported, &["no format for vectors"]);
        build("%%v4f %f").map(drop)
    });
}

/// Nothing runs on the stand-in, so a card that opens fails the known answers. It has no twin, so it needs no compiler for that.
#[test]
fn a_card_that_cannot_open_is_not_the_default_and_opencl_c_says_why_it_cannot_compile() {
    if is_child() {
        let picked = xpu::default_queue().and_then(|queue| {
            if queue.device().backend() == xpu::BackendId::CUDA {
                queue.engine().build("kernel void nothing() {}")?;
            }
            Ok(queue.device().id().to_string())
        });
        return println!("{picked:?} {:?}", xpu::passed_over());
    }
    with_compilers(|_| {
        let second_context = "allows a second one";
        let troubles = [("busy", "compute mode excludes"), ("exclusive", second_context), ("mps", second_context)];
        for (trouble, reason) in troubles.into_iter().chain([("full", second_context), ("", "wrong results")]) {
            let run = |device| {
                run_child(child().envs([("XPU_CUDA_TROUBLE", trouble), ("XPU_DEVICE", device), ("XPU_CACHE", "off")]))
            };
            let said = run("");
            let why_not = if trouble == "busy" { reason } else { "wrong results" };
            assert!(said.contains(r#"Ok("host:cpu:0")"#) && said.contains(why_not), "{trouble}: {said}");
            let said = run("cuda");
            assert!(trouble.is_empty() || (said.contains("Err(") && said.contains(reason)), "{trouble}: {said}");
        }
        Ok(())
    });
}
