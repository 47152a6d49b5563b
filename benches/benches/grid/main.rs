//! The algorithms beside CUB and Thrust, for each size, type and spread of keys. It needs `nvcc`, and an NVIDIA GPU
//! through either backend. It prints a line of tab-separated values for each cell, which `scripts/gpu-report` draws.
//!
//! Each time is that of one call and the wait for it. Both sides run in this process and take turns, which criterion
//! cannot do, and their results must agree. The arguments, if any, are the powers of two and the algorithms to try.

mod peer;

use std::{any::type_name, fmt::Debug, time::Instant};

use benches::turns::medians;
use fastrand::Rng;
use peer::{Buffer, Peer};
use rayon::prelude::*;
use xpu::{Numeric, Pod, Result, bytemuck, op, prelude::*};

const POWERS: [u32; 7] = [10, 13, 16, 19, 22, 25, 28];
/// The distinct values, indices and keys of the inputs that have few.
const FEW: usize = 16;
/// The `k` of top-k.
const TOP: usize = 50;

trait Element: Numeric + Debug {
    fn random(rng: &mut Rng) -> Self;

    fn agrees(self, other: Self) -> bool {
        self == other
    }
}

impl Element for u32 {
    fn random(rng: &mut Rng) -> Self {
        rng.u32(..)
    }
}

impl Element for u64 {
    fn random(rng: &mut Rng) -> Self {
        rng.u64(..)
    }
}

impl Element for f32 {
    fn random(rng: &mut Rng) -> Self {
        rng.f32()
    }

    /// The two sides add in different orders.
    fn agrees(self, other: Self) -> bool {
        (self - other).abs() <= 2e-3 * self
    }
}

/// The inputs of one column of cells, which the peer has too.
struct Inputs<T> {
    x: UsmVec<T>,
    other: UsmVec<T>,
    flags: UsmVec<u8>,
    indices: UsmVec<u32>,
    /// Runs of equal keys: of four elements on average, or [`FEW`] long ones.
    keys: UsmVec<u32>,
}

/// The same elements for the same seed, made on all cores.
fn generate<E: Pod + Send>(len: usize, seed: u64, element: impl Fn(&mut Rng) -> E + Sync) -> Vec<E> {
    let mut elements = vec![E::zeroed(); len];
    elements.par_chunks_mut(1 << 16).enumerate().for_each(|(number, chunk)| {
        let mut rng = Rng::with_seed(seed << 32 | number as u64).fork();
        chunk.fill_with(|| element(&mut rng));
    });
    elements
}

impl<T: Element> Inputs<T> {
    fn new(queue: &Queue, peer: &Peer, len: usize, has_few: bool) -> Result<Self> {
        fn share<E: Pod>(queue: &Queue, peer: &Peer, buffer: Buffer, elements: Vec<E>) -> Result<UsmVec<E>> {
            peer.upload(buffer, &elements);
            UsmVec::from_slice(queue, &elements)
        }
        let few = generate(FEW, 0, T::random);
        let value = |rng: &mut Rng| if has_few { few[rng.usize(..FEW)] } else { T::random(rng) };
        let (mut keys, mut key) = (generate(len, 1, |rng| u32::from(rng.u8(..4) == 0)), 0);
        for (i, is_new) in keys.iter_mut().enumerate() {
            key += if has_few { u32::from(i & (len / FEW - 1) == 0) } else { *is_new };
            *is_new = key;
        }
        let bound = if has_few { FEW } else { len } as u32;
        Ok(Self {
            x: share(queue, peer, Buffer::X, generate(len, 2, value))?,
            other: share(queue, peer, Buffer::Other, generate(len, 3, value))?,
            flags: share(queue, peer, Buffer::Flags, generate(len, 4, |rng| rng.u8(..2)))?,
            indices: share(queue, peer, Buffer::Indices, generate(len, 5, |rng| rng.u32(..bound)))?,
            keys: share(queue, peer, Buffer::Keys, keys)?,
        })
    }
}

/// What a call leaves. A sort works in place, so for that it starts as the inputs.
struct Outputs<T> {
    number: usize,
    value: T,
    target: UsmVec<T>,
    second: UsmVec<u32>,
}

/// Which of the outputs' vectors an algorithm writes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Writes {
    Neither,
    Target,
    Both,
}

/// These wait for their kernel themselves, since they give the host a number or an error.
const WAITING: [&str; 6] = ["sum", "arg-max", "select", "gather", "dot", "reduce by key"];

type Call<T> = fn(&Inputs<T>, &mut Outputs<T>) -> Result<()>;

