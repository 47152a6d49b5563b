//! Tile kernels, and what a group does with its arrays. The host is the reference where no formula is simpler.

use ndarray::{Array, Array2, Axis};
use xpu::{__private::Style, ErrorKind, Result, prelude::*};

use crate::{field, support::*, vector};

fn matrix(shape: [usize; 2]) -> Array2<i32> {
    let mut random = fastrand::Rng::with_seed((shape[0] * 1000 + shape[1]) as u64);
    Array::from_shape_simple_fn(shape, || random.i32(-9..10))
}

#[xpu::kernel]
fn product(#[tile] c: &mut Tile<i32, 32, 64>, #[index] [i, j]: [usize; 2], a: &NdSlice<i32, 2>, b: &NdSlice<i32, 2>) {
    let mut sum = Tile::zeros();
    for k in 0..a.shape()[1].div_ceil(16) {
        sum.add_product(a.tile::<32, 16>([i, k]), b.tile::<16, 64>([k, j]));
    }
    *c = sum.map(|v| v.max(0));
}

#[test]
fn a_product_of_tiles_needs_no_code_for_its_edges() {
    each_style(|queue| {
        for [m, k, n] in [[33, 19, 70], [1, 0, 3], [64, 32, 64]] {
            let (a, b) = (matrix([m, k]), matrix([n, k]));
            let (own_a, own_b, mut c) = (
                UsmVec::from_array(queue, &a)?,
                UsmVec::from_array(queue, &b)?,
                UsmVec::filled(queue, m * (n + 1), -1)?,
            );
            product::launch(
                queue,
                c.shaped_mut([m, n + 1])?.slice([0..m, 0..n])?,
                own_a.shaped([m, k])?,
                own_b.shaped([n, k])?.t(),
            )?;
            let mut expected = Array::from_elem([m, n + 1], -1);
            expected.slice_axis_mut(Axis(1), (..n).into()).assign(&a.dot(&b.t()).mapv(|v| v.max(0)));
            assert_eq!(c.shaped([m, n + 1])?.to_array()?, expected);
        }
        Ok(())
    });
}

#[test]
fn heat_spreads_as_in_a_plain_loop() {
    each_style(|queue| {
        let shape = [37, 141];
        let (mut old, mut new, mut pixels) =
            (UsmVec::zeroed(queue, 37 * 141)?, UsmVec::zeroed(queue, 37 * 141)?, UsmVec::zeroed(queue, 37 * 141)?);
        field::start::launch(queue, old.shaped_mut(shape)?, 141.0, 1)?;
        field::diffuse::launch(queue, new.shaped_mut(shape)?, old.shaped(shape)?)?;
        let old = old.shaped(shape)?.to_array()?;
        let at = |y: usize, x: usize| old.get([y.wrapping_sub(1), x.wrapping_sub(1)]).copied().unwrap_or(0.0);
        let step =
            |(y, x)| (at(y + 1, x + 1) + at(y, x + 1) + at(y + 2, x + 1) + at(y + 1, x) + at(y + 1, x + 2)) * 0.2;
        assert_eq!(new.shaped(shape)?.to_array()?, Array::from_shape_fn(shape, step));
        field::paint::launch(queue, &mut pixels, &new)?;
        assert!([[0; 3], [255; 3]].iter().all(|colour| pixels.to_vec().unwrap().contains(colour)));
        Ok(())
    });
}

#[xpu::kernel]
fn statistics<const R: usize, const C: usize>(
    #[tile] sums: &mut Tile<i32, R, 1>,
    #[tile] greatest: &mut Tile<i32, 1, C>,
    #[item] total: &mut i32,
    #[tile] x: &Tile<i32, R, C>,
) {
    *sums = x.row_sums();
    *greatest = x.reduce_columns(i32::MIN, |a, b| a.max(b));
    *total += x.sum();
}

fn reductions<const R: usize, const C: usize>(queue: &Queue) -> Result<()> {
    let plain = matrix([2 * R, 3 * C]);
    let (x, mut totals) = (UsmVec::from_array(queue, &plain)?, UsmVec::filled(queue, 6, 100)?);
    let (mut sums, mut greatest) = (UsmVec::zeroed(queue, 6 * R)?, UsmVec::zeroed(queue, 6 * C)?);
    let (own_sums, own_greatest) = (sums.shaped_mut([2 * R, 3])?, greatest.shaped_mut([2, 3 * C])?);
    statistics::launch::<R, C>(queue, own_sums, own_greatest, totals.shaped_mut([2, 3])?, x.shaped([2 * R, 3 * C])?)?;
    let blocks = plain.into_shape_with_order([2, R, 3, C]).unwrap();
    assert_eq!(sums.to_vec()?, Vec::from_iter(blocks.sum_axis(Axis(3))), "{R} × {C}");
    assert_eq!(greatest.to_vec()?, Vec::from_iter(blocks.fold_axis(Axis(1), i32::MIN, |a, b| *a.max(b))), "{R} × {C}");
    assert_eq!(totals.to_vec()?, Vec::from_iter(blocks.sum_axis(Axis(3)).sum_axis(Axis(1)) + 100), "{R} × {C}");
    Ok(())
}

