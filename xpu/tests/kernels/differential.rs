//! Each operator, cast and method, for each type, beside plain Rust: on edge values, and on seeded random ones.

#![allow(clippy::all, unused_comparisons, dead_code, reason = "one table serves all types")]

use xpu::{Extensions, Numeric, bf16, f16, prelude::*};

use crate::{support::*, vector};

/// A result's bits, with all NaNs alike.
trait Bits: Copy {
    fn bits(self) -> u64;
}

macro_rules! bits {
    ($($integer:ty)*; $($float:ty)*) => {
        $(impl Bits for $integer {
            fn bits(self) -> u64 { self as u64 }
        })*
        $(impl Bits for $float {
            fn bits(self) -> u64 { if self.is_nan() { !0 } else { self.to_bits().into() } }
        })*
    };
}
bits!(bool u8 u16 u32 u64 usize i8 i16 i32 i64 isize; f16 bf16 f32 f64);

#[xpu::function]
fn float_bits<T: xpu::Float>(x: T) -> u64 {
    if x.is_nan() { !0 } else { x.to_bits() as u64 }
}

/// Each edge with each edge, and then random values. An interpreter gets a sample.
fn triples<T: Copy>(queue: &Queue, edges: &[T], random: impl Fn(&mut fastrand::Rng) -> T) -> Vec<[T; 3]> {
    let mut rng = fastrand::Rng::with_seed(13);
    let mut all = Vec::new();
    for &a in edges {
        all.extend(edges.iter().map(|&b| [a, b, edges[rng.usize(..edges.len())]]));
    }
    all.extend((0..500).map(|_| [(); 3].map(|()| random(&mut rng))));
    all.into_iter().step_by(if is_oclgrind(queue.device()) { 37 } else { 1 }).collect()
}

/// Runs each row's left side in a kernel, and its right side, or the same, in plain Rust. A row is `int` or `float`.
macro_rules! compare {
    ($queue:expr, $type:ty, $inputs:expr, |$a:ident, $b:ident, $c:ident| $($kind:ident $kernel:expr $(=> $plain:expr)?;)*) => {{
        const ROWS: &[&str] = &[$(stringify!($kernel)),*];
        #[xpu::function]
        fn int<T: Numeric>(x: T) -> u64 {
            x as u64
        }
        #[xpu::function]
        fn test(x: bool) -> u64 {
            x as u64
        }
        #[allow(unused_imports)]
        use float_bits as float;
        #[xpu::kernel]
        #[allow(unused_variables)]
        fn run(#[item] out: &mut [u64; ROWS.len()], #[item] [$a, $b, $c]: [$type; 3]) {
            *out = [$($kind($kernel)),*];
        }
        let mut out = UsmVec::zeroed($queue, $inputs.len())?;
        run::launch($queue, &mut out, &vector($queue, $inputs.clone()))?;
        for (found, &[$a, $b, $c]) in out.to_vec()?.into_iter().zip($inputs.iter()) {
            let expected = [$(compare!(@last $kernel $(, $plain)?).bits()),*];
            for (row, (found, expected)) in ROWS.iter().zip(found.into_iter().zip(expected)) {
                assert!(found == expected, "{} `{row}` of {:?}: {found:#x}, not {expected:#x}", stringify!($type), [$a, $b, $c]);
            }
        }
    }};
    (@last $only:expr) => { $only };
    (@last $first:expr, $last:expr) => { $last };
}

fn has_f64(queue: &Queue) -> bool {
    queue.device().info().extensions().contains(Extensions::FP64)
}

