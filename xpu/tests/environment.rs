//! What a process reads once from its environment, and what happens at its start and end. Each test runs children.

mod support;

use std::{fs, path::Path, sync::Barrier, thread};

use support::*;
use xpu::{BackendId, DeviceKind, MemoryKind, alloc::Pool, prelude::*};

const SOURCE: &str = "kernel void scale(global float* x, float by) { x[get_global_id(0)] *= by * FACTOR; }";

/// Builds, launches and checks, on the default device.
fn work(queue: &Queue, factor: f32) -> xpu::Result<()> {
    let on_host = move |_: &NdRange, x: &mut [f32], by: f32| x.iter_mut().for_each(|x| *x *= by * factor);
    let source = Source::from(SOURCE).define("FACTOR", factor).host_kernel("scale", on_host);
    let (scale, mut x) = (queue.engine().build(source)?.kernel("scale")?, UsmVec::from_slice(queue, &[1f32; 64])?);
    // SAFETY: item i touches element i.
    unsafe {
        refused(scale.launch(queue, 64, (&mut x, 2u32)), xpu::ErrorKind::ArgumentMismatch, &["float"]);
        scale.launch(queue, 64, (&mut x, 2f32))?;
    }
    assert_eq!(x.try_clone()?.to_vec()?, [2.0 * factor; 64]);
    Ok(())
}

fn child_on(device: &Device) -> std::process::Command {
    let mut command = child();
    command.env("XPU_DEVICE", device.id().to_string());
    command
}

#[test]
fn eight_threads_that_discover_at_once_get_the_same_list() {
    let list = || format!("devices: {:?}", xpu::devices());
    if is_child() {
        let start = Barrier::new(8);
        let discover = || (start.wait(), list()).1;
        let lists = thread::scope(|scope| [(); 8].map(|()| scope.spawn(discover)).map(|thread| thread.join().unwrap()));
        assert!(lists.iter().all(|other| *other == lists[0]));
        return println!("{}", lists[0]);
    }
    for _ in 0..3 {
        assert!(run_child(&mut child()).contains(&list()));
    }
}

#[test]
fn xpu_device_picks_a_device_or_says_what_exists() {
    if is_child() {
        return match xpu::default_queue() {
            Ok(queue) => println!("picked {};", queue.device().id()),
            Err(error) => println!("{error}"),
        };
    }
    let with = |selector: &str| run_child(child().env("XPU_DEVICE", selector));
    let all = xpu::devices();
    let first = |kind| all.iter().find(|device| device.info().kind() == kind);
    let discrete = all.iter().find(|device| device.info().is_discrete_gpu());
    let best = discrete.or(first(DeviceKind::Gpu)).unwrap_or(&all[0]);
    // Neither a simulation nor the stand-in for CUDA executes, so those are passed over.
    let best = if setup().starts_with("sim-") || setup() == "cuda-stub" { &xpu::host::device() } else { best };
    assert!(with("").contains(&format!("picked {};", best.id())));
    assert!(with(" Host ").contains("picked host:cpu:0;"));
    assert!(with("CPU").contains(&format!("picked {};", first(DeviceKind::Cpu).unwrap().id())));
    assert_eq!(with("cuda").contains("without xpu's `cuda` feature"), cfg!(not(feature = "cuda")));
    for (selector, cause) in
        [("metal", "backends are"), ("host:gpu", "no device"), ("opencl:cpu:9", "no device"), ("host:0", "kind")]
    {
        let said = with(selector);
        assert!([selector, cause, "XPU_DEVICE", "Available", "host:cpu:0"].iter().all(|w| said.contains(w)), "{said}");
    }
}

#[test]
fn a_missing_driver_is_a_readable_status() {
    if is_child() {
        xpu::backends().iter().for_each(|backend| println!("{}: {:?}", backend.id(), backend.status()));
        return work(&xpu::default_queue().unwrap(), 1.0).unwrap();
    }
    let hidden =
        [("OCL_ICD_VENDORS", "/dev/null"), ("ZE_ENABLE_ALT_DRIVERS", "/dev/null"), ("CUDA_VISIBLE_DEVICES", "-1")];
    let said = run_child(child().envs(hidden).env_remove("OCL_ICD_FILENAMES").env_remove("XPU_DEVICE"));
    for backend in [BackendId::OPENCL, BackendId::LEVEL_ZERO] {
        let status = said.lines().find(|line| line.contains(&format!("{backend}: Err(Unavailable"))).expect(&said);
        assert!(status.contains("install") || status.contains("feature"), "{status}");
    }
}

