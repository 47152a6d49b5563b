//! The habits of Intel's current driver, as the test driver models them and as that driver has them in simulation.

use std::{fs, path::Path};

use xpu_core::{Buffer, ErrorKind, Extensions, MemoryKind, ProductFamily, Queue, QueueOptions, Source};

use crate::{
    harness::{child, is_child, run_child, setup, skip},
    setup::{CURRENT_SIMULATORS, Child, executing_device, first_device, runs_on, words},
};

/// Whether the set-up is one of these. If not, says that the test is skipped.
fn runs_on_any(names: &[&str]) -> bool {
    let runs = names.contains(&&*setup());
    if !runs {
        skip(&format!("it needs `scripts/with-driver` with one of {names:?}"));
    }
    runs
}

fn new_queue() -> Queue {
    first_device().open().unwrap().create_queue().unwrap()
}

#[test]
fn a_queue_can_be_held_again_and_again() {
    if setup().starts_with("sim-") || executing_device().is_some() {
        let queue = new_queue();
        for _ in 0..4 {
            let gate = queue.hold().unwrap();
            // Another library's work can be held back only by the driver, which takes an event.
            queue.with_native((), drop).unwrap();
            gate.open().unwrap();
            queue.finish().unwrap();
        }
    }
}

#[test]
fn a_held_queue_stops_no_other_queue_or_engine_and_no_exit() {
    if is_child() {
        let (held, far) = (new_queue(), new_queue());
        let (near, _gate) = (held.engine().create_queue().unwrap(), held.hold().unwrap());
        let _behind = Buffer::new(&held, MemoryKind::Device, 64).unwrap();
        for queue in [near, far] {
            Buffer::new(&queue, MemoryKind::Device, 64).unwrap().wait().unwrap();
        }
        println!("leaving");
        std::process::exit(0);
    } else if setup().starts_with("sim-") || executing_device().is_some() {
        assert!(run_child(&mut child()).contains("leaving"));
    }
}

#[test]
fn uploads_and_odd_fills_never_make_the_driver_drain_a_list() {
    if is_child() {
        let queue = new_queue();
        // These sizes share a pinned chunk, overflow it, and outgrow it.
        let lens = [3, 1 << 10, 60_000, 30_000, 1 << 20, 3].map(|words: usize| words - words % 3);
        let mut buffers = lens.map(|len| Buffer::new(&queue, MemoryKind::Device, 4 * len).unwrap());
        for round in 0..4u32 {
            for (index, buffer) in (0..).zip(&mut buffers) {
                queue.fill(buffer.span_mut(), b"abcdefghijkl").unwrap();
                let source = vec![round * 10 + index; buffer.len() / 4];
                queue.write_owned(buffer.span_mut(), source).unwrap();
            }
        }
        for (index, buffer) in (0..).zip(&buffers) {
            assert!(words(&queue, buffer).iter().all(|&word| word == 30 + index), "buffer {index}");
        }
        let mut pinned = Buffer::new(&queue, MemoryKind::Host, 12).unwrap();
        queue.copy(pinned.span_mut(), buffers[0].span()).unwrap();
        queue.copy(buffers[0].span_mut(), pinned.span()).unwrap();
        queue.write(buffers[0].span_mut(), &[2; 12]).unwrap();
    } else if runs_on("ze-cpu") {
        assert_eq!(Child::run(&[]).count("drains"), 0);
    }
}

#[test]
fn a_large_fill_takes_the_fast_kernel_and_a_list_offloads_its_copies() {
    if is_child() {
        let queue = first_device().open().unwrap().create_queue_with(&QueueOptions::new().profiling(true)).unwrap();
        let mut buffer = Buffer::new(&queue, MemoryKind::Device, (2 << 20) + 48).unwrap();
        queue.fill(buffer.span_mut(), &7u32.to_ne_bytes()).unwrap();
        // The times cover both pieces. No device fills two megabytes in a microsecond.
        assert!(queue.event().unwrap().times().unwrap().elapsed().as_micros() > 1);
        assert!(words(&queue, &buffer).iter().all(|&word| word == 7));
    } else if runs_on("ze-cpu") {
        let child = Child::run(&[]);
        assert!(child.count("slow_fill_bytes") <= 48);
        assert_eq!(child.count("offloading_lists"), u64::from(setup() == "ze-cpu"));
    }
}

