//! A device that runs nothing, and notes each pair of commands that a real one could run at once to their harm.

use std::{any::Any, ops::Range, ptr, sync::Arc};

use loom::sync::Mutex;
use xpu_core::{
    Backend, BackendId, DeviceInfo, DeviceKind, Engine, MemoryKind, MemoryRoute, NativeMemory, Result,
    backend::{
        DeviceImpl, DeviceInfoBuilder, EngineImpl, Enqueued, EventImpl, HostAccess, MemoryImpl, Place, QueueImpl,
        Region,
    },
};

/// A number of commands for each queue.
#[derive(Clone, Copy, Default)]
struct Clock([u64; 4]);

impl Clock {
    fn join(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = other.max(*own));
    }
}

struct Access {
    queue: usize,
    number: u64,
    bytes: Range<usize>,
    writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// A command ends only when the host blocks for it.
    Lazy,
    /// It has also ended whenever the host asks.
    Quick,
    /// Lazy, and no queue waits for another. This shows that the checks can fail.
    Disorderly,
}

#[derive(Default)]
struct State {
    /// For each queue, what ends before its next command starts.
    queues: Vec<Clock>,
    ended: Clock,
    accesses: Vec<Access>,
    next_address: usize,
    live_bytes: usize,
    races: usize,
}

impl State {
    fn conflicts(&self, mut ended: Clock, bytes: &Range<usize>, writes: bool) -> usize {
        ended.join(self.ended);
        let pending = self.accesses.iter().filter(|access| access.number > ended.0[access.queue]);
        pending
            .filter(|old| (writes || old.writes) && old.bytes.start < bytes.end && bytes.start < old.bytes.end)
            .count()
    }
}

/// Its lock is loom's, so threads may change places at every driver call.
#[derive(Clone)]
pub(crate) struct Device(Arc<Mutex<State>>, Pace);

impl Device {
    pub(crate) fn open(pace: Pace) -> (Self, Engine) {
        let device = Self(Arc::new(Mutex::new(State { next_address: 1 << 20, ..State::default() })), pace);
        let boxed: Box<dyn DeviceImpl> = Box::new(device.clone());
        (device, Backend::new(BackendId::new("model"), [Ok(boxed)]).devices()[0].open().unwrap())
    }

    fn with<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        call(&mut self.0.lock().unwrap())
    }

    /// A write by the host, or a free.
    pub(crate) fn touch_from_host(&self, bytes: Range<usize>) {
        self.with(|state| state.races += state.conflicts(Clock::default(), &bytes, true));
    }

    pub(crate) fn races(&self) -> usize {
        self.with(|state| state.races)
    }

    pub(crate) fn live_bytes(&self) -> usize {
        self.with(|state| state.live_bytes)
    }
}

impl DeviceImpl for Device {
    fn info(&self) -> DeviceInfo {
        DeviceInfoBuilder::new("Model", DeviceKind::Accelerator).build()
    }

    fn open(&self, _: MemoryRoute) -> Result<Box<dyn EngineImpl>> {
        Ok(Box::new(self.clone()))
    }
}

// SAFETY: the memory is only numbers, which nothing dereferences.
unsafe impl EngineImpl for Device {
    fn create_queue(&self, _: bool) -> Result<Box<dyn QueueImpl>> {
        self.with(|state| {
            state.queues.push(Clock::default());
            Ok(Box::new(Queue(self.clone(), state.queues.len() - 1)) as _)
        })
    }

    fn allocate(&self, _: MemoryKind, len: usize) -> Result<Box<dyn MemoryImpl>> {
        self.with(|state| {
            let start = state.next_address;
            state.next_address += len.next_multiple_of(self.alignment());
            state.live_bytes += len;
            Ok(Box::new(Memory(self.clone(), start..start + len)) as _)
        })
    }

    fn max_allocation(&self) -> usize {
        1 << 30
    }

    fn alignment(&self) -> usize {
        256
    }

    fn can_split(&self, _: MemoryKind) -> bool {
        true
    }
}

struct Memory(Device, Range<usize>);

// SAFETY: it gives no host address.
unsafe impl MemoryImpl for Memory {
    fn native(&self) -> NativeMemory {
        NativeMemory::Pointer(ptr::without_provenance_mut(self.1.start))
    }

    fn host_access(&self) -> HostAccess {
        HostAccess::None
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.0.touch_from_host(self.1.clone());
        self.0.with(|state| state.live_bytes -= self.1.len());
    }
}

struct Queue(Device, usize);

impl Queue {
    /// The first place is written, and any other read.
    fn command(&self, places: &[Place<'_>], len: usize) -> Enqueued {
        let Self(device, queue) = self;
        device.with(|state| {
            let before = state.queues[*queue];
            state.queues[*queue].0[*queue] += 1;
            for (position, place) in places.iter().enumerate() {
                let Place::Region(region) = place else { continue };
                let start = region.memory::<Memory>()?.1.start + region.offset();
                // Uses are ordered for whole buffers, and no buffer is smaller than the alignment.
                let (bytes, writes) = (start / 256 * 256..(start + len).next_multiple_of(256), position == 0);
                state.races += state.conflicts(before, &bytes, writes);
                state.accesses.push(Access { queue: *queue, number: before.0[*queue] + 1, bytes, writes });
            }
            Ok(None)
        })
    }

    fn end(&self) -> Marker {
        Marker(self.0.clone(), self.0.with(|state| state.queues[self.1]))
    }
}

// SAFETY: no command touches memory.
unsafe impl QueueImpl for Queue {
    fn is_profiling(&self) -> bool {
        false
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, _: &[u8]) -> Enqueued {
        self.command(&[Place::Region(target)], len)
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        self.command(&[target, source], len)
    }

    /// A migration may overlap no other use.
    unsafe fn prefetch(&self, target: Region<'_>, len: usize) -> Result<()> {
        self.command(&[Place::Region(target)], len).map(drop)
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(self.end()))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let Marker(_, clock) = (event as &dyn Any).downcast_ref().unwrap();
        if self.0.1 != Pace::Disorderly {
            self.0.with(|state| state.queues[self.1].join(*clock));
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.end().wait()
    }
}

struct Marker(Device, Clock);

// SAFETY: no command touches memory.
unsafe impl EventImpl for Marker {
    fn is_complete(&self) -> Result<bool> {
        if self.0.1 == Pace::Quick {
            self.wait()?;
        }
        Ok(self.0.with(|state| self.1.0.iter().zip(state.ended.0).all(|(&wanted, ended)| wanted <= ended)))
    }

    fn wait(&self) -> Result<()> {
        self.0.with(|state| state.ended.join(self.1));
        Ok(())
    }
}
