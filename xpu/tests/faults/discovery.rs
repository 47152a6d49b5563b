//! Loaders, platforms and queries that are missing or broken.

use std::fs;

use xpu::ErrorKind;

use crate::{driver::*, support::*, workload::bystander_works};

#[test]
fn broken_and_empty_platforms_hide_no_other() {
    let causes = [
        ("broken", "clGetDeviceIDs"),
        ("empty", "no device"),
        ("mute", "clGetDeviceInfo"),
        ("old", "needs 1.2"),
        ("garbled", "version"),
    ];
    if behind_test_loader("XPU_CL_PLATFORMS", &causes.map(|(name, _)| name).join(" ")) {
        backend().status().unwrap();
        assert_eq!(backend().problems().len(), causes.len());
        for (problem, (name, cause)) in backend().problems().iter().map(ToString::to_string).zip(causes) {
            assert!(problem.contains(&format!("platform `{name}`")) && problem.contains(cause), "{problem}");
        }
        let queue = xpu::default_queue().unwrap();
        assert_eq!(queue.device().id().to_string(), "opencl:cpu:0");
        bystander_works(&queue, 1);
    }
}

#[test]
fn a_refused_optional_query_is_unknown() {
    // Vendor id, compute units, work-group size, work-item sizes, address bits, parameter size, cache size, global
    // memory, local memory, vendor, driver version, extensions, partition schemes and SVM.
    let queries = "1001 1002 1004 1005 100D 1017 101E 101F 1023 102C 102D 1030 1044 1053";
    if behind_test_loader("XPU_CL_REFUSE_QUERIES", queries) {
        let device = &backend().devices()[0];
        let info = device.info();
        assert_eq!((info.vendor_id(), info.vendor(), info.driver_version_text()), (None, None, None));
        assert_eq!((info.compute_units(), info.max_work_group_size(), info.max_work_item_sizes()), (None, None, None));
        assert_eq!((info.global_memory(), info.local_memory(), info.cache_size()), (None, None, None));
        assert_eq!((info.address_bits(), info.max_parameter_size(), info.uuid()), (None, None, None));
        assert!(info.extension_names().is_empty() && device.sub_devices().unwrap().is_empty());
        assert!(!info.name().is_empty() && info.max_allocation().is_some());

        let binary = crate::workload::compile(&device.open().unwrap()).unwrap();
        let mut run = crate::workload::Run::default();
        run.compute(device, device.memory_routes()[0], &binary).unwrap();
        assert!(run.errors.is_empty(), "{:?}", run.errors);
    }
}

#[test]
fn loaders_that_do_not_open_are_a_readable_status() {
    if is_child() {
        refused(xpu::opencl::backend().status(), ErrorKind::Unavailable, &["loader", "libOpenCL.so.1", "install"]);
        refused(xpu::level_zero::backend().status(), ErrorKind::Unavailable, &["libze_loader.so.1", "install"]);
        assert!(is_host(&xpu::default_device().unwrap()));
        return bystander_works(&xpu::default_queue().unwrap(), 1);
    }
    // The search for a library ends at the first file of its name.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libOpenCL.so.1", "libze_loader.so.1", "libcuda.so.1"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    run_child(child().env("LD_LIBRARY_PATH", folder.path()).env_remove("XPU_DEVICE").env_remove("OPENCL_DYLIB_PATH"));
}

#[test]
fn a_library_that_is_no_opencl_loader_is_a_readable_status() {
    if is_child() {
        return refused(xpu::opencl::backend().status(), ErrorKind::Unavailable, &["clGetPlatformIDs", "install"]);
    }
    run_child(child().env("OPENCL_DYLIB_PATH", "libm.so.6"));
}
