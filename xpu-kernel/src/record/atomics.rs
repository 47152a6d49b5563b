//! Atomic operations, which are the only way to a table that all items may change.

use xpu_core::Result;

use super::{Id, Recorder, require};
use crate::ir::{AtomicOperation, Place, Role, Scalar, Statement, Storage};

impl Recorder {
    pub(crate) fn atomic(&mut self, operation: AtomicOperation, target: Id, operands: &[Id]) -> Result<Id> {
        let place = self.place(target)?;
        require(self.kernel.var(place.root).storage == Storage::Memory(Role::Atomics), "this is not an atomic")?;
        self.atomic_at(operation, place, operands)
    }

    pub(super) fn atomic_at(&mut self, operation: AtomicOperation, place: Place, operands: &[Id]) -> Result<Id> {
        use AtomicOperation::{And, CompareExchange, Load, Or, Xor};
        let fits = |ty: Scalar| ty.size() >= 4 && (ty.is_integer() || !matches!(operation, And | Or | Xor));
        let count = usize::from(operation != Load) + usize::from(operation == CompareExchange);
        require(place.ty.scalar().is_some_and(fits) && operands.len() == count, "there is no such atomic operation")?;
        let operands = operands.iter().map(|id| self.operand_of(&place.ty, *id).map(|var| self.used(var)));
        let operands = operands.collect::<Result<_>>()?;
        let result = self.new_var("", place.ty.clone(), Storage::Fixed)?;
        self.touch(&place);
        self.push(Statement::Atomic { result, operation, place, operands });
        Ok(self.handle_of(result))
    }
}