#[test]
fn too_much_local_memory_is_a_failed_build() {
    // Only a current loader passes on the driver's words.
    let has_current_loader = || level_zero_sys::Loader::open().unwrap().zeDriverGetLastErrorDescription.is_some();
    if runs_on_any(&[&CURRENT_SIMULATORS[..], &["ze-cpu"]].concat()) && has_current_loader() {
        let text = "kernel void k(global int* x) { local int l[50000]; l[*x] = 1; barrier(1); *x = l[x[1]]; }";
        let error = first_device().open().unwrap().build(text).unwrap_err();
        assert!(error.kind() == ErrorKind::Build && error.to_string().contains("local memory"), "{error:?}");
    }
}

#[test]
fn the_split_matrix_multiply_is_claimed_where_it_builds() {
    if runs_on("sim-") {
        let text = "__attribute__((intel_reqd_sub_group_size(8))) kernel void k(global int8* x, global int4* a) {
            x[0] = intel_sub_group_i8_i8_split_matrix_mad_k32(a[0], x[1], x[2]);
        }";
        let claimed = first_device().info().extensions().contains(Extensions::INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE);
        assert_eq!(claimed, first_device().info().intel_gpu().unwrap().product_family() == Some(ProductFamily::Dg2));
        assert!(!claimed || first_device().open().unwrap().build(text).and_then(|program| program.kernel("k")).is_ok());
    }
}

#[test]
fn a_hotfix_of_the_driver_or_another_compiler_gets_its_own_cache_entry() {
    if is_child() {
        first_device().open().unwrap().build("kernel void k(global int* x) { *x = 1; }").unwrap();
    } else if runs_on_any(&["ze-cpu"]) {
        let (cache, libraries) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let entries_after = |hotfix: &str| {
            let mut command = child();
            command.env("XPU_CACHE_DIR", cache.path()).env("XPU_ZE_HOTFIX", hotfix);
            run_child(command.env("LD_LIBRARY_PATH", searched_first(libraries.path())));
            fs::read_dir(cache.path()).unwrap().count()
        };
        assert_eq!(["1", "1", "2"].map(entries_after), [1, 1, 2]);
        fs::copy("/usr/lib/x86_64-linux-gnu/libocloc.so", libraries.path().join("libocloc.so")).unwrap();
        assert_eq!(entries_after("2"), 3);
    }
}

fn searched_first(folder: &Path) -> String {
    format!("{}:{}", folder.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default())
}

#[test]
fn without_ocloc_a_current_driver_builds_opencl_c_and_an_old_one_names_the_package() {
    if is_child() {
        let (queue, text) = (new_queue(), "typedef float real; kernel void k(local int* scratch, real a) {}");
        let built = queue.engine().build(Source::from(text).uncached());
        if !CURRENT_SIMULATORS.contains(&&*setup()) {
            return assert!(built.unwrap_err().to_string().contains("install intel-ocloc"));
        }
        let (kernel, scratch) = (built.unwrap().kernel("k").unwrap(), xpu_core::Local::<i32>::new(1));
        // SAFETY: the kernel does nothing.
        unsafe {
            assert!(kernel.launch(&queue, 1, (scratch, 1u32)).unwrap_err().to_string().contains("real is float"));
            kernel.launch(&queue, 1, (scratch, 1f32)).unwrap();
        }
        assert!(queue.engine().build("kernel void k() { oops; }").unwrap_err().build_log().unwrap().contains("oops"));
    } else if runs_on("sim-") {
        // The search for a library ends at the first file of its name. The loader's checks refuse the driver's format.
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("libocloc.so"), "").unwrap();
        run_child(
            child().env("LD_LIBRARY_PATH", searched_first(folder.path())).env_remove("ZE_ENABLE_VALIDATION_LAYER"),
        );
    }
}
