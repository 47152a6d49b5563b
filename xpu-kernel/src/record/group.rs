//! The closures that a group's lanes share out.
//!
//! Only inside one does a value differ between lanes. It cannot get out, since its handle ends with the closure's
//! scope, and the closure can neither write to a variable outside nor jump there. So all lanes take the same path
//! through the rest of the kernel, and reach the same barriers.

use std::rc::Rc;

use xpu_core::Result;

use super::{Datum, Id, Place, Recorder, Slice, Type, flow::Kind, misuse, require, values::tag_of};
use crate::ir::{
    self, Address, AtomicOperation, Form, Operand, Operation, Parallel, Part, Reduction, Scalar, Site, Statement, Var,
};

/// A closure that is being recorded.
pub(super) struct Closure {
    number: usize,
    len: Operand,
    inputs: Vec<Var>,
    job: Job,
}

enum Job {
    /// It gives nothing, and this is the value of the whole call.
    Repeat(Datum),
    /// Its result is stored in this slice, and the datum is the value of the whole call.
    Write(Slice, Datum),
    /// The first closure of a reduction, with the type and the scalars of the identity.
    Values(Type, Vec<Operand>),
    /// The second, after that one.
    Operator(Type, Vec<Operand>, Part),
}

/// An array that its closure may add to, and do nothing else with.
struct Bins(Slice);

impl Recorder {
    pub(crate) fn group(&mut self) -> Result<Id> {
        require(!matches!(self.program.form, Form::Lanes(_)), "lanes have no group")?;
        self.program.form = Form::Groups;
        let group = self.allocate("group", Type::tuple([]))?;
        Ok(self.handle(Datum::Place(group).reference()))
    }

    fn closure(&self) -> Option<&Closure> {
        self.open.iter().find_map(|scope| if let Kind::Closure(closure) = &scope.kind { Some(closure) } else { None })
    }

    pub(super) fn closure_number(&self) -> usize {
        self.closure().map_or(0, |closure| closure.number)
    }

    /// Faults if a closure is about to load these bytes, and they lie in the slice that its lanes are writing. Rust's borrows
    /// rule that out, but allow the other half of a split row.
    pub(super) fn check_apart_from_target(&mut self, address: Address, size: usize) {
        let Some(Closure { job: Job::Write(target, _), .. }) = self.closure().filter(|_| !address.is_own) else {
            return;
        };
        let (Slice { first, len }, program) = (target.clone(), &mut self.program);
        let mut is_apart = program.apply(Operation::Ne, [tag_of(&address), tag_of(&first.address)]);
        if is_apart == Operand::TRUE {
            return;
        }
        let end = program.element(first.address, len, first.ty.size(), None);
        for pair in [[address.plus(size), first.address], [end, address]] {
            let offsets = pair.map(|address| program.offset(address));
            let is_before = program.apply(Operation::Le, offsets);
            is_apart = program.apply(Operation::Or, [is_apart, is_before]);
        }
        self.check_with(
            is_apart,
            Site { origin: self.here(), text: "a closure reads the row that it writes", values: None },
            &[],
        );
    }

    /// Gives the closure's index.
    fn open_closure(&mut self, len: Operand, job: Job) -> Result<Operand> {
        require(self.program.form == Form::Groups, "only a kernel with a group has closures")?;
        require(self.closure().is_none(), "a closure uses its group")?;
        let index = self.program.new_var(Scalar::U64);
        self.open(Kind::Closure(Closure { number: self.serial + 1, len, inputs: vec![index], job }))?;
        Ok(Operand::Var(index))
    }

    /// Opens the closure that `open` does, unless no run comes here.
    pub(crate) fn unless_unreachable<R: Default>(&mut self, open: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        if self.is_unreachable { self.open(Kind::Unreachable).map(|()| R::default()) } else { open(self) }
    }

    /// Lanes step through the indices, and must not wrap round at the end. No loop lives to see the difference.
    fn bounded(&mut self, len: Id) -> Result<Operand> {
        self.position(len)
            .map(|len| self.program.apply(Operation::Min, [len, Operand::Constant(Scalar::U64, i64::MAX as u64)]))
    }

    pub(crate) fn open_for_each(&mut self, len: Id) -> Result<Id> {
        let len = self.bounded(len)?;
        self.open_closure(len, Job::Repeat(Datum::unit())).map(|index| self.position_handle(index))
    }

    fn own_element(&mut self, slice: &Slice, index: Operand) -> Place {
        let element = self.unchecked_element(slice, index);
        Place { address: Address { is_own: true, ..element.address }, is_frozen: false, ..element }
    }

    fn open_write(&mut self, target: &Slice, outcome: Datum) -> Result<Operand> {
        require(
            target.first.ty.is_plain() && target.first.ty.size() > 0,
            "lanes can write only numbers and structs of them",
        )?;
        self.open_closure(target.len, Job::Write(target.clone(), outcome))
    }

    /// Gives the index and the old element.
    pub(crate) fn open_update(&mut self, row: Id) -> Result<(Id, Id)> {
        let row = self.slice(row)?;
        let index = self.open_write(&row, Datum::unit())?;
        let old = self.own_element(&row, index);
        let old = self.value_of(Datum::Place(old))?;
        Ok((self.position_handle(index), self.handle(old)))
    }

    pub(crate) fn open_array(&mut self, ty: Type) -> Result<Id> {
        let array = Datum::Place(Place { is_frozen: true, ..self.allocate("", ty)? });
        let elements = self.slice_of(array.clone())?;
        self.open_write(&elements, array).map(|index| self.position_handle(index))
    }

