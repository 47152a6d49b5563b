//! Each construct of the subset, with the values that Rust gives it.

#![allow(clippy::all, unused_assignments, reason = "the cases are odd on purpose")]

use xpu::{Numeric, f16, prelude::*};

use crate::{support::*, vector};

/// Checks a body as plain Rust, in the host form, and on each device. Its argument keeps it from being a constant.
macro_rules! cases {
    ($($name:ident($argument:ident = $given:expr) -> $expected:tt $body:block)*) => {$(
        #[test]
        fn $name() {
            #[xpu::function]
            fn marked($argument: i32) -> [i64; $expected.len()] $body
            fn plain($argument: i32) -> [i64; $expected.len()] $body
            #[xpu::kernel]
            fn run(#[item] out: &mut [i64; $expected.len()], argument: i32) {
                *out = marked(argument);
            }
            assert_eq!((plain($given), marked($given)), ($expected, $expected));
            each_default_queue(|queue| {
                let mut out = UsmVec::zeroed(queue, 1)?;
                match run::launch(queue, &mut out, $given) {
                    Err(error) if error.to_string().contains("no f64") => return Ok(skip("the device has no f64")),
                    launched => launched?,
                }
                assert_eq!(out.get(0)?, $expected);
                Ok(())
            });
        }
    )*};
}
pub(crate) use cases;

const PRIMES: [i64; 5] = [2, 3, 5, 7, 11];
const SEVEN: i32 = 7;
static ORIGIN: Point = Point { x: -1, y: [0.5, f32::INFINITY] };

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Point {
    x: i32,
    y: [f32; 2],
}

enum Colour {
    Green = 5,
}

mod library {
    #[xpu::function]
    pub(super) fn total<T: xpu::Numeric>(values: &[T]) -> T {
        let mut total = T::ZERO;
        for i in 0..values.len() {
            total += values[i];
        }
        total
    }

    #[xpu::function]
    pub(super) fn bump(counter: &mut i64) -> i64 {
        *counter += 1;
        *counter
    }
}
use library::bump;

#[xpu::function]
fn find(values: &[i64], wanted: i64) -> i64 {
    for i in 0..values.len() {
        if values[i] == wanted {
            return i as i64;
        }
    }
    return -1;
}

#[xpu::function]
fn reverse<T: Numeric, const N: usize>(values: &mut [T; N]) {
    for i in 0..N / 2 {
        (values[i], values[N - 1 - i]) = (values[N - 1 - i], values[i]);
    }
}

#[xpu::function]
fn shift(point: &mut Point, by: &Point) {
    if by.x == 0 {
        return;
    }
    point.x += by.x;
    point.y[0] += by.y[0];
}

