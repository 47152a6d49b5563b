//! The types of a recorded kernel, and their layout in C.

use std::sync::Arc;

/// A number or a `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum Scalar {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    pub(crate) const USIZE: Self = if usize::BITS == 64 { Self::U64 } else { Self::U32 };
    pub(crate) const ISIZE: Self = if usize::BITS == 64 { Self::I64 } else { Self::I32 };

    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    #[inline]
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub(crate) fn is_integer(self) -> bool {
        self != Self::Bool && !self.is_float()
    }

    /// The unsigned integer of the same size.
    pub(crate) fn unsigned(self) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.size().ilog2() as usize]
    }

    /// The type that arithmetic on this one is done in.
    pub(crate) fn computed_as(self) -> Self {
        if matches!(self, Self::F16 | Self::Bf16) { Self::F32 } else { self }
    }

    /// The low bits of `bits` that make a value of this type.
    pub(crate) fn truncate(self, bits: u64) -> u64 {
        if self == Self::Bool { bits & 1 } else { bits & (u64::MAX >> (64 - self.bits())) }
    }
}

/// The type of a value. Users' code supplies these, so the recorder checks each before it relies on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// `()`, which is never stored.
    Unit,
    /// A number or a `bool`.
    Scalar(Scalar),
    /// An element and a length.
    Array(Arc<Type>, usize),
    /// A struct or a tuple.
    Struct(Arc<Struct>),
}

/// Named fields, laid out as C does it.
#[derive(Debug, PartialEq, Eq)]
pub struct Struct {
    pub(crate) name: &'static str,
    pub(crate) fields: Vec<(&'static str, Type)>,
    /// Rust puts the fields elsewhere than C would, as in a packed struct.
    is_misplaced: bool,
}

impl Type {
    pub(crate) const BOOL: Self = Self::Scalar(Scalar::Bool);
    pub(crate) const USIZE: Self = Self::Scalar(Scalar::USIZE);

    /// A struct of `size` bytes whose fields each have a name, an offset and a type.
    pub fn structure(name: &'static str, size: usize, placed: &[(&'static str, usize, Self)]) -> Self {
        let mut end = 0usize;
        let mut is_misplaced = false;
        for (_, offset, ty) in placed {
            is_misplaced |= *offset != end || !end.is_multiple_of(ty.alignment());
            end = end.saturating_add(ty.size());
        }
        is_misplaced |= end != size || placed.iter().any(|(.., ty)| !size.is_multiple_of(ty.alignment()));
        let fields = placed.iter().map(|(name, _, ty)| (*name, ty.clone())).collect();
        Self::Struct(Arc::new(Struct { name, fields, is_misplaced }))
    }

    pub(crate) fn tuple(fields: &[Self]) -> Self {
        const NAMES: [&str; 12] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11"];
        let fields = NAMES.into_iter().zip(fields.iter().cloned()).collect();
        Self::Struct(Arc::new(Struct { name: "tuple", fields, is_misplaced: false }))
    }

    pub(crate) fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    pub(crate) fn alignment(&self) -> usize {
        match self {
            Self::Unit => 1,
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, _) => element.alignment(),
            Self::Struct(shape) => shape.fields.iter().map(|(_, ty)| ty.alignment()).max().unwrap_or(1),
        }
    }

    /// Its bytes in C, or `usize::MAX` if they overflow.
    pub(crate) fn size(&self) -> usize {
        let aligned = |bytes: usize, ty: &Self| bytes.checked_next_multiple_of(ty.alignment()).unwrap_or(usize::MAX);
        match self {
            Self::Unit => 0,
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, len) => element.size().saturating_mul(*len),
            Self::Struct(shape) => {
                aligned(shape.fields.iter().fold(0, |end, (_, ty)| aligned(end, ty).saturating_add(ty.size())), self)
            }
        }
    }

    /// How many scalars it holds.
    pub(crate) fn scalar_count(&self) -> usize {
        match self {
            Self::Unit => 0,
            Self::Scalar(_) => 1,
            Self::Array(element, len) => element.scalar_count().saturating_mul(*len),
            Self::Struct(shape) => shape.fields.iter().fold(0, |sum, (_, ty)| sum.saturating_add(ty.scalar_count())),
        }
    }

    /// Whether it, or any type within it, passes the test.
    pub(crate) fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Unit | Self::Scalar(_) => false,
                Self::Array(element, _) => element.any(test),
                Self::Struct(shape) => shape.fields.iter().any(|(_, ty)| ty.any(test)),
            }
    }

    /// Why C cannot store it, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        if self.any(&|ty| ty.size() == 0) {
            Some("a device cannot store an empty array, or an empty field")
        } else if self.size() > 1 << 30 {
            Some("a type has more than 2^30 bytes")
        } else if self.any(&|ty| matches!(ty, Self::Struct(shape) if shape.is_misplaced)) {
            Some("a struct's fields are not where C puts them; use #[repr(C)], without `packed`")
        } else {
            None
        }
    }
}
