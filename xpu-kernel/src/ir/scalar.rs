//! The types of a program's variables.

/// A number or a `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    #[inline]
    pub(crate) const fn is_float(self) -> bool {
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
        if self.is_half() { Self::F32 } else { self }
    }

    /// The value of an integer's bits, with its sign if it has one.
    pub(crate) fn extend(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }

    /// The least and the greatest value of an integer type.
    pub(crate) fn limits(self) -> [i128; 2] {
        let most = (1 << (self.bits() - u32::from(self.is_signed()))) - 1;
        [if self.is_signed() { !most } else { 0 }, most]
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Its name in Rust.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }

    /// The value that these bytes start with.
    pub(crate) fn read(self, bytes: &[u8]) -> u64 {
        let bits = bytes[..self.size()].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        if self == Self::Bool { (bits != 0).into() } else { bits }
    }

    pub(crate) fn write(self, bits: u64, bytes: &mut [u8]) {
        bytes[..self.size()].copy_from_slice(&bits.to_le_bytes()[..self.size()]);
    }

    /// The low bits of `bits` that make a value of this type.
    pub(crate) fn truncate(self, bits: u64) -> u64 {
        if self == Self::Bool { bits & 1 } else { bits & (u64::MAX >> (64 - self.bits())) }
    }
}
