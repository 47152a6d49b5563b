//! The three forms of a program, and what a launch sets on a kernel.

use xpu_core::{Buffer, ErrorKind, Local, MemoryKind, NdRange, Null, Source};

use crate::setup::{executing_device, spirv_module, words};

#[test]
fn spirv_takes_constants_and_its_binary_loads() {
    let Some(device) = executing_device() else { return };
    let queue = device.open().unwrap().create_queue().unwrap();
    let plain = Source::new().spirv(&spirv_module());
    let special = plain.clone().spec_constant(5, 0x1234_5678u32);
    // SAFETY: this engine exports the binary.
    let binary = unsafe { Source::new().binary(queue.engine().build(special.clone()).unwrap().binary().unwrap()) };
    for (source, expected) in [(plain, 7), (special, 0x1234_5678), (binary, 0x1234_5678)] {
        let mut out = Buffer::new(&queue, MemoryKind::Device, 4).unwrap();
        let store = queue.engine().build(source).unwrap().kernel("store").unwrap();
        // SAFETY: the kernel writes one word.
        unsafe { store.launch_untyped(&queue, 1, (&mut out,)) }.unwrap();
        assert_eq!(words(&queue, &out), [expected]);
    }
}

#[test]
fn bytes_that_are_not_spirv_never_reach_the_driver() {
    let Some(device) = executing_device() else { return };
    let (engine, module) = (device.open().unwrap(), spirv_module());
    for bytes in [b"kernel void k() {}  ".as_slice(), &[], &module[..module.len() - 4], &module[4..]] {
        assert!(engine.build(Source::new().spirv(bytes)).is_err());
    }
}

#[test]
fn a_failed_build_carries_the_compilers_log() {
    let Some(device) = executing_device() else { return };
    let engine = device.open().unwrap();
    let error = engine.build("kernel void k(global int* x) { *x = undeclared_name; }").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Build);
    assert!(error.build_log().unwrap().contains("undeclared_name"), "{error}");
    let error = engine.build("int elsewhere(void); kernel void k(global int* x) { *x = elsewhere(); }");
    assert_eq!(error.and_then(|program| program.kernel("k")).unwrap_err().kind(), ErrorKind::Build);
}

#[test]
fn a_program_without_kernels_builds() {
    let Some(device) = executing_device() else { return };
    // The second engine finds it in the disk cache.
    for _ in 0..2 {
        assert!(device.open().unwrap().build("").unwrap().kernel_names().is_empty());
    }
}

#[test]
fn every_language_version_builds_with_sub_groups_and_atomics() {
    let Some(device) = executing_device() else { return };
    let queue = device.open().unwrap().create_queue().unwrap();
    let text = "kernel void count(global uint* n) {
        uint sum = sub_group_reduce_add(1u);
        if (get_sub_group_local_id() == 0) atomic_add(n, sum);
    }";
    for version in ["CL1.2", "CL2.0", "CL3.0"] {
        let program = queue.engine().build(Source::new().opencl_c(text).option(&format!("-cl-std={version}"))).unwrap();
        let mut count = Buffer::new(&queue, MemoryKind::Device, 4).unwrap();
        // SAFETY: the kernel adds to one word, atomically.
        unsafe { program.kernel("count").unwrap().launch_untyped(&queue, 1000, (&mut count,)) }.unwrap();
        assert_eq!(words(&queue, &count), [1000], "{version}");
    }
}

#[test]
fn no_launch_inherits_the_offset_or_group_size_of_the_last() {
    let Some(device) = executing_device() else { return };
    let queue = device.open().unwrap().create_queue().unwrap();
    let text = "kernel void shape(global uint* out, global uint* absent, local uint* first) {
        if (get_local_id(0) == 0) *first = get_global_id(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_global_id(0) + 1 == get_global_offset(0) + get_global_size(0))
            vstore4((uint4)(get_global_id(0), *first, get_local_size(0), absent == 0), 0, out);
    }";
    let shape = queue.engine().build(text).unwrap().kernel("shape").unwrap();
    let run = |range: NdRange| {
        let mut out = Buffer::new(&queue, MemoryKind::Device, 16).unwrap();
        // SAFETY: one item writes four words.
        unsafe { shape.launch_untyped(&queue, range, (&mut out, Null, Local::<u32>::new(1))) }
            .map(|()| words(&queue, &out))
    };
    assert_eq!(run(NdRange::from(32).with_local(8).with_offset(100)).unwrap(), [131, 124, 8, 1]);
    assert_eq!(run(NdRange::from(32).with_local(16)).unwrap(), [31, 16, 16, 1]);
    assert_eq!(run(NdRange::from(10_007)).unwrap(), [10_006, 10_006, 1, 1]);
    assert!(run(NdRange::from(4096)).unwrap()[2] > 1, "no group size was suggested");
    assert_eq!(run(NdRange::from(1).with_offset(1 << 32)).unwrap_err().kind(), ErrorKind::Unsupported);
}
