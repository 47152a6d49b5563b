//! Systems that depart from the usual one, as the stand-in driver plays them.

use std::{sync::mpsc, thread, time::Duration};

use xpu_alloc::{Allocator, Pool};
use xpu_core::{ErrorKind, MemoryKind, Queue, Result, Source, internal::Hole};

use crate::{launches::PTX, setup::*};

/// Runs the test in a child that has these variables.
fn with(variables: &[(&str, &str)], test: impl FnOnce(&Queue) -> Result<()>) {
    on_stub(|queue| {
        if is_child() {
            return test(queue);
        }
        // The stand-in for NVRTC is in a folder beside the driver's.
        let folders = std::env::var("LD_LIBRARY_PATH").unwrap();
        let beside = String::from_iter(folders.split(':').map(|folder| format!("{folder}/nvrtc:")));
        run_child(child().envs(variables.iter().copied()).env("LD_LIBRARY_PATH", beside + &folders));
        Ok(())
    });
}

/// Takes and uses two blocks, and tells whether they are made of pages.
fn uses_pages(queue: &Queue) -> Result<bool> {
    let pool = Pool::of(queue.engine(), MemoryKind::Device)?;
    pool.reserve(queue, 8 << 20)?;
    let mut blocks = [pool.allocate(queue, 5 << 20)?, pool.allocate(queue, 20 << 20)?];
    for block in &mut blocks {
        let mut last = [0];
        queue.fill(block.span_mut(), &[7])?;
        queue.read(&mut last, block.span().slice(block.len() - 1..block.len())?)?;
        assert_eq!(last, [7]);
    }
    Ok(live("pages") > 0)
}

#[test]
fn pages_go_without_rdma_where_that_is_refused() {
    with(&[("XPU_CUDA_TROUBLE", "no-rdma")], |queue| uses_pages(queue).map(|has_pages| assert!(has_pages)));
}

#[test]
fn a_pool_takes_whole_allocations_where_pages_are_refused() {
    with(&[("XPU_CUDA_TROUBLE", "no-pages")], |queue| uses_pages(queue).map(|has_pages| assert!(!has_pages)));
}

#[test]
fn a_process_of_a_parallel_job_takes_whole_allocations_which_its_peers_can_open() {
    with(&[("OMPI_COMM_WORLD_LOCAL_RANK", "0")], |queue| uses_pages(queue).map(|has_pages| assert!(!has_pages)));
}

#[test]
fn neither_pages_nor_a_foreign_owner_wait_in_the_driver_for_a_gate() {
    struct Owner(mpsc::Sender<()>);
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
        }
    }
    with(&[("XPU_CUDA_TROUBLE", "waiting-pages")], |queue| {
        let (other, (sender, dropped)) = (queue.engine().create_queue()?, mpsc::channel());
        let page = Hole::reserve(other.engine(), MemoryKind::Device, 2 << 20)?.map_front(&other, 2 << 20, 0, None)?;
        other.finish()?;
        let gate = queue.hold()?;
        queue.with_native((), drop)?;
        drop((page, xpu_cuda::internal::dropped_between_gates(queue, Box::new(Owner(sender)))));
        Pool::of(other.engine(), MemoryKind::Device)?.allocate(&other, 5 << 20)?;
        let held = live("allocations");
        assert!(dropped.try_recv().is_err());
        gate.open()?;
        dropped.recv().unwrap();
        // The range of addresses goes with its last mapping.
        while live("allocations") == held {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    });
}

#[test]
fn an_nvrtc_that_is_newer_than_the_driver_makes_a_cubin() {
    with(&[], |queue| queue.engine().build(Source::new().cuda_c(PTX).uncached()).map(drop));
}

#[test]
fn where_it_cannot_the_next_form_is_tried() {
    with(&[("XPU_CUDA_TROUBLE", "new-card")], |queue| {
        let source = Source::new().cuda_c(PTX).uncached();
        refused(queue.engine().build(source.clone()), ErrorKind::Unavailable, &["newer than the driver"]);
        refused(
            queue.engine().build(source.opencl_c("kernel void k() {}")),
            ErrorKind::Unavailable,
            &["OpenCL C needs"],
        );
        Ok(())
    });
}

#[test]
fn peers_whose_copies_go_wrong_are_not_trusted() {
    with(&[("XPU_CUDA_PEERS", "1"), ("XPU_CUDA_TROUBLE", "iommu")], |first| {
        let second = &xpu_cuda::backend().devices()[1].open()?.create_queue()?;
        let (mut target, source) = (buffer_of(first, &[1u8; 4])?, buffer_of(second, &[2u8; 4])?);
        assert!(!first.copy_from_peer(target.span_mut(), second, source.span())?);
        assert_eq!(contents::<u8>(first, &target)?, [1; 4]);
        Ok(())
    });
}
