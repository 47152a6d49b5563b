//! Many threads apply seeded random operations to vectors and to `Vec`s, which must agree.
//!
//! The threads share some queues and vectors and own others, while one more thread shuts and opens gates and trims the
//! pools. Half of the operations are inside a batch of some queue.
//! `XPU_SOAK_SECONDS` sets the time for each device, `XPU_SOAK_THREADS` the threads and `XPU_SOAK_SEED` the seed.

use std::{
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use fastrand::Rng;
use xpu::{
    DeviceKind, ErrorKind, HostVisible, Kind, MemoryKind, Pod, QueueOptions, Result,
    alloc::Pool,
    bytemuck::{cast_slice, cast_slice_mut},
    prelude::*,
};

use crate::{kernels::Add, support::*};

const SMALL_BYTES: usize = 128 << 10;
/// Enough for a GPU's staged transfers and its fill kernel.
const LARGE_BYTES: usize = 40 << 20;
/// Sorting more would leave the threads working on their models, and the device idle.
const MAX_ALGORITHM_LEN: usize = 1 << 18;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// What the threads compute, beside moving bytes.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Algorithms,
    /// Those, and kernels in Rust, with faults, shaped views and products.
    RustKernels,
}

#[xpu::kernel]
fn look_up(#[item] out: &mut u32, #[item] at: u32, table: &[u32], modulus: u32) {
    *out ^= table[(at % modulus) as usize];
}

/// What all threads share.
struct World {
    queues: Vec<Queue>,
    add: Add,
    work: Work,
    /// The same words in each kind of memory, which nobody writes.
    words: Vec<u32>,
    sources: (UsmVec<u32>, UsmVec<u32, Shared>, UsmVec<u32, Pinned>),
}

/// One thread's view of the world.
struct Actor<'a> {
    world: &'a World,
    own_queue: &'a Queue,
    random: Rng,
}

