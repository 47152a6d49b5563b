//! The CUDA backend beside CUDA C++, as a table. Both run in this process and take turns. It needs `nvcc` and cuBLAS.

mod gemm;

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use benches::turns::{compare, print_row};
use libloading::Library;
use xpu::{BackendId, ComputeCapability, Result, prelude::*};

const SOURCE: &str = "kernel void add(global uint* sum, global const uint* a, global const uint* b, uint n) {
    size_t i = get_global_id(0);
    sum[i] = a[i] + b[i] + n;
}";
/// The calls in one turn.
const COUNT: u32 = 1000;
const LARGE: usize = 1 << 30;

/// Element 0 of `sum` becomes `n`, since the inputs are zeros.
fn add(
    kernel: &Kernel,
    queue: &Queue,
    sum: UsmSliceMut<'_, u32>,
    inputs: [UsmSlice<'_, u32>; 2],
    n: u32,
) -> Result<()> {
    // SAFETY: one item touches element 0 of each, and none is empty.
    unsafe { kernel.launch(queue, 1, (sum, inputs[0], inputs[1], n)) }
}

#[xpu::kernel]
fn add_in_rust(#[item] sum: &mut u32, #[item] a: u32, #[item] b: u32, n: u32) {
    *sum = a + b + n;
}

fn launches(queue: &Queue, peer: &Library) -> Result<()> {
    let theirs = |name: &str| {
        // SAFETY: each of these loops has this type.
        let run = unsafe { *peer.get::<extern "C" fn(u32) -> u32>(name.as_bytes()).unwrap() };
        move || assert_eq!(run(COUNT), COUNT - 1)
    };
    let zeros = || UsmVec::<u32>::zeroed(queue, 1024);
    let (kernel, mut sum, a, b) = (queue.engine().build(SOURCE)?.kernel("add")?, zeros()?, zeros()?, zeros()?);
    let ends_with = |sum: &UsmVec<u32>, index, last| sum.get(index).map(|value| assert_eq!(value, last));
    let launch = |sum: &mut UsmVec<u32>, n| add(&kernel, queue, sum.view_mut(), [a.view(), b.view()], n);
    let (last, plan) = (COUNT - 1, (41, COUNT));

    let whole = || (0..COUNT).try_for_each(|n| launch(&mut sum, n)).and(ends_with(&sum, 0, last));
    compare("Checked launch, four arguments", plan, whole, theirs("launch"))?;
    let on_views = || {
        for (at, n) in (1..).zip(0..COUNT) {
            add(&kernel, queue, sum.slice_mut(at..)?, [a.slice(at..)?, b.slice(at..)?], n)?;
        }
        ends_with(&sum, COUNT as usize, last)
    };
    compare("The same on new views", plan, on_views, theirs("launch"))?;
    let and_read = || (0..COUNT).try_for_each(|n| launch(&mut sum, n).and(ends_with(&sum, 0, n)));
    compare("A launch and a 4-byte read", (21, COUNT), and_read, theirs("launch_and_read"))?;
    let temporaries = || {
        for n in 0..COUNT {
            let mut block = UsmVec::unfilled(queue, 1024)?;
            launch(if n < last { &mut block } else { &mut sum }, n)?;
        }
        ends_with(&sum, 0, last)
    };
    compare("Make, use and drop a temporary, beside `cudaMallocAsync`", plan, temporaries, theirs("temporary"))?;

    for (name, step) in [("A launch in a repeated batch", 0), ("The same with a new scalar in each", 1)] {
        let mut base = 0;
        let batch = || {
            base += step;
            queue.batch(|| (base..base + COUNT).try_for_each(|n| launch(&mut sum, n)))?;
            ends_with(&sum, 0, base + last)
        };
        compare(&format!("{name}, beside a fixed graph"), plan, batch, theirs("replay"))?;
    }
    let firsts = [a.slice(..1)?, b.slice(..1)?];
    let mut in_rust = || {
        queue.batch(|| {
            (0..COUNT).try_for_each(|n| add_in_rust::launch(queue, sum.slice_mut(..1)?, firsts[0], firsts[1], n))
        })?;
        ends_with(&sum, 0, last)
    };
    compare("A Rust kernel's launch in a repeated batch, beside a fixed graph", plan, &mut in_rust, theirs("replay"))?;
    if queue.device().info().compute_capability() >= Some(ComputeCapability::new(9, 0)) {
        compare("The same, beside one whose launches overlap", plan, in_rust, theirs("replay_overlapped"))?;
    }
    let program = |index| queue.engine().build(Source::from(SOURCE).define("INDEX", index))?.kernel("add");
    let (kernels, mut random) = ([kernel.clone(), program(1)?, program(2)?], fastrand::Rng::with_seed(1));
    let mut shuffled = |sum: &mut UsmVec<u32>| {
        (0..COUNT).try_for_each(|n| add(&kernels[random.usize(..3)], queue, sum.view_mut(), [a.view(), b.view()], n))
    };
    let never_again = || queue.batch(|| shuffled(&mut sum)).and(ends_with(&sum, 0, last));
    compare("A launch in a batch that never repeats", plan, never_again, theirs("launch"))
}

/// An upload counts until the bytes are on the device.
fn transfers(queue: &Queue, peer: &Library) -> Result<()> {
    // SAFETY: these are the functions' types.
    let (upload, download) = unsafe {
        let upload = *peer.get::<unsafe extern "C" fn(*const u8, usize)>(b"upload").unwrap();
        (upload, *peer.get::<unsafe extern "C" fn(*mut u8, usize)>(b"download").unwrap())
    };
    let (mut source, mut ours, mut theirs) = (vec![0; LARGE], vec![1; LARGE], vec![2; LARGE]);
    fastrand::Rng::with_seed(1).fill(&mut source);
    for bytes in [2, 12, 16, 20, 22, 24, 26, 30].map(|power| 1usize << power) {
        let (source, ours, theirs) = (&source[..bytes], &mut ours[..bytes], &mut theirs[..bytes]);
        let (mut vec, calls) = (UsmVec::<u8>::zeroed(queue, bytes)?, ((8 << 20) / bytes).clamp(1, 200) as u32);
        let (unit, shift) =
            [("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0)].into_iter().find(|unit| bytes >> unit.1 > 0).unwrap();
        let (size, plan) = (format!("{} {unit}", bytes >> shift), (if bytes == LARGE { 3 } else { 21 }, calls));
        let up = || (0..calls).try_for_each(|_| vec.copy_from_slice(source).and(queue.finish()));
        // SAFETY: the peer has room for the largest size.
        let their_up = || (0..calls).for_each(|_| unsafe { upload(source.as_ptr(), bytes) });
        compare(&format!("Upload {size}"), plan, up, their_up)?;
        let down = || (0..calls).try_for_each(|_| vec.copy_to_slice(ours));
        // SAFETY: as above.
        let their_down = || (0..calls).for_each(|_| unsafe { download(theirs.as_mut_ptr(), bytes) });
        compare(&format!("Download {size}"), plan, down, their_down)?;
        assert!(ours == source && theirs == source);
    }
    Ok(())
}

/// What `peer.cu` does as a program.
fn first_result() -> Result<()> {
    let queue = &xpu::default_queue()?;
    let (kernel, zero) = (queue.engine().build(SOURCE)?.kernel("add")?, UsmVec::zeroed(queue, 1)?);
    let mut sum = UsmVec::zeroed(queue, 1)?;
    (0..8).try_for_each(|n| add(&kernel, queue, sum.view_mut(), [zero.view(); 2], n))?;
    println!("{}", sum.get(0)?);
    Ok(())
}

fn seconds_to_first_result(program: &Path) -> f64 {
    let start = Instant::now();
    let mut child = Command::new(program).arg("--first-result").stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let seconds = start.elapsed().as_secs_f64();
    assert!(child.wait().unwrap().success() && line.unwrap().unwrap() == "7");
    seconds
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--first-result") {
        return first_result();
    }
    let queue = &benches::queue();
    if queue.device().backend() != BackendId::CUDA {
        println!("skipped: the device is not a CUDA one");
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let (program, peer) = (folder.path().join("peer"), benches::cuda::load(include_str!("peer.cu"), &[]));
    benches::cuda::build(include_str!("peer.cu"), &[], &program);
    // SAFETY: the library has functions of these types.
    unsafe {
        peer.get::<extern "C" fn(usize)>(b"start").unwrap()(LARGE);
        peer.get::<extern "C" fn()>(b"keep_pool_memory").unwrap()();
    }

    println!("\n| Operation | xpu | CUDA C++ | xpu's speed |\n|---|---|---|---|");
    launches(queue, peer)?;
    transfers(queue, peer)?;
    gemm::products(queue)?;
    let programs = [std::env::current_exe().unwrap(), program];
    let starts: Vec<_> = (0..7).map(|_| programs.each_ref().map(|program| seconds_to_first_result(program))).collect();
    print_row("From a new process to its first result, with a warm cache", &starts);
    Ok(())
}
