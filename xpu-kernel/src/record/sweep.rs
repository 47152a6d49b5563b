//! The parts of a [`Sweep`]. Each is recorded as a group's closure, so it can neither jump out nor write to a variable outside.

use xpu_core::Result;

use super::{Id, Recorder, misuse, require};
use crate::ir::{Part, Role, Scalar, Storage, Sweep, Type, VarId};

impl Recorder {
    /// Makes the kernel a sweep with no parts yet, and gives the index of a lane's first item.
    pub(crate) fn open_sweep(&mut self, rows: usize, len: Id, identity: Id) -> Result<Id> {
        require(!self.kernel.has_group && self.open.len() == 1, "a sweep is not the whole kernel")?;
        self.kernel.has_group = true;
        let slots = self.parameter("slots", Role::Scattered, Type::Scalar(Scalar::U64))?;
        let slots = self.slice(slots)?.base.root;
        let [len, identity] = [self.operand_of(&Type::USIZE, len)?, self.operand(identity)?].map(|var| self.used(var));
        let first = self.new_input(Type::USIZE)?;
        self.kernel.sweep = Some(Sweep { rows, len, identity, slots, first, parts: Default::default() });
        Ok(self.handle_of(first))
    }

    fn new_input(&mut self, ty: Type) -> Result<VarId> {
        self.new_var("", ty, Storage::Fixed)
    }

    /// Gives the part's inputs, which have these types.
    pub(crate) fn open_part(&mut self, number: usize, types: &[Type]) -> Result<Vec<Id>> {
        let once = self.constant(Type::USIZE, vec![1])?;
        self.open_for_each(once)?;
        let inputs = types.iter().map(|ty| self.new_input(ty.clone())).collect::<Result<Vec<_>>>()?;
        let handles = inputs.iter().map(|&var| self.handle_of(var)).collect();
        self.part(number)?.inputs = inputs;
        Ok(handles)
    }

    /// Each output must have the type beside it.
    pub(crate) fn close_part(&mut self, number: usize, outputs: &[(Id, Type)]) -> Result<()> {
        let outputs = outputs.iter().map(|(id, ty)| self.operand_of(ty, *id).map(|var| self.used(var)));
        let (outputs, (_, body)) = (outputs.collect::<Result<_>>()?, self.pop_closure()?);
        let part = self.part(number)?;
        (part.body, part.outputs) = (body, outputs);
        Ok(())
    }

    fn part(&mut self, number: usize) -> Result<&mut Part> {
        let sweep = self.kernel.sweep.as_mut().ok_or_else(|| misuse("a part has no sweep"))?;
        Ok(&mut sweep.parts[number])
    }
}
