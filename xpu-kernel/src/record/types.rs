//! The types of Rust's values, as far as the recorder must know them.

use std::{cell::RefCell, ops::Range, sync::Arc};

use crate::ir::Scalar;

/// Users' code supplies these, so the recorder checks each before it relies on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// A number or a `bool`.
    Scalar(Scalar),
    /// An element and a length.
    Array(Arc<Type>, usize),
    /// An element, and the numbers of rows and of columns. Only closures that lanes share out write one.
    Tile(Arc<Type>, [usize; 2]),
    /// A struct, a tuple or an enum.
    Struct(Arc<Struct>),
    /// A reference to one of these. In a variable it is its memory's tag, and then an offset.
    Reference(Arc<Type>),
    /// A reference to a slice of these, which has its length too.
    Slice(Arc<Type>),
    /// Something that no device can hold, with the reason.
    Impossible(&'static str),
}

/// An enum is a struct of its variant's number and of all variants' fields. They do not overlap, so the bytes of a
/// reference are never anything else.
#[derive(Debug, PartialEq, Eq)]
pub struct Struct {
    pub(super) fields: Vec<Field>,
    /// Each one's name and fields.
    pub(super) variants: Vec<(&'static str, Range<usize>)>,
    size: usize,
    alignment: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) offset: usize,
    pub(super) ty: Type,
}

/// Fields, each with its name.
type Fields<'a> = &'a [(&'static str, Type)];

/// The name of a field that has a number.
pub(super) fn position_name(number: usize) -> &'static str {
    const NAMES: &str = "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31";
    NAMES.split(' ').nth(number).unwrap_or_default()
}

impl Struct {
    /// Lays the fields out as C does.
    fn new(named: Fields<'_>, variants: Vec<(&'static str, Range<usize>)>) -> Self {
        let aligned = |bytes: usize, alignment| bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        let (mut end, mut fields) = (0, Vec::new());
        for (name, ty) in named.iter().cloned() {
            let offset = aligned(end, ty.alignment());
            end = offset.saturating_add(ty.size());
            fields.push(Field { name, offset, ty });
        }
        let alignment = named.iter().map(|(_, ty)| ty.alignment()).max().unwrap_or(1);
        Self { fields, variants, size: aligned(end, alignment), alignment }
    }
}

impl Type {
    pub(crate) const BOOL: Self = Self::Scalar(Scalar::Bool);
    pub(crate) const USIZE: Self = Self::Scalar(Scalar::USIZE);

    /// A struct whose layout is ours to choose.
    pub fn structure(fields: Fields<'_>) -> Self {
        Self::Struct(Struct::new(fields, Vec::new()).into())
    }

    /// A struct that lies in memory as Rust has laid it out, with its fields at these offsets.
    pub fn data(fields: Fields<'_>, offsets: &[usize], size: usize, alignment: usize) -> Self {
        let ours = Struct::new(fields, Vec::new());
        let is_placed = ours.fields.iter().map(|field| &field.offset).eq(offsets) && ours.size == size;
        if !(is_placed && alignment.is_power_of_two() && alignment >= ours.alignment && size.is_multiple_of(alignment))
        {
            return Self::Impossible("a struct's fields are not where C puts them; use #[repr(C)], without `packed`");
        }
        Self::Struct(Struct { alignment, ..ours }.into())
    }

    /// An enum of these variants.
    pub fn enumeration(variants: &[(&'static str, Fields<'_>)]) -> Self {
        let (mut fields, mut ranges) = (vec![("variant", Self::Scalar(Scalar::U32))], Vec::new());
        for (name, own) in variants {
            ranges.push((*name, fields.len()..fields.len() + own.len()));
            fields.extend_from_slice(own);
        }
        Self::Struct(Struct::new(&fields, ranges).into())
    }

    pub(crate) fn tuple(fields: impl IntoIterator<Item = Self>) -> Self {
        Self::structure(&Vec::from_iter(fields.into_iter().enumerate().map(|(at, ty)| (position_name(at), ty))))
    }

