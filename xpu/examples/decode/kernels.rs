//! The decoder's kernels. Weights have the type `T`, and all else is `f32`.

use xpu::{Atomic, Float, Group};

pub(crate) const EPSILON: f32 = 1e-5;

/// Weights spread evenly around `mean`, with a standard deviation of 0.02.
#[xpu::kernel]
pub(crate) fn randomise<T: Float>(#[item] weight: &mut T, #[index] index: usize, seed: u64, mean: f32) {
    let mut bits = (seed << 32) + index as u64;
    for _ in 0..3 {
        bits = (bits ^ (bits >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    *weight = T::from_f32(mean + ((bits >> 40) as f32 / 16_777_216.0 - 0.5) * 0.069);
}

#[xpu::function]
fn dot<T: Float>(group: &mut Group, weights: &[T], x: &[f32]) -> f32 {
    group.sum(weights.len(), |i| weights[i].to_f32() * x[i])
}

// An rmsnorm needs no kernel of its own. Whatever changes `x` also writes it times the next norm's gain, and adds up its
// squares. Whatever reads the norm then scales its own result. Each kernel less saves a GPU about 3 µs.

#[xpu::kernel]
pub(crate) fn embed<T: Float>(
    #[item] x: &mut f32,
    #[item] gained: &mut f32,
    #[item] gain: f32,
    squares: &[Atomic<f32>],
    #[item] weight: T,
) {
    *x = weight.to_f32();
    *gained = *x * gain;
    squares[0].fetch_add(*x * *x);
}

#[xpu::kernel]
pub(crate) fn add_product<T: Float>(
    group: &mut Group,
    #[item] x: &mut f32,
    #[item] gained: &mut f32,
    #[item] gain: f32,
    squares: &[Atomic<f32>],
    #[row] weights: &[T],
    input: &[f32],
) {
    let new = *x + dot(group, weights, input);
    *gained = new * gain;
    *x = new;
    squares[0].fetch_add(new * new);
}

#[xpu::function]
fn norm_scale(gained: &[f32], squares: &[f32]) -> f32 {
    1.0 / (squares[0] / gained.len() as f32 + EPSILON).sqrt()
}

#[xpu::kernel]
pub(crate) fn product<T: Float>(
    group: &mut Group,
    #[item] out: &mut f32,
    #[row] weights: &[T],
    gained: &[f32],
    squares: &[f32],
) {
    *out = dot(group, weights, gained) * norm_scale(gained, squares);
}

/// A product whose results come in pairs. From pair `first_turned` on, each is turned by its place in its head: rope.
#[xpu::kernel]
pub(crate) fn turned_product<T: Float>(
    group: &mut Group,
    #[item] out: &mut [f32; 2],
    #[index] pair: usize,
    #[row] even: &[T],
    #[row] odd: &[T],
    gained: &[f32],
    squares: &[f32],
    turns: &[[f32; 2]],
    first_turned: usize,
) {
    let turn = if pair >= first_turned { turns[pair % turns.len()] } else { [1.0, 0.0] };
    let (a, b, scale) = (dot(group, even, gained), dot(group, odd, gained), norm_scale(gained, squares));
    *out = [scale * (a * turn[0] - b * turn[1]), scale * (a * turn[1] + b * turn[0])];
}

#[xpu::kernel]
pub(crate) fn swiglu<T: Float>(
    group: &mut Group,
    #[item] out: &mut f32,
    #[row] gate: &[T],
    #[row] up: &[T],
    gained: &[f32],
    squares: &[f32],
) {
    let (gated, value, scale) = (dot(group, gate, gained), dot(group, up, gained), norm_scale(gained, squares));
    *out = scale * gated / (1.0 + (-scale * gated).exp()) * scale * value;
}

/// Where attention finds things in a layer's cache. Each position has its values, and then its keys.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
pub(crate) struct Attention {
    pub(crate) positions: u32,
    pub(crate) head_size: u32,
    /// The values of one position, and so its keys.
    pub(crate) kv_size: u32,
    /// The query heads that share each head of keys and values.
    pub(crate) sharing: u32,
}

/// One item for each head and position. A row of one element gets a warp, where an item would get a whole work-group.
#[xpu::kernel]
pub(crate) fn score(group: &mut Group, #[row] out: &mut [f32], #[index] item: usize, cache: &[f32], at: Attention) {
    let (head, position, size) = (item as u32 / at.positions, item as u32 % at.positions, at.head_size as usize);
    let query = &cache[at.positions as usize * 2 * at.kv_size as usize + head as usize * size..];
    let key = &cache[(2 * position as usize + 1) * at.kv_size as usize + (head / at.sharing) as usize * size..];
    out[0] = group.sum(size, |i| query[i] * key[i]) / (size as f32).sqrt();
}

/// One item for each element of each head: the mean of its values, weighted by the softmax of the head's scores.
#[xpu::kernel]
pub(crate) fn mix(
    group: &mut Group,
    #[row] out: &mut [f32],
    #[index] item: usize,
    scores: &[f32],
    cache: &[f32],
    at: Attention,
) {
    let (head, len, stride) = (item as u32 / at.head_size, at.positions as usize, 2 * at.kv_size as usize);
    let own = &scores[head as usize * len..];
    let values = &cache[(head / at.sharing * at.head_size + item as u32 % at.head_size) as usize..];
    let greatest = group.max(len, |t| own[t]);
    let total = group.sum(len, |t| (own[t] - greatest).exp());
    out[0] = group.sum(len, |t| (own[t] - greatest).exp() * values[t * stride]) / total;
}

/// The unnormalised probability of the token of each rank, from the likeliest down.
#[xpu::kernel]
pub(crate) fn weigh(#[item] weight: &mut f32, #[index] rank: usize, ascending: &[f32], temperature: f32) {
    let last = ascending.len() - 1;
    *weight = ((ascending[last - rank] - ascending[last]) / temperature).exp();
}

/// Picks among the fewest ranks that have `top_p` of the weight. `totals` are the running sums of the weights.
#[xpu::kernel]
pub(crate) fn draw(
    group: &mut Group,
    #[item] token: &mut u32,
    totals: &[f32],
    ascending: &[u32],
    top_p: f32,
    random: f32,
) {
    let last = totals.len() - 1;
    let cut = group.sum(last, |i| (totals[i] < top_p * totals[last]) as usize);
    let rank = group.sum(cut, |i| (totals[i] <= random * totals[cut]) as usize);
    *token = ascending[ascending.len() - 1 - rank];
}
