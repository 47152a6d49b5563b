//! What a type's name stands for: a built-in type or a struct, with its size and alignment.

use std::fmt;

use super::types::Builtin;

/// A type as the compiler lays it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The scalar or vector that it is. `None` for a struct, a union or an array.
    pub(crate) builtin: Option<Builtin>,
    /// `None` for a struct that is too large for the compiler's answer to carry.
    pub(crate) size: Option<usize>,
    /// A power of two. A typedef may set another than its type has by itself.
    pub(crate) alignment: usize,
}

impl Layout {
    pub(crate) fn of(builtin: Builtin) -> Self {
        Self { builtin: Some(builtin), size: Some(builtin.size()), alignment: builtin.size() }
    }

    /// Reads what `Display` wrote: `float4 @16` for a built-in type and its alignment, or `32 @16` for a struct's
    /// size and its alignment. Stored binaries hold this text.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (what, alignment) = text.split_once(" @")?;
        let alignment = alignment.parse().ok().filter(|bytes: &usize| bytes.is_power_of_two())?;
        Some(match Builtin::parse(what) {
            Some(builtin) => Self { alignment, ..Self::of(builtin) },
            None => Self { builtin: None, size: Some(what.parse().ok()?).filter(|&size| size > 0), alignment },
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.builtin.and_then(Builtin::name) {
            Some(name) => write!(f, "{name} @{}", self.alignment),
            None => write!(f, "{} @{}", self.size.unwrap_or(0), self.alignment),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_reads_back_as_written() {
        let structs = [Some(32), None].map(|size| Layout { builtin: None, size, alignment: 16 });
        for layout in Builtin::all().map(|builtin| Layout { alignment: 1, ..Layout::of(builtin) }).chain(structs) {
            assert_eq!(Layout::parse(&layout.to_string()), Some(layout));
        }
        for text in ["?", "float", "float @0", "float @3", "Body @16"] {
            assert_eq!(Layout::parse(text), None, "{text}");
        }
    }
}
