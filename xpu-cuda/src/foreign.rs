//! Order with streams and memory that are not xpu's, for DLPack.

use std::{ffi::c_void, sync::Arc};

use xpu_core::{BackendId, Error, Queue, Result, backend::engine_impl};

use crate::{
    context::Context,
    engine::Engine,
    event::{Event, Timing},
    exclusion::when_no_gate_is_shut,
    loader::Handle,
};

fn context_of(queue: &Queue) -> Result<&Arc<Context>> {
    engine_impl::<Engine>(queue.engine())
        .map(|engine| &engine.context)
        .ok_or_else(|| Error::foreign("queue", BackendId::CUDA))
}

/// Makes later work on `stream` follow all that is on `queue`. The host does not wait.
///
/// # Safety
/// `stream` is a live stream, or one of CUDA's numbers for its default streams.
pub unsafe fn make_stream_wait(queue: &Queue, stream: *mut c_void) -> Result<()> {
    let context = context_of(queue)?;
    let event = Event::new(context, Timing::Off)?;
    // SAFETY: the event and both streams are live. A wait outlasts the event that it names.
    queue.with_native((), |own| unsafe {
        let cu = context.enter()?;
        cu.cuEventRecord(event.handle, Handle(own))?;
        cu.cuStreamWaitEvent(Handle(stream), event.handle, 0)
    })?
}

/// Waits for every stream of the queue's context, other libraries' too.
pub fn wait_for_device(queue: &Queue) -> Result<()> {
    // SAFETY: the context is current.
    unsafe { context_of(queue)?.enter()?.cuCtxSynchronize() }
}

/// Wraps an owner of another library's memory, whose drop may wait for the device, so that it never does so behind a gate.
pub fn dropped_between_gates(queue: &Queue, owner: Box<dyn Send + Sync>) -> Box<dyn Send + Sync> {
    struct Deferred(Handle, Option<Box<dyn Send + Sync>>);
    impl Drop for Deferred {
        fn drop(&mut self) {
            let owner = self.1.take();
            when_no_gate_is_shut(self.0, move || drop(owner));
        }
    }
    match context_of(queue) {
        Ok(context) => Box::new(Deferred(context.handle, Some(owner))),
        Err(_) => owner,
    }
}
