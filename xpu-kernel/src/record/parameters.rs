//! A kernel's parameters, and the log through which it prints.

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Slice, Type, misuse, require, storable};
use crate::ir::{
    Address, AtomicOperation, Base, Form, Formatter, Memory, MemoryId, Operand, Operation, Parameter, Program, Role,
    Scalar, Space,
};

/// A parameter that the launch itself supplies: `u32`s that start as zeros. The first counts the words of the entries that
/// follow, or that found no room. An entry is its format's number from 1, two words of its item's number, and its values.
#[derive(Clone)]
pub(crate) struct Log {
    /// Its position among the parameters.
    pub(crate) parameter: usize,
    /// Each with the number of its values' words.
    pub(crate) formats: Vec<(usize, Formatter)>,
}

impl Log {
    pub(crate) const WORDS: usize = 1 << 18;
}

impl Recorder {
    pub(super) fn add_parameter(
        &mut self,
        name: &'static str,
        role: Option<Role>,
        rank: usize,
        ty: &Type,
    ) -> Result<Parameter> {
        storable(ty)?;
        require(ty.is_plain(), "a parameter holds a reference")?;
        require(role.is_none() || ty.size() > 0, "an element has no bytes")?;
        let (size, alignment) = (ty.size(), ty.alignment());
        let memory =
            role.map(|role| (self.program.new_memory(Memory::new(name, Space::Global(role), 0, alignment)), role));
        if let Some((memory, Role::Cells)) = memory {
            self.program.memories[memory.0].is_unchecked = true;
        }
        let arguments = &mut self.program.memories[MemoryId::ARGUMENTS.0].size;
        let parameter = Parameter { name, memory, size, alignment, rank, tile: [1; 2], offset: *arguments };
        *arguments += role.map_or(size.next_multiple_of(8), |role| 8 * role.extents(rank));
        self.program.parameters.push(parameter);
        Ok(parameter)
    }

    /// Adds a parameter that is a value.
    pub(crate) fn argument(&mut self, name: &'static str, ty: Type) -> Result<Id> {
        let address = Address::of(MemoryId::ARGUMENTS, 8).plus(self.add_parameter(name, None, 0, &ty)?.offset);
        let place = self.handle(Datum::Place(Place { ty, address, is_frozen: true }));
        self.bind(place, name)
    }

    /// The value that lies so many bytes into an argument.
    pub(crate) fn argument_within(&mut self, argument: Id, offset: usize, ty: Type) -> Result<Id> {
        storable(&ty)?;
        let Datum::Place(whole) = self.datum(argument)? else { return Err(misuse("this is not an argument")) };
        let is_inside = offset.checked_add(ty.size()).is_some_and(|end| end <= whole.ty.size());
        let is_aligned = whole.address.known_offset().is_some_and(|start| (start | offset as u64).is_multiple_of(8));
        let is_argument = whole.address.memory() == Some(MemoryId::ARGUMENTS);
        require(is_argument && is_inside && is_aligned && ty.is_plain(), "a value does not fit its argument")?;
        self.value_of(Datum::Place(whole.part(offset, &ty))).map(|value| self.handle(value))
    }

    /// Adds a parameter that is memory, and gives the item's own element or row of it, or all of it.
    pub(crate) fn parameter(&mut self, name: &'static str, role: Role, ty: Type) -> Result<Id> {
        require(role != Role::Shaped && !role.is_tiled(), "a view has no rank")?;
        let (rank, (stride, is_aligned)) = (if role.is_item() { self.variant.rank } else { 0 }, self.next_memory());
        let parameter = self.add_parameter(name, Some(role), rank, &ty)?;
        let alignment = ty.alignment().max(match self.program.form {
            _ if !is_aligned => 1,
            Form::Lanes(_) => 16,
            _ => 1 << ty.size().trailing_zeros().min(4),
        });
        let datum = if rank > 0 {
            self.shaped_item(parameter, ty, stride, alignment)
        } else {
            self.share_of(parameter, ty, alignment)
        };
        Ok(self.handle(datum))
    }

