//! `generate` and `embed`, as a user runs them.

use std::{
    fs,
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::*;

fn generate(model: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_generate"));
    command.arg("--model").arg(model.as_ref()).args(arguments);
    command
}

fn embed(contents: &[u8], arguments: &[&str]) -> Output {
    download();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    Command::new(env!("CARGO_BIN_EXE_embed")).arg(file.path()).args(arguments).output().unwrap()
}

/// Standard output and standard error.
fn succeeded(output: Output) -> [String; 2] {
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[track_caller]
fn refused(output: Output, words: &[&str]) {
    let text = String::from_utf8(output.stderr).unwrap();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with("device: ")));
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{text}");
    assert!(matches!(lines[..], [line] if words.iter().all(|word| line.contains(word))), "{text}");
}

/// A copy of the tiny Llama, with these fields of its configuration.
fn changed(fields: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(data("tiny-llama")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let mut config: Value = reference("tiny-llama/config");
    config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_llama_streams_the_text_of_transformers_and_ends_its_answer() {
    download();
    let expected: Decoding = reference("smollm2");
    let [text, rates] =
        succeeded(generate(SMOLLM2, &["--weights", "f32", "--tokens", "64", &expected.prompt]).output().unwrap());
    assert_eq!(text, expected.answer + "\n");
    assert!(rates.contains(&format!("prompt: {} tokens, ", expected.prompt_tokens.len())), "{rates}");
    assert!(rates.contains("answer: 64 tokens, "), "{rates}");

    let [text, _] = succeeded(generate(SMOLLM2, &["What is the capital of France?"]).output().unwrap());
    assert!(text.contains("Paris") && !text.contains("<|") && text.len() < 400, "{text}");
}

#[test]
fn a_seed_repeats_its_draws_and_the_context_ends_them() {
    let folder = changed(json!({ "eos_token_id": null }));
    fs::remove_file(folder.path().join("generation_config.json")).unwrap();
    let run = |seed| succeeded(generate(&folder, &["--raw", "--top-p", "0.9", "--seed", seed, "é"]).output().unwrap());
    let ([first, rates], [again, _], [other, _]) = (run("1"), run("1"), run("2"));
    assert!(first == again && first != other);
    assert!(rates.contains("answer: 93 tokens") && rates.contains("until the context was full"), "{rates}");
}

#[test]
fn a_configuration_from_transformers_4_reads_alike() {
    let mut rope = reference::<Value>("tiny-llama/config")["rope_parameters"].take();
    let theta = rope["rope_theta"].take();
    let old = changed(json!({ "rope_parameters": null, "rope_theta": theta, "rope_scaling": rope }));
    let (unscaled, prompt) = (changed(json!({ "rope_parameters": null })), reference::<Decoding>("tiny-llama").prompt);
    let text = |model: &Path| succeeded(generate(model, &[&prompt]).output().unwrap())[0].clone();
    assert_eq!(text(old.path()), text(&data("tiny-llama")));
    assert_ne!(text(old.path()), text(unscaled.path()));
}

#[test]
fn a_model_that_cannot_run_gets_one_clear_error() {
    for (fields, words) in [
        (json!({ "model_type": "gpt2" }), &["architecture", "`gpt2`", "`llama`"][..]),
        (json!({ "num_hidden_layers": 3 }), &["no tensor model.layers.2."]),
        (json!({ "intermediate_size": 22 }), &["gate_proj", "[21, 24]", "[22, 24]"]),
        (json!({ "num_attention_heads": 0 }), &["config.json", "nonzero"]),
        (json!({ "num_key_value_heads": 3 }), &["4 heads", "3 heads"]),
        (json!({ "attention_bias": true }), &["bias"]),
        (json!({ "rope_parameters": { "rope_type": "yarn" } }), &["`yarn`"]),
        (json!({ "max_position_embeddings": 8 }), &["the prompt has 13 tokens", "context of 8"]),
    ] {
        let folder = changed(fields);
        refused(generate(&folder, &["Hello"]).output().unwrap(), words);
    }
    let limited = generate(data("tiny-llama"), &["Hello"]).env("XPU_MEMORY_LIMIT", "16KiB").output().unwrap();
    refused(limited, &["too large", "16.0 KiB"]);
    refused(generate("./nowhere", &["Hello"]).output().unwrap(), &["`./nowhere` is neither a folder nor an id"]);
}

#[test]
fn a_damaged_file_gets_one_clear_error() {
    let (folder, name) = (changed(json!({})), "model-00001-of-00002.safetensors");
    let (path, whole) = (folder.path().join(name), fs::read(folder.path().join(name)).unwrap());
    for (contents, cause) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&whole[..40], "cut short"),
        (&[], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "not in the safetensors format"),
    ] {
        fs::write(&path, contents).unwrap();
        refused(generate(&folder, &["Hello"]).output().unwrap(), &[name, cause]);
    }
    fs::remove_file(&path).unwrap();
    refused(generate(&folder, &["Hello"]).output().unwrap(), &["has no", name]);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_bert_prints_each_line_with_its_vector() {
    let expected: Embeddings = reference("minilm");
    let [text, notes] = succeeded(embed(expected.sentences.join("\n\n").as_bytes(), &[]));
    let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!((&lines[3]["line"], &lines[3]["text"]), (&json!(7), &json!(expected.sentences[3])));
    let vectors = Vec::from_iter(lines.iter().flat_map(|line| Vec::<f32>::deserialize(&line["vector"]).unwrap()));
    assert!(distance(&vectors, &expected.vectors) < 1e-5);
    assert!(notes.contains("1 of them reach the model's limit of 256 tokens"), "{notes}");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn real_bert_finds_the_nearest_lines_however_the_file_was_saved() {
    let text = "Bond prices fell.\n\nThe café has a sleeping kitten.\nMatrices are large.\n";
    let nearest = |contents: &[u8]| succeeded(embed(contents, &["--query", "a cat naps", "--top", "2"]))[0].clone();
    let clean = nearest(text.as_bytes());
    assert!(
        clean.lines().count() == 2 && clean.lines().next().unwrap().ends_with("\t3\tThe café has a sleeping kitten.")
    );
    let windows = format!("\u{feff}{}", text.replace('\n', " \r\n"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [windows.as_bytes(), &wide, text.replace('\n', "\r").as_bytes()] {
        assert_eq!(nearest(contents), clean);
    }
    refused(embed(b"caf\xe9", &[]), &["Save it as UTF-8"]);
    refused(embed(b" \n", &[]), &["has no text"]);
}
