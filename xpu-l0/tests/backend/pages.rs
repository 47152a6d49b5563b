//! Pages of device memory. The conformance suite covers what pools do with them.

use xpu_core::{
    Buffer, ErrorKind,
    MemoryKind::Device,
    Queue,
    internal::{Hole, Paged},
};

use crate::{
    harness::{is_child, setup, skip},
    setup::{CURRENT_SIMULATORS, Child, devices_and_tiles, executing_device, first_device, runs_on, words},
};

const MIB: usize = 1 << 20;

/// Pages of 4 and 2 MiB that hold sevens, and a hole for them in another range, which is aligned to 2 MiB only.
fn pages_and_target(queue: &Queue) -> (Buffer, Hole) {
    let [mut origin, mut target] = [(); 2].map(|()| Hole::reserve(queue.engine(), Device, 8 * MIB).unwrap());
    let mut buffer = origin.map_front(queue, 6 * MIB, 4 * MIB, None).unwrap();
    queue.fill(buffer.span_mut(), &7u32.to_ne_bytes()).unwrap();
    target.split_front(2 * MIB).unwrap();
    queue.finish().unwrap();
    (buffer, target)
}

#[test]
fn commands_cross_pages_before_and_after_a_move() {
    let Some(device) = executing_device() else { return };
    let queue = device.open().unwrap().create_queue().unwrap();
    if Hole::page_support(queue.engine(), Device).is_none() {
        return skip("the driver has no pages");
    }
    let ((buffer, target), mut plain) = (pages_and_target(&queue), Buffer::new(&queue, Device, 6 * MIB).unwrap());
    queue.copy(plain.span_mut(), buffer.span()).unwrap();
    let (mut moved, _) = buffer.move_pages(&queue, target).unwrap();
    queue.copy(moved.span_mut(), plain.span()).unwrap();
    assert!(words(&queue, &moved) == vec![7; 6 * MIB / 4]);
}

/// With no GPU the driver maps a page, cannot make it resident, and reports a failure with the mapping still there.
#[test]
fn a_page_that_intels_driver_refuses_leaves_its_addresses_free() {
    if !runs_on("sim-") {
        return;
    }
    for device in devices_and_tiles() {
        let queue = device.open().unwrap().create_queue().unwrap();
        let expected = CURRENT_SIMULATORS.contains(&&*setup()).then_some((2 * MIB, false));
        assert_eq!(Hole::page_support(queue.engine(), Device), expected);
        if expected.is_some() {
            let mut hole = Hole::reserve(queue.engine(), Device, 2 * MIB).unwrap();
            let mut try_to_map = || hole.map_front(&queue, 2 * MIB, 2 * MIB, None).unwrap_err().kind();
            assert_eq!([try_to_map(), try_to_map()], [ErrorKind::Unavailable; 2]);
        }
    }
}

#[test]
fn a_move_that_fails_leaves_the_pages_where_they_were_or_out_of_reach() {
    if setup() != "ze-cpu" {
        return skip("it needs `scripts/with-driver ze-cpu`");
    } else if !is_child() {
        return drop(Child::run(&[("XPU_ZE_LIVE_CONTEXTS", "2")]));
    }
    // SAFETY: the library is the test driver, and loading it again runs nothing.
    let driver = unsafe { libloading::Library::new(std::env::var_os("ZE_ENABLE_ALT_DRIVERS").unwrap()) }.unwrap();
    // SAFETY: this is the function's type.
    let fail_call = unsafe { driver.get::<extern "C" fn(u64, bool)>(b"test_fail_call") }.unwrap();
    let queue = first_device().open().unwrap().create_queue().unwrap();
    // Each of the two pages is unmapped and mapped.
    for call in 1..=5 {
        let (buffer, target) = pages_and_target(&queue);
        fail_call(call, false);
        let outcome = buffer.move_pages(&queue, target);
        fail_call(0, false);
        assert_eq!(outcome.is_ok(), call == 5);
        let buffer = outcome.map_or_else(|(buffer, ..)| buffer, |(moved, _)| moved);
        assert!(words(&queue, &buffer) == vec![7; 6 * MIB / 4], "call {call}");
    }

    let (buffer, target) = pages_and_target(&queue);
    fail_call(2, true);
    let (mut buffer, ..) = buffer.move_pages(&queue, target).unwrap_err();
    fail_call(0, false);
    assert_eq!(queue.fill(buffer.span_mut(), &[0]).unwrap_err().kind(), ErrorKind::DeviceLost);
}
