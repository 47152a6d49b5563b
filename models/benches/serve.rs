//! xpu's side of `benches/peers/models_on_gpu.py`, which takes turns with it. It loads the checkpoint in the folder that it is given.
//! Each line of its input is then a request in JSON, and gets a line with the seconds that this took, and the result.

use std::time::Instant;

use anyhow::{Result, bail};
use clap::Parser;
use models::{
    bert::{self, Bert},
    checkpoint::{Checkpoint, Tensors},
    llama::{Config, Llama, Sampler, Sequence},
};
use serde::Deserialize;
use serde_json::json;

const GREEDY: Sampler = Sampler { temperature: 0.0, top_k: 1, top_p: 1.0, seed: 0 };

#[derive(Parser)]
struct Options {
    folder: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// A prompt, and how many tokens to give after it.
    Answer(Vec<u32>, usize),
    /// The logits after each of these parts of a text.
    Logits(Vec<Vec<u32>>),
    Vectors(Vec<Vec<u32>>),
}

fn main() -> Result<()> {
    let Some(folder) = Options::parse().folder else {
        println!("skipped: benches/peers/models_on_gpu.py runs this");
        return Ok(());
    };
    let (queue, checkpoint) = (&xpu::default_queue()?, Checkpoint::open(&folder)?);
    let tensors = &Tensors::open(&checkpoint)?;
    let (llama, bert) = match Config::read(&checkpoint) {
        Ok(config) => (Some(Llama::load(queue, config, tensors, tensors.precision().into())?), None),
        Err(_) => (None, Some(Bert::load(queue, bert::Config::read(&checkpoint)?, tensors, tensors.precision())?)),
    };
    eprintln!("device: {}", queue.device());
    for line in std::io::stdin().lines() {
        let (request, start) = (serde_json::from_str(&line?)?, Instant::now());
        let numbers: Vec<f32> = match (request, &llama, &bert) {
            (Request::Answer(prompt, count), Some(model), _) => {
                let tokens = Sequence::new(queue, model, prompt.len() + count)?.answer(&prompt, GREEDY)?;
                tokens.map(|token| Ok(token? as f32)).collect::<Result<_>>()?
            }
            (Request::Logits(parts), Some(model), _) => {
                let mut sequence = Sequence::new(queue, model, parts.concat().len())?;
                parts.iter().map(|part| Ok(sequence.advance(part)?.to_vec()?)).collect::<Result<Vec<_>>>()?.concat()
            }
            (Request::Vectors(sentences), _, Some(model)) => model.embed(queue, &sentences)?.to_vec()?,
            _ => bail!("the model cannot do that"),
        };
        let seconds = start.elapsed().as_secs_f64();
        println!("{}", json!([seconds, numbers]));
    }
    Ok(())
}
