//! Large transfers through pinned chunks, with several threads copying while the bus runs.
//!
//! A driver stages ordinary memory with one thread, so one core's `memcpy` bounds it. Here each thread has two chunks:
//! it copies one while the bus moves the other. Threads last for one transfer, and chunks for the engine's life.

mod stream;

use std::{
    collections::VecDeque,
    panic,
    sync::{LazyLock, Mutex},
    thread,
};

use xpu_core::{Buffer, ErrorKind, MemoryKind, Queue, Result, Span, SpanMut};

const MIB: usize = 1 << 20;
const CHUNK_BYTES: usize = 4 * MIB;
/// The most threads, over all of an engine's transfers. With the chunk size, this bounds pinned memory.
const MAX_THREADS: usize = 16;

/// How to cut up one transfer. The figures come from sweeps on an H200 with 16 cores: a piece costs about 60 µs in
/// the driver, which threads cannot share, and fewer than four threads gain little.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    threads: usize,
    piece: usize,
}

impl Plan {
    /// `None` where the driver's own call is as fast.
    #[inline]
    pub(crate) fn for_upload(bytes: usize) -> Option<Self> {
        (bytes >= 8 * MIB).then(|| Self::new(bytes))?
    }

    /// `None` where the driver's own call is as fast.
    #[inline]
    pub(crate) fn for_download(bytes: usize) -> Option<Self> {
        (bytes >= 32 * MIB).then(|| Self::new(bytes))?
    }

    fn new(bytes: usize) -> Option<Self> {
        static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
        let threads = (2 * (bytes / MIB).isqrt()).min(MAX_THREADS).min(*CORES);
        (threads >= 4).then_some(Self { threads, piece: if bytes <= 64 * MIB { 2 * MIB } else { CHUNK_BYTES } })
    }
}

type Pair = [Buffer; 2];

#[derive(Default)]
struct Chunks {
    /// Each with the index of its last queue, on which an upload may still read it.
    idle: VecDeque<(usize, Pair)>,
    /// Pairs that exist, or are being allocated.
    count: usize,
}

impl Chunks {
    /// Whether another pair may be allocated, which then counts.
    fn count_one_more(&mut self) -> bool {
        let has_room = self.count < MAX_THREADS;
        self.count += usize::from(has_room);
        has_room
    }
}

/// Pairs that one transfer has taken from its engine.
struct Taken<'a> {
    pairs: Vec<Pair>,
    queue: usize,
    owner: &'a Mutex<Chunks>,
}

impl<'a> Taken<'a> {
    /// Takes up to `wanted` pairs: fewer if other transfers or queues use the rest, or pinned memory is short.
    fn take(queue: &'a Queue, wanted: usize) -> Result<Self> {
        let owner = queue.engine().attachment::<Mutex<Chunks>>();
        let mut taken = Self { pairs: Vec::new(), queue: queue.index(), owner };
        // Polling and allocating may block, so they happen without the lock, which all queues share.
        let idle = lock(owner).idle.len();
        for _ in 0..idle {
            let Some((last_queue, pair)) = (taken.pairs.len() < wanted).then(|| lock(owner).idle.pop_front()).flatten()
            else {
                break;
            };
            // Waiting for another queue's chunk would tie this transfer to that queue's backlog, or to its failure.
            let is_ready = || Result::<_>::Ok(last_queue == taken.queue || pair[0].is_idle()? && pair[1].is_idle()?);
            match is_ready() {
                Ok(true) => taken.pairs.push(pair),
                Ok(false) => lock(owner).idle.push_back((last_queue, pair)),
                Err(_) => lock(owner).count -= 1,
            }
        }
        while taken.pairs.len() < wanted && lock(owner).count_one_more() {
            let chunk = || Buffer::new(queue, MemoryKind::Host, CHUNK_BYTES);
            match chunk().and_then(|first| Ok([first, chunk()?])).inspect_err(|_| lock(owner).count -= 1) {
                Ok(pair) => taken.pairs.push(pair),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => break,
                Err(error) => return Err(error),
            }
        }
        Ok(taken)
    }

    /// Runs `work` once for each pair, on a thread of its own. If a thread cannot start, the others do its share.
    fn share(&mut self, work: impl Fn(&mut Pair) -> Result<()> + Sync) -> Result<()> {
        let Some((own, others)) = self.pairs.split_first_mut() else { return Ok(()) };
        let outcome = thread::scope(|scope| {
            let spawn =
                |pair| thread::Builder::new().name("xpu-staging".into()).spawn_scoped(scope, || work(pair)).ok();
            let threads: Vec<_> = others.iter_mut().filter_map(spawn).collect();
            let own = work(own);
            let joined = threads.into_iter().map(|thread| thread.join().unwrap_or_else(|p| panic::resume_unwind(p)));
            joined.fold(own, Result::and)
        });
        if outcome.is_err() {
            // A chunk of a failed queue would fail every later transfer.
            lock(self.owner).count -= self.pairs.len();
            self.pairs.clear();
        }
        outcome
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        lock(self.owner).idle.extend(self.pairs.drain(..).map(|pair| (self.queue, pair)));
    }
}