#[test]
fn a_tile_of_any_shape_is_reduced_along_each_axis() {
    each_style(|queue| {
        reductions::<16, 64>(queue)?;
        reductions::<5, 7>(queue)?;
        reductions::<1, 300>(queue)?;
        reductions::<130, 2>(queue)
    });
}

#[xpu::function]
fn shifted<const R: usize, const C: usize>(tile: &Tile<i32, R, C>, by: usize) -> Tile<i32, R, C> {
    Tile::from_fn(|[y, x]| tile[[(y + by) % R, (x + 3 * by) % C]])
}

/// Each hexadecimal digit of the seed chooses a step, so a seed is a kernel. Its steps repeat `rounds` times.
#[xpu::kernel]
fn generated<const SEED: u64, const R: usize, const C: usize>(
    group: &mut Group,
    #[tile] out: &mut Tile<i32, R, C>,
    #[index] [i, j]: [usize; 2],
    x: &NdSlice<i32, 2>,
    rounds: usize,
) {
    let (mut a, mut b) = (x.tile::<R, C>([i, j]), *out);
    let mut line: [i32; C] = group.array(|at| a[[0, at]]);
    for round in 0..rounds {
        step::<SEED, 0, R, C>(group, (&mut a, &mut b, &mut line), x, round);
        step::<SEED, 1, R, C>(group, (&mut b, &mut a, &mut line), x, round);
        step::<SEED, 2, R, C>(group, (&mut a, &mut b, &mut line), x, round);
        if a[[R - 1, 0]] % 3 == 0 {
            continue;
        }
        step::<SEED, 3, R, C>(group, (&mut b, &mut a, &mut line), x, round);
        step::<SEED, 4, R, C>(group, (&mut a, &mut b, &mut line), x, round);
    }
    *out = Tile::from_fn(|[y, x]| a[[y, x]] * 3 + b[[y, x]] + line[x]);
}

#[xpu::function]
fn step<const SEED: u64, const DIGIT: u64, const R: usize, const C: usize>(
    group: &mut Group,
    (a, b, line): (&mut Tile<i32, R, C>, &mut Tile<i32, R, C>, &mut [i32; C]),
    x: &NdSlice<i32, 2>,
    round: usize,
) {
    match SEED >> (4 * DIGIT) & 15 {
        0 => *a += *b,
        1 => *a = shifted(b, round + 1) - *a,
        2 => *a = shifted(a, 1),
        3 => *a -= b.row_sums().broadcast::<R, C>(),
        4 => *a = b.zip(a.reduce_columns(0, |a, b| a ^ b).broadcast::<R, C>(), |b, a| a * 5 + b),
        5 => *a *= b.sum() | 1,
        6 => *a = (a.t() + 1).t(),
        7 => *a += x.tile_at::<R, C>([round as isize - 2, 1 - round as isize], 4),
        8 => a.update(|[y, x], old| old + line[(x + y) % C]),
        9 => group.update(line, |at, old| old * 3 + a[[at % R, at]]),
        10 => *b += group.scan(line, 0, |a, b| a + b),
        11 => std::mem::swap(a, b),
        12 => a.add_product(*b, x.tile::<C, C>([0, round])),
        13 => line[round % C] += a[[round % R, 0]],
        14 => *a = -b.t().column_sums().t().broadcast::<R, C>() + *a,
        _ => *line = group.array(|at| line[C - 1 - at] + b[[0, at]]),
    }
}

fn agrees<const SEED: u64, const R: usize, const C: usize>(queue: &Queue) -> Result<()> {
    let shape = [R + R.div_ceil(2), 2 * C - 1];
    let (plain, mut expected) = (matrix(shape), matrix(shape) * 2);
    let (x, mut out) = (UsmVec::from_array(queue, &plain)?, UsmVec::from_array(queue, &expected)?);
    generated::launch::<SEED, R, C>(queue, out.shaped_mut(shape)?, x.shaped(shape)?, 3)?;
    let table = NdSlice::new(plain.as_slice().unwrap(), shape)?;
    for [i, j] in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let mut tile = Tile::from_fn(|[y, x]| expected.get([i * R + y, j * C + x]).copied().unwrap_or(0));
        generated::<SEED, R, C>(&mut Group::new(), &mut tile, [i, j], &table, 3);
        expected
            .indexed_iter_mut()
            .filter(|((y, x), _)| [y / R, x / C] == [i, j])
            .for_each(|((y, x), own)| *own = tile[[y % R, x % C]]);
    }
    assert!(out.shaped(shape)?.to_array()? == expected, "{SEED:#x} on {R} × {C}");
    Ok(())
}

