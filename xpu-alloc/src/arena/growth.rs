//! The slow path: takes a request through the steps of the [policy](super::policy), and serves `Pool::reserve`.
//!
//! While a thread calls the driver or waits, it holds only the `growing` lock of its own shard, so several shards can
//! grow at once. To keep them all under the limit, each first takes a [`Claim`] on the bytes that it will ask for.

use xpu_core::{Buffer, Error, ErrorKind, Queue, Result, internal::allocate_within};

use super::{
    Arena, Taken,
    heap::Origin,
    ledger::Claim,
    policy::{MAX_RECOVERIES, Policy, Reuse},
    search::Accept,
    shard::{Shard, State},
};
use crate::{statistics::size, sync::lock};

pub(super) fn is_out_of_memory<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
}

/// Whether a request for pages has failed in a way that a whole allocation may not. Some systems offer pages, and then
/// refuse a call that they need.
pub(super) fn are_pages_refused<T>(outcome: &Result<T>) -> bool {
    let is_refusal = |error: &Error| matches!(error.kind(), ErrorKind::Driver | ErrorKind::Unsupported);
    outcome.as_ref().is_err_and(is_refusal)
}

fn over_limit() -> Error {
    Error::new(ErrorKind::OutOfMemory, "free some memory, or raise the limit")
}

impl Arena {
    /// Tries every source of memory, the cheapest first.
    pub(super) fn find_memory(&self, queue: &Queue, own: &'static Shard, bytes: usize) -> Result<Taken> {
        let len = self.checked_len(bytes)?;
        if let Some(taken) = self.search_own(own, len, Accept::Idle) {
            return Ok(taken);
        }
        let growing = lock(&own.growing);
        // A thread that shares the shard may have grown it meanwhile.
        if let Some(taken) = self.search(own, len, Accept::Idle) {
            return Ok(taken);
        }
        let grown = self.grow(queue, own, len);
        drop(growing);
        if is_out_of_memory(&grown) { self.recover(queue, own, self.aligned(bytes)) } else { grown }
    }

    /// Gets new memory for a block of `len` bytes, as pages or as a new segment. The caller holds `own.growing`.
    fn grow(&self, queue: &Queue, own: &'static Shard, len: usize) -> Result<Taken> {
        let reserved = || own.lock().heap.reserved();
        // Under a small limit a shard grows by less than a page at first, so its small blocks get ordinary segments.
        if let Some(page_size) = self.policy.page_size.filter(|&page| len.max(self.policy.step(reserved())) >= page) {
            self.release_before_mapping(own, len, page_size);
            let mapped = self.map_and_take(queue, own, len);
            match &mapped {
                Err(error) if are_pages_refused(&mapped) => log::warn!("{}: going without pages: {error}", self.name()),
                _ => return mapped,
            }
        }
        self.release_before_growth(own, len);
        let room = self.all_shards().room(self.policy.limit);
        let wanted = self.policy.segment_len(len, reserved(), room).min(self.max_allocation & !self.mask);
        self.allocate_and_take(queue, own, wanted.max(len), len)
    }

    /// Called when the limit or the driver has refused to let the shard grow. It takes memory that other queues still
    /// use, or else releases what is free and asks again. It starts over if another thread grew meanwhile.
    fn recover(&self, queue: &Queue, own: &'static Shard, len: usize) -> Result<Taken> {
        log::info!("{}: no room to grow for {}, so recovering", self.name(), size(len));
        lock(&self.ledger).retries += 1;
        let mut rounds = 0;
        loop {
            let growing = lock(&own.growing);
            let growths_before = lock(&self.ledger).driver_allocations;
            if let Some(taken) = self.search(own, len, Accept::InFlight) {
                return Ok(taken);
            }
            let taken = self.release_and_grow(queue, own, len);
            if !is_out_of_memory(&taken) {
                return taken;
            }
            drop(growing);
            rounds += 1;
            let ledger = lock(&self.ledger);
            let others_grew = ledger.claimed > 0 || ledger.driver_allocations != growths_before;
            drop(ledger);
            if !others_grew || rounds == MAX_RECOVERIES {
                // Other threads may have freed blocks meanwhile.
                return self.search(own, len, Accept::Anything).map_or(taken, Ok);
            }
            // Wait for the other threads to finish growing: their new memory may have space for this block.
            self.shards().for_each(|shard| drop(lock(&shard.growing)));
        }
    }

