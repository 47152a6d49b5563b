//! The closures that a group's lanes share out.
//!
//! Only inside one does a value differ between lanes. It cannot get out, since its handle ends with the closure's
//! scope, and the closure can neither write to a variable outside nor jump there. So all lanes take the same path
//! through the rest of the kernel, and reach the same barriers.

use xpu_core::Result;

use super::{Entry, Id, Recorder, Scope, Slice, flow::Kind, misuse, require};
use crate::ir::{
    self, AtomicOperation, Block, Expression, Parallel, Purpose, Reduction, Scalar, Site, Statement, Storage, Type,
    VarId,
};

/// A closure that is being recorded.
pub(super) struct Closure {
    index: VarId,
    len: VarId,
    /// The length that the user gave, which `len` is at most.
    given_len: VarId,
    job: Job,
}

enum Job {
    ForEach,
    /// Its result is stored in this row or local array.
    Write(Slice),
    Tally(VarId),
    /// The second closure of a reduction, after a first that computed `value`.
    Operator {
        first: Block,
        value: VarId,
        identity: VarId,
        left: VarId,
        right: VarId,
    },
    /// The first closure of a reduction, with the identity.
    Values(VarId),
}

/// The reductions that a group has built in. Their operators commute.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fold {
    Sum,
    Min,
    Max,
}

impl Closure {
    /// Whether this is its index, and so below that length.
    pub(super) fn counts(&self, index: VarId, len: VarId) -> bool {
        (self.index, self.given_len) == (index, len)
    }

    pub(super) fn target(&self) -> Option<VarId> {
        if let Job::Write(slice) = &self.job { Some(slice.base.root) } else { None }
    }
}

impl Recorder {
    pub(crate) fn group(&mut self) {
        self.kernel.has_group = true;
    }

    pub(super) fn closure(&self) -> Option<&Scope> {
        self.open.iter().find(|scope| matches!(scope.kind, Kind::Closure(_)))
    }

    /// Gives the closure's index.
    fn open_closure(&mut self, given_len: VarId, job: Job) -> Result<VarId> {
        require(self.kernel.has_group, "only a kernel with a group has closures")?;
        require(self.closure().is_none(), "a closure uses its group")?;
        let len = self.bounded(given_len).map(|len| self.used(len))?;
        let index = self.new_var("", Type::USIZE, Storage::Fixed)?;
        self.open(Kind::Closure(Closure { index, len, given_len, job })).map(|()| index)
    }

    /// Lanes step through the indices, and must not wrap round at the end. No loop lives to see the difference.
    fn bounded(&mut self, len: VarId) -> Result<VarId> {
        let most = self.literal(Scalar::USIZE, isize::MAX as u64)?;
        let is_bounded = self.known(len).is_some_and(|len| len <= isize::MAX as u64)
            || self.kernel.parameters.iter().any(|parameter| parameter.extents.first() == Some(&len));
        if is_bounded { Ok(len) } else { self.apply_to("min", &[len, most]) }
    }

    pub(crate) fn open_for_each(&mut self, len: Id) -> Result<Id> {
        let len = self.operand_of(&Type::USIZE, len)?;
        self.open_closure(len, Job::ForEach).map(|index| self.handle_of(index))
    }

    /// Whether these elements are a variable's, of which each lane has its own copy.
    pub(crate) fn is_private(&mut self, elements: Id) -> Result<bool> {
        self.slice(elements).map(|slice| self.kernel.var(slice.base.root).storage == Storage::Mutable)
    }

    /// Gives the index and the old element.
    pub(crate) fn open_update(&mut self, row: Id) -> Result<(Id, Id)> {
        let slice = self.slice(row)?;
        self.check_writable(slice.base.root)?;
        require(!self.is_private(row)?, "lanes cannot share out a variable")?;
        let index = self.open_closure(slice.len, Job::Write(slice.clone()))?;
        let place = slice.at(index);
        self.uses_parts_of(&place);
        let old = self.compute(slice.element, Expression::Load(place))?;
        Ok((self.handle_of(index), self.handle_of(old)))
    }

    fn local_array(&mut self, ty: Type) -> Result<Slice> {
        let array = self.new_var("", ty, Storage::Local)?;
        self.elements_of(self.whole(array))
    }

    pub(crate) fn open_array(&mut self, ty: Type) -> Result<Id> {
        let slice = self.local_array(ty)?;
        self.open_closure(slice.len, Job::Write(slice)).map(|index| self.handle_of(index))
    }

    /// Gives the index and the bins.
    pub(crate) fn open_tally(&mut self, len: Id, ty: Type) -> Result<(Id, Id)> {
        let (len, bins) = (self.operand_of(&Type::USIZE, len)?, self.local_array(ty)?);
        require(bins.element.scalar().is_some(), "a bin is a number")?;
        let index = self.open_closure(len, Job::Tally(bins.base.root))?;
        Ok((self.handle_of(index), self.handle(Entry::Tally(bins))))
    }