#[test]
fn a_process_may_exit_with_work_in_flight() {
    if is_child() {
        let queue = xpu::default_queue().unwrap();
        let mut values = UsmVec::filled(&queue, 1 << 20, 1u32).unwrap();
        let _gate = (!is_oclgrind(queue.device())).then(|| queue.hold().unwrap());
        values.resize(2 << 20, 2).unwrap();
        println!("leaving");
        std::process::exit(0);
    }
    each_device(|device| assert!(run_child(&mut child_on(device)).contains("leaving")));
}

#[test]
fn forgotten_handles_free_nothing_and_stop_only_a_gates_own_queue() {
    if is_child() {
        let queue = xpu::default_queue().unwrap();
        let held = queue.engine().create_queue().unwrap();
        let gate = (!is_oclgrind(queue.device())).then(|| held.hold().unwrap());
        let (pool, mut values) = (Pool::of(queue.engine(), MemoryKind::Device).unwrap(), UsmVec::new(&queue).unwrap());
        values.resize(1000, 1u32).unwrap();
        let block = pool.allocate(&queue, 4096).unwrap();
        let in_use = pool.statistics().bytes_in_use();
        std::mem::forget((gate, held, block, values));
        work(&queue, 1.0).unwrap();
        return assert_eq!(pool.statistics().bytes_in_use(), in_use);
    }
    each_device(|device| drop(run_child(&mut child_on(device))));
}

#[test]
fn the_timeline_is_chrome_trace_json_by_queue() {
    if is_child() {
        let queue = xpu::default_queue().unwrap();
        return [&queue, &queue.engine().create_queue().unwrap()].into_iter().for_each(|q| work(q, 1.0).unwrap());
    }
    each_device(|device| {
        let file = tempfile::NamedTempFile::new().unwrap();
        run_child(child_on(device).env("XPU_TIMELINE", file.path()));
        let trace: serde_json::Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        for queue in [1, 2] {
            let row: Vec<_> = events.iter().filter(|event| event["ph"] == "X" && event["tid"] == queue).collect();
            let names: Vec<_> =
                row.iter().map(|event| event["name"].as_str().unwrap()).filter(|n| *n != "fill").collect();
            assert_eq!(names, ["upload", "scale", "copy", "download"]);
            assert!(row.is_sorted_by_key(|event| event["ts"].as_f64().unwrap()));
            assert!(row.iter().all(|event| event["dur"].as_f64().unwrap() >= 0.0));
        }
        assert!(events.iter().any(|event| event["name"] == "fill"));
        assert!(events.iter().any(|event| event["args"]["name"] == device.to_string()));

        let failed = child_on(device).env("XPU_TIMELINE", file.path().join("below-a-file")).output().unwrap();
        assert!(String::from_utf8_lossy(&failed.stderr).contains("cannot write XPU_TIMELINE="));
    });
}

#[test]
fn the_timeline_shows_a_batch_around_its_commands() {
    if is_child() {
        let queue = xpu::default_queue().unwrap();
        let mut values = UsmVec::filled(&queue, 8, 1u32).unwrap();
        queue.batch(|| values.fill(2).and(queue.batch(|| values.fill(3)))).unwrap();
        queue.batch(|| Ok(())).unwrap();
        return queue.finish().unwrap();
    }
    each_device(|device| {
        let file = tempfile::NamedTempFile::new().unwrap();
        run_child(child_on(device).env("XPU_TIMELINE", file.path()));
        let trace: serde_json::Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        let events: Vec<_> =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
        let [.., first, last, batch] = events[..] else { panic!("{trace}") };
        assert_eq!(
            [&first["name"], &last["name"], &batch["name"], &batch["ts"]],
            [&"fill".into(), &"fill".into(), &"batch".into(), &first["ts"]]
        );
        let end = |event: &serde_json::Value| event["ts"].as_f64().unwrap() + event["dur"].as_f64().unwrap();
        assert!((end(batch) - end(last)).abs() < 0.01, "{trace}");
    });
}

/// Each entry's identity on disk, which changes when it is written again.
#[cfg(unix)]
fn entries(folder: &Path) -> Vec<(std::path::PathBuf, u64)> {
    use std::os::unix::fs::DirEntryExt;
    let mut entries: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).map(|e| (e.path(), e.ino())).collect();
    entries.sort();
    entries
}

