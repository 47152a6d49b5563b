//! Copies, kept from waiting inside the driver.
//!
//! Intel's driver makes a small copy between the host and device memory on the CPU, inside the call, after it has
//! waited for all that is on the list. That would make a call wait that promises not to, and with our locks held.
//!
//! - From ordinary memory it does so up to 4 MiB, whatever it is told. Such bytes are [staged](super::staging).
//! - With pinned memory it does so up to 50 KiB, unless the copy waits for an event that the host has not seen to be
//!   complete. So the copy names one event of its own list, which nobody ever asks about, and which delays nothing.

use std::{
    ffi::c_void,
    ptr::{self, null_mut},
};

use level_zero_sys::*;
use xpu_core::{MemoryKind, Result, backend::Place};

use super::Queue;
use crate::{
    error::ze,
    event::{Event, Purpose},
    memory::{address_at, kind_at},
};

const MAX_CPU_UPLOAD: usize = 4 << 20;
const MAX_CPU_DOWNLOAD: usize = 1 << 10;
const MAX_CPU_PINNED: usize = 50 << 10;

impl Queue {
    /// # Safety
    /// As for [`QueueImpl::copy`](xpu_core::backend::QueueImpl::copy).
    pub(super) unsafe fn start_copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<Option<Event>> {
        use MemoryKind::{Device, Host};
        let (to, mut from, kinds) = (address_at(target)?, address_at(source)?, [target, source].map(kind_at));
        let is_staged = kinds == [Some(Device), None] && len <= MAX_CPU_UPLOAD;
        let is_pinned = is_staged || matches!(kinds, [Some(Device), Some(Host)] | [Some(Host), Some(Device)]);
        // SAFETY: `command` locks the list, and the caller's contract is the same. No command writes to ordinary
        // memory that another is to read, so its bytes can be taken now.
        self.command(|state, signal| unsafe {
            if is_staged {
                let bytes = std::slice::from_raw_parts(from.cast(), len);
                from = state.staging.stage(&self.context, bytes, || self.append_marker())?;
            }
            // On a list that is not in order, the barrier before the copy has the same effect.
            let needs_event = is_pinned && len <= MAX_CPU_PINNED && self.in_order;
            if needs_event && state.unread.is_none() {
                state.unread = Some(self.append_marker()?);
            }
            self.append_copy([to, from], len, signal, state.unread.as_ref().filter(|_| needs_event))
        })
    }

    /// # Safety
    /// As for [`start_copy`](Self::start_copy).
    pub(super) unsafe fn complete_copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        let ends = [address_at(target)?, address_at(source)?];
        let is_on_cpu = match [target, source].map(kind_at) {
            [Some(MemoryKind::Device), None] => len <= MAX_CPU_UPLOAD,
            [None, Some(MemoryKind::Device)] => len <= MAX_CPU_DOWNLOAD,
            _ => false,
        };
        // The CPU's copy is the fastest here, so only the wait before it is taken out from under the lock.
        if is_on_cpu && !self.is_known_idle() {
            self.mark().and_then(|(event, count)| self.wait(event, count))?;
        }
        // The copy signals the event itself, so nothing can fail between enqueuing it and waiting for it.
        let event = self.events.take(Purpose::Marker)?;
        let state = self.next_command()?;
        // SAFETY: the list is locked, and the caller's contract is the same.
        unsafe { self.append_copy(ends, len, event.handle.0, None) }?;
        let count = state.appended;
        drop(state);
        self.wait(event, count)
    }

    fn is_known_idle(&self) -> bool {
        let state = self.lock();
        state.appended == state.idle_at
    }

    /// # Safety
    /// The list is locked, the operands are as for [`start_copy`](Self::start_copy), and `after` outlives the copy.
    unsafe fn append_copy(
        &self,
        [to, from]: [*mut c_void; 2],
        len: usize,
        signal: ze_event_handle_t,
        after: Option<&Event>,
    ) -> Result<()> {
        let (list, mut after) = (self.list.0, after.map(|event| event.handle.0));
        let (count, waits) = after.as_mut().map_or((0, null_mut()), |event| (1, ptr::from_mut(event)));
        // SAFETY: the caller's promise.
        unsafe { ze!(self.context.loader, zeCommandListAppendMemoryCopy(list, to, from, len, signal, count, waits)) }
    }
}
