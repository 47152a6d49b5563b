//! Tiles. Each operation on one is a [closure](super::group) for each place in it, so the rules for those keep it free of races.

use xpu_core::Result;

use super::{
    Datum, Id, Place, Recorder, Slice, Stride, Type,
    group::{Job, Sink},
    misuse, require,
    shapes::View,
    storable,
};
use crate::ir::{Address, Element, Operand, Operation::*, Patch, Role, Scalar, Site, TensorMap, Tiling, Window};

/// A tile's element and shape.
fn parts_of(ty: &Type) -> Result<(&Type, [usize; 2])> {
    if let Type::Tile(element, shape) = ty { Ok((element, *shape)) } else { Err(misuse("this is not a tile")) }
}

/// The caller has made sure that the place is inside the tile.
pub(super) fn element_at(tile: &Place, place: &[Operand]) -> Result<Place> {
    let (ty, [rows, columns]) = parts_of(&tile.ty)?;
    require(tile.address.row.or(tile.address.element).is_none(), "a tile lies in an array")?;
    let along = |index, len: usize, stride| (len > 1).then_some(Element { index, stride, len: None });
    let (row, element) = (along(place[0], rows, columns * ty.size()), along(place[1], columns, ty.size()));
    Ok(Place { ty: ty.clone(), address: Address { row, element, ..tile.address }, ..*tile })
}

impl Place {
    /// The same, as the element that a closure's round may write.
    pub(super) fn own(self) -> Self {
        Self { address: Address { is_own: true, ..self.address }, is_frozen: false, ..self }
    }
}

impl Recorder {
    pub(super) fn tile(&mut self, id: Id) -> Result<Place> {
        match self.datum(id).and_then(|datum| self.through_references(datum))? {
            Datum::Place(tile @ Place { ty: Type::Tile(..), .. }) => Ok(tile),
            _ => Err(misuse("this is not a tile")),
        }
    }

    /// Opens a closure whose result is stored in the tile, and gives its row and its column.
    fn open_tile_write(&mut self, tile: &Place, window: Option<Window>, outcome: Datum) -> Result<Vec<Operand>> {
        let (ty, shape) = parts_of(&tile.ty)?;
        let all = Slice { first: tile.part(0, ty), len: Operand::u64(shape[0] * shape[1]) };
        self.open_tile_closure(Tiling { shape, window, depth: None }, Job::Write(all, Some(tile.clone()), outcome))
    }

    /// Records a whole closure that sets each element of the tile.
    fn write_tile(
        &mut self,
        tile: &Place,
        window: Option<Window>,
        element: impl FnOnce(&mut Self, &[Operand]) -> Result<Datum>,
    ) -> Result<()> {
        let place = self.open_tile_write(tile, window, Datum::unit())?;
        let element = element(self, &place).map(|element| self.handle(element))?;
        self.close_closure(element, false).map(drop)
    }

    pub(super) fn copy_tile(&mut self, target: &Place, source: &Place) -> Result<()> {
        self.write_tile(target, None, |_, place| element_at(source, place).map(Datum::Place))
    }

    pub(super) fn filled_tile(&mut self, ty: &Type, element: Datum) -> Result<Datum> {
        let tile = self.allocate("", ty.clone())?;
        self.write_tile(&tile, None, |_, _| Ok(element)).map(|()| Datum::Place(Place { is_frozen: true, ..tile }))
    }

    /// Opens the closure that gives each element of a new tile, and gives its row and its column.
    pub(crate) fn open_tile(&mut self, ty: Type) -> Result<(Id, Id)> {
        let tile = Place { is_frozen: true, ..self.allocate("", ty)? };
        let place = self.open_tile_write(&tile, None, Datum::Place(tile.clone()))?;
        Ok((self.position_handle(place[0]), self.position_handle(place[1])))
    }

    /// The same for a tile that is changed, with the old element.
    pub(crate) fn open_tile_update(&mut self, tile: Id) -> Result<(Id, Id, Id)> {
        let tile = self.tile(tile)?;
        let place = self.open_tile_write(&tile, None, Datum::unit())?;
        let old = self.value_of(Datum::Place(element_at(&tile, &place)?.own()))?;
        Ok((self.position_handle(place[0]), self.position_handle(place[1]), self.handle(old)))
    }

