//! One object-safe trait for each driver object.
//!
//! Every object keeps alive, by itself, the native objects that it needs: core may drop a parent first.

use std::{any::Any, ffi::c_void, ptr, ptr::NonNull, sync::Arc};

use super::{BatchCounts, Code, Form, HostAccess, Parameter, Place, RawArg, Region};
use crate::{
    DeviceInfo, DeviceTimes, Error, KernelLimits, MemoryKind, MemoryRoute, NativeMemory, NdRange, Partition, Result,
};

fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::unsupported(format!("this device cannot {what}")))
}

/// A device or sub-device.
pub trait DeviceImpl: Any + Send + Sync {
    /// Queries the device. Core calls this once.
    fn info(&self) -> DeviceInfo;

    /// The routes that it can take, best first. Core calls this once.
    fn memory_routes(&self) -> Vec<MemoryRoute> {
        vec![MemoryRoute::Usm]
    }

    /// Opens a new context with one of [`memory_routes`](Self::memory_routes).
    fn open(&self, route: MemoryRoute) -> Result<Box<dyn EngineImpl>>;

    /// The device's tiles in the driver's order, or none. Core keeps the first success.
    fn tiles(&self) -> Result<Vec<Box<dyn DeviceImpl>>> {
        Ok(Vec::new())
    }

    /// New sub-devices. Core has checked the counts against the compute units.
    fn partition(&self, _partition: &Partition) -> Result<Vec<Box<dyn DeviceImpl>>> {
        lacks("be partitioned by compute units")
    }

    /// The native handle.
    fn native(&self) -> *mut c_void {
        ptr::null_mut()
    }
}

/// A context on one device.
///
/// # Safety
/// Memory has the size asked for and is aligned to [`alignment`](Self::alignment). Where
/// [`can_split`](Self::can_split) holds, the host and any queues may use different parts of one allocation at once.
pub unsafe trait EngineImpl: Any + Send + Sync {
    /// A new in-order queue.
    fn create_queue(&self, profiling: bool) -> Result<Box<dyn QueueImpl>>;

    /// Allocates between 1 and [`max_allocation`](Self::max_allocation) bytes. Core zeroes them.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>>;

    /// The largest allocation in bytes.
    fn max_allocation(&self) -> usize;

    /// A power of two that every allocation and window is aligned to.
    fn alignment(&self) -> usize;

    /// Whether one allocation of this kind may have several owners. Never so for [`HostAccess::Mapped`] memory.
    fn can_split(&self, kind: MemoryKind) -> bool;

    /// The size of the smallest page, a power of two, if this kind of memory can be had as pages of virtual memory.
    fn page_size(&self, _kind: MemoryKind) -> Option<usize> {
        None
    }

    /// Whether pools use pages even if the user has not asked for them.
    fn prefers_pages(&self) -> bool {
        true
    }

    /// Reserves addresses with no memory behind them, for [`MemoryImpl::add_page`]. `bytes` is a multiple of the
    /// [page size](Self::page_size), and may be more than the device has.
    fn reserve_addresses(&self, _kind: MemoryKind, _bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        lacks("map pages")
    }

    /// Whether its queues can take `other`'s memory as the source of a [copy](QueueImpl::copy), with no stop on the
    /// host. It may set that up. Only an engine that has no [`HostAccess::Mapped`] memory and no windows may say so.
    fn connect_to(&self, _other: &dyn EngineImpl) -> Result<bool> {
        Ok(false)
    }

    /// The route that the engine was opened with.
    fn memory_route(&self) -> MemoryRoute {
        MemoryRoute::Usm
    }

    /// Whether it builds this form. The error says what is missing.
    fn accepts(&self, _form: Form) -> Result<()> {
        lacks("build programs")
    }

    /// Whether a build of OpenCL C would find a compiler that can run now. It should be far quicker than a build.
    fn check_compiler(&self) -> Result<()> {
        self.accepts(Form::OpenClC)
    }

    /// Compiles OpenCL C to SPIR-V, for a driver that does not take the text itself, and gives that with the compiler's
    /// warnings. Core then builds the module.
    fn translate(&self, _source: &str, _options: &str) -> Result<Option<(Vec<u8>, String)>> {
        Ok(None)
    }

    /// Tells apart the compilers and drivers that [`DeviceInfo`] does not. It is part of each cache key.
    fn compiler_version(&self) -> Option<&str> {
        None
    }

    /// Builds a form that it [accepts](Self::accepts). `options` holds no NUL.
    ///
    /// # Safety
    /// A native binary is whole, and was made by a driver for this kind of device.
    unsafe fn build(&self, _code: Code<'_>, _options: &str) -> Result<Box<dyn ProgramImpl>> {
        lacks("build programs")
    }

