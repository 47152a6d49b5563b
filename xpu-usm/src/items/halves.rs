//! Sums of `f16` and `bf16`, which are taken in `f32`.
//!
//! A reduction takes any element and any operator, so nothing in its types says that it is such a sum. The operators here
//! take any type too, and tell the two apart by their `TypeId`s.

#![allow(missing_debug_implementations, reason = "users cannot name these")]

use std::{any::TypeId, marker::PhantomData};

use bytemuck::cast;
use xpu_core::Result;
use xpu_kernel::{
    __private::{
        Function, Operator,
        host::Outcome,
        symbolic::{self, Val},
    },
    BinaryOp, Data, bf16, f16, op,
};

use super::totals::Monoid;
use crate::UsmVec;

fn is<T: 'static, U: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<U>()
}

/// Whether the operator just adds 16-bit floats. The rest of this file is only for those, so callers test this as a
/// constant, and no other type compiles any of it.
pub(super) const fn are_added<T: Data, O: BinaryOp<T>>() -> bool {
    O::IS_SUM && T::IS_HALF
}

pub(super) fn adding<T: Data>(identity: T) -> Monoid<f32, impl BinaryOp<f32>, false> {
    Monoid(widen(identity), op!(|a: f32, b: f32| a + b))
}

pub(super) fn narrowed<T: Data>(totals: UsmVec<f32>) -> Result<UsmVec<T>> {
    totals.items().map(Narrow(PhantomData)).collect()
}

#[inline(always)]
fn widen<T: Data>(half: T) -> f32 {
    if is::<T, f16>() { cast::<T, f16>(half).to_f32() } else { cast::<T, bf16>(half).to_f32() }
}

#[derive(Clone, Copy)]
pub(super) struct Widen;

impl Operator for Widen {
    type Captures = ();

    fn captures(&self) {}
}

impl<T: Data> Function<(T,)> for Widen {
    type Result = f32;

    #[inline(always)]
    fn apply(self, (): (), (half,): (T,)) -> Outcome<f32> {
        Ok(widen(half))
    }

    fn apply_symbolic(self, (): (), arguments: Val<(T,)>) -> Val<f32> {
        let half = Val::<T>::of(symbolic::field(arguments.id(), "0"));
        if is::<T, f16>() { symbolic::cast(half.known_as::<f16>()) } else { symbolic::cast(half.known_as::<bf16>()) }
    }
}

#[derive(Clone, Copy)]
struct Narrow<T>(PhantomData<T>);

impl<T: Data> Operator for Narrow<T> {
    type Captures = ();

    fn captures(&self) {}
}

impl<T: Data> Function<(f32,)> for Narrow<T> {
    type Result = T;

    #[inline(always)]
    fn apply(self, (): (), (total,): (f32,)) -> Outcome<T> {
        Ok(if is::<T, f16>() { cast(f16::from_f32(total)) } else { cast(bf16::from_f32(total)) })
    }

    fn apply_symbolic(self, (): (), arguments: Val<(f32,)>) -> Val<T> {
        let total = Val::<f32>::of(symbolic::field(arguments.id(), "0"));
        if is::<T, f16>() {
            symbolic::cast::<f16, _>(total).known_as()
        } else {
            symbolic::cast::<bf16, _>(total).known_as()
        }
    }
}