/// Returns once all of `source` is in pinned memory. The last pieces may still be on the bus.
pub(crate) fn upload(queue: &Queue, target: SpanMut<'_>, source: &[u8], plan: Plan) -> Result<()> {
    let mut taken = Taken::take(queue, plan.threads)?;
    if taken.pairs.is_empty() {
        return queue.write(target, source);
    }
    let mut rest = target;
    let pieces = Mutex::new(source.chunks(plan.piece).map(|bytes| {
        let (piece, after) = std::mem::take(&mut rest).split_at(bytes.len())?;
        rest = after;
        Result::<_>::Ok((piece, bytes))
    }));
    let next = || lock(&pieces).next().transpose();
    taken.share(|pair| {
        while let Some((piece, bytes)) = next()? {
            pair.swap(0, 1);
            let chunk = &mut pair[0];
            stream::copy(&mut chunk.host_bytes()?[..bytes.len()], bytes);
            queue.copy(piece, chunk.span().truncated(bytes.len()))?;
            // Without a marker here, the wait for this chunk would include every piece enqueued by then.
            queue.event()?;
        }
        Ok(())
    })
}

pub(crate) fn download(queue: &Queue, target: &mut [u8], source: Span<'_>, plan: Plan) -> Result<()> {
    // The source must report its fault itself, before the chunks can inherit it.
    source.check()?;
    let mut taken = Taken::take(queue, plan.threads)?;
    if taken.pairs.is_empty() {
        return queue.read(target, source);
    }
    let pieces = Mutex::new((0..).step_by(plan.piece).zip(target.chunks_mut(plan.piece)));
    let request = |chunk: &mut Buffer| {
        let Some((start, bytes)) = lock(&pieces).next() else { return Ok(None) };
        queue.copy(chunk.span_mut().truncated(bytes.len()), source.slice(start..start + bytes.len())?)?;
        queue.event().map(|_| Some(bytes))
    };
    taken.share(|pair| {
        let mut arriving = request(&mut pair[0])?;
        while let Some(bytes) = arriving {
            arriving = request(&mut pair[1])?;
            stream::copy(bytes, &pair[0].host_bytes()?[..bytes.len()]);
            pair.swap(0, 1);
        }
        Ok(())
    })
}

/// No thread leaves these values half changed, so a panic elsewhere does not spoil them.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn staged_bytes_arrive_whole_and_the_chunks_are_reused() {
        // oclgrind takes calls from one thread only.
        let threads = if std::env::var("XPU_TEST_DRIVER").as_deref() == Ok("oclgrind") { 1 } else { 3 };
        for queue in crate::test_queues() {
            for len in [1, 4096, 100_003] {
                let (plan, source) = (Plan { threads, piece: 4096 }, (0..len).map(|i| (i % 251) as u8));
                let (source, mut back): (Vec<u8>, _) = (source.collect(), vec![0; len]);
                let mut buffer = Buffer::new(&queue, MemoryKind::Device, len + 5).unwrap();
                upload(&queue, buffer.span_mut().slice(5..len + 5).unwrap(), &source, plan).unwrap();
                download(&queue, &mut back, buffer.span().slice(5..len + 5).unwrap(), plan).unwrap();
                assert!(back == source, "{queue:?}, {len} bytes");
            }
            assert_eq!(lock(queue.engine().attachment::<Mutex<Chunks>>()).count, threads);
        }
    }

    #[test]
    fn a_stalled_queues_chunks_hold_up_no_other_queue() {
        let engine = xpu_core::host::device().open().unwrap();
        let [stalled, free] = [(); 2].map(|()| engine.create_queue().unwrap());
        let [mut first, mut second] = [&stalled, &free].map(|queue| Buffer::new(queue, MemoryKind::Device, 3).unwrap());
        let (plan, mut back) = (Plan { threads: 1, piece: 2 }, [0; 3]);
        // New chunks are zeroed on their queue, so they are made before it stalls.
        download(&stalled, &mut back, first.span(), plan).unwrap();
        let _gate = stalled.hold().unwrap();
        upload(&stalled, first.span_mut(), b"abc", plan).unwrap();
        upload(&free, second.span_mut(), b"xyz", plan).unwrap();
        download(&free, &mut back, second.span(), plan).unwrap();
        assert_eq!(&back, b"xyz");
    }

    #[test]
    fn chunks_are_bounded_and_a_transfer_that_gets_none_goes_direct() {
        let queue = xpu_core::host::device().open().unwrap().create_queue().unwrap();
        let all = Taken::take(&queue, 1000).unwrap();
        assert_eq!(all.pairs.len(), MAX_THREADS);
        let (mut buffer, mut back) = (Buffer::new(&queue, MemoryKind::Device, 3).unwrap(), [0; 3]);
        upload(&queue, buffer.span_mut(), b"abc", Plan { threads: 2, piece: 1 }).unwrap();
        download(&queue, &mut back, buffer.span(), Plan { threads: 2, piece: 1 }).unwrap();
        assert_eq!(&back, b"abc");
    }
}
