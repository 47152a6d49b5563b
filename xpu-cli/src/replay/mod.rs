//! `xpu replay`

mod picture;
mod run;
mod trace;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use xpu::{
    Error, ErrorKind, MemoryKind, Selector,
    alloc::{Allocator, Pool, PoolOptions},
};

use self::trace::Trace;
use crate::{size, unbacked};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// CSV with the columns id,lower,upper,size, an RMM log, a recording by XPU_MEMORY_TRACE, or a PyTorch
    /// memory snapshot as pickle or JSON
    trace: PathBuf,
    /// Use real memory, on this device or the default one
    #[arg(long, value_name = "SELECTOR")]
    device: Option<Option<Selector>>,
    /// The most that the pool may reserve, such as 512MiB
    #[arg(long, value_name = "SIZE")]
    limit: Option<ByteSize>,
    /// Model a device that has pages of virtual memory; with --device, use that device's
    #[arg(long)]
    pages: bool,
    /// The kind of memory: of a recording, only those rows are replayed
    #[arg(long, ignore_case = true)]
    kind: Option<Kind>,
    /// Draw live and reserved bytes over time, and the layout at the peak
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Device,
    Shared,
    Host,
}

impl From<Kind> for MemoryKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Device => Self::Device,
            Kind::Shared => Self::Shared,
            Kind::Host => Self::Host,
        }
    }
}

/// Refuses only what would overflow the pool's sums, or need too many pages to keep track of.
struct Vast {
    held: AtomicUsize,
    has_pages: bool,
}

impl unbacked::Driver for Vast {
    fn allocate(&self, bytes: usize) -> xpu::Result<usize> {
        let (most, name) = if self.has_pages { (1 << 42, "4 TiB of pages") } else { (1 << 60, "1 EiB") };
        let add = |held: usize| Some(held + bytes).filter(|&held| held <= most);
        let added = self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        added
            .map(|_| unbacked::ALIGNMENT)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, format!("it holds at most {name}")))
    }

    fn free(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn has_pages(&self) -> bool {
        self.has_pages
    }
}

/// Drawn only on a terminal.
fn progress(task: &'static str, total: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%")?;
    Ok(ProgressBar::new(total).with_style(style).with_message(task).with_finish(ProgressFinish::AndClear))
}

fn read(path: &Path, kind: Option<MemoryKind>) -> Result<Trace> {
    let file = fs::File::open(path)?;
    trace::read(progress("reading", file.metadata()?.len())?.wrap_read(file), kind)
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (path, kind) = (&arguments.trace, arguments.kind.map(MemoryKind::from));
    let trace = read(path, kind).with_context(|| path.display().to_string())?;
    let recording = std::env::var_os("XPU_MEMORY_TRACE").map(PathBuf::from);
    for (name, output) in [("XPU_MEMORY_TRACE", &recording), ("--svg", &arguments.svg)] {
        let is_the_trace = output.as_ref().is_some_and(|output| same_file::is_same_file(output, path).unwrap_or(false));
        ensure!(!is_the_trace, "{name} would overwrite the trace itself");
    }
    let counts = [
        ("the requests that failed when the trace was made", trace.failures),
        ("the frees that match no allocation", trace.unmatched_frees),
    ];
    for (what, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        crate::note(format_args!("left out {what}: {count}"));
    }
    trace.notes.iter().for_each(|note| crate::note(format_args!("{note}")));

    let engine = match &arguments.device {
        None => unbacked::engine(Arc::new(Vast { held: 0.into(), has_pages: arguments.pages }))?,
        Some(None) => xpu::default_device()?.open()?,
        Some(Some(selector)) => xpu::find_device(selector)?.open()?,
    };
    let limit = arguments.limit.map(|limit| limit.as_u64().try_into().unwrap_or(usize::MAX));
    let options = limit.into_iter().fold(PoolOptions::new(), PoolOptions::limit);
    let options = if arguments.pages { options.pages(true) } else { options };
    let pool = Pool::new(&engine, kind.unwrap_or(MemoryKind::Device), &options)?;
    ensure!(!arguments.pages || pool.page_size().is_some(), "--pages: {} has none of this kind", engine.device());
    let (history, outcome) = run::replay(&trace, &engine, &pool, &progress("replaying", trace.steps.len() as u64)?);
    let statistics = pool.statistics();

    // A picture of a run that failed shows why, so it is drawn first.
    if let Some(svg) = &arguments.svg {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let picture = picture::draw(&name, &history, &statistics)?;
        fs::write(svg, picture).with_context(|| format!("cannot write {}", svg.display()))?;
    }
    outcome.with_context(|| path.display().to_string())?;
    report(arguments.json, &trace, history.peak_live, &pool, out)
}

fn report(as_json: bool, trace: &Trace, peak_live: usize, pool: &Pool, out: &mut impl Write) -> Result<()> {
    let (statistics, page_size) = (pool.statistics(), pool.page_size());
    let peak_reserved = statistics.peak_bytes_reserved();
    let ratio = (peak_live > 0).then(|| peak_reserved as f64 / peak_live as f64);
    if as_json {
        let report = json!({
            "version": 1,
            "allocations": statistics.allocations(),
            "peak_live": peak_live,
            "peak_in_use": statistics.peak_bytes_in_use(),
            "peak_reserved": peak_reserved,
            "reserved_over_live": ratio,
            "largest_allocation": statistics.largest_allocation(),
            "driver_allocations": statistics.driver_allocations(),
            "driver_frees": statistics.driver_frees(),
            "retries": statistics.retries(),
            "page_size": page_size,
            "limit": statistics.limit(),
            "recorded_peak_reserved": trace.recorded_peak_reserved,
            "unmatched_frees": trace.unmatched_frees,
        });
        return Ok(writeln!(out, "{report:#}")?);
    }
    let reserved = |bytes: u64| {
        let ratio = (peak_live > 0).then(|| format!(", {:.3} times the peak live", bytes as f64 / peak_live as f64));
        format!("{} ({bytes} bytes){}", size(bytes), ratio.unwrap_or_default())
    };
    writeln!(out, "allocations         {}", statistics.allocations())?;
    writeln!(out, "peak live           {} ({peak_live} bytes)", size(peak_live as u64))?;
    writeln!(out, "peak reserved       {}", reserved(peak_reserved as u64))?;
    if let Some(bytes) = trace.recorded_peak_reserved {
        writeln!(out, "PyTorch reserved    {}", reserved(bytes))?;
    }
    writeln!(out, "driver allocations  {}", statistics.driver_allocations())?;
    writeln!(out, "driver frees        {}", statistics.driver_frees())?;
    if let Some(limit) = statistics.limit() {
        writeln!(out, "limit               {}, met {} times", size(limit as u64), statistics.retries())?;
    }
    Ok(())
}
