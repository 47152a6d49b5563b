//! The kernels of attention. A group takes some queries through the keys, and keeps for each a running softmax and its weighted sum.

use xpu_kernel::{Float, NdSlice, Tile, Value, approx, function, kernel};

#[derive(Clone, Copy, Value)]
pub(super) struct Settings {
    /// What turns a product of a query and a key into an exponent of 2. It is positive.
    pub(super) scale: f32,
    /// The heads of queries for each head of keys.
    pub(super) sharing: usize,
    /// Whether a query sees no key that lies after it. The queries then come last first, so that the most work starts first.
    pub(super) is_causal: bool,
    /// The tiles of keys in each part.
    pub(super) run: usize,
}

/// The exponent that a row's weights are relative to, given its greatest. A row with no key yet has none.
#[function]
fn level(most: f32) -> f32 {
    if most == f32::NEG_INFINITY { 0.0 } else { most }
}

/// `keys` are transposed. `levels` gets the base-2 logarithm of each row's total weight, by which parts are joined.
#[kernel]
pub(super) fn attend<T: Float<Sum = f32>, O: Float, const R: usize, const C: usize, const D: usize>(
    #[tile] out: &mut Tile<O, R, D>,
    #[tile] levels: &mut Tile<f32, R, 1>,
    #[index] [part, sequence, head, i, _]: [usize; 5],
    queries: &NdSlice<T, 4>,
    keys: &NdSlice<T, 4>,
    values: &NdSlice<T, 4>,
    lengths: Option<&[u32]>,
    settings: Settings,
) {
    let (Settings { scale, is_causal, run, .. }, room) = (settings, values.shape()[2]);
    let len = lengths.map_or(room, |lengths| lengths[sequence] as usize);
    assert!(len <= room, "a sequence has the length {len}, but only {room} keys");
    // Row `r` of this tile sees `seen - r` keys if the mask is causal.
    let (seen, own) = (if is_causal { len.saturating_sub(i * R) } else { len }, head / settings.sharing);
    let query = queries.tile::<R, D>([sequence, head, i, 0]);
    let (mut sum, mut total, mut most) =
        (Tile::<f32, R, D>::zeros(), Tile::<f32, R, 1>::zeros(), Tile::<f32, R, 1>::splat(f32::NEG_INFINITY));
    for n in part * run..seen.div_ceil(C).min(part * run + run) {
        let key = keys.tile::<D, C>([sequence, own, 0, n]);
        let mut value = values.tile::<C, D>([sequence, own, n, 0]);
        let mut scores = Tile::<f32, R, C>::zeros();
        scores.add_product(query, key);
        let left = (seen - n * C).min(C + R) as u32;
        if left < (C + if is_causal { R } else { 0 }) as u32 {
            scores.update(|[row, column], score| {
                if column as u32 + row as u32 * (is_causal as u32) < left { score } else { f32::NEG_INFINITY }
            });
        }
        let (before, now) = (most, most.zip(scores.row_maxima(), |most, own| most.max(own * scale)));
        let (base, kept) =
            (now.map(|now| level(now)), before.zip(now, |before, now| approx::exp2(before - level(now))));
        scores.update(|[row, _], score| approx::exp2(score.mul_add(scale, -base[[row, 0]])));
        (total, most) = (total * kept + scores.row_sums(), now);
        sum.update(|[row, _], sum| sum * kept[[row, 0]]);
        if len < room.min(n * C + C) {
            // What lies after a sequence's end may be NaN, which a weight of 0 would keep.
            value.update(|[row, _], own| if n * C + row < len { own } else { T::ZERO });
        }
        sum.add_product(scores.cast::<T>(), value);
    }
    let shares = total.map(|total| if total == 0.0 { 0.0 } else { total.recip() });
    *out = Tile::from_fn(|[row, column]| (sum[[row, column]] * shares[[row, 0]]) as O);
    *levels = most.zip(total, |most, total| most + total.log2());
}

#[kernel]
pub(super) fn join_parts<T: Float>(
    #[item] out: &mut T,
    #[index] [sequence, head, row, column]: [usize; 4],
    parts: &NdSlice<f32, 5>,
    levels: &NdSlice<f32, 5>,
) {
    let count = parts.shape()[0];
    let level_of = |part: usize| levels[[part, sequence, head, row, 0]];
    let most = level((0..count).fold(f32::NEG_INFINITY, |most, part| most.max(level_of(part))));
    let (sum, total) = (0..count).fold((0.0, 0.0), |(sum, total): (f32, f32), part| {
        let weight = approx::exp2(level_of(part) - most);
        (parts[[part, sequence, head, row, column]].mul_add(weight, sum), total + weight)
    });
    *out = (if total == 0.0 { 0.0 } else { sum / total }) as T;
}
