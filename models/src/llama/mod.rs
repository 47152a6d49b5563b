//! Llama: a decoder with rmsnorm, rope, grouped-query attention over a cache, and swiglu.

mod config;
mod forward;
mod matrix;
mod sampler;
mod text;
mod weights;

use anyhow::{Result, bail, ensure};
pub use config::Config;
use forward::{Cache, Forward};
use sampler::Draw;
pub use sampler::Sampler;
pub use text::{Format, Text};
use weights::Network;
use xpu::{bf16, f16, prelude::*};

use crate::checkpoint::{Precision, Tensors};

/// The types that the matrices may be kept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "they would be in the commands' help")]
pub enum Weights {
    F32,
    F16,
    Bf16,
    I8,
}

impl From<Precision> for Weights {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::F16 => Self::F16,
            Precision::Bf16 => Self::Bf16,
        }
    }
}

/// A Llama on a device.
#[derive(Debug)]
pub struct Llama {
    config: Config,
    network: Box<dyn Forward>,
}

impl Llama {
    /// # Errors
    /// If a tensor is missing or has another shape, or if the weights do not fit the device.
    pub fn load(queue: &Queue, config: Config, tensors: &Tensors, weights: Weights) -> Result<Self> {
        let network: Box<dyn Forward> = match weights {
            Weights::F32 => Box::new(Network::<f32>::load(queue, &config, tensors)?),
            Weights::F16 => Box::new(Network::<f16>::load(queue, &config, tensors)?),
            Weights::Bf16 => Box::new(Network::<bf16>::load(queue, &config, tensors)?),
            Weights::I8 => Box::new(Network::<i8>::load(queue, &config, tensors)?),
        };
        Ok(Self { config, network })
    }
}

/// A text that a model is reading.
#[derive(Debug)]
pub struct Sequence<'a> {
    model: &'a Llama,
    queue: &'a Queue,
    cache: Cache,
    len: usize,
    capacity: usize,
}

impl<'a> Sequence<'a> {
    /// An empty one, with room for so many tokens.
    pub fn new(queue: &'a Queue, model: &'a Llama, capacity: usize) -> Result<Self> {
        let cache = Cache::new(queue, &model.config, capacity, model.network.input_size())?;
        Ok(Self { model, queue, cache, len: 0, capacity })
    }

    /// Reads more tokens, and gives the logits of the one after them. Does not wait.
    ///
    /// # Errors
    /// If there are none, or more than it has room for, or if the model does not know one.
    pub fn advance(&mut self, tokens: &[u32]) -> Result<UsmVec<f32>> {
        let (left, vocabulary) = (self.capacity - self.len, self.model.config.vocabulary);
        ensure!((1..=left).contains(&tokens.len()), "cannot read {} tokens, with room for {left}", tokens.len());
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            bail!("the tokenizer gives the token {token}, but the model has only {vocabulary}");
        }
        Ok(self.forward(&UsmVec::from_slice(self.queue, tokens)?)?)
    }

    fn forward(&mut self, tokens: &UsmVec<u32>) -> xpu::Result<UsmVec<f32>> {
        let Llama { config, network } = self.model;
        let logits = self.queue.batch(|| network.forward(config, &mut self.cache, self.len, tokens))?;
        self.len += tokens.len();
        Ok(logits)
    }

    /// The tokens that follow a prompt, until there is no room for more. The device works on each while the caller has the one before.
    ///
    /// # Errors
    /// As for [`advance`](Self::advance), and then as for [`Sampler::pick`].
    pub fn answer(mut self, prompt: &[u32], sampler: Sampler) -> Result<impl Iterator<Item = Result<u32>> + use<'a>> {
        let (first, queue, count) = (sampler.draw(&self.advance(prompt)?, 0)?, self.queue, self.capacity - self.len);
        let (mut last, mut next): (Draw, Option<Draw>) = (first, None);
        Ok((0..count).map(move |number| {
            let mut after =
                |draw: &Draw, number: usize| queue.batch(|| sampler.draw(&self.forward(&draw.token)?, number as u64));
            // The first token is not held up by the building of the kernels for the others.
            if number > 0 {
                last = next.take().map_or_else(|| after(&last, number), Ok)?;
                next = (number + 1 < count).then(|| after(&last, number + 1)).transpose()?;
            }
            last.wait()
        }))
    }
}
