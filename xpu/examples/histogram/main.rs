//! Counts the bytes of a file on the default device.

#![forbid(unsafe_code)]

use std::{
    error::Error,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use bytesize::ByteSize;
use clap::Parser;
use xpu::{
    Atomic, Group, MemoryKind,
    alloc::{Allocator, Pool},
    prelude::*,
};

const CHUNK_BYTES: usize = 32 << 20;
/// The vector grows to this size, and is then counted and reused, so that a file may be larger than the device.
const BATCH_BYTES: usize = 1 << 30;
/// The bytes that one group counts.
const PART_BYTES: usize = 128 << 10;
const BUILT_IN_TEXT: &str = "xpu finds devices, opens engines, launches kernels, pools device memory and offers a \
    growable vector, over OpenCL and Level Zero. Give this example a file to count its bytes instead.\n";

/// Counts the bytes of a file on a device, and charts the commonest. XPU_DEVICE picks the device.
#[derive(Parser)]
struct Options {
    /// Any file. Without one, a built-in text is counted.
    file: Option<PathBuf>,
    /// Print 256 lines of `value count` instead of the chart.
    #[arg(long)]
    all: bool,
}

type Counts = [u64; 256];

/// Each group tallies its part in local memory, and then adds that to the counts.
#[xpu::kernel]
fn count_bytes(group: &mut Group, #[index] number: usize, bytes: &[u8], counts: &[Atomic<u32>]) {
    let part = &bytes[number * PART_BYTES..bytes.len().min((number + 1) * PART_BYTES)];
    let tally: [u32; 256] = group.tally(part.len(), |i, bins| bins.add(part[i] as usize, 1));
    group.for_each(256, |value| {
        counts[value].fetch_add(tally[value]);
    });
}

/// `bytes` is shorter than 2^32, so no count overflows.
fn add(totals: &mut Counts, bytes: &UsmVec<u8>) -> xpu::Result<()> {
    let mut counts = UsmVec::zeroed(bytes.queue(), 256)?;
    count_bytes::launch(bytes.queue(), bytes.len().div_ceil(PART_BYTES), bytes, &mut counts)?;
    totals.iter_mut().zip(counts.to_vec()?).for_each(|(total, count)| *total += u64::from(count));
    Ok(())
}

fn count(queue: &Queue, name: &str, mut input: impl Read) -> Result<Counts, Box<dyn Error>> {
    let (mut totals, mut bytes, mut chunk) = ([0; 256], UsmVec::new(queue)?, Vec::with_capacity(CHUNK_BYTES));
    // A first launch builds the kernel, which should not count as time spent counting.
    add(&mut totals, &bytes)?;
    let start = Instant::now();
    loop {
        chunk.clear();
        let read = input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        if read.map_err(|error| format!("cannot read {name}: {error}"))? == 0 {
            break;
        }
        if bytes.len() >= BATCH_BYTES || (!bytes.is_empty() && bytes.reserve(chunk.len()).is_err()) {
            add(&mut totals, &bytes)?;
            bytes.clear();
        }
        bytes.extend_from_slice(&chunk)?;
    }
    add(&mut totals, &bytes)?;

    let (total, elapsed) = (totals.iter().sum::<u64>(), start.elapsed());
    let rate = ByteSize((total as f64 / elapsed.as_secs_f64()) as u64);
    eprintln!("counted {} in {elapsed:.1?}: {rate}/s", ByteSize(total));
    eprintln!("pool: {}", Pool::of(queue.engine(), MemoryKind::Device)?.statistics());
    Ok(totals)
}

fn chart(counts: &Counts) -> String {
    let mut commonest: Vec<(u8, u64)> = (0..=255).zip(*counts).filter(|&(_, count)| count > 0).collect();
    commonest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let Some(&(_, most)) = commonest.first() else { return "the file is empty\n".to_owned() };
    let row = |&(value, count): &(u8, u64)| {
        let (label, bar) = (format!("'{}'", value.escape_ascii()), "█".repeat((count * 40).div_ceil(most) as usize));
        format!("{value:>3} {label:<6} {bar:<40} {count}\n")
    };
    commonest.iter().take(12).map(row).collect()
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let (name, input): (_, Box<dyn Read>) = match &options.file {
        Some(path) => {
            let name = path.display().to_string();
            let file = File::open(path).map_err(|error| format!("cannot open {name}: {error}"))?;
            (name, Box::new(file))
        }
        None => ("the built-in text".to_owned(), Box::new(BUILT_IN_TEXT.as_bytes())),
    };
    let queue = xpu::default_queue()?;
    eprintln!("device: {}", queue.device());
    let counts = count(&queue, &name, input)?;
    let report = match options.all {
        true => counts.iter().enumerate().map(|(value, count)| format!("{value} {count}\n")).collect(),
        false => chart(&counts),
    };
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    run(Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
