//! The memory through which a launch's work-groups [look back](crate::Lanes::look_back).
//!
//! To clear it for each launch would take a command, which is a third of the time of a short scan. So each queue keeps its own, and
//! each launch marks what it writes there with a tag that no earlier one has used.

use std::{collections::BTreeMap, sync::Mutex};

use xpu_core::{Buffer, MemoryKind, Queue, Result, internal::lock};

/// Enough for 2^25 elements of most scans.
const MIN_BYTES: usize = 128 << 10;

pub(super) struct Carries {
    pub(super) slots: Buffer,
    pub(super) tag: u32,
}

/// Those that no launch is being enqueued with, by the index of their queue.
#[derive(Default)]
struct Idle(Mutex<BTreeMap<usize, Vec<Carries>>>);

impl Carries {
    /// At least so many slots, with a new tag.
    pub(super) fn take(queue: &Queue, slots: usize) -> Result<Self> {
        let bytes = slots.saturating_mul(size_of::<u64>());
        let idle = lock(&queue.engine().attachment::<Idle>().0).get_mut(&queue.index()).and_then(Vec::pop);
        match idle {
            Some(Self { slots, tag }) if slots.len() >= bytes && tag < u32::MAX => Ok(Self { slots, tag: tag + 1 }),
            _ => {
                Ok(Self { slots: Buffer::new(queue, MemoryKind::Device, (bytes + bytes / 2).max(MIN_BYTES))?, tag: 1 })
            }
        }
    }

    /// Only for those of a launch that has been enqueued whole, since its last work-group resets the count of turns.
    pub(super) fn give_back(self, queue: &Queue) {
        lock(&queue.engine().attachment::<Idle>().0).entry(queue.index()).or_default().push(self);
    }
}
