//! Views with a shape, as items and as tables.

use std::rc::Rc;

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Type, misuse, require};
use crate::ir::{Address, Base, MAX_AXES, MemoryId, Operand, Operation::*, Parameter, Role, Scalar, Site, TensorMap};

/// What a launch knows of its arguments, that the kernel is built for. A kernel has a few of these at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variant {
    /// The number of axes that its items have, or 0 if they are plain.
    pub(crate) rank: usize,
    /// Four bits for each of the first arguments that are memory.
    memories: u128,
    /// The lanes in a sub-group that a kernel for lanes may count on, if that has any.
    pub(super) sub_group: Option<SubGroup>,
}

/// The sub-groups of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubGroup {
    pub(crate) width: u8,
    /// Whether the device is NVIDIA's, on which a work-group that has started is sure to make progress.
    pub(crate) can_wait: bool,
}

/// How a view's last axis lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stride {
    Any,
    /// Its elements are side by side.
    Unit,
    Zero,
    /// Those of the axis before it are.
    Transposed,
}

impl Stride {
    /// A table has no stride, so its place in a variant says whether one in an `Option` is there.
    #[inline]
    pub(crate) fn of_option(is_present: Option<bool>) -> Self {
        is_present.map_or(Self::Any, |is_present| if is_present { Self::Unit } else { Self::Zero })
    }
}

impl Variant {
    pub(crate) fn of_rank(rank: usize) -> Self {
        Self { rank, ..Self::default() }
    }

    /// Views have contiguous rows, which are aligned.
    pub(crate) fn typical(rank: usize) -> Self {
        Self { rank, memories: u128::MAX / 15 * (Stride::Unit as u128 | 12), sub_group: None }
    }

    pub(crate) fn with_sub_group(self, sub_group: Option<SubGroup>) -> Self {
        Self { sub_group, ..self }
    }

    /// Says that a view has elements, no negative stride, and no length or stride that a tensor map cannot hold.
    #[inline]
    pub(crate) fn allow_map(&mut self, memory: usize) {
        self.memories |= 8u128.checked_shl(4 * memory as u32).unwrap_or(0);
    }

    /// Says how the memory of this number lies. A view with a shape is aligned if its start and its other strides are multiples of
    /// 16 bytes. Anything else is if its start is a multiple of that, or, unless the kernel is for lanes, of the greatest power of two in its elements' size.
    #[inline]
    pub(crate) fn describe(&mut self, memory: usize, stride: Stride, is_aligned: bool) {
        if memory < 32 {
            self.memories |= (stride as u128 | u128::from(is_aligned) << 2) << (4 * memory);
        }
    }
}

/// A view's first element, with its shape and its strides in bytes. All are `u64`s.
#[derive(Clone)]
pub(super) struct View {
    pub(super) first: Place,
    pub(super) shape: Vec<Operand>,
    pub(super) strides: Vec<Operand>,
    pub(super) stride: Stride,
    pub(super) can_be_mapped: bool,
}

impl Recorder {
    /// What the variant says of the next argument that is memory.
    pub(super) fn next_memory(&mut self) -> (Stride, bool) {
        self.memories += 1;
        self.last_memory()
    }

    /// Whether the last argument, a table in an `Option`, is there, if the variant says.
    pub(crate) fn is_present(&self) -> Option<bool> {
        [true, false].into_iter().find(|&is_present| Stride::of_option(Some(is_present)) == self.last_memory().0)
    }

    fn last_memory(&self) -> (Stride, bool) {
        let bits = self.variant.memories.checked_shr(4 * self.memories.saturating_sub(1) as u32).unwrap_or(0);
        ([Stride::Any, Stride::Unit, Stride::Zero, Stride::Transposed][bits as usize & 3], bits & 4 != 0)
    }

    /// The element at these indices. The caller has made sure that it exists, or guards the access.
    pub(super) fn element_of(&mut self, view: &View, indices: &[Operand], len: Option<Operand>) -> Place {
        let (program, mut address, size) = (&mut self.program, view.first.address, view.first.ty.size());
        let is_unit = |axis: usize| view.strides[axis] == Operand::u64(size);
        let unit = (0..indices.len()).rfind(|&axis| is_unit(axis));
        for axis in (0..indices.len()).filter(|&axis| Some(axis) != unit) {
            let offset = program.apply(Mul, [indices[axis], view.strides[axis]]);
            address.start = program.apply(Add, [address.start, offset]);
        }
        Place {
            address: unit.map_or(address, |axis| program.element(address, indices[axis], size, len)),
            ..view.first.clone()
        }
    }

