//! OpenCL C that leans on each part of the rewrite. Inlining hides some of them, so each is built in several ways.

use xpu_core::{Buffer, ErrorKind::*, Local, MemoryKind, NdRange, Program, Queue, Result, Source};

use crate::setup::*;

fn each_build(text: &str, test: impl Fn(&Queue, &Program) -> Result<()>) {
    on_card(|queue| {
        ["", "-cl-opt-disable", "-cl-std=CL2.0 -cl-nv-maxrregcount=48"].into_iter().try_for_each(|options| {
            println!("with `{options}`");
            test(queue, &queue.engine().build(Source::from(text).option(options))?)
        })
    });
}

#[test]
fn work_item_functions_are_right_with_far_offsets_and_past_the_grids_limits() {
    let text = "__attribute__((noinline)) size_t id(uint axis) { return get_global_id(axis); }
    kernel void ids(global ulong* out, global uint* count) {
        atomic_inc(count);
        for (uint d = 0; d < 3; d++) if (get_global_id(d) - get_global_offset(d) + 1 != get_global_size(d)) return;
        for (uint d = 0; d < 4; d++) {
            *out++ = id(d), *out++ = get_group_id(d), *out++ = get_num_groups(d), *out++ = get_global_size(d);
        }
        *out = get_work_dim();
    }";
    each_build(text, |queue, program| {
        for range in [
            NdRange::from(96).with_local(32).with_offset(5 << 32),
            NdRange::from([4, 140_002]).with_local([2, 2]).with_offset([1, 3 << 31]),
            NdRange::from([3, 2, 140_000]).with_local([3, 1, 1]),
            NdRange::from([1, 1, 1]).with_local([1, 1, 1]),
        ] {
            let (mut out, mut count) = (buffer_of(queue, &[0u64; 17])?, buffer_of(queue, &[0u32])?);
            // SAFETY: the last item writes 17 words, and all count atomically.
            unsafe { program.kernel("ids")?.launch(queue, range, (&mut out, &mut count)) }?;
            let (global, offset, groups) = (range.global(), range.offset(), range.group_counts()?.map(|n| n as usize));
            let last = (0..3).flat_map(|d| [offset[d] + global[d] - 1, groups[d] - 1, groups[d], global[d]]);
            let expected: Vec<usize> = last.chain([0, 0, 1, 1, range.dimensions()]).collect();
            assert_eq!((contents(queue, &out)?, contents(queue, &count)?), (expected, vec![range.len() as u32]));
        }
        Ok(())
    });
}

#[test]
fn local_arguments_are_apart_and_aligned_and_may_pass_48_kib() {
    let text = "__attribute__((noinline)) void put(local long4* at, long value) { *at = value; }
    kernel void apart(global long* out, local uchar* bytes, local long4* wide, uint last) {
        local int fixed[33];
        size_t i = get_local_id(0);
        bytes[i] = 1 + i, fixed[i] = 10 * (1 + i), put(&wide[i], 100 * (1 + i)), put(&wide[last - i], 1000);
        barrier(CLK_LOCAL_MEM_FENCE);
        out[i] = bytes[2 - i] + fixed[2 - i] + wide[2 - i].w + wide[last].x + (ulong)wide % 32;
    }";
    each_build(text, |queue, program| {
        let (apart, mut out) = (program.kernel("apart")?, buffer_of(queue, &[0i64; 3])?);
        let most = (queue.device().info().local_memory().unwrap() - apart.limits().local_memory()) as usize / 32 - 1;
        for count in [6, most] {
            let args = (&mut out, Local::<u8>::new(3), Local::<[i64; 4]>::new(count), count as u32 - 1);
            // SAFETY: three items touch their own elements, and the last three of `wide`.
            unsafe { apart.launch(queue, NdRange::from(3).with_local(3), args) }?;
            assert_eq!(contents::<i64>(queue, &out)?, [1333, 1222, 1111]);
        }
        Ok(())
    });
}

#[test]
fn a_kernel_may_declare_more_than_48_kib_of_local_memory() {
    let text = "kernel void large(global int* out, local int* given) {
        local int front[10000], back[5000];
        int i = get_local_id(0);
        front[9999 - i] = 1 + i, back[i] = 10, back[4999 - i] = 100, given[i] = 1000;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[i] = front[9998 + i] + back[1] + back[4998 + i] + given[1 - i];
    }";
    each_build(text, |queue, program| {
        let (large, mut out) = (program.kernel("large")?, buffer_of(queue, &[0; 2])?);
        assert!(large.limits().local_memory() >= 60_000);
        // SAFETY: two items stay within each array.
        unsafe { large.launch(queue, NdRange::from(2).with_local(2), (&mut out, Local::<i32>::new(2))) }?;
        assert_eq!(contents::<i32>(queue, &out)?, [1112, 1111]);
        Ok(())
    });
}