    /// Gives free memory back to the driver, and then asks it for no more than the block needs.
    fn release_and_grow(&self, queue: &Queue, own: &'static Shard, len: usize) -> Result<Taken> {
        lock(&self.ledger).was_full = true;
        let Some(page_size) = self.policy.page_size.filter(|_| len >= self.policy.step(0)) else {
            self.release_all_now();
            return self.allocate_and_take(queue, own, len, len);
        };
        let mapped = self.with_pages_released(len, || self.map_and_take(queue, own, len));
        if !is_out_of_memory(&mapped) && !are_pages_refused(&mapped) {
            return mapped;
        }
        // The room under the limit may be enough for the block itself, though not once it is rounded up to whole pages.
        let taken = self.allocate_and_take(queue, own, len, len)?;
        if len > page_size {
            // This segment is not made of pages, so a later small block in it would keep all of it from the driver. It
            // therefore goes back to the driver as soon as this block is freed.
            own.lock().annotate(taken.range.id).frees_its_segment = true;
        }
        Ok(taken)
    }

    pub(crate) fn reserve(&self, queue: &Queue, bytes: usize) -> Result<()> {
        let own = self.shard_of(queue)?;
        self.reserve_in(queue, own, bytes).map_err(|error| self.failure(own, bytes, error))
    }

    fn reserve_in(&self, queue: &Queue, own: &'static Shard, bytes: usize) -> Result<()> {
        let _growing = lock(&own.growing);
        let largest = own.lock().largest_free();
        let can_split = self.policy.reuse == Reuse::Split;
        if bytes == 0 || bytes <= largest && (can_split || Policy::fits_unsplit(largest, bytes)) {
            own.lock().heap.mark_reserved();
            return Ok(());
        }
        self.check_limit(bytes)?;
        self.release_idle(own);
        if self.policy.page_size.is_some_and(|page_size| bytes >= page_size) {
            let mapped = self.map_for(queue, own, self.aligned(bytes), |_, _| ());
            if !is_out_of_memory(&mapped) && !are_pages_refused(&mapped) {
                lock(&self.ledger).has_reservation |= mapped.is_ok();
                return mapped;
            }
        }
        // All or nothing: a failure drops the parts that came before it.
        let (mut parts, mut total) = (Vec::new(), 0);
        while total < bytes {
            let len = self.checked_len((bytes - total).min(self.max_allocation & !self.mask))?;
            parts.push(self.new_segment(queue, len)?);
            total += len;
        }
        for (buffer, claim) in parts {
            self.add_memory(own, claim, |state| state.heap.add_segment(buffer, Origin::Reserved));
        }
        lock(&self.ledger).has_reservation = true;
        Ok(())
    }

    /// The block's size, unless no amount of recovery could make room for it.
    pub(super) fn checked_len(&self, bytes: usize) -> Result<usize> {
        if bytes > self.max_allocation {
            let message = format!("the device's largest allocation is {}", size(self.max_allocation));
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.check_limit(bytes)?;
        Ok(self.block_len(bytes))
    }

    fn check_limit(&self, total: usize) -> Result<()> {
        if self.policy.limit.is_some_and(|limit| total > limit) { Err(over_limit()) } else { Ok(()) }
    }

    pub(super) fn claim(&self, len: usize) -> Result<Claim<'_>> {
        Claim::new(&self.ledger, len, self.policy.limit).ok_or_else(over_limit)
    }

    /// Gets memory from the driver. Under a limit, that waits for the released memory that stands in its way.
    fn new_segment(&self, queue: &Queue, len: usize) -> Result<(Buffer, Claim<'_>)> {
        let allocate = || {
            self.claim(len).and_then(|claim| Ok((allocate_within(queue, self.kind, len, self.budget.as_ref())?, claim)))
        };
        let mut segment = allocate();
        if is_out_of_memory(&segment) && self.release_spares() {
            segment = allocate();
        }
        segment.inspect(|_| log::debug!("{}: allocated {} for queue {}", self.name(), size(len), queue.index()))
    }

    /// Adds a segment of `segment_len` bytes, a spare if there is one, and takes a block of `len` bytes from it.
    fn allocate_and_take(&self, queue: &Queue, own: &'static Shard, segment_len: usize, len: usize) -> Result<Taken> {
        if let Some(range) = own.lock_and(|state| state.reuse_spare(segment_len).map(|id| state.take(id, len))) {
            return Taken::from_new_memory(own, range);
        }
        let (buffer, claim) = self.new_segment(queue, segment_len)?;
        let take = |state: &mut State| {
            let id = state.heap.add_segment(buffer, Origin::Grown);
            state.take(id, len)
        };
        Taken::from_new_memory(own, self.add_memory(own, claim, take))
    }

    /// Calls `add` to put claimed memory into a shard. All shards are locked meanwhile, so `add` can take its block
    /// before another thread does, and the bytes pass from claimed to reserved in one step.
    pub(super) fn add_memory<T>(&self, own: &Shard, claim: Claim<'_>, add: impl FnOnce(&mut State) -> T) -> T {
        let mut all = self.all_shards();
        let state = all.state(own);
        state.loans = 0;
        let outcome = add(state);
        claim.commit(&mut all);
        outcome
    }
}
