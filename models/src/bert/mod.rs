//! BERT, as sentence-transformers uses it: an encoder whose results for a sentence's tokens are pooled into one vector.
//!
//! Sentences run in batches, sorted by length. Each is padded only to the longest of its *run* of similar ones. Attention takes one run
//! at a time and is told each sentence's length, and the other layers take the whole batch.

mod config;
mod layers;

use std::ops::Range;

use anyhow::{Error, Result, ensure};
pub use config::Config;
use config::Pooling;
use layers::{Activation, Linear, Norm};
use tokenizers::{EncodeOptions, Tokenizer, TruncationParams};
use xpu::{bf16, f16, math::Attention, prelude::*};

use crate::{
    Real,
    checkpoint::{Precision, Tensors},
};

/// The most tokens in a batch. The host wants them to stay in its cache, where a GPU wants more work for each launch.
fn batch_tokens(queue: &Queue) -> usize {
    if xpu::Hardware::of(queue.engine()).has_lanes() { 16_384 } else { 1024 }
}

/// Neighbours in a batch that are padded to one length.
struct Run {
    sentences: Range<usize>,
    /// Among those of the batch, with the padding.
    tokens: Range<usize>,
    len: usize,
}

/// For sentences whose lengths fall. At most a quarter of each is padding.
fn runs_of(batch: &[&[u32]]) -> Vec<Run> {
    let (mut runs, mut first, mut token) = (Vec::new(), 0, 0);
    while let Some(len) = batch.get(first).map(|sentence| sentence.len()) {
        let count = batch[first..].partition_point(|sentence| 4 * sentence.len() >= 3 * len);
        runs.push(Run { sentences: first..first + count, tokens: token..token + count * len, len });
        (first, token) = (first + count, token + count * len);
    }
    runs
}

fn times(range: &Range<usize>, width: usize) -> Range<usize> {
    range.start * width..range.end * width
}

#[derive(Debug)]
struct Layer<T: Real> {
    /// The queries, the keys and the values.
    project: Linear<T>,
    merge: Linear<T>,
    attention_norm: Norm<T>,
    widen: Linear<T>,
    narrow: Linear<T>,
    network_norm: Norm<T>,
}

/// A BERT on a device.
#[derive(Debug)]
pub struct Bert {
    config: Config,
    network: Box<dyn Forward>,
}

