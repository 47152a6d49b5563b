//! Memories, addresses in them, and who may touch what.

use std::sync::Arc;

use super::{Operand, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct MemoryId(pub(crate) usize);

impl MemoryId {
    pub(crate) const ARGUMENTS: Self = Self(0);
}

/// What a kernel does with a vector that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Item,
    ItemMut,
    Row,
    RowMut,
    Table,
    Atomics,
    /// A table that any lane may read and write. Whoever declares one promises that they do not race.
    Cells,
    /// A table with a shape.
    Shaped,
    /// A view that is cut into a tile for each item.
    Tiles,
    TilesMut,
}

impl Role {
    pub(crate) fn is_item(self) -> bool {
        matches!(self, Self::Item | Self::ItemMut)
    }

    pub(crate) fn is_row(self) -> bool {
        matches!(self, Self::Row | Self::RowMut)
    }

    pub(crate) fn is_written(self) -> bool {
        matches!(self, Self::ItemMut | Self::RowMut | Self::Atomics | Self::Cells | Self::TilesMut)
    }

    pub(crate) fn is_tiled(self) -> bool {
        matches!(self, Self::Tiles | Self::TilesMut)
    }

    /// How many words the launch derives for it, if it has so many axes. The first is the bytes to skip. An item then has a
    /// stride in bytes for each axis, a table its length, and rows their width and their stride in elements. Anything else has
    /// its shape, and then its strides in bytes.
    pub(crate) fn extents(self, rank: usize) -> usize {
        match self {
            Self::Item | Self::ItemMut => 1 + rank,
            Self::Table | Self::Atomics | Self::Cells => 2,
            Self::Row | Self::RowMut => 3,
            Self::Shaped | Self::Tiles | Self::TilesMut => 1 + 2 * rank,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// A vector's buffer.
    Global(Role),
    /// The launch's values and extents.
    Arguments,
    Constant(Arc<[u8]>),
    /// Each lane has its own.
    Private,
    /// The lanes of a work-group share it. OpenCL calls this local memory.
    Shared,
}

impl Space {
    /// Whether it stays the same for the whole launch.
    pub(crate) fn is_read_only(&self) -> bool {
        match self {
            Self::Global(role) => !role.is_written(),
            Self::Arguments | Self::Constant(_) => true,
            Self::Private | Self::Shared => false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    pub(crate) name: &'static str,
    pub(crate) space: Space,
    /// In bytes. That of a buffer is not known, and is 0 here.
    pub(crate) size: usize,
    pub(crate) alignment: usize,
    /// The number of the group's closure whose variable it is, or 0.
    pub(crate) closure: usize,
    /// Whether it has a tile in it, which is not counted among the kernel's arrays.
    pub(crate) has_tile: bool,
    /// Whether it has nothing else.
    pub(crate) is_one_tile: bool,
    /// Whether `unsafe` code has declared it, and answers for its indices.
    pub(crate) is_unchecked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Load,
    Store,
    Atomic,
}

impl Memory {
    pub(crate) fn new(name: &'static str, space: Space, size: usize, alignment: usize) -> Self {
        Self { name, space, size, alignment, closure: 0, has_tile: false, is_one_tile: false, is_unchecked: false }
    }

    /// The rule that keeps kernels free of races. `closure` is the number of the one that has the access, or 0. The error
    /// says what is wrong.
    pub(crate) fn permits(&self, access: Access, address: &Address, closure: usize) -> Result<(), &'static str> {
        let is_private = self.space == Space::Private && self.closure == closure;
        match (access, &self.space) {
            _ if self.closure != 0 && self.closure != closure => Err("a closure's variable is used outside it"),
            (Access::Atomic, Space::Global(Role::Atomics | Role::Cells)) => Ok(()),
            (Access::Atomic, Space::Private | Space::Shared) if address.is_own => Ok(()),
            (Access::Atomic, _) => Err("this is not an atomic"),
            (_, Space::Global(Role::Atomics)) => Err("an atomic is read or written plainly"),
            (Access::Load, _) | (Access::Store, Space::Global(Role::Cells)) => Ok(()),
            (Access::Store, space) if space.is_read_only() => {
                Err("a write goes to something other than a variable, or the item's own element or row")
            }
            (Access::Store, _) if closure == 0 || is_private || address.is_own => Ok(()),
            (Access::Store, _) => Err("a closure writes to what it captured"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    Known(MemoryId),
    /// The memory that this operand is the [tag](Operand::Tag) of. No target sees one.
    Tagged(Operand),
}

/// An element of a slice. The index and the length are `u64`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub(crate) index: Operand,
    /// In bytes.
    pub(crate) stride: usize,
    /// Every element below this exists, if it is known.
    pub(crate) len: Option<Operand>,
}

/// The byte at `start + displacement`, and `index * stride` further for its row and its element. All of that wraps in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) base: Base,
    pub(crate) start: Operand,
    /// In a tile. It stays apart, so that a pass can choose where rows lie. No target sees one.
    pub(crate) row: Option<Element>,
    pub(crate) element: Option<Element>,
    pub(crate) displacement: u64,
    /// What the address of `start` is known to be a multiple of.
    pub(crate) alignment: usize,
    /// The group's method chose it, as this round's own element or as a bin, so a closure may write there.
    pub(crate) is_own: bool,
    /// Unless this is true, a load gives zeros and a store does nothing.
    pub(crate) guard: Operand,
    pub(crate) origin: Option<Origin>,
}

impl Address {
    pub(crate) fn new(base: Base, start: Operand, alignment: usize) -> Self {
        Self {
            base,
            start,
            row: None,
            element: None,
            displacement: 0,
            alignment,
            is_own: false,
            guard: Operand::TRUE,
            origin: None,
        }
    }

    /// The first byte of a memory.
    pub(crate) fn of(memory: MemoryId, alignment: usize) -> Self {
        Self::new(Base::Known(memory), Operand::u64(0), alignment)
    }

    pub(crate) fn memory(&self) -> Option<MemoryId> {
        if let Base::Known(memory) = self.base { Some(memory) } else { None }
    }

    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { displacement: self.displacement.wrapping_add(bytes as u64), ..self }
    }

    /// Its offset, if that is a constant.
    pub(crate) fn known_offset(&self) -> Option<u64> {
        self.start
            .bits()
            .filter(|_| self.element.or(self.row).is_none())
            .map(|start| start.wrapping_add(self.displacement))
    }

    /// What it is known to be a multiple of, before the displacement.
    pub(crate) fn base_alignment(&self) -> usize {
        1 << self.row.iter().chain(&self.element).fold(self.alignment, |all, own| all | own.stride).trailing_zeros()
    }

    /// Takes a constant start or index into the displacement.
    pub(crate) fn settle(&mut self) {
        if let Some(Element { index: Operand::Constant(_, index), stride, .. }) = self.element {
            (self.element, self.displacement) =
                (None, self.displacement.wrapping_add(index.wrapping_mul(stride as u64)));
        }
        if let Operand::Constant(_, start @ 1..) = self.start {
            self.alignment = self.alignment.min(1 << start.trailing_zeros().min(12));
            (self.start, self.displacement) = (Operand::u64(0), self.displacement.wrapping_add(start));
        }
    }

    pub(crate) fn operands_mut(&mut self, visit: &mut impl FnMut(&mut Operand)) {
        if let Base::Tagged(tag) = &mut self.base {
            visit(tag);
        }
        visit(&mut self.start);
        visit(&mut self.guard);
        for Element { index, len, .. } in self.row.iter_mut().chain(&mut self.element) {
            visit(index);
            len.iter_mut().for_each(&mut *visit);
        }
    }
}
