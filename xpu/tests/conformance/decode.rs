//! The `decode` example against its plain Rust twin, on a tiny model.

#![allow(dead_code, reason = "the example's `main` uses the rest")]

#[path = "../../examples/decode/kernels.rs"]
mod kernels;
#[path = "../../examples/decode/model.rs"]
mod model;
#[path = "../../examples/decode/reference.rs"]
mod reference;
#[path = "../../examples/decode/sampler.rs"]
mod sampler;

use model::{Decoder, Model, Shape};
use reference::{Reference, may_pick};
use sampler::Sampler;
use xpu::{DeviceKind, Float, MemoryKind, Result, alloc::Pool, bf16, f16, prelude::*};

use crate::support::*;

const TINY: Shape = Shape { dim: 24, layers: 2, heads: 4, kv_heads: 2, hidden: 20, vocabulary: 31 };
const GREEDY: Sampler = Sampler { top_k: 1, top_p: 1.0, temperature: 1.0 };

fn decode<T: Float + Into<f64>>(queue: &Queue) -> Result<()> {
    let (mut model, pool) = (Model::<T>::seeded(queue, TINY, 1)?, Pool::of(queue.engine(), MemoryKind::Device)?);
    // With gains near 1, so small a model would attend to all positions alike, whatever its keys.
    model.gains.iter_mut().step_by(2).try_for_each(|gain| gain.fill(20.0))?;
    let (mut decoder, mut reference) = (Decoder::new(queue, &model, 5)?, Reference::new(&model));
    let (mut token, mut allocations) = (1, Vec::new());
    for _ in 0..5 {
        let logits = queue.batch(|| decoder.step(token))?;
        let found = logits.to_vec()?;
        let error = reference.error_of(token, &found)?;
        token = GREEDY.pick(logits, 0.0)?;
        assert!(error < 1e-4 && found.iter().all(|&logit| logit <= found[token as usize]), "{error}");
        allocations.push(pool.statistics().driver_allocations());
    }
    assert_eq!(allocations[1], allocations[4]);
    refused(decoder.step(token), xpu::ErrorKind::InvalidInput, &[]);
    Ok(())
}

#[test]
fn logits_agree_with_plain_rust_and_a_warm_step_allocates_nothing() {
    each_default_queue(|queue| {
        // A CPU's driver is slow to build each type's kernels.
        if is_host(queue.device()) || queue.device().info().kind() == DeviceKind::Gpu && setup().is_empty() {
            decode::<f32>(queue).and(decode::<bf16>(queue))?;
        }
        decode::<f16>(queue)
    });
}

#[test]
fn top_k_and_top_p_draw_from_the_likeliest_tokens() {
    each_default_queue(|queue| {
        // The probabilities are 0.1, 0.4, 0.2 and 0.3 at a temperature of 2.
        let logits = [1f32, 4.0, 2.0, 3.0].map(|weight| 2.0 * weight.ln());
        for (top_k, top_p, random, token) in
            [(9, 1.0, 0.95, 0), (9, 1.0, 0.39, 1), (3, 1.0, 0.99, 2), (9, 0.6, 0.99, 3), (2, 0.5, 0.99, 1)]
        {
            let sampler = Sampler { top_k, top_p, temperature: 2.0 };
            assert_eq!(sampler.pick(UsmVec::from_slice(queue, &logits)?, random)?, token);
            assert!((0..4).all(|other| may_pick(&sampler, &logits, random, other) == (other == token)));
        }
        Ok(())
    });
}
