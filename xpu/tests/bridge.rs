//! OpenCL and Level Zero on the same hardware: Intel's driver in simulation for the calls, and the test driver beside
//! the OpenCL runtime that it runs on for the results.

#![cfg(all(feature = "opencl", feature = "level-zero"))]

mod support;

use std::collections::HashSet;

use support::{child, is_child, refused, run_child, setup, skip};
use xpu::{BackendId, DeviceInfo, DeviceKind, ErrorKind, Extensions, MemoryKind, bridge, prelude::*};

const SCALE: &str = "kernel void scale(global uint* x, uint factor) { x[get_global_id(0)] *= factor; }";

/// Every Level Zero device and tile, where OpenCL sees the same hardware.
fn bridged_devices() -> Vec<Device> {
    let backend = xpu::level_zero::backend();
    let has_own_gpu = setup().is_empty() && backend.status().and(xpu::opencl::backend().status()).is_ok();
    if !has_own_gpu && !setup().starts_with("sim-") {
        skip("it needs Intel's GPU driver");
        return Vec::new();
    }
    backend.status().unwrap();
    backend.devices().iter().flat_map(|root| [vec![root.clone()], root.sub_devices().unwrap()].concat()).collect()
}

fn scale_on(engine: &Engine) -> Kernel {
    engine.build(Source::new().opencl_c(SCALE).uncached()).unwrap().kernel("scale").unwrap()
}

/// Launches the kernel on `[1, 2, 3]`, after checking that it has kept its signature.
fn triple(kernel: &Kernel, engine: &Engine) -> Vec<u32> {
    let queue = engine.create_queue().unwrap();
    let mut values = UsmVec::from_slice(&queue, &[1u32, 2, 3]).unwrap();
    // SAFETY: the kernel touches element i, for i below 3.
    unsafe {
        refused(kernel.launch(&queue, 3, (&mut values, 3.0f32)), ErrorKind::ArgumentMismatch, &["uint"]);
        kernel.launch(&queue, 3, (&mut values, 3u32)).unwrap();
    }
    values.to_vec().unwrap()
}

/// Carries a kernel each way, and gives the results of the three launches.
fn cross_both_ways(device: &Device) -> [Vec<u32>; 3] {
    let level_zero = device.open().unwrap();
    let opencl = bridge::opencl_engine(&level_zero).unwrap();
    assert_eq!(opencl.device(), &bridge::opencl_twin(device).unwrap());
    assert_eq!(bridge::opencl_engine(&opencl).unwrap().native(), opencl.native());

    let (native, foreign) = (scale_on(&level_zero), scale_on(&opencl));
    // SAFETY: the binary is one for this device.
    let exported = unsafe { Source::new().binary(bridge::opencl_binary(&native).unwrap()) };
    [
        triple(&bridge::load_kernel(&native, &opencl).unwrap(), &opencl),
        triple(&bridge::load_kernel(&foreign, &level_zero).unwrap(), &level_zero),
        triple(&opencl.build(exported).unwrap().kernel("scale").unwrap(), &opencl),
    ]
}

#[test]
fn each_device_and_tile_has_a_twin_of_its_own() {
    let devices = bridged_devices();
    let twins: Vec<_> = devices.iter().map(|device| bridge::opencl_twin(device).unwrap()).collect();
    assert_eq!(twins.iter().collect::<HashSet<_>>().len(), devices.len());
    if setup().starts_with("sim-") {
        assert_eq!(devices.len(), if setup() == "sim-pvc" { 6 } else { 1 });
        for (device, twin) in devices.iter().zip(&twins) {
            assert_eq!(twin.id().to_string(), device.id().to_string().replace("level-zero", "opencl"));
        }
        assert_eq!(xpu::factory(DeviceKind::Gpu).count(), xpu::level_zero::backend().devices().len());
    }
}

