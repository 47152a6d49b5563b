//! From a ticket to its queue.

use std::sync::Arc;

use super::{Access, Stream, Ticket, Uses};
use crate::{
    Error, Result,
    backend::QueueImpl,
    sync::{Mutex, lock},
    timeline::Track,
};

#[derive(Default)]
pub(crate) struct Streams(Mutex<Vec<Slot>>);

enum Slot {
    Taken(Arc<Stream>),
    /// Its queue finished at this number and went.
    Free(u64),
}

impl Streams {
    pub(crate) fn open(&self, driver: Box<dyn QueueImpl>, track: Option<Track>) -> Result<Arc<Stream>> {
        let mut slots = lock(&self.0);
        let free = slots.iter().enumerate().find_map(|(index, slot)| match slot {
            Slot::Free(end) => Some((index, *end)),
            Slot::Taken(_) => None,
        });
        let (index, start) = free.unwrap_or((slots.len(), 0));
        if index == Ticket::STREAMS {
            return Err(Error::unsupported(format!("an engine has at most {index} queues at a time; drop some")));
        }
        let stream = Arc::new(Stream::new(index, start, driver, track));
        match slots.get_mut(index) {
            Some(slot) => *slot = Slot::Taken(stream.clone()),
            None => slots.push(Slot::Taken(stream.clone())),
        }
        Ok(stream)
    }

    /// Finishes a stream whose queue has gone. A failed one keeps its slot and its driver objects for good.
    pub(crate) fn close(&self, stream: &Arc<Stream>) {
        match stream.finish_for_good() {
            Ok(end) => lock(&self.0)[stream.index] = Slot::Free(end),
            Err(_) => std::mem::forget(stream.clone()),
        }
    }

    /// Calls `look` with the ticket's stream, unless the ticket is known to be complete.
    fn look_at_pending<T>(&self, ticket: Ticket, look: impl FnOnce(&Arc<Stream>) -> T) -> Option<T> {
        match lock(&self.0).get(ticket.stream()) {
            Some(Slot::Taken(stream)) if stream.completed() < ticket.number() => Some(look(stream)),
            _ => None,
        }
    }

    fn pending(&self, ticket: Ticket) -> Option<Arc<Stream>> {
        self.look_at_pending(ticket, Arc::clone)
    }

    /// Makes `stream` wait for a ticket of another stream.
    pub(crate) fn follow(&self, stream: &Stream, ticket: Ticket) -> Result<()> {
        match self.pending(ticket) {
            Some(other) => stream.follow(&other, ticket.number()),
            None => stream.submit().map(|mut submission| submission.note_follows(ticket)),
        }
    }

    pub(crate) fn is_complete(&self, ticket: Ticket) -> Result<bool> {
        self.pending(ticket).map_or(Ok(true), |stream| stream.is_complete(ticket.number()))
    }

    /// Whether all uses have ended. Every stream is asked, so that each gets its marker now and not behind later work.
    pub(crate) fn are_complete(&self, uses: &Uses) -> Result<bool> {
        uses.conflicts(Access::Write).try_fold(true, |all, ticket| Ok(self.is_complete(ticket)? && all))
    }

    /// A use that is not known to have ended, after asking every stream as [`are_complete`](Self::are_complete) does.
    pub(super) fn first_incomplete(&self, uses: &Uses) -> Option<Ticket> {
        uses.conflicts(Access::Write)
            .filter(|&ticket| !self.is_complete(ticket).unwrap_or(false))
            .reduce(|first, _| first)
    }

    /// Whether an earlier wait or poll has shown all uses to have ended. This locks no stream and calls no driver.
    pub(crate) fn are_known_complete(&self, uses: &Uses) -> bool {
        uses.conflicts(Access::Write).all(|ticket| self.look_at_pending(ticket, |_| ()).is_none())
    }

    pub(super) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        self.pending(ticket).map_or(Ok(()), |stream| stream.wait(ticket.number()))
    }

    /// Blocks until the host may make an `access`.
    pub(crate) fn wait(&self, uses: &Uses, access: Access) -> Result<()> {
        uses.conflicts(access).try_for_each(|ticket| self.wait_for(ticket))
    }

    /// Whether the ticket's stream failed before completing it, so that it never will. This locks no stream.
    pub(crate) fn has_failed(&self, ticket: Ticket) -> bool {
        self.look_at_pending(ticket, |stream| stream.check().is_err()).unwrap_or(false)
    }
}