    /// The native handle.
    fn native(&self) -> *mut c_void {
        ptr::null_mut()
    }
}

/// One allocation, which is freed on drop. Core drops it only once no command uses it, possibly while it is mapped.
///
/// # Safety
/// A host address that it gives is valid for the whole allocation.
pub unsafe trait MemoryImpl: Any + Send + Sync {
    /// The address or handle of its first byte.
    fn native(&self) -> NativeMemory;

    /// How the host reaches it.
    fn host_access(&self) -> HostAccess;

    /// Maps all of it for reading and writing, and waits for that. No command uses it meanwhile.
    fn map(&self) -> Result<NonNull<u8>> {
        lacks("map this memory")
    }

    /// A handle of its own for an aligned part of a [`NativeMemory::Buffer`], so that queues can work on different
    /// parts at once. Unlike an allocation, a window may be dropped while commands use it. Of a pointer it is asked only
    /// when a user wants such a handle for the same bytes.
    fn window(&self, _offset: usize, _len: usize) -> Result<Box<dyn MemoryImpl>> {
        Err(Error::unsupported("only OpenCL has a cl_mem; ask for the `pointer`"))
    }

    /// Puts new memory behind `len` bytes of [reserved addresses](EngineImpl::reserve_addresses). Core zeroes it.
    ///
    /// # Safety
    /// The bytes are in bounds and have no page. `offset` and `len` are multiples of the page size.
    unsafe fn add_page(&self, _offset: usize, _len: usize) -> Result<Box<dyn PageImpl>> {
        lacks("map pages")
    }
}

/// The memory behind some reserved addresses, which it keeps reserved. A drop unmaps and frees it. Core drops it only
/// once no command uses it.
///
/// # Safety
/// Commands, and the host where it has access, can use a run of pages as they would one allocation. A move keeps the
/// page's bytes, and one that fails leaves the page where it was.
pub unsafe trait PageImpl: Send {
    /// Makes the page's bytes appear at other reserved addresses, and no longer at its own.
    ///
    /// # Safety
    /// No command uses the page. The target is of the same engine and kind, and is as [`MemoryImpl::add_page`] asks.
    unsafe fn move_to(&mut self, target: Region<'_>) -> Result<()>;
}

/// The outcome of a command: its event on a profiling queue, and `None` on any other.
pub type Enqueued = Result<Option<Arc<dyn EventImpl>>>;

/// An in-order queue. Any thread may call any method at any time, though core serialises those that do not block.
///
/// Core drops a queue only after [`finish`](Self::finish) has succeeded.
///
/// # Safety
/// Each command starts after the one before has ended, and sees its writes. A command that returns an error touches
/// no memory afterwards, unless a later wait on the queue covers it. Once a wait has succeeded, the commands before
/// it have ended and the host sees their writes.
pub unsafe trait QueueImpl: Any + Send + Sync {
    /// Whether commands give events with times.
    fn is_profiling(&self) -> bool;

    /// The pattern size at which this queue fills fastest, and the largest that core will pass: a power of two.
    fn fill_width(&self) -> usize {
        16
    }

    /// Blocks while the queue is too deep. Core calls this before each submission, with no lock held.
    fn wait_for_room(&self) {}

    /// Repeats `pattern`, which is copied before the call returns, over `len` bytes.
    ///
    /// # Safety
    /// The range is in bounds and stays alive until the command ends. The pattern's size is a power of two, at most
    /// [`fill_width`](Self::fill_width), and divides both `len` and the target's address.
    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued;

    /// Copies `len` bytes, without waiting.
    ///
    /// # Safety
    /// Both ranges are in bounds, do not overlap, and stay alive until the command ends.
    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued;

    /// Copies to or from the host after all earlier commands, and returns once the copy has ended. An upload may return
    /// as soon as the driver has taken the host's bytes, and then counts as an enqueued command.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        // SAFETY: the caller's contract is the same, and the event outlives the command.
        let _event = unsafe { self.copy(target, source, len) }?;
        self.finish()
    }

