//! OpenCL C's built-in types, and the Rust types that stand for them.

use std::any::{TypeId, type_name};

use bytemuck::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Float,
}

/// A scalar, or a vector of `lanes` scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Builtin {
    pub(crate) class: Class,
    pub(crate) scalar_size: u8,
    pub(crate) lanes: u8,
}

const SCALARS: [(&str, Class, u8); 11] = [
    ("char", Class::Signed, 1),
    ("uchar", Class::Unsigned, 1),
    ("short", Class::Signed, 2),
    ("ushort", Class::Unsigned, 2),
    ("int", Class::Signed, 4),
    ("uint", Class::Unsigned, 4),
    ("long", Class::Signed, 8),
    ("ulong", Class::Unsigned, 8),
    ("half", Class::Float, 2),
    ("float", Class::Float, 4),
    ("double", Class::Float, 8),
];

impl Builtin {
    /// Reads a name such as `uint`, `unsigned int` or `float4`. Structs and typedefs give `None`.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let name = name.replace("unsigned ", "u");
        let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let lanes = match &name[scalar.len()..] {
            "" => 1,
            lanes @ ("2" | "3" | "4" | "8" | "16") => lanes.parse().ok()?,
            _ => return None,
        };
        let &(_, class, scalar_size) = SCALARS.iter().find(|(name, ..)| *name == scalar)?;
        Some(Self { class, scalar_size, lanes })
    }

    pub(crate) fn name(self) -> Option<String> {
        let (scalar, ..) = SCALARS.iter().find(|&&(_, class, size)| (class, size) == (self.class, self.scalar_size))?;
        Some(if self.lanes == 1 { (*scalar).to_owned() } else { format!("{scalar}{}", self.lanes) })
    }

    /// A vector of three takes the room of four.
    pub(crate) fn size(self) -> usize {
        usize::from(self.scalar_size) * usize::from(self.lanes).next_power_of_two()
    }
}

/// What is known of an argument's Rust type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RustType {
    pub(crate) name: &'static str,
    pub(crate) builtin: Option<Builtin>,
}

impl RustType {
    /// A buffer's untyped bytes.
    pub(crate) const BYTES: Self = Self { name: "bytes", builtin: None };

    /// Optimised builds fold all of this to a constant.
    #[inline]
    pub(crate) fn of<T: Pod>() -> Self {
        let id = TypeId::of::<T>();
        macro_rules! find {
            ($($class:ident: $($scalar:ty)*;)*) => {$($(
                if id == TypeId::of::<$scalar>() {
                    return Self::builtin::<T, $scalar>(Class::$class);
                }
                find!(@arrays $class $scalar, 2 3 4 8 16);
            )*)*};
            (@arrays $class:ident $scalar:ty, $($lanes:literal)*) => {
                if $(id == TypeId::of::<[$scalar; $lanes]>())||* {
                    return Self::builtin::<T, $scalar>(Class::$class);
                }
            };
        }
        find! {
            Float: f32 f64;
            Unsigned: u8 u16 u32 u64 usize;
            Signed: i8 i16 i32 i64 isize;
        }
        Self { name: type_name::<T>(), builtin: None }
    }

    #[inline]
    fn builtin<T, Scalar>(class: Class) -> Self {
        let (scalar_size, lanes) = (size_of::<Scalar>() as u8, (size_of::<T>() / size_of::<Scalar>()) as u8);
        Self { name: type_name::<T>(), builtin: Some(Builtin { class, scalar_size, lanes }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_built_in_names_parse() {
        assert_eq!(Builtin::parse("unsigned int"), RustType::of::<u32>().builtin);
        assert_eq!(Builtin::parse("float4"), RustType::of::<[f32; 4]>().builtin);
        assert_eq!(Builtin::parse("float3").map(Builtin::size), Some(16));
        for name in ["Point", "uint32", "int64", "float_t", "void", ""] {
            assert_eq!(Builtin::parse(name), None, "{name}");
        }
    }
}
