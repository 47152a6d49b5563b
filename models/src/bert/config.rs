//! The shape of a BERT, and how sentence-transformers makes one vector of its results.

use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::checkpoint::Checkpoint;

#[derive(Deserialize)]
struct Saved {
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_hidden_layers: u32,
    num_attention_heads: NonZeroU32,
    vocab_size: NonZeroU32,
    type_vocab_size: Option<NonZeroU32>,
    max_position_embeddings: NonZeroU32,
    layer_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    position_embedding_type: Option<String>,
}

#[derive(Default, Deserialize)]
struct SentenceSettings {
    max_seq_length: Option<usize>,
    do_lower_case: Option<bool>,
}

#[derive(Deserialize)]
struct Module {
    r#type: String,
}

/// Which of a sentence's tokens make its vector.
#[derive(Clone, Copy, Debug, xpu::Value)]
pub(super) enum Pooling {
    Mean,
    First,
}

/// A BERT's shape, which has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The length of a sentence's vector.
    pub dim: usize,
    /// The most tokens of a sentence that count.
    pub max_tokens: usize,
    pub(super) is_lower_case: bool,
    pub(super) hidden: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) vocabulary: usize,
    pub(super) positions: usize,
    pub(super) token_types: usize,
    pub(super) epsilon: f32,
    pub(super) pooling: Pooling,
    /// Whether each vector gets the length 1.
    pub(super) is_normalised: bool,
}

fn pooling(checkpoint: &Checkpoint) -> Result<Pooling> {
    let settings: Map<String, Value> = checkpoint.json("1_Pooling/config.json")?.unwrap_or_default();
    // There is a flag for each mode, or the name of one.
    let modes = Vec::from_iter(settings.iter().filter_map(|(key, value)| match key.strip_prefix("pooling_mode")? {
        "" => Some(value.as_str().unwrap_or("several")),
        flag => (value == true).then(|| flag.trim_start_matches('_')),
    }));
    match modes[..] {
        [] | ["mean" | "mean_tokens"] => Ok(Pooling::Mean),
        ["cls" | "cls_token"] => Ok(Pooling::First),
        _ => bail!("the model pools by {modes:?}, and only the mean and the first token are supported"),
    }
}

impl Config {
    /// # Errors
    /// If the model is no BERT, or has something that ours lacks.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let (saved, size) = (checkpoint.config::<Saved>("bert")?, |number: NonZeroU32| number.get() as usize);
        let (dim, heads, positions) =
            (size(saved.hidden_size), size(saved.num_attention_heads), size(saved.max_position_embeddings));
        for (what, found, wanted) in
            [("activation", saved.hidden_act, "gelu"), ("positions", saved.position_embedding_type, "absolute")]
        {
            let found = found.as_deref().unwrap_or(wanted);
            ensure!(found == wanted, "the model has `{found}` {what}, and only `{wanted}` is supported");
        }
        ensure!(dim.is_multiple_of(heads), "{heads} heads cannot share a width of {dim} evenly");
        let modules: Vec<Module> = checkpoint.json("modules.json")?.unwrap_or_default();
        let kinds = Vec::from_iter(modules.iter().filter_map(|module| module.r#type.rsplit('.').next()));
        if let Some(kind) = kinds.iter().find(|kind| !["Transformer", "Pooling", "Normalize"].contains(kind)) {
            bail!("the model has a `{kind}` module, which is not supported");
        }
        let settings: SentenceSettings = checkpoint.json("sentence_bert_config.json")?.unwrap_or_default();
        let tokenizer: Value = checkpoint.json("tokenizer_config.json")?.unwrap_or_default();
        let limit = settings.max_seq_length.or(tokenizer["model_max_length"].as_u64().map(|limit| limit as usize));
        Ok(Self {
            dim,
            max_tokens: limit.unwrap_or(positions).min(positions),
            is_lower_case: settings.do_lower_case == Some(true),
            hidden: size(saved.intermediate_size),
            layers: saved.num_hidden_layers as usize,
            heads,
            vocabulary: size(saved.vocab_size),
            positions,
            token_types: saved.type_vocab_size.map_or(2, size),
            epsilon: saved.layer_norm_eps.unwrap_or(1e-12),
            pooling: pooling(checkpoint)?,
            is_normalised: kinds.contains(&"Normalize"),
        })
    }
}
