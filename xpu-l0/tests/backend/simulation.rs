//! Intel's own driver with no GPU, behind the validation layer. It proves the calls, and moves no byte.

use xpu_core::{Binary, Buffer, Local, MemoryKind, NdRange, QueueOptions, Source};

use crate::{
    harness::{is_child, setup},
    setup::{CURRENT_SIMULATORS, Child, devices_and_tiles, first_device, runs_on, spirv_module},
};

const SCALE: &str = "kernel void scale(global uint* x, local uint* scratch, uint factor) {
    scratch[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = scratch[0] * factor;
}";

#[test]
fn every_device_and_tile_takes_every_call() {
    if !runs_on("sim-") {
        return;
    }
    for device in devices_and_tiles() {
        let engine = device.open().unwrap();
        let queue = engine.create_queue().unwrap();
        let timed = engine.create_queue_with(&QueueOptions::new().profiling(true)).unwrap();
        let scale = engine.build(Source::new().opencl_c(SCALE).uncached()).unwrap().kernel("scale").unwrap();
        let store = engine.build(Source::new().spirv(&spirv_module()).spec_constant(5, 9u32).uncached()).unwrap();
        let limits = scale.limits();
        assert!(
            limits.max_work_group_size() >= 256 && [8, 16, 32, 64].contains(&limits.preferred_multiple()),
            "{limits:?}"
        );
        for kind in [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host] {
            let [mut first, mut second] = [(); 2].map(|()| Buffer::new(&queue, kind, 3 << 12).unwrap());
            queue.write(first.span_mut(), &[1; 3 << 12]).unwrap();
            [1, 2, 3, 4, 12, 16]
                .iter()
                .for_each(|&len| queue.fill(first.span_mut(), &b"0123456789abcdef"[..len]).unwrap());
            queue.prefetch(first.span()).unwrap();
            let (scratch, range) = (Local::<u32>::new(1024), NdRange::from(1024));
            // SAFETY: each launch stays within the 3,072 words of its buffer.
            unsafe {
                scale.launch_untyped(&queue, range, (&mut first, scratch, 2u32)).unwrap();
                scale.launch_untyped(&timed, range.with_local(64).with_offset(7), (&mut first, scratch, 2u32)).unwrap();
                store.kernel("store").unwrap().launch_untyped(&queue, 1, (&mut second,)).unwrap();
            }
            timed.copy(second.span_mut(), first.span()).unwrap();
            queue.hold().unwrap().open().unwrap();
            queue.read(&mut [0; 3 << 12], second.span()).unwrap();
        }
        timed.finish().unwrap();
    }
}

#[test]
fn the_driver_gives_more_than_4_gib_at_once() {
    if runs_on("sim-dg2") {
        let engine = first_device().open().unwrap();
        assert!(engine.device().info().max_allocation() < Some(4 << 30));
        let buffer = Buffer::new(&engine.create_queue().unwrap(), MemoryKind::Device, (4 << 30) + 4096).unwrap();
        buffer.wait().unwrap();
    }
}

#[test]
fn options_for_the_source_do_not_upset_the_module() {
    if runs_on("sim-") {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("value.h"), "#define VALUE (BASE + EXTRA)").unwrap();
        let text = "#include \"value.h\"\nkernel void k(global float* x) { *x = work_group_reduce_add(*x) / VALUE; }";
        let source = Source::new().opencl_c(text).include_dir(folder.path()).define("BASE", 1);
        let source = source.option("-DEXTRA=2 -cl-std=CL2.0 -cl-fast-relaxed-math -Werror");
        first_device().open().unwrap().build(source).unwrap().kernel("k").unwrap();
    }
}

#[test]
fn a_log_has_the_warnings_and_hides_no_error_behind_one() {
    if runs_on("sim-") {
        let engine = first_device().open().unwrap();
        let build = |text: &str| engine.build(Source::new().opencl_c(text).uncached());
        assert_eq!(build("kernel void k() {}").unwrap().build_log().unwrap(), "");
        assert!(build("#warning careful\nkernel void k() {}").unwrap().build_log().unwrap().contains("careful"));
        assert!(
            build("#warning careful\nkernel void k() { oops; }").unwrap_err().build_log().unwrap().contains("oops")
        );
    }
}

#[test]
fn systolic_built_ins_compile() {
    if runs_on("sim-dg2") {
        let text = "__attribute__((intel_reqd_sub_group_size(8)))
            kernel void k(global int* x) { x[0] = intel_sub_group_i8_i8_matrix_mad_k32(x[1], vload8(1, x), x[2]); }";
        first_device().open().unwrap().build(Source::new().opencl_c(text).uncached()).unwrap().kernel("k").unwrap();
    }
}

#[test]
fn a_failed_build_does_not_crash_a_loader_that_wraps_handles() {
    let log_of_failure = || {
        let engine = first_device().open().unwrap();
        engine.build(Source::new().spirv(&spirv_module()).uncached()).unwrap();
        // SAFETY: Intel's driver refuses bytes that begin as none of its formats do.
        let source = unsafe { Source::new().binary(Binary::from_native(vec![b'?'; 256])) };
        engine.build(source).unwrap_err().build_log().unwrap().to_owned()
    };
    if is_child() {
        // No loader needs to wrap a current driver's handles.
        assert_eq!(log_of_failure().contains("several drivers"), !CURRENT_SIMULATORS.contains(&&*setup()));
    } else if runs_on("sim-") {
        assert!(!log_of_failure().contains("several drivers"));
        Child::run(&[("ZE_ENABLE_LOADER_INTERCEPT", "1")]);
    }
}

#[test]
fn an_affinity_mask_shows_one_device_at_index_0() {
    let selectors = || xpu_l0::backend().devices().iter().map(|device| device.id().to_string()).collect::<Vec<_>>();
    if is_child() {
        assert_eq!(selectors(), ["level-zero:gpu:0"]);
    } else if runs_on("sim-pvc") {
        assert_eq!(selectors(), ["level-zero:gpu:0", "level-zero:gpu:1"]);
        Child::run(&[("ZE_AFFINITY_MASK", "1")]);
    }
}
