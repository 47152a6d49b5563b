//! Sums of `f16` and `bf16`, which are taken in `f32`.
//!
//! A reduction takes any element and any operator, so nothing in its types says that it is such a sum. This tells by their `TypeId`s.

use std::any::TypeId;

use xpu_core::Result;
use xpu_kernel::{BinaryOp, Data, Function, UnaryOp, bf16, f16, op, reinterpret};

use crate::{UsmVec, algorithms::totals::Monoid};

fn is<T: 'static, U: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<U>()
}

/// Whether the operator could be such a sum. Callers test this as a constant, so that few other types compile any of the rest.
pub(super) const fn may_be_added<T: Data, O: BinaryOp<T>>() -> bool {
    O::IS_SUM && size_of::<T>() == 2
}

pub(super) fn is_half<T: Data>() -> bool {
    is::<T, f16>() || is::<T, bf16>()
}

pub(super) fn widened<T: Data>() -> impl UnaryOp<T, Output = f32> {
    let is_f16 = is::<T, f16>();
    op!(|half: T| if is_f16 { reinterpret::<T, f16>(half) as f32 } else { reinterpret::<T, bf16>(half) as f32 })
}

pub(super) fn adding<T: Data>(identity: T) -> Monoid<f32, impl BinaryOp<f32>, false> {
    Monoid(widened().evaluate((identity,)), op!(|a: f32, b: f32| a + b))
}

pub(super) fn narrowed<T: Data>(totals: UsmVec<f32>) -> Result<UsmVec<T>> {
    Ok(if is::<T, f16>() {
        super::narrowed::<f16>(totals)?.cast()?
    } else {
        super::narrowed::<bf16>(totals)?.cast()?
    })
}
