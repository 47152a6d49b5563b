//! The hardware's quick forms of some functions of `f32`, for where a few wrong bits do not matter.
//!
//! On NVIDIA's cards each is one or two instructions, which take a subnormal number for zero. Elsewhere they are the exact
//! forms, or as good. The errors below hold on every device.

use std::f32::consts::{LN_2, LOG2_E};

use super::symbolic::apply;
use crate::{
    function,
    ir::{Math, Operation},
};

macro_rules! primitives {
    ($($(#[$doc:meta])* $vis:vis $name:ident: $function:ident, |$x:ident| $host:expr;)*) => {$(
        $(#[$doc])*
        #[function]
        #[track_caller]
        $vis fn $name($x: f32) -> f32 {
            forms!({ Ok($host) }, { apply(Operation::Approximate(Math::$function), &[$x.id()]) })
        }
    )*};
}

primitives! {
    /// The sine, to within 2^-20 for `x` from -π to π. The error grows with `x` beyond that.
    pub sin: Sin, |x| x.sin();
    /// The cosine, to within 2^-20 for `x` from -π to π. The error grows with `x` beyond that.
    pub cos: Cos, |x| x.cos();
    /// `1 / x`, to a relative error of 2^-22.
    pub recip: Recip, |x| x.recip();
    /// `1 / x.sqrt()`, to a relative error of 2^-22.
    pub rsqrt: Rsqrt, |x| x.sqrt().recip();
    /// 2^x, to a relative error of 2^-22.
    pub exp2: Exp2, |x| super::math::exp2::host(x)?;
    pub(crate) log2: Log2, |x| x.log2();
}

/// e^x, to a relative error of `(3 + x.abs())` times 2^-23.
#[function]
pub fn exp(x: f32) -> f32 {
    exp2(x * LOG2_E)
}

/// The natural logarithm, to within 2^-21 for `x` from 0.5 to 2, and otherwise to a relative error of 2^-21.
#[function]
pub fn ln(x: f32) -> f32 {
    log2(x) * LN_2
}

/// The hyperbolic tangent, to within 2^-20.
#[function]
pub fn tanh(x: f32) -> f32 {
    recip(exp2(x * (2.0 * LOG2_E)) + 1.0).mul_add(-2.0, 1.0)
}
