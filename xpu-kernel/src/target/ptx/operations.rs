//! Each operation in PTX.
//!
//! In a template `$R` is the result, and `$a`, `$b` and `$c` are the operands. `$T` is the first operand's type, and `$B`
//! that of its register. Float arithmetic names its rounding, which keeps the assembler from fusing it.

use super::{AMPERE, Printer, literal};
use crate::ir::{Math, Operand, Operation, Operation::*, Scalar, Var};

/// What extends a small integer's low bits over the rest of the result's register.
fn extension(ty: Scalar) -> &'static str {
    match ty {
        Scalar::U8 => "; and.b32 $R, $R, 255",
        Scalar::U16 => "; and.b32 $R, $R, 65535",
        Scalar::I8 => "; cvt.s32.s8 $R, $R",
        Scalar::I16 => "; cvt.s32.s16 $R, $R",
        _ => "",
    }
}

fn on_floats(operation: Operation) -> &'static str {
    match operation {
        Add => "add.rn.$T $R, $a, $b",
        Sub => "sub.rn.$T $R, $a, $b",
        Mul => "mul.rn.$T $R, $a, $b",
        Div => "div.rn.$T $R, $a, $b",
        Neg => "neg.$T $R, $a",
        Ne => "setp.neu.$T $R, $a, $b",
        Abs => "abs.$T $R, $a",
        CopySign => "copysign.$T $R, $b, $a",
        MulAdd => "fma.rn.$T $R, $a, $b, $c",
        Sqrt => "sqrt.rn.$T $R, $a",
        Floor => "cvt.rmi.$T.$T $R, $a",
        Ceil => "cvt.rpi.$T.$T $R, $a",
        Trunc => "cvt.rzi.$T.$T $R, $a",
        RoundEven => "cvt.rni.$T.$T $R, $a",
        Saturate => "cvt.sat.f32.f32 $R, $a",
        Approximate(Math::Exp2) => "ex2.approx.ftz.f32 $R, $a",
        Approximate(Math::Log2) => "lg2.approx.ftz.f32 $R, $a",
        Approximate(Math::Sin) => "sin.approx.ftz.f32 $R, $a",
        Approximate(Math::Cos) => "cos.approx.ftz.f32 $R, $a",
        Approximate(Math::Recip) => "rcp.approx.ftz.f32 $R, $a",
        Approximate(Math::Rsqrt) => "rsqrt.approx.ftz.f32 $R, $a",
        _ => "the program is not lowered",
    }
}

fn on_integers(operation: Operation, ty: Scalar) -> String {
    let (is_small, unused) = (ty.is_integer() && ty.size() < 4, 32u32.saturating_sub(ty.bits()));
    let wrapping = match operation {
        Add => "add.$T $R, $a, $b",
        Sub => "sub.$T $R, $a, $b",
        Mul => "mul.lo.$T $R, $a, $b",
        // After `neg`, the assembler takes the negation of the least integer to be positive, if it is then widened.
        Neg => "not.$B $R, $a; add.$T $R, $R, 1",
        Not => "not.$B $R, $a",
        Shl => "shl.$B $R, $a, $b",
        _ => "",
    };
    match operation {
        _ if !wrapping.is_empty() => wrapping.to_owned() + extension(ty),
        MulHigh if is_small => format!("mul.lo.$T $R, $a, $b; shr.$T $R, $R, {}", ty.bits()),
        MulHigh => "mul.hi.$T $R, $a, $b".into(),
        Div | Rem | Shr => format!("{operation:?}").to_ascii_lowercase() + ".$T $R, $a, $b",
        And | Or | Xor => format!("{operation:?}").to_ascii_lowercase() + ".$B $R, $a, $b",
        Ne => "setp.ne.$T $R, $a, $b".into(),
        CountOnes if is_small => format!("shl.b32 $R, $a, {unused}; popc.b32 $R, $R"),
        CountOnes => "popc.$B $R, $a".into(),
        LeadingZeros if is_small => {
            format!("and.b32 $R, $a, {}; clz.b32 $R, $R; sub.u32 $R, $R, {unused}", ty.truncate(!0))
        }
        LeadingZeros => "clz.$B $R, $a".into(),
        ReverseBits if is_small => format!("brev.b32 $R, $a; shr.$T $R, $R, {unused}"),
        ReverseBits => "brev.$B $R, $a".into(),
        Dot4 => "dp4a.$T.$T $R, $a, $b, $c".into(),
        _ => "the program is not lowered".into(),
    }
}

