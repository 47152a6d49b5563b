//! Chains of operators.

use xpu::{__private::Style, ErrorKind, Items, op, prelude::*};

use crate::{support::*, vector};

/// Lengths on both sides of a word, a run, a group's share and a part.
fn lengths(queue: &Queue) -> Vec<usize> {
    let longer: &[usize] = match queue.device() {
        device if is_oclgrind(device) => &[],
        device if is_very_slow(device) => &[16_411],
        device if is_slow(device) => &[4097, 16_384, 70_001],
        _ => &[4097, 16_384, 70_001, 300_007],
    };
    [&[0, 1, 31, 64, 333], longer].concat()
}

/// Numbers on the host, and the same in a vector that has three others before them.
fn numbers(queue: &Queue, len: usize) -> (Vec<u32>, UsmVec<u32>) {
    let mut random = fastrand::Rng::with_seed(len as u64);
    let all = Vec::from_iter((0..len + 3).map(|_| random.u32(..)));
    (all[3..].to_vec(), vector(queue, all))
}

#[test]
fn chains_map_zip_filter_and_add_up() {
    each_style(|queue| {
        for len in lengths(queue) {
            let (plain, x) = numbers(queue, len);
            let (x, y) = (x.slice(3..)?, vector(queue, (0..len).map(|i| (i % 5) as u8)));
            let products = x.items().zip(&y).map(op!(|(a, b): (u32, u8)| a as u64 * b as u64));
            let expected = Vec::from_iter(plain.iter().zip(0..).map(|(&a, i)| u64::from(a) * (i % 5)));
            assert_eq!(products.clone().sum()?, expected.iter().sum::<u64>());
            assert!(products.collect()?.to_vec()? == expected, "{len}");

            for threshold in [0, 1 << 31, !0 - (1 << 22), !0] {
                let kept = x.items().enumerate().filter(op!(move |(_, v): (usize, u32)| v > threshold));
                let kept = kept.map(op!(|(i, v): (usize, u32)| [i as u8, v as u8, 7]));
                let expected = plain.iter().enumerate().filter(|(_, v)| **v > threshold);
                let expected = Vec::from_iter(expected.map(|(i, &v)| [i as u8, v as u8, 7]));
                assert_eq!(kept.clone().count()?, expected.len());
                let collected = kept.clone().collect()?;
                assert!(collected.to_vec()? == expected, "{len}, {threshold}");
                assert!(3 * collected.capacity() <= (64 << 10).max(7 * expected.len()), "{len}, {threshold}");
                let (room, count) = kept.clone().on_device().collect()?;
                assert_eq!(count.get(0)?, expected.len());
                assert!(room.to_vec()? == [expected.clone(), vec![[0; 3]; len - expected.len()]].concat());
                let (room, count) = kept.on_device().collect_unfilled()?;
                assert!(room.len() == len && room.slice(..count.get(0)?)?.to_vec()? == expected);
            }
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Matrix {
    at: [[u64; 2]; 2],
    count: u64,
}

const IDENTITY: Matrix = Matrix { at: [[1, 0], [0, 1]], count: 0 };

#[xpu::function]
fn multiply(a: Matrix, b: Matrix) -> Matrix {
    let mut product = Matrix { at: [[0; 2]; 2], count: a.count + b.count };
    for i in 0..4 {
        product.at[i / 2][i % 2] = a.at[i / 2][0] * b.at[0][i % 2] + a.at[i / 2][1] * b.at[1][i % 2];
    }
    product
}

#[xpu::function]
fn matrix_of(x: u32) -> Matrix {
    Matrix { at: [[x as u64, 1], [1, 0]], count: 1 }
}

#[test]
fn a_filter_keeps_bad_items_from_the_stages_after_it() {
    each_style(|queue| {
        let table = vector(queue, 0..100u32);
        for len in lengths(queue) {
            let (plain, x) = numbers(queue, len);
            let indices = x.slice(3..)?.items().map(op!(|x: u32| x % 300)).filter(op!(|index: u32| index < 100));
            let kept = indices.gather(&table).map(op!(|x: u32| matrix_of(x))).collect()?;
            let expected = plain.iter().map(|x| x % 300).filter(|&index| index < 100).map(matrix_of);
            assert!(kept.to_vec()?.into_iter().eq(expected), "{len}");
        }
        let divided = table.items().filter(op!(|x: u32| x < 50)).map(op!(|x: u32| 1 / x));
        refused(divided.on_device().collect()?.1.get(0), ErrorKind::Fault, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn a_filter_may_read_what_the_items_leave_out() {
    each_style(|queue| {
        let len = *lengths(queue).last().unwrap();
        let ((plain, x), flags) = (numbers(queue, len), vector(queue, (0..len).map(|i| (i % 3) as u8)));
        let flagged = x.slice(3..)?.items().zip(&flags).filter(op!(|(_, flag): (u32, u8)| flag == 0));
        let kept = flagged.map(op!(|(x, _): (u32, u8)| x)).collect()?;
        assert!(kept.to_vec()?.into_iter().eq(plain.into_iter().step_by(3)));
        Ok(())
    });
}

#[test]
fn reductions_and_scans_keep_the_order_of_their_items() {
    each_style(|queue| {
        for len in lengths(queue).into_iter().filter(|&len| len < 100_000) {
            let (plain, x) = numbers(queue, len);
            let matrices = x.slice(3..)?.items().map(op!(|x: u32| matrix_of(x))).collect()?;
            let mut running = vec![IDENTITY];
            plain.iter().for_each(|&x| running.push(multiply(running[running.len() - 1], matrix_of(x))));
            let product = op!(|a: Matrix, b: Matrix| multiply(a, b));
            assert_eq!(matrices.items().reduce(IDENTITY, product)?, running[len]);
            assert!(matrices.items().inclusive_scan(IDENTITY, product)?.to_vec()? == running[1..], "{len}");
            assert!(matrices.items().exclusive_scan(IDENTITY, product)?.to_vec()? == running[..len], "{len}");

            for offsets in [vec![0, 0, len / 3, len], Vec::from_iter((len / 2..=len).step_by(7))] {
                let totals = matrices.items().segments(&vector(queue, offsets.clone())).reduce(IDENTITY, product)?;
                let total =
                    |ends: &[usize]| plain[ends[0]..ends[1]].iter().map(|&x| matrix_of(x)).fold(IDENTITY, multiply);
                assert!(totals.to_vec()?.into_iter().eq(offsets.windows(2).map(total)), "{len}");
            }
        }
        Ok(())
    });
}

/// The map `x -> a * x + b` as `[a, b]`, and its count. Applying one after another does not commute.
#[xpu::function]
fn compose(f: [u32; 3], g: [u32; 3]) -> [u32; 3] {
    [g[0] * f[0], g[0] * f[1] + g[1], f[2] + g[2]]
}

/// The identity of [`compose`].
const SAME: [u32; 3] = [1, 0, 0];

#[test]
fn long_rows_and_skewed_segments_are_reduced_in_order() {
    each_style(|queue| {
        let len = if is_oclgrind(queue.device()) { 8400 } else { 105_000 };
        let ((plain, x), mut random) = (numbers(queue, len), fastrand::Rng::with_seed(4));
        let maps = x.slice(3..)?.items().map(op!(|x: u32| [x | 1, x >> 7, 1]));
        let total = |part: &[u32]| part.iter().fold(SAME, |total, &x| compose(total, [x | 1, x >> 7, 1]));
        let then = op!(|f: [u32; 3], g: [u32; 3]| compose(f, g));
        for width in [len, len / 3] {
            let totals = maps.clone().rows(width).reduce(SAME, then)?.to_vec()?;
            assert!(totals.into_iter().eq(plain.chunks(width).map(total)), "rows of {width}");
        }

        // Most lengths are near 1, and a few have thousands.
        let mut power_law = |least: f64| {
            let ends =
                std::iter::successors(Some(5), |end| Some(end + (least / random.f64().powi(2)) as usize % 40_000));
            Vec::from_iter(ends.take_while(|&end| end <= len))
        };
        let on_blocks =
            [0, 2048, 2048, 4095, 8193, 16_384, 32_768, 49_151, 81_921, 98_304].map(|end: usize| end.min(len));
        let with_empty_ones = |ends: &[usize]| [&vec![ends[0]; len / 200], ends].concat();
        let (few, many) = (power_law(100.0), power_law(0.5));
        let every = |step: usize| Vec::from_iter((0..=len).step_by(step));
        for offsets in [
            vec![0, len],
            every(4099),
            every(16_384),
            with_empty_ones(&[1, len - 1]),
            on_blocks.to_vec(),
            with_empty_ones(&on_blocks),
            few,
            with_empty_ones(&many),
        ] {
            let totals = maps.clone().segments(&vector(queue, offsets.clone())).reduce(SAME, then)?.to_vec()?;
            let expected = offsets.windows(2).map(|ends| total(&plain[ends[0]..ends[1]]));
            assert!(totals.into_iter().eq(expected), "{} offsets", offsets.len());
            let sums = x.slice(3..)?.items().segments(&vector(queue, offsets.clone())).sum()?.to_vec()?;
            let sum = |ends: &[usize]| plain[ends[0]..ends[1]].iter().copied().fold(0, u32::wrapping_add);
            assert!(sums.into_iter().eq(offsets.windows(2).map(sum)), "sums at {} offsets", offsets.len());
        }
        for bad in [[0, len, 0, len], [0, 1, len, usize::MAX]] {
            let totals = maps.clone().segments(&vector(queue, with_empty_ones(&bad))).reduce(SAME, then)?;
            refused(totals.to_vec(), ErrorKind::Fault, &["out of order, or past the end"]);
        }
        Ok(())
    });
}

#[test]
fn scans_start_afresh_at_each_row_and_offset() {
    each_style(|queue| {
        for len in lengths(queue).into_iter().filter(|&len| len < 100_000) {
            let ((plain, x), mut random) = (numbers(queue, len), fastrand::Rng::with_seed(3));
            let maps = x.slice(3..)?.items().map(op!(|x: u32| [x | 1, x >> 7, 1]));
            let check = |segments: xpu::Segments<'_, _>, starts: &[usize]| -> xpu::Result<()> {
                let (mut before, mut after) = (vec![], vec![]);
                for (i, &x) in plain.iter().enumerate() {
                    before.push(if i == 0 || starts.binary_search(&i).is_ok() { SAME } else { after[i - 1] });
                    after.push(compose(before[i], [x | 1, x >> 7, 1]));
                }
                let then = op!(|f: [u32; 3], g: [u32; 3]| compose(f, g));
                assert!(segments.clone().inclusive_scan(SAME, then)?.to_vec()? == after, "{len}");
                assert!(segments.exclusive_scan(SAME, then)?.to_vec()? == before, "{len}");
                Ok(())
            };
            for width in [1, 9, 17, 4096, len].into_iter().filter(|&width| width > 0 && len % width == 0) {
                check(maps.clone().rows(width), &Vec::from_iter((0..len).step_by(width)))?;
            }
            for count in [0, 3, len / 5] {
                let mut offsets = Vec::from_iter((0..count).map(|_| random.usize(..=len)));
                offsets.sort_unstable();
                check(maps.clone().segments(&vector(queue, offsets.clone())), &offsets)?;
            }
        }
        Ok(())
    });
}

/// Scans, reduces by key and filters items of `N` words.
fn check_items_of<const N: usize>(queue: &Queue) -> xpu::Result<()> {
    let len = if is_oclgrind(queue.device()) { 333 } else { 20_011 };
    let plain = Vec::from_iter((0..len).map(|i| std::array::from_fn::<u32, N, _>(|word| i % 3 * (i + word as u32))));
    let (x, keys) = (vector(queue, plain.clone()), vector(queue, (0..len).map(|i| i / 5)));
    let latest = op!(|a: [u32; N], b: [u32; N]| if b[0] == 0 { a } else { b });
    let latest_of = |items: &[[u32; N]]| items.iter().copied().rfind(|item| item[0] != 0).unwrap_or([0; N]);

    let scanned = x.items().inclusive_scan([0; N], latest)?.to_vec()?;
    assert!(scanned.into_iter().eq((1..=plain.len()).map(|end| latest_of(&plain[..end]))), "{N}");
    let totals = x.items().reduce_by_key(&keys, [0; N], latest)?.1.to_vec()?;
    assert!(totals.into_iter().eq(plain.chunks(5).map(latest_of)), "{N}");
    let kept = x.items().filter(op!(|item: [u32; N]| item[0] != 0)).collect()?.to_vec()?;
    assert!(kept.into_iter().eq(plain.iter().copied().filter(|item| item[0] != 0)), "{N}");
    Ok(())
}

/// Compilers treat a struct by its size, and a pass by warps takes items of up to 16 words.
#[test]
fn items_may_be_arrays_of_any_size() {
    let checks = [check_items_of::<2>, check_items_of::<4>, check_items_of::<16>, check_items_of::<17>];
    each_default_queue(|queue| checks.iter().try_for_each(|check| check(queue)));
}

#[test]
fn runs_of_equal_keys_are_reduced_in_order_across_any_number_of_tiles() {
    each_style(|queue| {
        // A pass by warps adds up its tiles in a tree, which has three levels at this length.
        let has_warps = Style::of(queue.engine()) == Style::SubGroups(32);
        let longest = (has_warps && !is_slow(queue.device())).then_some(3_000_017);
        for len in lengths(queue).into_iter().chain(longest) {
            let ((plain, x), mut random) = (numbers(queue, len), fastrand::Rng::with_seed(5));
            let maps = x.slice(3..)?.items().map(op!(|x: u32| [x | 1, x >> 7, 1]));
            let then = op!(|f: [u32; 3], g: [u32; 3]| compose(f, g));
            for run in [1, 4, 3000, 100_000, usize::MAX] {
                let (mut keys, mut distinct, mut totals) = (vec![9u16], vec![], vec![]);
                for (i, &x) in plain.iter().enumerate() {
                    if i == 0 || random.usize(..run) == 0 {
                        distinct.push(distinct.len() as u16);
                        totals.push(SAME);
                    }
                    keys.push(distinct[distinct.len() - 1]);
                    totals[distinct.len() - 1] = compose(totals[distinct.len() - 1], [x | 1, x >> 7, 1]);
                }
                let found = maps.clone().reduce_by_key(vector(queue, keys).slice(1..)?, SAME, then)?;
                assert!(found.0.to_vec()? == distinct && found.1.to_vec()? == totals, "{len}, runs of {run}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_fault_in_one_tile_of_a_scan_does_not_hold_up_the_others() {
    each_style(|queue| {
        let len = lengths(queue).into_iter().max().unwrap_or_default();
        let (add, keys) = (op!(|a: usize, b: usize| a + b), UsmVec::<u8>::zeroed(queue, len)?);
        let quotients = || Items::range(queue, 0..len).map(op!(|i: usize| len / (i ^ 70)));
        refused(quotients().inclusive_scan(0, add)?.to_vec(), ErrorKind::Fault, &["division by zero"]);
        let totals = quotients().reduce_by_key(&keys, 0, add).and_then(|(_, totals)| totals.to_vec());
        refused(totals, ErrorKind::Fault, &["division by zero"]);
        let add_small = op!(|a: usize, b: usize| {
            assert!(a + b < 1000, "too much");
            a + b
        });
        refused(Items::range(queue, 0..len).inclusive_scan(0, add_small)?.to_vec(), ErrorKind::Fault, &["too much"]);
        Ok(())
    });
}

#[test]
fn extremes_spread_a_nan_and_know_when_there_is_nothing() {
    each_default_queue(|queue| {
        let x = vector(queue, [1.0, -f32::NAN, f32::NEG_INFINITY, 2.5]);
        assert!(x.items().max()?.unwrap().is_nan() && x.items().min()?.unwrap().is_nan());
        assert_eq!((x.slice(2..)?.items().max()?, x.slice(..0)?.items().max()?), (Some(2.5), None));
        let greatest_below = |limit: f32| x.items().filter(op!(|v: f32| v <= limit)).max();
        assert_eq!((greatest_below(-9.0)?, greatest_below(f32::NAN)?), (Some(f32::NEG_INFINITY), None));
        let positions = |view: UsmSlice<'_, f32>| -> xpu::Result<_> {
            Ok([view.items().on_device().arg_min()?.get(0)?, view.items().on_device().arg_max()?.get(0)?])
        };
        assert_eq!([positions(x.view())?, positions(x.slice(..0)?)?], [[1, 1], [usize::MAX; 2]]);
        assert_eq!(positions(vector(queue, [2.0, 7.0, -1.0, 7.0, -1.0]).view())?, [2, 1]);
        assert_eq!(vector(queue, [i8::MAX]).items().min()?, Some(i8::MAX));

        let numbers = || Items::range(queue, 5..300);
        let exceeds = |limit: usize| op!(|i: usize| i > limit);
        assert_eq!([numbers().any(exceeds(298))?, numbers().any(exceeds(299))?], [true, false]);
        assert_eq!([numbers().all(exceeds(4))?, numbers().all(exceeds(5))?], [true, false]);
        assert!(!Items::range(queue, 0..0).any(exceeds(0))? && Items::range(queue, 0..0).all(exceeds(0))?);
        Ok(())
    });
}

#[test]
fn elements_change_in_place_and_chains_write_to_views() {
    each_queue(|queue| {
        let (mut x, scale, is_added) = (vector(queue, 0..7i16), [3, 100], true);
        x.slice_mut(1..6)?.for_each(op!(|x: &mut i16| {
            *x *= scale[0];
            if is_added {
                *x += scale[1];
            }
        }))?;
        let (front, back) = x.split_at_mut(5)?;
        front.slice(1..3)?.items().map(op!(|x: i16| -x)).write_to(back)?;
        assert_eq!(x.to_vec()?, [0, 103, 106, 109, 112, -103, -106]);
        Ok(())
    });
}

#[test]
fn sorts_by_a_key_and_descending() {
    each_default_queue(|queue| {
        let mut plain = Vec::from_iter(numbers(queue, 500).0.into_iter().map(|x| [x, x % 9, !x]));
        let mut x = vector(queue, plain.clone());
        x.sort_by_key(op!(|x: [u32; 3]| -(x[1] as f32)))?;
        plain.sort_by_key(|x| !x[1]);
        assert!(x.to_vec()? == plain);

        let (mut floats, mut bytes) =
            (vector(queue, [0.0, -1.5, f32::INFINITY, -0.0, 2.0]), vector(queue, [0i8, -128, 127, -1]));
        assert_eq!(bytes.items().arg_sort()?.to_vec()?, [1, 3, 0, 2]);
        floats.sort_descending().and(bytes.sort_descending())?;
        assert_eq!(
            format!("{:?} {:?}", floats.to_vec()?, bytes.to_vec()?),
            "[inf, 2.0, 0.0, -0.0, -1.5] [127, 0, -1, -128]"
        );
        Ok(())
    });
}

#[test]
fn runs_rows_and_bounds() {
    each_default_queue(|queue| {
        let (keys, add) = (vector(queue, [1.0, 1.0, 4.0, 4.0, 4.0, f32::NAN]), op!(|a: usize, b: usize| a + b));
        let values = || Items::range(queue, 1..7);
        let (distinct, totals) = values().reduce_by_key(&keys, 0, add)?;
        assert_eq!((&distinct.to_vec()?[..2], totals.to_vec()?), (&[1.0, 4.0][..], vec![3, 12, 6]));
        assert_eq!((keys.unique()?.len(), keys.slice(..0)?.unique()?.len()), (3, 0));
        assert_eq!(Items::range(queue, 0..0).reduce_by_key(keys.slice(..0)?, 0, add)?.1.len(), 0);
        assert_eq!(values().filter(op!(|i: usize| i != 2)).rows(3).reduce(0, add)?.to_vec()?, [4, 15]);

        let wanted = vector(queue, [0.0, 1.0, 4.0, 9.0, f32::NAN]);
        assert_eq!(wanted.items().lower_bound(&keys).collect()?.to_vec()?, [0, 0, 2, 5, 5]);
        assert_eq!(wanted.items().upper_bound(&keys).collect()?.to_vec()?, [0, 2, 5, 5, 6]);
        Ok(())
    });
}

#[test]
fn histograms_count_any_number_of_bins() {
    each_style(|queue| {
        for (len, bins) in
            lengths(queue).into_iter().filter(|&len| len < 100_000).zip([3, 1, 5000, 256, 257, 7, 4096, 200])
        {
            let (plain, x) = numbers(queue, len);
            let numbers = x.slice(3..)?.items().filter(op!(|x: u32| x > 1 << 30)).map(op!(|x: u32| x as usize % bins));
            let mut expected = vec![0; bins];
            plain.iter().filter(|&&x| x > 1 << 30).for_each(|&x| expected[x as usize % bins] += 1);
            assert!(numbers.histogram(bins)?.to_vec()? == expected, "{len}, {bins}");
        }
        // Equal items come in runs, of which the last is short.
        let (len, bins) = (if is_oclgrind(queue.device()) { 1003 } else { 100_003 }, 4097);
        let mut expected = vec![0; bins];
        (0..len).for_each(|i| expected[i / 7 % bins] += 1);
        assert!(Items::range(queue, 0..len).map(op!(|i: usize| i / 7 % bins)).histogram(bins)?.to_vec()? == expected);
        for (item, bins) in [(-1i8, 300), (4, 4), (-1, 5000)] {
            refused(vector(queue, [item]).items().histogram(bins)?.to_vec(), ErrorKind::Fault, &["has no bin"]);
        }
        refused(vector(queue, [0]).items().histogram(0), ErrorKind::InvalidInput, &["at least 1 bin"]);
        Ok(())
    });
}

#[test]
fn bad_chains_are_errors_and_bad_items_are_faults() {
    each_default_queue(|queue| {
        let (x, mut short) = (vector(queue, [1, 0, -1]), vector(queue, [5, 6]));
        let add = op!(|a: i32, b: i32| a + b);
        refused(x.items().zip(&short).count(), ErrorKind::InvalidInput, &["zip 3 items with 2"]);
        refused(x.items().write_to(&mut short), ErrorKind::InvalidInput, &["lengths"]);
        refused(x.items().rows(2).reduce(0, add), ErrorKind::InvalidInput, &["rows of 2"]);
        refused(x.items().rows(0).inclusive_scan(0, add), ErrorKind::InvalidInput, &["rows of 0"]);
        refused(x.items().reduce_by_key(&short, 0, add), ErrorKind::InvalidInput, &["2 keys"]);

        let picked = x.items().gather(&short).collect()?;
        refused(picked.wait(), ErrorKind::Fault, &["index out of range"]);
        assert_eq!(picked.slice(..2)?.to_vec()?, [6, 5]);
        refused(x.items().map(op!(|x: i32| 1 / x)).sum(), ErrorKind::Fault, &["items.rs:", "division by zero"]);
        refused(x.items().map(op!(|x: i32| 1 / x)).collect()?.sum(), ErrorKind::Fault, &["division by zero"]);
        refused(x.items().filter(op!(|x: i32| 1 / x > 0)).collect(), ErrorKind::Fault, &["division by zero"]);
        for offsets in [[0, 4], [2, 1]] {
            let offsets = vector(queue, offsets);
            refused(x.items().segments(&offsets).reduce(0, add)?.to_vec(), ErrorKind::Fault, &["offsets"]);
            refused(x.items().segments(&offsets).inclusive_scan(0, add)?.to_vec(), ErrorKind::Fault, &["offsets"]);
        }
        let lone = vector(queue, [9]);
        refused(x.items().segments(&lone).reduce(0, add), ErrorKind::Fault, &["offsets"]);
        refused(x.items().segments(&lone).inclusive_scan(0, add), ErrorKind::Fault, &["offsets"]);
        Ok(())
    });
}

#[test]
fn segments_that_overlap_are_a_fault_and_take_no_long_time() {
    each_default_queue(|queue| {
        // Each second segment looks right by itself, and is the whole vector. Together they would take hours.
        let len = if is_slow(queue.device()) { 500 } else { 2_000_000 };
        let (x, offsets) = (UsmVec::filled(queue, len, 1u32)?, vector(queue, (0..len).map(|i| i % 2 * len)));
        let totals = x.items().segments(&offsets).reduce(0, op!(|a: u32, b: u32| a + b))?;
        refused(totals.get(0), ErrorKind::Fault, &["offsets"]);
        Ok(())
    });
}

#[test]
fn every_sort_search_and_extreme_has_numpys_rule_for_nans_and_zeros() {
    each_default_queue(|queue| {
        let bits = |numbers: &[f32]| Vec::from_iter(numbers.iter().map(|number| number.to_bits()));
        let plain = [3.0, -f32::NAN, 0.0, f32::NAN, -0.0, f32::NEG_INFINITY, 0.0];
        let (mut x, ascending, descending) = (vector(queue, plain), [5, 2, 4, 6, 0, 1, 3], [1, 3, 0, 2, 4, 6, 5]);
        assert_eq!(x.items().arg_sort()?.to_vec()?, ascending);
        assert_eq!(x.top_k(7)?.0.to_vec()?, descending);
        let extremes = [x.min()?, x.max()?, x.items().min()?, x.items().max()?].map(Option::unwrap);
        assert_eq!(bits(&extremes), bits(&[plain[1]; 4]));
        for (position, found) in [x.arg_min()?, x.arg_max()?].map(Option::unwrap) {
            assert_eq!((position, found.to_bits()), (1, plain[1].to_bits()));
        }

        let mut backwards = x.try_clone()?;
        x.sort().and(backwards.sort_descending())?;
        assert_eq!(bits(&x.to_vec()?), bits(&ascending.map(|i| plain[i])));
        assert_eq!(bits(&backwards.to_vec()?), bits(&descending.map(|i| plain[i])));
        assert_eq!(x.items().lower_bound(&x).collect()?.to_vec()?, [0, 1, 1, 1, 4, 5, 5]);
        assert_eq!(x.items().upper_bound(&x).collect()?.to_vec()?, [1, 4, 4, 4, 5, 7, 7]);
        Ok(())
    });
}

#[test]
fn results_that_stay_on_the_device_do_not_wait() {
    each_default_queue(|queue| {
        let x = vector(queue, [3u32, 9, 4]);
        let run = || {
            let (total, greatest) = (x.items().on_device().sum()?, x.items().on_device().max()?);
            x.top_k(2)?;
            Ok((total, greatest, x.items().filter(op!(|x: u32| x < 5)).on_device().collect()?.1))
        };
        run()?;
        let (total, greatest, count) = while_stalled(queue, run)?;
        assert_eq!((total.get(0)?, greatest.get(0)?, count.get(0)?), (16, 9, 2));

        let (is_odd, add) = (op!(|x: u32| x % 2 == 1), op!(|a: u32, b: u32| a + b));
        let run = || {
            let (any, all) = (x.items().on_device().any(is_odd)?, x.items().on_device().all(is_odd)?);
            Ok((any, all, x.items().on_device().arg_max()?, x.items().rows(3).exclusive_scan(0, add)?))
        };
        run()?;
        let (any, all, position, sums) = while_stalled(queue, run)?;
        assert_eq!((any.get(0)?, all.get(0)?, position.get(0)?, sums.to_vec()?), (1, 0, 1, vec![0, 3, 12]));
        Ok(())
    });
}

#[test]
fn absurd_sizes_are_errors_or_work() {
    each_default_queue(|queue| {
        let x = vector(queue, [1u32, 2, 3]);
        assert!([usize::MAX, 1 << 58].into_iter().all(|bins| x.items().histogram(bins).is_err()));
        let nothings = x.items().map(op!(|_x: u32| [0u8; 0]));
        assert!(nothings.inclusive_scan([], op!(|a: [u8; 0], _b: [u8; 0]| a)).is_err());
        Ok(())
    });
}
