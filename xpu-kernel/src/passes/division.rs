//! Makes divisions cheaper, for a target with no compiler that would. A GPU divides 64-bit integers in a long subroutine.

use crate::ir::{Operation::*, *};

pub(super) fn reduce(program: &mut Program) {
    program.rewrite(&mut |program, statement| {
        let Statement::Set(var, Expression::Apply(operation @ (Div | Rem), operands)) = &statement else {
            return program.push(statement);
        };
        let (Variable { ty, origin, .. }, dividend, divisor) = (*program.variable(*var), operands[0], operands[1]);
        program.here = origin;
        let result = match (ty, divisor.bits()) {
            (Scalar::U64, Some(constant @ 3..)) => Some(by_constant(program, *operation, dividend, constant)),
            (Scalar::U64 | Scalar::I64, _) => Some(in_32_bits_if_possible(program, *operation, [dividend, divisor])),
            (Scalar::F32 | Scalar::F64, Some(bits)) if *operation == Div => {
                exact_reciprocal(ty, bits).map(|factor| program.apply(Mul, [dividend, factor]))
            }
            _ => None,
        };
        match result {
            Some(result) => program.set(*var, result),
            None => program.push(statement),
        }
    });
    program.here = None;
}

/// That of a power of two, unless either is subnormal.
fn exact_reciprocal(ty: Scalar, bits: u64) -> Option<Operand> {
    let number = f64::from_bits(evaluate(Cast(Scalar::F64), ty, [bits, 0, 0])?);
    let is_power = number.to_bits() << 12 == 0 && (1e-30..1e30).contains(&number.abs());
    Some(Operand::Constant(ty, evaluate(Cast(ty), Scalar::F64, [number.recip().to_bits(), 0, 0])?)).filter(|_| is_power)
}

/// Granlund and Montgomery's method: a product with 65 bits of the reciprocal, of which the highest is an addition.
fn by_constant(program: &mut Program, operation: Operation, dividend: Operand, divisor: u64) -> Operand {
    let bits = 64 - (divisor - 1).leading_zeros();
    let factor = (((1u128 << bits) - u128::from(divisor)) << 64) / u128::from(divisor) + 1;
    let high = program.apply(MulHigh, [dividend, Operand::Constant(Scalar::U64, factor as u64)]);
    let gap = program.apply(Sub, [dividend, high]);
    let half = program.apply_constant(Shr, gap, 1);
    let mean = program.apply(Add, [half, high]);
    let quotient = program.apply_constant(Shr, mean, bits as usize - 1);
    if operation == Div {
        return quotient;
    }
    let whole = program.apply(Mul, [quotient, Operand::Constant(Scalar::U64, divisor)]);
    program.apply(Sub, [dividend, whole])
}

fn in_32_bits_if_possible(program: &mut Program, operation: Operation, operands: [Operand; 2]) -> Operand {
    let (ty, both) = (program.type_of(operands[0]), program.apply(Or, operands));
    let (high, result) = (program.apply_constant(Shr, both, 32), program.new_mutable("", ty));
    let are_small = program.apply_constant(Eq, high, 0);
    let in_type = |own: Scalar| {
        move |program: &mut Program| {
            let operands = operands.map(|operand| program.cast(operand, own));
            let value = program.apply(operation, operands);
            let value = program.cast(value, ty);
            program.set(result, value);
        }
    };
    program.either(are_small, in_type(Scalar::U32), in_type(ty));
    program.get(result)
}
