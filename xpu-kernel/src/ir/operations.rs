//! Every operation on scalars, with its OpenCL C. No other text reaches a device, apart from the printer's own.
//!
//! A template is an expression in `a`, `b` and `c`, or a function's body if it ends in a semicolon. It must be defined
//! for all operands that meet its [`Needs`]. `$T` is the type, `$U` its unsigned form, and `$W` the unsigned type of at
//! least 32 bits in which it wraps. `$BITS` is its width, and `$MASK` one less. `host/numbers.rs` has the same in Rust.

use super::Scalar;

#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) name: &'static str,
    shape: Shape,
    /// For signed integers, unsigned integers, floats and `bool`. Empty where the type has no such operation.
    templates: [&'static str; 4],
    pub(crate) needs: Needs,
}

/// The types of the operands and the result, for a first operand of type `T`.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// So many of `T`, giving `T`.
    Closed(usize),
    /// So many of `T`, giving `bool`.
    Test(usize),
    /// `T`, giving `u32`.
    Count,
    /// `T` and this type, giving `T`.
    With(Scalar),
    /// So many of `T`, giving its unsigned form.
    Magnitude(usize),
}

/// What the operands must meet. The item faults if they do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// For integers, `b != 0`.
    Divisor,
    /// `a > 0`
    Positive,
    /// `a >= 0`
    NotNegative,
    /// `b <= c`
    Bounds,
}

impl Needs {
    pub(crate) const fn fault(self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Divisor => "division by zero",
            Self::Positive => "logarithm of an integer that is not positive",
            Self::NotNegative => "square root of a negative integer",
            Self::Bounds => "`clamp` with bounds that are out of order, or NaN",
        }
    }
}

impl Operation {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        OPERATIONS.iter().find(|operation| operation.name == name)
    }

    pub(crate) fn template(&self, ty: Scalar) -> &'static str {
        match ty {
            Scalar::Bool => self.templates[3],
            Scalar::F16 | Scalar::Bf16 => "",
            Scalar::F32 | Scalar::F64 => self.templates[2],
            _ => self.templates[usize::from(!ty.is_signed())],
        }
    }

    /// The types of the operands, and that of the result.
    pub(crate) fn signature(&self, ty: Scalar) -> (Vec<Scalar>, Scalar) {
        match self.shape {
            Closed(count) => (vec![ty; count], ty),
            Test(count) => (vec![ty; count], Scalar::Bool),
            Count => (vec![ty], Scalar::U32),
            With(other) => (vec![ty, other], ty),
            Magnitude(count) => (vec![ty; count], ty.unsigned()),
        }
    }

    const fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

use Shape::{Closed, Count, Magnitude, Test, With};

const fn each(name: &'static str, shape: Shape, templates: [&'static str; 4]) -> Operation {
    Operation { name, shape, templates, needs: Needs::Nothing }
}

const fn number(name: &'static str, shape: Shape, integer: &'static str, float: &'static str) -> Operation {
    each(name, shape, [integer, integer, float, ""])
}

const fn integer(name: &'static str, shape: Shape, template: &'static str) -> Operation {
    number(name, shape, template, "")
}

const fn float(name: &'static str, shape: Shape, template: &'static str) -> Operation {
    number(name, shape, "", template)
}

const fn bitwise(name: &'static str, template: &'static str) -> Operation {
    each(name, Closed(2), [template, template, "", template])
}

