//! What the kernel language costs: the ray tracer, math functions and row kernels beside CUDA C++ or rayon, iterator chains
//! beside index loops, and a first launch. The sides take turns, and their results are compared.

#[path = "../../xpu/examples/raytrace/scene.rs"]
mod scene;
#[allow(clippy::all, reason = "it is linted as `scene`")]
mod plain_scene {
    include!(concat!(env!("OUT_DIR"), "/plain_scene.rs"));
}

use std::{process::Command, time::Instant};

use benches::turns;
use rayon::prelude::*;
use xpu::{BackendId, KernelArgs, Numeric, Result, prelude::*};

#[xpu::kernel]
fn rmsnorm(group: &mut Group, #[row] out: &mut [f32], #[row] x: &[f32], gain: &[f32]) {
    let scale = (group.sum(x.len(), |i| x[i] * x[i]) / x.len() as f32 + 1e-5).rsqrt();
    group.update(out, |i, _| x[i] * scale * gain[i]);
}

#[xpu::kernel]
fn softmax(group: &mut Group, #[row] out: &mut [f32], #[row] x: &[f32]) {
    let most = group.max(x.len(), |i| x[i]);
    let scale = group.sum(x.len(), |i| (x[i] - most).exp()).recip();
    group.update(out, |i, _| (x[i] - most).exp() * scale);
}

#[xpu::kernel]
fn repeated(#[item] value: &mut f32, rounds: u32, function: impl Fn(f32) -> f32) {
    let (mut x, mut sum) = (*value, 0.0);
    for _ in 0..rounds {
        (sum, x) = (sum + function(x), x + 0.001);
    }
    *value = sum;
}

#[xpu::kernel]
fn dot_by_chain(#[item] y: &mut f32, #[row] w: &[f32], x: &[f32]) {
    *y = w.iter().zip(x).map(|(w, x)| w * x).sum();
}

#[xpu::kernel]
#[allow(clippy::needless_range_loop, reason = "it is the peer of a chain")]
fn dot_by_index(#[item] y: &mut f32, #[row] w: &[f32], x: &[f32]) {
    let mut sum = -0.0;
    for i in 0..w.len() {
        sum += w[i] * x[i];
    }
    *y = sum;
}

#[xpu::kernel]
fn rises_by_chain(#[item] y: &mut f32, #[row] w: &[f32], x: &[f32]) {
    *y = x.windows(2).enumerate().filter(|(_, pair)| pair[1] > pair[0] * w[0]).map(|(i, _)| i as u32).sum::<u32>()
        as f32;
}

#[xpu::kernel]
fn rises_by_index(#[item] y: &mut f32, #[row] w: &[f32], x: &[f32]) {
    let mut sum = 0;
    for i in 0..x.len() - 1 {
        if x[i + 1] > x[i] * w[0] {
            sum += i as u32;
        }
    }
    *y = sum as f32;
}

/// Each side starts from the same vector, and their first results must agree on average to this relative error.
fn compare<T: Numeric>(
    (name, start, tolerance): (&str, &UsmVec<T>, f64),
    ours: impl Fn(&mut UsmVec<T>) -> Result<()>,
    theirs: impl Fn(&mut UsmVec<T>) -> Result<()>,
) -> Result<()> {
    let (mut own, mut other, begun) = (start.try_clone()?, start.try_clone()?, Instant::now());
    ours(&mut own).and(theirs(&mut other))?;
    let pairs = own.to_vec()?.into_iter().zip(other.to_vec()?).map(|(a, b)| (a.to_f64(), b.to_f64()));
    let (gap, size) = pairs.fold((0.0, 0.0), |(gap, size), (a, b)| (gap + (a - b).abs(), size + b.abs()));
    assert!(gap <= tolerance * size && size > 0.0, "{name}: {gap} of {size}, after {:?}", begun.elapsed());
    let turn = |side: &dyn Fn(&mut UsmVec<T>) -> Result<()>, out: &mut UsmVec<T>, calls: u32| {
        out.copy_from(start).and_then(|()| out.wait())?;
        let begun = Instant::now();
        (0..calls).try_for_each(|_| side(out)).and_then(|()| out.wait())?;
        Result::<_>::Ok(begun.elapsed().as_secs_f64() / f64::from(calls))
    };
    // A function's loop would take its own results as inputs.
    let calls = if name.contains("loop of") { 1 } else { (4e-3 / turn(&ours, &mut own, 1)?).ceil() as u32 };
    let times = (0..21).map(|_| Ok([turn(&ours, &mut own, calls)?, turn(&theirs, &mut own, calls)?]));
    times.collect::<Result<Vec<_>>>().map(|times| turns::print_row(name, &times))
}

