//! An open device, which makes queues, memory and programs in its [`Context`].

use std::{ffi::c_void, sync::Arc};

use cl3::ext::*;
use xpu_core::{
    MemoryKind, MemoryRoute, Result,
    backend::{Code, EngineImpl, Form, MemoryImpl, ProgramImpl, QueueImpl},
};

use crate::{context::Context, error::lacks, memory::Memory, program::Program, watched::queue_for};

pub(crate) struct Engine(pub(crate) Arc<Context>);

// SAFETY: pointers are allocated with the alignment, and buffers have the device's. Memory is split only where the
// specification lets its parts be used at once: as sub-buffers, or as pointers that never migrate as a whole.
unsafe impl EngineImpl for Engine {
    fn create_queue(&self, profiling: bool) -> Result<Box<dyn QueueImpl>> {
        Ok(queue_for(&self.0, self.0.new_queue(profiling)?, profiling))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::allocate(&self.0, kind, bytes)?))
    }

    fn max_allocation(&self) -> usize {
        self.0.max_allocation
    }

    fn alignment(&self) -> usize {
        self.0.alignment
    }

    fn can_split(&self, kind: MemoryKind) -> bool {
        match self.0.route {
            MemoryRoute::Usm => kind != MemoryKind::Shared || self.0.shared_is_concurrent,
            MemoryRoute::FineSvm => true,
            _ => kind == MemoryKind::Device && !self.0.device.quirks.crashes_on_sub_buffers,
        }
    }

    fn memory_route(&self) -> MemoryRoute {
        self.0.route
    }

    fn accepts(&self, form: Form) -> Result<()> {
        let languages = || self.0.device.query().text(CL_DEVICE_IL_VERSION).unwrap_or_default();
        match form {
            Form::OpenClC | Form::Native => Ok(()),
            Form::SpirV if self.0.api_version >= (2, 1) && languages().contains("SPIR-V") => Ok(()),
            Form::SpirV => Err(lacks("SPIR-V; add the OpenCL C form")),
            _ => Err(lacks("Rust functions; add the OpenCL C form")),
        }
    }

    unsafe fn build(&self, code: Code<'_>, options: &str) -> Result<Box<dyn ProgramImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { Program::build(&self.0, code, options) }?))
    }

    fn native(&self) -> *mut c_void {
        self.0.handle.get()
    }
}
