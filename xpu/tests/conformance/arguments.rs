//! Each sort of argument, and each way to pass a wrong one.

use xpu::{ArgList, ErrorKind::*, Kind, Pod, Result, Zeroable, prelude::*};

use crate::{kernels, support::*};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Point {
    x: f32,
    id: i32,
}

// SAFETY: two 4-byte numbers with no padding.
unsafe impl Zeroable for Point {}
// SAFETY: as above.
unsafe impl Pod for Point {}

const SOURCE: &str = "
typedef struct { float x; int id; } Point;
typedef float real;
kernel void shift(global Point* points, Point by, real scale) {
    points[0].x = (points[0].x + by.x) * scale;
    points[0].id += by.id;
}
kernel void wide(global float4* y, constant uchar* x, float4 add) { y[0] += add + (float)x[0]; }
kernel void mirror(global int* values, local int* scratch) {
    size_t i = get_local_id(0);
    scratch[i] = values[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[i] = scratch[get_local_size(0) - 1 - i];
}
kernel void first_or(global int* out, global const int* maybe, int otherwise) { *out = maybe ? *maybe : otherwise; }
";

fn kernel(queue: &Queue, name: &str) -> Result<Kernel> {
    let source = Source::from(SOURCE)
        .host_kernel("shift", |_: &NdRange, points: &mut [Point], by: Point, scale: f32| {
            points[0] = Point { x: (points[0].x + by.x) * scale, id: points[0].id + by.id };
        })
        .host_kernel("wide", |_: &NdRange, y: &mut [[f32; 4]], x: &[u8], add: [f32; 4]| {
            y[0] = std::array::from_fn(|lane| y[0][lane] + add[lane] + f32::from(x[0]));
        })
        .host_kernel("mirror", |_: &NdRange, values: &mut [i32], _: Local<i32>| values.reverse())
        .host_kernel("first_or", |_: &NdRange, out: &mut [i32], maybe: &[i32], otherwise: i32| {
            out[0] = maybe.first().copied().unwrap_or(otherwise);
        });
    queue.engine().build(source)?.kernel(name)
}

#[test]
fn each_wrong_argument_is_named_and_nothing_runs() {
    each_default_queue(|queue| {
        let (axpy, mirror) = (kernels::program(queue.engine())?.kernel("axpy")?, kernel(queue, "mirror")?);
        let (mut y, x) = (UsmVec::filled(queue, 1, 1.0f32)?, UsmVec::filled(queue, 1, 1.0f32)?);
        let (mut signed, mut unsigned) = (UsmVec::filled(queue, 1, 1i32)?, UsmVec::filled(queue, 1, 1u32)?);
        let mismatch = |outcome, words: &[&str]| refused(outcome, ArgumentMismatch, words);
        // SAFETY: every launch is refused, and would touch element 0 alone.
        unsafe {
            mismatch(axpy.launch(queue, 1, (&mut y, &x)), &["kernel `axpy`", "expected 3 arguments, got 2"]);
            mismatch(axpy.launch(queue, 1, (&mut y, &x, 1f32, 1f32)), &["expected 3 arguments, got 4"]);
            mismatch(
                axpy.launch(queue, 1, (&mut y, &x, 1u32)),
                &["kernel `axpy`, argument 2", "expected float, got u32"],
            );
            mismatch(axpy.launch(queue, 1, (&mut y, &x, 1f64)), &["expected float, got f64"]);
            mismatch(axpy.launch(queue, 1, (&mut y, 8u64, 1f32)), &["argument 1", "expected float*, got u64"]);
            mismatch(axpy.launch(queue, 1, (&mut y, &x, &x)), &["expected float, got &[f32]"]);
            mismatch(axpy.launch(queue, 1, (&mut y, &x, Null)), &["expected float, got a null pointer"]);
            mismatch(axpy.launch(queue, 1, (&mut y, &signed, 1f32)), &["expected float*, got &[i32]"]);
            mismatch(axpy.launch(queue, 1, (&mut y, Local::<f32>::new(1), 1f32)), &["got Local<f32>"]);
            mismatch(axpy.launch(queue, 0, (&mut y, &x, 1u32)), &["expected float, got u32"]);
            mismatch(axpy.launch_untyped(queue, 1, (&mut y, &x, 1u64)), &["8 bytes, not 4"]);
            mismatch(axpy.launch_untyped(queue, 1, (&mut y, 8u64, 1f32)), &["expected float*"]);
            mismatch(
                mirror.launch(queue, 1, (&mut unsigned, Local::<i32>::new(1))),
                &["expected int*, got &mut [u32]"],
            );
            mismatch(mirror.launch(queue, 1, (&mut signed, &unsigned)), &["expected local int*"]);
            mismatch(mirror.launch(queue, 1, (&mut signed, Local::<f32>::new(1))), &["got Local<f32>"]);
            mismatch(mirror.launch(queue, 1, (&mut signed, Local::<i32>::new(0))), &["0 bytes"]);
            let too_much = Local::<i32>::new(usize::MAX);
            refused(mirror.launch(queue, 1, (&mut signed, too_much)), InvalidInput, &["local memory"]);
            if !is_host(queue.device()) {
                mismatch(axpy.launch(queue, 1, (&mut y, &x, 1u32)), &["argument 2 (`a`)"]);
            }
        }
        assert_eq!(y.to_vec()?, [1.0]);
        Ok(())
    });
}

#[test]
fn an_untyped_launch_reinterprets_bits() {
    each_default_queue(|queue| {
        let axpy = kernels::program(queue.engine())?.kernel("axpy")?;
        let (mut y, x) = (UsmVec::filled(queue, 1, 1f32.to_bits())?, UsmVec::filled(queue, 1, 3f32)?);
        // SAFETY: one item touches element 0, and `u32` is aligned like `float`.
        unsafe { axpy.launch_untyped(queue, 1, (&mut y, &x, 2f32.to_bits())) }?;
        assert_eq!(y.get(0)?, 7f32.to_bits());
        Ok(())
    });
}

#[test]
fn structs_typedefs_vectors_and_local_memory_are_accepted() {
    each_queue(|queue| {
        let mut points = UsmVec::filled(queue, 1, Point { x: 1.0, id: 2 })?;
        let (mut floats, byte) = (UsmVec::filled(queue, 4, 1.0f32)?, UsmVec::filled(queue, 1, 10u8)?);
        let mut values = UsmVec::from_iter(queue, 0..8)?;
        // SAFETY: each range covers the elements that are there, and the scratch has one for each item.
        unsafe {
            kernel(queue, "shift")?.launch(queue, 1, (&mut points, Point { x: 2.0, id: 5 }, 2f32))?;
            kernel(queue, "wide")?.launch(queue, 1, (&mut floats, &byte, [1f32, 2.0, 3.0, 4.0]))?;
            kernel(queue, "mirror")?.launch(
                queue,
                NdRange::from(8).with_local(8),
                (&mut values, Local::<i32>::new(8)),
            )?;
        }
        assert_eq!(points.get(0)?, Point { x: 6.0, id: 7 });
        assert_eq!(floats.to_vec()?, [12.0, 13.0, 14.0, 15.0]);
        assert_eq!(values.to_vec()?, [7, 6, 5, 4, 3, 2, 1, 0]);
        Ok(())
    });
}

#[test]
fn a_slot_takes_any_kind_or_null_from_one_launch_to_the_next() {
    fn with(queue: &Queue, first_or: &Kernel, kinds: (impl Kind, impl Kind), value: i32) -> Result<()> {
        let (mut out, maybe) = (UsmVec::filled_in(queue, 1, 0, kinds.0)?, UsmVec::filled_in(queue, 1, value, kinds.1)?);
        // SAFETY: the kernel touches element 0 of each, and checks for null.
        unsafe { first_or.launch(queue, 1, (&mut out, &maybe, -1)) }?;
        assert_eq!(out.get(0)?, value);
        // SAFETY: as above.
        unsafe { first_or.launch(queue, 1, (&mut out, Null, -value)) }?;
        assert_eq!(out.get(0)?, -value);
        Ok(())
    }
    each_queue(|queue| {
        let first_or = kernel(queue, "first_or")?;
        (1..3).try_for_each(|round| {
            with(queue, &first_or, (Shared, Shared), round)?;
            with(queue, &first_or, (OnDevice, Shared), round + 10)?;
            with(queue, &first_or, (Shared, Pinned), round + 20)?;
            with(queue, &first_or, (OnDevice, OnDevice), round + 30)
        })
    });
}

#[test]
fn an_argument_is_set_again_when_new_memory_has_the_old_handle() {
    each_queue(|queue| {
        let (first_or, mut out) = (kernel(queue, "first_or")?, UsmVec::filled(queue, 1, 0)?);
        for value in 1..20i32 {
            let mut buffer = xpu::Buffer::new(queue, xpu::MemoryKind::Device, 4)?;
            queue.write(buffer.span_mut(), &value.to_ne_bytes())?;
            // SAFETY: the kernel touches element 0 of each.
            unsafe { first_or.launch(queue, 1, (&mut out, &buffer, 0)) }?;
            assert_eq!(out.get(0)?, value);
        }
        Ok(())
    });
}

#[test]
fn views_are_arguments_at_any_offset_or_the_error_names_the_alignment() {
    each_queue(|queue| {
        let (add, alignment) = (kernels::Add::new(queue)?, queue.engine().alignment());
        for half in [alignment / 4, 3] {
            let mut values = UsmVec::from_iter(queue, 0..2 * half as u32)?;
            let (mut front, back) = values.split_at_mut(half)?;
            match add.run(queue, &mut front, &back, 0) {
                Ok(()) => assert!(front.to_vec()?.into_iter().eq((0..half as u32).map(|i| 2 * i + half as u32))),
                error => {
                    assert!(half == 3 && matches!(values.native()?, xpu::NativeMemory::Buffer { .. }));
                    refused(error, InvalidInput, &["argument 1", &format!("alignment of {alignment} bytes")]);
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_list_built_at_run_time_takes_more_than_32_arguments() {
    each_driver_queue(|queue| {
        let (parameters, terms): (String, String) =
            (0..40).map(|i| (format!(", uint a{i}"), format!(" + a{i} * {i}"))).unzip();
        let source = format!("kernel void many(global uint* out{parameters}) {{ *out = 0{terms}; }}");
        let (many, mut out) = (queue.engine().build(source)?.kernel("many")?, UsmVec::<u32>::zeroed(queue, 1)?);
        let mut args = ArgList::new();
        (0..40u32).fold(args.push(&mut out), |args, i| args.push(i + 1));
        // SAFETY: the kernel writes element 0.
        unsafe { many.launch(queue, 1, args) }?;
        assert_eq!(out.get(0)?, (0..40).map(|i| (i + 1) * i).sum::<u32>());
        Ok(())
    });
}

#[test]
fn a_kernel_without_parameters_builds_and_its_neighbours_are_still_checked() {
    each_driver_queue(|queue| {
        let source = "kernel void idle() {} kernel void rest(void) {} kernel void set(global float* x) { *x = 1; }";
        let (program, mut x) =
            (queue.engine().build(Source::from(source).uncached())?, UsmVec::filled(queue, 1, 0u32)?);
        // SAFETY: the first launch does nothing, and the second is refused.
        unsafe {
            program.kernel("idle")?.launch(queue, 1, ())?;
            refused(program.kernel("set")?.launch(queue, 1, (&mut x,)), ArgumentMismatch, &["expected float*"]);
        }
        queue.finish()
    });
}

#[test]
fn an_image_parameter_is_refused() {
    each_driver_queue(|queue| {
        let kernel = queue.engine().build("kernel void look(read_only image2d_t image) {}")?.kernel("look")?;
        // SAFETY: the launch is refused, and the kernel does nothing.
        let launched = unsafe { kernel.launch(queue, 1, (&UsmVec::filled(queue, 4, 0u8)?,)) };
        refused(launched, ArgumentMismatch, &["image", "cannot pass"]);
        Ok(())
    });
}

#[test]
fn a_host_kernel_gets_no_mutable_slice_of_a_shared_borrow_and_no_misaligned_one() -> Result<()> {
    let queue = &xpu::host::device().open()?.create_queue()?;
    let axpy = kernels::program(queue.engine())?.kernel("axpy")?;
    let (x, mut bytes) = (UsmVec::filled(queue, 1, 1f32)?, UsmVec::filled(queue, 5, 0u8)?);
    // SAFETY: host kernels are safe Rust.
    unsafe {
        refused(axpy.launch(queue, 1, (&x, &x, 1f32)), ArgumentMismatch, &["&mut"]);
        refused(axpy.launch_untyped(queue, 1, (bytes.slice_mut(1..)?, &x, 1f32)), ArgumentMismatch, &["argument 0"]);
    }
    Ok(())
}
