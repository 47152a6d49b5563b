//! Picks the next token on the device, so that only its number comes to the host.

use anyhow::{Result, ensure};
use xpu::{Event, Random, prelude::*};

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

/// `copy` is `u32::MAX` if the logits allow no choice.
#[xpu::kernel]
fn announce(#[item] token: &mut u32, #[item] copy: &mut u32, #[item] chosen: usize, logits: &[f32]) {
    let is_proper = logits.get(chosen).is_some_and(|logit| logit.is_finite());
    (*token, *copy) = if is_proper { (chosen as u32, chosen as u32) } else { (0, u32::MAX) };
}

/// A token that the device may still be choosing.
#[derive(Debug)]
pub(super) struct Draw {
    pub(super) token: UsmVec<u32>,
    /// The host can read this while later work uses the token.
    copy: UsmVec<u32, Pinned>,
    chosen: Event,
}

impl Draw {
    pub(super) fn wait(&mut self) -> Result<u32> {
        self.chosen.wait()?;
        let token = self.copy.as_slice()?[0];
        ensure!(token != u32::MAX, "the logits are not finite. If the weights are f16, try --weights bf16.");
        Ok(token)
    }
}

impl Sampler {
    /// The draw of this number. Waits for the logits.
    ///
    /// # Errors
    /// If one is NaN or infinite.
    pub fn pick(&self, logits: &UsmVec<f32>, number: u64) -> Result<u32> {
        self.draw(logits, number)?.wait()
    }

    pub(super) fn draw(&self, logits: &UsmVec<f32>, number: u64) -> xpu::Result<Draw> {
        let queue = logits.queue();
        let chosen = if self.temperature == 0.0 || self.top_k == 1 {
            logits.shaped([logits.len()])?.arg_max_along(0)?
        } else {
            let (tokens, best) = logits.top_k(self.top_k)?;
            let (mut weights, mut chosen) = (UsmVec::unfilled(queue, best.len())?, UsmVec::unfilled(queue, 1)?);
            weigh::launch(queue, &mut weights, &best, &best, self.temperature)?;
            weights.inclusive_scan()?;
            draw::launch(queue, &mut chosen, &weights, &tokens, self.top_p, self.seed, number)?;
            chosen
        };
        let (mut token, mut copy) = (UsmVec::unfilled(queue, 1)?, UsmVec::unfilled_in(queue, 1, Pinned)?);
        announce::launch(queue, &mut token, &mut copy, &chosen, logits)?;
        Ok(Draw { token, copy, chosen: queue.event()? })
    }
}
