//! Commands as jobs for a worker thread.

use std::{
    any::Any,
    sync::{Arc, LazyLock, OnceLock},
    time::Instant,
};

use smallvec::SmallVec;

use super::{HostKernel, function::HostArg, memory::Address, worker::Worker};
use crate::{
    BackendId, DeviceTimes, Error, NdRange, Result,
    backend::{Enqueued, EventImpl, GateImpl, KernelImpl, Place, QueueImpl, RawArg, Region},
};

/// A fill or a copy of so many bytes is brief.
const BRIEF_BYTES: usize = 64 << 10;

pub(super) struct HostQueue {
    worker: Arc<Worker>,
    profiling: bool,
}

impl HostQueue {
    pub(super) fn new(profiling: bool) -> Result<Self> {
        Ok(Self { worker: Worker::start()?, profiling })
    }

    /// A brief command runs at once if the queue is idle, which takes less long than to hand it over.
    fn run_or_enqueue(&self, is_brief: bool, command: impl FnOnce() + Send + 'static) -> Enqueued {
        let left = if is_brief && !self.profiling { self.worker.run_if_idle(command) } else { Some(command) };
        left.map_or(Ok(None), |command| self.enqueue(command))
    }

    fn enqueue(&self, command: impl FnOnce() + Send + 'static) -> Enqueued {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        let times = self.profiling.then(|| Arc::new(OnceLock::new()));
        let slot = times.clone();
        let count = self.worker.push(Box::new(move || {
            let start = slot.as_ref().map(|_| ORIGIN.elapsed());
            command();
            if let Some((slot, start)) = slot.zip(start) {
                slot.get_or_init(|| DeviceTimes::new(start, ORIGIN.elapsed()));
            }
            Ok(())
        }));
        Ok(times.map(|times| Arc::new(HostEvent { worker: self.worker.clone(), count, times: Some(times) }) as _))
    }
}

// SAFETY: the jobs run one at a time and in order, and the worker's lock orders their writes with every wait.
unsafe impl QueueImpl for HostQueue {
    fn is_profiling(&self) -> bool {
        self.profiling
    }

    fn fill_width(&self) -> usize {
        128
    }

    fn wait_for_room(&self) {
        self.worker.wait_for_room();
    }

    unsafe fn fill(&self, target: Region<'_>, len: usize, pattern: &[u8]) -> Enqueued {
        /// The copies' source stays this small, and so in the cache.
        const MAX_STEP: usize = 16 << 10;
        let (target, pattern) = (Address::of(target)?, SmallVec::<[u8; 128]>::from(pattern));
        // SAFETY: the caller keeps `len` bytes alive, a multiple of the pattern. No step is longer than what is filled.
        self.run_or_enqueue(len <= BRIEF_BYTES, move || unsafe {
            let (start, mut filled) = (target.get(), pattern.len());
            start.copy_from_nonoverlapping(pattern.as_ptr(), filled);
            while filled < len {
                let step = filled.min(MAX_STEP).min(len - filled);
                start.add(filled).copy_from_nonoverlapping(start, step);
                filled += step;
            }
        })
    }

    unsafe fn copy(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Enqueued {
        let (target, source) = (Address::at(target)?, Address::at(source)?);
        // SAFETY: the caller keeps both ranges alive, and they do not overlap.
        self.run_or_enqueue(len <= BRIEF_BYTES, move || unsafe {
            target.get().copy_from_nonoverlapping(source.get(), len)
        })
    }

    unsafe fn copy_and_wait(&self, target: Place<'_>, source: Place<'_>, len: usize) -> Result<()> {
        self.finish()?;
        // SAFETY: as in `copy`, and earlier commands have ended. Copying here spares two thread switches.
        unsafe { Address::at(target)?.get().copy_from_nonoverlapping(Address::at(source)?.get(), len) };
        Ok(())
    }

    unsafe fn launch(&self, kernel: &mut dyn KernelImpl, range: &NdRange, args: &[RawArg<'_>]) -> Enqueued {
        let kernel = (kernel as &mut dyn Any)
            .downcast_ref::<HostKernel>()
            .ok_or_else(|| Error::foreign("kernel", BackendId::HOST))?
            .clone();
        let (range, raw, mut args) = (*range, args, Vec::with_capacity(args.len()));
        for arg in raw {
            args.push(HostArg::new(arg)?);
        }
        // SAFETY: core checked the arguments against this kernel's parameters, and stamped their memory.
        self.run_or_enqueue(kernel.is_brief(&range), move || unsafe { kernel.call(&range, &args) })
    }

    fn marker(&self) -> Result<Arc<dyn EventImpl>> {
        Ok(Arc::new(HostEvent { worker: self.worker.clone(), count: self.worker.pushed(), times: None }))
    }

    fn wait_for(&self, event: &dyn EventImpl) -> Result<()> {
        let event = (event as &dyn Any)
            .downcast_ref::<HostEvent>()
            .ok_or_else(|| Error::foreign("event", BackendId::HOST))?
            .clone();
        self.worker.push(Box::new(move || event.wait()));
        Ok(())
    }

    fn hold(&self) -> Result<Arc<dyn GateImpl>> {
        let gate = Arc::new(HostGate(OnceLock::new()));
        let awaited = gate.clone();
        self.worker.push(Box::new(move || {
            awaited.0.wait();
            Ok(())
        }));
        Ok(gate)
    }

    fn finish(&self) -> Result<()> {
        self.worker.wait(self.worker.pushed())
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        self.worker.close();
    }
}

#[derive(Clone)]
struct HostEvent {
    worker: Arc<Worker>,
    count: u64,
    times: Option<Arc<OnceLock<DeviceTimes>>>,
}

// SAFETY: the worker counts a job only after it has run, under the lock that these calls take.
unsafe impl EventImpl for HostEvent {
    fn is_complete(&self) -> Result<bool> {
        self.worker.has_done(self.count)
    }

    fn wait(&self) -> Result<()> {
        self.worker.wait(self.count)
    }

    fn times(&self) -> Result<DeviceTimes> {
        let times = self.times.as_ref().and_then(|times| times.get().copied());
        times.ok_or_else(|| Error::invalid("the command was not timed"))
    }
}

struct HostGate(OnceLock<()>);

impl GateImpl for HostGate {
    fn open(&self) -> Result<()> {
        self.0.get_or_init(|| ());
        Ok(())
    }
}