macro_rules! integers {
    ($($name:ident: $type:ident, |$a:ident, $b:ident| { $($own:tt)* })*) => {$(
        #[test]
        fn $name() {
            each_default_queue(|queue| {
                let (least, most, bits) = (<$type>::MIN, <$type>::MAX, <$type>::BITS as $type);
                let mut edges = vec![0, 1, 2, 3, 10, 100, bits - 1, bits, bits + 1, most / 2, most / 2 + 1, most - 1, most];
                edges.extend([least, least + 1, !0, !1, !6, (1u64 << 24 | 1) as $type, (1u64 << 53 | 1) as $type]);
                let inputs = triples(queue, &edges, |rng| rng.$type(..) >> rng.u32(..<$type>::BITS));
                compare!(queue, $type, inputs, |$a, $b, c|
                    int $a + $b => $a.wrapping_add($b);
                    int $a - $b => $a.wrapping_sub($b);
                    int 0 - $a => $a.wrapping_neg();
                    int ($a * !0) as i16 => $a.wrapping_neg() as i16;
                    int $a * $b => $a.wrapping_mul($b);
                    int ($a + $b) / 2 * c % 7 => ($a.wrapping_add($b) / 2).wrapping_mul(c) % 7;
                    int if $b == 0 { 0 } else { $a / $b } => if $b == 0 { 0 } else { $a.wrapping_div($b) };
                    int if $b == 0 { 0 } else { $a % $b } => if $b == 0 { 0 } else { $a.wrapping_rem($b) };
                    int $a.div_euclid($b | 1) => $a.wrapping_div_euclid($b | 1);
                    int $a.rem_euclid($b | 1) => $a.wrapping_rem_euclid($b | 1);
                    int $a << $b => $a.wrapping_shl($b as u32);
                    int $a >> $b => $a.wrapping_shr($b as u32);
                    int $a & $b; int $a | $b; int $a ^ $b; int !$a; int !$a >> 1;
                    test $a == $b; test $a != $b; test $a < $b; test $a <= $b; test $a > $b; test $a >= $b;
                    test ($a < $b) ^ ($b < c) | !($a == c) & ($b > 0); test ($a < $b) < ($b < c);
                    int $a.min($b); int $a.max($b); int $a.clamp($b.min(c), $b.max(c));
                    int $a.pow($b as u32) => $a.wrapping_pow($b as u32);
                    int $a.wrapping_add($b); int $a.wrapping_sub($b); int $a.wrapping_mul($b); int $a.wrapping_neg();
                    int $a.saturating_add($b); int $a.saturating_sub($b); int $a.saturating_mul($b);
                    int $a.rotate_left($b as u32); int $a.rotate_right($b as u32); int $a.abs_diff($b);
                    int $a.count_ones(); int $a.count_zeros(); int $a.leading_zeros(); int $a.leading_ones();
                    int $a.trailing_zeros(); int $a.trailing_ones(); int $a.swap_bytes(); int $a.reverse_bits();
                    int $a.checked_add($b).unwrap_or(c); int $a.checked_sub($b).unwrap_or(c); int $a.checked_mul($b).unwrap_or(c);
                    int $a.checked_div($b).unwrap_or(c); int $a.checked_rem($b).unwrap_or(c); int $a.checked_neg().unwrap_or(c);
                    int $a.checked_shl($b as u32).unwrap_or(c); int $a.checked_pow($b as u32 % 70).unwrap_or(c);
                    test $a.overflowing_add($b).1; test $a.overflowing_sub($b).1; test $a.overflowing_mul($b).1;
                    int $a / 7; int $a % 100; int $a / ($type::MAX - 2); int $a % 3;
                    int $a.max(1).ilog2(); int $a.max(1).ilog10(); int $a.max(0).isqrt();
                    int $a as u8; int $a as i8; int $a as u16; int $a as i16; int $a as u32; int $a as i32;
                    int $a as i64; int $a as usize; int $a as isize; int ($a > $b) as $type;
                    float $a as f32;
                    float $a as f16 => f16::from_f32($a as f32);
                    float $a as bf16 => bf16::from_f32($a as f32);
                    $($own)*
                );
                if has_f64(queue) && size_of::<$type>() >= 4 {
                    compare!(queue, $type, inputs, |a, b, c| float a as f64;);
                }
                Ok(())
            });
        }
    )*};
}

macro_rules! signed_and_unsigned {
    ($($signed_name:ident: $signed:ident, $unsigned_name:ident: $unsigned:ident;)*) => {$(integers! {
        $signed_name: $signed, |a, b| {
            int -a => a.wrapping_neg();
            int a.abs() => a.wrapping_abs();
            int a.unsigned_abs(); int a.signum(); test a.is_positive(); test a.is_negative();
            int a.div_ceil(b | 1) => (-(-(a as i128) * (b | 1).signum() as i128).div_euclid(((b | 1) as i128).abs())) as $signed;
        }
        $unsigned_name: $unsigned, |a, b| {
            int a.div_ceil(b.max(1)); test a.is_power_of_two(); test a.is_multiple_of(b);
            int a.next_power_of_two() => a.checked_next_power_of_two().unwrap_or(0);
            int a.next_multiple_of(b.max(1)) => (a as u128).next_multiple_of(b.max(1) as u128) as $unsigned;
        }
    })*};
}

