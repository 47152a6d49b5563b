//! The record of who last used a buffer.

use std::sync::Arc;

use super::{Access, Verdict};

/// A submission's queue and number, in one word. Numbers start at 1, so the zero ticket is always complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

impl Ticket {
    const STREAM_BITS: u32 = 12;
    pub(crate) const STREAMS: usize = 1 << Self::STREAM_BITS;

    #[inline]
    pub(crate) fn new(stream: usize, number: u64) -> Self {
        Self(number << Self::STREAM_BITS | stream as u64)
    }

    /// A ticket that its stream will never reach.
    pub(crate) fn never(stream: usize) -> Self {
        Self::new(stream, u64::MAX >> Self::STREAM_BITS)
    }

    #[inline]
    pub(crate) fn stream(self) -> usize {
        self.0 as usize % Self::STREAMS
    }

    #[inline]
    pub(crate) fn number(self) -> u64 {
        self.0 >> Self::STREAM_BITS
    }
}

/// The last use on one queue, and the number of the last write there.
#[derive(Clone, Copy, Debug, Default)]
struct Use {
    last: Ticket,
    written: u64,
}

/// At most one [`Use`] for each queue. With one queue, `others` stays empty and nothing is allocated.
#[derive(Clone, Debug, Default)]
pub(crate) struct Uses {
    first: Use,
    #[expect(clippy::box_collection, reason = "pools move buffers about, so the common case is kept small")]
    others: Option<Box<Vec<Use>>>,
    /// Set while the bytes may come from a launch that [faulted](super::faults). No method here changes it.
    pub(crate) verdict: Option<Arc<Verdict>>,
}

impl Uses {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.last == Ticket::default()
    }

    fn iter(&self) -> impl Iterator<Item = Use> {
        let others = self.others.iter().flat_map(|others| others.iter().copied());
        (!self.is_empty()).then_some(self.first).into_iter().chain(others)
    }

    /// The tickets that must complete before an `access`.
    pub(crate) fn conflicts(&self, access: Access) -> impl Iterator<Item = Ticket> {
        self.iter().filter_map(move |used| match access {
            Access::Write => Some(used.last),
            Access::Read => (used.written > 0).then(|| Ticket::new(used.last.stream(), used.written)),
        })
    }

    /// Whether no queue but this one has used it.
    #[inline]
    pub(crate) fn only_on(&self, stream: usize) -> bool {
        self.others.is_none() && (self.first.last.stream() == stream || self.is_empty())
    }

    /// Records a use whose queue already waits for all of [`conflicts`](Self::conflicts).
    #[inline]
    pub(crate) fn stamp(&mut self, ticket: Ticket, access: Access) {
        match access {
            Access::Write => (self.first, self.others) = (Use { last: ticket, written: ticket.number() }, None),
            Access::Read => self.add(Use { last: ticket, written: 0 }),
        }
    }

    #[inline]
    pub(crate) fn absorb(&mut self, other: Self) {
        if !other.is_empty() {
            self.add(other.first);
            if let Some(others) = other.others {
                others.into_iter().for_each(|used| self.add(used));
            }
        }
    }

    #[inline]
    fn add(&mut self, new: Use) {
        let latest = |old: Use| Use { last: Ticket(old.last.0.max(new.last.0)), written: old.written.max(new.written) };
        if self.is_empty() || self.first.last.stream() == new.last.stream() {
            self.first = latest(self.first);
            return;
        }
        let others = self.others.get_or_insert_default();
        match others.iter_mut().find(|old| old.last.stream() == new.last.stream()) {
            Some(old) => *old = latest(*old),
            None => others.push(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflicts(uses: &Uses, access: Access) -> Vec<(usize, u64)> {
        uses.conflicts(access).map(|ticket| (ticket.stream(), ticket.number())).collect()
    }

    #[test]
    fn readers_wait_for_the_writer_and_a_writer_for_all() {
        let mut uses = Uses::default();
        uses.stamp(Ticket::new(0, 3), Access::Write);
        uses.stamp(Ticket::new(0, 5), Access::Read);
        uses.stamp(Ticket::new(2, 1), Access::Read);
        assert_eq!(conflicts(&uses, Access::Read), [(0, 3)]);
        assert_eq!(conflicts(&uses, Access::Write), [(0, 5), (2, 1)]);
        uses.stamp(Ticket::new(1, 9), Access::Write);
        assert_eq!(conflicts(&uses, Access::Write), [(1, 9)]);
    }

    #[test]
    fn merging_keeps_the_latest_use_of_each_queue() {
        let (mut left, mut right) = (Uses::default(), Uses::default());
        left.stamp(Ticket::new(0, 7), Access::Read);
        right.stamp(Ticket::new(1, 2), Access::Write);
        right.stamp(Ticket::new(0, 4), Access::Read);
        left.absorb(right);
        assert_eq!(conflicts(&left, Access::Write), [(0, 7), (1, 2)]);
        assert_eq!(conflicts(&left, Access::Read), [(1, 2)]);
    }
}
