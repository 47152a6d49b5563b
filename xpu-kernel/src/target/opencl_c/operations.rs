//! Constants, and each operation in OpenCL C.
//!
//! A template is an expression in `a`, `b` and `c`, or a function's body if it ends in a semicolon. `$T` is the type, `$U`
//! its unsigned form, and `$W` the unsigned type of at least 32 bits in which it wraps.

use super::Printer;
use crate::{
    ir::{Math, Operand, Operation, Scalar},
    passes::Style,
};

pub(super) fn literal(ty: Scalar, bits: u64) -> String {
    let signed = ty.extend(bits);
    let code = match ty {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::F32 if f32::from_bits(bits as u32).is_finite() => format!("{:?}f", f32::from_bits(bits as u32)),
        Scalar::F64 if f64::from_bits(bits).is_finite() => format!("{:?}", f64::from_bits(bits)),
        Scalar::F32 | Scalar::F64 => format!("as_{}({})", ty.c_name(), literal(ty.unsigned(), bits)),
        Scalar::U32 => format!("{bits}u"),
        Scalar::U64 => format!("{bits}ul"),
        Scalar::I32 if signed == i32::MIN.into() => "INT_MIN".to_owned(),
        Scalar::I64 if signed == i64::MIN.into() => "LONG_MIN".to_owned(),
        Scalar::I32 => signed.to_string(),
        Scalar::I64 => format!("{signed}l"),
        Scalar::I8 | Scalar::I16 | Scalar::U8 | Scalar::U16 => format!("({}){signed}", ty.c_name()),
        Scalar::F16 | Scalar::Bf16 => format!("(ushort){bits:#x}"),
    };
    if code.starts_with('-') { format!("({code})") } else { code }
}

pub(super) fn fill_in(template: &str, ty: Scalar) -> String {
    let wrapping = if ty.size() == 8 { Scalar::U64 } else { Scalar::U32 };
    let template = if ty == wrapping { template.replace("($W)", "") } else { template.to_owned() };
    let [least, most] = ty.limits().map(|limit| literal(ty, ty.truncate(limit as u64)));
    let words = [
        ("$T", ty.c_name()),
        ("$U", ty.unsigned().c_name()),
        ("$W", wrapping.c_name()),
        ("$MIN", &least),
        ("$MAX", &most),
    ];
    words.into_iter().fold(template, |text, (key, value)| text.replace(key, value))
}

fn function_name(function: Math) -> &'static str {
    match function {
        Math::Exp => "exp",
        Math::Exp2 => "exp2",
        Math::ExpM1 => "expm1",
        Math::Ln => "log",
        Math::Ln1p => "log1p",
        Math::Log2 => "log2",
        Math::Log10 => "log10",
        Math::Sin => "sin",
        Math::Cos => "cos",
        Math::Tan => "tan",
        Math::Asin => "asin",
        Math::Acos => "acos",
        Math::Atan => "atan",
        Math::Sinh => "sinh",
        Math::Cosh => "cosh",
        Math::Tanh => "tanh",
        Math::Asinh => "asinh",
        Math::Acosh => "acosh",
        Math::Atanh => "atanh",
        Math::Cbrt => "cbrt",
        Math::Recip => "1 / ",
        Math::Rsqrt => "rsqrt",
        Math::Atan2 => "atan2",
        Math::Hypot => "hypot",
        Math::Pow => "pow",
    }
}

fn cast(from: Scalar, to: Scalar, has_ptx: bool) -> &'static str {
    match (from, to) {
        (Scalar::F16, _) if has_ptx => r#"float x; __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(a)); return x;"#,
        (_, Scalar::F16) if has_ptx => r#"ushort x; __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(a)); return x;"#,
        // A union tells the compiler that a `half` and a `ushort` are the same memory.
        (Scalar::F16, _) => {
            "union { ushort bits; uchar bytes[2]; } x = {a}; return vload_half(0, (const half*)x.bytes);"
        }
        (_, Scalar::F16) => {
            "union { ushort bits; uchar bytes[2]; } x; vstore_half_rte(a, 0, (half*)x.bytes); return x.bits;"
        }
        (Scalar::Bf16, _) => "as_float((uint)a << 16)",
        (_, Scalar::Bf16) => "uint x = as_uint(a); return a != a ? x >> 16 | 64 : (x + 0x7fff + (x >> 16 & 1)) >> 16;",
        _ if from.is_float() && to.is_integer() => "return a != a ? 0 : a <= $MIN ? $MIN : a >= $MAX ? $MAX : ($T)a;",
        _ => "($T)a",
    }
}

