//! What is run while calls fail. Each step that fails is tried once more, and the results are still checked, so a
//! failed step must have changed nothing.

use std::thread;

use xpu::{
    BackendId, Binary, Buffer, EngineOptions, Error, ErrorKind, MemoryKind, MemoryRoute, QueueOptions, Result,
    alloc::{Direct, Pool},
    prelude::*,
};

use crate::driver::Driver;

const SOURCE: &str =
    "kernel void add(global uint* y, global const uint* x, uint n) { size_t i = get_global_id(0); y[i] += x[i] + n; }";
/// The stand-in for CUDA has no compiler and runs no kernel, so there `add` changes nothing.
const IDLE_PTX: &str = ".version 7.0 .entry add(.param .u64 y, .param .u64 x, .param .u32 n) { ret; }";
const LEN: usize = 256;
const TABLE: [u32; 6] = [10, 11, 12, 13, 14, 15];

#[derive(Default)]
pub(crate) struct Run {
    pub(crate) errors: Vec<Error>,
    /// The only allocation of an odd size is known to be idle, so not even a poisoned queue may keep it.
    pub(crate) odd_buffer_is_idle: bool,
    /// The failed call was one of those that send a gate's or a batch's commands to the driver. Their own calls have long returned,
    /// so that fails their queue.
    pub(crate) failed_behind_gate: bool,
    /// Its programs come from the disk cache.
    pub(crate) loads_programs: bool,
}

/// Tries a step a second time if it fails.
macro_rules! step {
    ($run:ident, $step:expr) => {
        match $step {
            Ok(value) => value,
            Err(error) => {
                $run.errors.push(error);
                $step?
            }
        }
    };
}

pub(crate) fn compile(engine: &Engine) -> Result<Binary> {
    engine.build(Source::from(SOURCE).ptx(IDLE_PTX))?.binary()
}

fn add<'a>(kernel: &Kernel, queue: &Queue, y: UsmSliceMut<'a, u32>, x: UsmSlice<'a, u32>, n: u32) -> Result<()> {
    assert_eq!(y.len(), x.len());
    // SAFETY: item `i` touches element `i` of each, and both have as many as there are items.
    unsafe { kernel.launch(queue, y.len(), (y, x, n)) }
}

#[xpu::kernel]
fn turn(#[item] out: &mut u32, #[index] [y, x]: [usize; 2], table: &NdSlice<u32, 2>) {
    *out = table[[x, y]];
}

impl Run {
    /// Builds from source and exports a binary. A compiler is slow, so this is kept apart and short.
    pub(crate) fn build(&mut self, device: &Device) -> Result<()> {
        let engine = step!(self, device.open());
        let program = step!(self, engine.build(Source::from(SOURCE).ptx(IDLE_PTX).uncached()));
        assert_eq!(program.kernel_names(), ["add"]);
        assert!(!step!(self, program.binary()).native().is_empty());
        Ok(())
    }

    /// Kernels in Rust, which are built meanwhile: on a shaped view in a batch, and with a fault.
    pub(crate) fn launch(&mut self, device: &Device) -> Result<()> {
        self.loads_programs = true;
        let engine = step!(self, device.open());
        let queue = step!(self, engine.create_queue());
        let table = step!(self, UsmVec::from_slice(&queue, &TABLE));
        self.turn_and_fault(&queue, table.view())
    }

    /// The same and a product, on three threads that read one table. Two of them share its queue.
    pub(crate) fn launch_on_threads(&mut self, device: &Device) -> Result<()> {
        self.loads_programs = true;
        let engine = step!(self, device.open());
        let (shared, own) = (step!(self, engine.create_queue()), step!(self, engine.create_queue()));
        let table = step!(self, UsmVec::from_slice(&shared, &TABLE));
        let work = |queue| {
            let mut run = Self::default();
            let outcome = run.turn_and_fault(queue, table.view()).and_then(|()| run.multiply(queue, table.view()));
            (run.errors, outcome)
        };
        let ends = thread::scope(|scope| {
            [&shared, &shared, &own].map(|queue| scope.spawn(move || work(queue))).map(|thread| thread.join().unwrap())
        });
        let (errors, outcomes): (Vec<_>, Vec<_>) = ends.into_iter().unzip();
        self.errors.extend(errors.into_iter().flatten());
        outcomes.into_iter().collect()
    }

    fn multiply(&mut self, queue: &Queue, table: UsmSlice<'_, u32>) -> Result<()> {
        // A CPU that imitates a GPU's lanes takes a minute to build a product.
        if queue.device().backend() != BackendId::LEVEL_ZERO {
            let (mut product, rows) = (step!(self, UsmVec::<u32>::zeroed(queue, 4)), table.shaped([2, 3])?);
            step!(self, xpu::math::matmul(queue, product.shaped_mut([2, 2])?, rows, rows.t()));
            assert_eq!(step!(self, product.to_vec()), [365, 464, 464, 590]);
        }
        Ok(())
    }

