//! Operators that are put together at run time.

use xpu::{ErrorKind, Expr, Formula, prelude::*};

use crate::{support::*, vector};

/// A random expression of two inputs, and its value for these.
fn random(rng: &mut fastrand::Rng, depth: u32, inputs: [i32; 2]) -> (Expr<i32>, i32) {
    if depth == 0 {
        let (number, value) = (rng.usize(..5), rng.i32(-9..9));
        return if number < 4 { (Expr::input(number % 2), inputs[number % 2]) } else { (Expr::value(value), value) };
    }
    let ((x, a), (y, b), shift) = (random(rng, depth - 1, inputs), random(rng, depth - 1, inputs), rng.u32(..5));
    match rng.u32(..5) {
        0 => (x + y, a.wrapping_add(b)),
        1 => (&x * &x - y, a.wrapping_mul(a).wrapping_sub(b)),
        2 => (x.min(&-y), a.min(b.wrapping_neg())),
        3 => (x.zip(&y, op!(|a: i32, b: i32| a << shift ^ b)), a << shift ^ b),
        _ => (
            x.map(op!(|a: i32| a > 0)).zip3(&x, &y, op!(|c: bool, a: i32, b: i32| if c { a } else { b })),
            if a > 0 { a } else { b },
        ),
    }
}

#[xpu::kernel]
fn combine(#[item] y: &mut i32, #[item] x: i32, f: impl Fn(i32, i32) -> i32, offset: i32) {
    *y = f(*y, x) + offset;
}

#[test]
fn random_expressions_agree_with_plain_rust() {
    each_default_queue(|queue| {
        for seed in 0..12 {
            let make = |inputs| random(&mut fastrand::Rng::with_seed(seed), seed as u32 % 5, inputs);
            let (mut y, x) = (vector(queue, -20..20), vector(queue, (-20..20).map(|x| x * 7 % 11)));
            combine::launch(queue, &mut y, &x, Formula::new(&make([0, 0]).0)?, 1)?;
            assert_eq!(
                y.to_vec()?,
                Vec::from_iter((-20..20).map(|y| make([y, y * 7 % 11]).1.wrapping_add(1))),
                "{seed}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_formula_goes_wherever_an_operator_does() {
    each_default_queue(|queue| {
        let (mut v, [x, y]) = (vector(queue, [1.0f32, 4.0, 9.0]), [0, 1].map(Expr::<f32>::input));
        v.for_each(Formula::new(&(x.sqrt() * Expr::value(2.0)))?)?;
        let is_large = Formula::new(&x.zip(&Expr::value(3.0), op!(|a: f32, b: f32| a > b)))?;
        let kept = v.items().filter(is_large).map(Formula::new(&(&x * &x))?);
        assert_eq!(kept.reduce(0.0, Formula::new(&(&x + &y))?)?, 52.0);
        Ok(())
    });
}

#[test]
fn equal_expressions_share_a_kernel_whatever_their_values() {
    let line = |slope| Formula::new(&(Expr::input(0) * Expr::value(slope) + Expr::input(1))).unwrap();
    let [first, second] = [3, 4].map(|slope| combine::opencl_c(&xpu::host::device(), line(slope)).unwrap());
    assert_eq!(first, second);
    each_default_queue(|queue| {
        let (mut y, x) = (vector(queue, [1]), vector(queue, [10]));
        combine::launch(queue, &mut y, &x, line(3), 0)?;
        combine::launch(queue, &mut y, &x, line(4), 0)?;
        assert_eq!(y.to_vec()?, [62]);
        combine::launch(queue, &mut y, &x, Formula::new(&(Expr::input(0) / (Expr::input(1) - Expr::value(10))))?, 0)?;
        refused(y.to_vec(), ErrorKind::Fault, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn what_no_kernel_could_take_is_refused() {
    let refuse =
        |expression: Expr<f32>, word| refused(Formula::<(f32,), _>::new(&expression), ErrorKind::InvalidInput, &[word]);
    refuse(Expr::input(1), "parameter 1");
    refuse(Expr::input(0).map(op!(|x: u8| x as f32)), "parameter 0");
    refuse((0..100_000).fold(Expr::input(0), |x, _| x.abs()), "1000 deep");
    refuse((0..33).fold(Expr::input(0), |x, _| x + Expr::value(1.0)), "264 bytes");
}