    pub(crate) fn tile_element(&mut self, tile: Id, row: Id, column: Id) -> Result<Id> {
        let (tile, place) = (self.tile(tile)?, [self.position(row)?, self.position(column)?]);
        for (index, len) in place.into_iter().zip(parts_of(&tile.ty)?.1.map(Operand::u64)) {
            let is_inside = self.program.apply(Lt, [index, len]);
            self.check_with(is_inside, Site::index(self.here()), &[index, len]);
        }
        element_at(&tile, &place).map(|element| self.handle(Datum::Place(element)))
    }

    /// Opens the operator that combines a tile's elements along an axis, or all of them. Gives its two operands.
    pub(crate) fn open_tile_reduce(&mut self, tile: Id, identity: Id, axis: Option<usize>) -> Result<(Id, Id)> {
        let tile = self.tile(tile)?;
        let (ty, shape) = parts_of(&tile.ty)?;
        let identity = self.scalars_of(ty, identity)?;
        let target = axis.map(|axis| {
            let shape = if axis == 0 { [1, shape[1]] } else { [shape[0], 1] };
            self.allocate("", Type::Tile(ty.clone().into(), shape))
                .map(|target| (axis.min(1), Place { is_frozen: true, ..target }))
        });
        let sink = target.transpose()?.map_or(Sink::Total, |(axis, target)| Sink::Along(axis, target));
        let place = self
            .open_tile_closure(Tiling { shape, window: None, depth: None }, Job::Values(ty.clone(), identity, sink))?;
        let element = element_at(&tile, &place).map(|element| self.handle(Datum::Place(element)))?;
        self.open_operator(element)
    }

    /// Adds the product of the two other tiles to the first.
    pub(crate) fn add_product(&mut self, sum: Id, left: Id, right: Id) -> Result<()> {
        let (sum, left, right) = (self.tile(sum)?, self.tile(left)?, self.tile(right)?);
        let ((element, shape), (factor, [rows, depth])) = (parts_of(&sum.ty)?, parts_of(&left.ty)?);
        let (&Type::Scalar(ty), &Type::Scalar(from)) = (element, factor) else {
            return Err(misuse("a product needs numbers"));
        };
        let are_alike = rows == shape[0] && parts_of(&right.ty)? == (factor, [depth, shape[1]]);
        let widens = ty.size() >= from.size().max(4) && ty.is_float() == from.is_float() && from != Scalar::Bool;
        require(are_alike && widens, "a product's tiles do not fit each other")?;
        let all = Slice { first: sum.part(0, element), len: Operand::u64(shape[0] * shape[1]) };
        let place = self.open_tile_closure(
            Tiling { shape, window: None, depth: Some(depth) },
            Job::Write(all, Some(sum.clone()), Datum::unit()),
        )?;
        let mut values = Vec::new();
        for element in [
            element_at(&left, &[place[0], place[2]])?,
            element_at(&right, &[place[2], place[1]])?,
            element_at(&sum, &place)?.own(),
        ] {
            self.flatten(Datum::Place(element), &mut values)?;
        }
        let [left, right, old] = [0, 1, 2].map(|at| self.program.cast(values[at], ty));
        let new = self.program.multiply_add(left, right, old);
        let new = self.scalar_handle(new);
        self.close_closure(new, false).map(drop)
    }

    /// A view with at least two axes, and the indices of a tile's corner in it.
    fn with_rows(view: &View, mut corner: Vec<Operand>) -> (View, Vec<Operand>) {
        let mut view = view.clone();
        if corner.len() == 1 {
            [(&mut view.shape, 1), (&mut view.strides, 0), (&mut corner, 0)]
                .into_iter()
                .for_each(|(list, first)| list.insert(0, Operand::u64(first)));
        }
        (view, corner)
    }

    /// A corner may lie anywhere, and one before the view's start has wrapped.
    fn window(&mut self, view: &View, corner: &[Operand], shape: [usize; 2]) -> Window {
        let (program, mut is_whole) = (&mut self.program, Operand::TRUE);
        for (axis, (&start, &len)) in corner.iter().zip(&view.shape).enumerate() {
            let needed = (axis + 2).checked_sub(corner.len()).map_or(1, |own| shape[own]);
            let (starts_inside, rest) = (program.apply(Lt, [start, len]), program.apply(Sub, [len, start]));
            let fits = if needed == 1 { Operand::TRUE } else { program.apply(Le, [Operand::u64(needed), rest]) };
            is_whole = [starts_inside, fits].into_iter().fold(is_whole, |all, holds| program.apply(And, [all, holds]));
        }
        Window { is_whole, is_transposed: view.stride == Stride::Transposed, is_stored: false, patch: None }
    }