cases! {
    literals_get_the_types_that_rust_gives_them(n = 3) -> [200, 4_000_000_000i64, 255, -128, 1, 0, 97, 5, 4] {
        let small = 100;
        let byte: u8 = small;
        let (single, double) = (0.1, 0.1);
        let _: f32 = single;
        [(small + byte) as i64, 4_000_000_000 as i64, !0 as u8 as i64, -128i8 as i64, (double as f32 == single) as i64,
            (single as f64 == double) as i64, b'a' as i64, Colour::Green as i64, size_of::<f16>() as i64 + n as i64 - 1]
    }

    operands_are_evaluated_in_rusts_order(n = 1) -> [1, 23, 7, 5, 1, 9, 0] {
        let mut x = n as i64;
        let before = x;
        let both = bump(&mut x) * 10 + bump(&mut x);
        let sum = x + { x += 1; x };
        let mut array = [0; 8];
        array[bump(&mut x) as usize - 1] = bump(&mut x);
        let copy = array;
        array[5] = 9;
        let skipped = n > 5 && bump(&mut x) > 0 || n < 5 || bump(&mut x) > 0;
        [before, both, sum, copy[5], skipped as i64, array[5], x - 6]
    }

    matches_have_ranges_guards_and_bindings(n = 7) -> [10, 20, 20, 33, 44, 50, 60, 70, 1, 2] {
        let mut out = [0; 10];
        for i in 0..8 {
            out[i] = match i as i32 + n - 7 {
                ..=0 => 10,
                1 | 2 => 20,
                small @ 3..5 if small < n => 11 * small as i64,
                SEVEN => 70,
                other if other == 5 => 50,
                i32::MAX => continue,
                _ => 60,
            };
        }
        out[8] = matches!(n, 1..=3 | 7 if n > 0) as i64;
        out[9] = match (n > 0, n % 2) { (false, _) => 0, (true, 0) => 1, (true, _) => 2 };
        out
    }

    ranges_step_reverse_and_reach_their_limits(n = 3) -> [1470, 9630, 741, 256, 3, 0, 85, 0] {
        let mut out = [0; 8];
        for i in (1..10).step_by(n as usize) { out[0] = (out[0] + i) * 10; }
        for i in (0..10).rev().step_by(n as usize) { out[1] = out[1] * 10 + i; }
        for i in (1..=9u8).step_by(n as usize).rev() { out[2] = out[2] * 10 + i as i64; }
        for _ in i8::MIN..=i8::MAX { out[3] += 1; }
        for _ in u64::MAX - 2..=u64::MAX { out[4] += 1; }
        for _ in (n..-n).rev() { out[5] += 1; }
        for _ in (1..=u8::MAX).step_by(n as usize) { out[6] += 1; }
        for _ in (n..=2).step_by(usize::MAX) { out[7] += 1; }
        out
    }

    loops_break_continue_and_give_values(n = 27) -> [111, 35, 6, 4, 5] {
        let (mut value, mut steps) = (n, 0);
        while value != 1 {
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
            steps += 1;
        }
        let mut multiple = n as i64;
        let found = loop {
            multiple += 1;
            if multiple % 5 != 0 { continue; }
            if multiple % 7 == 0 { break multiple; }
        };
        let mut pairs = 0;
        'outer: for i in 0..9 {
            for j in 0..9 {
                if j > i { continue 'outer; }
                if i == 3 { break 'outer; }
                pairs += 1;
            }
        }
        let early = 'block: {
            if n > 0 { break 'block 4; }
            5
        };
        let mut end = 5;
        let mut rounds = 0;
        for _ in 0..end { end += 1; rounds += 1; }
        [steps, found, pairs, early, rounds]
    }

    functions_take_references_and_slices(n = 2) -> [28, 15, 3, -1, 11, 18, 1, 0] {
        use library::total as sum;
        let mut values = PRIMES;
        reverse(&mut values);
        let middle = &mut values[1..4];
        middle[n as usize] = middle[0] + 1;
        let inner: &[i64] = &middle[1..];
        let length = inner.len() as i64;
        [library::total(&PRIMES), sum::<i64>(&PRIMES[1..=3]), find(&PRIMES, 7), find(&values[n as usize..], 11),
            values[0], sum(&values[..n as usize]), length - 1, PRIMES[5..].len() as i64 + values[..].is_empty() as i64]
    }

    structs_tuples_and_arrays_are_values(n = 1) -> [3, 1, 15, 1, 8, 2, 0, 6] {
        const STEP: Point = Point { x: 2, y: [1.0, 0.0] };
        let mut point = Point { x: n, ..ORIGIN };
        let old = point;
        shift(&mut point, &STEP);
        shift(&mut point, &Point::default());
        let Point { x, y: [low, high] } = point;
        let mut grid = [[(0u8, false); 3]; 2];
        grid[n as usize][2] = (8, true);
        let row = grid[1];
        grid[1][2].0 = 0;
        let late;
        if row[2].1 { late = 2; } else { late = 3; }
        let alias = &mut point.x;
        *alias *= 2;
        [x as i64, old.x as i64, (low * 10.0) as i64, high.is_infinite() as i64, row[2].0 as i64, late,
            grid[1][2].0 as i64, point.x as i64]
    }
}

#[xpu::kernel]
fn overflow(#[item] x: &mut u8) {
    *x = (*x + 200) * 2 - 255;
    *x <<= 9;
}

#[test]
fn integers_wrap_in_debug_builds_too() {
    each_default_queue(|queue| {
        let mut x = vector(queue, [100]);
        overflow::launch(queue, &mut x)?;
        assert_eq!(x.get(0)?, 178);
        Ok(())
    });
}
