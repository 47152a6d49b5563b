//! A warm launch allocates nothing in Rust code.

mod support;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use support::*;
use xpu::prelude::*;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it forwards each call to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[xpu::kernel]
fn add_up(group: &mut xpu::Group, #[item] sum: &mut u32, #[row] row: &[u32], table: &[u32], n: u32) {
    *sum += group.sum(row.len(), |i| table[row[i] as usize]) + n;
}

#[test]
fn a_warm_launch_of_a_rust_kernel_makes_no_heap_allocation() {
    each_queue(|queue| {
        if is_host(queue.device()) {
            skip("the host backend boxes each job");
            return Ok(());
        }
        let (mut sum, ones) = (UsmVec::filled(queue, 1, 0u32)?, UsmVec::filled(queue, 3, 1u32)?);
        let mut launch = |n: u32| add_up::launch(queue, &mut sum, ones.slice(1..)?.rows(2)?, &ones, n);
        (0..500).try_for_each(&mut launch)?;
        queue.finish()?;
        let before = ALLOCATIONS.get();
        (0..100).try_for_each(&mut launch)?;
        assert_eq!(ALLOCATIONS.get() - before, 0);
        assert_eq!(sum.get(0)?, (0..500).chain(0..100).map(|n| n + 2).sum::<u32>());
        Ok(())
    });
}

#[xpu::kernel]
fn add_turned(#[item] sum: &mut u32, #[index] [y, x]: [usize; 2], #[item] own: u32, table: &NdSlice<u32, 2>) {
    *sum += own + table[[x, y]];
}

#[test]
fn a_warm_launch_on_shaped_views_makes_no_heap_allocation() {
    each_queue(|queue| {
        if is_host(queue.device()) {
            skip("the host backend boxes each job");
            return Ok(());
        }
        let (mut sums, ones) = (UsmVec::filled(queue, 6, 0u32)?, UsmVec::filled(queue, 6, 1u32)?);
        let mut launch = |_| {
            let repeated = ones.slice(..2)?.shaped([2])?.broadcast([3, 2])?;
            add_turned::launch(queue, sums.shaped_mut([2, 3])?.t(), repeated, ones.shaped([2, 3])?)
        };
        (0..500).try_for_each(&mut launch)?;
        queue.finish()?;
        let before = ALLOCATIONS.get();
        (0..100).try_for_each(&mut launch)?;
        assert_eq!(ALLOCATIONS.get() - before, 0);
        assert_eq!(sums.to_vec()?, [1200; 6]);
        Ok(())
    });
}

#[test]
fn a_warm_checked_launch_makes_no_heap_allocation() {
    each_queue(|queue| {
        if is_host(queue.device()) {
            skip("the host backend boxes each job");
            return Ok(());
        }
        let source = "kernel void k(global uint* sum, global const uint* a, global const uint* b, uint n) {
            *sum += *a + *b + n;
        }";
        let kernel = queue.engine().build(source)?.kernel("k")?;
        let (mut sum, a) = (UsmVec::filled(queue, 1, 0u32)?, UsmVec::filled(queue, 1, 1u32)?);
        let b = UsmVec::filled_in(queue, 1, 2u32, Shared)?;
        // SAFETY: one item touches element 0 of each.
        let mut launch = |n: u32| unsafe { kernel.launch(queue, 1, (&mut sum, &a, &b, n)) };
        (0..500).try_for_each(&mut launch)?;
        queue.finish()?;
        let before = ALLOCATIONS.get();
        (0..100).try_for_each(&mut launch)?;
        assert_eq!(ALLOCATIONS.get() - before, 0);
        assert_eq!(sum.get(0)?, (0..500).chain(0..100).map(|n| n + 3).sum::<u32>());
        Ok(())
    });
}
