//! Picks the next token on the device, so that only its number comes to the host.

use xpu::{Result, prelude::*};

use super::kernels::{draw, weigh};

/// Draws from the `top_k` likeliest tokens, and among those from the fewest that have `top_p` of their probability.
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    pub(crate) top_k: usize,
    pub(crate) top_p: f32,
    pub(crate) temperature: f32,
}

impl Sampler {
    /// `random` is from 0 up to 1. Waits for the queue.
    pub(crate) fn pick(&self, mut logits: UsmVec<f32>, random: f32) -> Result<u32> {
        if self.top_k == 1 {
            return Ok(logits.arg_max()?.map_or(0, |(token, _)| token as u32));
        }
        let queue = &logits.queue().clone();
        let (mut tokens, mut chosen) = (UsmVec::<u32>::unfilled(queue, logits.len())?, UsmVec::unfilled(queue, 1)?);
        let mut weights = UsmVec::unfilled(queue, self.top_k.min(logits.len()))?;
        tokens.iota(0)?;
        logits.sort_pairs(&mut tokens)?;
        weigh::launch(queue, &mut weights, &logits, self.temperature)?;
        weights.inclusive_scan()?;
        draw::launch(queue, &mut chosen, &weights, &tokens, self.top_p, random)?;
        chosen.get(0)
    }
}
