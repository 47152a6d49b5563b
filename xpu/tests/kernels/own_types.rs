//! Structs, enums, methods, traits and operators of the user's own, and `Option`.

use std::{
    cmp::Ordering,
    ops::{Add, AddAssign, Index, IndexMut, Mul, Neg},
};

use crate::{agree, support::*, vector};

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable, xpu::Data)]
#[repr(C)]
struct Complex {
    re: f32,
    im: f32,
}

#[xpu::function]
impl Complex {
    const ZERO: Self = Self { re: 0.0, im: 0.0 };

    fn norm(self) -> f32 {
        self.re * self.re + self.im * self.im
    }
}

#[xpu::function]
impl std::ops::Add for Complex {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

#[derive(Clone, Copy, xpu::Value)]
enum Loss {
    Squared,
    Huber { delta: f32 },
}

#[xpu::function]
trait Activation {
    fn apply(self, x: f32) -> f32;
}

#[xpu::function]
impl Activation for Loss {
    fn apply(self, x: f32) -> f32 {
        match self {
            Self::Huber { delta } if x.abs() > delta => delta * (x.abs() - 0.5 * delta),
            Self::Squared | Self::Huber { .. } => 0.5 * x * x,
        }
    }
}

#[xpu::kernel]
fn layer<A: Activation + xpu::Value>(
    #[item] y: &mut f32,
    #[row] w: &[f32],
    x: &[f32],
    bias: Option<f32>,
    activation: A,
) {
    let dot: f32 = w.iter().zip(x).map(|(w, x)| w * x).sum();
    *y = activation.apply(dot + bias.unwrap_or(0.0));
}

#[xpu::kernel]
fn apply(#[item] y: &mut f32, f: impl Fn(f32) -> f32) {
    *y = f(*y);
}

#[xpu::kernel]
fn norms(#[item] y: &mut f32, #[row] terms: &[Complex], weights: Option<&[f32]>) {
    let sum = terms.iter().fold(Complex::ZERO, |sum, &term| sum + term);
    *y = sum.norm() * weights.map_or(1.0, |weights| weights[1]);
}

#[test]
fn traits_options_and_operators_are_parameters() {
    each_style(|queue| {
        let (w, x, mut y) = (vector(queue, [1.0, 2.0, 3.0, 4.0]), vector(queue, [1.0, 0.5]), vector(queue, [0.0; 2]));
        layer::launch(queue, &mut y, w.rows(2)?, &x, None, Loss::Squared)?;
        assert_eq!(y.to_vec()?, [2.0, 12.5]);
        layer::launch(queue, &mut y, w.rows(2)?, &x, Some(-1.0), Loss::Huber { delta: 2.0 })?;
        for scale in [2.0, 5.0] {
            apply::launch(queue, &mut y, xpu::op!(move |v: f32| v * scale))?;
        }
        assert_eq!(y.to_vec()?, [5.0, 60.0]);

        let terms = vector(queue, [1.0, 2.0, 0.0, 1.0].map(|re| Complex { re, im: 2.0 }));
        norms::launch(queue, &mut y, terms.rows(2)?, None)?;
        assert_eq!(y.to_vec()?, [25.0, 17.0]);
        norms::launch(queue, &mut y, terms.rows(2)?, Some(&x))?;
        assert_eq!(y.to_vec()?, [12.5, 8.5]);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, xpu::Value)]
struct Vector<T, const N: usize>([T; N]);

#[xpu::function]
impl<T: xpu::Numeric, const N: usize> Vector<T, N> {
    const LEN: usize = N;

    fn splat(value: T) -> Self {
        Self([value; N])
    }

    fn dot(&self, other: &Self) -> T {
        self.0.iter().zip(&other.0).map(|(&a, &b)| a * b).sum()
    }

    fn rotate(&mut self) -> &mut T {
        (1..Self::LEN).for_each(|i| self.0.swap(i - 1, i));
        &mut self.0[0]
    }

    /// These have the names of a number's methods, and other meanings.
    fn abs(self) -> T {
        self.dot(&self)
    }

    fn min(&self, index: usize) -> T {
        self.0[index % N]
    }

    fn len(&self) -> usize {
        77
    }
}

#[xpu::function]
impl<T: xpu::Numeric, const N: usize> Add for Vector<T, N> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self[i] + other[i]))
    }
}

