//! Kernels in Rust beside tuned OpenCL C, or on the host beside rayon. The two sides take turns, and their results are
//! compared.

use std::time::Instant;

use benches::{large_bytes, time_batch};
use criterion::Criterion;
use rayon::prelude::*;
use xpu::{Atomic, BackendId, Group, KernelArgs, Result, f16, prelude::*};

const WIDTH: usize = 4096;
const PART: usize = 128 << 10;

#[xpu::kernel]
fn axpy(#[item] y: &mut f32, #[item] x: f32, a: f32) {
    *y += a * x;
}

#[xpu::kernel]
fn stencil(#[item] out: &mut f32, #[index] i: usize, x: &[f32]) {
    *out = 0.25 * x[i.saturating_sub(1)] + 0.5 * x[i] + 0.25 * x[(i + 1).min(x.len() - 1)];
}

#[xpu::kernel]
fn rmsnorm(group: &mut Group, #[row] out: &mut [f32], #[row] x: &[f32], gain: &[f32]) {
    let squares = group.sum(x.len(), |i| x[i] * x[i]);
    let scale = 1.0 / (squares / x.len() as f32 + 1e-5).sqrt();
    group.update(out, |i, _old| x[i] * scale * gain[i]);
}

#[xpu::kernel]
fn softmax(group: &mut Group, #[row] out: &mut [f32], #[row] x: &[f32]) {
    let greatest = group.max(x.len(), |i| x[i]);
    let scale = 1.0 / group.sum(x.len(), |i| (x[i] - greatest).exp());
    group.update(out, |i, _old| (x[i] - greatest).exp() * scale);
}

#[xpu::kernel]
fn product(group: &mut Group, #[item] y: &mut f32, #[row] weights: &[f16], x: &[f32]) {
    *y = group.sum(weights.len(), |i| weights[i].to_f32() * x[i]);
}

#[xpu::kernel]
fn histogram(group: &mut Group, #[row] bytes: &[u8], counts: &[Atomic<u32>]) {
    let tally: [u32; 256] = group.tally(bytes.len(), |i, bins| bins.add(bytes[i] as usize, 1));
    group.for_each(256, |value| {
        counts[value].fetch_add(tally[value]);
    });
}

#[xpu::kernel]
fn four_args(#[item] sum: &mut u32, #[item] a: u32, #[item] b: u32, n: u32) {
    *sum = a + b + n;
}

#[xpu::kernel]
fn four_args_with_a_check(#[item] sum: &mut u32, #[item] a: u32, b: &[u32], n: u32) {
    *sum = a + b[0] + n;
}

struct Bench<'a> {
    criterion: Criterion,
    queue: &'a Queue,
    peers: Program,
}

impl Bench<'_> {
    /// Each side fills a vector of `len`. After one call from zeros, they must agree.
    fn compare<T: xpu::Numeric + Into<f64>>(
        &mut self,
        (name, len): (&str, usize),
        ours: impl Fn(&mut UsmVec<T>) -> Result<()>,
        theirs: impl Fn(&Kernel, &mut UsmVec<T>) -> Result<()>,
    ) -> Result<()> {
        let (queue, peer) = (self.queue, self.peers.kernel(name.split('/').next().unwrap_or(name))?);
        let (mut out, mut expected) = (UsmVec::zeroed(queue, len)?, UsmVec::zeroed(queue, len)?);
        ours(&mut out).and(theirs(&peer, &mut expected))?;
        for range in [0..len.min(1 << 20), len.saturating_sub(1 << 20)..len] {
            for (a, b) in out.slice(range.clone())?.to_vec()?.into_iter().zip(expected.slice(range)?.to_vec()?) {
                assert!((a.into() - b.into()).abs() <= 1e-4 * b.into().abs(), "{name}: {a:?} beside {b:?}");
            }
        }
        for turn in ["", "_again"] {
            let id = |side| format!("kernels/{name}/{side}{turn}");
            self.criterion.bench_function(&id("rust"), |b| time_batch(b, queue, |_| ours(&mut out).unwrap()));
            self.criterion.bench_function(&id("c"), |b| time_batch(b, queue, |_| theirs(&peer, &mut out).unwrap()));
        }
        Ok(())
    }
}

fn numbers(queue: &Queue, len: usize) -> Result<UsmVec<f32>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut numbers = UsmVec::from_iter(queue, (0..len.min(1 << 20)).map(|_| random.f32() + 0.5))?;
    while numbers.len() < len {
        let copy = UsmVec::from_view(queue, numbers.slice(..numbers.len().min(len - numbers.len()))?)?;
        numbers.extend_from_view(&copy)?;
    }
    Ok(numbers)
}

fn run(kernel: &Kernel, queue: &Queue, items: usize, args: impl KernelArgs) -> Result<()> {
    // SAFETY: each caller passes the sizes that the peer was written for.
    unsafe { kernel.launch_untyped(queue, items, args) }
}