/// Between integers, or between the bits of any two types of one size.
fn resized(from: Scalar, to: Scalar) -> String {
    match (from.register_type(), to.register_type()) {
        (before, after) if before == after => "mov.$B $R, $a".to_owned() + extension(to),
        ("b16", _) => "cvt.u32.u16 $R, $a".to_owned() + extension(to),
        (_, "b16") => "cvt.u16.u32 $R, $a".into(),
        (_, "b32") => "cvt.u32.u64 $R, $a".to_owned() + extension(to),
        _ => if from.is_signed() { "cvt.s64.s32 $R, $a" } else { "cvt.u64.u32 $R, $a" }.into(),
    }
}

impl Printer<'_> {
    fn cast(&mut self, from: Scalar, to: Scalar) -> String {
        let (result, [least, most]) = (to.ptx_type(), to.limits());
        match (from, to) {
            (Scalar::Bool, _) => {
                let one = crate::ir::evaluate(Cast(to), from, [1, 0, 0]).unwrap_or(1);
                format!("selp.{result} $R, {}, {}, $a", literal(to, one), literal(to, 0))
            }
            (Scalar::F16, _) => "cvt.f32.f16 $R, $a".into(),
            (_, Scalar::F16) => "cvt.rn.f16.f32 $R, $a".into(),
            (Scalar::Bf16, _) => "cvt.u32.u16 $R, $a; shl.b32 $R, $R, 16".into(),
            (_, Scalar::Bf16) if self.card >= AMPERE => {
                self.needed = self.needed.max(AMPERE);
                "cvt.rn.bf16.f32 $R, $a".into()
            }
            (_, Scalar::Bf16) => {
                "bfe.u32 %w0, $a, 16, 1; add.u32 %w0, %w0, $a; add.u32 %w0, %w0, 0x7fff; shr.u32 %w0, %w0, 16; \
                setp.nan.f32 %p, $a, $a; selp.u32 %w0, 0x7fff, %w0, %p; cvt.u16.u32 $R, %w0"
                    .into()
            }
            (Scalar::F32, Scalar::F64) => "cvt.f64.f32 $R, $a".into(),
            _ if to.is_float() => format!("cvt.rn.{result}.$T $R, $a"),
            // The conversion saturates. It makes 0 of a NaN only between types of 32 bits.
            _ if from.is_float() => {
                let mut code = format!("cvt.rzi.{result}.$T $R, $a");
                if to.size() < 4 {
                    code += &format!("; min.{result} $R, $R, {most}; max.{result} $R, $R, {least}");
                }
                if from.size().max(to.size()) == 8 {
                    code += &format!("; setp.nan.$T %p, $a, $a; selp.{result} $R, 0, $R, %p");
                }
                code
            }
            _ => resized(from, to),
        }
    }

    pub(super) fn apply(&mut self, var: Var, operation: Operation, operands: &[Operand]) {
        let (ty, result) = (self.program.type_of(operands[0]), self.program.variable(var).ty);
        let is_one = |operand: Operand| operand.bits() == crate::ir::evaluate(Cast(ty), Scalar::U8, [1, 0, 0]);
        if (operation, ty) == (Cast(Scalar::U64), Scalar::U32) && !self.program.variable(var).is_mutable {
            self.widened.insert(Operand::Var(var), operands[0]);
        }
        let template = match operation {
            Select if result == Scalar::Bool => "mov.pred $R, $c; @$a mov.pred $R, $b".into(),
            Select => format!("selp.{} $R, $b, $c, $a", result.ptx_type()),
            Cast(to) => self.cast(ty, to),
            Pack => "mov.b32 $R, {$a, $b}".into(),
            Reinterpret(to) => resized(ty, to),
            Min | Max => format!("{operation:?}").to_ascii_lowercase() + ".$T $R, $a, $b",
            Eq | Lt | Le => format!("setp.{}.$T $R, $a, $b", format!("{operation:?}").to_ascii_lowercase()),
            Div if ty.is_float() && is_one(operands[0]) => "rcp.rn.$T $R, $b".into(),
            _ if ty.is_float() => on_floats(operation).into(),
            _ => on_integers(operation, ty),
        };
        let mut code =
            template.replace("$T", ty.ptx_type()).replace("$B", ty.register_type()).replace("$R", &self.name(var));
        for (key, &operand) in ["$a", "$b", "$c"].into_iter().zip(operands) {
            code = code.replace(key, &self.operand(operand));
        }
        self.instructions(&code);
    }
}
