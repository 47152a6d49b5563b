//! Operations on scalars, with the checks that keep them defined.

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Type, misuse, require};
use crate::ir::{Access, AtomicOperation, Formatter, Operand, Operation, Program, Scalar, Site, Statement};

impl Site {
    pub(crate) const DIVISION: &str = "division by zero";
}

impl Recorder {
    /// Its operands may be references to scalars.
    pub(crate) fn apply(&mut self, operation: Operation, operands: &[Id]) -> Result<Id> {
        let operand = |id: &Id| {
            let value =
                self.datum(*id).and_then(|datum| self.through_references(datum)).map(|datum| self.handle(datum))?;
            self.operand(value)
        };
        let operands = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        self.compute(operation, &operands).map(|result| self.scalar_handle(result))
    }

    /// The operation with Rust's meaning, for any operands: 16-bit floats go through `f32`, `bool`s compare as numbers, a
    /// shift is masked, and a division is checked.
    pub(super) fn compute(&mut self, operation: Operation, operands: &[Operand]) -> Result<Operand> {
        use Operation::*;
        let (program, wrong) = (&mut self.program, || misuse("operands have the wrong types"));
        let types = Vec::from_iter(operands.iter().map(|&operand| program.type_of(operand)));
        let ty = *types.first().ok_or_else(wrong)?;
        let wide = match (operation, ty) {
            (Cast(to), _) if operands.len() == 1 && to != Scalar::Bool => return Ok(program.cast(operands[0], to)),
            (Eq | Ne | Lt | Le, Scalar::Bool) => Scalar::U32,
            (Select | Reinterpret(_), _) => ty,
            _ => ty.computed_as(),
        };
        if wide != ty {
            require(types.iter().all(|other| *other == ty), "operands have the wrong types")?;
            let widened = Vec::from_iter(operands.iter().map(|&operand| program.cast(operand, wide)));
            let result = program.try_apply(operation, &widened).ok_or_else(wrong)?;
            return Ok(if program.type_of(result) == wide { program.cast(result, ty) } else { result });
        }
        operation.result(&types).ok_or_else(wrong)?;
        match (operation, operands) {
            (Shl | Shr, &[value, amount]) => {
                let amount = program.apply_constant(And, amount, ty.bits() as usize - 1);
                Ok(program.apply(operation, [value, amount]))
            }
            (Div | Rem, &[dividend, divisor]) if ty.is_integer() => Ok(self.divide(operation, dividend, divisor)),
            _ => program.try_apply(operation, operands).ok_or_else(wrong),
        }
    }

    fn divide(&mut self, operation: Operation, dividend: Operand, divisor: Operand) -> Operand {
        let (ty, is_not_zero) = (self.program.type_of(divisor), self.program.apply_constant(Operation::Ne, divisor, 0));
        self.check_with(is_not_zero, Site { origin: self.here(), text: Site::DIVISION, values: None }, &[]);
        let program = &mut self.program;
        if !ty.is_signed() {
            return program.apply(operation, [dividend, divisor]);
        }
        // The least integer over -1 is undefined in C, and traps on x86. So that is done as a negation.
        let negates = program.apply(Operation::Eq, [divisor, Operand::constant(ty, !0)]);
        let divisor = program.apply(Operation::Select, [negates, Operand::constant(ty, 1), divisor]);
        let result = program.apply(operation, [dividend, divisor]);
        if operation == Operation::Rem {
            return result;
        }
        let negated = program.apply(Operation::Neg, [dividend]);
        program.apply(Operation::Select, [negates, negated, result])
    }

    /// Faults unless the condition holds.
    pub(super) fn check_with(&mut self, holds: Operand, site: Site, values: &[Operand]) {
        if holds != Operand::TRUE {
            let (site, values) =
                (self.site(site), [Operand::Var(Program::ITEM)].into_iter().chain(values.iter().copied()));
            self.program.push(Statement::Check(holds, site, values.collect()));
        }
    }

    pub(crate) fn check(&mut self, holds: Id, text: &'static str) -> Result<()> {
        let holds = self.operand_of(&Type::BOOL, holds)?;
        self.check_with(holds, Site { origin: self.here(), text, values: None }, &[]);
        Ok(())
    }

    /// Faults with a message that `format` makes from the values, whose type has this name. If a fault cannot carry them,
    /// the message is the text.
    pub(crate) fn fail(
        &mut self,
        text: &'static str,
        values: Id,
        (name, ty): (&'static str, Type),
        format: Formatter,
    ) -> Result<()> {
        let words = |scalars: &Vec<Operand>, program: &Program| -> usize {
            scalars.iter().map(|&scalar| program.type_of(scalar).size().div_ceil(4)).sum()
        };
        let scalars =
            self.message_scalars(values, &ty)?.filter(|scalars| words(scalars, &self.program) <= Site::MAX_WORDS);
        let site = Site { origin: self.here(), text, values: scalars.is_some().then_some((name, format)) };
        self.check_with(Operand::FALSE, site, &scalars.unwrap_or_default());
        self.is_unreachable = true;
        Ok(())
    }

    pub(crate) fn atomic(&mut self, operation: AtomicOperation, target: Id, operands: &[Id]) -> Result<Id> {
        let target = self.datum(target).and_then(|target| self.through_references(target))?;
        let Datum::Place(target) = target else { return Err(misuse("this is not an atomic")) };
        self.atomic_at(operation, target, operands)
    }

    pub(super) fn atomic_at(&mut self, operation: AtomicOperation, target: Place, operands: &[Id]) -> Result<Id> {
        let Type::Scalar(ty) = target.ty else { return Err(misuse("this is not an atomic")) };
        require(operation.takes(ty, operands.len()), "there is no such atomic operation")?;
        self.permit(Access::Atomic, &target.address)?;
        let operands = operands.iter().map(|id| self.operand_of(&target.ty, *id)).collect::<Result<Vec<_>>>()?;
        let old = self.program.atomic(operation, ty, target.address, &operands);
        Ok(if matches!(operation, AtomicOperation::Store | AtomicOperation::Overwrite) {
            Id::UNIT
        } else {
            self.scalar_handle(old)
        })
    }
}
