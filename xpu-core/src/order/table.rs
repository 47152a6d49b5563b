//! From a ticket to its queue.

use std::sync::Arc;

use super::{Access, Lane, Ticket, Uses};
use crate::{
    Error, Result,
    backend::QueueImpl,
    sync::{Mutex, lock},
    timeline::Track,
};

#[derive(Default)]
pub(crate) struct Lanes(Mutex<Vec<Slot>>);

enum Slot {
    Taken(Arc<Lane>),
    /// Its queue finished at this number and went.
    Free(u64),
}

impl Lanes {
    pub(crate) fn open(&self, driver: Box<dyn QueueImpl>, track: Option<Track>) -> Result<Arc<Lane>> {
        let mut slots = lock(&self.0);
        let free = slots.iter().enumerate().find_map(|(index, slot)| match slot {
            Slot::Free(end) => Some((index, *end)),
            Slot::Taken(_) => None,
        });
        let (index, start) = free.unwrap_or((slots.len(), 0));
        if index == Ticket::LANES {
            return Err(Error::unsupported(format!("an engine has at most {index} queues at a time; drop some")));
        }
        let lane = Arc::new(Lane::new(index, start, driver, track));
        match slots.get_mut(index) {
            Some(slot) => *slot = Slot::Taken(lane.clone()),
            None => slots.push(Slot::Taken(lane.clone())),
        }
        Ok(lane)
    }

    /// Finishes a lane whose queue has gone. A failed one keeps its slot and its driver objects for good.
    pub(crate) fn close(&self, lane: &Arc<Lane>) {
        match lane.finish_for_good() {
            Ok(end) => lock(&self.0)[lane.index] = Slot::Free(end),
            Err(_) => std::mem::forget(lane.clone()),
        }
    }

    /// Calls `look` with the ticket's lane, unless the ticket is known to be complete.
    fn look_at_pending<T>(&self, ticket: Ticket, look: impl FnOnce(&Arc<Lane>) -> T) -> Option<T> {
        match lock(&self.0).get(ticket.lane()) {
            Some(Slot::Taken(lane)) if lane.completed() < ticket.number() => Some(look(lane)),
            _ => None,
        }
    }

    fn pending(&self, ticket: Ticket) -> Option<Arc<Lane>> {
        self.look_at_pending(ticket, Arc::clone)
    }

    /// Makes `lane` wait for a ticket of another lane.
    pub(crate) fn follow(&self, lane: &Lane, ticket: Ticket) -> Result<()> {
        match self.pending(ticket) {
            Some(other) => lane.follow(&other, ticket.number()),
            None => lane.submit().map(|mut submission| submission.note_follows(ticket)),
        }
    }

    pub(crate) fn is_complete(&self, ticket: Ticket) -> Result<bool> {
        self.pending(ticket).map_or(Ok(true), |lane| lane.is_complete(ticket.number()))
    }

    /// Whether all uses have ended. Every lane is asked, so that each gets its marker now and not behind later work.
    pub(crate) fn are_complete(&self, uses: &Uses) -> Result<bool> {
        uses.conflicts(Access::Write).try_fold(true, |all, ticket| Ok(self.is_complete(ticket)? && all))
    }

    /// A use that is not known to have ended, after asking every lane as [`are_complete`](Self::are_complete) does.
    pub(super) fn first_incomplete(&self, uses: &Uses) -> Option<Ticket> {
        uses.conflicts(Access::Write)
            .filter(|&ticket| !self.is_complete(ticket).unwrap_or(false))
            .reduce(|first, _| first)
    }

    /// Whether an earlier wait or poll has shown all uses to have ended. This locks no lane and calls no driver.
    pub(crate) fn are_known_complete(&self, uses: &Uses) -> bool {
        uses.conflicts(Access::Write).all(|ticket| self.look_at_pending(ticket, |_| ()).is_none())
    }

    pub(super) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        self.pending(ticket).map_or(Ok(()), |lane| lane.wait(ticket.number()))
    }

    /// Blocks until the host may make an `access`.
    pub(crate) fn wait(&self, uses: &Uses, access: Access) -> Result<()> {
        uses.conflicts(access).try_for_each(|ticket| self.wait_for(ticket))
    }

    /// Whether the ticket's lane failed before completing it, so that it never will. This locks no lane.
    pub(crate) fn has_failed(&self, ticket: Ticket) -> bool {
        self.look_at_pending(ticket, |lane| lane.check().is_err()).unwrap_or(false)
    }
}
