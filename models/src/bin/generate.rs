//! Continues a text with a Llama, on the default device.

#![forbid(unsafe_code)]

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
    time::Instant,
};

use anyhow::{Error, Result, ensure};
use clap::{Parser, ValueEnum};
use models::{
    checkpoint::{Checkpoint, Precision, Tensors},
    llama::{Config, Format, Llama, Sampler, Sequence, Text, Weight},
};
use xpu::{bf16, f16};

/// The first tokens after the prompt build kernels and graphs, and are left out of the rate.
const WARM_UP: usize = 3;

#[derive(Clone, Copy, ValueEnum)]
enum Weights {
    F32,
    F16,
    Bf16,
    I8,
}

/// Answers a prompt with a model of the Llama architecture. XPU_DEVICE picks the device.
#[derive(Parser)]
struct Options {
    /// What to answer, or to continue.
    prompt: String,
    /// A Hugging Face id, or a folder.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens to generate.
    #[arg(long, default_value = "256")]
    tokens: NonZeroUsize,
    /// Divides the logits before a draw. At 0 the likeliest token is taken [default: 0, or 1 with --top-k or --top-p]
    #[arg(long, value_parser = temperature, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draws from this many of the likeliest tokens.
    #[arg(long)]
    top_k: Option<NonZeroUsize>,
    /// Draws from the fewest of the likeliest tokens that have this share of the probability.
    #[arg(long, value_parser = share, allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Seeds the draws.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The type to keep the weights in [default: that of the checkpoint]
    #[arg(long, ignore_case = true)]
    weights: Option<Weights>,
    /// Continues the prompt as it is, with no template for chat.
    #[arg(long)]
    raw: bool,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| (0.0..f32::INFINITY).contains(number)).ok_or("expected a number from 0 up")
}

fn share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| *number > 0.0 && *number <= 1.0).ok_or("expected a number over 0, and at most 1")
}

impl Options {
    fn sampler(&self) -> Sampler {
        Sampler {
            temperature: self.temperature.unwrap_or(f32::from(self.top_k.is_some() || self.top_p.is_some())),
            top_k: self.top_k.map_or(usize::MAX, NonZeroUsize::get),
            top_p: self.top_p.unwrap_or(1.0),
            seed: self.seed,
        }
    }
}

fn generate<W: Weight>(
    options: &Options,
    config: Config,
    tensors: &Tensors,
    text: &Text,
    prompt: &[u32],
) -> Result<()> {
    let (queue, most) = (&xpu::default_queue()?, options.tokens.get().min(config.context - prompt.len()));
    eprintln!("device: {}", queue.device());
    let (model, sampler) = (Llama::<W>::load(queue, config, tensors)?, options.sampler());
    let (mut sequence, mut stream) = (Sequence::new(queue, &model, prompt.len() + most)?, text.stream(prompt));
    queue.finish()?;

    let (start, mut times, mut unread, mut out) = (Instant::now(), Vec::new(), prompt.to_vec(), io::stdout().lock());
    while times.len() < most {
        unread = vec![sampler.pick(&sequence.advance(&unread)?, times.len() as u64)?];
        times.push(start.elapsed().as_secs_f64());
        if text.is_end(unread[0]) {
            break;
        }
        write!(out, "{}", stream.step(&unread).map_err(Error::from_boxed)?.unwrap_or_default())?;
        out.flush()?;
    }
    writeln!(out)?;

    eprintln!("prompt: {} tokens, {:.1} a second", prompt.len(), prompt.len() as f64 / times[0]);
    let rate = match times.get(WARM_UP - 1..).unwrap_or_default() {
        timed @ [first, .., last] => format!(", {:.1} a second", (timed.len() - 1) as f64 / (last - first)),
        _ => String::new(),
    };
    let is_full = most < options.tokens.get() && !text.is_end(unread[0]);
    eprintln!("answer: {} tokens{rate}{}", times.len(), if is_full { ", until the context was full" } else { "" });
    Ok(())
}

fn run(options: &Options) -> Result<()> {
    let checkpoint = Checkpoint::open(&options.model)?;
    let (config, text) = (Config::read(&checkpoint)?, Text::read(&checkpoint)?);
    let prompt = text.encode(&options.prompt, if options.raw { Format::Raw } else { Format::Chat })?;
    let (len, context) = (prompt.len(), config.context);
    ensure!(len < context, "the prompt has {len} tokens, which leaves no room in the model's context of {context}");
    let tensors = Tensors::open(&checkpoint)?;
    let generate = match (options.weights, tensors.precision()) {
        (Some(Weights::F32), _) | (None, Precision::F32) => generate::<f32>,
        (Some(Weights::F16), _) | (None, Precision::F16) => generate::<f16>,
        (Some(Weights::Bf16), _) | (None, Precision::Bf16) => generate::<bf16>,
        (Some(Weights::I8), _) => generate::<i8>,
    };
    generate(options, config, &tensors, &text, &prompt)
}

fn main() -> ExitCode {
    models::exit_code(run(&Options::parse()))
}
