//! Kernels as C libraries write them: typedefs, structs, 16-bit floats, offsets and work in place.

use half::{bf16, f16};
use xpu::{Binary, ErrorKind::*, Pod, Result, Zeroable, prelude::*};

use crate::support::*;

/// The usual mistake: OpenCL C pads `at` to 16 bytes and aligns it, so its `Body` has 32.
#[derive(Clone, Copy)]
#[repr(C)]
struct TightBody {
    mass: f32,
    at: [f32; 3],
}

// SAFETY: four floats with no padding.
unsafe impl Zeroable for TightBody {}
// SAFETY: as above.
unsafe impl Pod for TightBody {}

const SOURCE: &str = "
typedef float real;
typedef float4 wide;
typedef float4 __attribute__((aligned(4))) loose;
typedef uchar4 pixel;
typedef enum { FIRST, SECOND } Choice;
typedef struct { float mass; float3 at; } Body;
struct Table { int rows[1000]; };
kernel void store(real a, global real* out) { *out = a; }
kernel void lanes(global const wide* aligned, global const loose* anywhere) {}
kernel void weigh(Body one, global const Body* many, global real* out) { *out = one.at.x + many->mass; }
kernel void paint(global pixel* image, Choice choice, global const struct Table* table) { image->x = choice; }
kernel void halves(global const half* h, global const float* f, global const char* raw) {}
// A last line that is a comment";

fn mismatch(outcome: Result<()>, words: &[&str]) {
    refused(outcome, ArgumentMismatch, words);
}

#[test]
fn a_typedef_is_checked_as_the_type_that_it_stands_for() {
    each_driver_queue(|queue| {
        let store = queue.engine().build(SOURCE)?.kernel("store")?;
        let (mut out, mut doubles) = (UsmVec::filled(queue, 1, 0f32)?, UsmVec::filled(queue, 1, 0f64)?);
        // SAFETY: the kernel writes element 0.
        unsafe {
            mismatch(store.launch_untyped(queue, 1, (0.5f64, &mut out)), &["8 bytes, not 4"]);
            mismatch(store.launch(queue, 1, (0.5f64, &mut out)), &["expected real (real is float), got f64"]);
            mismatch(store.launch(queue, 1, (1u32, &mut out)), &["got u32", "launch_untyped"]);
            mismatch(store.launch(queue, 1, (0.5f32, &mut doubles)), &["real*", "`cast`", "`launch_untyped`"]);
            store.launch(queue, 1, (0.5f32, &mut out))?;
        }
        assert_eq!(out.get(0)?, 0.5);
        Ok(())
    });
}

#[test]
fn a_view_needs_the_alignment_of_its_typedef() {
    each_driver_queue(|queue| {
        let (lanes, x) = (queue.engine().build(SOURCE)?.kernel("lanes")?, UsmVec::filled(queue, 9, 0f32)?);
        // SAFETY: the kernel does nothing, and an empty range does not even reach the driver.
        unsafe {
            mismatch(lanes.launch(queue, 1, (x.slice(1..)?, &x)), &["alignment of 16 bytes", "base_and_offset"]);
            lanes.launch(queue, 0, (x.slice(4..)?, x.slice(1..)?))
        }
    });
}

#[test]
fn a_struct_needs_the_compilers_size_and_alignment() {
    each_driver_queue(|queue| {
        let (weigh, tight) = (queue.engine().build(SOURCE)?.kernel("weigh")?, TightBody { mass: 1.0, at: [2.0; 3] });
        let (body, mut out) = ([1f32, 0.0, 0.0, 0.0, 2.0, 3.0, 4.0, 0.0], UsmVec::filled(queue, 1, 0f32)?);
        let (bodies, tights) = (UsmVec::filled(queue, 2, body)?, UsmVec::filled(queue, 2, tight)?);
        let shifted = bodies.view().cast::<f32>()?.slice(1..)?;
        // SAFETY: the kernel reads one body, and writes element 0.
        unsafe {
            mismatch(weigh.launch(queue, 1, (tight, &bodies, &mut out)), &["expected Body", "16 bytes, not 32"]);
            mismatch(weigh.launch(queue, 1, (body, &tights, &mut out)), &["elements of 16 bytes, not 32"]);
            mismatch(weigh.launch(queue, 1, (body, shifted, &mut out)), &["alignment of 16 bytes"]);
            weigh.launch(queue, 1, (body, &bodies, &mut out))?;
        }
        assert_eq!(out.get(0)?, 3.0);
        Ok(())
    });
}

#[test]
fn data_with_a_typedefs_layout_passes_under_other_types() {
    each_driver_queue(|queue| {
        let program = queue.engine().build(SOURCE)?;
        let (mut image, table) = (UsmVec::filled(queue, 1, 0u32)?, UsmVec::filled(queue, 1000, 0i32)?);
        let (paint, mut bytes) = (program.kernel("paint")?, UsmVec::filled(queue, 4, 0u8)?);
        // SAFETY: each kernel writes within the first four bytes.
        unsafe {
            paint.launch(queue, 1, (&mut image, 1i32, &table))?;
            program.kernel("store")?.launch(queue, 1, (2f32, &mut bytes))?;
            let tights = UsmVec::<TightBody>::zeroed(queue, 1)?;
            mismatch(paint.launch(queue, 1, (&mut image, 1u32, &tights)), &["16 bytes, not 4000"]);
        }
        assert_eq!((image.get(0)?.to_ne_bytes(), bytes.to_vec()?), ([1, 0, 0, 0], 2f32.to_ne_bytes().to_vec()));
        Ok(())
    });
}