signed_and_unsigned! {
    of_i8: i8, of_u8: u8; of_i16: i16, of_u16: u16; of_i32: i32, of_u32: u32; of_i64: i64, of_u64: u64;
    of_isize: isize, of_usize: usize;
}

const EDGES: [f64; 24] = [
    0.0,
    1.0,
    0.1,
    0.5,
    0.499_999_97,
    1.5,
    2.5,
    3.0,
    127.5,
    255.9,
    256.0,
    32_768.0,
    65_504.0,
    65_520.0,
    2_147_483_648.0,
    4_294_967_296.0,
    9.223_372_036_854_776e18,
    1.844_674_407_370_955_2e19,
    3.4e38,
    6e-8,
    1e-40,
    1e-310,
    f64::INFINITY,
    f64::NAN,
];

fn floats<T: Copy>(queue: &Queue, narrow: impl Fn(f64) -> T) -> Vec<[T; 3]> {
    let edges = Vec::from_iter(EDGES.into_iter().flat_map(|edge| [narrow(edge), narrow(-edge)]));
    triples(queue, &edges, |rng| narrow((rng.f64() - 0.5) * 2f64.powi(rng.i32(-6..9))))
}

/// Rust lets `min` and `max` give either zero, so adding 0.0 makes them one.
macro_rules! native_floats {
    ($($name:ident: $type:ident;)*) => {$(
        #[test]
        fn $name() {
            each_default_queue(|queue| {
                if size_of::<$type>() == 8 && !has_f64(queue) {
                    skip("the device has no f64");
                    return Ok(());
                }
                let inputs = floats(queue, |x| x as $type);
                compare!(queue, $type, inputs, |a, b, c|
                    float a + b; float a - b; float a * b; float a / b; float a % b; float -a;
                    float a * b + c; float c - a * b; float a.mul_add(b, c); float a.sqrt(); float a.recip();
                    float a.abs(); float a.signum(); float a.copysign(if b.is_nan() { 1.0 } else { b });
                    float a.min(b) + 0.0; float a.max(b) + 0.0; float a.clamp(-1.5, 2.0);
                    float a.floor(); float a.ceil(); float a.round(); float a.round_ties_even(); float a.trunc();
                    float a.fract(); float a.div_euclid(b); float a.rem_euclid(b);
                    float a.powi(3) => a * (a * a);
                    float a.powi(-2) => 1.0 / (a * a);
                    float a.to_degrees(); float a.to_radians(); float a * 0.1 + $type::MIN_POSITIVE;
                    test a == b; test a != b; test a < b; test a <= b; test a > b; test a >= b; test !(a < b);
                    test a.is_nan(); test a.is_finite(); test a.is_infinite();
                    test a.is_sign_negative(); test a.is_sign_positive();
                    int a.to_bits(); float $type::from_bits(a.to_bits() ^ 1);
                    int a as u8; int a as i8; int a as u16; int a as i16; int a as u32; int a as i32;
                    int a as u64; int a as i64; int a as usize; int a as isize; float a as f32;
                    float f16::from_f32(a as f32); float bf16::from_f32(a as f32);
                );
                if has_f64(queue) {
                    compare!(queue, $type, inputs, |a, b, c| float a as f64; float f64::from(b););
                }
                Ok(())
            });
        }
    )*};
}

native_floats! { of_f32: f32; of_f64: f64; }

