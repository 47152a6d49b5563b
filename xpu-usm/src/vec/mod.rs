//! The vector itself: a block from an allocator, a length, and the queue that its commands go to.
//!
//! The block keeps the record of its uses, so no code here orders commands, and a block that is given up goes back to its
//! allocator even while the device still uses it. All that reads or writes elements is a method of a view, which the vector
//! passes on. What is left here is to make a vector, change its size, cast it, and lend its elements to the host.

mod cast;
mod create;
mod grow;
mod host;

use std::{any::type_name, fmt, marker::PhantomData, sync::Arc};

use bytemuck::Pod;
pub use cast::CastError;
use xpu_alloc::{Allocator, Block};
use xpu_core::{Queue, Result};

use crate::{Kind, OnDevice, UsmSlice, UsmSliceMut};

/// A growable vector of `T` in memory of kind `K`, whose commands go to one queue.
///
/// It is a kernel argument as `&vec` or `&mut vec`, on any queue of its engine. A call that fails leaves its length
/// and capacity as they were. Elements that nobody has written, as after [`resize_unfilled`](Self::resize_unfilled),
/// are stale but initialised: zeros, or what the memory's last owner in this process left.
///
/// ```
/// use xpu_usm::{Shared, UsmVec};
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let mut values = UsmVec::from_slice(&queue, &[3u32, 1])?;
/// values.push(2)?;
/// let mut shared = UsmVec::from_view_in(&queue, &values, Shared)?;
/// shared.as_mut_slice()?.sort();
/// assert_eq!(shared.as_slice()?, [1, 2, 3]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
///
/// Elements are [`Pod`], since a device may write any bits:
///
/// ```compile_fail,E0277
/// # let queue = xpu_core::host::device().open()?.create_queue()?;
/// let flags = xpu_usm::UsmVec::from_slice(&queue, &[true, false])?;
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct UsmVec<T, K = OnDevice> {
    /// Dropped before the queue, whose last handle waits and then frees what has become idle.
    block: Option<Block>,
    len: usize,
    /// The bytes by which the block grew in a call that then failed. Such a call must not change the capacity.
    unannounced: usize,
    /// `None` stands for the engine's pool.
    allocator: Option<Arc<dyn Allocator>>,
    queue: Queue,
    marker: PhantomData<fn() -> (T, K)>,
}

impl<T: Pod, K: Kind> UsmVec<T, K> {
    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many elements fit before it must move.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.block.as_ref().map_or(0, |block| (block.len() - self.unannounced) / size_of::<T>())
    }

    /// The queue that its commands go to.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Sends later commands to another queue of the same engine. They follow the earlier ones by themselves.
    pub fn set_queue(&mut self, queue: &Queue) -> Result<()> {
        self.view().on(queue)?;
        self.queue = queue.clone();
        Ok(())
    }

    /// All elements, for reading.
    #[inline]
    pub fn view(&self) -> UsmSlice<'_, T> {
        let span = self.block.as_ref().map(Block::span).unwrap_or_default();
        UsmSlice::new(span.truncated(self.len * size_of::<T>()), &self.queue)
    }

    /// All elements, for writing.
    #[inline]
    pub fn view_mut(&mut self) -> UsmSliceMut<'_, T> {
        self.view_up_to(self.len)
    }

    /// Blocks until every command that uses it, on any queue, has ended.
    pub fn wait(&self) -> Result<()> {
        self.block.as_ref().map_or(Ok(()), Block::wait)
    }

    /// The first `len` elements of the capacity.
    #[inline]
    fn view_up_to(&mut self, len: usize) -> UsmSliceMut<'_, T> {
        let span = self.block.as_mut().map(Block::span_mut).unwrap_or_default();
        UsmSliceMut::new(span.truncated(len * size_of::<T>()), &self.queue)
    }
}

/// Does not wait, and so does not show the elements.
impl<T: Pod, K: Kind> fmt::Debug for UsmVec<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UsmVec<{}, {:?}> of {} on {}", type_name::<T>(), K::default(), self.len, self.queue.device().id())
    }
}
