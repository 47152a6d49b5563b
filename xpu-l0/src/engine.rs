//! An open device, which makes queues, memory and programs in its [`Context`].

use std::{
    ffi::c_void,
    sync::{Arc, OnceLock},
};

use xpu_core::{
    Error, MemoryKind, MemorySupport, Result,
    backend::{Code, EngineImpl, Form, MemoryImpl, ProgramImpl, QueueImpl},
};

use crate::{
    compiler::Compiler, context::Context, event::Events, info::ALIGNMENT, memory::Memory, pages, program::Program,
    queue::Queue,
};

pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    pub(crate) events: Arc<Events>,
    compiler: Compiler,
    page_size: OnceLock<Option<usize>>,
}

impl Engine {
    pub(crate) fn new(context: Arc<Context>) -> Self {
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
        Ok(Box::new(Queue::create(&self.context, &self.events, profiling)?))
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
            _ => Err(Error::unsupported("this Level Zero device cannot build that form of a program")),
        }
    }

    fn translate(&self, source: &str, options: &str) -> Result<Option<(Vec<u8>, String)>> {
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
