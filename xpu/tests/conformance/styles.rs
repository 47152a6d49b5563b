//! Kernels as other people write them, which must build unchanged and still have their arguments checked.

use xpu::{ErrorKind::*, Pod, Zeroable, prelude::*};

use crate::support::*;

/// Builds `source`, whose kernel `k` writes 42 to its first argument, and launches it over one group of four.
/// A launch with a `float*` for that argument must be refused.
macro_rules! answers {
    ($queue:expr, $source:expr $(, $arg:expr)* $(,)?) => {{
        let (kernel, range) = ($queue.engine().build($source)?.kernel("k")?, NdRange::from(4).with_local(4));
        let (mut out, mut floats) = (UsmVec::filled($queue, 1, 0i32)?, UsmVec::filled($queue, 1, 0f32)?);
        // SAFETY: each kernel writes element 0 of `out` without a race, and stays within its other arguments.
        unsafe {
            refused(kernel.launch($queue, range, (&mut floats, $($arg,)*)), ArgumentMismatch, &["argument 0"]);
            kernel.launch($queue, range, (&mut out, $($arg,)*))?;
        }
        assert_eq!(out.get(0)?, 42);
    }};
}

#[test]
fn macros_attributes_qualifiers_crlf_and_utf8() {
    const SOURCE: &str = "\u{feff}// Größe × 2 — 加法\r
#define KERNEL(name) __kernel __attribute__((reqd_work_group_size(4, 1, 1))) \\\r
    __attribute__((vec_type_hint(int))) void name\r
#define IN(T) const __global T* restrict const\r
__constant int TABLE[2] = { 1, 2 };\r
static inline int twice(int x) { return 2 * x; }\r
KERNEL(k)(volatile __global int* restrict out, IN(unsigned) a, __constant unsigned short* b,\r
          const unsigned n __attribute__((unused)), __local volatile signed int* scratch) {\r
    __local int own[4]; /* é */\r
    own[get_local_id(0)] = scratch[get_local_id(0)] = 4;\r
    barrier(CLK_LOCAL_MEM_FENCE);\r
    if (get_local_id(0) == 0) *out = twice(a[0] + b[0]) + own[3] + scratch[2] + TABLE[1];\r
} // no newline";
    each_driver_queue(|queue| {
        let (a, b) = (UsmVec::filled(queue, 1, 10u32)?, UsmVec::filled(queue, 1, 6u16)?);
        answers!(queue, SOURCE, &a, &b, 0u32, Local::<i32>::new(4));
        Ok(())
    });
}

#[test]
fn scalars_and_vectors_of_every_width() {
    const SOURCE: &str = "
    kernel void k(global int* out, char a, signed char b, unsigned char c, short int d, unsigned short e, signed f,
                  long int g, unsigned long h, float i, char3 j, ushort2 l, float3 m, long16 n, global const half* o) {
        if (get_global_id(0) == 0)
            *out = a + b + c + d + e + f + g + (h >> 40) + i + j.z + l.y + m.z + n.sf + vload_half(0, o);
    }";
    each_driver_queue(|queue| {
        let one_as_half = UsmVec::filled(queue, 1, 0x3c00u16)?;
        #[rustfmt::skip]
        answers!(queue, SOURCE, -1i8, -2i8, 3u8, -4i16, 5u16, -6i32, 7i64, 8u64 << 40, 9f32, [0i8, 0, 1, 0], [0u16, 2],
            [0f32, 0.0, 3.0, 0.0], [16i64; 16], &one_as_half);
        Ok(())
    });
}

#[test]
fn structs_enums_typedefs_and_void() {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Shape([i32; 5], f32, i64);
    // SAFETY: 32 bytes of numbers, with no padding.
    unsafe impl Zeroable for Shape {}
    // SAFETY: as above.
    unsafe impl Pod for Shape {}

    const SOURCE: &str = "
    struct shape { int dims[5]; float scale; long offset; };
    typedef struct { int x; } tiny_t;
    typedef enum { ADD, SUBTRACT } op_t;
    typedef global const uint* indices_t;
    kernel void k(global int* out, const struct shape s, tiny_t t, op_t op, indices_t at, global const void* raw,
                  constant struct shape* p, global const int (*rows)[2]) {
        if (get_global_id(0) == 0 && op == SUBTRACT)
            *out = s.dims[*at] * s.scale + s.offset - t.x + *(global const int*)raw + p->dims[0] + rows[0][1];
    }";
    each_driver_queue(|queue| {
        let shape = Shape([1, 2, 3, 4, 5], 2.0, 30);
        let (at, ints) = (UsmVec::filled(queue, 1, 4u32)?, UsmVec::filled(queue, 2, 2i32)?);
        let shapes = UsmVec::filled(queue, 1, shape)?;
        answers!(queue, SOURCE, shape, 3i32, 1u32, &at, &ints, &shapes, &ints);
        Ok(())
    });
}

#[test]
fn kernels_that_call_kernels() {
    const SOURCE: &str = "
    kernel void inner(global int* out, int n);
    kernel void k(global int* out, int n) { inner(out, n + 1); }
    kernel void inner(global int* out, int n) { if (get_global_id(0) == 0) *out = n; }";
    each_driver_queue(|queue| {
        answers!(queue, SOURCE, 41i32);
        answers!(queue, SOURCE.replace(" k(", " outer(").replace("inner", "k"), 42i32);
        assert_eq!(queue.engine().build(SOURCE)?.kernel_names(), ["inner", "k"]);
        Ok(())
    });
}

#[test]
fn opencl_c_2_with_generic_pointers_and_atomics() {
    const SOURCE: &str = "
    int load(const int* p) { return *p; }
    kernel void k(global int* out, volatile global atomic_int* counter, int n) {
        if (get_global_id(0) == 0)
            *out = load(&n) + atomic_add((volatile global int*)counter, 1);
    }";
    each_driver_queue(|queue| {
        let mut counter = UsmVec::filled(queue, 1, 2i32)?;
        // A device of OpenCL 3.0 need not take C 2.0, whose parts it has as options, or not at all.
        let sources = ["-cl-std=CL2.0", "-cl-std=CL3.0"].map(|version| Source::from(SOURCE).option(version));
        let Some(source) = sources.iter().find(|&source| queue.engine().build(source).is_ok()) else {
            assert!(setup().is_empty(), "this driver has generic pointers");
            skip("the device has no generic pointers");
            return Ok(());
        };
        answers!(queue, source, &mut counter, 40i32);
        Ok(())
    });
}

#[test]
fn half_and_double_by_value_where_the_device_has_them() {
    each_driver_queue(|queue| {
        let source = |extension: &str, scalar: &str| {
            let has = queue.device().info().extension_names().iter().any(|name| name == extension);
            let body = format!("kernel void k(global int* out, {scalar} x) {{ if (!get_global_id(0)) *out = x; }}");
            has.then(|| format!("#pragma OPENCL EXTENSION {extension} : enable\n{body}"))
        };
        match source("cl_khr_fp16", "half") {
            Some(source) => answers!(queue, source, 0x5140u16),
            None => skip("the device has no cl_khr_fp16"),
        }
        match source("cl_khr_fp64", "double") {
            Some(source) => answers!(queue, source, 42f64),
            None => skip("the device has no cl_khr_fp64"),
        }
        Ok(())
    });
}