    /// Whether a place along one axis of a tile lies in the view, whose axis is so long. Only a subtraction and a comparison of 32
    /// bits differ from place to place.
    fn is_inside(&mut self, [start, len]: [Operand; 2], size: usize, place: Operand) -> Operand {
        let (program, zero) = (&mut self.program, Operand::u64(0));
        let (starts_inside, before) = (program.apply(Lt, [start, len]), program.apply(Neg, [start]));
        let before = program.apply_constant(Min, before, size);
        let skipped = program.apply(Select, [starts_inside, zero, before]);
        let first = program.apply(Add, [start, skipped]);
        let end = program.apply(Max, [len, first]);
        let rest = program.apply(Sub, [end, first]);
        let count = program.apply_constant(Min, rest, size);
        let [place, skipped, count] = [place, skipped, count].map(|number| program.cast(number, Scalar::U32));
        let back = program.apply(Neg, [skipped]);
        let own = program.apply(Add, [place, back]);
        program.apply(Lt, [own, count])
    }

    /// The view's element for a place in a tile of this shape, with a guard that holds if it exists.
    fn guarded(
        &mut self,
        view: &View,
        corner: &[Operand],
        (shape, window): ([usize; 2], Window),
        place: &[Operand],
    ) -> Place {
        let (mut indices, mut exists) = (corner.to_vec(), Operand::TRUE);
        for (axis, (index, &len)) in indices.iter_mut().zip(&view.shape).enumerate() {
            let own = (axis + 2).checked_sub(corner.len()).filter(|&own| shape[own] > 1);
            let is_inside = match own {
                Some(own) => self.is_inside([*index, len], shape[own], place[own]),
                None => self.program.apply(Lt, [*index, len]),
            };
            *index = own.map_or(*index, |own| self.program.apply(Add, [*index, place[own]]));
            exists = self.program.apply(And, [exists, is_inside]);
        }
        let (guard, element) =
            (self.program.apply(Or, [window.is_whole, exists]), self.element_of(view, &indices, None));
        Place { address: Address { guard, ..element.address }, ..element }
    }

    /// The patch of a tile whose corner is a multiple of its shape, if the view's lines are contiguous and aligned.
    fn patch(&mut self, view: &View, corner: &[Operand], shape: [usize; 2]) -> Option<Patch> {
        let (outer, along) = (corner.len() - 2, usize::from(view.stride != Stride::Transposed));
        let has_lines = matches!(view.stride, Stride::Unit | Stride::Transposed) && view.first.address.alignment >= 16;
        let is_fit = has_lines && (shape[along] * view.first.ty.size()).is_multiple_of(16);
        let (memory, first) =
            (view.first.address.memory().filter(|_| is_fit)?, self.element_of(view, corner, None).address);
        let program = &mut self.program;
        let [mut lines, len] = [1 - along, along].map(|axis| {
            let end = program.apply(Max, [view.shape[outer + axis], corner[outer + axis]]);
            let rest = program.apply(Sub, [end, corner[outer + axis]]);
            let count = program.apply_constant(Min, rest, shape[axis]);
            program.cast(count, Scalar::U32)
        });
        for (&index, &len) in corner.iter().zip(&view.shape).take(outer) {
            let is_inside = program.apply(Lt, [index, len]);
            lines = program.apply(Select, [is_inside, lines, Operand::u32(0)]);
        }
        let mut axes = TensorMap::axes(along == 0, corner.len());
        // A view with a map is shorter than this.
        let mut next = || {
            axes.next().map_or(Operand::u32(0), |axis| {
                let index = program.apply_constant(Min, corner[axis], 1 << 30);
                program.cast(index, Scalar::U32)
            })
        };
        let corner = view.can_be_mapped.then(|| std::array::from_fn(|_| next()));
        Some(Patch { memory, extents: [program.offset(first), view.strides[outer + 1 - along], lines, len], corner })
    }

