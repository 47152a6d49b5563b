//! Growth by pages: mapping them for a new block, and enlarging a block where it is or at another address.

use std::ops::RangeInclusive;

use xpu_core::{
    Buffer, Error, ErrorKind, Queue, Result,
    internal::{Hole, Paged},
};

use super::{
    Arena, Taken,
    growth::{are_pages_refused, is_out_of_memory},
    heap::{NodeId, Range},
    holes::{Extension, Part},
    ledger::AllShards,
    policy::Policy,
    shard::{Shard, State},
};
use crate::{Block, statistics::size, sync::lock};

impl Arena {
    fn required_page_size(&self) -> Result<usize> {
        self.policy.page_size.ok_or_else(|| Error::unsupported("the pool has no pages"))
    }

    pub(super) fn map_and_take(&self, queue: &Queue, own: &'static Shard, len: usize) -> Result<Taken> {
        Taken::from_new_memory(own, self.map_for(queue, own, len, |state, id| state.take(id, len))?)
    }

    /// Maps the fewest pages that make a free range of `len` bytes. Calls `then` with that range before any other
    /// thread can take it.
    pub(super) fn map_for<T>(
        &self,
        queue: &Queue,
        own: &Shard,
        len: usize,
        then: impl FnOnce(&mut State, NodeId) -> T,
    ) -> Result<T> {
        let page_size = self.required_page_size()?;
        let at_best_hole = |state: &mut State| {
            state.flush();
            state.heap.begin_extension(state.heap.best_hole(len, page_size)?, len, page_size)
        };
        let extension = match own.lock_and(at_best_hole) {
            Some(extension) => Some(extension),
            None => {
                let hole = self.new_addresses(queue, own, len)?;
                own.lock_and(|state| {
                    let id = state.heap.add_addresses(hole);
                    state.heap.begin_extension(id, len, page_size)
                })
            }
        };
        let extension = extension.ok_or_else(|| Error::new(ErrorKind::Driver, "the new addresses cannot be mapped"))?;
        self.extend(queue, own, extension, then)
    }

    fn new_addresses(&self, queue: &Queue, shard: &Shard, len: usize) -> Result<Hole> {
        let wanted = self.policy.address_range_len(len, shard.lock_and(|state| state.heap.reserved()));
        // The process may have a limit on its address space, so fall back on the least that will do.
        let reserved = Hole::reserve(queue.engine(), self.kind, wanted);
        if is_out_of_memory(&reserved) { Hole::reserve(queue.engine(), self.kind, len) } else { reserved }
    }

    fn map(&self, queue: &Queue, hole: &mut Hole, len: usize) -> Result<Buffer> {
        let buffer = hole.map_front(queue, len, self.policy.largest_page(), self.budget.as_ref())?;
        log::debug!("{}: mapped {} for queue {}", self.name(), size(len), queue.index());
        Ok(buffer)
    }

    /// Maps an extension's missing pages, and puts it back into the heap whether or not that succeeds.
    fn extend<T>(
        &self,
        queue: &Queue,
        shard: &Shard,
        mut extension: Extension,
        then: impl FnOnce(&mut State, NodeId) -> T,
    ) -> Result<T> {
        let missing = extension.missing;
        match self.claim(missing).and_then(|claim| Ok((self.map(queue, &mut extension.hole, missing)?, claim))) {
            Ok((buffer, claim)) => self.add_memory(shard, claim, |state| {
                let id = state.heap.end_extension(extension, Some(buffer));
                id.map(|id| then(state, id)).map_err(|_| Error::new(ErrorKind::Driver, "the new pages were not added"))
            }),
            Err(error) => {
                let _unused_addresses = shard.lock_and(|state| state.heap.end_extension(extension, None));
                Err(error)
            }
        }
    }

    /// The shard of a block that is this allocator's, and large enough to be worth growing by pages.
    fn shard_for_growth(&self, queue: &Queue, block: &Block, bytes: usize) -> Result<Option<(&'static Shard, NodeId)>> {
        self.shard_of(queue)?;
        let is_large = self.policy.page_size.is_some_and(|page_size| block.len() >= page_size);
        let can_fit = bytes > block.len() && bytes <= self.max_allocation.min(self.policy.capacity);
        let placement =
            block.placement().filter(|_| is_large && can_fit).map(|placement| (placement.shard, placement.node()));
        Ok(placement.filter(|(shard, _)| self.shards().any(|ours| std::ptr::eq(ours, *shard))))
    }

    /// Enlarges a block over the free range and the hole above it. Gives whether that was possible.
    pub(crate) fn grow_in_place(&self, queue: &Queue, block: &mut Block, bytes: RangeInclusive<usize>) -> Result<bool> {
        let Some((shard, id)) = self.shard_for_growth(queue, block, *bytes.start())? else { return Ok(false) };
        let _growing = lock(&shard.growing);
        let room = self.policy.capacity.saturating_sub(self.all_shards().in_use());
        let preferred = (*bytes.end()).clamp(*bytes.start(), self.max_allocation);
        let bytes = Policy::grown_len(block.len(), *bytes.start(), preferred, room);
        let extra = self.aligned(bytes) - block.len();
        let mut above = self.take_above(queue, shard, id, extra);
        if is_out_of_memory(&above) && extra <= room {
            lock(&self.ledger).retries += 1;
            above = self.with_pages_released(extra, || self.take_above(queue, shard, id, extra));
        }
        let above = match above {
            _ if are_pages_refused(&above) => return Ok(false),
            Ok(Some(above)) if !above.is_lost() => above,
            Ok(Some(lost)) => {
                shard.lock().heap.free(lost);
                return Ok(false);
            }
            Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            _ => return Ok(false),
        };
        self.change_block(&mut self.all_shards(), queue, block, bytes, |state, old| Some(state.heap.join(old, above)));
        Ok(true)
    }

