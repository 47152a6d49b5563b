//! Device, managed and pinned memory.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr::{self, NonNull},
    sync::Arc,
};

use xpu_core::{
    Error, ErrorKind, MemoryKind, NativeMemory, Result,
    backend::{HostAccess, MemoryImpl, PageImpl, Place, Region},
};

use crate::{
    context::{Context, Current},
    info::ALIGNMENT,
    loader::{Address, Handle, Ordinal},
    pages::{Addresses, Page},
    release::Unused,
};

/// `CU_MEM_ATTACH_GLOBAL`: any stream may use the memory.
const ATTACH_GLOBAL: c_uint = 1;
/// `CU_MEMHOSTALLOC_PORTABLE` and `CU_MEMHOSTALLOC_DEVICEMAP`: kernels of any context may use the memory.
const PORTABLE_AND_MAPPED: c_uint = 1 | 2;

/// Where memory is, which decides how it is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Residence {
    Device,
    Managed,
    Pinned,
    /// Ordinary host memory, or any that core knows only by its address.
    Pageable,
}

/// A position in memory.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) address: Address,
    pub(crate) residence: Residence,
}

impl Position {
    #[inline]
    pub(crate) fn of(region: Region<'_>) -> Result<Self> {
        Ok(region.memory::<Memory>()?.start.advanced(region.offset()))
    }

    #[inline]
    pub(crate) fn of_place(place: Place<'_>) -> Result<Self> {
        match place {
            Place::Region(region) => Self::of(region),
            Place::Host(host) => {
                Ok(Self { address: host.expose_provenance() as Address, residence: Residence::Pageable })
            }
        }
    }

    #[inline]
    pub(crate) fn advanced(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as Address, ..self }
    }

    pub(crate) fn is_on_host(self) -> bool {
        matches!(self.residence, Residence::Pinned | Residence::Pageable)
    }

    pub(crate) fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

pub(crate) struct Memory {
    pub(crate) start: Position,
    /// The size, if the allocation is ours to free.
    owned: Option<usize>,
    /// Set if it is only a range of addresses, for pages.
    pub(crate) addresses: Option<Arc<Addresses>>,
    pub(crate) context: Arc<Context>,
}

impl Memory {
    pub(crate) fn allocate(context: &Arc<Context>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let residence = match kind {
            MemoryKind::Device => Residence::Device,
            // Without concurrent access the host would crash on managed memory while any kernel at all runs.
            MemoryKind::Shared if context.device.has_concurrent_managed_memory => Residence::Managed,
            _ => Residence::Pinned,
        };
        context.release_if_idle();
        let (cu, mut address) = (context.enter()?, 0);
        // SAFETY: the context is current, and the size is not 0.
        let mut allocate = || unsafe {
            match residence {
                Residence::Device => cu.cuMemAlloc_v2(&mut address, bytes),
                Residence::Managed => cu.cuMemAllocManaged(&mut address, bytes, ATTACH_GLOBAL),
                _ => cu.cuMemHostAlloc(&mut address, bytes, PORTABLE_AND_MAPPED),
            }
        };
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && context.release_all() => allocate()?,
            allocated => allocated?,
        }
        let memory = Self {
            start: Position { address, residence },
            owned: Some(bytes),
            addresses: None,
            context: context.clone(),
        };
        if address == 0 || !address.is_multiple_of(ALIGNMENT as Address) {
            let message =
                format!("the driver gave the address {address:#x}, which is not aligned to {ALIGNMENT} bytes");
            return Err(Error::new(ErrorKind::Driver, message));
        }
        Ok(memory)
    }

    pub(crate) fn reserve_addresses(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let addresses = Addresses::reserve(context, bytes)?;
        let start = Position { address: addresses.start, residence: Residence::Device };
        Ok(Self { start, owned: None, addresses: Some(Arc::new(addresses)), context: context.clone() })
    }

    /// Memory that stays the caller's to free.
    pub(crate) fn borrow(context: &Arc<Context>, start: Position) -> Self {
        Self { start, owned: None, addresses: None, context: context.clone() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Some(bytes) = self.owned else { return };
        let unused = match self.start.residence {
            Residence::Device => Unused::DeviceMemory(self.start.address),
            Residence::Managed => Unused::ManagedMemory(self.start.address),
            Residence::Pinned | Residence::Pageable => Unused::PinnedMemory(self.start.address),
        };
        // SAFETY: the allocation is ours, and core drops it only once no command uses it.
        unsafe { self.context.release(unused, bytes) };
    }
}

// SAFETY: with unified addressing, managed and pinned memory have the same address on the host as on the device.
unsafe impl MemoryImpl for Memory {
    fn native(&self) -> NativeMemory {
        NativeMemory::Pointer(self.start.pointer().cast())
    }

    fn host_access(&self) -> HostAccess {
        let address = NonNull::new(self.start.pointer()).filter(|_| self.start.residence != Residence::Device);
        address.map_or(HostAccess::None, HostAccess::Direct)
    }

    unsafe fn add_page(&self, offset: usize, len: usize) -> Result<Box<dyn PageImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { Page::new(self, offset, len) }?))
    }
}

/// What the driver knows about an address.
pub(crate) struct Allocation {
    pub(crate) residence: Residence,
    /// Null for memory that any context of its device can use, such as that of a stream-ordered pool.
    pub(crate) context: Handle,
    pub(crate) device: Ordinal,
    /// The address at which kernels see it.
    pub(crate) device_address: Address,
    pub(crate) end: Address,
}

impl Allocation {
    pub(crate) fn at(cu: &Current<'_>, address: Address) -> Result<Self> {
        // `CU_POINTER_ATTRIBUTE_` `CONTEXT`, `MEMORY_TYPE`, `DEVICE_POINTER`, `IS_MANAGED`, `DEVICE_ORDINAL`,
        // `RANGE_START_ADDR` and `RANGE_SIZE`.
        const ATTRIBUTES: [c_int; 7] = [1, 2, 3, 8, 9, 11, 12];
        const HOST: c_uint = 1;
        let (mut context, mut memory_type, mut device_address) = (Handle::NULL, 0 as c_uint, 0 as Address);
        let (mut is_managed, mut device, mut start, mut size) = (0 as c_uint, 0 as Ordinal, 0 as Address, 0usize);
        let values: [*mut c_void; 7] = [
            (&raw mut context).cast(),
            (&raw mut memory_type).cast(),
            (&raw mut device_address).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut device).cast(),
            (&raw mut start).cast(),
            (&raw mut size).cast(),
        ];
        // SAFETY: each value has its attribute's type. An address that the driver does not know gives zeros.
        unsafe {
            cu.cuPointerGetAttributes(ATTRIBUTES.len() as c_uint, ATTRIBUTES.as_ptr(), values.as_ptr(), address)
        }?;
        let residence = match memory_type {
            0 => Residence::Pageable,
            _ if is_managed != 0 => Residence::Managed,
            HOST => Residence::Pinned,
            _ => Residence::Device,
        };
        Ok(Self { residence, context, device, device_address, end: start.saturating_add(size as Address) })
    }
}