impl<'a> Actor<'a> {
    fn queue(&mut self) -> &'a Queue {
        self.world.queues.get(self.random.usize(..self.world.queues.len() + 2)).unwrap_or(self.own_queue)
    }

    /// Short lengths are as likely as long ones.
    fn len(&mut self, max: usize) -> usize {
        let shift = self.random.u32(..=max.max(1).ilog2());
        self.random.usize(..=max >> shift)
    }

    fn range(&mut self, len: usize) -> std::ops::Range<usize> {
        let start = if self.random.bool() { 0 } else { self.random.usize(..=len) };
        start..if self.random.bool() { len } else { self.random.usize(start..=len) }
    }

    fn values<T: Pod>(&mut self, len: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); len];
        self.random.fill(cast_slice_mut(&mut values));
        values
    }

    fn source(&mut self) -> UsmSlice<'a, u32> {
        let (device, shared, pinned) = &self.world.sources;
        [device.view(), shared.view(), pinned.view()][self.random.usize(..3)]
    }

    fn fork(&mut self) -> Self {
        Self { random: self.random.fork(), ..*self }
    }

    /// Fills, transfers and copies on a part of a view.
    fn move_bytes<T: Pod + Send>(&mut self, view: UsmSliceMut<'_, T>, model: &mut [T]) -> Result<()> {
        let range = self.range(model.len());
        let (mut view, model) = (view.into_slice(range.clone())?.on(self.queue())?, &mut model[range]);
        match self.random.u8(..6) {
            0 => {
                let value = self.values(1)[0];
                model.fill(value);
                view.fill(value)
            }
            1 => {
                self.random.fill(cast_slice_mut(model));
                view.copy_from_slice(model)
            }
            2 => {
                self.random.fill(cast_slice_mut(model));
                view.copy_from_vec(model.to_vec())
            }
            3 => {
                let (model, words) = (cast_slice_mut::<T, u8>(model), cast_slice::<u32, u8>(&self.world.words));
                let start = self.random.usize(..words.len());
                let len = model.len().min(words.len() - start);
                model[..len].copy_from_slice(&words[start..][..len]);
                view.cast::<u8>()?.slice_mut(..len)?.copy_from(self.source().cast::<u8>()?.slice(start..start + len)?)
            }
            4 => {
                let half = model.len() / 2;
                model.copy_within(..half, half);
                let (front, back) = view.split_at_mut(half)?;
                back.into_slice(..half)?.copy_from(&front)
            }
            _ => agree(&view.to_vec()?, model),
        }
    }

    fn compute(&mut self, mut view: UsmSliceMut<'_, u32>, model: &mut [u32]) -> Result<()> {
        if self.world.work == Work::RustKernels && self.random.u8(..4) > 0 {
            return self.launch(view, model);
        }
        let mut range = self.range(model.len());
        range.end = range.end.min(range.start + MAX_ALGORITHM_LEN);
        let operation = self.random.u8(..6);
        if operation == 0 {
            // Some drivers take a user's kernel only on views that start at a buffer's start.
            let (len, n) = (range.len().min(self.world.words.len()), self.random.u32(..));
            model[..len].iter_mut().zip(&self.world.words).for_each(|(y, x)| *y = y.wrapping_add(*x).wrapping_add(n));
            return self.world.add.run(self.queue(), view.slice_mut(..len)?, self.source().slice(..len)?, n);
        }
        let (mut view, model) = (view.slice_mut(range.clone())?.on(self.queue())?, &mut model[range]);
        match operation {
            1 => agree(&[view.sum()?], &[model.iter().fold(0u32, |sum, x| sum.wrapping_add(*x))]),
            2 => {
                (1..model.len()).for_each(|i| model[i] = model[i].wrapping_add(model[i - 1]));
                view.inclusive_scan()
            }
            3 => {
                model.sort_unstable();
                view.sort()
            }
            4 => {
                let flags = UsmVec::from_vec(self.queue(), model.iter().map(|x| (x % 2) as u8).collect())?;
                let before = UsmVec::from_view(self.queue(), &view)?;
                model.sort_by_key(|x| x % 2 == 0);
                agree(&[view.partition_from(&before, &flags)?], &[model.partition_point(|x| x % 2 == 1)])
            }
            _ => {
                let words = &self.world.words;
                let indices: Vec<u32> = model.iter().map(|x| x % words.len() as u32).collect();
                model.iter_mut().zip(&indices).for_each(|(x, &index)| *x = words[index as usize]);
                view.gather_from(self.source(), &UsmVec::from_slice(self.queue(), &indices)?)
            }
        }
    }

    fn launch(&mut self, view: UsmSliceMut<'_, u32>, model: &mut [u32]) -> Result<()> {
        let (range, queue, words) = (self.range(model.len()), self.queue(), &self.world.words);
        let (mut view, model) = (view.into_slice(range.clone())?.on(queue)?, &mut model[range]);
        let [rows, inner, columns] = [(); 3].map(|()| self.random.usize(2..16));
        let (source, len) = (self.source().on(queue)?, rows * columns);
        match self.random.u8(..4) {
            0 if model.len() >= len => {
                (0..len).for_each(|at| model[at] = words[at % columns * rows + at / columns]);
                view.slice_mut(..len)?
                    .shaped_mut([rows, columns])?
                    .copy_from(source.slice(..len)?.shaped([columns, rows])?.t())
            }
            // A CPU that imitates a GPU's lanes takes a minute to build a product.
            1 if model.len() >= len && !setup().starts_with("ze-") => {
                for (at, sum) in model[..len].iter_mut().enumerate() {
                    let term =
                        |k: usize| words[at / columns * inner + k].wrapping_mul(words[k * columns + at % columns]);
                    *sum = (0..inner).map(term).fold(0, u32::wrapping_add);
                }
                let [a, b] =
                    [[rows, inner], [inner, columns]].map(|shape| source.slice(..shape[0] * shape[1])?.shaped(shape));
                xpu::math::matmul(queue, view.slice_mut(..len)?.shaped_mut([rows, columns])?, a?, b?)
            }
            // A fault spoils its own vector, and what is computed from that. No other thread may be told of it.
            2 => {
                let (mut spoiled, at) =
                    (UsmVec::zeroed(self.own_queue, 3)?, UsmVec::filled(queue, 3, words.len() as u32)?);
                look_up::launch(self.own_queue, &mut spoiled, &at, source, u32::MAX)?;
                refused(spoiled.try_clone()?.to_vec(), ErrorKind::Fault, &["out of range"]);
                Ok(())
            }
            _ => {
                let at = UsmVec::from_view(self.queue(), &view)?;
                model.iter_mut().for_each(|x| *x ^= words[*x as usize % words.len()]);
                look_up::launch(queue, view, &at, source, words.len() as u32)
            }
        }
    }

    fn synchronise(&mut self) -> Result<()> {
        let event = self.queue().event()?;
        match self.random.u8(..5) {
            0 => self.queue().wait_for(&event),
            1 => block_on(event),
            2 => event.is_complete().map(drop),
            3 => self.queue().finish(),
            _ => agree(&self.source().on(self.queue())?.to_vec()?, &self.world.words),
        }
    }
}

