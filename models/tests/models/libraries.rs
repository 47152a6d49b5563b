//! Logits, vectors and draws.

use anyhow::Result;
use models::{
    bert::{self, Bert},
    checkpoint::{Checkpoint, Precision, Tensors},
    llama::{Config, Format, Llama, Sampler, Sequence, Text, Weights},
};
use xpu::{ComputeCapability, MemoryKind, alloc::Pool, prelude::*};

use crate::*;

const GREEDY: Sampler = Sampler { temperature: 0.0, top_k: usize::MAX, top_p: 1.0, seed: 0 };

/// An engine of its own, so that its pool's counts are this test's.
fn queue() -> Result<Queue> {
    Ok(xpu::default_device()?.open()?.create_queue()?)
}

fn tiny() -> String {
    data("tiny-llama").display().to_string()
}

fn load(queue: &Queue, name: &str, weights: Weights) -> Result<Llama> {
    let checkpoint = Checkpoint::open(name)?;
    Llama::load(queue, Config::read(&checkpoint)?, &Tensors::open(&checkpoint)?, weights)
}

/// Gives the model the reference's first tokens, compares the logits after each, and gives its own picks.
fn follow(
    queue: &Queue,
    name: &str,
    weights: Weights,
    expected: &Decoding,
    steps: usize,
    tolerance: f32,
) -> Result<Vec<u32>> {
    let model = load(queue, name, weights)?;
    let mut sequence = Sequence::new(queue, &model, expected.prompt_tokens.len() + steps)?;
    let (mut all, mut best, mut picks, mut unread) = (Vec::new(), Vec::new(), Vec::new(), &expected.prompt_tokens[..]);
    for token in expected.answer_tokens.chunks(1).take(steps) {
        let logits = sequence.advance(unread)?;
        picks.push(GREEDY.pick(&logits, 0)?);
        best.push(logits.get(token[0] as usize)?);
        all.extend(logits.to_vec()?);
        unread = token;
    }
    let kept = Vec::from_iter(all.into_iter().step_by(expected.stride));
    let errors = [distance(&kept, &expected.logits[..kept.len()]), distance(&best, &expected.best_logits[..steps])];
    println!("{name} in {weights:?}: the logits are off by {errors:?}");
    assert!(errors.iter().all(|&error| error < tolerance), "{errors:?}");
    Ok(picks)
}

