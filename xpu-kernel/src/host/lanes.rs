//! A group's methods in the host form, whose closures may fault. They are plain loops.

use super::{Outcome, add, cast, max, min};
use crate::{Bins, Group, Numeric, Value, Word};

/// Folds into several totals at once, which the compiler turns into vectors, and which loses less of a float sum.
#[inline(always)]
fn fold<T: Numeric>(
    len: usize,
    identity: f64,
    value: impl Fn(usize) -> Outcome<T>,
    operator: impl Fn(T::Wide, T::Wide) -> T::Wide,
) -> Outcome<T> {
    const WAYS: usize = 16;
    let mut totals = [cast::<T::Wide, f64>(identity); WAYS];
    for round in 0..len / WAYS {
        for (way, total) in totals.iter_mut().enumerate() {
            *total = operator(*total, cast(value(round * WAYS + way)?));
        }
    }
    let total = totals[1..].iter().copied().fold(totals[0], &operator);
    (len / WAYS * WAYS..len).try_fold(total, |total, i| Ok(operator(total, cast(value(i)?)))).map(cast)
}

/// Each is the method of [`Group`] that has the rest of its name.
pub trait Lanes {
    #[inline]
    fn xpu_sum<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> Outcome<T>) -> Outcome<T> {
        fold(len, 0.0, value, add)
    }

    #[inline]
    fn xpu_min<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> Outcome<T>) -> Outcome<T> {
        fold(len, f64::INFINITY, value, min)
    }

    #[inline]
    fn xpu_max<T: Numeric>(&mut self, len: usize, value: impl Fn(usize) -> Outcome<T>) -> Outcome<T> {
        fold(len, f64::NEG_INFINITY, value, max)
    }

    #[inline]
    fn xpu_reduce<T: Value>(
        &mut self,
        len: usize,
        identity: T,
        value: impl Fn(usize) -> Outcome<T>,
        operator: impl Fn(T, T) -> Outcome<T>,
    ) -> Outcome<T> {
        (0..len).try_fold(identity, |total, i| operator(total, value(i)?))
    }

    #[inline]
    fn xpu_update<T: Value>(&mut self, row: &mut [T], new: impl Fn(usize, T) -> Outcome<T>) -> Outcome<()> {
        for (i, element) in row.iter_mut().enumerate() {
            *element = new(i, *element)?;
        }
        Ok(())
    }

    #[inline]
    fn xpu_for_each(&mut self, len: usize, action: impl Fn(usize) -> Outcome<()>) -> Outcome<()> {
        (0..len).try_for_each(action)
    }

    #[inline]
    fn xpu_array<T: Value, const N: usize>(&mut self, element: impl Fn(usize) -> Outcome<T>) -> Outcome<[T; N]> {
        if N == 0 {
            return Ok(std::array::from_fn(|_| unreachable!("an empty array has no element")));
        }
        let mut array = [element(0)?; N];
        for (i, slot) in array.iter_mut().enumerate().skip(1) {
            *slot = element(i)?;
        }
        Ok(array)
    }

    #[inline]
    fn xpu_tally<T: Word, const N: usize>(
        &mut self,
        len: usize,
        count: impl Fn(usize, &mut Bins<T, N>) -> Outcome<()>,
    ) -> Outcome<[T; N]> {
        let mut bins = Bins([T::ZERO; N]);
        (0..len).try_for_each(|i| count(i, &mut bins)).map(|()| bins.0)
    }
}

impl Lanes for Group {}
