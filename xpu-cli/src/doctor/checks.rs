//! What a child does on its device. Every check ends in a comparison with plain Rust, and no expected value is zero
//! throughout, so a driver that accepts commands and executes nothing fails each one.

use std::{fmt::Debug, io::Write, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use xpu::{ErrorKind, HostVisible, Kind, prelude::*};

use super::bandwidth::Bandwidth;

/// A prime, so that no group or vector width divides it, and large enough for several groups and tiles.
pub(super) const LEN: usize = 20_011;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Check {
    /// Transfers, fills, copies and growth, in each kind of memory
    Memory,
    /// Two queues that share vectors, events, and a held queue
    Ordering,
    /// A build, launches with each sort of argument, and a binary
    Kernels,
    /// Kernels that are written in Rust: one on items, one with a group, a chain and a fault
    Rust,
    /// Sum, maximum, scan, selection and sort
    Algorithms,
    /// The speeds of an upload, a download and a copy
    Bandwidth,
}

impl Check {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Ordering => "ordering",
            Self::Kernels => "kernels",
            Self::Rust => "rust",
            Self::Algorithms => "algorithms",
            Self::Bandwidth => "bandwidth",
        }
    }

    pub(super) fn run(self, queue: &Queue) -> Result<Option<Bandwidth>> {
        match self {
            Self::Memory => memory(queue),
            Self::Ordering => ordering(queue),
            Self::Kernels => kernels(queue),
            Self::Rust => super::rust::check(queue),
            Self::Algorithms => algorithms(queue),
            Self::Bandwidth => return Bandwidth::measure(queue).map(Some),
        }?;
        queue.finish()?;
        Ok(None)
    }
}

/// Scrambled numbers, which are all different.
pub(super) fn numbers(len: usize) -> Vec<u32> {
    (1..=len as u32).map(|index| index.wrapping_mul(0x9e37_79b9)).collect()
}

pub(super) fn compare<T: PartialEq + Debug>(what: &str, found: &[T], expected: &[T]) -> Result<()> {
    ensure!(found.len() == expected.len(), "{what} gave {} elements, not {}", found.len(), expected.len());
    let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected) else { return Ok(()) };
    anyhow::bail!("{what} gave {:?} at element {at}, not {:?}", found[at], expected[at])
}

fn memory(queue: &Queue) -> Result<()> {
    edits(queue, OnDevice).context("device memory")?;
    edits(queue, Shared).and_then(|()| host_access(queue, Shared)).context("shared memory")?;
    edits(queue, Pinned).and_then(|()| host_access(queue, Pinned)).context("pinned memory")?;
    // From a few megabytes on, a GPU fills with a kernel of its own.
    let large = UsmVec::filled(queue, 400_009, [1u32, 2, 3])?;
    compare("a large fill of 12-byte elements", &large.to_vec()?, &vec![[1, 2, 3]; 400_009])
}

fn edits(queue: &Queue, kind: impl Kind) -> Result<()> {
    let mut expected = numbers(LEN);
    let mut vector = UsmVec::from_slice_in(queue, &expected, kind)?;
    compare("an upload and a download", &vector.to_vec()?, &expected)?;
    vector.slice_mut(3..1000)?.fill(0x0102_0304)?;
    expected[3..1000].fill(0x0102_0304);
    let (front, mut back) = vector.split_at_mut(LEN - 2001)?;
    back.copy_from(front.slice(1..2002)?)?;
    expected.copy_within(1..2002, LEN - 2001);
    vector.resize(3 * LEN, 7)?;
    expected.resize(3 * LEN, 7);
    compare("a fill, a copy and a resize", &vector.to_vec()?, &expected)
}

fn host_access(queue: &Queue, kind: impl HostVisible) -> Result<()> {
    let mut vector = UsmVec::filled_in(queue, LEN, 5u8, kind)?;
    tempfile::tempfile()?.write_all(vector.as_slice()?).context("writing a slice to a file")?;
    vector.as_mut_slice()?[LEN - 1] = 6;
    let expected = [vec![5; LEN - 1], vec![6]].concat();
    compare("a write by the host", &UsmVec::from_view(queue, &vector)?.to_vec()?, &expected)
}

