//! Keeps memory that a failed queue was using away from everyone else.
//!
//! Such a range has a ticket that will never complete, so any command on it would fail. Merging would pass that ticket
//! on to its neighbours. It therefore stays out of the bins, until it can go back to core, which leaks it.

use std::collections::HashSet;

use xpu_core::{Buffer, internal::Recycling};

use super::heap::{Heap, NodeId, Range};

impl Heap {
    /// Frees a range, but sets it or its neighbours aside if they are lost.
    #[cold]
    pub(super) fn free_unless_lost(&mut self, range: Range) {
        for id in [self[range.id].lower, self[range.id].upper] {
            if self[id].free && self[id].buffer().is_some_and(Buffer::is_lost) {
                let neighbour = self.take(id, self[id].len);
                self.lost.extend(neighbour);
            }
        }
        if range.is_lost() {
            self.lost.push(range);
        } else {
            self.merge(range);
        }
    }

    /// Makes empty segments of those that have lost ranges but no block, for the caller to release. The cache must have
    /// been merged.
    pub(super) fn empty_lost_segments(&mut self) {
        let lost: HashSet<NodeId> = self.lost.iter().map(|range| range.id).collect();
        let is_unused = |id: NodeId| self[id].free || lost.contains(&id) || self[id].is_hole;
        let has_no_block = |id: &NodeId| self.downwards(*id).chain(self.upwards(*id)).all(is_unused);
        let mergeable: HashSet<NodeId> = lost.iter().copied().filter(has_no_block).collect();
        for range in self.lost.extract_if(.., |range| mergeable.contains(&range.id)).collect::<Vec<_>>() {
            self.merge(range);
        }
    }

    /// Merges lost ranges like any others, so that their segments can be released. Only for a heap whose arena has
    /// gone.
    pub(super) fn merge_all_lost(&mut self) {
        for range in std::mem::take(&mut self.lost) {
            self.merge(range);
        }
    }
}
