//! One forward pass, which takes a whole prompt or a single token.
//!
//! The factors of its products have the weights' [`Input`](Weight::Input) type. Sums, and the state that each layer adds to, are `f32`.
//! For a prompt, each product is rounded to the input's type before it is used.

use xpu::{
    Function, Result,
    math::{Mask, attention},
    prelude::*,
};

use super::{
    Config,
    matrix::{Heads, Input, Pair, Weight},
    weights::Network,
};
use crate::Real;

/// A [`Network`] of any type of weights.
pub(super) trait Forward: std::fmt::Debug {
    /// The bytes in an element of a cache.
    fn input_size(&self) -> usize;

    /// Gives the logits after these tokens, which follow `first` others.
    fn forward(&self, config: &Config, cache: &mut Cache, first: usize, tokens: &UsmVec<u32>) -> Result<UsmVec<f32>>;
}

/// What is kept for each position of a text.
#[derive(Debug)]
pub(super) struct Cache {
    /// Each layer's has the values and then the keys of each token, and after the last room for one token's queries.
    layers: Vec<UsmVec<u8>>,
    /// Rope's, for each position and each pair of a head.
    turns: UsmVec<Pair>,
}

impl Cache {
    /// Has room for so many tokens, in elements of `size` bytes.
    pub(super) fn new(queue: &Queue, config: &Config, capacity: usize, size: usize) -> Result<Self> {
        let Config { layers, heads, kv_heads, head_size, ref frequencies, .. } = *config;
        let bytes = capacity.saturating_mul(2 * kv_heads).saturating_add(heads).saturating_mul(head_size * size);
        let layers = (0..layers).map(|_| UsmVec::unfilled(queue, bytes)).collect::<Result<_>>()?;
        let mut turns = UsmVec::unfilled(queue, capacity.saturating_mul(frequencies.len()))?;
        rope::launch(
            queue,
            turns.shaped_mut([capacity, frequencies.len()])?,
            &UsmVec::from_slice(queue, frequencies)?,
        )?;
        Ok(Self { layers, turns })
    }
}

#[xpu::kernel]
fn rope(#[item] turn: &mut Pair, #[index] [position, pair]: [usize; 2], frequencies: &[f32]) {
    let (sine, cosine) = (position as f32 * frequencies[pair]).sin_cos();
    *turn = [cosine, sine];
}

// What becomes of a pair of a product's results, and of the old value in its place.

fn stored<T: Real>() -> impl Function<([T; 2], Pair), Result = [T; 2]> {
    op!(|_old: [T; 2], sums: Pair| [sums[0] as T, sums[1] as T])
}

fn added() -> impl Function<(Pair, Pair), Result = Pair> {
    op!(|old: Pair, sums: Pair| [old[0] + sums[0], old[1] + sums[1]])
}

fn gated<T: Real>() -> impl Function<(T, Pair), Result = T> {
    op!(|_old: T, sums: Pair| (sums[0] / (1.0 + xpu::approx::exp(-sums[0])) * sums[1]) as T)
}

impl<W: Weight> Forward for Network<W> {
    fn input_size(&self) -> usize {
        size_of::<W::Input>()
    }

    fn forward(&self, config: &Config, cache: &mut Cache, first: usize, tokens: &UsmVec<u32>) -> Result<UsmVec<f32>> {
        let (queue, count) = (tokens.queue(), tokens.len());
        let Config { dim, hidden, heads, kv_heads, head_size, epsilon, .. } = *config;
        let (end, cached, by_head) = (first + count, 2 * kv_heads * head_size, [1, count, heads, head_size]);
        let (width, mut x) = (cached + heads * head_size, self.embedding.rows(queue, tokens)?);
        let turned = Heads { first: (cached / 4) as u32, pairs: (head_size / 2) as u32 };
        let rope = (cache.turns.slice(first * head_size / 2..end * head_size / 2)?, turned);
        // Temporaries come from the pool, with no call to the driver.
        let temporary = |width: usize| UsmVec::<W::Input>::unfilled(queue, count * width);
        let (mut projected, mut mixed, mut wide) =
            (temporary(if count == 1 { 0 } else { width })?, temporary(heads * head_size)?, temporary(hidden)?);

        for (layer, cache) in self.layers.iter().zip(&mut cache.layers) {
            let (mut cache, normed) =
                (cache.view_mut().cast::<W::Input>()?, Input::Normed(x.view(), &layer.attention_gain, epsilon));
            // A single token's results go straight to the cache, where the next token's overwrite its queries.
            let newest = first * cached..first * cached + width;
            let out = if count == 1 { cache.slice_mut(newest.clone())? } else { projected.view_mut() };
            layer.project.multiply(out.cast()?, normed, Some(rope), stored::<W::Input>())?;
            if count > 1 {
                let own = projected.shaped([count, width])?.slice([0..count, 0..cached])?;
                cache.slice_mut(first * cached..end * cached)?.shaped_mut([count, cached])?.copy_from(own)?;
            }
            let all = if count == 1 { cache.slice(newest)? } else { projected.view() };
            let queries = all.shaped([count, width])?.slice([0..count, cached..width])?.reshape(by_head)?;

            let both = cache.slice(..end * cached)?.shaped([end, 2, kv_heads, head_size])?.permute([1, 2, 0, 3])?;
            let [values, keys] = [0, 1].map(|half| both.slice([half..half + 1, 0..kv_heads, 0..end, 0..head_size]));
            let out = mixed.shaped_mut(by_head)?.permute([0, 2, 1, 3])?;
            attention(queue, out, queries.permute([0, 2, 1, 3])?, keys?, values?, Mask::Causal)?;
            layer.merge.multiply(x.view_mut().cast()?, Input::Plain(&mixed), None, added())?;

            layer.widen.multiply(
                wide.view_mut(),
                Input::Normed(x.view(), &layer.network_gain, epsilon),
                None,
                gated(),
            )?;
            layer.narrow.multiply(x.view_mut().cast()?, Input::Plain(&wide), None, added())?;
        }

        let output = self.output.as_ref().unwrap_or(&self.embedding);
        let mut logits = UsmVec::<f32>::unfilled(queue, 2 * output.pairs())?;
        let last = Input::Normed(x.slice((count - 1) * dim..)?, &self.gain, epsilon);
        output.multiply(logits.view_mut().cast()?, last, None, stored::<f32>())?;
        logits.truncate(config.vocabulary);
        Ok(logits)
    }
}
