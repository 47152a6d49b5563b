//! Constants, places and expressions.

use super::{Printer, Style, names::field_name};
use crate::ir::{Expression, Kernel, Operation, Place, Role, Scalar, Step, Storage, Type, VarId};

/// A C expression.
pub(super) struct Text {
    pub(super) code: String,
    /// Whether it needs parentheses to be an operand.
    is_loose: bool,
}

impl Text {
    pub(super) fn tight(code: String) -> Self {
        Self { code, is_loose: false }
    }

    pub(super) fn loose(code: String) -> Self {
        Self { code, is_loose: true }
    }

    pub(super) fn into_operand(self) -> String {
        if self.is_loose { format!("({})", self.code) } else { self.code }
    }
}

/// With `is_static`, it is a constant expression, and a NaN loses its payload.
fn literal(ty: Scalar, bits: u64, is_static: bool) -> String {
    let unused = 64 - ty.bits();
    let signed = (bits << unused) as i64 >> unused;
    let code = match ty {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::F32 | Scalar::F64 => {
            let (number, digits) = match ty {
                Scalar::F32 => (f32::from_bits(bits as u32).into(), format!("{:?}f", f32::from_bits(bits as u32))),
                _ => (f64::from_bits(bits), format!("{:?}", f64::from_bits(bits))),
            };
            match number {
                _ if number.is_finite() => digits,
                // On NVIDIA's compiler, `INFINITY` and `NAN` are no constant expressions.
                _ if is_static => format!("{:?}f / 0.0f", if number.is_nan() { 0.0 } else { number.signum() }),
                f64::INFINITY => format!("({})INFINITY", ty.c_name()),
                f64::NEG_INFINITY => format!("-({})INFINITY", ty.c_name()),
                _ => format!("as_{}({})", ty.c_name(), literal(ty.unsigned(), bits, false)),
            }
        }
        Scalar::U32 => format!("{bits}u"),
        Scalar::U64 => format!("{bits}ul"),
        Scalar::I32 if signed == i64::from(i32::MIN) => "INT_MIN".to_owned(),
        Scalar::I64 if signed == i64::MIN => "LONG_MIN".to_owned(),
        Scalar::I32 => signed.to_string(),
        Scalar::I64 => format!("{signed}l"),
        Scalar::I8 | Scalar::I16 => format!("({}){signed}", ty.c_name()),
        Scalar::U8 | Scalar::U16 => format!("({}){bits}", ty.c_name()),
        Scalar::F16 | Scalar::Bf16 => format!("(ushort){bits:#x}"),
    };
    if code.starts_with('-') { format!("({code})") } else { code }
}

fn initialiser(ty: &Type, scalars: &mut impl Iterator<Item = u64>) -> String {
    match ty {
        Type::Unit => String::new(),
        Type::Scalar(scalar) => literal(*scalar, scalar.truncate(scalars.next().unwrap_or(0)), true),
        Type::Array(element, len) => {
            format!("{{{{{}}}}}", (0..*len).map(|_| initialiser(element, scalars)).collect::<Vec<_>>().join(", "))
        }
        Type::Struct(shape) => {
            format!(
                "{{{}}}",
                shape.fields.iter().map(|(_, ty)| initialiser(ty, scalars)).collect::<Vec<_>>().join(", ")
            )
        }
    }
}

/// The least and the greatest value of an integer type.
fn limits(ty: Scalar) -> [String; 2] {
    let most = u64::MAX >> (64 - ty.bits() + u32::from(ty.is_signed()));
    [!most, most].map(|bits| literal(ty, ty.truncate(bits), false))
}

pub(super) fn fill_in(template: &str, ty: Scalar) -> String {
    let wrapping = if ty.size() == 8 { Scalar::U64 } else { Scalar::U32 };
    let is_same = ty == wrapping;
    let template = if is_same { template.replace("($W)a", "a").replace("($W)b", "b") } else { template.to_owned() };
    let [least, most] = limits(ty);
    [
        ("$T", ty.c_name()),
        ("$U", ty.unsigned().c_name()),
        ("$W", wrapping.c_name()),
        ("$F", if ty == Scalar::F32 { "f" } else { "" }),
        ("$BITS", &ty.bits().to_string()),
        ("$MASK", &(ty.bits() - 1).to_string()),
        ("$MIN", &least),
        ("$MAX", &most),
    ]
    .into_iter()
    .fold(template, |text, (key, value)| text.replace(key, value))
}