#[test]
#[cfg(unix)]
fn learnt_types_are_cached_even_where_a_large_programs_binary_is_left_to_the_driver() {
    if is_child() {
        let (queue, count) = (xpu::default_queue().unwrap(), std::env::var("KERNELS").unwrap().parse().unwrap());
        let kernels: String = (0..count).map(|i: u32| format!("kernel void k{i}(real a) {{}}")).collect();
        let kernel = queue.engine().build(format!("typedef float real; {kernels}")).unwrap().kernel("k0").unwrap();
        // SAFETY: the kernel does nothing.
        return refused(unsafe { kernel.launch(&queue, 1, (1u32,)) }, xpu::ErrorKind::ArgumentMismatch, &["is float"]);
    }
    if setup() == "cuda-stub" {
        return skip("it needs a compiler");
    }
    for (device, count) in devices().iter().filter(|device| !is_host(device)).flat_map(|d| [(d, 1), (d, 8)]) {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), child_on(device));
        run_child(
            command.env("XPU_CACHE_DIR", folder.path()).env("KERNELS", count.to_string()).env_remove("XPU_CACHE"),
        );
        let stored = entries(folder.path());
        run_child(&mut command);
        assert_eq!((stored.len(), entries(folder.path())), (1, stored.clone()), "learning again would write");
        let binary = xpu::Binary::from_bytes(&fs::read(&stored[0].0).unwrap()).unwrap();
        assert!(setup().is_empty() || binary.native().is_empty() == (count == 8 && setup().starts_with("pocl")));
    }
}

#[test]
#[cfg(unix)]
fn the_disk_cache_serves_a_second_process_and_any_fault_only_costs_a_build() {
    if is_child() {
        return work(&xpu::default_queue().unwrap(), std::env::var("FACTOR").unwrap().parse().unwrap()).unwrap();
    }
    if devices().iter().all(is_host) {
        skip("it needs a driver");
    } else if setup() == "cuda-stub" {
        return skip("it needs a kernel to run");
    }
    for device in devices().iter().filter(|device| !is_host(device)) {
        let folder = tempfile::tempdir().unwrap();
        let command = |folder: &Path, factor: &str| {
            let mut command = child_on(device);
            command.env("XPU_CACHE_DIR", folder).env("FACTOR", factor).env_remove("XPU_CACHE");
            command
        };
        run_child(command(folder.path(), "1").env("XPU_CACHE", "OFF"));
        assert_eq!(entries(folder.path()), []);

        thread::scope(|scope| {
            for mut racer in [command(folder.path(), "1"), command(folder.path(), "1")] {
                scope.spawn(move || run_child(&mut racer));
            }
        });
        let stored = entries(folder.path());
        assert_eq!(stored.len(), 1);
        run_child(&mut command(folder.path(), "1"));
        assert_eq!(entries(folder.path()), stored, "a hit writes nothing");

        let whole = fs::read(&stored[0].0).unwrap();
        fs::write(&stored[0].0, &whole[..whole.len() / 2]).unwrap();
        run_child(&mut command(folder.path(), "1"));
        assert!(xpu::Binary::from_bytes(&fs::read(&stored[0].0).unwrap()).is_ok());

        run_child(&mut command(folder.path(), "3"));
        assert_eq!(entries(folder.path()).len(), 2);
        // Not even root can make a folder below a file.
        run_child(&mut command(&stored[0].0.join("cache"), "3"));
    }
}

#[test]
fn xpu_memory_route_picks_an_opencl_route_or_says_what_there_is() {
    if is_child() {
        return println!("route {:?};", xpu::default_engine().map(|engine| engine.memory_route()));
    }
    each_device(|device| {
        let with = |route: &str| run_child(child_on(device).env("XPU_MEMORY_ROUTE", route));
        if device.backend() != BackendId::OPENCL {
            return assert!(with("buffers").contains("route Ok(Usm);"));
        }
        assert!(with(" Buffers ").contains("route Ok(Buffers);") && with("pointers").contains("usm, fine-svm"));
        let has_it = device.memory_routes().contains(&xpu::MemoryRoute::CoarseSvm);
        assert!(with("coarse-svm").contains(if has_it { "route Ok(CoarseSvm);" } else { "XPU_MEMORY_ROUTE: " }));
    });
}