fn numbers(queue: &Queue, len: usize) -> Result<UsmVec<f32>> {
    let mut random = fastrand::Rng::with_seed(1);
    UsmVec::from_iter(queue, (0..len).map(|_| random.f32() + 1.0))
}

fn chains(queue: &Queue, elements: usize) -> Result<()> {
    for width in [7, 100, 1024] {
        let (rows, x) = (elements / width, numbers(queue, width)?);
        let (w, y) = (numbers(queue, rows * width)?, UsmVec::zeroed(queue, rows)?);
        let w = w.rows(width)?;
        let name = |work| format!("{work} of {rows} rows of {width}: chain; index loop");
        compare(
            (&name("Products"), &y, 0.0),
            |y| dot_by_chain::launch(queue, y, w, &x),
            |y| dot_by_index::launch(queue, y, w, &x),
        )?;
        compare(
            (&name("Rises"), &y, 0.0),
            |y| rises_by_chain::launch(queue, y, w, &x),
            |y| rises_by_index::launch(queue, y, w, &x),
        )?;
    }
    Ok(())
}

fn render(
    queue: &Queue,
    bytes: &mut UsmVec<u8>,
    spheres: &UsmVec<scene::Sphere>,
    [width, height, samples]: [u32; 3],
) -> Result<()> {
    scene::render::launch(queue, bytes.view_mut().cast()?, spheres, scene::Camera { width, height, samples })
}

fn beside_cuda(queue: &Queue) -> Result<()> {
    let peers = queue.engine().build(Source::new().cuda_c(include_str!("language.cu")))?;
    fn run(peer: &Kernel, queue: &Queue, [items, block]: [usize; 2], args: impl KernelArgs) -> Result<()> {
        // SAFETY: each caller passes the sizes that the peer was written for.
        unsafe { peer.launch_untyped(queue, NdRange::from(items).with_local(block), args) }
    }
    let (spheres, peer) = (UsmVec::from_vec(queue, scene::spheres())?, peers.kernel("render")?);
    for camera @ [width, height, samples] in [[1920, 1080, 16], [384, 217, 4]] {
        let (name, pixels) = (format!("raytrace, {width} × {height} × {samples}"), (width * height) as usize);
        compare(
            (&name, &UsmVec::zeroed(queue, 3 * pixels)?, 0.02),
            |bytes| render(queue, bytes, &spheres, camera),
            |bytes| run(&peer, queue, [pixels, 128], (bytes, &spheres, spheres.len() as i32, camera)),
        )?;
    }
    let (x, gain) = (numbers(queue, 1 << 24)?, numbers(queue, 4096)?);
    for rows in [4096, 333, 1] {
        let (x, [first, second]) =
            (UsmVec::from_view(queue, x.slice(..rows * 4096)?)?, ["rmsnorm", "softmax"].map(|name| peers.kernel(name)));
        let (first, second, range) = (first?, second?, [256 * rows, 256]);
        compare(
            (&format!("rmsnorm of {rows} rows of 4,096"), &x, 1e-6),
            |out| rmsnorm::launch(queue, out.rows_mut(4096)?, x.rows(4096)?, &gain),
            |out| run(&first, queue, range, (out, &x, &gain)),
        )?;
        compare(
            (&format!("softmax of {rows} rows of 4,096"), &x, 1e-6),
            |out| softmax::launch(queue, out.rows_mut(4096)?, x.rows(4096)?),
            |out| run(&second, queue, range, (out, &x)),
        )?;
    }
    macro_rules! loops {
        ($($function:ident)*) => {$(
            let peer = peers.kernel(concat!("repeated_", stringify!($function)))?;
            compare(
                (concat!("A loop of `", stringify!($function), "`"), &x, 1e-6),
                |values| repeated::launch(queue, values, 256, op!(|x: f32| x.$function())),
                |values| run(&peer, queue, [x.len(), 256], (values, 256u32)),
            )?;
        )*};
    }
    loops!(exp ln sin);
    Ok(())
}

