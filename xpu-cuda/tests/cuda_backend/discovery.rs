//! Devices, and drivers that are missing, old or limited.

use std::{fs, os::unix::fs::symlink};

use xpu_core::{Buffer, ErrorKind::*, Extensions, MemoryKind, VendorId};

use crate::setup::*;

/// What `status()` says in a new process.
fn status_with(variable: &str, value: impl AsRef<std::ffi::OsStr>) -> String {
    run_child(child().env(variable, value))
}

fn print_status() {
    println!("{:?}", xpu_cuda::backend().status());
}

#[test]
fn a_device_is_described_in_full() {
    on_any(|queue| {
        let (device, info) = (queue.device(), queue.device().info());
        assert_eq!((device.id().to_string(), info.vendor_id()), ("cuda:gpu:0".into(), Some(VendorId::NVIDIA)));
        assert!(info.uuid().is_some() && info.pci_address().is_some() && info.compute_capability().is_some());
        assert!(info.local_memory() >= Some(48 << 10) && info.cache_size() > Some(0) && info.compute_units() > Some(0));
        assert_eq!((info.sub_group_sizes(), info.max_work_item_sizes()), (&[32][..], Some([1024, 1024, 64])));
        assert!(info.extensions().contains(Extensions::FP64) && info.driver_version_text().unwrap().contains("CUDA 1"));
        Ok(())
    });
}

#[test]
fn a_library_that_is_missing_or_lacks_a_function_is_a_readable_status() {
    if is_child() {
        return print_status();
    }
    // The search for a library ends at the first file of its name.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libcuda.so.1");
    fs::write(&path, "").unwrap();
    let said = status_with("LD_LIBRARY_PATH", folder.path());
    assert!(["Err(Unavailable", "libcuda.so.1", "install"].iter().all(|word| said.contains(word)), "{said}");

    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    fs::remove_file(&path).unwrap();
    symlink(maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap(), &path).unwrap();
    let said = status_with("LD_LIBRARY_PATH", folder.path());
    assert!(said.contains("Err(Unavailable: libcuda.so.1 has no cuInit; install"), "{said}");
}

#[test]
fn hidden_devices_and_an_old_driver_are_a_readable_status() {
    if is_child() {
        print_status();
    } else if has_device() {
        assert!(status_with("CUDA_VISIBLE_DEVICES", "-1").contains("CUDA_VISIBLE_DEVICES"));
        if is_stub() {
            assert!(status_with("XPU_CUDA_VERSION", "11080").contains("has CUDA 11.8; install"));
            assert!(status_with("XPU_CUDA_VERSION", "12000").contains("Ok(())"));
        }
    }
}

#[test]
fn shared_memory_is_pinned_where_the_host_may_not_touch_managed_memory_beside_kernels() {
    if !is_child() {
        return on_stub(|_| {
            run_child(child().env("XPU_CUDA_BASIC", "1"));
            Ok(())
        });
    }
    on_stub(|queue| {
        let (mut shared, device) = (Buffer::new(queue, MemoryKind::Shared, 256)?, buffer_of(queue, &[7u8; 256])?);
        queue.copy(shared.span_mut(), device.span())?;
        queue.prefetch(shared.span())?;
        assert_eq!(shared.host_bytes()?, [7; 256]);
        let address = shared.host_bytes()?.as_mut_ptr().cast();
        // SAFETY: the second buffer is dropped unused.
        assert_eq!(unsafe { xpu_cuda::adopt_buffer(queue, address, 256) }?.kind(), MemoryKind::Host);
        queue.finish()?;
        while_busy(queue, || {
            drop(device);
            Ok(())
        })?;
        refused(Buffer::new(queue, MemoryKind::Device, queue.engine().max_allocation()), OutOfMemory, &["cuMemAlloc"]);
        Ok(())
    });
}