    fn share_of(&mut self, parameter: Parameter, ty: Type, alignment: usize) -> Datum {
        let Some((memory, role)) = parameter.memory else { return Datum::unit() };
        let extents =
            Vec::from_iter((0..role.extents(0)).map(|word| self.program.argument(parameter.offset + 8 * word)));
        let address = Address::new(Base::Known(memory), extents[0], alignment);
        let (first, item) = (Place { ty, address, is_frozen: !role.is_written() }, Operand::Var(Program::ITEM));
        match extents[..] {
            [_, len] => Datum::Slice(Slice { first, len }),
            [_, len, stride] => {
                let start = self.program.apply(Operation::Mul, [item, stride]);
                let address = self.program.element(address, start, first.ty.size(), None);
                Datum::Slice(Slice { first: Place { address: self.program.flattened(address), ..first }, len })
            }
            _ => Datum::Place(self.unchecked_element(&Slice { first, len: self.count }, item)),
        }
    }

    pub(crate) fn item_index(&mut self) -> Id {
        self.position_handle(Operand::Var(Program::ITEM))
    }

    pub(crate) fn item_count(&mut self) -> Id {
        self.position_handle(self.count)
    }

    /// The scalars of a message's values, if they are those of the type that its formatter reads.
    pub(super) fn message_scalars(&mut self, values: Id, ty: &Type) -> Result<Option<Vec<Operand>>> {
        let (mut scalars, values) = (Vec::new(), self.datum(values)?);
        storable(ty).and_then(|()| self.flatten(values, &mut scalars))?;
        let types = scalars.iter().map(|&scalar| self.program.type_of(scalar));
        Ok(types.eq(ty.scalars().into_iter().map(|(_, ty)| ty)).then_some(scalars))
    }

    /// Adds an entry to the log, if there is room for it.
    pub(crate) fn print(&mut self, values: Id, ty: &Type, format: Formatter) -> Result<()> {
        let word = Type::Scalar(Scalar::U32);
        let scalars = self
            .message_scalars(values, ty)?
            .ok_or_else(|| super::unsupported("it prints a struct with references"))?;
        let mut log = match self.log.take() {
            Some(log) => log,
            None => {
                self.add_parameter("log", Some(Role::Atomics), 0, &word)?;
                Log { parameter: self.program.parameters.len() - 1, formats: Vec::new() }
            }
        };
        let mut entry = vec![Operand::u32(log.formats.len() + 1)];
        for scalar in [Operand::Var(Program::ITEM)].into_iter().chain(scalars) {
            entry.extend(self.program.split_into_words(scalar));
        }
        log.formats.push((entry.len() - 3, format));
        let words = self.share_of(self.program.parameters[log.parameter], word, 4);
        self.log = Some(log);

        let (Slice { first, len }, program) = (self.slice_of(words)?, &mut self.program);
        let is_inside = |program: &mut Program, at: Operand, words: usize| {
            let at = program.cast(at, Scalar::U64);
            let end = program.apply_constant(Operation::Add, at, words);
            program.apply(Operation::Lt, [end, len])
        };
        // Once the log is full the count stops, so that it cannot wrap.
        let used = program.atomic(AtomicOperation::Load, Scalar::U32, first.address, &[]);
        let has_room = is_inside(program, used, 0);
        program.when(has_room, |program| {
            let at = program.atomic(AtomicOperation::Add, Scalar::U32, first.address, &[Operand::u32(entry.len())]);
            let has_room = is_inside(program, at, entry.len());
            program.when(has_room, |program| {
                let start = program.element(first.address.plus(4), at, 4, None);
                for (number, word) in entry.iter().enumerate() {
                    program.atomic(AtomicOperation::Store, Scalar::U32, start.plus(4 * number), &[*word]);
                }
            });
        });
        Ok(())
    }
}