fn ordering(first: &Queue) -> Result<()> {
    let (second, expected) = (first.engine().create_queue()?, numbers(LEN));
    let (mut relay, mut kept) = (UsmVec::zeroed(first, 1)?, UsmVec::zeroed(&second, 50)?);
    for (round, &value) in expected[..50].iter().enumerate() {
        relay.fill(value)?;
        kept.slice_mut(round..=round)?.copy_from(&relay)?;
    }
    compare("a relay between two queues", &kept.to_vec()?, &expected[..50])?;

    // oclgrind runs commands on the thread that asks about them, so a held queue would stop that thread.
    if first.device().info().name().contains("Oclgrind") {
        return Ok(());
    }
    for _ in 0..3 {
        let (mut target, mut bystander) = (UsmVec::zeroed(first, LEN)?, UsmVec::zeroed(&second, 1)?);
        let gate = first.hold()?;
        // The source is dropped, and the target regrown, while their commands have yet to run.
        target.copy_from(&UsmVec::from_vec(first, expected.clone())?)?;
        target.reserve(LEN)?;
        let held = first.event()?;
        bystander.fill(9u32)?;
        compare("a queue beside a held one", &bystander.to_vec()?, &[9])?;
        thread::sleep(Duration::from_millis(10));
        ensure!(!held.is_complete()?, "a held queue ran on");
        gate.open()?;
        compare("a held queue's commands", &target.view().on(&second)?.to_vec()?, &expected)?;
    }
    Ok(())
}

const MIX: &str = "
typedef struct { uint factor; uint len; } Settings;
kernel void mix_groups(global uint* out, global const uint* in, local uint* tile, Settings settings) {
    size_t i = get_global_id(0), lane = get_local_id(0);
    tile[lane] = i < settings.len ? in[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < settings.len) out[i] = tile[lane] * settings.factor + tile[0];
}";

/// Scales each element, and adds the first of its group.
fn mix_on_host(range: &NdRange, out: &mut [u32], input: &[u32], _: Local<u32>, [factor, _]: [u32; 2]) {
    let group = range.local().map_or(1, |[width, ..]| width);
    for (i, out) in out.iter_mut().enumerate() {
        *out = input[i].wrapping_mul(factor).wrapping_add(input[i - i % group]);
    }
}

fn kernels(queue: &Queue) -> Result<()> {
    let program = queue.engine().build(Source::from(MIX).host_kernel("mix_groups", mix_on_host).uncached())?;
    launches(queue, &program.kernel("mix_groups")?)?;
    match program.binary() {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
        binary => {
            // SAFETY: this device has just exported the binary.
            let loaded = queue.engine().build(unsafe { Source::new().binary(binary?) })?;
            launches(queue, &loaded.kernel("mix_groups")?).context("from its binary")
        }
    }
}

fn launches(queue: &Queue, mix: &Kernel) -> Result<()> {
    let (group, mut expected) = (mix.limits().max_work_group_size().min(64), numbers(LEN));
    let (range, tile) = (NdRange::from(LEN).with_local(group).round_up()?, Local::<u32>::new(group));
    let mut input = UsmVec::from_slice(queue, &expected)?;
    let (mut shared, mut output) = (UsmVec::filled_in(queue, LEN, 0u32, Shared)?, UsmVec::filled(queue, LEN, 0u32)?);
    // Both memory parameters meet both kinds of memory, which some drivers keep apart.
    // SAFETY: the kernel touches element i of each vector for i below LEN, and the tile has one for each item.
    unsafe {
        mix.launch(queue, range, (&mut shared, &input, tile, [3, LEN as u32]))?;
        mix.launch(queue, range, (&mut output, &shared, tile, [5, LEN as u32]))?;
        mix.launch(queue, range, (&mut input, &output, tile, [7, LEN as u32]))?;
        let wrong = mix.launch(queue, 0, (&mut output, &input, tile, 1u32));
        ensure!(wrong.is_err(), "4 bytes passed for a struct of 8");
    }
    for factor in [3, 5, 7] {
        let before = expected.clone();
        mix_on_host(&range, &mut expected, &before, tile, [factor, 0]);
    }
    compare("three launches", &input.to_vec()?, &expected)
}

fn algorithms(queue: &Queue) -> Result<()> {
    let mut numbers = numbers(LEN);
    let mut vector = UsmVec::from_slice(queue, &numbers)?;
    let sums = numbers.iter().scan(0u32, |sum, &number| {
        *sum = sum.wrapping_add(number);
        Some(*sum)
    });
    let (sums, mut results): (Vec<u32>, _) = (sums.collect(), UsmVec::zeroed(queue, LEN)?);
    compare("sum", &[vector.sum()?], &sums[LEN - 1..])?;
    compare("max", &[vector.max()?], &[numbers.iter().copied().max()])?;
    results.inclusive_scan_from(&vector)?;
    compare("inclusive_scan", &results.to_vec()?, &sums)?;

    let is_chosen = |number: &u32| number.is_multiple_of(3);
    let flags = UsmVec::from_iter(queue, numbers.iter().map(|number| u8::from(is_chosen(number))))?;
    let count = results.select_from(&vector, &flags)?;
    let chosen: Vec<u32> = numbers.iter().copied().filter(is_chosen).collect();
    compare("select", &results.slice(..count)?.to_vec()?, &chosen)?;

    vector.sort()?;
    numbers.sort_unstable();
    compare("sort", &vector.to_vec()?, &numbers)
}