    /// Takes the parameter's strides from the last of its extents, and its shape from those before them, if it has one.
    fn view_of(&mut self, parameter: Parameter, ty: Type, stride: Stride, alignment: usize) -> View {
        let (memory, role) = parameter.memory.unwrap_or((MemoryId::ARGUMENTS, Role::Shaped));
        let (rank, words) = (parameter.rank, 0..role.extents(parameter.rank));
        let mut shape = Vec::from_iter(words.map(|word| self.program.argument(parameter.offset + 8 * word)));
        let (address, mut strides) =
            (Address::new(Base::Known(memory), shape.remove(0), alignment), shape.split_off(shape.len() - rank));
        match (stride, &mut strides[..]) {
            (Stride::Unit, [.., known]) | (Stride::Transposed, [.., known, _]) => *known = Operand::u64(ty.size()),
            (Stride::Zero, [.., known]) => *known = Operand::u64(0),
            _ => {}
        }
        View {
            first: Place { ty, address, is_frozen: !role.is_written() },
            shape,
            strides,
            stride,
            can_be_mapped: false,
        }
    }

    pub(super) fn shaped_item(&mut self, parameter: Parameter, ty: Type, stride: Stride, alignment: usize) -> Datum {
        let view =
            self.view_of(parameter, ty, if stride == Stride::Transposed { Stride::Any } else { stride }, alignment);
        let (coordinates, width) = (self.coordinates(), self.program.extent(parameter.rank - 1));
        Datum::Place(self.element_of(&view, &coordinates, Some(width)))
    }

    pub(super) fn coordinates(&self) -> Vec<Operand> {
        self.program.coordinates.iter().copied().map(Operand::Var).collect()
    }

    /// An array of these `u64`s, as `usize`s.
    fn positions(&mut self, numbers: &[Operand]) -> Result<Id> {
        let handles = Vec::from_iter(numbers.iter().map(|&number| self.position_handle(number)));
        self.array(&handles)
    }

    pub(crate) fn item_coordinates(&mut self, rank: usize) -> Result<Id> {
        require(rank == self.variant.rank, "an index has another number of axes than the items")?;
        self.positions(&self.coordinates())
    }

    pub(super) fn view_parameter(&mut self, name: &'static str, role: Role, rank: usize, ty: Type) -> Result<View> {
        require((1..=MAX_AXES).contains(&rank), "a view has no axis, or too many")?;
        let (parameter, (stride, is_aligned)) = (self.add_parameter(name, Some(role), rank, &ty)?, self.next_memory());
        let alignment = if is_aligned { ty.alignment().max(16) } else { ty.alignment() };
        let can_be_mapped =
            self.variant.memories.checked_shr(4 * self.memories as u32 - 1).is_some_and(|bits| bits & 1 != 0);
        Ok(View {
            can_be_mapped: can_be_mapped && (2..=TensorMap::MAX_AXES).contains(&rank),
            ..self.view_of(parameter, ty, stride, alignment)
        })
    }

    /// Adds a parameter that is a table with so many axes.
    pub(crate) fn shaped_table(&mut self, name: &'static str, rank: usize, ty: Type) -> Result<Id> {
        let view = self.view_parameter(name, Role::Shaped, rank, ty)?;
        Ok(self.handle(Datum::Opaque(Rc::new(view)).reference()))
    }

    pub(super) fn view(&mut self, table: Id) -> Result<Rc<View>> {
        let table =
            self.datum(table).and_then(|table| self.through_references(table)).map(|table| self.handle(table))?;
        self.kept(table)
    }

    pub(crate) fn view_shape(&mut self, table: Id) -> Result<Id> {
        self.view(table).and_then(|view| self.positions(&view.shape))
    }

    /// The integers of an array that has one for each axis of the view, as `u64`s.
    pub(super) fn indices(&mut self, view: &View, indices: Id) -> Result<Vec<Operand>> {
        let (indices, mut scalars) = (self.datum(indices)?, Vec::new());
        self.flatten(indices, &mut scalars)?;
        if scalars.len() != view.shape.len() || !scalars.iter().all(|&index| self.program.type_of(index).is_integer()) {
            return Err(misuse("a view needs an integer for each axis"));
        }
        Ok(scalars.into_iter().map(|index| self.program.cast(index, Scalar::U64)).collect())
    }

    pub(crate) fn view_element(&mut self, table: Id, indices: Id) -> Result<Id> {
        let view = self.view(table)?;
        let indices = self.indices(&view, indices)?;
        for (&index, &len) in indices.iter().zip(&view.shape) {
            let is_inside = self.program.apply(Lt, [index, len]);
            self.check_with(is_inside, Site::index(self.here()), &[index, len]);
        }
        let element = self.element_of(&view, &indices, None);
        Ok(self.handle(Datum::Place(element)))
    }
}
