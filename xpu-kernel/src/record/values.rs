//! Values: how they are made, read from memory and written to it.

use xpu_core::Result;

use super::{Datum, Id, MAX_PRIVATE_BYTES, Place, Recorder, Slice, Type, misuse, require, storable, unsupported};
use crate::ir::{Access, Address, Base, Hint, Memory, MemoryId, Operand, Operation, Scalar, Space};

/// All the registers that a group may have on a large GPU.
const MAX_TILE_BYTES: usize = 256 << 10;
/// A copy or a fill of up to this many bytes needs no loop.
const MAX_UNROLLED_BYTES: usize = 64;

impl Place {
    /// The part of it that starts so many bytes in.
    pub(super) fn part(&self, offset: usize, ty: &Type) -> Self {
        Self { ty: ty.clone(), address: self.address.plus(offset), is_frozen: self.is_frozen }
    }
}

impl Recorder {
    pub(super) fn type_of(&self, datum: &Datum) -> Result<Type> {
        Ok(match datum {
            Datum::Scalar(operand) => Type::Scalar(self.program.type_of(*operand)),
            Datum::Parts(ty, _) | Datum::Place(Place { ty, .. }) => ty.clone(),
            Datum::Reference(target) => match &**target {
                Datum::Slice(slice) => Type::Slice(slice.first.ty.clone().into()),
                target => Type::Reference(self.type_of(target)?.into()),
            },
            Datum::Slice(_) => return Err(misuse("a slice is used as a value")),
            Datum::Opaque(_) => {
                return Err(unsupported(
                    "an iterator cannot be chosen in a branch, or kept in a tuple; use it where it is made",
                ));
            }
        })
    }

    /// New private memory, which the caller fills.
    pub(super) fn allocate(&mut self, name: &'static str, ty: Type) -> Result<Place> {
        storable(&ty)?;
        self.require_room_for(&ty)?;
        // An element of a tile, such as `[f32; 4]`, can then be one wide access.
        let alignment = match &ty {
            Type::Tile(element, _) => ty.alignment().max(1 << element.size().trailing_zeros().min(4)),
            _ => ty.alignment(),
        };
        let memory = Memory::new(name, Space::Private, ty.size(), alignment);
        let memory = self.program.new_memory(Memory {
            closure: self.closure_number(),
            has_tile: ty.has_tile(),
            is_one_tile: matches!(ty, Type::Tile(..)),
            ..memory
        });
        Ok(Place { address: Address::of(memory, alignment), ty, is_frozen: false })
    }

    fn require_room_for(&self, ty: &Type) -> Result<()> {
        let (bytes, most) = (ty.size(), if ty.has_tile() { MAX_TILE_BYTES } else { MAX_PRIVATE_BYTES });
        if bytes <= most {
            Ok(())
        } else {
            Err(unsupported(format!("a value takes {bytes} bytes, and the limit is {most}; pass a vector")))
        }
    }

    /// A copy of a value in new private memory.
    pub(super) fn spill(&mut self, name: &'static str, value: Datum) -> Result<Place> {
        let place = self.allocate(name, self.type_of(&value)?)?;
        self.store(&place, value).map(|()| place)
    }

    /// Refuses an access to known memory that could race. One through a stored reference is judged when that is resolved.
    pub(super) fn permit(&self, access: Access, address: &Address) -> Result<()> {
        let Some(memory) = address.memory() else { return Ok(()) };
        self.program.memory(memory).permits(access, address, self.closure_number()).map_err(misuse)
    }

    fn load_scalar(&mut self, ty: Scalar, address: Address) -> Result<Operand> {
        self.permit(Access::Load, &address)?;
        self.check_apart_from_target(address, ty.size());
        Ok(self.program.load(ty, address))
    }

    fn store_scalar(&mut self, address: Address, value: Operand) -> Result<()> {
        self.permit(Access::Store, &address).map(|()| self.program.store(address, value))
    }

