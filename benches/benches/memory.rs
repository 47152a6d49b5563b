//! Memory, not time: xpu's heap over a million launches and 10,000 formulas, and the process's peak during an upload. Linux only.
//!
//! `--no-formulas` leaves out the formulas, each of which a driver takes tens of milliseconds to build.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use xpu::{Expr, Formula, prelude::*};

/// Sees what Rust code allocates, and not what drivers do.
struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it forwards each call to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        CALLS.fetch_add(1, Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn launches(queue: &Queue) -> xpu::Result<()> {
    let source = Source::from("kernel void count(global uint* n, uint step) { *n += step; }")
        .host_kernel("count", |_: &NdRange, n: &mut [u32], step: u32| n[0] += step);
    let (count, mut n) = (queue.engine().build(source)?.kernel("count")?, UsmVec::filled(queue, 1, 0u32)?);
    for launches in [1000, 100_000, 1_000_000] {
        n.fill(0)?;
        let (live, calls) = (LIVE.load(Relaxed), CALLS.load(Relaxed));
        PEAK.store(live, Relaxed);
        // SAFETY: one item touches element 0.
        (0..launches).try_for_each(|_| unsafe { count.launch(queue, 1, (&mut n, 1u32)) })?;
        let (growth, calls) = (PEAK.load(Relaxed) - live, CALLS.load(Relaxed) - calls);
        println!("memory/launches/{launches}: the heap grew by at most {growth} bytes, in {calls} allocations");
        assert_eq!(n.get(0)?, launches);
    }
    Ok(())
}

fn status_mib(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

fn uploads(queue: &Queue) -> xpu::Result<()> {
    let usual = benches::large_bytes(queue);
    for bytes in [usual, (10 * usual).min(queue.engine().max_allocation())] {
        // A new engine has no staging memory yet.
        let (queue, source) = (queue.device().open()?.create_queue()?, vec![7u8; bytes]);
        let before = status_mib("VmRSS:");
        let vec = UsmVec::from_slice(&queue, &source)?;
        assert_eq!(vec.get(bytes - 1)?, 7);
        let (size, growth) = (bytes >> 20, status_mib("VmHWM:").saturating_sub(before));
        println!("memory/upload/{size} MiB: the process's peak grew by {growth} MiB");
    }
    Ok(())
}

/// Each bit of a formula's number chooses a step.
fn formulas(queue: &Queue) -> xpu::Result<()> {
    let (x, mut y, start) = (Expr::<u32>::input(0), UsmVec::zeroed(queue, 1)?, LIVE.load(Relaxed));
    for first in (0..10_000).step_by(2000) {
        let begun = Instant::now();
        for number in first..first + 2000 {
            let steps = (0..14).map(|bit| number >> bit & 1 == 1);
            y.fill(3)?;
            y.for_each(Formula::new(&steps.clone().fold(x.clone(), |y, adds| if adds { &y + &x } else { &y * &x }))?)?;
            assert_eq!(y.get(0)?, steps.fold(3, |y, adds| if adds { y + 3 } else { y * 3 }));
        }
        let (each, growth) = (begun.elapsed() / 2000, LIVE.load(Relaxed) - start);
        println!("memory/formulas/{}: {each:.1?} each, and the heap has grown by {growth} bytes", first + 2000);
    }
    Ok(())
}

fn main() -> xpu::Result<()> {
    let queue = benches::queue();
    uploads(&queue)?;
    launches(&queue)?;
    if std::env::args().any(|argument| argument == "--no-formulas") { Ok(()) } else { formulas(&queue) }
}
