//! The out-of-memory error. It gives the arena's figures and the most likely cause, so that a user knows what to
//! change.

use xpu_core::{Error, ErrorKind};

use super::{Arena, shard::Shard};
use crate::statistics::size;

impl Arena {
    /// Counts a failed request of `bytes` bytes, and explains it if it failed for lack of room.
    #[cold]
    pub(super) fn failure(&self, own: &Shard, bytes: usize, cause: Error) -> Error {
        let mut all = self.all_shards();
        all.ledger.failures += 1;
        if cause.kind() != ErrorKind::OutOfMemory {
            return cause;
        }
        let (in_use, reserved, largest_free) = (all.in_use(), all.reserved(), all.largest_free());
        let own = all.state(own);
        let free_in_own = own.heap.reserved() - own.counters.in_use;
        drop(all);

        let (free, capacity) = (reserved - in_use, self.policy.capacity);
        let fits_beside_reserved = self.policy.limit.is_none_or(|limit| reserved.saturating_add(bytes) <= limit);
        let reason = if bytes > capacity.min(self.max_allocation) {
            "the request alone is too large".into()
        } else if in_use + bytes > capacity {
            "live blocks leave too little room".into()
        } else if fits_beside_reserved && free < bytes {
            "the driver has no more, so other pools or programs hold the rest".into()
        } else if free_in_own < free / 2 {
            format!("the bytes would fit, but other queues' blocks pin {} of free memory", size(free - free_in_own))
        } else {
            format!("the bytes would fit, but the free {} is in fragments between live blocks", size(free))
        };
        let limit = self.policy.limit.map_or_else(|| "no limit".into(), |limit| format!("limit {}", size(limit)));
        let [asked, in_use, reserved, largest_free] = [bytes, in_use, reserved, largest_free].map(size);
        let error = cause.context(format_args!(
            "out of memory on {}: asked for {asked}; {in_use} in use, {reserved} reserved, {limit}, \
             largest free block {largest_free}; {reason}",
            self.device.id()
        ));
        log::info!("{error}");
        error
    }
}