#[track_caller]
fn agree<T: Pod>(found: &[T], model: &[T]) -> Result<()> {
    let (found, model) = (cast_slice::<T, u8>(found), cast_slice::<T, u8>(model));
    let first = || found.iter().zip(model).position(|(found, model)| found != model);
    assert!(found == model, "{} bytes for {}, which differ at {:?}", found.len(), model.len(), first());
    Ok(())
}

fn block_on(event: Event) -> Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut event) = (Arc::new(Unpark(thread::current())).into(), pin!(event));
    loop {
        match event.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

/// A vector of any element and kind, beside its model.
trait Subject: Send {
    fn step(&mut self, actor: &mut Actor<'_>) -> Result<()>;
    fn check(&self) -> Result<()>;
}

struct Mirror<T, K> {
    vec: UsmVec<T, K>,
    model: Vec<T>,
    max_len: usize,
    /// What only this kind of memory can do.
    own_step: fn(&mut Self) -> Result<()>,
}

impl<T: Pod + Send, K: Kind> Subject for Mirror<T, K> {
    fn step(&mut self, actor: &mut Actor<'_>) -> Result<()> {
        let Self { vec, model, max_len, .. } = self;
        let (value, len) = (actor.values::<T>(1)[0], actor.len(*max_len));
        let extra = len.min(max_len.saturating_sub(model.len()));
        match actor.random.u8(..26) {
            0 => (vec.resize(len, value)?, model.resize(len, value)).0,
            1 => (*model = actor.values(len), vec.assign(model)?).0,
            2 => (vec.push(value)?, model.push(value)).0,
            3 => agree(vec.pop()?.as_slice(), model.pop().as_slice())?,
            4 => (vec.extend(std::iter::repeat_n(value, extra))?, model.resize(model.len() + extra, value)).0,
            5 => vec.reserve_exact(extra)?,
            6 => vec.shrink_to_fit()?,
            7 => *vec = vec.try_clone()?,
            8 => {
                (*model = actor.values(len), *vec = UsmVec::from_vec_in(actor.queue(), model.clone(), K::default())?).0
            }
            9 => vec.set_queue(actor.queue())?,
            10 => (vec.view_mut().on(&passing_queue(actor)?)?.fill(value)?, model.fill(value)).0,
            11 => {
                let (at, mut partner) = (actor.random.usize(..=model.len()), actor.fork());
                let ((front, back), (model_front, model_back)) = (vec.split_at_mut(at)?, model.split_at_mut(at));
                thread::scope(|scope| {
                    let other = scope.spawn(|| partner.move_bytes(front, model_front));
                    actor.move_bytes(back, model_back).and(other.join().unwrap())
                })?;
            }
            12 | 13 => actor.synchronise()?,
            14 | 15 => (self.own_step)(self)?,
            16..21 if size_of::<T>() == 4 => actor.compute(vec.view_mut().cast()?, cast_slice_mut(model))?,
            _ => actor.move_bytes(vec.view_mut(), model)?,
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        agree(&self.vec.to_vec()?, &self.model)
    }
}

/// A queue that lives for one command.
fn passing_queue(actor: &Actor<'_>) -> Result<Queue> {
    actor.own_queue.engine().create_queue()
}

impl<T: Pod + Send, K: HostVisible> Mirror<T, K> {
    fn reverse_on_host(&mut self) -> Result<()> {
        let elements = self.vec.as_mut_slice()?;
        agree(elements, &self.model)?;
        elements.reverse();
        self.model.reverse();
        Ok(())
    }
}

fn mirror<T: Pod + Send, K: Kind>(
    queue: &Queue,
    max_bytes: usize,
    own_step: fn(&mut Mirror<T, K>) -> Result<()>,
) -> Result<Box<dyn Subject>> {
    let (vec, max_len) = (UsmVec::new_in(queue, K::default())?, max_bytes / size_of::<T>());
    Ok(Box::new(Mirror { vec, model: Vec::new(), max_len, own_step }))
}

fn of_each_kind<T: Pod + Send>(queue: &Queue, device_bytes: usize) -> Result<[Box<dyn Subject>; 3]> {
    Ok([
        mirror::<T, OnDevice>(queue, device_bytes, |mirror| mirror.vec.wait())?,
        mirror::<T, Shared>(queue, SMALL_BYTES, |mirror| mirror.reverse_on_host().and(mirror.vec.prefetch()))?,
        mirror::<T, Pinned>(queue, SMALL_BYTES, Mirror::reverse_on_host)?,
    ])
}

fn subjects(queue: &Queue, device_bytes: usize) -> Result<Vec<Box<dyn Subject>>> {
    Ok(of_each_kind::<u32>(queue, device_bytes)?
        .into_iter()
        .chain(of_each_kind::<[u8; 3]>(queue, SMALL_BYTES)?)
        .collect())
}

/// Gives the number of operations.
fn soak(first: &Queue, work: Work, time: Duration, mut random: Rng) -> Result<usize> {
    let engine = first.engine();
    let words: Vec<u32> = (0..SMALL_BYTES / 4).map(|_| random.u32(..)).collect();
    let world = &World {
        queues: vec![
            first.clone(),
            engine.default_queue()?,
            engine.create_queue_with(&QueueOptions::new().profiling(true))?,
        ],
        add: Add::new(first)?,
        work,
        sources: (
            UsmVec::from_slice(first, &words)?,
            UsmVec::from_slice_in(first, &words, Shared)?,
            UsmVec::from_slice_in(first, &words, Pinned)?,
        ),
        words,
    };
    // The kernels are built before the clock starts.
    let mut actor = Actor { world, own_queue: first, random: random.fork() };
    let (mut vec, mut model) = (UsmVec::from_slice(first, &world.words)?, world.words.clone());
    (0..30).try_for_each(|_| actor.compute(vec.view_mut(), &mut model))?;

    let common: Vec<_> = subjects(first, SMALL_BYTES)?.into_iter().map(Mutex::new).collect();
    let end = Instant::now() + time;
    let work = |index: u64, random: Rng| {
        let is_large = index < 2 && first.device().info().kind() == DeviceKind::Gpu && !setup().starts_with("ze-");
        let own_queue = &engine.create_queue()?;
        let mut own = subjects(own_queue, if is_large { LARGE_BYTES } else { 8 * SMALL_BYTES })?;
        let (mut actor, mut steps) = (Actor { world, own_queue, random }, 0);
        while steps < 20 || Instant::now() < end {
            let (count, batched) = (actor.random.usize(1..8), actor.random.bool().then(|| actor.queue()));
            let mut run = || {
                (0..count).try_for_each(|_| match (actor.random.usize(..own.len()), actor.random.u8(..4)) {
                    (which, 0) => common[which].lock().unwrap().step(&mut actor),
                    (which, _) => own[which].step(&mut actor),
                })
            };
            match batched {
                Some(queue) => queue.batch(run)?,
                None => run()?,
            }
            steps += count;
        }
        own.iter().try_for_each(|subject| subject.check()).map(|()| steps)
    };
    let steps = thread::scope(|scope| {
        let start = |(index, random)| scope.spawn(move || work(index, random));
        let threads: Vec<_> =
            (0..setting("XPU_SOAK_THREADS", 8)).map(|index| (index, random.fork())).map(start).collect();
        while Instant::now() < end {
            let gate = world.queues[random.usize(..world.queues.len())].hold()?;
            thread::sleep(Duration::from_millis(2));
            gate.open()?;
            Pool::of(engine, [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host][random.usize(..3)])?.trim();
            thread::sleep(Duration::from_millis(random.u64(..20)));
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()
    })?;
    common.iter().try_for_each(|subject| subject.lock().unwrap().check()).map(|()| steps)
}

fn soak_each_route(work: Work) {
    let (seed, time) = (setting("XPU_SOAK_SEED", 1), Duration::from_secs(setting("XPU_SOAK_SECONDS", 4)));
    each_threaded_queue(|queue| {
        let steps = soak(queue, work, time / queue.device().memory_routes().len() as u32, Rng::with_seed(seed))?;
        say(&format!("soak on {:?}, seed {seed}: {steps} operations", queue.engine().memory_route()));
        Ok(())
    });
}

#[test]
fn threads_on_shared_and_own_queues_agree_with_vec() {
    soak_each_route(Work::Algorithms);
}

#[test]
fn threads_with_rust_kernels_faults_and_products_agree_with_vec() {
    soak_each_route(Work::RustKernels);
}

/// NVIDIA's OpenCL driver crashes if a sub-buffer is released while its siblings are in use, so xpu must make none there.
#[test]
fn threads_that_share_a_queue_make_scan_and_drop_vectors() {
    let time = Duration::from_secs(setting("XPU_SOAK_SECONDS", 4)) / 10;
    each_threaded_queue(|queue| {
        UsmVec::filled(queue, 1 << 16, 1u32)?.inclusive_scan()?;
        let end = Instant::now() + time;
        on_threads(8, |index| {
            let mut random = Rng::with_seed(index.into());
            loop {
                let len = random.usize(1..1 << 18);
                let mut ones = UsmVec::filled(queue, len, 1u32)?;
                ones.inclusive_scan()?;
                assert_eq!(ones.get(len - 1)? as usize, len);
                if Instant::now() > end {
                    return Ok(());
                }
            }
        })
    });
}
