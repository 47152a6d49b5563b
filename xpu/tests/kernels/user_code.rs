//! Attempts to get a wrong answer or a bad access from users' own types, closures, patterns and stored references.

use bytemuck::{Pod, Zeroable};
use xpu::{ErrorKind, Group, prelude::*};

use crate::{agree, many, support::*, vector};

#[xpu::kernel]
fn from_either(#[item] out: &mut u32, #[index] i: usize, short: &[u32], long: &[u32], is_short: bool) {
    let table = if is_short { short } else { long };
    *out = table[i];
}

#[xpu::kernel]
fn from_a_part_if_any(#[item] out: &mut u32, #[index] i: usize, table: &[u32], end: usize) {
    *out = if end <= table.len() { table[..end][i] } else { 7 };
}

#[xpu::kernel]
fn sum_of_a_part(group: &mut Group, #[item] out: &mut u32, table: &[u32], start: usize, len: usize) {
    *out = group.sum(len, |i| table[start..start + len][i]);
}

#[xpu::kernel]
fn bump_either(group: &mut Group, #[row] short: &mut [u32], #[row] long: &mut [u32], is_short: bool) {
    group.update(if is_short { short } else { long }, |_, old| old + 1);
}

#[test]
fn no_vector_is_loaded_from_the_table_that_was_not_chosen() {
    each_default_queue(|queue| {
        let mut out = UsmVec::zeroed(queue, many(queue))?;
        let (short, long) = (vector(queue, [1u32; 4]), vector(queue, vec![2u32; out.len()]));
        from_either::launch(queue, &mut out, &short, &long, false)?;
        assert_eq!(out.to_vec()?, long.to_vec()?);
        Ok(())
    });
}

#[test]
fn no_vector_is_loaded_from_the_row_that_was_not_chosen() {
    each_default_queue(|queue| {
        let (mut short, mut long) = (vector(queue, [1u32; 8]), vector(queue, [2u32; 2048]));
        bump_either::launch(queue, short.rows_mut(4)?, long.rows_mut(1024)?, false)?;
        assert_eq!((short.to_vec()?, long.to_vec()?), (vec![1; 8], vec![3; 2048]));
        Ok(())
    });
}

#[test]
fn no_vector_is_loaded_from_a_part_that_is_never_taken() {
    each_default_queue(|queue| {
        let (mut out, len) = (UsmVec::zeroed(queue, many(queue))?, many(queue));
        from_a_part_if_any::launch(queue, &mut out, &vector(queue, [1u32; 4]), len)?;
        assert_eq!(out.to_vec()?, vec![7; len]);
        Ok(())
    });
}

#[test]
fn no_vector_is_loaded_before_its_range_is_checked() {
    each_default_queue(|queue| {
        let (mut out, table) = (UsmVec::zeroed(queue, 1)?, vector(queue, [1u32; 64]));
        sum_of_a_part::launch(queue, &mut out, &table, 4, 60)?;
        assert_eq!(out.to_vec()?, [60]);
        sum_of_a_part::launch(queue, &mut out, &table, 1 << 30, 1024)?;
        refused(out.to_vec(), ErrorKind::Fault, &["slice range"]);
        Ok(())
    });
}

#[xpu::kernel]
fn sum_of_a_rows_part(group: &mut Group, #[item] out: &mut u32, #[row] row: &[u32], start: usize, len: usize) {
    *out = group.sum(len, |i| if start + len <= row.len() { row[start..start + len][i] } else { 2 });
}

