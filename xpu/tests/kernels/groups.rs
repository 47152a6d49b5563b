//! Kernels with a group.

use xpu::{Atomic, Float, Group, f16, prelude::*};

use crate::{support::*, vector};

/// Widths on both sides of a vector, a warp and a work-group, each with a number of rows.
fn shapes(queue: &Queue) -> Vec<(usize, usize)> {
    let mut shapes = vec![(1, 3), (5, 9), (64, 2), (1203, 2)];
    if !is_very_slow(queue.device()) {
        shapes.extend([(33, 5001), (1024, 7), (4096, 3), (70_001, 2)]);
    }
    shapes
}

fn numbers(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.f32() * 4.0 - 2.0).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    let wrong = found.iter().zip(expected).position(|(found, expected)| {
        let error = (found - expected).abs();
        error.is_nan() || error > 2e-4 * expected.abs()
    });
    assert_eq!(wrong.map(|at| (at, found[at], expected[at])), None);
}

#[xpu::kernel]
fn rmsnorm(group: &mut xpu::Group, #[row] out: &mut [f32], #[row] x: &[f32], gain: &[f32]) {
    let squares = group.sum(x.len(), |i| x[i] * x[i]);
    let scale = 1.0 / (squares / x.len() as f32 + 1e-5).sqrt();
    group.update(out, |i, _old| x[i] * scale * gain[i]);
}

#[test]
fn rmsnorm_is_right_at_any_width_and_offset() {
    let test = |queue: &Queue| {
        for ((width, rows), skip) in shapes(queue).into_iter().zip([0, 1, 0, 3, 2, 0, 0, 0]) {
            let (x, gain) = (numbers(skip + width * rows), numbers(width));
            let (input, mut out) = (vector(queue, x.clone()), UsmVec::zeroed(queue, width * rows)?);
            rmsnorm::launch(
                queue,
                out.rows_mut(width)?,
                input.slice(skip..)?.rows(width)?,
                &vector(queue, gain.clone()),
            )?;
            let normalise = |row: &[f32]| {
                let mean = row.iter().map(|&x| f64::from(x * x)).sum::<f64>() / width as f64;
                Vec::from_iter(row.iter().zip(&gain).map(|(x, gain)| x * gain / (mean as f32 + 1e-5).sqrt()))
            };
            assert_close(&out.to_vec()?, &Vec::from_iter(x[skip..].chunks(width).flat_map(normalise)));
        }
        Ok(())
    };
    each_style(test);
    each_queue(test);
}

#[xpu::function]
fn softmax_of<T: Float>(group: &mut Group, x: &mut [T]) {
    let greatest = group.max(x.len(), |i| x[i]);
    group.update(x, |_, old| (old - greatest).exp());
    let total = group.sum(x.len(), |i| x[x.len() - 1 - i]);
    group.update(x, |_, old| old / total);
}

#[xpu::kernel]
fn causal_softmax(group: &mut Group, #[row] x: &mut [f32], #[index] row: usize) {
    let seen = x.len() - row % x.len();
    softmax_of(group, &mut x[..seen]);
    group.update(&mut x[seen..], |_, _| 0.0);
}

#[test]
fn a_row_that_was_updated_can_be_read_by_other_lanes() {
    each_style(|queue| {
        for (width, rows) in shapes(queue) {
            let mut expected = numbers(width * rows);
            let mut x = vector(queue, expected.clone());
            causal_softmax::launch(queue, x.rows_mut(width)?)?;
            for (number, row) in expected.chunks_mut(width).enumerate() {
                let (seen, rest) = row.split_at_mut(width - number % width);
                let total: f64 = seen.iter().map(|&x| f64::from(x).exp()).sum();
                seen.iter_mut().for_each(|x| *x = (f64::from(*x).exp() / total) as f32);
                rest.fill(0.0);
            }
            assert_close(&x.to_vec()?, &expected);
        }
        Ok(())
    });
}

#[xpu::kernel]
fn add_product(group: &mut Group, #[item] y: &mut f32, #[row] weights: &[f16], x: &[f32]) {
    *y += group.sum(weights.len(), |i| weights[i].to_f32() * x[i]);
}

