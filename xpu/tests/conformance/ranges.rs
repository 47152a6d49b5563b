//! Global and local sizes, offsets and limits.

use xpu::{ErrorKind::*, Result, prelude::*};

use crate::support::*;

const SOURCE: &str = "
kernel void index(global uint* out) {
    size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    size_t i = x - get_global_offset(0), j = y - get_global_offset(1), k = z - get_global_offset(2);
    out[i + get_global_size(0) * (j + get_global_size(1) * k)] = x + 100 * y + 10000 * z;
}
";

fn indices(range: &NdRange) -> Vec<u32> {
    let (global, offset) = (range.global(), range.offset());
    let axis = |axis: usize| (offset[axis]..offset[axis] + global[axis]).map(|id| id as u32);
    axis(2).flat_map(|z| axis(1).flat_map(move |y| axis(0).map(move |x| x + 100 * y + 10000 * z))).collect()
}

fn index_kernel(queue: &Queue) -> Result<Kernel> {
    let on_host = |range: &NdRange, out: &mut [u32]| out.copy_from_slice(&indices(range));
    queue.engine().build(Source::from(SOURCE).host_kernel("index", on_host))?.kernel("index")
}

#[test]
fn every_item_of_a_range_runs_with_its_own_id() {
    each_default_queue(|queue| {
        let index = index_kernel(queue)?;
        for range in [
            NdRange::from(10_007),
            NdRange::from([5, 0]),
            NdRange::from(50).with_local(16).round_up()?,
            NdRange::from([6, 7]).with_offset([3, 1]),
            NdRange::from([4, 6, 2]).with_local([2, 3, 1]).with_offset([1, 2, 3]),
            NdRange::from([4, 6, 2]).with_local([2, 3, 1]),
        ] {
            let mut out = UsmVec::filled(queue, range.len(), u32::MAX)?;
            // SAFETY: each item writes one element of its own, and there is one for each.
            unsafe { index.launch(queue, range, (&mut out,)) }?;
            assert!(out.to_vec()? == indices(&range), "{range:?}");
        }
        Ok(())
    });
}

#[test]
fn a_bad_local_size_gives_the_same_error_everywhere() {
    each_default_queue(|queue| {
        let (index, mut out) = (index_kernel(queue)?, UsmVec::<u32>::zeroed(queue, 12)?);
        let most = index.limits().max_work_group_size();
        assert!(most >= index.limits().preferred_multiple());
        for (global, local, words) in
            [(12, 0, "has a 0"), (12, 5, "does not divide"), (most + 1, most + 1, "too large")]
        {
            // SAFETY: the launch is refused.
            let launched = unsafe { index.launch(queue, NdRange::from(global).with_local(local), (&mut out,)) };
            refused(launched, InvalidInput, &["kernel `index`", "local size", words]);
        }
        Ok(())
    });
}

#[test]
fn a_required_size_is_reported_used_and_enforced() {
    each_driver_queue(|queue| {
        let source = "__attribute__((reqd_work_group_size(4, 1, 1))) kernel void fixed(global uint* out) {
            local uint sizes[64];
            sizes[get_local_id(0) * 16] = get_local_size(0);
            barrier(CLK_LOCAL_MEM_FENCE);
            out[get_global_id(0)] = sizes[48 - get_local_id(0) * 16];
        }";
        let (fixed, mut out) = (queue.engine().build(source)?.kernel("fixed")?, UsmVec::<u32>::zeroed(queue, 8)?);
        assert_eq!(fixed.limits().required_local_size(), Some([4, 1, 1]));
        assert!(fixed.limits().local_memory() >= 256, "{:?}", fixed.limits());
        // SAFETY: each item writes its own element.
        unsafe {
            refused(fixed.launch(queue, NdRange::from(8).with_local(2), (&mut out,)), InvalidInput, &["required"]);
            fixed.launch(queue, 8, (&mut out,))?;
        }
        assert_eq!(out.to_vec()?, [4; 8]);
        Ok(())
    });
}
