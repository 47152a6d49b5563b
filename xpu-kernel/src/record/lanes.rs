//! Kernels that are written for each lane, with barriers and shuffles of their own. Nothing here prevents a race, so only
//! `unsafe` code can begin one.

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Type, flow::Kind, misuse, require};
use crate::ir::*;

impl Recorder {
    /// Makes each item a work-group of so many lanes, and gives the lane's number.
    pub(crate) fn begin_lanes(&mut self, count: usize) -> Result<Id> {
        require(self.program.form == Form::Items, "lanes have no group")?;
        self.program.form = Form::Lanes(count);
        let lane = self.program.builtin(Builtin::LocalId);
        Ok(self.scalar_handle(lane))
    }

    fn require_lanes(&self) -> Result<()> {
        require(matches!(self.program.form, Form::Lanes(_)), "only a kernel for lanes can do this")
    }

    fn known(&mut self, id: Id) -> Result<usize> {
        self.require_lanes()?;
        self.operand(id)?.bits().map(|bits| bits as usize).ok_or_else(|| misuse("a size is no constant"))
    }

    /// A reference to an array that the lanes share, with nothing in it yet.
    pub(crate) fn shared(&mut self, element: Type, len: Id) -> Result<Id> {
        let ty = Type::Array(element.into(), self.known(len)?);
        let memory = self.program.new_memory(Memory::new("shared", Space::Shared, ty.size(), ty.alignment()));
        Ok(self.handle(
            Datum::Place(Place { address: Address::of(memory, ty.alignment()), ty, is_frozen: false }).reference(),
        ))
    }

    /// The `u32`s that hold a value's scalars.
    pub(crate) fn words_of(&mut self, value: Id) -> Result<Vec<Id>> {
        let (value, mut scalars) = (self.datum(value)?, Vec::new());
        self.flatten(value, &mut scalars)?;
        let words = Vec::from_iter(scalars.into_iter().flat_map(|scalar| self.program.split_into_words(scalar)));
        Ok(words.into_iter().map(|word| self.scalar_handle(word)).collect())
    }

    /// The value that has such words.
    pub(crate) fn of_words(&mut self, ty: Type, words: &[Id]) -> Result<Id> {
        let words = words.iter().map(|word| self.operand(*word)).collect::<Result<Vec<_>>>()?;
        let mut rest = &words[..];
        let join = |(_, ty): (usize, Scalar)| {
            rest.split_off(..ty.size().div_ceil(4)).map(|own| self.program.join_words(ty, own))
        };
        let scalars = Vec::from_iter(ty.scalars().into_iter().map_while(join));
        self.assemble(ty, scalars).map(|value| self.handle(value))
    }

    /// An element whose index the caller has vouched for.
    pub(crate) fn element_unchecked(&mut self, slice: Id, index: Id) -> Result<Id> {
        let (slice, index) = (self.require_lanes().and_then(|()| self.slice(slice))?, self.operand(index)?);
        let element = self.unchecked_element(&slice, index);
        Ok(self.handle(Datum::Place(element)))
    }

    pub(crate) fn barrier(&mut self, scope: Scope) -> Result<()> {
        self.require_lanes().map(|()| self.program.push(Statement::Barrier(scope)))
    }

    /// The value that another lane of the sub-group has.
    pub(crate) fn shuffle(&mut self, value: Id, lane: Id) -> Result<Id> {
        let (value, lane) = (self.value(value)?, self.operand_of(&Type::Scalar(Scalar::U32), lane)?);
        let (ty, mut scalars) = (self.type_of(&value)?, Vec::new());
        self.require_lanes().and_then(|()| self.flatten(value, &mut scalars))?;
        let theirs = Vec::from_iter(scalars.into_iter().map(|scalar| self.program.shuffle(scalar, lane)));
        self.assemble(ty, theirs).map(|value| self.handle(value))
    }

    /// Whether the condition holds for any lane of the sub-group.
    pub(crate) fn any_lane(&mut self, condition: Id) -> Result<Id> {
        let condition = self.require_lanes().and_then(|()| self.operand_of(&Type::BOOL, condition))?;
        let any = self.program.exchange(Exchange::Any(Scope::SubGroup), &[condition]);
        Ok(self.scalar_handle(any))
    }

    /// Brings these items of each table that has `len` of them into a cache. Each lane takes every `lanes`th line.
    pub(crate) fn prefetch_tables(&mut self, len: Id, first: Id, count: Id) -> Result<()> {
        const LINE: usize = 64;
        let count = self.known(count)?;
        let (Form::Lanes(lanes), len, first) = (self.program.form, self.position(len)?, self.position(first)?) else {
            return Err(misuse("only a kernel for lanes can do this"));
        };
        for parameter in self.program.parameters.clone() {
            let (Some((memory, Role::Table)), program) = (parameter.memory, &mut self.program) else { continue };
            let [skipped, own_len] = [0, 8].map(|word| program.argument(parameter.offset + word));
            let has_them = program.apply(Operation::Eq, [own_len, len]);
            program.when(has_them, |program| {
                let start = program.element(Address::new(Base::Known(memory), skipped, 1), first, parameter.size, None);
                let lane = program.builtin(Builtin::LocalId);
                let lines = [lane, Operand::u32((count * parameter.size).div_ceil(LINE)), Operand::u32(lanes)];
                program.counted(lines, Hint::Cold, |program, line| {
                    let address = program.element(start, line, LINE, None);
                    program.push(Statement::Prefetch(address));
                });
            });
        }
        Ok(())
    }

    /// Opens a block that a fault only leaves, so that the lane still comes to the next barrier.
    pub(crate) fn open_attempt(&mut self) -> Result<()> {
        self.require_lanes().and_then(|()| self.open(Kind::Attempt))
    }

    pub(crate) fn close_attempt(&mut self) -> Result<()> {
        match self.pop()? {
            (Kind::Unreachable, _) => {}
            (Kind::Attempt, body) => {
                self.program.push(Statement::Attempt(body, Block::new()));
                self.is_unreachable = false;
            }
            _ => return Err(misuse("a block was left open")),
        }
        Ok(())
    }
}
