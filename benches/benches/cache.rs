//! What `Engine::build` takes in a new process, with an empty cache folder and with a warm one.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use criterion::SamplingMode;
use xpu::prelude::*;

const SOURCE: &str = "kernel void axpy(global float* y, global const float* x, float a) {
    y[get_global_id(0)] += SALT * 0 + a * x[get_global_id(0)];
}";

/// The salt keeps a driver's own cache from helping.
fn build_here(salt: &str) -> xpu::Result<()> {
    let queue = &xpu::default_queue()?;
    let start = Instant::now();
    let axpy = queue.engine().build(Source::from(SOURCE).define("SALT", salt))?.kernel("axpy")?;
    println!("{}", start.elapsed().as_nanos());
    let (mut y, x) = (UsmVec::filled(queue, 1, 1f32)?, UsmVec::filled(queue, 1, 3f32)?);
    // SAFETY: one item touches element 0 of each.
    unsafe { axpy.launch(queue, 1, (&mut y, &x, 2f32)) }?;
    let is_simulated = std::env::var("XPU_TEST_DRIVER").is_ok_and(|name| name.starts_with("sim-"));
    assert!(y.get(0)? == 7.0 || is_simulated);
    Ok(())
}

fn build_in_child(folder: &Path, salt: u32) -> Duration {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.env("XPU_CACHE_DIR", folder).env("XPU_BENCH_SALT", salt.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Duration::from_nanos(String::from_utf8_lossy(&output.stdout).lines().find_map(|line| line.parse().ok()).unwrap())
}

fn main() -> xpu::Result<()> {
    if let Ok(salt) = std::env::var("XPU_BENCH_SALT") {
        return build_here(&salt);
    }
    if benches::queue().device().backend() == xpu::BackendId::HOST {
        println!("skipped: the host backend compiles nothing");
        return Ok(());
    }
    let (mut criterion, folder) = (benches::criterion(), tempfile::tempdir().unwrap());
    let mut group = criterion.benchmark_group("cache/build");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).measurement_time(Duration::from_millis(1));
    group.bench_function("first_process", |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| build_in_child(folder.path(), fastrand::u32(1..))).sum());
    });
    build_in_child(folder.path(), 0);
    group.bench_function("second_process", |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| build_in_child(folder.path(), 0)).sum());
    });
    group.finish();
    criterion.final_summary();
    Ok(())
}