    /// The present value of what may be a place, which later stores do not change.
    pub(super) fn value_of(&mut self, datum: Datum) -> Result<Datum> {
        let Datum::Place(place) = datum else { return Ok(datum) };
        let address = place.address;
        Ok(match &place.ty {
            Type::Scalar(ty) => Datum::Scalar(self.load_scalar(*ty, address)?),
            Type::Struct(shape) => {
                let fields =
                    shape.fields.iter().map(|field| self.value_of(Datum::Place(place.part(field.offset, &field.ty))));
                Datum::Parts(place.ty.clone(), fields.collect::<Result<_>>()?)
            }
            // A device needs no copy of what cannot change. The host form makes one, so it must still fit.
            Type::Array(..) | Type::Tile(..) if place.is_frozen => {
                self.require_room_for(&place.ty).map(|()| Datum::Place(place))?
            }
            Type::Array(..) | Type::Tile(..) => {
                Datum::Place(Place { is_frozen: true, ..self.spill("", Datum::Place(place))? })
            }
            Type::Reference(target) | Type::Slice(target) => {
                let (tag, start) =
                    (self.load_scalar(Scalar::U32, address)?, self.load_scalar(Scalar::U64, address.plus(8))?);
                let address = Address::new(Base::Tagged(tag), start, target.alignment());
                let first = Place { ty: (**target).clone(), address, is_frozen: false };
                match place.ty {
                    Type::Slice(_) => {
                        Datum::Slice(Slice { first, len: self.load_scalar(Scalar::U64, place.address.plus(16))? })
                    }
                    _ => Datum::Place(first),
                }
                .reference()
            }
            Type::Impossible(reason) => return Err(unsupported(*reason)),
        })
    }

    pub(super) fn value(&mut self, id: Id) -> Result<Datum> {
        self.datum(id).and_then(|datum| self.value_of(datum))
    }

    pub(super) fn operand(&mut self, id: Id) -> Result<Operand> {
        if let Datum::Scalar(operand) = self.value(id)? {
            Ok(operand)
        } else {
            Err(misuse("a value has the wrong type"))
        }
    }

    pub(super) fn operand_of(&mut self, ty: &Type, id: Id) -> Result<Operand> {
        let operand = self.operand(id)?;
        require(Type::Scalar(self.program.type_of(operand)) == *ty, "a value has the wrong type").map(|()| operand)
    }

    /// A `usize`, as a `u64`.
    pub(super) fn position(&mut self, id: Id) -> Result<Operand> {
        self.operand_of(&Type::USIZE, id).map(|position| self.program.cast(position, Scalar::U64))
    }

    pub(super) fn position_handle(&mut self, position: Operand) -> Id {
        let position = self.program.cast(position, Scalar::USIZE);
        self.scalar_handle(position)
    }

    /// The datum as one of this type, by Rust's coercions between references.
    pub(super) fn coerce(&mut self, mut datum: Datum, ty: &Type) -> Result<Datum> {
        while self.type_of(&datum)? != *ty {
            let target = self.target_of(datum).map_err(|_| misuse("a value has the wrong type"))?;
            datum = match (&target, ty) {
                (Datum::Place(Place { ty: Type::Array(..), .. }), Type::Slice(_)) => {
                    Datum::Slice(self.slice_of(target)?).reference()
                }
                _ if matches!(self.type_of(&target), Ok(Type::Reference(_) | Type::Slice(_))) => target,
                _ => return Err(misuse("a value has the wrong type")),
            };
        }
        Ok(datum)
    }

    pub(super) fn store(&mut self, target: &Place, value: Datum) -> Result<()> {
        match (&target.ty, self.coerce(value, &target.ty)?) {
            (Type::Tile(..), Datum::Place(source)) => self.copy_tile(target, &source),
            (Type::Array(..), source) => {
                let (target, source) = (self.slice_of(Datum::Place(target.clone()))?, self.slice_of(source)?);
                self.copy_elements(&target, &source)
            }
            (Type::Struct(shape), Datum::Place(source)) => shape.fields.iter().try_for_each(|field| {
                self.store(&target.part(field.offset, &field.ty), Datum::Place(source.part(field.offset, &field.ty)))
            }),
            (_, source @ Datum::Place(_)) => self.value_of(source).and_then(|value| self.store(target, value)),
            (_, Datum::Scalar(value)) => self.store_scalar(target.address, value),
            (Type::Struct(shape), Datum::Parts(_, parts)) => shape
                .fields
                .iter()
                .zip(parts)
                .try_for_each(|(field, part)| self.store(&target.part(field.offset, &field.ty), part)),
            (_, Datum::Reference(referent)) => {
                let address = match *referent {
                    Datum::Place(place) => place.address,
                    Datum::Slice(Slice { first, len }) => {
                        self.store_scalar(target.address.plus(16), len).map(|()| first.address)?
                    }
                    value => self.spill("", value)?.address,
                };
                let offset = self.program.offset(address);
                self.store_scalar(target.address, tag_of(&address))?;
                self.store_scalar(target.address.plus(8), offset)
            }
            _ => Err(misuse("a value has the wrong type")),
        }
    }

