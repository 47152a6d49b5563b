//! Allocation by address, for frameworks that keep pointers and not owners.

use std::{
    fmt,
    sync::{
        Arc, RwLock, TryLockError, TryLockResult,
        atomic::{AtomicUsize, Ordering},
    },
};

use dashmap::{DashMap, mapref::entry::Entry};
use xpu_core::{Error, ErrorKind, NativeMemory, Queue, Result, Span, SpanMut};

use crate::{Allocator, Block, Statistics};

/// A position in the memory of an [`AddressAllocator`].
///
/// Where memory has pointers, this is the pointer that kernels see. For a `cl_mem` it is a virtual number, which only
/// its allocator can [resolve](AddressAllocator::resolve). Either way, adding `n` gives the position `n` bytes on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(usize);

impl Address {
    /// The address with this number.
    pub const fn new(number: usize) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn get(self) -> usize {
        self.0
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Owns the blocks of an [`Allocator`] and names them by address, in the style of TensorFlow's `Allocator`.
///
/// Dropping it frees the blocks that remain.
///
/// ```
/// use xpu_alloc::{Address, AddressAllocator, Pool};
/// use xpu_core::MemoryKind;
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let pool = Pool::of(queue.engine(), MemoryKind::Device)?.clone();
/// let allocator = AddressAllocator::new("device_0", pool, &queue);
/// let address = allocator.allocate(4096, 100)?;
/// assert_eq!((address.get() % 4096, allocator.requested_size(address)?), (0, 100));
/// allocator.with_span_mut(Address::new(address.get() + 10), |span| queue.fill(span, &[1]))??;
/// allocator.deallocate(address)?;
/// assert!(allocator.deallocate(address).is_err());
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct AddressAllocator {
    name: String,
    starts: DashMap<usize, Arc<Allocation>>,
    /// Finds the block around an address without an ordered map; see [`Allocation::cell`].
    cells: DashMap<(u32, usize), Arc<Allocation>>,
    /// A bit for each scale that `cells` has ever held.
    scales: AtomicUsize,
    allocator: Box<dyn Allocator>,
    queue: Queue,
}

struct Allocation {
    start: usize,
    len: usize,
    /// The bytes of the block before `start`.
    padding: usize,
    requested: usize,
    block: RwLock<Block>,
}

impl Allocation {
    /// The key under which an address inside the block finds it: its *scale*, the logarithm of its length, and the cell
    /// in which it starts on a grid of `1 << scale` bytes.
    ///
    /// A block is at least one cell long, so no two of a scale start in the same cell. It is less than two cells long,
    /// so a look-up needs to try only the address's own cell and the two before it, for each scale.
    fn cell(&self) -> (u32, usize) {
        (self.len.ilog2(), self.start >> self.len.ilog2())
    }
}

/// The next of the slots, each `size` bytes long and so aligned, in a part of the address space that no pointer has.
fn virtual_slot(size: usize) -> Result<usize> {
    const REGION_BITS: u32 = usize::BITS - 8;
    static SLOTS: AtomicUsize = AtomicUsize::new(0);
    match size.checked_next_power_of_two().map(usize::ilog2) {
        Some(scale) if scale < REGION_BITS - 8 => {
            let offset = (SLOTS.fetch_add(1, Ordering::Relaxed) << scale) % (1 << REGION_BITS);
            Ok((64 + scale as usize) << REGION_BITS | offset)
        }
        _ => Err(Error::new(ErrorKind::OutOfMemory, format!("{size} bytes have no room among virtual addresses"))),
    }
}

impl AddressAllocator {
    /// Allocates from `allocator` for use mainly on `queue`.
    pub fn new(name: impl Into<String>, allocator: impl Allocator + 'static, queue: &Queue) -> Self {
        Self {
            name: name.into(),
            starts: DashMap::new(),
            cells: DashMap::new(),
            scales: AtomicUsize::new(0),
            allocator: Box::new(allocator),
            queue: queue.clone(),
        }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address, a multiple of `alignment`, of `bytes` bytes. Zero bytes get an address of their own too.
    ///
    /// The alignment is a power of two. One above the [engine's](xpu_core::Engine::alignment) is met by asking the
    /// allocator for that much more.
    ///
    /// # Errors
    /// The alignment is not a power of two, or [`Allocator::allocate`] fails. This waits only when that does.
    pub fn allocate(&self, alignment: usize, bytes: usize) -> Result<Address> {
        if !alignment.is_power_of_two() {
            return Err(Error::invalid(format!("the alignment {alignment} is not a power of two")));
        }
        let padded = match alignment.saturating_sub(self.queue.engine().alignment()) {
            0 => bytes,
            slack => bytes.max(1).saturating_add(slack),
        };
        let block = self.allocator.allocate(&self.queue, padded)?;
        let padding = block.address().map_or(0, |address| address.wrapping_neg() % alignment);
        let (start, entry) = loop {
            let start = match block.address() {
                Some(address) => address + padding,
                None => virtual_slot(block.len().max(alignment))?,
            };
            // Only a virtual address can be taken, once the slots have gone all the way round.
            if let Entry::Vacant(entry) = self.starts.entry(start) {
                break (start, entry);
            }
        };
        let len = block.len() - padding;
        let allocation = Arc::new(Allocation { start, len, padding, requested: bytes, block: RwLock::new(block) });
        self.scales.fetch_or(1 << len.ilog2(), Ordering::Relaxed);
        self.cells.insert(allocation.cell(), allocation.clone());
        entry.insert(allocation);
        Ok(Address(start))
    }

    /// Frees what [`allocate`](Self::allocate) gave, even while the device still uses it.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] for any other address, or for a second free. Nothing changes then.
    pub fn deallocate(&self, address: Address) -> Result<()> {
        let (_, allocation) = self.starts.remove(&address.0).ok_or_else(|| self.unknown("start", address))?;
        self.cells.remove(&allocation.cell());
        Ok(())
    }

    /// The bytes that were asked for at an address that [`allocate`](Self::allocate) gave.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if no live block starts there.
    pub fn requested_size(&self, address: Address) -> Result<usize> {
        self.starts.get(&address.0).map(|found| found.requested).ok_or_else(|| self.unknown("start", address))
    }

    /// The bytes that are usable at an address that [`allocate`](Self::allocate) gave.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if no live block starts there.
    pub fn allocated_size(&self, address: Address) -> Result<usize> {
        self.starts.get(&address.0).map(|found| found.len).ok_or_else(|| self.unknown("start", address))
    }

    /// The pointer, or the `cl_mem` and offset, of any address inside a block. It is valid until the block is freed.
    ///
    /// Work that is enqueued with it is ordered only through [`Queue::with_native`] and a span of the block.
    ///
    /// # Errors
    /// As for [`with_span`](Self::with_span).
    pub fn resolve(&self, address: Address) -> Result<NativeMemory> {
        self.with_span(address, |span| span.native())?
    }

    /// Lends the bytes from any address inside a block to the block's end, for commands that read. Calls may be nested.
    /// Does not wait.
    ///
    /// # Errors
    /// The address is in no live block, or [`with_span_mut`](Self::with_span_mut) has the block just then.
    pub fn with_span<R>(&self, address: Address, read: impl FnOnce(Span<'_>) -> R) -> Result<R> {
        let (allocation, offset) = self.locate(address)?;
        let block = self.borrowed(allocation.block.try_read(), address)?;
        Ok(read(block.span().slice(offset..block.len())?))
    }

    /// Like [`with_span`](Self::with_span), for commands that write.
    ///
    /// # Errors
    /// The address is in no live block, or another call has the block just then.
    pub fn with_span_mut<R>(&self, address: Address, write: impl FnOnce(SpanMut<'_>) -> R) -> Result<R> {
        let (allocation, offset) = self.locate(address)?;
        let mut block = self.borrowed(allocation.block.try_write(), address)?;
        let len = block.len();
        Ok(write(block.span_mut().slice(offset..len)?))
    }

    /// The counters of the allocator under it.
    pub fn statistics(&self) -> Statistics {
        self.allocator.statistics()
    }

    /// See [`Allocator::clear_statistics`].
    pub fn clear_statistics(&self) {
        self.allocator.clear_statistics();
    }

    /// The allocation around an address, and the address's offset in its block.
    fn locate(&self, Address(address): Address) -> Result<(Arc<Allocation>, usize)> {
        let around = || {
            let scales = self.scales.load(Ordering::Relaxed);
            let scales = (0..usize::BITS).filter(|scale| scales >> scale & 1 == 1);
            let cells = scales.flat_map(|scale| (0..3).map(move |back| (scale, (address >> scale).wrapping_sub(back))));
            let mut candidates = cells.filter_map(|cell| self.cells.get(&cell).map(|found| found.clone()));
            candidates.find(|found| address.wrapping_sub(found.start) < found.len)
        };
        let found = self.starts.get(&address).map(|found| found.clone()).or_else(around);
        let found = found.ok_or_else(|| self.unknown("lie in", Address(address)))?;
        let offset = found.padding + (address - found.start);
        Ok((found, offset))
    }

    fn borrowed<T>(&self, attempt: TryLockResult<T>, address: Address) -> Result<T> {
        match attempt {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::invalid(format!(
                "the block at {address:?} of `{}` is lent already, and one use is a write",
                self.name
            ))),
        }
    }

    fn unknown(&self, verb: &str, address: Address) -> Error {
        let message = format!("{address:?} does not {verb} a live block of `{}`; was it freed already?", self.name);
        Error::new(ErrorKind::NotFound, message)
    }
}

impl fmt::Debug for AddressAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddressAllocator").field("name", &self.name).field("allocator", &self.allocator).finish()
    }
}
