//! A user event that a queue waits for.

use std::sync::{Arc, atomic::Ordering};

use cl3::ext::*;
use xpu_core::{Result, backend::GateImpl};

use crate::{
    context::Context,
    handle::{ClEvent, Handle},
    loader::run,
};

pub(crate) struct Gate(pub(crate) Handle<ClEvent>, pub(crate) Arc<Context>);

impl GateImpl for Gate {
    fn open(&self) -> Result<()> {
        // SAFETY: it is a user event, whose status is not set yet.
        unsafe { run!(clSetUserEventStatus(self.0.get(), CL_COMPLETE)) }?;
        self.1.overlaps.iter().for_each(|overlaps| _ = overlaps.shut_gates.fetch_sub(1, Ordering::SeqCst));
        Ok(())
    }
}