macro_rules! halves {
    ($($name:ident: $type:ident;)*) => {$(
        #[test]
        fn $name() {
            each_default_queue(|queue| {
                let (inputs, narrow) = (floats(queue, |x| $type::from_f32(x as f32)), $type::from_f32);
                compare!(queue, $type, inputs, |a, b, c|
                    float a + b; float a - b; float a * b; float a / b; float a % b; float -a; float a * b + c;
                    test a == b; test a != b; test a < b; test a <= b; test a > b; test a >= b;
                    test a.is_nan(); test a.is_finite(); test a.is_infinite(); int a.to_bits();
                    float a.sqrt() => narrow(a.to_f32().sqrt());
                    float a.abs() => narrow(a.to_f32().abs());
                    float a.floor() => narrow(a.to_f32().floor());
                    float a.mul_add(b, c) => narrow(a.to_f32().mul_add(b.to_f32(), c.to_f32()));
                    float a.max(b) + $type::ZERO => narrow(a.to_f32().max(b.to_f32()) + 0.0);
                    int a as i32 => a.to_f32() as i32;
                    int a as u8 => a.to_f32() as u8;
                    float a as f16 => f16::from_f32(a.to_f32());
                    float a as bf16 => bf16::from_f32(a.to_f32());
                );
                // Each value, and the floats round the tie between it and the next.
                let step = if is_oclgrind(queue.device()) { 997 } else { 1 };
                let all = Vec::from_iter((0..u16::MAX).step_by(step).map(|bits| [bits, bits + 1, 0].map($type::from_bits)));
                compare!(queue, $type, all, |a, b, c|
                    float a.to_f32();
                    float $type::from_f32(a.to_f32() * 0.5 + b.to_f32() * 0.5);
                    float $type::from_f32(a.to_f32() * 0.5 + b.to_f32() * 0.500_000_2);
                    float $type::from_f32(a.to_f32() * 0.5 + b.to_f32() * 0.499_999_8);
                );
                Ok(())
            });
        }
    )*};
}

halves! { of_f16: f16; of_bf16: bf16; }

/// Each function has the error that OpenCL 1.2 allows it, in units of the last place. The reference has one of its own.
macro_rules! transcendental {
    ($($name:ident: $type:ident),*; $rows:tt) => {$(transcendental!(@ $name $type $rows);)*};
    (@ $name:ident $type:ident [$a:ident $b:ident: $($call:expr, $ulps:expr;)*]) => {
        #[test]
        fn $name() {
            const ROWS: &[(&str, f64)] = &[$((stringify!($call), $ulps)),*];
            #[xpu::kernel]
            fn run(#[item] out: &mut [$type; ROWS.len()], #[item] [$a, $b, _]: [$type; 3]) {
                *out = [$($call),*];
            }
            each_default_queue(|queue| {
                if size_of::<$type>() == 8 && !has_f64(queue) {
                    skip("the device has no f64");
                    return Ok(());
                }
                let inputs = floats(queue, |x| x as $type);
                let mut out = UsmVec::zeroed(queue, inputs.len())?;
                run::launch(queue, &mut out, &vector(queue, inputs.clone()))?;
                for (found, [a, b, _]) in out.to_vec()?.into_iter().zip(inputs) {
                    let ($a, $b) = (f64::from(a), f64::from(b));
                    for ((row, ulps), (found, exact)) in ROWS.iter().zip(found.into_iter().zip([$($call),*])) {
                        let expected = exact as $type;
                        let ulp = f64::from(expected.abs().next_up() - expected.abs());
                        let is_close = (f64::from(found) - exact).abs() <= (ulps + 2.0) * ulp;
                        assert!(is_close || found == expected || found.bits() == expected.bits(), "`{row}` of {a:e}, {b:e}: {found:e}, not {exact:e}");
                    }
                }
                Ok(())
            });
        }
    };
}

transcendental! { functions_of_f32: f32, functions_of_f64: f64; [a b:
    a.cbrt(), 2.0; a.hypot(b), 4.0; a.powf(b), 16.0; a.exp(), 3.0; a.exp2(), 3.0; a.exp_m1(), 3.0; a.ln(), 3.0;
    a.ln_1p(), 2.0; a.log2(), 3.0; a.log10(), 3.0; a.log(b), 9.0; a.sin(), 4.0; a.cos(), 4.0; a.tan(), 5.0;
    a.asin(), 4.0; a.acos(), 4.0; a.atan(), 5.0; a.atan2(b), 6.0; a.sinh(), 4.0; a.cosh(), 4.0; a.tanh(), 5.0;
    a.clamp(-1e30, 1e30).asinh(), 4.0; a.clamp(-9.0, 1e30).acosh(), 4.0; a.abs().atanh(), 5.0;
]}

