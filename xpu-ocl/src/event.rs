//! Events.

use std::time::Duration;

use cl3::ext::*;
use opencl3::event::{get_event_data, get_event_profiling_data};
use xpu_core::{DeviceTimes, Error, ErrorKind, Result, backend::EventImpl};

use crate::{
    error::created,
    handle::{ClEvent, ClQueue, Handle},
    loader::{required, run},
};

pub(crate) struct Event(pub(crate) Handle<ClEvent>);

impl Event {
    /// Places a marker, and flushes the queue so that it will complete.
    pub(crate) fn at_end_of(queue: &Handle<ClQueue>) -> Result<Self> {
        let mut event = std::ptr::null_mut();
        // SAFETY: an empty list waits for all earlier commands, and the event comes with one reference.
        unsafe {
            run!(clEnqueueMarkerWithWaitList(queue.get(), 0, std::ptr::null(), &raw mut event))?;
            let marker = Self(Handle::own(created("clEnqueueMarkerWithWaitList", CL_SUCCESS, event)?));
            run!(clFlush(queue.get())).map(|()| marker)
        }
    }
}

// SAFETY: success always comes from `clWaitForEvents`, which is a synchronisation point.
unsafe impl EventImpl for Event {
    fn is_complete(&self) -> Result<bool> {
        match required::<cl_int>("clGetEventInfo", get_event_data(self.0.get(), CL_EVENT_COMMAND_EXECUTION_STATUS))? {
            // Reading the status does not make the command's writes visible. Waiting does, and now returns at once.
            CL_COMPLETE => self.wait().map(|()| true),
            status if status < 0 => {
                let error = Error::new(ErrorKind::DeviceLost, format!("a command ended with status {status}"));
                Err(error.with_call("clGetEventInfo", status.into()))
            }
            _ => Ok(false),
        }
    }

    fn wait(&self) -> Result<()> {
        let event = self.0.get();
        // SAFETY: the list is one live event.
        unsafe { run!(clWaitForEvents(1, &raw const event)) }
    }

    fn native(&self) -> Result<*mut std::ffi::c_void> {
        Ok(self.0.get())
    }

    fn times(&self) -> Result<DeviceTimes> {
        let read = |name| {
            required("clGetEventProfilingInfo", get_event_profiling_data(self.0.get(), name)).map(Duration::from_nanos)
        };
        Ok(DeviceTimes::new(read(CL_PROFILING_COMMAND_START)?, read(CL_PROFILING_COMMAND_END)?))
    }
}
