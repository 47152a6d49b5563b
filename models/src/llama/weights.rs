//! A Llama's weights on a device, in the order that its kernels read them.

use std::{panic::resume_unwind, thread};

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
    /// The rows of the values, of the keys, and of the queries.
    pub(super) project: Matrix<W>,
    pub(super) merge: Matrix<W>,
    pub(super) network_gain: UsmVec<f32>,
    /// Each row of the gate, beside the row that it gates.
    pub(super) widen: Matrix<W>,
    pub(super) narrow: Matrix<W>,
}

/// All weights. The matrices are kept as `W`s.
#[derive(Debug)]
pub(super) struct Network<W: Weight> {
    pub(super) embedding: Matrix<W>,
    pub(super) layers: Vec<Layer<W>>,
    pub(super) gain: UsmVec<f32>,
    /// Given unless it is the embedding.
    pub(super) output: Option<Matrix<W>>,
}

/// Takes rows of this width from each side in turn.
fn interleaved<T: Copy>(even: &[T], odd: &[T], width: usize) -> Vec<T> {
    Vec::from_iter(even.chunks(width).zip(odd.chunks(width)).flat_map(<[_; 2]>::from)).concat()
}

impl<W: Weight> Network<W> {
    pub(super) fn load(queue: &Queue, config: &Config, tensors: &Tensors) -> Result<Self> {
        tensors.check_room::<W>(queue)?;
        let Config { dim, hidden, heads, kv_heads, head_size, vocabulary, .. } = *config;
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
            let (queries, keys) =
                (paired(&own("self_attn.q_proj"), heads)?, paired(&own("self_attn.k_proj"), kv_heads)?);
            let values = read(&own("self_attn.v_proj"), [kv_heads * head_size, dim])?;
            let (gate, up) = (read(&own("mlp.gate_proj"), [hidden, dim])?, read(&own("mlp.up_proj"), [hidden, dim])?);
            anyhow::Ok(Layer {
                attention_gain: gain(&own("input_layernorm"))?,
                project: Matrix::new(queue, [values, keys, queries].concat(), dim)?,
                merge: matrix(&own("self_attn.o_proj"), [dim, heads * head_size])?,
                network_gain: gain(&own("post_attention_layernorm"))?,
                widen: Matrix::new(queue, interleaved(&gate, &up, dim), dim)?,
                narrow: matrix(&own("mlp.down_proj"), [dim, hidden])?,
            })
        };
        let (embedding, mut layers) = (matrix("model.embed_tokens", [vocabulary, dim])?, Vec::new());
        // Reading and rearranging a layer takes longer than its upload.
        let (threads, layer) = (thread::available_parallelism().map_or(1, usize::from).min(8), &layer);
        for first in (0..config.layers).step_by(threads) {
            let loaded = thread::scope(|scope| {
                let each = Vec::from_iter(
                    (first..config.layers).take(threads).map(|number| scope.spawn(move || layer(number))),
                );
                each.into_iter()
                    .map(|own| own.join().unwrap_or_else(|panic| resume_unwind(panic)))
                    .collect::<Result<Vec<_>>>()
            });
            layers.extend(loaded?);
        }
        Ok(Self {
            embedding,
            layers,
            gain: gain("model.norm")?,
            output: (!config.is_tied).then(|| matrix("lm_head", [vocabulary, dim])).transpose()?,
        })
    }
}
