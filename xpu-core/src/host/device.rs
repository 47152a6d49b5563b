//! The host as a device and as an engine.

use super::{memory::HostMemory, program::HostProgram, queue::HostQueue};
use crate::{
    DeviceInfo, DeviceKind, Error, Extensions, MemoryKind, MemoryRoute, MemorySupport, Result,
    backend::{Code, DeviceImpl, DeviceInfoBuilder, EngineImpl, Form, MemoryImpl, ProgramImpl, QueueImpl},
};

/// Host kernels have no work-groups. The limit only makes a range that is too large for a GPU an error here too.
pub(super) const MAX_WORK_GROUP_SIZE: usize = 1024;

pub(super) struct HostDevice;

/// Known on Linux only.
fn installed_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: u64 = text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    kibibytes.checked_mul(1024)
}

impl DeviceImpl for HostDevice {
    fn info(&self) -> DeviceInfo {
        let threads = std::thread::available_parallelism().ok().and_then(|threads| threads.get().try_into().ok());
        let memory = installed_memory();
        [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host]
            .into_iter()
            .fold(DeviceInfoBuilder::new("Host", DeviceKind::Cpu), |info, kind| {
                info.memory_support(kind, Some(MemorySupport::all()))
            })
            .driver_version(Some(env!("CARGO_PKG_VERSION")))
            .is_integrated(Some(true))
            .compute_units(threads)
            .max_work_group_size(Some(MAX_WORK_GROUP_SIZE))
            .max_work_item_sizes(Some([MAX_WORK_GROUP_SIZE; 3]))
            .global_memory(memory)
            .local_memory(Some(64 << 10))
            .max_allocation(memory)
            .address_bits(Some(usize::BITS))
            .base_alignment(Some(HostMemory::ALIGNMENT))
            .accesses_system_memory(Some(true))
            .extensions(Extensions::FP64)
            .build()
    }

    fn open(&self, _: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(HostEngine))
    }
}

struct HostEngine;

// SAFETY: memory comes from the global allocator with this alignment, and threads may use its parts at once.
unsafe impl EngineImpl for HostEngine {
    fn create_queue(&self, profiling: bool) -> Result<Box<dyn QueueImpl>> {
        Ok(Box::new(HostQueue::new(profiling)?))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(HostMemory::new(bytes)?))
    }

    #[cfg(unix)]
    fn page_size(&self, _: MemoryKind) -> Option<usize> {
        Some(super::pages::PAGE_SIZE)
    }

    /// Pages need spare addresses, which a limit such as `ulimit -v` counts as memory.
    #[cfg(unix)]
    fn prefers_pages(&self) -> bool {
        !super::pages::are_addresses_limited()
    }

    #[cfg(unix)]
    fn reserve_addresses(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(HostMemory::reserve_addresses(bytes)?))
    }

    fn max_allocation(&self) -> usize {
        super::device().info().max_allocation().and_then(|bytes| bytes.try_into().ok()).unwrap_or(isize::MAX as usize)
    }

    fn alignment(&self) -> usize {
        HostMemory::ALIGNMENT
    }

    fn can_split(&self, _: MemoryKind) -> bool {
        true
    }

    fn accepts(&self, form: Form) -> Result<()> {
        if form == Form::Host { Ok(()) } else { Err(only_rust()) }
    }

    unsafe fn build(&self, code: Code<'_>, _: &str) -> Result<Box<dyn ProgramImpl>> {
        match code {
            Code::Host(kernels) => Ok(Box::new(HostProgram(kernels.to_vec()))),
            _ => Err(only_rust()),
        }
    }
}

fn only_rust() -> Error {
    Error::unsupported("the host runs only Rust functions; add them with Source::host_kernel, or install a driver")
}
