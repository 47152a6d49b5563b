//! Iterators, closures, and the methods of slices and arrays, beside plain Rust.

use xpu::{ErrorKind, prelude::*};

use crate::{agree, support::*, vector};

/// Depends on each item, and on their order.
#[xpu::function]
fn mix(hash: u64, item: u64) -> u64 {
    hash.wrapping_mul(1_000_003).wrapping_add(item + 1)
}

#[test]
fn adaptors_give_rusts_items_in_rusts_order() {
    agree! { |a, b, table|
        (a..b).rev().fold(0, mix) ^ (a as u16..=b as u16).step_by(3).rev().map(u64::from).fold(0, mix);
        (a as i8 - 9..=b as i8).skip(2).take(a as usize).map(|x| x as u8 as u64).fold(0, mix);
        (250u8..=255).rev().step_by(a as usize + 1).map(u64::from).fold(0, mix);
        table.iter().copied().enumerate().rev().skip(a as usize).map(|(i, x)| i as u64 * 16 + x as u64).fold(0, mix);
        table.iter().zip(a..).filter(|&(&x, _)| x as u64 > b).map(|(x, n)| *x as u64 * n).fold(0, mix);
        (0..a).filter(|x| x % 3 != 0).enumerate().skip(1).step_by(2).take(b as usize).map(|(i, x)| i as u64 + x * 9).fold(0, mix);
        (0..a).filter(|x| x % 2 == 0).zip((0..b).filter(|x| x % 3 != 0).rev()).map(|(x, y)| x * 99 + y).fold(0, mix);
        (0..a).filter_map(|x| x.checked_sub(b)).rev().fold(0, mix);
        table.iter().zip(&table[a as usize % 9..]).rev().map(|(x, y)| (x * 10 + y) as u64).fold(0, mix);
        table.windows(a as usize + 1).map(|w| w.iter().sum::<u32>() as u64).fold(0, mix);
        table.chunks_exact(a as usize + 1).rev().map(|c| (c[0] + c[c.len() - 1]) as u64).fold(0, mix);
        table.chunks(a as usize + 1).map(|c| c.len() as u64).fold(0, mix);
        { let mut hash = 0; for (i, x) in [a, b, 7].into_iter().enumerate() { if x == 3 { continue } hash = mix(hash, x << i) } hash };
        { let mut hash = 0; 'rows: for row in table.chunks(4) { for &x in row { if x as u64 == a { break 'rows } hash += x } } hash as u64 };
    }
}

#[test]
fn chains_end_as_in_rust() {
    agree! { |a, b, table|
        (1..=a % 12).product::<u64>() + (a..b).sum::<u64>() + (0..a).filter(|x| x % 2 == b % 2).count() as u64;
        table.iter().any(|&x| x as u64 == a) as u64 + 2 * table.iter().all(|&x| x as u64 <= b) as u64;
        table.iter().position(|&x| x as u64 == a).map_or(99, |at| at as u64) + (a..).find(|x| x % 7 == 0).unwrap() * 100;
        table.iter().skip(a as usize).min().map_or(99, |x| *x as u64) + (0..b).map(|x| x ^ a).max().unwrap_or(0) * 100;
        (0..a).min_by_key(|x| x % 3 ^ b % 3).unwrap_or(50) + 100 * (0..a).max_by_key(|x| x % 3).unwrap_or(50);
        (0..a).map(|x| (x % 5) as f32).enumerate().max_by(|x, y| x.1.total_cmp(&y.1)).map_or(99, |(at, _)| at as u64);
        (a..b).reduce(mix).or((0..a).last()).unwrap_or(0);
        (0..a).map(|x| x as f32 * -0.1).sum::<f32>().to_bits() as u64;
    }
}

#[test]
fn slices_and_arrays_have_their_methods() {
    agree! { |a, b, table|
        (table.get(a as usize).unwrap_or(&77) + table[..b as usize % 3].first().unwrap_or(&50) * table.last().unwrap()) as u64;
        { let mut own = [a, b, 3, 4, 5]; own.swap(a as usize % 5, 1); own[b as usize % 5..].reverse(); own.into_iter().fold(0, mix) };
        { let mut own = [0; 40]; own[a as usize % 9..].fill(7); own[2..15].copy_from_slice(table); own.iter().map(|&x| x as u64).fold(0, mix) };
        { let (front, back) = table.split_at(a as usize % 14); front.len() as u64 + back.contains(&(b as u32)) as u64 * 100 };
        { let mut own = [1, 2, 3, 4]; let (x, y) = own.split_at_mut(2); std::mem::swap(&mut x[a as usize % 2], &mut y[1]); own.into_iter().fold(0, mix) };
        { let mut own = [[a, b], [1, 0]]; own[own.len() - 1][own[1][1] as usize] += 5; own[1][0] };
        [1, 3, 3, 7, 12].partition_point(|&x| x < a) as u64;
        { let squares: [u64; 5] = std::array::from_fn(|i| i as u64 * a); squares.map(|x| x + b).into_iter().fold(0, mix) };
        { let mut own = [a; 6]; own.iter_mut().zip(table).for_each(|(x, y)| *x += *y as u64); for pair in own.chunks_exact_mut(2) { pair[0] *= b } own.into_iter().fold(0, mix) };
        (2..9).contains(&a) as u64 + 2 * (a..=b).contains(&7) as u64;
    }
}

#[xpu::function]
fn repeat(times: u64, mut action: impl FnMut(u64)) {
    for round in 0..times {
        action(round);
    }
}

#[xpu::function]
fn compose<F: Fn(u64) -> u64>(first: &F, second: impl FnOnce(u64) -> u64, x: u64) -> u64 {
    second(first(first(x)))
}

#[test]
fn closures_capture_as_in_rust() {
    agree! { |a, b, table|
        { let line = |x: u64| x * a + b; line(2) + compose(&line, |x| x + 1, 3) };
        { let mut hash = 0; repeat(a, |round| hash = mix(hash, round + b)); hash };
        { let mut count = a; let mut next = move || { count += 1; count }; count = 50; next() * next() + count };
        { let mut x = a; let before = { let add = |y: u64| x + y; add(1) }; x += 5; before * x };
        { let first_above = |limit: u32| { for &x in table { if x > limit { return x } } 0 }; first_above(a as u32) as u64 + 1 };
    }
}

#[xpu::kernel]
fn divide_all(#[item] out: &mut u32, #[row] divisors: &[u32], size: usize) {
    *out = divisors.chunks(size).map(|chunk| 60 / chunk[0]).filter(|x| 60 / x > 0).skip(1).sum();
}

#[test]
fn a_fault_in_a_chain_is_not_lost() {
    each_default_queue(|queue| {
        for (first, size, words) in [(0, 1, "division by zero"), (61, 1, "division by zero"), (1, 0, "0 elements")] {
            let mut out = UsmVec::zeroed(queue, 1)?;
            divide_all::launch(queue, &mut out, vector(queue, [first, 2, 3]).rows(3)?, size)?;
            refused(out.to_vec(), ErrorKind::Fault, &[words]);
        }
        Ok(())
    });
}
