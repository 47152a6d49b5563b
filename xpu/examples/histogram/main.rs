//! Counts the bytes of a file on the default device.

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
    DeviceKind, MemoryKind,
    alloc::{Allocator, Pool},
    prelude::*,
};

const CHUNK_BYTES: usize = 32 << 20;
/// The vector grows to this size, and is then counted and reused, so that a file may be larger than the device.
const BATCH_BYTES: usize = 1 << 30;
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

struct Counter {
    kernel: Kernel,
    range: NdRange,
    totals: Counts,
}

impl Counter {
    fn new(engine: &Engine) -> xpu::Result<Self> {
        let on_host = |_: &NdRange, bytes: &[u8], _len: u64, counts: &mut [u32]| {
            bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        };
        let program = engine.build(Source::from(include_str!("count.cl")).host_kernel("count_runs", on_host))?;
        let info = engine.device().info();
        let is_cpu = info.kind() == DeviceKind::Cpu;
        let kernel = program.kernel(if is_cpu { "count_runs" } else { "count_strided" })?;
        let width = if is_cpu { 1 } else { kernel.limits().max_work_group_size().min(256) };
        let groups = info.compute_units().unwrap_or(1) as usize * 8;
        Ok(Self { kernel, range: NdRange::from(groups * width).with_local(width), totals: [0; 256] })
    }

    fn add(&mut self, bytes: &UsmVec<u8>) -> xpu::Result<()> {
        let mut counts = UsmVec::<u32>::zeroed(bytes.queue(), 256)?;
        // SAFETY: the kernel reads `bytes` below its length, and adds atomically to 256 counts.
        unsafe { self.kernel.launch(bytes.queue(), self.range, (bytes, bytes.len() as u64, &mut counts)) }?;
        self.totals.iter_mut().zip(counts.to_vec()?).for_each(|(total, count)| *total += u64::from(count));
        Ok(())
    }
}

fn count(queue: &Queue, name: &str, mut input: impl Read) -> Result<Counts, Box<dyn Error>> {
    let mut counter = Counter::new(queue.engine())?;
    let (mut bytes, mut chunk) = (UsmVec::new(queue)?, Vec::with_capacity(CHUNK_BYTES));
    let start = Instant::now();
    loop {
        chunk.clear();
        let read = input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        if read.map_err(|error| format!("cannot read {name}: {error}"))? == 0 {
            break;
        }
        if bytes.len() >= BATCH_BYTES || (!bytes.is_empty() && bytes.reserve(chunk.len()).is_err()) {
            counter.add(&bytes)?;
            bytes.clear();
        }
        bytes.extend_from_slice(&chunk)?;
    }
    counter.add(&bytes)?;

    let (total, elapsed) = (counter.totals.iter().sum::<u64>(), start.elapsed());
    let rate = ByteSize((total as f64 / elapsed.as_secs_f64()) as u64);
    eprintln!("counted {} in {elapsed:.1?}: {rate}/s", ByteSize(total));
    eprintln!("pool: {}", Pool::of(queue.engine(), MemoryKind::Device)?.statistics());
    Ok(counter.totals)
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
