//! PyTorch's memory snapshots, as `torch.cuda.memory._dump_snapshot` pickles them or as JSON.
//!
//! A snapshot has each device's latest events, and its segments as they were at the end. Recording usually began in
//! mid-run, so some blocks were live before the first event: those that are freed with no allocation, and those still
//! live at the end that no event made. They are allocated first, in the order of their addresses.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt,
    io::Read,
};

use anyhow::{Context, Result};
use serde::{
    Deserialize, Deserializer,
    de::{
        IgnoredAny, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use super::{Builder, Trace};

/// `F` is how stack frames are passed over.
#[derive(Deserialize)]
struct Snapshot<F> {
    segments: Vec<Segment<F>>,
    device_traces: Vec<Vec<Event<F>>>,
}

/// A snapshot, or the bare list of segments that `torch.cuda.memory_snapshot()` returns.
struct Saved<F>(Snapshot<F>);

impl<'de, F: Deserialize<'de>> Deserialize<'de> for Saved<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Snapshot { segments: Vec::new(), device_traces: Vec::new() }))
    }
}

impl<'de, F: Deserialize<'de>> Visitor<'de> for Saved<F> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a snapshot, or a list of segments")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Snapshot::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Ok(Self(Snapshot { segments: Vec::deserialize(SeqAccessDeserializer::new(list))?, ..self.0 }))
    }
}

#[derive(Deserialize)]
struct Segment<F> {
    device: usize,
    address: u64,
    total_size: u64,
    stream: u64,
    blocks: Vec<Block<F>>,
    #[serde(rename = "frames")]
    _frames: Option<F>,
}

#[derive(Deserialize)]
struct Block<F> {
    size: u64,
    requested_size: usize,
    state: String,
    #[serde(rename = "frames")]
    _frames: Option<F>,
}

#[derive(Deserialize)]
struct Event<F> {
    action: Action,
    /// An event for a failed request has none.
    #[serde(default)]
    addr: u64,
    size: usize,
    stream: u64,
    #[serde(rename = "frames")]
    _frames: Option<F>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Alloc,
    /// PyTorch reuses a block only from here on, and not from `free_requested`.
    FreeCompleted,
    #[serde(alias = "segment_map")]
    SegmentAlloc,
    #[serde(alias = "segment_unmap")]
    SegmentFree,
    Oom,
    #[serde(other)]
    Other,
}

/// A pickled list whose items are not looked at. Events share their lists of frames, and the pickle library loses count
/// of the strings in a list that it walks more than once.
struct Unopened;

impl<'de> Deserialize<'de> for Unopened {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self)
    }
}

impl<'de> Visitor<'de> for Unopened {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of frames")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<Self, A::Error> {
        Ok(Self)
    }
}

const NOT_A_SNAPSHOT: &str = "it is no memory snapshot of PyTorch 2.1 or later";

/// The library reads data alone, and refuses a pickle that names a class or a function.
pub(super) fn read_pickle(input: impl Read) -> Result<Trace> {
    steps::<Unopened>(serde_pickle::from_reader(input, serde_pickle::DeOptions::new()).context(NOT_A_SNAPSHOT)?)
}

pub(super) fn read_json(input: impl Read) -> Result<Trace> {
    steps::<IgnoredAny>(serde_json::from_reader(std::io::BufReader::new(input)).context(NOT_A_SNAPSHOT)?)
}

fn steps<F>(Saved(snapshot): Saved<F>) -> Result<Trace> {
    // A process may have touched several devices. One pool stands for one of them, the busiest.
    let events_of = |device: usize| snapshot.device_traces.get(device).map_or(&[][..], Vec::as_slice);
    let segments_of = |device: usize| snapshot.segments.iter().filter(move |segment| segment.device == device);
    let traced = (0..snapshot.device_traces.len()).filter(|&device| !events_of(device).is_empty());
    let devices: BTreeSet<_> = traced.chain(snapshot.segments.iter().map(|s| s.device)).collect();
    let busiest = devices.iter().rev().max_by_key(|&&device| (events_of(device).len(), segments_of(device).count()));
    let device = busiest.copied().unwrap_or_default();
    let (events, segments) = (events_of(device), Vec::from_iter(segments_of(device)));

    let mut builder = Builder::default();
    for (address, (stream, bytes)) in earlier_blocks(events, &segments) {
        builder.allocate(address, stream, bytes, 0)?;
    }
    for (event, row) in events.iter().zip(1..) {
        match event.action {
            Action::Alloc => {
                builder.allocate(event.addr, event.stream, event.size, row).with_context(|| format!("row {row}"))?;
            }
            Action::FreeCompleted => builder.free(event.addr, row),
            Action::Oom => builder.fail(),
            _ => {}
        }
    }
    if events.is_empty() {
        let advice = "for those, call torch.cuda.memory._record_memory_history() first, and save with _dump_snapshot()";
        builder.trace.notes.push(format!("the snapshot has no events, so only its live blocks are replayed; {advice}"));
    }
    if devices.len() > 1 {
        builder.trace.notes.push(format!("replayed device {device}, the busiest of the snapshot's {}", devices.len()));
    }
    Ok(Trace { recorded_peak_reserved: Some(peak_reserved(events, &segments)), ..builder.trace })
}

/// The stream and the requested bytes of each block that was live before the first event, by address.
fn earlier_blocks<F>(events: &[Event<F>], segments: &[&Segment<F>]) -> BTreeMap<u64, (u64, usize)> {
    let (mut earlier, mut seen) = (BTreeMap::new(), HashSet::new());
    for event in events {
        match event.action {
            Action::Alloc => _ = seen.insert(event.addr),
            Action::FreeCompleted if seen.insert(event.addr) => {
                _ = earlier.insert(event.addr, (event.stream, event.size))
            }
            _ => {}
        }
    }
    for segment in segments {
        let mut address = segment.address;
        for block in &segment.blocks {
            if block.state.starts_with("active") && !seen.contains(&address) {
                earlier.insert(address, (segment.stream, block.requested_size));
            }
            address = address.wrapping_add(block.size);
        }
    }
    earlier
}

/// Works back from what was reserved at the end.
fn peak_reserved<F>(events: &[Event<F>], segments: &[&Segment<F>]) -> u64 {
    let mut reserved = segments.iter().fold(0u64, |sum, segment| sum.saturating_add(segment.total_size));
    let mut peak = reserved;
    for event in events.iter().rev() {
        match event.action {
            Action::SegmentAlloc => reserved = reserved.saturating_sub(event.size as u64),
            Action::SegmentFree => reserved = reserved.saturating_add(event.size as u64),
            _ => {}
        }
        peak = peak.max(reserved);
    }
    peak
}
