//! Decodes with a llama-style model of seeded weights on the default device, and prints the tokens a second.
//!
//! It shows how a library is built on xpu: kernels in Rust, temporaries from the pool, and one batch for each token.

#![forbid(unsafe_code)]

mod kernels;
mod model;
mod reference;
mod sampler;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Instant,
};

use clap::{Parser, ValueEnum, value_parser};
use xpu::{Float, MemoryKind, alloc::Pool, bf16, f16, prelude::*};

use crate::{
    model::{Decoder, Model, Shape},
    reference::{Reference, may_pick},
    sampler::Sampler,
};

const SMALL: Shape = Shape { dim: 288, layers: 6, heads: 6, kv_heads: 6, hidden: 768, vocabulary: 32_000 };
const BIG: Shape = Shape { dim: 2048, layers: 22, heads: 32, kv_heads: 4, hidden: 5632, vocabulary: 32_000 };
/// The first tokens build the kernels and the graphs, and are left out of the rate.
const WARM_UP: usize = 2;

#[derive(Clone, Copy, ValueEnum)]
enum Type {
    F32,
    F16,
    Bf16,
}

/// Decodes with a llama-style model of seeded weights, and prints the tokens. XPU_DEVICE picks the device.
#[derive(Parser)]
struct Options {
    /// 1.1 billion parameters instead of 24 million.
    #[arg(long)]
    big: bool,
    /// The weights' type [default: f32, or f16 with --big]
    #[arg(long)]
    weights: Option<Type>,
    /// Tokens to decode.
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u32).range(1..=1 << 20))]
    tokens: u32,
    /// Draws from this many of the likeliest tokens. Without this or --top-p, decoding is greedy.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    top_k: Option<u32>,
    /// Draws from the fewest of the likeliest tokens that have this share of the probability.
    #[arg(long, value_parser = positive)]
    top_p: Option<f32>,
    /// Divides the logits before a draw.
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    temperature: f32,
    /// Seeds the weights and the draws.
    #[arg(long, default_value_t = 1)]
    seed: u16,
    /// Checks each token's logits and its draw against plain Rust, which is slow.
    #[arg(long)]
    check: bool,
}

fn positive(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| *number > 0.0).ok_or("expected a number above 0")
}

fn run<T: Float + Into<f64>>(options: &Options) -> Result<(), Box<dyn Error>> {
    let queue = &xpu::default_queue()?;
    eprintln!("device: {}", queue.device());
    let (shape, count) = (if options.big { BIG } else { SMALL }, options.tokens as usize);
    let top_k = options.top_k.map_or(options.top_p.map_or(1, |_| shape.vocabulary), |most| most as usize);
    let sampler = Sampler { top_k, top_p: options.top_p.unwrap_or(1.0), temperature: options.temperature };
    let (model, pool) =
        (Model::<T>::seeded(queue, shape, options.seed)?, Pool::of(queue.engine(), MemoryKind::Device)?);
    let (mut decoder, mut reference) = (Decoder::new(queue, &model, count)?, Reference::new(&model));
    let (mut tokens, mut token, mut randoms) = (Vec::new(), 1, fastrand::Rng::with_seed(options.seed.into()));
    let mut warm = None;

    for position in 0..count {
        if position == WARM_UP {
            warm = Some((Instant::now(), pool.statistics().driver_allocations()));
        }
        let (random, mut kept) = (randoms.f32(), None);
        let next = queue.batch(|| {
            let logits = decoder.step(token)?;
            kept = options.check.then(|| logits.to_vec()).transpose()?;
            sampler.pick(logits, random)
        })?;
        if let Some(logits) = kept {
            let error = reference.error_of(token, &logits)?;
            if !(error < 1e-4 && may_pick(&sampler, &logits, random, next)) {
                return Err(
                    format!("plain Rust disagrees at token {position}: the logits are off by {error:.1e}").into()
                );
            }
        }
        token = next;
        tokens.push(token.to_string());
    }

    if options.check {
        eprintln!("plain Rust agrees");
    } else if let Some((start, allocations)) = warm {
        let rate = (count - WARM_UP) as f64 / start.elapsed().as_secs_f64();
        let speed = rate * (shape.weights_read() * size_of::<T>()) as f64 / 1e9;
        let allocations = pool.statistics().driver_allocations() - allocations;
        eprintln!(
            "{rate:.0} tokens/s, {speed:.0} GB/s of weights, {allocations} driver allocations after token {WARM_UP}"
        );
    }
    Ok(writeln!(io::stdout(), "{}", tokens.join(" "))?)
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.weights.unwrap_or(if options.big { Type::F16 } else { Type::F32 }) {
        Type::F32 => run::<f32>(&options),
        Type::F16 => run::<f16>(&options),
        Type::Bf16 => run::<bf16>(&options),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
