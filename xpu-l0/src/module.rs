//! The driver's module, which a program and its kernels share.

use std::sync::Arc;

use level_zero_sys::*;

use crate::{context::Context, loader::Handle};

/// Its kernels hold it, since they must be destroyed first.
pub(crate) struct Module {
    pub(crate) handle: Handle<_ze_module_handle_t>,
    pub(crate) log: String,
    pub(crate) context: Arc<Context>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: its kernels are gone, and core drops those only once their launches have ended.
        unsafe { self.context.loader.zeModuleDestroy(self.handle.0) };
    }
}
