//! PTX, cubins and CUDA C, and compilers that are missing.

use std::ptr::{null, null_mut};

use libloading::Library;
use xpu_core::{Binary, Buffer, ErrorKind::*, Local, MemoryKind, NdRange, Null, Queue, Result, Source};

use crate::{launches::PTX, setup::*};

const CUDA_C: &str = r#"
struct Scale { char unused; double by; };
extern "C" __global__ void mirror(int* values, Scale scale) {
    extern __shared__ int scratch[];
    scratch[threadIdx.x * 2000] = values[threadIdx.x] * scale.by + ADDED;
    __syncthreads();
    values[threadIdx.x] = scratch[(blockDim.x - 1 - threadIdx.x) * 2000];
}"#;

fn check_mirror(queue: &Queue, source: Source) -> Result<()> {
    let (mirror, mut values) =
        (queue.engine().build(source)?.kernel("mirror")?, buffer_of(queue, &[1, 2, 3, 4, 5, 6, 7, 8])?);
    // SAFETY: eight items each touch one element, and the scratch has 2,000 for each.
    unsafe {
        refused(mirror.launch(queue, 8, (&mut values, 2f64)), ArgumentMismatch, &["expected 16 bytes"]);
        mirror.launch(queue, NdRange::from(8).with_local(8), (&mut values, [0.0, 2f64], Local::<i32>::new(16_000)))?;
    }
    assert_eq!(contents::<i32>(queue, &values)?, [17, 15, 13, 11, 9, 7, 5, 3]);
    Ok(())
}

fn nvrtc() -> Option<Library> {
    // SAFETY: it is NVIDIA's library.
    let library = ["libnvrtc.so.13", "libnvrtc.so.12"].iter().find_map(|name| unsafe { Library::new(name) }.ok());
    library.or_else(|| (skip("NVRTC is not installed"), None).1)
}

#[test]
fn ptx_runs_as_text_and_as_an_exported_binary() {
    on_card(|queue| {
        let stored = queue.engine().build(Source::new().ptx(PTX))?.binary()?.to_bytes();
        let (binary, mut out) = (Binary::from_bytes(&stored)?, Buffer::new(queue, MemoryKind::Device, 8)?);
        assert_eq!(binary.backend(), Some("cuda"));
        // SAFETY: this device has exported the binary, and the kernel writes two words.
        unsafe {
            queue.engine().build(Source::new().binary(binary))?.kernel("store")?.launch(
                queue,
                1,
                (&mut out, 7u8, [1, 2, 3]),
            )
        }?;
        assert_eq!(contents::<u32>(queue, &out)?, [7, 3]);
        refused(queue.engine().build(Source::new().ptx(&PTX.replace("ret;", "frob;"))), Build, &["frob"]);
        Ok(())
    });
}

#[test]
fn cuda_c_runs_with_defines_includes_and_dynamic_shared_memory() {
    on_card(|queue| {
        let Some(_nvrtc) = nvrtc() else { return Ok(()) };
        check_mirror(queue, Source::new().cuda_c(CUDA_C).define("ADDED", 1).option("-cl-mad-enable"))?;
        let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
        std::fs::write(folder.path().join("added.h"), "#define ADDED 1\n").unwrap();
        check_mirror(queue, Source::new().cuda_c(&format!("#include <added.h>\n{CUDA_C}")).include_dir(folder.path()))?;
        refused(queue.engine().build(Source::new().cuda_c(CUDA_C).define("OTHER", 1)), Build, &["(5)", "ADDED"]);
        Ok(())
    });
}

#[test]
fn a_cubin_runs_and_the_sizes_of_its_arguments_are_checked() {
    on_card(|queue| {
        let Some(nvrtc) = nvrtc() else { return Ok(()) };
        let capability = queue.device().info().compute_capability().unwrap();
        let option = format!("-arch=sm_{}{}\0", capability.major(), capability.minor());
        let (text, options) = (format!("#define ADDED 1\n{CUDA_C}\0"), [option.as_ptr()]);
        let (mut program, mut size, none): (Handle, _, _) = (null_mut(), 0usize, null::<u8>());
        // SAFETY: the texts are terminated, the buffer has the size that NVRTC gave, and the cubin is for this card.
        unsafe {
            call!(nvrtc, nvrtcCreateProgram(&raw mut program, text.as_ptr(), none, 0, none, none));
            call!(nvrtc, nvrtcCompileProgram(program, 1, options.as_ptr()));
            call!(nvrtc, nvrtcGetCUBINSize(program, &raw mut size));
            let mut cubin = vec![0u8; size];
            call!(nvrtc, nvrtcGetCUBIN(program, cubin.as_mut_ptr()));
            call!(nvrtc, nvrtcDestroyProgram(&raw mut program));
            std::mem::forget(nvrtc);
            check_mirror(queue, Source::new().binary(Binary::from_native(cubin)))
        }
    });
}

#[test]
fn a_missing_compiler_is_named_with_what_else_would_work() {
    on_stub(|queue| {
        let (engine, cuda_c) = (queue.engine(), Source::new().cuda_c(CUDA_C));
        refused(engine.build("kernel void k() {}"), Unavailable, &["libnvidia-opencl.so.1", "PTX", "CUDA C"]);
        refused(engine.build(&cuda_c), Unavailable, &["libnvrtc.so.13", "OpenCL C", "PTX"]);
        refused(engine.build(cuda_c.clone().opencl_c("kernel void k() {}")), Unavailable, &["libnvidia-opencl.so.1"]);
        refused(engine.build(Source::new().spirv(b"")), Unsupported, &["SPIR-V", "OpenCL C"]);
        assert_eq!(engine.build(cuda_c.ptx(PTX))?.kernel_names(), ["store"]);
        Ok(())
    });
}

/// The context never works again, so this has a process of its own.
#[test]
fn a_kernel_that_faults_loses_the_device() {
    if !is_child() {
        return drop(in_child_on_card());
    }
    on_card(|queue| {
        let (store, other) =
            (queue.engine().build(Source::new().ptx(PTX))?.kernel("store")?, queue.engine().create_queue()?);
        // SAFETY: the store goes to address 0, where the device stops it.
        unsafe { store.launch(queue, 1, (Null, 0u8, [0; 3])) }?;
        refused(queue.finish(), DeviceLost, &["illegal address"]);
        refused(Buffer::new(&other, MemoryKind::Device, 4), DeviceLost, &["illegal address"]);
        Ok(())
    });
}