    /// The type that `describe` gives, unless that has to describe the type of this name again.
    pub(crate) fn unless_recursive(name: &'static str, describe: fn() -> Self) -> Self {
        thread_local!(static OPEN: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });
        if OPEN.with_borrow(|open| open.contains(&name)) {
            return Self::Impossible("a type refers to itself; keep its values in a table, and refer to them by index");
        }
        OPEN.with_borrow_mut(|open| open.push(name));
        let ty = describe();
        OPEN.with_borrow_mut(Vec::pop);
        ty
    }

    /// The `u32`s that it takes to hold each of its scalars apart.
    pub(crate) fn words(&self) -> usize {
        self.scalars().iter().map(|(_, ty)| ty.size().div_ceil(4)).sum()
    }

    pub(crate) fn alignment(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, _) | Self::Tile(element, _) => element.alignment(),
            Self::Struct(shape) => shape.alignment,
            Self::Reference(_) | Self::Slice(_) | Self::Impossible(_) => 8,
        }
    }

    /// Its bytes, or `usize::MAX` if they overflow.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, len) => element.size().saturating_mul(*len),
            Self::Tile(element, [rows, columns]) => element.size().saturating_mul(*rows).saturating_mul(*columns),
            Self::Struct(shape) => shape.size,
            Self::Reference(_) => 16,
            Self::Slice(_) => 24,
            Self::Impossible(_) => 0,
        }
    }

    /// Its first part at any depth, or itself, for which `test` gives something.
    fn find<T>(&self, test: &impl Fn(&Self) -> Option<T>) -> Option<T> {
        test(self).or_else(|| match self {
            Self::Array(inner, _) | Self::Tile(inner, _) | Self::Reference(inner) | Self::Slice(inner) => {
                inner.find(test)
            }
            Self::Struct(shape) => shape.fields.iter().find_map(|field| field.ty.find(test)),
            Self::Scalar(_) | Self::Impossible(_) => None,
        })
    }

    /// Whether any bytes make a value of it. A reference can only come from a borrow.
    pub(super) fn is_plain(&self) -> bool {
        self.find(&|ty| matches!(ty, Self::Reference(_) | Self::Slice(_) | Self::Tile(..)).then_some(())).is_none()
    }

    pub(super) fn has_tile(&self) -> bool {
        match self {
            Self::Array(element, _) => element.has_tile(),
            Self::Struct(shape) => shape.fields.iter().any(|field| field.ty.has_tile()),
            other => matches!(other, Self::Tile(..)),
        }
    }

    /// Why a device cannot hold it, if it cannot.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        self.find(&|ty| match ty {
            Self::Impossible(reason) => Some(*reason),
            Self::Tile(element, _) if ty.size() == 0 || !element.is_plain() => {
                Some("a tile needs a row and a column of plain values")
            }
            Self::Array(element, _) if element.has_tile() => Some("an array cannot hold tiles; give each a variable"),
            Self::Array(_, len) if *len > 1 << 30 => Some("a type has more than 2^30 elements or bytes"),
            _ => (ty.size() > 1 << 30).then_some("a type has more than 2^30 bytes"),
        })
    }

    /// The offset and the type of each scalar in a plain type.
    pub(crate) fn scalars(&self) -> Vec<(usize, Scalar)> {
        let at = |offset: usize, ty: &Self| ty.scalars().into_iter().map(move |(own, scalar)| (offset + own, scalar));
        match self {
            Self::Scalar(scalar) => vec![(0, *scalar)],
            Self::Array(element, len) if element.size() > 0 => {
                (0..*len).flat_map(|number| at(number * element.size(), element)).collect()
            }
            Self::Struct(shape) => shape.fields.iter().flat_map(|field| at(field.offset, &field.ty)).collect(),
            _ => Vec::new(),
        }
    }
}
