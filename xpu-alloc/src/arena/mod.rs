//! The sub-allocator behind both [`Pool`](crate::Pool) and [`Direct`](crate::Direct).
//!
//! A driver takes far longer to allocate or free than a kernel takes to launch, and a free may wait for the whole
//! device. An arena therefore gets a few large pieces of memory from the driver, cuts blocks from them, and keeps freed
//! blocks for later requests.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | Segment | One driver allocation, or one reserved range of virtual addresses into which pages are mapped |
//! | Range | A contiguous part of a segment. Each range has one node in a [`heap`]. |
//! | Block | A range that a user owns |
//! | Hole | A range of virtual addresses that has no pages behind it; see [`holes`] |
//! | Shard | The segments, cache and counters of one queue, behind one lock; see [`shard`] |
//! | Ledger | The counters of the whole arena, such as its peaks; see [`ledger`] |
//! | Reserved bytes | All that the arena holds from the driver, whether in use or free |
//! | Capacity | The arena's limit or the device's memory, whichever is less |
//! | Lost range | One that a queue was using when it failed, and that nobody can use again; see [`lost`] |
//!
//! # The path of a request
//!
//! Each queue has its own shard, so threads with a queue each share no lock. On the fast path, a request locks its
//! shard and takes a range from the [`cache`] of recent frees, or else splits a free range of the [`heap`]. Only when
//! that fails does it borrow from other shards ([`search`]), get memory from the driver ([`growth`], [`pages`]), or
//! give some back to make room ([`release`]). The rules that choose among these, with all their constants, are in
//! [`policy`].
//!
//! Nothing here orders the device's work. Each range is a core `Buffer`, which keeps the record of the commands that
//! use it through every split and merge. So a block can be reused while it is still in use on the device: core makes
//! the new owner's commands follow the old ones.
//!
//! # Invariants
//!
//! - Every byte of a segment is in exactly one state: in a block, cached, free, lost, or in a hole.
//! - The reserved bytes, plus those that threads are getting from the driver just now, never exceed the limit. Released
//!   memory also counts against the limit until the driver has it back, which core's `Budget` enforces.
//! - A shard's lock is a spin lock, so nothing under it calls the driver, waits, or drops memory.
//!
//! # Lock order
//!
//! A shard's `growing` lock comes first, then the ledger, and then the shards in the order of their making. Only
//! [`AllShards`] holds more than one shard. The order among all of xpu's locks is in `xpu_core::order`.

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
pub(crate) use shard::Placement;
use xpu_core::{
    BackendId, Device, Engine, EngineId, Error, ErrorKind, MemoryKind, Queue, Result,
    internal::{Budget, Hole},
};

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

/// The table from a queue's index to its shard has 64 rows of 64, for the 4,096 queues that an engine may have. All
/// rows but the first are allocated on first use. Queues never share a shard, because a block from a shared one would
/// make its queue wait for the other's commands.
const ROW: usize = 64;

type Row = [OnceLock<&'static Shard>; ROW];

/// The most bytes by which a block may exceed its request, since a [`Placement`] keeps the difference in 32 bits.
const MAX_EXCESS: usize = u32::MAX as usize;

/// A range that has been taken from the heap of `shard`, but is not yet counted as in use.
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

/// One kind of memory on one engine. An arena holds neither the engine nor a queue, so the engine can own it without a
/// cycle of references.
pub(crate) struct Arena {
    engine: EngineId,
    /// The alignment of block sizes, minus one.
    mask: usize,
    max_allocation: usize,
    policy: Policy,
    recorder: Option<Recorder>,
    first_row: Row,
    later_rows: [OnceLock<Box<Row>>; ROW - 1],
    kind: MemoryKind,
    device: Device,
    ledger: Mutex<Ledger>,
    /// Present if there is a limit. It also counts released memory that the driver has not got back yet.
    budget: Option<Budget>,
}

impl Arena {
    pub(crate) fn new(engine: &Engine, kind: MemoryKind, reuse: Reuse, options: &PoolOptions) -> Result<Self> {
        let (limit, wants_pages) = (options.effective_limit()?, options.effective_pages()?);
        let memory = engine.device().info().global_memory().and_then(|bytes| bytes.try_into().ok());
        let pages = Hole::page_support(engine, kind)
            .filter(|&(_, by_default)| reuse == Reuse::Split && wants_pages.unwrap_or(by_default));
        Ok(Self {
            engine: engine.id(),
            mask: if reuse == Reuse::Never { 0 } else { engine.alignment() - 1 },
            max_allocation: engine.max_allocation().min(isize::MAX as usize),
            policy: Policy {
                reuse,
                limit,
                capacity: limit.into_iter().chain(memory).fold(Policy::UNKNOWN_CAPACITY, usize::min),
                page_size: pages.map(|(page_size, _)| page_size),
                is_on_host: engine.device().backend() == BackendId::HOST,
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

    /// The fast path: one spin lock, and no driver call.
    #[inline]
    pub(crate) fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block> {
        let shard = self.shard_of(queue)?;
        if bytes > self.max_allocation {
            return self.allocate_slowly(queue, shard, bytes, None);
        }
        let mut state = shard.lock();
        let (range, len) = match state.cache.take_latest(bytes) {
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
                Ok(Block::new(range.buffer, len, Placement::new(shard, range.id, len - bytes)))
            }
            range => {
                drop(state);
                self.allocate_slowly(queue, shard, bytes, range)
            }
        }
    }

    /// Serves a request for which the fast path found no range, or found a `range` that it could not hand out: one that
    /// is lost, or that takes the shard past its [allowance](Ledger).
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
                // The range is lost. Freeing it makes the heap set it aside for good.
                Some(Taken { shard, range }) => shard.lock().heap.free(range),
                None => {}
            }
            taken = Some(self.find_memory(queue, own, bytes).map_err(|error| {
                self.recorder.inspect(|recorder| recorder.failed(queue.index(), bytes));
                self.failure(own, bytes, error)
            })?);
        };
        Ok(self.hand_out(&mut self.all_shards(), queue, taken, bytes))
    }

    /// Counts and records a range, and makes it the block for a request of `bytes` bytes.
    fn hand_out(&self, all: &mut AllShards<'_>, queue: &Queue, Taken { shard, range }: Taken, bytes: usize) -> Block {
        let len = all.state(shard).heap[range.id].len;
        all.count_over_allowance(shard, len, bytes);
        if let Some(recorder) = self.recorder {
            all.state(shard).annotate(range.id).recorded = Some(recorder.allocated(queue.index(), bytes));
            // An allowance of 0 sends every allocation down the slow path, so the fast one needs no test for recording.
            all.states.iter_mut().for_each(|state| state.counters.allowance = 0);
        }
        Block::new(range.buffer, len, Placement::new(shard, range.id, len - bytes))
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

    /// The arena's name in log messages.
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