#[test]
fn a_masked_device_still_has_its_twin() {
    if is_child() {
        let [device] = xpu::level_zero::backend().devices() else { panic!("the mask did not leave one device") };
        assert_eq!(bridge::opencl_twin(device).unwrap().id().to_string(), "opencl:gpu:0");
    } else if setup() == "sim-pvc" {
        run_child(child().env("ZE_AFFINITY_MASK", "1"));
    } else {
        skip("it needs sim-pvc");
    }
}

#[test]
fn both_backends_report_the_same_of_a_device() {
    macro_rules! fields {
        ($($field:ident),*) => { |info: &DeviceInfo| vec![$(format!("{}: {:?}", stringify!($field), info.$field())),*] };
    }
    // The driver itself gives other cache sizes, and other version numbers, through each API.
    #[rustfmt::skip]
    let report = fields!(
        name, kind, vendor, vendor_id, device_id, uuid, is_integrated, tile_index, compute_units, max_work_group_size,
        max_work_item_sizes, sub_group_sizes, global_memory, local_memory, max_allocation, max_parameter_size,
        address_bits, base_alignment, accesses_system_memory, intel_gpu
    );
    for device in bridged_devices() {
        let twin = bridge::opencl_twin(&device).unwrap();
        let (ours, theirs) = (device.info(), twin.info());
        report(ours).iter().zip(report(theirs)).for_each(|(ours, theirs)| assert_eq!(*ours, theirs, "{device}"));
        for kind in [MemoryKind::Device, MemoryKind::Shared, MemoryKind::Host] {
            assert_eq!(ours.memory_support(kind), theirs.memory_support(kind), "{kind:?} memory of {device}");
        }
        // OpenCL lists sub-groups only where they make independent progress. Driver 22.43's OpenCL also lists the split
        // multiply for PVC, where xpu does not claim it by itself.
        let mut unlike = Extensions::SUBGROUPS;
        unlike.set(Extensions::INTEL_SPLIT_MATRIX_MULTIPLY_ACCUMULATE, setup() == "sim-pvc");
        let extensions = |info: &DeviceInfo| info.extensions() - unlike;
        assert_eq!(extensions(ours), extensions(theirs), "{device}");
        assert_eq!(ours.driver_version().unwrap().build(), theirs.driver_version().unwrap().build());
    }
}

#[test]
fn binaries_cross_both_ways_on_intels_driver() {
    for device in bridged_devices() {
        let results = cross_both_ways(&device);
        assert!(setup().starts_with("sim-") || results.iter().all(|result| result == &[3, 6, 9]), "{results:?}");
    }
}

#[test]
fn kernels_that_have_crossed_give_right_results() {
    if is_child() {
        assert_eq!(cross_both_ways(&xpu::level_zero::backend().devices()[0]), [[3, 6, 9]; 3]);
    } else if setup().starts_with("ze-cpu") {
        run_child(child().env("OCL_ICD_VENDORS", std::env::var_os("XPU_ZE_OPENCL").unwrap()));
    } else {
        skip("it needs ze-cpu");
    }
}

#[test]
fn a_kernel_does_not_load_on_another_card() {
    if setup() != "sim-pvc" {
        return skip("it needs sim-pvc");
    }
    let kernel = scale_on(&xpu::level_zero::backend().devices()[0].open().unwrap());
    let other = xpu::opencl::backend().devices()[1].open().unwrap();
    refused(bridge::load_kernel(&kernel, &other), ErrorKind::InvalidInput, &["other hardware"]);
}

#[test]
fn without_opencl_the_error_names_the_device_and_the_runtime() {
    if !setup().starts_with("ze-cpu") {
        return skip("it needs ze-cpu");
    }
    let engine = xpu::default_engine().unwrap();
    assert_eq!(engine.device().backend(), BackendId::LEVEL_ZERO);
    refused(bridge::opencl_engine(&engine), ErrorKind::NotFound, &["level-zero:gpu:0", "intel-opencl-icd"]);
}
