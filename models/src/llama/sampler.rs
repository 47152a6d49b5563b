//! Picks the next token on the device, so that only its number comes to the host.

use anyhow::{Result, ensure};
use xpu::{Random, prelude::*};

/// Draws from the `top_k` likeliest tokens, and among those from the fewest that have `top_p` of their probability.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// Divides the logits. At 0 the likeliest token is taken.
    pub temperature: f32,
    /// At least 1.
    pub top_k: usize,
    /// Over 0, and at most 1.
    pub top_p: f32,
    /// With the number of a draw, it decides that draw.
    pub seed: u64,
}

/// The unnormalised probability of each token, from logits that fall.
#[xpu::kernel]
fn weigh(#[item] weight: &mut f32, #[item] logit: f32, logits: &[f32], temperature: f32) {
    *weight = ((logit - logits[0]) / temperature).exp();
}

/// `totals` are the running sums of the tokens' weights.
#[xpu::kernel]
fn draw(
    group: &mut Group,
    #[item] out: &mut usize,
    totals: &[f32],
    tokens: &[usize],
    top_p: f32,
    seed: u64,
    number: u64,
) {
    let (last, mut random) = (totals.len() - 1, Random::new(seed, number));
    let cut = group.sum(last, |i| (totals[i] < top_p * totals[last]) as usize);
    let mark = random.uniform::<f32>() * totals[cut];
    *out = if totals[last].is_nan() { usize::MAX } else { tokens[group.sum(cut, |i| (totals[i] <= mark) as usize)] };
}

impl Sampler {
    /// The draw of this number. Waits for the logits.
    ///
    /// # Errors
    /// If one is NaN or infinite.
    pub fn pick(&self, logits: &UsmVec<f32>, number: u64) -> Result<u32> {
        let token = if self.temperature == 0.0 || self.top_k == 1 {
            logits.arg_max()?.filter(|(_, logit)| logit.is_finite()).map_or(usize::MAX, |(token, _)| token)
        } else {
            let (queue, (tokens, best)) = (logits.queue(), logits.top_k(self.top_k)?);
            let (mut weights, mut token) = (UsmVec::unfilled(queue, best.len())?, UsmVec::unfilled(queue, 1)?);
            weigh::launch(queue, &mut weights, &best, &best, self.temperature)?;
            weights.inclusive_scan()?;
            draw::launch(queue, &mut token, &weights, &tokens, self.top_p, self.seed, number)?;
            token.get(0)?
        };
        ensure!(token < logits.len(), "the logits are not finite. If the weights are f16, try --weights bf16.");
        Ok(token as u32)
    }
}
