//! The C names of variables and types.
//!
//! A name of the user's is reduced to small ASCII letters, digits and underscores, and ends in a number of its own. No
//! keyword, built-in function or macro of OpenCL C, and no name of the printer's, has that form.

use super::Printer;
use crate::ir::{Kernel, Scalar, Type, VarId};

fn plain(name: &str, otherwise: &str) -> String {
    let name = name.strip_prefix("r#").unwrap_or(name).to_ascii_lowercase();
    let kept: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(40).collect();
    let kept = kept.trim_matches('_');
    // Drivers define a macro for each extension, and some of those end in a number.
    let is_safe = kept.starts_with(|c: char| c.is_ascii_lowercase()) && !kept.starts_with("cl_");
    if is_safe { kept.to_owned() } else { format!("{otherwise}{kept}") }
}

pub(crate) fn kernel_name(kernel: &Kernel) -> String {
    format!("xpu_{}", plain(kernel.name, "kernel"))
}

impl Scalar {
    pub(super) fn c_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uchar",
            Self::U16 | Self::F16 | Self::Bf16 => "ushort",
            Self::U32 => "uint",
            Self::U64 => "ulong",
            Self::I8 => "char",
            Self::I16 => "short",
            Self::I32 => "int",
            Self::I64 => "long",
            Self::F32 => "float",
            Self::F64 => "double",
        }
    }

    pub(super) fn rust_name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }
}

pub(super) fn field_name(ty: &Type, number: usize) -> String {
    let name = if let Type::Struct(shape) = ty { shape.fields[number].0 } else { "" };
    format!("{}_{number}", plain(name.trim_start_matches(|c: char| c.is_ascii_digit()), "field"))
}

impl Printer<'_> {
    pub(super) fn name(&self, var: VarId) -> String {
        format!("{}_{}", plain(self.kernel.var(var).name, "t"), var.0)
    }

    /// The field of `shape` that holds a table's length, or a row's width or stride.
    pub(super) fn extent_name(&self, var: VarId) -> String {
        let found = self.kernel.parameters.iter().find_map(|parameter| {
            let which = parameter.extents.iter().position(|extent| *extent == var)?;
            Some(format!("{}_{}", self.name(parameter.var), ["len", "stride"][which]))
        });
        found.unwrap_or_else(|| "count".to_owned())
    }

    /// Defines the type, if this is its first use. An array is wrapped in a struct, so that C can copy it.
    pub(super) fn type_name(&mut self, ty: &Type) -> String {
        let (stem, members) = match ty {
            Type::Unit => return "void".to_owned(),
            Type::Scalar(scalar) => return scalar.c_name().to_owned(),
            Type::Array(element, len) => ("array".to_owned(), format!("{} at[{len}];", self.type_name(element))),
            Type::Struct(shape) => {
                let fields = shape.fields.iter().enumerate();
                let members =
                    fields.map(|(number, (_, field))| format!("{} {};", self.type_name(field), field_name(ty, number)));
                (plain(shape.name, "struct"), members.collect::<Vec<_>>().join(" "))
            }
        };
        let known = self.types.iter().position(|known| known == ty);
        let name = format!("{stem}_{}_t", known.unwrap_or(self.types.len()));
        if known.is_none() {
            self.types.push(ty.clone());
            self.define(format!("typedef struct {{ {members} }} {name};"));
        }
        name
    }
}