    fn turn_and_fault(&mut self, queue: &Queue, table: UsmSlice<'_, u32>) -> Result<()> {
        let (mut sound, mut spoiled) = (step!(self, UsmVec::zeroed(queue, 6)), step!(self, UsmVec::zeroed(queue, 6)));
        step!(self, queue.batch(|| turn::launch(queue, sound.shaped_mut([2, 3])?, table.shaped([3, 2])?)));
        step!(self, turn::launch(queue, spoiled.shaped_mut([2, 3])?, table.shaped([2, 3])?));
        assert_eq!(step!(self, sound.to_vec()), [10, 12, 14, 11, 13, 15]);
        let has_faulted = || match spoiled.to_vec() {
            Err(error) if error.kind() == ErrorKind::Fault => Ok(true),
            other => other.map(|_| false),
        };
        assert!(step!(self, has_faulted()));
        Ok(())
    }

    /// Memory of each kind, kernels and events, on a plain queue and a profiling one.
    pub(crate) fn compute(&mut self, device: &Device, route: MemoryRoute, binary: &Binary) -> Result<()> {
        let engine = step!(self, device.open_with(&EngineOptions::new().memory_route(route)));
        let queue = step!(self, engine.create_queue());
        let timed = step!(self, engine.create_queue_with(&QueueOptions::new().profiling(true)));
        // SAFETY: this device has exported the binary.
        let program = step!(self, engine.build(unsafe { Source::new().binary(binary.clone()) }));
        let kernel = step!(self, program.kernel("add"));

        let mut values = step!(self, UsmVec::from_slice(&queue, &[1u32; LEN]));
        let mut shared = step!(self, UsmVec::filled_in(&timed, LEN, 2u32, Shared));
        let mut pinned = step!(self, UsmVec::<u32, _>::zeroed_in(&queue, LEN, Pinned));
        let _odd = step!(self, Buffer::new(&queue, MemoryKind::Device, 1001));
        step!(self, queue.finish());
        self.odd_buffer_is_idle = true;
        step!(self, pinned.as_mut_slice()).fill(3);
        let mut direct = UsmVec::with_allocator(&queue, OnDevice, Direct::new(&engine, MemoryKind::Device)?)?;
        step!(self, direct.assign(&[4u32; LEN]));

        let is_stand_in = device.backend() == BackendId::CUDA;
        if is_stand_in {
            // The second batch builds a graph, and the third patches it.
            let had_failed = Driver::open().has_failed();
            let batches =
                (0..3).try_for_each(|n| queue.batch(|| add(&kernel, &queue, values.view_mut(), direct.view(), n)));
            self.failed_behind_gate = !had_failed && Driver::open().has_failed();
            batches?;
        }

        // Work piles up behind a gate and crosses queues, and what it uses is dropped or moved meanwhile.
        let gate = step!(self, queue.hold());
        step!(self, add(&kernel, &queue, values.view_mut(), pinned.view(), 10));
        step!(self, add(&kernel, &timed, values.view_mut(), shared.view(), 20));
        step!(self, add(&kernel, &queue, shared.view_mut(), direct.view(), 30));
        step!(self, values.resize(2 * LEN, 5));
        let (front, back) = values.split_at_mut(LEN)?;
        let (front, mut back) = (front.view(), back);
        step!(self, add(&kernel, &timed, back.view_mut(), front, 0));
        drop((direct, kernel, program));
        let event = step!(self, timed.event());
        assert!(!step!(self, event.is_complete()));
        step!(self, queue.wait_for(&event));
        step!(self, queue.flush());
        let had_failed = Driver::open().has_failed();
        let opened = gate.open();
        self.failed_behind_gate |= !had_failed && Driver::open().has_failed();
        opened?;
        step!(self, event.times());

        let [front, back, sum] = if is_stand_in { [1, 5, 2] } else { [36, 41, 36] };
        assert_eq!(step!(self, values.to_vec()), [[front; LEN], [back; LEN]].concat());
        assert_eq!(step!(self, shared.as_slice()), [sum; LEN]);
        step!(self, shared.prefetch());
        step!(self, shared.copy_from(values.slice(LEN..)?));
        step!(self, pinned.copy_from(&shared));
        assert_eq!(step!(self, pinned.as_slice()), [back; LEN]);
        step!(self, shared.push(6));
        step!(self, shared.slice_mut(..2)?.copy_from_vec(vec![7, 8]));
        assert_eq!(step!(self, shared.to_vec()), [&[7, 8][..], &[back; LEN - 2], &[6]].concat());

        // The block of `values` goes to the other queue, and a pattern of 12 bytes is filled by copies.
        drop(values);
        let mut triples = step!(self, UsmVec::filled(&timed, 5, [1u32, 2, 3]));
        step!(self, triples.set(4, [9; 3]));
        assert_eq!(step!(self, triples.slice(3..)?.to_vec()), [[1, 2, 3], [9; 3]]);
        Pool::of(&engine, MemoryKind::Shared)?.trim();
        step!(self, engine.wait_for_frees());

        // The engine and its queues go with work in flight.
        step!(self, triples.fill([0; 3]));
        Ok(())
    }
}

/// A short job with a checked result, for an engine that the failure was not aimed at.
pub(crate) fn bystander_works(queue: &Queue, value: u32) {
    let mut values = UsmVec::filled(queue, 2, value).unwrap();
    values.set(0, 0).unwrap();
    assert_eq!(values.to_vec().unwrap(), [0, value]);
}