fn beside_rayon(queue: &Queue) -> Result<()> {
    let (spheres, plain) = (UsmVec::from_vec(queue, scene::spheres())?, plain_scene::spheres());
    let (camera @ [width, height, samples], start) = ([160, 90, 4], UsmVec::zeroed(queue, 160 * 90 * 3)?);
    /// The peer gets the instructions that xpu chooses by itself.
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn render_row(
        row: &mut [[u8; 3]],
        first: usize,
        spheres: &[plain_scene::Sphere],
        camera: plain_scene::Camera,
    ) {
        for (number, pixel) in (first..).zip(row) {
            plain_scene::render(pixel, number, spheres, camera);
        }
    }
    compare(
        ("raytrace, 160 × 90 × 4", &start, 0.0),
        |bytes| render(queue, bytes, &spheres, camera),
        |bytes| {
            let mut pixels = vec![[0; 3]; bytes.len() / 3];
            pixels.par_chunks_mut(width as usize).enumerate().for_each(|(y, row)| {
                // SAFETY: a machine that runs benchmarks has those instructions.
                unsafe { render_row(row, y * width as usize, &plain, plain_scene::Camera { width, height, samples }) }
            });
            bytes.copy_from_slice(pixels.as_flattened())
        },
    )?;
    compare(
        ("A loop of `mul_add`; of `a * b + c`", &numbers(queue, 1 << 16)?, 1e-6),
        |values| values.for_each(op!(|x: &mut f32| *x = (0..32).fold(0.0, |sum: f32, _| sum.mul_add(*x - 1.0, 0.5)))),
        |values| values.for_each(op!(|x: &mut f32| *x = (0..32).fold(0.0, |sum: f32, _| sum * (*x - 1.0) + 0.5))),
    )
}

/// The MiB of NVIDIA's first card that are in use, by all processes.
fn card_memory() -> Option<i64> {
    let answer = Command::new("nvidia-smi").args(["--query-gpu=memory.used", "--format=csv,noheader,nounits"]).output();
    String::from_utf8(answer.ok()?.stdout).ok()?.lines().next()?.trim().parse().ok()
}

/// With `XPU_CACHE=off` and `CUDA_CACHE_DISABLE=1`, each of these is built from nothing.
fn first_launches(queue: &Queue) -> Result<()> {
    let mut values = numbers(queue, 100)?;
    values.wait()?;
    let mut time = |name, launch: &dyn Fn(&mut UsmVec<f32>) -> Result<()>| {
        let (before, begun) = (card_memory(), Instant::now());
        let taken = launch(&mut values).and_then(|()| values.wait()).map(|()| begun.elapsed())?;
        let more = card_memory().zip(before).map(|(now, before)| format!(", {} MiB more of the card", now - before));
        println!("{name} first launch: {taken:.1?}{}", more.unwrap_or_default());
        Result::<_>::Ok(())
    };
    time("The process's", &|values| values.for_each(op!(|x: &mut f32| *x = 2.0 * *x + 1.0)))?;
    time("Another kernel's", &|values| values.for_each(op!(|x: &mut f32| *x = (-*x).exp())))
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    first_launches(queue)?;
    println!("\n| Work | Rust | Peer | Speed |\n|---|---|---|---|");
    match queue.device().backend() {
        BackendId::CUDA => beside_cuda(queue)?,
        BackendId::HOST => beside_rayon(queue)?,
        _ => {}
    }
    chains(queue, if queue.device().info().is_discrete_gpu() { 1 << 26 } else { 1 << 20 })
}