fn algorithms<T: Element>() -> [(&'static str, Writes, Call<T>); 11] {
    [
        ("fill", Writes::Target, |_, out| out.target.fill(T::ONE)),
        ("sum", Writes::Neither, |inputs, out| inputs.x.sum().map(|sum| out.value = sum)),
        ("arg-max", Writes::Neither, |inputs, out| {
            inputs.x.arg_max().map(|found| (out.number, out.value) = found.unwrap())
        }),
        ("scan", Writes::Target, |inputs, out| out.target.inclusive_scan_from(&inputs.x)),
        ("select", Writes::Target, |inputs, out| {
            out.number = out.target.select_from(&inputs.x, &inputs.flags)?;
            out.target.truncate(out.number);
            Ok(())
        }),
        ("gather", Writes::Target, |inputs, out| out.target.gather_from(&inputs.x, &inputs.indices)),
        ("sort", Writes::Target, |_, out| out.target.sort()),
        ("sort pairs", Writes::Both, |_, out| out.target.sort_pairs(&mut out.second)),
        ("dot", Writes::Neither, |inputs, out| dot(&inputs.x, &inputs.other).map(|dot| out.value = dot)),
        ("reduce by key", Writes::Both, |inputs, out| {
            (out.second, out.target) = sum_by_key(&inputs.keys, &inputs.x)?;
            out.number = out.target.len();
            Ok(())
        }),
        ("top-k", Writes::Target, |inputs, out| inputs.x.top_k(TOP).map(|(_, values)| out.target = values)),
    ]
}

fn dot<T: Numeric>(x: &UsmVec<T>, y: &UsmVec<T>) -> Result<T> {
    x.items().zip(y).map(op!(|(a, b): (T, T)| a * b)).sum()
}

fn sum_by_key<T: Numeric>(keys: &UsmVec<u32>, x: &UsmVec<T>) -> Result<(UsmVec<u32>, UsmVec<T>)> {
    x.items().reduce_by_key(keys, T::ZERO, op!(|a: T, b: T| a + b))
}

/// Compares the start, the middle and the end, since downloading all would take longer than the measurements.
fn agrees<T: Element>(ours: &UsmVec<T>, peer: &Peer, theirs: Buffer) -> bool {
    let (len, window) = (ours.len(), ours.len().min(4096));
    [0, (len - window) / 2, len - window].into_iter().map(|start| start..start + window).all(|range| {
        let found = ours.slice(range.clone()).unwrap().to_vec().unwrap();
        found.into_iter().zip(peer.download(theirs, range)).all(|(ours, theirs)| ours.agrees(theirs))
    })
}

fn is_wanted(algorithm: &str) -> bool {
    let is_named = |name| std::env::args().any(|argument| argument == name);
    is_named(algorithm) || !algorithms::<u32>().into_iter().any(|(name, ..)| is_named(name))
}

fn column<T: Element>(queue: &Queue, peer: &Peer, power: u32, has_few: bool) -> Result<()> {
    let (len, element, keys) = (1 << power, type_name::<T>(), if has_few { "few" } else { "random" });
    let inputs = Inputs::<T>::new(queue, peer, len, has_few)?;
    for (name, writes, call) in algorithms::<T>().into_iter().filter(|(name, ..)| is_wanted(name)) {
        let (theirs, mut seconds) = (peer.choose(name, element, len), Vec::new());
        let ours = || -> Result<_> {
            let (target, second) = match name.starts_with("sort") {
                true => (inputs.x.try_clone()?, inputs.indices.try_clone()?),
                false => (UsmVec::unfilled(queue, len)?, UsmVec::new(queue)?),
            };
            let mut out = Outputs { number: 0, value: T::ZERO, target, second };
            queue.finish()?;
            let start = Instant::now();
            call(&inputs, &mut out)?;
            if !WAITING.contains(&name) {
                queue.finish()?;
            }
            Ok((start.elapsed(), out))
        };
        // The first two turns build kernels, and warm the pool.
        for turn in 0..2 + ((1 << 26) / len).clamp(5, 101) {
            // Each side's first call is not timed. It pays for what the other side left in the caches, and through OpenCL
            // for the card's change of context, which takes over 100 µs.
            ours()?;
            let (our_time, out) = ours()?;
            theirs();
            let start = Instant::now();
            let answer = theirs();
            seconds.push([our_time, start.elapsed()].map(|time| time.as_secs_f64()));
            if turn == 1 {
                let value = bytemuck::pod_read_unaligned(&answer.value.to_ne_bytes()[..size_of::<T>()]);
                let is_same = (out.number == answer.number && out.value.agrees(value))
                    && (writes < Writes::Target || agrees(&out.target, peer, Buffer::Target))
                    && (writes < Writes::Both || agrees(&out.second, peer, Buffer::SecondTarget));
                assert!(is_same, "{name} of 2^{power} {keys} {element} differs from the peer's");
            }
        }
        let [ours, theirs, speed] = medians(&seconds[2..]);
        println!("{name}\t{element}\t{keys}\t{power}\t{ours:.3e}\t{theirs:.3e}\t{speed:.3}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let queue = &benches::queue();
    if queue.device().info().compute_capability().is_none() {
        println!("skipped: the device is not NVIDIA's");
        return Ok(());
    }
    let named = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse().ok()));
    let powers = if named.is_empty() { &POWERS[..] } else { &named };
    let peer = &Peer::start(1 << powers.iter().max().unwrap());
    for &power in powers {
        for has_few in [false, true] {
            column::<u32>(queue, peer, power, has_few)?;
            column::<f32>(queue, peer, power, has_few)?;
            column::<u64>(queue, peer, power, has_few)?;
        }
    }
    Ok(())
}
