//! The list's lock, and the steps that all commands share: order, events and waits.

use std::{
    ptr::null_mut,
    sync::{MutexGuard, atomic::Ordering::Relaxed},
};

use level_zero_sys::*;
use xpu_core::{Result, backend::EventImpl, internal::lock};

use super::{Queue, staging::Staging};
use crate::{
    error::{check, ze},
    event::{Event, Purpose},
};

/// What the list's lock guards, beside the list itself, which takes one call at a time.
#[derive(Default)]
pub(super) struct State {
    pub(super) appended: u64,
    /// The count of commands when the list was last seen to be idle.
    pub(super) idle_at: u64,
    pub(super) staging: Staging,
    /// Signalled early in the list, and never asked about by the host; see `copy.rs`.
    pub(super) unread: Option<Event>,
    /// Events that the earlier pieces of a failed command will still signal.
    pub(super) stranded: Vec<Event>,
}

impl Queue {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Locks the list for one more command, which will follow all earlier ones.
    ///
    /// The barrier goes first, so that a command is never enqueued by a call that then fails.
    #[inline]
    pub(super) fn next_command(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        state.appended += 1;
        if !self.in_order {
            // SAFETY: the list is locked.
            unsafe { ze!(self.context.loader, zeCommandListAppendBarrier(self.list.0, null_mut(), 0, null_mut())) }?;
        }
        Ok(state)
    }

    /// Calls `append` with the list locked, and with the event that the command must signal, or null.
    #[inline]
    pub(super) fn command(
        &self,
        append: impl FnOnce(&mut State, ze_event_handle_t) -> Result<()>,
    ) -> Result<Option<Event>> {
        let event = self.profiling.then(|| self.events.take(Purpose::Timing)).transpose()?;
        append(&mut *self.next_command()?, event.as_ref().map_or(null_mut(), |event| event.handle.0))?;
        Ok(event)
    }

    /// An event that follows all earlier commands.
    ///
    /// # Safety
    /// The list is locked.
    pub(super) unsafe fn append_marker(&self) -> Result<Event> {
        let event = self.events.take(Purpose::Marker)?;
        // SAFETY: the list is locked, and the event is of its context.
        unsafe { ze!(self.context.loader, zeCommandListAppendBarrier(self.list.0, event.handle.0, 0, null_mut())) }?;
        Ok(event)
    }

    /// An event that follows all earlier commands, and the count of commands with it.
    pub(super) fn mark(&self) -> Result<(Event, u64)> {
        let mut state = self.lock();
        state.appended += 1;
        // SAFETY: the list is locked.
        Ok((unsafe { self.append_marker() }?, state.appended))
    }

    /// Waits for the event of command number `count`, without the lock so that other threads can go on.
    pub(super) fn wait(&self, event: Event, count: u64) -> Result<()> {
        if let Err(error) = event.wait() {
            // The command may still write to the caller's memory, so it gets a second chance to end.
            if event.wait().is_err() {
                std::mem::forget(event);
            }
            return Err(error);
        }
        let mut state = self.lock();
        if state.appended != count {
            return Ok(());
        }
        state.idle_at = count;
        state.staging.clear();
        state.stranded.clear();
        // This call is what makes a current driver release its patterns and its mappings of ordinary memory.
        if let Some(synchronize) = self.context.loader.zeCommandListHostSynchronize.filter(|_| self.in_order) {
            // SAFETY: the list is immediate and locked. It is idle too, so the lock is held only for a moment.
            check("zeCommandListHostSynchronize", unsafe { synchronize(self.list.0, u64::MAX) })?;
            self.held_patterns.store(0, Relaxed);
        }
        Ok(())
    }

    pub(super) fn append_wait(&self, event: &Event) -> Result<()> {
        let (mut state, mut event) = (self.lock(), event.handle.0);
        state.appended += 1;
        // SAFETY: the list is locked, and core keeps the event, which is of this context, until the wait is over.
        unsafe { ze!(self.context.loader, zeCommandListAppendWaitOnEvents(self.list.0, 1, &mut event)) }
    }
}
