//! The owner of a range of bytes.

use std::{
    fmt,
    ptr::NonNull,
    sync::{Arc, OnceLock, atomic::Ordering},
};

use super::Window;
use super::segment::{Download, Segment};
use crate::{
    EngineId, Error, ErrorKind, MemoryKind, NativeMemory, Queue, Result, Span, SpanMut,
    backend::{HostAccess, MemoryImpl, Region},
    context::Context,
    memory::Budget,
    order::{Access, Uses, Verdict},
    sync::{Mutex, MutexGuard, exclusive, lock},
};

/// Initialised bytes on an engine, with one owner and a record of the commands that use them.
///
/// Dropping a buffer is always safe: the driver gets the memory back once the device is done with it. A buffer can be
/// split and joined again without a driver call, and each part keeps the record, so an allocator needs no `unsafe`.
///
/// ```
/// use xpu_core::{Buffer, MemoryKind};
///
/// let queue = xpu_core::host::device().open()?.create_queue()?;
/// let mut front = Buffer::new(&queue, MemoryKind::Shared, 4096)?;
/// let mut back = front.split_off(1024)?;
/// queue.fill(back.span_mut(), &[7])?;
/// assert!(front.append(back).is_ok());
/// assert_eq!(front.host_bytes()?[1023..1025], [0, 7]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct Buffer {
    pub(super) segment: Arc<Segment>,
    pub(super) offset: usize,
    len: usize,
    pub(super) uses: Mutex<Uses>,
    window: OnceLock<Arc<Window>>,
}

/// Like [`Buffer::new`], but first waits until the driver has got back enough of the budget's dropped buffers.
/// The caller has made sure that `len` fits beside those that are not dropped, or this would wait for ever.
pub fn allocate_within(queue: &Queue, kind: MemoryKind, len: usize, budget: Option<&Budget>) -> Result<Buffer> {
    let context = queue.context();
    if len == 0 {
        return Err(Error::invalid("a buffer needs at least 1 byte"));
    }
    queue.stream().check()?;
    let buffer = context.with_pending_frees(|| Buffer::allocate(queue, kind, len, budget));
    buffer.map_err(|error| {
        error.context(format_args!("cannot allocate {len} bytes of {kind} memory on {}", context.device.id()))
    })
}

/// Keeps `owner` until the last use of adopted memory has ended, and drops it after the driver's objects.
pub fn with_owner(mut buffer: Buffer, owner: Box<dyn Send + Sync>) -> Result<Buffer> {
    let segment = Arc::get_mut(&mut buffer.segment).ok_or_else(|| Error::invalid("the buffer has been split"))?;
    segment.owner = Some(owner);
    Ok(buffer)
}

impl Buffer {
    /// Allocates `len` bytes from the driver, and zeroes them on `queue`. This waits only if the driver has no room and
    /// dropped buffers are still in use, and then tries again.
    ///
    /// # Errors
    /// `len` is 0, the device is [out of memory](ErrorKind::OutOfMemory), or the queue has [failed](Queue#errors).
    pub fn new(queue: &Queue, kind: MemoryKind, len: usize) -> Result<Self> {
        allocate_within(queue, kind, len, None)
    }

