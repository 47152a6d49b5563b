//! The policy for a request that its shard cannot serve at once: borrow, release, grow and recover.

use std::ptr;

use xpu_core::{Buffer, Error, ErrorKind, Queue, Result};

use super::{
    Arena, Reuse, Taken,
    heap::NodeId,
    ledger::Claim,
    shard::{Shard, State},
};
use crate::{statistics::size, sync::lock};

/// Segments are multiples of this, the page size of most GPUs.
const STEP: usize = 2 << 20;
/// A new segment is at least this part of its shard, so the number of segments grows with the logarithm of the size.
const GROWTH_SHARE: usize = 32;
/// A segment of more than this part of all that the pool may hold is protected: were a small block to pin it, the
/// next large request might find no room beside it.
const LARGE_SHARE: usize = 8;
/// The pool grows by about this part of a protected segment to keep it empty.
const PROTECTION_SHARE: usize = 8;
/// A shard without memory gets a step of its own after this many loans, so that two queues stop passing one around.
const MAX_LOANS: u32 = 4;
/// A shard with this many cached ranges is busy, and lends only if it is mostly unused. Two busy queues would otherwise
/// pass memory back and forth for ever, and flush both caches each time.
const BUSY_RANGES: usize = 32;
/// How many of a lender's ranges are asked whether they are idle.
const MAX_POLLS: usize = 16;
/// How often a request that finds no room waits for other queues' growth to end, and looks again.
const MAX_RECOVERIES: usize = 8;
/// Memory that cannot be split is kept up to twice the peak in use, and this much more.
const WHOLE_SLACK: usize = 64 << 20;

/// Whether memory that another queue still uses will do. Reusing it is safe, but makes this queue wait for that one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Ordinary,
    Urgent,
}

fn no_room(reason: String) -> Error {
    Error::new(ErrorKind::OutOfMemory, reason)
}

fn over_limit() -> Error {
    no_room("free some memory, or raise the limit".into())
}

impl Arena {
    /// Finds memory by every means, the cheapest first.
    pub(super) fn obtain(&self, queue: &Queue, own: &'static Shard, bytes: usize) -> Result<Taken> {
        let len = self.checked_len(bytes)?;
        if let Some(taken) = self.search_own(own, len, Need::Ordinary) {
            return Ok(taken);
        }
        let growing = lock(&own.growing);
        // A thread that shares the shard may have grown it meanwhile.
        if let Some(taken) = self.search(own, len, Need::Ordinary) {
            return Ok(taken);
        }
        self.release_outgrown(own, len);
        let reserved = own.lock().heap.reserved();
        let grown = self.grow_and_take(queue, own, self.segment_len(len, reserved), len);
        drop(growing);
        match grown {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => self.recover(queue, own, self.aligned(bytes)),
            taken => taken,
        }
    }