fn on_device(criterion: Criterion, queue: &Queue) -> Result<()> {
    let (info, source) = (queue.device().info(), Source::from(include_str!("kernels.cl")));
    let peers =
        queue.engine().build(if info.compute_capability().is_some() { source.define("WARPS", 1) } else { source })?;
    let mut bench = Bench { criterion, queue, peers };
    let large = large_bytes(queue) / 4;
    let all = numbers(queue, large)?;
    for len in [1 << 16, 1 << 22, large] {
        let x = all.slice(..len)?;
        let (ours, theirs) =
            (|y: &mut _| axpy::launch(queue, y, x, 2.0), |c: &_, y: &mut _| run(c, queue, len / 4, (y, x, 2f32)));
        bench.compare((&format!("axpy/{len}"), len), ours, theirs)?;
        let (ours, theirs) =
            (|y: &mut _| stencil::launch(queue, y, x), |c: &_, y: &mut _| run(c, queue, len / 4, (y, x)));
        bench.compare((&format!("stencil/{len}"), len), ours, theirs)?;
    }
    for rows in [1, 4096] {
        let (x, gain) = (all.slice(..rows * WIDTH)?, all.slice(..WIDTH)?);
        bench.compare(
            (&format!("rmsnorm/{rows}"), x.len()),
            |out| rmsnorm::launch(queue, out.rows_mut(WIDTH)?, x.rows(WIDTH)?, gain),
            |peer, out| run(peer, queue, rows * 256, (out, x, gain)),
        )?;
        bench.compare(
            (&format!("softmax/{rows}"), x.len()),
            |out| softmax::launch(queue, out.rows_mut(WIDTH)?, x.rows(WIDTH)?),
            |peer, out| run(peer, queue, rows * 256, (out, x)),
        )?;
    }
    let weights = UsmVec::from_iter(queue, (0..32_000 * 2048).map(|i| f16::from_bits(0x3000 + (i % 1999) as u16)))?;
    for rows in [2048, 32_000] {
        let (weights, x) = (weights.slice(..rows * 2048)?, all.slice(..2048)?);
        bench.compare(
            (&format!("product/{rows}"), rows),
            |y| product::launch(queue, y, weights.rows(2048)?, x),
            |peer, y| run(peer, queue, rows * 32, (y, weights, x)),
        )?;
    }
    let (bytes, groups) = (all.view().cast::<u8>()?, info.compute_units().unwrap_or(1) as usize * 8);
    bench.compare(
        (&format!("histogram/{}", bytes.len()), 256),
        |counts| histogram::launch(queue, bytes.rows(PART)?, counts),
        |peer, counts| run(peer, queue, groups * 256, (bytes, large as u64, counts)),
    )?;
    let mut copy = UsmVec::<f32>::zeroed(queue, large)?;
    bench.criterion.bench_function(&format!("kernels/copy/{}/xpu", 4 * large), |b| {
        time_batch(b, queue, |_| copy.copy_from(&all).unwrap())
    });
    launch_cost(&bench)
}

/// The difference is far below a driver's noise, so short batches of the two sides alternate.
fn launch_cost(Bench { queue, peers, .. }: &Bench<'_>) -> Result<()> {
    let (peer, one) = (peers.kernel("four_args")?, || UsmVec::filled(queue, 1, 1u32));
    let (mut sum, a, b, mut times) = (one()?, one()?, one()?, [const { Vec::new() }; 3]);
    for batch in 0..900 {
        queue.finish()?;
        let start = Instant::now();
        for n in 0..100 {
            match batch % 3 {
                0 => four_args::launch(queue, &mut sum, &a, &b, n)?,
                1 => four_args_with_a_check::launch(queue, &mut sum, &a, &b, n)?,
                // SAFETY: one item touches element 0 of each.
                _ => unsafe { peer.launch(queue, NdRange::from(256).with_local(256), (&mut sum, &a, &b, n)) }?,
            }
        }
        times[batch % 3].push(start.elapsed() / 100);
        assert_eq!(sum.get(0)?, 101);
    }
    let [ours, checking, theirs] = times.map(|mut times| *times.select_nth_unstable(150).1);
    println!("kernels/launch: {ours:?} in Rust, {checking:?} if it can fault, {theirs:?} through Kernel::launch");
    Ok(())
}

fn on_host(mut criterion: Criterion, queue: &Queue) -> Result<()> {
    for len in [1 << 10, 1 << 16, 1 << 20, 1 << 26] {
        let (x, mut y) = (numbers(queue, len)?, UsmVec::zeroed(queue, len)?);
        let (plain_x, mut plain_y) = (x.to_vec()?, y.to_vec()?);
        let rayon = |y: &mut [f32]| y.par_iter_mut().zip(&plain_x).for_each(|(y, x)| *y += 2.0 * x);
        axpy::launch(queue, &mut y, &x, 2.0)?;
        rayon(&mut plain_y);
        assert!(y.to_vec()? == plain_y);
        for turn in ["", "_again"] {
            let id = |side| format!("kernels/axpy/{len}/{side}{turn}");
            criterion.bench_function(&id("rust"), |b| {
                time_batch(b, queue, |_| axpy::launch(queue, &mut y, &x, 2.0).unwrap())
            });
            criterion.bench_function(&id("rayon"), |b| b.iter(|| rayon(&mut plain_y)));
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let (criterion, queue) = (benches::criterion(), &benches::queue());
    if queue.device().backend() == BackendId::HOST { on_host(criterion, queue) } else { on_device(criterion, queue) }
}
