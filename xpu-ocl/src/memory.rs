//! One allocation: a USM or SVM pointer, or a buffer.

use std::{
    ffi::c_void,
    ptr::{NonNull, null, null_mut},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicPtr, AtomicU64, Ordering},
    },
};

use cl3::ext::*;
use xpu_core::{
    DeviceKind, Error, MemoryKind, MemoryRoute, NativeMemory, Result,
    backend::{HostAccess, MemoryImpl},
};

use crate::{
    context::Context,
    error::created,
    handle::{ClMem, Handle},
    loader::{call, create, run},
};

pub(crate) struct Memory {
    /// Never reused, unlike a handle or an address, so a kernel can tell whether an argument has changed.
    pub(crate) id: u64,
    pub(crate) kind: MemoryKind,
    pub(crate) storage: Storage,
    /// An adopted sub-buffer's parent, whose handle would die with the caller's last reference.
    pub(crate) adopted_parent: Option<Handle<ClMem>>,
    len: usize,
    mapping: AtomicPtr<c_void>,
    context: Arc<Context>,
}

pub(crate) enum Storage {
    Pointer {
        address: NonNull<c_void>,
        is_owned: bool,
        /// A buffer over coarse SVM, for copies to and from real buffers.
        alias: OnceLock<Handle<ClMem>>,
    },
    Buffer {
        handle: Handle<ClMem>,
        /// If it is a sub-buffer: its parent, which it keeps alive, and its offset there. Sub-buffers do not nest.
        parent: Option<(cl_mem, usize)>,
    },
}

// SAFETY: handles and addresses may be used from any thread, and core orders access to the bytes.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind, storage: Storage, len: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (mapping, context) = (AtomicPtr::default(), context.clone());
        Self { id, kind, storage, adopted_parent: None, len, mapping, context }
    }

    pub(crate) fn allocate(context: &Arc<Context>, kind: MemoryKind, len: usize) -> Result<Self> {
        let storage = match (context.route, kind) {
            (MemoryRoute::Usm | MemoryRoute::FineSvm, _) | (MemoryRoute::CoarseSvm, MemoryKind::Shared) => {
                Storage::Pointer {
                    address: allocate_pointer(context, kind, len)?,
                    is_owned: true,
                    alias: OnceLock::new(),
                }
            }
            _ => {
                let flags = CL_MEM_READ_WRITE | if kind == MemoryKind::Host { CL_MEM_ALLOC_HOST_PTR } else { 0 };
                // SAFETY: these flags take no host pointer, and the buffer comes with one reference.
                let handle =
                    unsafe { Handle::own(create!(clCreateBuffer(context.handle.get(), flags, len, null_mut()))?) };
                Storage::Buffer { handle, parent: None }
            }
        };
        Ok(Self::new(context, kind, storage, len))
    }

    pub(crate) fn is_usm(&self) -> bool {
        self.context.usm.is_some() && matches!(self.storage, Storage::Pointer { .. })
    }

    pub(crate) fn is_coarse_svm(&self) -> bool {
        self.context.route == MemoryRoute::CoarseSvm && matches!(self.storage, Storage::Pointer { .. })
    }

    /// Its buffer, or the buffer that the specification lets stand for an SVM allocation.
    pub(crate) fn as_buffer(&self) -> Result<&Handle<ClMem>> {
        let (address, alias) = match &self.storage {
            Storage::Buffer { handle, .. } => return Ok(handle),
            Storage::Pointer { address, alias, .. } => (address.as_ptr(), alias),
        };
        if let Some(alias) = alias.get() {
            return Ok(alias);
        }
        let (context, flags) = (self.context.handle.get(), CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR);
        // SAFETY: the allocation has `len` bytes, and `Drop` releases the alias before it.
        let handle = unsafe { Handle::own(create!(clCreateBuffer(context, flags, self.len, address))?) };
        Ok(alias.get_or_init(|| handle))
    }

    pub(crate) fn sub_buffer(&self, offset: usize, len: usize) -> Result<(Handle<ClMem>, (cl_mem, usize))> {
        let (parent, base) = match &self.storage {
            Storage::Buffer { parent: Some(parent), .. } => *parent,
            _ => (self.as_buffer()?.get(), 0),
        };
        let region = cl_buffer_region { origin: base + offset, size: len };
        // SAFETY: the parent is live, `region` outlives the call, and the sub-buffer comes with one reference.
        match unsafe { create!(clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast())) }
        {
            // SAFETY: as above.
            Ok(handle) => Ok((unsafe { Handle::own(handle) }, (parent, region.origin))),
            Err(error) if error.driver_code() == Some(CL_MISALIGNED_SUB_BUFFER_OFFSET.into()) => {
                let alignment = self.context.alignment;
                let message =
                    format!("a view at byte {offset} is refused: this driver needs an alignment of {alignment} bytes");
                let code = CL_MISALIGNED_SUB_BUFFER_OFFSET.into();
                Err(Error::invalid(message).with_call("clCreateSubBuffer", code))
            }
            Err(error) => Err(error),
        }
    }

    /// # Safety
    /// The host is done with the mapping, and `queue` is of this context.
    pub(crate) unsafe fn unmap(&self, queue: cl_command_queue) -> Result<()> {
        let mapped = self.mapping.load(Ordering::Acquire);
        // SAFETY: `mapped` is what the last map of this memory gave.
        unsafe {
            match &self.storage {
                Storage::Pointer { .. } => run!(clEnqueueSVMUnmap(queue, mapped, 0, null(), null_mut()))?,
                Storage::Buffer { handle, .. } => {
                    run!(clEnqueueUnmapMemObject(queue, handle.get(), mapped, 0, null(), null_mut()))?;
                }
            }
        }
        self.mapping.store(null_mut(), Ordering::Release);
        Ok(())
    }

    fn end_mapping(&self) -> Result<()> {
        if self.mapping.load(Ordering::Acquire).is_null() {
            return Ok(());
        }
        let queue = self.context.mapping_queue()?;
        // SAFETY: the memory is being dropped, so nothing uses the mapping.
        unsafe { self.unmap(queue).and_then(|()| run!(clFinish(queue))) }
    }
}