    pub(crate) fn add_to_bin(&mut self, bins: Id, index: Id, value: Id, site: Site) -> Result<()> {
        let Entry::Tally(bins) = self.entry(bins)? else { return Err(misuse("these are not bins")) };
        let place = self.checked_element(&bins, index, site)?;
        self.atomic_at(AtomicOperation::Add, place, &[value]).map(drop)
    }

    pub(crate) fn open_reduce(&mut self, len: Id, identity: Id) -> Result<Id> {
        let (len, identity) = (self.operand_of(&Type::USIZE, len)?, self.operand(identity).map(|var| self.used(var))?);
        self.open_closure(len, Job::Values(identity)).map(|index| self.handle_of(index))
    }

    /// What the innermost block, which must be a closure, is for.
    fn job(&mut self) -> Result<&Closure> {
        if let Kind::Closure(closure) = &self.scope().kind { Ok(closure) } else { Err(misuse("a block was left open")) }
    }

    pub(super) fn pop_closure(&mut self) -> Result<(Closure, Block)> {
        let Scope { kind: Kind::Closure(closure), body, .. } = self.pop()? else {
            return Err(misuse("a block was left open"));
        };
        Ok((closure, body))
    }

    /// Ends a reduction's first closure with its value, and gives the operator's two operands.
    pub(crate) fn open_operator(&mut self, value: Id) -> Result<(Id, Id)> {
        let Job::Values(identity) = self.job()?.job else { return Err(misuse("an operator has no reduction")) };
        let ty = self.kernel.var(identity).ty.clone();
        let value = self.operand_of(&ty, value).map(|var| self.used(var))?;
        let (closure, first) = self.pop_closure()?;
        let (left, right) =
            (self.new_var("left", ty.clone(), Storage::Fixed)?, self.new_var("right", ty, Storage::Fixed)?);
        self.open(Kind::Closure(Closure { job: Job::Operator { first, value, identity, left, right }, ..closure }))?;
        Ok((self.handle_of(left), self.handle_of(right)))
    }

    /// Ends a reduction's first closure with its value, and gives the total.
    pub(crate) fn close_fold(&mut self, value: Id, fold: Fold) -> Result<Id> {
        let (left, right) = self.open_operator(value)?;
        let operands = [self.operand(left)?, self.operand(right)?];
        let names =
            if self.scalar_of(operands[0])?.is_float() { ["add", "fmin", "fmax"] } else { ["add", "min", "max"] };
        let name = names[fold as usize];
        let result = self.apply_to(name, &operands).map(|var| self.handle_of(var))?;
        self.close_closure(result, true)
    }

    /// Ends a closure with its result, and gives the total or the local array, if there is one.
    pub(crate) fn close_closure(&mut self, result: Id, commutes: bool) -> Result<Id> {
        let result = match self.job()? {
            Closure { job: Job::Write(slice), index, .. } => {
                let place = slice.at(*index);
                let value = self.operand_of(&place.ty, result).map(|var| self.used(var))?;
                self.touch(&place);
                self.push(Statement::Store(place, value));
                None
            }
            &Closure { job: Job::Operator { left, .. }, .. } => {
                let ty = self.kernel.var(left).ty.clone();
                Some(self.operand_of(&ty, result).map(|var| self.used(var))?)
            }
            _ => None,
        };
        let (Closure { index, len, job, .. }, mut body) = self.pop_closure()?;
        let (purpose, outcome) = match (job, result) {
            (Job::ForEach, _) => (Purpose::ForEach, None),
            (Job::Write(Slice { base, .. }), _) => (
                Purpose::Write(base.root),
                Some(base.root).filter(|root| self.kernel.var(*root).storage == Storage::Local),
            ),
            (Job::Tally(bins), _) => (Purpose::Tally(bins), Some(bins)),
            (Job::Operator { first, value, identity, left, right }, Some(result)) => {
                // Each lane applies the operator to the last few values for itself, and all must get the same.
                require(ir::count(&body, Statement::is_atomic) == 0, "the operator of `reduce` uses an atomic")?;
                let total = self.new_var("", self.kernel.var(left).ty.clone(), Storage::Fixed)?;
                let operator = std::mem::replace(&mut body, first);
                let reduction = Reduction { total, identity, value, commutes, operator, left, right, result };
                (Purpose::Reduce(reduction), Some(total))
            }
            _ => return Err(misuse("a reduction has no operator")),
        };
        self.push(Statement::Parallel(Box::new(Parallel { index, len, body, purpose })));
        Ok(outcome.map_or(Id::default(), |var| self.handle_of(var)))
    }
}