impl Printer<'_> {
    fn text(&mut self, var: VarId) -> Text {
        if let Some(at) = self.pending.iter().position(|(pending, _)| *pending == var) {
            return self.pending.remove(at).1;
        }
        let (kernel, name) = (self.kernel, self.name(var));
        let is_parameter = kernel.parameters.iter().any(|parameter| parameter.var == var);
        match (&kernel.var(var).storage, &kernel.var(var).ty) {
            (Storage::Constant(bits), Type::Scalar(ty)) => Text::tight(literal(*ty, bits[0], false)),
            (Storage::Constant(scalars), ty) => {
                let type_name = self.type_name(ty);
                self.define(format!(
                    "constant {type_name} {name} = {};",
                    initialiser(ty, &mut scalars.iter().copied())
                ));
                Text::tight(name)
            }
            (Storage::Argument, &Type::BOOL) => Text::loose(format!("{name} != 0")),
            (Storage::Argument, _) if !is_parameter || var == Kernel::COUNT => {
                let narrowing = if Scalar::USIZE == Scalar::U64 { "" } else { "(uint)" };
                Text::tight(format!("{narrowing}shape.{}", self.extent_name(var)))
            }
            _ => Text::tight(name),
        }
    }

    /// A variable where any expression will do. A pending one is taken, so the text may be used only once.
    pub(super) fn value(&mut self, var: VarId) -> String {
        self.text(var).code
    }

    /// A variable as an operator's operand.
    pub(super) fn operand(&mut self, var: VarId) -> String {
        self.text(var).into_operand()
    }

    pub(super) fn place(&mut self, place: &Place) -> String {
        if let Some(stream) = self.stream_of(place) {
            return stream.element();
        }
        let root = self.kernel.var(place.root);
        let (mut code, mut ty) = (self.operand(place.root), root.ty.clone());
        let mut is_pointer = matches!(root.storage, Storage::Memory(role) if role != Role::Value);
        for step in &place.steps {
            match (*step, ty.clone()) {
                (Step::Field(number), Type::Struct(shape)) => {
                    code = format!("{code}.{}", field_name(&ty, number));
                    ty = shape.fields[number].1.clone();
                }
                (Step::Index { start, index, .. }, indexed) => {
                    let at = match start {
                        Some(start) => format!("{} + {}", self.operand(start), self.operand(index)),
                        None => self.value(index),
                    };
                    match indexed {
                        Type::Array(element, _) if !is_pointer => {
                            (code, ty) = (format!("{code}.at[{at}]"), (*element).clone())
                        }
                        _ => code = format!("{code}[{at}]"),
                    }
                }
                (Step::Field(_), _) => unreachable!("the recorder takes fields only of structs"),
            }
            is_pointer = false;
        }
        code
    }

    /// The initialiser of a variable of type `ty`. That of a `Repeat` is only the start of its value.
    pub(super) fn expression(&mut self, expression: &Expression, ty: &Type) -> Text {
        let to = ty.scalar().unwrap_or(Scalar::Bool);
        match expression {
            Expression::Zero if ty.scalar().is_some() => Text::tight("0".to_owned()),
            Expression::Zero | Expression::Repeat(_) => Text::tight(zeros(ty)),
            Expression::Load(place) => Text::tight(self.place(place)),
            Expression::Apply(operation, operands) => self.apply(operation, operands),
            Expression::Cast(var) => self.cast(*var, to),
            Expression::Reinterpret(var) => Text::tight(format!("as_{}({})", to.c_name(), self.value(*var))),
            Expression::Aggregate(parts) => {
                let parts = parts.iter().map(|part| self.value(*part)).collect::<Vec<_>>().join(", ");
                Text::tight(if matches!(ty, Type::Array(..)) {
                    format!("{{{{{parts}}}}}")
                } else {
                    format!("{{{parts}}}")
                })
            }
        }
    }

    fn scalar(&self, var: VarId) -> Scalar {
        self.kernel.var(var).ty.scalar().unwrap_or(Scalar::Bool)
    }

    /// Defines a function whose parameters are `a`, `b` and `c`.
    pub(super) fn function(&mut self, name: &str, parameters: &[&str], result: &str, body: &str) {
        let parameters: Vec<_> = parameters.iter().zip('a'..).map(|(ty, name)| format!("{ty} {name}")).collect();
        let body = if body.ends_with([';', '}']) { body.to_owned() } else { format!("return {body};") };
        self.define(format!("static inline {result} {name}({}) {{ {body} }}", parameters.join(", ")));
    }

    fn call(&mut self, name: &str, operands: &[VarId]) -> Text {
        let operands: Vec<_> = operands.iter().map(|var| self.value(*var)).collect();
        Text::tight(format!("{name}({})", operands.join(", ")))
    }

    /// NVIDIA's assembler takes the negation of the least `short` or `int` to be positive, if it is then widened. So there
    /// the compiler must not see that a small integer is negated, nor narrow 16-bit arithmetic so that it could.
    fn template(&mut self, operation: &Operation, ty: Scalar) -> String {
        let mut template = operation.template(ty).to_owned();
        if self.style == Style::Warps && matches!(ty, Scalar::I16 | Scalar::U16 | Scalar::I32) {
            if ty.size() == 2 && matches!(operation.name, "add" | "sub" | "mul") {
                template = format!("complement(~({template}))");
            }
            template = template.replace("-($W)a", "(complement(a) + 1)");
            if template.contains("complement") {
                self.function("complement", &["uint"], "uint", r#"__asm__("not.b32 %0, %0;" : "+r"(a)); return a;"#);
            }
        }
        fill_in(&template, ty)
    }

    fn apply(&mut self, operation: &Operation, operands: &[VarId]) -> Text {
        let ty = self.scalar(operands[0]);
        let (template, (parameters, result)) = (self.template(operation, ty), operation.signature(ty));
        // C's own operator will do, unless it would promote the result to `int`.
        if result.size() >= 4 || result == Scalar::Bool {
            match template.split(' ').collect::<Vec<_>>()[..] {
                ["a", operator, "b"] => {
                    return Text::loose(format!(
                        "{} {operator} {}",
                        self.operand(operands[0]),
                        self.operand(operands[1])
                    ));
                }
                [operator @ ("-a" | "!a" | "~a")] => {
                    return Text::loose(operator.replace('a', &self.operand(operands[0])));
                }
                _ => {}
            }
        }
        let builtin = ["(a)", "(a, b)", "(a, b, c)"].iter().find_map(|operands| template.strip_suffix(operands));
        if let Some(name) = builtin.filter(|name| ty.is_float() && name.chars().all(|c| c.is_ascii_alphanumeric())) {
            return self.call(name, operands);
        }
        let name = format!("{}_{}", operation.name, ty.rust_name());
        let parameters: Vec<_> = parameters.into_iter().map(Scalar::c_name).collect();
        self.function(&name, &parameters, result.c_name(), &template);
        self.call(&name, operands)
    }

    fn cast(&mut self, var: VarId, to: Scalar) -> Text {
        let from = self.scalar(var);
        let has_ptx = self.style == Style::Warps;
        let body = match (from, to) {
            (Scalar::F16, _) if has_ptx => r#"float x; __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(a)); return x;"#,
            (_, Scalar::F16) if has_ptx => {
                r#"ushort x; __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(a)); return x;"#
            }
            // A union tells the compiler that a `half` and a `ushort` are the same memory.
            (Scalar::F16, _) => {
                "union { ushort bits; uchar bytes[2]; } x = {a}; return vload_half(0, (const half*)x.bytes);"
            }
            (_, Scalar::F16) => {
                "union { ushort bits; uchar bytes[2]; } x; vstore_half_rte(a, 0, (half*)x.bytes); return x.bits;"
            }
            (Scalar::Bf16, _) => "as_float((uint)a << 16)",
            (_, Scalar::Bf16) => {
                "uint x = as_uint(a); return a != a ? x >> 16 | 64 : (x + 0x7fff + (x >> 16 & 1)) >> 16;"
            }
            _ if from.is_float() && to.is_integer() => "a != a ? 0 : a <= $MIN ? $MIN : a >= $MAX ? $MAX : ($T)a",
            _ => return Text::loose(format!("({}){}", to.c_name(), self.operand(var))),
        };
        let name = format!("{}_to_{}", from.rust_name(), to.rust_name());
        self.function(&name, &[from.c_name()], to.c_name(), &fill_in(body, to));
        self.call(&name, &[var])
    }
}

/// An initialiser of zeros, with a pair of braces for each level. NVIDIA's driver 470 refuses a plain `{0}`.
fn zeros(ty: &Type) -> String {
    match ty {
        Type::Unit | Type::Scalar(_) => "0".to_owned(),
        Type::Array(element, _) => format!("{{{{{}}}}}", zeros(element)),
        Type::Struct(shape) => {
            format!("{{{}}}", shape.fields.first().map_or_else(String::new, |(_, first)| zeros(first)))
        }
    }
}
