//! Turns the lines of a file into vectors with a BERT, on the default device.

#![forbid(unsafe_code)]

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use models::{
    bert::{Bert, Config, nearest, tokenize},
    checkpoint::{Checkpoint, Precision, Tensors},
};
use tokenizers::Tokenizer;

/// Prints a vector for each line of a file, as lines of JSON, or the lines nearest to a query. XPU_DEVICE picks the device.
#[derive(Parser)]
struct Options {
    /// A text with a sentence on each line, or - for standard input.
    file: PathBuf,
    /// Prints the lines that are nearest to this in meaning, each after its cosine and its number.
    #[arg(long)]
    query: Option<String>,
    /// How many of those to print.
    #[arg(long, default_value = "5", requires = "query")]
    top: NonZeroUsize,
    /// A Hugging Face id, or a folder.
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// The type to compute in [default: that of the checkpoint]
    #[arg(long, ignore_case = true)]
    weights: Option<Precision>,
}

/// A line that is not blank.
#[derive(Clone, Copy, serde::Serialize)]
struct Line<'a> {
    /// From 1.
    line: usize,
    text: &'a str,
}

#[derive(serde::Serialize)]
struct Embedded<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    vector: &'a [f32],
}

/// Its lines end in `\n`, whatever they did in the file.
fn read(path: &Path) -> Result<String> {
    let file: Box<dyn Read> = if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file)
        .read_to_end(&mut bytes)?;
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => bail!("it is not text in UTF-8, nor in UTF-16 with a byte order mark. Save it as UTF-8."),
    }
}

fn embed(
    options: &Options,
    config: Config,
    tensors: &Tensors,
    tokenizer: &Tokenizer,
    lines: &[Line<'_>],
) -> Result<()> {
    let (queue, mut out) = (&xpu::default_queue()?, BufWriter::new(io::stdout().lock()));
    eprintln!("device: {}", queue.device());
    let model = Bert::load(queue, config, tensors, options.weights.unwrap_or(tensors.precision()))?;
    let start = Instant::now();
    let sentences = tokenize(tokenizer, &config, &Vec::from_iter(lines.iter().map(|line| line.text)))?;
    let vectors = model.embed(queue, &sentences)?;
    queue.finish()?;
    eprintln!("{} lines, {:.1} a second", lines.len(), lines.len() as f64 / start.elapsed().as_secs_f64());
    if let long @ 1.. = sentences.iter().filter(|tokens| tokens.len() == config.max_tokens).count() {
        eprintln!(
            "{long} of them reach the model's limit of {} tokens, and what follows that does not count",
            config.max_tokens
        );
    }
    let is_finite = vectors.items().all(xpu::op!(|element: f32| element.is_finite()))?;
    ensure!(is_finite, "the vectors are not finite. If the weights are f16, try --weights f32.");

    if let Some(query) = &options.query {
        let query = model.embed(queue, &tokenize(tokenizer, &config, &[query])?)?;
        for (number, cosine) in nearest(&vectors, &query, options.top.get())? {
            writeln!(out, "{cosine:.4}\t{}\t{}", lines[number].line, lines[number].text)?;
        }
    } else {
        for (&line, vector) in lines.iter().zip(vectors.to_vec()?.chunks(config.dim)) {
            writeln!(out, "{}", serde_json::to_string(&Embedded { line, vector })?)?;
        }
    }
    Ok(out.flush()?)
}

fn run(options: &Options) -> Result<()> {
    let text = read(&options.file).with_context(|| format!("cannot read {}", options.file.display()))?;
    let numbered = text.lines().zip(1..).map(|(text, line)| Line { line, text: text.trim() });
    let lines = Vec::from_iter(numbered.filter(|line| !line.text.is_empty()));
    ensure!(!lines.is_empty(), "{} has no text", options.file.display());
    let checkpoint = Checkpoint::open(&options.model)?;
    let (config, tokenizer, tensors) =
        (Config::read(&checkpoint)?, checkpoint.tokenizer()?, Tensors::open(&checkpoint)?);
    embed(options, config, &tensors, &tokenizer, &lines)
}

fn main() -> ExitCode {
    models::exit_code(run(&Options::parse()))
}
