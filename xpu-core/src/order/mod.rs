//! Tickets: how an engine knows what a device may still touch.
//!
//! A queue is in order, so one counter says how far it has come. Each submission takes the next number, its ticket,
//! and stamps it on the buffers that it uses. Driver events are made only when someone needs to wait or to ask.
//!
//! Locks nest in this order: the deferred list, the table of lanes, one lane, then one buffer's or kernel's uses.

mod deferred;
mod lane;
mod table;
mod uses;

pub(crate) use lane::{Command, Lane, Submission, Timed};
pub(crate) use uses::{Access, Ticket, Uses};

/// All the ordering state of one engine.
#[derive(Default)]
pub(crate) struct WorkOrder {
    deferred: deferred::Deferred,
    pub(crate) lanes: table::Lanes,
}