#[xpu::kernel]
fn beyond_rust(#[item] out: &mut [f32; 11], #[item] x: f32) {
    use xpu::approx::*;
    let (sine, cosine) = x.sin_cos();
    *out = [
        exp(x),
        ln(x.abs()),
        sin(x),
        cos(x),
        tanh(x),
        recip(x),
        rsqrt(x.abs()),
        x.abs().rsqrt(),
        sine,
        cosine,
        x.erf(),
    ];
}

/// The sum of its Taylor series, which loses little up to 3.2.
fn erf(x: f64) -> f64 {
    let powers = (0..80)
        .scan(x, |power, n| Some(std::mem::replace(power, *power * -x * x / f64::from(n + 1)) / f64::from(2 * n + 1)));
    powers.sum::<f64>() * std::f64::consts::FRAC_2_SQRT_PI
}

#[xpu::kernel]
fn bytes_times_bytes(#[item] out: &mut [u32; 2], #[item] [a, b, c]: [u32; 3]) {
    *out = [xpu::dot4(a, b, c), xpu::dot4(a as i32, b as i32, c as i32) as u32];
}

#[test]
fn the_functions_that_rust_lacks_keep_their_stated_errors() {
    each_default_queue(|queue| {
        let inputs = Vec::from_iter((-314..314).map(|n| n as f32 / 100.0 + 0.003));
        let mut out = UsmVec::zeroed(queue, inputs.len())?;
        beyond_rust::launch(queue, &mut out, &vector(queue, inputs.clone()))?;
        for (found, x) in out.to_vec()?.into_iter().zip(inputs.into_iter().map(f64::from)) {
            let root = x.abs().sqrt().recip();
            let exact =
                [x.exp(), x.abs().ln(), x.sin(), x.cos(), x.tanh(), x.recip(), root, root, x.sin(), x.cos(), erf(x)];
            for (number, (found, exact)) in found.into_iter().zip(exact).enumerate() {
                assert!(
                    (f64::from(found) - exact).abs() <= exact.abs().max(1.0) / f64::from(1 << 20),
                    "{number} of {x}: {found}"
                );
            }
        }
        let words = triples(queue, &[0, !0, 0x8080_8080, 0x7f80_01ff], |rng| rng.u32(..));
        let mut out = UsmVec::zeroed(queue, words.len())?;
        bytes_times_bytes::launch(queue, &mut out, &vector(queue, words.clone()))?;
        for (found, [a, b, c]) in out.to_vec()?.into_iter().zip(words) {
            let dot =
                |widen: fn(u8) -> i32| (0..4).map(|i| widen((a >> 8 * i) as u8) * widen((b >> 8 * i) as u8)).sum();
            assert_eq!(
                found,
                [c.wrapping_add_signed(dot(i32::from)), c.wrapping_add_signed(dot(|byte| byte as i8 as i32))]
            );
        }
        Ok(())
    });
}

/// The kernel and the plain function of a nest that `scripts/generate-kernel-nests` wrote.
pub(crate) type Nest = (fn(&Queue, &mut UsmVec<u64>, &UsmVec<[u64; 2]>) -> xpu::Result<()>, fn(u64, u64) -> u64);

#[test]
fn generated_nests_of_expressions_and_control_flow() {
    each_default_queue(|queue| {
        let edges = [0, 1, 127, 128, 65_535, 1 << 31, 1 << 63, !0];
        let inputs = Vec::from_iter(triples(queue, &edges, |rng| rng.u64(..)).into_iter().map(|[a, b, _]| [a, b]));
        let (on_device, mut out) = (vector(queue, inputs.clone()), UsmVec::zeroed(queue, inputs.len())?);
        for (number, (launch, plain)) in crate::nests::NESTS.into_iter().enumerate() {
            launch(queue, &mut out, &on_device)?;
            for (found, &[a, b]) in out.to_vec()?.into_iter().zip(&inputs) {
                assert_eq!(found, plain(a, b), "nest {number} of {a:#x}, {b:#x}");
            }
        }
        Ok(())
    });
}
