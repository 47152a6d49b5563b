//! The trace formats, read into one list of steps.

mod snapshot;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{Cursor, Read},
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use xpu::MemoryKind;

use self::table::Table;

/// Streams beyond this many share queues.
const MAX_QUEUES: usize = 64;

const LIFETIMES: &[&str] = &["id", "lower", "upper", "size"];
const RMM: &[&str] = &["Action", "Pointer", "Size", "Stream"];
const RECORDING: &[&str] = &["action", "kind", "queue", "block", "bytes"];
const RECORDING_TITLE: &str = "xpu-memory-trace";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Allocate { queue: u8 },
    Free,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) action: Action,
    /// Where the block is kept while it lives. Slots are reused.
    pub(super) slot: usize,
    pub(super) bytes: usize,
    /// The line of a table or the number of a snapshot's event, from 1. It is 0 for a block from before the recording.
    pub(super) row: u64,
}

#[derive(Debug, Default)]
pub(super) struct Trace {
    pub(super) steps: Vec<Step>,
    pub(super) slots: usize,
    pub(super) queues: usize,
    /// Requests that the trace shows to have failed, and that have no step.
    pub(super) failures: usize,
    /// Frees of blocks that the trace does not know, as in a log that begins in mid-run. They have no step.
    pub(super) unmatched_frees: usize,
    /// The most that the allocator which made the trace had reserved, if the format tells.
    pub(super) recorded_peak_reserved: Option<u64>,
    /// What else the user should know about how it was read.
    pub(super) notes: Vec<String>,
}

impl Trace {
    /// The first step after which most bytes are live.
    pub(super) fn peak_step(&self) -> usize {
        let (mut live, mut peak) = (0u128, (0, 0));
        for (index, step) in self.steps.iter().enumerate() {
            live = if step.action == Action::Free { live - step.bytes as u128 } else { live + step.bytes as u128 };
            if live > peak.0 {
                peak = (live, index);
            }
        }
        peak.1
    }
}

/// Reads any format. `kind` picks rows of a recording; the other formats have no kinds.
pub(super) fn read(mut input: impl Read, kind: Option<MemoryKind>) -> Result<Trace> {
    /// Every pickle of protocol 2 or later starts with this byte, and no text does.
    const PICKLE: u8 = 0x80;
    let head = peek(&mut input, 1)?;
    if head == [PICKLE] {
        return snapshot::read_pickle(Cursor::new(head).chain(input));
    }
    let mut text = DecodeReaderBytesBuilder::new().strip_bom(true).build(Cursor::new(head).chain(input));
    let head = peek(&mut text, 256)?;
    let marks = Vec::from_iter(head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2));
    let is_json = [b"{\"", b"[{", b"[]"].iter().any(|start| marks == *start);
    let text = Cursor::new(head).chain(text);
    if is_json { snapshot::read_json(text) } else { read_table(text, kind) }
}

fn peek(input: &mut impl Read, bytes: u64) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(bytes).read_to_end(&mut head)?;
    Ok(head)
}

fn read_table(input: impl Read, kind: Option<MemoryKind>) -> Result<Trace> {
    let (format, mut table) = Table::open(input, &[LIFETIMES, RMM, RECORDING])?;
    let mut builder = Builder::default();
    match format {
        0 => read_lifetimes(&mut table, &mut builder)?,
        1 => table.for_each(|row| read_rmm_row(row, &mut builder))?,
        _ => {
            check_version(&table)?;
            table.for_each(|row| read_recorded_row(row, kind, &mut builder))?;
        }
    }
    Ok(builder.trace)
}

fn read_lifetimes(table: &mut Table<'_>, builder: &mut Builder) -> Result<()> {
    let mut events = Vec::new();
    table.for_each(|row| {
        let (lower, upper, bytes): (i64, i64, usize) =
            (row.number("lower")?, row.number("upper")?, row.number("size")?);
        let is_sum = |id: &str| ["total", "sum"].iter().any(|word| id.trim_end_matches(':').eq_ignore_ascii_case(word));
        ensure!(
            !row.text("id").is_ok_and(is_sum),
            "this looks like a sum and not a buffer; remove it, or change its id"
        );
        ensure!(lower < upper, "`upper` ({upper}) must be above `lower` ({lower})");
        events.extend([(lower, true, row.row(), bytes), (upper, false, row.row(), bytes)]);
        Ok(())
    })?;
    // At one time frees come first, and then allocations in the file's order.
    events.sort_unstable();
    for (_, allocates, row, bytes) in events {
        if allocates { builder.allocate(row, 0, bytes, row)? } else { builder.free(row, row) }
    }
    Ok(())
}

