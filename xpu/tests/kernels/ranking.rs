//! Sorts, `top_k` and extremes along an axis, compared with std's stable sort.

use fastrand::Rng;
use xpu::{ErrorKind::InvalidInput, Numeric, Result, bf16, bytemuck::cast_slice, f16, prelude::*};

use crate::{support::*, vector};

/// Any bits, and so NaNs; few different numbers, with both zeros; and equal, ascending and descending ones.
fn inputs<T: Numeric>(len: usize) -> [Vec<T>; 5] {
    let (mut random, mut any) = (Rng::with_seed(len as u64), vec![T::ZERO; len]);
    random.fill(xpu::bytemuck::cast_slice_mut(&mut any));
    let few = (0..len).map(|_| T::from_f32([-0.0, 0.0, -3.0, 2.0][random.usize(..4)])).collect();
    let ascending = Vec::from_iter((0..len).map(|i| T::from_f32(i as f32 * 100.0 / len as f32)));
    [any, few, vec![T::MIN; len], ascending.iter().copied().rev().collect(), ascending]
}

/// Ranks the middle axis.
fn check<T: Numeric>(queue: &Queue, plain: &[T], shape @ [outer, len, inner]: [usize; 3], k: usize) -> Result<()> {
    let at = |line: usize, position: usize| plain[(line / inner * len + position) * inner + line % inner];
    let is_nan = |number: T| number.partial_cmp(&number).is_none();
    let ranked = |order: &dyn Fn(T, T) -> std::cmp::Ordering, k: usize| {
        let (mut positions, mut elements) = (vec![0; outer * k * inner], vec![T::ZERO; outer * k * inner]);
        for line in 0..outer * inner {
            let mut sorted = Vec::from_iter(0..len);
            sorted.sort_by(|&a, &b| order(at(line, a), at(line, b)));
            for (rank, &position) in sorted[..k].iter().enumerate() {
                let place = (line / inner * k + rank) * inner + line % inner;
                (positions[place], elements[place]) = (position, at(line, position));
            }
        }
        (positions, cast_slice::<T, u8>(&elements).to_vec())
    };
    let read = |(positions, elements): (UsmVec<usize>, UsmVec<T>)| -> Result<_> {
        Ok((positions.to_vec()?, cast_slice::<T, u8>(&elements.to_vec()?).to_vec()))
    };
    let (elements, case) = (vector(queue, plain.to_vec()), format!("{shape:?}, {}", std::any::type_name::<T>()));
    let (view, descending) = (elements.shaped(shape)?, |a: T, b: T| order_of_floats(&b, &a));
    assert!(read(view.top_k_along(1, k)?)? == ranked(&descending, k.min(len)), "top {k} of {case}");
    assert!(read(view.sort_along(1)?)? == ranked(&|a, b| order_of_floats(&a, &b), len), "sort of {case}");
    assert_eq!(view.arg_max_along(1)?.to_vec()?, ranked(&descending, 1).0, "{case}");
    let nans_first = |a, b| is_nan(b).cmp(&is_nan(a)).then(order_of_floats(&a, &b));
    assert_eq!(view.arg_min_along(1)?.to_vec()?, ranked(&nans_first, 1).0, "{case}");
    Ok(())
}

#[test]
fn each_line_of_an_axis_is_ranked_by_itself() {
    fn check_all<T: Numeric>(queue: &Queue, cases: &[([usize; 3], usize)]) -> Result<()> {
        for (number, &(shape, k)) in cases.iter().enumerate() {
            let inputs = inputs::<T>(shape.iter().product());
            // A slow device gets any bits, and one other input.
            let taken = inputs
                .iter()
                .enumerate()
                .filter(|(kind, _)| !is_slow(queue.device()) || [0, number % 4 + 1].contains(kind));
            taken.into_iter().try_for_each(|(_, plain)| check(queue, plain, shape, k))?;
        }
        Ok(())
    }
    // Between them, these are compared one by one in threads and in groups, sorted, kept in heaps, and cut into parts.
    let short = [([1, 1, 1], 1), ([2, 7, 3], 9), ([3, 9, 1], 0), ([2, 67, 1], 8)];
    let long = [([1400, 6, 1], 2), ([300, 65, 1], 30), ([3, 3001, 1], 3), ([1, 4096, 3], 2), ([1, 33_001, 1], 1)];
    each_style(|queue| {
        check_all::<f16>(queue, &short)?;
        if !is_oclgrind(queue.device()) {
            check_all::<f16>(queue, &long)?;
        }
        if !is_slow(queue.device()) {
            check_all::<f16>(queue, &[([2, 16_501, 1], 21)])?;
            check_all::<bf16>(queue, &short)?;
            check_all::<i16>(queue, &short)?;
        }
        // Each width of type has kernels of its own, which CPU drivers are slow to build.
        if (is_host(queue.device()) && !is_slow(queue.device())) || queue.device().info().is_discrete_gpu() {
            check_all::<f32>(queue, &[short[1], long[2]])?;
            check_all::<i64>(queue, &[short[1], long[2]])?;
        }
        Ok(())
    });
}

#[test]
fn top_k_is_the_start_of_a_stable_descending_sort() {
    fn check<T: Numeric>(queue: &Queue, plain: Vec<T>, order: fn(&T, &T) -> std::cmp::Ordering) {
        let mut sorted = Vec::from_iter(0..plain.len());
        sorted.sort_by(|&a, &b| order(&plain[b], &plain[a]));
        for k in [0, 1, if is_slow(queue.device()) { 3 } else { 40 }, plain.len() / 17, plain.len() / 3, usize::MAX] {
            let (positions, elements) = vector(queue, plain.clone()).top_k(k).unwrap();
            let expected = &sorted[..k.min(plain.len())];
            assert!(positions.to_vec().unwrap() == expected, "{k}");
            assert!(elements.to_vec().unwrap().into_iter().eq(expected.iter().map(|&i| plain[i])));
        }
    }
    each_style(|queue| {
        let (len, mut seeded) = (if is_oclgrind(queue.device()) { 99 } else { 40_003 }, Rng::with_seed(1));
        let random = Vec::from_iter((0..len).map(|_| seeded.u32(..))).into_iter();
        check(queue, random.clone().map(|x| x as i32 as f32 / 2e9 - 0.5).collect(), f32::total_cmp);
        if !is_oclgrind(queue.device()) {
            // The greatest is in the short last part, and the others are as low as that part's padding.
            check(queue, random.clone().map(|_| 0).chain([1]).collect(), u8::cmp);
        }
        if !is_slow(queue.device()) {
            check(queue, random.clone().map(|x| i64::from(x % 3) - 2).collect(), i64::cmp);
            check(queue, random.map(|x| x as u8).collect(), u8::cmp);
        }
        Ok(())
    });
}

#[test]
fn an_empty_axis_has_no_extreme_but_can_be_sorted() {
    each_default_queue(|queue| {
        let none = UsmVec::<f16>::new(queue)?;
        let view = none.shaped([3, 0])?;
        refused(view.arg_max_along(1), InvalidInput, &["axis 1", "[3, 0]"]);
        refused(view.sort_along(2), InvalidInput, &["no axis 2"]);
        assert!(view.arg_min_along(0)?.is_empty() && view.top_k_along(1, 4)?.0.is_empty());
        assert!(view.sort_along(0)?.1.is_empty());
        Ok(())
    });
}