    /// Sets every argument of `kernel`, and enqueues it over a valid range that is not empty.
    ///
    /// # Safety
    /// The kernel is this engine's. It and the memory stay alive until the command ends, and the user vouches for
    /// what it does.
    unsafe fn launch(&self, _kernel: &mut dyn KernelImpl, _range: &NdRange, _args: &[RawArg<'_>]) -> Enqueued {
        lacks("launch kernels")
    }

    /// Enqueues the end of the mapping that [`MemoryImpl::map`] began.
    ///
    /// # Safety
    /// The memory is mapped, and the host is done with it.
    unsafe fn unmap(&self, _memory: Region<'_>) -> Result<()> {
        lacks("map this memory")
    }

    /// Hints that the device will soon use `len` bytes of shared memory.
    ///
    /// # Safety
    /// The range is in bounds and stays alive until the command ends.
    unsafe fn prefetch(&self, _target: Region<'_>, _len: usize) -> Result<()> {
        Ok(())
    }

    /// An event that completes after all earlier commands. They are flushed, so it completes with no further call.
    fn marker(&self) -> Result<Arc<dyn EventImpl>>;

    /// Makes later commands wait for a marker of another queue of this engine. Core keeps it alive until they start.
    fn wait_for(&self, event: &dyn EventImpl) -> Result<()>;

    /// Whether core should keep the commands behind a shut gate on the host, and send them when it opens. That suits a
    /// driver whose own gates stall other queues or the host. [`hold`](Self::hold) is then called only to put
    /// [foreign work](Self::with_native) behind a gate. The answer is the same for the queue's whole life.
    fn holds_on_host(&self) -> bool {
        false
    }

    /// Makes later commands wait until the gate is opened. Core keeps it alive until they start.
    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        lacks("hold a queue")
    }

    /// From here until the matching [`end_batch`](Self::end_batch), the backend may hold commands back. It must still
    /// keep their order, and send them before a marker, a flush, a wait or foreign work. If it then cannot, every later
    /// call fails. The batches of several threads may overlap.
    fn begin_batch(&self) {}

    /// Sends what is held, without waiting. An error fails the queue.
    fn end_batch(&self) -> Result<()> {
        Ok(())
    }

    /// What it has done with its batches so far.
    fn batch_counts(&self) -> BatchCounts {
        BatchCounts::default()
    }

    /// Starts the commands that the driver has held back, without waiting.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for all earlier commands.
    fn finish(&self) -> Result<()>;

    /// The native handle.
    fn native(&self) -> *mut c_void {
        ptr::null_mut()
    }

    /// Calls `enqueue` once with the native handle, keeping what it enqueues in order with the queue's own commands.
    fn with_native(&self, enqueue: &mut dyn FnMut(*mut c_void)) -> Result<()> {
        enqueue(self.native());
        Ok(())
    }
}

/// A point in a queue. Core drops it only after it has completed and no queue waits for it.
///
/// # Safety
/// It reports completion only when the commands before it have ended, and the host sees their writes.
pub unsafe trait EventImpl: Any + Send + Sync {
    /// Polls it. An error means that the work failed.
    fn is_complete(&self) -> Result<bool>;

    /// Blocks until it completes.
    fn wait(&self) -> Result<()>;

    /// When the command of a profiling queue ran. Called only after it has completed.
    fn times(&self) -> Result<DeviceTimes> {
        lacks("time commands")
    }

    /// The native handle of a marker.
    fn native(&self) -> Result<*mut c_void> {
        Ok(ptr::null_mut())
    }
}

/// What a held queue waits for.
pub trait GateImpl: Send + Sync {
    /// Lets the queue go on. Called again only if it has failed.
    fn open(&self) -> Result<()>;
}

/// A built program.
pub trait ProgramImpl: Any + Send + Sync {
    /// The names of its kernels.
    fn kernel_names(&self) -> Result<Vec<String>>;

    /// A kernel's parameters, if the driver knows them. Core reads those of SPIR-V by itself.
    fn signature(&self, _kernel: &str) -> Result<Option<Vec<Parameter>>> {
        Ok(None)
    }

    /// A new kernel object for one of [`kernel_names`](Self::kernel_names).
    fn kernel(&self, name: &str) -> Result<Box<dyn KernelImpl>>;

    /// The binary that [`Code::Native`] loads.
    fn binary(&self) -> Result<Vec<u8>> {
        lacks("export a binary")
    }

    /// Whether the disk cache should keep its [`binary`](Self::binary). Not where making one costs more than it saves.
    fn is_worth_caching(&self) -> bool {
        true
    }

    /// What the driver said while it built the program.
    fn build_log(&self) -> Result<String> {
        Ok(String::new())
    }
}

/// A kernel object, which core locks for each launch and drops only once its launches have ended.
pub trait KernelImpl: Any + Send {
    /// The number of its parameters.
    fn parameter_count(&self) -> usize;

    /// Its limits on this device, before any argument is set.
    fn limits(&self) -> KernelLimits;

    /// Whether a launch may add one [`RawArg::Local`] after the parameters, as CUDA's `extern __shared__` needs.
    fn takes_trailing_local(&self) -> bool {
        false
    }
}