    /// Takes memory that other queues still use, or else releases all that is empty and asks for no byte too many.
    fn recover(&self, queue: &Queue, own: &'static Shard, len: usize) -> Result<Taken> {
        lock(&self.ledger).retries += 1;
        self.charge_protection(len, usize::MAX);
        let mut rounds = 0;
        loop {
            let growing = lock(&own.growing);
            let segments_before = lock(&self.ledger).driver_allocations;
            if let Some(taken) = self.search(own, len, Need::Urgent) {
                return Ok(taken);
            }
            self.release(|_, _| true);
            let error = match self.grow_and_take(queue, own, len, len) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => error,
                taken => return taken,
            };
            drop(growing);
            rounds += 1;
            let ledger = lock(&self.ledger);
            let others_grew = ledger.claimed > 0 || ledger.driver_allocations != segments_before;
            drop(ledger);
            if !others_grew || rounds == MAX_RECOVERIES {
                // Other threads may have freed blocks meanwhile.
                return self.search(own, len, Need::Urgent).ok_or(error);
            }
            // The segments that have taken the room may have space for this block, once they have arrived.
            self.shards().for_each(|shard| drop(lock(&shard.growing)));
        }
    }

    pub(crate) fn reserve(&self, queue: &Queue, bytes: usize) -> Result<()> {
        let own = self.shard_of(queue)?;
        self.reserve_in(queue, own, bytes).map_err(|error| self.failure(bytes, error))
    }

    fn reserve_in(&self, queue: &Queue, own: &'static Shard, bytes: usize) -> Result<()> {
        let _growing = lock(&own.growing);
        let largest = own.lock().largest_free();
        if bytes == 0 || bytes <= largest && (self.reuse == Reuse::Parts || Reuse::suits_whole(largest, bytes)) {
            return Ok(());
        }
        self.check_limit(bytes)?;
        self.release_for(own, |_| true);
        // All or nothing: a failure drops the parts that came before it.
        let (mut parts, mut total) = (Vec::new(), 0);
        while total < bytes {
            let len = self.checked_len((bytes - total).min(self.max_allocation & !self.mask))?;
            parts.push(self.new_segment(queue, len)?);
            total += len;
        }
        parts.into_iter().for_each(|part| self.add(own, part, 0, |_, _| ()));
        Ok(())
    }

    pub(crate) fn trim(&self) -> usize {
        self.release(|_, _| true)
    }

    /// The block's size, unless no amount of recovery could make room for it.
    fn checked_len(&self, bytes: usize) -> Result<usize> {
        if bytes > self.max_allocation {
            return Err(no_room(format!("the device's largest allocation is {}", size(self.max_allocation))));
        }
        self.check_limit(bytes)?;
        Ok(self.block_len(bytes))
    }

    fn check_limit(&self, total: usize) -> Result<()> {
        match self.limit {
            Some(limit) if total > limit => Err(over_limit()),
            _ => Ok(()),
        }
    }

    fn search(&self, own: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        self.search_own(own, len, need).or_else(|| self.borrow(own, len, need))
    }

    fn search_own(&self, shard: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        let mut state = shard.lock();
        state.flush();
        let id = state.heap.fits(len).next()?;
        if need == Need::Ordinary && state.heap.protects(id, len) {
            return None;
        }
        state.take(id, len).map(|range| Taken { shard, range })
    }

    /// Moves another shard's empty segment to this one, or else takes a range that goes back to that shard.
    fn borrow(&self, own: &'static Shard, len: usize, need: Need) -> Option<Taken> {
        if need == Need::Ordinary && len < STEP {
            let state = own.lock();
            if state.loans >= MAX_LOANS && state.heap.reserved() == 0 {
                return None;
            }
        }
        let taken = self.shards().filter(|&shard| !ptr::eq(shard, own)).find_map(|shard| {
            let candidates = |lender: &mut State| {
                let mostly_unused = lender.counters.in_use <= lender.heap.reserved() / 4;
                if need == Need::Ordinary && !mostly_unused && lender.cache.ranges().nth(BUSY_RANGES).is_some() {
                    return Vec::new();
                }
                lender.flush();
                lender.heap.fits(len).take(MAX_POLLS).collect()
            };
            if need == Need::Ordinary {
                shard.poll(true, candidates);
            }
            let mut lender = shard.lock();
            let id = candidates(&mut lender)
                .into_iter()
                .find(|&id| need == Need::Urgent || lender.heap[id].buffer().is_some_and(Buffer::is_known_idle))?;
            if need == Need::Ordinary && lender.heap.protects(id, len) {
                return None;
            }
            match lender.heap.whole_segment(id).copied() {
                Some(segment) if self.reuse == Reuse::Parts || Reuse::suits_whole(segment.len, len) => {
                    drop(lender);
                    self.move_and_take(shard, own, id, len, need)
                }
                _ => lender.take(id, len).map(|range| Taken { shard, range }),
            }
        })?;
        let mut state = own.lock();
        state.loans = state.loans.saturating_add(1);
        Some(taken)
    }

    /// Both shards change in one instant, so that the reservation never seems to dip.
    fn move_and_take(&self, from: &Shard, to: &'static Shard, id: NodeId, len: usize, need: Need) -> Option<Taken> {
        let mut all = self.standstill();
        let lender = &mut all.state(from).heap;
        let is_usable = |buffer: &Buffer| buffer.len() >= len && (need == Need::Urgent || buffer.is_known_idle());
        if !lender.is_empty_segment(id) || !lender[id].buffer().is_some_and(is_usable) {
            // Another thread has used or replaced it meanwhile.
            return None;
        }
        let protection = lender.whole_segment(id)?.protection;
        let buffer = lender.remove_segment(id)?;
        let state = all.state(to);
        let id = state.heap.add_segment(buffer, protection);
        state.take(id, len).map(|range| Taken { shard: to, range })
    }

    /// Releases the empty segments that a new one for `len` bytes replaces.
    ///
    /// Those are all smaller than it, so segments only ever get larger, and a loop stops calling the driver.
    fn release_outgrown(&self, own: &Shard, len: usize) {
        let hoarding = self.reuse == Reuse::Whole && {
            let all = self.standstill();
            (all.reserved() - all.in_use()).saturating_sub(WHOLE_SLACK) / 2 > all.ledger.peak_in_use
        };
        self.release_for(own, |buffer| {
            // A small whole segment costs little to keep, and its own size may well come again.
            let superseded = || buffer.len() > STEP && Reuse::suits_whole(len, buffer.len());
            let replaced = buffer.len() < len && (self.reuse == Reuse::Parts || superseded());
            replaced || hoarding
        });
    }

    /// Releases the chosen empty segments of `own`, and those of other shards that the device is done with.
    fn release_for(&self, own: &Shard, chosen: impl Fn(&Buffer) -> bool) {
        for shard in self.shards().filter(|&shard| !ptr::eq(shard, own)) {
            shard.poll(false, |state| {
                state.flush();
                state.heap.empty_segments().filter(|&id| state.heap[id].buffer().is_some_and(&chosen)).collect()
            });
        }
        self.release(|shard, buffer| chosen(buffer) && (ptr::eq(shard, own) || buffer.is_known_idle()));
    }

    fn release(&self, chosen: impl Fn(&Shard, &Buffer) -> bool) -> usize {
        let release = |shard: &Shard| {
            let buffers = shard.lock().release_empty(|buffer| chosen(shard, buffer));
            buffers.iter().map(Buffer::len).sum::<usize>()
        };
        self.shards().map(release).sum()
    }

    /// The size of a new segment for a block of `len` bytes, in a shard that has `reserved` bytes.
    fn segment_len(&self, len: usize, reserved: usize) -> usize {
        if self.reuse != Reuse::Parts {
            return len;
        }
        let room = self.limit.map_or(usize::MAX, |limit| self.standstill().room(limit));
        let wanted = len.max(reserved / GROWTH_SHARE).next_multiple_of(STEP);
        (wanted.min(room).min(self.max_allocation) & !self.mask).max(len)
    }

    /// Gets memory from the driver. Under a limit, that waits for the released segments that stand in its way.
    fn new_segment(&self, queue: &Queue, len: usize) -> Result<(Buffer, Claim<'_>)> {
        let claim = Claim::new(&self.ledger, len, self.limit.unwrap_or(usize::MAX)).ok_or_else(over_limit)?;
        Ok((Buffer::new_within(queue, self.kind, len, self.budget.as_ref())?, claim))
    }

    fn grow_and_take(&self, queue: &Queue, own: &'static Shard, segment_len: usize, len: usize) -> Result<Taken> {
        let segment = self.new_segment(queue, segment_len)?;
        let memory = self.device.info().global_memory().and_then(|bytes| bytes.try_into().ok());
        let capacity = self.limit.into_iter().chain(memory).min().unwrap_or(usize::MAX);
        let is_large = self.reuse == Reuse::Parts && segment_len > capacity / LARGE_SHARE;
        let protection = if is_large { segment_len / PROTECTION_SHARE / STEP * STEP } else { 0 };
        let taken = self.add(own, segment, protection, |state, id| state.take(id, len));
        self.charge_protection(len, segment_len);
        let range = taken.ok_or_else(|| Error::new(ErrorKind::Driver, "the backend cannot split its memory"))?;
        Ok(Taken { shard: own, range })
    }

    /// Adds a segment, and lets `then` at it before any other thread.
    fn add<T>(
        &self,
        own: &Shard,
        (buffer, claim): (Buffer, Claim<'_>),
        protection: usize,
        then: impl FnOnce(&mut State, NodeId) -> T,
    ) -> T {
        let mut all = self.standstill();
        claim.settle(&mut all);
        all.ledger.driver_allocations += 1;
        all.ledger.peak_reserved = all.ledger.peak_reserved.max(all.reserved() + buffer.len());
        let state = all.state(own);
        state.loans = 0;
        let id = state.heap.add_segment(buffer, protection);
        then(state, id)
    }

    /// Charges growth to the empty segments of more than `len` bytes, which it kept whole.
    fn charge_protection(&self, len: usize, grown: usize) {
        for shard in self.shards() {
            let heap = &mut shard.lock().heap;
            for id in heap.empty_segments().collect::<Vec<_>>() {
                if let Some(segment) = heap.whole_segment(id).filter(|segment| segment.len > len) {
                    segment.protection = segment.protection.saturating_sub(grown);
                }
            }
        }
    }
}
