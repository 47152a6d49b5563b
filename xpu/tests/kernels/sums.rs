//! The accuracy of float sums.

use xpu::{Float, bf16, f16, op, prelude::*};

use crate::{support::*, vector};

#[test]
fn halves_add_up_in_f32() {
    each_default_queue(|queue| {
        assert_eq!(UsmVec::filled(queue, 3000, f16::ONE)?.items().sum()?, f16::from_f32(3000.0));
        let mut ones = UsmVec::filled(queue, 3000, f16::ONE)?;
        assert_eq!(ones.sum()?, f16::from_f32(3000.0));
        ones.exclusive_scan()?;
        assert!(ones.to_vec()?.into_iter().eq((0..3000).map(|sum| f16::from_f32(sum as f32))));
        assert_eq!(
            UsmVec::filled(queue, 1024, bf16::ONE)?.items().on_device().sum()?.to_vec()?,
            [bf16::from_f32(1024.0)]
        );
        Ok(())
    });
}

#[track_caller]
fn check_sums_of(term: f32, sums: &[f32], total: f32) {
    let error = |found: f32, count: usize| (f64::from(found) / (f64::from(term) * count as f64) - 1.0).abs();
    let worst = sums[..sums.len() - 1].iter().zip(1..).map(|(&sum, count)| error(sum, count)).fold(0.0, f64::max);
    assert!(worst.max(error(total, sums.len() - 1)) < 1e-5, "scan {worst:e}, sum {:e}", error(total, sums.len() - 1));
    assert!(sums.is_sorted_by(|before, after| *after >= before * (1.0 - 1e-6)));
}

fn equal_terms_add_up(term: f32, len: usize) {
    each_style(|queue| {
        if is_oclgrind(queue.device()) {
            return Ok(());
        }
        println!("{len} times {term}");
        let mut terms = UsmVec::filled(queue, len + 1, term)?;
        terms.set(len, 0.0)?;
        let sums = terms.items().inclusive_scan(0.0, op!(|a: f32, b: f32| a + b))?;
        check_sums_of(term, &sums.to_vec()?, terms.items().sum()?);
        let total = terms.sum()?;
        terms.inclusive_scan()?;
        check_sums_of(term, &terms.to_vec()?, total);
        Ok(())
    });
}

#[test]
fn float_sums_neither_drift_nor_fall() {
    equal_terms_add_up(0.1, 1 << 19);
}

#[test]
#[ignore = "it takes 3 GiB, and a release build"]
fn float_sums_of_a_gibibyte_neither_drift_nor_fall() {
    // Added one after another, a thousand of these are already off by 1.4e-5.
    equal_terms_add_up(0.01, 1 << 28);
    for (term, len) in [0.1, 0.01, 0.7, 1.1, 0.3].into_iter().flat_map(|term| [(term, 1 << 22), (term, 30_000_001)]) {
        equal_terms_add_up(term, len);
    }
}

/// The total of all terms: as a whole, as a row, as a segment among short ones, and as a run of one key.
fn totals<T: Float>(terms: &UsmVec<T>, add: impl xpu::BinaryOp<T>) -> xpu::Result<[T; 4]> {
    let (queue, len) = (terms.queue(), terms.len());
    let offsets = vector(queue, std::iter::repeat_n(0, len / 100).chain([len]));
    Ok([
        terms.items().reduce(T::ZERO, add)?,
        terms.items().rows(len).reduce(T::ZERO, add)?.get(0)?,
        terms.items().segments(&offsets).reduce(T::ZERO, add)?.get(len / 100 - 1)?,
        terms.items().reduce_by_key(&UsmVec::filled(queue, len, 7u8)?, T::ZERO, add)?.1.get(0)?,
    ])
}

#[test]
fn long_rows_segments_and_runs_add_up_as_accurately_as_a_vector() {
    each_style(|queue| {
        let len = if is_slow(queue.device()) { 4_500 } else { (1 << 20) + 77 };
        // This operator is not known to be a sum, so only the order of its calls can keep it accurate.
        let found = totals(&UsmVec::filled(queue, len, 0.1f32)?, op!(|a: f32, b: f32| a * 1.0 + b))?;
        assert!(found.iter().all(|total| (total / (0.1 * len as f32) - 1.0).abs() < 1e-5), "{found:?}");
        Ok(())
    });
}

#[test]
fn rows_segments_and_runs_of_halves_add_up_in_f32() {
    each_default_queue(|queue| {
        let (len, term) = (if is_oclgrind(queue.device()) { 999 } else { 100_003 }, 0.296_875);
        let found = totals(&UsmVec::filled(queue, len, bf16::from_f32(term))?, op!(|a: bf16, b: bf16| a + b))?;
        assert_eq!(found, [bf16::from_f32(term * len as f32); 4]);
        let found = totals(&UsmVec::filled(queue, len, f16::from_f32(term))?, op!(|x: f16, y: f16| { y + x }))?;
        assert_eq!(found, [f16::from_f32(term * len as f32); 4]);
        Ok(())
    });
}
