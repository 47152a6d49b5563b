//! The errors of the math functions on the default device, in units of the last place.
//!
//! It tries each function of one `f32` on all 2^32 inputs, beside the device's own `f64` function, which takes a GPU. With
//! `--samples` it prints seeded inputs and results instead, which `scripts/math-errors` compares with a higher precision.

use xpu::{Float, Function, Result, prelude::*};

const PER_ITEM: u32 = 1 << 12;

/// It is infinite for a wrong NaN, infinity, or sign of zero.
#[xpu::function]
fn error(found: f32, exact: f64) -> f32 {
    let nearest = exact as f32;
    if found.is_nan() != exact.is_nan() || (!exact.is_nan() && found.is_sign_negative() != exact.is_sign_negative()) {
        return f32::INFINITY;
    }
    if exact.is_nan() || (found == nearest && found.is_infinite()) {
        return 0.0;
    }
    // ∞ counts as the number after the greatest.
    let found = (found as f64).clamp(-2f64.powi(128), 2f64.powi(128));
    let unit = f64::from_bits(exact.to_bits() & 0x7ff << 52).max(f32::MIN_POSITIVE as f64) * f32::EPSILON as f64;
    ((found - exact).abs() / unit) as f32
}

#[xpu::kernel]
fn worst(#[item] most: &mut f32, #[index] item: usize, single: impl Fn(f32) -> f32, double: impl Fn(f64) -> f64) {
    let inputs = (0..PER_ITEM).map(|low| f32::from_bits(item as u32 * PER_ITEM + low));
    *most = inputs.fold(0.0, |most: f32, x| most.max(error(single(x), double(x as f64))));
}

#[xpu::kernel]
fn sample<T: Float>(#[item] [a, b, result]: &mut [T; 3], function: impl Fn(T, T) -> T) {
    *result = function(*a, *b);
}

/// Inputs of any bits, of moderate size, and near 1.
fn print_samples<T: Float>(queue: &Queue, name: &str, function: impl Function<(T, T), Result = T>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut number = |kind: usize| {
        let any =
            if size_of::<T>() == 4 { f32::from_bits(random.u32(..)).into() } else { f64::from_bits(random.u64(..)) };
        let [moderate, tiny] =
            [-8..11, -50..0].map(|exponents| (2.0 * random.f64() - 1.0) * 2f64.powi(random.i32(exponents)));
        T::from_f64([any, moderate, moderate, 1.0 + tiny][kind % 4])
    };
    let mut rows = UsmVec::from_iter(queue, (0..8000).map(|row| [number(row), number(row / 4), T::ZERO]))?;
    sample::launch(queue, &mut rows, function)?;
    for [a, b, result] in rows.to_vec()?.into_iter().map(|row| row.map(T::to_f64)) {
        println!("{name} {} {a:e} {b:e} {result:e}", std::any::type_name::<T>());
    }
    Ok(())
}

fn main() -> Result<()> {
    let (queue, wants_samples) = (&benches::queue(), std::env::args().any(|argument| argument == "--samples"));
    macro_rules! functions {
        ($($unary:ident)*; $($binary:ident)*) => {
            if wants_samples {
                $(print_samples(queue, stringify!($unary), op!(|a: f64, _: f64| a.$unary()))?;)*
                $(
                    print_samples(queue, stringify!($binary), op!(|a: f32, b: f32| a.$binary(b)))?;
                    print_samples(queue, stringify!($binary), op!(|a: f64, b: f64| a.$binary(b)))?;
                )*
            } else if queue.device().info().is_discrete_gpu() {
                let mut errors = UsmVec::zeroed(queue, (u32::MAX / PER_ITEM) as usize + 1)?;
                $(
                    worst::launch(queue, &mut errors, op!(|x: f32| x.$unary()), op!(|x: f64| x.$unary()))?;
                    let item = errors.items().on_device().arg_max()?.get(0)?;
                    let near = f32::from_bits(item as u32 * PER_ITEM);
                    println!("{} f32: {:.2}, near {near:e}", stringify!($unary), errors.get(item)?);
                )*
            }
        };
    }
    functions!(exp exp2 exp_m1 ln ln_1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt rsqrt erf; powf atan2 hypot);
    Ok(())
}
