//! The machinery under both allocators.
//!
//! A request locks its queue's [`Shard`] and takes a range from the [`cache`] or the [`heap`]. Only when that fails
//! does [`growth`] look at other shards and the driver. Nothing here orders the device: each range is a core `Buffer`,
//! which keeps its tickets through splits and merges.

mod bins;
mod cache;
mod classes;
mod growth;
mod heap;
mod ledger;
mod shard;

use std::{fmt, sync::OnceLock};

pub(crate) use heap::Holder;
pub(crate) use shard::Receipt;
use xpu_core::{Budget, Device, Engine, EngineId, Error, ErrorKind, MemoryKind, Queue, Result};

use self::{
    heap::Range,
    ledger::{Ledger, Standstill},
    shard::Shard,
};
use crate::{
    Block, PoolOptions, Snapshot, Statistics,
    recorder::Recorder,
    statistics::size,
    sync::{Mutex, lock},
};

/// Each queue has a shard of its own: a block from a shared one would make its queue wait for the other's commands.
/// An engine has at most 4,096 queues, whose shards lie in pages of this many.
const PAGE: usize = 64;

type Page = [OnceLock<&'static Shard>; PAGE];

/// The most by which a block exceeds its request.
const MAX_EXCESS: usize = u32::MAX as usize;

/// What becomes of freed memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reuse {
    /// Segments are split and merged.
    #[default]
    Parts,
    /// Each block is a segment, which is kept for a request of about its size.
    Whole,
    /// Each block is a segment, which goes back to the driver.
    Never,
}

impl Reuse {
    /// Whether a segment that cannot be split is near enough in size to serve a request.
    #[inline]
    fn suits_whole(segment: usize, request: usize) -> bool {
        request <= segment && segment / 2 < request && segment - request < MAX_EXCESS / 2
    }
}

/// A range that has left its heap, and is not counted yet.
struct Taken {
    shard: &'static Shard,
    range: Range,
}

/// It holds neither its engine nor a queue, so that the engine can hold it.
pub(crate) struct Arena {
    engine: EngineId,
    /// One less than the step of block sizes.
    mask: usize,
    max_allocation: usize,
    recorder: Option<Recorder>,
    first_page: Page,
    later_pages: [OnceLock<Box<Page>>; PAGE - 1],
    kind: MemoryKind,
    reuse: Reuse,
    limit: Option<usize>,
    device: Device,
    ledger: Mutex<Ledger>,
    /// Under a limit, it also counts the segments that were released but that the driver has not got back yet.
    budget: Option<Budget>,
}

impl Arena {
    pub(crate) fn new(engine: &Engine, kind: MemoryKind, reuse: Reuse, options: &PoolOptions) -> Result<Self> {
        let limit = options.effective_limit()?;
        Ok(Self {
            engine: engine.id(),
            mask: if reuse == Reuse::Never { 0 } else { engine.alignment() - 1 },
            max_allocation: engine.max_allocation().min(isize::MAX as usize),
            limit,
            recorder: Recorder::new(kind)?,
            first_page: [const { OnceLock::new() }; PAGE],
            later_pages: [const { OnceLock::new() }; PAGE - 1],
            kind,
            reuse,
            device: engine.device().clone(),
            ledger: Mutex::default(),
            budget: limit.map(Budget::new),
        })
    }

    #[inline]
    pub(crate) fn kind(&self) -> MemoryKind {
        self.kind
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
                Ok(Block::new(range.holder, len, Receipt::new(shard, range.id, len - bytes)))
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
        let Taken { shard, range: Range { holder, id } } = loop {
            match taken {
                Some(taken) if !taken.range.is_lost() => break taken,
                // The heap sets it aside.
                Some(Taken { shard, range }) => shard.lock().heap.free(range),
                None => {}
            }
            taken = Some(self.obtain(queue, own, bytes).map_err(|error| {
                self.recorder.inspect(|recorder| recorder.failed(queue.index(), bytes));
                self.failure(bytes, error)
            })?);
        };
        let mut all = self.standstill();
        let len = all.state(shard).heap[id].len;
        all.admit(shard, len, bytes);
        if let Some(recorder) = self.recorder {
            all.state(shard).note(id).recorded = Some(recorder.allocated(queue.index(), bytes));
            // So every allocation comes this way, and the quick one need not ask about recording.
            all.states.iter_mut().for_each(|state| state.counters.allowance = 0);
        }
        Ok(Block::new(holder, len, Receipt::new(shard, id, len - bytes)))
    }

    /// The size of the block for a request of at most `max_allocation` bytes.
    #[inline]
    fn block_len(&self, bytes: usize) -> usize {
        if self.reuse == Reuse::Never { self.aligned(bytes) } else { cache::rounded(self.aligned(bytes)) }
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
        let page = match index / PAGE {
            0 => &self.first_page,
            page => self.later_pages[page - 1].get_or_init(|| Box::new([const { OnceLock::new() }; PAGE])),
        };
        Ok(page[index % PAGE].get_or_init(|| {
            let shard = Shard::open(self.reuse);
            lock(&self.ledger).shards.push(shard);
            shard
        }))
    }

    #[cold]
    fn foreign_queue(&self, queue: &Queue) -> Error {
        let (theirs, ours) = (queue.device().id(), self.device.id());
        let message = format!("the queue belongs to another engine (on {theirs}) than the allocator (on {ours})");
        Error::new(ErrorKind::InvalidInput, message)
    }

    /// Counts a failed request, and says how things stand if it failed for lack of room.
    fn failure(&self, bytes: usize, cause: Error) -> Error {
        let mut all = self.standstill();
        all.ledger.failures += 1;
        if cause.kind() != ErrorKind::OutOfMemory {
            return cause;
        }
        let limit = self.limit.map_or_else(|| "no limit".into(), |limit| format!("limit {}", size(limit)));
        let (device, asked, in_use, reserved) =
            (self.device.id(), size(bytes), size(all.in_use()), size(all.reserved()));
        cause.context(format_args!(
            "out of memory on {device}: asked for {asked}; {in_use} in use, {reserved} reserved, {limit}"
        ))
    }

    fn standstill(&self) -> Standstill<'_> {
        Standstill::of(&self.ledger)
    }

    fn shards(&self) -> impl Iterator<Item = &'static Shard> {
        let later = self.later_pages.iter().filter_map(OnceLock::get).flat_map(|page| page.iter());
        self.first_page.iter().chain(later).filter_map(OnceLock::get).copied()
    }

    pub(crate) fn bytes_reserved(&self) -> usize {
        self.standstill().reserved()
    }

    pub(crate) fn statistics(&self) -> Statistics {
        Statistics { limit: self.limit, max_allocation: self.max_allocation, ..self.standstill().statistics() }
    }

    pub(crate) fn clear_statistics(&self) {
        self.standstill().clear();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { segments: self.standstill().states.iter().flat_map(|state| state.snapshot()).collect() }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.shards().for_each(Shard::close);
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} memory on {}: {}", self.kind, self.device.id(), self.statistics())
    }
}