#[test]
fn a_matrix_of_halves_times_a_vector() {
    each_style(|queue| {
        for (width, rows) in shapes(queue) {
            let weights = Vec::from_iter((0..width * rows).map(|i| f16::from_f32((i % 7) as f32 - 2.0)));
            let (x, mut y) = (Vec::from_iter((0..width).map(|i| (i % 5) as f32)), UsmVec::filled(queue, rows, 0.5)?);
            add_product::launch(queue, &mut y, vector(queue, weights.clone()).rows(width)?, &vector(queue, x.clone()))?;
            let dot = |row: &[f16]| row.iter().zip(&x).map(|(w, x)| w.to_f32() * x).sum::<f32>() + 0.5;
            assert!(y.to_vec()?.into_iter().eq(weights.chunks(width).map(dot)), "{width}");
        }
        Ok(())
    });
}

/// The map `x * a + b`, after another such.
#[xpu::function]
fn compose(first: (u32, u8), second: (u32, u8)) -> (u32, u8) {
    (first.0 * second.0, first.1 * second.0 as u8 + second.1)
}

#[xpu::kernel]
fn summarise(group: &mut Group, #[item] summary: &mut [i64; 6], #[row] x: &[u32]) {
    let (factor, offset) = group.reduce(x.len(), (1, 0), |i| (x[i] | 1, (x[i] >> 8) as u8), compose);
    let (_, at) = group.reduce(x.len(), (0, 0), |i| (x[i] % 50, i), |a, b| if b.0 > a.0 { b } else { a });
    let least = group.min(x.len(), |i| x[i] as i16);
    let (wrapped, nothing) = (group.sum(x.len(), |i| x[i] as u8), group.max(0, |i| x[i] as i32));
    *summary = [factor as i64, offset as i64, at as i64, least as i64, wrapped as i64, nothing as i64];
}

#[test]
fn reduce_keeps_the_order_of_its_values() {
    each_style(|queue| {
        for (width, rows) in shapes(queue) {
            let (x, mut found) =
                (Vec::from_iter(numbers(width * rows).into_iter().map(f32::to_bits)), UsmVec::zeroed(queue, rows)?);
            summarise::launch(queue, &mut found, vector(queue, x.clone()).rows(width)?)?;
            let summary = |row: &[u32]| {
                let (factor, offset) = row.iter().map(|x| (x | 1, (x >> 8) as u8)).fold((1, 0), compose);
                let at = (0..width).min_by_key(|&i| 50 - row[i] % 50).unwrap();
                let least = row.iter().map(|&x| x as i16).min().unwrap();
                let wrapped = row.iter().fold(0, |sum, &x| (x as u8).wrapping_add(sum));
                [factor.into(), offset.into(), at as i64, least.into(), wrapped.into(), i32::MIN.into()]
            };
            assert!(found.to_vec()?.into_iter().eq(x.chunks(width).map(summary)), "{width}");
        }
        Ok(())
    });
}

#[xpu::kernel]
fn moments(group: &mut Group, #[item] out: &mut [u32; 4], #[row] x: &[u8], y: &[u16]) {
    let (len, y) = (x.len(), &y[..x.len()]);
    let (total, most) = (group.sum(len, |i| x[i] as u32), group.max(len, |i| y[i] ^ x[i] as u16));
    let weighted = group.sum(len, |i| (y[i] as u64 * x[i] as u64) << 20);
    *out = [total, most as u32, (weighted >> 20) as u32, group.sum(len, |i| (x[i] as u32 * len as u32 > total) as u32)];
}

#[test]
fn neighbouring_reductions_keep_their_own_types_and_operators() {
    each_style(|queue| {
        for (width, rows) in shapes(queue) {
            let x = Vec::from_iter((0..width * rows).map(|i| (i * 7 % 251) as u8));
            let (y, mut found) = (Vec::from_iter((0..width).map(|i| i as u16)), UsmVec::zeroed(queue, rows)?);
            moments::launch(queue, &mut found, vector(queue, x.clone()).rows(width)?, &vector(queue, y))?;
            let of_row = |row: &[u8]| {
                let each = || row.iter().enumerate().map(|(i, &own)| (usize::from(i as u16), usize::from(own)));
                let (total, most) = (each().map(|(_, own)| own).sum(), each().map(|(i, own)| i ^ own).max().unwrap());
                let (weighted, above) =
                    (each().map(|(i, own)| i * own).sum(), each().filter(|(_, own)| own * width > total).count());
                [total, most, weighted, above].map(|number| number as u32)
            };
            assert!(found.to_vec()?.into_iter().eq(x.chunks(width).map(of_row)), "{width}");
        }
        Ok(())
    });
}

