//! Knows which released sub-buffers the driver has not destroyed yet.
//!
//! NVIDIA's driver crashes if such a sub-buffer is destroyed after one that overlaps it was made. Waiting for the queues
//! that use it is not enough, because the driver's thread lets go of a command's buffers some time after it has ended.
//! Only a destructor callback tells the truth.

use std::{
    ffi::c_void,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use cl3::ext::cl_mem;
use xpu_core::sync::lock;

use crate::{
    handle::{ClMem, Handle},
    loader::run,
};

/// The callback comes just before the destruction, so the driver's thread is given this long to finish it.
const GRACE: Duration = Duration::from_micros(200);

/// The end of one sub-buffer.
pub(crate) struct Departure {
    released_by: ThreadId,
    gone_at: OnceLock<Instant>,
}

impl Departure {
    fn new() -> Arc<Self> {
        Arc::new(Self { released_by: thread::current().id(), gone_at: OnceLock::new() })
    }

    /// Call this just before the calling thread releases `buffer`. A driver that refuses leaves nothing to wait for.
    pub(crate) fn of(buffer: &Handle<ClMem>) -> Arc<Self> {
        unsafe extern "C" fn destroyed(_: cl_mem, departure: *mut c_void) {
            // SAFETY: this is the reference that was leaked below, and it is taken back once.
            unsafe { Arc::from_raw(departure.cast::<Departure>()) }.note_destruction();
        }
        let departure = Self::new();
        let data = Arc::into_raw(departure.clone()).cast_mut().cast();
        // SAFETY: the buffer is live. The callback calls no OpenCL function, and runs here only if the driver refused it.
        unsafe {
            if run!(clSetMemObjectDestructorCallback(buffer.get(), Some(destroyed), data)).is_err() {
                destroyed(buffer.get(), data);
            }
        }
        departure
    }

    pub(crate) fn note_destruction(&self) {
        let grace = if thread::current().id() == self.released_by { Duration::ZERO } else { GRACE };
        self.gone_at.get_or_init(|| Instant::now() + grace);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.gone_at.get().is_some_and(|&gone_at| gone_at <= Instant::now())
    }

    /// Gives whether it was over in time.
    pub(crate) fn wait(&self, at_most: Duration) -> bool {
        let start = Instant::now();
        while !self.is_over() && start.elapsed() < at_most {
            thread::sleep(GRACE / 4);
        }
        self.is_over()
    }
}

struct Released {
    parent: usize,
    bytes: Range<usize>,
    departure: Arc<Departure>,
}

/// One context's released sub-buffers.
#[derive(Default)]
pub(crate) struct Lingering(Mutex<Vec<Released>>);

impl Lingering {
    fn remaining(&self) -> MutexGuard<'_, Vec<Released>> {
        let mut all = lock(&self.0);
        all.retain(|released| !released.departure.is_over());
        all
    }

    pub(crate) fn add(&self, parent: cl_mem, bytes: Range<usize>, departure: Arc<Departure>) {
        self.remaining().push(Released { parent: parent.addr(), bytes, departure });
    }

    /// Those that still cover any of these bytes of `parent`.
    pub(crate) fn overlapping(&self, parent: cl_mem, bytes: &Range<usize>) -> Vec<Arc<Departure>> {
        let overlaps = |released: &&Released| {
            released.parent == parent.addr() && released.bytes.start < bytes.end && bytes.start < released.bytes.end
        };
        self.remaining().iter().filter(overlaps).map(|released| released.departure.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::without_provenance_mut as handle;

    use super::*;

    #[test]
    fn a_sub_buffer_is_in_the_way_of_its_own_bytes_until_it_is_destroyed() {
        let (lingering, departure) = (Lingering::default(), Departure::new());
        lingering.add(handle(8), 512..1024, departure.clone());
        let in_the_way = |parent, bytes| lingering.overlapping(handle(parent), &bytes).len();
        assert_eq!([0..513, 1023..2048, 600..700].map(|bytes| in_the_way(8, bytes)), [1; 3]);
        assert_eq!([in_the_way(8, 0..512), in_the_way(8, 1024..2048), in_the_way(16, 512..1024)], [0; 3]);
        assert!(!departure.wait(GRACE));
        thread::scope(|scope| {
            scope.spawn(|| departure.note_destruction());
            assert!(departure.wait(Duration::MAX));
            assert_eq!(in_the_way(8, 512..1024), 0);
        });
    }
}