#[test]
fn no_vector_is_loaded_from_outside_a_row() {
    each_default_queue(|queue| {
        let (mut out, rows) = (UsmVec::zeroed(queue, 2)?, vector(queue, [1u32; 128]));
        for (start, len, sum) in [(0, 64, 64), (8, 56, 56), (8, 64, 128), (1 << 30, 64, 128)] {
            sum_of_a_rows_part::launch(queue, &mut out, rows.rows(64)?, start, len)?;
            assert_eq!(out.to_vec()?, [sum; 2]);
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Pod, Zeroable, xpu::Data)]
#[repr(C, align(16))]
struct Quad([u32; 4]);

const QUADS: [Quad; 2] = [Quad([1, 2, 3, 4]), Quad([5, 6, 7, 8])];

#[xpu::kernel]
fn aligned(#[item] x: &mut u32, given: [Quad; 2], _shift: u64, shifted: [Quad; 2]) {
    let at = *x as usize;
    for quad in [given.get(at), shifted.get(at), QUADS.get(at)] {
        *x += quad.map_or(0, |quad| quad.0[0] + quad.0[1] + quad.0[2] + quad.0[3]);
    }
}

#[test]
fn a_stored_reference_is_no_more_aligned_than_its_memory() {
    each_default_queue(|queue| {
        let mut x = vector(queue, [0, 1, 2]);
        aligned::launch(queue, &mut x, QUADS, 0, QUADS)?;
        assert_eq!(x.to_vec()?, [30, 79, 2]);
        Ok(())
    });
}

#[derive(xpu::Value)]
struct Guard<'a>(&'a mut u32);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        *self.0 += 1;
    }
}

#[xpu::kernel]
fn guarded(#[item] x: &mut u32) {
    let _guard = Guard(x);
}

#[test]
fn a_type_with_a_destructor_is_refused() {
    each_default_queue(|queue| {
        refused(guarded::launch(queue, &mut vector(queue, [0])), ErrorKind::Unsupported, &["`Drop`"]);
        Ok(())
    });
}

#[test]
fn a_guard_is_tried_for_each_case_of_a_nested_pattern() {
    agree! { |a, b, table|
        match Some((a, b)) { Some((x, _) | (_, x)) if x > 7 => x, _ => 99 };
        match ((a, b), [b, a + 1]) { ((x, _) | (_, x), [y, _] | [_, y]) if x + y > 14 => x * 100 + y, _ => 0 };
        { let mut tries = 0; match (a, b) { (1 | 0..=5, _) if { tries += 1; false } => 9, _ => tries } };
    }
}

#[test]
fn stored_references_and_arrays_keep_their_meaning() {
    agree! { |a, b, table|
        { let (mut x, mut y) = (a, b); let mut r = &mut x; for _ in 0..a % 3 { *r += 1; } if b > 4 { r = &mut y; } *r *= 3; x * 1000 + y };
        { let mut rest = table; let mut sum = 0; while let [first, tail @ ..] = rest { sum = sum * a + *first as u64 & 0xffff; rest = tail; } sum };
        { let (mut last, mut before) = (&a, &a); for i in 0..b { before = last; last = if i % 2 == 0 { &b } else { &7 }; } *last * 100 + *before };
        { let first = [a, b]; let mut sum = 0; for _ in 0..3 { let mut own = first; own[0] += 1; sum += own[0]; } sum };
    }
}

#[xpu::kernel]
fn count_on(#[item] x: &mut u8) {
    for (number, _) in (*x..).zip(0..10) {
        *x = number;
    }
    for number in *x + 250.. {
        if number == 4 {
            break;
        }
        *x += 1;
    }
}

#[test]
fn a_range_with_no_end_wraps() {
    each_default_queue(|queue| {
        let mut x = vector(queue, [0u8, 250]);
        count_on::launch(queue, &mut x)?;
        assert_eq!(x.to_vec()?, [10, 10]);
        Ok(())
    });
}

#[test]
fn a_range_with_no_end_is_adapted_as_in_rust() {
    agree! { |a, b, table|
        { let mut sum = 0; for i in 0.. { if i >= table.len() { break; } sum += table[i] as u64; } sum };
        { let mut sum = 0; for i in 1.. { sum += i; if sum > a as i32 { break; } } sum as u64 };
        (a..).skip(b as usize).step_by(3).take(4).fold(0, |all, x| all * 7 + x);
        table.iter().zip((a..).filter(|x| x % 3 == 0)).map(|(x, y)| *x as u64 * y).sum();
    }
}