#[test]
fn generated_tile_and_group_kernels_agree_with_plain_rust() {
    const fn mixed(number: u64) -> u64 {
        number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40
    }
    macro_rules! each {
        ($queue:ident, $($rows:literal $columns:literal: $($seed:expr),*;)*) => {$($(agrees::<{ $seed }, $rows, $columns>($queue)?;)*)*};
    }
    each_style(|queue| {
        each!(queue, 8 32: 0x43210, 0xFEDCB; 5 9: 0xA9876;);
        // Compilers are slow on these, and slowest on the form in which one lane has whole tiles.
        let is_gpus_own =
            queue.device().info().is_discrete_gpu() && Style::of(queue.engine()) == Style::available(queue.device())[0];
        if is_host(queue.device()) || is_gpus_own {
            each!(queue, 8 32: 0x98765, 0x30453, mixed(1), mixed(2); 5 9: 0x54321, 0xFEDCB, mixed(3); 24 40: 0x43543, mixed(4), mixed(5););
        }
        Ok(())
    });
}

#[xpu::kernel]
fn running(group: &mut Group, #[row] row: &mut [[u32; 2]], #[item] total: &mut [u32; 2]) {
    // These are the maps `x * a + b`, whose composition does not commute.
    *total = group.scan(row, [1, 0], |first, then| [first[0] * then[0], first[1] * then[0] + then[1]]);
}

#[test]
fn a_scan_keeps_its_order_at_any_width() {
    each_style(|queue| {
        for (rows, width) in [(9, 1), (600, 5), (3, 64), (2, 1203)] {
            let mut expected = Vec::from_iter((0..(rows * width) as u32).map(|i| [2 * i + 1, i % 7]));
            let (mut values, mut totals) = (vector(queue, expected.clone()), UsmVec::zeroed(queue, rows)?);
            running::launch(queue, values.rows_mut(width)?, &mut totals)?;
            expected.chunks_mut(width).for_each(|row| running(&mut Group::new(), row, &mut [0; 2]));
            assert_eq!(values.to_vec()?, expected);
            assert_eq!(totals.to_vec()?, Vec::from_iter(expected.chunks(width).map(|row| row[width - 1])));
        }
        Ok(())
    });
}

/// Each lane keeps a sum of its own, while the group passes the table through local memory.
#[xpu::kernel]
fn all_pairs(group: &mut Group, #[row] out: &mut [i32], table: &[i32]) {
    group.set_lanes(64);
    let mut sums: [i32; 128] = group.array(|_| 0);
    for part in table.chunks_exact(16) {
        let near: [i32; 16] = group.array(|i| part[i]);
        group.update(&mut sums, |i, sum| near.iter().fold(sum, |sum, other| sum + (out[i] - other).abs()));
    }
    group.update(&mut out[..128], |i, _| sums[i]);
}

#[test]
fn lanes_keep_their_state_in_registers() {
    each_style(|queue| {
        let (mut values, table) = (vector(queue, 0..256), Vec::from_iter((0..48).map(|i| i * 5)));
        all_pairs::launch(queue, values.rows_mut(128)?, &vector(queue, table.clone()))?;
        assert_eq!(
            values.to_vec()?,
            Vec::from_iter((0..256).map(|own| table.iter().map(|other: &i32| (own - other).abs()).sum::<i32>()))
        );
        Ok(())
    });
    let code = all_pairs::ptx(&xpu::host::device()).unwrap();
    assert!(!code.contains(".local") && !code.contains("[512]"), "{code}");
}

#[xpu::kernel]
fn pick(#[tile] out: &mut Tile<u32, 4, 8>, #[tile] places: &Tile<u32, 4, 8>) {
    *out = Tile::from_fn(|[y, x]| places[[y, places[[y, x]] as usize]]);
}

#[test]
fn a_bad_place_in_a_tile_is_a_fault_and_unequal_tilings_an_error() {
    each_style(|queue| {
        let (mut out, mut places) = (UsmVec::zeroed(queue, 64)?, vector(queue, (0..64).map(|i| (i + 1) % 8)));
        refused(
            pick::launch(queue, out.shaped_mut([8, 8])?, places.shaped([4, 16])?),
            ErrorKind::InvalidInput,
            &["[8, 8]", "[4, 16]"],
        );
        pick::launch(queue, &mut out, &places)?;
        assert_eq!(out.to_vec()?, Vec::from_iter((0..64).map(|i| (i + 2) % 8)));
        places.set(43, 8)?;
        pick::launch(queue, out.shaped_mut([8, 8])?, places.shaped([8, 8])?)?;
        refused(out.to_vec(), ErrorKind::Fault, &["the index is 8, and the length is 8 (item 1)"]);
        Ok(())
    });
}
