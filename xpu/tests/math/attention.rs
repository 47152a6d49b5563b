//! Attention, with grouped heads, masks and a length for each sequence.

use fastrand::Rng;
use ndarray::Axis;
use xpu::{
    Float, Hardware, Result, bf16, f16,
    math::{Attention, Mask},
    prelude::*,
};

use crate::{
    each_quick_form, scale,
    tensor::{Tensor, product},
};

/// `keys` are the heads of keys, and the room for them. The sequences have all of that, a few, and none.
pub(crate) fn attends<T: Float<Sum = f32>>(
    queue: &Queue,
    [heads, len, dim]: [usize; 3],
    keys: [usize; 2],
    mask: Mask,
) -> Result<()> {
    let (random, lengths) = (&mut Rng::with_seed(dim as u64), [keys[1], keys[1].min(len / 2 + 2), 0]);
    let [q, mut out] = [(); 2].map(|()| Tensor::<T>::new(queue, random, [3, heads, len, dim], 0).unwrap());
    let [mut k, mut v] = [(); 2].map(|()| Tensor::<T>::new(queue, random, [3, keys[0], keys[1], dim], 0).unwrap());
    for (sequence, &len) in lengths.iter().enumerate() {
        for unused in [k.view_mut(), v.view_mut()] {
            unused.slice([sequence..sequence + 1, 0..keys[0], len..keys[1], 0..dim])?.fill(T::NAN)?;
        }
    }
    let own_lengths = UsmVec::from_slice(queue, &lengths.map(|len| len as u32))?;
    Attention::new(out.view_mut(), q.view(), k.view(), v.view())
        .mask(mask)
        .scale(0.7)
        .lengths(&own_lengths)
        .launch(queue)?;

    let shared = Vec::from_iter((0..heads).map(|head| head / (heads / keys[0])));
    let mut weights = product(&q.plain, &k.plain.select(Axis(1), &shared).permuted_axes([0, 1, 3, 2]));
    for ((sequence, _, query, key), weight) in weights.indexed_iter_mut() {
        let hidden = if mask == Mask::Causal { len - 1 - query } else { 0 };
        *weight = if key + hidden < lengths[sequence] { (0.7 * *weight).exp() } else { 0.0 };
    }
    let totals = weights.sum_axis(Axis(3)).insert_axis(Axis(3)).mapv(|total| total.max(1e-300));
    let case = format!("{heads} × {len} × {dim} on {keys:?}, {mask:?}");
    out.assert_is(
        &(product(&weights, &v.plain.select(Axis(1), &shared)) / totals),
        |_, _| 2e-5 + T::EPSILON.to_f64(),
        &case,
    );
    Ok(())
}

#[test]
fn attention_agrees_with_its_formula() {
    each_quick_form(|queue| {
        attends::<f16>(queue, [2, 40, 40], [1, 150], Mask::Causal)?;
        attends::<f32>(queue, [4, 1, 128], [2, 70], Mask::Causal)?;
        if Hardware::of(queue.engine()).has_tensor_cores() || Hardware::of(queue.engine()).is_host() {
            let more = scale(queue);
            attends::<bf16>(queue, [1, 130 * more, 128], [1, 100 * more], Mask::Causal)?;
            attends::<f16>(queue, [1, 33, 200], [1, 41], Mask::None)?;
            attends::<f16>(queue, [3, 1, 128], [1, 600 * more], Mask::None)?;
            attends::<f16>(queue, [1, 7, 32], [1, 1100], Mask::Causal)?;
            attends::<f16>(queue, [2, 7, 32], [2, 7], Mask::None)?;
            attends::<f16>(queue, [4, 1, 64], [2, 29], Mask::Causal)?;
            attends::<f16>(queue, [4, 1, 64], [2, 0], Mask::None)?;
        }
        Ok(())
    });
}
