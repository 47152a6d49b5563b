//! Continues a text with a Llama, on the default device.

#![forbid(unsafe_code)]

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
    time::Instant,
};

use anyhow::{Error, Result, ensure};
use clap::Parser;
use models::{
    checkpoint::{Checkpoint, Tensors},
    llama::{Config, Format, Llama, Sampler, Sequence, Text, Weights},
};

/// The first tokens after the prompt build kernels and graphs, and are left out of the rate.
const WARM_UP: usize = 3;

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

fn generate(options: &Options, config: Config, tensors: &Tensors, text: &Text, prompt: &[u32]) -> Result<()> {
    let (queue, most) = (&xpu::default_queue()?, options.tokens.get().min(config.context - prompt.len()));
    eprintln!("device: {}", queue.device());
    let model = Llama::load(queue, config, tensors, options.weights.unwrap_or(tensors.precision().into()))?;
    let (sequence, mut stream) = (Sequence::new(queue, &model, prompt.len() + most)?, text.stream(prompt));
    queue.finish()?;

    let (start, mut times, mut has_ended, mut out) = (Instant::now(), Vec::new(), false, io::stdout().lock());
    for token in sequence.answer(prompt, options.sampler())? {
        let token = token?;
        times.push(start.elapsed().as_secs_f64());
        has_ended = text.is_end(token);
        if has_ended {
            break;
        }
        write!(out, "{}", stream.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default())?;
        out.flush()?;
    }
    writeln!(out)?;

    eprintln!("prompt: {} tokens, {:.1} a second", prompt.len(), prompt.len() as f64 / times[0]);
    let rate = match times.get(WARM_UP - 1..).unwrap_or_default() {
        timed @ [first, .., last] => format!(", {:.1} a second", (timed.len() - 1) as f64 / (last - first)),
        _ => String::new(),
    };
    let is_full = most < options.tokens.get() && !has_ended;
    eprintln!("answer: {} tokens{rate}{}", times.len(), if is_full { ", until the context was full" } else { "" });
    Ok(())
}

fn run(options: &Options) -> Result<()> {
    let checkpoint = Checkpoint::open(&options.model)?;
    let (config, text) = (Config::read(&checkpoint)?, Text::read(&checkpoint)?);
    let prompt = text.encode(&options.prompt, if options.raw { Format::Raw } else { Format::Chat })?;
    let (len, context) = (prompt.len(), config.context);
    ensure!(len < context, "the prompt has {len} tokens, which leaves no room in the model's context of {context}");
    generate(options, config, &Tensors::open(&checkpoint)?, &text, &prompt)
}

fn main() -> ExitCode {
    models::exit_code(run(&Options::parse()))
}