    fn allocate(queue: &Queue, kind: MemoryKind, len: usize, budget: Option<&Budget>) -> Result<Self> {
        let context = queue.context();
        let largest = context.driver.max_allocation().min(isize::MAX as usize);
        if len > largest {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("its largest allocation is {largest} bytes")));
        }
        let charge = budget.map(|budget| context.charge(budget, len));
        let memory = context.driver.allocate(kind, len)?;
        let mut segment = Segment::new(context.clone(), kind, memory, len, context.driver.can_split(kind));
        segment.charge = charge;
        let mut buffer = Self::whole(segment);
        if kind == MemoryKind::Host && matches!(buffer.segment.memory.host_access(), HostAccess::Mapped) {
            // Pinned memory starts on the host, where transfers want it.
            // SAFETY: the mapping has `len` bytes, and no command has seen it.
            unsafe { buffer.host_address()?.write_bytes(0, len) };
        } else {
            queue.fill(buffer.span_mut(), &[0])?;
        }
        Ok(buffer)
    }

    pub(crate) fn adopt(queue: &Queue, kind: MemoryKind, memory: Box<dyn MemoryImpl>, len: usize) -> Result<Self> {
        // Kernels, ours among them, load aligned vectors from a buffer's start. No type is wider than 128 bytes.
        let alignment = queue.engine().alignment().min(128);
        if len == 0 || !memory.native().position().is_multiple_of(alignment) {
            return Err(Error::invalid(format!("adopted memory needs at least 1 byte, aligned to {alignment} bytes")));
        }
        let mut buffer = Self::whole(Segment::new(queue.context().clone(), kind, memory, len, false));
        exclusive(&mut buffer.uses).stamp(queue.stream().submit()?.ticket(), Access::Write);
        Ok(buffer)
    }

    fn whole(segment: Segment) -> Self {
        let len = segment.len;
        Self::part(Arc::new(segment), 0, len, Uses::default())
    }

    #[inline]
    pub(super) fn part(segment: Arc<Segment>, offset: usize, len: usize, uses: Uses) -> Self {
        Self { segment, offset, len, uses: Mutex::new(uses), window: OnceLock::new() }
    }

    /// Its size in bytes.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a buffer is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its kind of memory.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.segment.kind
    }

    /// The engine that it belongs to.
    #[inline]
    pub fn engine_id(&self) -> EngineId {
        self.segment.context.id
    }

    /// The address of its first byte as kernels see it, or `None` if it is a `cl_mem`.
    pub fn address(&self) -> Option<usize> {
        match self.segment.memory.native().advanced(self.offset) {
            NativeMemory::Pointer(address) => Some(address.expose_provenance()),
            NativeMemory::Buffer { .. } => None,
        }
    }

    /// All of it, for commands that read.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span::of(self)
    }

    /// All of it, for commands that write.
    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut::of(self)
    }

    /// Keeps the first `at` bytes and returns the rest. This calls no driver.
    ///
    /// # Errors
    /// A part would be empty, `at` is no multiple of [`Engine::alignment`](crate::Engine::alignment), or the engine
    /// [cannot split](crate::Engine::can_split) this kind of memory.
    #[inline]
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        if at == 0 || at >= self.len || self.segment.split_mask.is_none_or(|mask| at & mask != 0) {
            return Err(self.split_error(at));
        }
        let rest = Self::part(self.segment.clone(), self.offset + at, self.len - at, exclusive(&mut self.uses).clone());
        self.len = at;
        self.window.take();
        Ok(rest)
    }

    #[cold]
    fn split_error(&self, at: usize) -> Error {
        match self.segment.split_mask {
            None => Error::unsupported(format!("this {} memory cannot be split between owners", self.kind())),
            Some(mask) => Error::invalid(format!(
                "cannot split {} bytes at {at}: it must lie inside, at a multiple of {}",
                self.len,
                mask + 1
            )),
        }
    }

    /// Joins the buffer that directly follows this one in the same allocation. Any other is handed back.
    #[inline]
    pub fn append(&mut self, mut next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.segment, &next.segment) || self.offset + self.len != next.offset {
            return Err(next);
        }
        self.window.take();
        let (uses, mut next_uses) = (exclusive(&mut self.uses), std::mem::take(exclusive(&mut next.uses)));
        if next_uses.verdict.is_some() {
            uses.verdict = Verdict::join(uses.verdict.take(), next_uses.verdict.take());
        }
        uses.absorb(next_uses);
        self.len += next.len;
        Ok(())
    }

    /// Whether every command that uses it has ended. Does not wait.
    ///
    /// # Errors
    /// A queue that was using it has [failed](Queue#errors).
    pub fn is_idle(&self) -> Result<bool> {
        let uses = self.uses().clone();
        self.context().order.streams.are_complete(&uses)
    }

    /// Blocks until every command that uses it has ended.
    ///
    /// # Errors
    /// It is [spoiled](Span::check), or a queue that uses it [fails](Queue#errors).
    pub fn wait(&self) -> Result<()> {
        self.wait_and_report(Access::Write)
    }

    /// Forgets that a faulted kernel may have written it. An allocator does this before the memory gets a new owner.
    #[inline]
    pub fn forget_fault(&mut self) {
        exclusive(&mut self.uses).verdict = None;
    }

    /// Waits for every command that uses it, and lends its bytes to the host. While they are borrowed, no new command
    /// can use the buffer.
    ///
    /// # Errors
    /// It is device memory, which the host cannot touch, or the [wait](Self::wait) or the mapping fails.
    pub fn host_bytes(&mut self) -> Result<&mut [u8]> {
        let address = self.host_address()?;
        // SAFETY: the bytes are initialised and host-visible, every command on them has ended, and a new one needs a
        // borrow of `self`.
        Ok(unsafe { std::slice::from_raw_parts_mut(address.as_ptr(), self.len) })
    }

    fn host_address(&mut self) -> Result<NonNull<u8>> {
        let access = self.segment.memory.host_access();
        if self.kind() == MemoryKind::Device || matches!(access, HostAccess::None) {
            return Err(Error::unsupported("the host cannot touch device memory; copy it, or use shared memory"));
        }
        self.context().device.check_process()?;
        self.wait()?;
        *exclusive(&mut self.uses) = Uses::default();
        let base = match (access, self.segment.mapping()) {
            (HostAccess::Direct(base), _) | (_, Some(base)) => base,
            _ => self.segment.memory.map().inspect(|&base| self.segment.set_mapping(Some(base)))?,
        };
        // SAFETY: the buffer lies within its segment.
        let address = unsafe { base.add(self.offset) };
        if self.kind() == MemoryKind::Shared {
            // Intel's discrete cards bring a shared allocation back when the host first touches it, from a signal
            // handler. A system call raises no signal and would fail with EFAULT, so the first touch is made here.
            // SAFETY: the buffer has at least one byte, which is initialised and which no command uses.
            unsafe { address.read_volatile() };
        }
        Ok(address)
    }

    /// Blocks until the host may make an `access`, and gives the verdict that the buffer had before.
    pub(crate) fn wait_for(&self, access: Access) -> Result<Option<Arc<Verdict>>> {
        let uses = self.uses().clone();
        self.context().order.streams.wait(&uses, access).map(|()| uses.verdict)
    }

    pub(super) fn wait_and_report(&self, access: Access) -> Result<()> {
        // SAFETY: a wait for either access covers the last write, and so the verdict's command.
        unsafe { self.report(self.wait_for(access)?) }
    }

    /// Gives the fault of a verdict that it had, and forgets that verdict.
    ///
    /// # Safety
    /// The host has waited for the writes that the buffer had at that time.
    #[inline]
    pub(crate) unsafe fn report(&self, verdict: Option<Arc<Verdict>>) -> Result<()> {
        let Some(verdict) = verdict else { return Ok(()) };
        self.uses().verdict.take_if(|own| Arc::ptr_eq(own, &verdict));
        // SAFETY: its command ends no later than those writes, and a stream is sealed before each wait.
        unsafe { verdict.settle() }.map_or(Ok(()), |fault| Err(fault.report()))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.segment.context
    }

    #[inline]
    pub(crate) fn uses(&self) -> MutexGuard<'_, Uses> {
        lock(&self.uses)
    }

    /// Where the host has it mapped. That stays so while [`uses`](Self::uses) is locked, or a submission that has
    /// stamped the buffer is open.
    #[inline]
    pub(crate) fn mapping(&self) -> Option<NonNull<u8>> {
        self.segment.mapping()
    }

    pub(crate) fn forget_mapping(&self) {
        self.segment.set_mapping(None);
    }

    /// Makes known a blocking read, which reaches the driver some time after it has taken its ticket.
    pub(crate) fn begin_download(&self) -> Download<'_> {
        Download::of(&self.segment)
    }

    pub(crate) fn may_be_in_download(&self) -> bool {
        self.segment.downloads.load(Ordering::Acquire) > 0
    }

    /// Its first byte, as the backend knows it.
    #[inline]
    pub(crate) fn region(&self) -> Result<Region<'_>> {
        let segment = &*self.segment;
        if !segment.windowed || self.len == segment.len {
            return Ok(Region { memory: &**segment.memory, offset: self.offset });
        }
        self.window_region()
    }

    /// Its first byte in a handle that covers just this buffer.
    #[inline]
    pub(super) fn window_region(&self) -> Result<Region<'_>> {
        let window = match self.window.get() {
            Some(window) => window,
            None => {
                self.context().device.check_process()?;
                // SAFETY: the window is made only for a borrow of this buffer, or for a command whose ticket keeps the
                // segment's memory alive.
                self.window
                    .get_or_init(|| Arc::new(unsafe { Window::new(&**self.segment.memory, self.offset, self.len) }))
            }
        };
        Ok(Region { memory: window.as_memory(), offset: 0 })
    }

    /// The window through which commands use it, if they use one.
    pub(crate) fn window(&self) -> Result<Option<Arc<Window>>> {
        self.region().map(|_| self.window.get().cloned())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.window.take();
        let uses = exclusive(&mut self.uses);
        if !uses.is_empty() {
            lock(&self.segment.dropped_uses).absorb(std::mem::take(uses));
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("kind", &self.kind()).field("len", &self.len).finish()
    }
}
