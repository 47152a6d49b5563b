//! Llama: a decoder with rmsnorm, rope, grouped-query attention over a cache, and swiglu.
//!
//! One forward pass takes a whole prompt or a single token. The factors of its products have the weights'
//! [`Input`](Weight::Input) type. Sums, and the state that each layer adds to, are `f32`.

mod config;
mod matrix;
mod sampler;
mod text;
mod weights;

use anyhow::{Result, bail, ensure};
pub use config::Config;
use matrix::Pair;
pub use matrix::Weight;
pub use sampler::Sampler;
pub use text::{Format, Text};
pub use weights::Llama;
use xpu::{
    Function,
    math::{Mask, attention, rms_norm},
    prelude::*,
};

use crate::Real;

/// A text that a model is reading.
#[derive(Debug)]
pub struct Sequence<'a, W: Weight> {
    model: &'a Llama<W>,
    queue: &'a Queue,
    /// For each layer, the keys and then the values of each token.
    caches: Vec<UsmVec<W::Input>>,
    len: usize,
    capacity: usize,
}

#[xpu::kernel]
fn rope(#[item] turn: &mut Pair, #[index] [token, pair]: [usize; 2], frequencies: &[f32], first: usize) {
    let (sine, cosine) = ((first + token) as f32 * frequencies[pair]).sin_cos();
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

impl<'a, W: Weight> Sequence<'a, W> {
    /// An empty one, with room for so many tokens.
    pub fn new(queue: &'a Queue, model: &'a Llama<W>, capacity: usize) -> Result<Self> {
        let cache =
            |_| UsmVec::unfilled(queue, capacity.saturating_mul(2 * model.config.kv_heads * model.config.head_size));
        let caches = model.layers.iter().map(cache).collect::<xpu::Result<_>>()?;
        Ok(Self { model, queue, caches, len: 0, capacity })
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
        let logits = self.queue.batch(|| self.forward(tokens))?;
        self.len += tokens.len();
        Ok(logits)
    }

    fn forward(&mut self, tokens: &[u32]) -> xpu::Result<UsmVec<f32>> {
        let (model, queue, first, count) = (self.model, self.queue, self.len, tokens.len());
        let Config { dim, hidden, heads, kv_heads, head_size, epsilon, .. } = model.config;
        let (end, cached, by_head) = (first + count, 2 * kv_heads * head_size, [1, count, heads, head_size]);
        let turns = |frequencies: &UsmVec<f32>| {
            let mut turns = UsmVec::unfilled(queue, count * frequencies.len())?;
            rope::launch(queue, turns.shaped_mut([count, frequencies.len()])?, frequencies, first).map(|()| turns)
        };
        let mut x = model.embedding.rows(queue, tokens)?;
        let (query_turns, key_turns) = (turns(&model.frequencies[0])?, turns(&model.frequencies[1])?);
        // Temporaries come from the pool, with no call to the driver.
        let temporary = |width: usize| UsmVec::<W::Input>::unfilled(queue, count * width);
        let (mut normed, mut wide) = (temporary(dim)?, temporary(hidden)?);
        let (mut queries, mut mixed) = (temporary(heads * head_size)?, temporary(heads * head_size)?);

        for (layer, cache) in model.layers.iter().zip(&mut self.caches) {
            rms_norm(queue, normed.rows_mut(dim)?, x.rows(dim)?, &layer.attention_gain, epsilon)?;
            layer.queries.multiply(
                queries.view_mut().cast()?,
                &normed,
                Some(query_turns.view()),
                stored::<W::Input>(),
            )?;
            let newest = cache.slice_mut(first * cached..end * cached)?.cast()?;
            layer.keys_and_values.multiply(newest, &normed, Some(key_turns.view()), stored::<W::Input>())?;

            let both = cache.slice(..end * cached)?.shaped([end, 2, kv_heads, head_size])?.permute([1, 2, 0, 3])?;
            let [keys, values] = [0, 1].map(|half| both.slice([half..half + 1, 0..kv_heads, 0..end, 0..head_size]));
            let out = mixed.shaped_mut(by_head)?.permute([0, 2, 1, 3])?;
            attention(queue, out, queries.shaped(by_head)?.permute([0, 2, 1, 3])?, keys?, values?, Mask::Causal)?;
            layer.merge.multiply(x.view_mut().cast()?, &mixed, None, added())?;

            rms_norm(queue, normed.rows_mut(dim)?, x.rows(dim)?, &layer.network_gain, epsilon)?;
            layer.widen.multiply(wide.view_mut(), &normed, None, gated())?;
            layer.narrow.multiply(x.view_mut().cast()?, &wide, None, added())?;
        }

        let output = model.output.as_ref().unwrap_or(&model.embedding);
        let mut logits = UsmVec::<f32>::unfilled(queue, 2 * output.pairs())?;
        normed.truncate(dim);
        rms_norm(queue, normed.rows_mut(dim)?, x.slice((count - 1) * dim..)?.rows(dim)?, &model.gain, epsilon)?;
        output.multiply(logits.view_mut().cast()?, &normed, None, stored::<f32>())?;
        logits.truncate(model.config.vocabulary);
        Ok(logits)
    }
}
