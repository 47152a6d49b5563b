//! The same model and sampling in plain Rust and `f64`, sharing only the weights with the device.

use std::iter::zip;

use xpu::{Float, Result, prelude::*};

use super::{kernels::EPSILON, model::Model, sampler::Sampler};

/// The weights are fetched at each use, which is slow and takes little memory.
fn fetch<'a, T: Float + Into<f64>>(weights: impl Into<UsmSlice<'a, T>>) -> Result<Vec<f64>> {
    Ok(weights.into().to_vec()?.into_iter().map(T::into).collect())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    zip(a, b).map(|(a, b)| a * b).sum()
}

fn product<T: Float + Into<f64>>(matrix: &UsmVec<T>, x: &[f64]) -> Result<Vec<f64>> {
    Ok(fetch(matrix)?.chunks(x.len()).map(|row| dot(row, x)).collect())
}

fn rmsnorm(x: &[f64], gain: &UsmVec<f32>) -> Result<Vec<f64>> {
    let root = (dot(x, x) / x.len() as f64 + f64::from(EPSILON)).sqrt();
    Ok(zip(x, fetch(gain)?).map(|(x, gain)| x / root * gain).collect())
}

fn softmax(scores: Vec<f64>) -> Vec<f64> {
    let greatest = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - greatest).exp()).sum();
    scores.iter().map(|score| (score - greatest).exp() / total).collect()
}

pub(crate) struct Reference<'a, T> {
    model: &'a Model<T>,
    /// For each layer and position, the values and the keys.
    caches: Vec<Vec<[Vec<f64>; 2]>>,
}

impl<'a, T: Float + Into<f64>> Reference<'a, T> {
    pub(crate) fn new(model: &'a Model<T>) -> Self {
        Self { model, caches: vec![Vec::new(); model.layers.len()] }
    }

    /// Takes the next token, and gives the largest error of these logits, as a share of the largest logit.
    pub(crate) fn error_of(&mut self, token: u32, logits: &[f32]) -> Result<f64> {
        let expected = self.step(token as usize)?;
        let errors = zip(logits, &expected).map(|(&found, expected)| (f64::from(found) - expected).abs());
        let largest = expected.iter().map(|logit| logit.abs()).fold(0.0, f64::max);
        Ok(errors.max_by(f64::total_cmp).unwrap_or(f64::NAN) / largest)
    }

    fn step(&mut self, token: usize) -> Result<Vec<f64>> {
        let (shape, size) = (self.model.shape, self.model.shape.head_size());
        let mut x = fetch(self.model.embedding.slice(token * shape.dim..(token + 1) * shape.dim)?)?;
        for ((layer, cache), gains) in zip(&self.model.layers, &mut self.caches).zip(self.model.gains.chunks(2)) {
            let mut values = product(&layer.vkq, &rmsnorm(&x, &gains[0])?)?;
            let mut keys = values.split_off(shape.kv_size());
            for (at, [a, b]) in keys.as_chunks_mut().0.iter_mut().enumerate() {
                let [cos, sin] = shape.turn(cache.len(), at % (size / 2)).map(f64::from);
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
            let (queries, mut mixed) = (keys.split_off(shape.kv_size()), Vec::new());
            cache.push([values, keys]);
            for (head, query) in queries.chunks(size).enumerate() {
                let start = head * shape.kv_heads / shape.heads * size;
                let shares =
                    softmax(cache.iter().map(|[_, keys]| dot(query, &keys[start..]) / (size as f64).sqrt()).collect());
                mixed.extend(
                    (start..start + size)
                        .map(|i| zip(&shares, &*cache).map(|(share, [values, _])| share * values[i]).sum::<f64>()),
                );
            }
            zip(&mut x, product(&layer.out, &mixed)?).for_each(|(x, change)| *x += change);

            let normed = rmsnorm(&x, &gains[1])?;
            let pairs = zip(product(&layer.gate, &normed)?, product(&layer.up, &normed)?);
            let hidden: Vec<f64> = pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            zip(&mut x, product(&layer.down, &hidden)?).for_each(|(x, change)| *x += change);
        }
        product(&self.model.output, &rmsnorm(&x, &self.model.gains[2 * shape.layers])?)
    }
}

/// Whether the sampler may pick this token with this random number, given the rounding of its sums.
pub(crate) fn may_pick(sampler: &Sampler, logits: &[f32], random: f32, token: u32) -> bool {
    const SLACK: f64 = 1e-4;
    let mut likeliest = logits.to_vec();
    likeliest.sort_by(|a, b| b.total_cmp(a));
    likeliest.truncate(sampler.top_k);
    let shares = softmax(likeliest.iter().map(|&logit| f64::from(logit / sampler.temperature)).collect());
    let totals: Vec<f64> = shares.iter().scan(0.0, |total, share| Some((*total += share, *total).1)).collect();
    let rank_at = |total: f64| totals.partition_point(|&sum| sum < total).min(totals.len() - 1);
    let [first, last] = [-SLACK, SLACK].map(|slack| {
        let cut = rank_at(f64::from(sampler.top_p) + slack);
        rank_at(f64::from(random) * totals[cut] + slack).min(cut)
    });
    likeliest[first..=last].contains(&logits[token as usize])
}
