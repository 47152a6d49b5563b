//! OpenCL C's built-in types, and the Rust types that stand for them.

use std::any::{TypeId, type_name};

use bytemuck::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Float,
}

/// A scalar, or a vector of `components` scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Builtin {
    pub(crate) class: Class,
    pub(crate) scalar_size: u8,
    pub(crate) components: u8,
}

const COMPONENTS: [u8; 6] = [1, 2, 3, 4, 8, 16];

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
        let components = match &name[scalar.len()..] {
            "" => 1,
            components @ ("2" | "3" | "4" | "8" | "16") => components.parse().ok()?,
            _ => return None,
        };
        let &(_, class, scalar_size) = SCALARS.iter().find(|(name, ..)| *name == scalar)?;
        Some(Self { class, scalar_size, components })
    }

    /// Every scalar and vector type, always in the same order.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        SCALARS
            .into_iter()
            .flat_map(|(_, class, scalar_size)| COMPONENTS.map(|components| Self { class, scalar_size, components }))
    }

    pub(crate) fn name(self) -> Option<String> {
        let (scalar, ..) = SCALARS.iter().find(|&&(_, class, size)| (class, size) == (self.class, self.scalar_size))?;
        Some(if self.components == 1 { (*scalar).to_owned() } else { format!("{scalar}{}", self.components) })
    }

    /// A vector of three takes the room of four.
    pub(crate) fn size(self) -> usize {
        usize::from(self.scalar_size) * usize::from(self.components).next_power_of_two()
    }
}

/// What is known of an argument's Rust type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RustType {
    pub(crate) name: &'static str,
    pub(crate) size: usize,
    pub(crate) shape: Shape,
}

/// What a Rust type is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// A primitive number, or an array of as many as a vector has.
    Builtin(Builtin),
    /// IEEE 754's 16-bit floats, as in the `half` crate's `f16`, alone or in an array.
    Half,
    /// The upper halves of `f32`s, as in the `half` crate's `bf16`. OpenCL C has no such type.
    Bfloat,
    /// A struct that is larger than its alignment, and so has several fields.
    Record,
    /// Untyped bytes, another array, or a wrapper of one value: storage that may hold anything.
    Storage,
}

impl RustType {
    /// A buffer's untyped bytes.
    pub(crate) const BYTES: Self = Self { name: "bytes", size: 1, shape: Shape::Storage };

    #[inline]
    pub(crate) fn builtin(self) -> Option<Builtin> {
        if let Shape::Builtin(builtin) = self.shape { Some(builtin) } else { None }
    }

    /// Optimised builds fold all of this to a constant.
    #[inline]
    pub(crate) fn of<T: Pod>() -> Self {
        let id = TypeId::of::<T>();
        macro_rules! find {
            ($($class:ident: $($scalar:ty)*;)*) => {$($(
                if id == TypeId::of::<$scalar>() {
                    return Self::numbers::<T, $scalar>(Class::$class);
                }
                find!(@arrays $class $scalar, 2 3 4 8 16);
            )*)*};
            (@arrays $class:ident $scalar:ty, $($components:literal)*) => {
                if $(id == TypeId::of::<[$scalar; $components]>())||* {
                    return Self::numbers::<T, $scalar>(Class::$class);
                }
            };
        }
        find! {
            Float: f32 f64;
            Unsigned: u8 u16 u32 u64 usize;
            Signed: i8 i16 i32 i64 isize;
        }
        // The 16-bit floats are known by name, which covers every release of their crate without depending on one.
        let name = type_name::<T>();
        let element = || name.split_once(';').map_or(name, |(element, _)| element);
        let shape = match align_of::<T>() {
            2 if element().ends_with("::f16") => Shape::Half,
            2 if element().ends_with("::bf16") => Shape::Bfloat,
            alignment if size_of::<T>() > alignment && !name.starts_with('[') => Shape::Record,
            _ => Shape::Storage,
        };
        Self { name, size: size_of::<T>(), shape }
    }

    #[inline]
    fn numbers<T, Scalar>(class: Class) -> Self {
        let (scalar_size, components) = (size_of::<Scalar>() as u8, (size_of::<T>() / size_of::<Scalar>()) as u8);
        Self {
            name: type_name::<T>(),
            size: size_of::<T>(),
            shape: Shape::Builtin(Builtin { class, scalar_size, components }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_built_in_names_parse() {
        assert_eq!(Builtin::parse("unsigned int"), RustType::of::<u32>().builtin());
        assert_eq!(Builtin::parse("float4"), RustType::of::<[f32; 4]>().builtin());
        assert_eq!(Builtin::parse("float3").map(Builtin::size), Some(16));
        for name in ["Point", "uint32", "int64", "float_t", "void", ""] {
            assert_eq!(Builtin::parse(name), None, "{name}");
        }
    }
}