/// A [`Network`] of any type.
trait Forward: std::fmt::Debug {
    /// Writes the vectors of sentences whose lengths fall.
    fn forward(&self, queue: &Queue, config: &Config, out: UsmSliceMut<'_, f32>, batch: &[&[u32]]) -> xpu::Result<()>;
}

/// All weights. They and the activations are `T`s.
#[derive(Debug)]
struct Network<T: Real> {
    /// The embeddings of tokens, of positions, and of the tokens' types, of which a single sentence has only the first.
    embeddings: [UsmVec<T>; 3],
    norm: Norm<T>,
    layers: Vec<Layer<T>>,
}

/// The tokens of each sentence, up to the model's limit.
pub fn tokenize(tokenizer: &Tokenizer, config: &Config, sentences: &[&str]) -> Result<Vec<Vec<u32>>> {
    let options = EncodeOptions::default().without_padding().with_truncation(TruncationParams::new(config.max_tokens));
    let own = |text: &&str| if config.is_lower_case { text.trim().to_lowercase() } else { text.trim().into() };
    let encoded =
        tokenizer.encode(Vec::from_iter(sentences.iter().map(own)), &options).wait().map_err(Error::from_boxed)?;
    Ok(encoded.iter().map(|own| own.ids().into()).collect())
}

#[xpu::kernel]
fn look_up<T: Real>(
    group: &mut Group,
    #[row] out: &mut [T],
    #[item] [token, position]: [u32; 2],
    tokens: &[T],
    positions: &[T],
    types: &[T],
) {
    let (token, position) = (&tokens[token as usize * out.len()..], &positions[position as usize * out.len()..]);
    group.update(out, |i, _| (token[i] as f32 + types[i] as f32 + position[i] as f32) as T);
}

#[xpu::kernel]
fn pool<T: Real>(group: &mut Group, #[row] out: &mut [f32], #[row] x: &[T], #[item] len: u32, pooling: Pooling) {
    let (dim, count) = (out.len(), if let Pooling::Mean = pooling { len as usize } else { 1 });
    group.update(out, |i, _| (0..count).map(|token| x[token * dim + i] as f32).sum::<f32>() / count as f32);
}

#[xpu::kernel]
fn normalise(group: &mut Group, #[row] x: &mut [f32]) {
    let length = group.sum(x.len(), |i| x[i] * x[i]).sqrt().max(1e-12);
    group.update(x, |_, old| old / length);
}

impl<T: Real> Network<T> {
    fn load(queue: &Queue, config: Config, tensors: &Tensors) -> Result<Self> {
        tensors.check_room::<T>(queue)?;
        let (Config { dim, hidden, .. }, root) =
            (config, if tensors.has("bert.embeddings.word_embeddings.weight") { "bert." } else { "" });
        let norm = |name: &str| Norm::load(queue, tensors, &format!("{root}{name}.LayerNorm"), dim, config.epsilon);
        let embedding = |name: &str, rows| {
            tensors.upload(queue, &format!("{root}embeddings.{name}_embeddings.weight"), &[rows, dim])
        };
        let layer = |number: usize| {
            let linear = |names: &[&str], shape| {
                let names = Vec::from_iter(names.iter().map(|name| format!("{root}encoder.layer.{number}.{name}")));
                Linear::load(queue, tensors, &names, shape)
            };
            anyhow::Ok(Layer {
                project: linear(&["attention.self.query", "attention.self.key", "attention.self.value"], [dim, dim])?,
                merge: linear(&["attention.output.dense"], [dim, dim])?,
                attention_norm: norm(&format!("encoder.layer.{number}.attention.output"))?,
                widen: linear(&["intermediate.dense"], [hidden, dim])?,
                narrow: linear(&["output.dense"], [dim, hidden])?,
                network_norm: norm(&format!("encoder.layer.{number}.output"))?,
            })
        };
        Ok(Self {
            embeddings: [
                embedding("word", config.vocabulary)?,
                embedding("position", config.positions)?,
                embedding("token_type", config.token_types)?,
            ],
            norm: norm("embeddings")?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
        })
    }
}

impl Bert {
    /// It computes in this precision.
    ///
    /// # Errors
    /// If a tensor is missing or has another shape, or if the weights do not fit the device.
    pub fn load(queue: &Queue, config: Config, tensors: &Tensors, precision: Precision) -> Result<Self> {
        let network: Box<dyn Forward> = match precision {
            Precision::F32 => Box::new(Network::<f32>::load(queue, config, tensors)?),
            Precision::F16 => Box::new(Network::<f16>::load(queue, config, tensors)?),
            Precision::Bf16 => Box::new(Network::<bf16>::load(queue, config, tensors)?),
        };
        Ok(Self { config, network })
    }

