//! The machinery under both allocators.
//!
//! An arena has one [`Shard`] for each queue, so threads with a queue each share no lock. A request locks its shard and
//! takes a range from the [`cache`] of recent frees, or from the [`heap`]. Only when that fails does it look at other
//! shards ([`search`]) and at the driver ([`growth`], [`pages`], [`release`]). All rules and numbers for that are on
//! one page, [`policy`].
//!
//! Nothing here orders the device. Each range is a core `Buffer`, which keeps the tickets of its commands through splits
//! and merges, so whoever gets it next follows them.
//!
//! Invariants:
//! - Every byte of a segment is in just one state: in a block, cached, free, [lost], or in a [hole](holes).
//! - The reserved bytes and those that threads have claimed never exceed the limit. What was released counts against it
//!   too until the driver has it back; core's `Budget` sees to that.
//! - A shard's lock is a spin lock, so nothing under it calls the driver, waits, or drops memory. The order of all
//!   locks is in `xpu_core::order`.

mod bins;
mod cache;
mod classes;
mod failure;
mod growth;
mod heap;
mod holes;
mod ledger;
mod lost;
mod pages;
mod policy;
mod release;
mod restart;
mod search;
mod shard;

use std::{fmt, sync::OnceLock};

pub(crate) use heap::BoxedBuffer;
pub(crate) use policy::Reuse;
pub(crate) use shard::Home;
use xpu_core::{Budget, Device, Engine, EngineId, Error, ErrorKind, Hole, MemoryKind, Queue, Result};

use self::{
    heap::Range,
    ledger::{AllShards, Ledger},
    policy::Policy,
    shard::Shard,
};
use crate::{
    Block, PoolOptions, Snapshot, Statistics,
    recorder::Recorder,
    sync::{Mutex, lock},
};

/// Queues never share a shard: a block from a shared one would make its queue wait for the other's commands. An engine
/// has at most 4,096 queues, whose shards lie in rows of this many.
const ROW: usize = 64;

