//! An open device.

use std::{
    any::Any,
    ffi::c_void,
    sync::{Arc, Mutex},
};

use xpu_core::{
    Error, MemoryKind, Result,
    backend::{Code, EngineImpl, Form, MemoryImpl, ProgramImpl, QueueImpl},
    internal::lock,
};

use crate::{
    clock::Clock, compilers, context::Context, info::ALIGNMENT, memory::Memory, peer, program::Program, queue::Queue,
    stream::Stream, transfer::Readback,
};

pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    /// Started by the first profiling queue.
    clock: Mutex<Option<Arc<Clock>>>,
    readback: Arc<Readback>,
}

impl Engine {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, clock: Mutex::default(), readback: Arc::default() }
    }

    pub(crate) fn queue_on(&self, stream: Stream, profiling: bool) -> Result<Queue> {
        let clock = profiling.then(|| self.clock(&stream)).transpose()?;
        Ok(Queue::new(stream, clock, self.readback.clone()))
    }

    fn clock(&self, idle: &Stream) -> Result<Arc<Clock>> {
        let mut clock = lock(&self.clock);
        let started = clock.take().map_or_else(|| Clock::start(idle).map(Arc::new), Ok)?;
        Ok(clock.insert(started).clone())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Another engine may keep the context for good, and never call it again.
        self.readback.clear();
        self.context.release_all();
    }
}

// SAFETY: `Memory::allocate` checks the alignment. Device and pinned memory never move, and managed memory is used
// only on devices that move it page by page while others work on the rest.
unsafe impl EngineImpl for Engine {
    fn create_queue(&self, profiling: bool) -> Result<Box<dyn QueueImpl>> {
        Ok(Box::new(self.queue_on(Stream::new(&self.context)?, profiling)?))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::allocate(&self.context, kind, bytes)?))
    }

    fn page_size(&self, kind: MemoryKind) -> Option<usize> {
        self.context.device.paging.filter(|_| kind == MemoryKind::Device).map(|paging| paging.page_size)
    }

    /// Pages have no IPC handle, through which MPI and NCCL copy between the processes of a job on one machine.
    fn prefers_pages(&self) -> bool {
        !xpu_core::backend::is_in_job()
    }

    fn reserve_addresses(&self, _kind: MemoryKind, bytes: usize) -> Result<Box<dyn MemoryImpl>> {
        Ok(Box::new(Memory::reserve_addresses(&self.context, bytes)?))
    }

    fn connect_to(&self, other: &dyn EngineImpl) -> Result<bool> {
        (other as &dyn Any)
            .downcast_ref::<Self>()
            .map_or(Ok(false), |other| peer::connect(&self.context, &other.context))
    }

    fn max_allocation(&self) -> usize {
        self.context.device.memory
    }

    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn can_split(&self, _kind: MemoryKind) -> bool {
        true
    }

    /// Whether a compiler is installed shows only in a build, so that a cached program opens none.
    fn accepts(&self, form: Form) -> Result<()> {
        let refused = match form {
            Form::OpenClC | Form::CudaC | Form::Ptx | Form::Native => return Ok(()),
            Form::SpirV => "SPIR-V",
            _ => "Rust functions",
        };
        Err(Error::unsupported(format!("CUDA does not take {refused}; add OpenCL C, CUDA C or PTX")))
    }

    fn check_compiler(&self) -> Result<()> {
        compilers::opencl::check(&self.context)
    }

    unsafe fn build(&self, code: Code<'_>, options: &str) -> Result<Box<dyn ProgramImpl>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { Program::build(&self.context, code, options) }?))
    }

    fn native(&self) -> *mut c_void {
        self.context.handle.0
    }
}