#[test]
fn prompts_become_the_tokens_that_transformers_makes() -> Result<()> {
    download();
    for (name, file) in [(&*tiny(), "tiny-llama"), (SMOLLM2, "smollm2")] {
        let (text, expected) = (Text::read(&Checkpoint::open(name)?)?, reference::<Decoding>(file));
        assert_eq!(text.encode(&expected.prompt, Format::Chat)?, expected.prompt_tokens);
        assert_eq!(text.encode(&expected.prompt, Format::Raw)?, expected.raw_tokens);
    }
    Ok(())
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_llama_has_the_logits_and_the_greedy_tokens_of_transformers() -> Result<()> {
    download();
    let expected: Decoding = reference("smollm2");
    assert_eq!(follow(&queue()?, SMOLLM2, Weights::F32, &expected, 64, 1e-3)?, expected.answer_tokens);
    Ok(())
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_llama_in_narrow_types_is_within_their_rounding() -> Result<()> {
    download();
    let (queue, expected) = (&queue()?, &reference("smollm2"));
    // In these types transformers is itself off by 0.03 and 0.3.
    follow(queue, SMOLLM2, Weights::F16, expected, 8, 0.06)?;
    follow(queue, SMOLLM2, Weights::Bf16, expected, 8, 0.5)?;
    follow(queue, SMOLLM2, Weights::I8, expected, 8, 2.0).map(drop)
}

fn follow_tiny_in_each_type(queue: &Queue, steps: usize) -> Result<()> {
    let (name, expected) = (&tiny(), &reference::<Decoding>("tiny-llama"));
    assert_eq!(follow(queue, name, Weights::F32, expected, steps, 1e-4)?, expected.answer_tokens[..steps]);
    // In these types transformers is itself off by 0.02 and 0.2.
    follow(queue, name, Weights::F16, expected, steps, 0.08)?;
    follow(queue, name, Weights::Bf16, expected, steps, 0.6)?;
    follow(queue, name, Weights::I8, expected, steps, 1.0).map(drop)
}

#[test]
fn tiny_llama_in_shards_with_scaled_rope_agrees_with_transformers() -> Result<()> {
    follow_tiny_in_each_type(&queue()?, 12)
}

/// One that runs kernels as they are lowered for Hopper, and reports races.
fn interpreting_queue() -> Result<Queue> {
    let engine = xpu::host::device().open()?;
    xpu::__private::interpret(&engine, xpu::__private::Style::SubGroups(32), 1, |_| ())?;
    xpu::__private::pose_as(&engine, ComputeCapability::new(9, 0))?;
    Ok(engine.create_queue()?)
}

#[test]
fn interpreted_forms_for_a_gpu_agree_too() -> Result<()> {
    let queue = &interpreting_queue()?;
    follow_tiny_in_each_type(queue, 2).and_then(|()| check_draws(queue, 0))
}

#[test]
fn tiny_llama_reads_a_prompt_in_parts_and_then_allocates_nothing() -> Result<()> {
    let (queue, tokens) = (&queue()?, reference::<Decoding>("tiny-llama").prompt_tokens);
    let (model, pool) = (load(queue, &tiny(), Weights::F32)?, Pool::of(queue.engine(), MemoryKind::Device)?);
    let whole = Sequence::new(queue, &model, tokens.len())?.advance(&tokens)?.to_vec()?;
    let mut sequence = Sequence::new(queue, &model, tokens.len() + 3)?;
    sequence.advance(&tokens[..3]).and_then(|_| sequence.advance(&tokens[3..4]))?;
    assert!(distance(&sequence.advance(&tokens[4..])?.to_vec()?, &whole) < 1e-4);

    for (tokens, message) in [(&[][..], "0 tokens"), (&[1; 4], "room for 3"), (&[259], "only 259")] {
        assert!(sequence.advance(tokens).unwrap_err().to_string().contains(message));
    }
    let mut step = || GREEDY.pick(&sequence.advance(&[7])?, 0).map(|_| pool.statistics().driver_allocations());
    assert_eq!([step()?; 2], [step()?, step()?]);
    Ok(())
}

#[test]
fn an_answer_has_the_greedy_tokens_until_its_room_is_full() -> Result<()> {
    let (queue, expected) = (&queue()?, reference::<Decoding>("tiny-llama"));
    let (model, prompt) = (load(queue, &tiny(), Weights::F32)?, &expected.prompt_tokens);
    for count in [1, 2, 3, 9] {
        let answer = Sequence::new(queue, &model, prompt.len() + count)?.answer(prompt, GREEDY)?;
        assert_eq!(answer.collect::<Result<Vec<_>>>()?, expected.answer_tokens[..count]);
    }
    Ok(())
}

/// Each token must be drawn about as often as its share, in at least so many draws.
fn check_draws(queue: &Queue, draws: u64) -> Result<()> {
    // The probabilities are 0.1, 0.4, 0.2 and 0.3 at a temperature of 2.
    let logits = UsmVec::from_slice(queue, &[1f32, 4.0, 2.0, 3.0].map(|weight| 2.0 * weight.ln()))?;
    for (top_k, top_p, weights) in
        [(9, 1.0, [1, 4, 2, 3]), (3, 1.0, [0, 4, 2, 3]), (9, 0.6, [0, 4, 0, 3]), (2, 0.5, [0, 1, 0, 0])]
    {
        let (sampler, mut counts, draws) = (Sampler { temperature: 2.0, top_k, top_p, seed: 5 }, [0; 4], draws.max(4));
        for number in 0..draws {
            counts[sampler.pick(&logits, number)? as usize] += 1;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let share = f64::from(weight) / f64::from(weights.iter().sum::<i32>());
            let (mean, deviation) = (share * draws as f64, (share * (1.0 - share) * draws as f64).sqrt());
            assert!((f64::from(count) - mean).abs() <= 4.0 * deviation, "{counts:?} for {weights:?}");
        }
    }
    for (logit, temperature) in [(f32::NAN, 0.0), (f32::NAN, 1.0), (f32::INFINITY, 0.0), (f32::INFINITY, 1.0)] {
        let failure = Sampler { temperature, ..GREEDY }.pick(&UsmVec::from_slice(queue, &[0.0, logit])?, 0);
        assert!(failure.unwrap_err().to_string().contains("not finite"));
    }
    Ok(())
}

#[test]
fn draws_follow_the_probabilities_of_the_likeliest_tokens() -> Result<()> {
    check_draws(&queue()?, 1000)
}

fn embed(queue: &Queue, precision: Precision, tolerance: f32) -> Result<()> {
    let (checkpoint, expected) = (Checkpoint::open(MINILM)?, reference::<Embeddings>("minilm"));
    let (config, sentences) =
        (bert::Config::read(&checkpoint)?, Vec::from_iter(expected.sentences.iter().map(|own| &**own)));
    let tokens = bert::tokenize(&checkpoint.tokenizer()?, &config, &sentences)?;
    let vectors = Bert::load(queue, config, &Tensors::open(&checkpoint)?, precision)?.embed(queue, &tokens)?;
    let error = distance(&vectors.to_vec()?, &expected.vectors);
    println!("{MINILM} in {precision:?}: the vectors are off by {error}");
    assert!(error < tolerance, "{error}");
    Ok(())
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_bert_has_the_vectors_of_sentence_transformers() -> Result<()> {
    download();
    embed(&queue()?, Precision::F32, 1e-5)
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_bert_in_narrow_types_is_within_their_rounding() -> Result<()> {
    download();
    embed(&queue()?, Precision::F16, 1e-3).and(embed(&queue()?, Precision::Bf16, 1e-2))
}