#[test]
fn sixteen_bit_floats_pass_for_no_other_float() {
    each_driver_queue(|queue| {
        let halves = queue.engine().build(SOURCE)?.kernel("halves")?;
        let (half, brain) = (UsmVec::filled(queue, 2, f16::ONE)?, UsmVec::filled(queue, 2, bf16::ONE)?);
        let (pairs, float) = (UsmVec::filled(queue, 1, [f16::ONE; 2])?, UsmVec::filled(queue, 1, 1f32)?);
        // SAFETY: the kernel does nothing.
        unsafe {
            mismatch(halves.launch(queue, 1, (&half, &half, Null)), &["expected float*", "f16"]);
            mismatch(halves.launch(queue, 1, (&half, &pairs, Null)), &["expected float*", "f16"]);
            mismatch(halves.launch(queue, 1, (&brain, &float, Null)), &["expected half*", "bf16"]);
            mismatch(halves.launch(queue, 1, (&half, &float, &float)), &["char*", "`cast`", "`launch_untyped`"]);
            halves.launch(queue, 1, (&pairs, &float, &brain))?;
            halves.launch(queue, 1, (&half, &float, float.view().cast::<u8>()?))
        }
    });
}

#[test]
fn a_type_that_cannot_be_measured_stays_unchecked_and_its_neighbours_do_not() {
    each_driver_queue(|queue| {
        let source = "struct Hidden; typedef int count; kernel void k(global struct Hidden* h, count n) {}";
        let (kernel, any) = (queue.engine().build(source)?.kernel("k")?, UsmVec::filled(queue, 1, 0f64)?);
        // SAFETY: the kernel does nothing.
        unsafe {
            mismatch(kernel.launch(queue, 1, (&any, 1f32)), &["count is int"]);
            kernel.launch(queue, 1, (&any, 1i32))
        }
    });
}

#[test]
fn learnt_types_travel_with_a_binary_and_outlive_their_include_folder() {
    each_driver_queue(|queue| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("real.h"), "typedef float real;\n").unwrap();
        let source = Source::from("#include \"real.h\"\nkernel void k(real a) {}").include_dir(folder.path());
        let included = queue.engine().build(source)?;
        drop(folder);
        let stored = queue.engine().build("typedef float real; kernel void k(real a) {}")?.binary()?.to_bytes();
        // SAFETY: this device has just exported the binary.
        let loaded = queue.engine().build(unsafe { Source::new().binary(Binary::from_bytes(&stored)?) })?;
        for program in [included, loaded] {
            // SAFETY: the kernel does nothing.
            mismatch(unsafe { program.kernel("k")?.launch(queue, 1, (1i32,)) }, &["real is float"]);
        }
        Ok(())
    });
}

fn offset_add(queue: &Queue) -> Result<Kernel> {
    let text = "kernel void add(global const int* x, ulong x_at, global int* y, ulong y_at) {
        y[y_at + get_global_id(0)] = x[x_at + get_global_id(0)] + 100;
    }";
    let on_host = |range: &NdRange, x: &[i32], x_at: usize, y: &mut [i32], y_at: usize| {
        (0..range.len()).for_each(|i| y[y_at + i] = x[x_at + i] + 100);
    };
    queue.engine().build(Source::from(text).host_kernel("add", on_host))?.kernel("add")
}

#[test]
fn a_base_and_an_offset_in_elements_reach_any_view() {
    each_queue(|queue| {
        let (add, x, mut y) = (offset_add(queue)?, UsmVec::from_iter(queue, 0..8)?, UsmVec::filled(queue, 5, 0)?);
        let ((input, x_at), (output, y_at)) =
            (x.slice(3..5)?.base_and_offset()?, y.slice_mut(1..3)?.base_and_offset()?);
        // SAFETY: two items touch the two elements of each view.
        unsafe { add.launch(queue, 2, (input, x_at, output, y_at)) }?;
        assert_eq!(y.to_vec()?, [0, 103, 104, 0, 0]);
        refused(x.slice(1..7)?.cast::<[i32; 3]>()?.base_and_offset(), InvalidInput, &["byte 4", "whole number"]);
        Ok(())
    });
}

#[test]
fn one_vector_is_both_input_and_output() {
    each_queue(|queue| {
        let (add, step) = (offset_add(queue)?, queue.engine().alignment() / 4);
        let mut values = UsmVec::from_iter(queue, 0..2 * step as i32)?;
        for start in [0, step] {
            let mut view = values.slice_mut(start..)?;
            let (len, (input, output)) = (view.len(), view.in_place());
            // SAFETY: item i reads and then writes element i.
            unsafe { add.launch(queue, len, (input, 0usize, output, 0usize)) }?;
        }
        assert!(values.to_vec()?.into_iter().eq((0..2 * step).map(|i| (i + 100 * (1 + i / step)) as i32)));
        Ok(())
    });
}
