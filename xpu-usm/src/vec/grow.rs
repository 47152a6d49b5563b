//! Changes of length and capacity. Each has its new memory in hand, and its commands accepted, before anything changes.

use bytemuck::Pod;
use xpu_alloc::{Allocator, Block, Pool};
use xpu_core::{Error, ErrorKind, Queue, Result};

use crate::{
    Kind, UsmSlice, UsmSliceMut, UsmVec,
    element::{bytes_for, invalid, too_many},
};

/// How much of an iterator is on the host at once.
const BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Growth {
    Amortised,
    Exact,
}

impl<T: Pod, K: Kind> UsmVec<T, K> {
    /// Sets the length to 0, and keeps the capacity.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Shortens it to at most `len` elements, and keeps the capacity.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes room for `additional` more elements. It doubles the capacity, if memory allows. Does not wait.
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        self.reserve_by(additional, Growth::Amortised)
    }

    /// Makes room for `additional` more elements, and no more than the allocator rounds that to. Does not wait.
    pub fn reserve_exact(&mut self, additional: usize) -> Result<()> {
        self.reserve_by(additional, Growth::Exact)
    }

    /// Gives spare capacity back to the allocator. Does not wait.
    pub fn shrink_to_fit(&mut self) -> Result<()> {
        if self.is_empty() {
            (self.block, self.unannounced) = (None, 0);
        } else if (self.capacity() - self.len) * size_of::<T>() >= self.queue.engine().alignment() {
            let block = self.allocate(self.len)?;
            if block.len() / size_of::<T>() < self.capacity() {
                self.move_to(block, self.len, self.len, |_| Ok(()))?;
            }
        }
        Ok(())
    }

    /// Sets the length. Elements up to the old length stay, and new ones are `value`. Does not wait.
    pub fn resize(&mut self, len: usize, value: T) -> Result<()> {
        self.rewrite(self.len.min(len), len, |mut new| new.fill(value))
    }

    /// Sets the length. Elements up to the old length stay, and new ones are stale. Does not wait.
    pub fn resize_unfilled(&mut self, len: usize) -> Result<()> {
        self.rewrite(self.len.min(len), len, |_| Ok(()))
    }

    /// Sets the length, and every element to zeros, so nothing is copied. Does not wait.
    ///
    /// To save the fill too, [`clear`](Self::clear) it and call [`resize_unfilled`](Self::resize_unfilled).
    pub fn resize_discarding(&mut self, len: usize) -> Result<()> {
        self.resize_and_fill(len, T::zeroed())
    }

    /// Sets the length, and every element to `value`. Does not wait.
    pub fn resize_and_fill(&mut self, len: usize, value: T) -> Result<()> {
        self.rewrite(0, len, |mut all| all.fill(value))
    }

    /// Becomes a copy of a slice, and is done with it on return.
    pub fn assign(&mut self, elements: &[T]) -> Result<()> {
        self.rewrite(0, elements.len(), |mut all| all.copy_from_slice(elements))
    }

    /// Appends one element. Does not wait, but is a command of its own: prefer to extend by many.
    pub fn push(&mut self, value: T) -> Result<()> {
        self.resize(self.len_plus(1)?, value)
    }

    /// Removes the last element and downloads it.
    pub fn pop(&mut self) -> Result<Option<T>> {
        let Some(last) = self.len.checked_sub(1) else { return Ok(None) };
        let value = self.get(last)?;
        self.len = last;
        Ok(Some(value))
    }

    /// Appends a slice, and is done with it on return.
    pub fn extend_from_slice(&mut self, elements: &[T]) -> Result<()> {
        self.rewrite(self.len, self.len_plus(elements.len())?, |mut new| new.copy_from_slice(elements))
    }

    /// Appends a vector or view of any kind, queue or engine. Within one engine it does not wait.
    pub fn extend_from_view<'s>(&mut self, elements: impl Into<UsmSlice<'s, T>>) -> Result<()> {
        let elements = elements.into();
        self.rewrite(self.len, self.len_plus(elements.len())?, |mut new| new.copy_from(elements))
    }

    /// Appends what an iterator gives, a bounded batch at a time. If that fails, the capacity may have grown.
    pub fn extend(&mut self, elements: impl IntoIterator<Item = T>) -> Result<()> {
        let (old_len, mut elements) = (self.len, elements.into_iter());
        self.reserve(elements.size_hint().0)?;
        let (batch_len, mut batch) = (BATCH_BYTES.div_ceil(size_of::<T>()), Vec::new());
        loop {
            batch.clear();
            batch.extend(elements.by_ref().take(batch_len));
            self.extend_from_slice(&batch).inspect_err(|_| self.len = old_len)?;
            if batch.len() < batch_len {
                return Ok(());
            }
        }
    }

    fn len_plus(&self, additional: usize) -> Result<usize> {
        self.len.checked_add(additional).ok_or_else(|| too_many::<T>(format_args!("{} + {additional}", self.len)))
    }

    fn reserve_by(&mut self, additional: usize, growth: Growth) -> Result<()> {
        let needed = self.len_plus(additional)?;
        if needed <= self.capacity() {
            return Ok(());
        }
        self.grow(needed, growth, self.len, self.len, |_| Ok(()))
    }

    /// Sets the length to `len`, keeping the first `keep` elements and handing the rest to `write`.
    #[inline]
    fn rewrite(&mut self, keep: usize, len: usize, write: impl FnOnce(UsmSliceMut<'_, T>) -> Result<()>) -> Result<()> {
        if len > self.capacity() {
            return self.grow(len, Growth::Amortised, keep, len, write);
        }
        write(self.view_up_to(len).into_slice(keep..)?)?;
        self.len = len;
        Ok(())
    }

    /// [`rewrite`](Self::rewrite) into another block. The old one carries the copy's ticket back to its allocator.
    fn move_to(
        &mut self,
        mut block: Block,
        keep: usize,
        len: usize,
        write: impl FnOnce(UsmSliceMut<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let all = UsmSliceMut::<T>::new(block.span_mut().truncated(len * size_of::<T>()), &self.queue);
        let (mut kept, new) = all.into_split_at(keep)?;
        kept.copy_from(self.slice(..keep)?)?;
        write(new)?;
        (self.block, self.len, self.unannounced) = (Some(block), len, 0);
        Ok(())
    }

    /// [`rewrite`](Self::rewrite), with room for `needed` elements.
    #[cold]
    fn grow(
        &mut self,
        needed: usize,
        growth: Growth,
        keep: usize,
        len: usize,
        write: impl FnOnce(UsmSliceMut<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let announced = self.block.as_ref().map_or(0, Block::len) - self.unannounced;
        if let Some(block) = self.make_room(needed, growth)? {
            return self.move_to(block, keep, len, write);
        }
        self.unannounced = self.block.as_ref().map_or(0, Block::len) - announced;
        write(self.view_up_to(len).into_slice(keep..)?)?;
        (self.len, self.unannounced) = (len, 0);
        Ok(())
    }

    /// Gives a block to move to, or `None` if the present one now has room for `needed` elements.
    ///
    /// A pool with pages may enlarge the block where it is. If it cannot, and the pool has no room for a second block
    /// either, it may still move the block's pages to a longer range of addresses.
    fn make_room(&mut self, needed: usize, growth: Growth) -> Result<Option<Block>> {
        let largest = self.queue.engine().max_allocation() / size_of::<T>();
        let liked = match growth {
            Growth::Amortised => self.capacity().saturating_mul(2).min(largest).max(needed),
            Growth::Exact => needed,
        };
        let (bytes, liked_bytes) = (bytes_for::<T>(needed)?, bytes_for::<T>(liked)?);
        if self.enlarge(bytes, |pool, queue, block| pool.grow_in_place(queue, block, bytes..=liked_bytes))? {
            return Ok(None);
        }
        let is_full = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        let block = match self.allocate(liked) {
            Err(error) if is_full(&error) && liked > needed => self.allocate(needed),
            block => block,
        };
        match block {
            Err(error) if is_full(&error) => {
                let has_moved = self.enlarge(bytes, |pool, queue, block| pool.grow_by_moving(queue, block, bytes))?;
                if has_moved { Ok(None) } else { Err(error) }
            }
            block => block.map(Some),
        }
    }

    /// Whether the block has `bytes` bytes, after `attempt` has had its chance to make it so.
    fn enlarge(
        &mut self,
        bytes: usize,
        attempt: impl FnOnce(&Pool, &Queue, &mut Block) -> Result<bool>,
    ) -> Result<bool> {
        let Some(block) = &mut self.block else { return Ok(false) };
        if block.len() < bytes {
            match &self.allocator {
                None => attempt(Pool::of(self.queue.engine(), K::KIND)?, &self.queue, block),
                Some(allocator) => allocator.as_pool().map_or(Ok(false), |pool| attempt(pool, &self.queue, block)),
            }?;
        }
        Ok(block.len() >= bytes)
    }

    fn allocate(&self, len: usize) -> Result<Block> {
        let bytes = bytes_for::<T>(len)?;
        match &self.allocator {
            None => Pool::of(self.queue.engine(), K::KIND)?.allocate(&self.queue, bytes),
            Some(allocator) => {
                let block = allocator.allocate(&self.queue, bytes)?;
                self.check_block(&block, bytes).map(|()| block)
            }
        }
    }

    /// Kernels rely on a vector's length, and any safe code can implement an allocator.
    pub(super) fn check_block(&self, block: &Block, bytes: usize) -> Result<()> {
        if block.len() >= bytes && block.kind() == K::KIND && block.span().engine_id() == Some(self.queue.engine().id())
        {
            return Ok(());
        }
        let (wanted, len, kind) = (K::KIND, block.len(), block.kind());
        Err(invalid(format!(
            "the vector needs {bytes} bytes of its engine's {wanted} memory; the block is {len} of {kind}"
        )))
    }
}