fn read_rmm_row(row: &Table<'_>, builder: &mut Builder) -> Result<()> {
    let hexadecimal = |column| match row.text(column)?.to_ascii_lowercase().as_str() {
        "(nil)" => Ok(0),
        text => u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| row.wrong(column, "hexadecimal")),
    };
    match row.text("Action")?.to_ascii_lowercase().as_str() {
        "allocate" => {
            let (pointer, bytes) = (hexadecimal("Pointer")?, row.number("Size")?);
            builder.allocate(pointer, hexadecimal("Stream")?, bytes, row.row())?;
            // Empty allocations all get the null pointer, so their frees cannot be told apart.
            if pointer == 0 {
                builder.free(pointer, row.row());
            }
        }
        "free" => match hexadecimal("Pointer")? {
            0 => {}
            pointer => builder.free(pointer, row.row()),
        },
        "allocate failure" => builder.fail(),
        _ => return Err(row.wrong("Action", "allocate, free or allocate failure")),
    }
    Ok(())
}

fn check_version(table: &Table<'_>) -> Result<()> {
    let title =
        table.titles.iter().find(|row| row.get(0).is_some_and(|name| name.eq_ignore_ascii_case(RECORDING_TITLE)));
    match title.with_context(|| format!("the row `{RECORDING_TITLE},1` is missing above the header"))?.get(1) {
        Some("1") => Ok(()),
        other => bail!("this is a recording of version {}, and this xpu reads version 1", other.unwrap_or("unknown")),
    }
}

fn read_recorded_row(row: &Table<'_>, wanted: Option<MemoryKind>, builder: &mut Builder) -> Result<()> {
    // The recorder ends every row. A free's last number is not needed, so only that can be read without its line end.
    let is_whole_free =
        || row.text("bytes").is_ok() && row.text("action").is_ok_and(|a| a.eq_ignore_ascii_case("free"));
    if row.lacks_line_end() && !is_whole_free() {
        builder
            .trace
            .notes
            .push(format!("left out row {}: it has no line end, so it may have been cut short", row.row()));
        return Ok(());
    }
    let kind = match row.text("kind")?.to_ascii_lowercase().as_str() {
        "device" => MemoryKind::Device,
        "shared" => MemoryKind::Shared,
        "host" => MemoryKind::Host,
        _ => return Err(row.wrong("kind", "device, shared or host")),
    };
    if wanted.is_some_and(|wanted| wanted != kind) {
        return Ok(());
    }
    match row.text("action")?.to_ascii_lowercase().as_str() {
        "allocate" => builder.allocate(row.number("block")?, row.number("queue")?, row.number("bytes")?, row.row())?,
        "free" => builder.free(row.number("block")?, row.row()),
        "fail" => builder.fail(),
        _ => return Err(row.wrong("action", "allocate, free or fail")),
    }
    Ok(())
}

/// Pairs frees with allocations.
#[derive(Default)]
struct Builder {
    trace: Trace,
    live: HashMap<u64, Step>,
    vacant_slots: Vec<usize>,
    streams: HashMap<u64, u8>,
}

impl Builder {
    fn allocate(&mut self, block: u64, stream: u64, bytes: usize, row: u64) -> Result<()> {
        let next = (self.streams.len() % MAX_QUEUES) as u8;
        let queue = *self.streams.entry(stream).or_insert(next);
        let slot = self.vacant_slots.pop().unwrap_or(self.live.len());
        let step = Step { action: Action::Allocate { queue }, slot, bytes, row };
        match self.live.entry(block) {
            Entry::Occupied(live) => bail!("it allocates the block of row {}, which is still live", live.get().row),
            Entry::Vacant(entry) => entry.insert(step),
        };
        self.trace.steps.push(step);
        self.trace.slots = self.trace.slots.max(slot + 1);
        self.trace.queues = self.streams.len().min(MAX_QUEUES);
        Ok(())
    }

    fn free(&mut self, block: u64, row: u64) {
        let Some(allocation) = self.live.remove(&block) else { return self.trace.unmatched_frees += 1 };
        self.vacant_slots.push(allocation.slot);
        self.trace.steps.push(Step { action: Action::Free, row, ..allocation });
    }

    fn fail(&mut self) {
        self.trace.failures += 1;
    }
}