    /// Takes the `len` bytes that follow a block. `None` if another block, or the end of the segment, is in the way.
    fn take_above(&self, queue: &Queue, shard: &Shard, block: NodeId, len: usize) -> Result<Option<Range>> {
        let mut state = shard.lock();
        state.flush();
        let above = state.heap[block].upper;
        if state.heap[above].free && state.heap[above].len >= len {
            return Ok(state.take(above, len));
        }
        let hole = if state.heap[above].free { state.heap[above].upper } else { above };
        let Some(extension) = state.heap.begin_extension(hole, len, self.required_page_size()?) else {
            return Ok(None);
        };
        drop(state);
        self.extend(queue, shard, extension, |state, id| state.take(id, len))
    }

    /// Enlarges a block by moving its pages to new addresses, after waiting for its uses. Only the bytes that share a
    /// page with a neighbour are copied. Gives whether that was possible.
    pub(crate) fn grow_by_moving(&self, queue: &Queue, block: &mut Block, bytes: usize) -> Result<bool> {
        let Some((shard, _)) = self.shard_for_growth(queue, block, bytes)? else { return Ok(false) };
        if block.buffer().whole_pages().is_empty() {
            return Ok(false);
        }
        // Parts of the block stay in the pool, and must not take its fault to their next owner.
        block.span().check()?;
        let _growing = lock(&shard.growing);
        match self.with_pages_released(bytes - block.len(), || self.move_block(queue, shard, block, bytes)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
            moved if are_pages_refused(&moved) => Ok(false),
            moved => moved.map(|()| true),
        }
    }

    fn move_block(&self, queue: &Queue, shard: &Shard, block: &mut Block, bytes: usize) -> Result<()> {
        // The new block is a copied head, the moved pages, and then a copied tail and the new bytes.
        let (page_size, pages, len) = (self.required_page_size()?, block.buffer().whole_pages(), self.aligned(bytes));
        let (front_len, back_len) =
            (pages.start.next_multiple_of(page_size), (len - pages.end).next_multiple_of(page_size));
        let gap = front_len - pages.start;
        let claim = self.claim(front_len + back_len)?;
        let mut rest = self.new_addresses(queue, shard, front_len + pages.len() + back_len)?;
        let addresses = rest.len();

        // Should a step fail, dropping what was made so far unmaps it, since all of this range is still ours.
        let mut front = (front_len > 0).then(|| self.map(queue, &mut rest, front_len)).transpose()?;
        let middle = rest.split_front(pages.len())?;
        let mut back = self.map(queue, &mut rest, back_len)?;
        let (old, tail) = (block.span(), block.len() - pages.end);
        if let Some(front) = &mut front {
            queue.copy(front.span_mut().slice(gap..front_len)?, old.slice(0..pages.start)?)?;
        }
        queue.copy(back.span_mut().truncated(tail), old.slice(pages.end..old.len())?)?;
        let (moved, remains) = block
            .try_take_buffer(|buffer| buffer.move_pages(queue, middle).map_err(|(buffer, _, error)| (buffer, error)))?;
        log::debug!("{}: moved {} to grow it to {}", self.name(), size(moved.len()), size(len));

        let mut parts: Vec<_> = front.into_iter().chain([moved, back]).map(Part::Mapped).collect();
        parts.extend((rest.len() > 0).then_some(Part::Hole(rest)));
        let mut unused_addresses = None;
        let mut all = self.all_shards();
        self.change_block(&mut all, queue, block, bytes, |state, old| {
            unused_addresses = state.heap.replace_mapped(old.id, Part::all_of(remains));
            state.heap.add_moved(addresses, parts, gap..gap + len)
        });
        claim.commit(&mut all);
        Ok(())
    }

    /// Replaces a block's range with the one that `change` makes from it. Statistics and recordings see a free and then
    /// an allocation.
    fn change_block(
        &self,
        all: &mut AllShards<'_>,
        queue: &Queue,
        block: &mut Block,
        bytes: usize,
        change: impl FnOnce(&mut State, Range) -> Option<Range>,
    ) {
        let len = block.len();
        let Some((buffer, placement)) = block.take_apart() else { return };
        let (shard, id, state) = (placement.shard, placement.node(), all.state(placement.shard));
        state.counters.remove(len, placement.requested(len));
        let annotation = state.end_annotation(id);
        let range = change(state, Range { buffer, id }).expect("pages can be split at any aligned offset");
        if let Some(annotation) = annotation {
            *state.annotate(range.id) = annotation;
        }
        *block = self.hand_out(all, queue, Taken { shard, range }, bytes);
    }
}
