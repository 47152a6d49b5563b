//! The operations on scalars that each target must have. Rust's other methods are made of these, in the kernel language.

use super::Scalar;

/// Integers wrap, and floats round to the nearest even. [`evaluate`](super::evaluate()) defines each one exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Add,
    Sub,
    Mul,
    /// The upper half of the whole product.
    MulHigh,
    /// For integers, the divisor is neither 0 nor -1.
    Div,
    Rem,
    Neg,
    /// For floats, these leave out a NaN, and may give either of 0.0 and -0.0.
    Min,
    Max,
    And,
    Or,
    Xor,
    Not,
    /// The amount is a `u32` below the type's width.
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    /// The second operand if the first is true, and else the third.
    Select,
    CountOnes,
    LeadingZeros,
    ReverseBits,
    /// The third operand, plus the products of the first two's bytes.
    Dot4,
    /// The `u32` that has the bits of two 16-bit floats, of the first in its lower half.
    Pack,
    Abs,
    CopySign,
    MulAdd,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    /// Clamps an `f32` to lie from 0 to 1. A NaN becomes 0.
    Saturate,
    /// Rust's `as`. A 16-bit float converts only from and to `f32`.
    Cast(Scalar),
    /// The same bits as another type of that size.
    Reinterpret(Scalar),
    /// A function that is not correctly rounded.
    Math(Math),
    /// The hardware's quick form of one, for `f32`.
    Approximate(Math),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Math {
    Exp,
    Exp2,
    ExpM1,
    Ln,
    Ln1p,
    Log2,
    Log10,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Cbrt,
    Recip,
    Rsqrt,
    Atan2,
    Hypot,
    Pow,
}

impl Math {
    pub(crate) fn arity(self) -> usize {
        if matches!(self, Self::Atan2 | Self::Hypot | Self::Pow) { 2 } else { 1 }
    }

    fn has_approximation(self) -> bool {
        matches!(self, Self::Exp2 | Self::Log2 | Self::Sin | Self::Cos | Self::Recip | Self::Rsqrt)
    }
}

impl Operation {
    /// The type of its result, if it takes operands of these types.
    pub(crate) fn result(self, operands: &[Scalar]) -> Option<Scalar> {
        use Operation::*;
        let ty = *operands.first()?;
        let (is_integer, is_float) = (ty.is_integer(), matches!(ty, Scalar::F32 | Scalar::F64));
        let (is_number, has_bits) = (is_integer || is_float, is_integer || ty == Scalar::Bool);
        let (fits, arity, result) = match self {
            Add | Sub | Mul | Div | Rem | Min | Max => (is_number, 2, ty),
            MulHigh => (is_integer, 2, ty),
            Neg => (is_number, 1, ty),
            And | Or | Xor => (has_bits, 2, ty),
            Not => (has_bits, 1, ty),
            Eq | Ne | Lt | Le => (is_number, 2, Scalar::Bool),
            CountOnes | LeadingZeros => (is_integer, 1, Scalar::U32),
            ReverseBits => (is_integer, 1, ty),
            Dot4 => (is_integer && ty.size() == 4, 3, ty),
            Abs | Sqrt | Floor | Ceil | Trunc | RoundEven => (is_float, 1, ty),
            Pack => (ty.is_half(), 2, Scalar::U32),
            Saturate => (ty == Scalar::F32, 1, ty),
            CopySign => (is_float, 2, ty),
            MulAdd => (is_float, 3, ty),
            Math(function) => (is_float, function.arity(), ty),
            Approximate(function) => (ty == Scalar::F32 && function.has_approximation(), 1, ty),
            Cast(to) if ty.is_half() || to.is_half() => ([ty, to].contains(&Scalar::F32), 1, to),
            Cast(to) => (to != Scalar::Bool, 1, to),
            Reinterpret(to) => (to.size() == ty.size() && ![ty, to].contains(&Scalar::Bool), 1, to),
            Shl | Shr => return (is_integer && operands[1..] == [Scalar::U32]).then_some(ty),
            Select => return matches!(*operands, [Scalar::Bool, a, b] if a == b).then(|| operands[1]),
        };
        (fits && operands.len() == arity && operands.iter().all(|other| *other == ty)).then_some(result)
    }

    pub(crate) fn commutes(self) -> bool {
        use Operation::*;
        matches!(self, Add | Mul | MulHigh | And | Or | Xor | Eq | Ne | Min | Max)
    }
}

/// Each is relaxed, and all but the stores give the value from before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicOperation {
    Load,
    Store,
    /// A store of any size, to a scalar that the launch does not read. It needs nothing of a device but that stores do not tear.
    Overwrite,
    Swap,
    Add,
    /// For floats, a number wins over a NaN, and the old value over an equal one.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Compares bits.
    CompareExchange,
}

impl AtomicOperation {
    pub(crate) fn takes(self, ty: Scalar, operands: usize) -> bool {
        let count = usize::from(self != Self::Load) + usize::from(self == Self::CompareExchange);
        (ty.size() >= 4 || self == Self::Overwrite)
            && (ty.is_integer() || !matches!(self, Self::And | Self::Or | Self::Xor))
            && operands == count
    }
}