#[test]
fn constants_wide_values_and_library_functions_work() {
    let text = r#"typedef struct { char tag; double weight; } Item;
    constant float table[4] = {1, 2, 3, 4};
    constant char* constant names[2] = {"ab", "cd"};
    __attribute__((noinline)) float pick(constant float* from, int i) { return vload2(0, from + i).y; }
    kernel void mix(global float* out, constant float* given, char i, long16 wide, Item item, float3 v, local float* l) {
        event_t copied = async_work_group_copy(l, out, 1, 0);
        wait_group_events(1, &copied);
        out[1] = pick(table, i), out[2] = pick(given, i), out[3] = names[i][1], out[4] = wide.s0 + wide.sf;
        out[5] = item.tag * item.weight, out[6] = exp(v.x) + sin(v.y) + v.z, out[7] = *l;
    }
    kernel void alone(global float* out, int i) { *out = table[i]; }"#;
    each_build(text, |queue, program| {
        let (mut out, given) = (buffer_of(queue, &[9f32; 8])?, buffer_of(queue, &[5f32, 6.0, 7.0])?);
        let (wide, item) = (std::array::from_fn::<i64, 16, _>(|i| i as i64 + 1), [2, 1.5f64.to_bits()]);
        // SAFETY: one item stays within each argument, and `item` has the struct's layout.
        unsafe {
            program.kernel("alone")?.launch(queue, 1, (&mut out, 3))?;
            let args = (&mut out, &given, 1i8, wide, item, [0f32, 0.0, 0.5, 0.0], Local::<f32>::new(1));
            program.kernel("mix")?.launch_untyped(queue, 1, args)?;
        }
        assert_eq!(contents::<f32>(queue, &out)?, [4.0, 3.0, 7.0, 100.0, 17.0, 3.0, 1.5, 4.0]);
        Ok(())
    });
}

#[test]
fn a_kernel_may_call_another() {
    let text = "__attribute__((noinline)) kernel void inner(global uint* out, local uint* scratch) {
        scratch[get_local_id(0)] = get_global_id(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] += scratch[1 - get_local_id(0)];
    }
    kernel void outer(global uint* out, local uint* scratch) { inner(out, scratch), inner(out, scratch + 2); }";
    each_build(text, |queue, program| {
        let mut out = buffer_of(queue, &[0u32; 4])?;
        for name in ["inner", "outer"] {
            // SAFETY: each item touches its own element, and the scratch has two for each call.
            unsafe {
                program.kernel(name)?.launch(queue, NdRange::from(4).with_local(2), (&mut out, Local::<u32>::new(4)))
            }?;
        }
        assert_eq!(contents::<u32>(queue, &out)?, [3, 0, 9, 6]);
        Ok(())
    });
}

#[test]
fn printf_prints() {
    if !is_child() {
        return in_child_on_card()
            .iter()
            .for_each(|said| assert_eq!(said.matches("item 7 of a.const has 1.5").count(), 3));
    }
    each_build(
        r#"kernel void say(float x) { printf("item %d of %s has %.1f\n", (int)get_global_id(0), "a.const", x); }"#,
        |queue, program| {
            // SAFETY: the kernel touches no memory.
            unsafe { program.kernel("say")?.launch(queue, NdRange::from(1).with_offset(7), (1.5f32,)) }?;
            queue.finish()
        },
    );
}

#[test]
fn opencl_2_has_linear_ids_and_program_variables_and_no_device_side_enqueue() {
    on_card(|queue| {
        let build = |text: &str| queue.engine().build(Source::from(text).option("-cl-std=CL2.0"));
        let text = "global uint base = 100;
        kernel void ids(global uint* out) { out[get_global_linear_id()] = base + get_local_linear_id(); }";
        let mut out = Buffer::new(queue, MemoryKind::Device, 32)?;
        let range = NdRange::from([4, 2]).with_local([2, 2]).with_offset([3, 3]);
        // SAFETY: each of eight items writes its own word.
        unsafe { build(text)?.kernel("ids")?.launch(queue, range, (&mut out,)) }?;
        assert_eq!(contents::<u32>(queue, &out)?, [100, 101, 100, 101, 102, 103, 102, 103]);
        let text =
            "kernel void k(global int* x) { enqueue_kernel(get_default_queue(), 0, ndrange_1D(1), ^{ *x = 1; }); }";
        refused(build(text), Unsupported, &["`opencl` backend"]);
        refused(build("int nowhere(void);\nkernel void k(global int* x) { *x = nowhere(); }"), Build, &["nowhere"]);
        refused(build("\nkernel void k() { undeclared = 1; }"), Build, &["<kernel>:2:"]);
        Ok(())
    });
}
