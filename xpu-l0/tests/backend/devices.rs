//! Hierarchies, properties and limits, on variants of the test driver.

use xpu_core::{Arch, Buffer, ErrorKind, MemoryKind, PciAddress};

use crate::{
    harness::{is_child, setup},
    setup::{Child, devices_and_tiles, first_device, runs_on, words},
};

#[test]
fn with_no_driver_the_reason_says_what_to_install() {
    if runs_on("none") {
        let error = xpu_l0::backend().status().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("install"), "{error}");
    }
}

#[test]
fn each_hierarchy_lists_its_devices_and_each_one_works() {
    if is_child() {
        let mut listing = Vec::new();
        for device in devices_and_tiles() {
            let queue = device.open().unwrap().create_queue().unwrap();
            assert_eq!(words(&queue, &Buffer::new(&queue, MemoryKind::Device, 4).unwrap()), [0]);
            listing.push(format!("{} {:?}", device.id(), device.info().tile_index()));
        }
        println!("[{}]", listing.join(", "));
    } else if runs_on("ze-cpu") {
        for (hierarchy, expected) in [
            ("COMPOSITE", "[level-zero:gpu:0 None, level-zero:gpu:0.0 Some(0), level-zero:gpu:0.1 Some(1)]"),
            ("FLAT", "[level-zero:gpu:0 None, level-zero:gpu:1 None]"),
            ("COMBINED", "[level-zero:gpu:0 Some(0), level-zero:gpu:1 Some(1)]"),
        ] {
            let stdout = Child::run(&[("XPU_ZE_TILES", "2"), ("ZE_FLAT_DEVICE_HIERARCHY", hierarchy)]).stdout;
            assert!(stdout.contains(expected), "{stdout}");
        }
    }
}

#[test]
fn newer_properties_are_read_or_else_unknown() {
    if is_child() {
        let (device, current) = (first_device(), setup() == "ze-cpu");
        let (info, gpu) = (device.info(), device.info().intel_gpu().unwrap());
        assert_eq!((gpu.arch(), gpu.has_systolic()), (current.then_some(Arch::Xe2), current));
        assert_eq!(info.pci_address(), current.then_some(PciAddress::new(0, 3, 2, 1)));
        assert_eq!((info.compute_units(), info.sub_group_sizes()), (Some(2), [8, 16, 32].as_slice()));
        // The compiler knows no device of id 0, and must still serve it.
        device.open().unwrap().build("kernel void k(global double* x) { *x = 1; }").unwrap();
    } else if runs_on("ze-cpu") {
        Child::run(&[("XPU_ZE_IP_VERSION", &0x0500_4000.to_string()), ("XPU_CACHE", "off")]);
    }
}

#[test]
fn allocations_pass_the_devices_limit() {
    if is_child() {
        let queue = first_device().open().unwrap().create_queue().unwrap();
        assert_eq!(queue.device().info().max_allocation(), Some(4096));
        for kind in [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host] {
            assert_eq!(words(&queue, &Buffer::new(&queue, kind, 8192).unwrap()), [0; 2048]);
            let too_large = Buffer::new(&queue, kind, queue.engine().max_allocation() + 1);
            assert_eq!(too_large.unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
    } else if runs_on("ze-cpu") {
        Child::run(&[("XPU_ZE_MAX_ALLOCATION", "4096")]);
    }
}
