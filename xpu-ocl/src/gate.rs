//! A user event that a queue waits for.

use cl3::ext::*;
use xpu_core::{Result, backend::GateImpl};

use crate::{
    handle::{ClEvent, Handle},
    loader::run,
};

pub(crate) struct Gate(pub(crate) Handle<ClEvent>);

impl GateImpl for Gate {
    fn open(&self) -> Result<()> {
        // SAFETY: it is a user event, whose status is not set yet.
        unsafe { run!(clSetUserEventStatus(self.0.get(), CL_COMPLETE)) }
    }
}