fn allocate_pointer(context: &Context, kind: MemoryKind, len: usize) -> Result<NonNull<c_void>> {
    let (handle, device, alignment) = (context.handle.get(), context.device.id(), context.pointer_alignment());
    let Some(usm) = &context.usm else {
        let grain = if context.route == MemoryRoute::FineSvm { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
        return context.device.quirks.allocate_svm(|| {
            // SAFETY: the device has this grain of SVM, and the alignment is at most the largest type's size.
            let address = unsafe { call!(clSVMAlloc(handle, CL_MEM_READ_WRITE | grain, len, alignment)) }?;
            created("clSVMAlloc", CL_SUCCESS, address)
        });
    };
    let mut status = CL_SUCCESS;
    let out = &raw mut status;
    // SAFETY: the device is the context's, no properties are given, and the alignment is as above.
    let (operation, address) = unsafe {
        match kind {
            MemoryKind::Host => ("clHostMemAllocINTEL", (usm.host_alloc)(handle, null(), len, alignment, out)),
            MemoryKind::Shared => {
                ("clSharedMemAllocINTEL", (usm.shared_alloc)(handle, device, null(), len, alignment, out))
            }
            _ => ("clDeviceMemAllocINTEL", (usm.device_alloc)(handle, device, null(), len, alignment, out)),
        }
    };
    created(operation, status, address)
}

// SAFETY: the host gets a pointer directly only to fine-grained SVM and to shared or host USM. A map covers `len`.
unsafe impl MemoryImpl for Memory {
    #[inline]
    fn native(&self) -> NativeMemory {
        match &self.storage {
            Storage::Pointer { address, .. } => NativeMemory::Pointer(address.as_ptr()),
            Storage::Buffer { handle, .. } => NativeMemory::Buffer { handle: handle.get(), offset: 0 },
        }
    }

    fn host_access(&self) -> HostAccess {
        match &self.storage {
            _ if self.kind == MemoryKind::Device => HostAccess::None,
            Storage::Pointer { address, .. } if !self.is_coarse_svm() => HostAccess::Direct(address.cast()),
            _ => HostAccess::Mapped,
        }
    }

    fn map(&self) -> Result<NonNull<u8>> {
        let (queue, flags, len) = (self.context.mapping_queue()?, CL_MAP_READ | CL_MAP_WRITE, self.len);
        // SAFETY: the memory has `len` bytes, and no command uses it.
        let mapped = unsafe {
            match &self.storage {
                Storage::Pointer { address, .. } => {
                    run!(clEnqueueSVMMap(queue, CL_TRUE, flags, address.as_ptr(), len, 0, null(), null_mut()))?;
                    *address
                }
                Storage::Buffer { handle, .. } => {
                    create!(clEnqueueMapBuffer(queue, handle.get(), CL_TRUE, flags, 0, len, 0, null(), null_mut()))?
                }
            }
        };
        self.mapping.store(mapped.as_ptr(), Ordering::Release);
        Ok(mapped.cast())
    }

    fn window(&self, offset: usize, len: usize) -> Result<Box<dyn MemoryImpl>> {
        // The specification lets a buffer stand for SVM. For USM, CPU drivers do the same, and Intel's GPU driver does
        // for device memory, but it gives the buffer a copy of host memory and is not known to migrate shared memory for it.
        if self.is_usm() && self.kind != MemoryKind::Device && self.context.device.query().kind() != DeviceKind::Cpu {
            let remedy = "use device memory, or set XPU_MEMORY_ROUTE=buffers";
            return Err(Error::unsupported(format!("this {} USM can have no cl_mem; {remedy}", self.kind)));
        }
        let (handle, parent) = match (offset, len) == (0, self.len) {
            true => (self.as_buffer()?.try_clone()?, None),
            false => self.sub_buffer(offset, len).map(|(handle, parent)| (handle, Some(parent)))?,
        };
        Ok(Box::new(Self::new(&self.context, self.kind, Storage::Buffer { handle, parent }, len)))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // If the unmap failed it may yet run, so a pointer is then leaked. The driver counts a buffer's uses itself.
        let is_idle = self.end_mapping().is_ok();
        if let Storage::Pointer { address, is_owned, alias } = &mut self.storage {
            alias.take();
            let (context, address) = (self.context.handle.get(), address.as_ptr());
            // SAFETY: the pointer is ours, from this context, and core has waited for its last use.
            unsafe {
                match &self.context.usm {
                    _ if !(*is_owned && is_idle) => {}
                    Some(usm) => drop((usm.free)(context, address)),
                    None => drop(call!(clSVMFree(context, address))),
                }
            }
        }
    }
}
