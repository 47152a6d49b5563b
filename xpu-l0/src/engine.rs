//! A context on one device.

use std::{
    ffi::c_void,
    ptr::null_mut,
    sync::{Arc, OnceLock},
};

use level_zero_sys::*;
use xpu_core::{
    Error, ErrorKind, MemoryKind, MemorySupport, Result,
    backend::{Code, EngineImpl, Form, MemoryImpl, ProgramImpl, QueueImpl},
};

use crate::{
    compiler::Compiler,
    error::ze,
    event::Events,
    info::Properties,
    loader::{Driver, Handle},
    memory::{ALIGNMENT, Memory},
    pages,
    program::Program,
    queue::Queue,
};

/// Level Zero counts no references, so every object holds this to be destroyed before its context.
pub(crate) struct Context {
    pub(crate) loader: &'static Loader,
    pub(crate) handle: Handle<_ze_context_handle_t>,
    pub(crate) device: Handle<_ze_device_handle_t>,
    pub(crate) driver: Arc<Driver>,
    pub(crate) properties: Arc<Properties>,
    owned: bool,
}

impl Context {
    /// An extension lets allocations pass the device's own limit.
    pub(crate) fn max_allocation(&self) -> u64 {
        let info = &self.properties.info;
        let relaxed = info.global_memory().filter(|_| self.driver.has(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME));
        info.max_allocation().max(relaxed).unwrap_or(0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: each of its objects held this value, so all are gone.
            unsafe { self.loader.zeContextDestroy(self.handle.0) };
        }
    }
}

pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    pub(crate) events: Arc<Events>,
    compiler: Compiler,
    page_size: OnceLock<Option<usize>>,
}

impl Engine {
    pub(crate) fn open(device: &crate::device::Device) -> Result<Self> {
        let desc = ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        let (driver, mut handle, mut context) = (&device.driver, device.handle.0, null_mut());
        // Naming the device keeps the driver from mapping host memory on every other one.
        // SAFETY: the device is this driver's, and the context is new.
        unsafe {
            ze!(driver.loader, zeContextCreateEx(driver.handle.0, &desc, 1, &mut handle, &mut context))?;
            Ok(Self::new(device, context, true))
        }
    }

    /// # Safety
    /// `context` is of the device's driver. It outlives the engine's objects, or is `owned` by them alone.
    pub(crate) unsafe fn new(device: &crate::device::Device, context: ze_context_handle_t, owned: bool) -> Self {
        let context = Arc::new(Context {
            loader: device.driver.loader,
            handle: Handle(context),
            device: device.handle,
            driver: device.driver.clone(),
            properties: device.properties.clone(),
            owned,
        });
        Self {
            events: Arc::new(Events::new(context.clone())),
            compiler: Compiler::default(),
            page_size: OnceLock::new(),
            context,
        }
    }
}

// SAFETY: `Memory::allocate` asks the driver for the size and the alignment. Device and host allocations never move,
// and shared ones are split only where the device allows concurrent access.
unsafe impl EngineImpl for Engine {
    fn create_queue(&self, profiling: bool) -> Result<Box<dyn QueueImpl>> {
        Ok(Box::new(Queue::create(self, profiling)?))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::allocate(&self.context, kind, bytes)?))
    }

    fn max_allocation(&self) -> usize {
        self.context.max_allocation().try_into().unwrap_or(usize::MAX)
    }

    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn can_split(&self, kind: MemoryKind) -> bool {
        let shared = self.context.properties.info.memory_support(MemoryKind::Shared).unwrap_or_default();
        kind != MemoryKind::Shared || shared.contains(MemorySupport::CONCURRENT)
    }

    fn page_size(&self, kind: MemoryKind) -> Option<usize> {
        self.page_size.get_or_init(|| pages::page_size(&self.context)).filter(|_| kind == MemoryKind::Device)
    }

    /// They have not run on a GPU yet.
    fn prefers_pages(&self) -> bool {
        false
    }

    fn reserve_addresses(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::reserve_addresses(&self.context, bytes)?))
    }

    fn accepts(&self, form: Form) -> Result<()> {
        let takes_spirv = self.context.properties.takes_spirv;
        match form {
            Form::Native => Ok(()),
            Form::SpirV if takes_spirv => Ok(()),
            Form::OpenClC if takes_spirv => self.compiler.require(&self.context),
            _ => Err(Error::new(ErrorKind::Unsupported, "this Level Zero device cannot build that form of a program")),
        }
    }

    fn translate_with_log(&self, source: &str, options: &str) -> Result<Option<(Vec<u8>, String)>> {
        self.compiler.compile(&self.context, source, options).map(Some)
    }

    fn compiler_version(&self) -> Option<&str> {
        Some(self.compiler.version(&self.context))
    }

    unsafe fn build(&self, code: Code<'_>, options: &str) -> Result<Box<dyn ProgramImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { Program::build(&self.context, code, options) }?))
    }

    fn native(&self) -> *mut c_void {
        self.context.handle.0.cast()
    }
}
