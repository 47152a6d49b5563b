//! The models beside what transformers gives, which `scripts/generate-model-references` has stored, on the default device.

mod commands;
mod libraries;

use std::path::{Path, PathBuf};

use serde::{Deserialize, de::DeserializeOwned};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

#[derive(Deserialize)]
struct Decoding {
    prompt: String,
    prompt_tokens: Vec<u32>,
    raw_tokens: Vec<u32>,
    answer: String,
    answer_tokens: Vec<u32>,
    /// That of each token of the answer.
    best_logits: Vec<f32>,
    stride: usize,
    /// Every `stride`th, of those of all steps.
    logits: Vec<f32>,
}

#[derive(Deserialize)]
struct Embeddings {
    sentences: Vec<String>,
    vectors: Vec<f32>,
}

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

fn reference<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(data(name).with_extension("json")).unwrap()).unwrap()
}

/// The greatest difference, or NaN if there is one.
fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

/// Downloads each real model once. The hub's client gives up if another thread has a file locked for long.
fn download() {
    static DONE: std::sync::Once = std::sync::Once::new();
    DONE.call_once(|| {
        use models::{
            bert,
            checkpoint::{Checkpoint, Tensors},
            llama,
        };
        let [first, second] = [SMOLLM2, MINILM].map(|name| Checkpoint::open(name).unwrap());
        llama::Text::read(&first).and_then(|_| Tensors::open(&first)).unwrap();
        bert::Config::read(&second).and_then(|_| second.tokenizer()).and_then(|_| Tensors::open(&second)).unwrap();
    });
}
