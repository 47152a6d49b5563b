//! The free functions of `std::mem`, `std::array` and `std::cmp` that kernels have.

#![allow(missing_docs, reason = "only the macros use these")]

use super::{
    symbolic::{self, Val, dereference, steps},
    value::Local,
};
use crate::{Integer, function};

#[function]
#[track_caller]
pub fn replace<T>(place: &mut T, new: T) -> T {
    forms!({ Ok(std::mem::replace(place, new)) }, {
        let old = symbolic::read(dereference(place));
        symbolic::assign(dereference(place), new);
        old
    })
}

#[function]
#[track_caller]
pub fn swap<T>(first: &mut T, second: &mut T) {
    forms!({ Ok(std::mem::swap(first, second)) }, {
        let old = replace::symbolic(first, symbolic::read(dereference(second)));
        symbolic::assign(dereference(second), old)
    })
}

#[function]
#[track_caller]
pub fn from_fn<T: Local + Copy, const N: usize, F: FnMut(usize) -> T>(element: F) -> [T; N] {
    forms!(
        {
            let mut element = element;
            if N == 0 {
                return Ok(std::array::from_fn(|_| symbolic::diverge()));
            }
            let mut array = [element(0)?; N];
            for (index, slot) in array.iter_mut().enumerate().skip(1) {
                *slot = element(index)?;
            }
            Ok(array)
        },
        {
            let array = symbolic::declare::<[T; N]>("");
            let (rounds, index) = symbolic::counted(symbolic::constant(0), symbolic::constant(N));
            let value = element(index);
            rounds.close_loop(symbolic::assign(array.at(index), value));
            Val::of(steps::freeze(array.id()))
        }
    )
}

#[function]
pub fn min<T: Integer>(a: T, b: T) -> T {
    a.min(b)
}

#[function]
pub fn max<T: Integer>(a: T, b: T) -> T {
    a.max(b)
}
