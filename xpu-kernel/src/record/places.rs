//! Variables, references, fields and elements: everything that decides which bytes a kernel touches.

use std::{ops::Range, sync::Arc};

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Slice, Type, misuse, require, storable, types::Struct, unsupported};
use crate::ir::{Operand, Operation, Site, Space};

impl Struct {
    /// The number of the variant of this name if it is an enum, and the fields that such a value has.
    pub(super) fn variant(&self, name: &str) -> Result<(Option<usize>, Range<usize>)> {
        if self.variants.is_empty() {
            return Ok((None, 0..self.fields.len()));
        }
        let number = self.variants.iter().position(|(own, _)| *own == name);
        let unknown = || unsupported(format!("the enum has no variant `{name}`; call a variant by its own name"));
        number.map(|number| (Some(number), self.variants[number].1.clone())).ok_or_else(unknown)
    }
}

fn number_at(words: &[u32], at: usize) -> u64 {
    u64::from(words[2 * at]) | u64::from(words[2 * at + 1]) << 32
}

/// The sites of bad indices, whose values are `u64`s.
impl Site {
    pub(crate) fn index(origin: crate::ir::Origin) -> Self {
        let format = |words: &[u32]| {
            format!(
                "index out of range: the index is {}, and the length is {}",
                number_at(words, 0),
                number_at(words, 1)
            )
        };
        Self { origin, text: "index out of range", values: Some(("", Arc::new(format))) }
    }

    pub(crate) fn range(origin: crate::ir::Origin) -> Self {
        const TEXT: &str = "slice range out of order, or past the end";
        let format = |words: &[u32]| {
            let [start, end, len] = [0, 1, 2].map(|at| number_at(words, at));
            format!("{TEXT}: the range is {start}..{end}, and the length is {len}")
        };
        Self { origin, text: TEXT, values: Some(("", Arc::new(format))) }
    }
}

impl Recorder {
    pub(crate) fn read(&mut self, id: Id) -> Result<Id> {
        match self.datum(id)? {
            place @ Datum::Place(_) => self.value_of(place).map(|value| self.handle(value)),
            _ => Ok(id),
        }
    }

    /// Reads a value, and gives what holds it the user's name, if that has none.
    pub(crate) fn bind(&mut self, id: Id, name: &'static str) -> Result<Id> {
        let value = self.value(id)?;
        self.christen(&value, name);
        Ok(self.handle(value))
    }

    fn christen(&mut self, datum: &Datum, name: &'static str) {
        let own = match datum {
            Datum::Scalar(Operand::Var(var)) => &mut self.program.variables[var.0].name,
            Datum::Parts(_, parts) => return parts.iter().for_each(|part| self.christen(part, name)),
            Datum::Place(place) => match place.address.memory() {
                Some(memory) => &mut self.program.memories[memory.0].name,
                None => return,
            },
            _ => return,
        };
        *own = if own.is_empty() { name } else { own };
    }

    /// A mutable variable that starts as this value.
    pub(crate) fn variable(&mut self, id: Id, name: &'static str) -> Result<Id> {
        let (datum, closure) = (self.datum(id)?, self.closure_number());
        // An array that was just made needs no copy, unless it has a name, or a later handle may be of a part of it.
        if let Datum::Place(place @ Place { is_frozen: true, .. }) = &datum
            && let Some(memory) = place.address.memory().map(|memory| &mut self.program.memories[memory.0])
            && (memory.name, &memory.space, memory.size, memory.closure)
                == ("", &Space::Private, place.ty.size(), closure)
            && id.0 + 1 == self.data.len()
        {
            memory.name = if name.is_empty() { "temporary" } else { name };
            return Ok(self.handle(Datum::Place(Place { is_frozen: false, ..place.clone() })));
        }
        // An iterator keeps its own state.
        if matches!(datum, Datum::Opaque(_)) {
            return Ok(id);
        }
        self.spill(name, datum).map(|place| self.handle(Datum::Place(place)))
    }

    /// A mutable variable that starts as zeros.
    pub(crate) fn declare(&mut self, name: &'static str, ty: &Type) -> Result<Id> {
        storable(ty)?;
        let zeros = self.zeros(ty).map(|zeros| self.handle(zeros))?;
        self.variable(zeros, name)
    }

    /// The value of a variable that nothing writes again. A wrong claim changes only what is read.
    pub(crate) fn freeze(&mut self, id: Id) -> Result<Id> {
        let Datum::Place(place) = self.datum(id)? else { return Ok(id) };
        self.value_of(Datum::Place(Place { is_frozen: true, ..place })).map(|value| self.handle(value))
    }

    pub(crate) fn assign(&mut self, target: Id, value: Id) -> Result<()> {
        let Datum::Place(target) = self.datum(target)? else {
            return Err(misuse("a write goes to something other than a variable, or the item's own element or row"));
        };
        self.value(value).and_then(|value| self.store(&target, value))
    }

    pub(crate) fn borrow(&mut self, id: Id) -> Result<Id> {
        let target = self.datum(id)?;
        // A temporary can now be used more than once.
        self.christen(&target, "borrowed");
        Ok(self.handle(target.reference()))
    }

    /// A temporary or a constant becomes a variable first.
    pub(crate) fn borrow_mut(&mut self, id: Id) -> Result<Id> {
        match self.datum(id)? {
            Datum::Place(Place { is_frozen: false, .. }) | Datum::Slice(_) => self.borrow(id),
            _ => self.variable(id, "").and_then(|variable| self.borrow(variable)),
        }
    }

    pub(super) fn is_reference(&self, datum: &Datum) -> bool {
        matches!(datum, Datum::Reference(_) | Datum::Place(Place { ty: Type::Reference(_) | Type::Slice(_), .. }))
    }

