//! What a pool asks about a free buffer. A pool's locks are spin locks, so these calls lock no queue and call no driver.

use std::{fmt, sync::Arc};

use crate::{
    Buffer,
    context::Context,
    order::{Access, Uses, some_stream_has_failed},
};

/// The uses that a buffer had at one moment, which can be polled after the pool's lock has been released.
pub struct LastUses {
    uses: Uses,
    context: Arc<Context>,
}

impl LastUses {
    /// Asks the queues whether the uses have ended. If so, [`Recycling::is_known_idle`] then says so too.
    pub fn poll(&self) -> bool {
        self.context.order.streams.are_complete(&self.uses).unwrap_or(false)
    }
}

impl fmt::Debug for LastUses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uses.fmt(f)
    }
}

/// What a pool may ask of a buffer while it holds its lock.
pub trait Recycling {
    /// A copy of its record of uses.
    fn last_uses(&self) -> LastUses;

    /// Whether an earlier wait or poll has shown it to be idle.
    fn is_known_idle(&self) -> bool;

    /// Whether any buffer of the process may be [lost](Self::is_lost). This costs no more than reading a flag.
    #[inline]
    fn may_be_lost() -> bool {
        some_stream_has_failed()
    }

    /// Whether a queue failed while it was using this memory, so that every later use would fail too.
    fn is_lost(&self) -> bool;
}

#[doc(hidden)]
impl Recycling for Buffer {
    fn last_uses(&self) -> LastUses {
        LastUses { uses: self.uses().clone(), context: self.context().clone() }
    }

    fn is_known_idle(&self) -> bool {
        self.context().order.streams.are_known_complete(&self.uses())
    }

    fn is_lost(&self) -> bool {
        self.uses().conflicts(Access::Write).any(|ticket| self.context().order.streams.has_failed(ticket))
    }
}
