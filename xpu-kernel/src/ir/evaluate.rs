//! What each operation means, on the bits of its operands.

use half::{bf16, f16};

use super::{Math, Operand, Operation, Scalar};

/// The result for operands whose first has the type `ty`, or `None` if it is undefined.
pub(crate) fn evaluate(operation: Operation, ty: Scalar, [a, b, c]: [u64; 3]) -> Option<u64> {
    match (operation, ty) {
        (Operation::Select, _) => Some(if a != 0 { b } else { c }),
        (Operation::Reinterpret(_), _) => Some(a),
        (Operation::Pack, _) => Some(a | b << 16),
        (Operation::Cast(to), _) => Some(cast(ty, to, a)),
        (_, Scalar::F32) => on_f32(operation, [a, b, c].map(|bits| f32::from_bits(bits as u32))),
        (_, Scalar::F64) => on_f64(operation, [a, b, c].map(f64::from_bits)),
        _ => on_integers(operation, ty, [a, b, c]),
    }
}

fn cast(from: Scalar, to: Scalar, bits: u64) -> u64 {
    let float = match from {
        Scalar::F16 => f16::from_bits(bits as u16).to_f64(),
        Scalar::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        Scalar::F32 => f32::from_bits(bits as u32).into(),
        Scalar::F64 => f64::from_bits(bits),
        _ if to == Scalar::F32 => return (from.extend(bits) as f32).to_bits().into(),
        _ if to == Scalar::F64 => return (from.extend(bits) as f64).to_bits(),
        _ => return to.truncate(from.extend(bits) as u64),
    };
    match to {
        Scalar::F16 => f16::from_f32(float as f32).to_bits().into(),
        Scalar::Bf16 => bf16::from_f32(float as f32).to_bits().into(),
        Scalar::F32 => (float as f32).to_bits().into(),
        Scalar::F64 => float.to_bits(),
        _ => to.truncate((float as i128).clamp(to.limits()[0], to.limits()[1]) as u64),
    }
}