fn template(operation: Operation, ty: Scalar, has_ptx: bool) -> String {
    use Operation::*;
    let by_kind = |integer, float| if ty.is_float() { float } else { integer };
    let text = match operation {
        Add => by_kind("($W)a + ($W)b", "a + b"),
        Sub => by_kind("($W)a - ($W)b", "a - b"),
        Mul => by_kind("($W)a * ($W)b", "a * b"),
        MulHigh => "mul_hi(a, b)",
        Div => "a / b",
        Rem => by_kind("a % b", "fmod(a, b)"),
        Neg => by_kind("-($W)a", "-a"),
        Min => by_kind("b < a ? b : a", "fmin(a, b)"),
        Max => by_kind("b > a ? b : a", "fmax(a, b)"),
        And => "a & b",
        Or => "a | b",
        Xor => "a ^ b",
        Not if ty == Scalar::Bool => "!a",
        Not => "~a",
        Shl => "($W)a << b",
        Shr => "a >> b",
        Eq => "a == b",
        Ne => "a != b",
        Lt => "a < b",
        Le => "a <= b",
        Select => "a ? b : c",
        CountOnes => "popcount(($U)a)",
        LeadingZeros => "clz(($U)a)",
        ReverseBits => "$W r = 0; for (uint i = 0; i < 8 * sizeof a; i++) r = r << 1 | (($W)a >> i & 1); return r;",
        Dot4 if ty.is_signed() => {
            "int4 p = convert_int4(as_char4(a)) * convert_int4(as_char4(b)); return (uint)c + (p.x + p.y + p.z + p.w);"
        }
        Dot4 => {
            "uint4 p = convert_uint4(as_uchar4(a)) * convert_uint4(as_uchar4(b)); return c + (p.x + p.y + p.z + p.w);"
        }
        Abs => "fabs(a)",
        CopySign => "copysign(a, b)",
        MulAdd => "fma(a, b, c)",
        Sqrt => "sqrt(a)",
        Floor => "floor(a)",
        Ceil => "ceil(a)",
        Trunc => "trunc(a)",
        RoundEven => "rint(a)",
        Pack => "(uint)a | (uint)b << 16",
        Saturate => "a > 0 ? fmin(a, 1.0f) : 0",
        Cast(to) => return fill_in(cast(ty, to, has_ptx), to),
        Reinterpret(to) => return format!("as_{}(a)", to.c_name()),
        // OpenCL sets no limit to the error of its `native_` functions, so only NVIDIA's, which are documented, are used.
        Approximate(crate::ir::Math::Recip) if has_ptx => "native_recip(a)",
        Approximate(function) if has_ptx => return format!("native_{}(a)", function_name(function)),
        Math(function) | Approximate(function) => {
            return format!("{}({})", function_name(function), if function.arity() == 2 { "a, b" } else { "a" });
        }
    };
    fill_in(text, ty)
}

impl Printer<'_> {
    pub(super) fn has_ptx(&self) -> bool {
        matches!(self.style, Style::SubGroups(_))
    }

    /// An expression whose value, once it is converted to the result's type, is the operation's.
    pub(super) fn apply(&mut self, operation: Operation, operands: &[Operand]) -> String {
        let (types, arguments) =
            (Vec::from_iter(operands.iter().map(|&operand| self.program.type_of(operand))), self.arguments(operands));
        let (ty, result) = (types[0], operation.result(&types).unwrap_or(types[0]));
        let template = template(operation, ty, self.has_ptx());
        if template.ends_with(';') {
            let kind = format!("{operation:?}").replace(['(', ')'], "_");
            return self.call(&format!("{kind}_{}", ty.name()), &arguments, result.c_name(), &template);
        }
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let expression = String::from_iter(template.split_inclusive(|c| !is_word(c)).map(|piece| {
            let (word, rest) = piece.split_at(piece.trim_end_matches(|c| !is_word(c)).len());
            let operand = ["a", "b", "c"].iter().position(|name| *name == word);
            operand.map_or(piece.to_owned(), |at| format!("{}{rest}", arguments[at].1))
        }));
        // NVIDIA's assembler takes the negation of the least `short` or `int` to be positive, if it is then widened. So there
        // the compiler must not see that a small integer is negated, nor narrow 16-bit arithmetic so that it could.
        let must_hide = match (operation, ty) {
            (Operation::Add | Operation::Sub | Operation::Mul, Scalar::I16 | Scalar::U16) => {
                Some((format!("~({expression})"), ""))
            }
            (Operation::Neg, Scalar::I16 | Scalar::U16 | Scalar::I32) => Some((arguments[0].1.clone(), " + 1")),
            _ => None,
        };
        let Some((hidden, rest)) = must_hide.filter(|_| self.has_ptx()) else { return expression };
        self.call(
            "complement",
            &[("uint".to_owned(), hidden)],
            "uint",
            r#"__asm__("not.b32 %0, %0;" : "+r"(a)); return a;"#,
        ) + rest
    }
}