    /// The vector of each sentence, one after another. Does not wait.
    ///
    /// # Errors
    /// If a sentence has no token, or one that the model does not know, or more than it has positions.
    pub fn embed(&self, queue: &Queue, sentences: &[Vec<u32>]) -> Result<UsmVec<f32>> {
        let Config { dim, positions, vocabulary, .. } = self.config;
        for sentence in sentences {
            let (len, greatest) = (sentence.len(), sentence.iter().copied().max().unwrap_or(0) as usize);
            ensure!((1..=positions).contains(&len), "a sentence has {len} tokens, and may have from 1 to {positions}");
            ensure!(
                greatest < vocabulary,
                "the tokenizer gives the token {greatest}, but the model has only {vocabulary}"
            );
        }
        let mut order = Vec::from_iter(0..sentences.len());
        order.sort_by_key(|&number| std::cmp::Reverse(sentences[number].len()));
        let (mut sorted, mut done) = (UsmVec::unfilled(queue, sentences.len() * dim)?, 0);
        while done < order.len() {
            let totals = order[done..].iter().scan(0, |total, &number| {
                *total += sentences[number].len();
                Some(*total)
            });
            let end = done + totals.take_while(|&total| total <= batch_tokens(queue)).count().max(1);
            let batch = Vec::from_iter(order[done..end].iter().map(|&number| &sentences[number][..]));
            queue.batch(|| {
                self.network.forward(queue, &self.config, sorted.slice_mut(done * dim..end * dim)?, &batch)
            })?;
            done = end;
        }
        let (mut vectors, mut ranks) = (UsmVec::unfilled(queue, sorted.len())?, vec![0; order.len()]);
        order.into_iter().enumerate().for_each(|(rank, number)| ranks[number] = rank);
        reorder::launch(queue, vectors.rows_mut(dim)?, &UsmVec::from_slice(queue, &ranks)?, &sorted)?;
        Ok(vectors)
    }
}

impl<T: Real> Forward for Network<T> {
    fn forward(
        &self,
        queue: &Queue,
        config: &Config,
        mut out: UsmSliceMut<'_, f32>,
        batch: &[&[u32]],
    ) -> xpu::Result<()> {
        let (Config { dim, heads, .. }, runs) = (*config, runs_of(batch));
        let padded = runs.iter().flat_map(|run| {
            let of_sentence =
                |own: &&[u32]| Vec::from_iter((0..run.len).map(|at| [own.get(at).copied().unwrap_or(0), at as u32]));
            batch[run.sentences.clone()].iter().flat_map(of_sentence)
        });
        let (places, lengths) =
            (UsmVec::from_iter(queue, padded)?, UsmVec::from_iter(queue, batch.iter().map(|own| own.len() as u32))?);
        let (mut x, [tokens, positions, types]) = (UsmVec::unfilled(queue, places.len() * dim)?, &self.embeddings);
        look_up::launch::<T>(queue, x.rows_mut(dim)?, &places, tokens, positions, types)?;
        x = self.norm.apply(&x)?;

        for layer in &self.layers {
            let (projected, mut mixed) =
                (layer.project.apply(&x, Activation::None)?, UsmVec::unfilled(queue, x.len())?);
            for Run { sentences, tokens, len } in &runs {
                let (count, len, size) = (sentences.len(), *len, dim / heads);
                let all = projected
                    .slice(times(tokens, 3 * dim))?
                    .shaped([count, len, 3 * heads, size])?
                    .permute([0, 2, 1, 3])?;
                let [q, k, v] =
                    [0, heads, 2 * heads].map(|first| all.slice([0..count, first..first + heads, 0..len, 0..size]));
                let mut own = mixed.slice_mut(times(tokens, dim))?;
                let by_head = own.shaped_mut([count, len, heads, size])?.permute([0, 2, 1, 3])?;
                Attention::new(by_head, q?, k?, v?).lengths(lengths.slice(sentences.clone())?).launch(queue)?;
            }
            x = layer.attention_norm.of_sum(layer.merge.apply(&mixed, Activation::None)?, &x)?;
            let wide = layer.widen.apply(&x, Activation::Gelu)?;
            x = layer.network_norm.of_sum(layer.narrow.apply(&wide, Activation::None)?, &x)?;
        }

        for Run { sentences, tokens, len } in &runs {
            let (mut vectors, own) =
                (out.slice_mut(times(sentences, dim))?, x.slice(times(tokens, dim))?.rows(len * dim)?);
            pool::launch::<T>(queue, vectors.rows_mut(dim)?, own, lengths.slice(sentences.clone())?, config.pooling)?;
        }
        if config.is_normalised { normalise::launch(queue, out.rows_mut(dim)?) } else { Ok(()) }
    }
}

#[xpu::kernel]
fn reorder(group: &mut Group, #[row] out: &mut [f32], #[item] rank: usize, sorted: &[f32]) {
    let own = &sorted[rank * out.len()..];
    group.update(out, |i, _| own[i]);
}

#[xpu::kernel]
fn cosine(group: &mut Group, #[item] out: &mut f32, #[row] x: &[f32], query: &[f32]) {
    let squares = group.sum(x.len(), |i| x[i] * x[i]) * group.sum(x.len(), |i| query[i] * query[i]);
    *out = group.sum(x.len(), |i| x[i] * query[i]) / squares.sqrt().max(1e-12);
}

/// The numbers of the `count` vectors that are nearest to the query, from the nearest on, and the cosine of each with it.
pub fn nearest(vectors: &UsmVec<f32>, query: &UsmVec<f32>, count: usize) -> Result<Vec<(usize, f32)>> {
    let rows = vectors.rows(query.len())?;
    let mut cosines = UsmVec::unfilled(query.queue(), rows.len())?;
    cosine::launch(query.queue(), &mut cosines, rows, query)?;
    let (numbers, cosines) = cosines.top_k(count)?;
    Ok(numbers.to_vec()?.into_iter().zip(cosines.to_vec()?).collect())
}