#[rustfmt::skip]
static OPERATIONS: &[Operation] = &[
    number("add", Closed(2), "($W)a + ($W)b", "a + b"),
    number("sub", Closed(2), "($W)a - ($W)b", "a - b"),
    number("mul", Closed(2), "($W)a * ($W)b", "a * b"),
    number("neg", Closed(1), "-($W)a", "-a"),
    each("div", Closed(2), ["b == -1 ? ($T)-($W)a : a / b", "a / b", "a / b", ""]).needing(Needs::Divisor),
    each("rem", Closed(2), ["b == -1 ? 0 : a % b", "a % b", "fmod(a, b)", ""]).needing(Needs::Divisor),
    each("div_euclid", Closed(2), [
        "b == -1 ? ($T)-($W)a : a / b - (a % b >= 0 ? 0 : b > 0 ? 1 : -1)", "a / b",
        "$T q = trunc(a / b); return fmod(a, b) < 0 ? (b > 0 ? q - 1 : q + 1) : q;", "",
    ]).needing(Needs::Divisor),
    each("rem_euclid", Closed(2), [
        "$T r = b == -1 ? 0 : a % b; return r >= 0 ? ($W)r : b > 0 ? ($W)r + ($W)b : ($W)r - ($W)b;", "a % b",
        "$T r = fmod(a, b); return r < 0 ? r + fabs(b) : r;", "",
    ]).needing(Needs::Divisor),
    each("abs", Closed(1), ["a < 0 ? -($W)a : ($W)a", "a", "fabs(a)", ""]),
    number("signum", Closed(1), "(a > 0) - (a < 0)", "a != a ? a : copysign(($T)1, a)"),
    number("min", Closed(2), "b < a ? b : a", "b < a || a != a ? b : a"),
    number("max", Closed(2), "b > a ? b : a", "b > a || a != a ? b : a"),
    number("clamp", Closed(3), "a < b ? b : a > c ? c : a", "a < b ? b : a > c ? c : a").needing(Needs::Bounds),

    each("eq", Test(2), ["a == b"; 4]),
    each("ne", Test(2), ["a != b"; 4]),
    each("lt", Test(2), ["a < b"; 4]),
    each("le", Test(2), ["a <= b"; 4]),
    each("gt", Test(2), ["a > b"; 4]),
    each("ge", Test(2), ["a >= b"; 4]),
    bitwise("bitand", "a & b"),
    bitwise("bitor", "a | b"),
    bitwise("bitxor", "a ^ b"),
    each("not", Closed(1), ["~a", "~a", "", "!a"]),

    integer("wrapping_shl", With(Scalar::U32), "($W)a << (b & $MASK)"),
    integer("wrapping_shr", With(Scalar::U32), "a >> (b & $MASK)"),
    integer("rotate_left", With(Scalar::U32), "($W)($U)a << (b & $MASK) | ($W)($U)a >> (-b & $MASK)"),
    integer("rotate_right", With(Scalar::U32), "($W)($U)a >> (b & $MASK) | ($W)($U)a << (-b & $MASK)"),
    integer("pow", With(Scalar::U32), "$W p = 1, x = a; for (; b; b /= 2, x *= x) if (b & 1) p *= x; return p;"),
    each("saturating_add", Closed(2), [
        "b > 0 && a > $MAX - b ? $MAX : b < 0 && a < $MIN - b ? $MIN : a + b", "a > $MAX - b ? $MAX : a + b", "", "",
    ]),
    each("saturating_sub", Closed(2), [
        "b < 0 && a > $MAX + b ? $MAX : b > 0 && a < $MIN + b ? $MIN : a - b", "a < b ? 0 : a - b", "", "",
    ]),
    each("saturating_mul", Closed(2), [
        "$T low = ($W)a * ($W)b; return mul_hi(a, b) == (low < 0 ? -1 : 0) ? low : (a < 0) == (b < 0) ? $MAX : $MIN;",
        "mul_hi(a, b) ? $MAX : ($T)(($W)a * ($W)b)", "", "",
    ]),
    each("div_ceil", Closed(2), ["b == -1 ? ($T)-($W)a : a / b + (a % b != 0 && (a < 0) == (b < 0))",
        "a / b + (a % b != 0)", "", ""]).needing(Needs::Divisor),
    each("next_multiple_of", Closed(2), ["", "a % b ? ($W)a + (b - a % b) : a", "", ""]).needing(Needs::Divisor),
    each("is_multiple_of", Test(2), ["", "b ? a % b == 0 : a == 0", "", ""]),
    each("is_power_of_two", Test(1), ["", "popcount(a) == 1", "", ""]),
    each("next_power_of_two", Closed(1), ["", "a < 2 ? 1 : ($W)2 << ($MASK - clz(($T)(a - 1)))", "", ""]),
    integer("is_positive", Test(1), "a > 0"),
    integer("is_negative", Test(1), "a < 0"),
    integer("abs_diff", Magnitude(2), "a < b ? ($W)b - ($W)a : ($W)a - ($W)b"),
    integer("unsigned_abs", Magnitude(1), "a < 0 ? -($W)a : ($W)a"),
    integer("count_ones", Count, "popcount(($U)a)"),
    integer("count_zeros", Count, "popcount(($U)~a)"),
    integer("leading_zeros", Count, "clz(($U)a)"),
    integer("leading_ones", Count, "clz(($U)~a)"),
    integer("trailing_zeros", Count, "popcount(($U)(~($W)a & (($W)a - 1)))"),
    integer("trailing_ones", Count, "popcount(($U)(($W)a & ~(($W)a + 1)))"),
    integer("ilog2", Count, "$MASK - clz(($U)a)").needing(Needs::Positive),
    integer("ilog10", Count, "uint n = 0; for (; a >= 10; a /= 10) n++; return n;").needing(Needs::Positive),
    integer("isqrt", Closed(1),
        "$W r = 0; for ($W bit = ($W)1 << ($MASK / 2); bit; bit /= 2) if ((r | bit) * (r | bit) <= ($W)a) r |= bit; \
         return r;").needing(Needs::NotNegative),
    integer("swap_bytes", Closed(1),
        "$W r = 0; for (uint i = 0; i < $BITS; i += 8) r = r << 8 | (($W)a >> i & 255); return r;"),
    integer("reverse_bits", Closed(1),
        "$W r = 0; for (uint i = 0; i < $BITS; i++) r = r << 1 | (($W)a >> i & 1); return r;"),

    // A group's `min` and `max` are quicker for giving either of 0.0 and -0.0.
    float("fmin", Closed(2), "fmin(a, b)"),
    float("fmax", Closed(2), "fmax(a, b)"),
    float("floor", Closed(1), "floor(a)"),
    float("ceil", Closed(1), "ceil(a)"),
    float("round", Closed(1), "round(a)"),
    float("round_ties_even", Closed(1), "rint(a)"),
    float("trunc", Closed(1), "trunc(a)"),
    float("fract", Closed(1), "a - trunc(a)"),
    float("recip", Closed(1), "1 / a"),
    float("sqrt", Closed(1), "sqrt(a)"),
    float("copysign", Closed(2), "copysign(a, b)"),
    float("mul_add", Closed(3), "fma(a, b, c)"),
    float("powi", With(Scalar::I32),
        "$T p = 1; for (uint n = b < 0 ? -(uint)b : b; n; n /= 2, a *= a) if (n & 1) p *= a; return b < 0 ? 1 / p : p;"),
    float("is_nan", Test(1), "a != a"),
    float("is_infinite", Test(1), "isinf(a) != 0"),
    float("is_finite", Test(1), "isfinite(a) != 0"),
    float("is_sign_negative", Test(1), "as_$U(a) >> $MASK"),
    float("is_sign_positive", Test(1), "!(as_$U(a) >> $MASK)"),
    float("to_degrees", Closed(1), "a * 57.295779513082320876798$F"),
    float("to_radians", Closed(1), "a * 0.017453292519943295769237$F"),
    float("cbrt", Closed(1), "cbrt(a)"),
    float("hypot", Closed(2), "hypot(a, b)"),
    float("powf", Closed(2), "pow(a, b)"),
    float("exp", Closed(1), "exp(a)"),
    float("exp2", Closed(1), "exp2(a)"),
    float("exp_m1", Closed(1), "expm1(a)"),
    float("ln", Closed(1), "log(a)"),
    float("ln_1p", Closed(1), "log1p(a)"),
    float("log", Closed(2), "log(a) / log(b)"),
    float("log2", Closed(1), "log2(a)"),
    float("log10", Closed(1), "log10(a)"),
    float("sin", Closed(1), "sin(a)"),
    float("cos", Closed(1), "cos(a)"),
    float("tan", Closed(1), "tan(a)"),
    float("asin", Closed(1), "asin(a)"),
    float("acos", Closed(1), "acos(a)"),
    float("atan", Closed(1), "atan(a)"),
    float("atan2", Closed(2), "atan2(a, b)"),
    float("sinh", Closed(1), "sinh(a)"),
    float("cosh", Closed(1), "cosh(a)"),
    float("tanh", Closed(1), "tanh(a)"),
    float("asinh", Closed(1), "asinh(a)"),
    float("acosh", Closed(1), "acosh(a)"),
    float("atanh", Closed(1), "atanh(a)"),
];
