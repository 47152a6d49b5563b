//! The shape of a Llama, from its `config.json`.

use std::{f32::consts::TAU, num::NonZeroU32};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use crate::checkpoint::Checkpoint;

#[derive(Deserialize)]
struct Saved {
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_hidden_layers: u32,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    vocab_size: NonZeroU32,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    // Before version 5, transformers saved the next two in place of the third.
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Rope {
    /// The angle by which each position turns a pair of a head's elements further.
    fn frequency(&self, pair: usize, head_size: usize) -> Result<f32> {
        let plain = self.rope_theta.unwrap_or(10_000.0).powf((2 * pair) as f32 / head_size as f32).recip();
        let kind = self.rope_type.as_ref().or(self.r#type.as_ref()).map_or("default", String::as_str);
        match (kind, self.factor, self.low_freq_factor, self.high_freq_factor, self.original_max_position_embeddings) {
            ("default", ..) => Ok(plain),
            ("linear", Some(factor), ..) => Ok(plain / factor),
            ("llama3", Some(factor), Some(few), Some(many), Some(trained)) => {
                // Pairs that made few whole turns in training are slowed, those that made many are not, and the rest in part.
                let kept = ((trained * plain / TAU - few) / (many - few)).clamp(0.0, 1.0);
                Ok((1.0 - kept) * plain / factor + kept * plain)
            }
            ("linear" | "llama3", ..) => bail!("config.json lacks a parameter of the rope scaling `{kind}`"),
            _ => bail!("the model's rope scaling is `{kind}`, and only `linear` and `llama3` are supported"),
        }
    }
}

/// A Llama's shape, which has been checked.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most tokens that it was made for.
    pub context: usize,
    pub(super) vocabulary: usize,
    pub(super) dim: usize,
    pub(super) hidden: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    pub(super) epsilon: f32,
    /// Whether the embedding is the output's matrix too.
    pub(super) is_tied: bool,
    /// Rope's, for each pair of a head's elements.
    pub(super) frequencies: Vec<f32>,
}

impl Config {
    /// # Errors
    /// If the model is no Llama, or has something that ours lacks.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let (saved, size) = (checkpoint.config::<Saved>("llama")?, |number: NonZeroU32| number.get() as usize);
        let (dim, heads) = (size(saved.hidden_size), size(saved.num_attention_heads));
        let (kv_heads, head_size) =
            (saved.num_key_value_heads.map_or(heads, size), saved.head_dim.map_or(dim / heads, size));
        let activation = saved.hidden_act.as_deref().unwrap_or("silu");
        ensure!(activation == "silu", "the model's activation is `{activation}`, and only `silu` is supported");
        ensure!(saved.attention_bias.max(saved.mlp_bias) != Some(true), "layers with a bias are not supported");
        ensure!(heads.is_multiple_of(kv_heads), "{heads} heads cannot share {kv_heads} heads of keys evenly");
        ensure!(
            dim.is_multiple_of(2) && head_size.is_multiple_of(2) && (2..=256).contains(&head_size),
            "the model's width is {dim}, and a head's {head_size}. Both must be even, and a head's from 2 to 256."
        );
        let mut rope = saved.rope_parameters.or(saved.rope_scaling).unwrap_or_default();
        rope.rope_theta = rope.rope_theta.or(saved.rope_theta);
        Ok(Self {
            context: saved.max_position_embeddings.unwrap_or(2048) as usize,
            vocabulary: size(saved.vocab_size),
            dim,
            hidden: size(saved.intermediate_size),
            layers: saved.num_hidden_layers as usize,
            heads,
            kv_heads,
            head_size,
            epsilon: saved.rms_norm_eps.unwrap_or(1e-6),
            is_tied: saved.tie_word_embeddings == Some(true),
            frequencies: (0..head_size / 2).map(|pair| rope.frequency(pair, head_size)).collect::<Result<_>>()?,
        })
    }
}
