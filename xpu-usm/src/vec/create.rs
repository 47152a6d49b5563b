//! Constructors. As with `Vec`, the plain names give the default kind, and those that end in `_in` take one.

use std::{marker::PhantomData, sync::Arc};

use bytemuck::Pod;
use xpu_alloc::{Allocator, Block};
use xpu_core::{Queue, Result};

use crate::{
    Kind, OnDevice, UsmSlice, UsmVec,
    element::{bytes_for, check_type, invalid},
};

impl<T: Pod> UsmVec<T, OnDevice> {
    /// An empty vector, which allocates nothing. Fails only if `T` has no size, or more alignment than the engine.
    pub fn new(queue: &Queue) -> Result<Self> {
        Self::new_in(queue, OnDevice)
    }

    /// An empty vector with room for `capacity` elements.
    pub fn with_capacity(queue: &Queue, capacity: usize) -> Result<Self> {
        Self::with_capacity_in(queue, capacity, OnDevice)
    }

    /// `len` elements whose bytes are 0. Does not wait.
    pub fn zeroed(queue: &Queue, len: usize) -> Result<Self> {
        Self::zeroed_in(queue, len, OnDevice)
    }

    /// `len` stale elements, for a kernel to write. They hold zeros, or what the memory's last owner left. Does not wait.
    pub fn unfilled(queue: &Queue, len: usize) -> Result<Self> {
        Self::unfilled_in(queue, len, OnDevice)
    }

    /// `len` copies of `value`. Does not wait.
    pub fn filled(queue: &Queue, len: usize, value: T) -> Result<Self> {
        Self::filled_in(queue, len, value, OnDevice)
    }

    /// Uploads a slice, and is done with it on return.
    pub fn from_slice(queue: &Queue, elements: &[T]) -> Result<Self> {
        Self::from_slice_in(queue, elements, OnDevice)
    }

    /// Uploads a vector, which the queue keeps until it is done. Does not wait.
    pub fn from_vec(queue: &Queue, elements: Vec<T>) -> Result<Self>
    where
        T: Send,
    {
        Self::from_vec_in(queue, elements, OnDevice)
    }

    /// Uploads what an iterator gives, a bounded batch at a time.
    pub fn from_iter(queue: &Queue, elements: impl IntoIterator<Item = T>) -> Result<Self> {
        Self::from_iter_in(queue, elements, OnDevice)
    }

    /// Copies a vector or view of any kind, queue or engine.
    pub fn from_view<'s>(queue: &Queue, elements: impl Into<UsmSlice<'s, T>>) -> Result<Self> {
        Self::from_view_in(queue, elements, OnDevice)
    }
}

impl<T: Pod, K: Kind> UsmVec<T, K> {
    /// [`new`](UsmVec::new), in any kind of memory.
    #[inline]
    pub fn new_in(queue: &Queue, _kind: K) -> Result<Self> {
        check_type::<T>(queue.engine())?;
        Ok(Self { block: None, len: 0, unannounced: 0, allocator: None, queue: queue.clone(), marker: PhantomData })
    }

    /// [`with_capacity`](UsmVec::with_capacity), in any kind of memory.
    pub fn with_capacity_in(queue: &Queue, capacity: usize, kind: K) -> Result<Self> {
        Self::new_in(queue, kind)?.then(|vec| vec.reserve_exact(capacity))
    }

    /// [`zeroed`](UsmVec::zeroed), in any kind of memory.
    pub fn zeroed_in(queue: &Queue, len: usize, kind: K) -> Result<Self> {
        Self::filled_in(queue, len, T::zeroed(), kind)
    }

    /// [`unfilled`](UsmVec::unfilled), in any kind of memory.
    pub fn unfilled_in(queue: &Queue, len: usize, kind: K) -> Result<Self> {
        Self::with_capacity_in(queue, len, kind)?.then(|vec| vec.resize_unfilled(len))
    }

    /// [`filled`](UsmVec::filled), in any kind of memory.
    pub fn filled_in(queue: &Queue, len: usize, value: T, kind: K) -> Result<Self> {
        Self::new_in(queue, kind)?.then(|vec| vec.resize_and_fill(len, value))
    }

    /// [`from_slice`](UsmVec::from_slice), in any kind of memory.
    pub fn from_slice_in(queue: &Queue, elements: &[T], kind: K) -> Result<Self> {
        Self::new_in(queue, kind)?.then(|vec| vec.assign(elements))
    }

    /// [`from_vec`](UsmVec::from_vec), in any kind of memory.
    pub fn from_vec_in(queue: &Queue, elements: Vec<T>, kind: K) -> Result<Self>
    where
        T: Send,
    {
        Self::unfilled_in(queue, elements.len(), kind)?.then(|vec| vec.copy_from_vec(elements))
    }

    /// [`from_iter`](UsmVec::from_iter), in any kind of memory.
    pub fn from_iter_in(queue: &Queue, elements: impl IntoIterator<Item = T>, kind: K) -> Result<Self> {
        Self::new_in(queue, kind)?.then(|vec| vec.extend(elements))
    }

    /// [`from_view`](UsmVec::from_view), in any kind of memory.
    pub fn from_view_in<'s>(queue: &Queue, elements: impl Into<UsmSlice<'s, T>>, kind: K) -> Result<Self> {
        Self::new_in(queue, kind)?.then(|vec| vec.extend_from_view(elements))
    }

    /// An empty vector that takes its memory from `allocator`, which must be of the queue's engine and of this kind.
    pub fn with_allocator(queue: &Queue, kind: K, allocator: impl Allocator + 'static) -> Result<Self> {
        if allocator.kind() != K::KIND {
            return Err(invalid(format!("a vector in {} memory cannot use a {} allocator", K::KIND, allocator.kind())));
        }
        let mut vec = Self::new_in(queue, kind)?;
        vec.allocator = Some(Arc::new(allocator));
        Ok(vec)
    }

    /// The first `len` elements of a block or an adopted [`Buffer`](xpu_core::Buffer) of this kind and engine.
    /// If it outgrows the block, it moves to the engine's pool.
    pub fn from_block(queue: &Queue, block: impl Into<Block>, len: usize, kind: K) -> Result<Self> {
        let (mut vec, block) = (Self::new_in(queue, kind)?, block.into());
        vec.check_block(&block, bytes_for::<T>(len)?)?;
        (vec.block, vec.len) = (Some(block), len);
        Ok(vec)
    }

    /// A copy with its own memory, from the same allocator and on the same queue. Does not wait.
    pub fn try_clone(&self) -> Result<Self> {
        let mut clone = Self::new_in(&self.queue, K::default())?;
        clone.allocator = self.allocator.clone();
        clone.then(|clone| clone.extend_from_view(self))
    }

    #[inline]
    fn then(mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        step(&mut self).map(|()| self)
    }
}