#[xpu::function]
impl<T: xpu::Numeric, const N: usize> AddAssign for Vector<T, N> {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[xpu::function]
impl<const N: usize> Mul<Vector<u64, N>> for u64 {
    type Output = Vector<u64, N>;

    fn mul(self, vector: Vector<u64, N>) -> Vector<u64, N> {
        Vector(vector.0.map(|element| self * element))
    }
}

#[xpu::function]
impl<T, const N: usize> Index<usize> for Vector<T, N> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index]
    }
}

#[xpu::function]
impl<T, const N: usize> IndexMut<usize> for Vector<T, N> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.0[index]
    }
}

#[xpu::function]
fn twice<T: Add<Output = T> + Copy>(value: T) -> T {
    value + value
}

#[test]
fn generic_structs_have_methods_and_operators() {
    agree! { |a, b, table|
        Vector([a, b, 3]).dot(&Vector::splat(b));
        { let mut v = Vector([a, b, 3]); *v.rotate() += 100; v[2] *= 7; v[b as usize % 3] += 1; v.abs() };
        { let mut v = b * Vector([a, 1]); v += twice(v); v.min(a as usize) + twice(a) + v.len() as u64 };
        { let mut all = [Vector([a, 1]), Vector([2, b])]; all[a as usize % 2].rotate(); all[0][0] * 100 + all[1][1] };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, xpu::Value)]
enum Direction {
    Up = 3,
    Down,
    Left = -9,
}

#[xpu::function]
impl Neg for Direction {
    type Output = Self;

    fn neg(self) -> Self {
        use Direction::*;
        match self {
            Up => Down,
            Down => Up,
            other => other,
        }
    }
}

#[xpu::function]
impl From<u64> for Direction {
    fn from(number: u64) -> Self {
        [Self::Up, Self::Down, Self::Left][number as usize % 3]
    }
}

#[derive(Clone, Copy, xpu::Value)]
enum Shape {
    Point,
    Square(u64),
    Box { sides: [u8; 3], facing: Option<Direction> },
}

#[xpu::function]
fn shape(a: u64, b: u64) -> Shape {
    match a % 4 {
        0 => Shape::Point,
        1 => Shape::Square(b),
        _ => Shape::Box { sides: [a as u8, b as u8, 2], facing: (a % 4 == 2).then(|| b.into()) },
    }
}

#[xpu::function]
trait Measure {
    const UNIT: u64 = 10;

    fn size(&self) -> u64;

    fn scaled(&self, by: impl Fn(u64) -> u64) -> u64 {
        by(self.size()) * Self::UNIT
    }
}

#[xpu::function]
impl Measure for Shape {
    fn size(&self) -> u64 {
        match self {
            Shape::Point => 0,
            Shape::Square(side @ 3..=9) => *side,
            &Shape::Square(side) => side * side,
            Shape::Box { sides: [first, .., last], facing: None | Some(Direction::Left) } => (first + last) as u64,
            Shape::Box { sides, facing: Some(facing) } => sides[1] as u64 + *facing as u64,
        }
    }
}

#[xpu::function]
impl Measure for u64 {
    const UNIT: u64 = 3;

    fn size(&self) -> u64 {
        *self + 1
    }
}

#[derive(Clone, Copy, xpu::Value)]
struct Backwards(u64);

#[xpu::function]
impl PartialEq for Backwards {
    fn eq(&self, other: &Self) -> bool {
        self.0 / 2 == other.0 / 2
    }
}