#[xpu::kernel]
fn ranks_and_counts(group: &mut Group, #[row] out: &mut [u32], #[row] x: &[u8], totals: &[Atomic<u32>]) {
    let counts: [u32; 256] = group.tally(x.len(), |i, bins| bins.add(x[i] as usize, 1));
    let halves: [f32; 2] = group.tally(x.len(), |i, bins| bins.add(i % 2, 0.5));
    for round in 1..3 {
        let mirrored = group.array::<u32, 256>(|value| counts[255 - value] * round);
        group.update(out, |i, old| old + mirrored[x[i] as usize]);
    }
    group.for_each(256, |value| {
        totals[value].fetch_add(counts[value]);
    });
    let mut own = [0; 3];
    group.update(&mut own, |i, _| halves[i % 2] as u32);
    out[0] += own[2];
}

#[test]
fn local_arrays_are_written_once_and_then_read() {
    each_style(|queue| {
        for (width, rows) in shapes(queue).into_iter().map(|(width, rows)| (width, rows.min(9))) {
            let x = Vec::from_iter(numbers(width * rows).into_iter().map(|x| (x * 60.0 + 128.0) as u8));
            let (mut out, mut totals) = (UsmVec::zeroed(queue, x.len())?, UsmVec::zeroed(queue, 256)?);
            ranks_and_counts::launch(queue, out.rows_mut(width)?, vector(queue, x.clone()).rows(width)?, &mut totals)?;
            let count = |bytes: &[u8]| {
                let mut counts = [0u32; 256];
                bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
                counts
            };
            let expected = x.chunks(width).flat_map(|row| {
                let (counts, extra) = (count(row), width.div_ceil(2) as u32 / 2);
                (0..width).map(move |i| 3 * counts[usize::from(!row[i])] + if i == 0 { extra } else { 0 })
            });
            assert_eq!(out.to_vec()?.into_iter().zip(expected).enumerate().find(|(_, (a, b))| a != b), None, "{width}");
            assert_eq!(totals.to_vec()?, count(&x));
        }
        Ok(())
    });
}

#[xpu::kernel]
fn take_tickets(group: &mut Group, #[row] row: &mut [u32], next: &[Atomic<u32>]) {
    let ticket = next[0].fetch_add(1);
    row[0] += 1;
    row[0] += 1;
    let first = row[0];
    // Lanes that disagreed about the ticket would part here, and miss each other's barriers.
    if ticket.is_multiple_of(2) {
        group.update(row, |_, _| ticket + group_of(first));
        return;
    }
    let total = group.sum(row.len(), |i| row[i]);
    group.update(row, |_, _| ticket + group_of(total));
}

#[xpu::function]
fn group_of(count: u32) -> u32 {
    count * 1000
}

#[test]
fn a_store_or_an_atomic_outside_a_closure_happens_once() {
    each_style(|queue| {
        for (width, rows) in [(40, 7), (2000, 3)] {
            let (mut x, mut next) = (UsmVec::zeroed(queue, width * rows)?, UsmVec::zeroed(queue, 1)?);
            take_tickets::launch(queue, x.rows_mut(width)?, &mut next)?;
            let mut found = x.to_vec()?;
            assert!(found.chunks(width).all(|row| row.iter().all(|value| *value == row[0])));
            found.sort_unstable();
            found.dedup();
            assert_eq!((found, next.get(0)?), (Vec::from_iter(2000..2000 + rows as u32), rows as u32));
        }
        Ok(())
    });
}

#[test]
fn the_gpu_forms_build_on_intels_driver() {
    for device in xpu::devices().into_iter().filter(|device| setup().starts_with("sim-") && !is_host(device)).take(1) {
        let queue = &device.open().unwrap().create_queue().unwrap();
        let (mut y, weights, x) = (vector(queue, [0.0]), vector(queue, [f16::ONE]), vector(queue, [0.0]));
        add_product::launch(queue, &mut y, weights.rows(1).unwrap(), &x).unwrap();
        rmsnorm::launch(queue, y.rows_mut(1).unwrap(), x.rows(1).unwrap(), &x).unwrap();
    }
}
