//! A stream, ours or the caller's.

use std::sync::Arc;

use xpu_core::Result;

use crate::{
    context::Context,
    loader::{Handle, NON_BLOCKING},
};

pub(crate) struct Stream {
    pub(crate) handle: Handle,
    pub(crate) context: Arc<Context>,
    pub(crate) is_owned: bool,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the context is current.
        unsafe { context.enter()?.cuStreamCreate(&mut handle, NON_BLOCKING) }?;
        context.releases.watch(handle);
        Ok(Self { handle, context: context.clone(), is_owned: true })
    }

    /// # Safety
    /// `handle` is a stream of the context, and outlives the result.
    pub(crate) unsafe fn borrow(context: &Arc<Context>, handle: Handle) -> Self {
        context.releases.watch(handle);
        Self { handle, context: context.clone(), is_owned: false }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.context.releases.forget(self.handle);
        if let (true, Ok(cu)) = (self.is_owned, self.context.enter()) {
            // SAFETY: the stream is ours, and is not used again. A failure has nobody to tell.
            let _ = unsafe { cu.cuStreamDestroy_v2(self.handle) };
        }
    }
}
