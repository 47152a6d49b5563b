//! cuBLAS on xpu's vectors, called as in the `gemm` example, beside cuBLAS on CUDA's own memory.

#[path = "../../../xpu/examples/gemm/blas.rs"]
mod blas;

use std::ffi::c_int;

use benches::turns::compare;
use blas::{Blas, Sizes};
use xpu::{Result, prelude::*};

pub(crate) fn products(queue: &Queue) -> Result<()> {
    // The peer comes first, so that the example's loader finds the cuBLAS that the peer has linked.
    let peer = benches::cuda::load(include_str!("gemm.cu"), &["-lcublas"]);
    let blas = Blas::load(queue)?;
    // SAFETY: these are the functions' types.
    let (begin, multiply, end) = unsafe {
        (
            *peer.get::<unsafe extern "C" fn(*const f32, *const f32, c_int)>(b"gemm_begin").unwrap(),
            *peer.get::<extern "C" fn(u32)>(b"gemm_multiply").unwrap(),
            *peer.get::<unsafe extern "C" fn(*mut f32)>(b"gemm_end").unwrap(),
        )
    };
    let mut random = fastrand::Rng::with_seed(1);
    for (side, calls) in [(64, 200), (1024, 50), (4096, 2)] {
        let (len, sizes) = (side * side, Sizes { rows: side, inner: side, columns: side });
        // Small whole numbers make the product exact in any order of addition.
        let mut matrix = || (0..len).map(|_| f32::from(random.i8(-3..=3))).collect::<Vec<_>>();
        let (host_a, host_b, mut their_product) = (matrix(), matrix(), vec![0.0; len]);
        let (a, b) = (UsmVec::from_slice(queue, &host_a)?, UsmVec::from_slice(queue, &host_b)?);
        let mut product = UsmVec::zeroed(queue, len)?;
        // SAFETY: each matrix has `side` rows and columns.
        unsafe { begin(host_a.as_ptr(), host_b.as_ptr(), side as c_int) };
        let ours = || {
            (0..calls).try_for_each(|_| blas.multiply(product.view_mut(), a.view(), b.view(), sizes))?;
            queue.finish()
        };
        compare(&format!("cuBLAS, {side} × {side}"), (21, calls), ours, || multiply(calls))?;
        // SAFETY: as above.
        unsafe { end(their_product.as_mut_ptr()) };
        assert!(product.to_vec()? == their_product);
    }
    Ok(())
}