#[xpu::function]
impl PartialOrd for Backwards {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.0 != 7).then_some((other.0 / 2).cmp(&(self.0 / 2)))
    }
}

#[test]
fn enums_are_matched_and_traits_have_default_methods() {
    agree! { |a, b, table|
        shape(a, b).scaled(|size| size + b) + b.scaled(twice) + Measure::size(&a);
        (-Direction::from(a) as i64 + 10) as u64 + (Direction::from(a) == Direction::from(b)) as u64 * 100;
        { let mut own = shape(a, b); if let Shape::Square(side) = &mut own { *side += 1 } own.size() };
        'own: { let Shape::Box { sides, .. } = shape(a, b) else { break 'own 7 }; sides[1] as u64 };
        { let (x, y) = (Backwards(a), Backwards(b)); (x < y) as u64 + 2 * (x >= y) as u64 + 4 * (x != y) as u64 };
        match a.cmp(&b) { Ordering::Less => 1, Ordering::Equal => 2, Ordering::Greater => 3 };
        ((a % 2, b) < (1, 7)) as u64 + 2 * ([a, 3] == [b, 3]) as u64 + 4 * (Some(a) != b.checked_sub(1)) as u64;
    }
}

#[xpu::function]
fn halved(number: u64) -> Option<u64> {
    number.is_multiple_of(2).then_some(number / 2)
}

#[xpu::function]
fn both(a: u64, b: u64, table: &[u32]) -> Option<u64> {
    let Some(first) = table.get(a as usize) else { return halved(b) };
    Some(*first as u64 + halved(halved(b)?)?)
}

#[xpu::function]
fn longer<'a>(first: &'a [u32], second: &'a [u32]) -> &'a [u32] {
    if first.len() > second.len() { first } else { second }
}

#[derive(Clone, Copy, xpu::Value)]
struct Matrix<'a> {
    elements: &'a [u32],
    width: usize,
}

#[xpu::function]
impl Matrix<'_> {
    fn at(&self, row: usize, column: usize) -> Option<u32> {
        self.elements.get(row * self.width + column).copied()
    }
}

#[test]
fn options_and_references_are_values() {
    agree! { |a, b, table|
        both(a, b, table).unwrap_or(999);
        halved(a).and_then(halved).or(halved(b)).map_or_else(|| 77, |x| x + 1);
        halved(a).filter(|x| *x > 2).xor(halved(b)).unwrap_or_default() + halved(a).is_none_or(|x| x > b) as u64;
        { let (mut left, mut steps) = (Some(a + 1), 0); while let Some(n) = left.take() { left = halved(n); steps += 1 } steps };
        if let Some(x) = halved(a) && let Some(y) = halved(b) && x != y { x * y } else { 5 };
        { let (mut x, mut y) = (1, 2); *(if a < b { &mut x } else { &mut y }) += 10; x * 100 + y };
        { let own = [7, 8, a as u32]; longer(&table[..a as usize % 6], &own).iter().sum::<u32>() as u64 };
        Matrix { elements: table, width: 3 }.at(a as usize, b as usize % 3).map_or(99, |x| x as u64);
        { let mut rest = table; while let [first, others @ ..] = rest && (*first as u64) < a { rest = others } rest.len() as u64 };
    }
}

#[xpu::kernel]
fn must_be_even(#[item] x: &mut u64) {
    *x = halved(*x).expect("an even number");
    *x = halved(*x).unwrap();
}

#[test]
fn unwrapping_nothing_is_a_fault_at_the_callers_line() {
    each_default_queue(|queue| {
        for (value, words) in [(3, "an even number"), (6, "`None`")] {
            let mut x = vector(queue, [4, value]);
            must_be_even::launch(queue, &mut x)?;
            refused(x.to_vec(), xpu::ErrorKind::Fault, &[words, file!(), "(item 1)"]);
        }
        Ok(())
    });
}
