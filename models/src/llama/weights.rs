//! A Llama's weights on a device, in the order that its kernels read them.

use anyhow::Result;
use xpu::prelude::*;

use super::{
    Config,
    matrix::{Matrix, Weight},
};
use crate::checkpoint::Tensors;

#[derive(Debug)]
pub(super) struct Layer<W: Weight> {
    pub(super) attention_gain: UsmVec<f32>,
    pub(super) queries: Matrix<W>,
    /// The rows of the keys, and then those of the values.
    pub(super) keys_and_values: Matrix<W>,
    pub(super) merge: Matrix<W>,
    pub(super) network_gain: UsmVec<f32>,
    /// Each row of the gate, beside the row that it gates.
    pub(super) widen: Matrix<W>,
    pub(super) narrow: Matrix<W>,
}

/// A Llama, whose matrices are kept as `W`s.
#[derive(Debug)]
pub struct Llama<W: Weight> {
    pub(super) config: Config,
    pub(super) embedding: Matrix<W>,
    pub(super) layers: Vec<Layer<W>>,
    pub(super) gain: UsmVec<f32>,
    /// Given unless it is the embedding.
    pub(super) output: Option<Matrix<W>>,
    /// Rope's, for each pair of results of `queries`, and of `keys_and_values`. Those of the values are 0.
    pub(super) frequencies: [UsmVec<f32>; 2],
}

/// Takes rows of this width from each side in turn.
fn interleaved<T: Copy>(even: &[T], odd: &[T], width: usize) -> Vec<T> {
    Vec::from_iter(even.chunks(width).zip(odd.chunks(width)).flat_map(<[_; 2]>::from)).concat()
}

impl<W: Weight> Llama<W> {
    /// # Errors
    /// If a tensor is missing or has another shape, or if the weights do not fit the device.
    pub fn load(queue: &Queue, config: Config, tensors: &Tensors) -> Result<Self> {
        tensors.check_room::<W>(queue)?;
        let Config { dim, hidden, heads, kv_heads, head_size, vocabulary, .. } = config;
        let read = |name: &str, shape: [usize; 2]| tensors.read::<W::Input>(&format!("{name}.weight"), &shape);
        let matrix = |name: &str, shape: [usize; 2]| anyhow::Ok(Matrix::new(queue, read(name, shape)?, shape[1])?);
        let gain = |name: &str| tensors.upload(queue, &format!("{name}.weight"), &[dim]);
        // Rope pairs each element of a head with the one half a head away. Scores do not depend on the elements' order.
        let paired = |name: &str, heads: usize| {
            let (rows, half) = (read(name, [heads * head_size, dim])?, head_size / 2 * dim);
            anyhow::Ok(Vec::from_iter(rows.chunks(2 * half).flat_map(|head| interleaved(head, &head[half..], dim))))
        };
        let layer = |number: usize| {
            let own = |name: &str| format!("model.layers.{number}.{name}");
            let keys = paired(&own("self_attn.k_proj"), kv_heads)?;
            let values = read(&own("self_attn.v_proj"), [kv_heads * head_size, dim])?;
            let (gate, up) = (read(&own("mlp.gate_proj"), [hidden, dim])?, read(&own("mlp.up_proj"), [hidden, dim])?);
            anyhow::Ok(Layer {
                attention_gain: gain(&own("input_layernorm"))?,
                queries: Matrix::new(queue, paired(&own("self_attn.q_proj"), heads)?, dim)?,
                keys_and_values: Matrix::new(queue, [keys, values].concat(), dim)?,
                merge: matrix(&own("self_attn.o_proj"), [dim, heads * head_size])?,
                network_gain: gain(&own("post_attention_layernorm"))?,
                widen: Matrix::new(queue, interleaved(&gate, &up, dim), dim)?,
                narrow: matrix(&own("mlp.down_proj"), [dim, hidden])?,
            })
        };
        let (embedding, layers) =
            (matrix("model.embed_tokens", [vocabulary, dim])?, (0..config.layers).map(layer).collect::<Result<_>>()?);
        let of_keys = [config.frequencies.repeat(kv_heads), vec![0.0; kv_heads * head_size / 2]].concat();
        Ok(Self {
            embedding,
            layers,
            gain: gain("model.norm")?,
            output: (!config.is_tied).then(|| matrix("lm_head", [vocabulary, dim])).transpose()?,
            frequencies: [
                UsmVec::from_slice(queue, &config.frequencies.repeat(heads))?,
                UsmVec::from_slice(queue, &of_keys)?,
            ],
            config,
        })
    }
}