    /// With no padding of its own, the corner is a multiple of the tile's shape, and the padding is zeros.
    fn load_window(&mut self, view: &View, corner: Vec<Operand>, ty: Type, padding: Option<Datum>) -> Result<Place> {
        let ((view, corner), tile, mut paddings) = (Self::with_rows(view, corner), self.allocate("", ty)?, Vec::new());
        let (element, shape) = parts_of(&tile.ty)?;
        let patch = (padding.is_none() && view.first.is_frozen).then(|| self.patch(&view, &corner, shape)).flatten();
        let padding = padding.map_or_else(|| self.zeros(element), Ok)?;
        require(*element == view.first.ty && self.type_of(&padding)? == *element, "a value has the wrong type")?;
        self.flatten(padding, &mut paddings)?;
        let window = Window { patch, ..self.window(&view, &corner, shape) };
        self.write_tile(&tile, Some(window), |recorder, place| {
            let (found, mut scalars) = (recorder.guarded(&view, &corner, (shape, window), place), Vec::new());
            let guard = found.address.guard;
            recorder.flatten(Datum::Place(found), &mut scalars)?;
            // A load gives zeros where its guard does not hold.
            for (scalar, padding) in scalars.iter_mut().zip(paddings).filter(|(_, padding)| padding.bits() != Some(0)) {
                *scalar = recorder.program.apply(Select, [guard, *scalar, padding]);
            }
            recorder.assemble(view.first.ty.clone(), scalars)
        })?;
        Ok(tile)
    }

    /// The tile whose first element is the table's at these indices, with `padding` wherever that has none.
    pub(crate) fn load_tile_at(&mut self, table: Id, corner: Id, padding: Id, ty: Type) -> Result<Id> {
        let (view, padding) = (self.view(table)?, self.value(padding)?);
        let tile = self.indices(&view, corner).and_then(|corner| self.load_window(&view, corner, ty, Some(padding)))?;
        Ok(self.handle(Datum::Place(Place { is_frozen: true, ..tile })))
    }

    /// The tile of these numbers, when the table is cut into such tiles.
    pub(crate) fn load_tile(&mut self, table: Id, numbers: Id, ty: Type) -> Result<Id> {
        let (view, shape) = (self.view(table)?, storable(&ty).and(parts_of(&ty))?.1);
        let mut corner = self.indices(&view, numbers)?;
        for (index, len) in corner.iter_mut().rev().zip(shape.into_iter().rev()) {
            // No view is that long, so a number that would wrap gives a tile that lies outside.
            let number = self.program.apply_constant(Min, *index, (usize::MAX >> 1) / len + 1);
            *index = self.program.apply_constant(Mul, number, len);
        }
        let tile = self.load_window(&view, corner, ty, None)?;
        Ok(self.handle(Datum::Place(Place { is_frozen: true, ..tile })))
    }

    /// Where this item's tile starts. Those of two items have no element in common.
    fn own_corner(&mut self, shape: [usize; 2]) -> Vec<Operand> {
        let mut corner = self.coordinates();
        for (index, len) in corner.iter_mut().rev().zip(shape.into_iter().rev()) {
            *index = self.program.apply_constant(Mul, *index, len);
        }
        corner
    }

    /// Adds a parameter that is cut into tiles of this type, and gives a reference to the item's own.
    pub(crate) fn tile_parameter(&mut self, name: &'static str, is_written: bool, ty: Type) -> Result<Id> {
        require(self.open.len() == 1, "a tile's parameter is declared in a block")?;
        let ((element, shape), role) = (parts_of(&ty)?, if is_written { Role::TilesMut } else { Role::Tiles });
        storable(&ty)?;
        let (view, corner) =
            (self.view_parameter(name, role, self.variant.rank, element.clone())?, self.own_corner(shape));
        self.program.parameters.last_mut().into_iter().for_each(|parameter| parameter.tile = shape);
        let tile = Place { is_frozen: !is_written, ..self.load_window(&view, corner, ty, None)? };
        self.outputs.extend(is_written.then(|| (tile.clone(), view)));
        let tile = self.handle(Datum::Place(tile));
        self.borrow(tile)
    }

    pub(super) fn store_outputs(&mut self) -> Result<()> {
        for (tile, view) in std::mem::take(&mut self.outputs) {
            let shape = parts_of(&tile.ty)?.1;
            let (view, corner) = Self::with_rows(&view, self.own_corner(shape));
            let window = Window {
                is_stored: true,
                patch: self.patch(&view, &corner, shape),
                ..self.window(&view, &corner, shape)
            };
            let place = self
                .open_tile_closure(Tiling { shape, window: Some(window), depth: None }, Job::Repeat(Datum::unit()))?;
            let (target, value) = (
                self.guarded(&view, &corner, (shape, window), &place).own(),
                self.value_of(Datum::Place(element_at(&tile, &place)?))?,
            );
            self.store(&target, value).and_then(|()| self.close_closure(Id::UNIT, false))?;
        }
        Ok(())
    }
}