fn on_integers(operation: Operation, ty: Scalar, bits: [u64; 3]) -> Option<u64> {
    use Operation::*;
    let ([a, b, c], unused) = (bits.map(|bits| ty.extend(bits)), 64 - ty.bits());
    let amount = Some(bits[1] as u32).filter(|amount| *amount < ty.bits());
    let byte = |word: i128, number: u32| {
        if ty.is_signed() { i128::from((word >> (8 * number)) as i8) } else { word >> (8 * number) & 255 }
    };
    let result = match operation {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        MulHigh => a.wrapping_mul(b) >> ty.bits(),
        Div | Rem if b == 0 || b == -1 => return None,
        Div => a / b,
        Rem => a % b,
        Neg => -a,
        Min => a.min(b),
        Max => a.max(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not => !a,
        Shl => a << amount?,
        Shr => a >> amount?,
        Eq => (a == b).into(),
        Ne => (a != b).into(),
        Lt => (a < b).into(),
        Le => (a <= b).into(),
        CountOnes => bits[0].count_ones().into(),
        LeadingZeros => (bits[0].leading_zeros() - unused).into(),
        ReverseBits => (bits[0].reverse_bits() >> unused).into(),
        Dot4 => c + (0..4).map(|number| byte(a, number) * byte(b, number)).sum::<i128>(),
        _ => return None,
    };
    Some(ty.truncate(result as u64))
}

macro_rules! on_floats {
    ($($name:ident: $type:ty,)*) => {$(
        fn $name(operation: Operation, [a, b, c]: [$type; 3]) -> Option<u64> {
            use Operation::*;
            let result = match operation {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a / b,
                Rem => a % b,
                Neg => -a,
                Min => a.min(b),
                Max => a.max(b),
                Eq => return Some((a == b).into()),
                Ne => return Some((a != b).into()),
                Lt => return Some((a < b).into()),
                Le => return Some((a <= b).into()),
                Abs => a.abs(),
                CopySign => a.copysign(b),
                MulAdd => a.mul_add(b, c),
                Sqrt => a.sqrt(),
                Floor => a.floor(),
                Ceil => a.ceil(),
                Trunc => a.trunc(),
                RoundEven => a.round_ties_even(),
                Saturate => if a > 0.0 { a.min(1.0) } else { 0.0 },
                Math(function) | Approximate(function) => math(function, a.into(), b.into()) as $type,
                _ => return None,
            };
            Some(result.to_bits().into())
        }
    )*};
}

on_floats!(on_f32: f32, on_f64: f64,);

fn math(function: Math, a: f64, b: f64) -> f64 {
    match function {
        Math::Exp => a.exp(),
        Math::Exp2 => a.exp2(),
        Math::ExpM1 => a.exp_m1(),
        Math::Ln => a.ln(),
        Math::Ln1p => a.ln_1p(),
        Math::Log2 => a.log2(),
        Math::Log10 => a.log10(),
        Math::Sin => a.sin(),
        Math::Cos => a.cos(),
        Math::Tan => a.tan(),
        Math::Asin => a.asin(),
        Math::Acos => a.acos(),
        Math::Atan => a.atan(),
        Math::Sinh => a.sinh(),
        Math::Cosh => a.cosh(),
        Math::Tanh => a.tanh(),
        Math::Asinh => a.asinh(),
        Math::Acosh => a.acosh(),
        Math::Atanh => a.atanh(),
        Math::Cbrt => a.cbrt(),
        Math::Recip => a.recip(),
        Math::Rsqrt => a.sqrt().recip(),
        Math::Atan2 => a.atan2(b),
        Math::Hypot => a.hypot(b),
        Math::Pow => a.powf(b),
    }
}

/// The result, if it is a constant or one of the operands. `ty` is the first operand's type, and `result` its own.
///
/// Inexact functions are left alone, so that a constant and a variable of the same value give the same result.
pub(crate) fn fold(operation: Operation, [ty, result]: [Scalar; 2], operands: &[Operand]) -> Option<Operand> {
    use Operation::*;
    if let (Select, &[condition, then, otherwise]) = (operation, operands) {
        return condition
            .bits()
            .map(|holds| if holds != 0 { then } else { otherwise })
            .or((then == otherwise).then_some(then));
    }
    if operands.iter().all(|operand| operand.bits().is_some()) && !matches!(operation, Math(_) | Approximate(_)) {
        let bits = std::array::from_fn(|at| operands.get(at).and_then(|operand| operand.bits()).unwrap_or(0));
        return evaluate(operation, ty, bits).map(|bits| Operand::Constant(result, bits));
    }
    let (a, b) = match *operands {
        [a] if matches!(operation, Cast(_) | Reinterpret(_)) && ty == result => return Some(a),
        [a, b] if !ty.is_float() && a.bits().is_some() && operation.commutes() => (b, a),
        [a, b] if !ty.is_float() => (a, b),
        _ => return None,
    };
    let (zero, ones) = (Operand::Constant(result, 0), Some(ty.truncate(!0)));
    match (operation, b.bits()) {
        (Add | Sub | Or | Xor | Shl | Shr, Some(0)) | (Mul | Div, Some(1)) => Some(a),
        (Mul | And, Some(0)) | (Rem, Some(1)) => Some(zero),
        (And, bits) if bits == ones => Some(a),
        (Or, bits) if bits == ones => Some(b),
        (Max, Some(0)) if !ty.is_signed() => Some(a),
        (Min | Lt, Some(0)) if !ty.is_signed() => Some(zero),
        (Le, _) if !ty.is_signed() && a.bits() == Some(0) => Some(Operand::TRUE),
        (Sub | Xor | Ne | Lt, _) if a == b => Some(zero),
        (Eq | Le, _) if a == b => Some(Operand::TRUE),
        (And | Or | Min | Max, _) if a == b => Some(a),
        _ => None,
    }
}
