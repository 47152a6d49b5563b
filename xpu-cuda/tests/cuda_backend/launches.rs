//! What reaches the driver in a launch, as the stand-in logs it.

use xpu_core::{ErrorKind::*, Local, NdRange, Null, Source};

use crate::setup::*;

pub(crate) const PTX: &str = "
.version 7.0
.target sm_52
.address_size 64
.visible .entry store(.param .u64 out, .param .u8 small, .param .align 4 .b8 triple[12]) {
    .reg .b64 address;
    .reg .b32 a, b;
    ld.param.u64 address, [out];
    ld.param.u8 a, [small];
    ld.param.u32 b, [triple+8];
    st.v2.u32 [address], {a, b};
    ret;
}
";

/// As the rewrite leaves a kernel with two `local` parameters. Stored binaries have this form.
const REWRITTEN: &str = "// OpenCL C, rewritten for CUDA by xpu.
.version 7.0
.entry k(.param .u64 a$xpu_local_4, .param .u64 b$xpu_local_32, .param .align 8 .b8 xpu_range[56]) { ret; }
";

#[test]
fn arguments_arrive_as_given_and_one_of_the_wrong_size_is_refused() {
    on_stub(|queue| {
        let store = queue.engine().build(Source::new().ptx(PTX))?.kernel("store")?;
        // SAFETY: nothing runs.
        unsafe {
            store.launch(queue, [512, 3], (Null, 7u8, [1u32, 2, 3]))?;
            store.launch(queue, 1, (Null, 8u8, [0u8; 12], Local::<u8>::new(100 << 10)))?;
            refused(
                store.launch(queue, 1, (Null, 7u32, [0u32; 3])),
                ArgumentMismatch,
                &["argument 1", "1 bytes, got 4"],
            );
            refused(store.launch(queue, 1, (Null, 7u8, Null)), ArgumentMismatch, &["12 bytes, got a pointer"]);
            refused(store.launch(queue, 1, (Null, 7u8, [0u32; 3], 1u8)), ArgumentMismatch, &["expected 3 arguments"]);
            for range in [NdRange::from(1).with_offset(1), NdRange::from([1, 70_000]).with_local([1, 1])] {
                refused(store.launch(queue, range, (Null, 7u8, [0u32; 3])), InvalidInput, &["only OpenCL C"]);
            }
        }
        let first = format!("store [2, 3, 1] [256, 1, 1] 0 {:?} [7] [1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]", [0; 8]);
        let second = format!("store [1, 1, 1] [1, 1, 1] 102400 {:?} [8] {:?}", [0; 8], [0; 12]);
        assert_eq!(launches(queue), [first, second]);
        Ok(())
    });
}

#[test]
fn a_tall_range_becomes_several_grids_that_each_know_their_place() {
    on_stub(|queue| {
        let k = queue.engine().build(Source::new().ptx(REWRITTEN))?.kernel("k")?;
        let range = NdRange::from([8, 70_000]).with_local([4, 1]).with_offset([1 << 32, 5]);
        let all = queue.device().info().local_memory().unwrap() as usize;
        // SAFETY: nothing runs.
        unsafe {
            k.launch(queue, range, (Local::<u8>::new(12), Local::<u8>::new(64)))?;
            refused(
                k.launch(queue, 1, (Local::<u8>::new(4), Local::<u8>::new(all - 4))),
                InvalidInput,
                &["once aligned"],
            );
        }
        let expected = [(0, 65_535), (65_535, 4465)].map(|(first, count)| {
            let hidden: [u32; 14] = [0, 1, 5, 0, 0, 0, 0, first, 0, 2, 70_000, 1, 2, 0];
            let hidden: &[u8] = bytemuck::cast_slice(&hidden);
            format!("k [2, {count}, 1] [4, 1, 1] 96 {:?} {:?} {hidden:?}", [0; 8], 32u64.to_le_bytes())
        });
        assert_eq!(launches(queue), expected);
        Ok(())
    });
}