    /// Records `each` for every element of the slice, which it is given with its index.
    fn for_elements(
        &mut self,
        slice: &Slice,
        hint: Hint,
        each: impl Fn(&mut Self, Place, Operand) -> Result<()>,
    ) -> Result<()> {
        let round = |recorder: &mut Self, index| {
            let element = recorder.unchecked_element(slice, index);
            each(recorder, element, index)
        };
        match (slice.len.bits(), slice.first.ty.size()) {
            (_, 0) => Ok(()),
            (Some(len), size) if len <= (MAX_UNROLLED_BYTES / size) as u64 => {
                (0..len as usize).try_for_each(|index| round(self, Operand::u64(index)))
            }
            _ => self.unscoped_loop(slice.len, hint, round),
        }
    }

    /// The slices have the same length.
    pub(super) fn copy_elements(&mut self, target: &Slice, source: &Slice) -> Result<()> {
        let [to, from] = [target, source].map(|slice| slice.first.address.memory());
        let hint = if to.zip(from).is_some_and(|(to, from)| to != from) { Hint::Independent } else { Hint::None };
        self.for_elements(target, hint, |recorder, element, index| {
            let source = recorder.unchecked_element(source, index);
            recorder.store(&element, Datum::Place(source))
        })
    }

    pub(super) fn fill_elements(&mut self, target: &Slice, value: &Datum) -> Result<()> {
        let source = self.places_in(value);
        let is_apart = |memory| source.iter().all(|source| source.is_some_and(|source| source != memory));
        let hint = if target.first.address.memory().is_some_and(is_apart) { Hint::Independent } else { Hint::None };
        self.for_elements(target, hint, |recorder, element, _| recorder.store(&element, value.clone()))
    }

    /// The memories in which a value's arrays lie. Storing a reference may copy its target, so that counts as unknown.
    fn places_in(&self, value: &Datum) -> Vec<Option<MemoryId>> {
        match value {
            Datum::Scalar(_) => Vec::new(),
            Datum::Place(place) => vec![place.address.memory()],
            Datum::Parts(_, parts) => parts.iter().flat_map(|part| self.places_in(part)).collect(),
            _ => vec![None],
        }
    }

    /// The value of zeros, whose references lead nowhere.
    pub(super) fn zeros(&mut self, ty: &Type) -> Result<Datum> {
        let nowhere = |ty: &Type| {
            let address = Address::new(Base::Tagged(Operand::u32(0)), Operand::u64(0), ty.alignment());
            Place { ty: ty.clone(), address, is_frozen: false }
        };
        Ok(match ty {
            Type::Scalar(scalar) => Datum::Scalar(Operand::Constant(*scalar, 0)),
            Type::Array(element, len) => self.zeros(element).and_then(|zero| self.repeated(&zero, *len))?,
            Type::Tile(element, _) => self.zeros(element).and_then(|zero| self.filled_tile(ty, zero))?,
            Type::Struct(shape) => {
                Datum::Parts(ty.clone(), shape.fields.iter().map(|field| self.zeros(&field.ty)).collect::<Result<_>>()?)
            }
            Type::Reference(target) => Datum::Place(nowhere(target)).reference(),
            Type::Slice(element) => Datum::Slice(Slice { first: nowhere(element), len: Operand::u64(0) }).reference(),
            Type::Impossible(reason) => return Err(unsupported(*reason)),
        })
    }

    fn repeated(&mut self, element: &Datum, len: usize) -> Result<Datum> {
        let array = self.allocate("", Type::Array(self.type_of(element)?.into(), len))?;
        let elements = self.slice_of(Datum::Place(array.clone()))?;
        self.fill_elements(&elements, element).map(|()| Datum::Place(Place { is_frozen: true, ..array }))
    }

    pub(crate) fn repeat(&mut self, element: Id, len: usize) -> Result<Id> {
        let element = self.value(element)?;
        self.repeated(&element, len).map(|array| self.handle(array))
    }

    pub(crate) fn constant(&mut self, ty: &Type, bytes: &[u8]) -> Result<Id> {
        storable(ty)?;
        require(ty.is_plain() && bytes.len() == ty.size(), "a constant does not fit its type")?;
        let datum = self.constant_of(ty, bytes);
        Ok(self.handle(datum))
    }

    fn constant_of(&mut self, ty: &Type, bytes: &[u8]) -> Datum {
        match ty {
            Type::Scalar(scalar) => Datum::Scalar(Operand::Constant(*scalar, scalar.read(bytes))),
            Type::Struct(shape) => {
                let fields = shape.fields.iter().map(|field| self.constant_of(&field.ty, &bytes[field.offset..]));
                Datum::Parts(ty.clone(), fields.collect())
            }
            _ => {
                let (bytes, program) = (&bytes[..ty.size()], &mut self.program);
                let new = || program.new_memory(Memory::new("", Space::Constant(bytes.into()), bytes.len(), 8));
                let memory = *self.constants.entry(bytes.to_vec()).or_insert_with(new);
                Datum::Place(Place { ty: ty.clone(), address: Address::of(memory, 8), is_frozen: true })
            }
        }
    }