type Row = [OnceLock<&'static Shard>; ROW];

/// The most by which a block exceeds its request.
const MAX_EXCESS: usize = u32::MAX as usize;

/// A range that has left its heap, and is not counted yet.
struct Taken {
    shard: &'static Shard,
    range: Range,
}

impl Taken {
    fn from_new_memory(shard: &'static Shard, range: Option<Range>) -> Result<Self> {
        let range = range.ok_or_else(|| Error::new(ErrorKind::Driver, "the backend cannot split its memory"))?;
        Ok(Self { shard, range })
    }
}

/// It holds neither its engine nor a queue, so that the engine can hold it.
pub(crate) struct Arena {
    engine: EngineId,
    /// One less than the step of block sizes.
    mask: usize,
    max_allocation: usize,
    policy: Policy,
    recorder: Option<Recorder>,
    first_row: Row,
    later_rows: [OnceLock<Box<Row>>; ROW - 1],
    kind: MemoryKind,
    device: Device,
    ledger: Mutex<Ledger>,
    /// Present under a limit.
    budget: Option<Budget>,
}

impl Arena {
    pub(crate) fn new(engine: &Engine, kind: MemoryKind, reuse: Reuse, options: &PoolOptions) -> Result<Self> {
        let (limit, wants_pages) = (options.effective_limit()?, options.effective_pages()?);
        let memory = engine.device().info().global_memory().and_then(|bytes| bytes.try_into().ok());
        let pages = Hole::page_support(engine, kind)
            .filter(|&(_, by_default)| reuse == Reuse::Parts && wants_pages.unwrap_or(by_default));
        Ok(Self {
            engine: engine.id(),
            mask: if reuse == Reuse::Never { 0 } else { engine.alignment() - 1 },
            max_allocation: engine.max_allocation().min(isize::MAX as usize),
            policy: Policy {
                reuse,
                limit,
                capacity: limit.into_iter().chain(memory).fold(Policy::UNKNOWN_CAPACITY, usize::min),
                page_size: pages.map(|(page_size, _)| page_size),
            },
            recorder: Recorder::new(kind)?,
            first_row: [const { OnceLock::new() }; ROW],
            later_rows: [const { OnceLock::new() }; ROW - 1],
            kind,
            device: engine.device().clone(),
            ledger: Mutex::default(),
            budget: limit.map(Budget::new),
        })
    }

    #[inline]
    pub(crate) fn kind(&self) -> MemoryKind {
        self.kind
    }

    pub(crate) fn page_size(&self) -> Option<usize> {
        self.policy.page_size
    }

    #[inline]
    pub(crate) fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block> {
        let shard = self.shard_of(queue)?;
        if bytes > self.max_allocation {
            return self.allocate_slowly(queue, shard, bytes, None);
        }
        let mut state = shard.lock();
        let (range, len) = match state.cache.repeat(bytes) {
            Some((range, len)) => (Some(range), len),
            None => {
                let len = self.block_len(bytes);
                (state.take_quickly(len), len)
            }
        };
        match range {
            Some(range) if state.counters.in_use + len <= state.counters.allowance && !range.is_lost() => {
                state.counters.add(len, bytes);
                drop(state);
                Ok(Block::new(range.buffer, len, Home::new(shard, range.id, len - bytes)))
            }
            range => {
                drop(state);
                self.allocate_slowly(queue, shard, bytes, range)
            }
        }
    }

    #[cold]
    fn allocate_slowly(&self, queue: &Queue, own: &'static Shard, bytes: usize, range: Option<Range>) -> Result<Block> {
        let mut taken = range.map(|range| Taken { shard: own, range });
        if own.lock_and(|state| state.counters.in_use == 0) && self.needs_restart() {
            taken.take().into_iter().for_each(|taken| own.lock().heap.free(taken.range));
            self.restart();
        }
        let taken = loop {
            match taken {
                Some(taken) if !taken.range.is_lost() => break taken,
                // The heap sets it aside.
                Some(Taken { shard, range }) => shard.lock().heap.free(range),
                None => {}
            }
            taken = Some(self.obtain(queue, own, bytes).map_err(|error| {
                self.recorder.inspect(|recorder| recorder.failed(queue.index(), bytes));
                self.failure(own, bytes, error)
            })?);
        };
        Ok(self.hand_out(&mut self.all_shards(), queue, taken, bytes))
    }

    /// Counts and records a range, and makes it the block for a request of `bytes` bytes.
    fn hand_out(&self, all: &mut AllShards<'_>, queue: &Queue, Taken { shard, range }: Taken, bytes: usize) -> Block {
        let len = all.state(shard).heap[range.id].len;
        all.admit(shard, len, bytes);
        if let Some(recorder) = self.recorder {
            all.state(shard).annotate(range.id).recorded = Some(recorder.allocated(queue.index(), bytes));
            // With no allowance every allocation comes this way, so the quick path need not ask about recording.
            all.states.iter_mut().for_each(|state| state.counters.allowance = 0);
        }
        Block::new(range.buffer, len, Home::new(shard, range.id, len - bytes))
    }

    /// The size of the block for a request of at most `max_allocation` bytes.
    #[inline]
    fn block_len(&self, bytes: usize) -> usize {
        if self.policy.reuse == Reuse::Never { self.aligned(bytes) } else { cache::rounded(self.aligned(bytes)) }
    }

    #[inline]
    fn aligned(&self, bytes: usize) -> usize {
        (bytes.saturating_sub(1) | self.mask) + 1
    }

    #[inline]
    fn shard_of(&self, queue: &Queue) -> Result<&'static Shard> {
        if queue.engine().id() != self.engine {
            return Err(self.foreign_queue(queue));
        }
        let index = queue.index();
        let row = match index / ROW {
            0 => &self.first_row,
            row => self.later_rows[row - 1].get_or_init(|| Box::new([const { OnceLock::new() }; ROW])),
        };
        Ok(row[index % ROW].get_or_init(|| {
            let shard = Shard::open(self.policy);
            lock(&self.ledger).shards.push(shard);
            shard
        }))
    }

    #[cold]
    fn foreign_queue(&self, queue: &Queue) -> Error {
        let (theirs, ours) = (queue.device().id(), self.device.id());
        let message = format!("the queue belongs to another engine (on {theirs}) than the allocator (on {ours})");
        Error::invalid(message)
    }

    fn all_shards(&self) -> AllShards<'_> {
        AllShards::lock(&self.ledger)
    }

    fn shards(&self) -> impl Iterator<Item = &'static Shard> {
        let later = self.later_rows.iter().filter_map(OnceLock::get).flat_map(|row| row.iter());
        self.first_row.iter().chain(later).filter_map(OnceLock::get).copied()
    }

    /// What a log calls it.
    fn name(&self) -> String {
        format!("{} memory on {}", self.kind, self.device.id())
    }

    pub(crate) fn bytes_reserved(&self) -> usize {
        self.all_shards().reserved()
    }

    pub(crate) fn statistics(&self) -> Statistics {
        Statistics { limit: self.policy.limit, max_allocation: self.max_allocation, ..self.all_shards().statistics() }
    }

    pub(crate) fn clear_statistics(&self) {
        self.all_shards().clear();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { segments: self.all_shards().states.iter().flat_map(|state| state.snapshot()).collect() }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.shards().for_each(Shard::close);
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.statistics())
    }
}