    /// Gives the index and the bins.
    pub(crate) fn open_tally(&mut self, len: Id, ty: Type) -> Result<(Id, Id)> {
        let (len, array) = (self.bounded(len)?, Datum::Place(Place { is_frozen: true, ..self.allocate("", ty)? }));
        let bins = self.slice_of(array.clone())?;
        self.open_write(&bins, Datum::unit())?;
        let zero = self.zeros(&bins.first.ty).map(|zero| self.handle(zero))?;
        self.close_closure(zero, false)?;
        let index = self.open_closure(len, Job::Repeat(array))?;
        Ok((self.position_handle(index), self.handle(Datum::Opaque(Rc::new(Bins(bins))).reference())))
    }

    pub(crate) fn add_to_bin(&mut self, bins: Id, index: Id, value: Id) -> Result<()> {
        let bins = self.datum(bins).and_then(|bins| self.through_references(bins)).map(|bins| self.handle(bins))?;
        let (bins, index) = (self.kept::<Bins>(bins)?, self.position(index)?);
        let bin = self.checked_element(&bins.0, index);
        self.atomic_at(
            AtomicOperation::Add,
            Place { address: Address { is_own: true, ..bin.address }, ..bin },
            &[value],
        )
        .map(drop)
    }

    /// The scalars of a value of this type, or zeros where no run comes.
    fn scalars_of(&mut self, ty: &Type, value: Id) -> Result<Vec<Operand>> {
        if self.is_unreachable {
            return Ok(ty.scalars().into_iter().map(|(_, ty)| Operand::Constant(ty, 0)).collect());
        }
        let (value, mut scalars) = (self.value(value)?, Vec::new());
        require(self.type_of(&value)? == *ty && ty.is_plain(), "a value has the wrong type")?;
        self.flatten(value, &mut scalars).map(|()| scalars)
    }

    pub(crate) fn open_reduce(&mut self, len: Id, identity: Id) -> Result<Id> {
        let (len, ty) = (self.bounded(len)?, self.type_of(&self.datum(identity)?)?);
        let identity = self.scalars_of(&ty, identity)?;
        self.open_closure(len, Job::Values(ty, identity)).map(|index| self.position_handle(index))
    }

    /// Ends the innermost block, which must be a closure, with its result.
    fn pop_closure(&mut self, result: Id) -> Result<(Closure, Part)> {
        let Kind::Closure(closure) = &self.scope().kind else { return Err(misuse("a block was left open")) };
        let outputs = match (&closure.job, Operand::Var(closure.inputs[0])) {
            (Job::Values(ty, _) | Job::Operator(ty, ..), _) => {
                let ty = ty.clone();
                self.scalars_of(&ty, result)?
            }
            (Job::Write(target, _), index) => {
                let target = target.clone();
                if !self.is_unreachable {
                    let (element, value) = (self.own_element(&target, index), self.value(result)?);
                    self.store(&element, value)?;
                }
                Vec::new()
            }
            (Job::Repeat(_), _) => Vec::new(),
        };
        let (Kind::Closure(closure), body) = self.pop()? else { return Err(misuse("a block was left open")) };
        self.is_unreachable = false;
        let part = Part { inputs: closure.inputs.clone(), body, outputs };
        Ok((closure, part))
    }

    fn new_vars(&mut self, like: &[Operand]) -> Vec<Var> {
        like.iter().map(|&scalar| self.program.new_var(self.program.type_of(scalar))).collect()
    }

    fn assemble_vars(&mut self, ty: &Type, vars: &[Var]) -> Result<Id> {
        self.assemble(ty.clone(), vars.iter().copied().map(Operand::Var)).map(|value| self.handle(value))
    }

    /// Ends a reduction's first closure with its value, and gives the operator's two operands.
    pub(crate) fn open_operator(&mut self, value: Id) -> Result<(Id, Id)> {
        if matches!(self.scope().kind, Kind::Unreachable) {
            return Ok(Default::default());
        }
        let (Closure { job: Job::Values(ty, identity), number, len, .. }, first) = self.pop_closure(value)? else {
            return Err(misuse("an operator has no reduction"));
        };
        let (left, right) = (self.new_vars(&identity), self.new_vars(&identity));
        // The index is the first input, and is taken off again at the end.
        let inputs = [&first.inputs[..], &left, &right].concat();
        self.open(Kind::Closure(Closure { number, len, inputs, job: Job::Operator(ty.clone(), identity, first) }))?;
        Ok((self.assemble_vars(&ty, &left)?, self.assemble_vars(&ty, &right)?))
    }

    /// Ends a closure with its result, and gives the value of the group's method.
    pub(crate) fn close_closure(&mut self, result: Id, commutes: bool) -> Result<Id> {
        if matches!(self.scope().kind, Kind::Unreachable) {
            return self.close(result);
        }
        let (Closure { number, len, job, .. }, mut part) = self.pop_closure(result)?;
        match job {
            Job::Repeat(outcome) | Job::Write(_, outcome) => {
                self.program.push(Statement::Parallel(Box::new(Parallel {
                    number,
                    len,
                    closure: part,
                    reduction: None,
                })));
                Ok(self.handle(outcome))
            }
            Job::Operator(ty, identity, closure) => {
                // Each lane applies the operator to the last few values for itself, and all must get the same.
                require(
                    !ir::any(&part.body, Statement::is_atomic),
                    "the operator of `reduce` uses an atomic, or prints",
                )?;
                part.inputs.remove(0);
                let totals = self.new_vars(&identity);
                let reduction = Some(Reduction { totals: totals.clone(), identity, operator: part, commutes });
                self.program.push(Statement::Parallel(Box::new(Parallel { number, len, closure, reduction })));
                self.assemble_vars(&ty, &totals)
            }
            Job::Values(..) => Err(misuse("a reduction has no operator")),
        }
    }
}