    pub(super) fn tuple_of(&self, parts: Vec<Datum>) -> Result<Datum> {
        let types = parts.iter().map(|part| self.type_of(part)).collect::<Result<Vec<_>>>()?;
        Ok(Datum::Parts(Type::tuple(types), parts))
    }

    pub(crate) fn tuple(&mut self, parts: &[Id]) -> Result<Id> {
        let parts = parts.iter().map(|part| self.value(*part)).collect::<Result<_>>()?;
        self.tuple_of(parts).map(|tuple| self.handle(tuple))
    }

    /// There is at least one element.
    pub(crate) fn array(&mut self, elements: &[Id]) -> Result<Id> {
        let elements = elements.iter().map(|element| self.value(*element)).collect::<Result<Vec<_>>>()?;
        let ty = self.type_of(elements.first().ok_or_else(|| misuse("an array has no type"))?)?;
        let array = self.allocate("", Type::Array(ty.clone().into(), elements.len()))?;
        for (number, element) in elements.into_iter().enumerate() {
            self.store(&array.part(number * ty.size(), &ty), element)?;
        }
        Ok(self.handle(Datum::Place(Place { is_frozen: true, ..array })))
    }

    /// A struct, or an enum's variant of this name, with any other fields from `rest`.
    pub(crate) fn aggregate(&mut self, ty: Type, name: &str, given: &[(&str, Id)], rest: Option<Id>) -> Result<Id> {
        storable(&ty)?;
        let Type::Struct(shape) = &ty else { return Err(misuse("only a struct or an enum has fields")) };
        let (variant, own) = shape.variant(name)?;
        let mut parts = Vec::new();
        for (number, field) in shape.fields.iter().enumerate() {
            let part = match (variant, given.iter().find(|(name, _)| *name == field.name)) {
                (Some(variant), _) if number == 0 => Datum::Scalar(Operand::u32(variant)),
                _ if !own.contains(&number) => self.zeros(&field.ty)?,
                (_, Some((_, part))) => self.value(*part)?,
                (_, None) => self.field(rest.unwrap_or_default(), field.name).and_then(|part| self.value(part))?,
            };
            parts.push(self.coerce(part, &field.ty)?);
        }
        Ok(self.handle(Datum::Parts(ty, parts)))
    }

    /// Adds the scalars of a value in order, through any references. Those of a slice are left out.
    pub(super) fn flatten(&mut self, datum: Datum, scalars: &mut Vec<Operand>) -> Result<()> {
        match self.value_of(datum)? {
            Datum::Scalar(scalar) => scalars.push(scalar),
            Datum::Parts(_, parts) => parts.into_iter().try_for_each(|part| self.flatten(part, scalars))?,
            Datum::Reference(target) => self.flatten(*target, scalars)?,
            Datum::Place(array @ Place { ty: Type::Array(..), .. }) if array.ty.is_plain() => {
                for (offset, ty) in array.ty.scalars() {
                    scalars.push(self.load_scalar(ty, array.address.plus(offset))?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The value of a plain type that has these scalars.
    pub(super) fn assemble(&mut self, ty: Type, scalars: impl IntoIterator<Item = Operand>) -> Result<Datum> {
        let place = self.allocate("", ty)?;
        for ((offset, _), scalar) in place.ty.scalars().into_iter().zip(scalars) {
            self.program.store(place.address.plus(offset), scalar);
        }
        self.value_of(Datum::Place(Place { is_frozen: true, ..place }))
    }

    /// Whether two plain values of one type have equal scalars.
    pub(super) fn are_equal(&mut self, left: Datum, right: Datum) -> Result<Operand> {
        let (mut lefts, mut rights, mut all) = (Vec::new(), Vec::new(), Operand::TRUE);
        self.flatten(left, &mut lefts).and_then(|()| self.flatten(right, &mut rights))?;
        for (left, right) in lefts.into_iter().zip(rights) {
            let is_equal = self.compute(Operation::Eq, &[left, right])?;
            all = self.program.apply(Operation::And, [all, is_equal]);
        }
        Ok(all)
    }
}

pub(super) fn tag_of(address: &Address) -> Operand {
    match address.base {
        Base::Known(memory) => Operand::Tag(memory),
        Base::Tagged(tag) => tag,
    }
}