    /// What a reference refers to.
    pub(super) fn target_of(&mut self, datum: Datum) -> Result<Datum> {
        require(self.is_reference(&datum), "this is not a reference")?;
        if let Datum::Reference(target) = self.value_of(datum)? {
            Ok(*target)
        } else {
            Err(misuse("this is not a reference"))
        }
    }

    /// What any number of references lead to.
    pub(super) fn through_references(&mut self, mut datum: Datum) -> Result<Datum> {
        while self.is_reference(&datum) {
            datum = self.target_of(datum)?;
        }
        Ok(datum)
    }

    pub(crate) fn dereference(&mut self, id: Id) -> Result<Id> {
        let reference = self.datum(id)?;
        self.target_of(reference).map(|target| self.handle(target))
    }

    pub(super) fn shape_of(&self, whole: &Datum) -> Result<Arc<Struct>> {
        if let Type::Struct(shape) = self.type_of(whole)? { Ok(shape) } else { Err(misuse("only a struct has fields")) }
    }

    /// The field of this name, among those with these numbers.
    pub(super) fn field_of(&self, whole: &Datum, mut among: Range<usize>, name: &str) -> Result<Datum> {
        let shape = self.shape_of(whole)?;
        let missing = || {
            unsupported(format!("the struct has no field `{name}` of its own, and a kernel does not follow `Deref`"))
        };
        let number = among.find(|&number| shape.fields[number].name == name).ok_or_else(missing)?;
        match whole {
            Datum::Parts(_, parts) => Ok(parts[number].clone()),
            Datum::Place(place) => Ok(Datum::Place(place.part(shape.fields[number].offset, &shape.fields[number].ty))),
            _ => Err(misuse("only a struct has fields")),
        }
    }

    pub(crate) fn field(&mut self, id: Id, name: &str) -> Result<Id> {
        let whole = self.datum(id).and_then(|datum| self.through_references(datum))?;
        let count = self.shape_of(&whole)?.fields.len();
        self.field_of(&whole, 0..count, name).map(|field| self.handle(field))
    }

    /// The elements of an array or a slice, through any references.
    pub(super) fn slice_of(&mut self, datum: Datum) -> Result<Slice> {
        match self.through_references(datum)? {
            Datum::Slice(slice) => Ok(slice),
            Datum::Place(array) => match &array.ty {
                Type::Array(element, len) => Ok(Slice { first: array.part(0, element), len: Operand::u64(*len) }),
                _ => Err(misuse("only an array has elements")),
            },
            _ => Err(misuse("only an array has elements")),
        }
    }

    pub(super) fn slice(&mut self, id: Id) -> Result<Slice> {
        self.datum(id).and_then(|datum| self.slice_of(datum))
    }

    pub(crate) fn elements(&mut self, id: Id) -> Result<Id> {
        let slice = self.slice(id)?;
        self.christen(&Datum::Place(slice.first.clone()), "borrowed");
        Ok(self.handle(Datum::Slice(slice)))
    }

    pub(crate) fn len(&mut self, id: Id) -> Result<Id> {
        self.slice(id).map(|slice| self.position_handle(slice.len))
    }

    /// The caller has made sure that the index is below the length.
    pub(super) fn unchecked_element(&mut self, Slice { first, len }: &Slice, index: Operand) -> Place {
        Place { address: self.program.element(first.address, index, first.ty.size(), Some(*len)), ..first.clone() }
    }

    pub(super) fn checked_element(&mut self, slice: &Slice, index: Operand) -> Place {
        let is_inside = self.program.apply(Operation::Lt, [index, slice.len]);
        self.check_with(is_inside, Site::index(self.here()), &[index, slice.len]);
        self.unchecked_element(slice, index)
    }

    pub(crate) fn element(&mut self, id: Id, index: Id) -> Result<Id> {
        let (slice, index) = (self.slice(id)?, self.position(index)?);
        let element = self.checked_element(&slice, index);
        Ok(self.handle(Datum::Place(element)))
    }

    pub(super) fn checked_range(&mut self, slice: &Slice, start: Operand, last: Operand, is_inclusive: bool) -> Slice {
        let end = self.program.apply_constant(Operation::Add, last, is_inclusive.into());
        let is_inside = self.program.apply(if is_inclusive { Operation::Lt } else { Operation::Le }, [last, slice.len]);
        let is_ordered = self.program.apply(Operation::Le, [start, end]);
        for holds in [is_inside, is_ordered] {
            self.check_with(holds, Site::range(self.here()), &[start, end, slice.len]);
        }
        let mut first = self.unchecked_element(slice, start);
        first.address = self.program.flattened(first.address);
        Slice { first, len: self.program.apply(Operation::Sub, [end, start]) }
    }

    /// The elements from `start` to `end`, or to the last if there is no `end`.
    pub(crate) fn range(&mut self, id: Id, start: Id, end: Option<Id>, is_inclusive: bool) -> Result<Id> {
        let (slice, start) = (self.slice(id)?, self.position(start)?);
        let end = end.map_or(Ok(slice.len), |end| self.position(end))?;
        let part = self.checked_range(&slice, start, end, is_inclusive);
        Ok(self.handle(Datum::Slice(part)))
    }

    pub(crate) fn fill(&mut self, target: Id, value: Id) -> Result<()> {
        let (target, value) = (self.slice(target)?, self.value(value)?);
        self.fill_elements(&target, &value)
    }

    /// Copies as many elements as both slices have.
    pub(crate) fn copy(&mut self, target: Id, source: Id) -> Result<()> {
        let (target, source) = (self.slice(target)?, self.slice(source)?);
        let len = self.program.apply(Operation::Min, [target.len, source.len]);
        self.copy_elements(&Slice { len, ..target }, &source)
    }
}
