//! Operations on scalars, with the checks that keep them defined.

use xpu_core::Result;

use super::{Id, Recorder, misuse, require};
use crate::ir::{Expression, Needs, Operation, Scalar, Site, Statement, Type, VarId};

impl Recorder {
    pub(super) fn scalar_of(&self, var: VarId) -> Result<Scalar> {
        self.kernel.var(var).ty.scalar().ok_or_else(|| misuse("only numbers and `bool` have operators"))
    }

    /// The operation of this name, after a check of what it needs.
    pub(crate) fn apply(&mut self, name: &str, operands: &[Id], site: Site) -> Result<Id> {
        let operation = Operation::named(name).ok_or_else(|| misuse("there is no such operation"))?;
        let operands = operands.iter().map(|id| self.operand(*id)).collect::<Result<Vec<_>>>()?;
        let site = Site { what: operation.needs.fault(), ..site };
        match (operation.needs, &operands[..]) {
            (Needs::Divisor, &[_, b]) if self.scalar_of(b)?.is_integer() => self.check_against_zero("ne", b, site)?,
            (Needs::Positive, &[a]) => self.check_against_zero("gt", a, site)?,
            (Needs::NotNegative, &[a]) => self.check_against_zero("ge", a, site)?,
            (Needs::Bounds, &[_, b, c]) => self.check_that("le", b, c, site)?,
            // Any other count of operands is refused below.
            _ => {}
        }
        self.apply_to(name, &operands).map(|var| self.handle_of(var))
    }

    /// The caller has made sure of what the operation needs. 16-bit floats go through `f32`.
    pub(super) fn apply_to(&mut self, name: &str, operands: &[VarId]) -> Result<VarId> {
        let (Some(operation), Some(&first)) = (Operation::named(name), operands.first()) else {
            return Err(misuse("there is no such operation"));
        };
        let ty = self.scalar_of(first)?;
        let (wanted, result) = operation.signature(ty);
        let given = operands.iter().map(|var| self.scalar_of(*var)).collect::<Result<Vec<_>>>()?;
        require(given == wanted && !operation.template(ty.computed_as()).is_empty(), "operands have the wrong types")?;
        let widened = operands.iter().zip(given).map(|(var, ty)| self.convert(*var, ty.computed_as()));
        let widened = widened.collect::<Result<Vec<_>>>()?;
        widened.iter().for_each(|var| _ = self.used(*var));
        let var = self.compute(Type::Scalar(result.computed_as()), Expression::Apply(operation, widened))?;
        self.convert(var, result)
    }

    pub(crate) fn cast(&mut self, id: Id, to: Scalar) -> Result<Id> {
        let var = self.operand(id)?;
        self.convert(var, to).map(|var| self.handle_of(var))
    }

    pub(super) fn convert(&mut self, var: VarId, to: Scalar) -> Result<VarId> {
        let from = self.scalar_of(var)?;
        if from == to {
            return Ok(var);
        }
        require(to != Scalar::Bool, "nothing converts to `bool`")?;
        if let Some(bits) = self.known(var).filter(|_| from.is_integer() && to.is_integer()) {
            let unused = if from.is_signed() { 64 - from.bits() } else { 0 };
            return self.literal(to, ((bits << unused) as i64 >> unused) as u64);
        }
        let has_half = [from, to].iter().any(|ty| ty.computed_as() != *ty);
        let var = if has_half && to != Scalar::F32 { self.convert(var, Scalar::F32)? } else { var };
        self.used(var);
        self.compute(Type::Scalar(to), Expression::Cast(var))
    }

    pub(crate) fn reinterpret(&mut self, id: Id, to: Scalar) -> Result<Id> {
        let var = self.operand(id).map(|var| self.used(var))?;
        let from = self.scalar_of(var)?;
        require(from.size() == to.size() && ![from, to].contains(&Scalar::Bool), "the bits do not fit")?;
        self.compute(Type::Scalar(to), Expression::Reinterpret(var)).map(|var| self.handle_of(var))
    }

    /// Faults unless the condition holds, or always if there is none.
    pub(crate) fn check(&mut self, condition: Option<Id>, site: Site) -> Result<()> {
        let condition = condition.map(|id| self.operand_of(&Type::BOOL, id).map(|var| self.used(var))).transpose()?;
        let site = self.site(site);
        self.push(Statement::Check(condition, site));
        Ok(())
    }

    pub(super) fn check_against_zero(&mut self, comparison: &str, var: VarId, site: Site) -> Result<()> {
        if comparison == "ne" && self.known(var).is_some_and(|bits| bits != 0) {
            return Ok(());
        }
        let zero = self.literal(self.scalar_of(var)?, 0)?;
        self.check_that(comparison, var, zero, site)
    }

    pub(super) fn check_that(&mut self, comparison: &str, left: VarId, right: VarId, site: Site) -> Result<()> {
        let holds = self.apply_to(comparison, &[left, right]).map(|var| self.handle_of(var))?;
        self.check(Some(holds), site)
    }
}
